"""The predictive checks: their p-values are uniform when they should be, and faults are named."""

import numpy as np
import pytest
import xarray as xr
from scipy import linalg, stats
from scipy.ndimage import gaussian_filter1d

import emulant as em
from emulant.calibration.algebra import Across, Whitener, independent, matrix
from emulant.calibration.checks import monte_carlo, predictive
from emulant.calibration.checks.findings import findings
from emulant.calibration.checks.hypotheses import Hypothesis
from emulant.calibration.checks.linear_model import LinearModel
from emulant.calibration.checks.linearised import linearised
from emulant.calibration.checks.quantile_residuals import as_normal
from emulant.calibration.checks.regions import Search
from emulant.calibration.checks.residuals import Errors, Regression, Solution
from emulant.calibration.fits import Fit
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


@pytest.fixture
def calibrated(seed):
    return lambda *problem: em.calibrate(*problem, stopping=QUICK, rng=seed)


def fits_at(problem, point):
    return [Fit(*each) for each in problem.evaluate(point)]


def linear_model(problem, point):
    hypotheses = [Hypothesis(fit) for fit in fits_at(problem, point)]
    return LinearModel([h.errors for h in hypotheses], *linearised(problem, point, hypotheses))


def white(size):
    parts = [independent(np.ones(size))]
    return Errors(parts, Whitener(parts, size, None))


def noisy_runs(count, rng):
    """Runs of 120 values, each with smooth noise of its own, of sd 0.05."""
    a, b = rng.random((2, count))
    t = np.linspace(0, 1, 120)
    noise = gaussian_filter1d(rng.standard_normal((count, 120)), 1.5, mode="wrap")
    y = np.outer(a, t) + np.outer(b, np.sin(5 * t)) + 0.05 * noise / noise.std()
    return xr.Dataset({"y": (("run", "t"), y)}, {"a": ("run", a), "b": ("run", b), "t": t})


@pytest.fixture(scope="module")
def noisy(seed):
    return em.fit(noisy_runs(40, np.random.default_rng(seed)))


def test_p_values_are_uniform_in_a_linear_model(seed):
    rng = np.random.default_rng(seed)
    slopes = 3 * rng.standard_normal((2, 3, 12))  # The last coefficient is a shared error.
    p_values = []
    for _ in range(400):
        values = rng.standard_normal((1, 3)) @ slopes + rng.standard_normal((2, 1, 12))
        both = list(map(Regression, [white(12)] * 2, values, slopes))
        overall, together = predictive.overall(both[0]), predictive.together(both)
        p_values.append([overall, together, predictive.conflicts(both, 2)[0]])
    assert stats.kstest(p_values, "uniform").pvalue.min() > 1e-4


def test_monte_carlo_p_values_are_uniform_whatever_the_errors(seed):
    rng = np.random.default_rng(seed)
    slopes, search = 3 * rng.standard_normal((2, 2, 12)), Search(np.tri(12))
    p_values = []
    for _ in range(150):
        errors = rng.standard_t(3, (2, 200, 12)).cumsum(axis=-1)
        values = rng.standard_normal((200, 2)) @ slopes + errors
        both = list(map(Regression, [white(12)] * 2, values, slopes))
        misfit = monte_carlo.misfit(both[0], [search], np.ones(12), 1 - np.eye(199))
        p_values.append([misfit, monte_carlo.together(both), monte_carlo.conflicts(both, 2)[0]])
    assert stats.kstest(p_values, "uniform").pvalue.min() > 1e-4


def test_the_fit_matches_ridge_regression():
    rng = np.random.default_rng(0)
    slopes, values = rng.standard_normal((3, 9)), rng.standard_normal(9)
    dual = slopes @ np.linalg.solve(np.eye(9) + slopes.T @ slopes, values)
    found = Solution.of([Regression(white(9), values[None], slopes)])
    np.testing.assert_allclose(found.mean[0], dual)


def test_errors_that_streams_share_match_dense_algebra(noisy):
    run, point = noisy_runs(1, np.random.default_rng(0))["y"][0], np.array([[0.5, 0.5]])
    options = {"sd": 0.01, "discrepancy": None, "inflation": 1.0}
    shifts = [em.Systematic(0.1, name="both"), em.Systematic(0.2)]
    streams = [em.Stream("y", run[i::2], name=f"y{i}", errors=shifts, **options) for i in (0, 1)]
    found = linear_model(em.Problem.of(noisy, streams), point)

    model, order = noisy["y"].model, np.r_[0:120:2, 1:120:2]
    variances = [*model.evaluate(point)[1][0], 1]
    terms = zip(variances, [*model.covariances, model.remainder], strict=True)
    emulator = sum(v * term.multiply(np.eye(120)) for v, term in terms)[np.ix_(order, order)]
    stated = 0.01**2 * np.eye(120) + 0.1**2 + linalg.block_diag(*np.full((2, 60, 60), 0.2**2))
    values, slopes = np.hstack(found.values), np.hstack(found.slopes)
    dense = values @ np.linalg.solve(slopes.T @ slopes + emulator + stated, values)
    np.testing.assert_allclose(predictive.joint_distance(found.regressions), dense)


