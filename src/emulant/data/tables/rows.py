"""Telling a table's header, units and data from the titles, notes and footers around them."""

import csv
import re
import statistics
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Literal, NamedTuple

from emulant.data.tables.columns import MISSING, NUMBER, is_value
from emulant.errors import InputError

# A comment, but not a spreadsheet's error such as #N/A, nor a column called # or %.
_COMMENT = re.compile(r"[ \t]*(?:#(?![A-Z/0]+[!?]|N/A|[,;\t])|%(?![,;\t])|```|sep=.\s).*")
_EMPTY = ' \t\f\xa0,;|"'  # All that a row with no cells is made of.
_UNIT = re.compile(
    r"[-1%]?|[(\[].*[)\]]|.*[/°^].*|.*\w-\d|deg.*|units?|years?|yr|days?|[ckm]?[mgsKWJ]|h?Pa|dbar|pp[mbt]"
)
_TAIL = 200  # A table's layout is judged by its last lines,
_SAMPLE = 20  # and what its columns hold by its last rows of data.
_NO_DATA = "it has no rows of data. Check that the export finished"


class Row(NamedTuple):
    """A line of a table that is not empty."""

    start: int  # Its position in the file's text.
    text: str
    cells: list[str]
    comment: bool


@dataclass(frozen=True)
class Shape:
    """How a table's data are laid out. Columns are numbered from zero."""

    separator: str
    width: int
    used: list[int]
    numeric: list[int]


@dataclass(frozen=True)
class Parts:
    """A table's pieces. `body` is its text with all lines but the data left blank."""

    shape: Shape
    names: list[str]
    units: list[str]
    notes: str
    body: str

    def line(self, row: Row) -> int:
        """Return the number in the file of a line of the body."""
        return self.body.count("\n", 0, row.start) + 1

    def check_widths(self) -> None:
        """Refuse a row that does not have one cell for each name."""
        width = len(self.names)
        for row in rows(self.body, self.shape.separator):
            if len(row.cells) < width or any(row.cells[width:]):
                raise InputError(
                    f"line {self.line(row)} has {len(row.cells)} cells for {width} names. If the "
                    "file was cut short, copy it again. Else name each column and fill each row"
                )


def divided(text: str, names: Sequence[str] | None) -> Parts:
    """Find the header, the row of units and the data. With `names`, no header is needed."""
    first, last = _tail(text)
    separator = _separator(text[first:last])
    tail = [row for row in rows(text, separator, first, last) if not row.comment]
    shape = _shape(tail, separator)
    head, header, start = _head(text, shape)
    while tail and _is_footer(tail[-1].cells, shape):
        last = tail.pop().start
    if start >= last:
        raise InputError(_NO_DATA)
    below = [row for row in head if header and row.start > header.start and not row.comment]
    repeats = [row.cells for row in head[-5:] if shape.numeric and not row.comment]
    return Parts(
        shape,
        names=_names(header, names, shape),
        units=below[0].cells if below else [],
        notes="\n".join(row.text if row.comment else " ".join(row.cells) for row in head),
        body="\n" * text.count("\n", 0, start) + _blanked(text[start:last], repeats),
    )


