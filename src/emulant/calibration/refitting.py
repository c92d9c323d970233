"""Fit a group's approximations where they matter: a response's sites, and a source's basis.

Neither changes the model. Both are first made for any close fit, and again at posterior draws if
they prove too rough there.
"""

from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from emulant.arrays import Array
from emulant.calibration.algebra import Whitener, independent, simplified
from emulant.calibration.errors.noise import Noise, noise_pattern, noise_prior
from emulant.calibration.errors.reported import independent_errors
from emulant.calibration.fits import typical_errors
from emulant.calibration.model import REPORTED, Group, State
from emulant.calibration.response import Cavities, Sites
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank

SCALES = 33  # The quantiles of its prior among which a sampled scale's best value is sought.


def with_first_sites(group: Group) -> Group:
    """Return a group with sites that suit any mix of the runs' patterns that fits."""
    (comparison,) = group.comparisons
    errors = [LowRank(comparison.seen_spread), *group.latent_errors(group.typical, np.empty(0))]
    if comparison.stream.terms or comparison.samples_noise:
        group = _with_sites(group, comparison.centre, errors, sweeps=False)
    if comparison.stream.terms:  # The misfit that is left stands for the terms, not yet laid.
        sites = Sites(group.values, group.comparisons[0].sd ** 2)
        cavities = _cavities(group, comparison.centre, errors, sites)
        squares = np.median((sites.values - cavities.mean) ** 2) / chdtri(1, 0.5)
        excess = squares - np.median(cavities.variance + sites.variances)
        errors.append(independent(np.full(group.size, max(excess, 0))))
    return _with_sites(group, comparison.centre, errors)


def near(group: Group, values: Array, state: State) -> Group:
    """Return a group that is accurate at posterior draws: the parameters' values, and its state."""
    hyperparameters = typical_errors(group, state.nuisance)
    if group.response:
        spread = np.linalg.qr(state.weights - state.weights.mean(0), mode="r") @ group.loadings
        errors = group.latent_errors(state.variances.mean(0), hyperparameters)
        errors.append(LowRank(spread / np.sqrt(len(values))))
        group = _with_sites(group, group.prediction(state.weights.mean(0)), errors)
    sources = [source.near(values) for source in group.sources]
    mean = np.sum([source.mean for source in sources], axis=0)
    return replace(group, sources=sources, mean=mean, reference=hyperparameters)


def _with_sites(group: Group, mean: Array, errors: list[Covariance], sweeps: bool = True) -> Group:
    """Return the group with sites for latent values of this mean, whose errors are these."""
    (comparison,), response = group.comparisons, group.response
    assert response is not None
    errors = [new for old in errors for new in simplified(old, group.size)]
    sites = Sites(comparison.values, comparison.sd**2)
    for _ in range(3 * comparison.samples_noise):  # The sites and the scale are fitted in turn.
        scales = comparison.match.scale * noise_prior(comparison).quantile(
            (np.arange(SCALES) + 0.5) / SCALES
        )
        cavities = _cavities(group, mean, errors, sites)
        each = Cavities(np.tile(cavities.mean, (SCALES, 1)), cavities.variance)
        factors = scales[:, None] / response.scale.mean()
        factor = factors[response.log_predictive(each, factors).sum(1).argmax()]
        response = replace(response, scale=factor * response.scale)
        sites = response.linearised()
    if sweeps:
        sites = response.propagated(sites, lambda sites: _cavities(group, mean, errors, sites))

    comparison = comparison.with_sites(sites, response)
    terms = [
        replace(term, white=noise_pattern(comparison)) if isinstance(term, Noise) else term
        for term in group.terms
    ]
    fixed = group.fixed | {REPORTED: [independent_errors([comparison])]}
    return replace(group, comparisons=[comparison], values=sites.values, fixed=fixed, terms=terms)


def _cavities(group: Group, mean: Array, errors: list[Covariance], sites: Sites) -> Cavities:
    whitener = Whitener([*errors, independent(sites.variances)], group.size, group.levels)
    return Cavities.of(sites, whitener.solve((sites.values - mean)[None])[0], whitener.precision)
