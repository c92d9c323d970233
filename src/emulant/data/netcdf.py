"""netCDF files as xarray objects, read as they are now.

Opened by its path, a netCDF-4 file is shared with every other handle on it in the process. HDF5
then gives the old values of a file that was copied over, and can crash on one that holds text. So
no such file is opened by path here. A small one is read as bytes, and a large one through a Python
file object, which HDF5 shares with nobody.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import netCDF4
import xarray as xr

from emulant.data.slabs import pinned
from emulant.errors import InputError
from emulant.files import FilePath, Version, existing, lock

_CLASSIC = (b"CDF\x01", b"CDF\x02", b"CDF\x05")  # The first bytes of the formats without HDF5.
_HDF5 = b"\x89HDF"
_SMALL = 2**18  # Bytes. Thousands of runs of this size fit in memory, and open three times faster.
_UNDECODED: dict[str, Any] = {"decode_cf": False, "cache": False}


class DamagedFile(InputError):
    """A file cannot be read as netCDF."""


def is_netcdf(path: FilePath) -> bool:
    """Whether a path is a netCDF file or a Zarr store, by its name or its first bytes."""
    file = existing(path)
    if file.is_dir():
        return any((file / mark).exists() for mark in ("zarr.json", ".zgroup"))
    return _signature(file) in (*_CLASSIC, _HDF5) or file.suffix.lower() in (".nc", ".nc4")


def open_root(path: FilePath) -> xr.Dataset:
    """Open the root group of a file or Zarr store, undecoded. Large values are read on demand."""
    with _reading(path) as file:
        if file.is_dir():
            return xr.open_dataset(file, engine="zarr", consolidated=False, **_UNDECODED)
        version = Version.of(file)
        if version.size <= _SMALL and _signature(file) == _HDF5:
            with _in_memory(file) as root:
                dataset = _group(root)
                if dataset.nbytes <= _SMALL:  # It may be compressed.
                    return dataset.compute()
        return pinned(_on_disk(file), version)


def read_groups(path: FilePath) -> dict[str, xr.Dataset]:
    """Read every group of a file, undecoded, by its path from "/"."""
    with _reading(path) as file:
        if file.is_dir() or _signature(file) in _CLASSIC:  # These hold one group.
            return {"/": open_root(file).compute()}
        with _in_memory(file) as root:
            return {group.path: _group(group).compute() for group in _descendants(root)}


def mark(path: FilePath, name: str) -> str | None:
    """Return a text attribute of a netCDF-4 file's root, at no cost for the rest of the file."""
    import h5py

    with _reading(path) as file:
        if file.is_dir() or _signature(file) in _CLASSIC:
            return None
        with file.open("rb") as stream, h5py.File(stream) as root:
            text = root.attrs.get(name)
    return text.decode() if isinstance(text, bytes) else None


def write_groups(groups: Mapping[str, xr.Dataset], file: Path) -> None:
    """Write a new netCDF-4 file, with a group for each key.

    Every variable is defined before any is filled. The library goes over all the definitions each
    time that it turns from one to the other, so their time would else grow quadratically.
    """
    values = _Deferred()
    with netCDF4.Dataset(file, "w") as root:
        for name, dataset in groups.items():
            group = root if name == "/" else root.createGroup(name)
            dataset.dump_to_store(_store(group), writer=values)
        for source, target in values:
            target[...] = source


class _Deferred(list[tuple[Any, Any]]):
    """Takes the place of xarray's writer of arrays, and only notes what goes where."""

    def add(self, source: Any, target: Any) -> None:
        self.append((source, target))


@contextmanager
def _reading(path: FilePath) -> Iterator[Path]:
    """Yield the absolute path, and turn the libraries' failures into a refusal."""
    file = existing(path)
    try:
        if file.is_file():
            with file.open("rb") as stream:
                if not lock(stream, shared=True):  # HDF5 locks a file while it is open for writing.
                    raise InputError(
                        f"{path} is locked: a program has it open for writing. Wait for that "
                        "program to end, or close the file there."
                    )
        yield file
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        if isinstance(error, PermissionError) and error.filename:
            raise InputError(f"{path} cannot be read: you lack the permission.") from error
        raise DamagedFile(
            f"{path} cannot be read as netCDF or Zarr ({getattr(error, 'strerror', 0) or error}). "
            "It is truncated, damaged or of another kind: copy or write it again."
        ) from error


def _signature(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(4)


def _in_memory(file: Path) -> netCDF4.Dataset:
    return netCDF4.Dataset("in-memory", memory=file.read_bytes())


def _descendants(group: netCDF4.Dataset) -> Iterator[netCDF4.Dataset]:
    yield group
    for child in group.groups.values():
        yield from _descendants(child)


def _store(group: netCDF4.Dataset) -> Any:
    return xr.backends.NetCDF4DataStore(group)  # type: ignore[no-untyped-call]


def _group(group: netCDF4.Dataset) -> xr.Dataset:
    dataset = xr.open_dataset(_store(group), engine="store", **_UNDECODED)
    dataset.set_close(None)  # The caller closes it. Closing twice could close another file.
    return dataset


def _on_disk(file: Path) -> xr.Dataset:
    if _signature(file) in _CLASSIC:
        _check_length(file)
        return xr.open_dataset(file, engine="netcdf4", **_UNDECODED)
    # The manager closes the least used of many files, and reopens them when they are needed.
    manager = xr.backends.CachingFileManager(_open_privately, file)
    store = xr.backends.H5NetCDFStore(manager, mode="r")
    return xr.open_dataset(store, engine="store", **_UNDECODED)


def _open_privately(file: Path) -> Any:
    import h5netcdf

    stream = file.open("rb", buffering=0)

    class File(h5netcdf.File):  # type: ignore[misc]
        def close(self) -> None:
            super().close()
            stream.close()

    return File(stream, decode_vlen_strings=True, phony_dims="sort")


def _check_length(file: Path) -> None:
    """The netCDF library reads zeros past the end of a cut netCDF-3 file. SciPy's reader fails."""
    if _signature(file) in _CLASSIC[:2]:
        from scipy.io import netcdf_file

        netcdf_file(file, mmap=True).close()
