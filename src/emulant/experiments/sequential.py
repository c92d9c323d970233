"""Choose the runs that most reduce an emulator's error, overall or where the posterior lies."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from emulant.arrays import Array, Seed
from emulant.calibration.model import EMULATOR
from emulant.calibration.parameters import Parameters
from emulant.calibration.problem import Problem, Streams
from emulant.calibration.stated_priors import Priors
from emulant.emulation.constraints import Constraint, meets
from emulant.emulation.emulator import Emulator
from emulant.errors import InputError
from emulant.experiments.problems import errors_at, inputs_of, likely_to_finish, rough_posterior
from emulant.experiments.simulator import Simulator
from emulant.experiments.tables import batch, check_count
from emulant.gp.base import Process
from emulant.parallel import one_thread
from emulant.sensitivities.factors import sobol
from emulant.sensitivities.screening import fisher_information

MAX_BATCH = 500
POOL = 8192  # The points drawn, before those that break a constraint or would fail are dropped.
TARGETS = 512  # The points over which the emulator's variance is averaged.
CANDIDATES, MORE_FOR_EACH_RUN = 768, 4
FROM_PRIOR = 8  # One candidate in this many comes from the prior, in case a mode was missed.
LINEARISED = 64  # The posterior draws at which the model is linearised.


class Block(NamedTuple):
    """One of an emulator's processes, and what a unit of its variance is worth."""

    process: Process
    worth: float


