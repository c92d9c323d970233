"""A simulator that was run at several resolutions: Kennedy and O'Hagan's autoregressive model.

Each resolution is a multiple of the one before it, plus an independent difference:

    f_l(u) = ρ_l f_{l-1}(u) + δ_l(u),        f_0 = δ_0.

So f_l = Σ_j c_lj δ_j, where c_lj is the product of ρ_{j+1} to ρ_l.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from emulant.arrays import Array
from emulant.gp.base import Process, Pullback
from emulant.gp.grids import GridVariance
from emulant.gp.hyperparameters import Hyperparameters


@dataclass(frozen=True, eq=False)
class Resolutions:
    """The parameter that sets the resolution. An input's *position* is `inputs @ direction`.

    The resolutions have the positions `values`, from the one with the most runs to that with the
    fewest. For a category, `direction` numbers the columns of its levels.
    """

    direction: Array
    values: Array

    def without(self, inputs: Array) -> Array:
        """Return the inputs with this parameter set to zero."""
        return np.asarray(inputs * (self.direction == 0))

    def index(self, inputs: Array) -> Array:
        """Return the resolution of each run."""
        return np.asarray(np.abs((inputs @ self.direction)[..., None] - self.values).argmin(-1))

    def shares(self, inputs: Array) -> tuple[Array, Array]:
        """Return the weights (n, resolutions) that interpolate linearly, and their slopes."""
        order, position = np.argsort(self.values), inputs @ self.direction
        values, units = self.values[order], np.eye(len(order))[order]
        gap = (np.searchsorted(values, position) - 1).clip(0, len(values) - 2)
        width, step = np.diff(values)[gap, None], units[gap + 1] - units[gap]
        along = (position - values[gap])[:, None] / width
        inside = along.clip(0, 1)
        return units[gap] + inside * step, (along == inside) * step / width


@dataclass(frozen=True, eq=False)
class MultiResolution:
    """A `Process` whose `parts` are the δ_j, less their `offsets` (resolutions, k).

    Each part holds the runs of its own resolution, in order. `ratios` are the ρ_l, from l = 1. A
    new run has the noise of its own resolution only.
    """

    inputs: Array
    outputs: Array
    resolutions: Resolutions
    parts: tuple[Process, ...]
    offsets: Array
    ratios: Array
    grid_variances: tuple[GridVariance, ...] = ()

    @property
    def hyper(self) -> Hyperparameters:
        return self.parts[0].hyper

    @property
    def cost(self) -> float:
        return sum(part.cost for part in self.parts)

    def mean(self, inputs: Array) -> Array:
        others = self.resolutions.without(inputs)
        return self._combined(inputs, [part.mean(others) for part in self.parts])

    def means_without(self, inputs: Array, runs: Array) -> Array:
        flat, index = inputs.reshape(-1, inputs.shape[-1]), self.resolutions.index(self.inputs)
        others, means = self.resolutions.without(inputs), []
        for j, part in enumerate(self.parts):
            mean = part.mean(others.reshape(flat.shape)).reshape(*inputs.shape[:2], -1)
            if (own := index[runs] == j).any():
                rows = np.cumsum(index == j)[runs[own]] - 1
                mean[:, own] = part.means_without(others[:, own], rows)
            means.append(mean.reshape(len(flat), -1))
        return self._combined(flat, means).reshape(*inputs.shape[:2], -1)

    def predict(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array]:
        return self.linearise(inputs, forced_mean)[:2]

    def covariance(self, inputs: Array, forced_mean: bool = False) -> Array:
        others, shares = self.resolutions.without(inputs), self.resolutions.shares(inputs)[0]
        joint = np.zeros((len(inputs), len(inputs)))
        multiples = shares @ self._products
        for part, share, multiple in zip(self.parts, shares.T, multiples.T, strict=True):
            forced = part.covariance(others, forced_mean=True)
            joint += forced * np.outer(multiple, multiple)
            if not forced_mean:
                joint += np.diag(share * (part.predict(others)[1] - forced.diagonal()).clip(0))
        return sum((each.covariance(inputs) for each in self.grid_variances), joint)

    def linearise(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array, Pullback]:
        others = self.resolutions.without(inputs)
        shares, share_slopes = self.resolutions.shares(inputs)
        multiples, multiple_slopes = shares @ self._products, share_slopes @ self._products

        # Part j adds c² × its forced variance, and its share of its noise. The noise is the
        # difference from a second prediction, which is made only where it has a share.
        forced = [part.linearise(others, forced_mean=True) for part in self.parts]
        noisy = np.flatnonzero(shares.any(0) & (not forced_mean)).tolist()
        whole = {j: self.parts[j].linearise(others) for j in noisy}
        means = np.array([each[0] for each in forced]) + self.offsets[:, None]
        signals = np.column_stack([each[1] for each in forced])
        noises = np.column_stack([whole.get(j, each)[1] for j, each in enumerate(forced)]) - signals
        mean = np.einsum("nj,jnk->nk", multiples, means)
        variance = np.sum(multiples**2 * signals + shares * noises, axis=1)

        def pullback(d_mean: Array, d_variance: Array) -> Array:
            d_others = np.zeros(inputs.shape)
            for j, multiple in enumerate(multiples.T):
                weight = multiple**2 - shares[:, j] * (j in whole)
                d_others += forced[j][2](d_mean * multiple[:, None], d_variance * weight)
            for j in whole:
                d_others += whole[j][2](0 * d_mean, d_variance * shares[:, j])
            growth = 2 * multiples * multiple_slopes * signals + share_slopes * noises
            d_position = np.einsum("nj,jnk,nk->n", multiple_slopes, means, d_mean)
            d_position += d_variance * growth.sum(1)
            d_inputs = self.resolutions.without(d_others)
            d_inputs += np.outer(d_position, self.resolutions.direction)
            grids = (each.pullback(inputs, d_variance) for each in self.grid_variances)
            return sum(grids, d_inputs)

        return mean, sum((each.at(inputs) for each in self.grid_variances), variance), pullback

    def scaled(self, factor: float, added: tuple[GridVariance, ...] = ()) -> Process:
        parts = tuple(part.scaled(factor) for part in self.parts)
        return replace(self, parts=parts, grid_variances=added)

    def approximation(self) -> Process:
        return replace(self, parts=(self.parts[0].approximation(), *self.parts[1:]))

    def _combined(self, inputs: Array, means: list[Array]) -> Array:
        multiples = self.resolutions.shares(inputs)[0] @ self._products
        return np.asarray(np.einsum("nj,jnk->nk", multiples, means + self.offsets[:, None]))

    @cached_property
    def _products(self) -> Array:
        """The lower triangular matrix c."""
        products = np.eye(len(self.parts))
        for level, ratio in enumerate(self.ratios, 1):
            products[level] += ratio * products[level - 1]
        return products
