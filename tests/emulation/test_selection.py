"""Bounds, transforms, regimes and small cells, each through the public functions."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import emulant as em
from emulant.emulation.selection import censoring, trials
from emulant.emulation.selection.bounds import censored_sides
from tests.emulation.toys import TIME, rmse, toy

PROBES = pd.DataFrame(np.random.default_rng(99).uniform(0.02, 0.98, (1500, 3)), columns=list("abc"))
pytestmark = pytest.mark.filterwarnings("ignore:.*outside the design")


def columns(points):
    return (np.asarray(points[name])[:, None] for name in "abc")


def ensemble(model, runs=60, seed=0):
    design = em.design(dict.fromkeys("abc", (0, 1)), runs, rng=seed)
    return design.assign(y=(("run", "time"), model(*columns(design))))


def crps(emulator, model):
    predictive = emulator["y"].predictive(emulator.space.encode(PROBES))
    return predictive.crps(model(*columns(PROBES))).mean()


def fraction(a, b, c):
    return (4 * (a + 0.5 * b - TIME) - c).clip(0, 1)


def threshold(a, b, c):
    return np.where(a + 0.5 * b < 1, 18 - 5 * a + 3 * c, 2 + c)


@pytest.fixture(scope="module")
def fractions():
    return em.fit(ensemble(fraction))


@pytest.fixture(scope="module")
def tipping():
    runs = ensemble(threshold, 100)
    return em.fit(runs.assign(z=1 - 3 * runs["y"] + runs["b"]))


def test_evident_bounds_hold_in_every_mean_quantile_and_draw(fractions):
    assert fractions["y"].bounds == (0, 1)
    assert "bounds: 0 to 1" in repr(fractions)
    for result in (fractions.predict, fractions.quantiles, fractions.draw):
        values = result(PROBES[:100])["y"]
        assert values.min() >= 0
        assert values.max() <= 1


def test_completing_censored_values_beats_clipping(fractions):
    clipped = em.fit(ensemble(fraction), transform=None, bounds=(0, 1), regimes=False)
    assert crps(fractions, fraction) < 0.3 * crps(clipped, fraction)
    low, _, high = fractions.quantiles(PROBES)["y"].values
    truth = fraction(*columns(PROBES))
    assert np.mean((low <= truth) & (truth <= high)) > 0.92


def test_intervals_hold_in_cells_that_few_runs_leave_uncensored():
    def rare(a, b, c):
        return (a + b**2 + np.sin(2 * c) - 3 * TIME).clip(0)

    runs, truth = ensemble(rare), rare(*columns(PROBES))
    low, _, high = em.fit(runs).quantiles(PROBES)["y"].values
    counts = (runs["y"].values > 0).sum(0)
    chosen = (truth > 0) & (counts > 0) & (counts <= 10)
    assert ((low <= truth) & (truth <= high))[chosen].mean() > 0.85


def test_rounding_errors_at_a_bound_are_censored_but_a_tail_is_not():
    ramp = np.linspace(-1, 1, 200)
    rounded, tail = ramp.clip(0) + 1e-17 * np.sin(99 * ramp), np.exp(100 * (ramp - 1))
    assert (censored_sides(rounded, (0, np.inf), 1) == -1.0 * (ramp < 0)).all()
    assert not censored_sides(tail, (0, np.inf), 1).any()


def test_cells_outside_the_learning_sample_are_completed_too(monkeypatch):
    monkeypatch.setattr(censoring, "LEARNING_CELLS", 10)
    unit = np.random.default_rng(0).random((80, 2))
    latent = 3 * (unit[:, :1] + 0.3 * unit[:, 1:] - 0.3 - 0.6 * TIME)
    values = np.where(np.random.default_rng(1).random(latent.shape) < 0.05, np.nan, latent.clip(0))
    found, _ = censoring.complete(values, -1.0 * (values == 0), unit - 0.5)
    assert (np.isnan(found) == np.isnan(values)).all()
    assert np.nanmean(np.abs(found - latent)[latent < 0]) < 0.1 * np.abs(latent[latent < 0]).mean()


@pytest.mark.parametrize(
    "values",
    [lambda a, b, c: (5 * a + b * TIME).round(), lambda a, b, c: (3 * a).round() + TIME],
    ids=["rounded", "levels"],
)
def test_values_that_repeat_at_every_level_show_no_bound(values):
    runs = ensemble(values) + 0.5
    assert em.fit(runs, regimes=False)["y"].bounds == (-np.inf, np.inf)


def test_stated_bounds_hold_even_far_outside_the_design():
    runs = toy()
    runs["y"].attrs |= {"valid_min": -5, "valid_max": 5}
    emulator, far = em.fit(runs), {"a": [-30.0, 30.0], "b": [40.0, -40.0]}
    assert emulator["y"].linear  # No run comes near, so calibration keeps its fast path.
    for result in (emulator.predict, emulator.quantiles, emulator.draw):
        assert abs(result(far)["y"]).max() <= 5
    assert "valid_min" not in emulator.predict(far)["y_sd"].attrs


def test_bounds_that_the_runs_break():
    runs = toy()
    with pytest.raises(em.InputError, match="beyond its bounds of 0 to inf"):
        em.fit(runs, bounds=(0, None))
    with pytest.raises(em.InputError, match="a lower and a higher"):
        em.fit(runs, bounds=(1, 0))
    runs["y"].attrs["valid_min"] = 0
    assert "valid range: ignored" in repr(em.fit(runs))


@pytest.mark.parametrize("transform", ["log", "logit", "sqrt", "cbrt"])
def test_exact_zeros_are_welcome_under_every_transform(transform):
    def model(a, b, c):
        return (0.7 * a + 0.3 * b * TIME - 0.2).clip(0) ** 2

    emulator = em.fit(ensemble(model, 40), transform=transform)
    low, middle, _ = emulator.quantiles(PROBES)["y"].values
    assert low.min() == 0
    assert np.abs(middle - model(*columns(PROBES))).mean() < 0.02


def test_a_moving_peak_gets_a_power_or_a_log():
    def peak(a, b, c):
        return (1 + c) * np.exp(-(((TIME - 0.2 - 0.6 * a) / (0.03 + 0.02 * b)) ** 2))

    runs = ensemble(peak)
    emulator = em.fit(runs)
    low, _, high = emulator.quantiles(PROBES)["y"].values
    truth = peak(*columns(PROBES))
    assert np.mean((low - 1e-9 <= truth) & (truth <= high + 1e-9)) > 0.92
    assert crps(emulator, peak) < 0.5 * crps(em.fit(runs, method="basis"), peak)


def test_a_smooth_output_costs_one_fit(monkeypatch):
    calls, fit_basis = [], trials.fit_basis
    monkeypatch.setattr(trials, "fit_basis", lambda *args: calls.append(1) or fit_basis(*args))
    assert em.fit(toy())["y"].linear
    assert len(calls) == 1


def test_a_threshold_gives_a_mixture_that_covers_its_edge(tipping):
    low, middle, high = tipping.quantiles(PROBES)["y"].values
    truth, near = threshold(*columns(PROBES)), abs(PROBES.a + 0.5 * PROBES.b - 1) < 0.05
    assert ((low <= truth) & (truth <= high))[near].mean() > 0.85
    assert np.mean((middle > 4) & (middle < 12)) < 0.01
    probability = tipping.predict(PROBES)["y_regime_probability"].sel(y_regime=1).values
    assert np.mean((probability > 0.5) == (truth[:, 0] < 4)) > 0.95
    assert not tipping.warnings
    assert not em.fit(tipping.ensemble, regimes=False)["y"].branches


def test_outputs_change_regime_together_and_draws_have_the_predicted_moments(tipping, tmp_path):
    tipping.save(tmp_path / "emulator.nc")
    loaded, edge = em.load(tmp_path / "emulator.nc"), {"a": 0.75, "b": 0.5, "c": 0.5}
    prediction, draws = tipping.predict(edge), loaded.draw(edge, 4000, rng=0)
    xr.testing.assert_allclose(loaded.predict(edge), prediction)
    assert ((draws["y"] > 9) == (draws["z"] < -25)).all()
    error = prediction["y_sd"].item() / 4000**0.5
    assert_allclose(draws["y"].mean(), prediction["y"].item(), atol=4 * error)


def test_validation_scores_the_mixture(tipping):
    pooled = em.validate(em.fit(tipping.ensemble, outputs="y", method="basis"))["crps"].item()
    for folds in (None, 3):
        assert em.validate(tipping, folds)["crps"].sel(output="y") < 0.6 * pooled


@pytest.mark.parametrize(
    ("model", "regimes"),
    [
        (lambda a, b, c: 4 * a + 3 * c + 1.5 * (b > 0.6), 2),
        (lambda a, b, c: np.where(a > 0.7, 0, 2 + b + c * TIME), 2),
        (lambda a, b, c: c * TIME + 4.0 * (a > 0.35) + 6.0 * (a + 0.2 * b > 0.8), 3),
    ],
    ids=["jump smaller than the trend", "constant regime", "three regimes"],
)
@pytest.mark.filterwarnings("ignore:.*is exactly 0")
def test_other_kinds_of_regime(model, regimes):
    runs = ensemble(model, 80)
    emulator = em.fit(runs)
    assert len(emulator["y"].regimes) == regimes
    assert emulator["y"].used.all()
    assert_allclose(emulator["y"].probabilities(emulator.design).sum(1), 1)
    assert crps(emulator, model) < 0.6 * crps(em.fit(runs, method="basis"), model)


def test_cells_a_millionth_of_the_others_are_emulated():
    def model(a, b, c):
        return np.hstack([1e4 * np.sin(3 * a + 2 * TIME), 1e-4 * b * np.linspace(1, 2, 4)])

    emulator = em.fit(ensemble(model, 30))
    errors = emulator.predict(PROBES)["y"].values - model(*columns(PROBES))
    assert np.abs(errors[:, -4:]).max() < 1e-7
    assert "small cells: 4" in repr(emulator)


def test_a_small_change_on_a_large_and_noisy_level_is_emulated(seed):
    def model(a, b, c, noise=0.0):
        return 1000 * (a + noise) + 3 * np.sin(2 * b) * (TIME - 0.5) + c * (TIME - 0.5) ** 2

    noise = np.random.default_rng(seed).normal(0, 0.1, (60, 1))
    predicted = em.fit(ensemble(lambda *x: model(*x, noise))).predict(PROBES)["y"].values
    change, truth = (y[:, -1] - y[:, 0] for y in (predicted, model(*columns(PROBES))))
    assert np.std(change - truth) < 0.3 * truth.std()


def test_stated_errors_discount_the_noisy_runs():
    runs, truth = toy(60, noise=0), toy(200, noise=0, seed=1)
    sd = xr.DataArray(np.where(np.arange(60) % 2, 0.3, 0.003), dims="run")
    noise = sd * xr.DataArray(np.random.default_rng(0).normal(size=60), dims="run")
    runs, truth = runs.isel(time=-1).drop_vars("time"), truth.isel(time=-1).drop_vars("time")
    runs["y"] += noise
    weighted = em.fit(runs.assign(y_se=sd), errors={"y": "y_se"})
    assert list(weighted.outputs) == ["y"]
    assert rmse(weighted, truth) < 0.5 * rmse(em.fit(runs), truth)
