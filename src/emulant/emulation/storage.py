"""Emulators as netCDF: arrays, and a JSON manifest that says how they fit together."""

import json
from collections import Counter, defaultdict
from dataclasses import fields, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from emulant import gp
from emulant.arrays import Array
from emulant.covariance.kronecker import Kronecker
from emulant.covariance.simple import LowRank
from emulant.data import storage
from emulant.data.ensemble import open_ensemble
from emulant.data.layout import Layout
from emulant.emulation.blocks import Block, BlockModel
from emulant.emulation.classifier import Boundary, Classifier
from emulant.emulation.emulator import Emulator
from emulant.emulation.output import Output
from emulant.emulation.space import Parameter, Space
from emulant.emulation.transforms import Transform
from emulant.errors import InputError
from emulant.files import FilePath
from emulant.gp.grids import GridVariance
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.process import GaussianProcess

MAX_SAVED_RUNS = 100 * 2**20  # Bytes. Larger ensembles stay in their own files.


class Record(NamedTuple):
    """A class that a file may hold, and the attribute that each of its stored keys fills."""

    cls: type
    attributes: dict[str, str]

    @classmethod
    def of(cls, kind: type, keys: str, **renamed: str) -> "Record":
        """Take the stored `keys`. Each fills the attribute of its name, unless it is `renamed`."""
        return cls(kind, {key: renamed.get(key, key) for key in keys.split()})


# The file format. A manifest can name these records and nothing else. The strings are what released
# files hold, and never change: to rename a field, add `stored_key="new_name"` to its row. A field
# that is not listed came after format 1. It is stored under its own name, and needs a default.
RECORDS = {
    "Emulator": Record.of(Emulator, "space outputs design options warnings ensemble"),
    "Output": Record.of(Output, "layout model transform used failed held_out choices"),
    "Layout": Record.of(Layout, "name grid"),
    "Space": Record.of(Space, "parameters"),
    "Parameter": Record.of(Parameter, "name smallest largest lower upper levels units long_name"),
    "Transform": Record.of(Transform, "lower upper"),
    "BlockModel": Record.of(BlockModel, "space mean loadings mixing blocks remainder"),
    "Block": Record.of(Block, "process covariance"),
    "LowRank": Record.of(LowRank, "factor noise"),
    "Kronecker": Record.of(Kronecker, "positions ranges sd"),
    "GaussianProcess": Record.of(
        GaussianProcess, "hyper inputs outputs scale levels", levels="grid_variances"
    ),
    "Hyperparameters": Record.of(Hyperparameters, "kernel ranges nugget warp tilt trend"),
    "Levels": Record.of(GridVariance, "column values peaks"),
    # Since format 2.
    **{cls.__name__: Record.of(cls, "") for cls in (Boundary, Classifier, *gp.STORED)},
}
_KINDS = {record.cls: kind for kind, record in RECORDS.items()}


def is_saved_with_runs(emulator: Emulator) -> bool:
    return emulator.ensemble is not None and emulator.ensemble.nbytes <= MAX_SAVED_RUNS


def save(emulator: Emulator, path: FilePath) -> None:
    if not is_saved_with_runs(emulator):
        emulator = replace(emulator, ensemble=None)
    writer = _Writer()
    manifest = json.dumps(writer.describe(emulator))
    storage.write(
        {"/": xr.Dataset(attrs={"manifest": manifest}), **writer.groups()}, path, "emulator"
    )


def load(path: FilePath, ensemble: xr.Dataset | FilePath | None = None) -> Emulator:
    """Read an emulator that `Emulator.save` wrote. No code in the file is run.

    Parameters
    ----------
    path : path
        The emulator's file.
    ensemble : path or Dataset, optional
        Its runs. Validation needs them, and those over 100 MB are not saved with the emulator.

    Returns
    -------
    Emulator

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (0, 1)}, 10, rng=0)
    >>> em.fit(runs.assign(y=runs["a"] ** 2)).save("emulator.nc")
    >>> round(em.load("emulator.nc").predict({"a": 0.5})["y"].item(), 2)
    0.25
    """
    groups = storage.read(path, "emulator")
    try:
        emulator: Emulator = _Reader(groups).build(json.loads(groups["/"].attrs["manifest"]))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Fit and save it again.") from error
    if ensemble is None:
        return emulator
    runs = open_ensemble(ensemble, emulator.space.names)
    if not np.array_equal(emulator.space.encode(runs), emulator.design):
        raise InputError(f"The emulator in {path} was fitted to other runs. Give its own ensemble.")
    return replace(emulator, ensemble=runs)


