"""Versioned netCDF files that load without running code, and are replaced whole or not at all."""

import os
import re
import unicodedata
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, TypeAlias
from urllib.parse import unquote
from weakref import WeakValueDictionary

import xarray as xr

from emulant.data.time import decode_times, is_dated
from emulant.errors import InputError, nearest

FilePath: TypeAlias = str | os.PathLike[str]

FORMAT = 1
_KIND, _FORMAT, _TYPE = "emulant_kind", "emulant_format", "emulant_type"
_ANALYSES = ("emulator", "validation", "sensitivity", "screening", "posterior", "comparison")
_PREFIX = "x%_"  # Put before a name whose first character netCDF forbids.
_RAW_TIMES: dict[str, Any] = {"decode_times": False, "decode_timedelta": False}
_LAZY: dict[str, Any] = _RAW_TIMES | {"cache": False}


def version(file: Path) -> dict[str, Any]:
    """Return an option that is idle in reading, and differs once the file has been replaced.

    xarray shares open files by their path and options, and would else give the earlier contents.
    """
    stat = file.stat()
    return {"clobber": hash((stat.st_ino, stat.st_size, stat.st_mtime_ns))}


class _Handle(xr.backends.NetCDF4DataStore):
    """An open file, shared by all that read it.

    The netCDF library can crash Python if a file that holds text is opened again after one of two
    handles on it was closed, as when a notebook's cell is repeated.
    """

    in_use: ClassVar = WeakValueDictionary[object, "_Handle"]()

    @classmethod
    def of(cls, file: Path) -> "_Handle":
        key = file, *version(file).values()
        if (handle := cls.in_use.get(key)) is None:
            handle = cls.in_use[key] = cls.open(file, **version(file))  # type: ignore[no-untyped-call]
        return handle


@contextmanager
def replacing(path: FilePath) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block ends without an error."""
    target = Path(path).expanduser().resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex[:12]}.partial{target.suffix}")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not a plain file. Give a file's name.")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch.touch()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def write(obj: xr.Dataset | xr.DataTree | dict[str, xr.Dataset], path: FilePath, kind: str) -> None:
    """Save a result atomically, marked with the format's version and its `kind`.

    A DataTree cannot hold a name with a slash. Datasets in a dict, keyed by group, can.
    """
    if isinstance(obj, xr.DataTree):
        groups = {node.path: node.to_dataset(inherit=False) for node in obj.subtree}
    else:
        groups = obj if isinstance(obj, dict) else {"/": obj}
    escaped = {_renamed_group(key, _escape): _encoded(group) for key, group in groups.items()}
    tree = xr.DataTree.from_dict(escaped)
    tree.attrs = {**tree.attrs, _KIND: kind, _FORMAT: FORMAT, _TYPE: type(obj).__name__}
    with replacing(path) as scratch:
        try:
            tree.to_netcdf(scratch, engine="netcdf4")
        except RuntimeError as error:  # All that the netCDF library says of a full disk.
            raise InputError(
                f"Cannot write {path} ({error}). Check the disk's free space and your quota."
            ) from error


def read(path: FilePath, kind: str) -> Any:
    """Load the Dataset, DataTree or dict that `write` saved. A dict's root group has key "/"."""
    with (
        reading(path) as file,
        xr.open_datatree(file, engine="netcdf4", **_RAW_TIMES, **version(file)) as tree,
    ):
        _check_marks(path, tree.attrs, kind)
        groups = {
            _renamed_group(node.path[1:], _unescape) or "/": node.to_dataset(inherit=False).load()
            for node in tree.subtree
        }
    groups = {key: _decoded(group) for key, group in groups.items()}
    if tree.attrs.get(_TYPE) == "DataTree":
        return xr.DataTree.from_dict(groups)
    return groups if tree.attrs.get(_TYPE) == "dict" else groups["/"]


def open_netcdf(path: FilePath) -> xr.Dataset:
    """Open anyone's netCDF file or Zarr store lazily, in whatever calendar it uses."""
    with reading(path) as file:
        if file.is_dir():
            dataset = xr.open_dataset(file, engine="zarr", consolidated=False, **_LAZY)
        else:
            dataset = xr.open_dataset(_Handle.of(file), engine="store", **_LAZY)
            _check_length(file)
    if _KIND not in dataset.attrs:
        return decode_times(dataset)
    _check_marks(path, dataset.attrs, None)
    return _decoded(dataset)


