"""Plots of the calibrated model: against each stream, and beyond the observations."""

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from emulant.report.plot.fields import banded
from emulant.report.plot.grid import PanelGrid
from emulant.report.plot.maps import central, paint, symmetric
from emulant.report.plot.marks import (
    agreement,
    interval_rows,
    normal_quantiles,
    points,
    reference_line,
)
from emulant.report.plot.series import band, in_order, line
from emulant.report.plot.style import MID_BLUE, joined
from emulant.report.plot.views import is_map, views
from emulant.report.results import Names, chosen, label, require, streams_of

FEWEST_FOR_QUANTILES = 10  # A quantile plot of fewer values shows nothing.
MOST_RESIDUAL_SERIES = 2  # With more, a map shows their pattern better.


def fit(result: xr.DataTree, streams: Names = None) -> Figure:
    """Plot each stream's observations with the calibrated model: as series with bands, or maps."""
    grid = PanelGrid()
    for name, stream in _streams(result, streams).items():
        for where, part in views(stream.drop_dims("term")):
            observed, fitted = part["observed"], part["fitted"]
            title = joined(name, where)
            if is_map(observed):
                limits = central(observed)
                paint(grid, observed, f"{title}\n{label(observed)}", limits)
                paint(grid, fitted, f"{title}\n{label(fitted, 'model')}", limits)
                axes = grid.panel(label(observed), label(fitted, "model"), name)
                agreement(axes, stream["observed"], stream["fitted"])
                continue
            axes = grid.panel(y=label(observed, stream.attrs["output"]), title=title)
            wide = band(axes, part["predictive_lower"], part["predictive_upper"])
            narrow = band(axes, part["fitted_lower"], part["fitted_upper"], MID_BLUE)
            grid.key |= {"95% of observations": wide, "95% of the model": narrow}
            grid.key["model"] = line(axes, fitted)
            _mark_observed(grid, axes, part)
    return grid.finish()


def _mark_observed(grid: PanelGrid, axes: Axes, stream: xr.Dataset) -> None:
    """Draw values as dots, and bounds as triangles that point to the side that is allowed."""
    values = stream["observed"]
    for end, marker in (("lower", "^"), ("upper", "v")):
        bounds = stream.get(f"observed_{end}")
        if bounds is not None and bounds.count():
            grid.key[f"{end} bound"] = points(axes, *in_order(axes, bounds), "black", marker)
            values = values.where(bounds.isnull())
    if values.count():
        grid.key["observed"] = points(axes, *in_order(axes, values), "black")


def residuals(result: xr.DataTree, streams: Names = None) -> Figure:
    """Plot each stream's residuals, and beside them a normal quantile plot of the whitened ones.

    Streams of a single value share one panel, which shows their whitened residuals.
    """
    grid = PanelGrid()
    single = {}
    for name, stream in _streams(result, streams).items():
        if stream["observed"].count() <= 1:
            single[name] = float(stream["whitened"].sum())
            continue
        text = label(stream["observed"], "observed − model")
        misfit = (stream["observed"] - stream["fitted"]).to_dataset(name="misfit")
        for where, part in views(misfit, MOST_RESIDUAL_SERIES):
            values, title = part["misfit"], joined(name, where)
            if is_map(values):
                paint(grid, values, f"{title}\n{text}", symmetric(values))
            else:
                axes = grid.panel(y=text, title=title)
                points(axes, *in_order(axes, values))
                reference_line(axes, 0)
        if stream["whitened"].count() >= FEWEST_FOR_QUANTILES:
            normal_quantiles(grid.panel(y="whitened residual", title=name), stream["whitened"])

    if len(single) > 1 or not grid.axes:  # One dot alone adds nothing to the plot of the fit.
        axes = grid.panel(y="whitened residual", title="streams of one value")
        axes.axhspan(-2, 2, color="#EEEEEE", linewidth=0)
        line(axes, xr.DataArray(list(single.values()), {"stream": list(single)}))
        reference_line(axes, 0)
    return grid.finish()


def budget(result: xr.DataTree, streams: Names = None) -> Figure:
    """Plot the size of each error term of each stream."""
    grid = PanelGrid()
    for name, stream in _streams(result, streams).items():
        sizes = stream["budget"]
        text = label(sizes, "root mean square error")
        from_zero = {"": (0 * sizes, sizes, sizes)}
        interval_rows(grid, text, name, sizes["term"].data, from_zero).set_xlim(0)
    return grid.finish()


def projection(result: xr.Dataset) -> Figure:
    """Plot a projection's mean, with bands between its outer and its inner quantiles."""
    require(result, "project", "mean", "sd", "quantiles")
    quantiles = result["quantiles"].sortby("quantile")
    bands = {}
    for i in range(min(len(quantiles) // 2, 2)):
        lower, upper = quantiles[i], quantiles[-1 - i]
        percents = (100 * end["quantile"].item() for end in (lower, upper))
        bands["{:.4g}% to {:.4g}%".format(*percents)] = (lower, upper)
    return banded(result[["mean", "sd"]], label(result["mean"], result.attrs["output"]), bands)


def _streams(result: xr.DataTree, names: Names) -> dict[str, xr.Dataset]:
    require(result, "calibrate", "streams")
    streams = streams_of(result)
    return {name: _as_compared(streams[name]) for name in chosen("stream", names, streams)}


def _as_compared(stream: xr.Dataset) -> xr.Dataset:
    """Drop the coordinates that the model did not use, such as test numbers, if others are left."""
    unused = stream.attrs.get("unused_coordinates", "").splitlines()
    used = stream.drop_vars(unused, errors="ignore")
    return used if any(each.size > 1 for each in used["observed"].coords.values()) else stream
