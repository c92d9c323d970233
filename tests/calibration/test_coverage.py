"""With fitted emulators: intervals hold the truth, whatever the layout or the scale."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import logit, softmax
from scipy.stats import qmc

import emulant as em
from benchmarks.posteriors import Study
from emulant.calibration.algebra import variances
from emulant.calibration.errors.sites import Axis, interpolation, knots
from emulant.calibration.solvers.choice import TOLERANCE
from tests.calibration.toy import observe, toy

pytestmark = pytest.mark.filterwarnings("ignore::emulant.EmulantWarning")
QUICK, BRIEF = em.Stopping(0.3), em.Stopping(0.3, max_draws=100_000)
LAT, LON = np.arange(-75.0, 76, 30), np.arange(15.0, 360, 30)


def globe(a, b):
    lat, lon = np.radians(LAT)[:, None], np.radians(LON)
    a, b = np.reshape(a, (-1, 1, 1)), np.reshape(b, (-1, 1, 1))
    return np.exp(a * np.cos(lat) + b * np.sin(lon + 2 * a) * np.cos(lat) / 2)


@pytest.fixture(scope="module")
def ensemble(seed):
    a, b = np.random.default_rng(seed).random((2, 40))
    coords = {"a": ("run", a), "b": ("run", b), "lat": LAT, "lon": LON}
    return xr.Dataset({"y": (("run", "lat", "lon"), globe(a, b))}, coords)


@pytest.fixture(scope="module")
def observed(seed):
    noise = np.random.default_rng(seed + 1).normal(0, 0.05, (6, 12))
    return xr.DataArray(globe(0.4, 0.6)[0] + noise, {"lat": LAT, "lon": LON})


def test_held_out_runs_are_recovered(ensemble, seed):
    emulator = em.fit(ensemble, transform=None)
    template = ensemble["y"].isel(run=0)
    result = em.recover(
        emulator, em.Stream("y", template, sd=0.05, discrepancy=None), runs=16, folds=2, rng=seed
    )
    assert result.attrs["coverage"] > 0.9 - 3 * result.attrs["coverage_error"]
    assert result.attrs["width"] < 0.2
    assert_allclose(result["truth"].sel(parameter="a"), ensemble["a"][result["run"].values])


def test_recovery_warns_of_a_prior_that_misses_the_truth(ensemble, seed):
    with pytest.warns(em.EmulantWarning, match="too narrow"):
        em.recover(em.fit(ensemble), priors={"a": em.Normal(0.5, 1e-3)}, runs=12, folds=1, rng=seed)


def test_the_observations_layout_does_not_matter(ensemble, observed):
    emulator = em.fit(ensemble, transform=None)
    turned = observed.assign_coords(lon=(observed.lon + 180) % 360 - 180).sortby("lon").T[:, ::-1]
    first, second = (
        em.Problem.of(emulator, em.Stream("y", o, sd=0.05)) for o in (observed, turned)
    )
    x = first.joint.sample(5, 0)
    assert "y_discrepancy_range_space" in first.names
    assert_allclose(first.log_likelihood(x), second.log_likelihood(x), rtol=1e-6)


def test_an_average_of_a_transformed_output_is_taken_on_its_own_scale(ensemble, observed):
    gappy = observed.where(observed.lon < 200)
    stream = em.Stream("y", gappy, sd=0.05, operator=em.AreaMean(), discrepancy=None)
    problem = em.Problem.of(em.fit(ensemble, transform="log"), stream)
    weights = np.cos(np.radians(LAT))[:, None] * (LON < 200)
    expected = np.sum(weights * globe(0.4, 0.6)[0]) / weights.sum()
    assert_allclose(problem.means(np.array([[0.4, 0.6]]))["y"], expected, rtol=2e-3)


def test_a_second_view_of_the_same_run_does_not_halve_the_emulators_error(ensemble):
    emulator = em.fit(ensemble.isel(run=slice(20)), transform=None)
    exact = xr.DataArray(globe(0.4, 0.6)[0], {"lat": LAT, "lon": LON})
    streams = [em.Stream("y", exact, sd=1e-5, discrepancy=None, name=key) for key in "uvwx"]
    one, four = (em.Problem.of(emulator, some) for some in (streams[:1], streams))
    x = np.array([[0.4, 0.6], [0.45, 0.6], [0.35, 0.6], [0.4, 0.65], [0.4, 0.55]])
    rise = [np.mean(d[1:] - d[0]) for d in (one.joint_distance(x), four.joint_distance(x))]
    assert 0.5 < rise[1] / rise[0] < 2  # Independent errors would give 4.


def test_knots_carry_a_plane_and_keep_labels_apart():
    x, y, label = (grid.ravel() for grid in np.meshgrid(np.arange(40.0), np.arange(30.0), [0.0, 1]))
    axes = [Axis("x", x[:, None]), Axis("y", y[:, None]), Axis("k", label[:, None], labels=True)]
    centres, box = knots(axes, len(x), 200)
    at_knots = 2 * centres[0].points - centres[1].points + 500 * centres[2].points
    assert box.max() < 200
    assert_allclose(
        interpolation(axes, centres, box) @ at_knots[:, 0], 2 * x - y + 500 * label, atol=0.1
    )


def test_errors_that_are_not_reported_are_found(seed):
    emulator = toy(100, 4, error=1e-3)
    observed = observe(emulator, sd=0.2, seed=seed)
    known = em.calibrate(
        emulator, em.Stream("y", observed, sd=0.2, discrepancy=None), stopping=QUICK, rng=seed
    )
    found = em.calibrate(emulator, em.Stream("y", observed), stopping=QUICK, rng=seed)
    widening = found["summary"]["sd"][:3] / known["summary"]["sd"]
    assert (widening > 0.7).all() and (widening < 5).all()  # Noise can look like a discrepancy.
    assert_allclose(found["posterior"]["y_noise_scale"].median(), 0.2, rtol=0.2)
    assert_allclose(found["streams/y"]["whitened"].std(), 1, rtol=0.2)


def test_a_value_with_no_error_that_no_run_moves_says_nothing():
    emulator = toy(lats=1)
    observed = observe(emulator)
    observed = observed - observed[0] + 1e-4
    options = {"operator": em.Anomaly(time=(2000, 2000)), "discrepancy": None, "inflation": 1}
    sd = 0.1 * (observed.time > 2001)
    with_it, without = (
        em.Problem.of(emulator, em.Stream("y", part, sd=sd, **options)).log_likelihood(
            emulator.design[:5]
        )
        for part in (observed, observed[1:])
    )
    assert np.ptp(with_it - without) < 1e-6


def test_climate_sensitivity_from_uvic_and_hadcrut(data, seed):
    record = data / "climate/HadCRUT.5.0.1.0.analysis.summary_series.global.annual.csv"
    observed, sd = em.read_observations(record)
    stream = em.Stream(
        "temperature_anomaly", observed, sd=sd, operator=em.Anomaly(time=(1961, 1990))
    )
    priors = {"CS": em.Beta(2.85, 14, upper=15)}
    result = em.calibrate(em.fit(data / "uvic/ensemble.nc"), stream, priors, rng=seed)
    assert_allclose(
        result["posterior"]["CS"].quantile([0.025, 0.5, 0.975]), [2.0, 3.2, 5.55], rtol=0.1
    )
    # The reported errors cannot explain the weather, but allowing for it moves the answer little.
    fit = result["streams/temperature_anomaly"].attrs
    assert "discrepancy term" in fit["verdict"] and fit["influence"] < 1


def test_a_narrow_peak_is_not_lost_to_a_large_discrepancy(seed):
    rng, x = np.random.default_rng(seed), np.linspace(0, 1, 36)
    a, b = rng.random((2, 40))
    runs = np.outer(a, x) + np.outer(b, np.sin(6 * x))
    ensemble = xr.Dataset({"y": (("run", "x"), runs)}, {"a": ("run", a), "b": ("run", b), "x": x})
    stream = em.Stream("y", ensemble["y"][3] + rng.normal(0, 1e-5, 36), sd=1e-5)
    result = em.calibrate(
        em.fit(ensemble), stream, stopping=em.Stopping(0.3, max_draws=200_000), rng=seed + 1
    )
    assert result["posterior"]["y_discrepancy_scale"].median() < 1e-4


def test_a_number_is_observed_and_a_slash_is_replaced(ensemble, seed):
    emulator = em.fit(ensemble["y"].mean(["lat", "lon"]).to_dataset(name="A/B"))
    stream = em.Stream("A/B", float(globe(0.4, 0.6).mean()), sd=0.01)
    result = em.calibrate(emulator, stream, fixed={"b": 0.6}, stopping=QUICK, rng=seed)
    assert_allclose(result["posterior"]["a"].median(), 0.4, atol=0.01)
    assert list(result["streams"].children) == ["A_B"]


@pytest.mark.parametrize("case", ["stated scale", "joined"])
def test_errors_that_a_log_would_distort_stay_on_their_own_scale(ensemble, observed, case):
    streams = {
        "stated scale": em.Stream("y", observed, sd=1e-3, discrepancy=em.Discrepancy(scale=2)),
        "joined": em.JointStreams([em.Stream("y", observed)], 0.04 * np.eye(72)),
    }
    (group,) = em.Problem.of(em.fit(ensemble, transform="log"), streams[case]).groups
    assert_allclose(group.values, observed.values.ravel())


def test_a_misfit_to_a_curved_model_gets_the_nodes_that_it_needs(seed):
    t, a = np.linspace(0, 1, 40), np.linspace(0, 1, 30)

    def model(a):
        return np.sin(6 * a + 5 * t) + 2 * a * t + np.cos(9 * a * t)

    runs = xr.Dataset({"y": (("run", "t"), model(a[:, None]))}, {"a": ("run", a), "t": t})
    blend = (model(0.2) + model(0.8)) / 2 + np.random.default_rng(seed).normal(0, 0.02, 40)
    emulator, stream = em.fit(runs), em.Stream("y", xr.DataArray(blend, {"t": t}), sd=0.02)
    problem = em.Problem.of(emulator, stream)
    uniform = qmc.Sobol(len(problem.names), rng=seed).random(2**15)
    points = problem.joint.quantile(uniform)
    shares = softmax(problem.log_likelihood(points))
    draws = em.calibrate(emulator, stream, stopping=BRIEF, rng=seed)["posterior"]
    error = np.sqrt(shares @ shares + 1 / 100)  # In sds: these points', and that of 100 nodes.
    for column, name in enumerate(["a", "y_discrepancy_scale"]):
        assert abs(draws[name].mean() - shares @ points[:, column]) < 4 * error * draws[name].std()
    assert len(np.unique(draws["y_discrepancy_scale"])) > 100


def test_the_runs_own_noise_is_not_taken_for_information(seed):
    """A discrepancy in the shape of the parameter's effect leaves nothing to learn."""
    rng, t = np.random.default_rng(seed), np.linspace(0, 1, 600)
    a = np.linspace(0, 1, 40)
    runs = a[:, None] + rng.normal(0, 0.3, (40, 600))
    emulator = em.fit(xr.Dataset({"y": (("run", "t"), runs)}, {"a": ("run", a), "t": t}))
    observed = xr.DataArray(np.full(600, 0.9), {"t": t})  # With no noise, a fall is its mean.
    offset = em.Discrepancy(scale=5, ranges={"t": 1e3}, kernel="gaussian")

    def fall(**options):
        stream = em.Stream("y", observed, sd=0.01, discrepancy=offset, **options)
        return np.ptp(em.Problem.of(emulator, stream).log_likelihood(np.array([[0.5], [0.9]])))

    # The noise of 600 slopes gives a fall of 14 ± 1.3. The 12 patterns that stay give 0.3 ± 0.2.
    assert fall() < 1.5 < 7 < fall(inflation=1)


