import json

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import optimize, stats

import emulant as em
from emulant.covariance.kronecker import Kronecker
from emulant.errors import InputError

LAT, TIME = np.array([-60.0, -20, 10, 55]), np.array([0.0, 1, 2.5, 3, 5])
DECAY = {"a": 4.0, "b": 0.02, "lat": 0.02, "time": 0.3}
BETA = np.array([3, 0.02, -1e-3, 0.5, 0.01, 1e-4])


def fit(ensemble, name="y", **options):
    output = em.fit(ensemble, method="separable", **options)[name]
    return output.model, output.held_out, output.choices


def between(left, right, decay):
    return np.exp(-((left[:, None] - right) ** 2) @ [decay["a"], decay["b"]])


def over_cells(decay):
    factors = [np.exp(-decay[k] * abs(s[:, None] - s)) for k, s in (("lat", LAT), ("time", TIME))]
    return np.kron(*factors)


def terms(lat=LAT, time=TIME):
    s, t = (v.ravel() for v in np.meshgrid(lat, time, indexing="ij"))
    return np.column_stack([s**0, s, s**2, t, s * t, s**2 * t])


def simulate(runs, lat=LAT, time=TIME, sd=1.0):
    rng = np.random.default_rng(0)
    inputs, cells = rng.random((runs, 2)) * [1, 10], len(lat) * len(time)
    omega = 3.5 * between(inputs, inputs, DECAY) + 0.02 * np.eye(runs)
    white = Kronecker((lat, time), (1 / 0.02, 1 / 0.3), sd * np.ones(cells)).draw(runs, rng)
    y = terms(lat, time) @ BETA + np.linalg.cholesky(omega) @ white
    coords = {"a": ("run", inputs[:, 0]), "b": ("run", inputs[:, 1]), "lat": lat, "time": time}
    return xr.Dataset(
        {"y": (("run", "lat", "time"), y.reshape(runs, len(lat), -1))}, coords
    ), inputs


def test_estimates_and_joint_predictions_match_dense_algebra():
    ensemble, inputs = simulate(12)
    model, (weights, variances), choices = fit(ensemble)
    found, y, x = choices["estimates"], ensemble.y.values.ravel(), np.tile(terms(), (12, 1))
    assert json.loads(json.dumps(choices))["estimates"]["converged"]
    assert "beta lat^2*time" in choices["table"]

    def dense(logs):
        *rates, variance, noise = np.exp(logs)
        decay = dict(zip(DECAY, rates, strict=True))
        omega = variance * between(inputs, inputs, decay) + noise * np.eye(12)
        gamma = np.kron(omega, over_cells(decay))
        solved = np.linalg.solve(gamma, x)
        covariance = np.linalg.inv(x.T @ solved)
        beta = covariance @ solved.T @ y
        root = stats.Covariance.from_cholesky(np.linalg.cholesky(gamma))
        return stats.multivariate_normal(x @ beta, root).logpdf(y), beta, covariance, gamma

    logs = np.log([*found["decay"].values(), found["variance"], found["noise"]])
    value, beta, covariance, gamma = dense(logs)
    assert_allclose(found["log_likelihood"], value, atol=0.01)
    assert -optimize.minimize(lambda v: -dense(v)[0], logs, tol=0.02).fun < value + 0.02
    assert_allclose(list(found["coefficients"].values()), beta, rtol=1e-6)
    assert_allclose(list(found["standard_errors"].values()), covariance.diagonal() ** 0.5, 1e-6)

    new, cells = np.array([[0.3, 2], [0.35, 3]]), over_cells(found["decay"])
    cross = np.kron(found["variance"] * between(new, inputs, found["decay"]), cells)
    prior = found["variance"] * between(new, new, found["decay"]) + found["noise"] * np.eye(2)
    mean = np.tile(terms() @ beta, 2) + cross @ np.linalg.solve(gamma, y - x @ beta)
    joint = np.kron(prior, cells) - cross @ np.linalg.solve(gamma, cross.T)
    assert_allclose(np.ravel(model.predict(new)), np.r_[mean, joint.diagonal() ** 0.5], 1e-7)
    draws = model.draw(new, 20_000, np.random.default_rng(0)).reshape(-1, 40)
    assert_allclose(np.cov(draws.T), joint, atol=0.05 * joint.max())

    held, gain = model.expand(weights, variances), np.linalg.solve(gamma[20:, 20:], gamma[20:, :20])
    assert_allclose(held[0][0], x[:20] @ beta + gain.T @ (y - x @ beta)[20:], 1e-7)
    assert_allclose(held[1][0] ** 2, (gamma[:20, :20] - gamma[:20, 20:] @ gain).diagonal(), 1e-7)


@pytest.mark.parametrize("masked", [False, True])
def test_recovers_the_parameters_it_was_simulated_from(masked):
    rng = np.random.default_rng(1)
    ensemble, _ = simulate(80, np.sort(rng.uniform(-80, 80, 15)), np.cumsum(rng.random(20)))
    if masked:
        ensemble["y"] = ensemble.y.where(rng.random((15, 20)) > 0.3)
    found = fit(ensemble)[2]["estimates"]
    assert_allclose(list(found["decay"].values()), list(DECAY.values()), rtol=0.08)
    assert_allclose([found["variance"], found["noise"]], [3.5, 0.02], rtol=0.12)
    beta, errors = (np.array([*found[k].values()]) for k in ("coefficients", "standard_errors"))
    assert (abs(beta - BETA) < 3.5 * errors).all()


