"""Draw several normal errors given their sum, by conditioning draws from their priors.

If r = Σ_j e_j with e_j ~ N(0, K_j) and C = Σ_j K_j, and ẽ_j are draws from those priors, then

    x = x̃ + Cov(x, r) C⁻¹ (r - Σ_j ẽ_j)

is a draw given r of any x that was drawn jointly with them (Matheron's rule).
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from emulant.arrays import Array
from emulant.calibration.solvers.projected import BATCH, JITTER
from emulant.covariance.simple import Dense


@dataclass(frozen=True, eq=False)
class Summand:
    """One error in m statistics, at n draws of the parameters.

    `draws[i]` is from its prior at draw i, with the covariance variances[i] covariances[shapes[i]].
    """

    variances: Array
    shapes: Array
    covariances: Mapping[int, Array]
    draws: Array

    @classmethod
    def drawn(
        cls,
        variances: Array,
        shapes: Array,
        covariance: Callable[[int], Array],
        rng: np.random.Generator,
    ) -> "Summand":
        """Return an error that is drawn by itself, because nothing is to be predicted with it."""
        covariances = {shape: covariance(shape) for shape in np.unique(shapes).tolist()}
        draws = np.empty((len(shapes), len(covariances[shapes[0]])))
        for shape, matrix in covariances.items():
            draws[shapes == shape] = Dense(matrix).draw(np.sum(shapes == shape), rng)
        return cls(variances, shapes, covariances, np.sqrt(variances)[:, None] * draws)

    @classmethod
    def of_one_shape(
        cls, variances: Array, covariance: Array, rng: np.random.Generator
    ) -> "Summand":
        """Return such an error whose covariance changes only by a factor."""
        return cls.drawn(variances, np.zeros(len(variances), int), lambda _: covariance, rng)


def corrections(residuals: Array, summands: Sequence[Summand]) -> Array:
    """Return C⁻¹ (r - Σ ẽ) for the residuals r (n, m) at each draw."""
    count, size = residuals.shape
    left = residuals - sum(summand.draws for summand in summands)
    step = max(BATCH // max(size, 1) ** 2, 1)
    for start in range(0, count, step):
        rows = slice(start, start + step)
        total = np.zeros((len(left[rows]), size, size))
        for summand in summands:
            stack = np.array([summand.covariances[shape] for shape in summand.shapes[rows]])
            stack *= summand.variances[rows, None, None]
            total += stack
        diagonal = np.einsum("nii->ni", total)
        diagonal += JITTER * diagonal.max(1, keepdims=True, initial=0)
        left[rows] = np.linalg.solve(total, left[rows, :, None])[..., 0]
    return np.asarray(left)
