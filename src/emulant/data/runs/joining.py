"""Joining outputs and parameters on run id."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from emulant.data.geometry import labels
from emulant.data.runs.lazy import Piece, assembled
from emulant.errors import InputError


def joined(outputs: xr.Dataset, table: xr.Dataset) -> tuple[xr.Dataset, list[str]]:
    """Give runs their parameters: by id if both sides have ids, and otherwise in order."""
    outputs = outputs.drop_vars(set(table.coords) - {"run"}, errors="ignore")
    if "run" not in outputs.coords or "run" not in table.coords:
        if outputs.sizes["run"] != table.sizes.get("run"):
            raise InputError(
                f"There are outputs of {outputs.sizes['run']} runs and parameters of "
                f"{table.sizes.get('run', 0)}. Give one row for each run, or give both run ids."
            )
        return outputs.assign_coords(table.coords), []
    ours, theirs = labels(outputs["run"]), labels(table["run"])
    for ids, side in ((ours, "outputs"), (theirs, "parameters")):
        if ids.has_duplicates:
            repeated = listed(ids[ids.duplicated()])
            raise InputError(f"The {side} repeat the run ids {repeated}. Give each run its own.")
    rows = theirs.get_indexer(ours)
    if (rows < 0).any():  # Most likely one side counts from 0 and the other from 1.
        raise InputError(
            f"The runs {listed(outputs['run'].to_numpy()[rows < 0])} have outputs but no "
            f"parameters, whose ids are {listed(table['run'].to_numpy(), 5)}. Use the same ids "
            "on both sides, and leave out the outputs that have none."
        )
    absent = np.flatnonzero(~theirs.isin(ours))
    table = table.isel(run=np.r_[rows, absent])
    outputs = _padded(outputs.drop_vars("run"), table.sizes["run"]) if absent.size else outputs
    doubt = (
        f"These runs have no output: {listed(table['run'].to_numpy()[rows.size :])}. "
        "Rerun them, or go on without them."
    )
    return outputs.assign_coords(table.coords), [doubt] if absent.size else []


def listed(ids: Iterable[object], most: int = 50) -> str:
    """Spell out run ids, or the first of very many."""
    names = list(map(str, ids))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _padded(outputs: xr.Dataset, runs: int) -> xr.Dataset:
    padded = outputs.drop_dims("run")
    for name, variable in outputs.variables.items():
        if "run" in variable.dims and variable.dtype.kind in "iufb":
            padded[name] = assembled([Piece(0, variable.transpose("run", ...))], variable, runs)
    return padded.set_coords(padded.variables.keys() & outputs.coords.keys())
