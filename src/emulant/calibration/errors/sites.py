"""Where a correlated error lives: its axes, and the knots that stand for many nearby sites."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from emulant.arrays import Array
from emulant.covariance.knots import centroids, lattice_boxes
from emulant.data.geometry import axis_kind, find_axis, is_numeric, positions, unit_vectors
from emulant.data.layout import Layout
from emulant.data.operators.interpolation import at
from emulant.data.operators.linear import Sparse, scaled
from emulant.data.time import is_dated


@dataclass(frozen=True, eq=False)
class Axis:
    """The positions (sites, d) along one axis. Two different `labels` are one unit apart.

    For knots, `blur` is the mean distance to them from the sites that they stand for.
    """

    name: str
    points: Array
    units: str = ""
    labels: bool = False
    blur: float = 0.0
    temporal: bool = False

    @cached_property
    def extent(self) -> float:
        return 1.0 if self.labels else float(2 * np.linalg.norm(self._centred, axis=1).max())

    @cached_property
    def distances(self) -> tuple[Array, Array]:
        """The distances between the distinct positions, and the position of each site."""
        distinct, index = np.unique(self.points, axis=0, return_inverse=True)
        return cdist(distinct, distinct, "hamming" if self.labels else "euclidean"), index

    @property
    def spacing(self) -> float:
        """The typical distance to the nearest other position."""
        distances = self.distances[0]
        return float(np.median(np.where(distances > 0, distances, self.extent).min(1)))

    @property
    def _centred(self) -> Array:
        return np.asarray(self.points - self.points.mean(0))


def axes_of(layout: Layout, entries: Array, named: Collection[str] = ()) -> list[Axis]:
    """Return the axes along which some of a layout's cells differ.

    Latitude with longitude is one axis, as is x with y. A dimension that has no coordinate of a
    known kind, and none that is `named`, is an axis itself.
    """
    field, axes, used = layout.field, list[Axis](), set[str]()
    coords = {str(name): c for name, c in field.coords.items() if c.ndim}

    def place(name: str) -> Array:
        used.update({name, *map(str, coords[name].dims)})
        return at(layout, xr.DataArray(positions(coords[name]), dims=coords[name].dims), entries)

    lat, lon = (find_axis(field, kind) for kind in ("latitude", "longitude"))
    if lat in coords and lon in coords and not {lat, lon} & set(named):
        axes.append(Axis("space", np.degrees(unit_vectors(place(lat), place(lon))), "degree"))
    elif all(k in coords and is_numeric(coords[k]) and k not in named for k in "xy"):
        units = str(coords["x"].attrs.get("units", ""))
        axes.append(Axis("space", np.column_stack([place("x"), place("y")]), units))
    for name, coordinate in coords.items():
        kind, own = axis_kind(coordinate), name in field.dims
        repeated = not own and any(
            dim in coords and axis_kind(coords[dim]) for dim in coordinate.dims
        )
        if (
            name in used
            or not is_numeric(coordinate)
            or not (name in named or (kind and not repeated))
        ):
            continue
        units = "year" if is_dated(coordinate) else str(coordinate.attrs.get("units", ""))
        if kind == "longitude":
            axes.append(Axis(name, np.degrees(unit_vectors(0 * place(name), place(name))), units))
        else:
            axes.append(Axis(name, place(name)[:, None], units, temporal=kind == "time"))
    for dim in (dim for dim in layout.dims if dim not in used):
        labels, units = not is_numeric(field[dim]), str(field[dim].attrs.get("units", ""))
        values = np.unique(field[dim], return_inverse=True)[1] if labels else positions(field[dim])
        points = at(layout, xr.DataArray(values, dims=dim), entries).astype(float)
        axes.append(Axis(dim, points[:, None], units, labels))
    return sorted((a for a in axes if np.ptp(a.points, axis=0).any()), key=lambda axis: axis.name)


def knots(axes: list[Axis], sites: int, limit: int) -> tuple[list[Axis], Array]:
    """Gather the sites in at most `limit` boxes. Return the boxes' centres, and each site's box."""
    if sites <= limit:
        return axes, np.arange(sites)
    ranks = np.column_stack([_ranks(column) for axis in axes for column in axis.points.T])
    index = lattice_boxes(ranks, limit, finest=limit)
    first = np.unique(index, return_index=True)[1]

    def centres(axis: Axis) -> Axis:
        if axis.labels:
            return replace(axis, points=axis.points[first])
        means = centroids(axis.points, index)
        blur = float(np.linalg.norm(axis.points - means[index], axis=1).mean())
        return replace(axis, points=_rounded(means, axis.extent), blur=blur)

    return list(map(centres, axes)), index


def interpolation(sites: list[Axis], centres: list[Axis], box: Array) -> Sparse:
    """Return weights (sites, knots) that carry a smooth field from the knots to the sites.

    A site takes its knot's value plus a slope fitted to the neighbours. Steps would not do: the
    slope of a smooth error within a box would then be put down to the parameters.
    """
    own = sparse.csr_array((np.ones(len(box)), (np.arange(len(box)), box)))
    count = own.shape[1]
    if count in (1, len(box)):
        return own
    widths = [1e-3 if axis.labels else axis.spacing or 1.0 for axis in centres]
    at_knots, at_sites = (
        np.hstack([axis.points / width for axis, width in zip(axes, widths, strict=True)])
        for axes in (centres, sites)
    )
    size = at_knots.shape[1]
    distances, near = KDTree(at_knots).query(at_knots, min(2 * size + 2, count))
    steps, weights = at_knots[near] - at_knots[:, None], np.exp(-distances)[:, None]
    normal = steps.mT * weights @ steps
    ridge = 1e-3 * np.trace(normal, axis1=1, axis2=2)[:, None, None] + 1e-12
    slopes = np.linalg.solve(normal + ridge * np.eye(size), steps.mT * weights)
    shares = np.einsum("sd,sdk->sk", at_sites - at_knots[box], slopes[box])
    rows = np.repeat(np.arange(len(box)), near.shape[1])
    fitted = sparse.csr_array((shares.ravel(), (rows, near[box].ravel())), own.shape)
    return fitted + scaled(own, rows=1 - shares.sum(1))


def _ranks(column: Array) -> Array:
    """Number the distinct values evenly between 0 and 1, so that boxes follow an uneven grid."""
    distinct, index = np.unique(_rounded(column, np.ptp(column)), return_inverse=True)
    return np.asarray((index + 0.5) / len(distinct))


def _rounded(values: Array, extent: float) -> Array:
    step = 1e-9 * extent or 1.0
    return np.asarray(np.round(values / step) * step)
