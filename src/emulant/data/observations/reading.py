"""What a table or a netCDF file gave, and the account of its columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import xarray as xr

from emulant.data.tables.columns import column_like, find_column
from emulant.data.tables.roles import Choice
from emulant.data.tables.uncertainties import Term
from emulant.data.tables.vocabulary import UNIT_COLUMNS


@dataclass(frozen=True)
class Reading:
    """The variables `value` and perhaps `sd`, and the account of the file's columns.

    `columns` lists them by role, and `entries` counts the values that were there to be read.
    """

    name: str
    table: xr.Dataset
    columns: dict[str, list[str]]
    entries: int
    missing: int
    unused: Sequence[str] = ()


def units_by_column(columns: Iterable[object], units: object) -> dict[str, str]:
    """Return the units that a mapping states, under the columns' own names."""
    stated = units if isinstance(units, Mapping) else {}
    return {find_column(columns, name): text for name, text in stated.items()}


def in_units(numbers: xr.Variable, units: object, is_value: bool) -> xr.Variable:
    """Stated units are those of the values, and of any errors that are not percentages."""
    if isinstance(units, str) and (is_value or numbers.attrs.get("units") != "%"):
        numbers.attrs = numbers.attrs | {"units": units}
    return numbers


def account(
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
