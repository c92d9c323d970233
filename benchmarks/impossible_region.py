"""What history matching says of GENIE's temperature map when one region of it is made too warm.

A run that the emulator has not seen stands in for the observations. The region is from 10 to 35°N
and from 60 to 120°E.
"""

import warnings

import emulant as em
from benchmarks.common import data_folder, table

FITTED, OBSERVED, SD = 86, 87, 0.5


def rows(cases):
    ensemble = em.open_ensemble(data_folder() / "genie" / "ensemble.nc").load()
    emulator = em.fit(ensemble.isel(run=slice(FITTED)))
    run = ensemble["temperature"].isel(run=OBSERVED, drop=True)
    region = (abs(run["lat"] - 22.5) < 12.5) & (abs(run["lon"] - 90) < 30)
    for warming, discrepancy in cases:
        observed = run.copy(data=run + warming * region)
        stream = em.Stream("temperature", observed, sd=SD, discrepancy=discrepancy)
        match = em.history_match(emulator, stream, rng=0)
        yield warming, discrepancy, match.share_left, em.describe(match).checks[0].text


def main(cases=((0, None), (6, None), (40, None), (40, "auto"))):
    warnings.simplefilter("ignore", em.EmulantWarning)
    table(["Warming (K)", "Discrepancy", "Share left", "The report's check"], rows(cases))


if __name__ == "__main__":
    main()
