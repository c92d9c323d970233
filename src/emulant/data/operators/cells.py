"""The cells along one axis, and how much of each lies within given intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse

from emulant.arrays import Array
from emulant.data.geometry import Kind, axis_kind, cell_bounds, positions, stated_bounds
from emulant.data.operators.linear import Sparse, filled, ranges
from emulant.data.time import calendar_periods, counts_years, decimal_years, is_dated
from emulant.errors import InputError

Window: TypeAlias = Sequence[float | str] | float | str | None


@dataclass(frozen=True, eq=False)
class Cells:
    """Intervals, or points where an axis has no extent. Dates are years of twelve equal months."""

    name: str
    kind: Kind | None
    edges: Array  # (n, 2); a point's two edges are equal.
    sizes: Array  # Weights in a mean: durations, thicknesses or shares of the globe.
    calendar: bool

    @classmethod
    def of(cls, grid: xr.Dataset, name: str) -> "Cells":
        coordinate = grid[name]
        kind, points = axis_kind(coordinate), positions(coordinate, even_months=True).ravel()
        edges, sizes = np.column_stack([points, points]), np.ones(points.size)
        stated = stated_bounds(grid, name, even_months=True)
        calendar = kind == "time" and counts_years(coordinate)
        if calendar and stated is None and (periods := calendar_periods(coordinate)) is not None:
            edges, sizes = periods, np.diff(periods)[:, 0]
            if is_dated(coordinate) and sizes[0] < 0.5:
                sizes = np.ravel(coordinate.dt.days_in_month / coordinate.dt.days_in_year)
        elif stated is not None or (kind and _is_grid_axis(grid, name)):
            bounds = cell_bounds(grid, name)
            sizes = np.diff(_measure(bounds, kind))[:, 0]
            edges = bounds if kind != "time" else edges if stated is None else stated
        return cls(name, kind, edges, sizes, calendar)

    @property
    def widths(self) -> Array:
        return np.asarray(self.edges[:, 1] - self.edges[:, 0])

    def shares(self, intervals: Array) -> Sparse:
        """Return the part of each cell within each of m intervals, as an (m, n) matrix."""
        if self.kind != "longitude":
            return _shares(_measure(self.edges, self.kind), _measure(intervals, self.kind))
        edges, intervals = _first_turn(self.edges), _first_turn(intervals)
        turns: Sparse = sum(_shares(edges, intervals + turn) for turn in (-360, 0, 360))
        return turns.minimum(1)  # A point on both ends of a whole turn counts once.

    def weights(self, intervals: Array) -> Sparse:
        """Return the cells' weights in a mean over each interval, not yet normalised."""
        return self.shares(intervals) @ sparse.diags_array(self.sizes)

    def cover(self, intervals: Array) -> Array:
        """Say which intervals the cells fill."""
        if not self.widths.any():
            return self.span(intervals)
        return self.extent(intervals) >= 0.99

    def extent(self, intervals: Array) -> Array:
        """Return the share of each interval that the cells fill. Points fill any."""
        lengths, widths = (np.diff(_measure(e, self.kind))[:, 0] for e in (intervals, self.edges))
        measured = widths.any() & np.isfinite(lengths) & (lengths > 0)
        spanned = self.shares(intervals) @ widths
        return np.asarray(np.divide(spanned, lengths, np.ones(len(lengths)), where=measured))

    def span(self, intervals: Array) -> Array:
        """Say which intervals hold a cell, and end before another would follow the outermost."""
        edges = np.unique(self.edges, axis=0)
        gaps = 1.2 * (edges[1:, 0] - edges[:-1, 1]).clip(0) if len(edges) > 1 else np.zeros(1)
        beyond = (intervals - [edges.min() - gaps[0], edges.max() + gaps[-1]]) * [-1, 1]
        within = beyond.clip(0).sum(axis=1) <= 0.01 * np.diff(intervals)[:, 0]
        return np.asarray(within & filled(self.shares(intervals)))

    def interval(self, window: Window) -> Array:
        """Return a window as one interval, of shape (1, 2). Both of its ends are included."""
        if window is None:
            return np.array([[0, 360.0] if self.kind == "longitude" else [-np.inf, np.inf]])
        ends = [window, window] if isinstance(window, str | int | float) else list(window)
        try:
            (start, _), (_, stop) = (self._span(end) for end in ends)
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The window {self.name}={window!r} cannot be used. Give its first and last value, "
                "as numbers or, on a calendar, as dates such as '1990-06'."
            ) from error
        if start > stop and self.kind == "longitude":
            stop = start + ((stop - start) % 360 or 360)
        elif start >= stop and self.kind == "time" and ends[0] != ends[1]:
            raise InputError(f"The period {window!r} ends before it starts. Swap its two ends.")
        if not self.widths.any() and not self.calendar:
            margin = rounding(self.edges, single=True)  # Points on either end count.
            return np.array([[min(start, stop) - margin, max(start, stop) + margin]])
        return np.sort([[start, stop]])

    def _span(self, end: float | str) -> tuple[float, float]:
        """A year or a date on a calendar stands for all of that year, month or day."""
        if not self.calendar:
            return float(end), float(end)
        if isinstance(end, str):
            start, stop = decimal_years(xr.DataArray(periods_of(np.array(end))), even_months=True)
            return start, stop
        if end % 1 == 0 or (end % 1 == 0.5 and np.allclose(self.widths, 1)):
            return float(end // 1), float(end // 1 + 1)
        return float(end), float(end) + 1e-9


def periods_of(dates: Array) -> Array:
    """Return the start and end of the years, months or days that dates such as "1990-06" name."""
    try:
        periods = [pd.Period(str(date)) for date in dates.ravel()]
    except ValueError as error:
        raise InputError(f"{dates} holds a bad date. Write dates like '1990-06-30'.") from error
    ends = [[(period + step).start_time for period in periods] for step in (0, 1)]
    return np.array(ends, "M8[s]").reshape(2, *dates.shape)


def rounding(points: Array, single: bool) -> float:
    """Return the distance within which a number is on a point, in `single` precision or double."""
    step = np.nanmin(np.diff(np.unique(points)), initial=np.inf)
    return float(min(np.nanmax(np.abs(points)) * (2e-7 if single else 1e-11), 0.05 * step))


def _is_grid_axis(grid: xr.Dataset, name: str) -> bool:
    """Tell an axis from a coordinate of scattered points, which shares its dimension."""
    dims = grid[name].dims
    sharing = [c for c in grid.coords.values() if c.dims == dims and axis_kind(c)]
    return dims == (name,) or (len(dims) == 1 and len(sharing) == 1)


def _measure(edges: Array, kind: Kind | None) -> Array:
    return np.sin(np.radians(edges.clip(-90, 90))) if kind == "latitude" else edges


def _first_turn(edges: Array) -> Array:
    return np.asarray(edges - edges[:, :1] // 360 * 360)


def _shares(edges: Array, intervals: Array) -> Sparse:
    order = np.argsort(edges[:, 0], kind="stable")
    first = np.searchsorted(np.maximum.accumulate(edges[order, 1]), intervals[:, 0])
    last = np.searchsorted(edges[order, 0], intervals[:, 1])
    rows, items = ranges(first, np.maximum(last - first, 0))
    (lower, upper), (start, stop) = edges[order[items]].T, intervals[rows].T
    with np.errstate(invalid="ignore", divide="ignore"):
        part = (np.minimum(upper, stop) - np.maximum(lower, start)) / (upper - lower)
    part = np.where(upper > lower, part, lower >= start)
    real = part > 1e-9
    entries = part[real], (rows[real], order[items[real]])
    return sparse.csr_array(entries, shape=(len(intervals), len(edges)))
