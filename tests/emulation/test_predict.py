import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import emulant as em
from emulant.emulation.transforms import Transform
from tests.emulation.toys import coverage, rmse, toy

EMULATOR = em.fit(toy())
MODEL = EMULATOR["y"].model
INPUTS = {"a": [0.3, 0.31, 0.9], "b": [0.5, 0.5, 0.1]}
POINTS = EMULATOR.space.encode(INPUTS)


def dense_joint():
    """The covariance over inputs and cells, as a sum of Kronecker products."""
    unit, cells = MODEL.space.scale(POINTS), np.eye(20)
    terms = zip(MODEL.blocks, MODEL.covariances, strict=True)
    blocks = sum(np.kron(b.process.covariance(unit), t.multiply(cells)) for b, t in terms)
    return blocks + np.kron(np.eye(3), MODEL.remainder.multiply(cells))


def test_the_sd_and_joint_draws_follow_the_dense_covariance():
    prediction, joint = EMULATOR.predict(INPUTS), dense_joint()
    assert_allclose(prediction.y_sd.values.ravel() ** 2, joint.diagonal())
    draws = EMULATOR.draw(INPUTS, 20_000, rng=0).y
    assert draws.dims == ("draw", "run", "time")
    white = np.linalg.solve(
        np.linalg.cholesky(joint), (draws - prediction.y).values.reshape(-1, 60).T
    )
    assert_allclose(white @ white.T / 20_000, np.eye(60), atol=0.05)


def test_derivatives_of_the_block_model_match_differences():
    rng = np.random.default_rng(0)
    weights, variances, pullback = MODEL.linearise(POINTS)
    d_weights, d_variances = rng.normal(size=weights.shape), rng.normal(size=variances.shape)

    def objective(points):
        weights, variances = MODEL.evaluate(points)
        return (weights * d_weights).sum(1) + (variances * d_variances).sum(1)

    expected = [(objective(POINTS + h) - objective(POINTS - h)) / 2e-4 for h in np.eye(2) * 1e-4]
    assert_allclose(pullback(d_weights, d_variances).T, expected, rtol=1e-4)


def test_inputs_may_be_a_dict_a_frame_or_a_dataset_and_do_not_affect_each_other():
    expected, frame = EMULATOR.predict(INPUTS), pd.DataFrame(INPUTS, index=["p", "q", "r"])
    assert expected.y.attrs["units"] == "K"
    assert_allclose(EMULATOR.predict(frame).y.sel(run="q"), expected.y[1])
    assert_allclose(EMULATOR.predict(frame.rename_axis("run").to_xarray()).y_sd, expected.y_sd)
    assert_allclose(EMULATOR.predict({"a": 0.9, "b": 0.1}).y_sd[0], expected.y_sd[2])


def test_extrapolation_is_flagged():
    with pytest.warns(em.EmulantWarning, match="1 of 2 inputs lie outside the design in b"):
        prediction = EMULATOR.predict({"a": 0.5, "b": [0.5, 1.5]})
    assert prediction.outside_design.values.tolist() == [False, True]
    assert "outside" in prediction.attrs["warnings"]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": 0.5}, "No value for b"),
        ({"a": 0.5, "bb": 0.5}, "Did you mean 'b'"),
        ({"a": [0.1, 0.2], "b": [0.1, 0.2, 0.3]}, "equally many"),
        ({"a": np.nan, "b": 0.5}, "finite"),
        ({"a": "high", "b": 0.5}, "finite"),
    ],
)
def test_bad_inputs_are_refused(inputs, message):
    with pytest.raises(em.InputError, match=message):
        EMULATOR.predict(inputs)


def test_a_result_too_large_for_memory_is_refused_at_once():
    with pytest.raises(em.LimitError, match="fewer inputs"):
        EMULATOR.draw(INPUTS, 10**9)


@pytest.mark.parametrize("transform", [Transform(1.0), Transform(-1.0, 4.0)])
def test_moments_are_those_of_the_transformed_distribution(transform):
    normal = stats.norm(0.4, 0.9)
    mean = normal.expect(transform.inverse, lb=-15, ub=15)
    variance = normal.expect(lambda z: (transform.inverse(z) - mean) ** 2, lb=-15, ub=15)
    assert_allclose(transform.moments(np.array(0.4), np.array(0.9)), [mean, variance**0.5], 1e-6)


def test_a_log_emulator_has_log_normal_quantiles():
    logged = em.fit(np.exp(toy()), transform="log")
    quantiles = logged.quantiles(INPUTS, [0.1, 0.9])
    xr.testing.assert_allclose(np.log(quantiles), EMULATOR.quantiles(INPUTS, [0.1, 0.9]), atol=1e-6)


@pytest.mark.parametrize("offset", [0.0, -273.15])
def test_a_skewed_output_is_transformed_whatever_its_offset(offset):
    ensemble, truth = (np.exp(3 * toy(n, seed=n)) + offset for n in (60, 200))
    emulator = em.fit(ensemble)
    assert "log" in repr(emulator)
    assert rmse(emulator, truth) < 0.8 * rmse(em.fit(ensemble, method="basis"), truth)
    assert coverage(emulator, truth).mean() > 0.9
    assert EMULATOR["y"].transform is None


def test_errors_that_outputs_share_are_found_and_others_are_not(seed):
    runs, noise = (
        toy(200).drop_vars(["y", "time"]),
        np.random.default_rng(seed).normal(size=(4, 200)),
    )
    errors = {"u": noise[0] + noise[1], "v": noise[0] + noise[2], "w": noise[3]}
    emulator = em.fit(
        runs.assign({k: runs.a + 0.05 * e for k, e in errors.items()}), method="basis"
    )
    correlation = emulator.error_correlation(["u", "v"])
    signs = [np.sign(emulator[name].model.loadings.item()) for name in "uv"]
    assert correlation[0, 1] * np.prod(signs) == pytest.approx(0.5, abs=4 * 0.75 / 200**0.5)
    by_chance = emulator.error_correlation(["u", "w"])  # A test at 5% lets some through.
    assert by_chance is None or abs(by_chance[0, 1]) < 4 / 200**0.5
