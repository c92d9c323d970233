"""What history matching and the choice of runs both need of a calibration problem."""

import warnings
from dataclasses import replace

import numpy as np

from emulant.arrays import Array
from emulant.calibration.model import EMULATOR, Group
from emulant.calibration.parameters import Parameters
from emulant.calibration.posterior import sample_problem
from emulant.calibration.problem import Problem
from emulant.calibration.solvers.projected import Diagonalised
from emulant.calibration.solvers.statistics import Statistics
from emulant.emulation.emulator import Emulator
from emulant.errors import EmulantWarning
from emulant.sampling import Stopping

STATES, PROBES = 40, 8


def rough_posterior(problem: Problem, rng: np.random.Generator) -> Array:
    """Return shuffled draws that outline the posterior, more coarsely than `calibrate`."""
    with warnings.catch_warnings(action="ignore", category=EmulantWarning):  # About precision.
        result = sample_problem(problem, Stopping(precision=0.4, max_draws=100_000), rng=rng)
    return np.asarray(rng.permutation(problem.points(result)))


def inputs_of(emulator: Emulator, parameters: Parameters, groups: list[Group], x: Array) -> Array:
    """Turn points into an emulator's inputs. Control inputs take the observed settings in turn."""
    names, settings = emulator.space.names, dict[str, list[float]]()
    inputs = parameters.values(x)[:, [parameters.space.names.index(name) for name in names]]
    for item in (item for group in groups for item in group.comparisons):
        for name in item.controls.keys() & set(names) - parameters.priors.keys():
            settings.setdefault(name, []).extend(item.controls[name])
    for name, values in settings.items():
        inputs[:, names.index(name)] = np.resize(values, len(inputs))
    return np.asarray(inputs)


def settled(problem: Problem, draws: Array, size: float, emulated: bool = True) -> Problem:
    """Hold each stream's error terms at the draw whose errors are at the quantile `size`.

    Errors count as large where they forgive a misfit, here that of a few points of the prior.
    Unless `emulated`, the emulator is taken to have no error.
    """
    draws, free = draws[:STATES], len(problem.parameters.priors)
    probes, groups, likelihoods = problem.parameters.joint.sample(PROBES, 0), [], []
    points = np.hstack([np.tile(probes, (len(draws), 1)), draws[:, free:].repeat(PROBES, 0)])
    for group, likelihood, state in problem.evaluate(points):
        if group.terms:
            misfits = np.log(likelihood.split(*state)[0]).reshape(-1, PROBES).mean(1)
            row = PROBES * np.argsort(-misfits)[round(size * (len(draws) - 1))]
            group = group.holding(state.nuisance[row])
        noise = group.parts("" if emulated else EMULATOR)
        statistics = Statistics.of(group, noise)
        groups.append(group)
        likelihoods.append(Diagonalised(replace(statistics, blocks=emulated * statistics.blocks)))
    return Problem(problem.parameters, groups, list(likelihoods))
