import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import emulant as em
from emulant.sensitivities import screen, sensitivity

SLOPES = np.array([[1.0, 0.5, 0], [0.2, -1, 0.1], [1, 1, 0.3], [0, 0.4, 0]])
TIME = {"time": [0.0, 1, 2, 3]}


def stream(sd, cells=slice(None), **options):
    observed = xr.DataArray(np.zeros(4), TIME)[cells]
    return em.Stream("y", observed, sd=sd, discrepancy=None, **options)


def test_a_linear_gaussian_model_gives_the_closed_form(emulate, tmp_path):
    emulator, sd = emulate(lambda *x: SLOPES @ x, coords=TIME), np.array([0.1, 0.2, 0.3])
    priors = {name: em.Normal(0, s) for name, s in zip("abc", sd, strict=True)}
    streams = [stream(0.1, [0, 1], name="early"), stream(0.05, [2, 3], name="late")]
    screen(emulator, streams, priors, rng=0).to_netcdf(tmp_path / "screen.nc")
    found = xr.load_dataset(tmp_path / "screen.nc")
    white = SLOPES * sd / [[0.1], [0.1], [0.05], [0.05]]

    def narrowing(rows):
        return 1 - np.linalg.inv(np.eye(rows.shape[1]) + rows.T @ rows).diagonal() ** 0.5

    assert_allclose(found.narrowing, narrowing(white), atol=1e-4)
    assert_allclose(found.narrowing_by_stream[1], narrowing(white[2:]), atol=1e-4)
    assert_allclose(found.narrowing_given[:2, 2], narrowing(white[:, :2]), atol=1e-4)
    values = np.linalg.eigvalsh(white.T @ white)[::-1]
    assert_allclose([*found.eigenvalues, found.condition], [*values, values[0] / values[2]], 1e-3)
    vectors = found.eigenvectors.values
    assert_allclose(vectors.T * values @ vectors, white.T @ white, 1e-3)
    del priors["c"]
    held = screen(emulator, streams, priors, fixed={"c": 0}, at={"a": 0.1})
    assert_allclose(held.narrowing, narrowing(white[:, :2]), atol=1e-4)


@pytest.mark.parametrize("combine", [np.add, np.multiply])
def test_parameters_with_large_indices_that_trade_off_are_named(emulate, combine):
    emulator = emulate(lambda a, b, c: np.outer([1, 2, 3, 4], combine(a, b)), 64, (1, 3), TIME)
    assert (sensitivity(emulator, rng=0).total[0, :2] > 0.45).all()
    found = screen(emulator, stream(0.1), rng=0)
    assert list(found.status) == ["trades off", "trades off", "inactive"]
    assert "a trades off with b, and is not separately identifiable" in found.advice[0].item()
    assert found.correlation[0, 1] < -0.8
    assert screen(emulator, stream(0.1), fixed={"b": 2}, rng=0).status[0] == "constrained"


def test_three_parameters_that_trade_off_only_together_are_named(emulate):
    emulator = emulate(lambda *x: np.ones((4, 3)) @ x, coords=TIME)
    assert "b trades off with a and c" in screen(emulator, stream(0.01), rng=0).advice[1].item()


def test_screening_follows_the_observations_unless_told_to_average(emulate):
    """The first parameter matters only where it is large."""
    emulator = emulate(lambda a, b, c: np.array([a**6, b, 0 * c, 0 * c]), 64, (0, 1), TIME)

    def narrowing(a, **options):
        observed = xr.DataArray([a**6, 0.5, 0, 0], TIME)
        given = em.Stream("y", observed, sd=0.05, discrepancy=None)
        return float(screen(emulator, given, rng=0, **options).narrowing[0])

    assert_allclose(narrowing(0.9), 1 - (1 + (6 * 0.9**5 / 0.05) ** 2 / 12) ** -0.5, atol=0.01)
    assert narrowing(0.2) < 0.5
    assert_allclose(narrowing(0.2, at="priors"), narrowing(0.9, at="priors"), atol=1e-6)


@pytest.mark.parametrize("edge", [0.8, 0.93])
def test_a_cliff_away_from_the_best_fit_is_not_inactive(emulate, edge):
    emulator = emulate(lambda a, b, c: (1 + a) / (1 + np.exp((c - edge) / 0.02)), 150, (0, 1))
    seen = em.Stream("y", 1.6, sd=0.1, discrepancy=None)
    found = screen(emulator, seen, rng=0)
    assert list(found.status) == ["constrained", "inactive", "locally flat"]
    stated = float(found.advice[2].item().split("rule out values above ")[1].split(",")[0])
    assert stated == pytest.approx(edge, abs=0.05)
    assert screen(emulator, seen, at={"c": 0.3}, rng=0).status[2] == "locally flat"


def test_the_influence_of_a_linear_model_is_its_information(emulate):
    found = screen(emulate(lambda *x: SLOPES @ x, coords=TIME), stream(0.1), rng=0)
    assert_allclose(found.influence**2, np.diag(found.information[0]), rtol=4 / np.sqrt(128))


def test_unstated_noise_is_screened_at_the_size_that_the_data_show():
    runs, x = em.design({"a": (0, 1)}, 12, rng=0), np.linspace(0, 1, 30)
    wave = xr.DataArray(np.sin(9 * x), {"x": x})
    emulator = em.fit(runs.assign(y=runs["a"] * wave))
    stream = em.Stream("y", 0.4 * wave + np.random.default_rng(0).normal(0, 0.003, 30))
    predicted = 1 - screen(emulator, stream, rng=0)["narrowing"].item()
    actual = em.calibrate(emulator, stream, rng=0)["posterior"]["a"].std().item() * 12**0.5
    assert actual / 3 < predicted < 3 * actual  # Both are averages over a heavy tail of errors.
