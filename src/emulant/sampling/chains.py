"""Run chains in rounds until they reach a precision or a budget."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np

from emulant.arrays import Array, Seed
from emulant.errors import InputError
from emulant.parallel import one_thread
from emulant.sampling import importance
from emulant.sampling.approximations import is_close
from emulant.sampling.checkpoints import Run
from emulant.sampling.estimates import Estimate
from emulant.sampling.exploring import explore
from emulant.sampling.fitting import fit, folds
from emulant.sampling.importance import Importance
from emulant.sampling.kernels import Adaptive, Proposal
from emulant.sampling.mixture import Mixture
from emulant.sampling.moves import Trace
from emulant.sampling.stopping import Marginal, Stopping
from emulant.sampling.target import Target
from emulant.sampling.tempering import train

CHAINS = 32
FIRST_ROUND, LEAST_DRAWS = 64, 256  # Draws in each chain.
LONG_ROUND = 4096  # A round is judged by this length. If a chain never moves in it, the run ends.
SAVE_SECONDS = 10.0
FAR_SHORT = 5  # A round that needs this many times its draws may teach a better kernel.
HALF_SHORT = 2  # So may one that needs this many, and it is kept.
TRUSTED_ESS, GOOD_COST = 700, 16  # Neither will, if it has that ESS at so few steps for each.
SEARCH_BUDGET = 0.6  # The share of the budget at which the search and the training must end.
WARM_UP_BUDGET = 0.35  # The share after which no round is discarded, unless it is a surprise.
# Draws that lack a part of the target are not precise, whatever their batch means say.
SURPRISED_SHORTFALL = 2.0

Progress: TypeAlias = Callable[[str, float], None]
"""Receives the stage ("tempering", "warm-up" or "sampling") and the fraction of it that is done."""


@dataclass(frozen=True)
class Chains:
    """The kept `draws` (chain, draw, p), the user's `log_density` at them, and their estimates."""

    draws: Array
    log_density: Array
    marginals: list[Marginal]
    shortfalls: Array
    log_evidence: Estimate
    sampler: str
    diagnostic_seconds: float
    unconfirmed: float

    @property
    def converged(self) -> bool:
        """Whether the searches agree, the chains agree, and every estimate has the precision."""
        return bool(self.shortfalls.max() <= 1 and not self.unconfirmed)


def run_chains(
    target: Target,
    own: tuple[Proposal, Array] | None = None,
    *,
    stopping: Stopping,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress | None = None,
    rng: Seed = None,
) -> Chains:
    """Sample a target: by the adaptive default, or by one's `own` proposal and starting points.

    The default is importance sampling where a mixture fits the target, and Markov chains elsewhere.
    A Markov kernel is fixed throughout a round. A round that falls short of the precision teaches
    the next kernel. If it is far short, it is also discarded as warm-up.
    """
    if not isinstance(stopping, Stopping):
        raise InputError(f"stopping is {stopping!r}. Give a rule such as Stopping(precision=0.05).")
    path = Path(checkpoint) if checkpoint else None
    report = progress or (lambda stage, fraction: None)
    driver = _Driver(target, stopping, path, report, np.random.default_rng(rng))
    with one_thread(), np.errstate(all="ignore"):
        return driver.finish(driver.begin(own))


