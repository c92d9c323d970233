"""Observations that are means or sums over several of the model's cells, and climatologies."""

from typing import Literal, TypeAlias

import numpy as np
from scipy import sparse

from emulant.arrays import Array
from emulant.data import cf, geometry
from emulant.data.layout import Layout
from emulant.data.operators.cells import Cells
from emulant.data.operators.linear import Sparse, filled, normalised, ranges, scaled
from emulant.errors import InputError

Method: TypeAlias = Literal["point", "mean", "sum"]


def aggregation(model: Layout, name: str, observed: Layout, other: str) -> Method:
    """Say how the model's cells along an axis combine into a longer one, by `cell_methods`.

    Sums add up, unless the observations are stated to be their means.
    """
    ours = cf.method(model.field, model.field[name])
    theirs = cf.method(observed.field, observed.field[other])
    wanted = theirs or ("sum" if ours == "sum" else "mean")
    if wanted in ("mean", "point"):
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
    cells, method = Cells.of(model.grid, name), aggregation(model, name, observed, other)
    if theirs is None or "over days" in observed.field.attrs.get("cell_methods", ""):
        raise InputError(
            f"The times of {model.name!r} and of the observations cannot be paired, since one is a "
            "climatology of a kind that the other does not give. Compute the same from both."
        )
    periods, years = theirs
    if ours is not None:  # Only the time of year is compared, and a winter wraps round.
        periods = periods - np.floor(periods[:, :1] - cells.edges.min() + 1e-6)
        shares = cells.shares(periods) + cells.shares(periods - 1)
        covered = shares @ cells.widths >= 0.99 * np.diff(periods)[:, 0]
        weights = shares if method == "sum" else normalised(scaled(shares, columns=cells.sizes))
        return scaled(weights, rows=covered), method
    entries, offsets = ranges(np.zeros(len(years), int), years)
    intervals = periods[entries] + offsets[:, None]
    if (np.diff(periods)[:, 0] < 0.9 * np.median(cells.widths)).any():
        raise InputError(
            f"The climatology resolves shorter periods than the steps of {model.name!r}. Average "
            "it over the year, or fit output with finer steps."
        )
    yearly = over_intervals(cells, intervals, method)
    members = sparse.csr_array((np.ones(entries.size), (entries, np.arange(entries.size))))
    complete = members @ filled(yearly) == years
    return scaled(members @ yearly, rows=complete / years), method
