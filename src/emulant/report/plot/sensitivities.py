"""Plots of which parameters matter, and which the observations can constrain."""

import xarray as xr
from matplotlib.figure import Figure

from emulant.errors import InputError
from emulant.report.plot.fields import is_map, joined, largest, line, paint, symmetric, views
from emulant.report.plot.sheet import Sheet, dots
from emulant.report.reading import Names, chosen, label, require


def indices(result: xr.Dataset, outputs: Names = None) -> Figure:
    """Plot the total and first-order Sobol indices of each output, with 95% intervals."""
    require(result, "sensitivity", "first", "total")
    sheet, order = Sheet(), result.sortby(-result["total"].mean("output"))
    for name in chosen("output", outputs, result["output"].to_numpy()):
        own, ends = order.sel(output=name), ("_lower", "", "_upper")
        kinds = {"total": "total", "first order": "first"}
        cases = {text: [own[key + end] for end in ends] for text, key in kinds.items()}
        dots(sheet, "share of the variance", name, own["parameter"].data, cases).set_xlim(0, 1)
    return sheet.finish()


def index_maps(result: xr.Dataset, outputs: Names = None, parameters: Names = None) -> Figure:
    """Plot total indices cell by cell. The default is the six parameters that matter most."""
    require(result, "sensitivity", "first", "total")
    mapped = [name for name in result["output"].data.tolist() if f"{name}_total" in result]
    if not mapped:
        raise InputError("These indices have no maps. Give a result of sensitivity with maps=True.")
    sheet = Sheet()
    ranked = result["total"].max("output").to_series().nlargest(6).index.tolist()
    names = chosen("parameter", parameters, result["parameter"].to_numpy(), ranked)
    for output in chosen("output", outputs, mapped):
        totals = result[f"{output}_total"]
        fields = {f"_{i}": totals.sel(parameter=name, drop=True) for i, name in enumerate(names)}
        for where, part in views(xr.Dataset(fields), 4):
            if is_map(part["_0"]):
                for name, values in zip(names, part.values(), strict=True):
                    paint(sheet, values, f"{joined(output, where)}\ntotal index of {name}", (0, 1))
                continue
            axes = sheet.panel(y="total index", title=joined(output, where))
            for i, (name, values) in enumerate(zip(names, part.values(), strict=True)):
                sheet.key[name] = line(axes, values, i)
            axes.set_ylim(-0.02, 1.02)
    return sheet.finish()


def effects(result: xr.Dataset, output: str | None = None, parameters: Names = None) -> Figure:
    """Plot a result of `main_effects` or `interaction`, at the cell where it is largest."""
    require(result, "main_effects or interaction")
    sheet, values = Sheet(), result[chosen("output", output, result)[0]]
    where, index = next(largest(abs(values).max(values.dims[:2])))
    values, text = values.isel(index, drop=True), label(values, values.attrs["long_name"])
    if "point" not in values.dims:
        paint(sheet, values, joined(text, where), symmetric(values))
        return sheet.finish()
    for name in chosen("parameter", parameters, values["parameter"].data):
        own = values.sel(parameter=name).dropna("point")
        grid = own["level" if own["level"][0].item() else "value"].data
        line(sheet.panel(y=text, title=where), xr.DataArray(own.data, {name: grid}))
    return sheet.same_heights().finish()


def screening(result: xr.Dataset) -> Figure:
    """Plot how far the streams should narrow each parameter. A wide gap marks a trade-off."""
    require(result, "screen", "narrowing")
    sheet, own = Sheet(), result.sortby(-result["narrowing"])
    kinds = {"expected": own["narrowing"], "with the others known": own["narrowing_alone"]}
    cases = {text: (0 * values, values, values) for text, values in kinds.items()}
    dots(sheet, "1 − posterior sd / prior sd", "", own["parameter"].data, cases).set_xlim(0, 1)
    return sheet.finish()
