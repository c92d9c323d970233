"""Finding points in a model's grid: by label, by interpolation, or as a mean over an interval."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from emulant.arrays import Array
from emulant.data import cf, geometry, units
from emulant.data.geometry import axis_kind, counterpart, is_numeric, labels, positions
from emulant.data.layout import Layout
from emulant.data.operators.aggregates import (
    SHORTER,
    Method,
    aggregation,
    climatological,
    over_intervals,
)
from emulant.data.operators.base import along
from emulant.data.operators.cells import Cells, rounding
from emulant.data.operators.linear import Sparse, filled, normalised, rowwise_product, scaled
from emulant.data.operators.mesh import mesh_weights
from emulant.data.operators.polynomials import LINEAR, polynomial_weights
from emulant.data.time import calendar_periods, counts_years, is_dated
from emulant.errors import InputError

_NUMBERED = re.compile(r"(station|site|shot|feature|scenario|case|basin|region|.*\bid|.*_id)s?")


@dataclass(frozen=True, eq=False)
class Located:
    """The weights of a model's cells in some points. A point that is left out has an empty row."""

    dims: list[str]  # The dimensions that the points replace.
    weights: Sparse
    outside: int  # The number of points beyond the grid, as against those on cells with no values.
    worst: tuple[str, ...]  # The dimensions along which most of them lie beyond it.


def locate(
    layout: Layout, target: Layout, entries: Array, dims: Sequence[str], degree: int = LINEAR
) -> Located:
    """Locate the `entries` of `target` along each of the model's dimensions `dims`.

    Means over an area or a layer use the cells that have values. Linear interpolation needs all of
    its. A higher `degree` corrects it along each axis on which the further cells have values too.
    """
    parts, averaged, summed = dict[tuple[str, ...], Sparse](), False, False
    bends = dict[tuple[str, ...], Sparse]()  # What that degree adds to the weights of an axis.
    for dim in dims:
        if any(dim in spanned for spanned in parts):
            continue
        names = _shared_coordinates(layout.field, target.field, dim)
        pairs = [(layout.field[name], target.field[other]) for name, other in names.items()]
        if len(names) == 1:
            ((name, other),), wanted = names.items(), pairs[0][1]
            weights, method = _on_axis(layout, name, target, other, LINEAR)
            index = wanted.copy(data=np.arange(wanted.size).reshape(wanted.shape))
            rows = at(target, index, entries)
            parts[dim,] = weights[rows]
            if degree > LINEAR and method == "point" and (weights.data < 1).any():
                bends[dim,] = (_on_axis(layout, name, target, other, degree)[0] - weights)[rows]
            averaged |= method == "mean" and axis_kind(layout.field[name]) != "time"
            summed |= method == "sum"
        elif names:
            axes = [axis for axis, _ in pairs]
            points = [xr.DataArray(positions(c) * _factor(c, a), dims=c.dims) for a, c in pairs]
            weights = mesh_weights(axes, [at(target, point, entries) for point in points])
            parts[tuple(map(str, axes[0].dims))] = weights
        else:
            parts[dim,] = _by_position(layout, target, entries, dim)
    order, valid = [dim for spanned in parts for dim in spanned], layout.valid

    def product(factors: Iterable[Sparse]) -> Sparse:
        return reduce(rowwise_product, factors, sparse.csr_array(np.ones((entries.size, 1))))

    inside = product(parts.values())
    weights = along(layout, order, inside)
    complete = weights @ ~valid == 0
    weights = normalised(weights, valid) if averaged else scaled(weights, complete)
    if averaged and summed:  # A mean's weights add up to one, and a sum's to its number of cells.
        weights = scaled(weights, rows=inside.sum(axis=1))
    for axis, bend in bends.items():
        correction = along(layout, order, product((parts | {axis: bend}).values()))
        weights = weights + scaled(correction, rows=complete & (abs(correction) @ ~valid == 0))
    worst = min(parts, key=lambda spanned: filled(parts[spanned]).sum(), default=())
    return Located(order, weights, int((~filled(inside)).sum()), worst)


