"""Errors as real experiments have them: unstated, misplaced, regional, systematic and shared."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter
from scipy.special import softmax
from scipy.stats import multivariate_normal, norm

import emulant as em
from emulant.calibration import Normalisation, Systematic
from emulant.experiments.simulator import Simulator
from tests.calibration.toy import dense, exponential, moments, observe, toy

pytestmark = pytest.mark.filterwarnings("ignore::emulant.EmulantWarning")
QUICK = em.Stopping(0.3, max_draws=60_000)
EXACT = {"discrepancy": None, "inflation": 1}
POINTS = np.random.default_rng(0).random((4, 3))


def line(t):
    return Simulator(
        lambda a: {"y": np.outer(a, t)}, {"a": (0, 2)}, vectorised=True, coords={"t": t}
    )


def test_a_prior_for_sd_gives_the_posterior_of_a_grid(seed):
    t, prior, grid = np.linspace(0, 1, 8), em.LogUniform(0.01, 1), np.linspace(0, 2, 401)
    observed = xr.DataArray(np.random.default_rng(seed).normal(t, 0.1), {"t": t})
    scales = prior.quantile((np.arange(200) + 0.5) / 200)
    mass = softmax(norm.logpdf(observed.values, np.outer(grid, t), scales[:, None, None]).sum(-1))
    result = em.calibrate(
        line(t), em.Stream("y", observed, sd=prior, discrepancy=None), stopping=QUICK, rng=seed
    )
    draws = result["posterior"]
    assert abs(draws["a"].mean() - mass.sum(0) @ grid) < 0.15 * draws["a"].std()
    assert draws["y_noise_scale"].mean() == pytest.approx(mass.sum(1) @ scales, rel=0.06)
    assert list(em.budget(result).loc["y"].index) == ["noise"]


def test_replicates_tell_unstated_noise_from_a_bias(seed):
    def decay(x, v):
        return {"y": 5 * np.exp(-x * v)}

    x = np.linspace(0.1, 3, 10).repeat(3)
    values = np.random.default_rng(seed).normal(decay(x, 1.2)["y"] + np.cos(0.7 * x), 0.1)
    simulator = Simulator(decay, {"x": (0, 3.1), "v": (0.5, 2)}, vectorised=True)
    stream = em.Stream("y", xr.DataArray(values, {"x": ("obs", x)}, "obs"))
    draws = em.calibrate(simulator, stream, stopping=QUICK, rng=seed)["posterior"]
    # The replicates have 20 degrees of freedom, so the relative error is 1 / √40.
    assert draws["y_noise_scale"].median() == pytest.approx(0.1, rel=4 / 40**0.5)
    assert abs(draws["v"].mean() - 1.2) < 4 * draws["v"].std()


@pytest.mark.parametrize("size", [60, 600])  # More than 256 values are summarised.
@pytest.mark.parametrize("is_proportional", [False, True])
def test_unstated_noise_grows_with_the_quantity_only_if_it_does(size, is_proportional, seed):
    grid = np.linspace(0, 3, size // 3)
    design = em.design({"amount": (1, 3)}, 12, rng=0)
    runs = design["amount"] * xr.DataArray(np.exp(-grid), {"time": grid})
    emulator, time = em.fit(design.assign(y=runs)), grid.repeat(3)  # Replicates show the noise.
    sd = 0.1 * np.exp(-time) if is_proportional else np.full(size, 0.03)
    values = np.random.default_rng(seed).normal(2 * np.exp(-time), sd)
    stream = em.Stream("y", xr.DataArray(values, {"time": ("obs", time)}, "obs"))
    draws = em.calibrate(emulator, stream, stopping=QUICK, rng=seed)["posterior"]
    assert ((draws["y_noise_form"] > 0).mean() > 0.5) == is_proportional
    # The scale is a root mean square, with at least 40 degrees of freedom.
    scale = draws["y_noise_scale"].median().item()
    assert scale == pytest.approx(np.mean(sd**2) ** 0.5, rel=4 / 80**0.5)
    assert abs(draws["amount"].mean() - 2) < 4 * draws["amount"].std()


@pytest.mark.parametrize("shape", [(18, 20), (100,)])
def test_misplaced_detail_does_not_shrink_the_field(shape, seed):
    rng, widths = np.random.default_rng(seed), (max(shape) / 6, 0.8, 0.8)
    broad, own, real = (
        f / f.std() for f in (gaussian_filter(rng.normal(size=shape), w) for w in widths)
    )
    grid = {f"axis{i}": np.arange(size, dtype=float) for i, size in enumerate(shape)}
    design = em.design({"amount": (0.1, 2)}, 12, rng=seed)
    runs = np.multiply.outer(design["amount"].values, 1 + 0.5 * broad + 0.35 * own)
    emulator = em.fit(design.assign(y=(("run", *grid), runs)).assign_coords(grid), transform=None)
    observed = xr.DataArray(rng.normal(1.3 * (1 + 0.5 * broad + 0.35 * real), 0.02), grid)
    draws = em.calibrate(emulator, em.Stream("y", observed, sd=0.02), stopping=QUICK, rng=seed)[
        "posterior"
    ]
    mean, sd = draws["amount"].mean(), draws["amount"].std()
    assert abs(mean - 1.3) < 4 * sd and sd < 0.5  # The prior's sd is 0.55.
    assert (draws["y_detail_form"] > 0).mean() > 0.5  # The prior's probability.


@pytest.mark.parametrize("reported", [0.02, None])
def test_each_region_gets_the_error_that_its_residuals_show(reported, seed):
    emulator, sizes = toy(20, 5, error=1e-3), np.array([0.8, 0.1, 0.1, 0.1, 0.1])
    rng = np.random.default_rng(seed)
    bias = rng.multivariate_normal(np.zeros(20), exponential(np.arange(20), 2), 5).T * sizes
    stream = em.Stream("y", observe(emulator, sd=0.02, seed=seed) + bias, sd=reported)
    fit = em.calibrate(emulator, stream, stopping=QUICK, rng=seed)["streams/y"]
    sd = (fit["predictive_upper"] - fit["predictive_lower"]).median("time") / (2 * 1.96)
    assert (abs(np.log(sd / sizes)) < np.log(2.2)).all()
    assert fit.attrs["regional_scales"] > 4


def test_errors_add_up_and_are_shared_between_streams_by_name():
    emulators = toy(), toy(5, 2, name="z")
    y, z = observe(emulators[0]), observe(emulators[1], seed=1)
    tilt, wiggle = 0.002 * y.lat, 0.1 * np.sin(z.time)
    matrix = 0.01 * exponential(np.arange(36), 4)
    shared = Systematic(tilt, name="drift"), Systematic(-0.2, name="drift")
    streams = [
        em.Stream("y", y, sd=0.1, covariance=matrix, errors=shared[0], **EXACT),
        em.Stream("z", z, sd=0.05, errors=[shared[1], Systematic(wiggle)], **EXACT),
    ]
    drift = np.r_[np.tile(tilt, 12), np.full(10, -0.2)]
    own = np.r_[np.zeros(36), wiggle.values.repeat(2)]
    errors = np.diag([0.01] * 36 + [0.0025] * 10) + np.outer(drift, drift) + np.outer(own, own)
    errors[:36, :36] += matrix
    problem = em.Problem.of(emulators, streams)
    for point in POINTS[:2]:
        (mean_y, of_y), (mean_z, of_z) = (moments(each, point) for each in emulators)
        total, residual = errors.copy(), np.r_[y.values.ravel() - mean_y, z.values.ravel() - mean_z]
        total[:36, :36] += of_y
        total[36:, 36:] += of_z
        expected = multivariate_normal.logpdf(residual, cov=total)
        assert_allclose(problem.log_likelihood(point[None]), expected)
        assert_allclose(problem.dense_log_likelihood(point[None]), expected)
        assert_allclose(
            problem.joint_distance(point[None]), residual @ np.linalg.solve(total, residual)
        )


def test_a_normalisation_error_does_not_bias_the_fit_low(seed):
    t = np.linspace(1, 1.1, 200)
    observed = xr.DataArray(np.random.default_rng(seed).normal(t, 0.1), {"t": t})
    stream = em.Stream("y", observed, sd=0.1, errors=Normalisation(0.1), discrepancy=None)
    draws = em.calibrate(line(t), stream, stopping=QUICK, rng=seed)["posterior"]["a"]
    assert draws.mean() == pytest.approx(1, abs=0.04)  # The plain covariance gives a third.
    assert draws.std() == pytest.approx(0.1, rel=0.15)


def test_streams_on_one_output_share_its_blocks_errors():
    emulator = toy(separable=False, error=0.3)
    observed = observe(emulator)
    halves = [
        em.Stream("y", observed[s], sd=0.1, name=str(s), **EXACT) for s in (slice(6), slice(6, 12))
    ]
    problem, remainder = em.Problem.of(emulator, halves), emulator["y"].model.remainder
    between = remainder.multiply(np.eye(36)) * np.kron(1 - np.eye(2), np.ones((18, 18)))
    expected = dense(emulator, POINTS, observed.values.ravel(), 0.01 * np.eye(36) - between)
    assert_allclose(problem.log_likelihood(POINTS), expected)
    assert_allclose(problem.dense_log_likelihood(POINTS), expected)


@pytest.mark.parametrize("discrepancy", [None, "auto"])
def test_six_outputs_give_the_posterior_of_one(discrepancy, seed):
    rng, design = np.random.default_rng(seed), em.design(dict.fromkeys("ab", (0, 1)), 40, rng=seed)
    mixing, common = rng.normal(size=(2, 6)), rng.normal(0, 0.15, (40, 1))
    runs = (
        np.column_stack([design["a"], design["b"]]) @ mixing + common + rng.normal(0, 0.03, (40, 6))
    )
    values, names = np.array([0.4, 0.6]) @ mixing + 0.15, [f"y{i}" for i in range(6)]
    options = {"sd": 0.02, "discrepancy": discrepancy}
    together = em.fit(design.assign(y=(("run", "k"), runs)).assign_coords(k=names))
    apart = em.fit(
        design.assign({name: ("run", run) for name, run in zip(names, runs.T, strict=True)})
    )
    one = em.calibrate(
        together,
        em.Stream("y", xr.DataArray(values, {"k": names}), **options),
        stopping=QUICK,
        rng=seed,
    )
    six = em.calibrate(
        apart,
        [em.Stream(*pair, **options) for pair in zip(names, values, strict=True)],
        stopping=QUICK,
        rng=seed,
    )
    assert six["streams/y0"].attrs["shares_emulator_error"]
    first, second = (each["summary"].to_dataset().sel(parameter=["a", "b"]) for each in (one, six))
    assert (abs(first["mean"] - second["mean"]) < 0.25 * first["sd"]).all()


@pytest.mark.parametrize("times", [12, 30])
def test_the_pointwise_likelihood_is_each_value_given_the_others(times, seed):
    emulator, term = toy(times, error=0.01), em.Correlated(0.1, {"time": 3, "lat": 40})
    observed = observe(emulator, seed=seed)
    result = em.calibrate(
        emulator, em.Stream("y", observed, sd=0.1, errors=term, **EXACT), stopping=QUICK, rng=seed
    )
    first = result["posterior"].to_dataset().isel(chain=0, draw=0)
    mean, covariance = moments(emulator, [first[name] for name in "abc"])
    correlation = np.kron(exponential(np.arange(times), 3), exponential([-60, 0, 60], 40))
    covariance += 0.01 * (np.eye(len(mean)) + correlation)
    z = observed.values.ravel()
    without = multivariate_normal.logpdf(z[1:], mean[1:], covariance[1:, 1:])
    expected = multivariate_normal.logpdf(z, mean, covariance) - without
    assert result["log_likelihood"]["y"][0, 0, 0] == pytest.approx(expected, abs=0.01)
    assert_allclose(result["observed_data"]["y"], z)
    assert_allclose(result["posterior_predictive"]["y"].std(("chain", "draw")).mean(), 0.15, 0.15)


def test_a_normalisation_error_follows_the_control_inputs():
    simulator = Simulator(lambda a, x: {"y": a * x}, {"a": (0, 2), "x": (0, 10)}, vectorised=True)
    x = np.arange(1.0, 10)
    observed = xr.DataArray(x, {"x": ("shot", x)}, "shot")
    stream = em.Stream("y", observed, sd=0.05, errors=Normalisation(0.1), discrepancy=None)
    found = em.Problem.of(simulator, stream).log_likelihood(np.array([[1.1]]))
    expected = multivariate_normal.logpdf(x, 1.1 * x, 0.05**2 * np.eye(9) + np.outer(x, x) / 100)
    assert_allclose(found, expected, atol=0.01)


def test_experiments_with_their_own_parameters_share_no_emulator_error():
    emulator = toy(error=0.3)
    streams = [em.Stream("y", observe(emulator), sd=0.1, name=name, **EXACT) for name in "AB"]
    problem = em.Problem.of(emulator, streams, {"a": em.PerExperiment()})
    assert not any(group.shared for group in problem.groups)


def test_the_evidence_is_a_density_in_the_observations_units(seed):
    emulator, fixed = toy(3, 1), {"b": 0.6, "c": 0.5}
    observed = observe(emulator, seed=seed)
    kelvin = em.Stream("y", observed, sd=0.1, **EXACT)
    milli = em.Stream("y", (1000 * observed).assign_attrs(units="mK"), sd=100, **EXACT)
    first, second = (
        em.calibrate(emulator, s, fixed=fixed, stopping=QUICK, rng=seed).attrs
        for s in (kelvin, milli)
    )
    assert first["log_evidence"] - second["log_evidence"] == pytest.approx(3 * np.log(1000), 0.01)


def in_units(values, units):
    return xr.DataArray(values, {"t": [1.0, 2.0, 3.0]}, attrs={"units": units})


@pytest.mark.parametrize("error", [in_units([50.0, 100, 150], "mm"), in_units([5.0] * 3, "%")])
def test_errors_and_bounds_are_converted_to_the_units_of_the_values(error):
    observed, plain = in_units([1.0, 2, 3], "m"), in_units([0.05, 0.1, 0.15], "m")

    def log_likelihood(**errors):
        stream = em.Stream("y", observed, discrepancy=None, **errors)
        return em.Problem.of(line(observed["t"].values), stream).log_likelihood(POINTS[:, :1])

    expected = log_likelihood(sd=0.01, errors=Systematic(plain))
    assert_allclose(log_likelihood(sd=0.01, errors=Systematic(error)), expected, rtol=1e-3)
    assert_allclose(log_likelihood(sd=(error, 0.2)), log_likelihood(sd=(plain, 0.2)))
    below = em.Stream("y", observed.where(False), within=(None, in_units([5.0] * 3, "mm")))
    assert_allclose(below.bounds[1], 0.005)


def test_a_systematic_error_in_percent_is_a_normalisation():
    t = np.linspace(-1, 2, 50)
    observed = xr.DataArray(np.random.default_rng(0).normal(t, 0.1), {"t": t}, attrs={"units": "m"})
    terms = Systematic(xr.DataArray(10.0, attrs={"units": "%"})), Normalisation(0.1)
    streams = (em.Stream("y", observed, sd=0.1, errors=term, discrepancy=None) for term in terms)
    assert_allclose(*(em.Problem.of(line(t), s).log_likelihood(POINTS[:, :1]) for s in streams))
