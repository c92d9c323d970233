"""The base of processes that adjust another one's predictions."""

from dataclasses import dataclass, replace

from emulant.arrays import Array
from emulant.gp.base import Process, Pullback
from emulant.gp.grids import GridVariance
from emulant.gp.hyperparameters import Hyperparameters


@dataclass(frozen=True, eq=False)
class Wrapped:
    """A `Process` that leaves everything to `process`. A subclass overrides what it changes."""

    process: Process

    @property
    def inputs(self) -> Array:
        return self.process.inputs

    @property
    def outputs(self) -> Array:
        return self.process.outputs

    @property
    def hyper(self) -> Hyperparameters:
        return self.process.hyper

    @property
    def cost(self) -> float:
        return self.process.cost

    def mean(self, inputs: Array) -> Array:
        return self.process.mean(inputs)

    def means_without(self, inputs: Array, runs: Array) -> Array:
        return self.process.means_without(inputs, runs)

    def predict(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array]:
        return self.process.predict(inputs, forced_mean)

    def covariance(self, inputs: Array, forced_mean: bool = False) -> Array:
        return self.process.covariance(inputs, forced_mean)

    def linearise(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array, Pullback]:
        return self.process.linearise(inputs, forced_mean)

    def scaled(self, factor: float, added: tuple[GridVariance, ...] = ()) -> Process:
        return replace(self, process=self.process.scaled(factor, added))

    def approximation(self) -> Process:
        return replace(self, process=self.process.approximation())
