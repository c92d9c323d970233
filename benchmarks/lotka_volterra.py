"""Posteriors of sbibm's Lotka-Volterra task, from runs that `refine` chooses.

The logs of the populations are emulated, since their noise is log-normal. For each of the five
observations, the table has a classifier's accuracy against the reference posterior, and the share
of the draws that lie far from it. The runs are made in this process, to save starting one for each.
"""

import sys
import tempfile
import warnings
from unittest.mock import patch

import numpy as np
import xarray as xr
from scipy.integrate import odeint

import emulant as em
from benchmarks.common import table
from benchmarks.sbibm import accuracy, task

PRIORS = {
    "alpha": em.LogNormal(-0.125, 0.5),
    "beta": em.LogNormal(-3, 0.5),
    "gamma": em.LogNormal(-0.125, 0.5),
    "delta": em.LogNormal(-3, 0.5),
}
TIMES = 2.1 * np.arange(10)
FIRST, BATCH = 40, 16
FAR = 8  # In Mahalanobis distance from the reference.


def log_populations(alpha, beta, gamma, delta):
    def slopes(logs, _):
        return alpha - beta * np.exp(logs[1]), delta * np.exp(logs[0]) - gamma

    logs = odeint(slopes, np.log([30, 1]), TIMES, rtol=1e-8, mxstep=20_000)
    return logs.T.ravel().clip(np.log(1e-10), np.log(1e4))


def simulate(simulator, design, *_):
    rows = design.to_dataframe().to_dict("records")
    return design.assign(y=(("run", "entry"), np.array([simulator(**row) for row in rows])))


def score(emulator, stream, reference, seed):
    posterior = em.calibrate(emulator, stream, PRIORS, rng=seed)
    draws = np.column_stack([posterior["posterior"][name].data.ravel() for name in PRIORS])
    logs = np.log(reference.to_numpy())
    offsets = np.log(draws) - logs.mean(0)
    far = np.vecdot(offsets @ np.linalg.inv(np.cov(logs.T)), offsets) > FAR**2
    converged = "yes" if posterior.attrs["converged"] else "no"
    return len(emulator.design), converged, accuracy(draws, reference), float(far.mean())


def rows(totals, seed, numbers):
    for number, (values, reference) in enumerate(task("lotka_volterra"), 1):
        if number not in numbers:
            continue
        rng = np.random.default_rng([seed, number])
        stream = em.Stream(
            "y", xr.DataArray(np.log(values), dims="entry"), sd=0.1, discrepancy=None
        )
        emulator = em.fit(simulate(log_populations, em.design(PRIORS, FIRST, rng=rng)))
        for total in totals:
            options = {"max_runs": total - len(emulator.design), "batch": BATCH, "tolerance": 1e-9}
            with tempfile.TemporaryDirectory() as folder:
                emulator = em.refine(
                    emulator, log_populations, stream, folder, priors=PRIORS, rng=rng, **options
                )
            yield number, *score(emulator, stream, reference, seed)


def main(totals=(200, 232), seed=0, numbers=range(1, 6)):
    warnings.simplefilter("ignore", em.EmulantWarning)
    header = ["Observation", "Runs", "Converged", "Classifier's accuracy", "Share far away"]
    with patch("emulant.experiments.refining.simulate", simulate):
        table(header, rows(totals, seed, numbers))


if __name__ == "__main__":
    main(seed=int(sys.argv[1]) if sys.argv[1:] else 0)
