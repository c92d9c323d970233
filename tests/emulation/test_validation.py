import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import emulant as em
from emulant.emulation.fitting import fit_quietly
from emulant.emulation.predictive import LatentNormal, Predictive
from emulant.emulation.predictive import normal_crps as crps
from emulant.emulation.transforms import Transform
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
