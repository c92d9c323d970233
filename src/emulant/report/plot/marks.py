"""Marks that several plots share: dots, quantile plots and rows of intervals."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from numpy.typing import ArrayLike
from scipy.special import ndtri

from emulant.report.plot.grid import PanelGrid
from emulant.report.plot.style import BLUE, GREY, look
from emulant.report.plot.ticks import name_ticks

MOST_VECTOR_DOTS = 400  # More are drawn as pixels, which keeps the report small.
MOST_PAIRS = 5000  # More would only blacken the panel.
QUANTILE_STEP = 0.04  # A quantile plot needs no dots closer than this, in standard deviations.


def points(axes: Axes, x: ArrayLike, y: ArrayLike, colour: str = BLUE, marker: str = "o") -> Line2D:
    """Draw dots, smaller and fainter the more there are."""
    count = np.size(y)
    digits = np.log10(count + 1)
    (dots,) = axes.plot(
        x,
        y,
        marker,
        color=colour,
        markersize=np.interp(digits, [1, 3.5], [5, 1.5]),
        alpha=np.interp(digits, [2.5, 3.5], [1, 0.4]),
        markeredgewidth=1 if marker == "x" else 0,
        rasterized=count > MOST_VECTOR_DOTS,
    )
    return dots


def reference_line(axes: Axes, height: float) -> Line2D:
    return axes.axhline(height, color=GREY, linewidth=0.8, linestyle="--")


def agreement(axes: Axes, x: ArrayLike, y: ArrayLike) -> None:
    """Draw pairs that should be equal, and the line on which they would be."""
    pairs = np.column_stack([np.ravel(x), np.ravel(y)])
    pairs = pairs[np.isfinite(pairs).all(axis=1)]
    if len(pairs):
        shown = np.random.default_rng(0).permutation(pairs)[:MOST_PAIRS]
        points(axes, shown[:, 0], shown[:, 1])
        ends = pairs[:, 0].min(), pairs[:, 0].max()
        axes.plot(ends, ends, color="black", linewidth=0.7)


def normal_quantiles(axes: Axes, errors: xr.DataArray) -> None:
    """Draw a normal quantile plot."""
    values = errors.to_numpy()
    ordered = np.sort(values[np.isfinite(values)])
    expected = ndtri((np.arange(len(ordered)) + 0.5) / max(len(ordered), 1))
    _, distinct = np.unique(expected // QUANTILE_STEP, return_index=True)
    agreement(axes, expected[distinct], ordered[distinct])
    axes.set_xlabel("quantile of the standard normal")


def interval_rows(
    grid: PanelGrid,
    x: str,
    title: str,
    names: Sequence[object],
    cases: Mapping[str, Sequence[ArrayLike]],
) -> Axes:
    """Add a panel with a row for each name. A case gives each row's (lower, middle, upper)."""
    axes = grid.panel(x, title=title)
    for i, (case, (lower, middle, upper)) in enumerate(cases.items()):
        offset = 0.7 * ((i + 0.5) / len(cases) - 0.5)  # The cases share 0.7 of a row's height.
        y = np.arange(len(names)) + offset
        colour, _, marker = look(i)
        axes.hlines(y, lower, upper, colour, linewidth=1.5)
        (mark,) = axes.plot(middle, y, marker, color=colour, markersize=4, clip_on=False)
        if case:
            grid.key[case] = mark

    name_ticks(axes.yaxis, names, every=True)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="y", color="#EEEEEE")
    axes.set_axisbelow(True)

    lines_of_name = max(len(tick.get_text().split("\n")) for tick in axes.get_yticklabels())
    row_height = max(lines_of_name + 0.2, 0.4 + 0.5 * len(cases))
    grid.text_rows = max(grid.text_rows, len(names) * row_height)
    return axes
