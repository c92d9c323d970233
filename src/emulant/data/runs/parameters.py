"""Which variables of an ensemble are parameters: those that are stated, or that are evident."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from emulant.data.geometry import is_numeric
from emulant.data.layout import bounds_name, data_names
from emulant.data.record import listed
from emulant.data.tables.columns import find_column, to_paste
from emulant.data.tables.vocabulary import LOG
from emulant.errors import InputError

_BOOKKEEPING = re.compile(  # Coordinates that record how a run was made, and alone are no design.
    r"(.*[_ ])?seed|(job|task|run|member)?[_ ]?(id|status)|job|(wall|cpu)[_ ]?time"
    r"|member|reali[sz]ation|replicate"
)


def parameter_names(ensemble: xr.Dataset) -> list[str]:
    """Name the coordinates along `run`, but for text that differs in every run, such as ids."""
    return [
        str(name)
        for name, values in ensemble.coords.variables.items()
        if values.dims == ("run",) and name != "run" and not _is_label(values)
    ]


def output_names(ensemble: xr.Dataset) -> list[str]:
    """Name the numeric variables over `run`. The bounds of coordinates are not outputs."""
    found = {name: ensemble.variables[name] for name in data_names(ensemble)}
    return [name for name, v in found.items() if "run" in v.dims and v.dtype.kind in "iufb"]


def _is_label(values: xr.Variable) -> bool:
    if values.dtype.kind in "iuf":
        return False
    return not is_numeric(xr.DataArray(values)) and 2 < values.size == len(set(values.to_numpy()))


def with_parameters(dataset: xr.Dataset, names: Sequence[str] | None) -> xr.Dataset:
    """Make the parameters the only coordinates along `run`, or refuse if they are not evident."""
    dataset = _unpacked(dataset)
    if names is not None:
        return _stated(dataset, names)
    if _has_design(dataset):
        return dataset
    dataset = dataset.drop_vars([name for name in dataset.data_vars if LOG.fullmatch(str(name))])
    scalars = [str(name) for name in dataset.data_vars if dataset.variables[name].dims == ("run",)]
    scalars = [name for name in scalars if not _is_label(dataset.variables[name])]
    fields = [name for name in output_names(dataset) if name not in scalars]
    if len(scalars) == 1 and fields:  # An ensemble varies something, and nothing else can be it.
        return _stated(dataset, scalars)
    if len(scalars) > 1:
        raise InputError(
            "No parameters are marked, and any variable with one value for each run could be a "
            f"parameter or an output. Delete the outputs from parameters={to_paste(scalars)}, and "
            "pass it. Or give a table of the parameters."
        )
    return _stated(dataset, []) if scalars else dataset


def _has_design(dataset: xr.Dataset) -> bool:
    """Whether there are parameters among the coordinates, and not only such as `seed`."""
    return not all(_BOOKKEEPING.fullmatch(name.casefold()) for name in parameter_names(dataset))


def _unpacked(dataset: xr.Dataset) -> xr.Dataset:
    """Make coordinates of parameters that are the columns of one variable."""
    for name in dataset.data_vars:
        matrix = dataset.variables[name]
        if set(matrix.dims) in ({"run", "parameter"}, {"run", "param"}) and not _has_design(
            dataset
        ):
            columns = dataset[name].transpose("run", ...).to_pandas().items()
            coords = {str(key): ("run", values.to_numpy()) for key, values in columns}
            return dataset.drop_vars([name, *parameter_names(dataset)]).assign_coords(coords)
    return dataset


def _stated(dataset: xr.Dataset, names: Sequence[str]) -> xr.Dataset:
    """Make these the parameters, and no others."""
    scalars = [k for k, v in dataset.variables.items() if v.dims == ("run",) and k != "run"]
    names = [find_column(scalars, name, "parameter") for name in names]
    return dataset.drop_vars(set(parameter_names(dataset)) - set(names)).set_coords(names)


def on_one_grid(dataset: xr.Dataset) -> tuple[xr.Dataset, list[str]]:
    """Keep one copy of each coordinate that all runs share, and drop those that differ by run."""
    bounds, warnings = set(map(bounds_name, dataset.variables.values())), []
    for key in bounds & set(dataset.variables):  # As xarray.concat leaves them.
        if "run" in dataset[key].dims and dataset[key].ndim > 2:
            dataset = dataset.assign({key: dataset.variables[key].isel(run=0)})
    for name, coordinate in list(dataset.coords.items()):
        if "run" not in coordinate.dims or coordinate.ndim == 1 or name in bounds:
            continue
        first = coordinate.variable.isel(run=0)
        if coordinate.variable.broadcast_equals(first):
            dataset = dataset.assign_coords({name: first})
            continue
        dataset = dataset.drop_vars([name])
        warnings.append(
            f"The coordinate {name!r} varies over ({', '.join(map(str, coordinate.dims))}), so it "
            "is neither a parameter nor an axis, and is left out. If it is an input, such as a "
            "forcing, describe it by a few numbers for each run and make those parameters."
        )
    return dataset, warnings


def check_complete(dataset: xr.Dataset) -> None:
    """Refuse an ensemble that lacks outputs, parameters, or a parameter's value in some run."""
    parameters, outputs = parameter_names(dataset), output_names(dataset)
    if not outputs or not dataset.sizes["run"]:
        raise InputError("The ensemble has no outputs: it needs numbers over the `run` dimension.")
    if not parameters:
        raise InputError(
            f"The ensemble has no parameters, only {outputs}. Name those that are parameters, or "
            "give a table of their values, with parameters=."
        )
    for name in parameters:
        values = dataset.variables[name].load().to_numpy()
        blank = pd.isna(values)
        if values.dtype.kind not in "iuf":
            blank |= np.isin(values.astype(str), ["nan", ""])
        if blank.any():
            raise InputError(
                f"The parameter {name!r} has no value in these runs: "
                f"{listed(dataset['run'].to_numpy()[blank])}. Fill it in, remove those runs, or "
                "leave it out if it is no parameter. If it has a level that looks like a fill "
                "value, list that as in keep=[-999]."
            )
