"""Reading and writing tables as text, as workbooks or as NumPy's arrays."""

import csv
import inspect
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from emulant.arrays import Array
from emulant.data.missing import Marks, marks, numeric_marks
from emulant.data.tables import cells
from emulant.data.tables.cells import CellError, Spelling
from emulant.data.tables.columns import find_column, split_units, to_paste
from emulant.data.tables.formats import ARRAYS, WORKBOOKS, arrays_of, text_of
from emulant.data.tables.parts import Parts, divided, numbered, only_lines
from emulant.data.tables.rows import rows
from emulant.data.tables.vocabulary import FORMAT, IDENTIFIER, names_runs
from emulant.errors import InputError, LimitError, unknown
from emulant.files import FilePath, existing, replacing

TableOption: TypeAlias = Marks | bool | None  # The value of any option of `read_table`.

MAX_BYTES = 200_000_000
_PANDAS = tuple(map(int, pd.__version__.split(".")[:2]))
# Before version 3.1, pandas may be a last digit off unless it is asked to be exact.
_EXACT: dict[str, Any] = {"float_precision": "round_trip"} if _PANDAS < (3, 1) else {}


class NoHeader(InputError):
    """A table does not name its columns. If it is all numbers, they are the `matrix`."""

    def __init__(self, message: str, matrix: Array | None = None) -> None:
        super().__init__(message)
        self.matrix = matrix


def read_table(
    path: FilePath,
    *,
    names: Sequence[str] | None = None,
    header: int | None = None,
    skip: int = 0,
    lines: Sequence[int] | None = None,
    transpose: bool = False,
    sheet: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    missing: Marks = (),
    keep: float | Sequence[float] = (),
    text: Sequence[str] = (),
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a text table, an xlsx sheet or NumPy's arrays, past any titles, comments and footers.

    Blanks, `***`, `n/a`, spreadsheet errors and fill values such as -999 become NaN. What is
    ambiguous is refused, and the message names the option that settles it.

    Parameters
    ----------
    path
        The file.
    names
        The columns' names, for a table that has none or whose own cannot be used.
    header
        The number of the line that holds the names, counting from 1, or 0 if none does. It may be
        a comment.
    skip
        The number of lines to ignore at the top.
    lines
        The first and the last line to read, in a file that holds several tables.
    transpose
        Whether to exchange rows and columns, as for a table with a column for each run.
    sheet
        The sheet of a workbook, if several hold numbers.
    decimal, dayfirst
        The decimal mark, and whether 01/02/2024 is in February, where the table leaves it open.
    missing
        A further cell that means a missing value, or a list of them.
    keep
        Levels of a parameter that look like fill values, and results that look like marks of a
        failed run.
    text
        Columns to keep as text.
    encoding
        The encoding of a file that is not in UTF-8, UTF-16 or UTF-32.

    Returns
    -------
    DataFrame
        Its `attrs["units"]` maps columns to the units stated in their names, in a row of units or
        by a percent sign, and `attrs["notes"]` holds the lines above the data.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "cover.csv")
    ...     _ = file.write_text("A survey\\nyear;cover\\n2001;45,5%\\n2002;n/a\\n")
    ...     table = read_table(file)
    >>> table["cover"].tolist(), table.attrs["units"]
    ([45.5, nan], {'cover': '%'})
    """
    file = existing(path)
    _check(file, decimal, lines)
    spelling = Spelling(decimal, dayfirst, marks(missing), numeric_marks(keep))
    if file.suffix.lower() in ARRAYS:
        return _from_arrays(file, names, transpose, spelling)
    first, last = lines or (1, None)
    try:
        content = unicodedata.normalize("NFC", text_of(file, sheet, encoding))
        content = only_lines(content, max(first, skip + 1), last)
        read = divided(content, names, header, whole=lines is None)
        labelled = bool(read.names)
        parts = read if labelled else replace(read, names=numbered(read.shape.count))
        if transpose:
            labelled = labelled or 0 not in parts.shape.numeric
            parts = parts.transposed(labelled)
        frame = _frame(parts, spelling, text)
    except LimitError:
        raise
    except CellError as error:
        cell, rule = error.args
        found = (row for row in rows(read.body, read.shape.separator) if cell in row.cells)
        line = next((f", line {row.line(read.body)}" for row in found), "")
        raise InputError(f"{path}{line}: {cell!r} {rule}.") from None
    except (InputError, csv.Error, pd.errors.ParserError, OSError) as error:
        raise InputError(f"{path} cannot be read as a table: {str(error).rstrip('.')}.") from error
    if not labelled:
        raise _no_header(path, frame)
    frame.attrs |= {"across": read.names[0]} if transpose and read.names else {}
    return frame


def _check(file: Path, decimal: str | None, lines: Sequence[int] | None) -> None:
    if file.is_dir():
        raise InputError(f"{file} is a folder, where a table is needed. Name the table's file.")
    if decimal not in (None, ".", ","):
        raise unknown("decimal mark", decimal, ".,")
    if lines is not None and not (len(lines) == 2 and 1 <= lines[0] <= lines[1]):
        raise InputError(f"lines={lines!r} cannot be used. Give the first and the last, from 1.")
    if file.stat().st_size > MAX_BYTES:
        raise LimitError(
            f"{file} is over the limit of {MAX_BYTES:,} bytes for a table. Use netCDF."
        )


def _no_header(path: FilePath, frame: pd.DataFrame) -> NoHeader:
    numeric = all(kind.kind in "iuf" for kind in frame.dtypes)
    return NoHeader(
        f"{path} has no header with {frame.shape[1]} names above its data. Give the columns' "
        "names with names=[...], or the number of the line that has them with header=.",
        frame.to_numpy() if numeric else None,
    )


def _from_arrays(
    file: Path, names: Sequence[str] | None, transpose: bool, spelling: Spelling
) -> pd.DataFrame:
    """Read a matrix, an array of records, or named arrays that are one column each."""
    content = arrays_of(file)
    try:
        frame = pd.DataFrame(content)
        frame = frame.T if transpose else frame
        frame = frame if names is None else frame.set_axis(list(names), axis="columns")
    except ValueError as error:
        raise InputError(
            f"{file} is no table ({error}). Give a matrix with a name for each column, or named "
            "arrays of one length."
        ) from error
    columns = {name: cells.converted(str(name), frame[name], spelling, False) for name in frame}
    frame = pd.DataFrame(columns)
    if not all(isinstance(name, str) for name in frame):
        raise _no_header(file, frame)
    frame.attrs = {"units": {name: split_units(str(name))[1] for name in frame}, "notes": ""}
    return frame


def check_options(options: Iterable[str], *others: str) -> None:
    """Refuse an option that is neither `read_table`'s nor one of a reader's `others`."""
    valid = [*others, *list(inspect.signature(read_table).parameters)[1:]]
    for option in options:
        if option not in valid:
            raise unknown("option", option, valid)


def write_table(table: pd.DataFrame, path: FilePath) -> None:
    """Write a table atomically, as CSV or, if the name ends in .xlsx, as a workbook.

    A named index becomes the first columns. In CSV, text that a spreadsheet would take for a
    formula, number or date gets a leading apostrophe, which `read_table` removes.

    Parameters
    ----------
    table
        The table.
    path
        The file, which is replaced if it exists.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     file = pathlib.Path(folder, "sites.csv")
    ...     write_table(pd.DataFrame({"site": ["007", "=A1"], "depth": [1.5, 2.0]}), file)
    ...     file.read_text().split(), read_table(file)["site"].tolist()
    (['site,depth', "'007,1.5", "'=A1,2.0"], ['007', '=A1'])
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
    mistaken = any(form.fullmatch(cell) for form in (cells.NUMBER, cells.DATE, cells.MISSING))
    return "'" + cell if mistaken or re.match(r"[-=+@'#%`\s]", cell) else cell


