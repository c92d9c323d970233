"""Calibration on the start of a series, with and without a refit to the observed cells.

    python -m benchmarks.forecasts [SIMULATOR ...] [--trials N]

The trials are those of `posteriors`, but only the first cells are observed, with a noise of a tenth
of the spread there. The forecast is the simulator's own last value, at the posterior's draws.
"""

import argparse
import warnings
from dataclasses import replace

import numpy as np

import emulant as em
from benchmarks import common, posteriors, simulators
from emulant.arrays import evenly

SIMULATORS = posteriors.SIMULATORS | {"lake": (simulators.lake, 3, 120)}
OBSERVED = {"lake": 0.5, "collapse": 0.2, "epidemic": 0.4, "predators": 0.4, "river": 0.4}
FORECASTS = 500  # The draws at which the simulator is run.


class Forecast(posteriors.Study):
    def __init__(self, name):
        super().__init__(name, SIMULATORS)
        sample = self.run(
            np.random.default_rng(0).random((posteriors.SPREAD_RUNS, self.parameters))
        )
        self.past = np.arange(sample.shape[1]) < OBSERVED[name] * sample.shape[1]
        self.sd = posteriors.NOISE * float(np.sqrt(sample.var(0)[self.past].mean()))

    def scores(self, model, trial):
        """Return the CRPS and the coverage of each parameter, and then of the forecast."""
        truth, stream = self.observe(trial)
        stream = replace(stream, observed=stream.observed.where(self.past))
        points = np.vstack([evenly(self.draws(model, stream, trial), FORECASTS), truth])
        values = np.column_stack([points, self.run(points)[:, -1]])
        return posteriors.scores(values[:-1], values[-1])


def rows(names, trials):
    for study in map(Forecast, names):
        emulators = [study.emulator(trial) for trial in range(trials)]
        as_fitted = [replace(each, ensemble=None) for each in emulators]  # No runs, so no refit.
        before, after = (
            np.array([study.scores(model, trial) for trial, model in enumerate(models)])
            for models in (as_fitted, emulators)
        )
        ratios = after[:, 0].sum(0) / before[:, 0].sum(0)
        yield (
            study.name,
            f"{OBSERVED[study.name]:.0%}",
            *(posteriors.coverage(each[:, 1, :-1].mean(1)) for each in (before, after)),
            common.geometric_mean(ratios[:-1]),
            *(f"{each[:, 1, -1].mean():.0%}" for each in (before, after)),
            ratios[-1],
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(OBSERVED))
    parser.add_argument("--trials", type=int, default=60)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", em.EmulantWarning)
    measures = ["coverage as fitted", "by default", "CRPS ratio"]
    titles = [f"{what}: {measure}" for what in ("Parameters", "Forecast") for measure in measures]
    common.table(["Simulator", "Observed", *titles], rows(arguments.names, arguments.trials))


if __name__ == "__main__":
    main()
