"""From the text of a column to numbers, dates or labels."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pandas as pd

from emulant.arrays import Array
from emulant.data.missing import as_missing, numeric_marks
from emulant.data.tables.vocabulary import MONTHS, TIMESTAMP, plain
from emulant.data.time import serial_dates

MISSING = re.compile(r"\**|[-–—.?]+|n/?a|n\.a\.|[-+]?nan|null|none|missing|#[a-z/0]+[!?]?", re.I)
# Fortran drops the E from an exponent of three digits, as in 0.3100-105.
_BARE_EXPONENT = r"([-+]?\d?\.\d{2,})([-+][1-3]\d\d)"
NUMBER = re.compile(
    rf"[-+−]?(?:(?:\d[\d.,\s]*|[.,]\d+)(?:[ed][-+]?\d+|%)?|inf(?:inity)?)|{_BARE_EXPONENT}", re.I
)
DATE = re.compile(
    r"(?:\d{4}[-/]\d\d?(?:[-/]\d\d?)?|\d\d?([-/.])\d\d?\1(?:\d\d){1,2}"
    rf"|(?:\d\d?[- ])?(?:{'|'.join(MONTHS)})[a-z]*[- ](?:\d\d?,? )?\d{{4}})"
    r"(?:[ T]\d\d?:.*)?",
    re.I,
)
_NEARLY_NUMBER = re.compile(rf"[(<>~≈]?(?:{NUMBER.pattern})(?:[)%-]| \S{{1,6}})?", re.I)
_POINTED = re.compile(r"(?<![\w.])(?:\d*\.(?:\d\d?|\d{4,})|0\.\d+)(?![\w.])")  # Not 1.234.
_GROUPED = r"[-+−]?[1-9]\d{0,2}(?:[%s\s]\d{3})+(?:%s\d*)?"
_STAMPS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_STAMPED_YEARS = 1700, 2200  # Outside these, digits that spell a date do so by chance.
_LAST_YEAR = 9999


class CellError(Exception):
    """A cell cannot be read. Its arguments are the cell's text, and the rule and remedy."""


@dataclass(frozen=True)
class Spelling:
    """How a table writes numbers, dates and missing values. None is for the table to show."""

    decimal: str | None = None
    dayfirst: bool | None = None
    missing: Sequence[str | float] = ()
    keep: Sequence[float] = ()


def is_value(cell: str) -> bool:
    """Whether a cell is a number or a date."""
    return bool(NUMBER.fullmatch(cell) or DATE.fullmatch(cell))


def is_word(cell: str) -> bool:
    """Whether a cell is neither a value nor a mark for a missing one."""
    return not (is_value(cell) or MISSING.fullmatch(cell))


def in_percent(column: pd.Series) -> bool:
    """Whether the cells of a column of numbers carry a percent sign, as in 45%."""
    texts = [] if column.dtype.kind != "O" else map(str.strip, map(str, column.unique()))
    numbers = list(filter(NUMBER.fullmatch, texts))
    bare = [cell for cell in numbers if not cell.endswith("%")]
    if 0 < len(bare) < len(numbers):
        raise CellError(bare[0], "has no % sign, as others in its column have. Write all alike")
    return bool(numbers) and not bare


def decimal_mark(columns: Iterable[pd.Series], text: str) -> str:
    """Say which decimal mark a table has, given its text and its columns as read with a point."""
    unread = chain.from_iterable(c.unique() for c in columns if c.dtype.kind == "O")
    commas = (cell.strip() for cell in map(str, unread) if "," in cell and ", " not in cell)
    doubtful = None
    for cell in filter(NUMBER.fullmatch, commas):
        if not re.fullmatch(_GROUPED % (",", r"\."), cell.removesuffix("%")):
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
    stated = np.isin(values, numeric_marks(spelling.missing))
    numbers = as_missing(np.where(stated, np.nan, values))
    numbers = np.where(np.isin(values, spelling.keep), values, numbers)
    if (dates := _stamps(name, numbers)) is not None:
        return dates
    return numbers if np.isnan(numbers).any() else values


def _stamps(name: str, numbers: Array) -> Array | None:
    """Read whole numbers such as 20130130 as dates, if the name and every one of them agree."""
    largest = np.nanmax(numbers, initial=0)
    timed = TIMESTAMP.search(name) or plain(name) in ("time", "month", "day")
    if largest <= _LAST_YEAR or not timed:
        return None
    cells = ["" if np.isnan(x) else f"{x:.15g}" for x in numbers]
    digits = len(f"{largest:.0f}")
    dated = _STAMPED_YEARS[0] <= largest // 10 ** (digits - 4) <= _STAMPED_YEARS[1]
    if dated and digits in _STAMPS and {len(cell) for cell in cells} <= {0, digits}:
        with suppress(CellError):
            return _dates(cells, False, _STAMPS[digits])
    # A time may count seconds, but a column called date must hold dates.
    return _dates(cells, False, _STAMPS[8]) if "date" in plain(name).split("_") else None


def typed(name: str, column: pd.Series) -> Array | pd.Series:
    """Return a DataFrame's column as dates if all its cells clearly are such, else as it is."""
    with suppress(CellError):
        if column.dtype.kind in "iu" and (dates := _stamps(name, column.to_numpy())) is not None:
            return dates
        if column.dtype.kind == "O":
            codes, distinct = pd.factorize(column)
            cells = [str(cell).strip() for cell in distinct]
            if cells and all(map(DATE.fullmatch, cells)):
                dates = _dates(cells, None)
                return np.asarray(pd.api.extensions.take(dates, codes, allow_fill=True))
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
    text = cell.replace("−", "-").casefold().replace("d", "e").removesuffix("%").strip()
    text = re.sub(f"^{_BARE_EXPONENT}$", r"\1e\2", text)
    if re.fullmatch(_GROUPED % (group, re.escape(decimal)), text):
        text = re.sub(rf"[{group}\s]", "", text)
    with suppress(ValueError):
        if group not in text and "_" not in text:
            return float(text.replace(decimal, "."))
    raise CellError(
        cell,
        f"is not a number with the decimal mark {decimal!r}, as others in its column are. Correct "
        "it, list it in missing=, or list the column in text=. If that line is no data, give the "
        "table's own with lines=[first, last], or its names' with header=",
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
        rule = (
            "is not a date of the usual calendar. Write it like 1990-06-30 or as a decimal year, "
            "or list the column in text="
        )
        raise CellError(cells[k], f"{rule}.{serial_dates(cells[k])}".rstrip("."))
    return dates.to_numpy()
