"""A source whose prediction is not linear in the surrogate's weights.

An operator that averages a transformed output must see it on its own scale. So the link is undone
in every cell, exactly, and the result is written in a basis over the observed values, which gives
the solvers new weights. Only the emulator's error is linearised, about the closest fits.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from emulant.arrays import Array, evenly
from emulant.calibration.algebra import apply, independent, mapped, orthonormal
from emulant.calibration.parameters import Parameters
from emulant.calibration.sources import FAILED, Source
from emulant.calibration.surrogate import SimulatorModel
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank
from emulant.data.operators.linear import LinearMap, scaled
from emulant.emulation.selection.scoring import CENSORED
from emulant.gp.base import Pullback

TRIALS, CLOSEST, ROUNDS = 128, 8, 5  # The search for close fits keeps the best of each round.
# The basis holds each trial's departure from the closest fit to within an absolute error, in
# standard errors of the observations, or a relative one.
ABSOLUTE, RELATIVE = 0.03, 1e-3
FEW = 16  # A basis for so few values is complete.
STEP = 1e-5  # Of a forward difference, in standard deviations of the trials.
SNAPSHOTS = 10**7  # The most numbers in a set of trial predictions.
MANY_CELLS, SHORTCUT_CELLS = 4000, 384
# Held-out runs share the completion of censored values, and cells that are about to reach a bound
# err in a way that no linearisation holds. Both pass for information, unless they are so inflated.
COMPLETED = 10.0
SHORTCUT_ERROR = 0.1  # The most, in standard errors, on trials that a shortcut has not seen.


class Shortcut(NamedTuple):
    """A regression of the weights on a few cells (gappy proper orthogonal decomposition).

    The cells are link⁻¹(mean + w @ loadings), and the weights (cells - centre) @ coefficients.
    """

    mean: Array
    loadings: Array
    centre: Array
    coefficients: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class NonlinearSource(Source):
    """The prediction `operator(link⁻¹(cells))`, as `centre + weights @ basis`.

    `map` is its linearisation in the latent cells. `unit` is the error of each value, by which
    the basis is orthonormal. `curvature` is the variance of each cell that the link gives the
    emulator's error beyond its linearisation.
    """

    operator: LinearMap
    unit: Array
    centre: Array
    basis: Array
    curvature: Array
    trials: Array
    shortcut: Shortcut | None = None

    @classmethod
    def of(cls, source: Source, observed: Array, unit: Array, parameters: Parameters) -> Self:
        """Undo a source's link, and linearise it where it comes closest to the observed values."""
        given = {item.name: getattr(source, item.name) for item in fields(Source)}
        none = np.zeros((0, len(observed)))
        first = cls(
            **given,
            operator=source.map,
            unit=unit,
            centre=observed,
            basis=none,
            curvature=none,
            trials=none,
        )
        trials = first._searched(parameters)
        gain, curvature = first._linearised(trials[:CLOSEST])
        linear = LinearMap((scaled(source.map.factors[0], columns=gain), *source.map.factors[1:]))
        return replace(first, map=linear, curvature=curvature, trials=trials).near(trials[:CLOSEST])

    def near(self, values: Array) -> Self:
        # A snapshot of many cells is large, so fewer are taken.
        most = max(SNAPSHOTS // len(self._touched), 2 * CLOSEST)
        values, trials = evenly(values, most), evenly(self.trials, most)
        snapshots = np.vstack([values, trials])
        predictions = self._predict(snapshots)[0] / self.unit
        finite = np.isfinite(predictions).all(1)
        centre = predictions[0]
        departures = predictions[finite] - centre
        tolerances = np.maximum(ABSOLUTE, RELATIVE * np.linalg.norm(departures, axis=1))[:, None]

        errors = orthonormal(self.error_loadings / self.unit)
        others = (departures - departures @ errors.T @ errors) / tolerances
        turn, sizes, axes = np.linalg.svd(others, full_matrices=False)
        left = np.cumsum((turn * sizes)[:, ::-1] ** 2, axis=1)[:, ::-1]
        needed = (left.max(0) > 1) | (len(centre) <= FEW)
        basis = np.vstack([errors, orthonormal(axes[needed], errors)])
        source = replace(self, centre=centre * self.unit, basis=basis * self.unit, shortcut=None)
        unseen = (np.arange(len(snapshots)) < len(values)) & (np.arange(len(snapshots)) % 4 == 1)
        weights = departures @ basis.T
        return source._with_shortcut(snapshots[finite], weights, tolerances, unseen[finite])

    def truncation(self, values: Array) -> float:
        kept = self.centre + self.evaluate(values)[0] @ self.basis
        lost = (self._predict(values)[0] - kept) / self.unit
        return float(np.sqrt(np.nanmean(np.vecdot(lost, lost))))

    def evaluate(self, values: Array) -> tuple[Array, Array]:
        if self.shortcut is None:
            predictions, variances = self._predict(values)
            return self._weights(predictions), variances
        weights, variances = super().evaluate(values)
        return self._linked(weights)[0], variances

    def linearise(self, values: Array) -> tuple[Array, Array, Pullback]:
        own, variances, inner = super().linearise(values)
        weights, latent = self._linked(own)
        with np.errstate(over="ignore", invalid="ignore"):
            slope = self.output.link.inverse_slope(latent)

        def pullback(d_weights: Array, d_variances: Array) -> Array:
            if self.shortcut:
                d_cells, loadings = d_weights @ self.shortcut.coefficients.T, self.shortcut.loadings
            else:
                d_values = (d_weights @ self._projector.T)[:, None] * self._at_setting
                d_cells = apply(self._from_touched.T, d_values.reshape(len(latent), -1))
                loadings = self._touched_loadings
            d_own = np.nan_to_num((d_cells * slope) @ loadings.T)
            return inner(d_own.reshape(own.shape), d_variances)

        return weights, variances, pullback

    @property
    def is_truncated(self) -> bool:
        return True

    @property
    def key(self) -> object:
        return self

    @property
    def mean(self) -> Array:
        return self.centre

    @property
    def loadings(self) -> Array:
        return self.basis

    @property
    def error_weights(self) -> Array:
        return np.asarray(self.error_loadings @ self._projector)

    @property
    def has_components(self) -> bool:
        return False

    @property
    def least_inflation(self) -> float:
        return COMPLETED if CENSORED in self.output.choices and not self.stated_inflation else 1.0

    @property
    def remainder(self) -> list[Covariance]:
        own, factor = self.model.remainder, self.least_inflation
        parts = self.seen(LowRank(own.factor, factor * own.noise))
        if self.curvature.any():
            parts += mapped(self.operator, independent(factor * self.curvature))
        return parts

    def _predict(self, values: Array) -> tuple[Array, Array]:
        """Return the exact prediction (n, values), and the variances."""
        weights, variances = super().evaluate(values)
        with np.errstate(over="ignore", invalid="ignore"):
            return self._seen(self.output.natural(self._latent(weights))), variances

    def _linked(self, own: Array) -> tuple[Array, Array]:
        """Return this source's weights, given the model's own, and the latent cells between."""
        with np.errstate(over="ignore", invalid="ignore"):
            if self.shortcut is None:
                latent = self._latent(own)
                return self._weights(self._seen(self.output.natural(latent))), latent
            mean, loadings, centre, coefficients = self.shortcut
            latent = mean + own @ loadings
            return _marked((self.output.natural(latent) - centre) @ coefficients), latent

    def _with_shortcut(
        self, values: Array, weights: Array, tolerances: Array, unseen: Array
    ) -> Self:
        """Add a shortcut if there are many cells, and it gives the weights at `unseen` values."""
        if len(self._touched) <= MANY_CELLS or len(self.controls) > 1 or not unseen.any():
            return self
        some = np.random.default_rng(0).choice(self._touched, SHORTCUT_CELLS, replace=False)
        mean, loadings = self.model.mean[some], self.model.loadings[:, some]
        cells = self.output.natural(mean + super().evaluate(values)[0] @ loadings)
        departures = cells - cells[0]
        known, wanted = (part[~unseen] / tolerances[~unseen] for part in (departures, weights))
        coefficients = np.linalg.lstsq(known, wanted, rcond=1e-9)[0]
        errors = np.linalg.norm(departures[unseen] @ coefficients - weights[unseen], axis=1)
        if errors.max() > SHORTCUT_ERROR:
            return self
        return replace(self, shortcut=Shortcut(mean, loadings, cells[0], coefficients))

    def _latent(self, weights: Array) -> Array:
        """Return the cells that the operator touches, with a row for each point and setting."""
        rows = weights.reshape(len(weights) * len(self.controls), -1)
        return np.asarray(self.model.mean[self._touched] + rows @ self._touched_loadings)

    def _seen(self, cells: Array) -> Array:
        """Apply the operator, and take each value from its own setting."""
        seen = apply(self._from_touched, cells).reshape(-1, len(self.controls), len(self.unit))
        return np.asarray(seen[:, self.setting, np.arange(len(self.unit))])

    def _weights(self, predictions: Array) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            return _marked((predictions - self.centre) @ self._projector)

    def _searched(self, parameters: Parameters) -> Array:
        """Return trial parameter values, the closest fits first, by a cross-entropy search."""
        prior, rng = parameters.joint, np.random.default_rng(0)
        x, misfits = prior.sample(TRIALS, rng), np.empty(0)
        for _ in range(ROUNDS):
            predictions = self._predict(parameters.values(x[len(misfits) :]))[0]
            misfits = np.r_[misfits, np.log1p(abs(predictions - self.centre) / self.unit).sum(1)]
            order = np.argsort(misfits)
            best = prior.scores(x[order[:CLOSEST]]).clip(-8, 8)
            steps = rng.standard_normal((TRIALS // 2, CLOSEST)) @ (best - best.mean(0))
            proposed = prior.values(best[0] + steps / np.sqrt(CLOSEST))
            x = np.vstack([x, proposed[np.isfinite(prior.logpdf(proposed))], prior.sample(1, rng)])
        return parameters.values(x[order])

    def _linearised(self, values: Array) -> tuple[Array, Array]:
        """Return each cell's slope at some fits, and the variance that the slope leaves out."""
        mean, sd = self.model.predict(self._inputs(values), self.forced_mean)
        mean, sd, link = mean[:, self._touched], sd[:, self._touched], self.output.link
        gain, curvature = np.zeros((2, len(self.model.mean)))
        slope = link.expected_slope(mean, sd)
        expected, spread = link.moments(mean, sd)
        squares = spread**2 + (expected - link.inverse(mean)) ** 2
        gain[self._touched] = np.sqrt(np.mean(slope**2, axis=0))
        curvature[self._touched] = np.mean(squares - (slope * sd) ** 2, axis=0).clip(0)
        return gain, curvature

    @cached_property
    def _projector(self) -> Array:
        return np.asarray((self.basis / self.unit**2).T)

    @cached_property
    def _touched(self) -> Array:
        return self.operator.touched

    @cached_property
    def _from_touched(self) -> LinearMap:
        first, *others = self.operator.factors
        return LinearMap((first.tocsc()[:, self._touched].tocsr(), *others))

    @cached_property
    def _touched_loadings(self) -> Array:
        return self.model.loadings[:, self._touched]


class SimulatedSource(NonlinearSource):
    """The same for a `Simulator`, whose cells come from the function itself."""

    def evaluate(self, values: Array) -> tuple[Array, Array]:
        """Call the function on only so many points at a time that their cells fit in memory."""
        cells = len(self.controls) * len(self.model.mean)
        batches = np.array_split(values, min(1 + len(values) * cells // SNAPSHOTS, len(values)))
        weights, variances = zip(*map(super().evaluate, batches), strict=True)
        return np.vstack(weights), np.vstack(variances)

    def linearise(self, values: Array) -> tuple[Array, Array, Pullback]:
        """Take forward differences all together, since the function may be vectorised."""
        sizes = STEP * self.trials.std(0)
        free = np.flatnonzero(sizes > 1e-3 * STEP * np.abs(self.trials).max(0))
        inwards = self.trials.mean(0) - values  # So that the steps stay within bounds.
        steps = np.copysign(sizes, inwards).T[free, :, None]  # (free, n, 1)
        moved = values + steps * np.eye(values.shape[1])[free, None]  # (free, n, p)
        every_weight, every_variance = self.evaluate(np.vstack([values, *moved]))
        weights, moved_weights = np.split(every_weight, [len(values)])
        slopes = (moved_weights.reshape(len(free), *weights.shape) - weights) / steps

        def pullback(d_weights: Array, d_variances: Array) -> Array:
            gradient = np.zeros(values.shape)
            gradient[:, free] = np.vecdot(slopes, d_weights).T
            return gradient

        return weights, every_variance[: len(values)], pullback

    @property
    def error_loadings(self) -> Array:
        return np.zeros((0, len(self.unit)))

    def _predict(self, values: Array) -> tuple[Array, Array]:
        assert isinstance(self.model, SimulatorModel)
        cells, variances = self.model.cells(self._inputs(values))
        return self._seen(cells[:, self._touched]), self._gather(cells, variances, len(values))[1]

    def _with_shortcut(
        self, values: Array, weights: Array, tolerances: Array, unseen: Array
    ) -> Self:
        return self  # The function gives all its cells at once.

    def _linearised(self, values: Array) -> tuple[Array, Array]:
        return np.ones(len(self.model.mean)), np.zeros(len(self.model.mean))


def _marked(weights: Array) -> Array:
    """Mark the rows of weights that are not all finite, or are vast, as failed."""
    weights[~(np.abs(weights) < FAILED).all(1)] = FAILED
    return weights
