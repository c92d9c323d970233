import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.spatial.distance import cdist

from emulant.emulation.kriging import krige
from emulant.emulation.kriging.mixing import mixing_basis
from emulant.errors import EmulantWarning, InputError, LimitError

MODEL = {"range": 0.3, "variance": 2.0, "nugget": 0.1}
SHAPES = {
    "exponential": lambda r: np.exp(-r),
    "matern32": lambda r: (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r),
    "gaussian": lambda r: np.exp(-(r**2) / 2),
    "spherical": lambda r: np.where(r < 1, 1 - 1.5 * r + 0.5 * r**3, 0),
}


def field(count, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.random((count, 3)), columns=["x", "y", "height"])
    points = table[["x", "y"]].to_numpy()
    covariance = 2 * SHAPES["matern32"](cdist(points, points) / 0.3) + 0.1 * np.eye(count)
    return table.assign(v=5 + np.linalg.cholesky(covariance) @ rng.standard_normal(count))


def bordered(covariance, terms, values):
    """Solve the kriging system with Lagrange multipliers; the last points are the targets."""
    n, q = len(values), terms.shape[1]
    system = np.block([[covariance[:n, :n], terms[:n]], [terms[:n].T, np.zeros((q, q))]])
    right = np.vstack([covariance[:n, n:], terms[n:].T])
    weights = np.linalg.solve(system, right)
    return values @ weights[:n], covariance[n:, n:] - weights.T @ right


@pytest.mark.parametrize("knots", [0, 20])
@pytest.mark.parametrize(
    ("kernel", "options", "terms"),
    [
        ("exponential", {"mean": 0.0}, []),
        ("spherical", {}, ["x**0"]),
        ("gaussian", {"trend": ["linear", "height"]}, ["x**0", "x", "y", "height"]),
        ("matern32", {"trend": "quadratic"}, ["x**0", "x", "y", "x*x", "x*y", "y*y"]),
    ],
)
def test_predictions_and_draws_match_the_kriging_equations(kernel, options, terms, knots, seed):
    table = field(64)
    table.loc[60:, ["x", "y"]] = [[0.5, 0.5], [0.52, 0.5], [0.3, 0.7], [0.6, 0.4]]
    known, points = table[:60], table[["x", "y"]].to_numpy()
    model = krige(known, "v", kernel=kernel, knots=knots, **MODEL, **options)
    shape = SHAPES[kernel](cdist(points, points) / 0.3)
    if knots:
        basis = SHAPES[kernel](cdist(points, model.surface.solver.sums.knots) / 0.3)
        basis /= np.linalg.norm(basis, axis=1, keepdims=True)
        assert_allclose(
            mixing_basis(points, model.surface.solver.sums.knots, kernel, 0.3)[0], basis
        )
        shape = basis @ basis.T
    covariance = 2 * shape + 0.1 * np.eye(64)
    terms = np.array([table.eval(term) for term in terms]).reshape(-1, 64).T
    mean, joint = bordered(covariance, terms, known.v.to_numpy())
    found = model.predict(table[60:])
    assert_allclose([found.v, found.v_sd**2], [mean, joint.diagonal()], 1e-8)
    if not knots:
        forced = model.predict(table[60:], forced_mean=True)
        assert_allclose(forced.v_sd**2, joint.diagonal() - 0.1)
    draws = model.draw(table[60:], 20_000, rng=seed).v.values
    assert_allclose(draws.mean(0), mean, atol=0.03)
    assert_allclose(np.cov(draws.T), joint, atol=0.04 * joint.max())
    held = model.leave_one_out().isel(point=-1)
    mean, joint = bordered(covariance[:60, :60], terms[:60], known.v.to_numpy()[:59])
    assert_allclose([held.v, held.v_sd**2], [mean[0], joint[0, 0]], 1e-8)