def test_errors_across_many_control_settings_are_drawn_without_their_matrix(monkeypatch, seed):
    monkeypatch.setattr("emulant.calibration.algebra.DENSE", 0)
    rng, count = np.random.default_rng(seed), 10_000
    within = LowRank(rng.uniform(-0.5, 0.5, (2, 6)), 0.5)  # No variance exceeds one.
    errors = Across(within, 0.6 + 0.4 * np.eye(3), np.arange(6) % 3)
    found = np.cov(errors.draw(count, rng).T)
    np.testing.assert_allclose(found, matrix([errors], 6), atol=4.5 * np.sqrt(2 / count))


def test_new_runs_pass_although_few_runs_gave_the_patterns_of_error(noisy, seed):
    """Normal theory rejects far too many of them. A misfit of 6 sd in a tenth is still found."""
    count = 16
    by_chance = stats.binom.isf(1e-3, count, 0.05)
    normal, plain, shifted = np.zeros((3, count), bool)
    for i, run in enumerate(noisy_runs(count, np.random.default_rng(seed + 1))["y"]):
        point = np.clip([[run["a"], run["b"]]], 0.1, 0.9)
        for failed, shift in (shifted, 0.3 * (abs(run["t"] - 0.6) < 0.05)), (plain, 0):
            problem = em.Problem.of(noisy, em.Stream("y", run + shift, sd=0.01, discrepancy=None))
            failed[i] = not findings(problem, point, fits_at(problem, point))[0].outcome.matches
        normal[i] = predictive.overall(*linear_model(problem, point).regressions) < 0.05
    assert plain.sum() <= by_chance < min(normal.sum(), shifted.sum())


def test_a_right_model_passes_with_no_warning(calibrated, emulator):
    result = calibrated(emulator, em.Stream("y", observed(model(0.5, 0.4)), sd=0.02))
    assert result.attrs["verdict"] == "The model matches 'y' within the fixed errors."
    assert not result.attrs["warnings"]


@pytest.mark.parametrize("discrepancy", [None, "auto"])
def test_a_misfit_is_found_and_its_region_named(calibrated, emulator, discrepancy):
    values = observed(model(0.5, 0.4) + 0.08 * ((YEARS >= 2020) & (YEARS < 2030)))
    result = calibrated(emulator, em.Stream("y", values, sd=0.02, discrepancy=discrepancy))
    attrs = result["streams/y"].attrs
    assert not attrs["matches"] and attrs["region"] == "time 2020 to 2029"
    assert attrs["region"] in result.attrs["warnings"]


def test_a_discrepancy_that_does_the_work_is_named(calibrated, emulator):
    values = observed(model(0.5, 0.4) + 0.026 * np.cos(14 * T))
    verdict = calibrated(emulator, em.Stream("y", values, sd=0.02)).attrs["verdict"]
    assert "fixed errors" not in verdict and " term of " in verdict


def test_streams_that_match_alone_can_conflict(calibrated, emulator):
    streams = [
        em.Stream("y", observed(model(a, 0.4))[i::2], sd=0.02, name=name, discrepancy=None)
        for i, (name, a) in enumerate({"early": 0.45, "late": 0.55}.items())
    ]
    assert all(calibrated(emulator, each)[f"streams/{each.name}"].matches for each in streams)
    result = calibrated(emulator, streams)
    assert "'early' and 'late' together: they conflict" in result.attrs["warnings"]
    assert result["streams/late"].attrs["influence"] > 3


def test_noisy_scalars_seven_sd_apart_conflict(calibrated, seed):
    design = em.design({"a": (0, 1), "b": (0, 1)}, 30, rng=seed)
    scatter = np.random.default_rng(seed).normal(0, 0.03, (2, 30))
    scalars = em.fit(design.assign(u=design["a"] + scatter[0], v=design["a"] + scatter[1]))
    streams = [
        em.Stream(k, z, sd=0.01, discrepancy=None) for k, z in {"u": 0.34, "v": 0.66}.items()
    ]
    assert "they conflict" in calibrated(scalars, streams).attrs["warnings"]


