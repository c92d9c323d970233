"""What the chains repeat: a tuned cycle of moves, or a user's own proposal."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from emulant.arrays import Array
from emulant.errors import InputError
from emulant.sampling import moves
from emulant.sampling.estimates import Estimate
from emulant.sampling.evidence import bridged
from emulant.sampling.fitting import fit, folds
from emulant.sampling.mixture import Mixture
from emulant.sampling.moves import Trace
from emulant.sampling.target import Target
from emulant.sampling.weights import resample

GRADIENT_COST = 2.5  # In densities. A constant, not a timing, so that a seed fixes the result.
PCN_DISTANCE = 0.4  # The typical squared whitened length of a pCN step, over its size².
HMC_DISTANCE = 1.4  # The same for an HMC step.
LOW_ACCEPTANCE = 0.45  # Below this rate, independence proposals alone leave chains trapped.
MOST_STEPS = 15  # Of one kind in a row, so that the other kind still frees trapped chains.
MOST_DELAYED_STEPS = 3  # The same between two exact evaluations, each of which makes one draw.
MOST_REPEATS = 256  # Bounds a sweep, between which the budget and the checkpoint are seen to.
TRIAL_CHAINS = 32
BRIDGE_STEPS = 128  # The fewest draws of the mixture, for each chain, that estimate the evidence.

Move: TypeAlias = Callable[..., Trace]


class Sampler(ABC):
    """What the chains repeat throughout a round, and the way to a better one.

    The defaults are those of a Markov kernel, whose trace is its draws.
    """

    @property
    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    def sweep(self, target: Target, last: Trace, rng: np.random.Generator) -> tuple[Trace, int]:
        """Advance the chains. Return the trace to keep, and the steps that each chain took."""

    def draws(self, trace: Trace) -> Trace:
        """Return the draws that a trace stands for."""
        return trace

    def is_surprised(self, trace: Trace) -> bool:
        """Return whether the draws lack a part of the target that the trace has only just met."""
        return False

    def is_lopsided(self, trace: Trace) -> bool:
        """Return whether a few huge weights, and no chain that is stuck, spoil the draws."""
        return False

    def refitted(self, target: Target, trace: Trace, rng: np.random.Generator) -> Self:
        """Return a kernel that has learnt from a trace."""
        return self

    def log_evidence(self, target: Target, trace: Trace, rng: np.random.Generator) -> Estimate:
        """Return the log of the target's integral, or NaN if the kernel cannot tell."""
        return Estimate(math.nan, math.nan)

    def arrays(self) -> dict[str, ArrayLike]:
        """Return what was learnt, for a checkpoint."""
        return {}