def test_recovers_a_variance_per_cell():
    sd = np.geomspace(0.1, 10, 20)
    model, _, choices = fit(simulate(200, sd=sd)[0], cell_variance=True)
    found = np.sqrt(model.covariances[0].diagonal() * choices["estimates"]["variance"] / 3.5)
    assert_allclose(found, sd, rtol=0.25)


def test_order_and_units_change_nothing():
    ensemble, new = simulate(30)[0], np.array([[0.4, 5.0]])
    changed = ensemble.isel(lat=[2, 0, 3, 1], run=slice(None, None, -1)).transpose(
        "run", "time", ...
    )
    changed = (changed * 1e3 + 1e6).assign_coords(time=TIME * 365 + 7e5, a=changed.a * 50)
    mean, sd = np.reshape(fit(changed)[0].predict(new * [50, 1]), (2, 5, 4))[..., [1, 3, 0, 2]]
    expected = np.reshape(fit(ensemble)[0].predict(new), (2, 4, 5))
    assert_allclose([(mean.T - 1e6) / 1e3, sd.T / 1e3], expected, atol=2e-3)


def test_masked_and_constant_cells_equal_removed_ones():
    ensemble, new = simulate(30)[0], np.array([[0.4, 5.0]])
    expected = fit(ensemble.isel(time=[0, 3, 4]))[0].predict(new)
    ensemble["y"][:, :, 1:3] = [np.nan, 7]
    model, _, choices = fit(ensemble)
    found = np.reshape(model.predict(new), (2, 4, 5))
    assert_allclose(found[..., [0, 3, 4]].ravel(), np.ravel(expected), 1e-6)
    assert_allclose(found[:, 0, 1:3], [[0, 7], [0, 0]])
    assert choices["constant cells"] == 4
    assert_allclose(fit(ensemble.isel(time=2))[0].predict(new), [[[7] * 4], [[0] * 4]])


@pytest.mark.parametrize("select", [{"lat": 0, "time": 0}, {"lat": [0, 1]}, {"time": [0]}])
def test_takes_scalars_short_axes_labels_and_categories(select):
    ensemble, inputs = simulate(60)
    kinds = np.arange(60) % 2
    ensemble = ensemble.isel(select).assign_coords(kind=("run", np.array(["x", "y"])[kinds]))
    if "lat" in ensemble.dims:
        ensemble = ensemble.expand_dims(case=["p", "q"], axis=1)
    mean = fit(ensemble)[0].predict(np.column_stack([inputs, kinds]))[0]
    assert abs(mean - ensemble.y.values.reshape(60, -1)).max() < 0.5


def test_survives_a_file_and_prints_its_table(tmp_path):
    emulator = em.fit(simulate(30)[0], method="separable", regression=["1", "lat", "a*time"])
    emulator.save(tmp_path / "emulator.nc")
    loaded, new = em.load(tmp_path / "emulator.nc"), {"a": 0.5, "b": [2, 3]}
    xr.testing.assert_allclose(loaded.draw(new, 2, rng=0), emulator.draw(new, 2, rng=0))
    assert "beta a*time" in repr(loaded)


@pytest.mark.parametrize("name", ["stilt_toy", "sicopolis"])
def test_predicts_what_the_formula_of_stilt_predicts(data, name):
    ensemble = xr.load_dataset(data / name / "ensemble.nc")
    given = json.loads((data / name / "stilt_fit.json").read_text())
    (output,), names = ensemble.data_vars, [k for k in ensemble.coords if k not in ensemble.dims]
    beta, phi, rho = np.array(given["beta"]), np.array(given["phi"]), given["rho"]
    model = fit(
        ensemble,
        output,
        regression=["1", *names, "time"],
        coefficients=beta,
        decay=dict(zip(names, phi**-2, strict=True)) | {"time": -np.log(rho)},
        nugget=given["zeta"] / given["kappa"],
        variance=given["kappa"] / (1 - rho**2),
    )[0]
    inputs, y = np.column_stack([ensemble[k] for k in names]), ensemble[output].values
    new = 0.7 * inputs[:-1] + 0.3 * inputs[1:]

    def trend(x):
        return beta[0] + (x @ beta[1:-1])[:, None] + beta[-1] * ensemble.time.values

    def kernel(x):
        return given["kappa"] * np.exp(-(((x[:, None] - inputs) / phi) ** 2).sum(-1))

    gain = np.linalg.solve(kernel(inputs) + given["zeta"] * np.eye(len(y)), kernel(new).T).T
    variance = (given["kappa"] + given["zeta"] - (gain * kernel(new)).sum(1)) / (1 - rho**2)
    (mean, sd), varies = model.predict(new), y.std(0) > 0
    expected = trend(new) + gain @ (y - trend(inputs))
    assert_allclose(mean[:, varies], expected[:, varies], atol=1e-9 * abs(y).max())
    assert_allclose(sd[:, varies] ** 2 / variance[:, None], 1, 1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regression": ["1", "lta"]}, "Did you mean 'lat'"),
        ({"regression": ["a*b"]}, "at most one parameter"),
        ({"regression": ["time", "time^1"]}, "adds nothing"),
        ({"coefficients": [1, 2]}, "a number for each"),
        ({"decay": {"tim": 1}}, "Did you mean 'time'"),
        ({"nugget": -1}, "positive number"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        fit(simulate(10)[0], **options)
