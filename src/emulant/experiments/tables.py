"""A design as a Dataset: parameters as coordinates along `run`, with an id for each run."""

import os
from functools import reduce
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from emulant.arrays import Array
from emulant.data.ensemble import parameter_names
from emulant.data.netcdf import is_netcdf
from emulant.data.record import listed
from emulant.data.runs.tabular import parameter_table
from emulant.data.storage import open_netcdf
from emulant.emulation.emulator import Emulator
from emulant.errors import InputError, LimitError
from emulant.priors.designs import RECORDED


def as_design(source: Any) -> xr.Dataset:
    """Return the parameters of a table, an ensemble or a list of designs, with run ids."""
    if isinstance(source, list) and source and all(isinstance(s, xr.Dataset) for s in source):
        source = reduce(stacked, map(as_design, source))
    if isinstance(source, str | os.PathLike) and is_netcdf(source):
        source = open_netcdf(source)
    if isinstance(source, xr.Dataset) and parameter_names(source):
        source = source.drop_vars(list(source.data_vars))
    table = parameter_table(source, None, {})
    if not table.sizes.get("run") or not set(table.coords) - {"run"}:
        raise InputError("The design is empty. Give a row for each run and a column a parameter.")
    table = table.assign_coords(run=table["run"].to_numpy())
    for name, values in table.coords.items():
        column = pd.Index(values.to_numpy())
        missing = column.isna() | column.isin([np.inf, -np.inf])
        faulty = column.duplicated() if name == "run" else missing
        if faulty.any():
            fault = "a repeated id" if name == "run" else f"no finite value of {name}"
            raise InputError(f"The runs {listed(table['run'].data[faulty])} have {fault}. Fix it.")
    return table


def new_ids(ids: Array, count: int) -> Array:
    """Return run ids that follow `ids`, and are text if those are."""
    if ids.dtype.kind in "iuf":
        return np.arange(count) + (int(ids.max()) + 1 if ids.size else 0)
    names = [f"run{number}" for number in range(len(ids), 2 * len(ids) + count)]
    return np.array(names)[~np.isin(names, ids)][:count]


def batch(emulator: Emulator, inputs: Array) -> xr.Dataset:
    """Return an emulator's inputs as a design, whose run ids follow those of its ensemble."""
    old, coords = emulator.ensemble, emulator.space.coordinates(inputs)
    for parameter in emulator.space.parameters:
        if old is not None and (parameter.levels or not parameter.varies):
            whole = old[parameter.name].dtype.kind in "iub"  # An input file may need 10, not 10.0.
            kind = old[parameter.name].dtype if whole else coords[parameter.name].dtype
            coords[parameter.name] = coords[parameter.name].astype(kind)
    ids = np.arange(len(emulator.design)) if old is None else old["run"].to_numpy()
    return xr.Dataset(coords={**coords, "run": new_ids(ids, len(inputs))})


def stacked(old: xr.Dataset, new: xr.Dataset) -> xr.Dataset:
    """Return the runs of both. The parameters keep their attributes, and take `new`'s prior."""
    both = xr.concat([old, new], "run", "minimal", "minimal", compat="override", join="exact")
    for name in parameter_names(new):
        restated = new[name].attrs.keys() & {"lower", "upper", "distribution"}
        kept = {k: v for k, v in old[name].attrs.items() if not (restated and k in RECORDED)}
        both[name].attrs = kept | new[name].attrs
    return both


def check_count(name: str, value: Any, limit: int, least: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} is {value!r}. Give a whole number, {least} or more.")
    if int(value) > limit:
        raise LimitError(f"{name} is {value:,}, and the limit is {limit:,}. Ask for fewer.")
