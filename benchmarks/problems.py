"""Noise-free simulators with synthetic observations, for the studies of sequential methods."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xarray as xr

import emulant as em
from emulant import climate
from emulant.experiments.tables import as_design

STATIONS, TIMES = np.linspace(0, 4, 5), np.linspace(3, 60, 20)


@dataclass(frozen=True)
class Case:
    """`run` maps a design to an ensemble. `sd` has the error of each observed output."""

    bounds: dict
    run: Callable
    sd: dict

    def at(self, x):
        columns = dict(zip(self.bounds, np.atleast_2d(x).T, strict=True))
        return self.run(as_design(columns))

    def observe(self, rng, **options):
        """Draw a truth from the prior. Return it, and streams of its run with noise added."""
        truth = rng.uniform(*np.transpose(list(self.bounds.values())))
        run, options = self.at(truth).isel(run=0, drop=True), {"discrepancy": None} | options
        noisy = {k: run[k] + sd * rng.standard_normal(run[k].shape) for k, sd in self.sd.items()}
        return truth, [em.Stream(k, noisy[k], sd=sd, **options) for k, sd in self.sd.items()]


def zonal(design):
    outputs = ["global_temperature", "ocean_heat"]
    return climate.simulate(design, outputs=outputs, years=(1900, 2024), variability=0)


def spill_levels(columns):
    """Two spills diffuse and drift along a channel, and five stations sample it 20 times."""
    p = {name: np.asarray(columns[name])[:, None, None] for name in SPILLS.bounds}

    def plume(mass, origin, start):
        age = np.maximum(TIMES - start, 1e-9)
        gap, width = STATIONS[:, None] - origin - p["drift"] * age, 4 * p["diffusivity"] * age + 0.3
        arrival = 1 - np.exp(-((age / 6) ** 2))
        return mass * arrival * np.exp(-(gap**2) / width - p["decay"] * age) / np.sqrt(width)

    return plume(p["first"], p["origin"], 0) + plume(p["second"], p["place"], p["delay"])


def spills(design):
    level = xr.DataArray(spill_levels(design), dims=("run", "station", "time"))
    return design.assign(level=level).assign_coords(station=STATIONS, time=TIMES)


ZONAL = Case(climate.BOUNDS, zonal, {"global_temperature": 0.1, "ocean_heat": 20.0})
SPILLS = Case(
    {
        "first": (7, 13),
        "second": (7, 13),
        "origin": (0, 1),
        "place": (1, 3),
        "delay": (20, 35),
        "diffusivity": (0.02, 0.12),
        "drift": (0, 0.05),
        "decay": (0, 0.02),
    },
    spills,
    {"level": 0.2},
)
CASES = {"Zonal model, 3 parameters": ZONAL, "Two spills, 8 parameters": SPILLS}
