"""Where runs crowd about the observations, an inflation uses the emulator's variance there."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import emulant as em
from emulant.calibration.adjustments import inflation


@pytest.mark.parametrize("rounding", [0, 1e-40])
def test_a_constant_cell_does_not_hide_the_crowded_runs(rounding):
    a = np.r_[np.linspace(0, 1, 14), np.linspace(0.49, 0.51, 15) + 1e-4]
    cells = np.column_stack([np.sin(9 * a), abs(a - 0.2), a, np.ones(len(a))])
    emulator = em.fit(xr.Dataset({"y": (("run", "cell"), cells)}, {"a": ("run", a)}))
    observed = xr.DataArray([np.sin(4.5), 0.3, 0.5, 1.01], dims="cell")
    problem = em.Problem.of(emulator, em.Stream("y", observed, sd=0.01, discrepancy=None))
    (group,), (solver,) = problem.groups, problem.solvers
    group = replace(group, spread=np.r_[group.spread[:3], rounding])
    views = inflation._views(group, solver.statistics)
    assert inflation._crowding(views, problem.parameters) < inflation.CROWDED
