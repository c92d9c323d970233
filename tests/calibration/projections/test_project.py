import tracemalloc

import numpy as np
import pytest
import xarray as xr
from scipy.special import ndtr
from scipy.stats import norm

import emulant as em
from emulant.calibration.projections import project
from emulant.data.operators import reduce
from emulant.emulation.transforms import Transform
from emulant.sampling import Stopping
from tests.calibration.toy import exponential, moments, observe, toy

pytestmark = pytest.mark.filterwarnings("ignore:.*draws repeat only")  # Points repeat one draw.
POINT = (0.4, 0.6, 0.5)
QUICK = Stopping(precision=0.3)


def at(point=POINT, **others):
    """A posterior with all its mass at one point."""
    values = dict(zip("abc", point, strict=False)) | others
    return xr.Dataset({k: (("chain", "draw"), np.full((2, 50), v)) for k, v in values.items()})


def close(result, name, expected):
    errors = (result[name].to_numpy().ravel() - np.ravel(expected)) / result[
        f"{name}_mcse"
    ].values.ravel()
    assert np.abs(errors).max() < 4.5


@pytest.mark.parametrize("separable", [False, True])
@pytest.mark.parametrize(
    "operator", [None, em.Anomaly(time=(2000, 2004)), em.AreaMean() | em.Trend()]
)
def test_a_point_gives_the_dense_normal(separable, operator, seed):
    emulator = toy(error=1.0, separable=separable)
    mean, covariance = moments(emulator, POINT)
    H = reduce(emulator["y"].layout, operator)[0].tosparse().toarray()
    mean, sd = H @ mean, np.sqrt(np.diag(H @ covariance @ H.T))
    result = project(emulator, at(), operator=operator, thresholds=mean[-1], draws=40_000, rng=seed)
    np.testing.assert_allclose(result["sd"].values.ravel(), sd, rtol=0.02)
    close(result, "mean", mean)
    close(result, "quantiles", mean + norm.ppf([[0.05], [0.5], [0.95]]) * sd)
    close(result, "exceedance", ndtr((mean - mean[-1]) / sd))


@pytest.mark.parametrize("operator", [em.Scale(-2.0, "m"), em.AreaMean()])
def test_a_transformed_output_has_lognormal_moments(operator, seed):
    emulator = toy(error=1.0, transform=Transform())
    mean, covariance = moments(emulator, POINT)
    H = reduce(emulator["y"].layout, operator)[0].tosparse().toarray()
    first = np.exp(mean + np.diag(covariance) / 2)
    second = H @ (np.outer(first, first) * np.expm1(covariance)) @ H.T
    result = project(emulator, at(), operator=operator, draws=40_000, rng=seed)
    close(result, "mean", H @ first)
    np.testing.assert_allclose(result["sd"].values.ravel(), np.sqrt(np.diag(second)), rtol=0.05)


def test_errors_allow_for_correlated_draws(seed):
    emulator, results = toy(error=1e-3), []
    for rng in np.random.default_rng(seed).spawn(40):
        sticky = xr.DataArray(rng.random((8, 50)).repeat(10, axis=1), dims=("chain", "draw"))
        operator, fixed = em.Select(time=2011.5, lat=0), {"b": 0.5, "c": 0.5}
        options = {"operator": operator, "fixed": fixed, "thresholds": 1.5, "rng": rng}
        results.append(project(emulator, xr.Dataset({"a": sticky}), **options))
    results = xr.concat(results, "repeat")
    for name in ("mean", "quantiles", "exceedance"):
        ratio = results[name].std("repeat", ddof=1) / results[f"{name}_mcse"].mean("repeat")
        assert (abs(ratio - 1) < 4 / 78**0.5).all()  # An sd of 40. Ignoring the ties gives 3.


@pytest.mark.parametrize("scale", [500.0, em.LogUniform(100, 1000)])
def test_the_discrepancy_is_kriged_as_by_dense_algebra(scale, seed):
    emulator, term = toy(error=0.01), {"time": 4.0, "lat": 80.0}
    observed = observe(emulator, seed=seed)[:6] + np.linspace(0, 1, 6)[:, None]
    observed = (1000 * observed).assign_attrs(units="mK")
    stream = em.Stream(
        "y", observed, sd=100, discrepancy=em.Discrepancy(scale, term, "exponential")
    )
    posterior = at(y_discrepancy_scale=500.0)
    result = project(emulator, posterior, discrepancy=[stream], draws=20_000, rng=seed)
    mean, covariance = moments(emulator, POINT)
    K = 0.25 * np.kron(exponential(np.arange(12), 4), exponential([-60, 0, 60], 80))
    gain = K[:, :18] @ np.linalg.inv((K + covariance)[:18, :18] + 0.01 * np.eye(18))
    close(result, "mean", mean + gain @ (observed.values.ravel() / 1000 - mean[:18]))
    sd = np.sqrt(np.diag(K - gain @ K[:18] + covariance))
    np.testing.assert_allclose(result["sd"].values.ravel(), sd, rtol=0.03)


