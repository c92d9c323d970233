"""A basis of their own for cells too small to count in the components of the whole output."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import block_diag

from emulant.arrays import Array
from emulant.covariance.simple import LowRank
from emulant.emulation.basis.fitting import Fitted
from emulant.emulation.blocks import BlockModel
from emulant.emulation.decomposition.principal import Decomposition, decompose, filled
from emulant.emulation.decomposition.runs import SLAB

SMALL = 1e-3  # A cell's variance over the mean of all cells'.
NEGLECTED = 0.01  # The share of a cell's own variance that the components leave unexplained.
MARGIN = 0.5  # The typical held-out error of such cells must fall to this share of what it was.


def with_small_cells(
    main: Fitted, found: Decomposition, fit: Callable[[Decomposition], Fitted]
) -> Fitted:
    """Fit the small, neglected cells apart, each at unit variance, if that predicts them better."""
    variance, unexplained = found.variance, main.model.diagonals[-1]
    cells = (variance < SMALL * variance.mean()) & (unexplained > NEGLECTED * variance)
    cells &= (variance > 0) & found.valid
    if not 0 < cells.sum() * len(found.runs.used) <= SLAB:
        return main
    runs = found.runs.holding(found.runs.columns(cells), cells)
    own = fit(filled(decompose(runs, 1 / variance[cells])))
    ratios = _typical_variance(own) / _typical_variance(main)[cells]
    if np.exp(np.mean(np.log(ratios + 1e-300))) > MARGIN**2:
        return main
    held_out = [np.hstack(pair) for pair in zip(main.held_out, own.held_out, strict=True)]
    note = f"{cells.sum()}, with {len(own.model.loadings)} components of their own"
    model = _merged(main.model, own.model, cells)
    return Fitted(model, (held_out[0], held_out[1]), main.choices | {"small cells": note})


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
    return BlockModel(main.space, main.mean, loadings, mixing, main.blocks + own.blocks, remainder)
