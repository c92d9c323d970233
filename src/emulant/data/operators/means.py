"""Means over windows, regions, bands and the cells of a new grid."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import sparse

from emulant.arrays import Array
from emulant.data import cf
from emulant.data.geometry import Kind, binned, cell_areas, find_coordinate, is_numeric
from emulant.data.layout import Layout
from emulant.data.operators.axes import extent, has_axes, varies_along
from emulant.data.operators.base import (
    Operator,
    Step,
    averaging,
    named_axis,
)
from emulant.data.operators.cells import Cells, Window
from emulant.data.operators.linear import Sparse, scaled
from emulant.errors import InputError


class Mean(Operator, kind="mean"):
    """The mean over whole axes, or over windows of them, weighted by area, thickness or duration.

    Parameters
    ----------
    *axes, over
        The axes to average over as a whole. With none, and no windows, all are.
    min_coverage
        The share of a mean's region that must have values. Below it, the mean is missing.
    **windows
        The first and last position on an axis, in its own units.

    Examples
    --------
    >>> Mean(time=(1986, 2005)) | Mean("lon", depth=(0, 700))
    Mean(time=[1986, 2005]) | Mean(over=['lon'], depth=[0, 700])
    """

    def __init__(
        self,
        *axes: str,
        over: Sequence[str] | str = (),
        min_coverage: float | None = None,
        **windows: Window,
    ) -> None:
        axes += (over,) if isinstance(over, str) else tuple(over)
        super().__init__(over=axes or None, **windows, min_coverage=min_coverage)

    def windows(self, layout: Layout) -> dict[str, Window]:
        """Return the window on each axis to average over. None is the whole axis."""
        windows = {k: v for k, v in self.arguments.items() if k != "min_coverage"}
        return dict.fromkeys(windows.pop("over") or ()) | windows or dict.fromkeys(layout.dims)

    def step(self, layout: Layout, *, partial: bool = False) -> Step:
        windows = self.windows(layout)
        dims, weights = mean_weights(layout, windows, partial)
        spanned = _spanned(layout, windows) if self.min_coverage else 1
        return averaging(layout, dims, weights, None, self.min_coverage, spanned)

    def reduces(self, observed: Layout) -> bool:
        return varies_along(observed, list(self.windows(observed)))


class AreaMean(Mean, kind="area_mean"):
    """The area-weighted mean over the globe, or over windows of `lat` and `lon` in degrees.

    Parameters
    ----------
    lat, lon
        The region's first and last latitude and longitude. Longitudes run east.
    min_coverage
        The share of a mean's region that must have values. Below it, the mean is missing.

    Examples
    --------
    >>> AreaMean(lat=(-24, 24), min_coverage=0.5)
    AreaMean(lat=[-24, 24], min_coverage=0.5)
    """

    def __init__(
        self, lat: Window = None, lon: Window = None, *, min_coverage: float | None = None
    ) -> None:
        Operator.__init__(self, lat=lat, lon=lon, min_coverage=min_coverage)

    def windows(self, layout: Layout) -> dict[str, Window]:
        names = {key: find_coordinate(layout.field, key) for key in ("lat", "lon")}
        present = [key for key, name in names.items() if name and layout.field[name].ndim]
        wanted = [key for key in names if key in present or self.arguments[key] is not None]
        return {key: self.arguments.get(key) for key in wanted or names}


class Bands(Operator, kind="bands"):
    """Area-weighted means over bands of latitude.

    Parameters
    ----------
    edges
        The latitudes between the bands, or a pair of them for each band.
    min_coverage
        The share of a mean's region that must have values. Below it, the mean is missing.

    Examples
    --------
    >>> field = xr.DataArray([1.0, 3, 5, np.nan], {"lat": [-67.5, -22.5, 22.5, 67.5]})
    >>> Bands([-90, 0, 90], min_coverage=0.9)(field).values.round(2)
    array([2.41,  nan])
    """

    def __init__(self, edges: ArrayLike, *, min_coverage: float | None = None) -> None:
        super().__init__(edges=edges, min_coverage=min_coverage)

    def step(self, layout: Layout, *, partial: bool = False) -> Step:
        bounds = _bounds(self.arguments["edges"])
        means = [mean_weights(layout, AreaMean(b).windows(layout), partial) for b in bounds]
        dims, weights = means[0][0], sparse.vstack([weights for _, weights in means])
        name = named_axis(layout, "lat")
        new, spanned = binned(name, bounds, layout.field[name].attrs), Cells.of(layout.grid, name)
        return averaging(layout, dims, weights, new, self.min_coverage, spanned.extent(bounds))

    def reduces(self, observed: Layout) -> bool:
        gridded = varies_along(observed, ["lat", "lon"])
        return gridded or _is_finer(observed, "lat", self.arguments["edges"])


class Regrid(Operator, kind="regrid"):
    """Conservative means over new cells.

    Parameters
    ----------
    min_coverage
        The share of a new cell that must have values. Without it any value is enough, but the cell
        must lie within the grid.
    **edges
        The edges of the new cells along each axis.

    Examples
    --------
    >>> field = xr.DataArray([1.0, 3, 5, np.nan], {"depth": [50, 150, 250, 350]})
    >>> Regrid(depth=[0, 200, 400], min_coverage=0.75)(field).values
    array([ 2., nan])
    """

    def __init__(self, *, min_coverage: float | None = None, **edges: ArrayLike) -> None:
        super().__init__(**edges, min_coverage=min_coverage)
        self.edges = {k: v for k, v in self.arguments.items() if k != "min_coverage"}

    def step(self, layout: Layout, *, partial: bool = False) -> Step:
        weights, dims, new = sparse.eye_array(1), list[str](), xr.Dataset()
        spanned = np.ones(1)
        for key, edges in self.edges.items():
            name = named_axis(layout, key)
            if not has_axes(layout, [name]):
                raise InputError(f"Regrid needs {name!r} to be an axis of its own. Use Bands.")
            cells = Cells.of(layout.grid, name)
            bounds = _bounds(edges, cells.kind)
            covered = None if partial or self.min_coverage is not None else cells.cover(bounds)
            spanned = np.outer(spanned, cells.extent(bounds)).ravel()
            weights = sparse.kron(weights, scaled(cells.weights(bounds), covered), format="csr")
            dims += map(str, layout.field[name].dims)
            attrs = {"units": "year"} if cells.calendar else layout.field[name].attrs
            new = new.merge(binned(name, bounds, attrs))
        return averaging(layout, dims, weights, new, self.min_coverage, spanned)

    def reduces(self, observed: Layout) -> bool:
        return any(_is_finer(observed, key, edges) for key, edges in self.edges.items())


def mean_weights(
    layout: Layout, windows: Mapping[str, Window], partial: bool
) -> tuple[list[str], Sparse]:
    """Return the dimensions that the windows span, and one row of weights over them."""
    weights, areas = xr.DataArray(1.0), _measures(layout, windows)
    for key, window in windows.items():
        name = key if key in layout.dims else named_axis(layout, key)
        axis = layout.field[name]
        if window is None and not (name in layout.field.coords and is_numeric(axis)):
            shares = np.ones(axis.size)
        else:
            cells = Cells.of(layout.grid, named_axis(layout, name))
            shares = _within(layout, cells, window, partial)
            shares = shares if set(axis.dims) & set(areas.dims) else shares * cells.sizes
        weights = weights * xr.DataArray(shares.reshape(axis.shape), dims=axis.dims)
    if not has_axes(layout, list(windows)):
        raise InputError(
            f"{layout.name!r} cannot be averaged over {list(windows)} alone, since other "
            "coordinates vary along the same dimensions. Average over those too, or use Bands."
        )
    if set(areas.dims) & set(weights.dims):
        weights = weights * areas.mean([dim for dim in areas.dims if dim not in weights.dims])
    return list(map(str, weights.dims)), sparse.csr_array(weights.to_numpy().reshape(1, -1))


def _measures(layout: Layout, axes: Iterable[str]) -> xr.DataArray:
    """Return the cells' volumes if they are stated and a mean spans them, and else their areas."""
    volumes = cf.measure_of(layout.field, "volume")
    if volumes is not None:
        names = (key if key in layout.dims else named_axis(layout, key) for key in axes)
        if set(volumes.dims) <= {dim for name in names for dim in layout.field[name].dims}:
            return xr.DataArray(volumes.variable).fillna(0)
    return cell_areas(layout)


