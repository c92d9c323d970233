"""Plots of a design, and of the emulator fitted to it."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from emulant.data.ensemble import parameter_names
from emulant.data.geometry import is_numeric, positions
from emulant.errors import InputError
from emulant.report.plot.fields import band, largest, line
from emulant.report.plot.sheet import GREY, RED, Sheet, agreement, along, normality, points
from emulant.report.reading import Names, chosen, is_emulator, label, require


def design(runs: Any, parameters: Names = None) -> Figure:
    """Plot the runs of a design, an ensemble or an emulator. An emulator's failed runs are marked.

    Up to four `parameters` are drawn in every pair. More are drawn two at a time, each once.
    """
    failed: Any = False
    if is_emulator(runs):
        failed = np.any([output.failed for output in runs.outputs.values()], axis=0)
        runs = xr.Dataset(coords=runs.space.coordinates(runs.design))
    require(runs, "design, open_ensemble or fit", "run")
    sheet, names = Sheet(), chosen("parameter", parameters, parameter_names(runs))
    failed, pairs = np.full(runs.sizes["run"], failed), list(combinations(names, 2))
    if len(names) > 4:
        pairs = list(zip(names[::2], [*names[1::2], names[0]], strict=False))
    for x, y in pairs or [(names[0], "run")]:
        axes = sheet.panel(label(runs[x]), label(runs[y]))
        places = np.array([along(axes.xaxis, runs[x]), along(axes.yaxis, runs[y])])
        marks = points(axes, *places[:, ~failed])
        if failed.any():
            across, up = places[:, failed]
            sheet.key |= {"run": marks, "failed": points(axes, across, up, RED, "x")}
    return sheet.finish()


def slices(
    emulator: Any,
    output: str | None = None,
    parameters: Names = None,
    *,
    at: Mapping[str, Any] | None = None,
    cell: Mapping[str, Any] | None = None,
) -> Figure:
    """Plot an output against each parameter in turn, with the 95% interval of a new run.

    Parameters
    ----------
    output : str, optional
        By default the first.
    at : dict, optional
        The values of the other parameters. By default, the middle of the design.
    cell : dict, optional
        The position along the output's axes, such as `{"time": 2000}`. The nearest is taken.
        By default it is where the output varies most.
    """
    if not is_emulator(emulator):
        raise InputError(f"This is a {type(emulator).__name__}. Give an emulator from fit or load.")
    sheet, space, name = Sheet(), emulator.space, chosen("output", output, emulator.outputs)[0]
    middle = space.coordinates(np.sort(emulator.design, axis=0)[[len(emulator.design) // 2]])
    at = {key: value.item() for key, value in middle.items()} | dict(at or {})
    some = emulator.predict(space.coordinates(emulator.design[:: 1 + len(emulator.design) // 30]))
    title, index = next(largest(_within(some[name].var("run"), cell or {})))
    varying = [parameter.name for parameter in space.parameters if parameter.varies]
    for p in (space[key] for key in chosen("parameter", parameters, space.names, varying)):
        grid = list(p.levels) or np.linspace(p.smallest, p.largest, 30)
        ends = emulator.quantiles(at | {p.name: grid})[name].isel(index, drop=True)
        x = {p.name: (p.name, list(map(str, p.levels)) or grid, p.attrs)}
        lower, median, upper = (xr.DataArray(end.data, x, [p.name]) for end in ends)
        axes = sheet.panel(y=label(ends), title=title)
        sheet.key |= {"95% interval": band(axes, lower, upper), "median": line(axes, median)}
    return sheet.same_heights().finish()


def _within(field: xr.DataArray, cell: Mapping[str, Any]) -> xr.DataArray:
    """Blank all of a field but the places nearest to `cell`."""
    for dim, wanted in cell.items():
        axis = field[chosen("axis", dim, field.dims)[0]]
        if is_numeric(axis):
            field = field.where(axis == axis[abs(positions(axis) - wanted).argmin()])
        else:
            field = field.where(axis.astype(str) == chosen(dim, wanted, axis.to_numpy())[0])
    return field


def validation(scores: xr.Dataset, outputs: Names = None) -> Figure:
    """Plot held-out runs against their predictions, their errors, and coverage along each axis."""
    require(scores, "validate", "crps")
    sheet = Sheet()
    for name in chosen("output", outputs, scores["output"].to_numpy()):
        actual = scores[f"{name}_actual"]
        axes = sheet.panel(label(actual, "held-out run"), label(actual, "emulator"), name)
        agreement(axes, actual, scores[f"{name}_predicted"])
        errors = scores[f"{name}_standardised_error"]
        normality(sheet.panel(y="standardised error", title=name), errors)
        for dim in scores.dims:
            if dim != "run" and (key := f"{name}_coverage_by_{dim}") in scores:
                axes = sheet.panel(y="share in the 95% interval", title=name)
                line(axes, scores[key])
                axes.axhline(0.95, color=GREY, lw=0.8, ls="--")
                axes.set_ylim(min(0.7, axes.get_ylim()[0]), 1.01)
    return sheet.finish()
