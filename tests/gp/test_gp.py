from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.special import gamma, kv
from scipy.stats import multivariate_normal

from emulant.gp.anova import AnovaTerms
from emulant.gp.fitting import at_optimum
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.hyperpriors import Hyperprior
from emulant.gp.kernels import KERNELS
from emulant.gp.likelihood import Likelihood, inverse_factor
from emulant.gp.process import GaussianProcess
from emulant.gp.search import maximise
from emulant.gp.sites import Sites

SMOOTHNESS = {"exponential": 0.5, "matern32": 1.5, "matern52": 2.5, "matern72": 3.5}
RNG = np.random.default_rng(0)
INPUTS, NEW = RNG.random((25, 3)), RNG.random((6, 3))
OUTPUTS = np.column_stack([np.sin(4 * INPUTS[:, 0]), INPUTS[:, 1] * INPUTS[:, 2]])


@pytest.fixture(params=[*KERNELS, "anova"])
def hyper(request):
    ranges, warp, tilt, trend = np.array(
        [[0.5, 1.2, 0.8], [1.5, -0.7, 0.01], [0.4, 0.0, -1.0], [1.0, 0.3, 0.1]]
    )
    if request.param == "anova":
        terms = AnovaTerms(*np.array([[0.3, 0.05, 1.2], [0.2, 0.6, 0.1], [0.5, 3.0, 1.5]]), 5)
        return Hyperparameters("gaussian", ranges, 0.01, warp, tilt, trend, terms)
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
    if terms := hyper.anova:
        frequencies = np.pi * np.arange(1, terms.harmonics + 1)[:, None]
        nu = terms.smoothness
        spectrum = (2 * nu / terms.ranges**2 + frequencies**2) ** -(nu + 0.5)
        waves = np.cos((g[:, None] - h[None])[:, :, None] * frequencies)
        k = k * np.exp(-(1 - (waves * spectrum).sum(2) / spectrum.sum(0)) @ terms.weights)
    if np.any(nugget):
        k = k + hyper.nugget * nugget * np.eye(len(g))
    constant, linear, square = hyper.trend
    trend = constant + linear * 4 * g @ h.T + square * 60 * (g**2 - 1 / 12) @ (h**2 - 1 / 12).T
    return np.outer(np.exp(g @ hyper.tilt), np.exp(h @ hyper.tilt)) * k + trend


def differences(function, point, step=1e-5):
    shifts = np.eye(len(point)) * step
    return np.array([(function(point + s) - function(point - s)) / (2 * step) for s in shifts])


def average_information(matrix, changes, outputs):
    inverse, information = np.linalg.inv(matrix), 0
    for y in outputs.T:
        y = y / np.sqrt(y @ inverse @ y / len(y))
        moved = changes @ inverse @ y
        along = moved @ inverse @ y
        information += (moved @ inverse @ moved.T - np.outer(along, along) / len(y)) / 2
    return information


def test_likelihood_is_the_normal_density_at_the_best_scales(hyper):
    matrix = dense(hyper, INPUTS, INPUTS, nugget=True)
    scales = (OUTPUTS * np.linalg.solve(matrix, OUTPUTS)).mean(0)
    terms = (multivariate_normal(cov=scales[i] * matrix).logpdf(OUTPUTS[:, i]) for i in (0, 1))
    assert_allclose(Likelihood(hyper, Sites.of(INPUTS, OUTPUTS)).value, sum(terms), rtol=1e-9)


def test_gradient_and_information_match_dense_algebra(hyper):
    likelihood, matrix = (
        Likelihood(hyper, Sites.of(INPUTS, OUTPUTS)),
        dense(hyper, INPUTS, INPUTS, True),
    )
    changes = differences(lambda v: dense(hyper.at(v), INPUTS, INPUTS, True), hyper.vector())
    inverse, gradient = np.linalg.inv(matrix), 0
    for y in OUTPUTS.T:
        along = y @ inverse @ changes @ inverse @ y / (y @ inverse @ y / len(y))
        gradient += (along - np.einsum("ij,qji->q", inverse, changes)) / 2
    assert_allclose(likelihood.gradient(), gradient, atol=1e-5)
    assert_allclose(
        likelihood.information(), average_information(matrix, changes, OUTPUTS), atol=1e-4
    )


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
    error, variance = Likelihood(hyper, Sites.of(INPUTS, OUTPUTS)).leave_one_out()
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