@dataclass
class _Driver:
    target: Target
    stopping: Stopping
    path: Path | None
    progress: Progress
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.began = self.saved = time.monotonic()
        self.judging = 0.0

    def time_used(self) -> float:
        return (time.monotonic() - self.began) / self.stopping.max_seconds

    def budget_used(self, run: Run) -> float:
        draws = run.spent * run.traces[0].z.shape[1]
        return max(draws / self.stopping.max_draws, self.time_used())

    def begin(self, own: tuple[Proposal, Array] | None) -> Run:
        if self.path and self.path.exists():
            return Run.load(self.path, own[0] if own else None, self.target, self.rng)
        if own:
            return Run(own[0], [Trace.at(self.target, own[1])], FIRST_ROUND)
        if self.target.gradient:  # A faulty one is refused now, whether or not it is needed.
            self.target.gradient(np.zeros((1, self.target.p)))
        seen = self.target.approximation or self.target
        found = explore(seen, self.proceed, self.rng)
        if seen is not self.target and not is_close(self.target, seen, found.population, self.rng):
            seen = self.target
            found = explore(seen, self.proceed, self.rng)
        z = found.population.z
        sampler = importance.trained(seen, Importance.of(z, found.modes), self.proceed, self.rng)
        kernel, z = (sampler, z) if sampler else self.markov(seen, z, found.modes)
        spent = self.target.tally.evaluations // CHAINS
        return Run(kernel, [self.starts(z)], 2 * FIRST_ROUND, spent, spent, found.unconfirmed)

    def markov(self, seen: Target, z: Array, modes: Mixture) -> tuple[Adaptive, Array]:
        """Train Markov moves on a population. Return them, and the population after that."""
        mixture, delayed = fit(folds(z), modes=modes), seen is not self.target
        kernel = replace(Adaptive.blank(seen), mixture=mixture, modes=modes, delayed=delayed)
        kernel, last = train(seen, kernel, Trace.at(seen, z), self.proceed, self.rng)
        return kernel, last.z[-1]

    def starts(self, population: Array) -> Trace:
        return Trace.at(self.target, self.rng.permutation(population)[:CHAINS])

    def proceed(self, stage: str, fraction: float) -> bool:
        self.progress(stage, fraction)
        evaluated = self.target.tally.evaluations / self.stopping.max_draws
        return max(evaluated, self.time_used()) < SEARCH_BUDGET

    def finish(self, run: Run) -> Chains:
        needed = math.inf
        self.save(run)
        while True:
            self.extend(run, needed)
            trace = Trace(run.traces[0].z[1:], run.traces[0].log_density[1:], run.traces[0].tried)
            kept = run.kernel.draws(trace)
            draws, marginals, shortfalls = self.judge(kept)
            if run.kernel.is_surprised(trace):
                shortfalls = np.maximum(shortfalls, SURPRISED_SHORTFALL)
            n = len(kept.z)
            needed = n * shortfalls.max()
            stuck = math.isinf(needed) and n >= LONG_ROUND and not run.kernel.is_lopsided(trace)
            if needed <= n or stuck or self.budget_used(run) >= 1:
                break
            run.goal = math.ceil(min(max(1.1 * needed, 1.2 * n), 3 * n))
            if isinstance(run.kernel, Importance):
                self.teach_importance(run, run.kernel, trace)
            else:
                self.teach_markov(run, kept, marginals, shortfalls.max())
        self.save(run)
        self.progress("sampling", 1.0)
        evidence = run.kernel.log_evidence(self.target, trace, self.rng)
        offset = self.target.offset(kept.z.reshape(-1, self.target.p)).reshape(n, -1)
        name, density = run.kernel.name, (kept.log_density - offset).T
        return Chains(
            draws, density, marginals, shortfalls, evidence, name, self.judging, run.unconfirmed
        )

    def judge(self, kept: Trace) -> tuple[Array, list[Marginal], Array]:
        """Return a round's draws, their estimates, and how many times longer each needs it."""
        clock, draws = time.monotonic(), self.target.values(kept.z.swapaxes(0, 1))
        marginals = [Marginal.of(x, self.stopping.probability) for x in draws.transpose(2, 0, 1)]
        shortfalls = self.stopping.shortfalls(marginals, self.target.nuisance)
        self.judging += time.monotonic() - clock
        return draws, marginals, np.maximum(shortfalls, LEAST_DRAWS / len(kept.z))

    def extend(self, run: Run, needed: float) -> None:
        """Sweep until the round has its goal of draws, and join them in one trace."""
        n = sum(len(trace.z) for trace in run.traces) - 1
        while n < run.goal and (n < 4 or self.budget_used(run) < 1):
            if time.monotonic() - self.saved > SAVE_SECONDS:
                self.save(run)
            stage = "sampling" if needed < FAR_SHORT * run.goal else "warm-up"
            self.progress(stage, n / (max(needed, run.goal) if stage == "sampling" else run.goal))
            trace, steps = run.kernel.sweep(self.target, run.traces[-1], self.rng)
            run.traces.append(trace)
            run.spent, n = run.spent + steps, n + len(trace.z)
        run.traces = [Trace.join(run.traces)]

    def restart(self, run: Run, kept: Trace) -> None:
        """Discard the round, and begin a longer one with a kernel that it taught."""
        kernel = run.kernel.refitted(self.target, kept, self.rng)
        steps = 2 * (run.spent - run.discarded)
        run.goal = min(max(steps // getattr(kernel, "thin", 1), FIRST_ROUND), LONG_ROUND)
        run.kernel, run.discarded = kernel, run.spent
        run.traces = [Trace(kept.z[-1:], kept.log_density[-1:])]

    def teach_markov(
        self, run: Run, kept: Trace, marginals: list[Marginal], shortfall: float
    ) -> None:
        """Let the draws teach a kernel that mixes slowly, if enough is left to repay that."""
        evaluations = (run.spent - run.discarded) * kept.z.shape[1]
        enough = max(TRUSTED_ESS, evaluations / GOOD_COST)
        is_slow = not all(marginal.ess > enough for marginal in marginals)
        is_far_short = shortfall > FAR_SHORT and run.spent > 1.2 * run.discarded
        if self.budget_used(run) >= WARM_UP_BUDGET:
            return
        if not run.discarded or (is_slow and is_far_short):
            self.restart(run, kept)
        elif is_slow and shortfall >= HALF_SHORT:
            run.kernel, run.goal = run.kernel.refitted(self.target, kept, self.rng), 2 * len(kept.z)

    def teach_importance(self, run: Run, sampler: Importance, trace: Trace) -> None:
        """Let the latest round teach an importance sampler, or hand over to Markov chains."""
        latest, steps = sampler.latest(trace), len(trace.z)
        is_early = self.budget_used(run) < WARM_UP_BUDGET
        if is_early and sampler.fails(latest):
            run.kernel, z = self.markov(self.target, sampler.population(self.rng), sampler.modes)
            run.traces, run.goal, run.discarded = [self.starts(z)], 2 * FIRST_ROUND, run.spent
        elif sampler.is_surprised(trace):
            self.restart(run, latest)
        elif is_early and run.goal >= 2 * steps:  # Otherwise too little is left to repay a refit.
            refitted = sampler.refitted(self.target, latest, self.rng)
            run.kernel = replace(refitted, ends=np.append(sampler.ends, steps))

    def save(self, run: Run) -> None:
        if self.path:
            run.save(self.path, self.target, self.rng)
        self.saved = time.monotonic()
