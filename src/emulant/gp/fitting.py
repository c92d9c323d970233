"""Fitting the exact process to columns of outputs, and its predictions of held-out runs."""

from dataclasses import dataclass, field, replace

import numpy as np

from emulant.arrays import Array, evenly
from emulant.errors import InputError
from emulant.gp.held_out import Fit, widening
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.hyperpriors import RANGE_SD, TRENDS, Hyperprior, Structure, evening_warps
from emulant.gp.kernels import KERNELS
from emulant.gp.process import GaussianProcess
from emulant.gp.restarts import shorter_start
from emulant.gp.search import Optimum, maximise
from emulant.gp.sites import Sites

TOLERANCE = 0.5  # Log posterior per column. A search ends when a step promises less.
SEARCH_SITES = 1000  # The search sees at most this many distinct inputs. Predictions use all.
FIRST_SITES, FIRST_SITES_PER_INPUT = 100, 15  # Enough to find the inputs that matter.
RESTART_GAIN = 3.0  # The rise in log likelihood for which a restart is kept.
MAX_RESTARTS = 2
SIGNAL_FACTORS = np.geomspace(1e-3, 1e3, 61)
MAX_TILTS = 12  # Tilts also bend the mean, so many small ones act as an unpenalised regression.


@dataclass(frozen=True, eq=False, kw_only=True)
class ExactFit(Fit):
    """A fit of the exact process, with the part of each run's held-out variance that is `noise`.

    `signal` is the other part, as the hyperparameters give it.
    """

    process: GaussianProcess = field(kw_only=False)
    signal: Array
    noise: Array
    log_evidence: float
    prior: Hyperprior


def fit_shared(sites: Sites, structure: Structure) -> tuple[Hyperparameters, Hyperprior]:
    """Fit the leading columns together, and choose the kernel. Return that fit and its priors.

    A first pass with fixed warps and no tilt finds the inputs that matter, and only those may then
    tilt: with few runs, a tilt in every input would fit chance.
    """
    d = sites.inputs.shape[1]
    if structure.kernel and d > (most := KERNELS[structure.kernel].max_dimensions):
        raise InputError(
            f"The {structure.kernel} kernel is a covariance in at most {most} dimensions, but "
            f"there are {d} parameters and levels. Choose another kernel."
        )
    best = _second_pass(_first_pass(sites, structure), sites, structure)
    prior = best.prior
    for kernel in () if structure.kernel else ("gaussian", "matern32"):
        other = search(with_kernel(best.hyper, kernel), sites, prior, 2 * TOLERANCE)
        if other.value > best.value:
            return other.hyper, prior
    return best.hyper, prior


def fit_exact(
    start: GaussianProcess, prior: Hyperprior, tolerance: float = TOLERANCE, restarts: bool = False
) -> ExactFit:
    """Fit the hyperparameters of a process, from those that it has."""
    optimum = search(start.hyper, start.sites, prior, tolerance)
    if restarts:
        optimum = _restarted(optimum, prior, thorough=False)
    return at_optimum(start, start.sites, optimum)


def at_optimum(process: GaussianProcess, sites: Sites, optimum: Optimum) -> ExactFit:
    """Return the process at an optimum of `search` over its sites, with its held-out errors."""
    evidence = optimum.log_evidence
    if optimum.likelihood.sites is not sites:
        optimum = maximise(optimum.hyper, sites, optimum.prior, steps=0)
    errors, variances = (each[sites.index] for each in optimum.likelihood.leave_one_out())
    leverages = optimum.likelihood.leverages(optimum.curvature, optimum.free)[sites.index, None]
    optimism = errors * leverages / (1 - leverages)
    errors += optimism + process.outputs - sites.means[sites.index]

    # A run has more noise than the mean of its replicates.
    nuggets = optimum.likelihood.nuggets[sites.index]
    signal = np.maximum(variances - nuggets * sites.noise[sites.index], 0)
    noise = nuggets if process.run_noise is None else nuggets * process.run_noise
    process, factor = replace(process, hyper=optimum.hyper), 1.0
    if sites.replicated:
        factor = _signal_factor(errors**2 / optimum.likelihood.scales, signal, noise)
        fewer = widening(len(sites)) / widening(len(errors))
        process = replace(process, signal_scale=max(factor, 1) * fewer)
    return ExactFit(
        process,
        errors,
        factor * signal + noise,
        optimism=optimism,
        signal=signal,
        noise=noise,
        log_evidence=evidence,
        prior=optimum.prior,
    )


