"""A calibration's likelihood of the model's parameters alone."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from emulant.arrays import Array
from emulant.calibration.model import State
from emulant.calibration.problem import Problem
from emulant.calibration.solvers.nodes import Forecast, quadrature_rule
from emulant.calibration.solvers.projected import Projected
from emulant.calibration.solvers.quadrature import Conditioned, Summed

NODES, CANDIDATES = 48, 200  # Every node is factorised at every point.


def integrated(problem: Problem, draws: Array) -> Problem:
    """Return the problem with its error terms' hyperparameters integrated out.

    The quadrature rules are placed for these draws from its posterior.
    """
    draws = draws[np.argsort(-problem.log_likelihood(draws))]  # A rule takes the best fit first.
    solvers = [
        Integrated.near(solver, state) if solver.priors else solver
        for _, solver, state in problem.evaluate(draws)
    ]
    return replace(problem, solvers=solvers)


class Integrated(Summed):
    """The likelihood summed over nodes, with the exact gradient that a curvature needs."""

    @classmethod
    def near(cls, exact: Projected, state: State) -> "Integrated":
        """Return a group's integrated likelihood, which is most precise near this state."""
        statistics, correction = exact.statistics, exact.correction
        rule = quadrature_rule(statistics, Forecast.of(state), NODES, CANDIDATES, correction)
        return cls(statistics, rule, correction)

    def gradient(self, weights: Array, variances: Array, nuisance: Array) -> tuple[Array, Array]:
        shares = softmax(self.at_nodes(weights, variances), axis=1)
        points, nodes = np.indices(shares.shape).reshape(2, -1)
        at_nodes = Conditioned.gradient(self, weights[points], variances[points], nodes[:, None])
        d_weights, d_variances = (
            np.einsum("nk,nkp->np", shares, slopes.reshape(*shares.shape, slopes.shape[1]))
            for slopes in at_nodes
        )
        return d_weights, d_variances
