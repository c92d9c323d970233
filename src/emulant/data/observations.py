"""Observations and their errors, from a table or a netCDF file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from emulant.data import cf, record
from emulant.data.geometry import labels, with_bounds
from emulant.data.layout import data_names
from emulant.data.missing import as_missing
from emulant.data.netcdf import is_netcdf
from emulant.data.periods import as_normals, in_years
from emulant.data.storage import open_netcdf
from emulant.data.tables import axes, read_table
from emulant.data.tables.columns import bare_name, column_like, find_column, split_units
from emulant.data.tables.files import check_options
from emulant.data.tables.frames import as_numbers, as_read, attrs_of
from emulant.data.tables.roles import Choice, Columns, Roles, as_list, auxiliaries
from emulant.data.tables.shaping import gridded, widened
from emulant.data.tables.uncertainties import Term, standard_errors, terms_of
from emulant.data.tables.vocabulary import QUANTITY_COLUMNS, UNIT_COLUMNS
from emulant.errors import AmbiguityError, InputError, LimitError, warn
from emulant.files import FilePath

MAX_VALUES = 50_000_000
_HUNDREDTHS = re.compile(
    r"^.*(?:\b0?\.0+1|\bin \.0+1|hundredths|tenths) (?:of a )?(?:deg|K\b|°|kelvin).*", re.I | re.M
)


@dataclass(frozen=True)
class _Reading:
    """The variables `value` and perhaps `sd`, and the account of the file's columns.

    `columns` lists them by role, and `entries` counts the values that were there to be read.
    """

    name: str
    table: xr.Dataset
    columns: dict[str, list[str]]
    entries: int
    missing: int
    unused: Sequence[str] = ()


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
    ignore: Sequence[str] = (),
    years: Sequence[float] | None = None,
    climatology: Sequence[int] | None = None,
    units: str | Mapping[str, str] | None = None,
    **table_options: Any,
) -> tuple[xr.DataArray, xr.DataArray | None]:
    """Read observations, and their standard errors if there are any.

    Every column gets a role: the one that an option states, or else the one that its name or its
    values make evident. What is ambiguous is refused, and the message names the option.

    Parameters
    ----------
    path
        A table, a netCDF file, a DataFrame, a Series or a Dataset.
    value
        The column or variable of values, or several columns that lie `across` an axis.
    sd, limits, level
        The column of standard errors, several to add in quadrature, `[]` for none, or one number
        for all; or the two columns of confidence limits. `level` is the probability between the
        limits, if their names do not state it.
    coords
        The columns that say where each value lies, or a mapping from the model's names to them.
    across
        The axis that the columns of a wide table lie along: "lat" for bands such as 24N-44N,
        "depth" for layers such as 0-700m, "month" for Jan to Dec, or any other name.
    where, years
        Keep values where columns have a given value, or one of a list, as for quality flags; and
        keep those from a first to a last year.
    climatology
        The first and last year of monthly normals, where the file gives only their months.
    ignore
        Columns or variables to give no role, whatever they look like.
    units
        The values' units, such as "0.01 K" or "1e22 J", or a mapping from columns to units.
    **table_options
        Passed to `read_table`.

    Returns
    -------
    observed, sd
        Labelled alike. NaN means not observed. `observed.attrs["read"]` says what was read.

    Examples
    --------
    >>> table = pd.DataFrame({"year": [2001, 2002], "flow": [5.1, 4.2], "stat": 0.3, "sys": 0.4})
    >>> observed, sd = read_observations(table)
    >>> sd.values
    array([0.5, 0.5])
    >>> observed.attrs["read"]
    'DataFrame: 2 values; values: flow; errors: stat, sys; coordinates: year'
    """
    check_options(
        table_options, *(each.name for each in fields(Choice)), "years", "climatology", "units"
    )
    choice = Choice(value, sd, limits, level, coords, across, where or {}, ignore)
    if isinstance(path, pd.Series | pd.DataFrame):
        reading = _from_table(_labelled(path), choice, units)
    elif isinstance(path, xr.Dataset):
        reading = _from_variables(path, choice, units)
    elif not is_netcdf(path):
        reading = _from_table(as_read(read_table(path, **table_options)), choice, units)
    elif across or table_options:
        raise InputError(f"{path} is not a table, so drop {[*table_options] or 'across='}.")
    else:
        with open_netcdf(path) as dataset:
            reading = _from_variables(dataset, choice, units)
    if years is not None:
        reading = replace(reading, table=in_years(reading.table, years))
    if climatology is not None:
        reading = replace(reading, table=as_normals(reading.table, climatology))
    return _finished(reading, path, sd)


def _labelled(data: pd.Series | pd.DataFrame) -> pd.DataFrame:
    """Give a DataFrame the columns and `attrs` that `read_table` would."""
    frame = as_read(data.to_frame(data.name or "observed") if isinstance(data, pd.Series) else data)
    frame.attrs = {"units": {c: split_units(c)[1] for c in frame.columns}} | frame.attrs
    return frame


def _from_table(whole: pd.DataFrame, choice: Choice, units: object) -> _Reading:
    frame = _rows_where(whole, choice.where).drop(columns=choice.ignored(whole.columns))
    frame = axes.with_centres(frame)
    frame.attrs["units"] = frame.attrs["units"] | _units_by_column(frame, units)
    roles = Roles.of(frame, choice)
    missing = int(frame[roles.values].isna().sum().sum())
    frame = _placed_rows(frame, roles)
    row_units = _row_units(frame)
    if not isinstance(units, str) and row_units.nunique() == 1 and row_units.iloc[0]:
        frame.attrs["units"] |= dict.fromkeys(roles.values, row_units.iloc[0])

    def read(column: str) -> xr.Variable:
        numbers = xr.Variable("obs", as_numbers(frame, [column])[:, 0], attrs_of(frame, column))
        return _in_units(numbers, units, is_value=column in roles.values)

    values = [read(column) for column in roles.values]
    table = xr.Dataset({"value": _side_by_side(values)}, axes.coordinates(frame, roles.coords))
    _check_scale(table["value"], frame.attrs.get("notes", ""), units)
    if row_units.nunique() > 1:
        table.coords["units"] = ("obs", row_units.to_numpy(str))
    terms = list[Term]()
    if all(roles.errors):
        each = zip(values, roles.errors, strict=True)
        errors = [standard_errors(v, t, read, choice.level, choice.states_errors) for v, t in each]
        table["sd"] = _side_by_side([sd for sd, _ in errors])
        terms = [term for _, counted in errors for term in counted]
    bounds = [bound for c in roles.coords.values() for bound in axes.bound_columns(frame, c)]
    columns = _account(list(whole.columns), roles.values, terms, roles.coords, bounds, choice)
    reading = _Reading(
        name=roles.values[0],
        table=table,
        columns=columns,
        entries=len(whole) * len(values),
        missing=missing,
        unused=roles.unused,
    )
    if len(values) == 1 and choice.across is None:
        return replace(reading, table=gridded(table.isel(column=0)))
    del table["value"].attrs["long_name"]
    wide = widened(gridded(table), roles.values, choice.across)
    return replace(reading, name="observed", table=wide)


def _rows_where(frame: pd.DataFrame, where: Mapping[str, Any]) -> pd.DataFrame:
    for key, wanted in where.items():
        column = find_column(frame.columns, key)
        frame = frame[labels(frame[column].to_numpy()).isin(labels(wanted))]
        if frame.empty:
            raise InputError(f"No row has {column} = {wanted!r}. Check where= against the table.")
    return frame


def _placed_rows(frame: pd.DataFrame, roles: Roles) -> pd.DataFrame:
    """Leave out the rows that lack a coordinate, with a warning if they have a value."""
    blank = frame[list(roles.coords.values())].isna()
    unplaced = blank.any(axis="columns")
    if unplaced.all():
        raise InputError(f"No row has all of the coordinates {list(blank)}. Choose with coords=.")
    if lost := int((unplaced & frame[roles.values].notna().any(axis="columns")).sum()):
        columns = " or ".join(blank.columns[blank.any()])
        warn([f"There is no {columns} in {record.counted(lost, 'row')}, which are left out."])
    return frame[~unplaced] if unplaced.any() else frame


def _units_by_column(columns: Any, units: object) -> dict[str, str]:
    stated = units if isinstance(units, Mapping) else {}
    return {find_column(columns, name): text for name, text in stated.items()}


def _in_units(numbers: xr.Variable, units: object, is_value: bool) -> xr.Variable:
    """Stated units are those of the values, and of any errors that are not percentages."""
    if isinstance(units, str) and (is_value or numbers.attrs.get("units") != "%"):
        numbers.attrs = numbers.attrs | {"units": units}
    return numbers


def _side_by_side(columns: Sequence[xr.Variable]) -> xr.Variable:
    return xr.Variable(("obs", "column"), np.column_stack(columns), columns[0].attrs)


def _row_units(frame: pd.DataFrame) -> pd.Series:
    """Return each row's units, from a column of them or from labels such as "flow (L/s)"."""
    texts = {c.casefold(): frame[c] for c in frame.columns if frame[c].dtype.kind == "O"}
    found = [texts[name] for name in UNIT_COLUMNS if name in texts] or [
        texts[name].map(lambda text: split_units(str(text))[1])
        for name in QUANTITY_COLUMNS
        if name in texts
    ]
    return found[0].fillna("").replace("-", "") if found else pd.Series()


