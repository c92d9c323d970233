"""The subset approximation to a process with many runs, whose variance costs their number squared.

Samplers use it to propose, and correct by the exact process.
"""

from dataclasses import fields, replace

import numpy as np

from emulant.arrays import Array
from emulant.gp.distances import lift_left
from emulant.gp.process import GaussianProcess

RUNS = 192  # The variance from this many sites costs about as much as the exact mean.
PROBES = 256
ROUNDING = 0.05  # The most that single precision may move the mean, in predictive sds.


class SubsetApproximation(GaussianProcess):
    """A process with the exact mean, and the variance of a few of its sites scaled down to match.

    The scaling is the median ratio of the two variances, at points between the sites.
    """

    def __init__(self, whole: GaussianProcess) -> None:
        sites, rng = whole.sites, np.random.default_rng(0)
        order = np.lexsort(sites.inputs.T)
        self._whole, self._rows = whole, rng.permutation(order)[:RUNS]
        few = sites.take(self._rows)
        self._few = replace(whole, inputs=few.inputs, outputs=few.means, run_noise=few.noise)
        probes = rng.permuted(sites.inputs[order], axis=0)[:PROBES]
        mean, exact = whole.predict(probes, True)
        subset = self._few.predict(probes, True)[1]
        own = {each.name: getattr(whole, each.name) for each in fields(whole)}
        own["signal_scale"] *= float(np.median((exact + 1e-300) / (subset + 1e-300)))
        super().__init__(**own)

        self._precision: type[np.floating] = np.float32  # It halves the kernel's cost.
        rounding = (self.mean(probes) - mean) ** 2 / whole.in_units(exact)
        if not rounding.max() < ROUNDING**2:
            self._precision = np.float64

    def approximation(self) -> "SubsetApproximation":
        return self

    @property
    def alpha(self) -> Array:
        return self._whole.alpha

    def _squared(self, points: Array) -> Array:
        return np.asarray(np.matmul(lift_left(points), self._lifted, dtype=self._precision))

    def _whiten(self, cross: Array) -> Array:
        return self._few._whiten(cross.take(self._rows, axis=1))

    def _unwhiten(self, white: Array) -> Array:
        solved = np.zeros((len(white), len(self.sites)))
        solved[:, self._rows] = self._few._unwhiten(white)
        return solved
