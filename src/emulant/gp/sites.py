"""Runs reduced to their sufficient statistics at each distinct input, or *site*.

Replicates enter a likelihood by their mean and their sum of squares, so they cost nothing more.
"""

from dataclasses import dataclass, replace

import numpy as np

from emulant.arrays import Array


@dataclass(frozen=True, eq=False)
class Sites:
    """The sufficient statistics of runs whose noise variances are known up to the nugget.

    Attributes
    ----------
    inputs : array (sites, d)
    means : array (sites, k)
        The runs' outputs, averaged with weights that are the inverse of their noise.
    noise : array (sites,)
        The noise variance of each mean, in units of the nugget.
    squares, degrees : arrays (sites, k) and (sites,)
        The weighted sum of squares about each mean, and its degrees of freedom.
    index : array (runs,)
        The site of each run. Sites are in the order in which they first appear.
    """

    inputs: Array
    means: Array
    noise: Array
    squares: Array
    degrees: Array
    index: Array

    @classmethod
    def of(cls, inputs: Array, outputs: Array, noise: Array | None = None) -> "Sites":
        """Reduce runs, whose `noise` (runs,) is in units of the nugget, and by default one."""
        noise = np.ones(len(inputs)) if noise is None else noise
        first, index = distinct(inputs)
        if len(first) == len(inputs):
            return replace(cls.separate(inputs, outputs), noise=noise)

        def weighted_sums(values: Array) -> Array:
            sums = np.zeros((len(first), values.shape[1]))
            np.add.at(sums, index, values / noise[:, None])
            return sums

        precision = np.bincount(index, 1 / noise)
        means = weighted_sums(outputs) / precision[:, None]
        squares = weighted_sums((outputs - means[index]) ** 2)
        return cls(inputs[first], means, 1 / precision, squares, np.bincount(index) - 1.0, index)

    @classmethod
    def separate(cls, inputs: Array, outputs: Array) -> "Sites":
        """Take each run as a site of its own, whatever its inputs."""
        ones = np.ones(len(inputs))
        return cls(inputs, outputs, ones, np.zeros(outputs.shape), 0 * ones, np.arange(len(inputs)))

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def replicated(self) -> bool:
        """Whether there are enough replicates to measure the noise: one for every other site."""
        return bool(self.degrees.sum() >= len(self) / 2)

    def take(self, rows: Array) -> "Sites":
        """Return some of the sites, each as one run."""
        parts = self.inputs, self.means, self.noise, self.squares, self.degrees
        inputs, means, noise, squares, degrees = (part[rows] for part in parts)
        return Sites(inputs, means, noise, squares, degrees, np.arange(len(rows)))

    def knowing(self, variances: Array, degrees: float) -> "Sites":
        """Add the evidence of `degrees` more replicates at each site, whose spread in each column
        is exactly `variances` (k,). That is how stated errors enter the likelihood."""
        squares = self.squares + degrees * variances
        return replace(self, squares=squares, degrees=self.degrees + degrees)


def distinct(inputs: Array) -> tuple[Array, Array]:
    """Return the first run at each distinct input, in order, and each run's place among those."""
    order = np.lexsort(inputs.T)
    starts = np.ones(len(order), bool)
    starts[1:] = np.diff(inputs[order], axis=0).any(1)
    leader = np.empty_like(order)
    leader[order] = order[starts][starts.cumsum() - 1]
    first = np.flatnonzero(leader == np.arange(len(order)))
    return first, np.searchsorted(first, leader)
