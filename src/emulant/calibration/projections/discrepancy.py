"""A stream's discrepancy at the projected cells and settings, jointly with that at its values."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from emulant.arrays import Array
from emulant.calibration.comparison import Comparison
from emulant.calibration.errors.correlated import SAMPLED_KNOTS
from emulant.calibration.errors.detail import Detail
from emulant.calibration.errors.fields import Field
from emulant.calibration.errors.sites import axes_of, interpolation, knots
from emulant.calibration.projections.conditioning import Summand
from emulant.calibration.projections.inputs import Inputs
from emulant.covariance.simple import Dense
from emulant.data.operators.linear import LinearMap, Sparse
from emulant.emulation.space import Parameter
from emulant.errors import InputError


@dataclass(frozen=True, eq=False)
class Departure:
    """How reality departs from the simulator: `coefficients` (k, draws) of k patterns.

    `patterns` has a map (cells, k) for each setting. If `latent`, the departure is added before the
    output's transform is undone.
    """

    patterns: list[Sparse]
    coefficients: Array
    latent: bool

    def at(self, settings: Array) -> "Departure":
        """Return the departure at some of the settings."""
        return replace(self, patterns=[self.patterns[setting] for setting in settings])

    def of(self, weights: Sparse, cells: Array, draws: Array) -> Array:
        """Return weighted sums of some cells, with shape (settings, sums, draws)."""
        return np.array([weights @ own[cells] @ self._columns(draws) for own in self.patterns])

    def _columns(self, draws: Array) -> Array:
        whole = len(draws) == self.coefficients.shape[1]
        return self.coefficients if whole else self.coefficients[:, draws]


class ExtendedField:
    """Draws from the prior of a discrepancy, at its own knots and at new ones for the projection.

    `summands` are what they add to the statistics `matrix @ values`: the correlated part, and the
    part that is independent between values.
    """

    def __init__(
        self,
        field: Field,
        scales: Array,
        shapes: Array,
        comparison: Comparison,
        inputs: Inputs,
        cells: Array,
        matrix: Array,
        rng: np.random.Generator,
    ) -> None:
        joint, self._patterns = _extended(field, comparison, inputs, cells)
        self._comparison, old = comparison, field.map.shape[1]
        self._variances, self._shapes, self._cross = scales**2, shapes, dict[int, Array]()

        from_knots = field.map.T @ matrix.T
        self._draws = np.empty((len(scales), self._patterns[0].shape[1]))
        seen, whites = np.empty((len(scales), len(matrix))), np.empty(len(scales))
        covariances = {}
        for shape in np.unique(self._shapes).tolist():
            own = np.flatnonzero(self._shapes == shape)
            covariance, white = joint.at_knots(shape)
            cross = covariance[:, :old] @ from_knots
            covariances[shape], self._cross[shape] = from_knots.T @ cross[:old], cross[old:].copy()

            prior = Dense(covariance).draw(len(own), rng)
            rough_sd = np.sqrt(white / (1 - white) * np.diag(covariance)[old:])
            self._draws[own] = scales[own, None] * rng.normal(prior[:, old:], rough_sd)
            seen[own], whites[own] = scales[own, None] * prior[:, :old] @ from_knots, white
        self.summands = [
            Summand(self._variances, self._shapes, covariances, seen),
            Summand.of_one_shape(whites * self._variances, matrix * field.white @ matrix.T, rng),
        ]

    def given(self, corrections: Array) -> Departure:
        """Return the draws at the new knots, moved by the `corrections` of Matheron's rule."""
        draws = self._draws.copy()
        for shape, cross in self._cross.items():
            own = self._shapes == shape
            draws[own] += self._variances[own, None] * corrections[own] @ cross.T
        latent = self._comparison.link is not None
        to_model_units = 1.0 if latent else self._comparison.match.scale
        return Departure(self._patterns, np.ascontiguousarray(to_model_units * draws.T), latent)


class ExtendedDetail:
    """The same for misplaced detail, which is a sum of a few patterns for each width."""

    def __init__(
        self,
        detail: Detail,
        scales: Array,
        shapes: Array,
        comparison: Comparison,
        inputs: Inputs,
        matrix: Array,
        rng: np.random.Generator,
    ) -> None:
        widths = np.unique(shapes).tolist()
        effects = [detail.factors[width] @ matrix.T for width in widths]
        self._effects = np.vstack(effects)
        self._sd = scales[:, None] * (shapes[:, None] == np.repeat(widths, list(map(len, effects))))
        self._draws = self._sd * rng.standard_normal(self._sd.shape)
        covariances = {width: own.T @ own for width, own in zip(widths, effects, strict=True)}
        self.summands = [Summand(scales**2, shapes, covariances, self._draws @ self._effects)]

        patterns = np.vstack([detail.cell_patterns(width) for width in widths]).T
        self._patterns, self._latent = [patterns] * len(inputs.settings), bool(comparison.link)

    def given(self, corrections: Array) -> Departure:
        """Return the draws of the patterns' sizes, moved by the `corrections`."""
        draws = self._draws + self._sd**2 * (corrections @ self._effects.T)
        return Departure(self._patterns, np.ascontiguousarray(draws.T), self._latent)


def _extended(
    field: Field, comparison: Comparison, inputs: Inputs, cells: Array
) -> tuple[Field, list[Sparse]]:
    """Return the field with more knots, and for each setting the map from those to the cells."""
    layout, names = comparison.output.layout, [axis.name for axis in field.axes]
    controls, setting = np.zeros((1, 0)), np.zeros(len(inputs.settings), int)
    if "controls" in names:
        controls, setting = np.unique(_positions(comparison, inputs), axis=0, return_inverse=True)

    site_cells = np.tile(cells, len(controls))
    points = {a.name: a.points[site_cells] for a in axes_of(layout, np.arange(layout.size), names)}
    points["controls"] = controls.repeat(len(cells), axis=0)
    sites = [replace(axis, points=points[axis.name]) for axis in field.axes]
    centres, box = knots(sites, len(site_cells), SAMPLED_KNOTS) if sites else ([], 0 * site_cells)
    axes = [
        replace(old, points=np.vstack([old.points, new.points]))
        for old, new in zip(field.axes, centres, strict=True)
    ]
    variance = np.sum(comparison.spread**2, axis=0)[site_cells]
    spread = np.r_[field.spread, np.sqrt(np.bincount(box, variance) / np.bincount(box))]

    to_sites = sparse.csr_array(interpolation(sites, centres, box))
    to_cells = LinearMap.picking(cells, layout.size).tosparse().T.tocsr()
    maps = [
        to_cells @ to_sites[i * len(cells) : (i + 1) * len(cells)] for i in range(len(controls))
    ]
    return replace(field, axes=axes, spread=spread, _correlations={}), [maps[i] for i in setting]


def _positions(comparison: Comparison, inputs: Inputs) -> Array:
    """Return where each projected setting lies among the stream's control inputs."""
    space, names = comparison.emulator.space, list(comparison.controls)
    columns = [space.names.index(name) for name in names]
    drawn = np.isnan(inputs.settings[0, columns]) & (np.ptp(inputs.draws[:, columns], axis=0) > 0)
    if drawn.any():
        raise InputError(f"The discrepancy depends on {names}. Set each in fixed=.")
    settings = inputs.all(slice(1))[0][:, columns]
    return np.column_stack(list(map(Parameter.position, (space[k] for k in names), settings.T)))
