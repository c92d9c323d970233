from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.stats import norm

import emulant as em
from emulant.calibration.alternatives import (
    InferredLikelihood,
    compare_approaches,
    compare_priors,
    compare_streams,
    interpolate_posterior,
)
from emulant.calibration.alternatives.integrated import integrated
from emulant.sampling import Stopping
from tests.calibration.toy import dense, exponential, observe, toy

pytestmark = pytest.mark.filterwarnings("error::emulant.EmulantWarning")
QUICK = Stopping(0.25)
TIME = np.linspace(0, 1, 12)
X = np.column_stack([np.ones(12), TIME])


def ensemble(level=lambda a: a, runs=40):
    """Straight lines with the intercept level(a) and the slope b."""
    a, b = np.random.default_rng(0).random((2, runs))
    bounds = {"lower": 0, "upper": 1}
    coords = {"a": ("run", a, bounds), "b": ("run", b, bounds), "time": TIME}
    return xr.Dataset({"y": (("run", "time"), np.column_stack([level(a), b]) @ X.T)}, coords)


def line(a=0.5, b=0.5, sd=0.1, name=""):
    observed = xr.DataArray(X @ [a, b], {"time": TIME})
    return em.Stream("y", observed, sd=sd, discrepancy=None, name=name)


@pytest.fixture(scope="module")
def linear():
    return em.fit(ensemble())


@pytest.fixture(scope="module")
def bimodal():
    return em.fit(ensemble(lambda a: 4 * (a - 0.5) ** 2, runs=80))


COVARIANCE = 0.01 * np.linalg.inv(X.T @ X)
SD = np.sqrt(np.diag(COVARIANCE))


def near(table, case, mean, sd):
    row = table.sel(case=case)
    assert (np.abs(row["mean"] - mean) < 4.5 * row["mean_mcse"]).all()
    assert_allclose(row["sd"], sd, rtol=0.12)