@one_thread()
def next_runs(
    emulator: Emulator,
    runs: int,
    streams: Streams | None = None,
    priors: Priors = None,
    *,
    fixed: Mapping[str, object] | None = None,
    constraint: Constraint = None,
    rng: Seed = None,
) -> xr.Dataset:
    """Propose the batch of runs that most reduces the emulator's variance.

    None lies where the ensemble's failures show that a run is likely to fail.

    Parameters
    ----------
    emulator : Emulator
        The emulator of the runs so far.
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

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (0, 1)}, 6, rng=0)
    >>> emulator = em.fit(runs.assign(y=runs["a"] ** 3))
    >>> em.next_runs(emulator, 2, rng=0)["run"].values
    array([6, 7])
    """
    if isinstance(emulator, Simulator):
        raise InputError("A Simulator has no error that runs would reduce. Calibrate it as it is.")
    if not isinstance(emulator, Emulator):
        raise InputError(f"Got a {type(emulator).__name__}. Give one emulator, from fit or load.")
    check_count("runs", runs, MAX_BATCH)
    generator, attrs = np.random.default_rng(rng), {}
    if streams is None:
        parameters, groups = Parameters.of([], [emulator], priors, fixed), []
        draws, candidates = np.split(_prior_points(parameters, generator), 2)
    else:
        problem = Problem.of(emulator, streams, priors, fixed)
        parameters, groups = problem.parameters, problem.groups
        draws = rough_posterior(problem, generator)[:POOL]
        candidates = _around(parameters, draws, generator)

    targets, candidates = (inputs_of(emulator, parameters, groups, x) for x in (draws, candidates))
    candidates = candidates[_can_run(emulator, candidates, constraint)]
    if len(candidates) < runs:
        raise InputError(
            f"Only {len(candidates)} of the candidates meet the constraint and are likely to "
            f"finish, and {runs} are needed. Narrow the priors to where runs can be made."
        )
    if (reachable := _can_run(emulator, targets, constraint)).any():
        targets, draws = targets[reachable], draws[reachable]

    if streams is None:
        blocks = list(_worth_overall(emulator))
    else:
        blocks = list(_worth_in_likelihood(problem, draws[: LINEARISED // 2]))
        attrs["emulator_error"] = emulator_error(problem, draws)
    candidates = candidates[: CANDIDATES + MORE_FOR_EACH_RUN * runs]
    rows = _choose(emulator, blocks, targets[:TARGETS], candidates, runs)
    return batch(emulator, candidates[rows]).assign_attrs(attrs)


def emulator_error(problem: Problem, draws: Array) -> float:
    """Return the most that the emulator's error adds to a parameter's sd, in quadrature.

    It is relative to the sd that a perfect emulator would leave, with the model linearised at each
    of some draws.
    """
    parameters, names = problem.parameters, problem.parameters.numbers
    if not names:
        return float("nan")
    held = problem.holding(errors_at(0.5, problem, draws)) if problem.nuisance else problem
    groups = [replace(group, fixed=group.fixed | {EMULATOR: []}) for group in held.groups]
    perfect = Problem.of_groups(parameters, groups)

    points = draws[:LINEARISED, : len(held.names)]
    sd = np.array([parameters.priors[name].standard_deviation for name in names])
    information = [
        fisher_information(held, points, names, sd).sum(0),
        fisher_information(perfect, points, names, sd, emulated=False).sum(0),
    ]
    now, at_best = np.linalg.inv(np.eye(len(names)) + information).diagonal(0, 2, 3)
    widening = np.mean(now / at_best, axis=0).max()
    return float(np.sqrt(max(widening - 1, 0)))


def _can_run(emulator: Emulator, inputs: Array, constraint: Constraint) -> Array:
    allowed = meets(constraint, batch(emulator, inputs).to_dataframe())
    return np.asarray(allowed & likely_to_finish(emulator, inputs))


def _prior_points(parameters: Parameters, rng: np.random.Generator) -> Array:
    return parameters.joint.from_unit(sobol(len(parameters.priors), rng).random(POOL))


def _around(parameters: Parameters, draws: Array, rng: np.random.Generator) -> Array:
    """Return candidates: mostly draws with a wider spread, and a few from the prior."""
    joint, prior = parameters.joint, _prior_points(parameters, rng)
    scores = joint.scores(rng.choice(draws, POOL)[:, : prior.shape[1]]).clip(-8, 8)
    outward = rng.random((POOL, 1)) * (scores - rng.permutation(scores))
    points = np.where(np.arange(POOL)[:, None] % FROM_PRIOR, joint.values(scores + outward), prior)
    return points[parameters.allowed(points)] if parameters.constraint else points


def _worth_overall(emulator: Emulator) -> Iterator[Block]:
    """Yield each block, with its variance's worth as a share of its output's."""
    for model in (output.model for output in emulator.outputs.values() if output.model.blocks):
        weights = model.weights(emulator.design)
        total = np.sum(np.cov(weights.T) * (model.loadings @ model.loadings.T))
        for block, diagonal in zip(model.blocks, model.diagonals, strict=False):
            yield Block(block.process, float(diagonal.sum() / total))


def _worth_in_likelihood(problem: Problem, points: Array) -> Iterator[Block]:
    """Yield each block, with its variance's worth tr(C⁻¹T) against all the errors C."""
    for group, solver, state in problem.evaluate(points):
        k, blocks = solver.statistics.moved, solver.statistics.blocks
        inverses = [np.linalg.inv(some.covariance)[:, :k, :k] for some in solver.normals(*state)]
        traces = np.tensordot(np.vstack(inverses), blocks, ((1, 2), (1, 2)))
        worths = np.mean(traces * (state.variances > 0), axis=0)  # A block counts in its regime.
        regimes = (regime for source in group.sources for regime in source.regimes or (source,))
        processes = (block.process for regime in regimes for block in regime.model.blocks)
        yield from (Block(*pair) for pair in zip(processes, worths, strict=True))


def _choose(
    emulator: Emulator, blocks: list[Block], targets: Array, candidates: Array, count: int
) -> list[int]:
    """Pick candidates one at a time, each for the variance that it would remove at the targets.

    Failed runs count as picked already, so that no run is proposed again where one failed.
    """
    failed = emulator.design[np.all([out.failed for out in emulator.outputs.values()], axis=0)]
    failed = failed[:MAX_BATCH]
    choices = np.vstack([failed, candidates])
    unit = emulator.space.scale(np.vstack([choices, targets]))
    chances = _chances(emulator, choices)
    variances = [
        _Variance(process, worth * chances[process], unit)
        for process, worth in blocks
        if process in chances
    ]

    chosen = list(range(len(failed)))
    for step in range(len(failed) + count):
        if step >= len(failed):
            gains = sum((variance.gains() for variance in variances), np.zeros(len(choices)))
            gains[chosen] = -np.inf
            chosen.append(int(np.argmax(gains)))
        for variance in variances:
            variance.observe(chosen[step])
    return [row - len(failed) for row in chosen[len(failed) :]]


def _chances(emulator: Emulator, inputs: Array) -> dict[Process, Array]:
    """Return, for each process, the chance that a run finishes and falls in its regime."""
    finishes = 1 - emulator.failure_probability(inputs)
    chances: dict[Process, Array] = {}
    for output in emulator.outputs.values():
        chances |= {block.process: finishes for block in output.model.blocks}
        for regime, share in zip(output.branches, output.probabilities(inputs).T, strict=False):
            chances |= {block.process: finishes * share for block in regime.model.blocks}
    return chances


class _Variance:
    """A process's covariance between the choices and the targets, as runs are added.

    `unit` has the choices, each with its `worth`, and then the targets. Each run conditions the
    covariance by one step of a Cholesky factorisation, which needs no output.
    """

    def __init__(self, process: Process, worth: Array, unit: Array) -> None:
        joint, count = process.covariance(unit, forced_mean=True), len(worth)
        self.worth = worth
        self.among = joint[:count, :count]
        self.cross = joint[:count, count:].copy()
        self.own = process.predict(unit[:count])[1]  # With the nugget, as for a new run.
        self.nugget = np.maximum(self.own - np.diag(self.among), 1e-9 * self.own)
        self.factors = np.empty((0, count))

    def gains(self) -> Array:
        """Return the worth of the variance that a run at each point would remove."""
        return np.asarray(self.worth * np.vecdot(self.cross, self.cross) / self.own)

    def observe(self, row: int) -> None:
        sd = np.sqrt(self.own[row])
        factor = (self.among[row] - self.factors[:, row] @ self.factors) / sd
        self.cross -= np.outer(factor, self.cross[row] / sd)
        self.own = np.maximum(self.own - factor**2, self.nugget)
        self.factors = np.vstack([self.factors, factor])