def at(layout: Layout, coordinate: xr.DataArray, entries: Array) -> Array:
    """Return a coordinate's value in each of the cells numbered by `entries`."""
    index = np.unravel_index(entries, layout.shape or (1,))
    values = coordinate.to_numpy()[tuple(index[layout.dims.index(str(d))] for d in coordinate.dims)]
    return np.broadcast_to(values, entries.shape)


def _shared_coordinates(field: xr.DataArray, target: xr.DataArray, dim: str) -> dict[str, str]:
    """Pair the coordinates that place points along `dim`: its own, else those of its cells."""
    pairs = {
        str(name): other
        for name, coordinate in field.coords.items()
        if dim in coordinate.dims and (other := counterpart(coordinate, target, field))
    }
    if dim in pairs:
        return {dim: pairs[dim]}
    spatial = {k: v for k, v in pairs.items() if axis_kind(field[k]) or k in ("x", "y", "z")}
    pairs = spatial or dict(list(pairs.items())[:1])
    spans = {field[name].dims for name in pairs}
    return pairs if len(spans) == 1 and len(spans.pop()) <= len(pairs) else {}


def _by_position(layout: Layout, target: Layout, entries: Array, dim: str) -> Sparse:
    size = layout.field.sizes[dim]
    if size == 1:
        return sparse.csr_array(np.ones((entries.size, 1)))
    if target.field.sizes.get(dim) == size:
        index = at(target, xr.DataArray(np.arange(size), dims=dim), entries)
        return sparse.eye_array(size, format="csr")[index]
    raise InputError(
        f"{layout.name!r} varies along {dim!r}, but the observations have no such coordinate, only "
        f"{list(target.field.coords)}. Name its column in coords={{{dim!r}: ...}}, or remove "
        f"the axis with an operator such as Mean({dim!r}), AreaMean() or Select({dim}=...)."
    )


def _on_axis(
    model: Layout, name: str, seen: Layout, other: str, degree: int
) -> tuple[Sparse, Method]:
    """Return the weights of one axis in each value of the coordinate `other`, and their kind."""
    grid, target = model.grid, seen.grid
    axis, wanted = grid[name], target[other]
    numbered = axis.dtype.kind in "iu" and _NUMBERED.fullmatch(name.casefold())
    if axis.to_index().has_duplicates:
        raise InputError(f"The model's {name!r} repeats a value. Drop the repeats before fitting.")
    if numbered or not is_numeric(axis):
        return _by_label(axis, wanted), "point"
    if not is_numeric(wanted):
        raise InputError(
            f"The observed {other!r} holds text such as {wanted.to_numpy().flat[0]!r}, but the "
            f"model's {name!r} holds numbers or dates. Convert it to the same."
        )
    if geometry.climatology(grid, name) or geometry.climatology(target, other):
        return climatological(model, name, seen, other)
    nodes, points = _positions(grid, name, target, other)
    tolerance = rounding(nodes, single=np.float32 in (axis.dtype, wanted.dtype))
    kind, bounds = axis_kind(axis), geometry.stated_bounds(grid, name)
    if bounds is not None and kind not in ("time", "longitude"):  # Outer cells reach their bounds.
        within = (points >= bounds.min()) & (points <= bounds.max())
        points = np.where(within, points.clip(nodes.min(), nodes.max()), points)
    weights = polynomial_weights(nodes, points, tolerance, kind == "longitude", degree)
    intervals = _intervals(grid, name, target, other)
    if intervals is None:
        return weights, "point"
    cells = Cells.of(grid, name)
    widths = np.where(cells.widths > 0, cells.widths, cells.sizes)
    typical = normalised(cells.shares(intervals)) @ widths
    lengths = np.diff(intervals)[:, 0]
    # In time, only longer periods are means, and a year between two snapshots is interpolated.
    wide = (
        (lengths > 1.01 * typical) & (typical > 0) if kind == "time" else lengths > 0.99 * typical
    )
    finer = (lengths > 0) & (lengths < SHORTER * typical)
    if finer.any() and cf.method(model.field, axis) == "sum":
        raise InputError(
            f"{model.name!r} is a sum over each cell of {name!r}, and the observations are for "
            "shorter intervals. Add them up over the model's intervals first."
        )
    if not wide.any():
        return weights, "point"
    method = aggregation(model, name, seen, other, several=(SHORTER * lengths > typical).any())
    whole = scaled(over_intervals(cells, intervals, method), rows=wide)
    return whole + scaled(weights, rows=~wide), method


