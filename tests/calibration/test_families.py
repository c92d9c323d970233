"""Families, links and simulators, against quadrature and Monte Carlo."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax

import emulant as em
from emulant.calibration import Binomial, Family, NegativeBinomial, Poisson, StudentT
from emulant.calibration.solvers.choice import TOLERANCE
from emulant.emulation.transforms import Transform
from emulant.experiments.simulator import Simulator
from emulant.sampling import mcse
from tests.calibration.toy import moments, observe, toy

pytestmark = pytest.mark.filterwarnings("ignore::emulant.EmulantWarning")
QUICK = em.Stopping(0.3, max_draws=60_000)
T = np.linspace(0.2, 1, 6)
GRID = np.linspace(0.5, 3, 1001)


class Laplace(Family):
    def logpdf(self, observed, latent, scale):
        return -abs(observed - latent) / scale - np.log(2 * scale)


def series(values):
    return xr.DataArray(np.asarray(values, float), {"t": T[: len(values)]})


def growth(a, size=10.0):
    return size * np.exp(np.multiply.outer(a, T) - 3)


def simulator(size=10.0):
    return Simulator(
        lambda a: {"y": growth(a, size)}, {"a": (0.5, 3)}, vectorised=True, coords={"t": T}
    )


VALUES, COUNTS = np.array([0.9, 0.7, 1.9, 2.1, 2.2, 4.5]), np.array([0, 2, 1, 3, 2, 5])
LIMITED = np.where(VALUES < 1, np.nan, VALUES)
FAMILIES = {
    "normal": (VALUES, {"sd": 0.4}, lambda f: stats.norm.logpdf(VALUES, f, 0.4)),
    "t": (VALUES, {"sd": 0.2, "family": StudentT(3)}, lambda f: stats.t.logpdf(VALUES, 3, f, 0.2)),
    "laplace": (
        VALUES,
        {"sd": 0.3, "family": Laplace()},
        lambda f: stats.laplace.logpdf(VALUES, f, 0.3),
    ),
    "poisson": (COUNTS, {"family": Poisson()}, lambda f: stats.poisson.logpmf(COUNTS, f)),
    "negative binomial": (
        COUNTS,
        {"family": NegativeBinomial(2)},
        lambda f: stats.nbinom.logpmf(COUNTS, 2, 2 / (2 + f)),
    ),
    "binomial": (
        COUNTS,
        {"family": Binomial(series([5, 9, 8, 12, 10, 10]))},
        lambda f: stats.binom.logpmf(COUNTS, [5, 9, 8, 12, 10, 10], f),
    ),
    "asymmetric": (
        VALUES,
        {"sd": (0.1, 0.5)},
        lambda f: (
            -0.5 * ((f - VALUES) / np.where(f > VALUES, 0.5, 0.1)) ** 2
            - np.log(0.3 * np.sqrt(2 * np.pi))
        ),
    ),
    "detection limit": (
        LIMITED,
        {"sd": 0.4, "within": (None, 1)},
        lambda f: np.where(
            VALUES < 1, stats.norm.logcdf(1, f, 0.4), stats.norm.logpdf(VALUES, f, 0.4)
        ),
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_and_a_simulator_match_quadrature(name, seed):
    values, options, logpdf = FAMILIES[name]
    size = 1.0 if name == "binomial" else 10.0
    stream = em.Stream("y", series(values), discrepancy=None, **options)
    logs = logpdf(growth(GRID, size)).sum(1)
    result = em.calibrate(simulator(size), stream, stopping=QUICK, rng=seed)
    draws, mass = result["posterior"]["a"].values, softmax(logs)
    assert abs(draws.mean() - mass @ GRID) < 4 * mcse(draws)
    squares = (draws - mass @ GRID) ** 2
    assert abs(squares.mean() - mass @ (GRID - mass @ GRID) ** 2) < 4 * mcse(squares)
    assert result.attrs["log_evidence"] == pytest.approx(logsumexp(logs, b=1 / 1001), abs=0.1)

    pointwise = result["log_likelihood"]["y"]
    at = result["posterior"]["a"].sel(draw=pointwise.draw).values
    assert_allclose(pointwise, logpdf(growth(at, size)), atol=0.02)


@pytest.mark.parametrize("name", ["t", "laplace", "asymmetric", "detection limit", "poisson"])
def test_a_family_keeps_a_correlated_error(name, seed):
    values, options, logpdf = FAMILIES[name]
    term = em.Discrepancy(0.25, {"t": 0.5}, "exponential")
    problem = em.Problem.of(
        simulator(), em.Stream("y", series(values), discrepancy=term, **options)
    )
    covariance, points = (
        0.25**2 * np.exp(-abs(T[:, None] - T) / 0.5),
        np.array([[2.1], [2.2], [2.3]]),
    )
    errors = np.random.default_rng(seed).multivariate_normal(0 * T, covariance, 60_000)
    logs = [logpdf(np.maximum(growth(a) + errors, 1e-9)).sum(1) for a in points[:, 0]]
    expected = logsumexp(logs, axis=1, b=1 / len(errors))
    assert_allclose(problem.dense_log_likelihood(points), expected, atol=0.1)
    assert_allclose(problem.log_likelihood(points), expected, atol=TOLERANCE)


def test_a_bound_keeps_the_emulators_error():
    emulator, points = toy(error=0.3), np.random.default_rng(0).random((5, 3))
    cell = xr.full_like(observe(emulator)[-1:, 1:2], 1.5)
    problem = em.Problem.of(emulator, em.Stream("y", within=(cell, cell + 0.4), inflation=1))
    for point, found in zip(points, problem.log_likelihood(points), strict=True):
        mean, covariance = moments(emulator, point)
        normal = stats.norm(mean[-2], np.sqrt(covariance[-2, -2]))
        assert np.exp(found) == pytest.approx(normal.cdf(1.9) - normal.cdf(1.5), rel=0.02, abs=1e-4)


def test_a_bound_with_no_value_holds_in_every_cell(seed):
    draws = em.calibrate(simulator(), em.Stream("y", within=(0.7, 6)), stopping=QUICK, rng=seed)[
        "posterior"
    ]["a"]
    allowed = GRID[((growth(GRID) > 0.7) & (growth(GRID) < 6)).all(1)]
    assert_allclose([draws.min(), draws.max()], allowed[[0, -1]], atol=0.01)


def test_an_outlier_hardly_moves_a_student_t_posterior(seed):
    emulator = toy(5, 3, error=0.01)
    clean = observe(emulator, seed=seed)
    spoilt = clean.copy()
    spoilt[2, 1] += 2
    options = {"sd": 0.1, "family": StudentT(4)}
    first, second = (
        em.calibrate(
            emulator, em.Stream("y", each, **options), fixed={"c": 0.5}, stopping=QUICK, rng=seed
        )["summary"]
        for each in (clean, spoilt)
    )
    assert (abs(first["mean"] - second["mean"])[:2] < 0.5 * first["sd"][:2]).all()


def test_the_scale_of_a_family_may_be_unknown(seed):
    prior = em.LogUniform(0.02, 2)
    stream = em.Stream("y", series(VALUES), sd=prior, family=StudentT(3), discrepancy=None)
    scales = prior.quantile((np.arange(100) + 0.5) / 100)
    mass = softmax(stats.t.logpdf(VALUES, 3, growth(GRID), scales[:, None, None]).sum(-1))
    draws = em.calibrate(simulator(), stream, stopping=QUICK, rng=seed)["posterior"]
    assert abs(draws["a"].mean() - mass.sum(0) @ GRID) < 0.15 * draws["a"].std()
    logs = np.log(draws["y_noise_scale"])
    assert abs(logs.mean() - mass.sum(1) @ np.log(scales)) < 0.2 * logs.std()


@pytest.mark.parametrize("relative", [0.01, 0.1])
def test_modest_errors_move_to_the_scale_of_a_transform(relative, seed):
    emulator, points = toy(3, 1, error=0.2, transform=Transform()), np.array([[0.4, 0.6, 0.5]])
    observed = observe(emulator, sd=0, seed=seed)
    stream = em.Stream("y", observed, sd=relative * observed, discrepancy=None, inflation=1)
    mean, covariance = moments(emulator, points[0])
    logs, rng = np.log(observed.values.ravel()), np.random.default_rng(seed)
    proposal = stats.multivariate_t(logs, relative**2 * np.eye(3), df=6)
    latent = proposal.rvs(100_000, rng)
    weights = stats.multivariate_normal(mean, covariance).logpdf(latent) - proposal.logpdf(latent)
    weights += stats.norm.logpdf(np.exp(logs), np.exp(latent), relative * np.exp(logs)).sum(1)
    found = em.Problem.of(emulator, stream).log_likelihood(points)
    assert_allclose(found, logsumexp(weights, b=1e-5), atol=0.06)


@pytest.mark.parametrize("link", [Transform(), Transform.clipping((1.2, np.inf))])
def test_an_operator_sees_a_transformed_output_on_its_own_scale(link):
    emulator, points = toy(error=0.01, transform=link), np.random.default_rng(0).random((3, 3))
    observed = observe(emulator, sd=0.05).mean("lat")
    stream = em.Stream(
        "y", observed, sd=0.05, operator=em.Mean("lat"), discrepancy=None, inflation=1
    )
    problem = em.Problem.of(emulator, stream)
    averaging = problem.groups[0].comparisons[0].match.map
    expected = [averaging @ link.inverse(moments(emulator, point)[0]) for point in points]
    assert_allclose(problem.means(points)["y"], expected, atol=0.005)

    steps = 1e-6 * np.eye(3)
    slopes = [
        problem.log_likelihood(points + h) - problem.log_likelihood(points - h) for h in steps
    ]
    assert_allclose(problem.gradient(points)[1], np.transpose(slopes) / 2e-6, rtol=1e-3)


def test_a_transform_is_kept_when_errors_are_large(seed):
    t, rng = np.linspace(0, 1, 30), np.random.default_rng(seed)

    def model(a, b, d):
        outer = np.multiply.outer
        waves = 2 * outer(b, np.sin(6 * t)) + outer(np.sin(4 * d), np.cos(3 * t))
        return np.exp(5 * outer(a, t) + waves)

    a, b, d = rng.random((3, 40))
    coords = {"a": ("run", a), "b": ("run", b), "d": ("run", d), "t": t}
    emulator = em.fit(xr.Dataset({"y": (("run", "t"), model(a, b, d))}, coords), transform="log")
    observed = xr.DataArray(model(0.4, 0.6, 0.2) * rng.normal(1, 0.036, 30), {"t": t})
    result = em.calibrate(
        emulator, em.Stream("y", observed, sd=0.1 * observed), stopping=QUICK, rng=seed
    )
    assert float((result["posterior"]["d"] < 0.39).mean()) == pytest.approx(0.5, abs=0.12)


def test_the_likelihood_sums_over_regimes(seed):
    design = em.design(dict.fromkeys("ab", (0, 1)), 60, rng=seed)
    jump = xr.where(design["a"] + 0.5 * design["b"] < 0.8, 18 - 5 * design["a"], 2 + design["b"])
    emulator, points = (
        em.fit(design.assign(y=jump)),
        np.array([[0.55, 0.5], [0.3, 0.9], [0.9, 0.4]]),
    )
    output, streams = emulator["y"], [em.Stream("y", 2.5, sd=6.0, discrepancy=None, inflation=1)]
    assert len(output.regimes) == 2
    densities = []
    for regime in output.regimes:
        mean, sd = regime.moments(points)
        densities.append(stats.norm.pdf(2.5, mean[:, 0], np.hypot(6, sd[:, 0])))
    for count in (1, 2):  # A second stream is in the same regime as the first.
        problem = em.Problem.of(emulator, streams)
        expected = np.log(
            np.sum(output.probabilities(points) * np.transpose(densities) ** count, 1)
        )
        assert_allclose(problem.log_likelihood(points), expected, atol=0.01)
        assert_allclose(problem.dense_log_likelihood(points), problem.log_likelihood(points))
        streams.append(em.Stream("y", 2.5, sd=6.0, discrepancy=None, inflation=1, name="again"))
    result = em.calibrate(emulator, em.Stream("y", 2.5, sd=0.05), stopping=QUICK, rng=seed)
    assert result["posterior"]["b"].median() == pytest.approx(0.5, abs=0.03)


def test_a_users_own_emulator_brings_its_variance():
    def emulator(a):
        return {"y": series(growth(a)), "y_sd": series(0.1 * a * T)}

    stream = em.Stream("y", series(VALUES), sd=0.1, discrepancy=None)
    problem, a = (
        em.Problem.of(Simulator(emulator, {"a": (0.5, 3)}), stream),
        np.array([[1.0], [2.0]]),
    )
    expected = stats.norm.logpdf(VALUES, growth(a[:, 0]), np.hypot(0.1, 0.1 * a * T)).sum(1)
    assert_allclose(problem.log_likelihood(a), expected, rtol=1e-3)


def test_a_simulator_takes_controls_and_may_fail(seed):
    def model(a, x):
        return {"y": np.where(a < 1.95, a * x**2, np.nan)}

    observed = xr.DataArray(2 * T**2, {"x": ("shot", T)}, "shot")
    simulator = Simulator(model, {"a": (0, 3), "x": (0, 1)}, vectorised=True)
    draws = em.calibrate(simulator, em.Stream("y", observed, sd=0.1), stopping=QUICK, rng=seed)[
        "posterior"
    ]["a"]
    assert 1.8 < draws.median() < draws.max() < 1.95


def test_many_values_of_a_simulator_are_exact_near_the_posterior(seed):
    t = np.linspace(0, 1, 400)

    def pulse(centre, width):
        return {"y": np.exp(-(((t - centre[:, None]) / width[:, None]) ** 2))}

    bounds = {"centre": (0, 1), "width": (0.01, 0.1)}
    simulator = Simulator(pulse, bounds, vectorised=True, coords={"t": t})
    clean = pulse(np.array([0.4]), np.array([0.02]))["y"][0]
    observed = xr.DataArray(clean + np.random.default_rng(seed).normal(0, 0.01, 400), {"t": t})
    result = em.calibrate(
        simulator, em.Stream("y", observed, sd=0.01, discrepancy=None), stopping=QUICK, rng=seed
    )
    draws = [result["posterior"][name].values.ravel()[:50] for name in bounds]
    expected = stats.norm.logpdf(observed.values, pulse(*draws)["y"], 0.01).sum(1)
    found = result["sample_stats"]["total_log_likelihood"].values.ravel()[:50]
    assert np.std(found - expected) < 0.1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": Poisson()}, "0.9, which is no count"),
        ({"family": Poisson(), "sd": 1}, "Leave out sd"),
        ({"family": Binomial(10)}, "must be a probability"),
        ({"family": "t"}, "such as StudentT"),
        ({"within": (2, 1)}, "lower below upper"),
        ({"within": 3}, "with None for no bound"),
        ({"family": StudentT(), "covariance": np.eye(6)}, "errors are normal"),
        ({"sd": (0.1, 0.2), "family": StudentT()}, "no family"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(em.InputError, match=message):
        em.Problem.of(simulator(), em.Stream("y", series(VALUES), **options))


def test_streams_at_other_settings_may_be_in_other_regimes():
    design = em.design({"a": (0, 2), "x": (0, 1)}, 60, rng=0)
    emulator = em.fit(design.assign(y=design["a"] + 15 * (design["x"] < 0.5)))
    streams = [
        em.Stream("y", xr.DataArray(y, {"x": x}), sd=0.05, discrepancy=None, name=f"at {x}")
        for x, y in ((0.2, 16.0), (0.8, 1.0))
    ]
    points = np.array([[0.9], [1.0], [2.0]])
    alone = sum(em.Problem.of(emulator, stream).log_likelihood(points) for stream in streams)
    assert_allclose(em.Problem.of(emulator, streams).log_likelihood(points), alone, rtol=0.01)


@pytest.mark.parametrize("bounds", [(-1.0, 0.5), (30.0, np.inf), (-np.inf, -30.0)])
def test_a_familys_table_gives_the_probability_of_either_tail(bounds):
    lower, upper = bounds
    flipped = stats.t.cdf(-lower, 30) - stats.t.cdf(-upper, 30)
    expected = flipped if lower > 0 else stats.t.cdf(upper, 30) - stats.t.cdf(lower, 30)
    assert StudentT(30).log_probability(*np.array(bounds)) == pytest.approx(np.log(expected), 0.01)


def test_a_few_cells_stand_for_many_under_a_link(monkeypatch):
    monkeypatch.setattr("emulant.calibration.nonlinear.MANY_CELLS", 400)
    emulator = toy(60, 10, error=0.01, transform=Transform())
    stream = em.Stream("y", observe(emulator, sd=0.5), sd=0.5, discrepancy=None, inflation=1)
    problem = em.Problem.of(emulator, stream)
    points = np.random.default_rng(0).normal([0.4, 0.6, 0.5], 0.01, (3, 3))
    model = emulator["y"].model
    assert problem.groups[0].sources[0].shortcut is not None
    expected = np.exp(model.mean + model.weights(points) @ model.loadings)
    assert np.linalg.norm(problem.means(points)["y"] - expected, axis=1).max() < 0.15 * 0.5
    slopes = [
        np.diff(problem.log_likelihood(points[0] + np.array([-h, h]))) for h in 1e-5 * np.eye(3)
    ]
    assert_allclose(problem.gradient(points[:1])[1], np.transpose(slopes) / 2e-5, rtol=0.01)


def test_a_simulators_parameters_keep_their_priors_and_levels():
    priors = {"a": em.Normal(0, 1), "b": em.LogNormal(0, 1), "c": em.LogUniform(1, 9)}
    stated = priors | {"d": {"levels": [1, 2, 4]}, "e": ["x", "y"], "f": 2.0}
    model = Simulator(lambda values: values["a"] * values["d"] * values["f"], stated)
    problem = em.Problem.of(model, em.Stream("output", 1.0, sd=1.0, discrepancy=None))
    assert problem.names == list("abcde")
    assert [repr(problem.priors[name]) for name in priors] == list(map(repr, priors.values()))
    inputs = {"a": 0.123, "b": 1, "c": 2, "d": 4, "e": "y"}
    assert model.predict(inputs)["output"].item() == pytest.approx(0.984)


def test_a_simulator_is_never_called_outside_its_bounds():
    def checked(a):
        assert ((a >= 0) & (a <= 1)).all()
        return {"y": a}

    simulator = em.Simulator(checked, {"a": (0, 1)}, vectorised=True)
    problem = em.Problem.of(simulator, em.Stream("y", 2.0, sd=1, discrepancy=None))
    slopes = problem.gradient(np.array([[0.0], [1.0]]))[1]
    np.testing.assert_allclose(slopes[:, 0], [2, 1], rtol=1e-4)
