import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import emulant as em
from emulant.emulation.fitting import fit_quietly
from emulant.emulation.predictive import LatentNormal, Predictive
from emulant.emulation.transforms import Transform
from emulant.gp.held_out import normal_crps as crps
from tests.emulation.toys import rmse, toy

ENSEMBLE = toy(60)
EMULATOR = em.fit(ENSEMBLE)


def integrated_crps(distribution, value):
    below = integrate.quad(lambda x: distribution.cdf(x) ** 2, -20, value, points=[0])[0]
    return below + integrate.quad(lambda x: distribution.sf(x) ** 2, value, 50)[0]


def test_crps_is_its_defining_integral():
    assert_allclose(crps(np.array(1.3), np.array(0.7)), integrated_crps(stats.norm(0, 0.7), 1.3))
    assert crps(np.array(-2.0), np.array(0.0)) == 2
    one = np.ones((1, 1))
    logged = Predictive([LatentNormal(0 * one, 0.5 * one, Transform())], one).crps(1.5 * one)
    assert_allclose(logged, integrated_crps(stats.lognorm(0.5), 1.5), rtol=0.005)


def test_k_fold_equals_refitting_by_hand():
    fold, errors = np.random.default_rng(5).permutation(60) % 3, np.empty((60, 20))
    for i in range(3):
        training, held = ENSEMBLE.isel(run=fold != i), ENSEMBLE.isel(run=fold == i)
        other = fit_quietly(training, EMULATOR.options, EMULATOR.space)
        errors[fold == i] = held.y - other.predict(held).y
    scores = em.validate(EMULATOR, folds=3, rng=5)
    assert_allclose(scores.rmse, np.sqrt((errors**2).mean()))
    assert_allclose(scores.y_rmse_by_time, np.sqrt((errors**2).mean(0)))
    assert_allclose(scores.y_rmse_by_run, np.sqrt((errors**2).mean(1)))
    assert_allclose(scores.y_actual - scores.y_predicted, errors, atol=1e-12)


def test_leave_one_out_foretells_the_error_on_new_runs():
    scores = em.validate(EMULATOR)
    assert_allclose(scores.rmse, rmse(EMULATOR, toy(500, seed=1)), rtol=0.2)
    assert_allclose(scores.y_standardised_error.std(), 1, rtol=0.1)
    assert 0.92 < scores.coverage < 0.98


def test_the_baseline_is_a_linear_fit_with_each_run_left_out():
    x, y = np.column_stack([np.ones(60), ENSEMBLE.a, ENSEMBLE.b]), ENSEMBLE.y.values
    fits = (np.linalg.lstsq(np.delete(x, i, 0), np.delete(y, i, 0))[0] for i in range(60))
    errors = np.array([y[i] - x[i] @ fit for i, fit in enumerate(fits)])
    assert_allclose(em.validate(EMULATOR).baseline_rmse, np.sqrt((errors**2).mean()))


def test_folds_must_make_sense():
    with pytest.raises(em.InputError, match="between 2 and the 60"):
        em.validate(EMULATOR, folds=1)


@pytest.mark.parametrize("name", ["uvic", "sicopolis", "genie"])
def test_intervals_cover_real_held_out_runs(data, name):
    assert 0.92 < em.validate(em.fit(data / name / "ensemble.nc"), folds=5).coverage < 0.98


def test_an_emulator_with_no_skill_is_reported_and_a_good_one_is_not():
    noise = ENSEMBLE.assign(y=("run", np.random.default_rng(0).normal(size=60)))
    with pytest.warns(em.EmulantWarning, match="hardly better than the ensemble's mean"):
        scores = em.validate(em.fit(noise))
    assert_allclose(scores.mean_rmse, noise.y.std() * 60 / 59)
    assert not em.validate(EMULATOR).attrs["warnings"]


def test_a_level_with_no_skill_is_named():
    rng, runs = np.random.default_rng(0), toy(150).isel(time=-1, drop=True)
    kind = np.repeat(["u", "v", "w"], 50)
    runs = runs.assign_coords(kind=("run", kind))
    runs["y"] = runs.y.where(kind != "w", rng.normal(runs.y.mean(), 0.5, 150))
    with pytest.warns(em.EmulantWarning, match="kind = w"):
        skill = em.validate(em.fit(runs))["skill_by_input_region"].squeeze()
    assert skill.sel(input_region="kind = w") < 0.15 < skill.sel(input_region="kind = u")


@pytest.mark.parametrize("transform", [None, (-3, 4)])
def test_a_stream_that_observes_every_cell_has_the_scores_of_its_output(transform):
    stream = em.Stream("y", ENSEMBLE.y.isel(run=0, drop=True), sd=0.1)
    scores = em.validate(em.fit(ENSEMBLE, transform=transform), streams=stream)
    for key in ("rmse", "crps", "coverage", "baseline_crps", "skill"):
        assert_allclose(scores[f"stream_{key}"], scores[key], rtol=0.02)


def test_a_stream_that_sees_only_noise_is_reported():
    noise = np.random.default_rng(0).normal(0, 0.01, (60, 20))
    runs = ENSEMBLE.assign(y=ENSEMBLE.a + ENSEMBLE.y.copy(data=noise))
    anomaly = em.Anomaly(time=(0, 1))
    stream = em.Stream("y", anomaly(runs.y.isel(run=0, drop=True)), sd=0.1, operator=anomaly)
    with pytest.warns(em.EmulantWarning, match="what the stream y observes hardly better"):
        assert em.validate(em.fit(runs), streams=[stream]).skill > 0.9


@pytest.mark.parametrize("name", ["quantile", "output", "draw", "input_region", "skill"])
@pytest.mark.parametrize("role", ["time", "a"])
def test_an_axis_or_parameter_may_have_a_name_that_results_use(name, role):
    runs = toy(15).rename({role: name})
    with warnings.catch_warnings(action="ignore"):  # That a posterior cannot hold "draw".
        emulator = em.fit(runs)
    results = emulator.quantiles(runs), emulator.draw(runs, 2), em.validate(emulator)
    assert [result.y.shape for result in results[:2]] == [(3, 15, 20), (2, 15, 20)]
    assert results[2].skill.dims == ("output",)
    assert sum(f"{name}_" in result.variables for result in results) == 1


def test_an_output_that_is_exactly_linear_passes():
    runs = em.design({"a": (0, 1), "b": (0, 1)}, 30, rng=0)
    assert not em.validate(em.fit(runs.assign(y=2 * runs["a"] - runs["b"]))).attrs["warnings"]
