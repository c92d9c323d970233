"""The one model behind every emulator, on plain arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from emulant import parallel
from emulant.arrays import Array, Seed
from emulant.covariance.base import Covariance
from emulant.covariance.simple import Dense, LowRank
from emulant.emulation.space import Space
from emulant.gp.base import Process, Pullback
from emulant.gp.smoother import Smoother

MANY_RUNS = 700  # From here on, the variances take most of the time of a prediction.
# With fewer pairs of a point and a site, Python's own work outweighs NumPy's, and threads queue.
SHARED_PAIRS = 20_000

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Block:
    """One process over the parameters, and the covariance T over cells that its variance scales.

    With no `covariance`, T = LᵀL for the block's own rows L of the model's loadings.
    """

    process: Process
    covariance: Covariance | None = None


@dataclass(frozen=True, eq=False)
class BlockModel:
    """A normal distribution over cells at each input θ:

        output(θ) = mean + w(θ) @ loadings        covariance(θ) = Σ_b v_b(θ) T_b + remainder

    The weights w are the blocks' predictions side by side, times `mixing`. `mean` has shape
    (cells,) and `loadings` (rank, cells); both are zero in cells that have no values. Inputs are
    arrays (n, p) in the parameters' own units. A forced mean has neither the nuggets, which are
    part of v, nor the remainder. Any `remainder_scale` multiplies the remainder in predictions
    and draws.
    """

    space: Space
    mean: Array
    loadings: Array
    mixing: Array
    blocks: tuple[Block, ...]
    remainder: LowRank
    remainder_scale: Smoother | None = None

    @cached_property
    def covariances(self) -> tuple[Covariance, ...]:
        """T_b for each block."""
        rows = self.by_block(self.loadings)
        return tuple(b.covariance or LowRank(r) for b, r in zip(self.blocks, rows, strict=True))

    @property
    def by_cell(self) -> tuple[Array, Array, Array]:
        """What `expand` needs of each cell: the mean, the loadings and the diagonals."""
        return self.mean, self.loadings, self.diagonals

    def by_block(self, rows: Array) -> list[Array]:
        """Share an array with a row for each weight among the blocks."""
        return np.split(rows, self._ends)[:-1]

    @property
    def spanned(self) -> bool:
        """Whether the errors lie in the span of the loadings: T_b = LᵀL for every block."""
        return all(block.covariance is None for block in self.blocks)

    @property
    def run_weights(self) -> Array:
        """The weights (runs, rank) of the runs that the model was fitted to."""
        outputs = [block.process.outputs for block in self.blocks]
        return self._mix(outputs, len(outputs[0]) if outputs else 0)

    def weights_without(self, inputs: Array, runs: Array) -> Array:
        """Return w (copies, n, rank) at inputs (copies, n, p), each without one of n `runs`."""
        unit = self.space.scale(inputs.reshape(-1, inputs.shape[-1])).reshape(*inputs.shape[:2], -1)
        return self.unit_weights_without(unit, runs)

    def unit_weights_without(self, unit: Array, runs: Array) -> Array:
        """`weights_without`, for inputs that are scaled to the unit box."""
        means = parallel.shared(lambda block: block.process.means_without(unit, runs), self.blocks)
        return np.asarray(np.concatenate([unit[..., :0], *means], axis=-1) @ self.mixing)

    def input_covariances(self, inputs: Array, forced_mean: bool = False) -> list[Array]:
        """Return each block's covariance (n, n) between the inputs. Its diagonal is v_b."""
        unit = self.space.scale(inputs)
        return [block.process.covariance(unit, forced_mean) for block in self.blocks]

    def by_weight(self, variances: Array) -> Array:
        """Repeat each block's variance (n, blocks) for each of its weights."""
        return np.repeat(variances, np.diff(self._ends, prepend=0), axis=1)

    @cached_property
    def approximation(self) -> "BlockModel":
        """A cheaper model, with variances from a subset of the runs. Itself if they are few."""
        if all(len(block.process.inputs) < MANY_RUNS for block in self.blocks):
            return self
        blocks = parallel.shared(
            lambda block: replace(block, process=block.process.approximation()), self.blocks
        )
        return replace(self, blocks=tuple(blocks))

    def weights(self, inputs: Array) -> Array:
        """Return w, with shape (n, rank). It costs much less than `evaluate`."""
        unit = self.space.scale(inputs)
        return self._mix([block.process.mean(unit) for block in self.blocks], len(unit))

    def evaluate(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array]:
        """Return w (n, rank) and v (n, blocks)."""
        unit = self.space.scale(inputs)
        parts = self._each(lambda b: self.blocks[b].process.predict(unit, forced_mean), len(unit))
        variances = np.array([part[1] for part in parts]).reshape(-1, len(unit)).T
        return self._mix([part[0] for part in parts], len(unit)), variances

    def in_batches(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array]:
        """`evaluate` for many inputs, in batches that stay in the cache."""
        batches = np.array_split(inputs, 1 + len(inputs) // 256)
        runs = max((len(block.process.inputs) for block in self.blocks), default=0)
        with parallel.threads_for(runs):
            weights, variances = zip(*(self.evaluate(b, forced_mean) for b in batches), strict=True)
        return np.vstack(weights), np.vstack(variances)

    def linearise(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array, Pullback]:
        """Return w, v, and a function from gradients in them to the gradient (n, p) in θ."""
        unit = self.space.scale(inputs)
        parts = self._each(lambda b: self.blocks[b].process.linearise(unit, forced_mean), len(unit))

        def pullback(d_weights: Array, d_variances: Array) -> Array:
            d_means = np.split(d_weights @ self.mixing.T, self._ends, axis=1)
            d_units = self._each(lambda b: parts[b][2](d_means[b], d_variances[:, b]), len(unit))
            return self.space.scale_pullback(sum(d_units, 0 * unit), inputs)

        variances = np.array([part[1] for part in parts]).reshape(-1, len(unit)).T
        return self._mix([part[0] for part in parts], len(unit)), variances, pullback

    def predict(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of each cell, both (n, cells)."""
        weights, variances = self.with_remainder(inputs, self.in_batches(inputs, forced_mean))
        with parallel.one_thread(len(inputs) * len(self.mean) < parallel.THREADED_VALUES):
            return self.expand(weights, variances, forced_mean)

    def with_remainder(self, inputs: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        """Take w and v at the inputs, and add the remainder's factor to v as its last column."""
        return state[0], np.column_stack([state[1], self._remainder_factors(inputs)])

    def expand(
        self, weights: Array, variances: Array, forced_mean: bool = False
    ) -> tuple[Array, Array]:
        """Turn w and v into the mean and the standard deviation of each cell."""
        diagonals = self.diagonals[:-1] if forced_mean else self.diagonals
        return expand(weights, variances, self.mean, self.loadings, diagonals)

    def draw(
        self,
        inputs: Array,
        count: int,
        rng: np.random.Generator,
        forced_mean: bool = False,
        shared: Seed = None,
    ) -> Array:
        """Return draws (count, n, cells) that are joint over the inputs and the cells.

        Models with the same blocks draw the same weights, given the same `shared` seed.
        """
        of_blocks = rng if shared is None else np.random.default_rng(shared)
        shape = (count, len(inputs), len(self.mean))
        draws: Array = np.zeros(shape) + self.mean + self.weights(inputs) @ self.loadings
        between = self.input_covariances(inputs, forced_mean)
        for over_inputs, covariance in zip(between, self.covariances, strict=True):
            root = Dense(over_inputs).root
            white = covariance.draw(count * len(root), of_blocks)
            draws += root.T @ white.reshape(count, len(root), len(self.mean))
        if not forced_mean:
            remainder = self.remainder.draw(count * len(inputs), rng).reshape(shape)
            draws += remainder * np.sqrt(self._remainder_factors(inputs))[:, None]
        return draws

    def _each(self, function: Callable[[int], T], points: int) -> list[T]:
        """Call a function with the index of each block, on several threads if the work is large."""
        indices = range(len(self.blocks))
        sites = max((block.process.cost for block in self.blocks), default=0)
        if points * sites < SHARED_PAIRS:
            return list(map(function, indices))
        return parallel.shared(function, indices)

    def _remainder_factors(self, inputs: Array) -> Array:
        if self.remainder_scale is None:
            return np.ones(len(inputs))
        return self.remainder_scale.at(self.space.scale(inputs))

    def _mix(self, means: list[Array], count: int) -> Array:
        return np.asarray(np.hstack([np.empty((count, 0)), *means]) @ self.mixing)

    @cached_property
    def _ends(self) -> Array:
        return np.cumsum([block.process.outputs.shape[1] for block in self.blocks], dtype=int)

    @cached_property
    def diagonals(self) -> Array:
        """The diagonal of each T_b and then of the remainder, with shape (blocks + 1, cells)."""
        return np.array([term.diagonal() for term in (*self.covariances, self.remainder)])


def expand(weights: Array, variances: Array, *by_cell: Array) -> tuple[Array, Array]:
    """`BlockModel.expand` for any cells, given their mean, loadings and diagonals."""
    mean, loadings, diagonals = by_cell
    ones = np.ones(len(weights))
    if len(weights) > 4 * len(loadings):  # Copying the loadings then costs less than a second pass.
        result = np.column_stack([weights, ones]) @ np.vstack([loadings, mean])
    else:
        result = weights @ loadings + mean
    variance = np.column_stack([variances, ones])[:, : len(diagonals)] @ diagonals
    return result, np.sqrt(variance, out=variance)
