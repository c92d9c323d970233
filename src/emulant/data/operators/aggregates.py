"""Observations that are means or sums over several of the model's cells, and climatologies."""

from typing import Literal, TypeAlias

import numpy as np
from scipy import sparse

from emulant.arrays import Array
from emulant.data import cf, geometry
from emulant.data.layout import Layout
from emulant.data.operators.cells import Cells
from emulant.data.operators.linear import Sparse, filled, normalised, ranges, scaled
from emulant.data.time import is_dated
from emulant.errors import InputError

Method: TypeAlias = Literal["point", "mean", "sum"]
SHORTER = 0.9  # An interval is shorter than a cell below this ratio. Months differ by less.


def aggregation(model: Layout, name: str, observed: Layout, other: str, several: bool) -> Method:
    """Say how the model's cells along an axis combine into a longer one, by `cell_methods`.

    Sums add up, unless the observations are stated to be their means. If no observation spans
    `several` cells, any other statistic is taken to be the model's too.
    """
    ours = cf.method(model.field, model.field[name])
    theirs = cf.method(observed.field, observed.field[other])
    wanted = theirs or ("sum" if ours == "sum" else "mean")
    if wanted in ("mean", "point") or (not several and ours in (wanted, None)):
        return "mean"
    if wanted == "sum" and ours in ("sum", None):
        return "sum"
    raise InputError(
        f"The observations are each a {wanted} over several of the model's cells along {name!r}, "
        f"which is no weighted sum of the model's {ours or 'values'}. Compute the same quantity "
        "from the runs before fitting, or correct the attribute `cell_methods`."
    )


def over_intervals(cells: Cells, intervals: Array, method: Method) -> Sparse:
    """Return the weights of a mean or a sum over each interval. Those not covered have none."""
    weights = cells.shares(intervals) if method == "sum" else normalised(cells.weights(intervals))
    return scaled(weights, rows=cells.cover(intervals))


def climatological(model: Layout, name: str, observed: Layout, other: str) -> tuple[Sparse, Method]:
    """Return the weights that give the model's own climatology, over the observed years."""
    ours, theirs = (
        geometry.climatology(model.grid, name),
        geometry.climatology(observed.grid, other),
    )
    if theirs is None:
        raise InputError(
            f"{model.name!r} is a climatology, and the observations are not. Compute theirs, and "
            "give read_observations its years with climatology=."
        )
    _check_yearly(observed, other)
    cells, (periods, years) = Cells.of(model.grid, name), theirs
    lengths = np.diff(periods)[:, 0] / np.median(
        cells.widths if cells.widths.any() else cells.sizes
    )
    if (lengths < SHORTER).any():
        raise InputError(
            f"The climatology resolves shorter periods than the steps of {model.name!r}. Average "
            "it over the year, or fit output with finer steps."
        )
    method = aggregation(model, name, observed, other, several=(lengths > 1 / SHORTER).any())
    if ours is not None:  # Only the time of year is compared, and a winter wraps round.
        periods = periods - np.floor(periods[:, :1] - cells.edges.min() + 1e-6)
        shares = cells.shares(periods) + cells.shares(periods - 1)
        covered = shares @ cells.widths >= 0.99 * np.diff(periods)[:, 0]
        weights = shares if method == "sum" else normalised(scaled(shares, columns=cells.sizes))
        return scaled(weights, rows=covered), method
    entries, offsets = ranges(np.zeros(len(years), int), years)
    intervals = periods[entries] + offsets[:, None]
    yearly = over_intervals(cells, intervals, method)
    members = sparse.csr_array((np.ones(entries.size), (entries, np.arange(entries.size))))
    complete = members @ filled(yearly) == years
    return scaled(members @ yearly, rows=complete / years), method


def _check_yearly(observed: Layout, name: str) -> None:
    """Refuse a climatology that is no mean over years of whole days."""
    over_years = cf.method(observed.field, observed.field[name], over_years=True) or "mean"
    start, end = geometry.edges_of(observed.grid, name)
    daily = "within days" in observed.field.attrs.get("cell_methods", "")
    if over_years != "mean" or (daily and is_dated(start) and (start.dt.hour != end.dt.hour).any()):
        raise InputError(
            f"The climatology ({observed.field.attrs['cell_methods']}) is not a mean over years of "
            "whole days. Compute the same from the runs before fitting."
        )