def test_an_axis_with_a_slash_is_stored_and_units_are_inherited(ensemble, tmp_path):
    runs = ensemble["y"].isel(lat=2, drop=True).rename(lon="m/z").assign_attrs(units="mg")
    stream = em.Stream("y", runs.isel(run=3, drop=True).drop_attrs(), sd=0.05)
    em.calibrate(em.fit(runs.to_dataset()), stream, stopping=QUICK, rng=0).to_netcdf(
        tmp_path / "posterior.nc"
    )
    result = xr.load_datatree(tmp_path / "posterior.nc")
    assert "y_discrepancy_range_m_z" in result["posterior"]
    assert result["streams/y"]["fitted"].dims == ("m_z",)
    assert result["streams/y"]["fitted"].attrs["units"] == "mg"


def test_many_runs_give_the_same_posterior_through_their_sketch(
    ensemble, observed, monkeypatch, seed
):
    stream = em.Stream("y", observed, sd=0.05, discrepancy=None)
    exact = em.calibrate(em.fit(ensemble), stream, rng=seed)
    monkeypatch.setattr("emulant.emulation.blocks.MANY_RUNS", 30)
    monkeypatch.setattr("emulant.gp.subset.RUNS", 25)
    emulator = em.fit(ensemble)
    problem = em.Problem.of(emulator, stream)
    assert problem.sketched() is not problem
    found = em.calibrate(emulator, stream, rng=seed + 1)
    for key in ("lower", "mean", "upper"):
        errors = [each["summary"][f"{key}_mcse"] for each in (exact, found)]
        assert (abs(found["summary"][key] - exact["summary"][key]) < 4 * np.hypot(*errors)).all()
    assert_allclose(
        found.attrs["log_normalising_constant"], exact.attrs["log_normalising_constant"], atol=0.1
    )


