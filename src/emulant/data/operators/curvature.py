"""What linear interpolation misses of a curved output, estimated from the output itself.

At a share t of the way between two nodes that are h apart, a straight line errs by
t (1 - t) h² f″ / 2. And h² f″ / 2 is how far a node lies from the line through its two neighbours.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from emulant.arrays import Array
from emulant.data import geometry
from emulant.data.layout import Layout
from emulant.data.operators.linear import LinearMap, Sparse, scaled


class Between(NamedTuple):
    """An `axis` along which points were interpolated, and t (1 - t) for each point."""

    axis: str
    shares: Array

    @classmethod
    def of(cls, axis: str, weights: Sparse) -> "Between":
        """Describe weights that are t and 1 - t in each row."""
        return cls(axis, (weights.sum(axis=1) ** 2 - weights.power(2).sum(axis=1)) / 2)


def interpolation_error(layout: Layout, weights: Sparse, axes: list[Between]) -> LinearMap | None:
    """Return the map from cells to the error of interpolating with `weights`, if there is any."""
    curved = [each for each in axes if each.shares.any() and layout.field[each.axis].size > 2]
    if not curved:
        return None
    cells = np.unique(weights.indices)
    bends = sparse.vstack([_bends(layout, each.axis, cells) for each in curved], format="csr")
    carried = [scaled(weights[:, cells], rows=each.shares) for each in curved]
    return LinearMap((bends, sparse.hstack(carried, format="csr")))


def _bends(layout: Layout, axis: str, cells: Array) -> Sparse:
    """Return the map to how far each of some cells lies below the line through its neighbours.

    A cell at an end of the axis takes the next one's bend. One beside a gap has none.
    """
    coordinate = layout.field[axis]
    nodes = geometry.positions(coordinate)
    nodes = geometry.unwrapped(nodes) if geometry.axis_kind(coordinate) == "longitude" else nodes
    order, dim = np.argsort(nodes), layout.dims.index(str(coordinate.dims[0]))
    index = list(np.unravel_index(cells, layout.shape))
    middle = np.argsort(order)[index[dim]].clip(1, len(nodes) - 2)

    index[dim] = order[[middle - 1, middle, middle + 1]]
    triples = np.ravel_multi_index(index, layout.shape)
    before, at, after = nodes[index[dim]]
    share = (at - before) / (after - before)
    entries = np.array([1 - share, -np.ones(len(cells)), share])
    rows = np.tile(np.arange(len(cells)), 3)
    bends = sparse.csr_array((entries.ravel(), (rows, triples.ravel())), (len(cells), layout.size))
    return scaled(bends, rows=np.asarray(layout.valid[triples].all(0)))
