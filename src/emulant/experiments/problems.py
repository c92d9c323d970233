"""What history matching and the choice of runs both need of a calibration problem."""

import warnings

import numpy as np

from emulant.arrays import Array
from emulant.calibration.model import Group
from emulant.calibration.parameters import Parameters
from emulant.calibration.posterior import sample_problem
from emulant.calibration.problem import Problem
from emulant.emulation.emulator import Emulator
from emulant.errors import EmulantWarning
from emulant.sampling import Stopping

RANKED, PROBES = 40, 8  # Draws of the error terms that are ranked, and the misfits that rank them.


def rough_posterior(problem: Problem, rng: np.random.Generator) -> Array:
    """Return shuffled draws that outline the posterior, more coarsely than `calibrate`."""
    with warnings.catch_warnings(action="ignore", category=EmulantWarning):  # About precision.
        result = sample_problem(problem, Stopping(precision=0.4, max_draws=100_000), rng=rng)
    return np.asarray(rng.permutation(problem.points(result)))


def inputs_of(emulator: Emulator, parameters: Parameters, groups: list[Group], x: Array) -> Array:
    """Turn points into an emulator's inputs.

    Control inputs, and parameters that differ by experiment, take each experiment's in turn.
    """
    names, settings = emulator.space.names, dict[str, list[float]]()
    comparisons = [comparison for group in groups for comparison in group.comparisons]
    streams = [each.name for each in comparisons if each.emulator.space.names == names]
    columns = [parameters.columns(emulator, stream) for stream in streams or [""]]
    inputs = np.take_along_axis(parameters.values(x), np.resize(columns, (len(x), len(names))), 1)
    for comparison in comparisons:
        for name in comparison.controls.keys() & set(names) - parameters.priors.keys():
            settings.setdefault(name, []).extend(comparison.controls[name])
    for name, values in settings.items():
        inputs[:, names.index(name)] = np.resize(values, len(inputs))
    return np.asarray(inputs)


def likely_to_finish(emulator: Emulator, inputs: Array) -> Array:
    """Mark the inputs (n, p) at which a run is at least half as likely to finish as at the best.

    So failures that are scattered, however many, rule nothing out.
    """
    best = 1 - emulator.failure_probability(emulator.design).min(initial=1)
    return np.asarray(1 - emulator.failure_probability(inputs) >= best / 2)


def errors_at(size: float, problem: Problem, draws: Array) -> Array:
    """Return a point with each stream's error terms from the draw where they have this quantile.

    Errors count as large where they forgive a misfit, here that of a few points of the prior.
    """
    draws, n_free = draws[:RANKED], len(problem.parameters.priors)
    probes = np.tile(problem.parameters.joint.sample(PROBES, 0), (len(draws), 1))
    points = np.hstack([probes, draws[:, n_free:].repeat(PROBES, axis=0)])
    columns = [draws[0, :n_free]]
    for group, solver, state in problem.evaluate(points):
        if group.terms:
            misfits = np.log(solver.split(*state)[0]).reshape(-1, PROBES).mean(1)
            chosen = np.argsort(-misfits)[round(size * (len(draws) - 1))]
            columns.append(state.nuisance[PROBES * chosen])
    return np.hstack(columns)
