"""A process whose variance is larger where its held-out errors were, as near a kink or a step."""

from dataclasses import dataclass, replace

import numpy as np

from emulant.arrays import Array
from emulant.gp.base import Process, Pullback
from emulant.gp.grids import GridVariance
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.smoother import Smoother


@dataclass(frozen=True, eq=False)
class LocalVariance:
    """A `Process` with the mean and the correlations of `process`, and its variance × `factor`."""

    process: Process
    factor: Smoother

    @property
    def inputs(self) -> Array:
        return self.process.inputs

    @property
    def outputs(self) -> Array:
        return self.process.outputs

    @property
    def hyper(self) -> Hyperparameters:
        return self.process.hyper

    def mean(self, inputs: Array) -> Array:
        return self.process.mean(inputs)

    def means_without(self, inputs: Array, runs: Array) -> Array:
        return self.process.means_without(inputs, runs)

    def predict(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array]:
        mean, variance = self.process.predict(inputs, forced_mean)
        return mean, variance * self.factor.at(inputs)

    def covariance(self, inputs: Array, forced_mean: bool = False) -> Array:
        root = np.sqrt(self.factor.at(inputs))
        return np.asarray(self.process.covariance(inputs, forced_mean) * np.outer(root, root))

    def linearise(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array, Pullback]:
        mean, variance, inner = self.process.linearise(inputs, forced_mean)
        factor, gradient = self.factor.linearise(inputs)

        def pullback(d_mean: Array, d_variance: Array) -> Array:
            d_inputs = inner(d_mean, d_variance * factor)
            return np.asarray(d_inputs + (d_variance * variance)[:, None] * gradient)

        return mean, variance * factor, pullback

    def scaled(self, factor: float, added: tuple[GridVariance, ...] = ()) -> Process:
        return replace(self, process=self.process.scaled(factor, added))

    def approximation(self) -> Process:
        return replace(self, process=self.process.approximation())