def test_both_approaches_give_the_linear_normal_posterior(linear, tmp_path, seed):
    prior = np.diag([0.03**-2, 0])
    covariance = np.linalg.inv(np.linalg.inv(COVARIANCE) + prior)
    mean = covariance @ (np.linalg.solve(COVARIANCE, [0.5, 0.5]) + prior @ [0.45, 0])
    table = compare_approaches(
        linear, line(), {"a": em.Normal(0.45, 0.03)}, stopping=QUICK, rng=seed
    )
    for case in ("Approach 1", "Approach 2"):
        near(table, case, mean, np.sqrt(np.diag(covariance)))
    assert np.abs(table["shift"]).max() < 0.2
    table.to_netcdf(tmp_path / "table.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "table.nc"), table)


def test_the_density_scale_counts_the_prior_once(seed):
    emulator, priors = em.fit(ensemble(runs=100)), {"a": em.Beta(4, 2)}
    table = compare_approaches(
        emulator, line(sd=0.7), priors, scale="density", stopping=QUICK, rng=seed
    )
    assert np.abs(table["shift"]).max() < 0.2
    assert_allclose(table["width"], 1, rtol=0.12)


def test_false_modes_are_found(linear, seed):
    with pytest.warns(em.EmulantWarning):
        result = interpolate_posterior(
            linear, line(sd=0.03), scale="density", stopping=QUICK, rng=seed
        )
    assert "in a false mode" in result.attrs["warnings"]
    assert "not reliable" in result.attrs["warnings"]
    assert result.attrs["false_modes"] >= 1
    expected = norm(ensemble()["y"], 0.03).logpdf(X @ [0.5, 0.5]).sum(1)
    assert_allclose(result["runs"]["log_likelihood"], expected, rtol=1e-6)


def test_true_modes_are_not_called_false(bimodal, seed):
    result = interpolate_posterior(bimodal, line(0.35, sd=0.15), stopping=QUICK, rng=seed)
    assert (result.attrs["modes"], result.attrs["false_modes"]) == (2, 0)


def test_the_maximum_is_least_squares_for_a_line(linear):
    found = InferredLikelihood(linear, line(0.45, 0.6)).maximise()
    assert_allclose(found["estimate"], [0.45, 0.6], atol=1e-3)
    assert_allclose(found["covariance"], COVARIANCE, rtol=0.01)
    assert_allclose(found["upper"] - found["estimate"], 1.96 * SD, rtol=0.01)
    assert_allclose(found["estimate"] - found["lower"], 1.96 * SD, rtol=0.01)
    squares = ((found["value"] - found["estimate"]) / found["standard_error"]) ** 2
    near_top = squares.values < 9
    assert_allclose(found["profile"].values[near_top], -squares.values[near_top] / 2, atol=0.05)


def test_a_maximum_on_a_bound_has_no_standard_error(linear):
    with pytest.warns(em.EmulantWarning):
        found = InferredLikelihood(linear, line(0.5, 1.05)).maximise()
    assert "intervals of b do not close" in found.attrs["warnings"]
    assert found["estimate"].sel(parameter="b") == pytest.approx(1)
    assert_allclose(found["standard_error"], [0.1 / 12**0.5, np.nan], rtol=0.02)


def test_the_inferred_likelihood_is_the_dense_normal_with_its_errors_integrated_out():
    emulator, prior = toy(lats=1), em.LogUniform(0.01, 1)
    observed, points = observe(emulator), [[a, 0.6, 0.5] for a in (0.2, 0.3, 0.4, 0.5)]

    def expected(scale):
        errors = 0.01 * np.eye(12) + scale**2 * exponential(observed["time"], 3)
        return dense(emulator, points, observed.values.ravel(), errors)

    def inferred(scale):
        term = em.Discrepancy(scale=scale, ranges={"time": 3.0}, kernel="exponential")
        stream = em.Stream("y", observed, sd=0.1, discrepancy=term, inflation=1)
        return InferredLikelihood(emulator, stream, fixed={"b": 0.6, "c": 0.5})

    inputs = {"a": [point[0] for point in points]}
    assert_allclose(inferred(0.3)(inputs), expected(0.3), rtol=1e-7)
    logs = [expected(scale) for scale in prior.quantile((np.arange(50) + 0.5) / 50)]
    assert np.ptp(inferred(prior)(inputs) - np.logaddexp.reduce(logs)) < 0.3
    assert "y_discrepancy_scale" in inferred(prior).sample(stopping=QUICK, rng=0)["posterior"]


def test_each_streams_errors_are_integrated_out_with_their_gradient(monkeypatch, seed):
    monkeypatch.setattr("emulant.calibration.adjustments.inflation._inflation", lambda *_: 2.0)
    emulators, rng = [toy(lats=1), toy(5, 1, name="z")], np.random.default_rng(seed)
    term = em.Discrepancy(em.LogUniform(0.01, 1), {"time": 3.0}, "exponential")
    streams = [
        em.Stream(name, observe(each), sd=0.1, discrepancy=term)
        for name, each in zip("yz", emulators, strict=True)
    ]
    full, x = em.Problem.of(emulators, streams), rng.normal([0.4, 0.6, 0.5], 0.04, (5, 3))
    plain = integrated(
        full, full.points(em.calibrate(emulators, streams, stopping=QUICK, rng=seed))
    )
    scales = term.scale.quantile((np.indices((24, 24)).reshape(2, -1).T + 0.5) / 24)
    logs = [full.log_likelihood(np.hstack([np.tile(row, (576, 1)), scales])) for row in x]
    value, gradient = plain.gradient(x)
    assert np.ptp(value - np.logaddexp.reduce(logs, axis=1)) < 0.3
    moved = [plain.log_likelihood(x + d) - plain.log_likelihood(x - d) for d in 1e-5 * np.eye(3)]
    assert_allclose(gradient, np.transpose(moved) / 2e-5, rtol=1e-4, atol=1e-5)


def test_priors_are_reweighted_only_where_that_is_reliable(linear, seed):
    experts = {
        "flat": {},
        "mild": {"a": {"kind": "normal", "mean": 0.4, "sd": 0.1, "truncated": [0, 1]}},
        "sharp": {"a": em.Normal(0.6, 0.01).truncated(0, 1)},
        "unbounded": {"a": em.Normal(0.4, 0.1)},
    }
    table = compare_priors(linear, line(), experts, fixed={"b": 0.5}, stopping=QUICK, rng=seed)
    assert list(table["method"]) == ["sampled", "reweighted", "sampled", "sampled"]
    for case, (mean, sd) in {"mild": (0.4, 0.1), "sharp": (0.6, 0.01)}.items():
        variance = 1 / (1200 + sd**-2)
        near(table, case, variance * (600 + mean / sd**2), variance**0.5)
    gain = table["log_evidence"].sel(case="mild") - table["log_evidence"].sel(case="flat")
    assert gain == pytest.approx(norm(0.4, np.hypot(0.1, 1200**-0.5)).logpdf(0.5), abs=0.05)


def test_a_mode_that_the_first_prior_hides_is_sampled(bimodal, seed):
    experts = {"low": {"a": em.Normal(0.2, 0.1).truncated(0, 1)}, "flat": {}}
    table = compare_priors(bimodal, line(0.36, sd=0.05), experts, stopping=QUICK, rng=seed)
    assert (table["draws"].sel(case="flat", parameter="a") > 0.5).mean() == pytest.approx(0.5, 0.3)


def test_priors_of_categories_are_reweighted(seed):
    emulator = toy(error=1.0, levels=("x", "y"))
    stream = em.Stream("y", observe(emulator, (0.4, 0.6, 1), seed=seed), sd=3.0, discrepancy=None)
    table = compare_priors(
        emulator, stream, {"even": {}, "y": {"c": {"x": 1, "y": 3}}}, stopping=QUICK, rng=seed
    )
    even, tilted = table["mean"].sel(parameter="c").values
    assert table["method"][1] == "reweighted"
    assert tilted == pytest.approx(3 * even / (1 + 2 * even), abs=0.01)


def test_each_stream_alone_and_left_out(linear, seed):
    streams = [line(a, name=name) for name, a in zip("pqr", (0.5, 0.5, 0.68), strict=True)]
    with pytest.warns(em.EmulantWarning):
        table = compare_streams(linear, streams, fixed={"b": 0.5}, stopping=QUICK, rng=seed)
    assert "Stream 'r' and the others" in table.attrs["warnings"]
    assert table.sizes["case"] == 7
    near(table, "all", 0.56, 3600**-0.5)
    near(table, "only r", 0.68, 1200**-0.5)
    near(table, "without r", 0.5, 2400**-0.5)
    z = np.array([0.09, 0.09, 0.18]) / np.sqrt(1 / 1200 + 1 / 2400)
    assert_allclose(norm.isf(table["agreement"] / 2), z, rtol=0.1)


def test_refusals(linear):
    other, two = em.fit(ensemble(runs=30).rename(y="z")), replace(line(name="z"), output="z")
    categories = toy(levels=("x", "y"))
    stream = em.Stream("y", observe(categories, (0.4, 0.6, 1)), sd=1.0, discrepancy=None)
    for call, message in [
        (lambda: compare_streams(linear, line()), "two or more"),
        (lambda: compare_priors(linear, line(), {"a": em.Uniform(0, 1)}), "two or more experts"),
        (lambda: interpolate_posterior(linear, line(), scale="dens"), "Did you mean 'density'"),
        (lambda: interpolate_posterior(linear, replace(line(), family=em.StudentT(4))), "normal"),
        (lambda: interpolate_posterior([linear, other], [line(), two]), "same runs"),
        (lambda: InferredLikelihood(categories, stream).maximise(), "Set each in fixed"),
    ]:
        with pytest.raises(em.InputError, match=message):
            call()


def test_approach_1_says_that_noisy_runs_defeat_it():
    runs, rng = ensemble(runs=60), np.random.default_rng(1)
    emulator = em.fit(runs + rng.normal(0, 0.05, runs["y"].shape))
    with pytest.warns(em.EmulantWarning, match="Each run has variability of its own"):
        table = compare_approaches(emulator, line(sd=0.02), stopping=QUICK, rng=0)
    assert list(table["case"]) == ["Approach 2"]
    assert "Approach 1 gives no posterior" in table.attrs["verdict"]


def test_approach_2_stands_alone_where_the_errors_are_not_normal(linear):
    stream = replace(line(), family=em.StudentT(4))
    with pytest.warns(em.EmulantWarning, match="only normal errors"):
        table = compare_approaches(linear, stream, stopping=QUICK, rng=0)
    assert list(table["case"]) == ["Approach 2"]


def test_approach_1_says_that_the_runs_are_too_few():
    emulator = em.fit(ensemble(lambda a: np.sin(5 * a), runs=20))
    with pytest.raises(em.InputError, match="too far apart"):
        interpolate_posterior(emulator, line(sd=0.01), stopping=QUICK, rng=0)


def test_streams_are_compared_through_an_accurate_approximation(monkeypatch, seed):
    monkeypatch.setattr("emulant.emulation.blocks.MANY_RUNS", 50)
    monkeypatch.setattr("emulant.gp.nystrom.FEWEST_SITES", 50)
    runs = ensemble(runs=100)
    emulator = em.fit(runs + np.random.default_rng(seed + 1).normal(0, 1e-3, runs["y"].shape))
    assert all(len(b.process.inputs) <= 50 for b in emulator["y"].model.approximation.blocks)
    streams = [line(0.5, name="p"), line(0.52, name="q")]
    table = compare_streams(emulator, streams, fixed={"b": 0.5}, stopping=QUICK, rng=seed)
    near(table, "all", 0.51, 2400**-0.5)
    near(table, "only q", 0.52, 1200**-0.5)
