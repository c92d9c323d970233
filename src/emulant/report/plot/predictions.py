"""Plots of the calibrated model: against each stream, and beyond the observations."""

from collections.abc import Iterator

import xarray as xr
from matplotlib.figure import Figure

from emulant.report.plot import fields
from emulant.report.plot.fields import band, is_map, joined, line, paint, series, views
from emulant.report.plot.sheet import GREY, MID, Sheet, agreement, dots, normality, points
from emulant.report.reading import Names, chosen, label, require


def fit(result: xr.DataTree, streams: Names = None) -> Figure:
    """Plot each stream's observations with the calibrated model: as series with bands, or maps."""
    sheet = Sheet()
    for name, stream in _streams(result, streams):
        for where, part in views(stream.drop_dims("term")):
            observed, fitted, title = part["observed"], part["fitted"], joined(name, where)
            if is_map(observed):
                limits = fields.central(observed)
                paint(sheet, observed, f"{title}\n{label(observed)}", limits)
                paint(sheet, fitted, f"{title}\n{label(fitted, 'model')}", limits)
                axes = sheet.panel(label(observed), label(fitted, "model"), name)
                agreement(axes, stream["observed"], stream["fitted"])
                continue
            axes = sheet.panel(y=label(observed, stream.attrs["output"]), title=title)
            wide = band(axes, part["predictive_lower"], part["predictive_upper"])
            narrow = band(axes, part["fitted_lower"], part["fitted_upper"], MID)
            sheet.key |= {"95% of observations": wide, "95% of the model": narrow}
            sheet.key["model"] = line(axes, fitted)
            sheet.key["observed"] = points(axes, *series(axes, observed), "black")
    return sheet.finish()


def residuals(result: xr.DataTree, streams: Names = None) -> Figure:
    """Plot each stream's residuals, and beside them a normal quantile plot of the whitened ones."""
    sheet = Sheet()
    for name, stream in _streams(result, streams):
        text = label(stream["observed"], "observed − model")
        misfit = (stream["observed"] - stream["fitted"]).to_dataset(name="misfit")
        for where, part in views(misfit, fields.FACETS // 4):
            values, title = part["misfit"], joined(name, where)
            if is_map(values):
                paint(sheet, values, f"{title}\n{text}", fields.symmetric(values))
            else:
                axes = sheet.panel(y=text, title=title)
                points(axes, *series(axes, values))
                axes.axhline(0, color=GREY, lw=0.8)
        if stream["whitened"].count() >= 10:
            normality(sheet.panel(y="whitened residual", title=name), stream["whitened"])
    return sheet.finish()


def budget(result: xr.DataTree, streams: Names = None) -> Figure:
    """Plot the size of each error term of each stream."""
    sheet = Sheet()
    for name, stream in _streams(result, streams):
        sizes = stream["budget"]
        text, cases = label(sizes, "root mean square error"), {"": (0 * sizes, sizes, sizes)}
        dots(sheet, text, name, sizes["term"].data, cases).set_xlim(0)
    return sheet.finish()


def projection(result: xr.Dataset) -> Figure:
    """Plot a projection's mean, with bands between its outer and its inner quantiles."""
    require(result, "project", "mean", "sd", "quantiles")
    ends, bands = result["quantiles"].sortby("quantile"), {}
    for i in range(min(len(ends) // 2, 2)):
        pair = ends[[i, -1 - i]]
        bands["{:.4g}% to {:.4g}%".format(*100 * pair["quantile"].data)] = pair
    text = label(result["mean"], result.attrs["output"])
    return fields.spread(result[["mean", "sd"]], text, bands)


def _streams(result: xr.DataTree, names: Names) -> Iterator[tuple[str, xr.Dataset]]:
    require(result, "calibrate", "streams")
    children = result["streams"].children
    return ((name, children[name].to_dataset()) for name in chosen("stream", names, children))
