"""The predictive checks: their p-values are uniform when they should be, and faults are named."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import emulant as em
from emulant.calibration.algebra import Whitener, independent
from emulant.calibration.checks import predictive
from emulant.calibration.checks.error_scales import _student
from emulant.calibration.checks.quantile_residuals import as_normal
from emulant.calibration.checks.residuals import Errors, Regression, Solution
from emulant.covariance.simple import LowRank

pytestmark = pytest.mark.filterwarnings("ignore::emulant.EmulantWarning")

YEARS = np.arange(2000, 2040)
T = np.linspace(0, 1, 40)
QUICK = em.Stopping(precision=0.4)


def model(a, b):
    return a * T + b * np.sin(5 * T)


@pytest.fixture(scope="module")
def emulator():
    design = em.design({"a": (0, 1), "b": (0, 1)}, 20, rng=0)
    rows = [model(a, b) for a, b in zip(design["a"].values, design["b"].values, strict=True)]
    return em.fit(design.assign(y=(("run", "time"), rows)).assign_coords(time=YEARS))


def observed(values):
    """The same noise each time, of exactly the stated size."""
    noise = np.random.default_rng(1).permutation(stats.norm.ppf((np.arange(40) + 0.5) / 40))
    return xr.DataArray(values + 0.02 * noise, {"time": YEARS})


def calibrated(emulator, streams, priors=None):
    return em.calibrate(emulator, streams, priors, stopping=QUICK, rng=0)


@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_p_values_are_uniform_in_a_linear_model(correlation):
    rng = np.random.default_rng(0)
    slopes = 3 * rng.standard_normal((2, 2, 12))
    patterns = 0.3 * slopes[:, :1]  # An error that mimics a parameter, in both groups.
    groups = []
    for pattern in patterns:
        parts = [independent(np.full(12, 0.25)), LowRank(pattern)]
        whiten = Whitener(parts, 12, None)
        groups.append(Errors(parts, whiten, whiten(pattern)))
    between = correlation * (1 - np.eye(2))

    p_values = []
    for _ in range(600):
        shared = rng.multivariate_normal([0, 0], np.eye(2) + between)
        values = rng.standard_normal(2) @ slopes + shared[:, None] * patterns[:, 0]
        values += rng.normal(0, 0.5, values.shape)
        both = list(map(Regression.of, groups, values, slopes, np.zeros((2, 2))))
        overall, together = predictive.overall(both[0]), predictive.together(both, between)
        p_values.append([overall, together, predictive.conflicts(both, between)[0]])
    assert stats.kstest(p_values, "uniform").pvalue.min() > 1e-4


def test_the_fit_matches_ridge_regression():
    rng = np.random.default_rng(0)
    slopes, values = rng.standard_normal((3, 9)), rng.standard_normal(9)
    parts = [independent(np.ones(9))]
    errors = Errors(parts, Whitener(parts, 9, None), np.zeros((0, 9)))
    dual = slopes @ np.linalg.solve(np.eye(9) + slopes.T @ slopes, values)
    np.testing.assert_allclose(Solution.of([Regression(errors, values, slopes)]).mean, dual)


def test_heavy_tails_are_measured_from_held_out_errors():
    rng = np.random.default_rng(0)
    normal = rng.standard_normal((4000, 5))
    heavy = normal / np.sqrt(rng.chisquare(6, (4000, 1)) / 6)
    assert _student(normal)[0] > 40 and 4.5 < _student(heavy)[0] < 8


def test_a_right_model_passes_with_no_warning(emulator):
    result = calibrated(emulator, em.Stream("y", observed(model(0.5, 0.4)), sd=0.02))
    assert result.attrs["verdict"] == "The model matches 'y' within the fixed errors."
    assert not result.attrs["warnings"]


@pytest.mark.parametrize("discrepancy", [None, "auto"])
def test_a_misfit_is_found_and_its_region_named(emulator, discrepancy):
    values = observed(model(0.5, 0.4) + 0.08 * ((YEARS >= 2020) & (YEARS < 2030)))
    result = calibrated(emulator, em.Stream("y", values, sd=0.02, discrepancy=discrepancy))
    attrs = result["streams/y"].attrs
    assert not attrs["matches"] and attrs["region"] == "time 2020 to 2029"
    assert attrs["region"] in result.attrs["warnings"]


def test_a_discrepancy_that_does_the_work_is_named(emulator):
    values = observed(model(0.5, 0.4) + 0.026 * np.cos(14 * T))
    verdict = calibrated(emulator, em.Stream("y", values, sd=0.02)).attrs["verdict"]
    assert "fixed errors" not in verdict and " term of " in verdict


def test_streams_that_match_alone_can_conflict(emulator):
    streams = [
        em.Stream("y", observed(model(a, 0.4))[i::2], sd=0.02, name=name, discrepancy=None)
        for i, (name, a) in enumerate({"early": 0.45, "late": 0.55}.items())
    ]
    assert all(calibrated(emulator, each)[f"streams/{each.name}"].matches for each in streams)
    result = calibrated(emulator, streams)
    assert "'early' and 'late' together: they conflict" in result.attrs["warnings"]
    assert result["streams/late"].attrs["influence"] > 3


def test_noisy_scalars_five_sd_apart_conflict():
    design = em.design({"a": (0, 1), "b": (0, 1)}, 30, rng=0)
    scatter = np.random.default_rng(0).normal(0, 0.03, (2, 30))
    noisy = em.fit(design.assign(u=design["a"] + scatter[0], v=design["a"] + scatter[1]))
    streams = [
        em.Stream(k, z, sd=0.01, discrepancy=None) for k, z in {"u": 0.39, "v": 0.61}.items()
    ]
    assert "they conflict" in calibrated(noisy, streams).attrs["warnings"]


def test_a_posterior_in_its_priors_far_tail_is_flagged(emulator):
    stream = em.Stream("y", observed(model(0.7, 0.4)), sd=0.02, discrepancy=None)
    result = calibrated(emulator, stream, {"a": em.Normal(0.4, 0.06)})
    assert "a lies in the far tail of its prior" in result.attrs["warnings"]


def test_a_fit_worse_than_many_runs_is_flagged(emulator):
    """Two values that are wrong, and claim great precision, decide the parameters."""
    trusted = np.isin(YEARS, [2012, 2039])
    values = observed(np.where(trusted, model(0.9, 0.9), model(0.2, 0.2)))
    sd = values.copy(data=np.where(trusted, 0.01, 2.0))
    result = calibrated(emulator, em.Stream("y", values, sd=sd, discrepancy=None))
    assert "runs were before calibration" in result.attrs["warnings"]


def test_the_headline_weighs_a_failure_by_its_influence(emulator, tmp_path, monkeypatch):
    monkeypatch.setattr("emulant.report.html._images", lambda plot: [])

    def headline(year, size):
        values = observed(model(0.5, 0.4) + size * (year == YEARS))
        result = calibrated(emulator, em.Stream("y", values, sd=0.02, discrepancy=None))
        em.write_report(tmp_path / "report.html", [result])
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    assert "moves the answer by little" in headline(2000, 0.15)  # Where the parameters do nothing.
    assert "Do not rely" in headline(2039, 0.3)


def test_a_heavy_tailed_family_cannot_hide_half_a_stream(emulator):
    values = observed(model(0.5, 0.4) + np.resize([0, 0, 0, 0.5, -0.5], 40))
    stream = em.Stream("y", values, sd=0.02, family=em.StudentT(4), discrepancy=None)
    assert "16 of the 40 values of 'y'" in calibrated(emulator, stream).attrs["warnings"]


def test_recovery_draws_counts_from_the_family():
    design = em.design({"rate": (20, 80)}, 20, rng=0)
    counted = em.fit(design.assign(y=design["rate"]))
    stream = em.Stream("y", 50, family=em.Poisson(), discrepancy=None)
    found = em.recover(counted, stream, runs=3, folds=1, rng=0)
    half_widths = (found["upper"] - found["lower"]) / 2
    assert (half_widths < 1.3 * 1.645 * np.sqrt(found["median"])).all() and (half_widths > 3).all()


@pytest.mark.parametrize("family", [em.StudentT(3), em.Poisson()], ids=str)
def test_quantile_residuals_are_standard_normal(family):
    size = 1000
    design = em.design({"a": (1, 5)}, 8, rng=0)
    flat = em.fit(design.assign(y=design["a"] * xr.DataArray(np.ones(size), {"t": range(size)})))
    values = family.draw(np.full(size, 2.0), np.ones(size), np.random.default_rng(3))
    options = {"sd": 1.0 if family.has_scale else None, "family": family, "discrepancy": None}
    stream = em.Stream("y", xr.DataArray(values, {"t": range(size)}), **options)
    (group,) = em.Problem.of(flat, stream).groups
    normal = as_normal(group, np.full(size, 2.0), group.typical)
    residuals = (normal.values - 2) / np.sqrt(normal.fixed["reported"][0].diagonal())
    assert stats.kstest(residuals, "norm").pvalue > 1e-4
