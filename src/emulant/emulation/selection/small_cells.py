"""A basis of their own for cells too small to count in the components of the whole output."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import block_diag

from emulant.arrays import Array, evenly
from emulant.covariance.simple import LowRank
from emulant.emulation.basis.fitting import Fitted
from emulant.emulation.blocks import BlockModel
from emulant.emulation.decomposition.principal import Decomposition, decompose, filled
from emulant.emulation.decomposition.runs import SLAB
from emulant.emulation.selection.pilot import Pilot

SMALL = 1e-3  # A cell's variance over the mean of all cells'.
NEGLECTED = 0.01  # The share of a cell's own variance that the components leave unexplained.
# The typical held-out error of such cells, over what it was: the pilot's, before they are fitted,
# and that fit's, before it is kept.
PROMISING, MARGIN = 0.9, 0.5


def with_small_cells(
    main: Fitted, found: Decomposition, design: Array, fit: Callable[[Decomposition], Fitted]
) -> Fitted:
    """Fit the small, neglected cells apart, each at unit variance, if that predicts them better."""
    variance, unexplained = found.variance, main.model.diagonals[-1]
    cells = (variance < SMALL * variance.mean()) & (unexplained > NEGLECTED * variance)
    cells &= (variance > 0) & found.valid
    if not 0 < cells.sum() * len(found.runs.used) <= SLAB:
        return main
    values, present = found.runs.columns(cells), _typical_variance(main)[cells]
    unit, sample = main.model.space.scale(design[found.runs.used]), evenly(np.arange(len(present)))
    # The inputs that matter to these cells are not known yet, so the pilot takes all alike.
    pilot = Pilot.of(
        (unit - 0.5) / np.sqrt(unit.shape[1]), values[:, sample] / present[sample] ** 0.5
    )
    if _geometric_mean(np.mean(pilot.held_out(pilot.values)[0] ** 2, axis=0)) > PROMISING**2:
        return main
    own = fit(filled(decompose(found.runs.holding(values, cells), 1 / variance[cells])))
    if _geometric_mean(_typical_variance(own) / present) > MARGIN**2:
        return main
    held_out = [np.hstack(pair) for pair in zip(main.held_out, own.held_out, strict=True)]
    note = f"{cells.sum()}, with {len(own.model.loadings)} components of their own"
    model = _merged(main.model, own.model, cells)
    return Fitted(model, (held_out[0], held_out[1]), main.choices | {"small cells": note})


def _geometric_mean(ratios: Array) -> float:
    return float(np.exp(np.mean(np.log(ratios + 1e-300))))


def _typical_variance(fitted: Fitted) -> Array:
    """Return each cell's predictive variance, which its held-out errors have set."""
    return np.asarray(np.append(fitted.held_out[1].mean(0), 1) @ fitted.model.diagonals)


def _merged(main: BlockModel, own: BlockModel, cells: Array) -> BlockModel:
    """Return the model that is `own` in the marked cells, and `main` in the others."""

    def stacked(of_main: Array, of_own: Array) -> Array:
        rows = np.vstack([of_main * ~cells, np.zeros((len(of_own), len(cells)))])
        rows[len(of_main) :, cells] = of_own
        return rows

    noise = np.array(main.remainder.noise)
    noise[cells] = own.remainder.noise
    remainder = LowRank(stacked(main.remainder.factor, own.remainder.factor), noise)
    loadings, mixing = stacked(main.loadings, own.loadings), block_diag(main.mixing, own.mixing)
    return BlockModel(
        main.space,
        main.mean,
        loadings,
        mixing,
        main.blocks + own.blocks,
        remainder,
        main.remainder_scale,
    )