@pytest.mark.parametrize("given", [{}, {"nugget": 0.2}, {"variance": 1.0}, {"range": 0.5}])
def test_estimates_maximise_the_restricted_likelihood(given):
    table = field(80)
    distance, contrasts = cdist(table[["x", "y"]], table[["x", "y"]]), np.diff(np.eye(80), axis=0)
    free = [name for name in MODEL if name not in given]

    def loss(logs):
        p = dict(zip(free, np.exp(logs), strict=True)) | given
        full = p["variance"] * SHAPES["matern32"](distance / p["range"]) + p["nugget"] * np.eye(80)
        matrix, y = contrasts @ full @ contrasts.T, contrasts @ table.v
        return (np.linalg.slogdet(matrix)[1] + y @ np.linalg.solve(matrix, y)) / 2

    found = krige(table, "v", kernel="matern32", **given).estimates
    logs = np.log([found[name] for name in free])
    assert loss(logs) < optimize.minimize(loss, logs).fun + 0.01
    assert_allclose([found[name] for name in given], list(given.values()))


@pytest.mark.parametrize("knots", [0, 100])
def test_default_intervals_cover_new_observations(knots):
    table = field(1300)
    model, new = krige(table[:700], "v", knots=knots), table[700:]
    found = model.predict(new)
    assert 0.92 < np.mean(abs(found.v.values - new.v) < 1.96 * found.v_sd.values) < 0.98
    assert np.std(found.v.values - new.v) < 0.4
    assert model.predict({"x": 500, "y": 0}).v_sd ** 2 > model.estimates["variance"]


@pytest.mark.parametrize("roughness", [0, 1])
def test_intervals_of_the_field_allow_for_what_the_knots_miss(roughness, seed):
    rng = np.random.default_rng(seed)
    points, waves = rng.random((4000, 2)), 5 * rng.normal(size=(2, 300))
    waves /= abs(rng.normal(size=300)) ** roughness
    truth = np.cos(points @ waves + rng.uniform(0, 2 * np.pi, 300)).sum(1) / 150**0.5
    table = pd.DataFrame(points, columns=["x", "y"]).assign(v=truth + rng.normal(0, 0.1, 4000))
    found = krige(table[:3000], "v", knots=150).predict(table[3000:], forced_mean=True)
    # What the knots miss is a difference of two noise variances, and its error is about as large as
    # the kriging variance.
    assert 0.5 < np.std((found.v - truth[3000:]) / found.v_sd) < 2


def test_order_units_gaps_and_grids_change_nothing():
    table, targets = field(60), {"x": [0.1, 0.1, 0.7, 0.7], "y": [0.2, 0.9, 0.2, 0.9]}
    expected = krige(table, "v", trend="linear").predict(targets)
    gaps = pd.DataFrame({"x": [0.5, np.nan], "y": 0.5, "v": [np.nan, 3]})
    moved = pd.concat([table[::-1], gaps]) * 1000 + 4e6
    with pytest.warns(EmulantWarning, match="1 values lack a coordinate"):
        model = krige(moved, "v", ["y", "x"], trend="linear")
    grid = xr.Dataset(coords={"x": [4e6 + 100, 4e6 + 700], "y": [4e6 + 200, 4e6 + 900]})
    found = model.predict(grid).transpose("x", "y")
    assert_allclose((found.v.values.ravel() - 4e6) / 1000, expected.v, atol=2e-3)
    assert_allclose(found.v_sd.values.ravel() / 1000, expected.v_sd, atol=2e-3)


def test_the_sphere_has_no_seam(tmp_path):
    table = field(50)
    coords = {"lon": ("site", table.x * 40 - 20), "lat": ("site", table.y * 40 + 50)}
    observed = xr.DataArray(table.v.values, coords, "site", attrs={"units": "K"})
    found = krige(observed).predict({"lat": [90, 90, 60, 60], "lon": [0, 77, -5, 355]})
    assert_allclose(found.value[::2], found.value[1::2])
    turned = krige(observed.assign_coords(lon=(observed.lon + 180) % 360))
    assert_allclose(turned.predict({"lat": 60, "lon": 175}).value, found.value[2], 1e-3)
    found.to_netcdf(tmp_path / "found.nc")
    assert xr.load_dataset(tmp_path / "found.nc").value_sd.units == "K"


