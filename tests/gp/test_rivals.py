"""Each richer process is found where it applies, and only there, through the public functions."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.stats import norm

import emulant as em

pytestmark = pytest.mark.filterwarnings("ignore::emulant.EmulantWarning")
RIVALS = {"noise varies with", "error varies with", "resolution", "own variance at each value of"}


def points(count, names="abc", seed=0):
    return pd.DataFrame(np.random.default_rng(seed).random((count, len(names))), columns=[*names])


def fit(runs, y, method="basis", **options):
    return em.fit(em.open_ensemble(runs.assign(y=y), list(runs)), method=method, **options)


def predict(emulator, inputs, **options):
    prediction = emulator.predict(inputs, **options)
    return prediction["y"].to_numpy(), prediction["y_sd"].to_numpy()


def noise_sd(x):
    return np.asarray(0.02 + 0.6 * np.exp(-(((x["a"] - 0.5) / 0.15) ** 2)))


def smooth(x):
    return np.asarray(np.sin(3 * x["a"]) + x["b"])


def fine(x):
    return np.asarray(np.sin(5 * x["a"]) * x["b"] + x["c"] ** 2)


def kinked(x):
    return np.asarray(abs(x["a"] - 0.4) + np.sin(14 * x["b"]) / 2 + x["a"] * x["c"])


def cone(x):
    return np.asarray(np.hypot(x["a"] - 0.3, x["b"] - 0.6) ** 0.5)


def noisy_emulator(sites=60, replicates=5):
    runs = pd.concat([points(sites)] * replicates, ignore_index=True)
    return fit(runs, smooth(runs) + np.random.default_rng(1).normal(0, noise_sd(runs)))


def resolutions_emulator(seed=0, labels=("coarse", "fine")):
    runs = points(108, seed=seed).assign(grid=np.repeat(labels, [100, 8]))
    coarse = 0.8 * fine(runs) + 0.5 * runs["a"] - 0.3
    return fit(runs, np.where(runs["grid"] == labels[1], fine(runs), coarse))


def anova_emulator(**options):
    return fit(points(150), kinked(points(150)), **options)


def threshold(x):
    return np.tanh(12 * (x.to_numpy() ** 2 @ np.ones(x.shape[1]) - 1.6))


def index_emulator():
    runs = points(200, "abcde")
    return fit(runs, threshold(runs) + np.random.default_rng(1).normal(0, 0.4, 200))


def local_emulator():
    return fit(points(300, "ab"), cone(points(300, "ab")))


def bounded_emulator():
    emulator = fit(points(50), (3 * smooth(points(50)) - 2.8).clip(0), "auto")
    assert emulator["y"].link.censored
    return emulator


def regimes_emulator():
    runs = points(70)
    emulator = fit(runs, smooth(runs) + 4 * (runs["b"] + runs["c"] / 4 > 0.6), "auto")
    assert len(emulator["y"].regimes) == 2
    return emulator


@pytest.mark.parametrize(("sites", "replicates"), [(60, 5), (300, 1)])
def test_the_spread_follows_noise_that_varies(sites, replicates):
    emulator, new = noisy_emulator(sites, replicates), points(1000, seed=9)
    ratio = predict(emulator, new)[1] / noise_sd(new)
    assert emulator["y"].choices["noise varies with"] == "a"
    assert ratio[noise_sd(new) < 0.03].mean() < 2.5
    assert 0.75 < ratio[noise_sd(new) > 0.3].mean() < 1.25


@pytest.mark.parametrize("names", ["ab", "abcd"])
def test_fast_variation_is_not_taken_for_noise(names):
    def ripples(x):
        return np.sin(30 * x["a"] + 15 * x["b"]) + 2 * x[names[-1]]

    runs, new = points(300, names), points(500, names, 9)
    assert np.std(predict(fit(runs, ripples(runs)), new)[0] - ripples(new)) < 0.1


def test_the_anova_kernel_predicts_sums_of_rough_effects_better():
    new, emulators = points(500, seed=9), (anova_emulator(), anova_emulator(kernel="matern52"))
    anova, radial = (np.std(predict(each, new)[0] - kinked(new)) for each in emulators)
    assert [each["y"].choices["kernel"] for each in emulators] == ["ANOVA", "matern52"]
    assert anova < radial / 3


def test_the_variance_is_large_only_where_the_function_is_rough():
    emulator, new = local_emulator(), points(2000, "ab", 9)
    mean, sd = predict(emulator, new)
    assert RIVALS & emulator["y"].choices.keys()
    assert np.median(sd[cone(new) < 0.3]) > 5 * np.median(sd[cone(new) > 0.6])
    assert np.mean(abs(mean - cone(new)) < 1.96 * sd) > 0.9


@pytest.mark.parametrize("labels", [("coarse", "fine"), (2.0, 0.5)])
def test_many_coarse_runs_and_a_few_fine_ones_predict_the_fine_model(labels):
    new, covered = points(300, seed=9), []
    for seed in range(2):
        emulator = resolutions_emulator(seed, labels)
        mean, sd = predict(emulator, new.assign(grid=labels[1]))
        assert "grid" in map(emulator["y"].choices.get, RIVALS)
        assert np.std(mean - fine(new)) < 0.02
        covered.append(np.mean(abs(mean - fine(new)) < 1.96 * sd))
    assert np.mean(covered) > 0.89


def test_a_curve_restores_a_threshold_that_noise_has_rounded_off():
    emulator, new = index_emulator(), points(1000, "abcde", 9)
    model = emulator["y"].model
    plain = replace(
        model, blocks=(replace(model.blocks[0], process=model.blocks[0].process.process),)
    )
    errors = [each.predict(new.to_numpy())[0][:, 0] - threshold(new) for each in (model, plain)]
    assert emulator["y"].choices["single-index curve"] == "used"
    assert errors[0].std() < 0.9 * errors[1].std()


@pytest.mark.parametrize(("sites", "replicates"), [(2, 100), (8, 25)])
def test_replicates_settle_the_noise_however_few_the_distinct_inputs(sites, replicates):
    runs = pd.concat([points(sites)] * replicates, ignore_index=True)
    emulator = fit(runs, smooth(runs) + np.random.default_rng(1).normal(0, 0.1, 200))
    assert_allclose(predict(emulator, runs[:sites])[1].mean(), 0.1, rtol=0.25)


def test_even_noise_on_a_smooth_function_gets_the_plain_process():
    runs = points(150)
    choices = fit(runs, fine(runs) + np.random.default_rng(1).normal(0, 0.05, 150))["y"].choices
    assert not {*RIVALS, "single-index curve"} & choices.keys()


def test_a_kernel_is_refused_where_it_is_no_covariance():
    with pytest.raises(em.InputError, match="at most 3"):
        fit(points(20, "abcd"), fine(points(20)), kernel="spherical")


@pytest.mark.parametrize(
    "make",
    [
        *(noisy_emulator, resolutions_emulator, anova_emulator, local_emulator, index_emulator),
        *(bounded_emulator, regimes_emulator),
    ],
)
def test_a_richer_emulator_serves_every_use(make, tmp_path):
    emulator = make()
    fixed = {"grid": "fine"} if "grid" in emulator.space.names else {}
    truth = dict.fromkeys(emulator.space.names, 0.2) | fixed
    emulator.save(tmp_path / "emulator.nc")
    loaded = em.load(tmp_path / "emulator.nc")
    xr.testing.assert_allclose(loaded.draw(truth, 3, rng=0), emulator.draw(truth, 3, rng=0))
    assert 0.9 < em.validate(loaded)["coverage"].item() <= 1
    assert 0.6 < em.sensitivity(loaded, fixed=fixed, rng=0)["first"].sum() < 1.02

    # With only b free, quadrature over b and the emulator's own quantiles gives every answer.
    others = {name: value for name, value in truth.items() if name != "b"}
    grid, priors = (np.arange(400) + 0.5) / 400, {"b": em.Uniform(0, 1)}
    values = loaded.quantiles(others | {"b": grid}, grid)["y"].to_numpy()
    mean, sd = predict(loaded, others | {"b": grid})
    assert_allclose(values.mean(0), mean, atol=0.02 * sd.max())

    projected = em.project(loaded, fixed=others, priors=priors, rng=0)
    assert abs(projected["mean"] - values.mean()) < 4 * projected["mean_mcse"]
    assert_allclose(projected["sd"], values.std(), rtol=0.06)

    observed, error = predict(loaded, truth)[0].item(), 0.1
    stream = em.Stream("y", xr.DataArray(observed), sd=error, discrepancy=None)
    match = em.history_match(loaded, stream, priors, fixed=others, rng=0)
    assert match.implausibility({"b": 0.2}) < 0.5
    below = norm.cdf(observed, values, error).mean(0)
    assert_allclose(match.share_left, np.mean(abs(norm.ppf(below)) < 3), atol=0.08)

    density = norm.pdf(observed, values, error).mean(0)
    stopping = em.Stopping(precision=0.2)
    posterior = em.calibrate(loaded, stream, priors, fixed=others, stopping=stopping, rng=0)
    assert_allclose(posterior["posterior"]["b"].mean(), grid @ density / density.sum(), atol=0.04)


@pytest.mark.parametrize("unstated", [0.0, 0.1])
def test_stated_errors_weight_the_runs_and_leave_the_forced_mean(unstated, seed):
    runs, new, rng = points(120), points(500, seed=9), np.random.default_rng(seed + 1)
    errors = rng.choice([0.01, 1.0], 120)
    y = smooth(runs) + rng.normal(0, np.hypot(errors, unstated))
    ensemble = em.open_ensemble(runs.assign(y=y, se=errors), list(runs))
    emulator = em.fit(ensemble, errors={"y": "se"}, method="basis")
    mean, sd = predict(emulator, new, forced_mean=True)
    ignoring = predict(fit(runs, y), new)[0]
    assert emulator["y"].choices["stated errors"] == "used"
    assert np.std(mean - smooth(new)) < np.std(ignoring - smooth(new)) / (1 if unstated else 2)
    assert np.std(mean - smooth(new)) < 0.02 + unstated
    assert np.sqrt(np.mean(((mean - smooth(new)) / sd) ** 2)) < 2  # The errors share few degrees.
    assert sd.mean() < 0.02 + unstated


def test_the_spread_of_a_whole_field_follows_noise_that_varies(seed):
    rng, time = np.random.default_rng(seed + 1), np.linspace(0, 1, 200)

    def simulate(x):
        noise = noise_sd(x)[:, None] * rng.standard_normal((len(x), len(time)))
        return 3 * np.sin(np.add.outer(smooth(x), 4 * time)) + noise

    runs, new = points(100), points(300, seed=9)
    parameters = {name: ("run", runs[name]) for name in runs}
    emulator = em.fit(xr.Dataset({"y": (("run", "t"), simulate(runs))}, parameters), method="basis")
    mean, sd = predict(emulator, new)
    loud, quiet = noise_sd(new) > 0.4, noise_sd(new) < 0.03
    assert emulator["y"].choices["remainder varies with"] == "a"
    assert 0.9 < np.mean((abs(simulate(new) - mean) < 1.96 * sd)[loud]) < 0.99
    assert np.median(sd[quiet]) < 0.1
    drawn = emulator.draw(new[:5], 50, rng=seed)["y"].to_numpy()
    assert_allclose(np.mean(((drawn - mean[:5]) / sd[:5]) ** 2, axis=(0, 2)), 1, atol=0.3)
    by_run = em.validate(emulator)["y_coverage_by_run"].to_numpy()
    assert by_run[noise_sd(runs) > 0.4].mean() > 0.9