def test_a_posterior_in_its_priors_far_tail_is_flagged(calibrated, emulator):
    stream = em.Stream("y", observed(model(0.7, 0.4)), sd=0.02, discrepancy=None)
    result = calibrated(emulator, stream, {"a": em.Normal(0.4, 0.06)})
    assert "a lies in the far tail of its prior" in result.attrs["warnings"]


def test_a_fit_worse_than_many_runs_is_flagged(calibrated, emulator):
    """Two values that are wrong, and claim great precision, decide the parameters."""
    trusted = np.isin(YEARS, [2012, 2039])
    values = observed(np.where(trusted, model(0.9, 0.9), model(0.2, 0.2)))
    sd = values.copy(data=np.where(trusted, 0.01, 2.0))
    result = calibrated(emulator, em.Stream("y", values, sd=sd, discrepancy=None))
    assert "runs were before calibration" in result.attrs["warnings"]


def test_the_headline_weighs_a_failure_by_its_influence(
    calibrated, emulator, tmp_path, monkeypatch
):
    monkeypatch.setattr("emulant.report.html._images", lambda plot: [])

    def headline(year, size):
        values = observed(model(0.5, 0.4) + size * (year == YEARS))
        result = calibrated(emulator, em.Stream("y", values, sd=0.02, discrepancy=None))
        em.write_report(tmp_path / "report.html", [result])
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    assert "moves the answer by little" in headline(2000, 0.15)  # Where the parameters do nothing.
    assert "Do not rely" in headline(2039, 0.3)


def test_a_heavy_tailed_family_cannot_hide_half_a_stream(calibrated, emulator):
    values = observed(model(0.5, 0.4) + np.resize([0, 0, 0, 0.5, -0.5], 40))
    stream = em.Stream("y", values, sd=0.02, family=em.StudentT(4), discrepancy=None)
    assert "16 of the 40 values of 'y'" in calibrated(emulator, stream).attrs["warnings"]


def test_recovery_draws_counts_from_the_family(seed):
    design = em.design({"rate": (20, 80)}, 20, rng=0)
    counted = em.fit(design.assign(y=design["rate"]))
    stream = em.Stream("y", 50, family=em.Poisson(), discrepancy=None)
    found = em.recover(counted, stream, runs=3, folds=1, rng=seed)
    half_widths = (found["upper"] - found["lower"]) / 2
    assert (half_widths < 1.3 * 1.645 * np.sqrt(found["median"])).all() and (half_widths > 3).all()


@pytest.mark.parametrize("family", [em.StudentT(3), em.Poisson()], ids=str)
def test_quantile_residuals_are_standard_normal(family, seed):
    size = 1000
    design = em.design({"a": (1, 5)}, 8, rng=0)
    flat = em.fit(design.assign(y=design["a"] * xr.DataArray(np.ones(size), {"t": range(size)})))
    values = family.draw(np.full(size, 2.0), np.ones(size), np.random.default_rng(seed + 1))
    options = {"sd": 1.0 if family.has_scale else None, "family": family, "discrepancy": None}
    stream = em.Stream("y", xr.DataArray(values, {"t": range(size)}), **options)
    (group,) = em.Problem.of(flat, stream).groups
    normal = as_normal(group, np.full(size, 2.0), group.typical)
    residuals = (normal.values - 2) / np.sqrt(normal.fixed["reported"][0].diagonal())
    assert stats.kstest(residuals, "norm").pvalue > 1e-4


def test_a_discrepancy_that_swamps_the_runs_spoils_the_answer(calibrated, emulator):
    stream = em.Stream("y", observed(model(0.5, 0.4) + 280), sd=0.02)  # Not as an anomaly.
    attrs = calibrated(emulator, stream)["streams/y"].attrs
    assert attrs["influence"] == np.inf and "say almost nothing" in attrs["verdict"]


def test_a_misspelt_control_input_is_named(calibrated):
    runs, flow = em.design({"flow": (0, 1), "k": (1, 2)}, 20, rng=0), np.linspace(0, 1, 9)
    values = xr.DataArray(1.5 * flow, {"test": ("obs", np.arange(9)), "Q": ("obs", flow)}, "obs")
    emulator = em.fit(runs.assign(y=runs["flow"] * runs["k"]))
    for name in ("flow rate", "Flow_lps", "Pump flow (l/s)"):
        with pytest.raises(em.InputError, match="If it is that control input, rename it 'flow'"):
            em.Problem.of(emulator, em.Stream("y", values.rename(Q=name)))
    meant = em.Stream("y", values.rename(Q="flow rate"))
    assert "flow" in em.Problem.of(emulator, meant, {"flow": em.Uniform(0, 1)}).names
    result = calibrated(emulator, em.Stream("y", values, sd=0.02))
    assert "No axis or parameter is called 'test' or 'Q'" in result.attrs["warnings"]
