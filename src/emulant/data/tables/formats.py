"""From a file's bytes to text or arrays. Formats that cannot be read are called by their names."""

import json
import zipfile
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from emulant.arrays import Array
from emulant.data.tables.cells import NUMBER
from emulant.data.tables.columns import find_column
from emulant.data.tables.rows import tabbed
from emulant.errors import InputError, LimitError

MAX_SHEET_CELLS = 5_000_000
WORKBOOKS = (".xlsx", ".xlsm")
ARRAYS = (".npy", ".npz")

_IN_PYTHON = "Load it in Python, with {}, and pass the result".format
_UNPACK = "Unpack it first"
_R = "an R data file", "Save its table from R, with write.csv"
_SUFFIXES = {  # These are archives by their first bytes.
    **dict.fromkeys((".rds", ".rda", ".rdata"), _R),
    ".ods": ("an OpenDocument spreadsheet", "Save it as xlsx or CSV"),
    ".dta": ("a Stata file", _IN_PYTHON("pandas.read_stata")),
}
_SIGNATURES = {
    b"MATLAB 5.0": ("a MATLAB file", _IN_PYTHON("scipy.io.loadmat")),
    b"MATLAB 7.3": ("a MATLAB file in HDF5", _IN_PYTHON("h5py")),
    b"RDX": _R,
    b"\xd0\xcf\x11\xe0": ("an old Excel workbook", "Save it as xlsx or CSV"),
    b"PAR1\x15": ("a Parquet file", _IN_PYTHON("pandas.read_parquet")),
    b"ARROW1": ("an Arrow file", _IN_PYTHON("pandas.read_feather")),
    b"$FL2": ("an SPSS file", _IN_PYTHON("pandas.read_spss")),
    b"SQLite format": ("an SQLite database", _IN_PYTHON("pandas.read_sql")),
    b"SIMPLE  =": ("a FITS file", _IN_PYTHON("astropy")),
    b"GRIB": ("a GRIB file", "Convert it to netCDF"),
    b"\x0e\x03\x13\x01": ("an HDF4 file", "Convert it to netCDF"),
    b"\x93NUMPY": ("a NumPy array", "End its name with .npy"),
    b"%PDF": ("a PDF document", "Copy its table into a spreadsheet"),
    b"PK\x03\x04": ("a zip archive", f"{_UNPACK}, or end its name with .xlsx or .npz if it is one"),
    **dict.fromkeys((b"II*\0", b"MM\0*"), ("a TIFF image", "Convert it to netCDF")),
    **dict.fromkeys((b"\x1f\x8b", b"BZh9", b"\xfd7zXZ"), ("a compressed file", _UNPACK)),
    **dict.fromkeys(
        (b"\x89HDF", b"CDF\x01", b"CDF\x02", b"CDF\x05"),
        ("a netCDF or HDF5 file", "Open it with open_ensemble or read_observations"),
    ),
    **dict.fromkeys(
        (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
        ("a Python pickle", "Loading one can run code, so save its contents as CSV or netCDF"),
    ),
}


def text_of(file: Path, sheet: str | None, encoding: str | None) -> str:
    """Return the text of a file, or of a workbook's sheet with tabs between its cells."""
    if file.suffix.lower() in WORKBOOKS:
        return _sheet(file, sheet)
    with file.open("rb") as stream:
        start = stream.read(16)
    signed = (kind for signature, kind in _SIGNATURES.items() if start.startswith(signature))
    if kind := _SUFFIXES.get(file.suffix.lower()) or next(signed, None):
        raise InputError(f"it is {kind[0]}, not text. {kind[1]}")
    try:
        text = file.read_text(encoding or json.detect_encoding(start[:4]))
    except (UnicodeError, LookupError) as error:
        if b"\0" in file.read_bytes():
            raise InputError("it is binary, not text. Save it as CSV, netCDF or .npy") from error
        raise InputError(
            f"it is not text in {encoding or 'Unicode'}. Save it as xlsx or as CSV in UTF-8, or "
            "give its encoding, such as encoding='cp1252' for a file from Windows"
        ) from error
    return text.removeprefix("\ufeff") + "\n"


def arrays_of(file: Path) -> Array | dict[str, Array]:
    """Return the array in a .npy file, or those of a .npz file by name. No code is ever run."""
    try:
        with file.open("rb") as stream:
            content = np.load(stream, allow_pickle=False)
            return content if isinstance(content, np.ndarray) else dict(content)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{file} is truncated, or holds Python objects and not plain arrays. Save arrays of "
            "numbers with numpy.save or numpy.savez."
        ) from error


def _sheet(file: Path, name: str | None) -> str:
    from openpyxl import load_workbook

    try:
        book = load_workbook(file, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, ValueError, SyntaxError) as error:
        raise InputError("it is truncated, or is not a workbook. Save it again") from error
    with closing(book):
        pages = {page.title: page for page in book.worksheets}
        if name is not None:
            return _page_text(pages[find_column(pages, name, "sheet")])
        tables = [title for title, page in pages.items() if _has_numbers(page)]
        if len(tables) > 1:
            raise InputError(f"the sheets {tables} all hold numbers. Choose one with sheet=")
        return _page_text(pages[(tables or list(pages))[0]])


def _has_numbers(page: Any) -> bool:
    first = islice(page.values, 200)
    return any(NUMBER.fullmatch(str(value)) for row in first for value in row)


def _page_text(page: Any) -> str:
    page.reset_dimensions()  # The size that a workbook states is often wrong.
    lines, width = dict[int, list[str]](), 0
    for line, row in enumerate(page.iter_rows()):
        cells = list(map(_shown, row))
        if any(cells):
            lines[line], width = cells, max(width, len(cells))
        if len(lines) * width > MAX_SHEET_CELLS:
            raise LimitError(f"The sheet is over the limit of {MAX_SHEET_CELLS:,} cells. Use CSV.")
    padded = {line: cells + [""] * (width - len(cells)) for line, cells in lines.items()}
    return tabbed(padded.get(line, []) for line in range(max(lines, default=0) + 1))


def _shown(cell: Any) -> str:
    """Spell a cell with all its digits. One that shows 45% holds 0.45."""
    if cell.value is None:
        return ""
    if cell.data_type != "n" or "%" not in cell.number_format:
        return str(cell.value)
    literal = (
        '"%' in cell.number_format or '%"' in cell.number_format or "\\%" in cell.number_format
    )
    return f"{cell.value * (1 if literal else 100):.15g}%"
