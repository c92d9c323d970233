"""Observations from the rows and columns of a table."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from emulant.data import record
from emulant.data.geometry import labels
from emulant.data.observations.reading import Reading, account, in_units, units_by_column
from emulant.data.tables import axes
from emulant.data.tables.columns import find_column, split_units
from emulant.data.tables.frames import as_numbers, as_read, attrs_of
from emulant.data.tables.roles import Choice, Roles
from emulant.data.tables.shaping import COLUMNS, gridded, widened
from emulant.data.tables.uncertainties import Term, standard_errors
from emulant.data.tables.vocabulary import QUANTITY_COLUMNS, UNIT_COLUMNS
from emulant.errors import InputError, warn

_HUNDREDTHS = re.compile(
    r"^.*(?:\b0?\.0+1|\bin \.0+1|hundredths|tenths) (?:of a )?(?:deg|K\b|°|kelvin).*", re.I | re.M
)


def labelled(data: pd.Series | pd.DataFrame) -> pd.DataFrame:
    """Give a DataFrame the columns and `attrs` that `read_table` would."""
    frame = as_read(data.to_frame(data.name or "observed") if isinstance(data, pd.Series) else data)
    frame.attrs = {"units": {c: split_units(c)[1] for c in frame.columns}} | frame.attrs
    return frame


def from_table(whole: pd.DataFrame, choice: Choice, units: object) -> Reading:
    """Choose the rows, give each column its role, and arrange the values on their axes."""
    frame = _rows_where(whole, choice.where).drop(columns=choice.ignored(whole.columns))
    frame = axes.with_centres(frame)
    frame.attrs["units"] = frame.attrs["units"] | units_by_column(frame, units)
    roles = Roles.of(frame, choice)
    missing = int(frame[roles.values].isna().sum().sum())
    frame = _placed_rows(frame, roles)
    row_units = _row_units(frame)
    if not isinstance(units, str) and row_units.nunique() == 1 and row_units.iloc[0]:
        frame.attrs["units"] |= dict.fromkeys(roles.values, row_units.iloc[0])

    def read(column: str) -> xr.Variable:
        numbers = xr.Variable("obs", as_numbers(frame, [column])[:, 0], attrs_of(frame, column))
        return in_units(numbers, units, is_value=column in roles.values)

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
    columns = account(list(whole.columns), roles.values, terms, roles.coords, bounds, choice)
    reading = Reading(
        name=roles.values[0],
        table=table,
        columns=columns,
        entries=len(whole) * len(values),
        missing=missing,
        unused=roles.unused,
    )
    if len(values) == 1 and choice.across is None:
        return replace(reading, table=gridded(table.isel({COLUMNS: 0})))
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


def _side_by_side(columns: Sequence[xr.Variable]) -> xr.Variable:
    return xr.Variable(("obs", COLUMNS), np.column_stack(columns), columns[0].attrs)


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
