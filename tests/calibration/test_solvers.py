"""Every solver against the dense likelihood of `model.py`, with the defaults on."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import logsumexp

import emulant as em
from emulant.calibration.solvers.nodes import Forecast
from emulant.calibration.solvers.quadrature import indexed, summed
from tests.calibration.toy import observe, toy

pytestmark = pytest.mark.filterwarnings("ignore::emulant.EmulantWarning")
TRUTH = [0.4, 0.6, 0.5]


def biased(emulator):
    observed = observe(emulator)
    return observed + 0.3 * np.sin(observed.time)


def streams_of(case):
    emulator = toy(separable=case == "separable")
    observed = biased(emulator)
    shots = xr.concat([observed[:4], observed[:4] + 0.1], "shot")
    halves = [em.Stream("y", observed[s], name=str(s)) for s in (slice(6), slice(6, 12))]
    return emulator, {
        "default": lambda: em.Stream("y", observed, sd=0.1),
        "separable": lambda: em.Stream("y", observed[:6], sd=0.1),
        "no discrepancy": lambda: em.Stream("y", observed, sd=0.1, discrepancy=None),
        "no errors": lambda: em.Stream("y", observed),
        "one value": lambda: em.Stream("y", observed[-1:, 1:2], sd=0.1),
        "two terms": lambda: em.Stream("y", observed, sd=0.1, errors=em.Correlated()),
        "baseline": lambda: em.Stream(
            "y", observed + 20, sd=0.1, operator=em.Anomaly(time=(2000, 2003))
        ),
        "controls": lambda: em.Stream("y", shots.assign_coords(c=("shot", [0.2, 0.9])), sd=0.1),
        "joint": lambda: em.JointStreams(halves, 0.01 * np.eye(36) + 0.005),
    }[case]()


CASES = ["default", "separable", "no discrepancy", "no errors", "one value", "two terms"]
CASES += ["baseline", "controls", "joint"]


@pytest.mark.parametrize("case", CASES)
def test_each_solver_gives_the_dense_likelihood(case):
    problem = em.Problem.of(*streams_of(case))
    draws = problem.joint.sample(64, 0)
    assert_allclose(
        problem.log_likelihood(draws[:4]), problem.dense_log_likelihood(draws[:4]), 1e-5
    )

    ((group, exact, state),) = problem.evaluate(draws)
    forecast = Forecast.of(state)
    for solver in [indexed(exact, forecast, 64), summed(exact, forecast)] if group.terms else []:
        fast = replace(problem, solvers=[solver])
        x = fast.joint.sample(4, 1)
        points, log_weights = fast.natural(x)
        found = fast.log_likelihood(x) - log_weights
        assert_allclose(found, problem.dense_log_likelihood(points), 1e-5)


@pytest.mark.parametrize("case", ["default", "one value", "two terms"])
def test_a_quadrature_rule_integrates_over_the_hyperparameters(case, seed):
    problem = em.Problem.of(*streams_of(case))
    points = problem.joint.sample(2**13, seed)
    near = points[:256].copy()
    near[0, :3] = points[:, :3] = TRUTH
    logs = problem.log_likelihood(points)
    expected, ratios = logsumexp(logs, b=1 / len(logs)), np.exp(logs - logs.max())
    error = ratios.std() / ratios.mean() / np.sqrt(len(logs))

    (exact,), (forecast,) = problem.solvers, problem.forecasts(near, best_first=True)
    numbers = (np.arange(2**13) + 0.5) / 2**13
    fast = replace(problem, solvers=[indexed(exact, forecast, 64)])
    found = logsumexp(fast.log_likelihood(np.c_[points[:, :3], numbers]), b=1 / len(numbers))
    assert abs(found - expected) < 4 * np.hypot(error, 90**-0.5)  # Worth 90 nodes at the best fit.
    fast = replace(problem, solvers=[summed(exact, forecast)])
    assert abs(fast.log_likelihood(points[:1, :3]) - expected) < 4 * np.hypot(error, 12**-0.5)


def test_a_forecast_is_linearised_at_the_first_point():
    t = np.linspace(0, 1, 8)
    model = em.Simulator(lambda a: {"y": np.exp(a * t)}, {"a": (0, 2)}, coords={"t": t})
    problem = em.Problem.of(model, em.Stream("y", xr.DataArray(np.exp(t), {"t": t}), sd=0.1))
    points = problem.joint.sample(5, 0)
    (group,), (forecast,), a = problem.groups, problem.forecasts(points, True), points[:, :1]
    tangent = np.exp(a[0] * t) * (1 + (a - a[0]) * t)
    assert_allclose(group.prediction(forecast.linearised), tangent, atol=0.02)


def test_many_streams_add_no_dimensions_and_keep_the_posterior(monkeypatch, seed):
    emulator = toy(error=0.01)
    observed = observe(emulator, sd=0.05, seed=seed)
    observed[3, 1] += 1
    cells = [(3, 1), (5, 2), (11, 0)]
    streams = [
        em.Stream("y", observed[[i], [j]], sd=0.05, inflation=1, name=f"y{i}{j}") for i, j in cells
    ]
    sampled = em.calibrate(emulator, streams, stopping=em.Stopping(0.2), rng=seed)
    monkeypatch.setattr("emulant.calibration.solvers.choice.MOST_INDEXED", 2)
    summed = em.calibrate(emulator, streams, stopping=em.Stopping(0.2), rng=seed)
    assert summed["streams/y31"].attrs["solver"] == "summed quadrature"
    assert sampled["streams/y31"].attrs["solver"] == "quadrature"
    of_scale = 4 / 24**0.5  # A summed rule has at least 24 nodes.
    for name, most in {"a": 0.2, "b": 0.2, "c": 0.2, "y31_discrepancy_scale": of_scale}.items():
        first, second = (each["posterior"][name] for each in (summed, sampled))
        assert abs(first.mean() - second.mean()) < most * second.std()


def test_the_likelihood_is_never_nan():
    problem = em.Problem.of(*streams_of("no discrepancy"))
    x = np.array([[1e130, 0.5, 0.5], [0.5, -1e300, 1e-300]])
    assert not np.isnan(problem.log_likelihood(x)).any()


def test_the_evidence_is_given_only_where_it_is_a_marginal_likelihood(seed):
    emulator = toy()
    observed, quick = observe(emulator, seed=seed), {"stopping": em.Stopping(0.3), "rng": seed}
    default = em.calibrate(emulator, em.Stream("y", observed, sd=0.1), **quick)
    assert np.isnan(default.attrs["log_evidence"])
    assert "y_discrepancy was set from the observations" in default.attrs["evidence_withheld"]

    term = em.Discrepancy(em.LogUniform(0.01, 1), {"time": 3, "lat": 40}, "exponential")
    stream, fixed = em.Stream("y", observed, sd=0.1, discrepancy=term, inflation=1), {"b": 0.6}
    stated = em.calibrate(emulator, stream, fixed=fixed | {"c": 0.5}, **quick)
    problem = em.Problem.of(emulator, stream, fixed=fixed | {"c": 0.5})
    grid = np.meshgrid((np.arange(200) + 0.5) / 200, (np.arange(20) + 0.5) / 20)
    logs = problem.log_likelihood(problem.joint.quantile(np.reshape(grid, (2, -1)).T))
    assert stated.attrs["log_evidence"] == pytest.approx(logsumexp(logs, b=1 / 4000), abs=0.15)
    assert not stated.attrs["evidence_withheld"]
