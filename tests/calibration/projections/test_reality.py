"""Predictions of reality, many settings, joint draws, regimes and priors alone."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.stats import norm

import emulant as em
from emulant.calibration.algebra import matrix
from emulant.emulation.transforms import Transform
from tests.calibration.projections.test_project import POINT, at, close
from tests.calibration.toy import exponential, moments, observe, toy

DRAWS = 8000
SD_TOLERANCE = 4.5 / (2 * DRAWS) ** 0.5


def given(mean, covariance, rows, values, noise):
    gain = np.linalg.solve(covariance[np.ix_(rows, rows)] + noise, covariance[rows]).T
    return mean + gain @ (values - mean[rows]), covariance - gain @ covariance[rows]


def same_normal(result, mean, covariance, link=lambda values: values):
    """The draws have these moments, each entry within 5 of its standard errors."""
    draws, sd = link(result["draws"].values.reshape(DRAWS, -1)), np.sqrt(np.diag(covariance))
    assert np.abs((draws.mean(0) - mean) / sd).max() < 5 / DRAWS**0.5
    assert np.abs((np.cov(draws.T) - covariance) / np.outer(sd, sd)).max() < 5 * (2 / DRAWS) ** 0.5


@pytest.mark.parametrize("separable", [False, True])
@pytest.mark.parametrize("scale", [None, 0.2])
def test_both_errors_are_conditioned_as_by_dense_algebra(separable, scale, seed):
    emulator = toy(6, 3, error=1.0, separable=separable)
    observed = observe(emulator, seed=seed)[:3]
    term = scale and em.Discrepancy(scale, {"time": 4.0, "lat": 80.0}, "exponential")
    errors = [em.Correlated(em.LogUniform(0.01, 1), {"time": 2.0, "lat": 1e-3})]
    stream = em.Stream("y", observed, sd=0.05, discrepancy=term, errors=errors, inflation=1)
    mean, covariance = moments(emulator, POINT)
    K = (scale or 0) ** 2 * np.kron(exponential(range(6), 4), exponential([-60, 0, 60], 80))
    noise = 0.05**2 * np.eye(9) + 0.1**2 * np.kron(exponential(range(3), 2), np.eye(3))
    mean, covariance = given(mean, covariance + K, np.arange(9), observed.values.ravel(), noise)

    options = {"discrepancy": stream, "draws": DRAWS, "rng": seed}
    posterior = at(y_correlated_scale=0.1)
    same_normal(em.project(emulator, posterior, keep_draws=True, **options), mean, covariance)
    H = np.kron(np.eye(6) - np.r_[0.5, 0.5, np.zeros(4)], np.eye(3))
    result = em.project(emulator, posterior, operator=em.Anomaly(time=(2000, 2001)), **options)
    close(result, "mean", H @ mean)
    assert_allclose(
        result["sd"].values.ravel() ** 2, np.diag(H @ covariance @ H.T), 2 * SD_TOLERANCE
    )


def test_a_transformed_output_is_conditioned_on_its_own_scale(seed):
    emulator = toy(4, 2, error=1.0, transform=Transform())
    observed = observe(emulator, sd=0, seed=seed)[:2]
    term = em.Discrepancy(None, {"time": 4.0, "lat": 80.0}, "exponential")
    stream = em.Stream("y", observed, sd=0.02 * observed, discrepancy=term, inflation=1)
    mean, covariance = moments(emulator, POINT)
    covariance += 0.3**2 * np.kron(exponential(range(4), 4), exponential([-60, 60], 80))
    logs = np.log(observed.values.ravel()) - 1.5 * 0.02**2  # A normal error is skewed in logs.
    mean, covariance = given(mean, covariance, np.arange(4), logs, 0.02**2 * np.eye(4))
    options = {"discrepancy": stream, "draws": DRAWS, "keep_draws": True, "rng": seed}
    result = em.project(emulator, at(y_discrepancy_scale=0.3), **options)
    same_normal(result, mean, covariance, np.log)


@pytest.fixture(scope="module")
def machine():
    """A poor emulator of a scalar with the parameter `a` and the control input `x`."""
    runs = em.design({"a": (0, 1), "x": (0, 1)}, 10, rng=0)
    return em.fit(runs.assign(y=np.sin(7 * runs["x"]) + runs["a"]), transform=None)


def between(emulator, x):
    """The mean and the covariance of new runs at a = 0.4."""
    model, inputs = emulator["y"].model, np.column_stack([np.full(len(x), 0.4), x])
    (over_inputs,), (block,) = model.input_covariances(inputs), model.covariances
    return model.predict(inputs)[0][:, 0], over_inputs * block.diagonal()


def test_settings_are_drawn_jointly(machine, seed):
    x = [0.1, 0.15, 0.5, 0.9]
    result = em.project(machine, at([0.4]), fixed={"x": x}, draws=DRAWS, keep_draws=True, rng=seed)
    assert result["draws"].dims == ("draw", "setting")
    assert result["x"].values.tolist() == x
    same_normal(result, *between(machine, x))


def test_measured_settings_are_known_as_well_as_their_replicates(machine, seed):
    x, rng = np.array([0.1, 0.5, 0.9, 0.3, 0.55]), np.random.default_rng(seed)
    rows = np.repeat([0, 1, 2], 4)
    values = np.sin(7 * x[rows]) + 0.6 + rng.normal(0, 0.1, 12)
    observed = xr.DataArray(values, {"x": ("trial", x[rows])}, "trial")
    term = em.Discrepancy(0.3, {"controls": 0.5}, "exponential")
    stream = em.Stream("y", observed, sd=0.1, discrepancy=term, inflation=1)
    mean, covariance = between(machine, x)
    covariance += 0.3**2 * exponential(machine.space["x"].position(x), 0.5)
    mean, covariance = given(mean, covariance, rows, values, 0.1**2 * np.eye(12))

    options = {"fixed": {"x": x}, "discrepancy": stream, "draws": DRAWS, "rng": seed}
    same_normal(em.project(machine, at([0.4]), keep_draws=True, **options), mean, covariance)
    result = em.project(machine, at([0.4]), **options)
    close(result, "mean", mean)
    assert_allclose(result["sd"], np.sqrt(np.diag(covariance)), SD_TOLERANCE)
    assert (result["sd"][:3] < 0.1 / 4**0.5 * (1 + SD_TOLERANCE)).all()


def test_settings_may_be_a_table_or_a_grid(tmp_path):
    emulator, options = toy(3, 2, levels=("low", "top")), {"draws": 200, "rng": 0}
    b, c = xr.DataArray([0.2, 0.5, 0.7], dims="b"), xr.DataArray(["top", "low"], dims="c")
    grid = em.project(emulator, at([0.4]), fixed={"b": b, "c": c}, **options)
    table = pd.DataFrame({"b": [0.5, 0.7], "c": ["low", "top"]})
    listed = em.project(emulator, at([0.4]), fixed=table, **options)
    assert grid["quantiles"].dims == ("quantile", "b", "c", "time", "lat")
    for i, row in enumerate(table.to_dict("records")):
        alone = em.project(emulator, at([0.4]), fixed=row, **options)
        assert_allclose(grid["quantiles"].sel(row), alone["quantiles"])
        assert_allclose(listed["quantiles"].isel(setting=i), alone["quantiles"])
    listed.to_netcdf(tmp_path / "listed.nc")
    with pytest.raises(em.LimitError, match="10,000 settings"):
        em.project(emulator, fixed={"b": np.linspace(0, 1, 10_000)})


def test_a_rare_exceedance_is_resolved_from_the_priors_and_admitted_otherwise(seed):
    runs = em.design({"a": (-5, 5), "b": (-5, 5)}, 30, rng=seed)
    emulator = em.fit(runs.assign(y=(runs["a"] + runs["b"]) / 2**0.5))
    options = {"thresholds": norm.isf(1e-3), "draws": 200_000, "rng": seed}
    result = em.project(emulator, priors=dict.fromkeys("ab", em.Normal(0, 1)), **options)
    close(result, "exceedance", 1e-3)
    assert result["exceedance_mcse"] < 1.5e-4
    few = np.random.default_rng(seed).normal(size=(2, 1, 256))
    few = xr.Dataset({"a": (("chain", "draw"), few[0]), "b": (("chain", "draw"), few[1])})
    with pytest.warns(em.EmulantWarning, match="repeat only 256"):
        close(em.project(emulator, few, **options), "exceedance", 1e-3)


def test_bounds_hold_in_every_draw():
    runs = em.design({"a": (0, 1)}, 30, rng=0)
    emulator = em.fit(runs.assign(y=(3 * runs["a"] - 1).clip(0, 1)), bounds=(0, 1))
    stream = em.Stream("y", 0.02, sd=0.05, discrepancy=em.Discrepancy(0.2))
    for options in ({}, {"posterior": at([0.34]), "discrepancy": stream}):
        draws = em.project(emulator, keep_draws=True, draws=400, rng=0, **options)["draws"]
        assert 0 == draws.min() < draws.max() <= 1


def test_a_simulator_is_projected_exactly(seed):
    times = np.linspace(0, 1, 5)

    def decay(inputs):
        return {"y": np.exp(-inputs["rate"] * times)}

    model = em.Simulator(decay, {"rate": (0, 2)}, coords={"time": times})
    result = em.project(model, draws=400, rng=seed)
    close(result.isel(time=slice(1, None)), "mean", -np.expm1(-2 * times[1:]) / (2 * times[1:]))

    observed = xr.DataArray(decay({"rate": 0.7})["y"] + 0.2, {"time": times})[:3]
    stream = em.Stream("y", observed, sd=0.05, discrepancy=em.Discrepancy(0.3, {"time": 1.0}))
    posterior = xr.Dataset({"rate": (("chain", "draw"), [[0.7]])})
    options = {"discrepancy": stream, "draws": DRAWS, "keep_draws": True, "rng": seed}
    prior = np.exp(-0.7 * times), 0.3**2 * exponential(times, 1)
    expected = given(*prior, np.arange(3), observed.values, 0.05**2 * np.eye(3))
    same_normal(em.project(model, posterior, **options), *expected)


def test_regimes_are_mixed_and_the_observed_one_is_kept(seed):
    runs, time = em.design({"a": (0, 1), "b": (0, 1)}, 60, rng=seed), np.linspace(0.1, 1, 6)
    time = xr.DataArray(time, {"time": time})
    emulator = em.fit(runs.assign(y=runs["b"] + time * xr.where(runs["a"] > 0.7, -10, runs["a"])))
    assert len(emulator["y"].regimes) == 2
    options = {"operator": em.Select(time=1.0), "draws": 2000, "keep_draws": True, "rng": seed}
    draws = em.project(emulator, **options)["draws"]
    assert (draws < -8).mean() == pytest.approx(0.3, abs=0.06)
    assert not ((draws > -8) & (draws < -1)).any()

    stream = em.Stream("y", 0.5 - 10 * time[:2], sd=0.05, discrepancy=None)
    near_the_edge = at([0.7, 0.5])
    assert (em.project(emulator, near_the_edge, discrepancy=stream, **options)["draws"] < -8).all()


def test_misplaced_detail_is_part_of_reality(seed):
    emulator = toy(40, 1, error=0.01)
    observed = observe(emulator, sd=0, seed=seed)
    stream = em.Stream("y", observed + 0.1 * np.cos(0.5 * observed["time"]), sd=0.02)
    problem = em.Problem.of(emulator, stream)
    point = problem.joint.sample(1, 0)[0]
    point[:3], point[problem.names.index("y_detail_form")] = POINT, 3
    point[problem.names.index("y_discrepancy_form")] = 0
    posterior = at((), **dict(zip(problem.names, point, strict=True)))

    ((group, _, state),) = problem.evaluate(point[None])
    errors = matrix(group.errors(state.variances[0], state.nuisance[0]), 40)
    noise, prediction = 0.02**2 * np.eye(40), moments(emulator, POINT)[0]
    expected = given(prediction, errors - noise, np.arange(40), group.values, noise)
    options = {"discrepancy": stream, "draws": DRAWS, "keep_draws": True, "rng": seed}
    same_normal(em.project(emulator, posterior, **options), *expected)
