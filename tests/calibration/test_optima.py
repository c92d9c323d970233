import numpy as np
import pytest
import xarray as xr

import emulant as em
from emulant.calibration.optima import best_fits

TIME = np.linspace(0, 1, 12)


def test_least_squares_finds_a_narrow_peak():
    a, b = np.random.default_rng(0).random((2, 40))
    runs = np.outer(np.sin(2 * a), TIME) + np.outer(b + a * b, np.cos(5 * TIME))
    coords = {"a": ("run", a), "b": ("run", b), "time": TIME}
    emulator = em.fit(xr.Dataset({"y": (("run", "time"), runs)}, coords))
    observed = emulator.predict({"a": 0.3, "b": 0.6}).y.isel(run=0, drop=True)
    problem = em.Problem.of(emulator, em.Stream("y", observed, sd=1e-3, discrepancy=None))
    assert best_fits(problem)[0] == pytest.approx([0.3, 0.6], abs=1e-3)


def test_no_seed_loses_the_mode_that_holds_the_truth(seed):
    """The runs fill a + b < 1, where the truth lies. Its mirror image beyond them fits as well."""
    time = xr.DataArray(TIME, {"time": TIME})

    def model(a, b):
        return (a - b) * time + np.exp(-4 * (a + b - 1) ** 2) * np.sin(5 * time)

    design = em.design({"a": (0, 1), "b": (0, 1)}, 40, constraint="a + b < 1", rng=seed)
    emulator = em.fit(design.assign(y=model(design["a"], design["b"])))
    assert emulator.outside_design(np.array([[0.75, 0.65]])).item()
    stream, quick = em.Stream("y", model(0.35, 0.25), sd=0.02), em.Stopping(precision=0.5)
    for other in range(2):
        draws = em.calibrate(emulator, stream, stopping=quick, rng=seed + other)["posterior"]
        assert (np.hypot(draws["a"] - 0.35, draws["b"] - 0.25) < 0.1).mean() > 0.9
