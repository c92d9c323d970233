"""The time of `calibrate` on many scalar streams, with the default discrepancy and with none.

    python -m benchmarks.streams [COUNT ...]

The outputs are smooth functions of five parameters. In the second case the runs also share a noise,
so that the streams share their emulator's error.
"""

import sys
import warnings

import numpy as np
import xarray as xr

import emulant as em
from benchmarks import common

RUNS, PARAMETERS, SD = 100, 5, 0.05


def row(count, noise):
    rng = np.random.default_rng(0)
    inputs = np.vstack([np.full(PARAMETERS, 0.45), rng.random((RUNS, PARAMETERS))])
    mixed = inputs @ rng.normal(size=(PARAMETERS, count))
    outputs = np.sin(0.8 * mixed + rng.uniform(0, 6, count)) + 0.3 * mixed
    truth, *runs = outputs + noise * rng.normal(size=(RUNS + 1, 1))
    variables = {f"y{j}": ("run", column) for j, column in enumerate(np.transpose(runs))}
    coords = {f"p{i}": ("run", column) for i, column in enumerate(inputs[1:].T)}
    emulator, observed = em.fit(xr.Dataset(variables, coords)), rng.normal(truth, SD)
    times, converged = [], True
    for discrepancy in (None, "auto"):
        pairs = zip(variables, observed, strict=True)
        streams = [em.Stream(*pair, sd=SD, discrepancy=discrepancy) for pair in pairs]
        seconds, result = common.timed(lambda s=streams: em.calibrate(emulator, s, rng=0))
        times.append(seconds)
        converged &= bool(result.attrs["converged"])
    return count, noise, *times, times[1] / times[0], converged


def main(*counts):
    warnings.simplefilter("ignore", em.EmulantWarning)
    header = ["Streams", "Shared noise", "No discrepancy (s)", "Default (s)", "Ratio", "Converged"]
    common.table(header, (row(int(count), noise) for count in counts or [50] for noise in (0, SD)))


if __name__ == "__main__":
    main(*sys.argv[1:])
