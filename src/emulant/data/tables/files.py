"""Reading and writing tables as text or as workbooks."""

import csv
import inspect
import io
import json
import re
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from emulant.arrays import Array
from emulant.data.storage import FilePath, existing, replacing
from emulant.data.tables import columns
from emulant.data.tables.rows import Parts, divided, rows
from emulant.errors import InputError, LimitError, unknown

MAX_BYTES = 200_000_000
MAX_SHEET_CELLS = 5_000_000
WORKBOOKS = (".xlsx", ".xlsm")


def read_table(
    path: FilePath,
    *,
    names: Sequence[str] | None = None,
    skip: int = 0,
    sheet: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    missing: Sequence[str | float] = (),
    text: Sequence[str] = (),
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a text table or an xlsx sheet, past any titles, comments and footers.

    Blanks, `***`, `n/a`, spreadsheet errors and fill values such as -999 become NaN. What is
    ambiguous is refused, and the message names the option that settles it.

    Parameters
    ----------
    names
        The columns' names, for a table with no header.
    skip
        The number of lines to ignore at the top.
    sheet
        The sheet of a workbook, if several hold numbers.
    decimal, dayfirst
        The decimal mark, and whether 01/02/2024 is in February, where the table leaves it open.
    missing
        Further cells that mean a missing value.
    text
        Columns to keep as text.
    encoding
        The encoding of a file that is not in UTF-8, UTF-16 or UTF-32.

    Returns
    -------
    DataFrame
        Its `attrs["units"]` maps columns to the units stated in their names or in a row of units,
        and `attrs["notes"]` holds the lines above the data.
    """
    file = existing(path)
    if file.is_dir():
        raise InputError(f"{path} is a folder, where a table is needed. Name the table's file.")
    if decimal not in (None, ".", ","):
        raise unknown("decimal mark", decimal, ".,")
    if file.stat().st_size > MAX_BYTES:
        raise LimitError(
            f"{path} is over the limit of {MAX_BYTES:,} bytes for a table. Use netCDF."
        )
    try:
        content = _sheet(file, sheet) if file.suffix.lower() in WORKBOOKS else _text(file, encoding)
        content = unicodedata.normalize("NFC", content)
        parts = divided(re.sub(r".*\n", "\n", content, count=skip) if skip else content, names)
        return _frame(parts, columns.Spelling(decimal, dayfirst, missing), text)
    except LimitError:
        raise
    except columns.CellError as error:
        cell, rule = error.args
        found = (row for row in rows(parts.body, parts.shape.separator) if cell in row.cells)
        line = next((f", line {parts.line(row)}" for row in found), "")
        raise InputError(f"{path}{line}: {cell!r} {rule}.") from None
    except (InputError, csv.Error, pd.errors.ParserError, OSError) as error:
        raise InputError(f"{path} cannot be read as a table: {str(error).rstrip('.')}.") from error


def check_options(options: Iterable[str], reader: Callable[..., Any]) -> None:
    """Refuse an option that neither a reader nor `read_table`, to which it passes them, takes."""
    valid = [k for f in (reader, read_table) for k in list(inspect.signature(f).parameters)[1:]]
    for option in options:
        if option not in valid:
            raise unknown("option", option, [k for k in valid if k != "table_options"])


def write_table(table: pd.DataFrame, path: FilePath) -> None:
    """Write a table atomically, as CSV or, if the name ends in .xlsx, as a workbook.

    A named index becomes the first columns. In CSV, text that a spreadsheet would take for a
    formula, number or date gets a leading apostrophe, which `read_table` removes.
    """
    table = table.reset_index() if any(table.index.names) else table
    with replacing(path) as scratch:
        if scratch.suffix.lower() not in WORKBOOKS:
            marked = table.apply(lambda c: c.map(_marked) if c.dtype.kind in "OUT" else c)
            marked.rename(columns=_marked).to_csv(scratch, index=False, encoding="utf-8")
            return
        with pd.ExcelWriter(scratch, engine="openpyxl") as writer:
            table.to_excel(writer, index=False)
            for row in writer.book.worksheets[0].iter_rows():
                for cell in row:
                    cell.data_type = "s" if isinstance(cell.value, str) else cell.data_type


def _marked(cell: Any) -> Any:
    if not isinstance(cell, str) or not cell:
        return cell
    mistaken = any(form.fullmatch(cell) for form in (columns.NUMBER, columns.DATE, columns.MISSING))
    return "'" + cell if mistaken or re.match(r"[-=+@'#%`\s]", cell) else cell


def _text(file: Path, encoding: str | None) -> str:
    try:
        with file.open("rb") as stream:
            text = file.read_text(encoding or json.detect_encoding(stream.read(4)))
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"it is not text in {encoding or 'Unicode'}. Save it as xlsx or as CSV in UTF-8, or "
            "give its encoding, such as encoding='cp1252' for a file from Windows"
        ) from error
    return text.removeprefix("\ufeff") + "\n"


def _sheet(file: Path, name: str | None) -> str:
    """Return a workbook's sheet as text, with tabs between its cells."""
    from openpyxl import load_workbook

    try:
        book = load_workbook(file, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError("it is truncated, or is not a workbook. Save it again") from error
    with closing(book):
        pages = {page.title: page for page in book.worksheets}
        if name is not None:
            return _tabbed(pages[columns.find_column(pages, name, "sheet")])
        tables = [title for title, page in pages.items() if _has_numbers(page)]
        if len(tables) > 1:
            raise InputError(f"the sheets {tables} all hold numbers. Choose one with sheet=")
        return _tabbed(pages[(tables or list(pages))[0]])


def _has_numbers(page: Any) -> bool:
    first = islice(page.values, 200)
    return any(columns.NUMBER.fullmatch(str(value)) for row in first for value in row)


def _tabbed(page: Any) -> str:
    page.reset_dimensions()  # The size that a workbook states is often wrong.
    lines, width = dict[int, list[str]](), 0
    for line, values in enumerate(page.values):
        cells = ["" if value is None else str(value) for value in values]
        if any(cells):
            lines[line], width = cells, max(width, len(cells))
        if len(lines) * width > MAX_SHEET_CELLS:
            raise LimitError(f"The sheet is over the limit of {MAX_SHEET_CELLS:,} cells. Use CSV.")
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_ALL)
    for line in range(max(lines, default=0) + 1):  # An extra cell gives one column its tab too.
        writer.writerow(
            lines[line] + [""] * (width + 1 - len(lines[line])) if line in lines else []
        )
    return text.getvalue()


def _frame(parts: Parts, spelling: columns.Spelling, text: Sequence[str]) -> pd.DataFrame:
    names = [name.removeprefix("'") for name in parts.names]
    as_text = {names.index(columns.find_column(names, name)) for name in text}
    table = _parsed(parts, spelling, as_text)
    if spelling.decimal is None and columns.decimal_mark(table, parts.body) == ",":
        return _frame(parts, replace(spelling, decimal=","), text)
    data: dict[str, Array] = {}
    for k, (name, cells) in enumerate(zip(names, table, strict=True)):
        if not name and cells.isna().all():
            continue
        if name in data and not cells.equals(table[names.index(name)]):
            raise InputError(f"it has two different columns called {name!r}. Rename one")
        name = name or ("index" if k == 0 else f"column {k + 1}")
        data[name] = columns.converted(name, cells, spelling, k in as_text)
    frame = pd.DataFrame(data, copy=False)
    units = {name: columns.split_units(name)[1] for name in data}
    units |= {k: u.strip("()[]") for k, u in zip(names, parts.units, strict=False) if u.strip("-")}
    frame.attrs["units"] = {name: units[name] for name in data if units[name]}
    frame.attrs["notes"] = parts.notes
    return frame


def _parsed(parts: Parts, spelling: columns.Spelling, as_text: set[int]) -> list[pd.Series]:
    """Let pandas split the data into columns. Those that are not plain numbers stay text."""
    shape, width = parts.shape, len(parts.names)
    numeric = set(shape.numeric) - as_text
    every = range(width + 1)  # A spare column shows rows that are too long.
    header = shape.separator.join(map(str, every))
    table = pd.read_csv(
        io.BytesIO(f"{header}\n{parts.body}".encode()),
        sep=r"\s+" if shape.separator == " " else shape.separator,
        usecols=every,
        index_col=False,
        decimal=spelling.decimal or ".",
        dtype={k: object for k in range(width) if k not in numeric},
        na_values=["", *map(str, spelling.missing)],
        keep_default_na=False,
        skipinitialspace=True,
        low_memory=False,
    )
    *found, spare = (column for _, column in table.items())
    if shape.separator == " ":  # pandas fills short rows without a word.
        uneven = found[-1].hasnans
    else:
        uneven = parts.body.count(shape.separator) != len(table) * (shape.width - 1)
    if uneven or shape.width < width or spare.count():
        parts.check_widths()
    return found
