"""An ensemble is a Dataset with a `run` dimension, along which each parameter is a coordinate."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from emulant import errors
from emulant.data import cf, record
from emulant.data.missing import numeric_marks
from emulant.data.netcdf import is_netcdf
from emulant.data.runs.account import account
from emulant.data.runs.files import collected, run_files
from emulant.data.runs.joining import check_sorted, joined
from emulant.data.runs.lazy import run_first
from emulant.data.runs.markers import without_markers
from emulant.data.runs.parameters import (
    check_complete,
    on_one_grid,
    output_names,
    parameter_names,
    with_parameters,
)
from emulant.data.runs.sides import Side, as_parameters, shaped
from emulant.data.runs.sources import opened
from emulant.data.tables.files import TableOption, check_options
from emulant.errors import InputError, LimitError
from emulant.files import FilePath

__all__ = ["open_ensemble", "output_names", "parameter_names"]

Runs: TypeAlias = FilePath | Sequence[FilePath] | xr.Dataset | pd.DataFrame | ArrayLike
Parameters: TypeAlias = Runs | Sequence[str] | Mapping[str, ArrayLike]

MAX_RUNS = 1_000_000
MAX_CELLS = 1_000_000_000
_LAYOUT = ("names", "header", "lines", "transpose")  # No two tables share these options.


def open_ensemble(
    source: Runs,
    parameters: Parameters | None = None,
    *,
    run: str | None = None,
    parameter_options: Mapping[str, TableOption] | None = None,
    **table_options: TableOption,
) -> xr.Dataset:
    """Open the runs of a simulator. Large outputs in netCDF or Zarr are read when they are used.

    Parameters
    ----------
    source
        A netCDF file, a Zarr store, a Dataset or a DataArray; a table or DataFrame of runs; an
        array of shape (runs, ...), or a .npy or .npz file; or one file for each run, as a folder,
        a pattern or a list.
    parameters
        The names of those variables or columns that are parameters. Or their values: a table,
        DataFrame, Dataset, mapping or (runs, parameters) array. Tables are joined on run id.
        Without it, the parameters are the coordinates along `run`.
    run
        The dimension or column that tells runs apart, unless it has a usual name such as `member`.
    parameter_options
        The options of `read_table`, and `run`, for the file of parameters alone.
    **table_options
        Passed to `read_table`. Without `parameter_options` they apply to the parameters too, but
        for `names`, `header`, `lines` and `transpose` when the outputs can use those.

    Returns
    -------
    Dataset
        Each parameter is a coordinate along `run`, and each output a variable over `(run, ...)`.
        Absent runs, the ends of short ones and marks of failure are NaN, and are listed in
        `attrs["warnings"]`. `attrs["read"]` says what was read from each file.

    Examples
    --------
    >>> ensemble = open_ensemble(np.zeros((3, 10)), {"drag": [0.1, 0.2, 0.4]})
    >>> parameter_names(ensemble), ensemble["output"].shape
    (['drag'], (3, 10))
    >>> print(ensemble.attrs["read"])
    ndarray: 3 runs; outputs: output (10 dim_1)
    dict: 3 runs, paired by position; parameters: drag
    """
    check_options(table_options, "parameters", "run", "parameter_options")
    names = _names_in(parameters)
    files = run_files(source, parameters)
    from_tables = _is_table(files[0] if files else source)
    design = None
    if parameters is not None and names is None:
        options = _design_options(parameter_options, table_options, from_tables)
        design_run = options.pop("run", run)
        design = Side(opened(parameters, options, unnamed=True), design_run)
    elif parameter_options:
        raise InputError("parameter_options= needs a file of parameters. Give one, or drop it.")

    if files:
        design = as_parameters(design) if design else None
        dataset, warnings = collected(files, design.content if design else None, table_options)
        outputs = Side(dataset, "the files' names", warnings=warnings)
    else:
        outputs = Side(opened(source, table_options, unnamed=design is not None), run)
        archived = isinstance(outputs.content, dict)
        outputs, design = shaped(outputs, design, names)
        names = None if archived else names  # Its parameters are coordinates by now.
        if design and from_tables and _is_table(parameters):
            check_sorted(outputs.content, design.content)
    _check_size(outputs.content)

    ensemble, warnings = _assembled(outputs.content, design.content if design else None, names)
    missing, keep = (numeric_marks(table_options.get(key, ())) for key in ("missing", "keep"))
    at_hand = from_tables or not files  # It is slow to look through a netCDF file for each run.
    if at_hand or missing or keep:
        refuse = from_tables or isinstance(source, pd.DataFrame)
        ensemble, marked = without_markers(ensemble, missing, keep, refuse)
        warnings += marked
    if record.READ not in ensemble.attrs or design or not isinstance(source, xr.Dataset):
        origin = f"{len(files):,} files like {files[0].name}" if files else source
        read = account(ensemble, (origin, parameters), outputs, design, at_hand)
        ensemble = ensemble.assign_attrs({record.READ: read})
    return _warned(ensemble, outputs.warnings + warnings)


def _names_in(parameters: object) -> list[str] | None:
    """Return the parameters' names if they are a list of names, and not of values."""
    if isinstance(parameters, list | tuple | pd.Index) and all(
        isinstance(p, str) for p in parameters
    ):
        return list(parameters)
    return None


def _is_table(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and not is_netcdf(source)


def _design_options(
    own: Mapping[str, Any] | None, shared: Mapping[str, Any], outputs_are_tables: bool
) -> dict[str, Any]:
    if own is not None:
        check_options(own, "run")
        return dict(own)
    return {k: v for k, v in shared.items() if not (outputs_are_tables and k in _LAYOUT)}


def _check_size(dataset: xr.Dataset) -> None:
    runs = dataset.sizes["run"]
    cells = max(
        (dataset.variables[name].size // max(runs, 1) for name in output_names(dataset)), default=0
    )
    if runs > MAX_RUNS or cells > MAX_CELLS:
        raise LimitError(
            f"The ensemble has {runs:,} runs of up to {cells:,} cells. The limits for opening are "
            f"{MAX_RUNS:,} runs and {MAX_CELLS:,} cells. Select or average part of it first."
        )


def _assembled(
    outputs: xr.Dataset, table: xr.Dataset | None, names: Sequence[str] | None
) -> tuple[xr.Dataset, list[str]]:
    """Give the outputs their parameters, and put `run` first."""
    ensemble, warnings = on_one_grid(outputs)
    if table is not None:
        ensemble, absent = joined(ensemble, table)
        warnings += absent
    if "run" not in ensemble.coords:
        ensemble = ensemble.assign_coords(run=np.arange(ensemble.sizes["run"]))
    if table is None or not parameter_names(table):
        ensemble = with_parameters(ensemble, names)
    check_complete(ensemble)
    for name in output_names(ensemble):
        if ensemble.variables[name].dims[0] != "run":
            ensemble = ensemble.assign({name: run_first(ensemble.variables[name])})
    return ensemble, warnings + cf.absent_measures(ensemble)


def _warned(ensemble: xr.Dataset, warnings: list[str]) -> xr.Dataset:
    """Issue and store the warnings, but for those that an earlier opening has stored."""
    stored = ensemble.attrs.get("warnings", "")
    new = [warning for warning in warnings if warning not in stored]
    return ensemble.assign_attrs(warnings=errors.warn(new, stored)) if new else ensemble
