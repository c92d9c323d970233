"""Choose the runs that most reduce an emulator's error, overall or where the posterior lies."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from emulant.arrays import Array, Seed
from emulant.calibration.parameters import Parameters
from emulant.calibration.problem import Problem
from emulant.emulation.constraints import Constraint, meets
from emulant.emulation.emulator import Emulator
from emulant.errors import InputError
from emulant.experiments.problems import inputs_of, rough_posterior, settled
from emulant.experiments.tables import batch, check_count
from emulant.gp.base import Process
from emulant.sensitivities.factors import sobol
from emulant.sensitivities.screening import fisher_information

MAX_BATCH = 500
POOL = 8192
TARGETS = 512  # The points over which the emulator's variance is averaged.


def next_runs(
    emulator: Emulator,
    runs: int,
    streams: Any = None,
    priors: Mapping[str, Any] | None = None,
    *,
    fixed: Mapping[str, Any] | None = None,
    constraint: Constraint = None,
    rng: Seed = None,
) -> xr.Dataset:
    """Propose the batch of runs that most reduces the emulator's variance.

    Parameters
    ----------
    runs : int
        The size of the batch.
    streams : Stream or list of Stream, optional
        With observations, the variance counts where the posterior lies, and as far as it is large
        against their errors. Without, it counts over the priors, for every output alike.
    priors, fixed
        As for `calibrate`.
    constraint
        As for `design`.

    Returns
    -------
    Dataset
        A design of the new runs, best first, whose ids follow the ensemble's. With `streams`, its
        `attrs["emulator_error"]` is the present emulator's error in posterior standard deviations.
    """
    if not isinstance(emulator, Emulator):
        raise InputError(f"Got a {type(emulator).__name__}. Give one emulator, from fit or load.")
    check_count("runs", runs, MAX_BATCH)
    generator, attrs = np.random.default_rng(rng), {}
    if streams is None:
        parameters, groups = Parameters.of([], [emulator], priors, fixed), []
        points = np.split(_prior_points(parameters, generator), 2)
        worth = list(_overall(emulator))
    else:
        problem = Problem.of(emulator, streams, priors, fixed)
        parameters, groups = problem.parameters, problem.groups
        draws = rough_posterior(problem, generator)
        points = [draws[:POOL], _around(parameters, draws, generator)]
        worth = list(_in_likelihood(problem, draws[:32]))
        attrs["emulator_error"] = emulator_error(problem, draws)
    inputs = (inputs_of(emulator, parameters, groups, x) for x in points)
    targets, candidates = (x[meets(constraint, batch(emulator, x).to_dataframe())] for x in inputs)
    if len(candidates) < runs or not len(targets):
        raise InputError(
            f"Only {len(candidates)} of the candidates meet the constraint, and {runs} are needed. "
            "Narrow the priors to what it allows."
        )
    rows = _choose(emulator, worth, targets[:TARGETS], candidates[: 768 + 4 * runs], runs)
    return batch(emulator, candidates[rows]).assign_attrs(attrs)


def emulator_error(problem: Problem, draws: Array) -> float:
    """Return the most that the emulator's error adds to a parameter's sd, in quadrature.

    It is relative to the sd that a perfect emulator would leave, with the model linearised at each
    of some draws.
    """
    parameters, variances = problem.parameters, []
    names = parameters.numbers
    if not names:
        return float("nan")
    sd = np.array([parameters.priors[name].standard_deviation for name in names])
    for emulated in (True, False):
        held = settled(problem, draws, 0.5, emulated)
        information = fisher_information(held, draws[:64, : len(held.names)], names, sd).sum(0)
        variances.append(np.linalg.inv(np.eye(len(names)) + information).diagonal(0, 1, 2))
    return float(np.sqrt(max(np.mean(variances[0] / variances[1], axis=0).max() - 1, 0)))


def _prior_points(parameters: Parameters, rng: np.random.Generator) -> Array:
    return parameters.joint.from_unit(sobol(len(parameters.priors), rng).random(POOL))


def _around(parameters: Parameters, draws: Array, rng: np.random.Generator) -> Array:
    """Return candidates: mostly draws with a wider spread, and one in eight from the prior."""
    joint, prior = parameters.joint, _prior_points(parameters, rng)
    scores = joint.scores(rng.choice(draws, POOL)[:, : prior.shape[1]]).clip(-8, 8)
    outward = rng.random((POOL, 1)) * (scores - rng.permutation(scores))
    return np.where(np.arange(POOL)[:, None] % 8, joint.values(scores + outward), prior)


def _overall(emulator: Emulator) -> Iterator[tuple[Process, float]]:
    """Yield each block's process, and its variance's worth as a share of its output's."""
    for model in (output.model for output in emulator.outputs.values() if output.model.blocks):
        weights = model.weights(emulator.design)
        total = np.sum(np.cov(weights.T) * (model.loadings @ model.loadings.T))
        for block, diagonal in zip(model.blocks, model.diagonals, strict=False):
            yield block.process, float(diagonal.sum() / total)


