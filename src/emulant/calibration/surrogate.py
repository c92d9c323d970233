"""All that the likelihood assumes of whatever stands in for the simulator."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from emulant.arrays import Array
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank
from emulant.emulation.blocks import BlockModel
from emulant.gp.base import Pullback


class Surrogate(Protocol):
    """A normal distribution over the cells of one output, at each input θ:

        mean(θ) = mean + w(θ) @ loadings        covariance(θ) = Σ_b v_b(θ) T_b + remainder

    A fitted emulator's `BlockModel` is one, and so is a `Simulator`'s model, which may have no
    covariance at all. The adjustments also need held-out runs, and skip a surrogate without them.
    """

    @property
    def mean(self) -> Array:
        """The constant part, with shape (cells,)."""

    @property
    def loadings(self) -> Array:
        """The pattern of each weight, with shape (rank, cells)."""

    @property
    def covariances(self) -> Sequence[Covariance]:
        """The covariance T_b of each block."""

    @property
    def remainder(self) -> LowRank:
        """The covariance of the error that does not depend on θ."""

    def evaluate(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array]:
        """Return the weights w (n, rank) and the variances v (n, blocks) at inputs (n, p)."""

    def linearise(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array, Pullback]:
        """Return w, v, and a function from gradients in them to the gradient (n, p) in θ."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SimulatorModel(BlockModel):
    """The surrogate that is the simulator itself, or the user's own emulator.

    `function` maps inputs (n, p) to the cells (n, cells) and to their variances. Each row of
    `profiles` (blocks, cells) is the diagonal of a block, which takes the variances' share of it.
    The likelihood and predictions use the cells themselves. Only other analyses use the weights,
    which are exact if the loadings span every cell.
    """

    function: Callable[[Array], tuple[Array, Array]]
    profiles: Array

    def cells(self, inputs: Array) -> tuple[Array, Array]:
        """Return the cells (n, cells) and each block's variance (n, blocks)."""
        cells, variances = self.function(inputs)
        shares = np.nan_to_num(variances) @ (self.profiles > 0).T / self.profiles.sum(1)
        return cells, shares

    @cached_property
    def covariances(self) -> tuple[Covariance, ...]:
        return tuple(LowRank(self.loadings[:0], profile) for profile in self.profiles)

    @property
    def spanned(self) -> bool:
        return not len(self.profiles)

    def weights(self, inputs: Array) -> Array:
        return self.evaluate(inputs)[0]

    def evaluate(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array]:
        cells, variances = self.cells(inputs)
        return (cells - self.mean) @ self.loadings.T, variances

    def input_covariances(self, inputs: Array, forced_mean: bool = False) -> list[Array]:
        return [np.diag(variances) for variances in self.cells(inputs)[1].T]

    def predict(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array]:
        cells, variances = self.function(inputs)
        return cells.copy(), np.sqrt(variances)
