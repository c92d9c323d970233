"""The most probable hyperparameters, by Newton steps on the average information."""

from dataclasses import dataclass

import numpy as np

from emulant.arrays import Array
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.hyperpriors import Hyperprior
from emulant.gp.likelihood import Likelihood
from emulant.gp.sites import Sites

MAX_STEPS = 30
LONGEST_STEP = 2.0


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

    def leave_one_out(self) -> tuple[Array, Array]:
        return self.likelihood.leave_one_out(self.curvature, self.free)


def maximise(
    start: Hyperparameters,
    sites: Sites,
    prior: Hyperprior,
    tolerance: float = 0.3,
    steps: int = MAX_STEPS,
) -> Optimum:
    """Climb from `start` until a step promises to gain less than `tolerance` in log posterior."""
    free = np.flatnonzero(prior.sd)
    mean, precision = prior.mean[free], prior.sd[free] ** -2.0
    lower, upper, vector = prior.lower[free], prior.upper[free], start.vector()

    def posterior(point: Array) -> tuple[Likelihood, float]:
        vector[free] = point
        likelihood = Likelihood(start.at(vector), sites)
        return likelihood, likelihood.value - precision @ (point - mean) ** 2 / 2

    point, damping = vector[free].clip(lower, upper), 0.0
    likelihood, value = posterior(point)
    while True:
        gradient = likelihood.gradient()[free] - precision * (point - mean)
        curvature = likelihood.information()[np.ix_(free, free)] + np.diag(precision)
        blocked = np.where(gradient < 0, point <= lower, point >= upper)
        while True:
            step = _newton_step(gradient, curvature, blocked, damping)
            promised = step @ gradient - step @ curvature @ step / 2
            steps -= 1
            if steps < 0 or not promised > tolerance:
                return Optimum(likelihood, value, curvature, free, prior)
            moved = (point + step).clip(lower, upper)
            try:
                trial, reached = posterior(moved)
            except np.linalg.LinAlgError:
                reached = -np.inf
            gain = (reached - value) / promised
            damping = damping / 4 if gain > 0.7 else damping if gain > 0.3 else 4 * damping + 2
            if gain > 0:
                point, likelihood, value = moved, trial, reached
                break


def _newton_step(gradient: Array, curvature: Array, blocked: Array, damping: float) -> Array:
    """Return the Levenberg-Marquardt step, damped further until no entry moves too far."""
    while True:
        step: Array = np.linalg.solve(curvature + np.diag(damping + 1e12 * blocked), gradient)
        if not np.abs(step).max(initial=0) > LONGEST_STEP:
            return step
        damping = 3 * damping + np.abs(step).max() / LONGEST_STEP / 4
