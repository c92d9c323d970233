"""Metropolis-Hastings moves. Each advances all chains at once and keeps the target invariant."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emulant.arrays import Array
from emulant.sampling.mixture import Mixture
from emulant.sampling.target import Target

MOST_LEAPFROG_STEPS = 64


class Trace(NamedTuple):
    """Positions `z` (step, chain, p) and their `log_density` (step, chain), in order.

    In importance sampling, `tried` holds each point's log weight, log(target / mixture).
    """

    z: Array
    log_density: Array
    tried: Array = np.empty(0)

    @classmethod
    def at(cls, target: Target, z: Array) -> "Trace":
        """Return one step of chains that stand at `z` (chain, p)."""
        return cls(z[None], target.log_density(z)[None])

    @classmethod
    def join(cls, traces: Sequence["Trace"]) -> "Trace":
        """Return the traces one after another."""
        return cls(*map(np.concatenate, zip(*traces, strict=True)))


def accept(
    last: Trace, z: Array, log_density: Array, bias: Array, rng: np.random.Generator
) -> Trace:
    """Move each chain to `z` or leave it. `bias` is log q(old | new) - log q(new | old)."""
    moved = log_density - last.log_density[-1] + bias > -rng.standard_exponential(len(z))
    return Trace(
        np.where(moved[:, None], z, last.z[-1:]),
        np.where(moved, log_density, last.log_density[-1:]),
    )


class Proposals:
    """A `count` of draws of the mixture, with the target's density at each.

    They do not depend on the chains, so they are evaluated in large batches, and by any spare
    threads while the chains make their other moves.
    """

    def __init__(
        self, target: Target, mixture: Mixture, count: int, rng: np.random.Generator
    ) -> None:
        def evaluated(z: Array) -> Array:
            return np.column_stack([z, target.log_density(z), mixture.logpdf(z)])

        workers = target.tally.workers
        batches = [mixture.draw(size, rng) for size in workers.sizes(count)]
        self._batches, self._ready = workers.map(evaluated, batches), np.empty((0, target.p + 2))

    def take(self, count: int) -> tuple[Array, Array, Array]:
        """Return the next draws, and the log densities of the target and of the mixture there."""
        while len(self._ready) < count:
            self._ready = np.concatenate([self._ready, next(self._batches)])
        taken, self._ready = self._ready[:count], self._ready[count:]
        return taken[:, :-2], taken[:, -2], taken[:, -1]


def independence(
    target: Target,
    mixture: Mixture,
    last: Trace,
    steps: int,
    rng: np.random.Generator,
    proposals: Proposals | None = None,
) -> Trace:
    """Take several steps that propose draws of the mixture: fresh ones, or the next `proposals`."""
    chains = last.z.shape[1]
    proposals = proposals or Proposals(target, mixture, steps * chains, rng)
    fresh, heights, proposed = proposals.take(steps * chains)
    z = np.concatenate([last.z[-1], fresh])
    log_density = np.concatenate([last.log_density[-1], heights])
    weight = log_density - np.concatenate([mixture.logpdf(last.z[-1]), proposed])
    bids = (weight[chains:] + rng.standard_exponential(len(fresh))).reshape(steps, chains)
    held = np.arange(len(z)).reshape(steps + 1, chains)
    for step, bid in enumerate(bids):
        np.copyto(held[step + 1], held[step], where=bid <= weight[held[step]])
    return Trace(z[held[1:]], log_density[held[1:]])


def pcn(
    target: Target, mixture: Mixture, last: Trace, size: float, rng: np.random.Generator
) -> Trace:
    """Take one step near the current point, shaped by the mixture there. Nuisances stay fixed."""
    old, free = last.z[-1], target.free
    sizes = np.minimum(size * rng.lognormal(0, 0.7, (len(old), 1)), 1) * free
    z = np.where(free, mixture.pcn_proposal(old, sizes, rng), old)
    before, after = mixture.logpdf(np.concatenate([old, z])).reshape(2, -1)
    return accept(last, z, target.log_density(z), before - after, rng)


def nuisance_walk(target: Target, mixture: Mixture, last: Trace, rng: np.random.Generator) -> Trace:
    """Take a random-walk step in one nuisance column, of about its spread or else a long one."""
    z = last.z[-1].copy()
    column = rng.integers(len(target.nuisance), size=len(z))
    spread = np.linalg.norm(mixture.factors[-1], axis=1)[column]
    spread[rng.random(len(z)) < 0.25] = 2  # The spread may have shrunk to one step of the density.
    z[np.arange(len(z)), column] += spread * rng.standard_normal(len(z))
    return accept(last, z, target.log_density(z), np.zeros(len(z)), rng)


def leapfrog_steps(angle: float) -> int:
    """Return the number of gradients in a Hamiltonian step: enough for a quarter turn."""
    return min(math.ceil(math.pi / 2 / angle), MOST_LEAPFROG_STEPS)


def hamiltonian(
    target: Target, mixture: Mixture, last: Trace, angle: float, rng: np.random.Generator
) -> Trace:
    """Take one step of Hamiltonian Monte Carlo.

    Motion under the normal distribution that has the target's moments is an exact rotation, so
    only the target's departure from it is integrated, by one leapfrog step for each turn of about
    `angle`. Nuisances stay fixed.
    """
    assert target.gradient
    centre, factor = mixture.means[-1], mixture.factors[-1]
    position = (last.z[-1] - centre) @ mixture.inverses[-1].T
    momentum = rng.standard_normal(position.shape)
    angles = angle * rng.uniform(0.3, 1.4, (len(position), 1)) * target.free
    phase, half_turn = position + 1j * momentum, np.exp(-0.5j * angles)
    for _ in range(leapfrog_steps(angle)):
        phase *= half_turn
        force = target.gradient(centre + phase.real @ factor.T) @ factor + phase.real
        phase.imag += angles * np.where(abs(force) < 1e6, force, 0)  # Zero where it is undefined.
        phase *= half_turn
    z = np.where(target.free, centre + phase.real @ factor.T, last.z[-1])
    return accept(last, z, target.log_density(z), (momentum**2 - phase.imag**2).sum(1) / 2, rng)
