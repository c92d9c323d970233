"""The seconds of the heaviest jobs, with the defaults, on one thread and on two.

    python -m benchmarks.heavy [JOB ...]

Each job returns a call to time. The last column says whether both threads gave the same draws.
BENCHMARK_SEED changes the made-up data, and the sampler's seed for al5083.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import emulant as em
from benchmarks import common, sampling, sizes

MANY_RUNS = sizes.SIZES["10 x runs"]


def al5083():
    """The real measurements, at the precision of examples/al5083.py."""
    ensemble, observed, sd = sampling.case("al5083")
    emulator, stream = em.fit(ensemble), em.Stream("velocity", observed, sd=sd)
    return lambda: em.calibrate(emulator, stream, stopping=em.Stopping(0.2), rng=sizes.SEED)


def observations():
    """200,000 observations of a field with 200 runs and 5 parameters."""
    runs = common.waves(201, 5, (500, 400), seed=sizes.SEED)
    truth = runs["field"].isel(run=-1, drop=True)
    observed = truth.copy(data=np.random.default_rng(0).normal(truth, 0.05))
    emulator, stream = em.fit(runs.isel(run=slice(200))), em.Stream("field", observed, sd=0.05)
    return lambda: em.calibrate(emulator, stream, rng=0)


def calibrate():
    """300 observations, at 2,000 runs."""
    case = sizes.Case(**MANY_RUNS)
    emulator = case.emulator
    return lambda: em.calibrate(emulator, case.stream, rng=0)


def compare_streams():
    """Two halves of those observations."""
    case = sizes.Case(**MANY_RUNS)
    halves = [em.Stream("field", case.observed[i::2], sd=0.05, name=f"half{i}") for i in range(2)]
    emulator = case.emulator
    return lambda: em.compare_streams(emulator, halves, rng=0)


def separable():
    """The separable fit of those runs."""
    ensemble = sizes.Case(**MANY_RUNS).ensemble
    return lambda: em.fit(ensemble, method="separable")


def save():
    """Saving an emulator of 200 scalar outputs."""
    runs, rng = em.design(dict.fromkeys("abc", (0, 1)), 40, rng=0), np.random.default_rng(0)
    outputs = {
        f"y{i}": np.sin(rng.normal() * runs["a"] + runs["b"] * runs["c"]) for i in range(200)
    }
    emulator = em.fit(runs.assign(outputs))

    def saved():
        with tempfile.TemporaryDirectory() as folder:
            emulator.save(Path(folder) / "emulator.nc")

    return saved


JOBS = {
    job.__name__: job for job in (al5083, observations, calibrate, compare_streams, separable, save)
}


def row(name):
    seconds, results = [], []
    for threads in (1, 2):
        with threadpool_limits(1):  # A new emulator each time, so that neither finds a cache.
            call = JOBS[name]()
        with threadpool_limits(threads):
            spent, result = common.timed(call)
        seconds.append(spent)
        results.append(result)
    if "converged" not in getattr(result, "attrs", {}) or "posterior" not in result:
        return name, *seconds, "", ""
    same = results[0]["posterior"].equals(results[1]["posterior"])
    return name, *seconds, bool(result.attrs["converged"]), same


def main(*names):
    warnings.simplefilter("ignore", em.EmulantWarning)
    header = ["Job", "One thread (s)", "Two threads (s)", "Converged", "The same draws"]
    common.table(header, map(row, names or JOBS))


if __name__ == "__main__":
    main(*sys.argv[1:])
