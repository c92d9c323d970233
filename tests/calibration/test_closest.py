import numpy as np
import pytest
import xarray as xr

import emulant as em
from emulant.calibration.checks.closest import missed_peak

TIME = np.linspace(0, 1, 12)


def test_a_run_started_near_a_narrow_peak_measures_it():
    def log_likelihood(x):
        return -0.5 * (((x[:, 1:] - 0.8) / 1e-4) ** 2).sum(1)

    priors = dict.fromkeys("nab", em.Uniform(0, 1))
    found = em.sample_posterior(log_likelihood, priors, nuisance="n", near=[0.5, 0.8, 0.8], rng=0)
    assert found["summary"]["sd"].values == pytest.approx([12**-0.5, 1e-4, 1e-4], rel=0.1)
    assert found.attrs["log_evidence"] == pytest.approx(np.log(2e-8 * np.pi), abs=0.1)


def test_least_squares_finds_a_peak_that_the_draws_missed():
    a, b = np.random.default_rng(0).random((2, 40))
    runs = np.outer(np.sin(2 * a), TIME) + np.outer(b + a * b, np.cos(5 * TIME))
    coords = {"a": ("run", a), "b": ("run", b), "time": TIME}
    emulator = em.fit(xr.Dataset({"y": (("run", "time"), runs)}, coords))
    observed = emulator.predict({"a": 0.3, "b": 0.6}).y.isel(run=0, drop=True)
    problem = em.Problem.of(emulator, em.Stream("y", observed, sd=1e-3, discrepancy=None))
    cloud = 1e-3 * np.random.default_rng(1).standard_normal((100, 2))
    wrong, right = cloud + 0.9, cloud + np.array([0.3, 0.6])
    peak = missed_peak(problem, wrong, problem.log_likelihood(wrong))
    assert peak == pytest.approx([0.3, 0.6], abs=1e-3)
    assert missed_peak(problem, right, problem.log_likelihood(right)) is None
