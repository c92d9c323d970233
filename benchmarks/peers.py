"""The seconds that the fastest peer takes for those steps of `scaling` that have one."""

import copy
import signal
import warnings

import arviz_stats
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base import array_stats
from scipy import stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Matern, WhiteKernel

import emulant as em
from benchmarks import common, sampling, sizes
from benchmarks.reference import Surmise
from benchmarks.sensitivity import salib

LIMIT, SAMPLING = 10, 2  # Seconds for one call, and for measuring emcee's rate.
PRIORS = [stats.uniform(), stats.norm(), stats.beta(2, 3), stats.gamma(2), stats.lognorm(1)]
PRIORS += [stats.loguniform(1, 10)]


def timings(c):
    """Yield each step with its peer's name, and the seconds, or None past the limit."""
    inputs, values = common.arrays(c.ensemble)
    reference = sampling.Quick(inputs, values)
    for key, call in (plumbing(c) | operators(c.globe, c.places) | models(c, reference)).items():
        yield key, limited(call)
    for name, rate in rates(c, inputs, reference).items():
        yield (name, "emcee"), float(em.diagnose(c.made[name])["ess_bulk"].min()) / rate


def limited(call):
    def stop(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(LIMIT)
    try:
        with warnings.catch_warnings(action="ignore"):
            return sizes.seconds(call)
    except TimeoutError:
        return None
    finally:
        signal.alarm(0)


def plumbing(c):
    chains, cube = c.made["sample"], stats.qmc.LatinHypercube
    return {
        ("design", "SciPy"): lambda: cube(len(c.bounds), optimization="random-cd").random(c.runs),
        ("open_ensemble", "xarray"): lambda: xr.load_dataset("runs.nc"),
        ("read_table", "pandas"): lambda: pd.read_csv("observed.csv"),
        ("write_table", "pandas"): lambda: c.table.to_csv("copy.csv", index=False),
        ("read_observations", "pandas"): lambda: pd.read_csv("observed.csv").to_xarray(),
        ("the six priors", "SciPy"): lambda: [each.logpdf(each.ppf(c.shares)) for each in PRIORS],
        ("mcse", "ArviZ"): lambda: array_stats.mcse(chains["posterior"]["x"].to_numpy()[..., 0]),
        ("summary", "ArviZ"): lambda: arviz_stats.summary(chains, kind="stats"),
        ("diagnose", "ArviZ"): lambda: arviz_stats.summary(chains, kind="diagnostics"),
    }


def operators(globe, places):
    def mean(first, last):
        return globe.sel(time=slice(first, last)).mean("time")

    calls = {
        "Anomaly": lambda: globe - mean("2000", "2001"),
        "AnnualMean": lambda: globe.coarsen(time=4).mean(),
        "AreaMean": lambda: globe.weighted(np.cos(np.radians(globe.lat))).mean(["lat", "lon"]),
        "Bands": lambda: globe.mean("lon").groupby_bins("lat", [-90, -18, 18, 90]).mean(),
        "Difference": lambda: mean("2003", "2004") - mean("2000", "2001"),
        "Mean": lambda: globe.mean("lon"),
        "Regrid": lambda: globe.coarsen(lon=globe.sizes["lon"] // 2).mean(),
        "Scale": lambda: 2 * globe,
        "Select": lambda: globe.interp(lat=10),
        "Trend": lambda: globe.polyfit("time", 1),
        "Stations": lambda: globe.interp(places),
    }
    return {(name, "xarray"): call for name, call in calls.items()}


def models(c, reference):
    inputs, sites = c.inputs.to_numpy(), (c.table[["x", "y"]].to_numpy(), c.table["field"])
    kernel = ConstantKernel() * Matern(nu=2.5) + WhiteKernel(1e-2)
    kriged = GaussianProcessRegressor(kernel, optimizer=None).fit(*sites)

    def draw():
        scores = [each.sample_y(reference.unit(inputs)) for each in reference.processes]
        return np.hstack(scores) @ reference.loadings

    calls = {
        "predict, 1,000 inputs": lambda: reference.predict(inputs),
        "draw, 1,000 inputs": draw,
        "krige": lambda: GaussianProcessRegressor(kernel).fit(*sites),
        "Kriging.predict, at the cells": lambda: kriged.predict(c.targets.to_numpy(), True),
        "Kriging.draw, 100 points": lambda: kriged.sample_y(sites[0][:100]),
    }
    return {
        ("fit", "surmise"): lambda: Surmise(*common.arrays(c.ensemble)),
        **{(name, "scikit-learn"): call for name, call in calls.items()},
        ("sensitivity", "SALib"): lambda: salib(reference, 0),
    }


def rates(c, inputs, reference):
    """Return emcee's effective draws a second on the targets of three steps."""
    seen, grid = copy.copy(reference), c.ensemble["field"].isel(run=0, drop=True)
    rows = [reference.mean, reference.truncation, *reference.loadings]
    at_sites = np.array([grid.copy(data=row.reshape(grid.shape)).interp(c.sites) for row in rows])
    (seen.mean, seen.truncation), seen.loadings = at_sites[:2], at_sites[2:]
    start = np.zeros(len(c.bounds))
    return {
        "sample": sampling.emcee_rate(sizes.banana, start, SAMPLING),
        "sample_posterior": sampling.emcee_rate(
            lambda x: sizes.banana(x) - (x**2).sum(1) / 18, start, SAMPLING
        ),
        "calibrate, no discrepancy": sampling.reference(
            seen, inputs, c.observed.to_numpy(), 0.05, SAMPLING
        ),
    }
