"""Observations and their errors, from a table or a netCDF file."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from emulant.data.geometry import find_axis, labels, positions, with_bounds
from emulant.data.layout import data_names
from emulant.data.missing import as_missing
from emulant.data.storage import FilePath, is_netcdf, open_netcdf
from emulant.data.tables import bare_name, find_column, read_table, roles
from emulant.data.tables.columns import split_units
from emulant.data.tables.files import check_options
from emulant.data.tables.shaping import Choice, Columns, from_table, with_dates, with_index
from emulant.data.time import serial_dates
from emulant.errors import AmbiguityError, InputError, LimitError, unknown

MAX_VALUES = 50_000_000
_HUNDREDTHS = re.compile(
    r"^.*(?:\b0?\.0+1|\bin \.0+1|hundredths|tenths) (?:of a )?(?:deg|K\b|°|kelvin).*", re.I | re.M
)


def read_observations(
    path: FilePath | pd.DataFrame | pd.Series | xr.Dataset,
    value: Columns = None,
    *,
    sd: Columns | float = None,
    limits: Sequence[str] | None = None,
    level: float | None = None,
    coords: Sequence[str] | Mapping[str, str] | None = None,
    across: str | None = None,
    where: Mapping[str, Any] | None = None,
    years: Sequence[float] | None = None,
    units: str | Mapping[str, str] | None = None,
    **table_options: Any,
) -> tuple[xr.DataArray, xr.DataArray | None]:
    """Read observations, and their standard errors if there are any.

    Columns are recognised by their names where that is unambiguous, in any letter case.

    Parameters
    ----------
    path
        A table, a netCDF file, a DataFrame, a Series or a Dataset.
    value
        The column or variable of values, or several columns that lie `across` an axis.
    sd, limits, level
        The column of standard errors or one number for all; or the two columns of confidence
        limits. `level` is the probability between the limits, if their names do not state it.
    coords
        The columns that say where each value lies, or a mapping from the model's names to them.
    across
        The axis that the columns of a wide table lie along: "lat" for bands such as 24N-44N,
        "depth" for layers such as 0-700m, "month" for Jan to Dec, or any other name.
    where, years
        Keep values where columns have a given value, or one of a list, as for quality flags; and
        keep those from a first to a last year.
    units
        The values' units, such as "0.01 K" or "1e22 J", or a mapping from columns to units.
    **table_options
        Passed to `read_table`.

    Returns
    -------
    observed, sd
        Labelled alike. NaN means not observed.

    Examples
    --------
    >>> observed, sd = read_observations("HadCRUT.5.annual.csv")  # doctest: +SKIP
    """
    check_options(table_options, read_observations)
    choice = Choice(value, sd, limits, level, coords, across, where or {})
    if isinstance(path, pd.Series):
        path = path.to_frame(path.name or "observed")
    if isinstance(path, pd.DataFrame):
        table = _columns(_labelled(path), choice, units)
    elif isinstance(path, xr.Dataset):
        table = _variables(path, choice)
    elif not is_netcdf(path):
        table = _columns(read_table(path, **table_options), choice, units)
    elif across or table_options:
        raise InputError(f"{path} is not a table, so drop {[*table_options] or 'across='}.")
    else:
        with open_netcdf(path) as dataset:
            table = _variables(dataset, choice)
    if isinstance(sd, int | float):
        table["sd"] = xr.full_like(table["value"], sd).drop_attrs(deep=False)
    return _finished(table if years is None else _in_years(table, years), units)


def _variables(dataset: xr.Dataset, choice: Choice) -> xr.Dataset:
    renames = choice.axes(dataset.variables)
    dataset = dataset.set_coords(list(renames.values()))
    names = data_names(dataset)
    choices = [name for name in names if not roles.is_auxiliary(name, names) and dataset[name].ndim]
    if choice.value is None and len(choices) != 1:
        message = f"The file could hold any of {choices}. Choose one with value=."
        raise AmbiguityError(message, choices)
    name = find_column(names, choice.value or choices[0], "variable")
    field = with_bounds(dataset, name)
    if field.size > MAX_VALUES:
        raise LimitError(
            f"{name!r} has {field.size:,} values, and the limit for observations is "
            f"{MAX_VALUES:,}. Average or select part of it first."
        )
    table = xr.Dataset({"value": field}, attrs={"name": name})
    if errors := roles.error_columns(names, name, choice.sd, choice.limits):
        spread = [
            dataset[key].variable.copy(data=as_missing(dataset[key].values)) for key in errors
        ]
        table["sd"] = roles.standard_errors(spread, errors, choice.level)
        table["sd"].attrs = spread[0].attrs
    for key, wanted in choice.where.items():
        column = dataset[find_column(dataset.variables, key)].variable
        keep = labels(column.to_numpy()).isin(labels(wanted)).reshape(column.shape)
        table = table.where(xr.DataArray(keep, dims=column.dims))
    ends = ("", "_lower", "_upper")
    renames = {old + end: new + end for new, old in renames.items() for end in ends}
    return table.load().rename({old: new for old, new in renames.items() if old in table})


def _labelled(frame: pd.DataFrame) -> pd.DataFrame:
    """Give a DataFrame the columns and `attrs` that `read_table` would."""
    stated, frame = frame.attrs, with_dates(with_index(frame))
    frame.attrs = {"units": {c: split_units(str(c))[1] for c in frame}, "notes": ""} | stated
    return frame


def _columns(frame: pd.DataFrame, choice: Choice, units: object) -> xr.Dataset:
    if isinstance(units, Mapping):
        frame.attrs["units"] |= {find_column(frame, k): text for k, text in units.items()}
    table, note = from_table(frame, choice), _HUNDREDTHS.search(frame.attrs["notes"])
    if note and units is None and not (table["value"] % 1 > 0).any():
        raise InputError(
            f"The table holds whole numbers and says {note[0].strip()!r}. State what one of them "
            "means, such as units='0.01 K'."
        )
    return table


def _in_years(table: xr.Dataset, years: Sequence[float]) -> xr.Dataset:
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


def _finished(table: xr.Dataset, units: object) -> tuple[xr.DataArray, xr.DataArray | None]:
    name = bare_name(table.attrs["name"])
    observed = table["value"].copy(data=as_missing(table["value"].to_numpy())).rename(name)
    if observed.isnull().all():
        raise InputError(f"No value of {name!r} is left. Check the column, where= and years=.")
    stated = {"units": units} if isinstance(units, str) else {}
    observed = observed.assign_attrs(stated)
    if "sd" not in table:
        return observed, None
    sd = table["sd"].broadcast_like(observed).where(observed.notnull()).rename(f"{name}_sd")
    own, errors = observed.attrs.get("units"), table["sd"].attrs.get("units")
    if errors == "%" and own not in ("%", "percent"):
        if not own:
            raise InputError(
                f"The errors are in %, and {name!r} has no units. Give units='%' if it is in % "
                "too. With any other units, the errors are taken as a percentage of each value."
            )
        sd, errors = sd * abs(observed.variable) / 100, own
    errors = own if stated else errors or own
    sd.attrs = {"units": errors} if errors else {}
    return observed, sd
