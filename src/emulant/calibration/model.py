"""The observation model, and its log likelihood by dense algebra. This defines the posterior.

A stream's values z are normal about the surrogate's prediction, seen through the operator H:

    z | θ, ψ  ~  N( H (μ + Lᵀ w(θ)),  Σ_b v_b(θ) H T_b Hᵀ + F + Σ_j K_j(ψ_j) )

- θ are the simulator's parameters. The surrogate gives the weights w and the variances v.
- F is the sum of the fixed errors: those reported, the emulator's remainder, and any others.
- K_j are the error terms with hyperparameters ψ_j, such as the discrepancy's scale and ranges.

`build` makes this model from the user's streams, and `adjustments` map it to another one of the
same form. `solvers` compute the numbers of `log_likelihood` faster, and are tested against it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from emulant.arrays import Array
from emulant.calibration.algebra import LOG_2PI, matrix, times
from emulant.calibration.comparison import Comparison
from emulant.calibration.errors.base import ErrorTerm, locate, priors_of
from emulant.calibration.sources import Source
from emulant.covariance.base import Covariance
from emulant.data.operators.linear import Sparse
from emulant.priors import Prior

REPORTED, EMULATOR = "reported", "emulator"


class State(NamedTuple):
    """What a group's likelihood depends on at n points: w (n, rank), v (n, blocks) and ψ (n, q)."""

    weights: Array
    variances: Array
    nuisance: Array

    def take(self, rows: Array | slice | list[int]) -> "State":
        """Return the state at some of the points."""
        return State(self.weights[rows], self.variances[rows], self.nuisance[rows])


@dataclass(frozen=True, eq=False)
class Group:
    """The model of one stream, or of `JointStreams`.

    Attributes
    ----------
    comparisons, rows
        Each stream paired with its surrogate, and its slice of the values.
    values, mean, spread
        The n observed values z, the constant part Hμ of their mean, and the runs' variance.
    sources
        The surrogates. Their weights w and variances v stand side by side.
    fixed
        The fixed errors F, by name.
    terms
        The error terms K_j that have sampled hyperparameters.
    levels
        Marks (n, series) of the values whose common level is unknown, as after a change of
        baseline. The likelihood is that of the differences from each level.
    adjustments
        What the adjustments did, by stream and then by name, for the result.
    """

    name: str
    comparisons: list[Comparison]
    rows: list[slice]
    values: Array
    mean: Array
    spread: Array
    sources: list[Source]
    fixed: dict[str, list[Covariance]]
    terms: list[ErrorTerm]
    levels: Sparse | None
    adjustments: Mapping[str, Mapping[str, float | str]] = field(default_factory=dict)

    def log_likelihood(self, weights: Array, variances: Array, nuisance: Array) -> float:
        """Return the log density of the values at one point, by forming the whole covariance."""
        residual = self.values - self.prediction(weights)
        covariance = matrix(self.errors(variances, nuisance), self.size)
        if self.levels is not None:
            contrasts = linalg.null_space(self.levels.toarray().T).T
            residual, covariance = contrasts @ residual, contrasts @ covariance @ contrasts.T
        root = np.linalg.cholesky(covariance)
        white = linalg.solve_triangular(root, residual, lower=True)
        log_determinant = 2 * np.log(np.diag(root)).sum()
        return self.log_jacobian - 0.5 * float(
            white @ white + log_determinant + len(white) * LOG_2PI
        )

    def prediction(self, weights: Array) -> Array:
        """Return the mean of the values, for one row of weights or for several."""
        return np.asarray(self.mean + weights @ self.loadings)

    def errors(self, variances: Array, nuisance: Array) -> list[Covariance]:
        """Return every error at one point, as covariances that add up."""
        return self.emulated(variances) + self.holding(nuisance).parts()

    def emulated(self, variances: Array) -> list[Covariance]:
        """Return the emulator's errors v_b H T_b Hᵀ at these variances."""
        pairs = zip(np.sqrt(variances), self.blocks, strict=True)
        return [part for sd, block in pairs for part in times(sd, block, self.size)]

    def parts(self, without: str = "") -> list[Covariance]:
        """Return the fixed errors, but for any that have this name."""
        return [part for name, parts in self.fixed.items() if name != without for part in parts]

    def holding(self, nuisance: Array) -> "Group":
        """Return this group with its error terms fixed at one row of hyperparameters."""
        fixed = dict(self.fixed)
        for term, (scales, shapes) in zip(
            self.terms, locate(self.terms, nuisance[None]), strict=True
        ):
            parts = term.covariance(float(scales[0]), int(shapes[0]))
            fixed[term.kind] = [*fixed.get(term.kind, []), *parts]
        return replace(self, terms=[], fixed=fixed)

    def recording(self, stream: str, **adjustments: float | str) -> "Group":
        """Return this group with a note of what was done to one of its streams."""
        own = {**self.adjustments.get(stream, {}), **adjustments}
        return replace(self, adjustments={**self.adjustments, stream: own})

    @property
    def size(self) -> int:
        return len(self.values)

    @cached_property
    def priors(self) -> dict[str, Prior]:
        """The prior of each hyperparameter, in the order of the columns of `nuisance`."""
        return priors_of(self.terms)

    @cached_property
    def loadings(self) -> Array:
        """The effect LHᵀ of each weight on the values, with shape (rank, n)."""
        return np.vstack([source.loadings for source in self.sources])

    @property
    def blocks(self) -> list[list[Covariance]]:
        """The covariance H T_b Hᵀ of each block."""
        return [block for source in self.sources for block in source.blocks]

    @property
    def typical(self) -> Array:
        """Each block's mean variance at held-out runs."""
        return np.hstack([source.typical for source in self.sources])

    @property
    def log_jacobian(self) -> float:
        """What moving the observations to a transformed scale adds to their log density."""
        return sum(float(np.log(each.slope / each.match.scale).sum()) for each in self.comparisons)
