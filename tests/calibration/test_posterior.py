"""What `calibrate` returns and says."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import softmax

from emulant.calibration import Correlated, Problem, Stream, Variability, budget, calibrate
from emulant.errors import EmulantWarning, InputError
from emulant.priors import Normal, Uniform
from emulant.sampling import Stopping, mcse
from tests.calibration.toy import dense, moments, observe, toy

pytestmark = pytest.mark.filterwarnings("error")
QUICK = Stopping(0.3)
EMULATOR = toy()
OBSERVED = observe(EMULATOR)


def stream(observed=OBSERVED, **options):
    return Stream("y", observed, **{"sd": 0.1, "discrepancy": None, "inflation": 1} | options)


def test_the_posterior_matches_a_dense_grid_and_survives_a_file(tmp_path, seed):
    prior, grid = Normal(0.5, 0.05), np.linspace(0.2, 0.7, 101)
    result = calibrate(EMULATOR, stream(), {"a": prior}, fixed={"b": 0.6, "c": 0.5}, rng=seed)
    points = [(a, 0.6, 0.5) for a in grid]
    mass = softmax(
        prior.logpdf(grid) + dense(EMULATOR, points, OBSERVED.values.ravel(), 0.01 * np.eye(36))
    )
    draws = result["posterior"]["a"]
    assert list(result["posterior"].data_vars) == ["a"]
    assert abs(draws.mean() - mass @ grid) < 4 * mcse(draws.values)
    assert_allclose(draws.var(), mass @ grid**2 - (mass @ grid) ** 2, rtol=0.1)
    result.to_netcdf(tmp_path / "posterior.nc")
    xr.testing.assert_equal(xr.open_datatree(tmp_path / "posterior.nc").load(), result)


def test_sampled_errors_are_reported_in_their_own_terms(seed):
    auto = stream(OBSERVED + 0.15 * np.sin(2 * OBSERVED.time), discrepancy="auto")
    result, problem = (
        calibrate(EMULATOR, auto, stopping=QUICK, rng=seed),
        Problem.of(EMULATOR, auto),
    )
    points, stats = problem.points(result)[::500], result["sample_stats"]
    assert_allclose(
        problem.log_likelihood(points),
        stats["total_log_likelihood"].values.ravel()[::500],
        atol=0.5,
    )
    assert_allclose(problem.log_density(points), stats["lp"].values.ravel()[::500], atol=0.5)
    assert result["posterior"]["y_discrepancy_scale"].attrs["units"] == "K"
    assert np.isfinite(result["summary"].to_dataset().to_dataarray()).all()
    assert list(budget(result).loc["y"].index) == ["reported", "emulator", "discrepancy", "detail"]


def test_a_flat_likelihood_returns_the_priors_of_the_error_terms(seed):
    term = Correlated(Uniform(1, 3), {"time": Uniform(2, 4), "lat": 10})
    posterior = calibrate(EMULATOR, stream(sd=1e4, errors=term), rng=seed)["posterior"]
    for name, mean in {"a": 0.5, "y_correlated_scale": 2, "y_correlated_range_time": 3}.items():
        assert abs(posterior[name].mean() - mean) < 4 * mcse(posterior[name].values)


@pytest.mark.parametrize("levels", [("ice", "land", "sea"), (10.0, 20.0, 40.0)])
def test_a_category_is_found_with_its_prior(levels, seed):
    emulator = toy(levels=levels)
    observed, odds = observe(emulator, (0.4, 0.6, 1), sd=1.0, seed=seed), np.array([0.2, 0.3, 0.5])
    priors = {"c": dict(zip(levels, odds, strict=True))}
    result = calibrate(
        emulator, stream(observed, sd=1.0), priors, fixed={"a": 0.4, "b": 0.6}, rng=seed
    )
    points = [(0.4, 0.6, level) for level in range(3)]
    expected = softmax(np.log(odds) + dense(emulator, points, observed.values.ravel(), np.eye(36)))
    assert_allclose(
        np.unique(result["posterior"]["c"], return_counts=True)[1] / result["posterior"]["c"].size,
        expected,
        atol=0.03,
    )
    assert (
        "c"
        not in calibrate(
            emulator, stream(observed, sd=1.0), fixed={"c": levels[1]}, stopping=QUICK, rng=seed
        )["posterior"]
    )


def test_a_run_used_as_observations_does_not_give_its_parameters_away():
    run = EMULATOR.runs()["y"].isel(run=7)
    assert Problem.of(EMULATOR, stream(run)).names == ["a", "b", "c"]
    assert Problem.of(EMULATOR, stream(OBSERVED.assign_coords(c=0.5))).names == ["a", "b"]


@pytest.mark.parametrize("discrepancy", [None, "auto"])
def test_units_order_and_gaps_do_not_change_the_answer(discrepancy, seed):
    gappy = OBSERVED.where(OBSERVED.time != 2004.5)
    other = (1000 * gappy).dropna("time").assign_attrs(units="mK").T[::-1, ::-1]
    options = {"discrepancy": discrepancy}
    first = calibrate(EMULATOR, stream(gappy, **options), stopping=QUICK, rng=seed)
    second = calibrate(EMULATOR, stream(other, sd=100.0, **options), stopping=QUICK, rng=seed)
    assert_allclose(first["posterior"]["a"].mean(), second["posterior"]["a"].mean(), atol=0.002)
    assert_allclose(1000 * first["streams/y"]["budget"], second["streams/y"]["budget"], rtol=0.3)
    problems = (
        Problem.of(EMULATOR, stream(gappy, **options)),
        Problem.of(EMULATOR, stream(other, sd=100.0, **options)),
    )
    x = problems[0].points(first)[::2000]
    scaled = x * [1000 if name.endswith("scale") else 1 for name in problems[0].names]
    assert_allclose(problems[0].log_likelihood(x), problems[1].log_likelihood(scaled))


def test_observations_outside_the_model_are_left_out_and_counted():
    longer = OBSERVED.reindex(time=2000.5 + np.arange(15), fill_value=0)
    fit = calibrate(EMULATOR, stream(longer), stopping=QUICK, rng=0)["streams/y"]
    assert fit.attrs["observations"] == 36
    assert fit.attrs["left_out"].startswith("9 outside")


def test_whitened_residuals_have_the_dense_length(seed):
    result = calibrate(EMULATOR, stream(), stopping=QUICK, rng=seed)
    mean, covariance = moments(EMULATOR, [result["posterior"][name].mean() for name in "abc"])
    residual = OBSERVED.values.ravel() - mean
    expected = residual @ np.linalg.solve(covariance + 0.01 * np.eye(36), residual)
    assert_allclose((result["streams/y"]["whitened"] ** 2).sum(), expected, rtol=0.02)
    assert result["streams/y"].attrs["matches"]


@pytest.mark.parametrize("discrepancy", [None, "auto"])
def test_a_model_that_cannot_match_says_so(discrepancy):
    with pytest.warns(EmulantWarning):
        result = calibrate(
            EMULATOR, stream(OBSERVED + 5, discrepancy=discrepancy), stopping=QUICK, rng=0
        )
    assert "cannot match" in result.attrs["warnings"]
    assert not result["streams/y"].attrs["matches"]


def test_the_edge_and_extrapolation_are_reported():
    with pytest.warns(EmulantWarning, match="posterior of a lies at the upper edge"):
        calibrate(EMULATOR, stream(observe(EMULATOR, (1.0, 0.6, 0.5))), stopping=QUICK, rng=0)
    with pytest.warns(EmulantWarning, match="50% of the prior of b .* extrapolates"):
        calibrate(EMULATOR, stream(), {"b": Uniform(0, 2)}, stopping=QUICK, rng=0)


def test_a_posterior_among_failed_runs_is_reported():
    failed = np.array([0.4, 0.6, 0.5]) + np.random.default_rng(0).normal(0, 0.03, (5, 3))
    output = replace(EMULATOR["y"], used=np.arange(45) < 40, failed=np.arange(45) >= 40)
    emulator = replace(EMULATOR, design=np.vstack([EMULATOR.design, failed]), outputs={"y": output})
    with pytest.warns(EmulantWarning, match="where most runs failed"):
        calibrate(emulator, stream(), stopping=QUICK, rng=0)


def test_a_finer_grid_does_not_keep_narrowing_the_posterior(seed):
    widths = {}
    for times in (25, 400):
        emulator = toy(times, 4, error=1e-3)
        observed = observe(emulator, sd=0.02, seed=seed)
        phase = (observed.time - 2000) / times
        observed += 0.1 * np.sin(7 * phase + observed.lat / 50) + 0.05 * np.cos(13 * phase)
        for discrepancy in (None, "auto"):
            with warnings.catch_warnings(action="ignore"):
                result = calibrate(
                    emulator,
                    stream(observed, sd=0.02, discrepancy=discrepancy),
                    stopping=QUICK,
                    rng=seed,
                )
            widths[times, discrepancy] = result["summary"]["sd"].values[:3]
        errors = result["summary"]["mean"].values[:3] - [0.4, 0.6, 0.5]
        assert (abs(errors) < 3 * widths[times, "auto"]).all()
    assert (widths[400, None] < 0.35 * widths[25, None]).all()
    assert (widths[400, "auto"] > 0.6 * widths[25, "auto"]).all()


def control_runs(sd, count=400, seed=0):
    draws = sd * EMULATOR["y"].model.remainder.draw(count, np.random.default_rng(seed))
    return EMULATOR["y"].layout.restore(draws, ["member"])


@pytest.mark.parametrize(
    ("sd", "in_runs", "times"), [(1, True, 1), (0.1, True, 1), (3, True, 9), (1, False, 2)]
)
def test_internal_variability_counts_once_and_emulator_error_stays(sd, in_runs, times, seed):
    term = Variability(control_runs(sd, seed=seed), in_runs=in_runs)
    (group,) = Problem.of(EMULATOR, stream(sd=0, errors=term)).groups
    total = sum(part.diagonal() for part in group.parts()).sum()
    assert_allclose(total, times * EMULATOR["y"].model.remainder.diagonal().sum(), rtol=0.15)


def test_a_long_control_run_is_cut_into_segments_and_shrunk():
    pieces = control_runs(1, 10)
    long = xr.DataArray(pieces.values.reshape(120, 3), {"lat": pieces.lat}, ("time", "lat"))
    samples = np.cov(pieces.values.reshape(10, 36).T)
    for control in (pieces, long.isel(lat=[2, 0, 1])):
        (group,) = Problem.of(EMULATOR, stream(errors=Variability(control, 0.3))).groups
        found = group.fixed["variability"][0].multiply(np.eye(36))
        assert_allclose(found, 0.7 * samples + 0.3 * np.diag(np.diag(samples)), atol=1e-12)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: calibrate(EMULATOR, Stream("yy", OBSERVED)), "Did you mean 'y'"),
        (
            lambda: calibrate(EMULATOR, stream(), {"a": Uniform(2, 3)}),
            "outside the design's 0 to 1",
        ),
        (lambda: calibrate(EMULATOR, []), "an empty list"),
        (lambda: calibrate(EMULATOR, [stream(), stream()]), "its own name"),
        (lambda: calibrate([EMULATOR, toy()], stream()), "Several emulators"),
        (lambda: calibrate(EMULATOR, stream(), {"A": Uniform(0, 1)}), "Did you mean 'a'"),
        (lambda: calibrate(EMULATOR, stream(), {"a": 0.5}), "fixed="),
        (lambda: calibrate(EMULATOR, stream(), {"a": Uniform(0, 1)}, fixed={"a": 0}), "set twice"),
        (lambda: calibrate(EMULATOR, stream(), fixed=dict.fromkeys("abc", 0)), "at least one"),
        (lambda: calibrate(EMULATOR, stream(sd=OBSERVED[:5] ** 2)), "no sd for 21"),
        (lambda: calibrate(EMULATOR, stream(sd=None, covariance=np.eye(5))), "has 5 rows"),
        (
            lambda: calibrate(EMULATOR, stream(sd=None, covariance=2 * np.eye(36) - 1)),
            "negative eigenvalue",
        ),
        (lambda: calibrate(EMULATOR, stream(errors=Correlated(1, {"tim": 1}))), "mean 'time'"),
        (lambda: stream(limits=(OBSERVED, OBSERVED + 1)), "only one"),
        (lambda: stream(sd=None, covariance=np.tri(36)), "not symmetric"),
        (lambda: stream(sd=-1), "not negative"),
        (lambda: stream(discrepancy="none at all"), "no error term"),
        (lambda: Correlated(Normal(0, 1)), "must be positive"),
        (lambda: stream(errors={"kind": "correlated", "range": 1}), "mean 'ranges'"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize("sd", [0.003, 0.05])
def test_the_default_does_not_drown_a_single_observation(sd, seed):
    emulator, widths = toy(error=1e-4), []
    one = observe(emulator, sd=0, seed=seed)[-1:, 1:2]
    for discrepancy in (None, "auto"):
        single = stream(one, sd=sd, discrepancy=discrepancy)
        with warnings.catch_warnings(action="ignore"):
            result = calibrate(
                emulator, single, fixed={"b": 0.6, "c": 0.5}, stopping=QUICK, rng=seed
            )
        widths.append(np.ptp(np.quantile(result["posterior"]["a"], [0.05, 0.95])))
    assert 0.9 * widths[0] < widths[1] < 2 * widths[0]
