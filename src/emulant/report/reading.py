"""The parts of results that both the text and the plots need."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.data.geometry import is_numeric, positions
from emulant.errors import InputError, unknown

Names: TypeAlias = str | Sequence[str] | None
Truth: TypeAlias = Mapping[str, Any] | None


def is_result(result: Any, *parts: str) -> bool:
    """Whether this is a Dataset or a DataTree with all of these variables, groups or axes."""
    labelled = isinstance(result, xr.Dataset | xr.DataTree)
    return labelled and all(part in result or part in result.dims for part in parts)


def is_emulator(result: Any) -> bool:
    return hasattr(result, "space") and not is_result(result)  # A Dataset may have such an axis.


def require(result: Any, source: str, *parts: str) -> None:
    if not is_result(result, *parts):
        raise InputError(
            f"This {type(result).__name__} has no {' or '.join(parts)}. Give a result of {source}."
        )


def doubts_of(result: Any) -> list[str]:
    """Return the warnings that a result stores. An emulator's include those of its ensemble."""
    if isinstance(result, dict):
        return [doubt for part in result.values() for doubt in doubts_of(part)]
    if is_emulator(result):
        return [*doubts_of(result.ensemble), *result.warnings]
    return [] if result is None else str(result.attrs.get("warnings", "")).splitlines()


def chosen(kind: str, names: Names, valid: Iterable[Any], default: Any = None) -> list[str]:
    """Return the checked `names`, or else the `default`, or else all that are valid."""
    valid = list(map(str, valid))
    picked = [names] if isinstance(names, str) else list(names or default or valid)
    for name in picked:
        if name not in valid:
            raise unknown(kind, name, valid)
    return picked


def label(variable: xr.DataArray, name: Any = None) -> str:
    """Return a name with the variable's units."""
    name, units = str(name or variable.name or "value"), str(variable.attrs.get("units", ""))
    return name if units in ("", "1", name) else f"{name} ({units})"


def ticks(coordinate: xr.DataArray) -> list[str]:
    """Return a coordinate's values as text, with dates in years."""
    if is_numeric(coordinate):
        return [f"{value:.6g}" for value in positions(coordinate)]
    return [str(value) for value in coordinate.to_numpy()]


def levels(variable: xr.DataArray) -> list[str]:
    """Return the levels of a category, or nothing for a quantity."""
    if stated := variable.attrs.get("levels"):
        return str(stated).split("\n")
    return [] if variable.dtype.kind in "iuf" else np.unique(variable.astype(str)).tolist()


def codes(variable: xr.DataArray) -> Array:
    """Return the values as flat floats, and a category as the indices of its levels."""
    values, names = variable.to_numpy().ravel(), levels(variable)
    if names:  # A posterior holds levels that are numbers as they are, and others as indices.
        found, inverse = np.unique(values, return_inverse=True)
        if set(texts := found.astype(str).tolist()) <= set(names):
            values = np.array([names.index(text) for text in texts])[inverse]
    return values.astype(float)


def cases_of(result: Any) -> dict[str, Any]:
    """Return the posteriors in a comparison or a dict, by label. A single one is its own case."""
    if not is_result(result, "case", "draws"):
        return result if isinstance(result, dict) else {"posterior": result}
    cases = {case: xr.DataTree() for case in ticks(result["case"])}
    result = result.set_coords(["median", "lower", "upper"])  # Surer than the few draws kept.
    for group, key in (("posterior", "draws"), ("prior", "prior_draws")):
        for tree, table in zip(cases.values(), result.get(key, ()), strict=False):
            tree[group] = xr.DataTree(xr.Dataset(dict(map(_column, table))))
    return cases


def _column(row: xr.DataArray) -> tuple[str, Any]:
    attrs = {key: value.item() for key, value in row.coords.items() if not value.ndim}
    return row["parameter"].item(), (("chain", "draw"), row.data[None], attrs)


def draws(result: Any, parameters: Names = None) -> dict[str, xr.DataArray]:
    """Return draws over (chain, draw) by name. The default leaves out the error terms."""
    require(result, "calibrate or sample", "posterior")
    found = {str(name): values for name, values in result["posterior"].to_dataset().items()}
    if "parameter" in result["posterior"].dims:
        columns = enumerate(found["x"].transpose("parameter", ...))
        found = {f"x[{i}]": column.rename(f"x[{i}]") for i, column in columns}
    own = result.attrs.get("parameters", "").splitlines()
    return {name: found[name] for name in chosen("parameter", parameters, found, own)}


def prior(result: Any, name: str) -> xr.DataArray | None:
    """Return a parameter's draws from its prior, if the result has any."""
    return result["prior"][name] if "prior" in result else None


def leading(result: Any, count: int) -> list[str]:
    """Return the parameters whose spread has narrowed most, in their own order."""
    ratios = {}
    for name, values in draws(result).items():
        before = None if levels(values) else prior(result, name)
        ratios[name] = 1.0 if before is None else float(np.std(values.data) / np.std(before.data))
    narrowest = sorted(ratios, key=ratios.__getitem__)[:count]
    return [name for name in ratios if name in narrowest]
