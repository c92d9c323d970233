"""How often the demonstrations' 90% intervals hold truths that are drawn from their priors.

Each truth gets new observations, which are written and read as the demonstration's are.

Usage: python -m benchmarks.studies [drignei|haran|haran-default] [TRUTHS]
"""

import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

import emulant as em
from benchmarks import common
from emulant.calibration.parameters import Parameters
from emulant.calibration.posterior import sample_problem
from emulant.study.demo import observations, tables, write_demo
from emulant.study.file import read_study
from emulant.study.inputs import ensemble_of, streams_of

STOPPING = em.Stopping(precision=0.5, probability=0.9)
ENDS = ["lower", "median", "upper", "sd"]
SHIFT, WIDTH = 1 / 3, 0.25  # Two routes agree within this many sd, and this share of the width.


def both_approaches(study):
    """Return the emulator, and a function from streams to the summaries of both approaches."""
    emulator = em.fit(ensemble_of(study))
    return emulator, lambda streams, rng: em.compare_approaches(
        emulator, streams, study.priors, stopping=STOPPING, rng=rng
    )[ENDS]


def one_route(study, case, options, **changes):
    """Return the same for one emulator's options, with any changes to the streams."""
    emulator = em.fit(ensemble_of(study), **options)

    def summary(streams, rng):
        problem = em.Problem.of(emulator, [replace(stream, **changes) for stream in streams])
        found = sample_problem(problem, STOPPING, rng=rng)["summary"].to_dataset()
        return found[ENDS].sel(parameter=emulator.space.names).expand_dims(case=[case])

    return emulator, summary


STUDIES = {
    "drignei": both_approaches,
    "haran": lambda study: one_route(study, "His route", study.emulator),
    "haran-default": lambda study: one_route(study, "Default", {}, discrepancy="auto"),
}


def trials(name, count):
    """Return the summaries over (trial, case, parameter), with the truths and priors' widths."""
    rng, results = np.random.default_rng(2), []
    with tempfile.TemporaryDirectory() as folder:
        study = read_study(write_demo(name.removesuffix("-default"), folder))
        emulator, summarise = STUDIES[name](study)
        priors = Parameters.of([], [emulator], study.priors, None).priors
        for _ in range(count):
            truth = {key: float(prior.sample(1, rng)[0]) for key, prior in priors.items()}
            for file, text in tables(observations(study, truth, rng)).items():
                Path(folder, file).write_text(text)
            found = summarise(streams_of(study), rng).reset_coords(drop=True)
            results.append(found.assign(truth=("parameter", list(truth.values()))))
    widths = [np.ptp(prior.quantile([0.05, 0.95])) for prior in priors.values()]
    cases = max((each["case"].data for each in results), key=len)
    joined = xr.concat([each.reindex(case=cases) for each in results], "trial", data_vars="all")
    return joined.assign(prior_width=("parameter", widths))


def rows(name, found):
    """Yield a row for each route. A trial in which a route gave no answer counts as a miss."""
    width = found["upper"] - found["lower"]
    held = (found["lower"] <= found["truth"]) & (found["truth"] <= found["upper"])
    shift = abs(found["median"] - found["median"][:, 0]) / found["sd"][:, 0]
    agrees = ((shift < SHIFT) & (abs(width / width[:, 0] - 1) < WIDTH)).all("parameter")
    for case in found["case"].data:
        shares = held.sel(case=case).mean("trial")
        narrowed = (width.sel(case=case) / found["prior_width"]).median("trial")
        yield [
            name,
            case,
            f"{found['median'].sel(case=case).count('trial').min().item()} of {len(width)}",
            f"{shares.mean().item():.1%}",
            ", ".join(f"{each['parameter'].item()} {each.item():.0%}" for each in shares),
            ", ".join(f"{each.item():.2f}" for each in narrowed),
            f"{agrees.sel(case=case).mean().item():.0%}",
        ]


def main():
    warnings.simplefilter("ignore", em.EmulantWarning)
    count = int(sys.argv[2]) if sys.argv[2:] else 100
    header = ["Study", "Route", "Answers", "Coverage", "By parameter"]
    header += ["Median width over the prior's", "Agrees with the first"]
    names = sys.argv[1:2] or STUDIES
    common.table(header, (row for name in names for row in rows(name, trials(name, count))))


if __name__ == "__main__":
    main()
