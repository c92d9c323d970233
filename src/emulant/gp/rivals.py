"""Richer processes, each of which replaces the plain one only if it predicts held-out runs better.

A cheap test comes before each, so that a rival which cannot apply costs almost nothing.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from emulant.gp.anova import AnovaTerms
from emulant.gp.fitting import FINE_TOLERANCE, ExactFit, fit_exact, with_kernel
from emulant.gp.grids import gridded
from emulant.gp.held_out import Fit
from emulant.gp.hyperpriors import Structure
from emulant.gp.likelihood import Likelihood
from emulant.gp.local import LocalVariance
from emulant.gp.noise import with_varying_noise
from emulant.gp.smoother import smooth

MIN_SITES = 20  # Fewer distinct inputs cannot tell a rival from chance.
EXACT_ENOUGH = 1e-7  # A held-out variance, relative to the columns', that is near the rounding's.

ANOVA_SITES = 100
ANOVA_IMPORTANCE = 0.2
MIN_EVIDENCE = 3.0  # The log Bayes factor that the ANOVA kernel needs.
HARMONICS = 160  # In all inputs together. Their products then cost as much as the factorisation.

MIN_UNEVENNESS = 0.05  # Normal errors reach this when their standard deviation varies by a third.
MIN_NOISE_SHARE = 0.25  # Of the held-out variance, before it matters whether the noise varies.
MIN_GAIN, MIN_GAIN_PER_RUN = 5.0, 0.03  # In held-out log score, for a variance that varies.


def best_rivals(
    fits: Sequence[ExactFit], importances: Sequence[float], structure: Structure
) -> list[Fit]:
    """Try the ANOVA kernel, and then a variance that varies, on fits to parts of one output.

    `importances` are their shares of its squared error. The ANOVA kernel is tried on the most
    important fit first, and on the others only for as long as it wins.
    """
    best: list[Fit] = list(fits)
    anova = structure.kernel is None
    for i in np.argsort(importances)[::-1]:
        fit, importance = fits[i], importances[i]
        count, stated = len(fit.process.sites), fit.process.run_noise is not None
        if stated or count < MIN_SITES or np.mean(fit.errors**2) < EXACT_ENOUGH:
            continue
        if anova and count >= ANOVA_SITES and importance > ANOVA_IMPORTANCE:
            rival = with_anova(fit)
            anova = rival.log_evidence > fit.log_evidence + MIN_EVIDENCE and _gain(rival, fit) > 0
            fit = rival if anova else fit
        best[i] = _best_variance(fit, importance)
    return best


def _best_variance(fit: ExactFit, importance: float) -> Fit:
    """Try noise that varies, and then local variances, where the errors are uneven."""
    noisy = np.mean(fit.noise / fit.variances) > MIN_NOISE_SHARE
    if noisy and importance * _unevenness(fit) > MIN_UNEVENNESS:
        rival = with_varying_noise(fit)
        fit = rival if _clearly_better(rival, fit) else fit
    if importance * _unevenness(fit) > MIN_UNEVENNESS:
        local = with_local_variance(fit)
        return local if _clearly_better(local, fit) else fit
    return fit


def with_anova(fit: ExactFit) -> ExactFit:
    """Refit with the ANOVA kernel, starting with much of each input's effect in its own term."""
    process, hyper = fit.process, with_kernel(fit.process.hyper, "gaussian")
    count, d = process.sites.inputs.shape
    # A few levels say nothing of a fast effect between them, so such inputs have no term.
    allowed = ~np.isin(np.arange(d), [column for column, _ in gridded(process.inputs)])
    allowed &= np.ptp(process.inputs, axis=0) > 0
    if not allowed.any():
        return fit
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
    smoother, held_out = smooth(sites.inputs, own, np.ones(len(own)), without, process.hyper.ranges)
    variances = fit.variances * held_out[sites.index]
    choices = fit.choices | {"error varies with": smoother.varies_with}
    return Fit(LocalVariance(process, smoother), fit.errors, variances, choices)


def _unevenness(fit: Fit) -> float:
    """Return how far Geary's ratio, the mean of |z|, falls short of that of normal errors.

    A mixture of variances lowers it, by about the share of the CRPS that knowing them would save.
    """
    return float(1 - np.abs(fit.standardised).mean() / np.sqrt(2 / np.pi))


def _gain(rival: Fit, fit: Fit) -> float:
    return float(np.sum(rival.log_scores() - fit.log_scores()))


def _clearly_better(rival: Fit, fit: Fit) -> bool:
    return _gain(rival, fit) > max(MIN_GAIN, MIN_GAIN_PER_RUN * len(fit.errors))
