"""What every process must do, whatever its kind."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from emulant.gp.grids import GridVariance
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.local import LocalVariance
from emulant.gp.process import GaussianProcess
from emulant.gp.resolutions import MultiResolution, Resolutions
from emulant.gp.single_index import SingleIndex
from emulant.gp.smoother import Smoother

RNG = np.random.default_rng(1)
LEVEL = np.repeat([0, 1, 2], [12, 5, 3])
RESOLUTIONS = Resolutions(np.array([0.0, 0, 1]), np.array([1.0, 0.4, 0]))
INPUTS = np.column_stack([RNG.random((20, 2)), RESOLUTIONS.values[LEVEL]])
OUTPUTS, NEW = RNG.standard_normal((20, 2)), RNG.random((7, 3))
HYPER = replace(Hyperparameters.stationary("matern52", np.full(3, 0.5), 0.1), trend=np.ones(3))
SMOOTHER = Smoother(INPUTS, RNG.random(20), 1 + RNG.random(20), np.array([0.2, 0.4, 0.3]), 0.05)
OFFSETS, RATIOS = RNG.standard_normal((3, 2)), np.array([1.3, -0.6])


def exact(rows):
    return GaussianProcess(HYPER, INPUTS[rows], OUTPUTS[rows], 2.0)


def noisy(rows):
    return replace(
        exact(rows), run_noise=SMOOTHER.at(INPUTS[rows]), new_noise=SMOOTHER, signal_scale=1.7
    )


def local(rows):
    return LocalVariance(exact(rows), SMOOTHER)


def curved(rows):
    return SingleIndex(local(rows), np.linspace(-1, 1, 5), 0.4, np.array([0.2, -0.3, 0, 0.4, 0.1]))


def several(rows):
    inputs, outputs, level = INPUTS[rows], OUTPUTS[rows], LEVEL[rows]
    others = RESOLUTIONS.without(inputs)
    parts = tuple(GaussianProcess(HYPER, others[level == j], outputs[level == j]) for j in range(3))
    return MultiResolution(inputs, outputs, RESOLUTIONS, parts, OFFSETS, RATIOS)


@pytest.fixture(params=[exact, noisy, local, curved, several])
def make(request):
    return request.param


@pytest.fixture
def process(make):
    between = GridVariance(2, np.array([0, 0.4, 1]), np.array([0.3, 0.1]))
    return make(np.arange(20)).scaled(1.5, (between,))


@pytest.mark.parametrize("forced_mean", [False, True])
def test_its_methods_agree(process, forced_mean):
    mean, variance = process.predict(NEW, forced_mean)
    joint = process.covariance(NEW, forced_mean)
    assert_allclose(process.mean(NEW), mean)
    assert_allclose(process.approximation().mean(NEW), mean, atol=1e-4)  # In single precision.
    assert_allclose(joint.diagonal(), variance)
    assert np.linalg.eigvalsh(joint)[0] > 0
    assert_allclose(process.linearise(NEW, forced_mean)[1], variance)


@pytest.mark.parametrize("forced_mean", [False, True])
def test_its_gradient_matches_differences(process, forced_mean):
    def objective(inputs):
        mean, variance = process.predict(inputs, forced_mean)
        return mean @ [1.0, -2.0] + 3 * variance

    expected = [(objective(NEW + step) - objective(NEW - step)) / 2e-6 for step in 1e-6 * np.eye(3)]
    pullback = process.linearise(NEW, forced_mean)[2]
    found = pullback(np.tile([1.0, -2.0], (7, 1)), np.full(7, 3.0))
    assert_allclose(found, np.transpose(expected), atol=1e-5)


def test_it_leaves_out_runs_as_a_refit_would(make):
    runs = np.array([2, 14, 19])
    means = make(np.arange(20)).means_without(np.repeat(NEW[:, None], 3, axis=1), runs)
    for i, run in enumerate(runs):
        assert_allclose(means[:, i], make(np.delete(np.arange(20), run)).mean(NEW), atol=1e-9)


def test_scaling_multiplies_the_variance(make):
    process = make(np.arange(20))
    assert_allclose(process.scaled(3.0).predict(NEW)[1], 3 * process.predict(NEW)[1])


def test_a_resolution_is_a_multiple_of_the_one_before_plus_its_own_part():
    process, others = several(np.arange(20)), RESOLUTIONS.without(NEW)
    mean = variance = 0
    for part, value, offset, ratio in zip(
        process.parts, RESOLUTIONS.values, OFFSETS, [0, *RATIOS], strict=True
    ):
        own_mean, own_variance = part.predict(others, forced_mean=True)
        mean, variance = ratio * mean + offset + own_mean, ratio**2 * variance + own_variance
        found = process.predict(others + np.array([0, 0, value]))
        assert_allclose(found[0], mean)
        assert_allclose(found[1], variance + HYPER.nugget)


def test_the_smoother_is_a_weighted_mean():
    squared = (((NEW[:, None] - INPUTS) / SMOOTHER.bandwidths) ** 2).sum(-1)
    weights = np.column_stack([np.exp(-squared / 2) * SMOOTHER.weights, np.full(7, 0.05)])
    values = [*SMOOTHER.values, np.average(SMOOTHER.values, weights=SMOOTHER.weights)]
    assert_allclose(SMOOTHER.at(NEW), weights @ values / weights.sum(1))
