"""Curves and bands along one axis, or dots and bars where that axis has no order."""

import numpy as np
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from emulant.arrays import Array
from emulant.data.geometry import is_numeric
from emulant.report.plot.marks import points
from emulant.report.plot.style import PALE_BLUE, look
from emulant.report.plot.views import locate, locating

LONGEST_VECTOR_BAND = 2000  # A longer one is drawn as pixels, which keeps the report small.


def in_order(axes: Axes, values: xr.DataArray) -> tuple[Array, Array]:
    """Label the horizontal axis, and return the positions and the values from left to right."""
    no_axis = xr.DataArray([""], name=" ")
    x = locate(axes.xaxis, next(iter(locating(values)), no_axis))
    order = np.argsort(x, kind="stable")
    return x[order], values.to_numpy().ravel()[order]


def line(axes: Axes, values: xr.DataArray, case: int = 0) -> Artist:
    """Draw values along their axis. Each `case` has its own look."""
    x, y = in_order(axes, values)
    colour, dashes, marker = look(case)
    if _is_curve(values):
        return axes.plot(x, y, color=colour, linestyle=dashes, linewidth=1.3)[0]
    return points(axes, x, y, colour, marker)


def band(axes: Axes, lower: xr.DataArray, upper: xr.DataArray, colour: str = PALE_BLUE) -> Artist:
    """Shade between two ends along their axis."""
    x, low = in_order(axes, lower)
    _, high = in_order(axes, upper)
    if _is_curve(lower):
        pixels = len(x) > LONGEST_VECTOR_BAND
        return axes.fill_between(x, low, high, color=colour, linewidth=0, rasterized=pixels)
    return axes.vlines(x, low, high, colour, linewidth=min(8, 100 / len(x)), zorder=1)


def _is_curve(values: xr.DataArray) -> bool:
    if values.size < 3:
        return False
    axis = locating(values)[0]
    return is_numeric(axis) and axis.name in values.coords
