"""An ensemble is a Dataset with a `run` dimension, along which each parameter is a coordinate."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from emulant import errors
from emulant.data.geometry import is_numeric
from emulant.data.layout import data_names
from emulant.data.runs.dependence import EVEN_RUNS, can_tell, follows, is_even
from emulant.data.runs.files import collected, run_files
from emulant.data.runs.joining import joined, listed
from emulant.data.runs.tabular import from_rows, opened, parameter_table, run_name
from emulant.data.tables import find_column
from emulant.data.tables.files import check_options
from emulant.errors import InputError, LimitError

MAX_RUNS = 1_000_000
MAX_CELLS = 1_000_000_000
_BOOKKEEPING = re.compile(  # Coordinates that record how a run was made, and alone are no design.
    r"(.*[_ ])?seed|(job|task|run|member)?[_ ]?(id|status)|job|(wall|cpu)[_ ]?time"
    r"|member|reali[sz]ation|replicate"
)
_LOGGED = re.compile(  # Columns that are no parameters wherever they stand, unless they are listed.
    r"((random|rng)[_ ]?)?seed|((job|run|exit)[_ ]?)?status|job[_ ]?id|(wall|cpu)[_ ]?time", re.I
)
_LIST_THEM = "List the parameters, as in parameters=['drag', 'albedo']."


def open_ensemble(
    source: Any, parameters: Any = None, *, run: str | None = None, **table_options: Any
) -> xr.Dataset:
    """Open the runs of a simulator. Outputs in netCDF or Zarr are read only when they are used.

    Parameters
    ----------
    source
        A netCDF file, a Zarr store, a Dataset or a DataArray; a table or DataFrame of runs; an
        array of shape (runs, ...); or one file for each run, as a folder, a pattern or a list.
    parameters
        The names of those variables or columns that are parameters. Or their values: a table,
        DataFrame, Dataset, mapping or (runs, parameters) array. Tables are joined on run id.
    run
        The dimension or column that tells runs apart, unless it has a usual name such as `member`.
    **table_options
        Passed to `read_table`.

    Returns
    -------
    Dataset
        Each parameter is a coordinate along `run`, and each output a variable over `(run, ...)`.
        Absent runs and the ends of short ones are NaN, and are listed in `attrs["warnings"]`.

    Examples
    --------
    >>> ensemble = open_ensemble(np.zeros((3, 10)), {"drag": [0.1, 0.2, 0.4]})
    >>> parameter_names(ensemble), ensemble["output"].shape
    (['drag'], (3, 10))
    """
    check_options(table_options, open_ensemble)
    listing = isinstance(parameters, list | tuple | pd.Index)
    named = listing and all(isinstance(p, str) for p in parameters)
    names = list(parameters) if named else None
    table = None if named or parameters is None else parameter_table(parameters, run, table_options)
    if table is not None and not isinstance(parameters, Mapping):  # Its keys are a listing.
        table = table.drop_vars(_logged(table.coords))
    doubts: list[str] = []
    if files := run_files(source, parameters):
        dataset, doubts = collected(files, table, table_options)
    else:
        dataset = _with_run_dimension(_as_dataset(opened(source, table_options), names, run), run)
    _check_size(dataset)
    if table is not None:
        dataset, absent = joined(dataset, table)
        doubts += absent
    if "run" not in dataset.coords:
        dataset = dataset.assign_coords(run=np.arange(dataset.sizes["run"]))
    if table is None or not parameter_names(table):
        dataset = _unpacked(dataset)
        dataset, guesses = _guessed(dataset) if names is None else (_named(dataset, names), [])
        doubts += guesses
    dataset = _checked(dataset)
    lines = f"{dataset.attrs.get('warnings', '')}\n{errors.warn(doubts)}".strip().splitlines()
    return dataset.assign_attrs(warnings="\n".join(dict.fromkeys(lines))) if doubts else dataset


def parameter_names(ensemble: xr.Dataset) -> list[str]:
    """Name the coordinates along `run`, but for text that differs in every run, such as ids."""
    return [
        str(name)
        for name, values in ensemble.coords.items()
        if values.dims == ("run",) and name != "run" and not _is_label(values)
    ]


def output_names(ensemble: xr.Dataset) -> list[str]:
    """Name the numeric variables over `run`. The bounds of coordinates are not outputs."""
    found = {name: ensemble.variables[name] for name in data_names(ensemble)}
    return [name for name, v in found.items() if "run" in v.dims and v.dtype.kind in "iufb"]


def _logged(names: Iterable[object]) -> list[str]:
    return [name for name in map(str, names) if _LOGGED.fullmatch(name)]


def _is_label(values: xr.DataArray) -> bool:
    return not is_numeric(values) and 2 < values.size == len(set(values.to_numpy()))


def _as_dataset(source: Any, names: Sequence[str] | None, run: str | None) -> xr.Dataset:
    if isinstance(source, pd.Series):
        source = source.to_frame()
    if isinstance(source, pd.DataFrame):
        return from_rows(source, run, names or ())
    if isinstance(source, xr.DataArray):
        return source.to_dataset(name=source.name or "output")
    if isinstance(source, xr.Dataset):
        return source
    values = np.asarray(source)
    if values.dtype.kind not in "iuf" or not values.ndim:
        raise InputError(
            f"A {type(source).__name__} is no ensemble. Give a file, a Dataset, a DataFrame or an "
            "array of numbers with one row for each run."
        )
    dims = ["run", *(f"dim_{axis}" for axis in range(1, values.ndim))]
    return xr.Dataset({"output": (dims, values)})


def _with_run_dimension(dataset: xr.Dataset, run: str | None) -> xr.Dataset:
    if "run" in dataset.dims and run not in dataset.dims:
        return dataset
    run = run_name(dataset.dims) if run is None else find_column(dataset.dims, run, "dimension")
    if run is None:
        raise InputError(
            f"None of the dimensions {list(dataset.dims)} is known to count runs. Name the one "
            "that does with run=, or give a file that holds the runs."
        )
    if "run" in dataset.variables and dataset["run"].dims == (run,):
        return dataset.swap_dims({run: "run"}).drop_vars({run} - {"run"}, errors="ignore")
    return dataset.rename({run: "run"})


def _check_size(dataset: xr.Dataset) -> None:
    runs = dataset.sizes["run"]
    cells = max((dataset[name].size // max(runs, 1) for name in output_names(dataset)), default=0)
    if runs > MAX_RUNS or cells > MAX_CELLS:
        raise LimitError(
            f"The ensemble has {runs:,} runs of up to {cells:,} cells. The limits for opening are "
            f"{MAX_RUNS:,} runs and {MAX_CELLS:,} cells. Select or average part of it first."
        )


def _coordinate_design(dataset: xr.Dataset) -> list[str]:
    """Name the parameters among the coordinates, or none if these are all such as `seed`."""
    names = parameter_names(dataset)
    return [] if all(_BOOKKEEPING.fullmatch(name.casefold()) for name in names) else names


def _unpacked(dataset: xr.Dataset) -> xr.Dataset:
    """Make coordinates of parameters that are the columns of one variable."""
    for name, matrix in dataset.data_vars.items():
        dims = set(matrix.dims)
        if dims in ({"run", "parameter"}, {"run", "param"}) and not _coordinate_design(dataset):
            columns = matrix.transpose("run", ...).to_pandas().items()
            coords = {str(key): ("run", values.to_numpy()) for key, values in columns}
            return dataset.drop_vars([name, *parameter_names(dataset)]).assign_coords(coords)
    return dataset


def _named(dataset: xr.Dataset, names: Sequence[str]) -> xr.Dataset:
    """Make these the parameters, and no others."""
    scalars = [k for k, v in dataset.variables.items() if v.dims == ("run",) and k != "run"]
    names = [find_column(scalars, name, "parameter") for name in names]
    return dataset.drop_vars(set(parameter_names(dataset)) - set(names)).set_coords(names)


def _guessed(dataset: xr.Dataset) -> tuple[xr.Dataset, list[str]]:
    """Take the coordinates for parameters, or else the scalars, if the values allow it."""
    runs, design = dataset.sizes["run"], _coordinate_design(dataset)
    dataset = dataset if design else dataset.drop_vars(_logged(dataset.data_vars))
    variables = [str(k) for k, v in dataset.data_vars.items() if v.dims == ("run",)]
    scalars = [name for name in output_names(dataset) if name in variables]
    if design:
        outnumbered = len(scalars) > len(design) and can_tell(runs, len(design))
        if not outnumbered or any(follows(dataset, name, design) for name in scalars):
            return dataset, []
        doubt = f"{listed(scalars, 10)} are taken for outputs, but do not follow from {design}."
        return dataset, [f"{doubt} {_LIST_THEM}"]
    if not variables:
        return dataset, []
    if scalars == output_names(dataset):  # With no field, some scalars are outputs. Ask which.
        return _named(dataset, []), []
    dataset = _named(dataset, variables)
    design = parameter_names(dataset)
    if len(design) < 2:
        return dataset, []
    for name in scalars:
        if follows(dataset, name, [other for other in design if other != name]):
            raise InputError(
                f"{design} have one value for each run, but some follow from the others, as an "
                f"output does. {_LIST_THEM}"
            )
    if uneven := [name for name in scalars if not is_even(dataset[name])]:
        raise InputError(
            f"{design} have one value for each run, but {listed(uneven)} could be noisy output, "
            f"since the values do not fill their range evenly as a design's do. {_LIST_THEM}"
        )
    if runs >= EVEN_RUNS and can_tell(runs, len(design) - 1):
        return dataset, []
    doubt = f"{runs} runs cannot show if any of {design}, taken for parameters, is an output."
    return dataset, [f"{doubt} {_LIST_THEM}"]


def _checked(dataset: xr.Dataset) -> xr.Dataset:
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
        if (blank := pd.isna(values) | np.isin(values.astype(str), ["nan", ""])).any():
            raise InputError(
                f"The parameter {name!r} has no value in these runs: "
                f"{listed(dataset['run'].to_numpy()[blank])}. Fill it in, remove those runs, or "
                "leave it out if it is no parameter."
            )
    return dataset.assign({name: dataset[name].transpose("run", ...) for name in outputs})
