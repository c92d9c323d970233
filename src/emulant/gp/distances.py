"""Squared distances between two sets of points, by one matrix product.

|x - y|² = (x, |x|², 1) · (-2y, 1, |y|²). The product stays accurate if the points are centred.
"""

import numpy as np

from emulant.arrays import Array


def squared_distances(left: Array, right: Array) -> Array:
    """Return |left_i - right_j|², with shape (len(left), len(right))."""
    return np.asarray(lift_left(left) @ lift_right(right))


def lift_left(points: Array) -> Array:
    """Return (x, |x|², 1) as a row for each point."""
    lifted = np.ones((len(points), points.shape[1] + 2))
    lifted[:, :-2] = points
    lifted[:, -2] = np.einsum("ij,ij->i", points, points)
    return lifted


def lift_right(points: Array) -> Array:
    """Return (-2y, 1, |y|²) as a column for each point."""
    lifted = np.ones((points.shape[1] + 2, len(points)))
    lifted[:-2] = -2 * points.T
    lifted[-1] = np.einsum("ij,ij->i", points, points)
    return lifted
