"""Normal values in place of observations from another family, so that the same tests apply.

An observation's randomised quantile residual (Dunn and Smyth) is Φ⁻¹ of its predictive distribution
function. That is standard normal under the model, whatever the family. It is found by simulation.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from emulant.arrays import Array
from emulant.calibration.algebra import independent, variances
from emulant.calibration.errors.noise import Noise
from emulant.calibration.model import REPORTED, Group
from emulant.covariance.base import Covariance

SIMULATED = 10**6  # Values in all, which take about a twentieth of a second.
FEWEST_DRAWS, MOST_DRAWS = 50, 20_000  # Of each value. The most resolve a residual of 4 sd.


def as_normal(group: Group, mean: Array, others: list[Covariance]) -> Group:
    """Return a group whose values lie about the `mean` by their quantile residuals.

    The group has no sampled terms, and `others` are its errors besides those of measurement. It is
    returned as it is if its errors are normal, or if it has bounds, which give no residuals.
    """
    response = group.response
    if response is None or response.is_normal or group.comparisons[0].bounds:
        return group
    rng = np.random.default_rng(0)
    n_draws = int(np.clip(SIMULATED // group.size, FEWEST_DRAWS, MOST_DRAWS))
    latent_variances = variances(others, group.size)
    latent = mean + np.sqrt(latent_variances) * rng.standard_normal((n_draws, group.size))
    draws = response.family.draw(response.natural(latent), response.scale, rng)

    below = np.sum(draws < response.observed, axis=0)
    ties = np.sum(draws == response.observed, axis=0)
    ranks = below + rng.integers(ties + 1)
    residuals = ndtri((ranks + 0.5) / (n_draws + 1))

    measurement = response.nominal_variances(mean)
    fixed = {kind: parts for kind, parts in group.fixed.items() if kind != Noise.kind}
    return replace(
        group,
        values=mean + residuals * np.sqrt(measurement + latent_variances),
        fixed=fixed | {REPORTED: [independent(measurement)]},
    )
