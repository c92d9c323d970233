"""How to look at a field of any shape: as a number, as series, or as a map."""

from collections.abc import Hashable, Iterator

import numpy as np
import xarray as xr
from matplotlib.axis import Axis

from emulant.arrays import Array
from emulant.data.geometry import axis_kind, is_numeric, positions, unwrapped
from emulant.data.time import is_dated
from emulant.report.plot.style import joined
from emulant.report.plot.ticks import along, date_ticks, name_ticks
from emulant.report.results import as_text, is_logarithmic, label

MOST_SERIES = 8  # A field with more rows than this is drawn as a map.
FEW_SITES = 40  # Up to this many sites with no geography are easier to read as a row of dots.
ACROSS_TO_DOWN = ("time", "longitude", "latitude", None, "height", "pressure", "depth")


def views(data: xr.Dataset, most: int = MOST_SERIES) -> Iterator[tuple[str, xr.Dataset]]:
    """Split variables on one grid into titled series, or else cut them down to one map.

    Those in which the first variable has no values are left out. Where there are still too many,
    those with most values are kept.
    """
    first = next(iter(data))
    unlabelled = [dim for dim, size in data.sizes.items() if size == 1 and dim not in data.coords]
    data = _without_empty_edges(data.squeeze(unlabelled), first)
    settings = _settings(data[first])
    if 1 < len(settings) <= MOST_SERIES:
        (dim,) = data[first].dims
        unnumbered = data.drop_vars([dim], errors="ignore")
        yield from ((title, unnumbered.isel({dim: rows})) for title, rows in settings)
        return

    dims = sorted(data[first].dims, key=lambda dim: (is_numeric(data[dim]), data.sizes[dim]))
    shown = dims[-1:]  # The longest numerical axis.
    n_series = np.prod([data.sizes[dim] for dim in dims[:-1]])
    if n_series > most and is_numeric(data[dims[-2]]):
        horizontal = [dim for dim in dims if axis_kind(data[dim]) in ("latitude", "longitude")]
        shown = horizontal if len(horizontal) == 2 else dims[-2:]
        most = 1
    counts = data[first].count(shown)
    n_filled = max(int((counts > 0).sum()), 1)
    for title, index in largest(counts, min(most, n_filled)):
        yield title, data.isel(index)


def _settings(values: xr.DataArray) -> list[tuple[str, Array]]:
    """Group scattered values by all their control inputs but the one that varies most.

    Return the title and the rows of each group, or nothing if the groups would make no series.
    """
    if values.ndim != 1 or axis_kind(values[values.dims[0]]):
        return []
    held = _places(values)[1:]
    if not held or any(map(axis_kind, held)):
        return []
    levels = np.column_stack([positions(coordinate) for coordinate in held])
    _, firsts, groups = np.unique(levels, axis=0, return_index=True, return_inverse=True)
    if len(firsts) > values.size / 2:
        return []
    named = [[f"{each.name} = {text}" for text in as_text(each[firsts])] for each in held]
    titles = map(joined, *named)
    return [(title, np.flatnonzero(groups == i)) for i, title in enumerate(titles)]


def _without_empty_edges(data: xr.Dataset, name: Hashable) -> xr.Dataset:
    present = data[name].notnull()
    if not present.any():
        return data
    for dim in present.dims:
        filled = np.flatnonzero(present.any(set(present.dims) - {dim}))
        data = data.isel({dim: slice(filled[0], filled[-1] + 1)})
    return data


def largest(sizes: xr.DataArray, count: int = 1) -> Iterator[tuple[str, dict[Hashable, int]]]:
    """Yield the title and the index of each of the largest cells, in their own order."""
    ranked = np.argsort(np.nan_to_num(sizes.to_numpy(), nan=-1), axis=None, kind="stable")
    for flat in np.sort(ranked[-count:]):
        index = dict(zip(sizes.dims, map(int, np.unravel_index(flat, sizes.shape)), strict=True))
        yield joined(*(f"{dim} = {as_text(sizes[dim])[i]}" for dim, i in index.items())), index


def locating(values: xr.DataArray) -> list[xr.DataArray]:
    """Return the coordinates that locate the values, the one to draw across first."""
    found = [values[dim] for dim in values.dims]
    if values.ndim == 1 and not axis_kind(found[0]):  # Stations, say, with places along them.
        places = _places(values)
        if len(places) > 1 and (axis_kind(places[1]) or values.size > FEW_SITES):
            found = places[:2]
        elif len(places) == 1 and values.dims[0] not in values.coords:
            found = places
    return sorted(found, key=lambda each: (ACROSS_TO_DOWN.index(axis_kind(each)), each.name == "y"))


def _places(values: xr.DataArray) -> list[xr.DataArray]:
    """Return the coordinates that vary along scattered values, the most telling first."""
    varying = [
        coordinate
        for name, coordinate in values.coords.items()
        if coordinate.ndim
        and name not in values.dims
        and not str(name).endswith(("_lower", "_upper"))
        and is_numeric(coordinate)
        and np.ptp(positions(coordinate)) > 0
    ]
    return sorted(varying, key=lambda each: (not axis_kind(each), -len(np.unique(positions(each)))))


def is_map(values: xr.DataArray) -> bool:
    return len(locating(values)) == 2


def locate(axis: Axis, coordinate: xr.DataArray) -> Array:
    """Label an axis with a coordinate, and return the positions along it."""
    axis.set_label_text(label(coordinate))
    if not is_numeric(coordinate):
        name_ticks(axis, as_text(coordinate))
        return np.arange(coordinate.size)
    if is_logarithmic(coordinate):
        return along(axis, coordinate)
    if axis_kind(coordinate) == "longitude":
        return centred(positions(coordinate))
    if is_dated(coordinate):
        date_ticks(axis, coordinate)
    return positions(coordinate)


def is_global(longitudes: Array) -> bool:
    """Whether longitudes go round the globe, with no gap as wide as a quarter of it."""
    return bool(np.ptp(unwrapped(longitudes)) > 270)


def centred(longitudes: Array) -> Array:
    """Shift longitudes by whole turns: the globe runs from -180 to 180, and a region is uncut."""
    if is_global(longitudes):
        return np.asarray((longitudes + 180) % 360 - 180)
    uncut = unwrapped(longitudes)
    return uncut - 360 if uncut.min() >= 180 else uncut