class _Writer:
    """Turns records into a manifest. NetCDF is slow for each variable and group, so few are made.

    Arrays of one type are joined end to end, and the outputs' grids share a group. An object that
    is met again is stored as a reference.
    """

    def __init__(self) -> None:
        self._arrays: dict[str, list[Array]] = defaultdict(list)
        self._lengths: Counter[str] = Counter()
        self._datasets: dict[str, xr.Dataset] = {}
        self._grids: dict[Any, xr.Variable] = {}
        self._numbers: dict[int, int] = {}

    def groups(self) -> dict[str, xr.Dataset]:
        arrays = {key: (f"{key}_index", np.concatenate(each)) for key, each in self._arrays.items()}
        return {"arrays": xr.Dataset(arrays), "grids": xr.Dataset(self._grids), **self._datasets}

    def describe(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) or type(value) in _KINDS:
            if id(value) in self._numbers:
                return {"same as": self._numbers[id(value)]}
            number = self._numbers[id(value)] = len(self._numbers)
            node = self._array(value) if isinstance(value, np.ndarray) else self._record(value)
            return node | {"number": number}
        if isinstance(value, xr.Dataset):
            return self._dataset(value)
        if isinstance(value, dict):
            return {"dict": {key: self.describe(item) for key, item in value.items()}}
        if isinstance(value, tuple | list):
            return {type(value).__name__: [self.describe(item) for item in value]}
        return value.item() if isinstance(value, np.generic) else value

    def _array(self, value: Array) -> dict[str, Any]:
        key = value.dtype.name
        node = {"array": key, "start": self._lengths[key], "shape": value.shape}
        self._arrays[key].append(value.ravel())
        self._lengths[key] += value.size
        return node

    def _record(self, value: Any) -> dict[str, Any]:
        kind = _KINDS[type(value)]
        keys = {name: key for key, name in RECORDS[kind].attributes.items()}
        members = {keys.get(f.name, f.name): getattr(value, f.name) for f in fields(value)}
        return {"record": kind, "fields": {k: self.describe(item) for k, item in members.items()}}

    def _dataset(self, value: xr.Dataset) -> dict[str, Any]:
        pairs: Any = ((self._grids.get(key, own), own) for key, own in value.variables.items())
        if "run" not in value.dims and all(known.identical(own) for known, own in pairs):
            self._grids |= value.variables
            return {"variables": list(value.data_vars), "coordinates": list(value.coords)}
        self._datasets[name := f"dataset_{len(self._datasets)}"] = value
        return {"dataset": name}


class _Reader:
    """Builds the records that a manifest describes."""

    def __init__(self, groups: dict[str, xr.Dataset]) -> None:
        self._groups = groups
        self._built: dict[int, Any] = {}

    def build(self, node: Any) -> Any:
        value = self._value(node)
        if isinstance(node, dict) and "number" in node:
            self._built[node["number"]] = value
        return value

    def _value(self, node: Any) -> Any:
        match node:
            case {"same as": number}:
                return self._built[number]
            case {"array": name, "start": start, "shape": shape}:
                return self._array(name)[start : start + prod(shape)].reshape(shape)
            case {"array": name}:  # Format 1 has a variable for each array.
                return self._array(name)
            case {"variables": variables, "coordinates": coordinates}:
                grids = self._groups["grids"].variables
                return xr.Dataset(
                    *({k: grids[k] for k in keys} for keys in (variables, coordinates))
                )
            case {"dataset": name}:
                return self._groups[name]
            case {"record": kind, "fields": members}:
                cls, names = RECORDS[kind]
                return cls(
                    **{names.get(key, key): self.build(each) for key, each in members.items()}
                )
            case {"dict": members}:
                return {key: self.build(item) for key, item in members.items()}
            case {"tuple": items}:
                return tuple(map(self.build, items))
            case {"list": items}:
                return list(map(self.build, items))
        return node

    def _array(self, name: str) -> Array:
        return self._groups["arrays"].variables[name].to_numpy()
