"""Finding a parameter that sets the resolution, and fitting one resolution after another."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emulant.arrays import Array
from emulant.gp.base import Process
from emulant.gp.fitting import ExactFit, fit_exact, fit_shared
from emulant.gp.grids import MAX_LEVELS, value_counts
from emulant.gp.held_out import Fit, widening
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.hyperpriors import Hyperprior, Structure
from emulant.gp.likelihood import MAX_LEVERAGE, Likelihood
from emulant.gp.local import LocalVariance
from emulant.gp.noise import with_stated_noise
from emulant.gp.process import GaussianProcess
from emulant.gp.resolutions import MultiResolution, Resolutions
from emulant.gp.rivals import best_rivals
from emulant.gp.sites import Sites, distinct
from emulant.gp.smoother import Smoother

MAX_RESOLUTIONS = 4
MIN_SITES = 3  # At each resolution.
MIN_IMBALANCE = 2.5  # The ratio of the most sites at one resolution to the fewest.
FREE_CONSTANT = 1e4  # So large a variance leaves the constant of a difference to the runs.
START_NUGGET = 1e-4  # A difference holds the coarser emulator's error too.
RATIO_ROUNDS = 3


class Ratio(NamedTuple):
    """An estimate of ρ, and each run's leverage on it, which a held-out error must allow for."""

    value: float
    variance: float
    leverages: Array


def find_resolutions(inputs: Array, parameters: Sequence[Array]) -> Resolutions | None:
    """Return the parameter, given by its columns, whose few values were run most unequally often.

    Some other input must take many values, or else the design is only an unbalanced grid.
    """
    sites, found, most = inputs[distinct(inputs)[0]], None, MIN_IMBALANCE
    varied = value_counts(sites) > MAX_LEVELS
    for columns in parameters if varied.any() else ():
        if varied[columns].any():
            continue
        direction = np.zeros(inputs.shape[1])
        direction[columns] = 1 + np.arange(len(columns))
        values, counts = np.unique(sites @ direction, return_counts=True)
        imbalance = counts.max() / counts.min()
        if len(values) <= MAX_RESOLUTIONS and counts.min() >= MIN_SITES and imbalance >= most:
            order = np.argsort(-counts, kind="stable")
            found, most = Resolutions(direction, values[order]), imbalance
    return found


def with_resolutions(
    joint: Fit, resolutions: Resolutions, structure: Structure, stated: Array | None
) -> Fit:
    """Return the autoregressive model, or the `joint` process if that predicts the rarer
    resolutions better. Either way, each resolution gets the variance of its own errors."""
    rival = fit_resolutions(
        joint.process.inputs, joint.process.outputs, resolutions, structure, stated
    )
    rare = resolutions.index(joint.process.inputs) > 0
    if rival.crps(rare).sum() < joint.crps(rare).sum():
        return rival
    return _with_own_variances(joint, resolutions)


def fit_resolutions(
    inputs: Array,
    outputs: Array,
    resolutions: Resolutions,
    structure: Structure,
    stated: Array | None,
) -> Fit:
    """Fit each resolution's difference from the emulator's mean at the one before.

    `stated` has any error variances (runs, k) that the user gave.
    """
    index, others = resolutions.index(inputs), resolutions.without(inputs)
    errors, variances = np.empty(outputs.shape), np.empty(len(inputs))
    parts: list[Process] = []
    offsets, ratios, choices = [], [], {"resolution": np.flatnonzero(resolutions.direction)}
    # The emulator of the resolution before, at every run.
    mean, variance = np.zeros(outputs.shape), np.zeros(len(inputs))
    for level in range(len(resolutions.values)):
        rows = index == level
        known = None if stated is None else stated[rows]
        if level == 0:
            ratio, offset, added = 0.0, outputs[rows].mean(0), 0.0
            fit, hyper = _fit_coarsest(others[rows], outputs[rows] - offset, structure, known)
            choices |= fit.choices
        else:
            start = GaussianProcess(hyper, others[rows], outputs[rows])
            fit, estimate, offset = _fit_difference(start, mean[rows], structure, known)
            ratio = estimate.value
            added = estimate.variance * _unresolved(fit.process, mean, rows, others)
        mean_square = max(float(np.mean(fit.errors**2 / fit.variances[:, None])), 1e-300)
        scale = mean_square * widening(len(distinct(others[rows])[0])) + added
        errors[rows] = fit.errors
        variances[rows] = scale * fit.variances + ratio**2 * variance[rows]
        parts.append(fit.process.scaled(scale))
        offsets.append(offset)
        ratios.append(ratio)
        own_mean, own_variance = parts[-1].predict(others, forced_mean=True)
        mean, variance = ratio * mean + offset + own_mean, ratio**2 * variance + own_variance
    numbers = np.array(offsets), np.array(ratios[1:])
    process = MultiResolution(inputs, outputs, resolutions, tuple(parts), *numbers)
    return Fit(process, errors, variances, choices)


