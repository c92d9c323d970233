"""The likelihood's cost against the number of observations, and the cost of sampling its errors."""

import tracemalloc
import warnings

import numpy as np

import emulant as em
from benchmarks import common
from benchmarks.recovery import load
from emulant.data.ensemble import output_names

INSIDE = 116
SETS = {
    "uvic": (0.05, {"time": 5}),
    "field": (0.1, {"time": 5, "lat": 20}),
    "epidemic": (70.0, {"time": 4}),
}


def noisy(ensemble, sd):
    """Return the emulator without one run from inside the design, and that run with noise."""
    (name,) = output_names(ensemble)
    run = ensemble[name].isel(run=INSIDE, drop=True)
    observed = run + sd * np.random.default_rng(0).standard_normal(run.shape)
    return em.fit(ensemble.drop_isel(run=INSIDE)), name, observed


def costs():
    emulator, name, whole = noisy(common.waves(150, 8, (400, 250)), 0.05)
    for discrepancy in (None, "auto"):
        for observed in (whole[::10, ::10], whole):
            stream = em.Stream(name, observed, sd=0.05, discrepancy=discrepancy)
            tracemalloc.start()
            setup, problem = common.timed(lambda s=stream: em.Problem.of(emulator, s).tabulated())
            peak = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            x = problem.joint.sample(256, 0)
            call = common.timed(lambda p=problem, x=x: p.log_likelihood(x), 30)[0]
            yield str(discrepancy), f"{observed.size:,}", setup, peak, 1e6 * call / len(x)


def run(emulator, stream, seed):
    seconds, result = common.timed(lambda: em.calibrate(emulator, stream, rng=seed))
    return seconds, float(em.diagnose(result)["ess_bulk"].min()) / seconds


def rates():
    for key, (sd, ranges) in SETS.items():
        emulator, name, observed = noisy(load(key)[0], sd)
        terms = {
            "none": {},
            "fixed": {"errors": em.Correlated(sd, ranges)},
            "sampled": {"errors": em.Correlated()},
            "default discrepancy": {"discrepancy": "auto"},
            "fixed, and the default": {"errors": em.Correlated(sd, ranges), "discrepancy": "auto"},
            "sampled, and the default": {"errors": em.Correlated(), "discrepancy": "auto"},
        }
        truth = em.Stream(name, observed, sd=0, discrepancy=None, **terms["fixed"])
        (part, _) = em.Problem.of(emulator, truth).groups[0].fixed["correlated"]
        observed += part.draw(1, np.random.default_rng(1)).reshape(observed.shape)
        for label, term in terms.items():
            stream = em.Stream(name, observed, sd=sd, **{"discrepancy": None} | term)
            setup = common.timed(lambda e=emulator, s=stream: em.Problem.of(e, s).tabulated())[0]
            yield key, label, setup, *np.median([run(emulator, stream, s) for s in range(5)], 0)


def main():
    warnings.simplefilter("ignore", em.EmulantWarning)
    common.table(["discrepancy", "observations", "set-up, s", "peak, MB", "µs a point"], costs())
    common.table(["data", "correlated error", "set-up, s", "in all, s", "ESS a second"], rates())


if __name__ == "__main__":
    main()
