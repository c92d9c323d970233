"""Every path through the likelihood, against dense algebra."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.linalg import block_diag, null_space
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, spearmanr

from emulant.calibration import Correlated, Discrepancy, JointStreams, Problem, Stream
from emulant.data.operators import Anomaly
from emulant.experiments.simulator import Simulator
from emulant.priors import LogUniform
from tests.calibration.toy import dense, exponential, moments, observe, toy

POINTS = np.random.default_rng(0).random((4, 3))
TIME, LAT = 2000.5 + np.arange(12), np.array([-60, 0, 60])
BASELINE = np.kron(np.eye(12) - (np.arange(12) < 4) / 4, np.eye(3))
EXACT = {"discrepancy": None, "inflation": 1}
ANOMALY = Anomaly(time=(2000, 2003))


def problem_of(emulator, observed, **options):
    return Problem.of(emulator, Stream("y", observed, **EXACT | options))


def anomalies(emulator):
    observed = observe(emulator)
    return observed - observed[:4].mean("time")


@pytest.mark.parametrize("separable", [False, True])
@pytest.mark.parametrize("sd", [1e-4, 0.1, 10.0])
def test_independent_errors_with_gaps(separable, sd):
    emulator = toy(separable=separable)
    observed = observe(emulator, sd=sd)
    observed[3, 1] = observed[7] = np.nan
    errors = sd * (1 + xr.ones_like(observed) * observed.lat / 100)
    kept = observed.notnull().values.ravel()
    values, variance = observed.values.ravel()[kept], errors.values.ravel()[kept] ** 2
    expected = dense(emulator, POINTS, values, np.diag(variance), np.eye(36)[kept])
    found = problem_of(emulator, observed, sd=errors).log_likelihood(POINTS)
    assert_allclose(found, expected, rtol=1e-8)


def test_fewer_observations_than_loadings():
    emulator = toy()
    observed = observe(emulator)[5:7, :1]
    expected = dense(
        emulator, POINTS, observed.values.ravel(), 0.01 * np.eye(2), np.eye(36)[[15, 18]]
    )
    assert_allclose(problem_of(emulator, observed, sd=0.1).log_likelihood(POINTS), expected)


def test_covariance_distance_and_precision():
    emulator, errors = toy(), 0.01 * exponential(np.arange(36), 4)
    observed = observe(emulator)
    problem = problem_of(emulator, observed, covariance=errors)
    assert_allclose(
        problem.log_likelihood(POINTS), dense(emulator, POINTS, observed.values.ravel(), errors)
    )
    mean, covariance = moments(emulator, POINTS[0])
    residual, inverse = observed.values.ravel() - mean, np.linalg.inv(covariance + errors)
    loadings = emulator["y"].model.loadings
    assert_allclose(problem.means(POINTS)["y"][0], mean)
    assert_allclose(problem.distances(POINTS)["y"][0], residual @ inverse @ residual)
    assert_allclose(problem.precisions(POINTS)["y"][1][0], loadings @ inverse @ loadings.T)
    assert problem.freedom == {"y": 36}


def test_an_anomaly_transforms_the_emulator_but_not_the_published_errors():
    emulator = toy()
    observed = anomalies(emulator)
    expected = dense(emulator, POINTS, observed.values.ravel(), 0.01 * np.eye(36), BASELINE)
    found = problem_of(emulator, observed, sd=0.1, operator=ANOMALY).log_likelihood(POINTS)
    assert_allclose(found, expected)


@pytest.mark.parametrize("given", ["raw values", "singular covariance"])
def test_the_rank_lost_to_a_baseline_is_dropped(given):
    emulator, contrasts = toy(), null_space(np.kron(np.ones(12), np.eye(3))).T
    raw = observe(emulator) + 20
    expected = dense(emulator, POINTS, contrasts @ raw.values.ravel(), 0.01 * np.eye(33), contrasts)
    if given == "raw values":
        problem = problem_of(emulator, raw, sd=0.1, operator=ANOMALY)
    else:
        singular = 0.01 * BASELINE @ BASELINE.T
        problem = problem_of(emulator, anomalies(emulator), covariance=singular, operator=ANOMALY)
    assert np.ptp(problem.log_likelihood(POINTS) - expected) < 1e-5


def test_many_anomalies_are_solved_without_a_matrix():
    emulator = toy(80, 20)
    observed = anomalies(emulator)
    baseline = np.kron(np.eye(80) - (np.arange(80) < 4) / 4, np.eye(20))
    problem = problem_of(emulator, observed, sd=0.02, operator=ANOMALY)
    assert not problem.solvers[0].statistics.complete
    expected = []
    for mean, covariance in (moments(emulator, point) for point in POINTS[:2]):
        total = baseline @ covariance @ baseline.T + 0.0004 * np.eye(1600)
        residual = observed.values.ravel() - baseline @ mean
        expected.append(
            -(residual @ np.linalg.solve(total, residual) + np.linalg.slogdet(total)[1]) / 2
        )
    assert_allclose(np.diff(problem.log_likelihood(POINTS[:2])), np.diff(expected), atol=1e-2)


@pytest.mark.parametrize("separable", [False, True])
def test_drigneis_likelihood(separable):
    emulator, term = toy(separable=separable), Correlated(0.2, {"time": 3, "lat": 40})
    observed = observe(emulator)
    errors = 0.04 * np.kron(exponential(TIME, 3), exponential(LAT, 40))
    expected = dense(emulator, POINTS, observed.values.ravel(), errors)
    assert_allclose(
        problem_of(emulator, observed, errors=term).log_likelihood(POINTS), expected, 1e-5
    )


def test_two_sampled_terms_add_up_and_the_discrepancy_loses_its_baseline():
    emulator, prior = toy(), LogUniform(0.01, 1)
    observed = anomalies(emulator)
    problem = problem_of(
        emulator,
        observed,
        sd=0.1,
        operator=ANOMALY,
        errors=Correlated(prior, {"time": 3, "lat": 40}),
        discrepancy=Discrepancy(prior, {"time": 8, "lat": 90}),
    )
    assert problem.nuisance == ["y_correlated_scale", "y_discrepancy_scale"]
    bias = BASELINE @ np.kron(exponential(TIME, 8), exponential(LAT, 90)) @ BASELINE.T
    errors = 0.01 * np.eye(36) + 0.04 * np.kron(exponential(TIME, 3), exponential(LAT, 40))
    errors += 0.09 * bias / np.diag(bias).mean()
    found = problem.log_likelihood(np.column_stack([POINTS, np.tile([0.2, 0.3], (4, 1))]))
    assert_allclose(found, dense(emulator, POINTS, observed.values.ravel(), errors, BASELINE))


def test_the_table_holds_the_same_likelihood_and_the_same_integral():
    emulator = toy()
    observed = observe(emulator) + 0.3 * np.sin(xr.DataArray(TIME, dims="time"))
    problem = problem_of(emulator, observed, sd=0.1, errors=Correlated(ranges={"lat": 40}))
    fast, truth = problem.tabulated(), [0.4, 0.6, 0.5]
    states = np.column_stack([np.tile(truth, (1024, 1)), (np.arange(1024) + 0.5) / 1024])
    points, weights = fast.natural(states)
    assert_allclose(fast.log_likelihood(states) - weights, problem.log_likelihood(points))

    scale, length = (problem.priors[name] for name in problem.nuisance)
    grid = np.meshgrid(
        *(p.quantile((np.arange(n) + 0.5) / n) for p, n in ((scale, 96), (length, 24)))
    )
    points = np.column_stack([np.tile(truth, (2304, 1)), *(values.ravel() for values in grid)])
    integral = logsumexp(problem.log_likelihood(points), b=1 / 2304)
    assert abs(logsumexp(fast.log_likelihood(states), b=1 / 1024) - integral) < 0.1


def test_neighbours_in_a_table_forgive_a_misfit_alike():
    emulator = toy()
    observed = observe(emulator) + 0.3 * np.sin(xr.DataArray(TIME, dims="time"))
    fast = problem_of(emulator, observed, sd=0.1, discrepancy="auto").tabulated()
    states = (np.arange(1024) + 0.5) / 1024
    near, far = (
        fast.log_likelihood(np.column_stack([np.tile(x, (1024, 1)), states]))
        for x in ([0.4, 0.6, 0.5], [0.9, 0.1, 0.9])
    )
    assert spearmanr(states, far - near).statistic > 0.8


def test_streams_on_two_emulators_add_up_or_share_a_covariance():
    first, second = toy(), toy(5, 2, name="z")
    y, z = observe(first), observe(second, seed=1)
    apart = [Stream(name, o, sd=0.1, **EXACT) for name, o in (("y", y), ("z", z))]
    expected = dense(first, POINTS, y.values.ravel(), 0.01 * np.eye(36))
    expected += dense(second, POINTS, z.values.ravel(), 0.01 * np.eye(10))
    assert_allclose(Problem.of([first, second], apart).log_likelihood(POINTS), expected)

    errors = 0.01 * exponential(np.arange(46), 6)
    joint = JointStreams([Stream("y", y, **EXACT), Stream("z", z, **EXACT)], errors)
    means, covariances = zip(*(moments(each, POINTS[0]) for each in (first, second)), strict=True)
    normal = multivariate_normal(np.concatenate(means), block_diag(*covariances) + errors)
    expected = normal.logpdf(np.r_[y.values.ravel(), z.values.ravel()])
    assert_allclose(Problem.of([first, second], joint).log_likelihood(POINTS[:1]), expected)


def test_joint_streams_on_one_output_share_the_emulators_error():
    emulator = toy()
    y = observe(emulator)
    halves = [Stream("y", y[s], **EXACT, name=str(s)) for s in (slice(6), slice(6, 12))]
    found = Problem.of(emulator, JointStreams(halves, 0.01 * np.eye(36))).log_likelihood(POINTS)
    assert_allclose(found, problem_of(emulator, y, sd=0.1).log_likelihood(POINTS))


def controlled(emulator, settings):
    parts = [observe(emulator, (0.4, 0.6, c), seed=i) for i, c in enumerate(settings)]
    return xr.concat(parts, "shot").assign_coords(c=("shot", list(settings)))


def test_control_inputs_come_from_the_observations():
    emulator = toy(error=1e-5)
    observed = controlled(emulator, [0.2, 0.9])
    problem = problem_of(emulator, observed, sd=0.1)
    assert problem.names == ["a", "b"]
    expected = sum(
        dense(
            emulator,
            np.column_stack([POINTS[:, :2], [c] * 4]),
            shot.values.ravel(),
            0.01 * np.eye(36),
        )
        for c, shot in zip(observed.c.values, observed, strict=True)
    )
    assert_allclose(problem.log_likelihood(POINTS[:, :2]), expected, 1e-5)


def test_the_emulators_error_does_not_average_out_over_near_settings():
    emulator = toy(error=0.3)
    near = problem_of(emulator, controlled(emulator, 0.5 + 1e-4 * np.arange(8)), sd=1e-3)
    one = problem_of(emulator, controlled(emulator, [0.5]), sd=1e-3)
    joint = near.precisions(POINTS[:1, :2])["y"][1][0].reshape(8, 5, 8, 5).sum((0, 2))
    assert joint[0, 0] < 2 * one.precisions(POINTS[:1, :2])["y"][1][0, 0, 0]


@pytest.mark.parametrize("case", ["basis", "separable", "sampled", "controls"])
@pytest.mark.parametrize("inflation", [2, "auto"])
def test_gradient(case, inflation, monkeypatch):
    monkeypatch.setattr("emulant.calibration.adjustments.inflation._inflation", lambda *_: 1.5)
    emulator = toy(separable=case == "separable")
    observed = controlled(emulator, [0.2, 0.9]) if case == "controls" else observe(emulator)
    discrepancy = "auto" if case == "sampled" else None
    problem = problem_of(emulator, observed, sd=0.03, inflation=inflation, discrepancy=discrepancy)
    problem, p = problem.tabulated(), len(problem.parameters.priors)
    x = np.random.default_rng(0).random((3, len(problem.names)))
    value, gradient = problem.gradient(x)
    steps = 1e-5 * np.eye(x.shape[1])[:p]
    expected = [
        (problem.log_likelihood(x + h) - problem.log_likelihood(x - h)) / 2e-5 for h in steps
    ]
    assert_allclose(value, problem.log_likelihood(x))
    assert_allclose(gradient[:, :p], np.transpose(expected), rtol=1e-4, atol=1e-3)


def test_a_simulators_gradient_takes_one_call_unless_its_cells_are_too_many(monkeypatch):
    t, calls = np.linspace(0, 1, 8), []

    def wave(a, b):
        calls.append(len(a))
        return {"y": a[:, None] * np.sin(b[:, None] + t)}

    model = Simulator(wave, {"a": (0, 2), "b": (0, 1)}, vectorised=True, coords={"t": t})
    problem = problem_of(model, xr.DataArray(t, {"t": t}), sd=0.1)
    a, b = POINTS.T[:2, :, None]
    scores = (t - a * np.sin(b + t)) / 0.1**2
    expected = np.c_[np.vecdot(scores, np.sin(b + t)), np.vecdot(scores, a * np.cos(b + t))]
    for most, sizes in [(10**7, [12]), (50, [6, 6])]:
        monkeypatch.setattr("emulant.calibration.nonlinear.SNAPSHOTS", most)
        calls.clear()
        assert_allclose(problem.gradient(POINTS[:, :2])[1], expected, rtol=1e-4)
        assert calls == sizes


def test_an_inflation_adds_in_quadrature_and_a_stated_one_multiplies(monkeypatch):
    monkeypatch.setattr("emulant.calibration.adjustments.inflation._inflation", lambda *_: 3.0)
    emulator = toy()
    observed, model = observe(emulator), emulator["y"].model
    errors = 0.01 * np.eye(36) + model.remainder.multiply(np.eye(36))
    blocks = np.array([block.multiply(np.eye(36)) for block in model.covariances])
    weights, variances = model.evaluate(POINTS)
    typical = emulator["y"].held_out[1].mean(0)
    inflated = {"auto": np.sqrt(variances**2 + (3**2 - 1) * typical**2), 3: 3 * variances}
    for inflation, used in inflated.items():
        expected = [
            multivariate_normal.logpdf(
                observed.values.ravel(),
                model.mean + w @ model.loadings,
                errors + np.tensordot(v, blocks, 1),
            )
            for w, v in zip(weights, used, strict=True)
        ]
        problem = problem_of(emulator, observed, sd=0.1, inflation=inflation)
        assert_allclose(problem.log_likelihood(POINTS), expected)
        assert_allclose(problem.dense_log_likelihood(POINTS), expected)


def test_a_runs_own_likelihood_has_no_emulator_error():
    emulator, prior = toy(), LogUniform(0.01, 1)
    observed, runs = observe(emulator), emulator.runs().isel(run=slice(5))
    term = Correlated(prior, {"time": 3, "lat": 40})
    correlation = np.kron(exponential(TIME, 3), exponential(LAT, 40))

    def expected(scale):
        normal = multivariate_normal(
            observed.values.ravel(), 0.01 * np.eye(36) + scale**2 * correlation
        )
        return normal.logpdf(runs.y.values.reshape(5, 36))

    assert_allclose(problem_of(emulator, observed, sd=0.1).run_log_likelihood(runs), expected(0))
    problem = problem_of(emulator, observed, sd=0.1, errors=term)
    assert_allclose(problem.run_log_likelihood(runs, [0.2]), expected(0.2))
    average = logsumexp(
        [expected(s) for s in prior.quantile((np.arange(99) + 0.5) / 99)], 0, 1 / 99
    )
    assert_allclose(problem.run_log_likelihood(runs), average, atol=0.05)


def test_a_large_separable_stream_is_compressed_with_little_loss():
    emulator = toy(30, 4, separable=True)
    problem = problem_of(emulator, observe(emulator), sd=0.1, errors=Correlated(0.05, {"lat": 40}))
    fast = problem.tabulated()
    states = np.column_stack([[0.4, 0.6, 0.5] + (POINTS - 0.5) / 20, np.full(4, 0.3)])
    points, weights = fast.natural(states)
    assert fast.solvers[0].statistics.moved < 120
    assert np.ptp(fast.log_likelihood(states) - weights - problem.log_likelihood(points)) < 0.1


def test_errors_in_very_different_units_are_all_drawn():
    emulators, sd = [toy(2, 1), toy(2, 1, name="z")], np.repeat([1e-3, 1e9], 2)
    streams = [Stream(k, observe(e), **EXACT) for k, e in zip("yz", emulators, strict=True)]
    (group,) = Problem.of(emulators, JointStreams(streams, np.diag(sd**2))).groups
    (part,) = group.fixed["reported"]
    assert_allclose(part.draw(2000, np.random.default_rng(0)).std(0), sd, rtol=0.1)
