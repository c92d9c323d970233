"""A process whose variance is larger where its held-out errors were, as near a kink or a step."""

from dataclasses import dataclass

import numpy as np

from emulant.arrays import Array
from emulant.gp.base import Pullback
from emulant.gp.smoother import Smoother
from emulant.gp.wrapped import Wrapped


@dataclass(frozen=True, eq=False)
class LocalVariance(Wrapped):
    """A `Process` with the mean and the correlations of `process`, and its variance × `factor`."""

    factor: Smoother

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
