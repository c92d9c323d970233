"""Draws of a projected output, a few of its values at a time."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from emulant.arrays import Array
from emulant.calibration.projections.discrepancy import Departure
from emulant.calibration.projections.emulated import BlockError
from emulant.calibration.projections.inputs import Inputs
from emulant.calibration.surrogate import SimulatorModel
from emulant.data.operators.linear import Sparse
from emulant.emulation.output import Output

BATCH = 2**22  # Whole fields are drawn about this many values at a time.


@dataclass(frozen=True, eq=False)
class Regime:
    """The emulator of one regime, its `errors`, and any `departures` of reality from it."""

    output: Output
    errors: Sequence[BlockError]
    departures: Sequence[Departure] = ()

    def at(self, settings: Array) -> "Regime":
        """Return it at some of the projected settings."""
        errors = [error.at(settings) for error in self.errors]
        return Regime(self.output, errors, [each.at(settings) for each in self.departures])


@dataclass(frozen=True, eq=False)
class Values:
    """A regime's output at each draw and setting of the `inputs`.

    Each value's distribution is exact. Only if `joint` do the values of one draw form a field.
    Otherwise they share their standard normal `error`, so that their quantiles are smooth curves.
    """

    regime: Regime
    inputs: Inputs
    forced_mean: bool
    joint: bool
    error: Array
    rng: np.random.Generator

    def of(self, weights: Sparse) -> Array:
        """Return weighted sums of the cells, with shape (settings, sums, draws)."""
        cells, draws = np.unique(weights.indices), np.arange(len(self.error))
        weights, each = weights[:, cells], sparse.eye_array(len(cells), format="csr")
        if not self.joint and np.diff(weights.indptr).max() <= 1:
            return _summed(weights, self._natural(self._marginals(each, cells), cells, draws))
        if not self.joint and self.regime.output.transform is None:
            return self._marginals(weights, cells) + self._departure(weights, cells, draws, False)

        size = max(len(draws) * error.size(cells) for error in self.regime.errors)
        columns = []
        for some in np.array_split(draws, min(1 + size // BATCH, len(draws))):
            latent = self._seen(each, cells, some)
            for error, variances in zip(self.regime.errors, self._state[1], strict=True):
                sd = np.sqrt(variances[:, None, some])
                latent += sd * error.unseen_draws(cells, len(some), self.rng)
            columns.append(_summed(weights, self._natural(latent, cells, some)))
        return np.concatenate(columns, axis=-1)

    def _marginals(self, weights: Sparse, cells: Array) -> Array:
        """Draw sums of the normal latent field, each by itself."""
        unseen = np.array([error.unseen_variances(weights, cells) for error in self.regime.errors])
        variances = unseen.transpose(1, 2, 0) @ self._state[1].swapaxes(0, 1)
        latent = self._seen(weights, cells, np.arange(len(self.error)))
        latent += np.sqrt(variances.clip(0)) * self.error
        return latent

    def _seen(self, weights: Sparse, cells: Array, draws: Array) -> Array:
        """Return all of the latent sums but the unseen part of the emulator's error."""
        model = self.regime.output.model
        if isinstance(model, SimulatorModel):
            latent = _summed(weights, self._state[0][:, cells][..., draws])
        else:
            latent = (weights @ model.loadings[:, cells].T) @ self._state[0][..., draws]
            latent += (weights @ model.mean[cells])[:, None]
        latent += self._departure(weights, cells, draws, True)
        for error in self.regime.errors:
            latent += error.seen_part(weights, cells, draws)
        return np.asarray(latent)

    def _natural(self, latent: Array, cells: Array, draws: Array) -> Array:
        """Undo the link, and add what departs in the output's own units, within its bounds."""
        output, each = self.regime.output, sparse.eye_array(len(cells), format="csr")
        values = output.natural(latent)
        if self.regime.departures:
            values = np.clip(
                values + self._departure(each, cells, draws, False), *output.link.bounds
            )
        return values

    def _departure(self, weights: Sparse, cells: Array, draws: Array, latent: bool) -> Array | int:
        chosen = (each for each in self.regime.departures if each.latent == latent)
        return sum(each.of(weights, cells, draws) for each in chosen)

    @cached_property
    def _state(self) -> tuple[Array, Array]:
        """The weights (settings, rank, draws), and the variances (errors, settings, draws).

        A `Simulator` gives its cells in place of weights.
        """
        inputs, model = self.inputs.all(), self.regime.output.model
        flat = inputs.reshape(-1, inputs.shape[-1])
        if isinstance(model, SimulatorModel):
            weights, variances = model.cells(flat)
        else:
            weights, variances = model.in_batches(flat, self.forced_mean)
        variances = np.column_stack([variances, np.full(len(flat), not self.forced_mean)])
        weights = weights.reshape(*inputs.shape[:2], weights.shape[1])
        return weights.transpose(1, 2, 0), variances.reshape(*inputs.shape[:2], -1).T


def _summed(weights: Sparse, values: Array) -> Array:
    return np.array([weights @ each for each in values])
