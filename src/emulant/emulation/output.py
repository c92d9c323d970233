"""The emulator of one output: a block model, with its transform, bounds and regimes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from emulant.arrays import Array, Seed
from emulant.data.layout import Layout
from emulant.emulation.blocks import BlockModel
from emulant.emulation.classifier import Classifier
from emulant.emulation.predictive import LatentNormal, Predictive
from emulant.emulation.transforms import UNBOUNDED, Bounds, Transform


@dataclass(frozen=True, eq=False)
class Output:
    """The emulator of one output. With a `transform`, `model` describes the transformed values.

    `used` marks the ensemble's runs that it was fitted to; the rest `failed`, or repeat others.
    `held_out` has the weights and variances of each used run, predicted from the others. `choices`
    says what was chosen. Predictions keep to `bounds`. Bounds that the runs come near are in the
    transform as well, so an output with no transform is linear in its weights within the design.

    Where the runs fall into regimes, each has its own emulator in `branches`, and the `classifier`
    gives their probabilities. `model` is then the fit to all runs together, which they beat.
    """

    layout: Layout
    model: BlockModel
    transform: Transform | None
    used: Array
    failed: Array
    held_out: tuple[Array, Array]
    choices: dict[str, Any]
    bounds: Bounds = UNBOUNDED
    branches: tuple["Output", ...] = ()
    classifier: Classifier | None = None

    @property
    def regimes(self) -> tuple["Output", ...]:
        """The emulator of each regime, or just this one."""
        return self.branches or (self,)

    @property
    def linear(self) -> bool:
        """Whether the prediction is `model`'s own: there is no transform, and one regime."""
        return self.transform is None and not self.branches

    @property
    def link(self) -> Transform:
        """The map from the values of `model` to the output's own."""
        return self.transform or Transform.clipping(self.bounds)

    def probabilities(self, inputs: Array) -> Array:
        """Return the probability (n, regimes) of each regime."""
        if self.classifier is None:
            return np.ones((len(inputs), 1))
        return self.classifier.probabilities(self.model.space.scale(inputs))

    @property
    def held_out_probabilities(self) -> Array:
        """Those of each used run, given the other runs."""
        return self.classifier.held_out if self.classifier else np.ones((self.used.sum(), 1))

    def held_out_states(self, design: Array) -> list[tuple[Array, Array]]:
        """Return each regime's weights and variances at every used run, given the other runs."""
        if not self.branches:
            return [self.model.with_remainder(design[self.used], self.held_out)]
        states = [regime.model.in_batches(design[self.used]) for regime in self.branches]
        for regime, (weights, variances) in zip(self.branches, states, strict=True):
            own = regime.used[self.used]
            weights[own], variances[own] = regime.held_out
        pairs = zip(self.branches, states, strict=True)
        return [regime.model.with_remainder(design[self.used], state) for regime, state in pairs]

    def predictive(self, inputs: Array, forced_mean: bool = False) -> Predictive:
        """Return the distribution of each cell at each input."""
        regimes = [
            LatentNormal(*regime.model.predict(inputs, forced_mean), regime.link)
            for regime in self.regimes
        ]
        return Predictive(regimes, self.probabilities(inputs))

    def draw(
        self,
        inputs: Array,
        regimes: Array,
        rng: np.random.Generator,
        forced_mean: bool = False,
        shared: Seed = None,
    ) -> Array:
        """Return joint draws (count, n, cells), given the regime (count, n) of each.

        Outputs that share a basis get the same errors from the same `shared` seed.
        """
        first, *others = (
            regime.natural(regime.model.draw(inputs, len(regimes), rng, forced_mean, shared))
            for regime in self.regimes
        )
        for number, draws in enumerate(others, 1):
            first[regimes == number] = draws[regimes == number]
        return first

    def label(self, values: Array, *leading: str) -> xr.Variable:
        """Label values (..., cells), overwriting the cells that have none with NaN."""
        if not self.layout.valid.all():
            values[..., ~self.layout.valid] = np.nan
        shape = (*values.shape[:-1], *self.layout.shape)
        dims = (*leading, *self.layout.dims)
        return xr.Variable(dims, values.reshape(shape), self.layout.field.attrs)

    def moments(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array]:
        """Return the mean and the standard deviation (n, cells) in the output's own units."""
        return self.predictive(inputs, forced_mean).moments()

    def lazy_moments(self, inputs: Array, forced_mean: bool, chunks: int) -> Any:
        """Return `moments` as a Dask array (2, n, cells), with `chunks` inputs in each task."""
        import dask.array as da
        from dask.delayed import delayed

        output, parts = delayed(self, traverse=False), []
        for some in np.split(inputs, range(chunks, len(inputs), chunks)):
            task = delayed(np.stack)(output.moments(some, forced_mean))
            parts.append(da.from_delayed(task, (2, len(some), self.layout.size), float))
        return da.concatenate(parts, axis=1)

    def natural(self, latent: Array) -> Array:
        """Undo the transform, if there is one, and keep to the bounds."""
        return self.link.inverse(latent)
