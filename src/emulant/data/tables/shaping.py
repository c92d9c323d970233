"""From rows to a grid, and from the columns of a wide table to an axis."""

import math

import numpy as np
import pandas as pd
import xarray as xr

from emulant.arrays import Array
from emulant.data.geometry import axis_kind, binned, find_axis
from emulant.data.tables.axes import interval, is_layer
from emulant.data.tables.columns import bare_name
from emulant.data.tables.dates import monthly
from emulant.data.tables.vocabulary import MONTHS
from emulant.errors import InputError

COLUMNS = "columns of values"  # The dimension over them, named as no coordinate is.
_SPARSEST_GRID = 10  # Rows become a grid if it has at most this many cells for each row.


def gridded(table: xr.Dataset) -> xr.Dataset:
    """Arrange rows as a grid, or as times at stations, if they nearly fill one."""
    axes = [str(k) for k in table.coords if not str(k).endswith(("_lower", "_upper"))]
    time = [axis for axis in axes if axis == find_axis(table, "time")]
    places = [axis for axis in axes if axis not in time]
    if any(table[axis].isnull().any() for axis in axes):
        return table
    rows, frame = table.sizes["obs"], pd.DataFrame({axis: table[axis].variable for axis in axes})
    grid, stations = [[axis] for axis in axes], [time, places]
    for groups in (groups for groups in (grid, stations) if groups and all(groups)):
        keys = [frame.groupby(group, sort=False).ngroup().to_numpy() for group in groups]
        shape = [int(key.max()) + 1 for key in keys]
        fits = math.prod(shape) <= min(_SPARSEST_GRID, max(shape) / 2 + 1) * rows
        scattered = len(groups) > 1 and max(shape) == rows
        if fits and not scattered and not frame.duplicated().any():
            return _unstacked(table, groups, keys)
    return table


def _unstacked(table: xr.Dataset, groups: list[list[str]], keys: list[Array]) -> xr.Dataset:
    dims = [group[0] if len(group) == 1 else "station" for group in groups]
    result = xr.Dataset(attrs=table.attrs)
    for dim, group, key in zip(dims, groups, keys, strict=True):
        first = np.unique(key, return_index=True)[1]
        for name in (axis + end for axis in group for end in ("", "_lower", "_upper")):
            if name in table.coords:
                result.coords[name] = (dim, table[name].to_numpy()[first], table[name].attrs)
    for output, rows in table.data_vars.items():
        values = np.full([*(result.sizes[dim] for dim in dims), *rows.shape[1:]], np.nan)
        values[tuple(keys)] = rows.to_numpy()
        result[output] = ((*dims, *rows.dims[1:]), values, rows.attrs)
    return result


def widened(table: xr.Dataset, columns: list[str], across: str | None) -> xr.Dataset:
    """Turn the dimension over the columns into the axis that their names describe."""
    names, spans = [bare_name(c) for c in columns], [interval(c) for c in columns]
    if all(name.casefold()[:3] in MONTHS for name in names) and "time" in table.dims:
        months = np.array([MONTHS.index(name.casefold()[:3]) + 1 for name in names])
        dates = monthly(table["time"].to_numpy()[:, None], months).ravel()
        stacked = table.drop_vars("time").stack(month=["time", COLUMNS], create_index=False)
        return stacked.rename(month="time").assign_coords(time=dates).sortby("time")
    if all(spans):
        layers = is_layer(columns[0])
        dim, units = across or ("depth" if layers else "lat"), "m" if layers else "degrees_north"
        axis = binned(dim, np.array(spans), {"units": units})
        return table.rename({COLUMNS: dim}).assign_coords(axis.coords).sortby(dim)
    if across is None:
        raise InputError(f"Name the axis that the columns {names} lie along, with across=.")
    numbers = pd.to_numeric(pd.Series(names), errors="coerce")
    if numbers.hasnans and axis_kind(xr.DataArray(0.0, name=across)):
        raise InputError(
            f"The names {names} do not say where along {across!r} each column lies. List columns "
            "such as 24N-44N, 0-700m or plain numbers in value=, or rename them with names=."
        )
    places = names if numbers.hasnans else numbers.to_numpy()
    return table.rename({COLUMNS: across}).assign_coords({across: places})
