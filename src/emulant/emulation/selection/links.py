"""Choosing an output's transform, and whether to complete the values at its bounds."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emulant.arrays import Array
from emulant.emulation.decomposition.principal import Decomposition, decompose, filled
from emulant.emulation.decomposition.runs import SLAB
from emulant.emulation.emulator import Output
from emulant.emulation.selection.bounds import sides
from emulant.emulation.selection.censoring import complete
from emulant.emulation.selection.trials import Fitter
from emulant.emulation.transforms import Bounds, Transform, resolution

MIN_GAIN = 0.15  # Box-Cox log likelihood per value, before a transform is worth a fit.
MARGIN = 0.9  # A rival's held-out score over the plain fit's, before it is kept.
COMPLETION_OPTIMISM = 1.15  # A left-out run helped to complete the others, and so scores too well.
MIN_CENSORED = 0.02  # The share of values at a bound, before a completion is worth a fit.
MAX_COMPLETED_RUNS = 3000  # The completion's cost grows with the cube of their number.
OFFSETS = (1e-4, 1e-3, 1e-2, 0.1, 0.3)  # From the origin to the least value, in median excesses.
NEAR = 3.0  # Held-out standard deviations. A bound further from all predictions is not in the link.


class Link(NamedTuple):
    """A transform, and whether the values at its bounds are completed."""

    transform: Transform
    completes: bool = False


def _transformed(found: Decomposition, transform: Transform) -> Decomposition:
    """Decompose the same runs after a transform."""
    return filled(decompose(replace(found.runs, transform=transform), found.weights))


def best_link(
    fitter: Fitter, found: Decomposition, plain: Output, transforms: bool, completion: bool
) -> Output:
    """Return `plain`, or a better fit among other `transforms` or with a `completion`."""
    if not plain.model.blocks or not found.probe.size:
        return plain
    side = sides(found.probe, fitter.bounds, found.highest - found.lowest)
    small = found.runs.field.size <= SLAB and len(side) <= MAX_COMPLETED_RUNS
    censored = completion and small and np.mean(side != 0) > MIN_CENSORED and np.any(side == 0)
    powers = _skew_transforms(found, side, fitter.bounds) if transforms else []
    if not (censored or powers):
        return plain
    scores: dict[Link, float] = {}

    def better(link: Link) -> bool:
        rival = _fit(fitter, found, plain, link, quick=True)
        scores[link] = fitter.score(rival, found) * (COMPLETION_OPTIMISM if link.completes else 1)
        return scores[link] < baseline

    baseline = fitter.score(plain, found)
    completes = bool(censored) and better(Link(plain.link, True))
    # The root and the log bracket the other powers, which are tried only if either helps.
    helps = [better(Link(each, completes)) for each in powers[:2]]
    for each in powers[2:] if any(helps) else ():
        better(Link(each, completes))
    best = min(scores, key=scores.__getitem__)
    if censored and best.transform != plain.link:
        better(Link(best.transform, not completes))
        best = min(scores, key=scores.__getitem__)
    if scores[best] < baseline:
        rival = _fit(fitter, found, plain, best, quick=False)
        optimism = COMPLETION_OPTIMISM if best.completes else 1
        if (ratio := optimism * fitter.score(rival, found) / baseline) < MARGIN:
            note = f"{ratio / optimism:.2f} of the plain fit's"
            return replace(rival, choices=rival.choices | {"held-out CRPS": note})
    return plain


def _fit(fitter: Fitter, found: Decomposition, plain: Output, link: Link, quick: bool) -> Output:
    if not link.completes:
        return fitter.fit(_transformed(found, link.transform), link.transform, quick)
    side = sides(
        replace(found.runs, transform=None).columns(), fitter.bounds, found.highest - found.lowest
    )
    runs = replace(found.runs, transform=link.transform)
    latent = complete(runs.columns(), side, fitter.scaled_inputs(plain, plain.used))
    output = fitter.fit(
        filled(decompose(runs.holding(latent), found.weights)), link.transform, quick
    )
    note = f"{np.mean(side[:, found.valid] != 0):.0%}, completed as latent values beyond it"
    return replace(output, choices=output.choices | {"values at a bound": note})


def with_near_bounds(fitter: Fitter, found: Decomposition, plain: Output) -> Output:
    """Put the bounds in the link if they matter within the design."""
    if plain.transform or not plain.link.censored:
        return plain
    mean, sd, link = fitter.held_out(plain, found.probe_cells).regimes[0]
    near = (link.inverse(mean + k * sd) != mean + k * sd for k in (-NEAR, NEAR))
    return replace(plain, transform=link) if any(map(np.any, near)) else plain


def _skew_transforms(found: Decomposition, side: Array, bounds: Bounds) -> list[Transform]:
    """Return the transforms that make the cells much more nearly normal, the likeliest first.

    Their origins come from the runs, so the choice does not depend on the output's offset.
    """
    values = np.where(side, np.nan, found.probe)
    values = values[:, np.isfinite(values).sum(0) >= min(5, len(values))]
    values = values[:, np.fmax.reduce(values) > np.fmin.reduce(values)]
    if not values.size:
        return []
    excess = values - found.lowest
    offsets = np.nanmedian(excess) * np.array(OFFSETS)
    if np.any(side < 0):  # A log would else put the values at the bound far from all the others.
        offsets = np.unique(offsets.clip(resolution(excess)))
    origins = [float(each) for each in found.lowest - offsets if each < found.lowest]
    if not origins:
        return []

    def best(power: float) -> Transform:
        exact = power and np.any(side < 0)
        starts = [bounds[0]] if exact else origins
        rivals = (Transform(start, power=power, limits=bounds) for start in starts)
        return max(rivals, key=lambda each: _gain(each, values))

    transforms = [best(0.5), best(0.0)]
    if max(_gain(each, values) for each in transforms) < MIN_GAIN:
        transforms = []
    else:
        transforms.append(best(0.25))
    if np.isfinite(bounds).all():
        offset = resolution(np.minimum(values - bounds[0], bounds[1] - values)) * side.any()
        logit = Transform(bounds[0] - offset, bounds[1] + offset, limits=bounds)
        inside = logit.lower < found.lowest and found.highest < logit.upper
        transforms[:0] = [logit] if inside and _gain(logit, values) > MIN_GAIN else []
    return transforms


def _gain(transform: Transform, values: Array) -> float:
    """Return Box and Cox's log likelihood per value, less that with no transform."""
    spreads = np.nanstd(values, axis=0) / (np.nanstd(transform.forward(values), axis=0) + 1e-300)
    return float(np.mean(np.log(spreads) + np.nanmean(np.log(transform.slope(values)), axis=0)))