@pytest.mark.parametrize("damping", [0, 0.2])
def test_interpolates_smooth_functions_with_no_knowledge_of_their_form(damping):
    x, new = np.linspace(0, 20, 21), np.linspace(1, 19, 50)
    found = krige({"x": x, "f": np.exp(-damping * x) * np.sin(x)}, "f").predict({"x": new})
    assert_allclose(found.f, np.exp(-damping * new) * np.sin(new), atol=0.01)


def test_constant_values_and_repeated_sites():
    table = pd.DataFrame({"x": [0, 1, 1, 2, 3], "v": 4.0})
    assert_allclose(krige(table, "v").predict({"x": 1.5}).v, 4)
    table["v"] = [0, 1, 3, 1, 0]
    with pytest.raises(InputError, match="one place has different values"):
        krige(table, "v", nugget=0)


def test_too_few_knots_are_reported():
    x = np.linspace(0, 60, 400)
    with pytest.warns(EmulantWarning, match="knots are too far apart"):
        krige({"x": x, "v": np.sin(x)}, "v", knots=20)


def test_reproduces_the_block_kriging_of_gstat_on_meuse(data, seed):
    table, offsets = pd.read_csv(data / "meuse" / "meuse.csv"), np.array([-15, -5, 5, 15])
    nearest = table.loc[np.hypot(table.x - 181170, table.y - 333250).nsmallest(40).index]
    model = krige(nearest, "zinc", kernel="spherical", variance=1.34e5, range=800, nugget=2.42e4)
    block = xr.Dataset(coords={"x": 181170 + offsets, "y": 333250 + offsets})
    assert_allclose(model.predict(block).zinc.mean(), 268.7324, 1e-6)
    draws = model.draw(block, 50_000, forced_mean=True, rng=seed).zinc
    assert_allclose(draws.mean(["x", "y"]).var(), 19568.76, 0.02)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"value": "hieght"}, "Did you mean 'height'"),
        ({"value": None}, "Name one"),
        ({"kernel": "gausian"}, "Did you mean 'gaussian'"),
        ({"range": -1}, "positive number"),
        ({"mean": 1, "trend": "linear"}, "only one"),
        ({"coords": ["x"], "sphere": True}, "latitude and a longitude"),
        ({"knots": 2.5}, "whole number"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        krige(field(10), **{"value": "v"} | options)


def test_series_at_stations_and_huge_exact_problems_are_refused():
    series = xr.DataArray(np.eye(3), {"x": ("site", [0, 1, 2])}, ("time", "site"))
    with pytest.raises(InputError, match="Select one slice"):
        krige(series)
    with pytest.raises(LimitError, match="Use knots"):
        krige({"x": np.arange(10_001), "v": 0}, "v", knots=0)


def test_a_longitude_of_minus_99_is_no_fill_value():
    table = field(30).eval("lat = 40 * y").eval("lon = 40 * x - 40")
    table.loc[0, "lon"] = -99
    model = krige(table, "v", kernel="exponential", range=2000, variance=2, nugget=0)
    targets = ({"lat": table.lat[0], "lon": lon} for lon in (-99, 261))
    assert_allclose([model.predict(target).v.item() for target in targets], table.v[0])
    assert np.isfinite(krige(table, "v", ["x", "y"]).predict({"x": -99, "y": 0}).v)


@pytest.mark.parametrize("trend", ["linear", "quadratic"])
def test_a_trend_along_a_transect_is_the_same_at_any_longitude(trend):
    table, found = field(30).eval("lat = 40 * y"), []
    for lon in (0, 30, 90, 180):
        model = krige(table.assign(lon=lon), "v", trend=trend, kernel="exponential", **MODEL)
        found.append(model.predict({"lat": 20, "lon": lon + 1}).to_dataarray())
    assert_allclose(found, [found[0]] * 4, 1e-6)


def test_a_covariate_that_varies_by_rounding_alone_has_no_effect():
    table, target = field(30), {"x": 0.5, "y": 0.5, "height": 0.31}
    table["height"] = np.where(table.x > 0.5, 0.3, 0.1 + 0.2)
    found = (
        krige(table, "v", trend=t).predict(target).to_dataarray() for t in ("height", "constant")
    )
    assert_allclose(*found, 1e-6)


def test_copies_of_observations_count_once():
    table = field(40).eval("lat = 40 * y").eval("lon = 40 * x")
    twice = pd.concat([table, table.eval("lon = lon + 360")], ignore_index=True)
    once, found = (krige(data, "v").leave_one_out().to_dataarray() for data in (table, twice))
    assert_allclose(found[:, :40], once)


def test_an_estimated_variance_gives_students_interval():
    """With the points far apart, this is the textbook interval for a new value of a sample."""
    values = np.array([1.0, 4, 2, 7, 3])
    model = krige({"x": np.arange(5), "v": values}, "v", kernel="spherical", range=0.1, nugget=0)
    expected = stats.t(4).ppf(0.975) * values.std(ddof=1) * np.sqrt(1 + 1 / 5)
    assert_allclose(stats.norm.ppf(0.975) * model.predict({"x": 9}).v_sd, expected)


@pytest.mark.parametrize("knots", [0, 20])
def test_each_points_noise_matches_the_kriging_equations(knots):
    table = field(64).assign(error=np.geomspace(0.01, 2, 64))
    table.loc[60:, ["x", "y"]] = [[0.5, 0.5], [0.52, 0.5], [0.3, 0.7], [0.6, 0.4]]
    points = table[["x", "y"]].to_numpy()
    model = krige(table[:60], "v", sd="error", kernel="gaussian", knots=knots, **MODEL)
    shape = SHAPES["gaussian"](cdist(points, points) / 0.3)
    if knots:
        basis = mixing_basis(points, model.surface.solver.sums.knots, "gaussian", 0.3)[0]
        shape = basis @ basis.T
    noise = 0.1 + np.r_[table.error[:60] ** 2, np.zeros(4)]
    covariance, ones, values = 2 * shape + np.diag(noise), np.ones((64, 1)), table.v.to_numpy()
    mean, joint = bordered(covariance, ones, values[:60])
    found = model.predict(table[60:])
    assert_allclose([found.v, found.v_sd], [mean, np.sqrt(joint.diagonal())], 1e-6)
    mean, joint = bordered(covariance[:60, :60], ones[:60], values[:59])
    last = model.leave_one_out().isel(point=59)
    assert_allclose([last.v, last.v_sd], [mean[0], np.sqrt(joint[0, 0])], 1e-6)


def test_noisy_points_count_for_less():
    rng = np.random.default_rng(0)
    x, sd = np.linspace(0, 6, 120), np.tile([0.02, 2], 60)
    table = {"x": x, "v": np.sin(x) + sd * rng.standard_normal(120)}
    models = krige(table, "v", sd=sd), krige(table, "v")
    weighted, plain = (abs(model.predict(table).v - np.sin(x)).mean() for model in models)
    assert weighted < min(0.02, plain / 3) and models[0].estimates["nugget"] < 1e-3
    with pytest.raises(InputError, match="missing or negative"):
        krige(table, "v", sd=-sd)


@pytest.mark.parametrize("names", [("x", "y", "k"), ("lat", "lon", "Depth (m)")])
def test_a_further_coordinate_has_its_own_scale(names):
    rng = np.random.default_rng(0)
    east, north = np.repeat(rng.uniform(0, 50, (2, 10)), 8, axis=1)
    below = np.tile(np.arange(8) / 10, 10)
    table = dict(zip(names, (east, north, below), strict=True), v=east / 50 + np.sin(6 * below))
    with pytest.raises(InputError, match="may vary with"):
        krige(table, "v")
    model = krige(table, "v", names)
    target = dict(zip(names, (25, 25, 0.25), strict=True))
    again = krige(table, "v", names, **model.estimates)
    for each in (model, again):
        assert each.predict(target).v.item() == pytest.approx(0.5 + np.sin(1.5), abs=0.03)
    with pytest.raises(InputError, match="cannot predict itself"):
        krige(table, "v", [*names, "v"])
