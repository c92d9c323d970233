"""Setting the variances of fitted processes by their errors on held-out runs."""

from collections.abc import Sequence

import numpy as np

from emulant.arrays import Array
from emulant.emulation.blocks import Block
from emulant.gp.grids import GridVariance, gridded, midway_errors
from emulant.gp.held_out import Fit, widening
from emulant.gp.sites import distinct


def calibrated(
    groups: Sequence[Fit], unit: Array, continuous: Array
) -> tuple[tuple[Block, ...], Array, tuple[Array, Array]]:
    """Return the blocks, a triangular matrix R, and the held-out components and variances.

    Errors are correlated between components. With their covariance written as RᵀR, the loadings
    R L have uncorrelated errors of unit size, so each cell gets the variance of its own errors.
    """
    if not groups:
        return (), np.eye(0), (unit[:, :0], unit[:, :0])
    processes = [group.process for group in groups]

    def mean(points: Array) -> Array:
        return np.hstack([process.mean(points) for process in processes])

    sites = unit[distinct(unit)[0]]  # Replicates of a few scattered inputs are no grid.
    grids = [(column, values) for column, values in gridded(sites) if continuous[column]]
    midway = [midway_errors(mean, processes[0].hyper, unit, *grid) for grid in grids]
    errors = np.hstack([group.errors for group in groups])
    root = np.asarray(np.linalg.qr(errors * np.sqrt(_run_weights(groups))[:, None], mode="r"))
    ends = np.cumsum([group.errors.shape[1] for group in groups])[:-1]
    blocks, variances = [], []
    for group, whiten in zip(groups, np.split(np.linalg.inv(root), ends, axis=1), strict=True):
        scale = np.mean((errors @ whiten) ** 2 / group.variances[:, None]) * widening(len(unit))
        added = []
        for (column, values), (points, between) in zip(grids, midway, strict=True):
            known = scale * group.process.predict(points.reshape(-1, unit.shape[1]), True)[1]
            peaks = ((between @ whiten) ** 2).mean((1, 2))
            widths = np.diff(values) ** 2  # Two interpolants can agree in one gap by chance.
            peaks = np.maximum(peaks, widths * np.mean(peaks / widths))
            peaks -= known.reshape(len(points), -1).mean(1)
            if peaks.max() > 0:
                added.append(GridVariance(column, values, peaks.clip(0)))
        blocks.append(Block(group.process.scaled(float(scale), tuple(added))))
        variances.append(scale * group.variances)
    scores = np.hstack([process.outputs for process in processes])
    return tuple(blocks), root, (scores - errors, np.column_stack(variances))


def _run_weights(groups: Sequence[Fit]) -> Array:
    """Return each run's weight in the errors' covariance.

    Where a richer process has found that runs differ in their errors, the few with the largest
    must not decide it alone, so each counts by its inverse variance.
    """
    count = len(groups[0].errors)
    if not any(group.choices for group in groups):
        return np.full(count, 1 / count)
    variances = np.exp(np.mean([np.log(group.variances) for group in groups], axis=0))
    return np.asarray(variances.mean() / variances / count)
