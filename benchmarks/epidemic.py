"""How often three waves on the stochastic epidemic of examples/epidemic keep the truth.

Each trial draws its own truth from the priors, with its own outbreak, survey and designs. The waves
are those of the study file, with the runs made in this process.
"""

import sys
import tomllib
import warnings
from pathlib import Path

import numpy as np
import xarray as xr

import emulant as em
from benchmarks.common import table
from emulant.experiments.tables import stacked
from examples.epidemic.epidemic import simulate

STUDY = tomllib.loads((Path(__file__).parents[1] / "examples/epidemic/study.toml").read_text())
PARAMETERS, RUNS = STUDY["simulator"]["parameters"], STUDY["simulator"]["runs"]
SURVEY_SD = STUDY["streams"]["immune"]["sd"]


def run(design, rng):
    rows = design.to_dataframe().to_dict("records")
    outputs = [simulate(**row, run=rng) for row in rows]
    cases = xr.concat([each["cases"].to_xarray() for each in outputs], "run")
    return design.assign(cases=cases, immune=("run", [each["immune"] for each in outputs]))


def trial(seed):
    """Return, for each wave, whether the truth is kept, the share left, and whether it warned."""
    rng, match, results = np.random.default_rng(seed), None, []
    truth = run(em.design(PARAMETERS, 1, rng=rng), rng)
    survey = rng.normal(truth["immune"].item(), SURVEY_SD)
    streams = [
        em.Stream("cases", truth["cases"].isel(run=0, drop=True), sd=0, discrepancy=None),
        em.Stream("immune", survey, sd=SURVEY_SD, discrepancy=None),
    ]
    ensemble = run(em.design(PARAMETERS, RUNS, rng=rng), rng)
    for wave in range(STUDY["history_match"]["waves"]):
        if not wave:
            match = em.history_match(em.fit(ensemble), streams, rng=rng)
        elif match.share_left:
            ensemble = stacked(ensemble, run(match.design(RUNS), rng))
            emulator = em.fit(match.plausible(ensemble))
            match = em.history_match(emulator, streams, previous=match, rng=rng)
        kept = match.implausibility(truth).item() <= match.cutoff
        results.append([kept, match.share_left, bool(match.result.attrs["mismatch"])])
    return results


def rows(seeds):
    results = np.array([trial(seed) for seed in seeds])
    for wave, (kept, share, alarm) in enumerate(results.transpose(1, 2, 0), 1):
        left = f"{np.median(share):.2%}"
        yield wave, wave * RUNS, f"{kept.sum():.0f} of {len(seeds)}", left, int(alarm.sum())


def main(seeds=range(100)):
    warnings.simplefilter("ignore", em.EmulantWarning)
    table(["Wave", "Runs", "Truth kept", "Median share left", "False mismatches"], rows(seeds))


if __name__ == "__main__":
    main(range(int(sys.argv[1])) if sys.argv[1:] else range(100))
