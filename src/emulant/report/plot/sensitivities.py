"""Plots of which parameters matter, and which the observations can constrain."""

import xarray as xr
from matplotlib.figure import Figure

from emulant.errors import InputError
from emulant.report.plot.grid import PanelGrid
from emulant.report.plot.maps import paint, symmetric
from emulant.report.plot.marks import interval_rows
from emulant.report.plot.series import line
from emulant.report.plot.style import joined
from emulant.report.plot.views import is_map, largest, views
from emulant.report.results import Names, chosen, label, require

MAPPED_PARAMETERS = 6  # By default. There are seven colours.
MOST_INDEX_SERIES = 4  # Each has a curve for every parameter.


def indices(result: xr.Dataset, outputs: Names = None) -> Figure:
    """Plot the total and first-order Sobol indices of each output, with 95% intervals."""
    require(result, "sensitivity", "first", "total")
    grid = PanelGrid()
    order = result.sortby(-result["total"].mean("output"))
    for name in chosen("output", outputs, result["output"].to_numpy()):
        own = order.sel(output=name)
        cases = {
            "total": (own["total_lower"], own["total"], own["total_upper"]),
            "first order": (own["first_lower"], own["first"], own["first_upper"]),
        }
        axes = interval_rows(grid, "share of the variance", name, own["parameter"].data, cases)
        axes.set_xlim(0, 1)
    return grid.finish()


def index_maps(result: xr.Dataset, outputs: Names = None, parameters: Names = None) -> Figure:
    """Plot total indices cell by cell. The default is the six parameters that matter most."""
    require(result, "sensitivity", "first", "total")
    mapped = [name for name in result["output"].data.tolist() if f"{name}_total" in result]
    if not mapped:
        raise InputError("These indices have no maps. Give a result of sensitivity with maps=True.")
    grid = PanelGrid()
    ranked = result["total"].max("output").to_series().nlargest(MAPPED_PARAMETERS).index.tolist()
    names = chosen("parameter", parameters, result["parameter"].to_numpy(), ranked)
    for output in chosen("output", outputs, mapped):
        totals = result[f"{output}_total"]
        fields = {f"_{i}": totals.sel(parameter=name, drop=True) for i, name in enumerate(names)}
        for where, part in views(xr.Dataset(fields), MOST_INDEX_SERIES):
            if is_map(part["_0"]):
                for name, values in zip(names, part.values(), strict=True):
                    paint(grid, values, f"{joined(output, where)}\ntotal index of {name}", (0, 1))
                continue
            axes = grid.panel(y="total index", title=joined(output, where))
            for i, (name, values) in enumerate(zip(names, part.values(), strict=True)):
                grid.key[name] = line(axes, values, i)
            axes.set_ylim(-0.02, 1.02)
    return grid.finish()


def effects(result: xr.Dataset, output: str | None = None, parameters: Names = None) -> Figure:
    """Plot a result of `main_effects` or `interaction`, at the cell where it is largest."""
    require(result, "main_effects or interaction")
    grid = PanelGrid()
    values = result[chosen("output", output, result)[0]]
    where, index = next(largest(abs(values).max(values.dims[:2])))
    values, text = values.isel(index, drop=True), label(values, values.attrs["long_name"])
    if "point" not in values.dims:
        paint(grid, values, joined(text, where), symmetric(values))
        return grid.finish()
    for name in chosen("parameter", parameters, values["parameter"].data):
        own = values.sel(parameter=name).dropna("point")
        steps = own["level" if own["level"][0].item() else "value"].data
        axis = xr.Variable(
            name, steps, {"scale": own["scale"].item()} if "scale" in own.coords else {}
        )
        line(grid.panel(y=text, title=where), xr.DataArray(own.data, {name: axis}))
    return grid.same_heights().finish()


def screening(result: xr.Dataset) -> Figure:
    """Plot how far the streams should narrow each parameter. A wide gap marks a trade-off."""
    require(result, "screen", "narrowing")
    grid = PanelGrid()
    own = result.sortby(-result["narrowing"])
    kinds = {"expected": own["narrowing"], "with the others known": own["narrowing_alone"]}
    cases = {text: (0 * values, values, values) for text, values in kinds.items()}
    axes = interval_rows(grid, "1 − posterior sd / prior sd", "", own["parameter"].data, cases)
    axes.set_xlim(0, 1)
    return grid.finish()
