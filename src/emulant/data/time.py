"""Dates in any calendar as numbers, and the years or months that time stamps stand for."""

import re
import warnings
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from emulant.arrays import Array

YEAR_UNITS = {"year", "years", "yr", "yrs", "a", "common_year", "calendar year", "decimal year"}


def is_dated(times: xr.DataArray | xr.Variable) -> bool:
    """Whether the values are dates, of NumPy or of cftime."""
    if times.dtype.kind == "O" and times.size:
        return isinstance(times[(0,) * times.ndim].to_numpy().item(), cftime.datetime)
    return times.dtype.kind == "M"


def decode_times(dataset: xr.Dataset) -> xr.Dataset:
    """Decode CF times. Counts of years or months, which CF leaves vague, become decimal years."""
    dataset = dataset.copy()
    for name, variable in list(dataset.variables.items()):
        _prepare(variable, dataset)
        units = str(variable.attrs.get("units", ""))
        match = re.match(r"(?:common_)?(year|month)s? since (\d+)(?:-(\d+))?", units)
        if match and dataset[name].attrs["units"] == units:  # Not converted already, as bounds.
            origin = int(match[2]) + (int(match[3] or 1) - 1) / 12
            for key in {name, variable.attrs.get("bounds")} & set(dataset.variables):
                old = dataset.variables[key]
                years = origin + old.to_numpy() / (1 if match[1] == "year" else 12)
                dataset[key] = (old.dims, years, {**old.attrs, "units": "year"})
    if not any(" since " in str(v.attrs.get("units")) for v in dataset.variables.values()):
        return dataset
    with warnings.catch_warnings():  # Dates beyond NumPy's range rightly fall back to cftime.
        warnings.simplefilter("ignore", xr.SerializationWarning)
        dataset = xr.decode_cf(dataset, mask_and_scale=False, decode_timedelta=False)
        for variable in dataset.variables.values():
            if "calendar" in variable.encoding or " since " in variable.encoding.get("units", ""):
                variable.load()
    return dataset


def _prepare(times: xr.Variable, dataset: xr.Dataset) -> None:
    """State, in a variable's attributes, what xarray needs to decode a climatology's times."""
    stated = times.encoding | times.attrs
    if re.search(r" since 0+-", str(times.attrs.get("units"))):
        # The usual calendar has no year 0. That of ISO 8601 has, and agrees with it since 1582.
        usual = str(stated.get("calendar", "standard")).lower() in ("standard", "gregorian")
        times.attrs |= {"calendar": "proleptic_gregorian"} if usual else {}
    if (name := stated.get("climatology")) in dataset.variables:
        times.attrs["bounds"] = name
        if not is_dated(bounds := dataset.variables[name]):
            scale = {k: v for k, v in (stated | times.attrs).items() if k in ("units", "calendar")}
            bounds.attrs = scale | bounds.attrs


def decimal_years(times: xr.DataArray, *, even_months: bool = False) -> Array:
    """Return dates as years and fractions of a year in their own calendar. Numbers pass through.

    With `even_months` each month is a twelfth of a year, so that months agree between calendars.
    """
    if not is_dated(times):
        return np.asarray(times, float)
    stamps = times.to_numpy().ravel()
    date: Any = xr.Variable("time", stamps).to_index()
    keys = ("year", "month", "day", "hour", "minute", "second", "microsecond")
    year, month, day, *clock = (np.asarray(getattr(date, key), float) for key in keys)
    part = (clock[0] + (clock[1] + (clock[2] + clock[3] / 1e6) / 60) / 60) / 24
    if even_months:
        fraction = (month - 1 + (day - 1 + part) / np.asarray(date.days_in_month)) / 12
    else:
        dates = xr.DataArray(stamps).dt
        fraction = (dates.dayofyear.to_numpy() - 1 + part) / dates.days_in_year.to_numpy()
    return np.asarray(year + fraction).reshape(times.shape)


def counts_years(times: xr.DataArray) -> bool:
    """Whether a time coordinate holds dates or years, judging by its units, name or values."""
    if times.dtype.kind not in "iuf":
        return is_dated(times)
    units = times.attrs.get("units")
    named = str(units or times.name).strip().casefold() in YEAR_UNITS
    return named or (not units and bool(1000 <= np.nanmin(times) <= np.nanmax(times) <= 3000))


def serial_dates(times: Any) -> str:
    """Return a sentence for a refusal if times look like a spreadsheet's count of days, else ""."""
    days = pd.Series(pd.to_numeric(np.ravel(times), errors="coerce")).dropna()
    if days.empty or not days.between(3_000, 80_000).all():
        return ""
    date = pd.to_datetime(days.iloc[0], unit="D", origin="1899-12-30")
    return (
        f" The time {days.iloc[0]:g} looks like a spreadsheet's serial date, for {date:%Y-%m-%d}. "
        "If so, format the column as dates and save it again."
    )


def calendar_periods(times: xr.DataArray) -> Array | None:
    """Return the years or months that stamps stand for, as (n, 2), or None if they are instants.

    Stamps stand for a year if all lie at the start, all at the middle or all at the end of one,
    and likewise for a month. So 1850, 1850.5 and 2 July 1850 all mean the year 1850.
    """
    if not counts_years(times):
        return None
    dated, years = is_dated(times), decimal_years(times, even_months=True).ravel()
    known = ~np.isnan(years)
    if not known.any() or not (dated or years[known].max() >= 1000):
        return None
    # How near a period's start, middle or end a stamp must lie, as a fraction of the period.
    for per_year, start, middle, end in ((1, 1e-6, 0.01, 0.997), (12, 0.05, 0.12, 0.96)):
        start = 1e-6 if dated else start  # Only decimal years are rounded.
        count = np.floor(years * per_year + start)
        phase = (years * per_year - count)[known]
        aligned = any(map(np.all, (abs(phase) < start, abs(phase - 0.5) < middle, phase > end)))
        periods, stamps = np.unique(count[known]), np.unique(years[known])
        adjacent = (np.diff(periods) == 1).any() or (per_year == 1 and not dated)
        if aligned and adjacent and periods.size == stamps.size:
            return np.column_stack([count / per_year, (count + 1) / per_year])
    return None
