"""The parts of results that both the text and the plots need."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from emulant.arrays import Array
from emulant.data.geometry import is_numeric, positions
from emulant.emulation.emulator import Emulator
from emulant.errors import InputError, unknown
from emulant.experiments import HistoryMatch

Names: TypeAlias = str | Sequence[str] | None
Truth: TypeAlias = Mapping[str, float | str] | None
Posteriors: TypeAlias = xr.DataTree | xr.Dataset | dict[str, xr.DataTree]
Result: TypeAlias = Posteriors | Emulator | HistoryMatch | pd.DataFrame


def has_parts(result: object, *parts: str) -> bool:
    """Whether this is a Dataset or a DataTree with all of these variables, groups or axes."""
    if not isinstance(result, xr.Dataset | xr.DataTree):
        return False
    return all(part in result or part in result.dims for part in parts)


def require(result: object, source: str, *parts: str) -> None:
    """Refuse anything but a result of the function `source`, which is known by its `parts`."""
    if not has_parts(result, *parts):
        raise InputError(
            f"This {type(result).__name__} has no {' or '.join(parts)}. Give a result of {source}."
        )


def warnings_of(result: Result | None) -> list[str]:
    """Return the warnings that a result stores. An emulator's include those of its ensemble."""
    if result is None:
        return []
    if isinstance(result, dict):
        return [warning for case in result.values() for warning in warnings_of(case)]
    if isinstance(result, Emulator):
        return [*warnings_of(result.ensemble), *result.warnings]
    if isinstance(result, HistoryMatch):
        return warnings_of(result.result)
    return str(result.attrs.get("warnings", "")).splitlines()


def files_read(result: Result | None) -> list[str]:
    """Return the readers' line on each file of runs or observations behind a result."""
    if isinstance(result, Emulator):
        return files_read(result.ensemble)
    if isinstance(result, xr.DataTree):
        return [line for stream in streams_of(result).values() for line in files_read(stream)]
    if isinstance(result, xr.Dataset):
        return str(result.attrs.get("read", "")).splitlines()
    return []


def chosen(kind: str, names: Names, valid: Iterable[object], default: Names = None) -> list[str]:
    """Return the checked `names`, or else the `default`, or else all that are valid."""
    choices = [str(name) for name in valid]
    picked = [names] if isinstance(names, str) else list(names or default or choices)
    for name in picked:
        if name not in choices:
            raise unknown(kind, name, choices)
    return picked


def label(variable: xr.DataArray, name: object = None) -> str:
    """Return a name, by default the variable's own, with the variable's units."""
    text = str(name or variable.name or "value")
    units = str(variable.attrs.get("units", ""))
    return text if units in ("", "1", text) else f"{text} ({units})"


def as_text(coordinate: xr.DataArray) -> list[str]:
    """Return a coordinate's values as text, with dates in years."""
    if is_numeric(coordinate):
        return [f"{value:.6g}" for value in positions(coordinate)]
    return [str(value) for value in coordinate.to_numpy()]


def is_logarithmic(variable: xr.DataArray) -> bool:
    """Whether a parameter was designed, or has its prior, on a log scale."""
    return variable.attrs.get("scale") == "log" and bool((variable > 0).all())


def levels(variable: xr.DataArray) -> list[str]:
    """Return the levels of a category, or nothing for a quantity."""
    if stated := variable.attrs.get("levels"):
        return str(stated).split("\n")
    if variable.dtype.kind in "iuf":
        return []
    return [str(level) for level in np.unique(variable.astype(str))]


def codes(variable: xr.DataArray) -> Array:
    """Return the values as flat floats, and a category as the indices of its levels."""
    values = variable.to_numpy().ravel()
    if names := levels(variable):
        # A posterior holds levels that are numbers as they are, and others as indices already.
        distinct, inverse = np.unique(values, return_inverse=True)
        texts = distinct.astype(str).tolist()
        if set(texts) <= set(names):
            values = np.array([names.index(text) for text in texts])[inverse]
    return values.astype(float)


def cases_of(result: Posteriors) -> dict[str, xr.DataTree]:
    """Return the posteriors in a comparison or a dict, by label. A single one is its own case."""
    if isinstance(result, dict):
        return result
    if not (isinstance(result, xr.Dataset) and has_parts(result, "case", "draws")):
        require(result, "calibrate or sample", "posterior")
        assert isinstance(result, xr.DataTree)
        return {"posterior": result}

    # A comparison keeps few draws. Its quantiles come from all, so they go along as attributes.
    comparison = result.set_coords(["median", "lower", "upper"])
    cases = {case: xr.DataTree() for case in as_text(comparison["case"])}
    for group, key in (("posterior", "draws"), ("prior", "prior_draws")):
        for tree, table in zip(cases.values(), comparison.get(key, ()), strict=False):
            variables = {row["parameter"].item(): _as_one_chain(row) for row in table}
            tree[group] = xr.DataTree(xr.Dataset(variables))
    return cases


def _as_one_chain(row: xr.DataArray) -> xr.Variable:
    attrs = {key: value.item() for key, value in row.coords.items() if not value.ndim}
    return xr.Variable(("chain", "draw"), row.data[None], attrs)


def draws(result: xr.DataTree, parameters: Names = None) -> dict[str, xr.DataArray]:
    """Return draws over (chain, draw) by name. The default leaves out the error terms."""
    require(result, "calibrate or sample", "posterior")
    found = {str(name): values for name, values in result["posterior"].to_dataset().items()}
    if "parameter" in result["posterior"].dims:  # `sample` gives one vector, x.
        columns = enumerate(found["x"].transpose("parameter", ...))
        found = {f"x[{i}]": column.rename(f"x[{i}]") for i, column in columns}
    simulators_own = result.attrs.get("parameters", "").splitlines()
    return {name: found[name] for name in chosen("parameter", parameters, found, simulators_own)}


def prior(result: xr.DataTree, name: str) -> xr.DataArray | None:
    """Return a parameter's draws from its prior, if the result has any."""
    return result["prior"].to_dataset().get(name) if "prior" in result else None


def streams_of(result: xr.DataTree) -> dict[str, xr.Dataset]:
    """Return the fit to each stream of observations, by name."""
    if "streams" not in result:
        return {}
    return {name: stream.to_dataset() for name, stream in result["streams"].children.items()}


def most_narrowed(result: xr.DataTree, count: int) -> list[str]:
    """Return the parameters whose spread fell most from the prior's, in their own order."""
    ratios = {}
    for name, after in draws(result).items():
        before = prior(result, name)
        if before is None or levels(after):
            ratios[name] = 1.0
        else:
            scale = np.log if is_logarithmic(after) else np.asarray
            ratios[name] = float(np.std(scale(after.data)) / np.std(scale(before.data)))
    narrowest = sorted(ratios, key=ratios.__getitem__)[:count]
    return [name for name in ratios if name in narrowest]