def _signal_factor(squares: Array, signal: Array, noise: Array) -> float:
    """Return the factor on the signal's variance that best explains squared held-out errors.

    Replicates measure the noise directly, so held-out errors must not rescale it with the rest.
    """
    ratios = squares.mean(1) / (SIGNAL_FACTORS[:, None] * signal + noise)
    return float(SIGNAL_FACTORS[np.abs(ratios.mean(1) - 1).argmin()])


def search(
    start: Hyperparameters, sites: Sites, prior: Hyperprior, tolerance: float = TOLERANCE
) -> Optimum:
    """Maximise the posterior, on a subset if the sites are many."""
    return maximise(start, _at_most(sites, SEARCH_SITES), prior, tolerance * sites.means.shape[1])


def with_kernel(hyper: Hyperparameters, kernel: str) -> Hyperparameters:
    """Change the kernel, and the ranges so that it resembles the old one."""
    ratio = KERNELS[kernel].relative_range / KERNELS[hyper.kernel].relative_range
    return replace(hyper, kernel=kernel, ranges=hyper.ranges * ratio)


def _first_guess(d: int, structure: Structure) -> Hyperparameters:
    """Return where a search starts: ranges of about the distance between two random runs, little
    noise and a weak trend."""
    start = Hyperparameters.stationary("matern52", np.full(d, 0.6 * np.sqrt(d)), 1e-3)
    trend = np.array([1, 0.05, 0.02]) * (np.arange(3) <= TRENDS.index(structure.trend))
    return with_kernel(replace(start, trend=trend), structure.kernel or start.kernel)


def _first_pass(sites: Sites, structure: Structure) -> Hyperparameters:
    """Fit the ranges and the variances, with no warp and with that which evens out the runs."""
    d = sites.inputs.shape[1]
    prior = Hyperprior.default(replace(structure, warp=False), sites.inputs, *np.zeros((2, d)))
    starts = [_first_guess(d, structure)]
    if structure.warp and (evening := evening_warps(sites.inputs)).any():
        starts.append(replace(starts[0], warp=evening))
    few = _at_most(sites, max(FIRST_SITES, FIRST_SITES_PER_INPUT * d, len(sites) // 3))
    optima = (search(start, few, prior, 4 * TOLERANCE) for start in starts)
    return max(optima, key=lambda optimum: optimum.value).hyper


def _second_pass(first: Hyperparameters, sites: Sites, structure: Structure) -> Optimum:
    """Fit all the hyperparameters, and let the inputs of short range in the `first` pass tilt."""
    relevance = 1 / first.ranges / np.linalg.norm(1 / first.ranges)
    relevance[np.argsort(-relevance)[MAX_TILTS:]] = 0
    prior = Hyperprior.default(structure, sites.inputs, first.warp, relevance)
    return _restarted(search(first, sites, prior, 2 * TOLERANCE), prior, thorough=True)


def _at_most(sites: Sites, count: int) -> Sites:
    """Choose sites by their inputs alone, so that their order cannot matter."""
    return sites if len(sites) <= count else sites.take(evenly(np.lexsort(sites.inputs.T), count))


def _restarted(optimum: Optimum, prior: Hyperprior, thorough: bool) -> Optimum:
    """Search again from short ranges, while the residuals ask for it and the likelihood rises."""
    for _ in range(MAX_RESTARTS):
        start = shorter_start(optimum.likelihood, thorough)
        if start is None:
            break
        vague = prior.with_sd(slice(len(start.ranges)), RANGE_SD)
        other = search(start, optimum.likelihood.sites, vague)
        if other.likelihood.value < optimum.likelihood.value + RESTART_GAIN:
            break
        optimum = other
    return optimum
