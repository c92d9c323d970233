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
        order = np.argsort(self.values)
        values, units, position = (
            self.values[order],
            np.eye(len(order))[order],
            inputs @ self.direction,
        )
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
        for part, share, multiple in zip(
            self.parts, shares.T, self._products.T @ shares.T, strict=True
        ):
            forced = part.covariance(others, forced_mean=True)
            joint += forced * np.outer(multiple, multiple)
            if not forced_mean:
                joint += np.diag(share * (part.predict(others)[1] - forced.diagonal()).clip(0))
        return sum((each.covariance(inputs) for each in self.grid_variances), joint)

    def linearise(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array, Pullback]:
        others = self.resolutions.without(inputs)
        shares, slopes = self.resolutions.shares(inputs)
        multiples, rises = shares @ self._products, slopes @ self._products
        noisy, noisy_slopes = shares * (not forced_mean), slopes * (not forced_mean)
        # Part j adds c² × its forced variance, and its share of its noise. That is (c² - share) ×
        # the forced variance + share × the whole one, so each part is linearised both ways.
        both = (True, forced_mean)
        terms = [
            {forced: part.linearise(others, forced) for forced in set(both)} for part in self.parts
        ]
        means = np.array([term[True][0] for term in terms]) + self.offsets[:, None]
        forced, whole = (np.column_stack([term[key][1] for term in terms]) for key in both)
        weights = multiples**2 - noisy
        mean = np.einsum("nj,jnk->nk", multiples, means)
        variance = np.sum(weights * forced + noisy * whole, axis=1)

        def pullback(d_mean: Array, d_variance: Array) -> Array:
            d_inputs = np.zeros(inputs.shape)
            for j, term in enumerate(terms):
                d_inputs += term[True][2](d_mean * multiples[:, [j]], d_variance * weights[:, j])
                d_inputs += term[forced_mean][2](0 * d_mean, d_variance * noisy[:, j])
            growth = 2 * multiples * rises * forced + noisy_slopes * (whole - forced)
            d_position = np.einsum("nj,jnk,nk->n", rises, means, d_mean) + d_variance * growth.sum(
                1
            )
            d_inputs = self.resolutions.without(d_inputs)
            d_inputs += np.outer(d_position, self.resolutions.direction)
            return sum(
                (each.pullback(inputs, d_variance) for each in self.grid_variances), d_inputs
            )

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