def _by_label(axis: xr.DataArray, wanted: xr.DataArray) -> Sparse:
    known, sought = labels(axis), labels(wanted)
    if known.has_duplicates:  # The model's labels differ in spelling alone.
        known, sought = (pd.Index(c.to_numpy().ravel().astype(str)) for c in (axis, wanted))
    index = known.get_indexer(sought)
    return scaled(sparse.eye_array(axis.size, format="csr")[index], rows=index >= 0)


def _factor(wanted: xr.DataArray, axis: xr.DataArray) -> float:
    """Return the number that puts a coordinate in the units and direction of the model's."""
    kind = axis_kind(axis)
    if kind in ("latitude", "longitude") or any(c.dtype.kind in "MmO" for c in (axis, wanted)):
        return 1
    if kind == "time" and counts_years(axis) and counts_years(wanted):
        return 1
    factor = units.factor(wanted.attrs.get("units"), axis.attrs.get("units"), repr(wanted.name))
    opposed = kind == "depth" and np.nanmean(axis) * np.nanmean(wanted) < 0
    return -factor if opposed else factor


def _periods(grid: xr.Dataset, name: str) -> Array | None:
    """Return the intervals that time stamps stand for, if they are not instants."""
    stated = geometry.stated_bounds(grid, name, even_months=True)
    return calendar_periods(grid[name]) if stated is None else stated


def _positions(grid: xr.Dataset, name: str, target: xr.Dataset, other: str) -> tuple[Array, Array]:
    """Put both coordinates on one scale. A year or month lies at its middle, whatever its stamp."""
    axis, wanted = grid[name], target[other]
    dated = is_dated(axis), is_dated(wanted)
    nodes, points = (positions(c, even_months=all(dated)).ravel() for c in (axis, wanted))
    if axis_kind(axis) == "time" and (any(dated) or counts_years(axis)):
        ours, theirs = _periods(grid, name), _periods(target, other)
        stated = any(
            geometry.stated_bounds(*side) is not None for side in ((grid, name), (target, other))
        )
        alike = ours is not None and theirs is not None and np.ptp(ours[0]) < 2 * np.ptp(theirs[0])
        # Too few dates to show their period still mean the model's steps, if they have its stamps.
        same = all(dated) and theirs is None and np.isin(points, nodes).all()
        if (stated or any(dated) or alike) and not same:
            nodes = nodes if ours is None else ours.mean(axis=1)
            points = points if theirs is None else theirs.mean(axis=1)
    return nodes, points * _factor(wanted, axis)


def _intervals(grid: xr.Dataset, name: str, target: xr.Dataset, other: str) -> Array | None:
    """Return the intervals over which the target's values are means, if they are."""
    if geometry.stated_bounds(target, other) is not None:
        timed = axis_kind(target[other]) == "time"
        bounds = _periods(target, other) if timed else geometry.cell_bounds(target, other)
        return np.sort(np.asarray(bounds) * _factor(target[other], grid[name]), axis=1)
    if axis_kind(grid[name]) != "time" or not counts_years(grid[name]) or grid[name].size < 2:
        return None
    resolved = np.median(np.diff(np.sort(positions(grid[name])))) < 1 / 12
    return calendar_periods(target[other]) if resolved or _periods(grid, name) is not None else None
