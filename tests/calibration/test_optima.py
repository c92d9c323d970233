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
