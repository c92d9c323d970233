"""Values over two axes, in colour: on the globe, or on any other plane."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import Collection
from matplotlib.colors import Normalize

from emulant.arrays import Array
from emulant.data.geometry import axis_kind
from emulant.report.plot import globe
from emulant.report.plot.grid import PanelGrid
from emulant.report.plot.style import PALE_GREY
from emulant.report.plot.ticks import round_ticks
from emulant.report.plot.views import locate, locating

Limits = tuple[float, float]
WILD_SHARE = 0.01  # This much at each end is left off the colour scale, which it would take up.


def paint(grid: PanelGrid, values: xr.DataArray, title: str, limits: Limits | None = None) -> None:
    """Add a map. Its colours diverge from zero if its `limits` are opposite."""
    axes = grid.panel(title=title)
    axes.set_facecolor(PALE_GREY)  # Where there are no values.
    across, down = locating(values)
    x, y = locate(axes.xaxis, across), locate(axes.yaxis, down)
    geographic = (axis_kind(across), axis_kind(down)) == ("longitude", "latitude")
    projection = globe.prepare(axes, x, y) if geographic else globe.unprojected

    if values.ndim == 2:
        cells = values.transpose(down.name, across.name).to_numpy()
        marks = _cells(axes, x, y, cells, projection)
    else:
        size = np.clip(12_000 / values.size, 4, 25)  # Square points: together, about half a panel.
        marks = axes.scatter(*projection(x, y), size, values.to_numpy(), linewidth=0)
    marks.set_rasterized(True)

    same_units = across.attrs.get("units") == down.attrs.get("units")
    if same_units and (across.name, down.name) == ("x", "y"):
        axes.set_aspect("equal", adjustable="datalim")
    axes.yaxis.set_inverted(axis_kind(down) in ("depth", "pressure"))
    if geographic:
        globe.draw_coasts(axes, projection)
    _colour(grid, axes, marks, values, limits or central(values))


def central(values: xr.DataArray) -> Limits:
    """Return limits that leave out the wildest values."""
    finite = values.to_numpy()[np.isfinite(values.to_numpy())]
    if not finite.size:
        return 0.0, 1.0
    low, high = np.quantile(finite, [WILD_SHARE, 1 - WILD_SHARE], method="nearest")
    return float(low), float(high)


def symmetric(values: xr.DataArray) -> Limits:
    """Return limits with zero in the middle."""
    reach = central(abs(values))[1] or 1.0
    return -reach, reach


def _cells(
    axes: Axes, x: Array, y: Array, cells: Array, projection: globe.Projection
) -> Collection:
    x, columns = np.unique(x, return_index=True)  # A grid may have both 0° and 360°.
    y, rows = np.unique(y, return_index=True)
    cells = cells[rows][:, columns]
    if projection is globe.unprojected:
        return axes.pcolormesh(x, y, cells)
    longitudes, latitudes, cells = globe.corners(x, y, cells)
    return axes.pcolormesh(*projection(longitudes, latitudes), cells)


def _colour(
    grid: PanelGrid, axes: Axes, marks: Collection, values: xr.DataArray, limits: Limits
) -> None:
    """Set the colours, and add a bar whose pointed ends show that some values lie beyond."""
    low, high = limits
    marks.set(norm=Normalize(low, high), cmap="RdBu_r" if low == -high else "viridis")
    below, above = (values < low).any(), (values > high).any()
    pointed = "both" if below and above else "min" if below else "max" if above else "neither"
    bar = grid.colorbar(marks, axes.inset_axes((1.03, 0, 0.04, 1)), extend=pointed)
    round_ticks(bar.ax.yaxis)
