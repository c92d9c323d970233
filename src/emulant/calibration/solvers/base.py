"""What the sampler needs of a group's likelihood."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from emulant.arrays import Array
from emulant.priors import Prior


class Solver(Protocol):
    """A group's likelihood at n points, given the surrogates' weights and variances there.

    `nuisance` has a column for each of the solver's own `priors`. These may stand for the error
    terms' hyperparameters in another form, or be absent because the solver sums over them.
    """

    @property
    def name(self) -> str:
        """The solver's name in the result."""

    @property
    def priors(self) -> Mapping[str, Prior]:
        """The prior of each column that the sampler must draw."""

    def log_likelihood(self, weights: Array, variances: Array, nuisance: Array) -> Array:
        """Return the log likelihood, with shape (n,)."""

    def gradient(self, weights: Array, variances: Array, nuisance: Array) -> tuple[Array, Array]:
        """Return its gradients in the weights and the variances. They only guide proposals."""

    def hyperparameters(
        self, weights: Array, variances: Array, nuisance: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Return the hyperparameters (n, q) at posterior draws, and a log weight for each.

        The solver's log likelihood less that weight is the model's at those hyperparameters.
        """

    def resolves(self, hyperparameters: Array) -> bool:
        """Return whether the solver is fine enough for a posterior with these draws."""