def _check_scale(values: xr.DataArray, notes: str, units: object) -> None:
    note = _HUNDREDTHS.search(notes)
    if note and units is None and not (values % 1 > 0).any():
        raise InputError(
            f"The table holds whole numbers and says {note[0].strip()!r}. State what one of them "
            "means, such as units='0.01 K'."
        )


def _from_variables(dataset: xr.Dataset, choice: Choice, units: object) -> _Reading:
    renames = choice.axes(dataset.variables)
    dataset = cf.decoded(dataset).set_coords(list(renames.values()))
    for key, text in _units_by_column(dataset.variables, units).items():
        dataset[key] = dataset[key].assign_attrs(units=text)
    names = [name for name in data_names(dataset) if dataset[name].dtype.kind in "iuf"]
    names = [name for name in names if name not in choice.ignored(dataset.variables)]
    name, others = _variable_of_values(dataset, names, choice)
    field = with_bounds(dataset, name)
    if field.size > MAX_VALUES:
        raise LimitError(
            f"{name!r} has {field.size:,} values, and the limit for observations is "
            f"{MAX_VALUES:,}. Average or select part of it first."
        )

    def read(key: str) -> xr.Variable:
        numbers = dataset[key].variable.copy(data=as_missing(dataset[key].to_numpy()))
        return _in_units(numbers, units, is_value=key == name)

    table = xr.Dataset({"value": read(name)}, field.coords)
    if choice.states_errors:
        terms = choice.errors(names, 1)[0]
    else:
        terms = _ancillary_errors(dataset[names], name) or terms_of(name, names, alone=not others)
    if terms:
        value, stated = table["value"].variable, choice.states_errors
        table["sd"], terms = standard_errors(value, terms, read, choice.level, stated)
    missing = int(table["value"].isnull().sum())
    for key, wanted in choice.where.items():
        column = dataset[find_column(dataset.variables, key)].variable
        keep = labels(column.to_numpy()).isin(labels(wanted)).reshape(column.shape)
        table = table.where(xr.DataArray(keep, dims=column.dims))
    coords = {key: key for key in map(str, dataset[name].coords)}
    columns = _account(data_names(dataset), [name], terms, coords, [], choice)
    ends = ("", "_lower", "_upper")
    renames = {old + end: new + end for new, old in renames.items() for end in ends}
    table = table.load().rename({old: new for old, new in renames.items() if old in table})
    unused = others if choice.coords is None else []
    return _Reading(name, table, columns, field.size, missing, unused)


