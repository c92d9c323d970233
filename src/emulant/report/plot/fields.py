"""The plot of any labelled field, with its uncertainty."""

import xarray as xr
from matplotlib.figure import Figure

from emulant.errors import InputError
from emulant.report.plot.grid import PanelGrid
from emulant.report.plot.maps import paint
from emulant.report.plot.series import band, line
from emulant.report.plot.style import MID_BLUE, PALE_BLUE, joined
from emulant.report.plot.views import is_map, views
from emulant.report.results import label

Z_95 = 1.96  # A normal variable lies within this many standard deviations 95% of the time.


def field(values: xr.DataArray, sd: xr.DataArray | None = None) -> Figure:
    """Plot a prediction, a kriged surface or observations, with their standard deviation `sd`."""
    if not isinstance(values, xr.DataArray):
        raise InputError(f"This is a {type(values).__name__}. Give one variable, as a DataArray.")
    if sd is None:
        return banded(xr.Dataset({"mean": values}), label(values), {})
    interval = (values - Z_95 * sd, values + Z_95 * sd)
    return banded(xr.Dataset({"mean": values, "sd": sd}), label(values), {"95% interval": interval})


def banded(
    data: xr.Dataset, text: str, bands: dict[str, tuple[xr.DataArray, xr.DataArray]]
) -> Figure:
    """Plot `mean` within up to two nested `bands`, or else map each variable."""
    ends = {}
    for name, (lower, upper) in bands.items():
        ends[f"lower {name}"], ends[f"upper {name}"] = lower.variable, upper.variable

    grid = PanelGrid()
    for title, part in views(data.assign(ends)):
        if is_map(part["mean"]):
            for key in data:
                paint(grid, part[key], joined(f"{key} of {text}" if bands else text, title))
            continue
        axes = grid.panel(y=text, title=title)
        for name, colour in zip(bands, (PALE_BLUE, MID_BLUE), strict=False):
            grid.key[name] = band(axes, part[f"lower {name}"], part[f"upper {name}"], colour)
        curve = line(axes, part["mean"])
        if bands:
            grid.key["mean"] = curve
    return grid.same_heights().finish()
