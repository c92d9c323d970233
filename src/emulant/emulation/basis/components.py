"""Gaussian processes for an output's components: which share one, and where the signal ends."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from emulant.arrays import Array
from emulant.emulation.basis.remainder import remainder_scale
from emulant.gp.cokriging import find_resolutions, with_resolutions
from emulant.gp.fitting import ExactFit, fit_exact, fit_shared
from emulant.gp.held_out import Fit
from emulant.gp.hyperpriors import Structure
from emulant.gp.noise import with_stated_noise
from emulant.gp.process import GaussianProcess
from emulant.gp.rivals import best_rivals
from emulant.gp.sites import Sites
from emulant.gp.smoother import Smoother

MIN_SKILL = 0.02  # The fall in held-out absolute error that makes a group worth predicting.
NEGLIGIBLE = 0.01  # Variance below this share of the error is left to the remainder.

# The components that choose the kernel together: most of the variance, and nothing that is faint.
LEADING_SHARE, LEADING_COUNTS, LEAST_LEADING = 0.99, (3, 7), 1e-4


@dataclass(frozen=True)
class Settings(Structure):
    """What the user has fixed. The runs choose `kernel` and `components` where those are None.

    A `quick` fit tries no rivals to the plain process.
    """

    components: int | None = None
    quick: bool = False


def fit_groups(
    inputs: Array,
    scores: Array,
    shares: Array,
    settings: Settings,
    most: int,
    stated: Array | None = None,
) -> list[ExactFit]:
    """Fit the leading components in groups of 1, 2, 4, ..., given their `shares` of the variance,
    and any `stated` error variances of their scores.

    Unless their number is fixed, stop where held-out runs show no skill or the rest is negligible.
    The first component's error does not count towards that: it may be the error of a large level,
    which cancels in the changes that the later components describe.
    """
    count = settings.components and min(settings.components, len(inputs) - 2)
    scores = scores[:, : count or most]
    if not scores.size:
        return []
    leading = np.clip(1 + np.searchsorted(shares.cumsum(), LEADING_SHARE), *LEADING_COUNTS)
    shared = scores[:, : np.sum(shares[:leading] > LEAST_LEADING)]
    hyper, prior = fit_shared(Sites.of(inputs, shared), settings)
    centred = prior.centred_on(hyper)
    groups: list[ExactFit] = []
    first, error = 0, 0.0
    while first < scores.shape[1] and (count or shares[first:].sum() > NEGLIGIBLE * error):
        columns = slice(first, min(2 * first + 1, scores.shape[1]))
        members, own, first = scores[:, columns].copy(), shares[columns], columns.stop
        start = GaussianProcess(hyper, inputs, members)
        if shared.shape[1] == 1 and not groups:  # Priors centred on its own fit count it twice.
            group = fit_exact(start, prior)
        else:
            group = fit_exact(start, centred, restarts=True)
        group = with_stated_noise(group, None if stated is None else stated[:, columns])
        skill = 1 - np.abs(group.errors).mean(0) / np.abs(members).mean(0)
        if groups and not count and np.average(skill.clip(0), weights=own**0.5) < MIN_SKILL:
            break
        if groups:
            error += (group.errors**2).mean(0) @ own
        groups.append(group)
        hyper = group.process.hyper
        hyper = replace(hyper, nugget=max(2 * hyper.nugget, 1e-7))  # Later components are noisier.
    return groups


def improved(
    groups: list[ExactFit],
    scores: Array,
    shares: Array,
    settings: Settings,
    parameters: Sequence[Array],
    stated: Array | None,
) -> tuple[list[Fit], Smoother | None]:
    """Return the best rival to each group's process, and any varying scale of the remainder.

    `parameters` has the columns of the unit box that belong to each parameter. Several resolutions
    are tried even in a quick fit, since they change the errors too much to leave until later.
    """
    if not groups:
        return [], None
    leading, best = groups[0].process, list[Fit](groups)
    ends, scale = np.cumsum([group.errors.shape[1] for group in groups]), None
    if not settings.quick:
        *own, rest = np.split(shares, ends)
        errors = [(each.errors**2).mean(0) @ part for each, part in zip(groups, own, strict=True)]
        *importances, unpredicted = np.array([*errors, rest.sum()]) / (sum(errors) + rest.sum())
        discarded = scores[:, ends[-1] :]
        scale = remainder_scale(leading.inputs, discarded, rest, unpredicted, leading.hyper.ranges)
        best = best_rivals(groups, importances, settings, uneven=scale is not None)
    if resolutions := find_resolutions(leading.inputs, parameters):
        known = [None] * len(ends) if stated is None else np.split(stated, ends, axis=1)[:-1]
        pairs = zip(best, known, strict=True)
        best = [with_resolutions(fit, resolutions, settings, each) for fit, each in pairs]
    return best, scale