def _frame(parts: Parts, spelling: Spelling, text: Sequence[str]) -> pd.DataFrame:
    names = [name.removeprefix("'") for name in parts.names]
    as_text = {names.index(find_column(names, name)) for name in text}
    table = _parsed(parts, spelling, as_text)
    if spelling.decimal is None and cells.decimal_mark(table, parts.body) == ",":
        return _frame(parts, replace(spelling, decimal=","), text)
    data, units = dict[str, Array](), dict[str, str]()
    stated = parts.units + [""] * len(names)
    for k, (name, column) in enumerate(zip(names, table, strict=True)):
        if not name and column.isna().all():
            continue
        if name in data and not column.equals(table[names.index(name)]):
            raise InputError(
                f"it has two different columns called {name!r}. Give each its own name, by "
                f"changing names={to_paste(names)}"
            )
        name = name or ("index" if k == 0 else f"column {k + 1}")
        data[name] = _column(name, column, spelling, k in as_text)
        percent = data[name].dtype.kind in "if" and cells.in_percent(column)
        units[name] = "%" if percent else _units(stated[k]) or split_units(name)[1]
    frame = pd.DataFrame(data, copy=False)
    frame = frame.set_index("index") if parts.row_names else frame
    frame.attrs = {"units": {k: text for k, text in units.items() if text}, "notes": parts.notes}
    return frame


def _column(name: str, column: pd.Series, spelling: Spelling, as_text: bool) -> Array:
    """Convert a column. Ids may mix numbers with words, as in 1, 2 and base."""
    if names_runs(name) or IDENTIFIER.fullmatch(name):
        with suppress(CellError):
            return cells.converted(name, column, spelling, as_text)
        as_text = True
    return cells.converted(name, column, spelling, as_text)


def _units(cell: str) -> str:
    return "" if FORMAT.fullmatch(cell) or not cell.strip("-") else cell.strip("()[]")


def _parsed(parts: Parts, spelling: Spelling, as_text: set[int]) -> list[pd.Series]:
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
        **_EXACT,
    )
    *found, spare = (column for _, column in table.items())
    if shape.separator == " ":  # pandas fills short rows without a word.
        uneven = found[-1].hasnans
    else:
        uneven = parts.body.count(shape.separator) != len(table) * (shape.width - 1)
    if uneven or shape.width < width or spare.count():
        parts.rows()
    return found
