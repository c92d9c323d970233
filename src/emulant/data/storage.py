"""Versioned netCDF files that load without running code, and are replaced whole or not at all."""

import difflib
import os
import re
import unicodedata
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

import xarray as xr

from emulant.data.time import decode_times, is_dated
from emulant.errors import InputError

FilePath: TypeAlias = str | os.PathLike[str]

FORMAT = 1
_KIND, _FORMAT, _TYPE = "emulant_kind", "emulant_format", "emulant_type"
_PREFIX = "x%_"  # Put before a name whose first character netCDF forbids.
_RAW_TIMES: dict[str, Any] = {"decode_times": False, "decode_timedelta": False}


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
        tree.to_netcdf(scratch, engine="netcdf4")


def read(path: FilePath, kind: str) -> Any:
    """Load the Dataset, DataTree or dict that `write` saved. A dict's root group has key "/"."""
    with reading(path) as file, xr.open_datatree(file, engine="netcdf4", **_RAW_TIMES) as tree:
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
    engine = "zarr" if Path(path).expanduser().is_dir() else "netcdf4"
    options: dict[str, Any] = {"consolidated": False} if engine == "zarr" else {}
    with reading(path) as file:
        dataset = xr.open_dataset(file, engine=engine, cache=False, **_RAW_TIMES, **options)
        if engine == "netcdf4":
            _check_length(file)
    if _KIND not in dataset.attrs:
        return decode_times(dataset)
    _check_marks(path, dataset.attrs, dataset.attrs[_KIND] if dataset.variables else "ensemble")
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
    found = Path(path).expanduser().resolve()
    if not found.exists():
        names = [file.name for file in found.parent.glob("*")]
        near = difflib.get_close_matches(found.name, names, n=1, cutoff=0.8)
        remedy = f"Did you mean {near[0]!r}?" if near else "Check the name and the folder."
        raise InputError(f"There is no file {found}. {remedy}")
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


def _check_marks(path: FilePath, attrs: dict[Any, Any], kind: str) -> None:
    if attrs.get(_KIND) != kind:
        found = f"of kind {attrs[_KIND]!r}" if _KIND in attrs else "that emulant did not write"
        raise InputError(f"{path} is a file {found}. Give a saved {kind} instead.")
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
