"""The transform, bounds and errors that the user or the file states, checked against the runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.data.missing import as_missing
from emulant.emulation.decomposition.principal import Decomposition
from emulant.emulation.decomposition.runs import Runs
from emulant.emulation.transforms import UNBOUNDED, Bounds, Transform, resolution, snapped
from emulant.errors import InputError, unknown

TransformOption: TypeAlias = str | Sequence[float] | None
BoundsOption: TypeAlias = str | Sequence[float | None] | None

TRANSFORMS = {
    "auto": None,
    "none": None,
    "log": Transform(),
    "logit": Transform(0.0, 1.0),
    "sqrt": Transform(power=1 / 2),
    "cbrt": Transform(power=1 / 3),
    "fourth_root": Transform(power=1 / 4),
}


def for_output(options: Mapping[str, Any], key: str, name: str) -> Any:
    """Return an option that may be given for each output apart."""
    stated = options.get(key, "auto")
    return stated.get(name, "auto") if isinstance(stated, Mapping) else stated


def stated_transform(option: TransformOption | Transform, runs: Runs) -> Transform | None:
    """Return the user's transform. A log or a logit moves its origin off an end that runs touch."""
    if isinstance(option, Transform):  # An earlier fit to the same runs has settled it.
        return option
    transform = _named(option)
    if transform is None:
        return None
    lower, upper = transform.bounds
    lowest, negated, offset = runs.map(partial(_extent, transform.bounds), combine=_least)
    if lowest < lower or -negated > upper:
        raise InputError(
            f"{runs.name} reaches {lowest if lowest < lower else -negated:g}, but its transform "
            f"({transform}) needs values within its bounds. Widen them, or use transform=None."
        )
    if transform.power or (lowest > lower and -negated < upper):
        return transform
    offset = float(offset) if np.isfinite(offset) else 1.0
    return replace(transform, lower=lower - offset, upper=upper + offset, limits=(lower, upper))


def stated_bounds(
    option: BoundsOption, attrs: Mapping[str, Any], found: Decomposition
) -> tuple[Bounds, dict[str, str]]:
    """Return the bounds of the option, the attributes and the transform, and any note on them."""
    bounds, notes = _pair(option), {}
    if (beyond := _violation(found, bounds)) is not None:
        raise InputError(
            f"{found.runs.name} reaches {beyond:g}, beyond its bounds of {bounds[0]:g} to "
            f"{bounds[1]:g}. Widen them, or mark such values as missing."
        )
    if option == "auto":
        low, high = attrs.get("valid_range", UNBOUNDED)
        bounds = float(attrs.get("valid_min", low)), float(attrs.get("valid_max", high))
        if (beyond := _violation(found, bounds)) is not None:
            bounds, notes = UNBOUNDED, {"valid range": f"ignored, since the runs reach {beyond:g}"}
    low, high = found.runs.transform.limits if found.runs.transform else UNBOUNDED
    return (max(bounds[0], low), min(bounds[1], high)), notes


def stated_errors(ensemble: xr.Dataset, name: str, variable: str | None) -> Array | None:
    """Return an output's standard errors (runs, 1 or cells). A missing one is a typical one."""
    if variable is None:
        return None
    output, errors = ensemble.variables[name], ensemble.variables[variable]
    if not set(errors.dims) <= set(output.dims):
        raise InputError(
            f"The errors {variable} lie along {errors.dims}, and {name} along {output.dims}. Give "
            "an error for each run, or for each of its values."
        )
    shaped = (
        errors
        if errors.dims == ("run",)
        else ensemble[variable].broadcast_like(ensemble[name]).transpose(*output.dims)
    )
    values = as_missing(shaped.to_numpy()).reshape(len(output), -1).astype(float)
    if np.any(values < 0) or np.isnan(values).all():
        raise InputError(f"{variable} is negative or empty. Give standard errors of zero or more.")
    return np.where(np.isnan(values), np.nanmedian(values), values)


def _named(option: TransformOption) -> Transform | None:
    match option:
        case None:
            return None
        case [Real(), Real()] if -np.inf < float(option[0]) < float(option[1]):
            return Transform(float(option[0]), float(option[1]))
    if str(option) not in TRANSFORMS:
        raise unknown("transform", str(option), TRANSFORMS)
    return TRANSFORMS[str(option)]


def _pair(option: BoundsOption) -> Bounds:
    match option:
        case None | "auto":
            return UNBOUNDED
        case [Real() | None as low, Real() | None as high]:
            bounds = -np.inf if low is None else float(low), np.inf if high is None else float(high)
            if bounds[0] < bounds[1]:
                return bounds
    raise InputError(
        f"bounds is {option!r}. Give 'auto', None, or a lower and a higher bound, such as (0, 1) "
        "or (0, None)."
    )


def _violation(found: Decomposition, bounds: Bounds) -> float | None:
    """Return a value of the runs that lies beyond the bounds, if there is one."""
    lowest, highest = snapped(np.array([found.lowest, found.highest]), bounds).tolist()
    return float(lowest) if lowest < bounds[0] else float(highest) if highest > bounds[1] else None


def _extent(bounds: Bounds, values: Array) -> Array:
    """Return the least value, the greatest negated, and the resolution near the bounds."""
    values = values[np.isfinite(values)]
    ends = values.min(initial=np.inf), -values.max(initial=-np.inf)
    touches = ends[0] == bounds[0] or -ends[1] == bounds[1]
    room = np.minimum(values - bounds[0], bounds[1] - values) if touches else values[:0]
    return np.array([*ends, resolution(room)])


def _least(pieces: Iterator[Array]) -> Array:
    return np.asarray(np.min(list(pieces), axis=0))
