"""Draws of an output that may have several regimes, in pieces that fit in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from emulant.arrays import Array
from emulant.calibration.projections.inputs import Inputs
from emulant.calibration.projections.values import Regime, Values
from emulant.data.operators.linear import LinearMap
from emulant.emulation.output import Output
from emulant.errors import InputError

PIECE = 2**21  # The draws of about this many values are held at a time.
MOST_ROWS = 1000  # In a piece. The variances of more sums than `algebra.DENSE` are estimates.


def regime_numbers(output: Output, inputs: Inputs, known: Array, rng: np.random.Generator) -> Array:
    """Draw the regime (settings, draws) from its probabilities, wherever `known` is negative.

    The settings share a uniform number, so that like settings fall into like regimes.
    """
    numbers = np.zeros((len(inputs.settings), len(inputs.draws)), int)
    if output.branches:
        share = rng.random((len(inputs.draws), 1))
        for setting, at in enumerate(inputs.all().swapaxes(0, 1)):
            numbers[setting] = np.sum(output.probabilities(at).cumsum(1)[:, :-1] < share, axis=1)
    return np.where(known < 0, numbers, known)


@dataclass(frozen=True, eq=False)
class Mixture:
    """The output in the regime that is `chosen` (settings, draws) at each of the `inputs`.

    Draws that are `joint` over the cells and the settings come in one piece.
    """

    regimes: Sequence[Regime]
    chosen: Array
    inputs: Inputs
    forced_mean: bool
    joint: bool

    def pieces(
        self, linear: LinearMap, rows: Array, rng: np.random.Generator
    ) -> Iterator[tuple[int, Array, Array]]:
        """Yield a setting, some rows of a map of the cells, and their draws (rows, draws)."""
        count, every = len(self.inputs.draws), np.arange(len(self.inputs.settings))
        most_rows = len(rows) if self.joint else max(min(PIECE // count, MOST_ROWS), 1)
        pieces = np.split(rows, range(most_rows, len(rows), most_rows))
        error = rng.standard_normal(count)
        for settings in [every] if self.joint else every[:, None]:
            inputs = self.inputs.at(settings)
            first, *others = (
                Values(regime.at(settings), inputs, self.forced_mean, self.joint, error, rng)
                for regime in self.regimes
            )
            for piece in pieces:
                weights = linear.then(LinearMap.picking(piece, linear.shape[0])).tosparse()
                values = first.of(weights)
                for number, other in enumerate(others, 1):
                    values = np.where(
                        self.chosen[settings, None] == number, other.of(weights), values
                    )
                if failed := np.isnan(values).any(1).mean():
                    raise InputError(
                        f"The simulator gave no value at {failed:.1%} of the draws. Narrow the "
                        "priors to where it works."
                    )
                for setting, own in zip(settings.tolist(), values, strict=True):
                    yield setting, piece, own
