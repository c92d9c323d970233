"""From the text of a column to numbers, dates or labels, and from a name to its column."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from emulant.arrays import Array
from emulant.data.missing import as_missing
from emulant.data.time import serial_dates
from emulant.errors import unknown

MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
MISSING = re.compile(r"\**|[-–—.?]+|n/?a|n\.a\.|[-+]?nan|null|none|missing|#[a-z/0]+[!?]?", re.I)
NUMBER = re.compile(r"[-+−]?(?:(?:\d[\d.,\s]*|[.,]\d+)(?:[ed][-+]?\d+)?|inf(?:inity)?)", re.I)
DATE = re.compile(
    r"(?:\d{4}[-/]\d\d?(?:[-/]\d\d?)?|\d\d?([-/.])\d\d?\1(?:\d\d){1,2}"
    rf"|(?:\d\d?[- ])?(?:{'|'.join(MONTHS)})[a-z]*[- ](?:\d\d?, )?\d{{4}})"
    r"(?:[ T]\d\d?:.*)?",
    re.I,
)
_NEARLY_NUMBER = re.compile(rf"[(<>~≈]?{NUMBER.pattern}(?:[)%-]| \S{{1,6}})?", re.I)
_UNITS = re.compile(r"(.+?)\s+\((?![\d.]+ ?(?:%|-? ?(?:sigma|σ)))([^()]+)\)|(.+?)\s*\[(\D[^][]*)\]")
_POINTED = re.compile(r"(?<![\w.])(?:\d*\.(?:\d\d?|\d{4,})|0\.\d+)(?![\w.])")  # Not 1.234.
_GROUPED = r"[-+−]?[1-9]\d{0,2}(?:[%s\s]\d{3})+(?:%s\d*)?"


class CellError(Exception):
    """A cell cannot be read. Its arguments are the cell's text, and the rule and remedy."""


@dataclass(frozen=True)
class Spelling:
    """How a table writes numbers, dates and missing values. None is for the table to show."""

    decimal: str | None
    dayfirst: bool | None
    missing: Sequence[str | float]


def is_value(cell: str) -> bool:
    """Whether a cell is a number or a date."""
    return bool(NUMBER.fullmatch(cell) or DATE.fullmatch(cell))


def split_units(name: str) -> tuple[str, str]:
    """Split "Anomaly (deg C)" into a name and its units, which may be empty."""
    match = _UNITS.fullmatch(name.replace("（", " (").replace("）", ")"))
    return (match[1] or match[3], match[2] or match[4]) if match else (name, "")


def bare_name(name: str) -> str:
    """Return a column's name without its units."""
    return split_units(name)[0]


def column_like(columns: Iterable[object], name: object) -> str | None:
    """Return the one column that `name` means, whatever its letter case, padding and units."""
    names = list(map(str, columns))
    if name in names:
        return str(name)
    for spell in (str, str.casefold, bare_name, lambda text: bare_name(text).casefold()):
        found = [column for column in names if spell(column.strip()) == spell(str(name).strip())]
        if len(found) == 1:
            return found[0]
    return None


def find_column(columns: Iterable[object], name: object, kind: str = "column") -> str:
    """Return `column_like`, or refuse with the nearest name."""
    names = list(columns)
    if (found := column_like(names, name)) is None:
        raise unknown(kind, name, names)
    return found


def decimal_mark(columns: Iterable[pd.Series], text: str) -> str:
    """Say which decimal mark a table has, given its text and its columns as read with a point."""
    unread = chain.from_iterable(c.unique() for c in columns if c.dtype.kind == "O")
    commas = (cell.strip() for cell in map(str, unread) if "," in cell and ", " not in cell)
    doubtful = None
    for cell in filter(NUMBER.fullmatch, commas):
        if not re.fullmatch(_GROUPED % (",", r"\."), cell):
            return ","
        doubtful = doubtful or cell
    if doubtful and not _POINTED.search(text):
        rule = "may have a decimal or a thousands comma. Give decimal=',' or '.'"
        raise CellError(doubtful, rule)
    return "."


