import numpy as np
import pytest
import xarray as xr

import emulant as em
from tests.emulation.toys import coverage, rmse, toy

TRUTH = toy(200, seed=1)


@pytest.mark.parametrize(
    ("cells", "value", "fault"),
    [
        (slice(None), np.nan, "have no output"),
        (slice(None), -999.0, "have no output"),
        (slice(None), 1e20, "have no output"),
        (slice(3, None), np.nan, "lack over half"),
        (slice(15, None), 4e3 * np.arange(1, 11).reshape(2, 5), "blew up"),
        (slice(15, None), 3e90 * np.arange(1, 11).reshape(2, 5), "blew up"),
    ],
)
def test_a_failed_run_is_listed_and_equals_a_removed_one(cells, value, fault):
    ensemble = toy().assign_coords(run=np.arange(100, 150))
    expected = em.fit(ensemble.drop_sel(run=[107, 120])).predict(TRUTH)
    ensemble.y[[7, 20], cells] = value
    with pytest.warns(em.EmulantWarning, match=f"{fault}.*107, 120"):
        emulator = em.fit(ensemble)
    assert fault in emulator.warnings[0]
    xr.testing.assert_allclose(
        emulator.predict(TRUTH).drop_vars("failure_probability"), expected, atol=1e-6
    )


def test_clustered_failures_are_located():
    ensemble = toy(80)
    with pytest.warns(em.EmulantWarning, match=r"cluster at b from 0\.8\d* to"):
        em.fit(ensemble.where(ensemble.b < 0.85))


def test_a_rare_event_is_not_a_blow_up():
    ensemble = toy(noise=0)
    assert em.fit(ensemble.where(ensemble.a > 0.95, 0))["y"].used.all()


@pytest.mark.parametrize("kind", ["scattered", "short"])
def test_gaps_cost_little_accuracy(kind, seed):
    ensemble = toy(80, noise=0.002)
    truth, whole = toy(200, 0.002, 1), em.fit(ensemble.copy(deep=True))
    if kind == "scattered":
        ensemble["y"] = ensemble.y.where(np.random.default_rng(seed).random((80, 20)) > 0.15)
    else:
        ensemble.y[::5, 12:] = np.nan
    emulator = em.fit(ensemble)
    assert emulator["y"].used.all()
    assert rmse(emulator, truth) < 1.3 * rmse(whole, truth)
    assert coverage(emulator, truth).mean() > 0.91


def test_empty_constant_and_gappy_cells_are_handled_and_counted():
    ensemble = toy()
    ensemble.y[:, 0], ensemble.y[:, 1], ensemble.y[:9, 2] = np.nan, 7.3, np.nan
    emulator = em.fit(ensemble)
    prediction, choices = emulator.predict(TRUTH), emulator["y"].choices
    assert prediction.y[:, 0].isnull().all()
    assert prediction.y[:, 1:].notnull().all()
    assert np.allclose(prediction.y[:, 1], 7.3)
    assert (prediction.y_sd[:, 1] == 0).all()
    assert [choices[k] for k in ("cells with no values", "constant cells", "cells with gaps")] == [
        1
    ] * 3


def test_missing_scenarios_of_a_real_ensemble_cost_no_accuracy(data):
    ensemble = em.open_ensemble(data / "pism_sea_level/ensemble.nc").isel(run=slice(200)).load()
    whole = ensemble.dropna("run")
    with pytest.warns(em.EmulantWarning, match="113"):
        scores = em.validate(em.fit(ensemble)).sea_level_crps_by_run.sel(run=whole.run)
    assert scores.mean() < 1.1 * em.validate(em.fit(whole)).crps.item()


def test_a_cell_that_few_runs_have_is_not_extrapolated_wildly():
    ensemble = toy(80, noise=1e-4)
    ensemble.y[:, 5] = np.where(ensemble.a < 0.2, np.random.default_rng(0).normal(size=80), np.nan)
    assert abs(em.fit(ensemble).predict(TRUTH).y[:, 5]).max() < 6


def test_a_run_that_fails_in_every_output_is_named_once_and_reaches_the_validation():
    ensemble = toy().assign(z=toy(seed=3).y.variable)
    with pytest.warns(em.EmulantWarning, match="left out of y, z: 4") as caught:
        emulator = em.fit(ensemble.where(np.arange(50)[:, None] != 4))
    assert len(caught) == 1
    assert "y, z: 4" in em.validate(emulator).attrs["warnings"]


@pytest.mark.parametrize(
    "garbage", [-1.0, 0.7, np.linspace(1, 0, 20)], ids=["low", "usual", "ramp"]
)
def test_one_run_of_plausible_garbage_is_named_and_equals_a_removed_one(garbage):
    ensemble = toy(40, noise=0.002)
    expected = em.fit(ensemble.drop_isel(run=5))
    ensemble.y[5] = garbage
    with pytest.warns(em.EmulantWarning, match="far from what all the others predict.* y: 5\\."):
        emulator = em.fit(ensemble)
    assert rmse(emulator, TRUTH) == pytest.approx(rmse(expected, TRUTH))
    assert em.fit(ensemble, keep_extremes=True)["y"].used.all()


def test_a_copy_is_left_out_and_its_original_kept():
    ensemble = toy(40)
    ensemble.y[[5, 9]] = ensemble.y.values[[4, 8]]
    with pytest.warns(em.EmulantWarning, match="copy another run's output.* y: 5, 9\\."):
        assert em.fit(ensemble)["y"].used.sum() == 38


@pytest.mark.parametrize("count", [3, 6])
def test_a_real_second_regime_is_not_garbage(count):
    ensemble = toy(60)
    beyond = ensemble.a + ensemble.b >= np.sort(ensemble.a + ensemble.b)[-count]
    assert em.fit(ensemble.where(~beyond, -2 + 0.1 * ensemble.a))["y"].used.all()


def test_the_chance_of_failure_follows_the_inputs():
    ensemble = toy(80)
    with pytest.warns(em.EmulantWarning, match="no output"):
        emulator = em.fit(ensemble.where(ensemble.a < 0.7))
    chance = emulator.predict({"a": [0.2, 0.55, 0.85], "b": 0.5})["failure_probability"]
    np.testing.assert_allclose(chance, [0, 0, 1], atol=0.05)
    assert not em.fit(ensemble).failure_probability(emulator.design).any()


def test_counts_that_agree_by_chance_are_all_kept():
    runs = toy(40).isel(run=np.repeat(np.arange(40), 3)).drop_vars(["y", "time"])
    counts = np.random.default_rng(0).poisson(2 * runs.a)
    assert em.fit(runs.assign(y=("run", counts)))["y"].used.all()
