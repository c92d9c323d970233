"""Calibrate the strength of aluminium 5083 against three flyer-plate shots.

Walters et al. (2018) give the measurements. As in SEPIA's example, the first of each trace's five
features is left out. Twelve velocities leave most of the 11 parameters on thin, curved ridges, so
sampling takes about a minute, even at half the usual precision.

    python examples/al5083.py DATA    # DATA holds the folder al5083
"""

import sys
from pathlib import Path

import xarray as xr

import emulant as em

STOPPING = em.Stopping(precision=0.2)


def main(data, stopping=STOPPING):
    emulator = em.fit(data / "al5083/ensemble.nc", outputs="velocity")
    measured = xr.load_dataset(data / "al5083/observations.nc").sel(feature=[2, 3, 4, 5])
    velocity = em.Stream("velocity", measured["velocity"], sd=measured["velocity_sd"])

    posterior = em.calibrate(emulator, velocity, stopping=stopping, rng=0)
    print(em.summary(posterior), em.budget(posterior), posterior.attrs["verdict"], sep="\n")
    return posterior


if __name__ == "__main__":
    main(Path(sys.argv[1]))
