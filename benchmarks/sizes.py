"""One made-up study at six sizes: small, usual, and ten times the usual in each direction."""

import os
import tempfile
import warnings
from contextlib import chdir, contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

import emulant as em
from benchmarks import common

USUAL = {"runs": 200, "parameters": 5, "cells": 1000, "observations": 300}
SIZES = {
    "small": {"runs": 40, "parameters": 2, "cells": 100, "observations": 20},
    "usual": USUAL,
    **{f"10 x {key}": USUAL | {key: 10 * value} for key, value in USUAL.items()},
}
SEED = int(os.environ.get("BENCHMARK_SEED", 11))
STUDY = """
[ensemble]
file = "runs.nc"

[streams.field]
file = "observed.csv"
value = "field"
sd = 0.05
"""


class Case:
    """A field, with one more run observed at scattered points. Results are made when first used."""

    def __init__(self, runs, parameters, cells, observations):
        everything = common.waves(runs + 1, parameters, (cells // 20, 20), seed=SEED)
        self.runs, self.cells, self.rng = runs, cells, np.random.default_rng(SEED)
        self.ensemble = everything.isel(run=slice(runs))
        self.sites = {k: xr.DataArray(self.rng.random(observations), dims="site") for k in "xy"}
        self.observed = everything["field"].isel(run=-1, drop=True).interp(self.sites)
        self.observed += self.rng.normal(0, 0.05, observations)
        self.table = self.observed.to_dataframe().reset_index(drop=True)
        self.bounds = {f"p{i}": (0.0, 1.0) for i in range(parameters)}
        self.inputs = pd.DataFrame({k: self.rng.uniform(0.03, 0.97, 1000) for k in self.bounds})
        self.stream = em.Stream("field", self.observed, sd=0.05)
        self.places = {"lat": 140 * self.sites["x"] - 70, "lon": 170 * self.sites["y"]}
        self.targets = pd.DataFrame({axis: self.rng.random(cells) for axis in "xy"})
        self.shares, self.made = self.rng.random(100 * runs), {}

    @cached_property
    def emulator(self):
        return em.fit(self.ensemble)

    @cached_property
    def globe(self):
        """As many runs and cells, on a sphere over 20 seasons."""
        coords = {
            "time": pd.date_range("2000-02", periods=20, freq="3MS") + pd.Timedelta(days=14),
            "lat": np.linspace(-72, 72, 5),
            "lon": np.linspace(0, 360, max(self.cells // 100, 2), endpoint=False),
        }
        values = self.rng.random((self.runs, *map(len, coords.values())))
        return xr.DataArray(values, coords, ("run", *coords), "field", {"units": "K"})


def banana(x):
    """A log density that is curved in its first two dimensions, and normal in the others."""
    return -0.5 * ((x[:, 1] - x[:, 0] ** 2 / 4) ** 2 + x[:, 0] ** 2 + (x[:, 2:] ** 2).sum(1))


@contextmanager
def case(size):
    """Yield a case on one thread, from inside a fresh folder that holds its files."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder), threadpool_limits(1):
        made = Case(**size)
        made.ensemble.to_netcdf("runs.nc")
        made.table.to_csv("observed.csv", index=False)
        made.inputs.to_csv("inputs.csv", index=False)
        Path("study.toml").write_text(STUDY)
        with warnings.catch_warnings(action="ignore"):
            yield made


def seconds(function):
    """Time a slow call once, and take the median of five more for a quick one."""
    first = common.timed(function)[0]
    return common.timed(function, 5)[0] if first < 0.1 else first


def table(title, columns):
    """Print the figures of each size, given as a dict of dicts, side by side."""
    names = next(iter(columns.values()))
    common.table([title, *columns], ([n, *(c[n] for c in columns.values())] for n in names))
