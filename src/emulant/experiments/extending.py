"""Add new runs to an ensemble."""

import numpy as np
import xarray as xr

from emulant.data.ensemble import output_names, parameter_names
from emulant.errors import InputError, unknown
from emulant.experiments.tables import new_ids, stacked


def extended(old: xr.Dataset, new: xr.Dataset, outputs: list[str]) -> xr.Dataset:
    """Return these outputs of the old runs and the new. New ids that are taken are replaced."""
    if set(parameter_names(new)) != set(parameter_names(old)):
        raise InputError(
            f"The new runs have the parameters {parameter_names(new)}, and the ensemble has "
            f"{parameter_names(old)}. Give them the same ones."
        )
    for name in outputs:
        if name not in output_names(new):
            raise unknown("output of the new runs called", name, output_names(new))
        if not _same_grid(old[name], new[name]):
            raise InputError(
                f"The new runs have {name} over {dict(new[name].sizes)}, on another grid than the "
                f"ensemble's {dict(old[name].sizes)}. Have the simulator label it in the same way."
            )
    ids = old["run"].to_numpy()
    if new["run"].dtype.kind != ids.dtype.kind or np.isin(new["run"], ids).any():
        new = new.assign_coords(run=new_ids(ids, new.sizes["run"]))
    others = {*output_names(old), "run_status"} - set(outputs)
    return stacked(old.drop_vars(others, errors="ignore").assign_coords(run=ids), new[outputs])


def _same_grid(old: xr.DataArray, new: xr.DataArray) -> bool:
    shared = (old.indexes.keys() & new.indexes.keys()) - {"run"}
    same_labels = all(old.indexes[axis].equals(new.indexes[axis]) for axis in shared)
    return same_labels and {**new.sizes, "run": 0} == {**old.sizes, "run": 0}
