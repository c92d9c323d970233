"""Lagrange's interpolation along one axis, by a polynomial through the nodes about each point."""

from itertools import permutations

import numpy as np
from scipy import sparse

from emulant.arrays import Array
from emulant.data.geometry import unwrapped
from emulant.data.operators.linear import Sparse, scaled

LINEAR, QUADRATIC, CUBIC, QUARTIC = 1, 2, 3, 4
# The most that the sizes of the weights may add up to. On an even axis a quartic's reach 2.2. Far
# larger sums come from a wide gap beside narrow ones, across which a polynomial swings wildly.
STABLE = 2.5
WIDEST_SEAM = 1.5  # In steps. A wider gap between the last longitude and the first makes a region.


def polynomial_weights(
    nodes: Array, points: Array, tolerance: float, circular: bool, degree: int = LINEAR
) -> Sparse:
    """Return the weights (points, nodes). Points beyond the nodes get empty rows.

    The interpolation is linear where the nodes are too few for the `degree`, or too uneven for one
    above two. A point within the `tolerance` of a node takes that node's value.
    """
    size, nodes = nodes.size, unwrapped(nodes) if circular else nodes
    order = np.argsort(nodes)
    nodes = nodes[order]
    if circular:
        west = nodes[0]
        nodes, order = _round_the_globe(nodes, order, tolerance)
        points = (points - west + tolerance) % 360 + west - tolerance
    rows = np.flatnonzero((points >= nodes[0] - tolerance) & (points <= nodes[-1] + tolerance))
    below = nodes[(np.searchsorted(nodes, points[rows] + tolerance, side="right") - 1).clip(0)]
    inside = np.where(points[rows] - below > tolerance, points[rows], below)

    def through(count: int) -> Sparse:
        stencils, weights = _lagrange(nodes, inside, count)
        entries = weights.ravel(), (rows.repeat(count), order[stencils].ravel())
        return scaled(sparse.csr_array(entries, shape=(points.size, size)))

    linear = through(min(LINEAR + 1, nodes.size))
    if degree == LINEAR or np.unique(order).size <= degree:
        return linear
    curved = through(degree + 1)
    unstable = (abs(curved).sum(axis=1) > STABLE) & (degree > QUADRATIC)
    return scaled(curved, rows=~unstable) + scaled(linear, rows=unstable)


def _round_the_globe(nodes: Array, order: Array, tolerance: float) -> tuple[Array, Array]:
    """Name each meridian once. If they circle the globe, repeat them a turn earlier and later."""
    once = np.diff(nodes, append=nodes[0] + 360) > tolerance
    nodes, order = nodes[once], order[once]
    if nodes.size < 2 or nodes[0] + 360 - nodes[-1] >= WIDEST_SEAM * np.diff(nodes).max():
        return nodes, order
    return np.r_[nodes - 360, nodes, nodes + 360], np.tile(order, 3)


def _lagrange(nodes: Array, points: Array, count: int) -> tuple[Array, Array]:
    """Return the indices (points, count) of the nodes about each point, and their weights."""
    place = np.interp(points, nodes, np.arange(nodes.size))
    first = np.floor(place + 1 - count / 2).astype(int).clip(0, nodes.size - count)
    stencils = first[:, None] + np.arange(count)
    near, weights = nodes[stencils], np.ones(stencils.shape)
    for own, other in permutations(range(count), 2):
        weights[:, own] *= (points - near[:, other]) / (near[:, own] - near[:, other])
    return stencils, weights
