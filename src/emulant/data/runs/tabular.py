"""Parameters and outputs that come as tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from emulant.data.runs.ids import id_column, run_name
from emulant.data.runs.sources import columns_of, opened
from emulant.data.tables.axes import coordinates, is_axis, kind_of
from emulant.data.tables.cells import typed
from emulant.data.tables.columns import bare_name, find_column, split_units
from emulant.data.tables.frames import as_numbers, as_read, variable
from emulant.data.tables.shaping import gridded
from emulant.data.tables.vocabulary import REMARKS, REPLICATE
from emulant.data.time import counts_years
from emulant.errors import InputError


def parameter_table(parameters: Any, run: str | None, options: Mapping[str, Any]) -> xr.Dataset:
    """Return parameters as coordinates along `run`, with run ids only if the table has some."""
    parameters = opened(parameters, options)
    if isinstance(parameters, xr.Dataset) and "run" in parameters.dims:
        columns = {k: v.load() for k, v in parameters.variables.items() if v.dims == ("run",)}
        return xr.Dataset(coords=columns)
    if not isinstance(parameters, pd.DataFrame | Mapping) and np.ndim(parameters) in (1, 2):
        parameters = {f"x{k}": x for k, x in enumerate(np.atleast_2d(np.transpose(parameters)), 1)}
    listing = isinstance(parameters, Mapping)  # Its keys are all parameters, but for `run`.
    try:
        frame = as_read(pd.DataFrame(columns_of(parameters)) if listing else parameters)
    except (AttributeError, ValueError) as error:
        raise InputError(
            f"The parameters, a {type(parameters).__name__}, are no table. Give each parameter "
            "one value for each run."
        ) from error
    ids = run_name(frame, run or "run") if listing else id_column(frame, run)
    return _with_ids(xr.Dataset(coords=_variables(frame, _contents(frame, ids), "run")), frame, ids)


def _with_ids(dataset: xr.Dataset, frame: pd.DataFrame, ids: str | None) -> xr.Dataset:
    return dataset if ids is None else dataset.assign_coords(run=variable(frame, ids, "run").values)


def _contents(frame: pd.DataFrame, ids: str | None) -> list[str]:
    """Name the columns other than run ids, remarks, and what pandas makes of a trailing comma."""
    unnamed = [c for c in frame.columns if c.startswith("Unnamed: ") and frame[c].isna().all()]
    unnamed += [c for c in frame.columns[:1] if c == "index" and _counts(frame[c])]
    return [c for c in frame.columns if c not in (ids, *unnamed) and not REMARKS.fullmatch(c)]


def _counts(column: pd.Series) -> bool:
    return column.dtype.kind == "i" and column.is_unique


def ids_in(frame: pd.DataFrame, run: str | None, parameters: Sequence[str]) -> str | None:
    """Return a table's column of run ids. Rows with one id must have the same `parameters`."""
    if run is not None:
        return find_column(frame, run)
    ids = id_column(frame)
    named = [find_column(frame, name, "parameter") for name in parameters]
    if ids is None or ids in named:
        return None
    if named and (frame.groupby(ids)[named].nunique() > 1).any(axis=None):
        # Each model may have a member r1. But a parameter that varies in time is refused later.
        in_time = any(kind_of(frame, c) == "time" for c in frame.columns if c not in named)
        return ids if in_time and not frame.duplicated(named).any() else None
    return ids


def from_rows(frame: pd.DataFrame, ids: str | None, parameters: Sequence[str]) -> xr.Dataset:
    """Return the Dataset of a table with one row for each run, or with several rows for each."""
    named = [find_column(frame, name, "parameter") for name in parameters]
    unused = id_column(frame) if ids is None and id_column(frame) not in named else ids
    columns = _contents(frame, unused)
    if ids in (None, "index") and (runs := _unnamed_runs(frame[columns], named)) is not None:
        frame, ids = frame.assign(run=runs), "run"
    if ids is not None and frame[ids].duplicated().any():
        return _from_long_rows(frame, ids, columns, named)
    places = _places([column for column in columns if column not in named])
    dataset = xr.Dataset(_variables(frame, [c for c in columns if c not in places], "run"))
    if places.size:
        axis = _axis_across(places, frame.attrs.get("across", ""), dataset)
        dataset["output"] = (("run", *axis.dims), as_numbers(frame, list(places.index)))
        dataset.coords[axis.dims[0]] = axis
    return _with_ids(dataset, frame, ids)


def _places(columns: list[str]) -> pd.Series:
    """Return the numbers or dates that name some columns, which are one output along an axis."""
    names = pd.Series(columns, columns, dtype=object)
    numbers = pd.to_numeric(names.str.replace(",", "."), errors="coerce").dropna()
    dated = names[names.str.match(r"\d") & ~names.index.isin(numbers.index)]
    dates = pd.Series(typed("", dated), dated.index)
    return dates if dates.dtype.kind == "M" else numbers


def _axis_across(places: pd.Series, title: str, dataset: xr.Dataset) -> xr.Variable:
    """Name the axis by its `title` in a table that was transposed, or else by its values."""
    name, units = split_units(title)
    name = name or ("time" if counts_years(xr.DataArray(places.to_numpy())) else "dim_1")
    name = "dim_1" if name in dataset else name
    return xr.Variable(name, places.to_numpy(), {"units": units} if units else {})


def left_out(frame: pd.DataFrame, ids: str | None) -> list[str]:
    """Name the columns that are never read as parameters, axes or outputs."""
    contents = _contents(frame, ids or id_column(frame))
    return [column for column in frame.columns if column not in (ids, *contents)]


def _unnamed_runs(frame: pd.DataFrame, parameters: list[str]) -> pd.Series | None:
    """Number the runs of a table with no ids, if it repeats their parameters along some axis."""
    if not parameters or not frame.duplicated(parameters).any():
        return None
    runs = frame.groupby(parameters, sort=False, dropna=False).ngroup()
    for column in (c for c in frame.columns if not REPLICATE.search(c)):
        shared = column not in parameters and 1 < frame[column].nunique() <= np.bincount(runs).max()
        if shared and (is_axis(frame, column) or not frame.duplicated([*parameters, column]).any()):
            return runs
    return None


def from_one_run(frame: pd.DataFrame) -> xr.Dataset:
    """Return the outputs in one run's table. Its axes have known names or come first."""
    frame = as_read(frame)
    columns = _contents(frame, run_name(frame, "index"))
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
            "differ. Give each run one row, or the same parameters and a column such as time. If "
            f"{ids!r} does not tell runs apart, name the column that does with run=."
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
