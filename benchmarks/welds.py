"""Predictions of the spot welds' mean diameters, with each setting left out in turn.

A held-out setting is covered if the mean of its ten measurements lies in the 90% interval for such
a mean: the prediction of reality, plus the sampled noise over √10.
"""

import runpy
import warnings
from pathlib import Path

import numpy as np

import emulant as em
from benchmarks import common

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/spot_weld.py"))
STOPPING = em.Stopping(precision=0.3)


def predicted(emulator, observed, setting, rng):
    """Return draws of reality at one setting, and the sd of the noise."""
    stream = em.Stream("diameter", observed)
    posterior = em.calibrate(emulator, stream, stopping=STOPPING, rng=rng)
    options = {"fixed": setting, "discrepancy": stream, "draws": 1000, "keep_draws": True}
    draws = em.project(emulator, posterior, rng=rng, **options)["draws"].to_numpy()
    return draws, posterior["posterior"]["diameter_noise_scale"].median().item()


def rows(data):
    (emulator, observed), rng = EXAMPLE["read"](data), np.random.default_rng(0)
    controls = EXAMPLE["CONTROLS"]
    for values, own in observed.to_dataframe().reset_index(drop=True).groupby(controls):
        others = observed.drop_isel({observed.dims[0]: own.index})
        draws, noise = predicted(emulator, others, dict(zip(controls, values, strict=True)), rng)
        lower, upper = np.quantile(rng.normal(draws, noise / np.sqrt(len(own))), [0.05, 0.95])
        mean = own["diameter"].mean()
        yield [", ".join(map(str, values)), mean, lower, upper, bool(lower < mean < upper)]


def main():
    warnings.simplefilter("ignore", em.EmulantWarning)
    header = ["Setting left out", "Measured mean", "5%", "95%", "Covered"]
    common.table(header, rows(common.data_folder()))


if __name__ == "__main__":
    main()
