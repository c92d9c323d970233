"""A calibration's likelihood of the model's parameters alone."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from emulant.arrays import Array, evenly
from emulant.calibration.problem import Problem

ERROR_DRAWS, SWEEPS = 32, 100


@dataclass(frozen=True, eq=False)
class Integrated:
    """The likelihood with the sampled error terms integrated out, up to a constant.

    It is a weighted mean, over posterior draws φ of the `errors`, of L(θ, φ) / Z(φ). Dividing by
    the evidence Z(φ) takes out the posterior's preference for φ. The `offsets` are log(Z / weight).
    """

    problem: Problem
    errors: Array
    offsets: Array

    @classmethod
    def of(cls, problem: Problem, draws: Array) -> "Integrated":
        """Build it from draws (n, parameters + error terms) under uniform priors."""
        x, errors = np.split(draws, [len(problem.parameters.priors)], axis=1)
        # The tails rest on the rare draws that fit worst, so more are kept, at less weight.
        edges = np.linspace(0, 1, 1 + (ERROR_DRAWS if problem.nuisance else 1)) ** 2.5
        ranks = ((edges[1:] + edges[:-1]) / 2 * len(x)).astype(int)
        errors, weights = errors[np.argsort(problem.log_likelihood(draws))[ranks]], np.diff(edges)
        logs = problem.log_likelihood(_pairs(x := evenly(x), errors)).reshape(len(x), -1)
        offsets = -np.log(weights)
        for _ in range(SWEEPS):  # Z(φ) is in proportion to the posterior mean of L(θ, φ) / L(θ).
            evidence = logsumexp(logs - logsumexp(logs - offsets, axis=1, keepdims=True), axis=0)
            offsets = evidence - weights @ evidence - np.log(weights)
        return cls(problem, errors, offsets)

    def log_likelihood(self, x: Array) -> Array:
        logs = self.problem.log_likelihood(_pairs(x, self.errors)).reshape(len(x), -1)
        return np.asarray(logsumexp(logs - self.offsets, axis=1))

    def gradient(self, x: Array) -> tuple[Array, Array]:
        logs, slopes = self.problem.gradient(_pairs(x, self.errors))
        logs = logs.reshape(len(x), -1) - self.offsets
        slopes = slopes[:, : x.shape[1]].reshape(*logs.shape, -1)
        return logsumexp(logs, axis=1), np.einsum("nm,nmp->np", softmax(logs, axis=1), slopes)


def _pairs(x: Array, errors: Array) -> Array:
    return np.hstack([x.repeat(len(errors), axis=0), np.tile(errors, (len(x), 1))])
