"""Choosing an output's transform, and whether to complete the values at its bounds."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from emulant.arrays import Array, evenly
from emulant.covariance.simple import LowRank
from emulant.emulation.decomposition.principal import Decomposition, decompose, filled
from emulant.emulation.decomposition.runs import SLAB
from emulant.emulation.output import Output
from emulant.emulation.selection.bounds import censored_sides, sides
from emulant.emulation.selection.censoring import complete
from emulant.emulation.selection.scoring import CENSORED
from emulant.emulation.selection.trials import Fitter
from emulant.emulation.transforms import Bounds, Transform, resolution

MIN_GAIN = 0.1  # Box-Cox log likelihood per value, before the pilot looks at any transform.
GAIN_CELLS = 32  # So many cells are enough to estimate that.
PROMISING = 0.97  # The pilot's score over that with no transform, before one is fitted.
# A rival's held-out score over the plain fit's, before it is kept. A link slows calibration and
# sensitivity, so it must earn more where the plain fit needs none.
MARGIN, MARGIN_IF_LINKED = 0.9, 0.97
MIN_CENSORED = 0.02  # The share of values at a bound, before a completion is worth a fit.
MAX_GAP = 0.3  # From a bound to the nearest other values, over the distance to their median.
MAX_COMPLETED_RUNS = 3000  # The completion's cost grows with the cube of their number.
OFFSETS = (1e-4, 1e-3, 1e-2, 0.1, 0.3)  # From the origin to the least value, in median excesses.
ROOTS = (1 / 2, 1 / 4)  # With the identity and the log, they span the ladder of powers.
MOST_COVERAGE, LEAST_WIDTH = 0.98, 0.5  # Of 95% intervals on held-out runs; and of their width.
MIN_RESIDUALS = 1000  # Fewer cannot tell that coverage from 95%.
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
    width = found.highest - found.lowest
    side = sides(found.probe, fitter.bounds, width)
    small = found.runs.field.size <= SLAB and len(side) <= MAX_COMPLETED_RUNS
    censored = completion and small and _looks_censored(found.probe, fitter.bounds, width)
    links = [Link(each) for each in _promising(fitter, found, plain, side)] if transforms else []
    if not (links or censored):
        return plain

    @cache
    def score(link: Link) -> float:
        return fitter.score(_fit(fitter, found, plain, link, quick=True), found)

    if censored:
        likeliest = [min(links, key=score).transform] if links else []
        links += [Link(each, completes=True) for each in (plain.link, *likeliest)]
    baseline, best = fitter.score(plain, found), links[0]
    if len(links) > 1:  # Quick fits choose which one gets a full fit.
        best = min(links, key=score)
        if score(best) > baseline:
            return plain
    rival = _fit(fitter, found, plain, best, quick=False)
    ratio = fitter.score(rival, found) / baseline
    if not ratio < (MARGIN_IF_LINKED if censored else MARGIN):
        return plain
    rival = rival if best.completes else _narrowed(fitter, found, rival)
    note = f"{ratio:.2f} of the plain fit's"
    return replace(rival, choices=rival.choices | {"held-out CRPS": note})


def _narrowed(fitter: Fitter, found: Decomposition, output: Output) -> Output:
    """Narrow the intervals if nearly every held-out value lies well inside them.

    Variances are set by mean squared errors, and a transform can let a few runs dominate those.
    """
    residuals = fitter.held_out(output, found.probe_cells).standardised(found.probe)
    sizes = np.abs(residuals[np.isfinite(residuals) & (residuals != 0)])
    if sizes.size < MIN_RESIDUALS:
        return output
    factor = max(float(np.quantile(sizes, MOST_COVERAGE) / ndtri(0.975)), LEAST_WIDTH)
    if factor >= 1:
        return output
    model, (weights, variances) = output.model, output.held_out
    remainder = LowRank(factor * model.remainder.factor, factor**2 * model.remainder.noise)
    # The weights' errors keep their variances, so the same mean on smaller loadings is narrower.
    loadings, mixing = factor * model.loadings, model.mixing / factor
    model = replace(model, loadings=loadings, mixing=mixing, remainder=remainder)
    choices = output.choices | {"intervals narrowed to": f"{factor:.2f} of their width"}
    return replace(output, model=model, held_out=(weights / factor, variances), choices=choices)


def _looks_censored(values: Array, bounds: Bounds, width: float) -> bool:
    """Whether many values lie at a bound, and others come close. A jump to it is a regime."""
    side = censored_sides(values, bounds, width)
    inside = values[(side == 0) & np.isfinite(values)]
    if not inside.size or np.mean(side != 0) < MIN_CENSORED:
        return False
    distances = np.abs(inside - bounds[int(side.sum() > 0)])
    return resolution(distances) < MAX_GAP * float(np.median(distances))


def _promising(fitter: Fitter, found: Decomposition, plain: Output, side: Array) -> list[Transform]:
    """Return the root and the log that the pilot scores best, if it finds that they help."""
    transforms = _skew_transforms(found, side, fitter.bounds)
    if not transforms:
        return []
    pilot = fitter.pilot(plain, found)
    losses = {each: pilot.loss(each) for each in transforms}
    most = PROMISING * pilot.loss(plain.link)
    ranked = sorted((each for each in transforms if losses[each] < most), key=losses.__getitem__)
    roots, logs = ([each for each in ranked if bool(each.power) is root] for root in (True, False))
    return roots[:1] + logs[:1]


def _fit(fitter: Fitter, found: Decomposition, plain: Output, link: Link, quick: bool) -> Output:
    if not link.completes:
        return fitter.fit(_transformed(found, link.transform), link.transform, quick)
    natural, runs = (replace(found.runs, transform=each) for each in (None, link.transform))
    side = censored_sides(natural.columns(), fitter.bounds, found.highest - found.lowest)
    latent, variances = complete(runs.columns(), side, fitter.scaled_inputs(plain, plain.used))
    decomposed = filled(decompose(runs.holding(latent), found.weights))
    output = fitter.fit(decomposed, link.transform, quick)
    note = f"{np.mean(side[:, found.valid] != 0):.0%}, completed as latent values beyond it"
    # Held-out runs cannot show the completion's error, since they share it.
    remainder = output.model.remainder
    model = replace(output.model, remainder=replace(remainder, noise=remainder.noise + variances))
    return replace(output, model=model, choices=output.choices | {CENSORED: note})


def with_near_bounds(fitter: Fitter, found: Decomposition, plain: Output) -> Output:
    """Put the bounds in the link if they matter within the design."""
    if plain.transform or not plain.link.censored:
        return plain
    mean, sd, link = fitter.held_out(plain, found.probe_cells).regimes[0]
    near = (link.inverse(mean + k * sd) != mean + k * sd for k in (-NEAR, NEAR))
    return replace(plain, transform=link) if any(map(np.any, near)) else plain


def _skew_transforms(found: Decomposition, side: Array, bounds: Bounds) -> list[Transform]:
    """Return the transforms of the ladder, if any makes the cells much more nearly normal.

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
        least = resolution(excess)
    else:  # New runs may fall as far below the lowest as it lies below the next few.
        least = np.ptp(np.sort(np.fmin.reduce(found.probe, axis=1))[:4])
    offsets = np.unique(offsets.clip(np.nan_to_num(least)))
    origins = [float(each) for each in found.lowest - offsets if each < found.lowest]
    if not origins:
        return []

    # A root can start at a bound, where a log cannot.
    starts = [bounds[0]] if np.any(side < 0) else origins[:: len(origins) - 1 or 1]
    transforms = [Transform(start, power=p, limits=bounds) for p in ROOTS for start in starts]
    transforms += [Transform(origin, limits=bounds) for origin in origins]
    if np.isfinite(bounds).all():
        offset = resolution(np.minimum(values - bounds[0], bounds[1] - values)) * side.any()
        logit = Transform(bounds[0] - offset, bounds[1] + offset, limits=bounds)
        transforms += [logit] if logit.lower < found.lowest < found.highest < logit.upper else []
    return transforms if any(gain > MIN_GAIN for gain in _gains(transforms, values)) else []


def _gains(transforms: list[Transform], values: Array) -> Iterator[float]:
    """Yield Box and Cox's log likelihood per value, less that with no transform."""
    values = evenly(values.T, GAIN_CELLS).T
    seen = np.isfinite(values)
    weights = seen / seen.sum(0)
    values = np.where(seen, values, np.fmax.reduce(values))

    def mean(each: Array) -> Array:
        return np.asarray(np.einsum("ij,ij->j", weights, each))

    def log_sd(each: Array) -> Array:
        return np.asarray(np.log(mean((each - mean(each)) ** 2) + 1e-300) / 2)

    plain = log_sd(values)
    for transform in transforms:
        jacobian = mean(np.log(transform.slope(values)))
        yield float(np.mean(plain - log_sd(transform.forward(values)) + jacobian))
