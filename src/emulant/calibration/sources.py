"""An emulator's part in a likelihood: its weights and variances at the streams' settings."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import Across, apply, mapped
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank
from emulant.data.operators import LinearMap
from emulant.emulation.blocks import BlockModel
from emulant.emulation.emulator import Emulator, Output
from emulant.gp.process import Pullback


@dataclass(frozen=True, eq=False)
class Source:
    """One output's model, seen through `map` at each setting of the control inputs.

    The model's inputs are `values[:, columns]`, except where `controls` (settings, p) is not NaN.
    Its weights at the settings stand side by side. Its variances are averaged over them and
    widened by a stated `inflation`, or else by the `guard` that left-out runs call for. Its errors'
    correlation between settings is averaged over the design.
    Any `cleaned` loadings stand in for the model's own at the observations.
    """

    emulator: Emulator
    output: Output
    map: LinearMap
    columns: Array
    controls: Array
    setting: Array
    forced_mean: bool
    inflation: float | None
    cleaned: Array | None = None
    guard: float = 1.0

    @property
    def model(self) -> BlockModel:
        return self.output.model

    @property
    def used(self) -> Array:
        return self.output.used

    @property
    def design(self) -> Array:
        return np.asarray(self.emulator.design[self.used])

    @cached_property
    def key(self) -> object:
        """What sources with the same weights and variances have in common."""
        return self.model, self.forced_mean, self.factor, self.controls.tobytes()

    def sketched(self) -> "Source":
        """Return this source with the model's cheaper `sketch`."""
        return replace(self, output=replace(self.output, model=self.model.sketch))

    def evaluate(self, values: Array) -> tuple[Array, Array]:
        """Return the weights (n, settings × rank) and the variances (n, blocks)."""
        weights, variances = self.model.evaluate(self._inputs(values), self.forced_mean)
        return self._gather(weights, variances, len(values))

    def linearise(self, values: Array) -> tuple[Array, Array, Pullback]:
        """Return those, and a function from gradients in them to the gradient in `values`."""
        count, settings = len(values), len(self.controls)
        weights, variances, inner = self.model.linearise(self._inputs(values), self.forced_mean)

        def pullback(d_weights: Array, d_variances: Array) -> Array:
            shared = np.repeat(d_variances * self.factor / settings, settings, axis=0)
            inputs = inner(d_weights.reshape(weights.shape), shared).reshape(count, settings, -1)
            gradient = np.zeros(values.shape)
            np.add.at(gradient.T, self.columns, (inputs * np.isnan(self.controls)).sum(1).T)
            return gradient

        return (*self._gather(weights, variances, count), pullback)

    @cached_property
    def loadings(self) -> Array:
        """The effect of each weight on the observations."""
        if self.cleaned is not None:
            return self.cleaned
        own = self.setting == np.arange(len(self.controls))[:, None]
        return np.asarray(own[:, None] * apply(self.map, self.model.loadings)).reshape(
            -1, own.shape[1]
        )

    @property
    def within_loadings(self) -> bool:
        """Whether the blocks' errors lie in the span of the loadings."""
        return all(block.covariance is None for block in self.model.blocks)

    @property
    def has_components(self) -> bool:
        """Whether the loadings are those of principal components, seen at one setting."""
        return bool(self.model.blocks) and self.within_loadings and len(self.controls) == 1

    @cached_property
    def blocks(self) -> list[list[Covariance]]:
        """The covariance over the observations that each block's variance multiplies."""
        if self.cleaned is not None:
            return [[LowRank(rows)] for rows in self.model.by_block(self.cleaned)]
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

    @property
    def factor(self) -> float:
        return self.inflation or self.guard

    @property
    def typical(self) -> Array:
        """Each block's mean variance at held-out runs, inflated."""
        return np.asarray(self.factor * self.output.held_out[1].mean(0))

    def _inputs(self, values: Array) -> Array:
        inputs = np.where(np.isnan(self.controls), values[:, None, self.columns], self.controls)
        return inputs.reshape(-1, len(self.columns))

    def _gather(self, weights: Array, variances: Array, count: int) -> tuple[Array, Array]:
        if len(self.controls) > 1:
            variances = variances.reshape(count, len(self.controls), -1).mean(1)
        return weights.reshape(count, -1), self.factor * variances

    @cached_property
    def _correlations(self) -> list[Array]:
        """Each block's covariance between the settings, scaled to a mean variance of one."""
        runs = self.design[np.lexsort(self.design.T)]
        step = max(len(runs) // 16, 1)
        between = (runs[::step] + np.roll(runs[::step], 1, axis=0)) / 2
        levels = [bool(parameter.levels) for parameter in self.model.space.parameters]
        points = np.where(levels, runs[::step], between)
        free = np.isnan(self.controls)
        units = [self.model.space.scale(np.where(free, point, self.controls)) for point in points]
        sums = [
            sum(block.process.covariance(unit, self.forced_mean) for unit in units)
            for block in self.model.blocks
        ]
        return [total / np.diag(total).mean() for total in sums] or [np.eye(len(self.controls))]
