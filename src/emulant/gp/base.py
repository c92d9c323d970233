"""What every process provides: all that emulators, calibration and sensitivity may assume."""

from collections.abc import Callable
from typing import Protocol

from emulant.arrays import Array
from emulant.gp.grids import GridVariance
from emulant.gp.hyperparameters import Hyperparameters

# From the gradients of some number in the mean (n, k) and the variance (n,), to that in the inputs.
Pullback = Callable[[Array, Array], Array]


class Process(Protocol):
    """A normal prediction of k columns at each point of the unit box, conditioned on runs.

    The columns share one variance at each input. Whoever holds the process knows each column's own
    scale. The *forced mean* is the response without the noise of a single run.
    """

    @property
    def inputs(self) -> Array:
        """The inputs of the runs, with shape (runs, d)."""

    @property
    def outputs(self) -> Array:
        """Their outputs, with shape (runs, k)."""

    @property
    def hyper(self) -> Hyperparameters:
        """The hyperparameters of its covariance, or of the main part of that."""

    @property
    def cost(self) -> float:
        """The work of one prediction, as the number of sites in an exact process that needs it."""

    def mean(self, inputs: Array) -> Array:
        """Return the predictive mean (n, k) at inputs (n, d). It costs less than `predict`."""

    def predict(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array]:
        """Return the mean (n, k) and the variance (n,)."""

    def covariance(self, inputs: Array, forced_mean: bool = False) -> Array:
        """Return the joint covariance of the predictions, with shape (n, n)."""

    def linearise(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array, Pullback]:
        """Return `predict`'s results, and a function from gradients in them to one in inputs."""

    def means_without(self, inputs: Array, runs: Array) -> Array:
        """Return the means (copies, n, k) at inputs (copies, n, d), each without one of n runs.

        A run's replicates are left out with it.
        """

    def scaled(self, factor: float, added: tuple[GridVariance, ...] = ()) -> "Process":
        """Return the process with its variance times `factor`, and then the `added` variances."""

    def approximation(self) -> "Process":
        """Return a cheaper process: nearly the same mean, and a variance that may be rough."""
