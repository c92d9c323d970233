"""Place knots: gather points in the boxes of a lattice, and take each box's centroid."""

import numpy as np

from emulant.arrays import Array

CLOSE_ENOUGH = 1.02  # The search for the lattice's resolution ends within this ratio.


def lattice_boxes(positions: Array, limit: int, finest: float) -> Array:
    """Return each point's box, on the finest lattice that has at most `limit` boxes with points.

    The `positions` (n, d) run from 0 to 1, and the lattice has up to `finest` boxes along each.
    """
    coarse, fine = 1.0, float(finest)
    while fine > CLOSE_ENOUGH * coarse:
        middle = np.sqrt(coarse * fine)
        if _boxes(positions, middle).max() < limit:
            coarse = middle
        else:
            fine = middle
    return _boxes(positions, coarse)


def centroids(points: Array, box: Array) -> Array:
    """Return the mean of the points (n, d) in each box."""
    counts = np.bincount(box)
    return np.column_stack([np.bincount(box, column) / counts for column in points.T])


def _boxes(positions: Array, resolution: float) -> Array:
    """Number the boxes that hold points, from zero."""
    box = np.zeros(len(positions), int)
    for column in positions.T:
        steps = np.minimum(column * resolution, np.ceil(resolution) - 1).astype(int)
        box = box * int(resolution + 1) + steps
        if box.max() > 10 * len(box):  # Counting is faster than sorting, until numbers are sparse.
            box = np.unique(box, return_inverse=True)[1]
    return np.asarray((np.cumsum(np.bincount(box) > 0) - 1)[box])
