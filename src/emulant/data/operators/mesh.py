"""Linear interpolation on curvilinear grids and unstructured meshes."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy import sparse

from emulant.arrays import Array
from emulant.data.geometry import axis_kind, positions, unit_vectors
from emulant.data.operators.linear import Sparse, normalised


def mesh_weights(axes: Sequence[xr.DataArray], wanted: Sequence[Array]) -> Sparse:
    """Return the weights of the cells at `axes` in each point, on Delaunay triangles."""
    from scipy.spatial import Delaunay, KDTree

    kinds = [axis_kind(axis) for axis in axes]
    nodes = np.column_stack([positions(axis).ravel() for axis in axes])
    points = np.column_stack(wanted)
    spherical = set(kinds) == {"latitude", "longitude"}
    if spherical:
        order = np.argsort(np.array(kinds))
        nodes, points = unit_vectors(*nodes.T[order]), unit_vectors(*points.T[order])
    known, rows = (np.flatnonzero(np.isfinite(x).all(axis=1)) for x in (nodes, points))
    distance, nearest = KDTree(nodes[known]).query(points[rows])
    exact = distance <= 5e-7 * (1 if spherical else np.ptp(nodes[known], axis=0).max())
    shape = len(points), len(nodes)
    weights = sparse.csr_array((np.ones(exact.sum()), (rows[exact], known[nearest[exact]])), shape)
    rows = rows[~exact]
    flat = _projected(nodes[known], points[rows]) if spherical else (nodes[known], points[rows])
    if not rows.size or np.linalg.matrix_rank(flat[0] - flat[0][0]) < len(axes):
        return weights
    mesh = Delaunay(flat[0])
    simplex = mesh.find_simplex(flat[1])
    transform, corners = mesh.transform[simplex], known[mesh.simplices[simplex]]
    parts = np.einsum("nij,nj->ni", transform[:, :-1], flat[1] - transform[:, -1])
    parts = np.column_stack([parts, 1 - parts.sum(axis=1)])
    parts[(simplex < 0) | _spans_a_gap(nodes, corners, axes[0].shape)] = 0
    parts[~(parts > 1e-9)] = 0
    entries = parts.ravel(), (rows.repeat(len(axes) + 1), corners.ravel())
    return weights + normalised(sparse.csr_array(entries, shape))


def _projected(nodes: Array, points: Array) -> tuple[Array, Array]:
    """Project stereographically about the nodes' centre, which keeps Delaunay's circles."""
    centre = nodes.mean(axis=0) + np.array([1, 2, 3]) * 1e-4  # A global grid's own mean is zero.
    centre /= np.linalg.norm(centre)
    plane = np.linalg.svd(centre[None])[2][1:].T
    flat = [x @ plane / (1 + x @ centre)[:, None] for x in (nodes, points)]
    return flat[0], flat[1]


def _spans_a_gap(nodes: Array, corners: Array, shape: tuple[int, ...]) -> Array:
    """Say which triangles are larger than any cell of a grid, as those across a bay are."""
    if len(shape) != 2:
        return np.zeros(len(corners), bool)
    grid = nodes.reshape(*shape, -1)
    reach = sum(np.nanmax(np.linalg.norm(np.diff(grid, axis=k), axis=-1)) for k in (0, 1))
    sides = np.linalg.norm(nodes[corners] - nodes[np.roll(corners, 1, axis=1)], axis=-1)
    return np.asarray(sides.max(axis=1) > reach)
