"""Gaussian processes for an output's components: which share one, and where the signal ends."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from emulant.arrays import Array, evenly
from emulant.gp.grids import gridded
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.kernels import KERNELS
from emulant.gp.search import Belief, Optimum, maximise

MIN_SKILL = 0.02  # The fall in held-out absolute error that makes a group worth predicting.
NEGLIGIBLE = 0.01  # Variance below this share of the error is left to the remainder.
TOLERANCE = 0.5  # Log posterior per component.
SEARCH_RUNS = 1000  # The search sees at most this many runs. Predictions use all.

TRENDS = ("constant", "linear", "quadratic")


@dataclass(frozen=True)
class Settings:
    """What the user has fixed. The runs choose `kernel` and `components` where those are None."""

    kernel: str | None = None
    warp: bool = True
    trend: str = "linear"
    tilt: bool = True
    components: int | None = None
    quick: bool = False


class ComponentGroup(NamedTuple):
    """Components that share hyperparameters, with their held-out errors and variances."""

    hyper: Hyperparameters
    scores: Array
    errors: Array
    variances: Array


def fit_groups(
    inputs: Array, scores: Array, shares: Array, settings: Settings, most: int
) -> list[ComponentGroup]:
    """Fit the leading components in groups of 1, 2, 4, ..., given their `shares` of the variance.

    Unless their number is fixed, stop where held-out runs show no skill or the rest is negligible.
    The first component's error does not count towards that: it may be the error of a large level,
    which cancels in the changes that the later components describe.
    """
    count = settings.components and min(settings.components, len(inputs) - 2)
    scores = scores[:, : count or most]
    if not scores.size:
        return []
    leading = np.clip(1 + np.searchsorted(shares.cumsum(), 0.99), 3, 7)
    hyper, belief = _shared_fit(inputs, scores[:, : np.sum(shares[:leading] > 1e-4)], settings)
    groups: list[ComponentGroup] = []
    first, error = 0, 0.0
    while first < scores.shape[1] and (count or shares[first:].sum() > NEGLIGIBLE * error):
        members = scores[:, first : 2 * first + 1]
        if groups:
            hyper = replace(hyper, nugget=max(2 * hyper.nugget, 1e-7))
        group = _fit_group(hyper, inputs, members, belief)
        own = shares[first : (first := first + members.shape[1])]
        skill = 1 - np.abs(group.errors).mean(0) / np.abs(members).mean(0)
        if groups and not count and np.average(skill.clip(0), weights=own**0.5) < MIN_SKILL:
            break
        if groups:
            error += (group.errors**2).mean(0) @ own
        groups.append(group)
        hyper = group.hyper
    return groups


def _fit_group(
    start: Hyperparameters, inputs: Array, scores: Array, belief: Belief
) -> ComponentGroup:
    optimum = _search(start, inputs, scores, belief, TOLERANCE)
    if len(inputs) > SEARCH_RUNS:
        optimum = maximise(optimum.hyper, inputs, scores, belief, steps=0)
    return ComponentGroup(optimum.hyper, scores, *optimum.leave_one_out())


def _search(
    start: Hyperparameters, inputs: Array, scores: Array, belief: Belief, tolerance: float
) -> Optimum:
    rows = _search_rows(inputs)
    return maximise(start, inputs[rows], scores[rows], belief, tolerance * scores.shape[1])


def _search_rows(inputs: Array) -> Array | slice:
    """Choose runs by their inputs alone, so that their order does not matter."""
    if len(inputs) <= SEARCH_RUNS:
        return slice(None)
    return evenly(np.lexsort(inputs.T), SEARCH_RUNS)


def _shared_fit(inputs: Array, scores: Array, settings: Settings) -> tuple[Hyperparameters, Belief]:
    """Fit the leading components together. Return that fit, and priors that centre on it.

    A first pass with fixed warps and no tilt finds the inputs that matter, and only those may then
    tilt: with few runs, a tilt in every input would fit chance.
    """
    d, kernel = inputs.shape[1], settings.kernel or "matern52"
    start = Hyperparameters.stationary(
        kernel, np.full(d, 0.6 * np.sqrt(d) * KERNELS[kernel].relative_range), 1e-3
    )
    start = replace(
        start, trend=np.array([1, 0.05, 0.02]) * (np.arange(3) <= TRENDS.index(settings.trend))
    )
    plain, evening = (
        _belief(replace(settings, warp=False), inputs, np.zeros(d), np.zeros(d)),
        _evening_warps(inputs),
    )
    starts = [start, *[replace(start, warp=evening)] * bool(settings.warp and evening.any())]
    passes = [_search(each, inputs, scores, plain, 4 * TOLERANCE) for each in starts]
    start = max(passes, key=lambda optimum: optimum.value).hyper
    belief = _belief(
        settings, inputs, start.warp, 1 / start.ranges / np.linalg.norm(1 / start.ranges)
    )
    best = _search(start, inputs, scores, belief, 2 * TOLERANCE)
    for kernel in () if settings.kernel else ("gaussian", "matern32"):
        other = replace(
            best.hyper, kernel=kernel, ranges=best.hyper.ranges * KERNELS[kernel].relative_range
        )
        if (rival := _search(other, inputs, scores, belief, 2 * TOLERANCE)).value > best.value:
            best = rival
            break
    mean, sd = belief.mean.copy(), belief.sd.copy()
    mean[:-3] += 0.9 * (best.hyper.vector() - mean)[:-3]
    sd[:d] = 0.8
    return best.hyper, replace(belief, mean=mean, sd=sd)


def _evening_warps(inputs: Array) -> Array:
    """Return the warp that spreads each input evenly, where the runs crowd at one end.

    For a design that is uniform in an input's logarithm, that warp is the logarithm.
    """
    warps, levels = np.arange(-29.5, 30), np.linspace(0.1, 0.9, 9)
    deciles = np.sort(inputs, axis=0)[np.rint(levels * (len(inputs) - 1)).astype(int)]
    warped = np.log1p(np.expm1(warps) * deciles[..., None]) / warps
    best = warps[((warped - levels[:, None, None]) ** 2).sum(0).argmin(1)]
    return np.asarray(best * ((np.abs(best) > 4) & np.diff(deciles, axis=0).all(0)))


def _belief(settings: Settings, inputs: Array, warp: Array, relevance: Array) -> Belief:
    """Priors that shrink towards long ranges, no warp, no tilt and a weak trend."""
    d = len(relevance)
    rows = [  # mean, sd, lower, upper
        (np.log(d) / 2, 2.5, -4, 6),  # log range
        (0, 1.0 * settings.warp, -30, 30),  # warp
        (0, 0.5 * settings.tilt, -5, 5),  # tilt
        (-5, 4, np.log(1e-9), 5),  # log nugget
        (-3, 2 * (settings.trend != "constant"), -12, 8),  # log variance of the linear trend
        (-4, 2 * (settings.trend == "quadratic"), -12, 8),  # and of the quadratic
    ]
    belief = Belief(*np.repeat(rows, [d, d, d, 1, 1, 1], axis=0).T)
    belief.mean[d : 2 * d] = warp
    belief.sd[d : 2 * d] *= 1 + np.abs(warp) / 2
    belief.sd[2 * d : 3 * d] *= relevance
    for column, values in gridded(inputs):
        # Shorter ranges fit the levels just as well, and say nothing of what lies between.
        if len(values) > 2:
            belief.lower[column] = np.log(1.5 / (len(values) - 1))
            belief.sd[d + column] *= min(1, (len(values) - 2) / 6)
    return belief
