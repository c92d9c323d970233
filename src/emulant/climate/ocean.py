"""A column of ocean under a mixed layer, through which heat and tracers diffuse.

A state holds the amplitudes of the column's modes, with shape (..., mode).
"""

import numpy as np

from emulant.arrays import Array

YEAR = 365.25 * 86400  # s
# fmt: off
EDGES = np.array([0, 60, 70, 85, 105, 130, 160, 200, 250, 310, 380, 460, 560, 700, 850, 1000,
                  1250, 1550, 2000, 2500, 3000, 4000.0])  # m; the first layer is the mixed layer
# fmt: on
THICKNESS = np.diff(EDGES)
DEPTH = EDGES[:-1] + THICKNESS / 2


def _modes() -> tuple[Array, Array]:
    """Diagonalise diffusion below the mixed layer, with no flux through the floor.

    Returns each mode's decay rate at unit diffusivity (m-2), and its profile with shape
    (mode, layer). The profiles sum to one, so in equilibrium every mode equals the surface value.
    """
    thickness = THICKNESS[1:]
    distance = np.diff(DEPTH[1:], prepend=EDGES[1])
    difference = np.eye(thickness.size) - np.eye(thickness.size, k=-1)
    gradient = difference / np.sqrt(np.outer(distance, thickness))
    rates, vectors = np.linalg.eigh(gradient.T @ gradient)
    return rates, (vectors * (np.sqrt(thickness) @ vectors)).T / np.sqrt(thickness)


RATES, PROFILES = _modes()
CAPACITY = PROFILES @ THICKNESS[1:]  # m of water that each mode stands for


def gains(diffusivity: Array, step: float) -> Array:
    """Return the share of its gap to the surface that each mode closes in `step` years.

    This is exact for a surface value that is constant meanwhile. `diffusivity` is in cm² s⁻¹.
    """
    return np.asarray(-np.expm1(-1e-4 * YEAR * step * diffusivity[..., None] * RATES))


def profile(state: Array, surface: Array) -> Array:
    """Return the value in every layer, the mixed layer first, with shape (..., layer)."""
    return np.concatenate([surface[..., None], state @ PROFILES], axis=-1)
