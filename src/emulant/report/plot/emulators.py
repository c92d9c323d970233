"""Plots of a design, and of the emulator fitted to it."""

from collections.abc import Mapping
from itertools import combinations

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from emulant.arrays import evenly
from emulant.data.ensemble import parameter_names
from emulant.data.geometry import is_numeric, positions
from emulant.emulation.emulator import Emulator
from emulant.emulation.space import Parameter
from emulant.errors import InputError
from emulant.report.plot.grid import PanelGrid
from emulant.report.plot.marks import agreement, normal_quantiles, points, reference_line
from emulant.report.plot.series import band, line
from emulant.report.plot.style import RED
from emulant.report.plot.ticks import along
from emulant.report.plot.views import largest
from emulant.report.results import Names, chosen, label, require

MOST_IN_EVERY_PAIR = 4  # Parameters, which make six panels.
SLICE_POINTS = 30  # Enough for a smooth curve.
SPREAD_RUNS = 30  # Enough to find the cell that varies most.


def design(runs: xr.Dataset | Emulator, parameters: Names = None) -> Figure:
    """Plot the runs of a design, an ensemble or an emulator. An emulator's failed runs are marked.

    Up to four `parameters` are drawn in every pair. More are drawn two at a time, each once.
    """
    if isinstance(runs, Emulator):
        failed = runs.failed
        runs = xr.Dataset(coords=runs.space.coordinates(runs.design))
    else:
        require(runs, "design, open_ensemble or fit", "run")
        failed = np.zeros(runs.sizes["run"], bool)

    grid = PanelGrid()
    for x, y in _pairs(chosen("parameter", parameters, parameter_names(runs))):
        axes = grid.panel(label(runs[x]), label(runs[y]))
        across, up = along(axes.xaxis, runs[x]), along(axes.yaxis, runs[y])
        marks = points(axes, across[~failed], up[~failed])
        if failed.any():
            grid.key["run"] = marks
            grid.key["failed"] = points(axes, across[failed], up[failed], RED, "x")
    return grid.finish()


def _pairs(names: list[str]) -> list[tuple[str, str]]:
    if len(names) == 1:
        return [(names[0], "run")]
    if len(names) <= MOST_IN_EVERY_PAIR:
        return list(combinations(names, 2))
    return list(zip(names[::2], [*names[1::2], names[0]], strict=False))


def slices(
    emulator: Emulator,
    output: str | None = None,
    parameters: Names = None,
    *,
    at: Mapping[str, float | str] | None = None,
    cell: Mapping[str, float | str] | None = None,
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
    if not isinstance(emulator, Emulator):
        raise InputError(f"This is a {type(emulator).__name__}. Give an emulator from fit or load.")
    space = emulator.space
    output = chosen("output", output, emulator.outputs)[0]

    medians = np.sort(emulator.design, axis=0)[[len(emulator.design) // 2]]
    middle = {name: value.data.item() for name, value in space.coordinates(medians).items()}
    others = middle | dict(at or {})

    some_runs = emulator.predict(space.coordinates(evenly(emulator.design, SPREAD_RUNS)))
    title, index = next(largest(_nearest(some_runs[output].var("run"), cell or {})))

    grid = PanelGrid()
    varying = [parameter.name for parameter in space.parameters if parameter.varies]
    for name in chosen("parameter", parameters, space.names, varying):
        values = _across(space[name])
        ends = emulator.quantiles(others | {name: values.data})[output].isel(index, drop=True)
        axis = values.astype(str) if space[name].levels else values
        lower, median, upper = (xr.DataArray(end.data, {name: axis}) for end in ends)
        axes = grid.panel(y=label(ends), title=title)
        grid.key["95% interval"] = band(axes, lower, upper)
        grid.key["median"] = line(axes, median)
    return grid.same_heights().finish()


def _across(parameter: Parameter) -> xr.Variable:
    """Return a parameter's levels, or even steps over its runs on its own scale."""
    spaced = np.geomspace if parameter.attrs.get("scale") == "log" else np.linspace
    values = list(parameter.levels) or spaced(parameter.smallest, parameter.largest, SLICE_POINTS)
    return xr.Variable(parameter.name, values, parameter.attrs)


def _nearest(field: xr.DataArray, cell: Mapping[str, float | str]) -> xr.DataArray:
    """Blank all of a field but the places nearest to `cell`."""
    for dim, wanted in cell.items():
        axis = field[chosen("axis", dim, field.dims)[0]]
        if is_numeric(axis):
            field = field.where(axis == axis[abs(positions(axis) - float(wanted)).argmin()])
        else:
            field = field.where(axis.astype(str) == chosen(dim, str(wanted), axis.to_numpy())[0])
    return field


def validation(scores: xr.Dataset, outputs: Names = None) -> Figure:
    """Plot held-out runs against their predictions, their errors, and coverage along each axis."""
    require(scores, "validate", "crps")
    grid = PanelGrid()
    for name in chosen("output", outputs, scores["output"].to_numpy()):
        actual = scores[f"{name}_actual"]
        axes = grid.panel(label(actual, "held-out run"), label(actual, "emulator"), name)
        agreement(axes, actual, scores[f"{name}_predicted"])

        axes = grid.panel(y="standardised error", title=name)
        normal_quantiles(axes, scores[f"{name}_standardised_error"])

        for dim in scores.dims:
            if dim != "run" and (key := f"{name}_coverage_by_{dim}") in scores:
                axes = grid.panel(y="share in the 95% interval", title=name)
                line(axes, scores[key])
                reference_line(axes, 0.95)
                axes.set_ylim(min(0.7, axes.get_ylim()[0]), 1.01)
    return grid.finish()
