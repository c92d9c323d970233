"""Draw a labelled field of any shape: a number, series, a map or scattered points."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from emulant.arrays import Array
from emulant.data.geometry import axis_kind, is_numeric, positions, unwrapped
from emulant.errors import InputError
from emulant.report.plot.sheet import MID, PALE, Sheet, few_ticks, look, name_ticks, points
from emulant.report.reading import label, ticks

FACETS = 8  # A field with no more rows than this is drawn as series.
_ORDER = ("time", "longitude", "latitude", None, "pressure", "depth")  # From across to down.


def field(values: xr.DataArray, sd: xr.DataArray | None = None) -> Figure:
    """Plot a prediction, a kriged surface or observations, with their standard deviation `sd`."""
    if not isinstance(values, xr.DataArray):
        raise InputError(f"This is a {type(values).__name__}. Give one variable, as a DataArray.")
    if sd is None:
        return spread(xr.Dataset({"mean": values}), label(values), {})
    ends = xr.concat([values - 1.96 * sd, values + 1.96 * sd], "_").transpose("_", *values.dims)
    return spread(xr.Dataset({"mean": values, "sd": sd}), label(values), {"95% interval": ends})


def spread(data: xr.Dataset, text: str, bands: dict[str, xr.DataArray]) -> Figure:
    """Plot `mean` within nested `bands` over (2, ...), or else map each variable."""
    sheet, ends = Sheet(), {f"{k} {i}": v[i].variable for k, v in bands.items() for i in (0, 1)}
    for title, part in views(data.assign(ends)):
        if is_map(part["mean"]):
            for key in data:
                paint(sheet, part[key], joined(f"{key} of {text}" if bands else text, title))
            continue
        axes = sheet.panel(y=text, title=title)
        for i, key in enumerate(bands):
            sheet.key[key] = band(axes, part[f"{key} 0"], part[f"{key} 1"], (PALE, MID)[i % 2])
        curve = line(axes, part["mean"])
        sheet.key |= {"mean": curve} if bands else {}
    return sheet.same_heights().finish()


def joined(*texts: str) -> str:
    return ", ".join(filter(None, texts))


def largest(sizes: xr.DataArray, count: int = 1) -> Iterator[tuple[str, dict[Any, Any]]]:
    """Yield the title and the index of each of the largest cells, in their own order."""
    ranked = np.argsort(np.nan_to_num(sizes.to_numpy(), nan=-1), axis=None, kind="stable")
    for flat in np.sort(ranked[-count:]):
        index = dict(zip(sizes.dims, np.unravel_index(flat, sizes.shape), strict=True))
        yield joined(*(f"{dim} = {ticks(sizes[dim])[i]}" for dim, i in index.items())), index


def views(data: xr.Dataset, facets: int = FACETS) -> Iterator[tuple[str, xr.Dataset]]:
    """Split variables on one grid into titled series, or else cut them down to one map.

    Where there are too many, those in which the first variable has most values are kept.
    """
    first = next(iter(data))
    data = data.squeeze([dim for dim, n in data.sizes.items() if n == 1 and dim not in data.coords])
    if (present := data[first].notnull()).any():  # Trim the empty edges.
        kept = {d: np.flatnonzero(present.any(set(present.dims) - {d})) for d in present.dims}
        data = data.isel({d: slice(i[0], i[-1] + 1) for d, i in kept.items()})
    dims = sorted(present.dims, key=lambda dim: (is_numeric(data[dim]), data.sizes[dim]))
    shown = dims[-1:]  # The longest numerical axis, or else two of them as a map.
    if np.prod([data.sizes[dim] for dim in dims[:-1]]) > facets and is_numeric(data[dims[-2]]):
        plane = [dim for dim in dims if axis_kind(data[dim]) in ("latitude", "longitude")]
        shown, facets = plane if len(plane) == 2 else dims[-2:], 1
    for title, index in largest(data[first].count(shown), facets):
        yield title, data.isel(index)


def _axes(values: xr.DataArray) -> list[xr.DataArray]:
    """Return the coordinates that locate the values, the one to draw across first."""
    found = [values[dim] for dim in values.dims]
    if values.ndim == 1 and not axis_kind(found[0]):  # Stations, say, with places along them.
        others = [c for c in values.coords.values() if c.ndim and c.name not in values.dims]
        others = [c for c in others if not str(c.name).endswith(("_lower", "_upper"))]
        numeric = [c for c in others if is_numeric(c) and np.ptp(positions(c)) > 0]
        numeric.sort(key=lambda c: (not axis_kind(c), -len(np.unique(positions(c)))))
        if len(numeric) > 1 and (axis_kind(numeric[1]) or values.size > 40):
            found = numeric[:2]
        elif len(numeric) == 1 and values.dims[0] not in values.coords:
            found = numeric
    return sorted(found, key=lambda c: (_ORDER.index(axis_kind(c)), c.name == "y"))


def is_map(values: xr.DataArray) -> bool:
    return len(_axes(values)) == 2


def _locate(axis: Axis, coordinate: xr.DataArray) -> Array:
    axis.set_label_text(label(coordinate))
    if not is_numeric(coordinate):
        name_ticks(axis, ticks(coordinate))
        return np.arange(coordinate.size)
    values = positions(coordinate)
    if axis_kind(coordinate) == "longitude" and np.diff(np.sort(values)).max(initial=0) > 90:
        return unwrapped(values)
    return values


def series(axes: Axes, values: xr.DataArray) -> tuple[Array, Array]:
    """Label the horizontal axis, and return the positions and the values in their order."""
    found = _axes(values) or [xr.DataArray([""], name=" ")]
    x = _locate(axes.xaxis, found[0])
    order = np.argsort(x, kind="stable")
    return x[order], values.to_numpy().ravel()[order]


def _is_curve(values: xr.DataArray) -> bool:
    found = _axes(values)
    return values.size > 2 and is_numeric(found[0]) and found[0].name in values.coords


def line(axes: Axes, values: xr.DataArray, case: int = 0) -> Any:
    """Draw a curve, or dots where the axis has no order. Each `case` has its own look."""
    (x, y), (colour, dashes, marker) = series(axes, values), look(case)
    if _is_curve(values):
        return axes.plot(x, y, color=colour, ls=dashes, lw=1.3)[0]
    return points(axes, x, y, colour, marker)


def band(axes: Axes, lower: xr.DataArray, upper: xr.DataArray, colour: str = PALE) -> Any:
    """Draw a band, or bars where the axis has no order."""
    (x, low), (_, high) = series(axes, lower), series(axes, upper)
    if _is_curve(lower):
        return axes.fill_between(x, low, high, color=colour, lw=0, rasterized=len(x) > 2000)
    return axes.vlines(x, low, high, colour, lw=min(8, 100 / len(x)), zorder=1)


def paint(sheet: Sheet, values: xr.DataArray, title: str, limits: Any = None) -> None:
    """Add a map. Its colours diverge from zero if its `limits` are opposite."""
    axes, (across, down) = sheet.panel(title=title), _axes(values)
    x, y = _locate(axes.xaxis, across), _locate(axes.yaxis, down)
    low, high = limits or central(values)
    below, above = (values < low).any(), (values > high).any()
    ends = "both" if below and above else "min" if below else "max" if above else "neither"
    style: Any = {"vmin": low, "vmax": high, "cmap": "RdBu_r" if low == -high else "viridis"}
    if values.ndim == 2:
        cells = values.transpose(down.name, across.name).to_numpy()[y.argsort()][:, x.argsort()]
        marks: Any = axes.pcolormesh(np.sort(x), np.sort(y), cells, rasterized=True, **style)
    else:
        size = np.clip(12_000 / values.size, 4, 25)
        marks = axes.scatter(x, y, size, values.to_numpy(), lw=0, rasterized=True, **style)
    same_units = across.attrs.get("units") == down.attrs.get("units")
    if same_units and (across.name, down.name) == ("x", "y"):
        axes.set_aspect("equal", adjustable="datalim")
    axes.set_facecolor("#DDDDDD")
    axes.yaxis.set_inverted(axis_kind(down) in ("depth", "pressure"))
    few_ticks(sheet.colorbar(marks, axes.inset_axes((1.03, 0, 0.04, 1)), extend=ends).ax.yaxis)


def central(values: xr.DataArray) -> tuple[float, float]:
    """Return limits that leave out the wildest values, which would take up all the colours."""
    found = values.to_numpy()[np.isfinite(values.to_numpy())]
    low, high = np.quantile(found, [0.01, 0.99], method="nearest") if found.size else (0, 1)
    return float(low), float(high)


def symmetric(values: xr.DataArray) -> tuple[float, float]:
    reach = central(abs(values))[1] or 1.0
    return -reach, reach
