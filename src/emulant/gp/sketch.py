"""A cheap stand-in for a process with many runs, whose variance costs their number squared."""

import numpy as np

from emulant.arrays import Array
from emulant.gp.process import GaussianProcess

RUNS, PROBES = 192, 256


class Sketch(GaussianProcess):
    """A process with the exact mean, and the variance of a few of its runs scaled down to match."""

    def __init__(self, whole: GaussianProcess) -> None:
        rng, order = np.random.default_rng(0), np.lexsort(whole.inputs.T)
        self._whole, self._rows = whole, rng.permutation(order)[:RUNS]
        few = whole.inputs[self._rows], whole.outputs[self._rows]
        self._few = GaussianProcess(whole.hyper, *few, whole.scale)
        probes = rng.permuted(whole.inputs[order], axis=0)[:PROBES]
        exact, rough = (each.predict(probes, True)[1] + 1e-300 for each in (whole, self._few))
        self._share = float(np.median(exact / rough))
        scale = self._share * whole.scale
        super().__init__(whole.hyper, whole.inputs, whole.outputs, scale, whole.levels)

    @property
    def alpha(self) -> Array:
        return self._whole.alpha

    @property
    def _nugget(self) -> float:
        return self.hyper.nugget / self._share

    def _whiten(self, cross: Array) -> Array:
        return self._few._whiten(cross.take(self._rows, axis=1))

    def _unwhiten(self, white: Array) -> Array:
        solved = np.zeros((len(white), len(self.inputs)))
        solved[:, self._rows] = self._few._unwhiten(white)
        return solved