def test_joint_discrepancies_allow_for_a_misfit_to_a_curved_model(seed):
    t, a = np.linspace(0, 1, 20), np.linspace(0, 1, 40)
    models = {
        "y": lambda a: np.sin(6 * a + 5 * t) + 2 * a * t + np.cos(9 * a * t),
        "z": lambda a: np.cos(7 * a + 3 * t) + a * t * t + np.sin(8 * a * t),
    }
    runs = {name: (("run", "t"), model(a[:, None])) for name, model in models.items()}
    emulator = em.fit(xr.Dataset(runs, {"a": ("run", a), "t": t}))
    rng = np.random.default_rng(seed)
    blends = {
        k: xr.DataArray(rng.normal((f(0.2) + f(0.8)) / 2, 0.02), {"t": t})
        for k, f in models.items()
    }
    joint = em.JointStreams([em.Stream(k, v) for k, v in blends.items()], 4e-4 * np.eye(40))
    apart = [em.Stream(name, values, sd=0.02) for name, values in blends.items()]
    found, expected = (
        em.calibrate(emulator, streams, stopping=BRIEF, rng=seed) for streams in (joint, apart)
    )
    error = np.sqrt(3 / 50)  # Of a log integral, from three tables that are each worth 50 nodes.
    assert_allclose(
        found.attrs["log_normalising_constant"],
        expected.attrs["log_normalising_constant"],
        atol=4 * error,
    )
    # The modes near 0.2 and 0.8 divide the nodes. A lost mode has infinite log odds.
    share, target = (float((each["posterior"]["a"] > 0.5).mean()) for each in (found, expected))
    assert abs(logit(share) - logit(target)) < 4 * error / np.sqrt(target * (1 - target))


