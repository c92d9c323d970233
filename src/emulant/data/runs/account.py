"""What was read of an ensemble, in a line for each file."""

import numpy as np
import xarray as xr

from emulant.data import record
from emulant.data.missing import as_missing
from emulant.data.runs.markers import is_small
from emulant.data.runs.parameters import output_names, parameter_names
from emulant.data.runs.sides import Side


def account(
    ensemble: xr.Dataset,
    sources: tuple[object, object],
    outputs: Side,
    design: Side | None,
    count: bool,
) -> str:
    """Return a line for the outputs' file, and one for the parameters' if they have their own.

    With `count`, the small outputs are read to count their missing values.
    """
    used = {*parameter_names(ensemble), *output_names(ensemble)}

    def described(name: str) -> str:
        sizes = [
            f"{n:,} {dim}" for dim, n in ensemble.variables[name].sizes.items() if dim != "run"
        ]
        return f"{name} ({' x '.join(sizes)})" if sizes else name

    def left_out(side: Side) -> list[str]:
        per_run = (str(k) for k, v in side.content.variables.items() if "run" in v.dims)
        return side.left_out + [name for name in per_run if name not in (*used, "run")]

    parts = {
        "ids": [outputs.ids] if outputs.ids else [],
        "parameters": [] if design else parameter_names(ensemble),
        "outputs": list(map(described, output_names(ensemble))),
        "missing": _missing(ensemble) if count else [],
        "left out": left_out(outputs),
    }
    first = record.line(sources[0], record.counted(outputs.content.sizes["run"], "run"), parts)
    if design is None:
        return first
    by_id = "run" in outputs.content.coords and "run" in design.content.coords
    pairing = f"joined on {design.ids}" if by_id else "paired by position"
    summary = f"{record.counted(design.content.sizes['run'], 'run')}, {pairing}"
    parts = {"parameters": parameter_names(ensemble), "left out": left_out(design)}
    return f"{first}\n{record.line(sources[1], summary, parts)}"


def _missing(ensemble: xr.Dataset) -> list[str]:
    small = (name for name in output_names(ensemble) if is_small(ensemble.variables[name]))
    counts = {name: np.isnan(as_missing(ensemble.variables[name].values)).sum() for name in small}
    return [f"{record.counted(n, 'value')} of {name}" for name, n in counts.items() if n]