def converted(name: str, column: pd.Series, spelling: Spelling, as_text: bool) -> Array:
    """Return a column as numbers, dates or labels. Each distinct cell of text is read once."""
    values = column.to_numpy()
    if values.dtype.kind not in "if":
        codes, distinct = pd.factorize(values)
        cells = ["" if (cell := str(raw).strip()) in spelling.missing else cell for raw in distinct]
        read = _labels(cells) if as_text else _read(cells, np.bincount(codes[codes >= 0]), spelling)
        values = np.asarray(pd.api.extensions.take(read, codes, allow_fill=True))
    if values.dtype.kind not in "if":
        return values
    stated = np.isin(values, [mark for mark in spelling.missing if not isinstance(mark, str)])
    numbers = as_missing(np.where(stated, np.nan, values))
    if re.search(r"(\b|_)date(\b|_)", name.casefold()) and np.nanmax(numbers, initial=0) > 9999:
        return _dates(["" if np.isnan(x) else f"{x:.0f}" for x in numbers], False, "%Y%m%d")
    return numbers if np.isnan(numbers).any() else values


def text_dates(column: pd.Series) -> Array | pd.Series:
    """Return a column as dates if all its cells clearly are such, and otherwise as it is."""
    codes, distinct = pd.factorize(column)
    cells = [str(cell).strip() for cell in distinct]
    if cells and all(map(DATE.fullmatch, cells)):
        with suppress(CellError):
            return np.asarray(pd.api.extensions.take(_dates(cells, None), codes, allow_fill=True))
    return column


def _read(cells: list[str], counts: Array, spelling: Spelling) -> Array:
    """Read cells as dates or numbers if at least half of those with a value are such."""
    present = ["" if MISSING.fullmatch(cell) else cell for cell in cells]

    def count(test: Callable[[str], object]) -> int:
        return sum(n for cell, n in zip(present, counts.tolist(), strict=True) if test(cell))

    if 2 * count(DATE.fullmatch) >= count(bool) > 0:
        return _dates(present, spelling.dayfirst)
    if 2 * count(_NEARLY_NUMBER.fullmatch) >= count(bool):
        return np.array(
            [_number(cell or "nan", spelling.decimal or ".") for cell in present], float
        )
    return _labels(cells)


def _labels(cells: Sequence[str]) -> Array:
    """Return labels, without the apostrophe that marks text for a spreadsheet."""
    return np.array([cell.removeprefix("'") if cell else np.nan for cell in cells], object)


def _number(cell: str, decimal: str) -> float:
    group = "," if decimal == "." else "."
    text = cell.replace("−", "-").casefold().replace("d", "e")
    if re.fullmatch(_GROUPED % (group, re.escape(decimal)), text):
        text = re.sub(rf"[{group}\s]", "", text)
    with suppress(ValueError):
        if group not in text and "_" not in text:
            return float(text.replace(decimal, "."))
    raise CellError(
        cell,
        f"is not a number with the decimal mark {decimal!r}, as others in its column are. Correct "
        "it, list it in missing=, or list the column in text=",
    )


def _dates(cells: list[str], dayfirst: bool | None, form: str | None = None) -> Array:
    """Parse a column of dates. Where day and month could be swapped, the whole column decides."""
    text = pd.Series(cells, dtype=str)
    parts = text.str.extract(r"^(\d\d?)([-/.])(\d\d?)\2(\d+)(.*)").dropna()
    if len(parts):
        first, mark, second, year, clock = (parts[k] for k in range(5))
        example, month_first = cells[parts.index[0]], second.astype(int).max() > 12
        if (year.str.len() < 4).any():
            raise CellError(example, "has a short year. Write years with four digits")
        clear = month_first or first.astype(int).max() > 12 or mark.iloc[0] == "."
        if dayfirst is None and not clear:
            raise CellError(example, "may have the day or the month first. Give dayfirst=")
        month_first = month_first if dayfirst is None else not dayfirst
        month, day = (first, second) if month_first else (second, first)
        text.update(year + "-" + month + "-" + day + clock)
    form = form or ("mixed" if text.str.contains("[A-Za-z]{2}").any() else "ISO8601")
    dates = pd.to_datetime(text, format=form, utc=True, errors="coerce").dt.tz_localize(None)
    for k in np.flatnonzero(dates.isna() & (text != "")):
        rule = "is not a date of the usual calendar. Write it like 1990-06-30, or as a decimal year"
        raise CellError(cells[k], f"{rule}.{serial_dates(cells[k])}".rstrip("."))
    return dates.to_numpy()
