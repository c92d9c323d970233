"""Splitting a table's text into rows and cells, and finding how its data are laid out."""

import csv
import io
import re
import statistics
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

from emulant.data.tables.cells import is_value, is_word
from emulant.errors import InputError

# A comment, but not a spreadsheet's error such as #N/A, nor a column called # or %.
COMMENT = re.compile(r"[ \t]*(?:#(?![A-Z/0]+[!?]|N/A|[,;\t])|%(?![,;\t])|```|sep=.\s).*")
NO_DATA = "it has no rows of data. Check that the export finished"
_EMPTY = ' \t\f\xa0,;|"'  # All that a row with no cells is made of.
_TAIL = 200  # A table's layout is judged by its last lines,
_SAMPLE = 20  # and what its columns hold by its last rows of data.


class Row(NamedTuple):
    """A line of a table that is not empty."""

    start: int  # Its position in the file's text.
    text: str
    cells: list[str]
    comment: bool

    def line(self, text: str) -> int:
        """Return the row's line number in the text that it came from."""
        return text.count("\n", 0, self.start) + 1


@dataclass(frozen=True)
class Shape:
    """How a table's data are laid out. Columns are numbered from zero."""

    separator: str
    width: int
    used: list[int]
    numeric: list[int]
    end: int  # The position in the text at which the data end, and any footer begins.

    @classmethod
    def of(cls, text: str) -> "Shape":
        """Judge the layout by the last lines, since titles and notes stand at the top."""
        first, last = _tail(text)
        separator = _separator(text[first:last])
        tail = [row for row in rows(text, separator, first, last) if not row.comment]
        data = [row.cells for row in reversed(tail) if any(map(is_value, row.cells))]
        if not data and len(tail) < 2:
            raise InputError(NO_DATA)
        width = statistics.mode(map(len, data or [row.cells for row in tail]))
        later_half = [cells for cells in data[: (len(data) + 1) // 2] if len(cells) == width]
        columns = list(enumerate(zip(*later_half, strict=True)))
        used = [k for k, cells in columns if any(cells)] or list(range(width))
        numeric = [k for k, cells in columns if _mostly_values(cells[:_SAMPLE])]
        while numeric and tail and _is_footer(tail[-1].cells, used, numeric):
            last = tail.pop().start
        return cls(separator, width, used, numeric, last)

    @property
    def count(self) -> int:
        """The number of columns, without any empty ones at the end."""
        return self.used[-1] + 1


def rows(text: str, separator: str, first: int = 0, last: int = sys.maxsize) -> Iterator[Row]:
    """Split the lines between two positions into cells, as they are asked for."""
    lines = re.compile(r".+\n?|\n").finditer(text, first, last)
    for match in lines:
        comment = bool(COMMENT.match(match[0]))
        line = match[0].lstrip("#% \t") if comment else match[0]
        if separator == " ":
            cells = [quoted or bare for quoted, bare in re.findall(r'"([^"]*)"|([^ \t\n]+)', line)]
        else:  # A quoted cell may go on in the next lines.
            source = [line] if comment else chain([line], (more[0] for more in lines))
            cells = next(csv.reader(source, delimiter=separator, skipinitialspace=True), [])
            cells = list(map(str.strip, cells))
        if any(cells):
            yield Row(match.start(), line.rstrip(), cells, comment)


def tabbed(table: Iterable[Sequence[str]]) -> str:
    """Write rows of cells as text. An extra cell gives a lone column its tab too."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerows([*cells, ""] if cells else [] for cells in table)
    return text.getvalue()


def interruptions(repeats: Sequence[list[str]] = ()) -> re.Pattern[str]:
    """Match a line break and a comment, an empty row, or one with the cells of any `repeats`."""
    padded = [f"[{_EMPTY}]*".join(["", *map(re.escape, filter(None, cells))]) for cells in repeats]
    return re.compile(rf"\n(?:{'|'.join([COMMENT.pattern, *padded, ''])})[{_EMPTY}]*(?=\n)")


def blanked(text: str, unwanted: re.Pattern[str]) -> str:
    """Clear the `unwanted` lines. Every line keeps its number."""
    return unwanted.sub("\n", "\n" + text)[1:]


def _tail(text: str) -> tuple[int, int]:
    """Return where the last lines begin and end. Empty rows after them do not count."""
    first = last = text.find("\n", len(text.rstrip(_EMPTY + "\n"))) + 1
    for _ in range(_TAIL):
        first = text.rfind("\n", 0, max(first - 1, 0)) + 1
    return first, last


def _separator(text: str) -> str:
    """Return the separator that most lines have outside quotes, or else a space."""
    unquoted = re.sub(r'"[^"]*"', "x", blanked(text, interruptions()))
    lines = [line for line in unquoted.split("\n") if line]
    common = (mark for mark in "\t;|," if 2 * sum(mark in line for line in lines) > len(lines))
    return next(common, " ")


def _mostly_values(cells: Sequence[str]) -> bool:
    others = [cell for cell in cells if not is_value(cell)]
    return len(cells) - len(others) >= max(1, sum(map(is_word, others)))


def _is_footer(cells: Sequence[str], used: list[int], numeric: list[int]) -> bool:
    worded = len(cells) <= used[-1] or (0 in numeric and is_word(cells[0]))
    return worded and not any(map(is_value, cells))
