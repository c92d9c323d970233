"""An emulator's part in a likelihood: its weights and variances at the streams' settings."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import Across, apply, mapped
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank
from emulant.data.operators import LinearMap
from emulant.emulation.blocks import BlockModel
from emulant.emulation.emulator import Emulator
from emulant.emulation.output import Output
from emulant.gp.base import Pullback

FAILED = 1e30  # Stands for the weights where the surrogate has no finite prediction.
FARTHEST = 1e3  # In widths of the design. A prior with a heavy tail proposes inputs of any size.


@dataclass(frozen=True, eq=False)
class Source:
    """One output's model, seen through `map` at each setting of the control inputs.

    The model's inputs are `values[:, columns]`, except where `controls` (settings, p) is not NaN.
    Its weights at the settings stand side by side, and its variances are averaged over them. Its
    errors' correlation between settings is averaged over the design.

    A `stated_inflation` multiplies the variances. Without one, the adjustments may set an
    `inflation` τ, which adds a `variance_floor` to them in quadrature, and `shrunken` loadings.
    `crowding` is the held-out variance near the observations, as a share of that of all the runs.
    """

    streams: tuple[str, ...]
    emulator: Emulator
    output: Output
    map: LinearMap
    columns: Array
    controls: Array
    setting: Array
    forced_mean: bool
    stated_inflation: float | None
    inflation: float = 1.0
    crowding: float = 1.0
    shrunken: Array | None = None

    @property
    def model(self) -> BlockModel:
        return self.output.model

    @property
    def used(self) -> Array:
        return self.output.used

    @property
    def design(self) -> Array:
        return np.asarray(self.emulator.design[self.used])

    @property
    def key(self) -> object:
        """What sources with the same weights and variances have in common."""
        inputs = self.columns.tobytes(), self.controls.tobytes()
        model = self.model.blocks or self.model, self.model.mixing.tobytes()  # Outputs may share.
        inflation = self.stated_inflation, self.inflation, self.crowding
        return model, self.forced_mean, inflation, inputs

    def near(self, values: Array) -> Self:
        """Return the same source in weights that are accurate near these values, the best first."""
        return self

    def truncation(self, values: Array) -> float:
        """Return what the weights miss of the prediction at these values, in standard errors."""
        return 0.0

    @property
    def is_truncated(self) -> bool:
        """Whether the weights are those of a basis for a prediction that is not linear."""
        return False

    @property
    def least_inflation(self) -> float:
        """The inflation that it needs for errors which held-out runs cannot show."""
        return 1.0

    def with_inflation(self, inflation: float, crowding: float = 1.0) -> Self:
        return replace(self, inflation=inflation, crowding=crowding)

    @property
    def regimes(self) -> tuple["Source", ...]:
        """A source for each regime, if the output has several."""
        return ()

    @property
    def leading(self) -> "Source":
        """The source of the regime that fits best."""
        return self

    @property
    def leading_blocks(self) -> Array:
        """That regime's columns among the variances."""
        return np.arange(len(self.blocks))

    def approximation(self) -> Self:
        """Return this source with the model's cheaper variances from a subset of the runs."""
        return replace(self, output=replace(self.output, model=self.model.approximation))

    def evaluate(self, values: Array) -> tuple[Array, Array]:
        """Return the weights (n, settings × rank) and the variances (n, blocks)."""
        weights, variances = self.model.evaluate(self._inputs(values), self.forced_mean)
        return self._gather(weights, variances, len(values))

    def linearise(self, values: Array) -> tuple[Array, Array, Pullback]:
        """Return those, and a function from gradients in them to the gradient in `values`."""
        count, settings = len(values), len(self.controls)
        weights, variances, inner = self.model.linearise(self._inputs(values), self.forced_mean)
        gathered, inflated = self._gather(weights, variances, count)

        def pullback(d_weights: Array, d_variances: Array) -> Array:
            # The slope of √(v² + floor²) in v is v over that root.
            slope = uninflated(inflated, self.variance_floor) / np.maximum(inflated, 1e-300)
            shared = np.repeat(d_variances * slope * self._factor / settings, settings, axis=0)
            inputs = inner(d_weights.reshape(weights.shape), shared).reshape(count, settings, -1)
            gradient = np.zeros(values.shape)
            np.add.at(gradient.T, self.columns, (inputs * np.isnan(self.controls)).sum(1).T)
            return gradient

        return gathered, inflated, pullback

    @property
    def mean(self) -> Array:
        """The constant part of the prediction."""
        return self.map @ self.model.mean

    @property
    def loadings(self) -> Array:
        """The effect of each weight on the values."""
        return self.error_loadings

    @cached_property
    def error_loadings(self) -> Array:
        """The effect on the values of an error in each of the model's own weights."""
        if self.shrunken is not None:
            return self.shrunken
        seen = self._at_setting[:, None] * apply(self.map, self.model.loadings)
        return np.asarray(seen.reshape(-1, len(self.setting)))

    @cached_property
    def _at_setting(self) -> Array:
        return np.asarray(self.setting == np.arange(len(self.controls))[:, None])

    @property
    def error_weights(self) -> Array:
        """The map from errors in the model's own weights to errors in this source's."""
        return np.eye(len(self.loadings))

    @property
    def remainder(self) -> list[Covariance]:
        """The emulator's error that does not depend on the parameters."""
        return self.seen(self.model.remainder)

    @property
    def within_loadings(self) -> bool:
        """Whether the blocks' errors lie in the span of the loadings."""
        return self.model.spanned

    @property
    def has_components(self) -> bool:
        """Whether the loadings are those of principal components, seen at one setting."""
        return bool(self.model.blocks) and self.within_loadings and len(self.controls) == 1

    @cached_property
    def blocks(self) -> list[list[Covariance]]:
        """The covariance over the observations that each block's variance multiplies."""
        if self.shrunken is not None:
            return [[LowRank(rows)] for rows in self.model.by_block(self.shrunken)]
        return [self.seen(part, i) for i, part in enumerate(self.model.covariances)]

    def seen(self, covariance: Covariance, block: int = -1) -> list[Covariance]:
        """Map a covariance of cells, with a block's correlation between the settings."""
        parts = mapped(self.map, covariance)
        if len(self.controls) == 1:
            return parts
        return [Across(part, self._correlations[block], self.setting) for part in parts]

    def nugget(self, block: int) -> LowRank:
        """Return the typical covariance over cells by which a new run exceeds the forced mean."""
        new, forced = (self.model.evaluate(self.design, flag)[1] for flag in (False, True))
        covariance = self.model.covariances[block]
        factor = covariance.factor if isinstance(covariance, LowRank) else self.model.loadings[:0]
        return LowRank(np.sqrt(np.mean(new - forced, axis=0)[block]) * factor)

    def inflated(self, variances: Array) -> Array:
        """Return the model's variances as the likelihood uses them."""
        return np.asarray(np.hypot(self._factor * variances, self.variance_floor))

    @property
    def variance_floor(self) -> Array:
        """The least that each block's inflated variance can be. A typical one grows τ times."""
        return np.asarray(np.sqrt(self.inflation**2 - 1) * self.crowding * self._held_out)

    @property
    def added_variances(self) -> Array:
        """What the inflation adds to each block's typical variance."""
        return (self.inflation - 1) * self.crowding * self._held_out

    @property
    def typical(self) -> Array:
        """Each block's mean variance at held-out runs, inflated."""
        return self.inflated(self._held_out)

    @property
    def _factor(self) -> float:
        return self.stated_inflation or 1.0

    @cached_property
    def _held_out(self) -> Array:
        return np.asarray(self.output.held_out[1].mean(0))

    def _inputs(self, values: Array) -> Array:
        inputs = np.where(np.isnan(self.controls), values[:, None, self.columns], self.controls)
        return np.clip(inputs.reshape(-1, len(self.columns)), *self._reach)

    @cached_property
    def _reach(self) -> tuple[Array, Array]:
        """Limits on the inputs, far beyond the design, within which the emulator stays finite."""
        low, high = self.emulator.design.min(0), self.emulator.design.max(0)
        margin = FARTHEST * np.where(high > low, high - low, np.inf)
        logged = [parameter.log for parameter in self.emulator.space.parameters]
        return low - margin, np.where(logged, np.inf, high + margin)

    def _gather(self, weights: Array, variances: Array, count: int) -> tuple[Array, Array]:
        if len(self.controls) > 1:
            variances = variances.reshape(count, len(self.controls), -1).mean(1)
        return weights.reshape(count, weights.size // count), self.inflated(variances)

    @cached_property
    def _correlations(self) -> list[Array]:
        """Each block's covariance between the settings, scaled to a mean variance of one."""
        runs = self.design[np.lexsort(self.design.T)]
        step = max(len(runs) // 16, 1)
        between = (runs[::step] + np.roll(runs[::step], 1, axis=0)) / 2
        levels = [bool(parameter.levels) for parameter in self.model.space.parameters]
        points = np.where(levels, runs[::step], between)
        free = np.isnan(self.controls)
        inputs = [np.where(free, point, self.controls) for point in points]
        sums = np.sum([self.model.input_covariances(x, self.forced_mean) for x in inputs], axis=0)
        return [total / np.diag(total).mean() for total in sums] or [np.eye(len(self.controls))]


def uninflated(variances: Array, floor: Array) -> Array:
    """Take a `variance_floor` out of inflated variances."""
    return np.asarray(np.sqrt(np.maximum(variances - floor, 0)) * np.sqrt(variances + floor))


def side_by_side(parts: list[tuple[Array, Array, Pullback]]) -> tuple[Array, Array, Pullback]:
    """Join several sources' weights, variances and pullbacks."""
    weights, variances, pullbacks = zip(*parts, strict=True)

    def pullback(d_weights: Array, d_variances: Array) -> Array:
        total = np.zeros(1)
        for w, v, inner in zip(weights, variances, pullbacks, strict=True):
            total = total + inner(d_weights[:, : w.shape[1]], d_variances[:, : v.shape[1]])
            d_weights, d_variances = d_weights[:, w.shape[1] :], d_variances[:, v.shape[1] :]
        return total

    return np.hstack(weights), np.hstack(variances), pullback
