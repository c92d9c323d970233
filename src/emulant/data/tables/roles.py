"""The role of every column in a table of observations: value, error, coordinate, or left out."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, TypeAlias

import pandas as pd

from emulant.data.tables import axes, dates, uncertainties
from emulant.data.tables import vocabulary as words
from emulant.data.tables.columns import bare_name, column_like, find_column, to_paste
from emulant.data.tables.frames import holds_numbers
from emulant.data.tables.uncertainties import Term, stem
from emulant.errors import AmbiguityError, InputError, warn

Columns: TypeAlias = str | Sequence[str] | None

_USUAL = {"time": "time", "latitude": "lat", "longitude": "lon"}


@dataclass(frozen=True)
class Choice:
    """The roles that the user has stated, as options of `read_observations`."""

    value: Columns
    sd: Columns | float
    limits: Sequence[str] | None
    level: float | None
    coords: Columns | Mapping[str, str]
    across: str | None
    where: Mapping[str, Any]
    ignore: Sequence[str]

    @property
    def states_errors(self) -> bool:
        return self.sd is not None or self.limits is not None

    def axes(self, columns: Iterable[object]) -> dict[str, str]:
        """Return the column of each coordinate that `coords` lists or renames."""
        given = self.coords
        named = given if isinstance(given, Mapping) else {bare_name(c): c for c in as_list(given)}
        return {name: find_column(columns, column) for name, column in named.items()}

    def ignored(self, columns: Iterable[object]) -> list[str]:
        """Return the columns that are to have no role. Stated values and filters keep theirs."""
        stated = [column_like(columns, name) for name in (*as_list(self.value), *self.where)]
        found = (find_column(columns, name) for name in as_list(self.ignore))
        return [column for column in found if column not in stated]

    def errors(self, columns: Sequence[str], values: int) -> list[list[Term]]:
        """Return the stated errors of each value. A list gives one to each, or all to one."""
        if self.limits is not None and (len(self.limits) != 2 or self.sd is not None):
            raise InputError(
                f"limits={self.limits!r} cannot be used. Name two columns, and give no sd=."
            )
        named = [find_column(columns, name) for name in self.limits or as_list(self.sd)]
        if self.limits:
            return [[Term(tuple(named), limits=True)]] * values
        if values == 1 or len(named) < 2:
            return [uncertainties.stated_terms(named)] * values
        if len(named) != values:
            raise InputError(f"There are {values} columns of values. Give sd= one for each.")
        return [[Term((column,))] for column in named]


@dataclass(frozen=True)
class Roles:
    """What each column of a table is.

    `errors` has the terms of each of the `values`, and `coords` the column of each coordinate.
    The `unused` columns hold numbers that have no role, though the user has not said so.
    """

    values: list[str]
    errors: list[list[Term]]
    coords: dict[str, str]
    unused: list[str]

    @classmethod
    def of(cls, frame: pd.DataFrame, choice: Choice) -> "Roles":
        """Take the stated roles, then those that names give, then those that values show."""
        columns = list(frame.columns)
        coords = choice.axes(columns)
        errors = [find_column(columns, c) for c in (*as_list(choice.sd), *(choice.limits or ()))]
        filters = [find_column(columns, column) for column in choice.where]
        values = [find_column(columns, name) for name in as_list(choice.value)]
        free = _measured(frame, {*values, *coords.values(), *errors, *filters})
        if not values:
            values = _values(frame, free, choice.across, placed=bool(coords))
        _check_flags(frame, values, filters)
        free = [column for column in free if column not in values]
        if choice.coords is None:
            coords = _coordinates(frame, free, values)
        coords = {k: c for k, c in coords.items() if c.casefold() not in words.UNIT_COLUMNS}
        others = [c for c in free if holds_numbers(frame, c) and c not in coords.values()]
        if choice.states_errors:
            terms = choice.errors(columns, len(values))
        else:
            bounds = [b for column in coords.values() for b in axes.bound_columns(frame, column)]
            numeric = [c for c in columns if holds_numbers(frame, c) and c not in bounds]
            terms = [uncertainties.terms_of(value, numeric, alone=not others) for value in values]
        unused = others if choice.coords is None else []
        if len(values) == 1 and not terms[0] and not choice.states_errors:
            _warn_of_errors(frame, values[0], others)
        return cls(values, terms, coords, unused)


def as_list(columns: Columns | float) -> list[str]:
    """Return the one name or the several names that an option gives."""
    if isinstance(columns, str):
        return [columns]
    return list(columns) if isinstance(columns, Sequence) else []


def auxiliaries(columns: Sequence[str]) -> set[str]:
    """Return those of some numeric columns that hold errors, limits or quality flags."""
    errors = uncertainties.error_columns(tuple(columns))
    return errors | {column for column in columns if words.FLAG.search(bare_name(column))}


def _measured(frame: pd.DataFrame, taken: set[str]) -> list[str]:
    """Return the columns that could still be values or coordinates."""
    columns = list(frame.columns)
    taken = taken | auxiliaries([c for c in columns if holds_numbers(frame, c)]) | {"index"}
    for column in columns:
        if (bounds := axes.bound_columns(frame, column)) and _is_placed(frame, column):
            taken |= set(bounds)
    names = (c for c in columns if c not in taken and frame[c].notna().any())
    return [c for c in names if not words.REMARKS.fullmatch(c) and not words.FLAG.search(c)]


def _is_placed(frame: pd.DataFrame, column: str) -> bool:
    """Whether a column is an axis by its name, or by having cells that lie end to end."""
    bounds = axes.bound_columns(frame, column)
    return axes.is_axis(frame, column) or (bool(bounds) and axes.tiles(frame, bounds))


def _is_id(column: str) -> bool:
    return words.names_runs(column) or bool(words.IDENTIFIER.fullmatch(column))


def _values(frame: pd.DataFrame, free: list[str], across: str | None, placed: bool) -> list[str]:
    """Return the only column that can hold the values, or those that lie `across` an axis."""
    numeric = [column for column in free if holds_numbers(frame, column)]
    found = [column for column in numeric if not _is_placed(frame, column)]
    found = [column for column in found if not _is_id(column)] or found
    placed = placed or any(_is_placed(frame, column) for column in free)
    x, y = column_like(numeric, "x"), column_like(numeric, "y")
    if across == "month":
        found = [column for column in found if column.casefold()[:3] in words.MONTHS]
    elif across:
        found = axes.disjoint_intervals(found) or found
    elif y and y not in found and (not found or (x and axes.regularity(frame[x]))):
        found = [y, *found]  # Along an ordered x, y is as likely a curve as a second coordinate.
    elif len(found) == 2 and not placed and len(frame) > 1:  # One row holds scalars.
        found = [column for column in found if column != _abscissa(frame, *found)]
    elif len(found) == 1 and not placed and axes.regularity(frame[found[0]]):
        # An ordered column alone may be the energies of a cross section, which is called sigma.
        found += [c for c in frame.columns if bare_name(c).casefold() in ("sigma", "σ")]
    if not found or (len(found) > 1 and not across):
        raise AmbiguityError(
            f"The values could be any of the columns {found or list(frame.columns)}. Choose with "
            "value=, or name the axis that they lie along, as in across='station'.",
            found,
        )
    return found


def _abscissa(frame: pd.DataFrame, first: str, second: str) -> str | None:
    """Return which of two columns was set and not measured, if their values show it."""
    ours, theirs = (axes.regularity(frame[column]) for column in (first, second))
    if ours == theirs == 2 or (ours == theirs == 1 and bare_name(first) == "t"):
        return first
    if ours == theirs == 0 and axes.has_levels(frame[first]) > axes.has_levels(frame[second]):
        return first  # Replicates.
    if ours > theirs:
        return first
    # A curve may well be in order, so only even steps put the second column first.
    return second if theirs == 2 and not axes.has_levels(frame[first]) else None


def _coordinates(frame: pd.DataFrame, free: list[str], values: list[str]) -> dict[str, str]:
    """Take the known axes and, while rows are not told apart, labels and then evident settings."""
    found = [column for column in free if _is_placed(frame, column)]
    kinds = {c: axes.kind_of(frame, c) for c in found if axes.is_axis(frame, c)}
    usual = {column: _usual_name(frame, column, kind) for column, kind in kinds.items()}
    known = [str(kind).replace("pressure", "depth") for kind in kinds.values() if kind]
    if len(set(known)) < len(known):
        first = {usual[column]: column for column in reversed(kinds) if kinds[column]}
        raise InputError(
            f"Some of the columns {found} give the same axis. Choose one for each, as in "
            f"coords={dict(reversed(first.items()))}."
        )
    rest = [c for c in free if c not in found and 2 * frame[c].count() > len(frame)]
    labels = [c for c in rest if not holds_numbers(frame, c) and not frame[c].hasnans]
    numbers = [column for column in rest if holds_numbers(frame, column)]
    if _are_alike(frame, found):
        found += labels
    else:
        quantities = (c for c in labels if c.casefold() in words.QUANTITY_COLUMNS)
        found += [column for column in quantities if frame[column].nunique() > 1]
    if _are_alike(frame, found) and len(frame) > 1:
        found += _settings(frame, numbers, found, values)
    return {usual.get(column, bare_name(column)): column for column in found}


def _usual_name(frame: pd.DataFrame, column: str, kind: str | None) -> str:
    if dates.part_of(frame, column) == "clock":
        return "clock"  # It is often called time too.
    return _USUAL.get(str(kind), bare_name(column).casefold())


def _are_alike(frame: pd.DataFrame, columns: list[str]) -> bool:
    return not columns or bool(frame.duplicated(columns).any())


def _settings(
    frame: pd.DataFrame, numbers: list[str], known: list[str], values: list[str]
) -> list[str]:
    """Return the numeric columns that were evidently set, or refuse if others may have been too.

    They stand before the values, and are in order or have levels, unless there is just one.
    """
    place, alone = list(frame.columns).index, len(numbers) == 1 and not known

    def was_set(column: str) -> bool:
        regular = axes.regularity(frame[column])
        if place(column) > place(values[0]):
            return alone and regular == 2
        return bool(alone or regular or axes.has_levels(frame[column]) or _is_id(column))

    evident = list(takewhile(was_set, numbers))
    if evident == numbers:
        return numbers
    for count in range(1, len(evident) + 1):  # The rest are then other quantities.
        if not _are_alike(frame, known + evident[:count]):
            return evident[:count]
    raise InputError(
        f"The column {numbers[len(evident)]!r} has no evident role, and the rows of {values[0]!r} "
        f"are not told apart without it. Keep in coords={to_paste([*known, *numbers])} those that "
        "say where a value lies, and name any errors with sd=."
    )


def _warn_of_errors(frame: pd.DataFrame, value: str, others: list[str]) -> None:
    """Warn if the one column left out follows the values, and is as small as their errors."""
    columns = list(frame.columns)
    if len(others) != 1 or columns.index(others[0]) != columns.index(value) + 1:
        return
    other = frame[others[0]]
    if holds_numbers(frame, value) and other.min() > 0 and other.mean() < frame[value].abs().mean():
        warn(
            [
                f"The column {others[0]!r} is left out, and {value!r} has no errors. Give "
                f"sd={others[0]!r} if it holds standard errors, or else ignore={to_paste(others)}."
            ]
        )


def _check_flags(frame: pd.DataFrame, values: list[str], filters: Sequence[str]) -> None:
    """Refuse values with mixed quality flags, unless the flags to keep have been chosen."""
    flags = {
        column: stem(column, words.FLAG, words.FILLER)
        for column in frame.columns
        if column not in values and words.FLAG.search(bare_name(column))
    }
    for value in values:
        own = [column for column, key in flags.items() if key == stem(value, words.FILLER)]
        for flag in own or [column for column, key in flags.items() if not key]:
            kinds = frame[flag][frame[value].notna()].unique().tolist()
            if flag not in filters and len(kinds) > 1:
                raise InputError(
                    f"{value!r} has the quality flags {kinds}. List those to keep, as in "
                    f"where={{{flag!r}: {kinds[:1]}}}."
                )
