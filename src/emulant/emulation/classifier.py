"""Gaussian-process probit classification, for regimes and for runs that fail.

A run is in the class where f(u) + ε > 0, with ε standard normal and f a Gaussian process that is
the sum of a plane and a smooth bend. The marginal likelihood sets the size of each, so one prior
covers a flat boundary, a curved one, and none at all. The posterior is approximated by expectation
propagation (EP), which unlike Laplace's method stays right where the classes are separable.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
from scipy.spatial.distance import cdist
from scipy.special import log_ndtr, ndtr

from emulant.arrays import Array, evenly
from emulant.covariance.simple import Dense

SEARCH_RUNS = 100  # The hyperparameters are learnt from at most so many runs of each class.
BOUNDARY_RUNS = 200  # So many that are classified worst then count singly. The rest are sampled.
SEARCH_STEPS, SWEEPS = 40, 20
DAMPING = 0.7  # The share of an EP update that is taken. All sites move at once, and may overshoot.

# Normal priors (mean, sd) on the logs of the hyperparameters.
SLOPE = (np.log(10.0), 2.0)  # The sd of the plane's slopes. A sharp boundary needs 100 or more.
BEND = (np.log(3.0), 2.0)  # The sd of the bend.
INVERSE_RANGE = (np.log(1.5), 0.7)  # Of the bend, in an input of relevance 1.
RELEVANCE = (0.0, 1.5)  # Of each input, in both.


@dataclass(frozen=True, eq=False)
class Boundary:
    """The probability of one class against the other, over the unit box.

    `hyper` holds the logs of the slope, the bend, the inverse range and each input's relevance. EP
    gives each of the `inputs` a normal site, with a `precision` and a `shift` (precision × mean).
    Where the runs were sampled, a site is that of the number of `copies` which the run stands for.
    """

    hyper: Array
    inputs: Array
    precision: Array
    shift: Array
    copies: Array

    def probability(self, unit: Array) -> Array:
        """Return the probability of the class at inputs (n, d)."""
        return np.asarray(ndtr(self.probit(unit)))

    def probit(self, unit: Array) -> Array:
        batches = map(self._moments, np.array_split(unit, 1 + len(unit) // 2048))
        return np.concatenate([mean / np.sqrt(1 + variance) for mean, variance in batches])

    def draw(self, unit: Array, count: int, rng: np.random.Generator) -> Array:
        """Return draws (count, n) of whether each input is in the class, joint over the inputs."""
        cross = self._covariance(unit, self.inputs)
        white = cross @ self._whitener.T
        latent = Dense(self._covariance(unit, unit) - white @ white.T + np.eye(len(unit)))
        return np.asarray(cross @ self._alpha + latent.draw(count, rng) > 0)

    def _moments(self, unit: Array) -> tuple[Array, Array]:
        cross = self._covariance(unit, self.inputs)
        white = cross @ self._whitener.T
        slope, bend = np.exp(2 * self.hyper[:2])
        prior = slope * (_OFFSET + (self._stretched(unit) ** 2).sum(1)) + bend + 1
        return cross @ self._alpha, (prior - np.vecdot(white, white)).clip(0)

    def _stretched(self, unit: Array) -> Array:
        return np.asarray((unit - 0.5) * np.exp(self.hyper[3:]))

    def _terms(self, left: Array, right: Array) -> tuple[Array, Array]:
        """Return the covariances of the plane and of the bend."""
        slope, bend, inverse_range = np.exp(2 * self.hyper[:3])
        left, right = self._stretched(left), self._stretched(right)
        decay = np.minimum(inverse_range * cdist(left, right, "sqeuclidean") / 2, 50)
        return slope * (_OFFSET + left @ right.T), bend * np.exp(-decay)

    def _covariance(self, left: Array, right: Array) -> Array:
        return np.asarray(np.add(*self._terms(left, right)) + 1)  # The 1 lets a class be rare.

    @cached_property
    def _own_terms(self) -> tuple[Array, Array]:
        return self._terms(self.inputs, self.inputs)

    @cached_property
    def _prior(self) -> Array:
        return np.asarray(np.add(*self._own_terms) + 1)

    @cached_property
    def _whitener(self) -> Array:
        """W with WᵀW = (K + diag(1 / precision))⁻¹."""
        root = np.sqrt(self.precision)
        factor = np.linalg.cholesky(np.eye(len(root)) + root[:, None] * self._prior * root)
        return np.asarray(lapack.dtrtri(factor, lower=1)[0] * root)

    @cached_property
    def _alpha(self) -> Array:
        return np.asarray(self._whitener.T @ (self._whitener @ (self.shift / self.precision)))

    def cavities(self) -> tuple[Array, Array]:
        """Return the mean and the variance of f at each of the `inputs`, given the other runs."""
        white = self._whitener @ self._prior
        variance = (np.diag(self._prior) - (white * white).sum(0)).clip(1e-9)
        precision = (1 / variance - self.precision / self.copies).clip(1 / np.diag(self._prior))
        shift = self._prior @ self._alpha / variance - self.shift / self.copies
        return shift / precision, 1 / precision

    def updated(self, signs: Array) -> "Boundary":
        """Return the result of one sweep of EP, for `signs` of 1 in the class and -1 outside."""
        mean, variance = self.cavities()
        spread = np.sqrt(1 + variance)
        z = signs * mean / spread
        hazard = np.exp(-z * z / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi)
        curvature = hazard * (z + hazard) / spread**2
        precision = self.copies * (curvature / (1 - variance * curvature)).clip(1e-30)
        shift = precision * (mean + signs * spread / (z + hazard))
        return replace(
            self,
            precision=self.precision + DAMPING * (precision - self.precision),
            shift=self.shift + DAMPING * (shift - self.shift),
        )

    def gradient(self) -> Array:
        """Return the gradient of EP's log marginal likelihood in `hyper`."""
        weights = np.outer(self._alpha, self._alpha) - self._whitener.T @ self._whitener
        plane, bend = (weights * term for term in self._own_terms)
        points, (slope, _, inverse_range) = self._stretched(self.inputs), np.exp(2 * self.hyper[:3])
        by_plane = slope * (points * (weights @ points)).sum(0)
        by_bend = (points * (bend @ points)).sum(0) - bend.sum(1) @ points**2
        by_bend *= inverse_range
        return np.append([plane.sum(), bend.sum(), by_bend.sum()], by_plane + by_bend)


