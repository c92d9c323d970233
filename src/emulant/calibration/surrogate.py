"""All that the likelihood assumes of whatever stands in for the simulator."""

from collections.abc import Sequence
from typing import Protocol

from emulant.arrays import Array
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank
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