def _variable_of_values(
    dataset: xr.Dataset, names: list[str], choice: Choice
) -> tuple[str, list[str]]:
    """Return the variable that holds the values, and the other quantities beside it."""
    links = ("grid_mapping", "ancillary_variables")
    linked = " ".join(str(dataset[name].attrs.get(key, "")) for name in names for key in links)
    beside = {*auxiliaries(names), *linked.split(), *as_list(choice.sd), *(choice.limits or ())}
    choices = [name for name in names if name not in beside]
    if choice.value is None and len(choices) != 1:
        message = f"The file could hold any of {choices}. Choose one with value=."
        raise AmbiguityError(message, choices)
    name = find_column(names, choice.value or choices[0], "variable")
    return name, [other for other in choices if other != name]


def _ancillary_errors(dataset: xr.Dataset, name: str) -> list[Term]:
    """Return the variables that CF marks as the standard errors of another (3.4)."""
    linked = str(dataset[name].attrs.get("ancillary_variables", "")).split()
    marks = {key: str(dataset[key].attrs.get("standard_name")) for key in linked if key in dataset}
    return [Term((key,)) for key, mark in marks.items() if mark.endswith(" standard_error")]


def _account(
    columns: list[str],
    values: list[str],
    terms: list[Term],
    coords: Mapping[str, str],
    bounds: list[str],
    choice: Choice,
) -> dict[str, list[str]]:
    """List every column under its role."""
    roles = {
        "values": values,
        "errors": list(dict.fromkeys(column for term in terms for column in term.columns)),
        "coordinates": list(coords.values()),
        "bounds": bounds,
        "units": [column for column in columns if column.casefold() in UNIT_COLUMNS],
        "chosen by": [column_like(columns, key) or key for key in choice.where],
    }
    used = {column for names in roles.values() for column in names}
    return roles | {"left out": [column for column in columns if column not in used]}


def _finished(
    reading: _Reading, source: object, stated: Columns | float
) -> tuple[xr.DataArray, xr.DataArray | None]:
    name, table = bare_name(reading.name), reading.table
    observed = table["value"].copy(data=as_missing(table["value"].to_numpy())).rename(name)
    count = int(observed.count())
    if not count:
        raise InputError(f"No value of {name!r} is left. Check the column, where= and years=.")
    columns, units = reading.columns, observed.attrs.get("units")
    if isinstance(stated, int | float):
        table = table.assign(sd=xr.Variable((), float(stated), {"units": units} if units else {}))
        columns = columns | {"errors": [f"{stated:g} for all"]}
    omitted = {"missing": reading.missing, "not used": reading.entries - reading.missing - count}
    counts = [record.counted(count, "value"), *(f"{n:,} {k}" for k, n in omitted.items() if n)]
    columns = columns | {"errors": columns["errors"] or ["none"]}
    observed.attrs[record.READ] = record.line(source, ", ".join(counts), columns)
    if reading.unused:
        observed.attrs[record.UNUSED] = "\n".join(reading.unused)
    if "sd" not in table:
        return observed, None
    sd = table["sd"].broadcast_like(observed).where(observed.notnull()).rename(f"{name}_sd")
    sd.attrs = table["sd"].attrs
    return observed, sd
