"""A mixture of Student-t distributions: the picture of the target that every move relies on."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy import special

from emulant.arrays import Array

MOST_COMPONENTS = 64


@dataclass(frozen=True)
class Mixture:
    """k components with `weights` (k,), `means` (k, p), lower Cholesky `factors` and `dof`."""

    weights: Array
    means: Array
    factors: Array
    dof: Array

    @classmethod
    def standard(cls, p: int, dof: float) -> "Mixture":
        """One component at the origin, with unit scale."""
        return cls(np.ones(1), np.zeros((1, p)), np.eye(p)[None], np.array([dof]))

    @classmethod
    def restored(cls, arrays: Mapping[str, Array], name: str) -> "Mixture":
        """Return the mixture whose `arrays` are among these."""
        return cls(*(arrays[f"{name}_{field.name}"] for field in fields(cls)))

    def arrays(self, name: str) -> dict[str, Array]:
        """Return the mixture as arrays for a checkpoint, under keys that begin with `name`."""
        return {f"{name}_{field.name}": getattr(self, field.name) for field in fields(self)}

    @cached_property
    def inverses(self) -> Array:
        """The inverses of the factors, with shape (k, p, p)."""
        return np.linalg.inv(self.factors)

    def whiten(self, z: Array) -> Array:
        """Return points (n, p) in each component's units, with shape (k, p, n) for speed."""
        white = (self.inverses.reshape(-1, z.shape[1]) @ z.T).reshape(*self.means.shape, len(z))
        white -= self.inverses @ self.means[..., None]
        return np.asarray(white)

    @cached_property
    def _constants(self) -> Array:
        p, half = self.means.shape[1], self.dof / 2
        logdet = np.log(np.diagonal(self.factors, axis1=1, axis2=2)).sum(1)
        gammas = special.gammaln(half + p / 2) - special.gammaln(half)
        return np.asarray(np.log(self.weights) - logdet + gammas - p / 2 * np.log(2 * np.pi * half))

    def _terms(self, z: Array) -> Array:
        """Return the log of each weighted density, with shape (k, n)."""
        white = self.whiten(z)
        distance, dof = np.einsum("kpn,kpn->kn", white, white), self.dof[:, None]
        decay = (dof + z.shape[1]) / 2 * np.log1p(distance / dof)
        return np.asarray(self._constants[:, None] - decay)

    def logpdf(self, z: Array) -> Array:
        """Return the log density of points (n, p)."""
        return _shares(self._terms(z))[0]

    def gradient(self, z: Array) -> Array:
        """Return the gradient of the log density at points (n, p)."""
        white, dof = self.whiten(z), self.dof[:, None]
        pull = _shares(self._terms(z))[1] * (dof + z.shape[1]) / (dof + (white**2).sum(1))
        return np.asarray(-(self.inverses.mT @ (pull[:, None] * white)).sum(0).T)

    def blended(self, other: "Mixture", share: float) -> "Mixture":
        """Return these components and then those of `other`, which get this `share`."""
        return Mixture(
            np.concatenate([(1 - share) * self.weights, share * other.weights]),
            np.concatenate([self.means, other.means]),
            np.concatenate([self.factors, other.factors]),
            np.concatenate([self.dof, other.dof]),
        )

    def draw(self, n: int, rng: np.random.Generator) -> Array:
        """Return n independent points."""
        k = self.weights.cumsum()[:-1].searchsorted(rng.random(n))
        scale = np.sqrt(self.dof[k] / rng.chisquare(self.dof[k]))
        return self._place(k, rng.standard_normal((n, self.means.shape[1])) * scale[:, None])

    def pcn_proposal(self, z: Array, size: Array, rng: np.random.Generator) -> Array:
        """Return a step from each point that is reversible with respect to the mixture.

        A component and a normal scale are drawn given the point, which then takes a Crank-Nicolson
        step: a random walk for a `size` (n, p) near 0, and a fresh draw from the component at 1.
        Leading columns whose size is 0 stay where they are.
        """
        k = (_shares(self._terms(z))[1].cumsum(0)[:-1] < rng.random(len(z))).sum(0)
        white, dof = self.whiten(z)[k, :, np.arange(len(z))], self.dof[k]
        variance = (dof + (white**2).sum(1)) / rng.chisquare(dof + z.shape[1])
        noise = np.sqrt(variance)[:, None] * rng.standard_normal(z.shape)
        return self._place(k, np.sqrt(1 - size**2) * white + size * noise)

    def _place(self, k: Array, white: Array) -> Array:
        """Return the points that are `white` in the units of the components `k`."""
        return np.asarray(self.means[k] + (white @ self.factors.mT)[k, np.arange(len(k))])


def _shares(terms: Array) -> tuple[Array, Array]:
    """Return the log of the sum of exp(terms) over components, and each one's share of it."""
    top = terms.max(0)
    shares = np.exp(terms - top)
    total = shares.sum(0)
    return top + np.log(total), shares / total
