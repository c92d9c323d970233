"""The best fit under the errors that are being tested, and the model's slopes there.

Each numerical parameter is measured by its normal score u = Φ⁻¹(F(θ)), for its prior's
distribution function F. So the prior of u is standard normal, and near the best fit

    z  ≈  N( m + Jᵀu,  Σ ).
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, ndtri

from emulant.arrays import Array
from emulant.calibration.checks.hypotheses import Hypothesis
from emulant.calibration.problem import Problem

STEP = 1e-3  # For slopes by differences, in normal scores.
LARGEST_SCORE = 6.0  # Beyond this, a bounded parameter no longer moves.
MOST_STEPS = 12  # Of Gauss and Newton's method. It starts in the posterior, so needs about three.
STEP_LENGTHS = 0.5 ** np.arange(6)  # Each step tries these shares of its full length.
SETTLED = 0.01  # The search ends once a step lowers the squared distance by less.


def linearised(
    problem: Problem, points: Array, hypotheses: Sequence[Hypothesis]
) -> tuple[list[Array], list[Array]]:
    """Return each group's values z - m (n,), and its slopes J (p, n).

    The best fit minimises the squared distance plus |u|². Its search starts at the best of the
    posterior's `points`, and categories stay as they are at that point.
    """
    priors = [problem.priors[name] for name in problem.parameters.numbers]
    columns = [problem.names.index(name) for name in problem.parameters.numbers]
    reduced = [_reduced(hypothesis) for hypothesis in hypotheses]

    def weights_at(x: Array) -> list[Array]:
        return [state.weights for *_, state in problem.evaluate(x)]

    def residuals(x: Array, scores: Array) -> Array:
        white = [r[0] - w @ r[1:] for r, w in zip(reduced, weights_at(x), strict=True)]
        return np.hstack([*white, scores])

    drawn = np.zeros((len(points), len(columns)))
    for i, (prior, column) in enumerate(zip(priors, columns, strict=True)):
        drawn[:, i] = ndtri(prior.cdf(points[:, column])).clip(-LARGEST_SCORE, LARGEST_SCORE)
    best = np.argmin(np.sum(residuals(points, drawn) ** 2, axis=1))

    def points_at(scores: Array) -> Array:
        x = np.tile(points[best], (len(scores), 1))
        for prior, column, score in zip(priors, columns, scores.T, strict=True):
            x[:, column] = prior.quantile(ndtr(score))
        return x

    scores = drawn[best]
    nudges = np.vstack([0 * scores, STEP * np.eye(len(scores))])
    for _ in range(MOST_STEPS):
        around = residuals(points_at(scores + nudges), scores + nudges)
        step = np.linalg.lstsq((around[1:] - around[0]).T / STEP, -around[0])[0]
        trials = (scores + np.outer(STEP_LENGTHS, step)).clip(-LARGEST_SCORE, LARGEST_SCORE)
        distances = np.sum(residuals(points_at(trials), trials) ** 2, axis=1)
        if distances.min() > around[0] @ around[0] - SETTLED:
            break
        scores = trials[distances.argmin()]

    values, slopes = [], []
    groups = [hypothesis.group for hypothesis in hypotheses]
    for group, weights in zip(groups, weights_at(points_at(scores + nudges)), strict=True):
        slopes.append((weights[1:] - weights[0]) @ group.loadings / STEP)
        values.append(group.values - group.prediction(weights[0]) + scores @ slopes[-1])
    return values, slopes


def _reduced(hypothesis: Hypothesis) -> Array:
    """Return the whitened values, and then the loadings, in a basis of their own span."""
    group, whiten = hypothesis.group, hypothesis.errors.total.whiten
    rows = whiten(np.vstack([group.values - group.mean, group.loadings]))
    return np.asarray(np.linalg.qr(rows.T, mode="r")).T
