"""Choosing the years of observations, and stating the years that monthly normals stand for."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.data.geometry import find_axis, positions
from emulant.data.tables import dates
from emulant.data.tables.columns import column_like
from emulant.data.time import is_dated, serial_dates
from emulant.errors import InputError, unknown


def in_years(table: xr.Dataset, years: Sequence[float]) -> xr.Dataset:
    """Keep the values from a first to a last year."""
    time = find_axis(table, "time")
    if time is None or table[time].ndim != 1:
        raise unknown("coordinate", "time", table.coords)
    if np.shape(years) != (2,):
        raise InputError(f"years={years!r} cannot be used. Give the first and the last year.")
    year = np.floor(positions(table[time]))
    within = (year >= years[0] // 1) & (year <= years[1])
    if not within.any():
        raise InputError(f"No value lies in years={years}. Check them.{serial_dates(year)}")
    return table.isel({table[time].dims[0]: within})


def as_normals(table: xr.Dataset, years: Sequence[int]) -> xr.Dataset:
    """Turn a coordinate of months, or of dates in a nominal year, into a CF climatology's time."""
    if np.shape(years) != (2,) or not 0 < years[0] <= years[1]:
        raise InputError(f"climatology={years!r} cannot be used. Give the first and the last year.")
    name = column_like(table.coords, "month") or find_axis(table, "time")
    if name is None or (months := _months(table[name])) is None:
        raise InputError(
            "climatology= is for monthly normals, and no coordinate gives one time for each "
            "month. State other periods with the CF attribute `climatology`."
        )
    start = dates.monthly(np.array(years[0]), months)
    end = dates.monthly(np.array(years[1]), months + 1)
    dims = table[name].dims
    table = table.drop_vars([name, f"{name}_lower", f"{name}_upper"], errors="ignore")
    time = xr.Variable(dims, start, {"climatology": "time_bounds"})
    table = table.assign_coords(time=time, time_lower=(dims, start), time_upper=(dims, end))
    return table.swap_dims({name: "time"}) if dims == (name,) and name != "time" else table


def _months(axis: xr.DataArray) -> Array | None:
    """Return the months from 1 to 12, unless dates stand for seasons or for shorter periods."""
    if not is_dated(axis):
        return dates.numbers_of("month", axis.to_numpy())
    months = axis.dt.month.to_numpy()
    levels = np.unique(months)
    return months if (np.diff(levels) == 1).any() and levels.size == np.unique(axis).size else None