def rows(text: str, separator: str, first: int = 0, last: int = sys.maxsize) -> Iterator[Row]:
    """Split the lines between two positions into cells, as they are asked for."""
    lines = re.compile(r".+\n?|\n").finditer(text, first, last)
    for match in lines:
        comment = bool(_COMMENT.match(match[0]))
        line = match[0].lstrip("#% \t") if comment else match[0]
        if separator == " " or (comment and separator == "\t" and "\t" not in line):
            cells = [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|([^ \t\n]+)', line)]
        else:  # A quoted cell may go on in the next lines.
            source = [line] if comment else chain([line], (more[0] for more in lines))
            cells = next(csv.reader(source, delimiter=separator, skipinitialspace=True))
            cells = list(map(str.strip, cells))
        if any(cells):
            yield Row(match.start(), line.rstrip(), cells, comment)


def _tail(text: str) -> tuple[int, int]:
    """Return where the last lines begin and end. Empty rows after them do not count."""
    first = last = text.find("\n", len(text.rstrip(_EMPTY + "\n"))) + 1
    for _ in range(_TAIL):
        first = text.rfind("\n", 0, max(first - 1, 0)) + 1
    return first, last


def _blanked(text: str, repeats: Sequence[list[str]] = ()) -> str:
    """Clear comments, empty rows, and rows that hold the same cells as one of `repeats`."""
    padded = [f"[{_EMPTY}]*".join(["", *map(re.escape, filter(None, cells))]) for cells in repeats]
    unwanted = "|".join([_COMMENT.pattern, *padded, ""])
    return re.sub(rf"\n(?:{unwanted})[{_EMPTY}]*(?=\n)", "\n", "\n" + text)[1:]


def _separator(text: str) -> str:
    """Return the separator that most lines have outside quotes, or else a space."""
    lines = [line for line in re.sub(r'"[^"]*"', "x", _blanked(text)).split("\n") if line]
    common = (mark for mark in "\t;|," if 2 * sum(mark in line for line in lines) > len(lines))
    return next(common, " ")


def _shape(tail: Sequence[Row], separator: str) -> Shape:
    data = [row.cells for row in reversed(tail) if any(map(is_value, row.cells))]
    if not data and len(tail) < 2:
        raise InputError(_NO_DATA)
    width = statistics.mode(map(len, data or [row.cells for row in tail]))
    later_half = [cells for cells in data[: (len(data) + 1) // 2] if len(cells) == width]
    columns = list(enumerate(zip(*later_half, strict=True)))
    used = [k for k, cells in columns if any(cells)] or list(range(width))
    numeric = [k for k, cells in columns if _mostly_values(cells[:_SAMPLE])]
    return Shape(separator, width, used, numeric)


def _is_word(cell: str) -> bool:
    return not (is_value(cell) or MISSING.fullmatch(cell))


def _mostly_values(cells: Sequence[str]) -> bool:
    others = [cell for cell in cells if not is_value(cell)]
    return len(cells) - len(others) >= max(1, sum(map(_is_word, others)))


def _head(text: str, shape: Shape) -> tuple[list[Row], Row | None, int]:
    """Return the rows above the data, the header among them, and where the data start."""
    head, candidates, below_header = list[Row](), list[int](), False
    for row in rows(text, shape.separator):
        by_spaces = shape.separator == " " or row.comment
        head.append(_regrouped(row, shape.width) if by_spaces else row)
        role = _role(head[-1].cells, shape, below_header)
        if role == "data" and not row.comment:
            return head[:-1], _header(head, candidates, shape), row.start
        if role == "header" and (not by_spaces or len(head[-1].cells) == shape.width):
            candidates.append(len(head) - 1)
            below_header |= not row.comment
    raise InputError(_NO_DATA)


def _role(cells: list[str], shape: Shape, below_header: bool) -> Literal["data", "header", "note"]:
    """Judge a row by what it has in the numeric columns. A row of units may pass for a header."""
    if not shape.numeric and below_header:
        return "data"
    padded = cells + [""] * shape.width
    full = all(padded[k] for k in shape.used[1:] or shape.used)  # An index may have no name.
    values = [padded[k] for k in shape.numeric if is_value(padded[k])]
    worded = not shape.numeric or any(_is_word(padded[k]) for k in shape.numeric)
    share = len(values) / max(len(shape.numeric), 1)
    if full and not below_header and _is_numbered(padded[: shape.used[-1] + 1]):
        return "header"
    if not worded:
        if below_header:
            return "data" if values or not _like_units(cells) else "note"
        return "data" if values and (full or is_value(cells[0])) else "note"
    if (full and share > 0.5) or (below_header and set(values) - {"1"}):  # 1 is also a unit.
        return "data"
    return "header" if full and (not values if below_header else share < 0.5) else "note"


def _regrouped(row: Row, width: int) -> Row:
    """Keep together names that hold spaces: wider gaps part them, or brackets join them."""
    for gap in (r"\s{2,}", r"\s+(?![(\[]|[^(]*\))"):
        if len(row.cells) != width == len(cells := re.split(gap, row.text.strip())):
            return row._replace(cells=cells)
    return row


def _is_numbered(cells: Sequence[str]) -> bool:
    """Whether names are followed by rising numbers, as when each column is a year."""
    count = sum(not NUMBER.fullmatch(cell) for cell in cells)
    try:
        numbers = [float(cell.replace(",", ".")) for cell in cells[count:]]
    except ValueError:
        return False
    return count > 0 and len(numbers) > 2 and numbers == sorted(set(numbers))


def _like_units(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in cells) > len(cells)


def _header(head: Sequence[Row], candidates: list[int], shape: Shape) -> Row | None:
    """Pick the last candidate that is no row of units, and a comment only if there is no other."""
    candidates = [k for k in candidates if not head[k].comment] or candidates
    if len(candidates) > 1 and _like_units(head[candidates[-1]].cells):
        candidates.pop()
    if not candidates:
        return None
    row, above = head[candidates[-1]], head[: candidates[-1]]
    if shape.separator == " " and above and len(set(row.cells)) < len(row.cells):
        # Names that repeat begin on the line above, and end in the same column as there.
        starts = {word.end(): word[0] for word in re.finditer(r"\S+", above[-1].text)}
        names = [starts.get(word.end(), "") + word[0] for word in re.finditer(r"\S+", row.text)]
        return row._replace(cells=names)
    return row


def _names(header: Row | None, given: Sequence[str] | None, shape: Shape) -> list[str]:
    """Return the columns' names, up to the last that has one."""
    count = shape.used[-1] + 1
    if given is not None:
        if not count <= len(given) <= shape.width:
            raise InputError(f"it has {count} columns, but names= has {len(given)}. Name each")
        return list(given)
    if header is None:
        raise InputError(
            f"it has no header with {len(shape.used)} names above its data. "
            "Add one, or give the columns' names with names=[...]"
        )
    return header.cells[: max(k for k, name in enumerate(header.cells) if name) + 1]


def _is_footer(cells: Sequence[str], shape: Shape) -> bool:
    worded = len(cells) <= shape.used[-1] or (0 in shape.numeric and _is_word(cells[0]))
    return bool(shape.numeric) and worded and not any(map(is_value, cells))
