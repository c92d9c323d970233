"""Dividing a table's text into its names, its units, its notes and its data."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import NamedTuple

from emulant.data.tables.cells import is_value
from emulant.data.tables.headers import Head
from emulant.data.tables.rows import NO_DATA, Row, Shape, blanked, interruptions, rows, tabbed
from emulant.errors import InputError

_LONGEST_KEY = 3  # A row is known by its first cells, as by a year, a month and a day.
_REPEATED_LINES = 5  # This many lines above the data may recur on each page of a table.
_MOST_SECTIONS, _COMPARED_ROWS = 50, 2000  # A second table shows within this much of a file.


class _Section(NamedTuple):
    """The first rows of an unbroken stretch of data, and the position at which it ends."""

    rows: list[Row]
    end: int


@dataclass(frozen=True)
class Parts:
    """A table's pieces. `body` is its text with all lines but the data left blank."""

    shape: Shape
    names: list[str]
    units: list[str]
    notes: str
    body: str
    row_names: bool = False  # Whether the first column names the rows, and has no name itself.

    def rows(self) -> list[Row]:
        """Return the rows of data, and refuse one that does not have a cell for each name."""
        width, found = len(self.names), list(rows(self.body, self.shape.separator))
        for row in found:
            if len(row.cells) < width or any(row.cells[width:]):
                raise InputError(
                    f"line {row.line(self.body)} has {len(row.cells)} cells for {width} names. If "
                    "the file was cut short, copy it again. If that line is no data, give the "
                    "table's own with lines=[first, last], or its names' with header="
                )
        return found

    def transposed(self, labelled: bool) -> "Parts":
        """Exchange rows and columns. If they are `labelled`, the first column becomes the names."""
        table = [self.names, *(row.cells[: len(self.names)] for row in self.rows())]
        columns = list(zip(*table, strict=True))
        if labelled:
            names, data = ["", *columns[0][1:]], columns[1:]
        else:
            names, data = numbered(len(table) - 1), [column[1:] for column in columns]
        body = tabbed(data)
        shape = Shape("\t", len(names) + 1, list(range(len(names))), [], len(body))
        return replace(self, shape=shape, names=names, units=[], body=body, row_names=False)


def numbered(count: int) -> list[str]:
    """Name columns that have no names."""
    return [f"column {k}" for k in range(1, count + 1)]


def only_lines(text: str, first: int, last: int | None) -> str:
    """Keep the lines from `first` to `last`, which count from 1 and keep their numbers."""
    if first == 1 and last is None:
        return text
    return "\n" * (first - 1) + "\n".join(text.split("\n")[first - 1 : last]) + "\n"


def divided(text: str, names: Sequence[str] | None, header: int | None, whole: bool) -> Parts:
    """Find the parts of a table. With no header and no `names`, the parts have no names.

    If the text is the `whole` file, and not the user's choice of lines, it must hold one table.
    """
    shape = Shape.of(text)
    head = Head.of(text, shape, header, named=names is not None)
    if head.end >= shape.end:
        raise InputError(NO_DATA)
    recurring = [row.cells for row in head.rows[-_REPEATED_LINES:] if not row.comment]
    unwanted = interruptions(recurring if shape.numeric else [])
    if whole:
        _check_one_table(text, head, shape, unwanted)
    found = _names(head.header, names, shape)
    row_names = names is None and len(found) == shape.count - 1 and _is_short(head, shape)
    return Parts(
        shape,
        names=["", *found] if row_names else found,
        units=head.units(shape),
        notes="\n".join(row.text if row.comment else " ".join(row.cells) for row in head.rows),
        body="\n" * text.count("\n", 0, head.end) + blanked(text[head.end : shape.end], unwanted),
        row_names=row_names,
    )


def _is_short(head: Head, shape: Shape) -> bool:
    """Whether the header lacks a cell, as R's does, and has not merely left its last one blank."""
    return head.header is not None and len(head.header.cells) < shape.width


def _names(header: Row | None, given: Sequence[str] | None, shape: Shape) -> list[str]:
    """Return the columns' names, up to the last that has one."""
    if given is not None:
        if not shape.count <= len(given) <= shape.width:
            raise InputError(
                f"it has {shape.count} columns, but names= has {len(given)}. Name each"
            )
        return list(given)
    if header is None:
        return []
    return header.cells[: max(k for k, name in enumerate(header.cells) if name) + 1]


def _check_one_table(text: str, head: Head, shape: Shape, unwanted: re.Pattern[str]) -> None:
    """Refuse data that start afresh after a gap, a comment or a header, as another table's do."""
    gaps = unwanted.finditer(text, head.end, shape.end)
    breaks = [gap.start() + 1 for gap in islice(gaps, _MOST_SECTIONS)]
    if not breaks:
        return

    def section(first: int, last: int) -> _Section:
        found = islice(rows(text, shape.separator, first, last), _COMPARED_ROWS)
        data = [row for row in found if not row.comment and any(map(is_value, row.cells))]
        return _Section(data, last)

    sections = [section(*edges) for edges in pairwise([head.end, *breaks, shape.end])]
    sections = [each for each in sections if each.rows]
    length = _key_length(sections[0].rows, shape) if sections else 0
    seen, ends = set[tuple[str, ...]](), list[int]()
    for earlier, later in pairwise(sections):
        seen.update(tuple(row.cells[:length]) for row in earlier.rows)
        again = sum(tuple(row.cells[:length]) in seen for row in later.rows)
        between = rows(text, shape.separator, earlier.end, later.rows[0].start)
        restarts = length and 2 * again > len(later.rows) and not _labelled(earlier, later)
        if restarts or _renames(between, head):
            ends.append(text.count("\n", 0, earlier.end))
    if ends:
        last = text.count("\n", 0, shape.end)
        spans = (f"lines=[{a + 1}, {b}]" for a, b in pairwise([0, *ends, last]))
        raise InputError(
            f"it holds {len(ends) + 1} tables, one below another. Choose one with "
            f"{' or '.join(islice(spans, 10))}. To read them as one, give lines=[1, {last}]"
        )


def _key_length(section: list[Row], shape: Shape) -> int:
    """Return how many of their first cells tell rows apart, or 0 if a few do not."""
    lengths = range(1, min(_LONGEST_KEY, shape.count - 1) + 1)
    apart = (k for k in lengths if len({tuple(row.cells[:k]) for row in section}) == len(section))
    return next(apart, 0) if len(section) > 1 else 0


def _labelled(*sections: _Section) -> bool:
    """Whether a column tells the sections apart, as an id does the blocks of one table."""
    columns = [zip(*(row.cells for row in each.rows), strict=False) for each in sections]
    levels = ([set(cells) for cells in column] for column in zip(*columns, strict=False))
    return any(len(ours) == len(theirs) == 1 and ours != theirs for ours, theirs in levels)


def _renames(between: Iterable[Row], head: Head) -> bool:
    """Whether a comment between two sections begins as the header does, but names other columns."""
    names = head.header.cells if head.header else []
    others = (row.cells for row in between if row.comment and len(row.cells) == len(names))
    return any(cells != names and cells[0] == names[0] for cells in others)