def test_the_subset_approximation_has_the_exact_mean_a_like_variance_and_its_own_gradient(
    monkeypatch,
):
    monkeypatch.setattr("emulant.gp.subset.ROUNDING", 0)  # It then keeps to double precision.
    rng = np.random.default_rng(0)
    inputs, points = rng.random((500, 6)), rng.random((50, 6))
    hyper = Hyperparameters.stationary("matern52", np.full(6, 2.0), 1e-5)
    whole = GaussianProcess(hyper, inputs, np.sin(inputs[:, :2]), 2.0)
    subset = whole.approximation()
    (mean, variance), (rough_mean, rough, pullback) = (
        whole.predict(points),
        subset.linearise(points),
    )
    assert_allclose(rough_mean, mean)
    assert abs(np.log(rough / variance)).mean() < 0.4
    ahead, behind = (subset.predict(points + sign * 1e-5 * np.eye(6)[2]) for sign in (1, -1))
    expected = (ahead[0] - behind[0]).sum(1) + 1e3 * (ahead[1] - behind[1])
    assert_allclose(pullback(1 + 0 * mean, 1e3 + 0 * rough)[:, 2], expected / 2e-5, 1e-3, 1e-4)


REPEATED = INPUTS[np.r_[0:12, 3, 3, 7, 0, 3]]
NOISY = np.sin(3 * REPEATED[:, :2]) + 0.1 * RNG.standard_normal((17, 2))
NOISE = RNG.uniform(0.3, 3, 17)


def test_replicates_with_unequal_noise_have_the_likelihood_of_all_their_runs(hyper):
    def full(vector):
        matrix = dense(hyper.at(vector), REPEATED, REPEATED, NOISE)
        scales = (NOISY * np.linalg.solve(matrix, NOISY)).mean(0)
        return sum(multivariate_normal(cov=scales[i] * matrix).logpdf(NOISY[:, i]) for i in (0, 1))

    sites = Sites.of(REPEATED, NOISY, NOISE)
    likelihood = Likelihood(hyper, sites)
    assert len(sites) == 12
    constant = np.log(sites.noise).sum() - np.log(NOISE).sum()
    assert_allclose(likelihood.value + constant, full(hyper.vector()), rtol=1e-9)
    assert_allclose(likelihood.gradient(), differences(full, hyper.vector()), atol=1e-5)

    matrix = dense(hyper, REPEATED, REPEATED, NOISE)
    changes = differences(lambda v: dense(hyper.at(v), REPEATED, REPEATED, NOISE), hyper.vector())
    assert_allclose(
        likelihood.information(), average_information(matrix, changes, NOISY), atol=1e-4
    )


def test_replicates_predict_and_are_left_out_as_all_their_runs_would_be(hyper):
    process = GaussianProcess(hyper, REPEATED, NOISY, run_noise=NOISE)
    matrix, cross = dense(hyper, REPEATED, REPEATED, NOISE), dense(hyper, NEW, REPEATED)
    weights = np.linalg.solve(matrix, cross.T).T
    assert_allclose(process.mean(NEW), weights @ NOISY, atol=1e-9)
    assert_allclose(
        process.covariance(NEW, True), dense(hyper, NEW, NEW) - weights @ cross.T, atol=1e-9
    )

    held = Hyperprior(*np.zeros((4, len(hyper.vector()))))
    fit = at_optimum(process, process.sites, maximise(hyper, process.sites, held))
    out = (REPEATED[3] == REPEATED).all(1)
    weights = np.linalg.solve(matrix[~out][:, ~out], matrix[~out][:, out]).T
    assert_allclose(fit.errors[out], NOISY[out] - weights @ NOISY[~out], atol=1e-9)
    assert_allclose(
        (fit.signal + fit.noise)[out], np.diag(matrix[out][:, out] - weights @ matrix[~out][:, out])
    )
    without = process.means_without(REPEATED[None, [12]], np.array([12]))
    assert_allclose(without[0, 0], NOISY[12] - fit.errors[12], atol=1e-9)


def test_errors_without_a_second_run_match_leaving_it_out(hyper):
    likelihood = Likelihood(hyper, Sites.of(INPUTS, OUTPUTS))
    fewer = Likelihood(hyper, Sites.of(INPUTS[1:], OUTPUTS[1:]))
    errors, variances = fewer.leave_one_out()
    expected = np.mean(errors**2 / likelihood.scales, axis=1) / variances
    assert_allclose(likelihood.squared_errors()[1][0, 1:], expected, rtol=1e-6)


def test_a_factor_is_inverted_by_halves_as_by_lapack():
    points = np.random.default_rng(0).random((171, 3))
    factor = np.linalg.cholesky(np.exp(-cdist(points, points)))
    assert_allclose(inverse_factor(factor), np.linalg.inv(factor), atol=1e-10)
