"""Moving observed anomalies to the baseline that an operator states."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from emulant.arrays import Array
from emulant.data.geometry import axis_kind, find_coordinate
from emulant.data.layout import Layout
from emulant.data.operators.cells import Cells
from emulant.data.operators.interpolation import at
from emulant.data.operators.linear import LinearMap, Sparse, filled, normalised, scaled
from emulant.data.operators.temporal import Anomaly, subtracting


def recentring(anomaly: Anomaly, layout: Layout, values: Array, force: bool) -> LinearMap | None:
    """Return the map that removes each series' mean over the baseline, if that is called for."""
    name, recentre = find_coordinate(layout.field, "time"), anomaly.arguments["recentre"]
    if name is None or not layout.field[name].ndim or (recentre is False and not force):
        return None
    axis, cells, every = layout.field[name], Cells.of(layout.grid, name), np.arange(layout.size)
    weights = cells.weights(cells.interval(anomaly.arguments["time"])).toarray().reshape(axis.shape)
    members = series(layout)
    shares = at(layout, axis.copy(data=weights), every)
    means = normalised(scaled(members.T, columns=shares), layout.valid)
    times = at(layout, axis.copy(data=cells.edges[:, 0].reshape(axis.shape)), every)
    if recentre or force or _off_baseline(means, members, times, values):
        return subtracting(means, members, layout.valid)
    return None


def series(layout: Layout) -> Sparse:
    """Return the (cells, series) matrix that says to which time series each cell belongs."""
    field, every = layout.field, np.arange(layout.size)
    time = field[find_coordinate(field, "time")]
    others = [dim for dim in field.dims if dim not in time.dims]
    keys = [xr.DataArray(np.arange(field.sizes[dim]), dims=[dim]) for dim in others]
    if time.name not in field.dims:  # The rows of a table: a series keeps its place and its labels.
        places = (c for k, c in field.coords.items() if not str(k).startswith(str(time.name)))
        keys += [c for c in places if axis_kind(c) != "time" and set(c.dims) & set(time.dims)]
    labels = np.zeros(layout.size, int)
    for key in keys:
        codes = pd.factorize(at(layout, key, every), use_na_sentinel=False)[0]
        labels = pd.factorize(labels * layout.size + codes)[0]
    return sparse.csr_array((np.ones(layout.size), (every, labels)))


def _off_baseline(means: Sparse, members: Sparse, times: Array, values: Array) -> bool:
    """Test the series' baseline means against their scatter, taken from second differences."""
    known = np.flatnonzero(~np.isnan(values))
    order = known[np.lexsort((times[known], members.indices[known]))]
    labels = members.indices[order]
    within = labels[2:] == labels[:-2]
    labels, squares = labels[2:][within], np.diff(values[order], 2)[within] ** 2 / 6
    counts, sums = (np.bincount(labels, w, minlength=means.shape[0]) for w in (None, squares))
    tested = filled(means) & (counts > 0)
    if not tested.any():
        return False
    noise = sums[tested] / counts[tested] * means.power(2).sum(axis=1)[tested]
    rounding = (1e-9 * np.nanmax(np.abs(values))) ** 2
    scatter = (noise + rounding).sum() * (1 + 8 / np.sqrt(tested.sum()))
    return bool(((means @ values)[tested] ** 2).sum() > scatter)