def _spanned(layout: Layout, windows: Mapping[str, Window]) -> float:
    """Return the share of the windows that has cells. A whole axis is its own measure."""
    share = 1.0
    for key, window in windows.items():
        if window is not None:
            cells = Cells.of(layout.grid, named_axis(layout, key))
            share *= float(cells.extent(cells.interval(window))[0])
    return share


def _is_finer(layout: Layout, name: str, edges: Sequence[Any]) -> bool:
    """Whether an axis has more than one cell in some of the intervals."""
    if not has_axes(layout, [name]):
        return False
    cells = Cells.of(layout.grid, named_axis(layout, name))
    return bool(cells.shares(_bounds(edges, cells.kind)).sum(axis=1).max() > 1.5)


def _within(layout: Layout, cells: Cells, window: Window, partial: bool) -> Array:
    interval = cells.interval(window)
    shares = cells.shares(interval).toarray()[0]
    whole = window is None or cells.kind != "time" or cells.span(interval)[0]
    if not partial and not (whole and shares.any()):
        where = extent(layout, list(map(str, layout.field[cells.name].dims)))
        raise InputError(
            f"{layout.name!r} does not cover the window {cells.name}={window}: {where}. "
            "Choose a window within that range, or use Select for a single position."
        )
    return np.asarray(shares)


def _bounds(edges: Sequence[Any], kind: Kind | None = None) -> Array:
    """Return cells as (n, 2). Longitudes run east, unless three or more edges all descend."""
    values = np.asarray(edges)
    bounds = np.column_stack([values[:-1], values[1:]]) if values.ndim == 1 else values
    paired = values.dtype.kind in "iuf" and bounds.size and bounds.shape[1:] == (2,)
    if not paired or (bounds[:, 0] == bounds[:, 1]).any():
        raise InputError(f"The edges {edges} make no cells. Give two or more distinct numbers.")
    bounds, backward = bounds.astype(float), bounds[:, 0] > bounds[:, 1]
    if kind == "longitude" and not (values.ndim == 1 and len(bounds) > 1 and backward.all()):
        bounds[backward, 1] += 360
    return np.sort(bounds, axis=1)
