"""Coverage when a smooth bias is added to held-out runs, and what the default costs without one.

    python -m benchmarks.discrepancy [RUNS [DATA ...]]

The noise is 0.1 of the runs' spread. The bias is a random smooth field, three times as large.
"""

import sys
import warnings

import numpy as np

import emulant as em
from benchmarks import common
from benchmarks.recovery import load
from emulant.calibration.adjustments.inflation import inside_first

DATA = ("uvic", "sicopolis", "field", "waves")
STOPPING = em.Stopping(0.3, probability=0.9, max_draws=300_000)


def smooth_field(shape, rng):
    """Return a sum of waves with about a quarter of each axis as their range."""
    axes = np.meshgrid(*(np.linspace(0, 1, size) for size in shape), indexing="ij")
    phases = (sum(4 * rng.normal() * x for x in axes) + rng.uniform(0, 6.3) for _ in range(20))
    field = sum(map(np.cos, phases))
    return field / np.sqrt(np.mean(field**2))


def row(name, runs, rng):
    ensemble, first, spread = load(name)
    whole, sd = em.fit(ensemble), 0.1 * spread
    order, ends = inside_first(whole.design, np.arange(len(whole.design)))
    held, widths = {}, {}
    for fold in np.array_split(rng.permutation(order[ends == 0])[:runs], 5):
        emulator = em.fit(ensemble.drop_isel(run=fold))
        for run in fold:
            noisy = ensemble[first.name].isel(run=run) + sd * rng.standard_normal(first.shape)
            for bias in (0, 3):
                observed = noisy + bias * sd * smooth_field(first.shape, rng)
                for discrepancy in (None, "auto"):
                    stream = em.Stream(first.name, observed, sd=sd, discrepancy=discrepancy)
                    table = em.calibrate(emulator, stream, stopping=STOPPING, rng=rng)["summary"]
                    low, high = (
                        table[end].sel(parameter=whole.space.names) for end in ("lower", "upper")
                    )
                    truth = whole.design[run]
                    held.setdefault((bias, discrepancy), []).append((low < truth) & (truth < high))
                    widths.setdefault((bias, discrepancy), []).append(high - low)
    ratios = np.divide(widths[0, "auto"], widths[0, None])
    coverage = (f"{np.mean(cases):.0%}" for cases in held.values())
    return name, *coverage, common.geometric_mean(ratios.ravel()), float(np.median(ratios, 0).max())


def main(runs="30", *names):
    warnings.simplefilter("ignore", em.EmulantWarning)
    cases = [f"{bias}, {model}" for bias in ("no bias", "bias") for model in ("None", "default")]
    header = ["data", *cases, "width ratio with no bias", "for the worst parameter"]
    common.table(header, (row(name, int(runs), np.random.default_rng(0)) for name in names or DATA))


if __name__ == "__main__":
    main(*sys.argv[1:])
