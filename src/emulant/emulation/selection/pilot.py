"""A pilot emulator that costs almost nothing, to tell which candidates are worth a fit.

It smooths the probe's cells with one fixed kernel, so there is no search for hyperparameters.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from emulant.arrays import Array, evenly
from emulant.emulation.predictive import IDENTITY, LatentNormal, Predictive
from emulant.emulation.transforms import Transform
from emulant.gp.held_out import normal_crps

MAX_RUNS = 200
NUGGETS = 10.0 ** np.arange(-7, 1)
NUGGET_CELLS = 16  # So many cells choose among those.
LEVELS = 8  # Quantiles are enough to compare the pilot's scores.


def smooth_kernel(inputs: Array) -> Array:
    """Return a Matérn 5/2 plus a linear covariance, for inputs in which a distance of 1 is long."""
    r = np.sqrt(5) * cdist(inputs, inputs)
    return np.asarray((1 + r + r * r / 3) * np.exp(-r) + 2 * inputs @ inputs.T)


@dataclass(frozen=True, eq=False)
class Pilot:
    """The `inputs` (runs, d) and `values` (runs, cells) of the `rows` of a probe."""

    inputs: Array
    values: Array
    rows: Array

    @classmethod
    def of(cls, inputs: Array, probe: Array) -> "Pilot":
        """Take some runs at distinct inputs, whatever their order. A gap gets its cell's median."""
        rows = evenly(np.unique(inputs, axis=0, return_index=True)[1], MAX_RUNS)
        if (gaps := np.isnan(probe)).any():
            probe = np.where(gaps, np.nanmedian(probe, axis=0), probe)
        return cls(inputs[rows], probe[rows], rows)

    def part(self, members: Array) -> "Pilot":
        """Return the pilot of the runs that a mask over the whole probe marks."""
        kept = members[self.rows]
        return Pilot(self.inputs[kept], self.values[kept], self.rows[kept])

    def loss(self, link: Transform = IDENTITY) -> float:
        """Return the held-out CRPS, summed over the runs, of smoothing on the link's scale."""
        if len(self.rows) < 2:
            return 0.0
        latent = link.forward(self.values)
        errors, variances = self.held_out(latent)
        sd = np.sqrt(variances * np.mean(errors**2 / variances, axis=0))
        if link == IDENTITY:
            return float(normal_crps(errors, sd).sum())
        predictive = Predictive([LatentNormal(latent - errors, sd, link)], np.ones((len(sd), 1)))
        with np.errstate(over="ignore"):
            return float(predictive.crps(self.values, LEVELS).sum())

    def held_out(self, values: Array) -> tuple[Array, Array]:
        """Return the leave-one-out errors and their relative variances, at the best nugget."""
        eigenvalues, vectors = self._spectrum
        rotated = vectors.T @ (values - values.mean(0))
        inverses = 1 / (eigenvalues + NUGGETS[:, None])[..., None]
        variances = 1 / (vectors**2 @ inverses)
        trials = vectors @ (inverses * evenly(rotated.T, NUGGET_CELLS).T) * variances
        best = np.abs(trials).sum((1, 2)).argmin()
        return vectors @ (inverses[best] * rotated) * variances[best], variances[best]

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        vague_mean = 10.0
        eigenvalues, vectors = np.linalg.eigh(smooth_kernel(self.inputs) + vague_mean)
        return eigenvalues.clip(0), vectors
