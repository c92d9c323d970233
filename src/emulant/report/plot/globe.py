"""Projections and coastlines. The coastlines come with emulant, so nothing is downloaded.

Where Cartopy is installed, the whole globe gets the Robinson projection, and a polar cap the
stereographic. Regions, and all maps without Cartopy, are drawn in longitude and latitude.
"""

from collections.abc import Callable
from functools import cache
from importlib import resources
from importlib.util import find_spec
from typing import TypeAlias

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from emulant.arrays import Array
from emulant.report.plot.style import PALE_GREY
from emulant.report.plot.views import is_global

Projection: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]

POLAR_CAP = 30  # Degrees. A ring that comes no nearer to the equator is seen from above its pole.
RIM = 5  # Degrees shown around a polar cap.
SMALLEST_COASTED = 10  # Degrees across. The coastlines are too coarse for a smaller map.


def unprojected(longitudes: Array, latitudes: Array) -> tuple[Array, Array]:
    return longitudes, latitudes


def prepare(axes: Axes, longitudes: Array, latitudes: Array) -> Projection:
    """Choose the projection for these places, and shape the panel to it."""
    if not (is_global(longitudes) and find_spec("cartopy")):
        return unprojected
    from cartopy import crs

    if latitudes.min() > POLAR_CAP:
        plane, south, north = crs.NorthPolarStereo(), latitudes.min() - RIM, 90
    elif latitudes.max() < -POLAR_CAP:
        plane, south, north = crs.SouthPolarStereo(), -90, latitudes.max() + RIM
    else:
        plane, south, north = crs.Robinson(), -90, 90

    def project(longitudes: Array, latitudes: Array) -> tuple[Array, Array]:
        # Cartopy overwrites any NaN in the arrays that it is given.
        places = plane.transform_points(crs.PlateCarree(), longitudes.copy(), latitudes.copy())
        return places[..., 0], places[..., 1]

    # The outline runs east along the southern edge, north, west, and south again.
    turns, steps = np.arange(5), np.linspace(0, 4, 401)
    outline = project(
        np.interp(steps, turns, [-180, 180, 180, -180, -180]),
        np.interp(steps, turns, [south, south, north, north, south]),
    )
    axes.fill(*outline, color=PALE_GREY, linewidth=0, zorder=0, gid="outline")
    axes.set(xlabel="", ylabel="", xticks=[], yticks=[], frame_on=False, xmargin=0, ymargin=0)
    axes.set_aspect("equal", adjustable="datalim")
    return project


def corners(longitudes: Array, latitudes: Array, cells: Array) -> tuple[Array, Array, Array]:
    """Return the corners of a global grid's cells, and the cells, cut at the date line.

    A cell that straddles the date line shows on both sides, so the ends are repeated.
    """
    ring = np.r_[longitudes[-1] - 360, longitudes, longitudes[0] + 360]
    cells = np.column_stack([cells[:, -1], cells, cells[:, 0]])
    across, up = np.meshgrid(_edges(ring).clip(-180, 180), _edges(latitudes).clip(-90, 90))
    return across, up, cells


def _edges(centres: Array) -> Array:
    extended = np.pad(centres, 1, mode="reflect", reflect_type="odd")
    return np.asarray((extended[1:] + extended[:-1]) / 2)


def draw_coasts(axes: Axes, projection: Projection) -> None:
    """Draw the coastlines over a map, and leave its limits as they are."""
    longitudes, latitudes = _coastlines().T
    if projection is unprojected:
        if np.ptp(axes.get_xlim()) < SMALLEST_COASTED:
            return
        longitudes = np.r_[longitudes, longitudes + 360]  # A region may cross the date line.
        latitudes = np.r_[latitudes, latitudes]
    x, y = projection(longitudes, latitudes)
    coasts = Line2D(x, y, color="black", linewidth=0.3, rasterized=True, gid="coasts")
    axes.add_artist(coasts)
    for outline in axes.patches:
        coasts.set_clip_path(outline)


@cache
def _coastlines() -> Array:
    """Return rows of longitude and latitude, with a row of NaN after each stretch of coast."""
    text = resources.files(__package__).joinpath("coastlines.txt").read_text(encoding="ascii")
    stretches = [line for line in text.splitlines() if not line.startswith("#")]
    numbers = " ".join(f"{stretch} nan nan" for stretch in stretches).split()
    return np.array(numbers, float).reshape(-1, 2)
