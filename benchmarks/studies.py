"""How often the demonstrations' 90% intervals hold truths that are drawn from their priors.

Each truth gets new observations, which are written and read as the demonstration's are.

Usage: python -m benchmarks.studies [drignei|haran] [TRUTHS]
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
from emulant.study.demo import observations, tables, write_demo
from emulant.study.file import read_study
from emulant.study.inputs import ensemble_of, streams_of

STOPPING = em.Stopping(precision=0.5, probability=0.9)
ENDS = ["lower", "median", "upper", "sd"]
SHIFT, WIDTH = 1 / 3, 0.25  # Two routes agree within this many sd, and this share of the width.


def drignei(study):
    """Return a function from streams to the summaries of both approaches."""
    emulator = em.fit(ensemble_of(study))
    return emulator, lambda streams, rng: em.compare_approaches(
        emulator, streams, study.priors, stopping=STOPPING, rng=rng
    )[ENDS]


def haran(study):
    """Return a function from streams to the summaries of his route and of the default."""
    runs = ensemble_of(study)
    his, default = em.fit(runs, **study.emulator), em.fit(runs)

    def both(streams, rng):
        usual = [replace(stream, discrepancy="auto") for stream in streams]
        routes = {"Default": (default, usual), "Haran's route": (his, streams)}
        results = (em.calibrate(*each, stopping=STOPPING, rng=rng) for each in routes.values())
        summaries = [each["summary"].to_dataset().sel(parameter=["K_v"]) for each in results]
        return xr.concat(summaries, "case").assign_coords(case=list(routes))[ENDS]

    return default, both


def trials(name, count):
    """Return the summaries over (trial, case, parameter), with the truths and priors' widths."""
    rng, results = np.random.default_rng(2), []
    with tempfile.TemporaryDirectory() as folder:
        study = read_study(write_demo(name, folder))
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


STUDIES = {"drignei": drignei, "haran": haran}


def main():
    warnings.simplefilter("ignore", em.EmulantWarning)
    count = int(sys.argv[2]) if sys.argv[2:] else 100
    header = ["Study", "Route", "Answers", "Coverage", "By parameter"]
    header += ["Median width over the prior's", "Agrees with the first"]
    names = sys.argv[1:2] or STUDIES
    common.table(header, (row for name in names for row in rows(name, trials(name, count))))


if __name__ == "__main__":
    main()
