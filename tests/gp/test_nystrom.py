import numpy as np
import pytest
from numpy.testing import assert_allclose

from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.nystrom import nystrom
from emulant.gp.process import GaussianProcess
from emulant.gp.subset import RUNS, SubsetApproximation


def process(kernel, length):
    rng = np.random.default_rng(0)
    inputs = rng.random((720, 3))
    outputs = np.column_stack([np.sin(4 * inputs).sum(1), inputs.prod(1)])
    outputs += rng.normal(0, 0.01, outputs.shape)
    return GaussianProcess(
        Hyperparameters.stationary(kernel, np.full(3, length), 1e-4), inputs, outputs
    )


def test_a_smooth_process_is_matched_from_few_sites():
    whole, new = process("gaussian", 0.6), np.random.default_rng(1).random((50, 3))
    few = nystrom(whole)
    assert len(few.inputs) < 250
    (mean, variance, pullback), (own_mean, own_variance, own_pullback) = (
        each.linearise(new) for each in (whole, few)
    )
    assert np.abs((own_mean - mean) / np.sqrt(variance)[:, None]).max() < 0.1
    assert_allclose(own_variance, variance, rtol=0.05)
    slopes = np.ones(mean.shape), np.ones(len(new))
    assert own_pullback(*slopes) == pytest.approx(pullback(*slopes), abs=0.02)


def test_a_rough_process_is_not_approximated():
    assert nystrom(process("exponential", 0.3)) is None


@pytest.mark.parametrize("ranges", [(1, 1, 1), (0.01, 3, 3)])
@pytest.mark.parametrize("nugget", [1e-3, 1e-8])
def test_the_subset_approximation_keeps_the_mean(ranges, nugget):
    inputs, new = np.split(np.random.default_rng(1).random((770, 3)), [720])
    hyper = Hyperparameters.stationary("matern52", np.array(ranges, float), nugget)
    whole = GaussianProcess(hyper, inputs, np.sin(4 * inputs).sum(1, keepdims=True))
    mean, variance = whole.predict(new)
    errors = SubsetApproximation(whole).predict(new)[0] - mean
    assert np.abs(errors / np.sqrt(whole.in_units(variance))).max() < 0.1


@pytest.mark.parametrize("kernel", ["gaussian", "matern52"])
def test_the_subset_approximation_has_the_variance_of_its_first_sites_under_a_trend(kernel):
    inputs, new = np.split(np.random.default_rng(2).random((750, 4)), [720])
    warp, tilt, trend = np.full(4, 0.5), np.full(4, -0.3), np.array([2.0, 1.0, 0.5])
    hyper = Hyperparameters(kernel, np.full(4, 0.5), 1e-3, warp, tilt, trend)
    subset = SubsetApproximation(GaussianProcess(hyper, inputs, np.sin(4 * inputs[:, :2])))
    first = subset.inputs[:RUNS], subset.outputs[:RUNS]
    few = GaussianProcess(hyper, *first, signal_scale=subset.signal_scale)
    _, variance, pullback = subset.linearise(new)
    _, expected, expected_pullback = few.linearise(new)
    assert_allclose(variance, expected, rtol=0.01)
    assert_allclose(subset.covariance(new), few.covariance(new), atol=0.01 * expected.min())
    slopes = np.zeros((len(new), 2)), 1 / expected
    assert_allclose(pullback(*slopes), expected_pullback(*slopes), rtol=0.01, atol=0.05)
