"""Completing partial runs with an emulator of the whole ones."""

from collections.abc import Callable

import numpy as np

from emulant.arrays import Array
from emulant.emulation.basis.fitting import Fitted
from emulant.emulation.decomposition.gaps import Filler
from emulant.emulation.decomposition.principal import Decomposition, decompose, filled

WHOLE = 0.98  # The share of the usual cells at which a run counts as whole.
MIN_WHOLE_RUNS, PATTERNS = 10, 32


def completed(
    found: Decomposition, design: Array, fit: Callable[[Decomposition], Fitted]
) -> Decomposition:
    """Decompose again with better gap values, if most runs are whole and some are not.

    Shared patterns alone fill a long gap less well than an emulator predicts it, and the error
    would then pass for noise in every run. So each partial run is predicted from its parameters,
    and corrected by the cells that it has.
    """
    whole = found.present >= WHOLE
    if whole.all() or whole.sum() < max(len(whole) / 2, MIN_WHOLE_RUNS) or not found.filler:
        return found
    model = fit(filled(decompose(found.runs.keep(whole), found.weights))).model
    cells = found.sample() & model.diagonals.any(0)
    if not model.blocks or not cells.any():
        return found
    values, loadings = found.runs.columns(cells) - model.mean[cells], model.loadings[:, cells]
    noise = model.diagonals[-1, cells] + 1e-3 * model.diagonals[:-1, cells].sum(0)
    weights, variances = model.evaluate(design[found.runs.used])
    variances = model.by_weight(variances)
    for run in np.flatnonzero(np.isnan(values).any(1)):
        seen = np.isfinite(values[run])
        scaled, guess = loadings[:, seen] / noise[seen], weights[run] @ loadings
        precision = scaled @ loadings[:, seen].T + np.diag(1 / variances[run])
        guess += np.linalg.solve(precision, scaled @ (values[run] - guess)[seen]) @ loadings
        values[run, ~seen] = guess[~seen]
    return decompose(found.runs, found.weights, Filler.of(values, PATTERNS))
