"""Designs in which a run's neighbours are not like a new input's."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import emulant as em
from tests.emulation.toys import coverage, response, rmse, toy

TRUTH = toy(300, noise=0, seed=1)


def factorial(levels):
    a, b = (v.ravel() for v in np.meshgrid(*[np.linspace(0, 1, levels)] * 2))
    coords = {"a": ("run", a), "b": ("run", b), "time": TRUTH.time}
    return xr.Dataset({"y": (("run", "time"), response(a, b))}, coords)


def test_copies_count_once():
    ensemble = toy(15, noise=0)
    emulator = em.fit(ensemble.isel(run=[*range(15)] * 2))
    xr.testing.assert_allclose(emulator.predict(TRUTH), em.fit(ensemble).predict(TRUTH), atol=1e-5)
    assert emulator["y"].choices["repeated runs"] == 15
    assert not emulator["y"].failed.any()


def test_twins_in_a_parameter_with_no_effect_count_once():
    twins = toy(20, noise=0).isel(run=[*range(20)] * 2)
    emulator = em.fit(twins.assign_coords(idle=("run", np.repeat([0.0, 1.0], 20))))
    assert emulator["y"].used.sum() == 20
    assert coverage(emulator, TRUTH.assign_coords(idle=1.0)).mean() > 0.85


def test_replicates_are_held_out_together():
    replicates = toy(14, noise=0).isel(run=[*range(14)] * 3)
    replicates["y"] = replicates.y + 1e-5 * np.random.default_rng(0).standard_normal((42, 20))
    emulator = em.fit(replicates)
    assert emulator["y"].used.all()
    assert coverage(emulator, TRUTH).mean() > 0.85
    for folds in (None, 5):
        assert em.validate(emulator, folds).rmse > 0.3 * rmse(emulator, TRUTH)


@pytest.mark.parametrize("levels", [4, 5, 7])
def test_intervals_cover_what_lies_between_the_levels(levels):
    emulator = em.fit(factorial(levels))
    assert coverage(emulator, TRUTH).mean() > 0.9
    assert emulator.predict(factorial(levels)).y_sd.mean() < emulator.predict(TRUTH).y_sd.mean()


def test_the_variance_between_levels_is_in_derivatives_draws_and_files(tmp_path):
    em.fit(factorial(4)).save(tmp_path / "emulator.nc")
    process = em.load(tmp_path / "emulator.nc")["y"].model.blocks[0].process
    points = np.array([[0.1, 0.45], [0.8, 0.6]])
    mean, variance, pullback = process.linearise(points)
    assert process.grid_variances
    assert_allclose(process.covariance(points).diagonal(), variance, rtol=1e-5)
    steps = [
        process.predict(points + h)[1] - process.predict(points - h)[1] for h in np.eye(2) / 1e3
    ]
    assert_allclose(pullback(0 * mean, np.ones(2)).T, np.array(steps) * 500, rtol=1e-2)


@pytest.mark.parametrize("smooth_in_log", [True, False])
def test_a_log_uniform_design_suits_a_response_in_either_scale(smooth_in_log):
    def logged(runs):
        value = 10 ** (5 * runs.a.values - 5)
        y = runs.y.copy(data=response(runs.a if smooth_in_log else value, runs.b))
        return runs.assign(y=y).assign_coords(a=("run", value, {"lower": 1e-5, "upper": 1}))

    assert rmse(em.fit(logged(toy(60))), logged(TRUTH)) < 0.02


def test_very_few_runs_get_wide_intervals_and_a_warning():
    with pytest.warns(em.EmulantWarning, match="only 3 usable runs"):
        shares = [
            coverage(em.fit(toy(3, 0.1, seed)), toy(100, 0.1, 99)).mean() for seed in range(8)
        ]
    assert np.mean(shares) > 0.85


def test_a_threshold_that_few_runs_cross_is_not_a_blow_up():
    ensemble = toy(noise=0)
    ensemble["y"] = 1e-3 * ensemble.y + (ensemble.a >= np.sort(ensemble.a)[-3])
    assert em.fit(ensemble)["y"].used.all()
