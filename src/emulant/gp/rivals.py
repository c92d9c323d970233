"""Richer processes, each of which replaces the plain one only if it predicts held-out runs better.

A cheap test comes before each, so that a rival which cannot apply costs almost nothing.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from emulant.arrays import Array
from emulant.gp.anova import AnovaTerms
from emulant.gp.fitting import ExactFit, fit_exact, with_kernel
from emulant.gp.grids import MAX_LEVELS, value_counts
from emulant.gp.held_out import Fit
from emulant.gp.hyperpriors import Structure
from emulant.gp.likelihood import Likelihood
from emulant.gp.local import LocalVariance
from emulant.gp.noise import with_varying_noise
from emulant.gp.single_index import with_single_index
from emulant.gp.smoother import smooth

MIN_SITES = 20  # Fewer distinct inputs cannot tell a rival from chance.
LEAST_IMPORTANCE, MAJOR_IMPORTANCE = 0.01, 0.2  # For a rival in the variance, and in the mean.
EXACT_ENOUGH = 1e-7  # A held-out variance, relative to the columns', that is near the rounding's.

ANOVA_SITES, ANOVA_SITES_PER_INPUT = 100, 10  # With fewer, its many numbers would fit chance.
FINE_TOLERANCE = 0.15  # Switching off many idle inputs takes steps that each gain little.
MIN_EVIDENCE = 3.0  # The log Bayes factor that the ANOVA kernel needs.
HARMONICS = 160  # In all inputs together. Their products then cost as much as the factorisation.

MIN_UNEVENNESS = 0.05  # Normal errors reach this when their standard deviation varies by a third.
MIN_NOISE_SHARE = 0.6  # Of the held-out variance. A smaller nugget stands for rough detail.
INDEX_NOISE_SHARE = 0.2  # With less, the process all but interpolates, which a curve would spoil.
MIN_GAIN = 0.01  # Of the held-out CRPS, before a richer process is worth its cost.
CHANCE_GAIN = 3.0  # A smoother gains up to this many runs' CRPS by chance.


def best_rivals(
    fits: Sequence[ExactFit],
    importances: Sequence[float],
    structure: Structure,
    uneven: bool = False,
) -> list[Fit]:
    """Try the ANOVA kernel, a variance that varies and a single index, on parts of one output.

    `importances` are their shares of its squared error. The ANOVA kernel is tried on the most
    important fit first, and on the others only for as long as it wins. Once the output's errors
    are known to be `uneven`, each fit's variance is tested as if it were the whole output's.
    """
    best: list[Fit] = list(fits)
    anova = structure.kernel is None
    for i in np.argsort(importances)[::-1]:
        fit, importance = fits[i], importances[i]
        count, d = fit.process.sites.inputs.shape
        stated = fit.process.run_noise is not None
        if stated or count < MIN_SITES or np.mean(fit.errors**2) < EXACT_ENOUGH:
            continue
        enough = count >= max(ANOVA_SITES, ANOVA_SITES_PER_INPUT * d)
        if anova and enough and importance > MAJOR_IMPORTANCE:
            fit = _best_kernel(fit)
            anova = fit.process.hyper.anova is not None
        if importance > LEAST_IMPORTANCE:
            best[i] = _best_variance(fit, 1.0 if uneven else importance)
            uneven |= best[i] is not fit
        alone = fit.errors.shape[1] == 1
        if alone and importance > MAJOR_IMPORTANCE and _noise_share(fit) > INDEX_NOISE_SHARE:
            best[i] = _better(with_single_index(best[i]), best[i])
    return best


def _best_kernel(fit: ExactFit) -> ExactFit:
    """Try the ANOVA kernel. Its held-out score alone would be too kind to its many numbers."""
    # A few levels say nothing of a fast effect between them, so such inputs have no term.
    allowed = value_counts(fit.process.inputs) > MAX_LEVELS
    if not allowed.any():
        return fit
    fit = fit_exact(fit.process, fit.prior, FINE_TOLERANCE)  # As far as its rival climbs.
    rival = with_anova(fit, allowed)
    likelier = rival.log_evidence > fit.log_evidence + MIN_EVIDENCE
    return rival if likelier and rival.beats(fit) else fit


def _best_variance(fit: ExactFit, importance: float) -> Fit:
    """Try local variances and noise that varies, if the errors are uneven enough to matter."""
    if importance * _unevenness(fit) < MIN_UNEVENNESS:
        return fit
    if fit.process.sites.replicated:  # The spread of replicates is noise, and not roughness.
        return _better(with_varying_noise(fit), fit)
    best = with_local_variance(fit)
    if _noise_share(fit) > MIN_NOISE_SHARE:
        best = _better(with_varying_noise(fit), best)
    return _better(best, fit)


def _better(rival: Fit, fit: Fit) -> Fit:
    """Return the rival if it beats the fit by more than chance, and else the fit."""
    return rival if rival.beats(fit, max(MIN_GAIN, CHANCE_GAIN / len(fit.errors))) else fit


def _noise_share(fit: ExactFit) -> float:
    return float(np.mean(fit.noise / fit.variances))


def with_anova(fit: ExactFit, allowed: Array) -> ExactFit:
    """Refit with the ANOVA kernel, with a term for each input that is `allowed`.

    The search starts with doubled ranges, and with what they lose of each effect in its own term.
    """
    process, hyper = fit.process, with_kernel(fit.process.hyper, "gaussian")
    count, d = process.sites.inputs.shape
    terms = AnovaTerms(
        weights=np.where(allowed, np.clip(0.1 / hyper.ranges**2, 1e-4, 0.3), 1e-30),
        ranges=np.minimum(hyper.ranges, 0.3),
        smoothness=np.full(d, 2.0),
        harmonics=int(np.clip(min(HARMONICS // d, count // 6), 4, 48)),
    )
    start = replace(
        hyper,
        ranges=np.where(allowed, np.maximum(2 * hyper.ranges, 0.3), hyper.ranges),
        nugget=max(hyper.nugget, 1e-7),
        trend=np.array([1.0, 0, 0]),
        anova=terms,
    )
    return fit_exact(replace(process, hyper=start), fit.prior.with_anova(allowed), FINE_TOLERANCE)


def with_local_variance(fit: ExactFit) -> Fit:
    """Scale the variance by the smoothed squares of the standardised held-out errors."""
    process, sites = fit.process, fit.process.sites
    own, without = Likelihood(process.hyper, sites).squared_errors()
    smoother, held_out = smooth(sites.inputs, own, np.ones(len(own)), process.hyper.ranges, without)
    variances = fit.variances * held_out[sites.index]
    choices = fit.choices | {"error varies with": smoother.varies_with}
    return Fit(LocalVariance(process, smoother), fit.errors, variances, choices, fit.optimism)


def _unevenness(fit: Fit) -> float:
    """Return how far Geary's ratio, the mean of |z|, falls short of that of normal errors.

    A mixture of variances lowers it, by about the share of the CRPS that knowing them would save.
    """
    return float(1 - np.abs(fit.standardised).mean() / np.sqrt(2 / np.pi))
