"""The one rule on what an output may replace.

It never replaces an input. Nor does it replace any other file, unless that is an earlier result of
the same kind, which emulant wrote itself. netCDF files and reports say so in their contents. A
table has no place for that, so its hash is noted in the hidden folder beside it.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from emulant.data import netcdf
from emulant.errors import InputError
from emulant.files import FilePath, file_hash, replacing

HIDDEN = ".emulant"
KIND = "emulant_kind"  # The root attribute that says what a netCDF result holds.
_REPORT_MARK = b'<main class="emulant">'
_REPORT_HEAD = 2**15  # Bytes. The mark follows the title and the style sheet.


def check_output(path: FilePath, kind: str, inputs: Iterable[FilePath] = ()) -> None:
    """Refuse to write a result of this `kind` where it would destroy something."""
    check_not_input(path, inputs)
    file = Path(path).expanduser()
    if not file.is_file() or not file.stat().st_size:
        return
    found = kind_of(file)
    if found != kind:
        what = f"holds a saved {found}" if found else "exists, and is not as emulant wrote it"
        raise InputError(
            f"{path} {what}, so the new {kind} will not replace it. Choose another name, or move "
            "or delete the file."
        )


def check_not_input(path: FilePath, inputs: Iterable[FilePath]) -> None:
    """Refuse an output that is one of the inputs under any name, such as a link."""
    file, sources = Path(path).expanduser(), (Path(each).expanduser() for each in inputs)
    if file.exists() and any(source.exists() and file.samefile(source) for source in sources):
        raise InputError(f"The result {path} would replace an input. Choose another name for it.")


def kind_of(file: Path) -> str | None:
    """Return the kind of result in a file, or None if emulant did not write it."""
    if netcdf.is_netcdf(file):
        with suppress(netcdf.DamagedFile):
            return netcdf.mark(file, KIND)
    with suppress(FileNotFoundError):
        kind, _, noted = _note(file).read_text().partition(" ")
        if noted == file_hash(file):
            return kind
    with file.open("rb") as stream:
        return "report" if _REPORT_MARK in stream.read(_REPORT_HEAD) else None


def note_table(file: Path, kind: str) -> None:
    """Record that emulant wrote a table, so that it may write it again unless it is edited."""
    with replacing(_note(file)) as scratch:
        scratch.write_text(f"{kind} {file_hash(file)}")


def _note(file: Path) -> Path:
    return file.parent / HIDDEN / f"{file.name}.written"
