"""An output that is observed in part is fitted again on the observed cells."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import emulant as em

pytestmark = pytest.mark.filterwarnings("ignore::emulant.EmulantWarning")
TIME = xr.DataArray(np.arange(40.0), dims="time").assign_coords(time=np.arange(40.0))
PAST = slice(19)


def series(a, b):
    """Smooth for 20 steps, and then far larger and far too rough to emulate."""
    past = np.exp(a * np.sin(TIME / 5) + b * np.cos(TIME / 7))
    future = 30 * (2 + np.sin(40 * a * b + 9 * a * TIME))
    return xr.where(TIME < 20, past, future).transpose(..., "time")


@pytest.fixture(scope="module")
def runs(seed):
    design = em.design({"a": (0, 1), "b": (0, 1)}, 50, rng=seed)
    return design.assign(y=series(design["a"], design["b"]))


@pytest.fixture(scope="module")
def emulator(runs):
    return em.fit(runs)


def past(sd=0.01, **options):
    return em.Stream("y", series(0.3, 0.6).sel(time=PAST), sd=sd, discrepancy=None, **options)


def refitted(emulator, stream):
    (group,) = em.Problem.of(emulator, stream).groups
    return "refitted" in group.comparisons[0].output.choices


def test_the_likelihood_is_that_of_an_emulator_of_the_past_alone(runs):
    whole, part = (em.fit(each, transform=None) for each in (runs, runs.sel(time=PAST)))
    points = np.array([0.3, 0.6]) + 0.01 * np.random.default_rng(0).standard_normal((20, 2))
    ours, oracle = (em.Problem.of(each, past()).log_likelihood(points) for each in (whole, part))
    assert_allclose(ours, oracle, atol=0.05)


def test_the_posterior_is_as_narrow_as_the_simulators_own(emulator, seed):
    exact = em.Simulator(lambda x: series(x["a"], x["b"]).rename("y"), {"a": (0, 1), "b": (0, 1)})
    models = emulator, exact, replace(emulator, ensemble=None)
    results = [em.calibrate(each, past(), stopping=em.Stopping(0.3), rng=seed) for each in models]
    ours, best, as_fitted = (float(each["posterior"]["a"].std()) for each in results)
    assert ours < 1.5 * best < as_fitted
    assert results[0]["streams/y"].attrs["refitted"].startswith("to the 20 observed cells")
    assert results[2]["streams/y"].attrs["refitted"] == "no"


def test_a_stated_link_is_kept(runs):
    (group,) = em.Problem.of(em.fit(runs, transform="log"), past(sd=1e-3)).groups
    (comparison,) = group.comparisons
    assert "refitted" in comparison.output.choices
    assert comparison.link == comparison.output.transform is not None


def test_runs_that_failed_later_on_stay_out(runs):
    failed = (runs["run"] == runs["run"][3]) & (TIME > 15)
    (group,) = em.Problem.of(em.fit(runs.assign(y=runs["y"].where(~failed))), past()).groups
    output = group.comparisons[0].output
    assert "refitted" in output.choices
    assert not output.used[3]


def test_a_stated_method_and_a_whole_output_are_left_alone(runs, emulator):
    assert not refitted(em.fit(runs, method="basis"), past())
    assert not refitted(emulator, em.Stream("y", series(0.3, 0.6), sd=0.01))


def test_a_saved_emulator_is_refitted_too(emulator, tmp_path):
    emulator.save(tmp_path / "emulator.nc")
    assert refitted(em.load(tmp_path / "emulator.nc"), past())


def test_a_projection_still_has_the_future(emulator, seed):
    posterior = em.calibrate(emulator, past(), stopping=em.Stopping(0.3), rng=seed)
    future = em.project(emulator, posterior, discrepancy=past(), rng=seed)
    assert 30 < future["mean"].sel(time=slice(20, None)).mean() < 90