_OFFSET = 0.25  # The variance of the plane at the centre, over that of its slopes: half a box.


def fit_boundary(unit: Array, members: Array) -> tuple[Boundary, Array]:
    """Learn where the `members` lie. Return also each run's probability, given the others."""
    order, signs = np.lexsort(unit.T), np.where(members, 1.0, -1.0)
    rows, copies = _sample(order, signs)
    boundary = _search(unit[rows], signs[rows])
    if len(rows) < len(unit):
        worst = np.argsort((signs * boundary.probit(unit))[order])[:BOUNDARY_RUNS]
        rows, copies = _sample(np.delete(order, worst), signs)
        rows, copies = np.r_[rows, order[worst]], np.r_[copies, np.ones(len(worst))]
        boundary = replace(_uninformed(boundary.hyper, unit[rows]), copies=copies)
    boundary = _converged(boundary, signs[rows])
    held_out, (mean, variance) = boundary.probability(unit), boundary.cavities()
    held_out[rows] = ndtr(mean / np.sqrt(1 + variance))
    return boundary, held_out


def _sample(runs: Array, signs: Array) -> tuple[Array, Array]:
    """Return some runs of each class, and the number of runs for which each stands."""
    classes = [runs[signs[runs] == sign] for sign in (1, -1)]
    samples = [evenly(each, SEARCH_RUNS) for each in classes]
    sizes = np.array([len(sample) for sample in samples])
    copies = np.array([len(each) for each in classes]) / sizes.clip(1)
    return np.concatenate(samples), np.repeat(copies, sizes)


def _uninformed(hyper: Array, unit: Array) -> Boundary:
    return Boundary(hyper, unit, np.full(len(unit), 1e-30), np.zeros(len(unit)), np.ones(len(unit)))


def _converged(boundary: Boundary, signs: Array) -> Boundary:
    for _ in range(SWEEPS):
        boundary = boundary.updated(signs)
    return boundary


def _search(unit: Array, signs: Array) -> Boundary:
    """Climb the hyperparameters' posterior by resilient propagation, with EP sweeps in between.

    It uses only the gradient's signs, which are right long before the sites have converged.
    """
    mean, sd = np.array([SLOPE, BEND, INVERSE_RANGE, *[RELEVANCE] * unit.shape[1]]).T
    boundary = _converged(_uninformed(mean, unit), signs)
    step, previous = np.full(len(mean), 0.15), np.zeros(len(mean))
    for _ in range(SEARCH_STEPS):
        direction = np.sign(boundary.gradient() - (boundary.hyper - mean) / sd**2)
        step = np.minimum(step * np.where(direction * previous < 0, 0.5, 1.2), 0.25)
        hyper = (boundary.hyper + step * direction).clip(mean - 3 * sd, mean + 2 * sd)
        boundary, previous = replace(boundary, hyper=hyper).updated(signs), direction
        boundary = boundary.updated(signs)
    return boundary


@dataclass(frozen=True, eq=False)
class Classifier:
    """A tree of boundaries that shares the inputs among regimes.

    `sides` (regimes, boundaries) is 1 where a regime lies in a boundary's class, -1 where it lies
    outside, and 0 where that boundary divides another branch. `held_out` (runs, regimes) has each
    run's probabilities, given the other runs.
    """

    boundaries: tuple[Boundary, ...]
    sides: Array
    held_out: Array

    def probabilities(self, unit: Array) -> Array:
        """Return an array (n, regimes)."""
        probits = np.column_stack([each.probit(unit) for each in self.boundaries])
        return np.asarray(np.where(self.sides, ndtr(probits[:, None] * self.sides), 1).prod(-1))

    def draw(self, unit: Array, count: int, rng: np.random.Generator) -> Array:
        """Return regimes (count, n), joint over the inputs."""
        inside = np.stack([each.draw(unit, count, rng) for each in self.boundaries], -1)
        signs = np.where(inside, 1, -1)[..., None, :]
        return np.asarray((signs * self.sides >= 0).all(-1).argmax(-1))
