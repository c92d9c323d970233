import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtri

from emulant.emulation.predictive import LatentNormal, Predictive
from emulant.emulation.transforms import Transform

NORMAL = ndtri((np.arange(200_000) + 0.5) / 200_000)
LINKS = [
    Transform.clipping((0.0, 1.0)),
    Transform.clipping((-np.inf, 0.2)),
    Transform(-0.5, power=0.5),
    Transform(-0.1, power=0.25, limits=(0.0, 2.0)),
    Transform(-0.3, limits=(0.0, np.inf)),
    Transform(-0.1, 1.1, limits=(0.0, 1.0)),
    Transform(0.0, 1.0),
    Transform(),
]


def one(value):
    return np.full((1, 1), value)


@pytest.mark.parametrize("link", LINKS, ids=str)
@pytest.mark.parametrize(("mean", "sd"), [(0.4, 0.7), (-1.0, 0.5), (0.1, 1e-9), (0.15, 0.0)])
def test_a_link_has_the_moments_and_the_slope_of_its_draws(link, mean, sd):
    latent = mean + sd * NORMAL
    values = link.inverse(latent)
    found = np.ravel(link.moments(one(mean), one(sd)))
    assert_allclose(found, [values.mean(), values.std()], rtol=5e-3, atol=1e-13)
    slope = link.expected_slope(one(mean), one(sd))
    assert_allclose(slope, link.inverse_slope(latent).mean(), rtol=5e-3, atol=1e-12)
    differences = (link.inverse(latent + 1e-7) - link.inverse(latent - 1e-7)) / 2e-7
    assert_allclose(slope, differences.mean(), rtol=5e-3, atol=1e-12)


@pytest.mark.parametrize("link", LINKS, ids=str)
def test_a_mixture_agrees_with_its_draws(link):
    regimes = [LatentNormal(one(0.4), one(0.7), link), LatentNormal(one(3.0), one(0.2))]
    mixture = Predictive(regimes, np.array([[0.75, 0.25]]))
    draws = np.sort(np.r_[np.repeat(link.inverse(0.4 + 0.7 * NORMAL), 3), 3 + 0.2 * NORMAL])
    levels = np.array([0.02, 0.3, 0.6, 0.9])
    assert_allclose(np.ravel(mixture.moments()), [draws.mean(), draws.std()], rtol=1e-3)
    assert_allclose(mixture.quantiles(levels).ravel(), np.quantile(draws, levels), atol=1e-3)
    assert_allclose(mixture.standardised(one(0.15)), ndtri(np.mean(draws < 0.15)), atol=1e-3)
    spread = 2 * draws @ (2 * np.arange(len(draws)) + 1 - len(draws)) / len(draws) ** 2
    assert_allclose(mixture.crps(one(0.8)), np.abs(draws - 0.8).mean() - spread / 2, rtol=0.01)


def test_a_value_on_an_atom_is_as_surprising_as_the_atom_is_unlikely():
    link = Transform.clipping((0.0, np.inf))
    clipped = Predictive([LatentNormal(np.array([[-5.0, 3.0]]), np.ones((1, 2)), link)], one(1.0))
    assert_allclose(clipped.standardised(np.zeros((1, 2))), [[0, -3]])
    assert clipped.standardised(np.zeros((1, 2)), one(0.975))[0, 0] == pytest.approx(1.96, abs=1e-3)
