"""Each value given all the others: for a response's correction, and for cross-validation."""

from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import Whitener, matrix, variances
from emulant.calibration.errors.base import locate
from emulant.calibration.errors.noise import Noise
from emulant.calibration.model import Group
from emulant.calibration.response import Cavities, Sites
from emulant.calibration.solvers.projected import BATCH, JITTER, Projected, projected
from emulant.calibration.solvers.statistics import Statistics

FEW = 64  # Up to this many values, the covariance is formed and inverted at every point.
NODES = 12  # About so many quadrature nodes serve each value, on average.
ALL = slice(None)

Columns: TypeAlias = Array | slice


class Inverted(NamedTuple):
    """Σ⁻¹r and the diagonal of Σ⁻¹ over (points, values), and rᵀΣ⁻¹r for each point."""

    solved: Array
    precision: Array
    distance: Array


class Conditionals:
    """The leave-one-out distributions of a group's values, whose covariance is Σ.

    With more than `FEW` values, Σ is held at one point: the `variances` and `hyperparameters`
    given here. So many values leave little doubt about the errors.
    """

    def __init__(self, group: Group, variances: Array, hyperparameters: Array) -> None:
        self.group, self.held = group, (variances, hyperparameters)
        self.pointwise = group.size <= FEW and bool(group.terms or group.blocks)
        self._shapes: dict[tuple[int, int], Array] = {}

    def inverted(
        self, weights: Array, variances: Array, hyperparameters: Array, columns: Columns = ALL
    ) -> Inverted:
        """Return the inverse's products at some points, for all the values or some `columns`."""
        if not self.pointwise:
            rows, solved = np.column_stack([np.ones(len(weights)), -weights]), self._solved[0]
            distance = np.vecdot(rows @ self._solved[1], rows)
            return Inverted(
                rows @ solved[:, columns], self.whitener.precision[None, columns], distance
            )
        residual = self.group.values - self.group.prediction(weights)
        inverse = np.linalg.inv(
            self.covariances(variances, hyperparameters) + self.group.free_levels()
        )
        solved = np.vecdot(inverse, residual[:, None])
        return Inverted(solved, np.einsum("nii->ni", inverse), np.vecdot(solved, residual))

    def covariances(self, variances: Array, hyperparameters: Array) -> Array:
        """Return Σ at each point, with shape (points, n, n)."""
        total = self._fixed + np.tensordot(variances, self._blocks, 1)
        for term, (scales, shapes) in enumerate(locate(self.group.terms, hyperparameters)):
            each = np.array([self._shape(term, shape) for shape in shapes.tolist()])
            total += scales[:, None, None] ** 2 * each
        return np.asarray(total * (1 + JITTER * np.eye(self.group.size)))

    def correction(self, weights: Array, variances: Array, hyperparameters: Array) -> Array:
        """Return what the normal likelihood of the group's sites lacks of its response's."""
        response, corrections = self.group.response, []
        assert response is not None
        step = max(BATCH // (NODES * self.group.size), 1)
        for start in range(0, len(weights), step):
            rows = slice(start, start + step)
            inverted = self.inverted(weights[rows], variances[rows], hyperparameters[rows])
            sites = self.group.sites(hyperparameters[rows])
            factor = self.group.noise_factor(hyperparameters[rows])
            cavities = self.cavities(inverted, weights[rows], hyperparameters[rows])
            corrections.append(response.correction(sites, cavities, inverted.distance, factor))
        return np.concatenate(corrections)

    def cavities(
        self, inverted: Inverted, weights: Array, hyperparameters: Array, columns: Columns = ALL
    ) -> Cavities:
        """Return the distribution of each latent value, given the other sites."""
        if self._is_exact:
            mean = self.group.mean[columns] + weights @ self.group.loadings[:, columns]
            return Cavities(mean, np.zeros((1, 1)))
        sites = self.group.sites(hyperparameters if self.pointwise else self.held[1][None])
        sites = Sites(sites.values[columns], sites.variances[:, columns])
        return Cavities.of(sites, inverted.solved, inverted.precision)

    @cached_property
    def whitener(self) -> Whitener:
        """The map that whitens Σ at the point where it is held."""
        group = self.group
        return Whitener(group.errors(*self.held), group.size, group.levels, quick=True)

    @cached_property
    def _is_exact(self) -> bool:
        """Whether the latent values are the prediction itself, with no error."""
        group, errors = self.group, self.group.latent_errors(*self.held)
        varying = group.blocks or any(not isinstance(term, Noise) for term in group.terms)
        return not (varying or group.levels is not None or variances(errors, group.size).any())

    @cached_property
    def _solved(self) -> tuple[Array, Array]:
        """Σ⁻¹ times the residual from the mean and times each loading, and their products."""
        rows = np.vstack([self.group.values - self.group.mean, self.group.loadings])
        solved = self.whitener.solve(rows)
        return solved, solved @ rows.T

    @cached_property
    def _fixed(self) -> Array:
        return matrix(self.group.parts(), self.group.size)

    @cached_property
    def _blocks(self) -> Array:
        size = self.group.size
        return np.reshape([matrix(block, size) for block in self.group.blocks], (-1, size, size))

    def _shape(self, term: int, shape: int) -> Array:
        if (term, shape) not in self._shapes:
            parts = self.group.terms[term].covariance(1.0, shape)
            self._shapes[term, shape] = matrix(parts, self.group.size)
        return self._shapes[term, shape]


def exact_solver(group: Group, statistics: Statistics) -> Projected:
    """Return the solver of a group's own likelihood, with the correction of any response."""
    if group.response is None:
        return projected(statistics)
    reference = group.reference
    if reference is None:
        reference = np.array([prior.quantile(0.5) for prior in group.priors.values()])
    return projected(statistics, Conditionals(group, group.typical, reference).correction)
