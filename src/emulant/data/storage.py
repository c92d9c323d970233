"""Results as versioned netCDF files that load without running code, and other people's data."""

from collections.abc import Callable, Mapping
from typing import Any

import xarray as xr

from emulant.data import netcdf
from emulant.data.encoding import decoded, encoded, escape, unescape
from emulant.data.overwriting import KIND, check_output
from emulant.data.time import decode_times
from emulant.errors import InputError
from emulant.files import FilePath, replacing

FORMAT = 2
_FORMAT, _TYPE = "emulant_format", "emulant_type"
_ANALYSES = (
    *("emulator", "validation", "sensitivity", "screening"),
    *("history", "posterior", "comparison"),
)


def write(obj: xr.Dataset | xr.DataTree | dict[str, xr.Dataset], path: FilePath, kind: str) -> None:
    """Save a result atomically, marked with the format's version and its `kind`.

    A DataTree cannot hold a name with a slash. Datasets in a dict, keyed by group, can.
    """
    check_output(path, kind)
    if isinstance(obj, xr.DataTree):
        groups = {node.path: node.to_dataset(inherit=False) for node in obj.subtree}
    else:
        groups = {"/": xr.Dataset()} | (obj if isinstance(obj, dict) else {"/": obj})
    stored = {_renamed_group(key, escape): encoded(group) for key, group in groups.items()}
    stored["/"].attrs |= {KIND: kind, _FORMAT: FORMAT, _TYPE: type(obj).__name__}
    with replacing(path) as scratch:
        try:
            netcdf.write_groups(stored, scratch)
        except RuntimeError as error:
            if "HDF error" not in str(error):  # All that the netCDF library says of a full disk.
                raise ValueError(str(error)) from error
            raise InputError(
                f"Cannot write {path} ({error}). Check the disk's free space and your quota."
            ) from error


def read(path: FilePath, kind: str | None) -> Any:
    """Load the Dataset, DataTree or dict that `write` saved. A dict's root group has key "/".

    With no `kind`, take any result, also one that xarray's `to_netcdf` wrote.
    """
    stored = netcdf.read_groups(path)
    marks = stored["/"].attrs
    if kind is not None and marks.get(KIND) != kind:
        found = f"of kind {marks[KIND]!r}" if KIND in marks else "that emulant did not write"
        raise InputError(f"{path} is a file {found}. Give a saved {kind} instead.")
    _check_format(path, marks)
    groups = {
        _renamed_group(key[1:], unescape) or "/": _restored(_unpacked(group)).load()
        for key, group in stored.items()
    }
    form = marks.get(_TYPE, "DataTree" if len(groups) > 1 else "Dataset")
    if form == "DataTree":
        return xr.DataTree.from_dict(groups)
    return groups if form == "dict" else groups["/"]


def open_netcdf(path: FilePath) -> xr.Dataset:
    """Open anyone's netCDF file or Zarr store lazily, in whatever calendar it uses."""
    raw = netcdf.open_root(path)
    if raw.attrs.get(KIND) in _ANALYSES:
        raise InputError(
            f"{path} is a file of kind {raw.attrs[KIND]!r}. Give a file of runs, inputs or "
            "observations instead."
        )
    _check_format(path, raw.attrs)
    try:
        dataset = _restored(_unpacked(raw)) if KIND in raw.attrs else decode_times(_unpacked(raw))
    except ValueError as error:
        raise InputError(f"{path} does not follow the CF conventions: {error}") from error
    dataset.set_close(raw.close)
    return dataset


def _unpacked(raw: xr.Dataset) -> xr.Dataset:
    """Apply fill values, scales and offsets, and find the coordinates. Times stay numbers."""
    return xr.decode_cf(raw, decode_times=False, decode_timedelta=False)


def _restored(dataset: xr.Dataset) -> xr.Dataset:
    result = decoded(dataset)
    result.attrs = {k: v for k, v in result.attrs.items() if k not in (KIND, _FORMAT, _TYPE)}
    return result


def _check_format(path: FilePath, marks: Mapping[Any, Any]) -> None:
    if marks.get(_FORMAT, 0) > FORMAT:
        raise InputError(
            f"{path} has format {marks[_FORMAT]}, and this version of emulant reads up to format "
            f"{FORMAT}. Upgrade emulant."
        )


def _renamed_group(path: str, change: Callable[[str], str]) -> str:
    return "/".join(part and change(part) for part in path.split("/"))
