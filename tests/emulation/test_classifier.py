import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtr

from emulant.emulation import classifier
from emulant.emulation.classifier import fit_boundary

RNG = np.random.default_rng(0)
UNIT, NEW = RNG.random((100, 4)), RNG.random((3000, 4))


def test_expectation_propagation_agrees_with_importance_sampling():
    unit, signs, new = UNIT[:7], np.array([1, 1, -1, 1, -1, -1, 1]), NEW[:3]
    hyper = np.log([2, 1, 1.5, 1, 0.5, 2, 1])
    boundary = classifier._converged(classifier._uninformed(hyper, unit), signs)
    points = np.vstack([unit, new])
    white = np.random.default_rng(1).standard_normal((200_000, 10))

    def weighted(hyper):
        covariance = classifier._uninformed(hyper, points)._prior
        latent = white @ np.linalg.cholesky(covariance).T
        return ndtr(latent[:, 7:]), ndtr(latent[:, :7] * signs).prod(1)

    probabilities, weights = weighted(hyper)
    assert_allclose(boundary.probability(new), weights @ probabilities / weights.sum(), atol=0.02)
    slopes = [
        np.log(weighted(hyper + h)[1].mean() / weights.mean()) / 0.01 for h in np.eye(7) / 100
    ]
    assert_allclose(boundary.gradient(), slopes, atol=0.07)


@pytest.mark.parametrize(
    ("probability", "most"),
    [
        (lambda u: u[:, 0] + 0.5 * u[:, 1] > 1, 0.015),
        (lambda u: np.hypot(u[:, 0] - 0.5, u[:, 2] - 0.4) < 0.3, 0.04),
        (lambda u: 0.2 + 0 * u[:, 0], 0.01),
        (lambda u: u[:, 3], 0.02),
    ],
    ids=["plane", "disc", "chance", "ramp"],
)
def test_one_prior_learns_flat_curved_and_absent_boundaries(probability, most):
    members = np.random.default_rng(2).random(100) < probability(UNIT)
    boundary, held_out = fit_boundary(UNIT, members)
    assert np.mean((boundary.probability(NEW) - probability(NEW)) ** 2) < most
    assert np.mean((held_out - probability(UNIT)) ** 2) < 2 * most
    draws = boundary.draw(NEW[:20], 4000, np.random.default_rng(3))
    assert_allclose(draws.mean(0), boundary.probability(NEW[:20]), atol=4 * 0.5 / 4000**0.5)
