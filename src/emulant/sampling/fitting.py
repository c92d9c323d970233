"""Fit a mixture to points by expectation-maximisation (EM), and widen it into a proposal."""

from dataclasses import replace

import numpy as np

from emulant.arrays import Array
from emulant.sampling.mixture import MOST_COMPONENTS, Mixture
from emulant.sampling.weights import effective_size

MODES_WEIGHT = 0.05  # Of a proposal, kept at the known modes whatever the points show.
WIDE_WEIGHT, WIDE_DOF = 0.05, 2.0  # One heavy-tailed component keeps the tails covered.
LEAST_SHARE = -60.0  # The log of a point's least share in a component. Less would underflow.


def folds(points: Array) -> Array:
    """Cut points (n, p), in which correlated ones are neighbours, into three folds (3, n/3, p)."""
    return points[: len(points) // 3 * 3].reshape(3, -1, points.shape[1])


def fit(folded: Array, most: int = MOST_COMPONENTS, modes: Mixture | None = None) -> Mixture:
    """Fit a proposal to three folds of points, with shape (3, n, p)."""
    fitted = fit_moments(folded, most, several(modes))
    return proposal(fitted, moments(np.concatenate(folded)), modes)


def several(modes: Mixture | None) -> Mixture | None:
    """Return the modes if there is more than one."""
    return modes if modes is not None and len(modes.weights) > 1 else None


def proposal(fitted: Mixture, whole: Mixture, modes: Mixture | None = None) -> Mixture:
    """Return a mixture with far heavier tails than the `fitted` one.

    A sampler visits too rarely, and then stays too long, wherever its proposal is thin. The last
    component has the moments of the `whole`. If several `modes` are known they are added, so that
    one with no points is still proposed.
    """
    k, p = fitted.means.shape
    heavy = replace(fitted, dof=np.full(k, max(p, WIDE_DOF)))
    widened = heavy.blended(replace(whole, dof=np.array([WIDE_DOF])), WIDE_WEIGHT)
    known = several(modes)
    return known.blended(widened, 1 - MODES_WEIGHT) if known else widened


def fit_moments(
    folded: Array, most: int = MOST_COMPONENTS, start: Mixture | None = None
) -> Mixture:
    """Fit the weights, means and covariances of nearly normal components.

    From one component, or from those of `start`, each is split in two for as long as that better
    predicts the last fold.
    """
    points, train, test = np.concatenate(folded), np.concatenate(folded[:2]), folded[2]
    whole = moments(points)
    best = improved(start, train, iterations=2) if start else moments(train)
    score = proposal(best, whole).logpdf(test).mean()
    for _ in range((most // len(best.weights)).bit_length() - 1):
        trial = improved(split(best, train), train, iterations=8)
        gain = proposal(trial, whole).logpdf(test).mean() - score
        if not gain > 0.005 * max(len(best.weights) / 2, 2):  # More components cost more time.
            break
        best, score = trial, score + gain
    return improved(best, points, iterations=min(len(best.weights), 8))


def moments(points: Array, weights: Array | None = None) -> Mixture:
    """Return one component with the mean and covariance of the points."""
    mean = np.average(points, axis=0, weights=weights)
    covariance = np.atleast_2d(np.cov(points.T, ddof=0, aweights=weights))
    floor = 1e-12 * np.diag(covariance) + 1e-24 * (mean**2 + 1e-12)
    factor = np.linalg.cholesky(covariance + np.diag(floor))
    return _nearly_normal(np.ones(1), mean[None], factor[None])


def improved(
    mixture: Mixture, points: Array, weights: Array | float = 1.0, *, iterations: int
) -> Mixture:
    """Return the mixture after some iterations of EM."""
    for _ in range(iterations):
        white = mixture.whiten(points)
        shares = _responsibilities(mixture, white) * weights
        mixture = _maximised(mixture.means, mixture.factors, white, shares)
    return mixture


def split(
    mixture: Mixture, points: Array, weights: Array | float = 1.0, fewest: float = 0.0
) -> Mixture:
    """Halve each component that has the `fewest` points, across its direction of greatest skew."""
    white = mixture.whiten(points)
    shares = _responsibilities(mixture, white) * weights
    direction = white @ (shares * (white**2).sum(1))[..., None]
    halved = np.flatnonzero(effective_size(shares) >= fewest)
    moved = shares[halved] * ((direction.mT @ white)[halved, 0] > 0)
    shares[halved] -= moved
    parents = np.r_[np.arange(len(shares)), halved]
    means, factors = mixture.means[parents], mixture.factors[parents]
    return _maximised(means, factors, white[parents], np.vstack([shares, moved]))


def _responsibilities(mixture: Mixture, white: Array) -> Array:
    """Return each normal component's share (k, n) in each point. Single precision is ample."""
    log_determinants = np.log(np.einsum("kii->ki", mixture.factors)).sum(1)
    terms = np.einsum("kpn,kpn->kn", white, white)
    terms *= -0.5
    terms += (np.log(mixture.weights) - log_determinants)[:, None]
    terms -= terms.max(0)
    shares = np.exp(np.maximum(terms, LEAST_SHARE, out=terms).astype(np.float32))
    return np.asarray(shares / shares.sum(0), float)


def _maximised(means: Array, factors: Array, white: Array, shares: Array) -> Mixture:
    """Return the components that have the moments of their `shares` of the points.

    The points are `white` in the units of each old component. Its covariance counts as p points,
    so that a component with few does not collapse.
    """
    p, totals, counts = means.shape[1], shares.sum(1), effective_size(shares)
    counts[totals < 1e-9 * totals.sum()] = 0
    shares = shares / np.maximum(totals, 1e-300)[:, None]
    centres = white @ shares[..., None]
    covariances = (white * shares[:, None]) @ white.mT - centres @ centres.mT
    prior = (p / (counts + p))[:, None, None]
    covariances = (1 - prior) * covariances * (1 + 1e-9 * np.eye(p)) + prior * np.eye(p)
    kept = counts >= min(p + 2, counts.max())
    means = means + (factors @ centres)[..., 0]
    factors = factors[kept] @ np.linalg.cholesky(covariances[kept])
    return _nearly_normal(totals[kept] / totals[kept].sum(), means[kept], factors)


def _nearly_normal(weights: Array, means: Array, factors: Array) -> Mixture:
    return Mixture(weights, means, factors, np.full(len(weights), 20.0 + 4 * means.shape[1]))
