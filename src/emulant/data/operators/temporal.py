"""Anomalies, changes between periods, trends and annual means."""

import numpy as np
from scipy import sparse

from emulant.arrays import Array
from emulant.data.geometry import binned
from emulant.data.layout import Layout
from emulant.data.operators.axes import varies_along
from emulant.data.operators.base import Operator, Step, along, averaging, named_axis, replacing_axes
from emulant.data.operators.cells import Cells, Window
from emulant.data.operators.linear import LinearMap, Sparse, filled, normalised, scaled
from emulant.data.operators.means import mean_weights
from emulant.errors import InputError

# CF's mark of values to which the offset between temperature scales does not apply.
DIFFERENCE = {"units_metadata": "temperature: difference"}


class Anomaly(Operator, kind="anomaly"):
    """The departure from the mean over a baseline period, whose first and last year both count.

    Parameters
    ----------
    time
        The baseline, such as `(1961, 1990)`.
    recentre
        Whether to move the observations to this baseline too. By default they are moved if their
        mean over it differs from zero by more than their own scatter explains.

    Examples
    --------
    >>> import xarray as xr
    >>> Anomaly(time=(2000, 2001))(xr.DataArray([1.0, 3, 7], {"year": [2000, 2001, 2002]})).values
    array([-1.,  1.,  5.])
    """

    def __init__(self, time: Window = None, recentre: bool | None = None) -> None:
        super().__init__(time=time, recentre=recentre)

    def step(self, layout: Layout, *, partial: bool = False) -> Step:
        dims, mean = _period_mean(layout, self.arguments["time"], partial)
        size = np.prod([layout.field.sizes[dim] for dim in dims])
        linear = subtracting(mean, along(layout, dims, np.ones((1, size))).T, layout.valid)
        return linear, replacing_axes(layout, [], linear.factors[-1], None, **DIFFERENCE)[1]


class Difference(Operator, kind="difference"):
    """The mean over a later period minus the mean over an earlier one.

    Parameters
    ----------
    earlier, later
        The first and last year of each period.

    Examples
    --------
    >>> import xarray as xr
    >>> series = xr.DataArray([1.0, 3, 7], {"year": [2000, 2001, 2002]})
    >>> float(Difference((2000, 2001), 2002)(series))
    5.0
    """

    def __init__(self, earlier: Window, later: Window) -> None:
        super().__init__(earlier=earlier, later=later)

    def step(self, layout: Layout, *, partial: bool = False) -> Step:
        dims, earlier = _period_mean(layout, self.arguments["earlier"], partial)
        dims, later = _period_mean(layout, self.arguments["later"], partial)
        change = scaled(later - earlier, rows=filled(earlier) & filled(later))
        return replacing_axes(layout, dims, change, None, **DIFFERENCE)

    def reduces(self, observed: Layout) -> bool:
        return varies_along(observed, ["time"])


class Trend(Operator, kind="trend"):
    """The least-squares slope over a period, per year on a calendar.

    Parameters
    ----------
    time
        The period's first and last year. The default is the whole series.

    Examples
    --------
    >>> import xarray as xr
    >>> round(float(Trend()(xr.DataArray([1.0, 3, 5], {"year": [2000, 2001, 2002]}))), 6)
    2.0
    """

    def __init__(self, time: Window = None) -> None:
        super().__init__(time=time)

    def step(self, layout: Layout, *, partial: bool = False) -> Step:
        dims, mean = _period_mean(layout, self.arguments["time"], partial)
        cells = Cells.of(layout.grid, named_axis(layout, "time"))
        times = along(layout, dims, cells.edges.mean(axis=1)[None]).sum(axis=0)
        mean = scaled(mean, rows=np.diff(mean.indptr) > 1)
        slope = mean.copy()
        slope.data *= times[mean.indices] - np.repeat(mean @ times, np.diff(mean.indptr))
        variance = slope @ (times - times.mean())
        slope = scaled(slope, rows=1 / np.where(variance > 0, variance, np.inf))
        per = "year" if cells.calendar else layout.field[cells.name].attrs.get("units")
        units = layout.field.attrs.get("units")
        units = f"{units} / {per}" if units and per else ""
        return replacing_axes(layout, dims, slope, None, units=units, **DIFFERENCE)

    def reduces(self, observed: Layout) -> bool:
        return varies_along(observed, ["time"])


class AnnualMean(Operator, kind="annual_mean"):
    """The mean over each whole calendar year, weighted by the days in the file's calendar.

    Parameters
    ----------
    min_coverage
        The share of a year that must have values. Below it, the year's mean is missing.

    Examples
    --------
    >>> import xarray as xr
    >>> monthly = xr.DataArray(np.arange(24.0), {"year": 2000 + np.arange(0.5, 24) / 12})
    >>> AnnualMean(min_coverage=0.9)(monthly.where(monthly < 21)).values
    array([5.5, nan])
    """

    def __init__(self, *, min_coverage: float | None = None) -> None:
        super().__init__(min_coverage=min_coverage)

    def step(self, layout: Layout, *, partial: bool = False) -> Step:
        cells = Cells.of(layout.grid, named_axis(layout, "time"))
        years = np.unique(cells.edges.mean(axis=1) // 1)[:, None] + [0, 1]
        years = years if partial or self.min_coverage is not None else years[cells.cover(years)]
        if not cells.calendar or not years.size:
            raise InputError(
                f"{layout.name!r} covers no whole calendar year. Annual means need dates, or "
                "times whose `units` are 'year'."
            )
        dims = list(map(str, layout.field[cells.name].dims))
        new, weights = binned(cells.name, years, {"units": "year"}), cells.weights(years)
        return averaging(layout, dims, weights, new, self.min_coverage, cells.extent(years))

    def reduces(self, observed: Layout) -> bool:
        if not varies_along(observed, ["time"]):
            return False
        years = Cells.of(observed.grid, named_axis(observed, "time")).edges.mean(axis=1) // 1
        return len(set(years)) < len(years)


def subtracting(means: Sparse, members: Sparse, valid: Array) -> LinearMap:
    """Subtract each series' mean from its members, as two factors no denser than the means."""
    identity = sparse.eye_array(means.shape[1])
    defined = valid & (members @ filled(means) > 0)
    spread = scaled(sparse.hstack([identity, -members]), rows=defined)
    return LinearMap((sparse.vstack([identity, means], format="csr"), spread))


def _period_mean(layout: Layout, window: Window, partial: bool) -> tuple[list[str], Sparse]:
    dims, weights = mean_weights(layout, {"time": window}, partial)
    return dims, normalised(along(layout, dims, weights), layout.valid)
