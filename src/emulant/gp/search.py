"""The most probable hyperparameters, by Newton steps on the average information.

The average information is the curvature that the likelihood would have if the model were right.
Where it is not, the changes of the gradient over the last few steps correct it, as in BFGS.
"""

import itertools
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from emulant.arrays import Array
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.hyperpriors import Hyperprior
from emulant.gp.likelihood import Likelihood
from emulant.gp.sites import Sites

MAX_STEPS = 30
LONGEST_STEP = 2.0  # In any one entry. Most are logarithms.
SECANTS, LONGEST_SECANT = 6, 1.0  # A longer step says little of the curvature at its end.
GOOD_GAIN, POOR_GAIN = 0.7, 0.3  # Of what a step promised. The damping then falls, or rises.


@dataclass(frozen=True, eq=False)
class Optimum:
    """A likelihood, its log posterior, and the curvature of that over the `free` entries."""

    likelihood: Likelihood
    value: float
    curvature: Array
    free: Array
    prior: Hyperprior

    @property
    def hyper(self) -> Hyperparameters:
        return self.likelihood.hyper

    @property
    def log_evidence(self) -> float:
        """Laplace's approximation to the likelihood with the hyperparameters integrated out."""
        occam = np.linalg.slogdet(self.curvature)[1] / 2 + np.log(self.prior.sd[self.free]).sum()
        return float(self.value - occam)


def maximise(
    start: Hyperparameters,
    sites: Sites,
    prior: Hyperprior,
    tolerance: float = 0.3,
    steps: int = MAX_STEPS,
    pooled: bool = False,
) -> Optimum:
    """Climb from `start` until a step promises to gain less than `tolerance` in log posterior."""
    free = np.flatnonzero(prior.sd)
    mean, precision = prior.mean[free], prior.sd[free] ** -2.0
    lower, upper, vector = prior.lower[free], prior.upper[free], start.vector()

    def posterior(point: Array) -> tuple[Likelihood, float]:
        vector[free] = point
        likelihood = Likelihood(start.at(vector), sites, pooled)
        return likelihood, likelihood.value - precision @ (point - mean) ** 2 / 2

    point, damping = vector[free].clip(lower, upper), 0.0
    likelihood, value = posterior(point)
    path: deque[tuple[Array, Array]] = deque(maxlen=SECANTS + 1)
    while True:
        gradient = likelihood.gradient()[free] - precision * (point - mean)
        information = likelihood.information()[free][:, free] + np.diag(precision)
        path.append((point, gradient))
        curvature = _corrected(information, path)
        blocked = np.where(gradient < 0, point <= lower, point >= upper)
        while True:
            step = _newton_step(gradient, curvature, blocked, damping)
            bend = step @ curvature @ step
            promised = step @ gradient - bend / 2
            steps -= 1
            if steps < 0 or not promised > tolerance:
                return Optimum(likelihood, value, information, free, prior)
            moved = (point + step).clip(lower, upper)
            try:
                trial, reached = posterior(moved)
            except np.linalg.LinAlgError:
                reached = -np.inf
            gain = (reached - value) / promised
            if gain > GOOD_GAIN:
                damping /= 4
            elif not gain > POOR_GAIN:  # Enough to about halve such a step.
                damping = 4 * damping + max(2, bend / (step @ step) / 2)
            if gain > 0:
                break
        if np.abs(step).max() > LONGEST_SECANT:
            path.clear()
        point, likelihood, value = moved, trial, reached


def _corrected(curvature: Array, path: Iterable[tuple[Array, Array]]) -> Array:
    """Apply the BFGS update for each step along a path of points and their gradients."""
    for (start, before), (end, after) in itertools.pairwise(path):
        step, fall = end - start, before - after
        expected = curvature @ step
        if step @ fall > 0.1 * (step @ expected) > 0:  # Else it could turn singular.
            curvature = curvature + np.outer(fall, fall / (step @ fall))
            curvature -= np.outer(expected, expected / (step @ expected))
    return curvature


def _newton_step(gradient: Array, curvature: Array, blocked: Array, damping: float) -> Array:
    """Return the Levenberg-Marquardt step, damped further until no entry moves too far."""
    while True:
        step: Array = np.linalg.solve(curvature + np.diag(damping + 1e12 * blocked), gradient)
        if not np.abs(step).max(initial=0) > LONGEST_STEP:
            return step
        damping = 3 * damping + np.abs(step).max() / LONGEST_STEP / 4
