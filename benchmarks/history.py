"""How often history matching keeps the truth, and how much of the space it rules out.

Each trial has its own truth, noise, design and emulators. Where no second wave needs a sample of
what is left, only the first 20 trials measure its share. It takes about 10 minutes.
"""

import warnings
from dataclasses import replace

import numpy as np

import emulant as em
from benchmarks.common import table
from benchmarks.problems import SPILLS, ZONAL
from emulant.calibration import Problem
from emulant.experiments import design, history_match
from emulant.experiments.history.matching import waves_of
from emulant.experiments.tables import stacked


def with_discrepancy(stream, rng):
    """Add a slow error that is as large as the noise, and leave it to the default discrepancy."""
    time = stream.observed["time"].to_numpy()
    root = np.linalg.cholesky(np.exp(-abs(time[:, None] - time) / 20))
    observed = stream.observed + stream.sd * root @ rng.standard_normal(len(time))
    return replace(stream, observed=observed, discrepancy="auto")


def trial(case, runs, waves, flawed, seed):
    """Return, for each wave, whether the truth is kept and the share that is left."""
    rng, match, results = np.random.default_rng(seed), None, []
    truth, streams = case.observe(rng)
    streams = [with_discrepancy(stream, rng) for stream in streams] if flawed else streams
    ensemble = case.run(design(case.bounds, runs, rng=rng))
    if waves == 1 and seed >= 20:
        wave = waves_of(Problem.of(em.fit(ensemble), streams), "joint", (), rng)[0]
        return [[wave.implausibility(truth[None])[0] <= 3, np.nan]]
    for wave in range(waves):
        if not wave:
            match = history_match(em.fit(ensemble), streams, rng=rng)
        elif match.share_left:
            ensemble = stacked(ensemble, case.run(match.design(runs)))
            emulator = em.fit(match.plausible(ensemble))
            match = history_match(emulator, streams, previous=match, rng=rng)
        score = match.implausibility(dict(zip(case.bounds, truth, strict=True))).item()
        results.append([score <= match.cutoff, match.share_left])
    return results


STUDIES = {
    "Zonal model": (ZONAL, 30, 2, False),
    "Zonal model with an unstated discrepancy": (ZONAL, 30, 1, True),
    "Two spills, 8 parameters": (SPILLS, 80, 1, False),
}


def rows(trials, names):
    for name in names:
        results = np.array([trial(*STUDIES[name], seed) for seed in range(trials)])
        for wave, (kept, share) in enumerate(results.transpose(1, 2, 0), 1):
            out = f"{1 - np.nanmedian(share):.4%}"
            yield name, wave, wave * STUDIES[name][1], f"{kept.sum():.0f} of {trials}", out


def main(trials=200, names=tuple(STUDIES)):
    warnings.simplefilter("ignore", em.EmulantWarning)
    table(["Problem", "Wave", "Runs", "Truth kept", "Median share ruled out"], rows(trials, names))


if __name__ == "__main__":
    main()
