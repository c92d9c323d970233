"""Fitting and predicting on one thread, beside the reference emulator and surmise."""

import subprocess
import sys
import tempfile
import warnings

import numpy as np
from threadpoolctl import threadpool_limits

import emulant as em
from benchmarks import common
from benchmarks.reference import Reference, Surmise
from emulant.data.ensemble import parameter_names
from emulant.gp.held_out import normal_crps as crps

SETS = ("uvic", "sicopolis", "field", "large_field")
PEAK = """
import sys, emulant as em
em.fit(em.open_ensemble(sys.argv[1]).load())
print(next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line))
"""


def compare(name):
    """Fit on four fifths of the runs, and score on the rest."""
    ensemble = common.load(name)
    inputs, values = common.arrays(ensemble)
    train, held = next(common.folds(len(inputs)))
    training, x, y = ensemble.isel(run=train), inputs[train], values[train]
    names = parameter_names(ensemble)
    repeats = 1 if name == "large_field" else 3
    ours, emulator = common.timed(lambda: em.fit(training), 2 * repeats + 1)
    theirs, reference = common.timed(lambda: Reference(x, y), repeats)
    third, surmise = common.timed(lambda: Surmise(x, y), repeats)

    def predict(points):
        with warnings.catch_warnings(action="ignore"):  # Some held-out runs lie just outside.
            return emulator.predict(dict(zip(names, points.T, strict=True)))

    def score(mean, sd):
        return crps(values[held] - mean, sd).mean()

    fields = [field.to_numpy().reshape(len(held), -1) for field in predict(inputs[held]).values()]
    base = score(*reference.predict(inputs[held]))
    scores = score(*fields) / base, score(*surmise.predict(inputs[held])) / base
    fit_row = [name, ours, theirs, third, theirs / ours, *scores]

    points, predict_row = (
        np.random.default_rng(0).uniform(x.min(0), x.max(0), (1000, len(x.T))),
        [name],
    )
    for some, count in ((points, 9), (points[:1], 51)):
        ours = common.timed(lambda some=some: predict(some) and None, count)[0]
        theirs = common.timed(lambda some=some: reference.predict(some) and None, count)[0]
        predict_row += [1e3 * ours, 1e3 * theirs, theirs / ours]
    return fit_row, predict_row


def peak_megabytes(ensemble):
    """The peak memory of a new process that loads an ensemble and fits it (Linux only)."""
    with tempfile.TemporaryDirectory() as folder:
        ensemble.to_netcdf(path := f"{folder}/runs.nc")
        return int(subprocess.check_output([sys.executable, "-c", PEAK, path])) / 1024


def main():
    with threadpool_limits(1):
        fits, predictions = zip(*map(compare, SETS), strict=True)
    mean = ["geometric mean", "", "", "", common.geometric_mean(row[4] for row in fits), "", ""]
    times = ["Fit", "emulant, s", "scikit-learn, s", "surmise, s", "Speed-up"]
    common.table([*times, "Our CRPS / scikit-learn's", "surmise's"], [*fits, mean])
    columns = ["emulant, ms", "scikit-learn, ms", "Speed-up"]
    common.table(["Predict", *(f"{n}: {c}" for n in ("1,000", "1") for c in columns)], predictions)
    peak = peak_megabytes(common.load("large_field"))
    print(f"\nPeak memory in fitting 500 x 100,000, with its 381 MB of runs: {peak:.0f} MB")


if __name__ == "__main__":
    main()
