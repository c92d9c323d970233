"""Posteriors from the default emulator beside the simulator's own, with truths from the prior.

    python -m benchmarks.posteriors [SIMULATOR ...] [--trials N] [--exact N]

Each trial has its own truth, observations and Latin hypercube. Every cell is observed, with a
stated noise of a tenth of the output's spread over the prior, and no discrepancy. The exact
posteriors do not depend on the emulator, so their scores are kept in results/posteriors.json.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
from scipy.stats import qmc

import emulant as em
from benchmarks import common, nonsmooth, problems, simulators

NOISE = 0.1  # Of the root mean square spread of the cells.
SPREAD_RUNS = 1000
STOPPING = em.Stopping(precision=0.3)  # Monte Carlo error then adds about 1% to a mean CRPS.
LEVELS = (np.arange(100) + 0.5) / 100
KEPT = Path("results/posteriors.json")


def spills(unit):
    low, high = np.transpose(list(problems.SPILLS.bounds.values()))
    inputs = low + (high - low) * unit
    return problems.spill_levels(dict(zip(problems.SPILLS.bounds, inputs.T, strict=True)))


# The function, its parameters, and the runs: as in the other benchmarks, or else 20 a parameter.
SIMULATORS = {
    "epidemic": (simulators.epidemic, 5, 150),
    "predators": (simulators.predators, 5, 120),
    "plume": (simulators.plume, 6, 100),
    "river": (simulators.river, 5, 150),
    "oscillator": (simulators.oscillator, 4, 40),
    "spills": (spills, 8, 160),
    **{name: nonsmooth.SIMULATORS[name] for name in ("collapse", "sea_ice", "pulse")},
}
TOO_SLOW = {"collapse"}  # Its exact posterior can take minutes.


class Study:
    """One simulator on the unit box, whose output is a flat list of cells."""

    def __init__(self, name, known=SIMULATORS):
        self.name, (self.simulator, self.parameters, self.runs) = name, known[name]
        self.bounds = {f"p{i}": (0, 1) for i in range(self.parameters)}
        sample = self.run(np.random.default_rng(0).random((SPREAD_RUNS, self.parameters)))
        self.sd = NOISE * float(np.sqrt(sample.var(0).mean()))

    def run(self, unit):
        return self.simulator(unit).reshape(len(unit), -1)

    def observe(self, trial):
        """Return a truth from the prior, and the stream that observes it."""
        rng = np.random.default_rng([trial, *self.name.encode()])
        truth = rng.random(self.parameters)
        observed = rng.normal(self.run(truth[None])[0], self.sd)
        return truth, em.Stream("output", observed, sd=self.sd, discrepancy=None)

    def emulator(self, trial):
        unit = qmc.LatinHypercube(self.parameters, rng=trial).random(self.runs)
        return em.fit(em.open_ensemble(self.run(unit), dict(zip(self.bounds, unit.T, strict=True))))

    def exact(self):
        def function(inputs):
            return self.run(np.column_stack([inputs[name] for name in self.bounds]))

        return em.Simulator(function, self.bounds, vectorised=True)

    def draws(self, model, stream, trial):
        priors = {name: em.Uniform(*ends) for name, ends in self.bounds.items()}
        posterior = em.calibrate(model, stream, priors, stopping=STOPPING, rng=trial)["posterior"]
        return np.column_stack([posterior[name].to_numpy().ravel() for name in self.bounds])

    def scores(self, model, trial):
        truth, stream = self.observe(trial)
        return scores(self.draws(model, stream, trial), truth)

    def exact_scores(self, trial):
        kept = json.loads(KEPT.read_text()) if KEPT.exists() else {}
        if (key := f"{self.name} {trial}") not in kept:
            kept[key] = self.scores(self.exact(), trial).tolist()
            KEPT.parent.mkdir(exist_ok=True)
            KEPT.write_text(json.dumps(kept))
        return kept[key]


def scores(draws, truth):
    """Return each column's CRPS, and whether its 90% interval holds the truth."""
    errors = truth - np.quantile(draws, LEVELS, axis=0)
    low, high = np.quantile(draws, [0.05, 0.95], axis=0)
    crps = 2 * np.mean(errors * (LEVELS[:, None] - (errors < 0)), axis=0)
    return np.array([crps, (low <= truth) & (truth <= high)])


def coverage(held):
    """Format the share of intervals that held, with its standard error over the trials."""
    return f"{np.mean(held):.1%} ± {np.std(held, ddof=1) / np.sqrt(len(held)):.1%}"


def rows(names, trials, compared):
    """The ratio is of each parameter's mean CRPS in the first trials, as a geometric mean."""
    held, ratios = [], {}
    for study in map(Study, names):
        ours = np.array([study.scores(study.emulator(trial), trial) for trial in range(trials)])
        held.append(ours[:, 1].mean(1))
        if compared and study.name not in TOO_SLOW:
            exact = np.array([study.exact_scores(trial) for trial in range(compared)])
            by_parameter = ours[:compared, 0].sum(0) / exact[:, 0].sum(0)
            ratios[study.name] = common.geometric_mean(by_parameter)
        yield study.name, study.runs, coverage(held[-1]), ratios.get(study.name, "")
    mean = common.geometric_mean(ratios.values()) if ratios else ""
    yield "pooled; geometric mean", "", coverage(np.ravel(held)), mean


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SIMULATORS))
    parser.add_argument("--trials", type=int, default=120)
    parser.add_argument("--exact", type=int, default=40, help="The trials with an exact posterior.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", em.EmulantWarning)
    found = rows(arguments.names, arguments.trials, min(arguments.exact, arguments.trials))
    common.table(["Simulator", "Runs", "Coverage", "CRPS over the exact one's"], found)


if __name__ == "__main__":
    main()