def test_a_table_that_is_too_coarse_is_set_aside(ensemble, observed, monkeypatch, seed):
    emulator, stream = em.fit(ensemble), em.Stream("y", observed[:2, :3], sd=0.05)
    expected = em.calibrate(emulator, stream, stopping=QUICK, rng=seed)
    monkeypatch.setattr(
        "emulant.calibration.solvers.quadrature.Conditioned.resolves", lambda *_: False
    )
    found = em.calibrate(emulator, stream, stopping=QUICK, rng=seed)
    assert len(np.unique(found["posterior"]["y_discrepancy_scale"])) > 1024
    assert_allclose(
        found.attrs["log_normalising_constant"],
        expected.attrs["log_normalising_constant"],
        atol=0.1,
    )


def test_a_joint_stream_with_no_discrepancy_keeps_its_broad_loadings(seed):
    rng, t = np.random.default_rng(seed), np.arange(640.0)
    a = rng.random(20)
    runs = xr.Dataset({"y": (("run", "t"), rng.normal(a[:, None], 0.3, (20, 640)))})
    zeros = xr.DataArray(0 * t, {"t": t})
    streams = [em.Stream("y", zeros[:600]), em.Stream("y", zeros[600:], name="b", discrepancy=None)]
    emulator = em.fit(runs.assign_coords(a=("run", a), t=t))
    (group,) = em.Problem.of(emulator, em.JointStreams(streams, 1e-4 * np.eye(640))).groups
    assert_allclose(group.loadings[0, 600:].mean(), group.loadings[0, :600].mean(), rtol=0.1)


