"""Parameters and outputs that come as tables."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from emulant.data.storage import is_netcdf, open_netcdf
from emulant.data.tables import bare_name, find_column, read_table
from emulant.data.tables.roles import REMARKS, is_axis, kind_of
from emulant.data.tables.shaping import (
    as_numbers,
    coordinates,
    gridded,
    variable,
    with_dates,
    with_index,
)
from emulant.data.time import counts_years
from emulant.errors import InputError

RUN_NAMES = (
    *("run", "runs", "run_id", "runid", "run_number", "run_name", "member", "members", "member_id"),
    *("realization", "realisation", "ensemble", "ensemble_member", "ens", "simulation", "sim"),
    *("sample", "exp_id", "id", "number"),
)
_REPLICATE = re.compile(r"seed|trial|^rep(lica|eat|et|$|[_ ])", re.I)


def opened(source: Any, options: Mapping[str, Any]) -> Any:
    """Return the Dataset or DataFrame in a file. Anything but a path passes through."""
    if not isinstance(source, str | os.PathLike):
        return source
    return open_netcdf(source) if is_netcdf(source) else read_table(source, **options)


def run_name(names: Iterable[object], *first: str) -> str | None:
    """Return the name that stands for runs, if any: one of `first`, or else a usual one."""
    spelt = {_plain(name): str(name) for name in names}
    return next((spelt[key] for key in (*map(_plain, first), *RUN_NAMES) if key in spelt), None)


def _plain(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().casefold())


def parameter_table(parameters: Any, run: str | None, options: Mapping[str, Any]) -> xr.Dataset:
    """Return parameters as coordinates along `run`, with run ids only if the table has some."""
    parameters = opened(parameters, options)
    if isinstance(parameters, xr.Dataset) and "run" in parameters.dims:
        columns = {k: v.load() for k, v in parameters.variables.items() if v.dims == ("run",)}
        return xr.Dataset(coords=columns)
    if not isinstance(parameters, pd.DataFrame | Mapping) and np.ndim(parameters) in (1, 2):
        parameters = {f"x{k}": x for k, x in enumerate(np.atleast_2d(np.transpose(parameters)), 1)}
    try:
        frame = pd.DataFrame(dict(parameters)) if isinstance(parameters, Mapping) else parameters
        frame = with_index(frame)
    except (AttributeError, ValueError) as error:
        raise InputError(
            f"The parameters, a {type(parameters).__name__}, are no table. Give each parameter "
            "one value for each run."
        ) from error
    ids = _id_column(frame, run)
    table = xr.Dataset(coords=_variables(frame, _contents(frame, ids), "run"))
    return table if ids is None else table.assign_coords(run=variable(frame, ids, "run").values)


def _id_column(frame: pd.DataFrame, run: str | None = None) -> str | None:
    return run_name(frame, run or "run") or run_name(frame, "index")


def _contents(frame: pd.DataFrame, ids: str | None) -> list[str]:
    """Name the columns other than run ids, remarks, and what pandas makes of a trailing comma."""
    unnamed = [c for c in frame if str(c).startswith("Unnamed: ") and frame[c].isna().all()]
    unnamed += [c for c in frame.columns[:1] if c == "index" and _counts(frame[c])]
    return [str(c) for c in frame if c not in (ids, *unnamed) and not REMARKS.fullmatch(str(c))]


def _counts(column: pd.Series) -> bool:
    return column.dtype.kind == "i" and column.is_unique


def from_rows(frame: pd.DataFrame, run: str | None, parameters: Sequence[str]) -> xr.Dataset:
    """Return the Dataset of a table with one row for each run, or with several rows for each."""
    frame = with_dates(with_index(frame))
    ids = _id_column(frame) if run is None else find_column(frame, run)
    columns = _contents(frame, ids)
    named = [find_column(columns, name, "parameter") for name in parameters]
    if ids in (None, "index") and (runs := _unnamed_runs(frame, named)) is not None:
        frame, ids = frame.assign(run=runs), "run"
    if ids is not None and frame[ids].duplicated().any():
        return _from_long_rows(frame, ids, columns, named)
    numbers = pd.to_numeric(pd.Series(columns, columns).drop(named), errors="coerce").dropna()
    dataset = xr.Dataset(_variables(frame, [c for c in columns if c not in numbers], "run"))
    if numbers.size:  # Columns named by numbers are one output along an axis.
        dim = "time" if counts_years(xr.DataArray(numbers.to_numpy())) else "dim_1"
        dim = "dim_1" if dim in dataset else dim
        dataset["output"] = (("run", dim), as_numbers(frame, list(numbers.index)))
        dataset.coords[dim] = numbers.to_numpy()
    return dataset if ids is None else dataset.assign_coords(run=variable(frame, ids, "run").values)


def _unnamed_runs(frame: pd.DataFrame, parameters: list[str]) -> pd.Series | None:
    """Number the runs of a table with no ids, if it repeats their parameters along some axis."""
    if not parameters or not frame.duplicated(parameters).any():
        return None
    runs = frame.groupby(parameters, sort=False, dropna=False).ngroup()
    for column in (c for c in _contents(frame, "index") if not _REPLICATE.search(c)):
        shared = column not in parameters and 1 < frame[column].nunique() <= np.bincount(runs).max()
        if shared and (is_axis(frame, column) or not frame.duplicated([*parameters, column]).any()):
            return runs
    return None


def from_one_run(frame: pd.DataFrame) -> xr.Dataset:
    """Return the outputs in one run's table. Its axes have known names or come first."""
    columns = _contents(frame, _id_column(frame))
    axes = _axes(frame, columns)
    variables = _variables(frame, [c for c in columns if c not in axes.values()], "obs")
    if not axes:
        return xr.Dataset(variables).squeeze("obs") if len(frame) == 1 else xr.Dataset(variables)
    return _on_grid(frame, variables, axes)


