"""The automatic choice of a transform for a skewed output."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from emulant.arrays import Array
from emulant.emulation.basis.fitting import Fitted
from emulant.emulation.basis.partial import completed
from emulant.emulation.blocks import expand
from emulant.emulation.decomposition.principal import Decomposition, decompose, filled
from emulant.emulation.scores import crps
from emulant.emulation.transforms import Transform

MIN_GAIN = 0.15  # Log likelihood per value, before a transform is worth a second fit.
MIN_IMPROVEMENT = 0.9  # Held-out CRPS relative to no transform, before it is kept.
MARGINS = (1e-4, 1e-3, 1e-2, 0.1, 0.3)


def better_transformed(
    found: Decomposition, plain: Fitted, design: Array, fit: Callable[[Decomposition], Fitted]
) -> tuple[Decomposition, Fitted]:
    """Try log(y - floor), and return the decomposition and fit that predict held-out runs better.

    The floor comes from the runs, so the choice does not depend on the output's offset.
    """
    transform = _floor(found.probe, found.lowest) if found.probe.size else None
    if transform is None:
        return found, plain
    logged = filled(decompose(replace(found.runs, transform=transform), found.weights))
    logged = completed(logged, design, fit)
    rival, cells = fit(logged), found.sample(300)
    values = found.runs.columns(cells)
    plain_score = _held_out_crps(plain, None, values, cells)
    if _held_out_crps(rival, transform, values, cells) < MIN_IMPROVEMENT * plain_score:
        return logged, rival
    return found, plain


def _floor(values: Array, lowest: float) -> Transform | None:
    """Return the log that makes the cells most nearly normal, if any is much better than none."""
    excess = values - lowest
    floors = np.median(excess) * np.array(MARGINS)
    if not lowest - floors[0] < lowest:
        return None
    logs = np.log(excess + floors[:, None, None])
    spread = np.log(logs.std(1) + 1e-300) + logs.mean(1)
    gains = (np.log(values.std(0) + 1e-300) - spread).mean(1)
    return Transform(float(lowest - floors[gains.argmax()])) if gains.max() > MIN_GAIN else None


def _held_out_crps(fit: Fitted, transform: Transform | None, values: Array, cells: Array) -> float:
    by_cell = (fit.model.mean, fit.model.loadings, fit.model.diagonals)
    mean, sd = expand(*fit.held_out, *(array[..., cells] for array in by_cell))
    with np.errstate(all="ignore"):
        mean, sd = transform.moments(mean, sd) if transform else (mean, sd)
        return float(crps(values - mean, sd)[np.isfinite(values)].mean())
