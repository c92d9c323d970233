from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import gamma, kv
from scipy.stats import multivariate_normal

from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.kernels import KERNELS
from emulant.gp.likelihood import Likelihood
from emulant.gp.process import GaussianProcess
from emulant.gp.sketch import Sketch

SMOOTHNESS = {"exponential": 0.5, "matern32": 1.5, "matern52": 2.5, "matern72": 3.5}
RNG = np.random.default_rng(0)
INPUTS, NEW = RNG.random((25, 3)), RNG.random((6, 3))
OUTPUTS = np.column_stack([np.sin(4 * INPUTS[:, 0]), INPUTS[:, 1] * INPUTS[:, 2]])


@pytest.fixture(params=KERNELS)
def hyper(request):
    ranges, warp, tilt, trend = np.array(
        [[0.5, 1.2, 0.8], [1.5, -0.7, 0.01], [0.4, 0.0, -1.0], [1.0, 0.3, 0.1]]
    )
    return Hyperparameters(request.param, ranges, 0.01, warp, tilt, trend)


def dense(hyper, left, right, nugget=False):
    """The covariance of the documentation, term by term."""
    g, h = (np.log(1 + (np.exp(hyper.warp) - 1) * u) / hyper.warp - 0.5 for u in (left, right))
    r = np.linalg.norm((g[:, None] - h[None]) / hyper.ranges, axis=-1)
    if nu := SMOOTHNESS.get(hyper.kernel):
        s = np.sqrt(2 * nu) * r + 1e-30
        k = 2 ** (1 - nu) / gamma(nu) * s**nu * kv(nu, s)
    else:
        k = KERNELS[hyper.kernel].value(r**2)
    if nugget:
        k = k + hyper.nugget * np.eye(len(g))
    constant, linear, square = hyper.trend
    trend = constant + linear * 4 * g @ h.T + square * 60 * (g**2 - 1 / 12) @ (h**2 - 1 / 12).T
    return np.outer(np.exp(g @ hyper.tilt), np.exp(h @ hyper.tilt)) * k + trend


def differences(function, point, step=1e-5):
    shifts = np.eye(len(point)) * step
    return np.array([(function(point + s) - function(point - s)) / (2 * step) for s in shifts])


def test_likelihood_is_the_normal_density_at_the_best_scales(hyper):
    matrix = dense(hyper, INPUTS, INPUTS, nugget=True)
    scales = (OUTPUTS * np.linalg.solve(matrix, OUTPUTS)).mean(0)
    terms = (multivariate_normal(cov=scales[i] * matrix).logpdf(OUTPUTS[:, i]) for i in (0, 1))
    assert_allclose(Likelihood(hyper, INPUTS, OUTPUTS).value, sum(terms), rtol=1e-9)


def test_gradient_and_information_match_dense_algebra(hyper):
    likelihood, matrix = Likelihood(hyper, INPUTS, OUTPUTS), dense(hyper, INPUTS, INPUTS, True)
    changes = differences(lambda v: dense(hyper.at(v), INPUTS, INPUTS, True), hyper.vector())
    inverse, gradient, information = np.linalg.inv(matrix), 0, 0
    for y in OUTPUTS.T:
        y = y / np.sqrt(y @ inverse @ y / len(y))
        moved = changes @ inverse @ y
        along = moved @ inverse @ y
        gradient += (along - np.einsum("ij,qji->q", inverse, changes)) / 2
        information += (moved @ inverse @ moved.T - np.outer(along, along) / len(y)) / 2
    assert_allclose(likelihood.gradient(), gradient, atol=1e-5)
    assert_allclose(likelihood.information(), information, atol=1e-4)


@pytest.mark.parametrize("forced_mean", [False, True])
def test_predictions_match_dense_algebra(hyper, forced_mean):
    process = GaussianProcess(hyper, INPUTS, OUTPUTS, scale=2.0)
    cross = dense(hyper, NEW, INPUTS)
    weights = np.linalg.solve(dense(hyper, INPUTS, INPUTS, True), cross.T).T
    joint = 2 * (dense(hyper, NEW, NEW, not forced_mean) - weights @ cross.T)
    mean, variance = process.predict(NEW, forced_mean)
    assert_allclose(mean, weights @ OUTPUTS, atol=1e-9)
    assert_allclose(process.mean(NEW), mean)
    assert_allclose(variance, joint.diagonal(), atol=1e-9)
    assert_allclose(process.covariance(NEW, forced_mean), joint, atol=1e-9)


def test_derivatives_of_predictions_hold_inside_and_outside_the_box(hyper):
    process, points = GaussianProcess(hyper, INPUTS, OUTPUTS, scale=2.0), NEW * 1.6 - 0.3

    def objective(flat):
        mean, variance = process.predict(flat.reshape(points.shape))
        return (mean @ [1.0, -2.0] + 3 * variance).sum()

    gradient = process.linearise(points)[2](np.tile([1.0, -2.0], (6, 1)), np.full(6, 3.0))
    assert_allclose(gradient.ravel(), differences(objective, points.ravel()), atol=1e-5)


def test_leave_one_out_matches_leaving_each_run_out(hyper):
    error, variance = Likelihood(hyper, INPUTS, OUTPUTS).leave_one_out(np.eye(0), np.arange(0))
    for run in (0, 7):
        others = np.arange(len(INPUTS)) != run
        mean, spread = GaussianProcess(hyper, INPUTS[others], OUTPUTS[others]).predict(
            INPUTS[[run]]
        )
        assert_allclose(error[run], OUTPUTS[run] - mean[0], atol=1e-9)
        assert_allclose(variance[run], spread[0], rtol=1e-7)
        without = GaussianProcess(hyper, INPUTS, OUTPUTS).means_without(NEW[:, None], [run])
        expected = GaussianProcess(hyper, INPUTS[others], OUTPUTS[others]).mean(NEW)
        assert_allclose(without[:, 0], expected, atol=1e-9)


def test_variance_stays_smooth_with_a_tiny_nugget():
    hyper = Hyperparameters.stationary("gaussian", np.array([2.0, 3.0]), 1e-9)
    inputs = RNG.random((150, 2))
    process = GaussianProcess(replace(hyper, trend=np.ones(3)), inputs, inputs[:, :1])
    variance = process.predict(0.5 + np.linspace(0, 1e-4, 50)[:, None] * [1, 1])[1]
    assert np.ptp(variance) < 1e-3 * variance.min()


def test_a_sketch_has_the_exact_mean_a_like_variance_and_its_own_gradient():
    rng = np.random.default_rng(0)
    inputs, points = rng.random((500, 6)), rng.random((50, 6))
    hyper = Hyperparameters.stationary("matern52", np.full(6, 2.0), 1e-5)
    whole = GaussianProcess(hyper, inputs, np.sin(inputs[:, :2]), 2.0)
    sketch = Sketch(whole)
    (mean, variance), (rough_mean, rough, pullback) = (
        whole.predict(points),
        sketch.linearise(points),
    )
    assert_allclose(rough_mean, mean)
    assert abs(np.log(rough / variance)).mean() < 0.4
    ahead, behind = (sketch.predict(points + sign * 1e-5 * np.eye(6)[2]) for sign in (1, -1))
    expected = (ahead[0] - behind[0]).sum(1) + 1e3 * (ahead[1] - behind[1])
    assert_allclose(pullback(1 + 0 * mean, 1e3 + 0 * rough)[:, 2], expected / 2e-5, 1e-3, 1e-4)
