"""Filling the gaps of partly missing runs from the patterns that the runs share."""

from dataclasses import dataclass

import numpy as np

from emulant.arrays import Array

# The number of patterns in each sweep. Starting with all would learn the gaps as patterns.
SWEEPS = (1, 2, 3, 5, 8, 12, 16, 16)
MARGIN = 0.25


@dataclass(frozen=True, eq=False)
class Filler:
    """A ridge regression of each cell on a constant and k patterns, (runs, 1 + k)."""

    patterns: Array
    ridge: Array
    noise: float

    @classmethod
    def learn(cls, values: Array) -> "Filler":
        """Find the patterns in a sample of cells, by alternating least squares."""
        seen = np.isfinite(values)
        filled = np.where(seen, values, np.nanmean(values, axis=0))
        for count in np.minimum(SWEEPS, max(1, values.shape[1] // 2)):
            filler = cls.of(filled, count)
            mean, *rest = _regress(values, seen, filler.patterns, filler.ridge)
            loadings, ridge = np.array(rest), np.full(len(rest), filler.noise)
            scores = _regress((values - mean).T, seen.T, loadings.T, ridge).T
            filled = np.where(seen, values, mean + scores @ loadings)
        return cls.of(filled, count)

    @classmethod
    def of(cls, values: Array, count: int) -> "Filler":
        """Take up to `count` leading patterns from a sample of cells that has no gaps."""
        count = max(1, min(count, len(values) // 5))
        centred = values - values.mean(0)
        variances, vectors = np.linalg.eigh(centred @ centred.T / values.size)
        variances = variances.clip(0) + 1e-12 * variances[-1] + 1e-300
        noise = float(variances[:-count].sum())
        patterns = np.column_stack([np.ones(len(values)), vectors[:, -count:] * len(values) ** 0.5])
        return cls(patterns, np.r_[1e-12, noise / variances[-count:] + 1e-9], noise)

    def fill(self, values: Array) -> tuple[Array, Array]:
        """Return the values without gaps, and for each cell the variance that filling hides."""
        seen, hidden = np.isfinite(values), np.zeros(values.shape[1])
        gappy = ~seen.all(0)
        values, seen, counts = values.copy(), seen[:, gappy], seen[:, gappy].sum(0)
        spread = np.nanvar(values[:, gappy], axis=0, ddof=1)
        fitted = self.patterns @ _regress(values[:, gappy], seen, self.patterns, self.ridge)
        # A cell that few runs have can be fitted wildly. Stay near the values that it is seen with.
        low, high = np.nanmin(values[:, gappy], axis=0), np.nanmax(values[:, gappy], axis=0)
        fitted = fitted.clip(low - MARGIN * (high - low), high + MARGIN * (high - low))
        values[:, gappy] = np.where(seen, values[:, gappy], fitted)
        squares = ((values[:, gappy] - fitted) ** 2).sum(0)
        spare = (counts - len(self.ridge)).clip(0)
        residual = (squares + self.noise * (spare == 0)) / spare.clip(1)
        unsure = residual * (1 + len(self.ridge) / (spare + 1))
        hidden[gappy] = np.minimum(unsure, spread) * (1 - counts / len(values))
        return values, hidden


def _regress(values: Array, seen: Array, design: Array, ridge: Array) -> Array:
    """Regress each column of `values` on `design`, over the rows where it is seen."""
    k = design.shape[1]
    products = (design[:, :, None] * design[:, None, :]).reshape(len(design), k * k)
    normal = (seen.T.astype(float) @ products).reshape(-1, k, k) + np.diag(ridge)
    right = np.where(seen, values, 0).T @ design
    return np.asarray(np.linalg.solve(normal, right[..., None])[..., 0].T)