@pytest.mark.filterwarnings("ignore::emulant.EmulantWarning")
def test_the_default_discrepancy_covers_a_biased_future(tmp_path, seed):
    emulator = toy(error=0.02)
    truth = observe(emulator, sd=0, seed=seed)
    truth = truth + 2 * np.sin(truth["lat"] / 30) ** 2
    noise = np.random.default_rng(seed).normal(0, 0.02, (9, 3))
    stream = em.Stream("y", truth[:9] + noise, sd=0.02)
    posterior = em.calibrate(emulator, stream, stopping=QUICK, rng=seed)
    held = {}
    for discrepancy in (None, stream):
        result = project(emulator, posterior, discrepancy=discrepancy, draws=1000, rng=seed)
        lower, _, upper = result["quantiles"]
        held[result.attrs["discrepancy"]] = ((lower < truth) & (truth < upper))[9:].mean()
    assert held[0] < 0.7 < held[1]
    assert "cannot match 'y'" in result.attrs["warnings"]
    result.to_netcdf(tmp_path / "projection.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "projection.nc"), result)


def test_categories_priors_and_fixed_values(seed):
    emulator, options = toy(error=1e-3, levels=("low", "mid", "top")), {"rng": seed}
    top = project(emulator, at((0.4, 0.6, 2.0)), **options)["mean"]
    for given in ({"fixed": {"c": "top"}}, {"priors": {"c": {"top": 1}}}):
        same = project(emulator, at((0.4, 0.6, 0.0)), **given, **options)["mean"]
        np.testing.assert_allclose(same, top, atol=1e-3)
    other = at((0.4, 0.6, 0.0))
    other["c"].attrs["levels"] = "top\nzenith"
    np.testing.assert_allclose(project(emulator, other, **options)["mean"], top)
    wide = project(emulator, at((0.4, 0.6, 2.0)), priors={"a": em.Uniform(0, 1)}, **options)
    assert wide["sd"][-1, 1] == pytest.approx(2 / 12**0.5, rel=0.25)


def test_memory_does_not_hold_every_draw_of_every_cell():
    emulator = toy(times=100, lats=200)
    tracemalloc.start()
    project(emulator, at(), operator=em.Anomaly(time=(2000, 2010)), draws=2000, rng=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 2000 * 8 / 3


def test_doubts_and_refusals():
    emulator = toy()
    with pytest.warns(em.EmulantWarning, match="100% of the draws of a lie outside"):
        project(emulator, at((1.5, 0.5, 0.5)))
    for options, message in [
        ({"posterior": at(POINT[:2])}, "no c. Give it a value"),
        ({"posterior": {"a": 1}}, "Give the result of calibrate"),
        ({"quantiles": [5, 95]}, "between 0 and 1"),
        ({"thresholds": "high"}, "Give numbers"),
        ({"draws": 3}, "from 200"),
        ({"output": "z"}, "no output 'z'"),
        ({"fixed": {"a": [0.1, 0.2], "b": [0.1, 0.2, 0.3]}}, "equally many"),
        ({"discrepancy": True}, "calibrated Stream"),
        ({"discrepancy": em.Stream("y", observe(emulator), sd=0.1)}, "was made with"),
    ]:
        with pytest.raises(em.InputError, match=message):
            project(emulator, **({"posterior": at()} | options))


@pytest.mark.parametrize("levels", [(), ("x", "y", "z"), (0.5, 1.0, 4.0)])
def test_values_that_the_calibration_fixed_are_kept(levels, tmp_path):
    emulator = toy(levels=levels)
    fixed = {"c": levels[1] if levels else 1.0}
    stream = em.Stream("y", observe(emulator, (0.4, 0.6, 1)), sd=0.1)
    em.calibrate(emulator, stream, fixed=fixed, stopping=QUICK, rng=0).to_netcdf(tmp_path / "p.nc")
    posterior, options = xr.load_datatree(tmp_path / "p.nc"), {"draws": 200, "rng": 0}
    for draws, discrepancy in ((posterior, stream), (posterior["prior"], None)):
        found = project(emulator, draws, discrepancy=discrepancy, **options)
        stated = project(emulator, draws, discrepancy=discrepancy, fixed=fixed, **options)
        xr.testing.assert_identical(found, stated)


def test_an_output_is_found_in_any_letter_case():
    emulator, term = toy(), em.Discrepancy(0.5, {"time": 4.0, "lat": 80.0}, "exponential")
    lower, upper = (
        project(emulator, at(), name, discrepancy=stream, rng=0)["mean"]
        for name in "yY"
        for stream in [em.Stream(name, observe(emulator), sd=0.1, discrepancy=term, name="s")]
    )
    xr.testing.assert_equal(lower, upper)
    assert emulator["Y"] is emulator["y"]
