"""Telling a table's names and units from the titles and notes above its data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from emulant.data.tables.cells import DATE, NUMBER, is_value, is_word
from emulant.data.tables.rows import NO_DATA, Row, Shape, rows
from emulant.data.tables.vocabulary import (
    DATE_PARTS,
    FORMAT,
    is_prose,
    is_unit,
    is_usual_name,
    names_runs,
    plain,
)
from emulant.errors import InputError

# How else names may be parted: by commas, by wide gaps, or by spaces that are outside brackets.
_GAPS = (r"\s*[,;]\s*", r"\s{2,}|\t", r"\s+(?![(\[]|[^(]*\))")
_LABEL = re.compile(  # What may stand before the names: a word, or another language's comment mark.
    r"^(?:\W*(?:(?:col(?:umn)?s?|variables|header|data)\s*[:=]|fields:?\s)|!+|//|;+\s)\s*", re.I
)


@dataclass(frozen=True)
class Head:
    """All that stands above the data, which start at the position `end` in the text."""

    rows: list[Row]
    header: Row | None
    end: int

    @classmethod
    def of(cls, text: str, shape: Shape, line: int | None, named: bool) -> "Head":
        """Find the header, unless its `line` is given, or is 0 for none.

        In a table that is `named`, it matters only where the data start.
        """
        above, candidates, below_header = list[Row](), list[Row](), line == 0
        for row in rows(text, shape.separator):
            row = _regrouped(row, shape)
            if line and not candidates:
                role = "header" if row.line(text) == line else "note"
            else:
                role = _role(row, shape, below_header)
            if role == "data" and not row.comment:
                break
            above.append(row)
            if role == "header":
                candidates.append(row)
                below_header |= bool(line) or not row.comment
        else:
            empty = f"its line {line} is empty. Give header= the line that has the names"
            raise InputError(empty if line and not candidates else NO_DATA)
        if line is not None:
            return cls(above, candidates[0] if line else None, row.start)
        header = _header(above, candidates, shape)
        if header and named:
            _check_not_data(header, text, shape)
        elif header:
            _check_rival(header, above, candidates, text, shape)
        return cls(above, header or _over_row_names(above, row, shape), row.start)

    def units(self, shape: Shape) -> list[str]:
        """Return the cells of the row of units below the header, if there is one."""
        below = [row for row in self.rows if self.header and row.start > self.header.start]
        found = (row for row in below if not row.comment or _holds_units(row.cells, shape))
        return next((row.cells for row in found), [])


def _regrouped(row: Row, shape: Shape) -> Row:
    """Split a line of names that is not parted as the data are, if that gives one a column."""
    if (shape.separator != " " and not row.comment) or not any(map(is_word, row.cells)):
        return row
    text = _LABEL.sub("", row.text.strip())
    fits = len(row.cells) in (shape.width, shape.count) and text == row.text.strip()
    if fits and not any(cell.endswith(",") for cell in row.cells):
        return row
    for gap in _GAPS:
        if len(cells := re.split(gap, text)) == shape.count:
            return row._replace(cells=cells)
    return row


def _role(row: Row, shape: Shape, below_header: bool) -> Literal["data", "header", "note"]:
    """Judge a row by what it has in the numeric columns. A row of units may pass for a header."""
    if not shape.numeric and below_header:
        return "data"
    cells, loose = row.cells, shape.separator == " " or row.comment
    padded = cells + [""] * shape.width
    full = all(padded[k] for k in shape.used[1:] or shape.used)  # An index may have no name.
    fits = full and (not loose or len(cells) in (shape.width, shape.count))
    values = [padded[k] for k in shape.numeric if is_value(padded[k])]
    worded = not shape.numeric or any(is_word(padded[k]) for k in shape.numeric)
    share = len(values) / max(len(shape.numeric), 1)
    if fits and not below_header and _is_numbered(padded[: shape.count], worded):
        return "header"
    if not worded:
        if below_header:
            return "data" if values or not all(map(is_unit, filter(None, cells))) else "note"
        return "data" if values and (full or is_value(cells[0])) else "note"
    # 1 is also a unit. At the start of a row of other words, it is the number of a failed run.
    dimensionless = set(values) == {"1"} and (cells[0] != "1" or _holds_units(padded, shape))
    if (full and share > 0.5) or (below_header and values and not dimensionless):
        return "data"
    return "header" if fits and (not values if below_header else share < 0.5) else "note"


def _is_numbered(cells: Sequence[str], worded: bool) -> bool:
    """Whether names are followed by rising numbers or dates, as when each column is a year.

    A row of data may look the same. So a name must stand above numbers (the row is `worded`), or
    be a usual one for ids, or else the numbers must be whole and evenly spaced.
    """
    count = sum(not is_value(cell) for cell in cells)
    names, places = cells[:count], cells[count:]
    if not count or len(places) < 2 or any(map(is_value, names)):
        return False
    evident = worded or not names[0] or names_runs(names[0])
    if all(map(DATE.fullmatch, places)):
        return evident
    try:
        numbers = np.array([float(cell.replace(",", ".")) for cell in places])
    except ValueError:
        return False
    steps = np.diff(numbers)
    counted = len(places) > 2 and all(map(str.isdigit, places)) and not np.ptp(steps)
    return bool((steps > 0).all()) and ((evident and (len(places) > 2 or worded)) or counted)


def _holds_units(cells: Sequence[str], shape: Shape) -> bool:
    """Whether most cells above numbers are units or formats."""
    if len(cells) < shape.count:
        return False
    stated = [cells[k] for k in shape.numeric if cells[k]] or cells
    return 2 * sum(map(is_unit, stated)) > len(stated)


def _header(above: list[Row], candidates: list[Row], shape: Shape) -> Row | None:
    """Pick the last candidate that is no row of units, and a comment only if there is no other."""
    comments = [row for row in candidates if _is_commented_header(row, above, shape)]
    candidates = [row for row in candidates if not row.comment] or comments
    while len(candidates) > 1 and _holds_units(candidates[-1].cells, shape):
        candidates.pop()
    if not candidates:
        return None
    header = candidates[-1]
    earlier = above[: above.index(header)]
    if shape.separator != " ":
        return header
    # Any sentence may have as many words as there are columns.
    if header.cells == header.text.split() and is_prose(header.text, header.comment):
        return None
    return _continued(header, earlier[-1]) if earlier and _repeats(header.cells) else header


def _is_commented_header(row: Row, above: list[Row], shape: Shape) -> bool:
    """Whether a comment is punctuated as the data are, or is no sentence and comes last."""
    mark = shape.separator
    if mark != " " and row.text.count(mark) >= shape.count - 1 > 0 and f"{mark} " not in row.text:
        return True
    later = (r for r in above if r.start > row.start and r.comment and re.search(r"\w", r.text))
    prose = is_prose(_LABEL.sub("", row.text), comment=True)
    return not prose and all(_holds_units(r.cells, shape) for r in later)


def _check_rival(
    header: Row, above: list[Row], candidates: list[Row], text: str, shape: Shape
) -> None:
    """Refuse a header that could describe the columns, if the row above it could name them."""
    rival = next((row for row in reversed(above) if row.start < header.start), None)
    if rival is None or rival not in candidates or rival.comment != header.comment:
        return
    mark = shape.separator
    title = is_prose(rival.text) or (f"{mark} " in rival.text) > (f"{mark} " in header.text)
    if title or _repeats(rival.cells):  # Groups of columns repeat their names.
        return
    # Two cells, or words parted by spaces, are often a title or a setting by chance.
    units = any(is_unit(cell) and plain(cell) not in DATE_PARTS for cell in header.cells)
    formats = any(FORMAT.fullmatch(cell) for cell in header.cells)
    symbols = units and any(is_unit(cell) and len(cell) > 1 for cell in header.cells)  # Not t or m.
    usual = is_usual_name(rival.cells[0])
    described = (symbols and (usual or mark != " ")) or (usual and not header.cells[0])
    if formats or described or (shape.count > 2 and (units or mark != " ")):
        first, second = rival.line(text), header.line(text)
        raise InputError(
            f"its names could be in line {first} or in line {second}. Give header={first} if the "
            f"second describes the columns, or else header={second}"
        )


def _check_not_data(header: Row, text: str, shape: Shape) -> None:
    """Refuse to drop a row that has a number above the first column of numbers."""
    numbers = [header.cells[k] for k in shape.numeric if k < len(header.cells)]
    evident = header.comment or not header.cells[0] or names_runs(header.cells[0])
    if numbers and is_value(numbers[0]) and not evident:
        line = header.line(text)
        raise InputError(
            f"its line {line} could be names or data. Give header={line} if it is names, or else "
            "header=0"
        )


def _repeats(cells: Sequence[str]) -> bool:
    named = list(filter(None, cells))
    return len(set(named)) < len(named)


def _continued(row: Row, above: Row) -> Row:
    """Complete names that begin on the line above, and end in the same column as there."""
    words = list(re.finditer(r"\S+", row.text))
    if row.comment or [word[0] for word in words] != row.cells:
        return row
    starts = {word.end(): word[0] for word in re.finditer(r"\S+", above.text)}
    return row._replace(cells=[starts.get(word.end(), "") + word[0] for word in words])


def _over_row_names(above: list[Row], first: Row, shape: Shape) -> Row | None:
    """Return a header as R writes it: one name short, over rows that begin with a quoted name."""
    if not above or len(above[-1].cells) != shape.count - 1 or above[-1].comment:
        return None
    quoted = first.text.startswith('"') and above[-1].text.startswith('"')
    named = not any(map(NUMBER.fullmatch, above[-1].cells))
    return above[-1] if quoted and named else None
