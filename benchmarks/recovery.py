"""How often 90% posterior intervals hold the parameters of held-out runs, and how wide they are.

    python -m benchmarks.recovery [RUNS [NOISE [auto|none [DATA ...]]]]

RUNS may be 72x4, for four repeats with other noise and folds.
The noise is a share of the runs' root mean square spread. Widths are shares of the prior's.
Parameters with up to four levels are calibrated but not scored: only their middle could count.
"""

import sys
import warnings

import numpy as np

import emulant as em
from benchmarks import common
from benchmarks.simulators import SIMULATORS
from emulant.data.ensemble import output_names

DATA = ("uvic", "sicopolis", "genie", "al5083", "pism_sea_level", "field", "waves", *SIMULATORS)


def load(name):
    """Return an ensemble, one of its runs, and the runs' spread. Waves are on a coarser grid."""
    makers = SIMULATORS | {"waves": lambda: common.waves(500, 8, (40, 25))}
    ensemble = makers[name]() if name in makers else common.load(name)
    runs = ensemble[output_names(ensemble)[0]]
    return ensemble, runs.isel(run=0, drop=True), float(np.sqrt(runs.var("run").mean()))


def rows(runs, repeats, noise, discrepancy, names):
    for name in names:
        ensemble, run, spread = load(name)
        emulator = em.fit(ensemble)
        stream = em.Stream(run.name, run, sd=noise * spread, discrepancy=discrepancy)
        graded = [key for key in emulator.space.names if len(np.unique(ensemble[key])) > 4]
        results = [em.recover(emulator, stream, runs=runs, rng=seed) for seed in range(repeats)]
        coverage, width = (
            np.mean([result[key].sel(parameter=graded) for result in results])
            for key in ("coverage", "width")
        )
        error = np.mean([result.attrs["coverage_error"] for result in results]) / repeats**0.5
        yield name, f"{results[0].sizes['run']} x {repeats}", f"{coverage:.1%} ± {error:.1%}", width


def main(runs="60", noise="0.1", discrepancy="auto", *names):
    warnings.simplefilter("ignore", em.EmulantWarning)
    print(f"Noise {noise} of the spread, discrepancy {discrepancy}")
    runs, _, repeats = runs.partition("x")
    found = rows(int(runs), int(repeats or 1), float(noise), discrepancy, names or DATA)
    common.table(["data", "runs", "coverage", "width"], found)


if __name__ == "__main__":
    main(*sys.argv[1:])
