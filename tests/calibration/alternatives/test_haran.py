"""Haran's route against dense algebra: one separable process, and a kernel-mixed discrepancy."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import emulant as em
from tests.calibration.projections.test_project import at
from tests.calibration.toy import exponential

K_V, DEPTH, TIME = np.linspace(0.1, 1, 7), np.linspace(0, 5, 6), 2000 + np.arange(8.0)
RANGES, SCALE, SD = {"depth": 2.0, "time": 3.0}, 0.2, 0.05


@pytest.fixture(scope="module")
def runs():
    coords = {"K_v": ("run", K_V), "time": TIME, "depth": DEPTH}
    grid = xr.Dataset(coords=coords)
    tracer = np.exp(-grid["depth"] / np.sqrt(grid["K_v"] * (grid["time"] - 1997)))
    tracer += np.random.default_rng(0).normal(0, 0.01, tracer.shape)
    return xr.Dataset({"y": tracer.transpose("run", "time", "depth")})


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
        return multivariate_normal(cov=joint_covariance(estimates, K_V)).logpdf(residuals)

    assert log_likelihood(best) == pytest.approx(best["log_likelihood"], abs=0.02)
    for factor in (0.8, 1.25):
        changes = [{key: factor * best[key]} for key in ("variance", "noise")]
        changes += [{"decay": best["decay"] | {k: factor * v}} for k, v in best["decay"].items()]
        assert max(log_likelihood(best | change) for change in changes) < best["log_likelihood"]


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
    for k_v in (0.3, 0.45, 0.8):
        joint = joint_covariance(estimates, np.r_[k_v, K_V])
        gain = np.linalg.solve(joint[48:, 48:], joint[48:, :48]).T
        mean = level + gain @ (runs["y"].values.ravel() - level)
        normal = multivariate_normal(mean, joint[:48, :48] - gain @ joint[48:, :48] + errors)
        point = np.array([[k_v, SCALE][: len(problem.names)]])
        assert_allclose(problem.log_likelihood(point), normal.logpdf(observed.values.ravel()), 1e-5)


def test_a_mixed_discrepancy_returns_to_its_scale_far_from_the_observations(runs, emulator):
    observed = runs["y"].isel(run=2, drop=True, time=[0, 1]) + 0.3
    term = em.Discrepancy(SCALE, RANGES | {"time": 1.0}, knots=4)
    stream = em.Stream("y", observed, sd=SD, discrepancy=term)
    result = em.project(emulator, at((), K_v=K_V[2]), discrepancy=stream, rng=0)
    assert (result["sd"].isel(time=0) < SD).all()
    assert_allclose(result["sd"].isel(time=-1), SCALE, rtol=0.1)