def _fit_coarsest(
    inputs: Array, outputs: Array, structure: Structure, stated: Array | None
) -> tuple[Fit, Hyperparameters]:
    """Return the best fit, and the hyperparameters of the plain one."""
    hyper, prior = fit_shared(Sites.of(inputs, outputs), structure)
    plain = with_stated_noise(fit_exact(GaussianProcess(hyper, inputs, outputs), prior), stated)
    return best_rivals([plain], [1.0], structure)[0], plain.process.hyper


def _fit_difference(
    start: GaussianProcess, coarser: Array, structure: Structure, stated: Array | None
) -> tuple[ExactFit, Ratio, Array]:
    """Alternate between ρ and the process for outputs - ρ × coarser. Also return ρ and the offset.

    The runs are few, so the process keeps the kernel, the warps and the tilts with which it starts,
    those of the coarsest resolution, and its ranges stay near those too.
    """
    hyper, outputs = start.hyper, start.outputs
    held = replace(structure, warp=False, tilt=False)
    prior = Hyperprior.default(
        held, start.inputs, hyper.warp, np.zeros_like(hyper.tilt)
    ).centred_on(hyper)
    trend = np.where(hyper.trend > 0, [FREE_CONSTANT, 1, 1], 0)
    process = replace(
        start, hyper=replace(hyper, trend=trend, nugget=max(hyper.nugget, START_NUGGET))
    )
    for _ in range(RATIO_ROUNDS):
        ratio = _ratio(replace(process, outputs=outputs), coarser)
        difference = outputs - ratio.value * coarser
        offset = difference.mean(0)
        fit = fit_exact(replace(process, outputs=difference - offset), prior)
        process = fit.process
    fit = with_stated_noise(fit, stated)
    return replace(fit, errors=fit.errors / (1 - ratio.leverages[:, None])), ratio, offset


def _ratio(process: GaussianProcess, coarser: Array) -> Ratio:
    """Estimate ρ by generalised least squares, with a prior N(1, 1)."""
    likelihood, sites = Likelihood(process.hyper, process.sites), process.sites
    whitener, columns = likelihood.whitener, (sites.means, Sites.of(process.inputs, coarser).means)
    fine, coarse = (whitener @ (each - each.mean(0)) for each in columns)
    ratio = float(np.vdot(coarse, fine) / (np.vdot(coarse, coarse) + 1e-300))
    for _ in range(RATIO_ROUNDS):  # The columns are weighted by their residual variances.
        weights = 1 / np.mean((fine - ratio * coarse) ** 2, axis=0).clip(1e-20)
        precision = 1 + np.sum(coarse**2 * weights)
        ratio = float((1 + np.sum(coarse * fine * weights)) / precision)
    leverage = (whitener.T @ coarse) ** 2 @ weights / likelihood.precision.diagonal() / precision
    return Ratio(ratio, float(1 / precision), leverage.clip(0, MAX_LEVERAGE)[sites.index])


def _unresolved(process: GaussianProcess, coarser: Array, rows: Array, inputs: Array) -> float:
    """Return what an error of one in ρ adds to the variance of a difference, relative to its own.

    The difference makes up for such an error at its own `rows`. What is left at other `inputs` is
    the part of the `coarser` mean that those rows do not resolve.
    """
    centred = coarser - coarser[rows].mean(0)
    kriged, variance = replace(process, outputs=centred[rows]).predict(inputs)
    return float(np.mean((centred - kriged) ** 2) / variance.mean())


def _with_own_variances(fit: Fit, resolutions: Resolutions) -> Fit:
    """Scale the variance at each resolution to its held-out errors."""
    inputs, columns = fit.process.inputs, np.flatnonzero(resolutions.direction)
    index, squares = resolutions.index(inputs), np.mean(fit.standardised**2, axis=1)
    counts, firsts = np.bincount(index), np.unique(index, return_index=True)[1]
    factors = np.bincount(index, squares) / counts * [widening(count) for count in counts]
    factors = np.maximum(factors, factors[0])  # Few runs are no ground for a narrower interval.
    # Each resolution is four bandwidths from the next, and no other input counts.
    bandwidths = np.full(inputs.shape[1], 1e9)
    bandwidths[columns] = np.diff(np.sort(resolutions.values)).min() / 4
    smoother = Smoother(inputs[firsts], factors, np.ones(len(counts)), bandwidths, 1e-9)
    process = LocalVariance(fit.process, smoother)
    choices = fit.choices | {"own variance at each value of": columns}
    return Fit(process, fit.errors, fit.variances * smoother.at(inputs), choices)
