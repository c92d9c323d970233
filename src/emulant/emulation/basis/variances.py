"""Setting the variances of fitted processes by their errors on held-out runs."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri, stdtrit

from emulant.arrays import Array
from emulant.emulation.basis.components import ComponentGroup
from emulant.emulation.blocks import Block
from emulant.gp.grids import GridVariance, gridded, midway_errors
from emulant.gp.process import GaussianProcess


def widening(runs: int) -> float:
    """Return the factor on a variance, estimated from `runs`, that gives Student's 95% interval."""
    return float(stdtrit(max(runs - 2, 1.5), 0.975) / ndtri(0.975)) ** 2


def calibrated(
    groups: list[ComponentGroup], unit: Array, continuous: Array
) -> tuple[tuple[Block, ...], Array, tuple[Array, Array]]:
    """Return the blocks, a triangular matrix R, and the held-out components and variances.

    Errors are correlated between components. With their covariance written as RᵀR, the loadings
    R L have uncorrelated errors of unit size, so each cell gets the variance of its own errors.
    """
    if not groups:
        return (), np.eye(0), (unit[:, :0], unit[:, :0])
    processes = [GaussianProcess(group.hyper, unit, group.scores.copy()) for group in groups]

    def mean(points: Array) -> Array:
        return np.hstack([process.mean(points) for process in processes])

    grids = [(column, values) for column, values in gridded(unit) if continuous[column]]
    midway = [midway_errors(mean, groups[0].hyper, unit, *grid) for grid in grids]
    errors = np.hstack([group.errors for group in groups])
    root = np.asarray(np.linalg.qr(errors / np.sqrt(len(errors)), mode="r"))
    ends = np.cumsum([group.scores.shape[1] for group in groups])[:-1]
    blocks, variances = [], []
    for group, process, whiten in zip(
        groups, processes, np.split(np.linalg.inv(root), ends, axis=1), strict=True
    ):
        scale = np.mean((errors @ whiten) ** 2 / group.variances[:, None]) * widening(len(unit))
        levels = []
        for grid, (points, between) in zip(grids, midway, strict=True):
            known = scale * process.predict(points.reshape(-1, unit.shape[1]), True)[1]
            peaks = ((between @ whiten) ** 2).mean((1, 2))
            widths = np.diff(grid[1]) ** 2  # Two interpolants can agree in one gap by chance.
            peaks = np.maximum(peaks, widths * np.mean(peaks / widths)) - known.reshape(
                len(points), -1
            ).mean(1)
            levels += [GridVariance(*grid, peaks.clip(0))] if peaks.max() > 0 else []
        blocks.append(Block(replace(process, scale=float(scale), levels=tuple(levels))))
        variances.append(scale * group.variances)
    scores = np.hstack([group.scores for group in groups])
    return tuple(blocks), root, (scores - errors, np.column_stack(variances))
