"""The SIR task of Lueckmann et al. (2021), from 200 runs and the binomial family.

    python -m benchmarks.counts [OBSERVATION ...]

The first runs are drawn from the prior, and the rest from the posterior that those give.
"""

import sys
import warnings

import numpy as np
import xarray as xr
from scipy.integrate import odeint

import emulant as em
from benchmarks import common
from benchmarks.sbibm import accuracy, task

DAYS, POPULATION, TESTED = np.arange(0.0, 160, 17), 1e6, 1000
PRIORS = {"beta": em.LogNormal(np.log(0.4), 0.5), "gamma": em.LogNormal(np.log(0.125), 0.2)}
FIRST_RUNS, LATER_RUNS = 150, 50


def infectious(beta, gamma):
    """Return the share of the population that is infectious on each day."""

    def rates(logs, _):
        susceptible, ill = np.exp(logs)
        return -beta * ill, beta * susceptible - gamma

    start = np.log([1 - 1 / POPULATION, 1 / POPULATION])
    return np.exp(odeint(rates, start, DAYS, rtol=1e-9, atol=1e-9)[:, 1])


def simulated(design):
    runs = list(map(infectious, design["beta"].values, design["gamma"].values))
    return design.assign(share=(("run", "day"), runs)).assign_coords(day=DAYS)


def rows(chosen):
    first = simulated(em.design(PRIORS, FIRST_RUNS, rng=0))
    broad = em.fit(first, transform="log")
    for number, (counts, reference) in enumerate(task("sir"), 1):
        if chosen and str(number) not in chosen:
            continue
        observed = xr.DataArray(counts, {"day": DAYS})
        stream = em.Stream("share", observed, family=em.Binomial(TESTED), discrepancy=None)
        later = simulated(em.next_runs(broad, LATER_RUNS, stream, PRIORS, rng=0))
        refined = em.fit(xr.concat([first, later], "run"), transform="log")
        scores = []
        for emulator in (broad, refined):
            draws = em.calibrate(emulator, stream, PRIORS, rng=0)["posterior"]
            points = np.column_stack([draws[name].values.ravel() for name in PRIORS])
            scores.append(accuracy(points, reference))
        yield number, *scores


def main(*chosen):
    warnings.simplefilter("ignore", em.EmulantWarning)
    runs = FIRST_RUNS, FIRST_RUNS + LATER_RUNS
    common.table(["Observation", *(f"Accuracy, {count} runs" for count in runs)], rows(chosen))


if __name__ == "__main__":
    main(*sys.argv[1:])