@dataclass(frozen=True)
class Adaptive(Sampler):
    """A cycle of moves: what the default sampler repeats.

    It takes `n_independence` independence proposals, `n_pcn` preconditioned Crank-Nicolson (pCN)
    steps of this `size` and a random-walk step for each nuisance, all `repeats` times, and then
    `n_hmc` steps of Hamiltonian Monte Carlo (HMC) with this `angle`. One draw in `thin` is kept.
    `memory` holds the points that the mixture was fitted to, as folds (3, n, p), and `modes`
    has a component at each mode that the search found.

    If `delayed`, the moves see only the approximation, and the exact density then accepts or
    rejects where they end (delayed acceptance).
    """

    mixture: Mixture
    modes: Mixture
    memory: Array
    size: float = 0.5
    angle: float = 0.5
    repeats: int = 1
    n_independence: int = 3
    n_pcn: int = 1
    n_hmc: int = 0
    thin: int = 1
    delayed: bool = False

    @classmethod
    def blank(cls, target: Target) -> Self:
        """Return a kernel that knows only where tempering starts."""
        return cls(target.base, target.base, np.empty((3, 0, target.p)))

    @property
    def name(self) -> str:
        return "mixture and Hamiltonian" if self.n_hmc else "mixture"

    @property
    def price(self) -> float:
        """The cost of a Hamiltonian step, in evaluations of the density."""
        return 1 + GRADIENT_COST * moves.leapfrog_steps(self.angle)

    def sweep(self, target: Target, last: Trace, rng: np.random.Generator) -> tuple[Trace, int]:
        seen = self._seen(target)
        plan, steps = self._plan(seen, last.z.shape[1], rng)
        if seen is target:
            z, log_density, _ = self._follow(plan, target, last, rng)
            kept = np.arange((len(z) - 1) % self.thin, len(z), self.thin)
            return Trace(z[kept], log_density[kept]), steps
        traces, draws = [last], min(max(steps // self.thin, 1), len(plan))
        approximate = seen.log_density(last.z[-1])
        for some in np.array_split(rng.permutation(len(plan)), draws):  # Reversible, if shuffled.
            start = Trace(traces[-1].z[-1:], approximate[None])
            z, heights, _ = self._follow([plan[i] for i in some], seen, start, rng)
            bias = approximate - heights[-1]
            traces.append(moves.accept(traces[-1], z[-1], target.log_density(z[-1]), bias, rng))
            approximate = np.where((traces[-1].z[-1] == z[-1]).all(1), heights[-1], approximate)
        return Trace.join(traces[1:]), steps

    def _seen(self, target: Target) -> Target:
        """Return the density that the moves see."""
        return target.approximation if self.delayed and target.approximation else target

    def _follow(
        self, plan: list[Move], target: Target, last: Trace, rng: np.random.Generator
    ) -> Trace:
        traces = [last]
        for move in plan:
            traces.append(move(target, self.mixture, traces[-1], rng=rng))
        return Trace.join(traces[1:])

    def _plan(
        self, target: Target, chains: int, rng: np.random.Generator
    ) -> tuple[list[Move], int]:
        """Return the moves of a sweep, which makes at least one draw, and their number of steps."""
        local: list[Move] = [partial(moves.pcn, size=self.size)] * self.n_pcn
        local += [moves.nuisance_walk] * len(target.nuisance)
        steps = self.n_hmc + self.repeats * (len(local) + self.n_independence)
        cycles = math.ceil(self.thin / steps)
        count = cycles * self.repeats * self.n_independence * chains
        proposals = moves.Proposals(target, self.mixture, count, rng)
        independent = partial(moves.independence, steps=self.n_independence, proposals=proposals)
        # The local moves come first, so that spare threads can evaluate the proposals meanwhile.
        cycle: list[Move] = [partial(moves.hamiltonian, angle=self.angle)] * self.n_hmc
        cycle += [*local, independent] * self.repeats
        return cycle * cycles, steps * cycles

    def adapt_pcn(
        self, target: Target, last: Trace, rng: np.random.Generator
    ) -> tuple[Self, Trace]:
        """Take a local step, and steer its size towards an acceptance rate of 0.35."""
        trial = moves.pcn(target, self.mixture, last, self.size, rng)
        size = self.size * math.exp(2.5 * (self.progress(last, trial)[0] - 0.35))
        return replace(self, size=min(size, 0.7)), trial

    def adapt_hmc(
        self, target: Target, last: Trace, rng: np.random.Generator
    ) -> tuple[Self, Trace]:
        """Take a Hamiltonian step, and steer its angle towards an acceptance rate of 0.75."""
        trial = moves.hamiltonian(target, self.mixture, last, self.angle, rng)
        angle = self.angle * math.exp(1.5 * (self.progress(last, trial)[0] - 0.75))
        return replace(self, angle=min(angle, math.pi / 2)), trial

    def refitted(self, target: Target, trace: Trace, rng: np.random.Generator) -> Self:
        most = 2000 + 100 * target.p  # Points in a fold: plenty for a covariance, and quick to fit.
        stride = -math.ceil(trace.log_density.size / (3 * most))
        z = trace.z[::stride].swapaxes(0, 1).reshape(-1, target.p)
        missed = trace.log_density[::stride].T.ravel() - self.mixture.logpdf(z)
        emphasis = 0.5 * np.clip(missed - np.quantile(missed, 0.9), 0, 6)  # Where chains linger.
        new = folds(z[resample(emphasis, rng)])
        memory = np.concatenate([self.memory[:, :: 1 + self.memory.shape[1] // most], new], 1)
        kernel = replace(self, mixture=fit(memory, modes=self.modes), memory=memory)
        seen, some = self._seen(target), rng.permutation(trace.z.shape[1])[:TRIAL_CHAINS]
        return kernel._tuned(seen, Trace.at(seen, trace.z[-1, some]), rng)

    def _tuned(self, target: Target, last: Trace, rng: np.random.Generator) -> Self:
        """Try the moves, and share the work by the squared distance that each moves for its cost.

        Where many independence proposals fail, a chain can be trapped in a corner that the mixture
        misses. Only HMC frees it quickly, so it then has at least a third of the work.
        """
        rate, distance = self.progress(last, moves.independence(target, self.mixture, last, 8, rng))
        kernel, use_hmc = self, bool(target.gradient) and rate < LOW_ACCEPTANCE
        for _ in range(4 if rate < LOW_ACCEPTANCE else 2):
            kernel, last = kernel.adapt_pcn(target, last, rng)
            if use_hmc:
                kernel, last = kernel.adapt_hmc(target, last, rng)

        # Both are discounted: rare acceptances mean long stays, and a random walk doubles back.
        by_independence = rate * distance
        by_pcn = PCN_DISTANCE * kernel.size**2 / 4
        most = MOST_DELAYED_STEPS if self.delayed else MOST_STEPS
        n_independence = _count(by_independence / by_pcn, most)
        n_pcn = _count(by_pcn / (by_independence + 1e-12), most)
        repeats, steps = 1, n_independence + n_pcn
        moved = n_independence * by_independence + n_pcn * by_pcn
        if use_hmc:
            cheap_steps = kernel.price * min(moved / steps * kernel.price / HMC_DISTANCE, 2)
            n_independence, n_pcn = min(n_independence, _count(cheap_steps, MOST_STEPS)), 1
            repeats = _count(cheap_steps / (n_independence + 1), MOST_REPEATS)
            steps = repeats * (n_independence + 1) + 1
            moved = repeats * (n_independence * by_independence + by_pcn) + HMC_DISTANCE
        thin = _count(steps / moved - 0.5, MOST_REPEATS)
        return replace(
            kernel,
            repeats=repeats,
            n_independence=n_independence,
            n_pcn=n_pcn,
            n_hmc=int(use_hmc),
            thin=max(thin, MOST_DELAYED_STEPS + 1) if self.delayed else thin,
        )

    def log_evidence(self, target: Target, trace: Trace, rng: np.random.Generator) -> Estimate:
        # The mixture was not fitted to the second half of the draws.
        later = slice(min(len(trace.z) // 2, len(trace.z) - 4), None)
        count = max(BRIDGE_STEPS, len(trace.z) // 4) * trace.z.shape[1]
        _, log_density, proposal = moves.Proposals(target, self.mixture, count, rng).take(count)
        draws = Trace(trace.z[later], trace.log_density[later])
        return bridged(log_density - proposal, draws, self.mixture)

    def progress(self, last: Trace, trial: Trace) -> tuple[float, float]:
        """Return the share of steps that moved, and the mean squared whitened step."""
        steps = np.diff(trial.z, axis=0, prepend=last.z[-1:]) @ self.mixture.inverses[-1].T
        return float(steps.any(2).mean()), float(np.mean(steps**2))

    def arrays(self) -> dict[str, ArrayLike]:
        plain = {field.name: getattr(self, field.name) for field in fields(self)[2:]}
        return plain | self.mixture.arrays("mixture") | self.modes.arrays("modes")

    @classmethod
    def restored(cls, arrays: Mapping[str, Array]) -> Self:
        """Return the kernel whose `arrays` these are."""
        mixtures = Mixture.restored(arrays, "mixture"), Mixture.restored(arrays, "modes")
        settings = (arrays[field.name].item() for field in fields(cls)[3:])
        return cls(*mixtures, arrays["memory"], *settings)


def _count(ratio: float, most: int) -> int:
    return min(max(round(ratio), 1), most)


@dataclass(frozen=True)
class Proposal(Sampler):
    """A Metropolis-Hastings proposal of your own.

    Parameters
    ----------
    draw
        `draw(rng, x)` returns a proposed point for each row of `x`, with shape (n, p).
    log_density
        `log_density(new, old)` returns log q(new | old), with shape (n,). Leave it out only if the
        proposal is symmetric.

    Examples
    --------
    >>> random_walk = Proposal(lambda rng, x: x + rng.normal(0, 0.5, x.shape))
    """

    draw: Callable[[np.random.Generator, Array], Array]
    log_density: Callable[[Array, Array], Array] | None = None

    @property
    def name(self) -> str:
        return "Metropolis-Hastings"

    def sweep(self, target: Target, last: Trace, rng: np.random.Generator) -> tuple[Trace, int]:
        traces, steps = [last], 16
        for _ in range(steps):
            old = traces[-1].z[-1]
            new, bias = np.asarray(self.draw(rng, old.copy()), float), np.zeros(len(old))
            if self.log_density and new.shape == old.shape:
                bias = np.subtract(self.log_density(old, new), self.log_density(new, old))
            if new.shape != old.shape or bias.shape != (len(old),):
                raise InputError(
                    f"For points of shape {old.shape} the proposal gave {new.shape}, and densities "
                    f"{bias.shape}. Return one point, and one density, for each row."
                )
            traces.append(moves.accept(traces[-1], new, target.log_density(new), bias, rng))
        return Trace.join(traces[1:]), steps
