"""Joining outputs and parameters on run id."""

import numpy as np
import pandas as pd
import xarray as xr

from emulant.arrays import Array
from emulant.data.geometry import labels
from emulant.data.record import listed
from emulant.data.runs.lazy import Piece, assembled
from emulant.data.tables.columns import column_like
from emulant.errors import InputError

_ROUNDING = 0.01  # A simulator echoes its parameters to this share of their range, or better.


def joined(outputs: xr.Dataset, table: xr.Dataset) -> tuple[xr.Dataset, list[str]]:
    """Give runs their parameters: by id if both sides have ids, and otherwise in order."""
    echoed = set(table.coords) - {"run"}
    if "run" not in outputs.coords or "run" not in table.coords:
        if outputs.sizes["run"] != table.sizes.get("run"):
            raise InputError(
                f"There are outputs of {outputs.sizes['run']} runs and parameters of "
                f"{table.sizes.get('run', 0)}. Give one row for each run, or give both run ids. If "
                "each column of a file is a run, give transpose=True."
            )
        _check_order(outputs, table)
        return outputs.drop_vars(echoed, errors="ignore").assign_coords(table.coords), []
    ours, theirs = _comparable(labels(outputs["run"]), labels(table["run"]))
    for ids, side in ((ours, "outputs"), (theirs, "parameters")):
        if ids.has_duplicates:
            repeated = listed(ids[ids.duplicated()])
            raise InputError(
                f"The {side} repeat the run ids {repeated}. Give each run its own, or name a "
                "column that does with run=."
            )
    rows = theirs.get_indexer(ours)
    if (rows < 0).any():  # Most likely one side counts from 0 and the other from 1.
        raise InputError(
            f"The runs {listed(outputs['run'].to_numpy()[rows < 0])} have outputs but no "
            f"parameters, whose ids are {listed(table['run'].to_numpy(), 5)}. Use the same ids "
            "on both sides, and leave out the outputs that have none."
        )
    _check_order(outputs, table.isel(run=rows))
    outputs = outputs.drop_vars(echoed, errors="ignore")
    absent = np.flatnonzero(~theirs.isin(ours))
    table = table.isel(run=np.r_[rows, absent])
    outputs = _padded(outputs.drop_vars("run"), table.sizes["run"]) if absent.size else outputs
    warning = (
        f"These runs have no output: {listed(table['run'].to_numpy()[rows.size :])}. "
        "Rerun them, or go on without them."
    )
    return outputs.assign_coords(table.coords), [warning] if absent.size else []


def check_sorted(outputs: xr.Dataset, table: xr.Dataset) -> None:
    """Refuse to pair two files by position if the one that numbers its runs has shuffled them."""
    numbers = [side["run"].to_index() for side in (outputs, table) if "run" in side.coords]
    if (
        len(numbers) == 1
        and numbers[0].dtype.kind in "iuf"
        and not numbers[0].is_monotonic_increasing
    ):
        raise InputError(
            f"One file lists its runs as {listed(numbers[0], 5)}, and the other has no ids, so its "
            "rows could be in that order or sorted. Give it a column `run` too."
        )


def _check_order(outputs: xr.Dataset, table: xr.Dataset) -> None:
    """Refuse a pairing under which a column on both sides has the same values in another order."""
    scalars = [name for name, v in outputs.variables.items() if v.dims == ("run",)]
    for name in table.coords.keys() - {"run"}:
        if (own := column_like(scalars, name)) is None:
            continue
        ours, theirs = outputs[own].to_numpy(), table[name].to_numpy()
        if _agree(np.sort(ours), np.sort(theirs)) and not _agree(ours, theirs):
            raise InputError(
                f"The outputs and the parameters have the same values of {name!r} in another "
                f"order. Give both the same ids in a column `run`, or run={name!r} if this is ids."
            )


def _agree(ours: Array, theirs: Array) -> bool:
    if ours.dtype.kind not in "iuf" or theirs.dtype.kind not in "iuf":
        return labels(ours).equals(labels(theirs))
    return bool(np.allclose(ours, theirs, 0, _ROUNDING * np.ptp(theirs)))


def _comparable(ours: pd.Index, theirs: pd.Index) -> tuple[pd.Index, pd.Index]:
    """Spell ids alike where one side has run_1, run_2, ... and the other has only the numbers."""
    if ours.isin(theirs).any() or not (ours.str.isdigit().all() or theirs.str.isdigit().all()):
        return ours, theirs
    parts = [ids.str.extract(r"^(\D*)(\d+)$") for ids in (ours, theirs)]
    if any(part[0].hasnans or part[0].nunique() > 1 for part in parts):
        return ours, theirs
    return labels(parts[0][1]), labels(parts[1][1])


def _padded(outputs: xr.Dataset, runs: int) -> xr.Dataset:
    padded = outputs.drop_dims("run")
    for name, variable in outputs.variables.items():
        if "run" in variable.dims and variable.dtype.kind in "iufb":
            padded[name] = assembled([Piece(0, variable)], variable, runs)
    return padded.set_coords(padded.variables.keys() & outputs.coords.keys())
