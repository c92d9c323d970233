"""Haran's route against dense algebra: one separable process, and a kernel-mixed discrepancy."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.stats import Covariance, multivariate_normal

import emulant as em
from tests.calibration.projections.test_project import at
from tests.calibration.toy import exponential

K_V, DEPTH, TIME = np.linspace(0.1, 1, 10), np.linspace(0, 5, 6), 2000 + np.arange(8.0)
RANGES, SCALE, SD = {"depth": 2.0, "time": 3.0}, 0.2, 0.05


@pytest.fixture(scope="module")
def runs():
    """A draw from the model of the first stage."""
    truth = {"variance": 0.1, "noise": 1e-3, "decay": {"K_v": 5, "time": 0.2, "depth": 0.5}}
    root = np.linalg.cholesky(joint_covariance(truth, K_V))
    values = 1 + root @ np.random.default_rng(0).standard_normal(len(root))
    coords = {"K_v": ("run", K_V), "time": TIME, "depth": DEPTH}
    return xr.Dataset({"y": (("run", "time", "depth"), values.reshape(10, 8, 6))}, coords)


@pytest.fixture(scope="module")
def emulator(runs):
    return em.fit(runs, method="separable", regression=["1"])


def joint_covariance(estimates, inputs):
    """The covariance of runs at these inputs, over parameters, time and space."""
    decay = estimates["decay"]
    over_runs = estimates["variance"] * np.exp(-decay["K_v"] * (inputs[:, None] - inputs) ** 2)
    over_runs += estimates["noise"] * np.eye(len(inputs))
    over_cells = np.kron(
        exponential(TIME, 1 / decay["time"]), exponential(DEPTH, 1 / decay["depth"])
    )
    return np.kron(over_runs, over_cells)


def test_the_first_stage_maximises_one_joint_likelihood(runs, emulator):
    best = emulator["y"].choices["estimates"]

    def log_likelihood(estimates):
        residuals = runs["y"].values.ravel() - estimates["coefficients"]["1"]
        root = np.linalg.cholesky(joint_covariance(estimates, K_V))
        return multivariate_normal(cov=Covariance.from_cholesky(root)).logpdf(residuals)

    assert log_likelihood(best) == pytest.approx(best["log_likelihood"], abs=0.02)
    for factor in (0.8, 1.25):
        changes = [{key: factor * best[key]} for key in ("variance", "noise")]
        changes += [{"decay": best["decay"] | {k: factor * v}} for k, v in best["decay"].items()]
        highest = max(log_likelihood(best | change) for change in changes)
        assert highest < best["log_likelihood"] + 0.02


@pytest.mark.parametrize("scale", [SCALE, em.LogUniform(0.01, 1)])
def test_the_second_stage_is_the_dense_normal_with_mixed_kernels(runs, emulator, scale):
    observed = runs["y"].isel(run=2, drop=True) + 0.1 * np.sin(runs["depth"])
    term = em.Discrepancy(scale, RANGES, knots=4)
    problem = em.Problem.of(
        emulator, em.Stream("y", observed, sd=SD, discrepancy=term, inflation=1)
    )

    sites = np.array([(t / RANGES["time"], d / RANGES["depth"]) for t in TIME for d in DEPTH])
    knots = sites.reshape(2, 4, 2, 3, 2).mean((1, 3)).reshape(4, 2)  # The centres of the quarters.
    weights = np.exp(-0.5 * ((sites[:, None] - knots) ** 2).sum(-1))
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    errors = SCALE**2 * weights @ weights.T + SD**2 * np.eye(48)

    estimates = emulator["y"].choices["estimates"]
    level = estimates["coefficients"]["1"]
    for k_v in (0.27, 0.45, 0.83):
        joint = joint_covariance(estimates, np.r_[k_v, K_V])
        gain = np.linalg.solve(joint[48:, 48:], joint[48:, :48]).T
        mean = level + gain @ (runs["y"].values.ravel() - level)
        normal = multivariate_normal(mean, joint[:48, :48] - gain @ joint[48:, :48] + errors)
        point = np.array([[k_v, SCALE][: len(problem.names)]])
        assert_allclose(problem.log_likelihood(point), normal.logpdf(observed.values.ravel()), 1e-5)


def test_a_mixed_discrepancy_returns_to_its_scale_far_from_the_observations(runs, emulator, seed):
    observed = runs["y"].isel(run=2, drop=True, time=[0, 1]) + 0.3
    term = em.Discrepancy(SCALE, RANGES | {"time": 1.0}, knots=4)
    stream = em.Stream("y", observed, sd=SD, discrepancy=term, inflation=1)
    result = em.project(emulator, at((), K_v=K_V[2]), discrepancy=stream, rng=seed)
    assert (result["sd"].isel(time=0) < SD).all()
    assert_allclose(result["sd"].isel(time=-1), SCALE, rtol=0.1)
