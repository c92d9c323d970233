"""Predict the real diameter of a spot weld, from a model and replicated measurements.

Load, current and thickness are control inputs, and `tuning` is calibrated. The measurements state
no errors, so their noise is sampled with the discrepancy.

    python examples/spot_weld.py DATA    # DATA holds the folder spot_weld
"""

import sys
from pathlib import Path

import emulant as em

CONTROLS = ["load", "current", "thickness"]


def read(data):
    """Return the emulator, and the measured diameters with their settings."""
    runs = em.open_ensemble(data / "spot_weld/runs.csv", ["tuning", *CONTROLS])
    observed, _ = em.read_observations(data / "spot_weld/observations.csv", "diameter")
    return em.fit(runs), observed


def main(data):
    emulator, observed = read(data)
    stream = em.Stream("diameter", observed)
    posterior = em.calibrate(emulator, stream, rng=0)
    print(em.summary(posterior), posterior.attrs["verdict"], sep="\n")

    table = observed.to_dataframe().groupby(CONTROLS)["diameter"].mean().reset_index()
    for title, given in {"model": None, "reality": stream}.items():
        found = em.project(emulator, posterior, fixed=table[CONTROLS], discrepancy=given, rng=0)
        lower, median, upper = found["quantiles"].to_numpy()
        table[title], table[f"{title} ±"] = median, (upper - lower) / 2
    print("Mean measured diameters, and predictions with their 90% half-widths:")
    print(table.round(2).to_string(index=False))
    return table


if __name__ == "__main__":
    main(Path(sys.argv[1]))
