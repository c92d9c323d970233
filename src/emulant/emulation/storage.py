"""Emulators as netCDF: arrays, and a JSON manifest that says how they fit together."""

import json
from dataclasses import fields, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from emulant.covariance.kronecker import Kronecker
from emulant.covariance.simple import LowRank
from emulant.data import storage
from emulant.data.ensemble import open_ensemble
from emulant.data.layout import Layout
from emulant.emulation.blocks import Block, BlockModel
from emulant.emulation.emulator import Emulator, Output
from emulant.emulation.space import Parameter, Space
from emulant.emulation.transforms import Transform
from emulant.errors import InputError
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.levels import Levels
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
    "GaussianProcess": Record.of(GaussianProcess, "hyper inputs outputs scale levels"),
    "Hyperparameters": Record.of(Hyperparameters, "kernel ranges nugget warp tilt trend"),
    "Levels": Record.of(Levels, "column values peaks"),
}
_KINDS = {record.cls: kind for kind, record in RECORDS.items()}


def save(emulator: Emulator, path: storage.FilePath) -> None:
    if emulator.ensemble is not None and emulator.ensemble.nbytes > MAX_SAVED_RUNS:
        emulator = replace(emulator, ensemble=None)
    groups = {"/": xr.Dataset()}
    arrays: dict[str, xr.Variable] = {}

    def describe(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            name = f"array_{len(arrays)}"
            arrays[name] = xr.Variable([f"{name}_{i}" for i in range(value.ndim)], value)
            return {"array": name}
        if isinstance(value, xr.Dataset):
            groups[name := f"dataset_{len(groups)}"] = value
            return {"dataset": name}
        if kind := _KINDS.get(type(value)):
            keys = {name: key for key, name in RECORDS[kind].attributes.items()}
            names = [field.name for field in fields(value)]
            members = {keys.get(name, name): describe(getattr(value, name)) for name in names}
            return {"record": kind, "fields": members}
        if isinstance(value, dict):
            return {"dict": {key: describe(item) for key, item in value.items()}}
        if isinstance(value, tuple | list):
            return {type(value).__name__: [describe(item) for item in value]}
        return value.item() if isinstance(value, np.generic) else value

    manifest = json.dumps(describe(emulator))
    groups["arrays"], groups["/"].attrs["manifest"] = xr.Dataset(arrays), manifest
    storage.write(groups, path, "emulator")


def load(path: storage.FilePath, ensemble: Any = None) -> Emulator:
    """Read an emulator that `Emulator.save` wrote. No code in the file is run.

    Parameters
    ----------
    path : path
        The emulator's file.
    ensemble : path or Dataset, optional
        Its runs. Validation needs them, and those over 100 MB are not saved with the emulator.
    """
    groups = storage.read(path, "emulator")

    def build(node: Any) -> Any:
        match node:
            case {"array": name}:
                return groups["arrays"].variables[name].to_numpy()
            case {"dataset": name}:
                return groups[name]
            case {"record": kind, "fields": members}:
                cls, names = RECORDS[kind]
                return cls(**{names.get(key, key): build(item) for key, item in members.items()})
            case {"dict": members}:
                return {key: build(item) for key, item in members.items()}
            case {"tuple": items}:
                return tuple(map(build, items))
            case {"list": items}:
                return list(map(build, items))
        return node

    try:
        emulator: Emulator = build(json.loads(groups["/"].attrs["manifest"]))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error!r}). Fit and save it again.") from error
    if ensemble is None:
        return emulator
    runs = open_ensemble(ensemble, emulator.space.names)
    if not np.array_equal(emulator.space.encode(runs), emulator.design):
        raise InputError(f"The emulator in {path} was fitted to other runs. Give its own ensemble.")
    return replace(emulator, ensemble=runs)