def _from_long_rows(
    frame: pd.DataFrame, ids: str, columns: list[str], named: list[str]
) -> xr.Dataset:
    steady = frame.groupby(ids)[columns].nunique().max() <= 1
    varying = [column for column in columns if not steady[column]]
    axes = _axes(frame, varying)
    if not axes or set(named) & set(varying):
        raise InputError(
            f"The run id {frame[ids][frame[ids].duplicated()].iloc[0]} is in several rows that "
            "differ. Give each run one row, or the same parameters and a column such as time."
        )
    rows = frame.dropna(how="all", subset=varying)  # A failed run may have only its parameters.
    outputs = _variables(rows, [c for c in varying if c not in axes.values()], "obs")
    first = frame.groupby(ids, sort=False).first()
    first.attrs = frame.attrs
    dataset = _on_grid(rows, outputs, {"run": ids, **axes}).reindex(run=first.index.to_numpy())
    return dataset.assign(_variables(first, [c for c in columns if steady[c]], "run"))


def _axes(frame: pd.DataFrame, columns: Sequence[str]) -> dict[str, str]:
    several = len(frame) > 1
    known = [c for c in columns if is_axis(frame, c) or frame[c].dtype.kind == "O"]
    known = [c for c in known if several or kind_of(frame, c) == "time"]  # One row holds scalars.
    known = known[:-1] if len(known) == len(columns) else known  # As in a table of x and y.
    axes = known or (columns[:1] if several and len(columns) > 1 else [])
    return {bare_name(c).casefold() if is_axis(frame, c) else bare_name(c): c for c in axes}


def _on_grid(frame: pd.DataFrame, variables: dict[str, Any], axes: dict[str, str]) -> xr.Dataset:
    coords = coordinates(frame, axes)
    numeric = {k: v for k, v in variables.items() if v.dtype.kind in "iufb" and k not in coords}
    dataset = gridded(xr.Dataset(numeric, coords))
    if "obs" in dataset.dims and "run" in axes:
        raise InputError(
            f"The columns {list(axes.values())} repeat, or do not form a grid. Give every run "
            "one row at each of the same points."
        )
    return dataset


def _variables(frame: pd.DataFrame, columns: Sequence[Any], dim: str) -> dict[str, Any]:
    """Name variables without the units that a file's header gives, unless two would then clash."""
    names = [bare_name(c) if c in frame.attrs.get("units", ()) else c for c in columns]
    names = names if len(set(names)) == len(names) else list(columns)
    return {name: variable(frame, c, dim) for name, c in zip(names, columns, strict=True)}
