"""A source for an output whose runs fall into regimes, such as a collapse and a recovery.

The likelihood is then the sum over regimes of their probabilities times their likelihoods. The
regimes' weights and variances stand side by side, so that one solver serves them all: a regime's
likelihood is that solver's, with the other regimes' weights and variances set to zero.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from emulant.arrays import Array
from emulant.calibration.sources import Source, side_by_side
from emulant.covariance.base import Covariance
from emulant.gp.base import Pullback


@dataclass(frozen=True, eq=False, kw_only=True)
class RegimeSource(Source):
    """A source for each regime. Each adds a first weight of one, whose loading is its mean.

    The regime at index `closest` fits the observations best. Its remainder serves for all.
    """

    sources: tuple[Source, ...]
    closest: int

    @classmethod
    def of(cls, pooled: Source, sources: list[Source], closest: int) -> Self:
        given = {item.name: getattr(pooled, item.name) for item in fields(Source)}
        return cls(**given, sources=tuple(sources), closest=closest)

    def log_probabilities(self, values: Array) -> Array:
        """Return the log probability (n, regimes) of each regime."""
        return np.asarray(
            np.log(np.maximum(self.output.probabilities(self._inputs(values)), 1e-300))
        )

    @cached_property
    def masks(self) -> tuple[Array, Array]:
        """Which weights (regimes, rank) and which variances (regimes, blocks) are each regime's."""
        each = np.eye(len(self.sources))
        ranks = [1 + len(source.loadings) for source in self.sources]
        blocks = [len(source.blocks) for source in self.sources]
        return each.repeat(ranks, axis=1), each.repeat(blocks, axis=1)

    def evaluate(self, values: Array) -> tuple[Array, Array]:
        weights, variances = zip(*(source.evaluate(values) for source in self.sources), strict=True)
        one = np.ones((len(values), 1))
        return np.hstack([part for own in weights for part in (one, own)]), np.hstack(variances)

    def linearise(self, values: Array) -> tuple[Array, Array, Pullback]:
        parts, one = [], (np.ones((len(values), 1)), values[:, :0], lambda *_: np.zeros(1))
        for source in self.sources:
            parts += [one, source.linearise(values)]
        return side_by_side(parts)

    def near(self, values: Array) -> Self:
        return replace(self, sources=tuple(source.near(values) for source in self.sources))

    def truncation(self, values: Array) -> float:
        return self.leading.truncation(values)

    def with_inflation(self, inflation: float, crowding: float = 1.0) -> Self:
        sources = tuple(source.with_inflation(inflation, crowding) for source in self.sources)
        return replace(self, inflation=inflation, crowding=crowding, sources=sources)

    def approximation(self) -> Self:
        return replace(self, sources=tuple(source.approximation() for source in self.sources))

    @property
    def regimes(self) -> tuple[Source, ...]:
        return self.sources

    @property
    def leading(self) -> Source:
        return self.sources[self.closest]

    @property
    def leading_blocks(self) -> Array:
        return np.flatnonzero(self.masks[1][self.closest])

    @property
    def is_truncated(self) -> bool:
        return any(source.is_truncated for source in self.sources)

    @property
    def key(self) -> object:
        return self

    @property
    def mean(self) -> Array:
        return self.leading.mean

    @cached_property
    def loadings(self) -> Array:
        return np.vstack([np.vstack([s.mean - self.mean, s.loadings]) for s in self.sources])

    @property
    def error_weights(self) -> Array:
        own = np.flatnonzero(self.masks[0][self.closest])[1:]
        return np.asarray(self.leading.error_weights @ np.eye(len(self.loadings))[own])

    @cached_property
    def blocks(self) -> list[list[Covariance]]:
        return [block for source in self.sources for block in source.blocks]

    @property
    def remainder(self) -> list[Covariance]:
        return self.leading.remainder

    @property
    def typical(self) -> Array:
        typical = np.hstack([source.typical for source in self.sources])
        return np.asarray(typical * self.masks[1][self.closest])

    @property
    def variance_floor(self) -> Array:
        return np.hstack([source.variance_floor for source in self.sources])

    @property
    def added_variances(self) -> Array:
        return np.hstack([source.added_variances for source in self.sources])

    @property
    def within_loadings(self) -> bool:
        return all(source.within_loadings for source in self.sources)

    @property
    def has_components(self) -> bool:
        return False
