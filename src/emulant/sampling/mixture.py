"""A mixture of Student-t distributions: the picture of the target that every move relies on."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from emulant.arrays import Array

MOST_COMPONENTS = 64
MODES_WEIGHT = 0.05  # Of a proposal, kept at the known modes whatever the points show.
WIDE_WEIGHT, WIDE_DOF = 0.05, 2.0  # One heavy-tailed component keeps the tails covered.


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


def folds(points: Array) -> Array:
    """Cut points (n, p), in which correlated ones are neighbours, into three folds (3, n/3, p)."""
    return points[: len(points) // 3 * 3].reshape(3, -1, points.shape[1])


def fit(folded: Array, most: int = MOST_COMPONENTS, modes: Mixture | None = None) -> Mixture:
    """Fit a proposal to three folds of points, with shape (3, n, p).

    It has far heavier tails than the points: a chain visits too rarely, and then stays too long,
    wherever the proposal is thin. Its last component has the moments of all the points. If several
    `modes` are known they stay in it, so that one with no points is still proposed.
    """
    points = np.concatenate(folded)
    whole = _maximise(points, np.ones((1, len(points))))
    several = modes if modes is not None and len(modes.weights) > 1 else None
    proposal = _widened(fit_moments(folded, most, several), whole)
    return several.blended(proposal, 1 - MODES_WEIGHT) if several else proposal


def fit_moments(
    folded: Array, most: int = MOST_COMPONENTS, start: Mixture | None = None
) -> Mixture:
    """Fit the weights, means and covariances of nearly normal components, by EM.

    From one component, or from those of `start`, each is split in two for as long as that better
    predicts the last fold.
    """
    points, train, test = np.concatenate(folded), np.concatenate(folded[:2]), folded[2]
    whole = _maximise(points, np.ones((1, len(points))))
    best = _improve(start, train, 2) if start else _maximise(train, np.ones((1, len(train))))
    score = _widened(best, whole).logpdf(test).mean()
    for _ in range((most // len(best.weights)).bit_length() - 1):
        trial = _improve(_maximise(train, _split(best, train)), train, 8)
        gain = _widened(trial, whole).logpdf(test).mean() - score
        if not gain > 0.005 * max(len(best.weights) / 2, 2):  # More components cost more time.
            break
        best, score = trial, score + gain
    return _improve(best, points, min(len(best.weights), 8))


def _widened(mixture: Mixture, whole: Mixture) -> Mixture:
    k, p = mixture.means.shape
    heavy = replace(mixture, dof=np.full(k, max(p, WIDE_DOF)))
    return heavy.blended(replace(whole, dof=np.array([WIDE_DOF])), WIDE_WEIGHT)


def _shares(terms: Array) -> tuple[Array, Array]:
    """Return the log of the sum of exp(terms) over components, and each one's share of it."""
    top = terms.max(0)
    shares = np.exp(terms - top)
    total = shares.sum(0)
    return top + np.log(total), shares / total


def _improve(mixture: Mixture, points: Array, iterations: int) -> Mixture:
    for _ in range(iterations):
        mixture = _maximise(points, _shares(mixture._terms(points))[1])
    return mixture


def _maximise(points: Array, shares: Array) -> Mixture:
    """Return the components with the moments of their `shares` (k, n) of the points."""
    p, counts = points.shape[1], shares.sum(1)
    kept = counts >= min(2 * p + 4, counts.max())
    shares, counts = shares[kept] / counts[kept, None], counts[kept]
    means = shares @ points
    centred = np.ascontiguousarray(points.T) - means[..., None]
    centred *= np.sqrt(shares)[:, None]
    covariances = centred @ centred.mT
    floor = 1e-12 * np.einsum("kii->ki", covariances) + 1e-24 * (means**2 + 1e-12)
    factors = np.linalg.cholesky(covariances + floor[..., None] * np.eye(p))
    return Mixture(counts / counts.sum(), means, factors, np.full(len(counts), 20.0 + 4 * p))


def _split(mixture: Mixture, points: Array) -> Array:
    """Return shares that halve each component across its direction of greatest skewness."""
    shares = _shares(mixture._terms(points))[1]
    white = mixture.whiten(points)
    direction = white @ (shares * (white**2).sum(1))[..., None]
    side = (direction.mT @ white)[:, 0] > 0
    return np.concatenate([shares * side, shares * ~side])