def _in_likelihood(problem: Problem, points: Array) -> Iterator[tuple[Process, float]]:
    """Yield each block's process, and its variance's worth tr(C⁻¹T) against all the errors C."""
    for group, likelihood, state in problem.evaluate(points):
        k, blocks = likelihood.statistics.moved, likelihood.statistics.blocks
        inverse = np.vstack([np.linalg.inv(c)[:, :k, :k] for _, c, _ in likelihood.normals(*state)])
        processes = (block.process for source in group.sources for block in source.model.blocks)
        yield from zip(processes, np.sum(blocks * inverse.mean(0), axis=(1, 2)), strict=True)


def _choose(
    emulator: Emulator,
    worth: list[tuple[Process, float]],
    targets: Array,
    candidates: Array,
    count: int,
) -> list[int]:
    """Pick candidates one at a time, each for the variance that it would remove at the targets.

    Failed runs count as picked already, so that no run is proposed again where one failed.
    """
    own = [block.process for out in emulator.outputs.values() for block in out.model.blocks]
    failed = emulator.design[np.all([out.failed for out in emulator.outputs.values()], axis=0)]
    unit = emulator.space.scale(np.vstack([failed[:MAX_BATCH], candidates, targets]))
    first, end = len(failed[:MAX_BATCH]), len(unit) - len(targets)
    blocks = [_Variance(p, w, unit, end) for p, w in worth if p in own]
    chosen = list(range(first))
    for step in range(first + count):
        if step >= first:
            gains = sum((block.gains() for block in blocks), np.zeros(end))
            gains[chosen] = -np.inf
            chosen.append(int(np.argmax(gains)))
        for block in blocks:
            block.observe(chosen[step])
    return [row - first for row in chosen[first:]]


class _Variance:
    """A process's covariance between the first `end` points and the targets, as runs are added."""

    def __init__(self, process: Process, worth: float, unit: Array, end: int) -> None:
        joint = process.covariance(unit, forced_mean=True)
        self.worth, self.among, self.cross = worth, joint[:end, :end], joint[:end, end:].copy()
        self.own = process.predict(unit[:end])[1]  # With the nugget, as for a new run.
        self.least, self.factors = (
            np.maximum(self.own - np.diag(self.among), 1e-9 * self.own),
            np.empty((0, end)),
        )

    def gains(self) -> Array:
        return np.asarray(self.worth * np.vecdot(self.cross, self.cross) / self.own)

    def observe(self, row: int) -> None:
        sd = np.sqrt(self.own[row])
        factor = (self.among[row] - self.factors[:, row] @ self.factors) / sd
        self.cross -= np.outer(factor, self.cross[row] / sd)
        self.own = np.maximum(self.own - factor**2, self.least)
        self.factors = np.vstack([self.factors, factor])