def test_errors_as_a_matrix_give_the_same_prior_as_errors_one_by_one(ensemble, observed):
    first, second = (
        em.Problem.of(em.fit(ensemble, transform=None), em.Stream("y", observed[0, :2], **errors))
        for errors in ({"sd": 0.02}, {"covariance": 4e-4 * np.eye(2)})
    )
    assert_allclose(*(each.priors["y_discrepancy_scale"].support for each in (first, second)))


def moving_bump(runs, seed):
    """Return the separable emulator of a few runs of 80 values, and the simulator."""
    t, (a, b) = np.linspace(0, 10, 80), np.random.default_rng(seed).random((2, runs, 1))

    def model(a, b):
        return a * t / 3 + np.sin(3 * b + t * (0.5 + a)) + np.exp(-((t - 2 - 6 * b) ** 2))

    coords = {"time": t, "a": ("run", a[:, 0]), "b": ("run", b[:, 0])}
    emulator = em.fit(xr.Dataset({"y": (("run", "time"), model(a, b))}, coords), method="separable")
    noise = np.random.default_rng(seed + 1).standard_normal(80)
    return emulator, lambda a, b, sd: xr.DataArray(model(a, b) + sd * noise, {"time": t})


def test_an_inflated_separable_emulator_is_not_drawn_to_where_it_is_unsure(monkeypatch, seed):
    monkeypatch.setattr("emulant.calibration.adjustments.inflation._inflation", lambda *_: 5.0)
    emulator, simulator = moving_bump(30, seed)
    stream = em.Stream("y", simulator(0.5, 0.8, 0.03), sd=0.03, discrepancy=None)
    found = em.calibrate(emulator, stream, stopping=QUICK, rng=seed)["summary"]
    assert (abs(found["mean"] - [0.5, 0.8]) < 4 * found["sd"]).all() and found["sd"].max() < 0.1


def test_a_table_that_leaves_telling_sums_unmoved_is_set_aside(seed):
    emulator, simulator = moving_bump(20, seed)
    term = em.Discrepancy(None, {"time": 3}, "exponential")
    stream = em.Stream("y", simulator(0.21, 0.32, 0.01), sd=0.01, inflation=1, discrepancy=term)
    found = em.calibrate(emulator, stream, stopping=QUICK, rng=seed)
    problem = em.Problem.of(emulator, stream)
    logs = found["sample_stats"]["total_log_likelihood"].to_numpy().ravel()
    assert np.std(logs[:50] - problem.log_likelihood(problem.points(found)[:50])) < TOLERANCE


def test_a_completed_output_is_inflated_unless_the_inflation_is_stated():
    study = Study("sea_ice")
    emulator, (_, stream) = study.emulator(0), study.observe(0)
    stated = em.Stream("output", stream.observed, sd=study.sd, discrepancy=None, inflation=1)
    sources = [em.Problem.of(emulator, each).groups[0].sources[0] for each in (stream, stated)]
    assert sources[0].inflation >= 10 and sources[1].inflation == 1
    inflated, plain = (variances(source.remainder, 192).sum() for source in sources)
    assert 9 < inflated / plain <= 10  # Only its diagonal is inflated.


def test_error_too_fine_for_the_knots_does_not_swell_the_predictive_band(seed):
    rng = np.random.default_rng(seed)
    grid = xr.Dataset(coords={"time": np.arange(60.0), "x": np.arange(24.0), "y": np.arange(24.0)})
    pattern = np.sin(grid["time"] / 20) * np.cos(grid["x"] / 9) * np.cos(grid["y"] / 7)
    runs = em.design({"a": (0, 1)}, 10, rng=seed)
    emulator = em.fit(runs.assign(z=runs["a"] * pattern))
    weather = np.kron(rng.normal(0, 0.1, (20, 8, 8)), np.ones((3, 3, 3)))
    observed = 0.5 * pattern + weather + rng.normal(0, 0.2, pattern.shape)
    stream = em.Stream("z", observed.where(rng.random(pattern.shape) > 0.1), sd=0.2)
    fit = em.calibrate(emulator, stream, stopping=QUICK, rng=seed)["streams/z"]
    # The sampled scale is about 0.4, at which this would be 0.5.
    assert float(fit["whitened"].std()) == pytest.approx(1, abs=0.1)