def is_netcdf(path: FilePath) -> bool:
    """Whether a path is a netCDF file or a Zarr store, by its name or its first bytes."""
    file = existing(path)
    if file.is_dir():
        return any((file / mark).exists() for mark in ("zarr.json", ".zgroup"))
    with file.open("rb") as stream:
        marked = stream.read(4) in (b"CDF\x01", b"CDF\x02", b"CDF\x05", b"\x89HDF")
    return marked or file.suffix.lower() in (".nc", ".nc4")


def existing(path: FilePath) -> Path:
    """Return the absolute path of a file or folder, or refuse if there is none."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"This {type(path).__name__} is not a path. Give the name of a file.")
    found = Path(path).expanduser().resolve()
    if not found.exists():
        hint = nearest(found.name, (file.name for file in found.parent.glob("*")), cutoff=0.8)
        raise InputError(f"There is no file {found}.{hint or ' Check the name and the folder.'}")
    return found


@contextmanager
def reading(path: FilePath) -> Iterator[Path]:
    """Yield the absolute path, and turn the netCDF library's failures into a refusal."""
    try:
        yield existing(path)
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"{path} cannot be read as netCDF or Zarr ({getattr(error, 'strerror', 0) or error}). "
            "It is truncated, damaged or of another kind: copy or write it again."
        ) from error


def _check_length(file: Path) -> None:
    """The netCDF library reads zeros past the end of a cut netCDF-3 file. SciPy's reader fails."""
    with file.open("rb") as stream:
        if stream.read(4) in (b"CDF\x01", b"CDF\x02"):
            from scipy.io import netcdf_file

            stream.seek(0)
            netcdf_file(stream, mmap=True).close()


def _check_marks(path: FilePath, attrs: dict[Any, Any], kind: str | None) -> None:
    """Refuse a file of another `kind`. None stands for any data, as opposed to their analysis."""
    if attrs.get(_KIND) in _ANALYSES if kind is None else attrs.get(_KIND) != kind:
        found = f"of kind {attrs[_KIND]!r}" if _KIND in attrs else "that emulant did not write"
        wanted = f"a saved {kind}" if kind else "a file of runs, inputs or observations"
        raise InputError(f"{path} is a file {found}. Give {wanted} instead.")
    if attrs.get(_FORMAT, 0) > FORMAT:
        raise InputError(
            f"{path} has format {attrs[_FORMAT]}, and this version of emulant reads up to format "
            f"{FORMAT}. Upgrade emulant."
        )


def _encoded(dataset: xr.Dataset) -> xr.Dataset:
    """Drop the source file's packing, which could round new values, and escape the names."""
    result = dataset.drop_encoding()
    for name, variable in result.variables.items():
        if "bounds" in dataset[name].encoding:
            variable.attrs = {**variable.attrs, "bounds": dataset[name].encoding["bounds"]}
        if "bounds" in variable.attrs and is_dated(variable):
            variable.encoding = {"units": "seconds since 1970-01-01", "dtype": "float64"}
    return _renamed(result, _escape)


def _decoded(dataset: xr.Dataset) -> xr.Dataset:
    result = decode_times(_renamed(dataset, _unescape))
    result.attrs = {k: v for k, v in result.attrs.items() if k not in (_KIND, _FORMAT, _TYPE)}
    return result


def _renamed(dataset: xr.Dataset, change: Callable[[str], str]) -> xr.Dataset:
    names = {name: change(str(name)) for name in (*dataset.variables, *dataset.dims)}
    result = dataset.rename({old: new for old, new in names.items() if old != new})
    result.attrs = {change(str(key)): value for key, value in result.attrs.items()}
    return result


def _renamed_group(path: str, change: Callable[[str], str]) -> str:
    return "/".join(part and change(part) for part in path.split("/"))


def _escape(name: str) -> str:
    """Percent-encode what netCDF forbids in a name, or would alter."""
    unsafe = r"[%/\s\x00-\x1f\x7f]" if unicodedata.is_normalized("NFC", name) else r"[^0-9A-Za-z]"
    name = re.sub(unsafe, lambda m: "".join(f"%{byte:02X}" for byte in m[0].encode()), name)
    return name if name[:1].isalnum() else _PREFIX + name


def _unescape(name: str) -> str:
    return unquote(name.removeprefix(_PREFIX))
