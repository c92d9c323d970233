"""A mixture of normals over parameters' scores: a smooth density that draws can be fitted by."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from emulant.arrays import Array
from emulant.priors.distributions import Prior
from emulant.priors.multivariate import Multivariate, MultivariateNormal
from emulant.priors.scores import Scores

NODES = np.linspace(-7, 7, 281)  # In each component's sd. Quantiles are interpolated between them.


@dataclass(frozen=True, eq=False)
class ScoreMixture(Multivariate):
    """Normal `components` with these `weights`, over the scores of the `references`.

    It has the support of those priors, so no probability leaks past a bound. It prints as `label`.
    """

    references: Sequence[Prior]
    weights: Array
    components: Sequence[MultivariateNormal]
    label: str

    @cached_property
    def scores(self) -> Scores:
        return Scores(self.references)

    @cached_property
    def marginals(self) -> tuple[Prior, ...]:
        def alone(i: int) -> ScoreMixture:
            parts = [
                MultivariateNormal(c.mean[[i]], [[c.covariance[i, i]]]) for c in self.components
            ]
            return ScoreMixture([self.references[i]], self.weights, parts, self.label)

        return tuple(_Marginal(alone(i)) for i in range(len(self.references)))

    def logpdf(self, x: Array) -> Array:
        with np.errstate(all="ignore"):
            z = self.scores.of(x)
            terms = np.log(self.weights)[:, None] + [each.logpdf(z) for each in self.components]
            density = np.logaddexp.reduce(terms) - np.log(abs(self.scores.slopes(z, x))).sum(1)
        return np.where(np.isfinite(z).all(1), density, -np.inf)

    def from_unit(self, unit: Array) -> Array:
        """The first column picks a component, and where it falls within that is uniform again."""
        edges = np.r_[0, self.weights.cumsum()[:-1]]
        chosen, z = edges.searchsorted(unit[:, 0], "right") - 1, unit.copy()
        z[:, 0] = ((unit[:, 0] - edges[chosen]) / self.weights[chosen]).clip(1e-9, 1 - 1e-9)
        for i, component in enumerate(self.components):
            z[chosen == i] = component.from_unit(z[chosen == i])
        return self.scores.values(z)


@dataclass(frozen=True, repr=False)
class _Marginal(Prior):
    """A mixture over one parameter."""

    mixture: ScoreMixture

    def __repr__(self) -> str:
        return self.mixture.label

    @property
    def support(self) -> tuple[float, float]:
        return self.mixture.references[0].support

    @property
    def scale(self) -> str:
        return self.mixture.references[0].scale

    @property
    def is_storable(self) -> bool:
        return False

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        """Scores on a grid, and the normal quantile of the probability below each."""
        normals = [each.marginals[0] for each in self.mixture.components]
        z = np.unique([normal.mean + normal.sd * NODES for normal in normals])
        below = self.mixture.weights @ [normal.cdf(z) for normal in normals]
        return z, special.ndtri(below.clip(1e-15, 1 - 1e-15))

    def _logpdf(self, x: Array) -> Any:
        return self.mixture.logpdf(x.reshape(-1, 1)).reshape(x.shape)

    def _cdf(self, x: Array) -> Any:
        return special.ndtr(np.interp(self.mixture.scores.of(x[..., None])[..., 0], *self._table))

    def _quantile(self, q: Array) -> Any:
        z = np.asarray(np.interp(special.ndtri(q), *self._table[::-1]))
        return self.mixture.scores.values(z[..., None])[..., 0]
