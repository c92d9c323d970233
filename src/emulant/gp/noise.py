"""Noise that differs between runs: stated for each run, or learnt as a function of the inputs."""

from dataclasses import replace

import numpy as np

from emulant.arrays import Array
from emulant.gp.fitting import ExactFit, at_optimum, fit_exact, search
from emulant.gp.held_out import NO_COLUMNS
from emulant.gp.hyperpriors import LEAST_NUGGET, RANGE_SD
from emulant.gp.likelihood import Likelihood
from emulant.gp.smoother import Smoother, smooth

ROUNDS = 3  # Of estimating the noise, and then fitting the process again.
MIN_ROUND_GAIN = 0.005  # Of the held-out CRPS. A round that gains less is the last.
LEAST_SHARE = 1e-5  # Of the mean noise. No run counts as more exact than this.
STATED_DEGREES = 100  # A stated error weighs as much as the spread of this many replicates.
NEGLIGIBLE_ERROR = 1e-3  # Stated variances under this share of the held-out one change nothing.
UNSTATED_SHARES = np.r_[0, np.geomspace(1e-3, 1e4, 29)]  # Of the mean stated variance.


def with_varying_noise(fit: ExactFit) -> ExactFit:
    """Return the best of a few rounds that each smooth the noise and refit, or else `fit`.

    The likelihood's slope in a site's log noise is (z² - 1) × share / 2, for its standardised
    held-out error z and the share of noise in that error's variance. So noise × z² estimates the
    noise with `share` degrees of freedom. Replicates add their own spread.
    """
    for _ in range(ROUNDS):
        process, sites = fit.process, fit.process.sites
        likelihood = Likelihood(process.hyper, sites)
        own, without = likelihood.squared_errors()
        shares, spread = likelihood.noise_shares, likelihood.replicate_squares
        degrees = shares + sites.degrees
        present = sites.noise * (1 + sites.degrees)
        values, without = (present * (shares * z + spread) / degrees for z in (own, without))
        smoother, held_out = smooth(sites.inputs, values, degrees, process.hyper.ranges, without)

        # The nugget becomes the mean noise, to which its prior applies.
        level = smoother.overall
        smoother = replace(smoother, values=np.maximum(values / level, LEAST_SHARE))
        run_noise = smoother.at(sites.inputs)[sites.index]
        hyper = replace(process.hyper, nugget=process.hyper.nugget * level)
        start = replace(process, hyper=hyper, run_noise=run_noise, new_noise=smoother)
        rival = fit_exact(start, fit.prior)

        # A run is scored with the noise that the others give it.
        noise = rival.noise / run_noise * np.maximum(held_out / level, LEAST_SHARE)[sites.index]
        rival = replace(
            rival,
            variances=np.maximum(rival.variances - rival.noise, 0) + noise,
            noise=noise,
            choices=fit.choices | {"noise varies with": smoother.varies_with},
        )
        if not rival.beats(fit, MIN_ROUND_GAIN):
            return rival if rival.beats(fit) else fit
        fit = rival
    return fit


def with_stated_noise(fit: ExactFit, stated: Array | None) -> ExactFit:
    """Refit with any error variances (runs, k) that the user states, plus what is unstated.

    The unstated variance is one number, under which the held-out errors are most likely. A new
    run is taken to have errors like those of its neighbours.
    """
    if stated is None:
        return fit
    process, levels = fit.process, stated.mean(0)
    scales = np.mean(fit.errors**2 / fit.variances[:, None], axis=0)
    if not (levels > NEGLIGIBLE_ERROR * np.mean(fit.errors**2, axis=0)).all():
        return fit
    relative = np.mean(stated / levels, axis=1)
    nugget = float(np.mean(levels / scales))
    least = max(LEAST_SHARE, LEAST_NUGGET / nugget)
    if least > 1:
        return fit

    # Stated errors do not grow with the amplitude, so there is no tilt.
    d = process.inputs.shape[1]
    prior = fit.prior.with_sd(slice(2 * d, 3 * d), 0).with_sd(slice(d), RANGE_SD)
    hyper = replace(process.hyper, nugget=nugget, tilt=np.zeros(d))
    unstated, rounds = _unstated(fit, relative, levels, scales), list[ExactFit]()
    for _ in range(ROUNDS):
        process = replace(process, run_noise=np.maximum(relative + unstated, least))
        sites = process.sites.knowing(levels, STATED_DEGREES)
        optimum = search(hyper, sites, prior)
        fit, hyper = at_optimum(process, sites, optimum), optimum.hyper
        rounds.append(fit)
        previous, unstated = unstated, _unstated(fit, relative, levels, optimum.likelihood.scales)
        if unstated == previous:
            break
    else:  # The estimate swings, since a process can mimic the noise that it is denied.
        fit = min(rounds, key=lambda each: each.crps().mean())
    process = replace(fit.process, new_noise=_typical_noise(fit))
    return replace(fit, process=process, choices={"stated errors": NO_COLUMNS})


def _unstated(fit: ExactFit, relative: Array, levels: Array, scales: Array) -> float:
    """Return the most likely variance beyond the stated ones, as a share of their mean."""
    signal = np.outer(fit.signal, scales)
    noise = (relative + LEAST_SHARE + UNSTATED_SHARES[:, None])[..., None] * levels
    deviances = np.sum(np.log(signal + noise) + fit.errors**2 / (signal + noise), axis=(1, 2))
    deviances[1:] += 2  # Akaike's penalty for the one more number.
    return float(UNSTATED_SHARES[deviances.argmin()])


def _typical_noise(fit: ExactFit) -> Smoother:
    """Smooth the runs' noise over the inputs."""
    sites = fit.process.sites
    counts = 1 + sites.degrees
    return smooth(sites.inputs, sites.noise * counts, counts, fit.process.hyper.ranges).smoother
