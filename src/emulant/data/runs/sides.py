"""Shaping the two sides of an ensemble, its outputs and its parameters, under the same ids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
import xarray as xr

from emulant.arrays import Array
from emulant.data.runs import ids, tabular
from emulant.data.runs.sources import from_array, from_arrays
from emulant.data.tables.columns import column_like, find_column
from emulant.data.tables.vocabulary import LOG
from emulant.errors import InputError


@dataclass(frozen=True)
class Side:
    """The outputs or the parameters, as far as they have been read, and what was done so far."""

    content: Any
    ids: str | None = None  # The column or the dimension that tells runs apart.
    left_out: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def shaped(
    outputs: Side, design: Side | None, names: Sequence[str] | None
) -> tuple[Side, Side | None]:
    """Turn both sides into Datasets along `run`, labelled by the ids that they have in common."""
    content = outputs.content
    if isinstance(content, pd.DataFrame):
        return _from_table(content, outputs.ids, design, names or ())
    if isinstance(content, dict):
        return _from_archive(content, design, names or ())
    if isinstance(content, xr.DataArray):
        content = content.to_dataset(name=content.name or "output")
    dataset = content if isinstance(content, xr.Dataset) else from_array(content)
    return _from_dataset(dataset, outputs.ids, design)


def _from_table(
    frame: pd.DataFrame, stated: str | None, design: Side | None, names: Sequence[str]
) -> tuple[Side, Side | None]:
    ids.check_last_row(frame)
    run = tabular.ids_in(frame, stated, names)
    if design is not None:
        ids.check_orientation(frame)
        frame, run, design = _paired(frame, run, stated, design)
    return Side(tabular.from_rows(frame, run, names), run, tabular.left_out(frame, run)), design


def _from_archive(
    arrays: Mapping[str, Array], design: Side | None, names: Sequence[str]
) -> tuple[Side, Side | None]:
    design = as_parameters(design) if design else None
    dataset = from_arrays(arrays, names, design.content.sizes.get("run") if design else None)
    unused = [name for name in arrays if name not in (*dataset.variables, *names)]
    return Side(dataset, left_out=unused), design


def _from_dataset(
    dataset: xr.Dataset, run: str | None, design: Side | None
) -> tuple[Side, Side | None]:
    # `run` names a dimension, or else a variable of ids along one.
    labels = [k for k, v in dataset.variables.items() if v.ndim == 1 and k not in dataset.dims]
    stated = column_like(labels, run) if run and not column_like(dataset.dims, run) else None
    dataset = _with_run_dimension(dataset, str(dataset[stated].dims[0]) if stated else run)
    if stated and stated != "run" and design is None:
        dataset = dataset.assign_coords(run=dataset[stated].to_numpy()).drop_vars(stated)
    if design is None:
        return Side(dataset, stated), None
    return _with_shared_ids(dataset, stated, design)


def _paired(
    outputs: pd.DataFrame, found: str | None, stated: str | None, design: Side
) -> tuple[pd.DataFrame, str | None, Side]:
    """Return the outputs, their column of ids, and the parameters under the same ids."""
    if not isinstance(design.content, pd.DataFrame):
        return outputs, found, as_parameters(design)
    outputs, table, ours, theirs = ids.paired(outputs, design.content, stated, design.ids)
    return outputs, ours, as_parameters(Side(table, theirs))


def _with_shared_ids(dataset: xr.Dataset, stated: str | None, design: Side) -> tuple[Side, Side]:
    """Pair a Dataset with a table, as if the variables that they share were a table too."""
    scalars = [str(name) for name, v in dataset.variables.items() if v.dims == ("run",)]
    columns = design.content.columns if isinstance(design.content, pd.DataFrame) else ()
    shared = [name for name in scalars if name in ("run", stated) or column_like(columns, name)]
    found = stated or ("run" if "run" in shared else None)
    if not shared:
        return Side(dataset), as_parameters(design)
    frame = pd.DataFrame({name: dataset.variables[name].to_numpy() for name in shared})
    frame, found, design = _paired(frame, found, stated, design)
    if found is not None:
        dataset = dataset.drop_vars({found} - {"run"}).assign_coords(run=frame[found].to_numpy())
    return Side(dataset, found), design


def as_parameters(design: Side) -> Side:
    """Every column of a table is a parameter, but for ids, remarks and a log of the runs."""
    content = design.content
    table = tabular.parameter_table(content, design.ids, {})
    columns = () if isinstance(content, Mapping) else table.coords  # Its keys are all meant.
    logged = [name for name in map(str, columns) if LOG.fullmatch(name)]
    if not isinstance(content, pd.DataFrame):
        return Side(table.drop_vars(logged), "run" if "run" in table.coords else None, logged)
    ids.check_last_row(content)
    column = ids.id_column(content, design.ids)
    first = ids.first_of_several(content)
    if column in (None, "index") and first and ids.is_count(content[first]):
        raise InputError(
            f"The column {first!r} counts the rows, so it could be run ids or a parameter. Give "
            f"parameter_options={{'run': {first!r}}} if it is ids. Otherwise add a column `run`."
        )
    return Side(table.drop_vars(logged), column, tabular.left_out(content, column) + logged)


def _with_run_dimension(dataset: xr.Dataset, run: str | None) -> xr.Dataset:
    if "run" in dataset.dims and run not in dataset.dims:
        return dataset
    run = ids.run_name(dataset.dims) if run is None else find_column(dataset.dims, run, "dimension")
    if run is None:
        raise InputError(
            f"None of the dimensions {list(dataset.dims)} is known to count runs. Name the one "
            "that does with run=, or give a file that holds the runs."
        )
    if "run" in dataset.variables and dataset["run"].dims == (run,):
        return dataset.swap_dims({run: "run"}).drop_vars({run} - {"run"}, errors="ignore")
    return dataset.rename({run: "run"})
