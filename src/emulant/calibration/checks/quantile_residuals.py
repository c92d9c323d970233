"""Normal values in place of observations from another family, so that the same tests apply.

An observation's randomised quantile residual (Dunn and Smyth) is Φ⁻¹ of its predictive distribution
function, given the other values. That is standard normal under the model, whatever the family. It
is found by simulation.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from emulant.arrays import Array
from emulant.calibration.algebra import independent
from emulant.calibration.checks.residuals import Errors
from emulant.calibration.errors.noise import Noise
from emulant.calibration.model import REPORTED, Group
from emulant.calibration.response import Cavities, Sites

SIMULATED = 10**6  # Values in all, which take about a twentieth of a second.
FEWEST_DRAWS, MOST_DRAWS = 50, 20_000  # Of each value. The most resolve a residual of 4 sd.


def as_normal(group: Group, mean: Array, block_variances: Array) -> Group:
    """Return a group whose values are normal, with the quantile residuals of its observations.

    The group has no sampled terms, and `mean` is its prediction. It is returned as it is if its
    errors are normal. So is any value that is a bound, which has no residual.
    """
    response = group.response
    if response is None or response.is_normal:
        return group
    whiten = Errors.of(group, group.parts() + group.emulated(block_variances)).whiten
    sites = Sites(group.values, group.comparisons[0].sd ** 2)
    cavities = Cavities.of(sites, whiten.solve((group.values - mean)[None])[0], whiten.precision)

    rng = np.random.default_rng(0)
    n_draws = int(np.clip(SIMULATED // group.size, FEWEST_DRAWS, MOST_DRAWS))
    latent = cavities.mean + np.sqrt(cavities.variance) * rng.standard_normal((n_draws, group.size))
    draws = response.family.draw(response.natural(latent), response.scale, rng)

    below = np.sum(draws < response.observed, axis=0)
    ties = np.sum(draws == response.observed, axis=0)
    ranks = below + rng.integers(ties + 1)
    residuals = ndtri((ranks + 0.5) / (n_draws + 1))

    measurement = response.nominal_variances(mean)
    values = cavities.mean + residuals * np.sqrt(measurement + cavities.variance)
    if bounds := group.comparisons[0].bounds:
        is_value = np.isnan(bounds[0])
        values = np.where(is_value, values, sites.values)
        measurement = np.where(is_value, measurement, sites.variances)

    fixed = {kind: parts for kind, parts in group.fixed.items() if kind != Noise.kind}
    return replace(group, values=values, fixed=fixed | {REPORTED: [independent(measurement)]})
