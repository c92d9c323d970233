"""Plots of history matching."""

from typing import NamedTuple, TypeAlias

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm, Colormap, ListedColormap, Normalize, to_hex
from matplotlib.figure import Figure

from emulant.experiments import HistoryMatch
from emulant.report.plot.grid import PanelGrid
from emulant.report.plot.maps import paint, symmetric
from emulant.report.plot.marks import points, reference_line
from emulant.report.plot.series import band, in_order
from emulant.report.plot.style import BLUE, FONT, PALE_GREY, RED, joined
from emulant.report.plot.ticks import along, log_scale, name_ticks, round_ticks
from emulant.report.plot.views import is_map, views
from emulant.report.results import Names, Truth, chosen, label, levels, require, streams_of

Waves: TypeAlias = HistoryMatch | xr.DataTree
USUAL_PAIRS, USUAL_PANELS = 6, 8  # Parameters: so many fit a screen.
JITTER = 0.25  # Draws are spread this far about their wave, or their level.
ZOOM = 1.5  # A panel reaches this many times the span of the targets beyond them.
FEW_TARGETS = 60  # More are drawn as two lines, since their bars would touch.

# In multiples of the cutoff. Blue is kept, and orange is ruled out.
IMPLAUSIBILITY_STEPS = np.array([0, 1 / 3, 2 / 3, 1, 4 / 3, 2, 10 / 3])
IMPLAUSIBILITY_COLOURS = [
    "#08519C",
    "#4292C6",
    "#9ECAE1",
    "#FDD0A2",
    "#FD8D3C",
    "#D94801",
    "#7F2704",
]


class Scale(NamedTuple):
    """How to show a quantity: in colour for a pair, and up to a `height` for one parameter."""

    title: str
    norm: Normalize
    colours: Colormap
    height: float
    cutoff: float | None = None


def space_left(waves: Waves, parameters: Names = None, truth: Truth = None) -> Figure:
    """Plot the share of the space that each wave leaves, and draws from it for each parameter."""
    tree, grid = _tree(waves), PanelGrid()
    shares = np.array([1, *tree["waves"]["share_left"].data])
    numbers = np.arange(len(shares))
    axes = grid.panel("after wave", "share of the space left")
    axes.plot(numbers[shares > 0], shares[shares > 0], "o-", color=BLUE, clip_on=False)
    log_scale(axes.yaxis)
    axes.set_ylim(shares[shares > 0].min() / 2, 1)
    if not shares[-1]:
        axes.text(numbers[-1], 0.05, "none", ha="center", transform=axes.get_xaxis_transform())
    name_ticks(axes.xaxis, list(numbers))

    left, rng = tree["left"].to_dataset(), np.random.default_rng(0)
    across, up = rng.uniform(-JITTER, JITTER, (2, left.sizes["sample"]))
    usual = [name for name in _most_narrowed(tree, USUAL_PANELS) if name in left]
    for name in chosen("parameter", parameters, left, usual) if shares[1] else ():
        values = left[name]
        axes = grid.panel("after wave", label(values))
        heights = along(axes.yaxis, values) + up * bool(levels(values))
        points(axes, left["wave"] + across, heights)
        name_ticks(axes.xaxis, list(numbers))
        if truth and name in truth and not levels(values):
            grid.key["truth"] = axes.axhline(float(truth[name]), color="black", linewidth=1)
    return grid.finish()


def optical_depth(waves: Waves, parameters: Names = None, truth: Truth = None) -> Figure:
    """Plot the share of the other parameters' space that is left, for each parameter and pair.

    The axes close in on what is left. The default is the six parameters that narrowed most.
    """
    tree = _tree(waves)
    depths = tree["optical_depth"].to_dataset()
    deepest = max(float(each.max()) for each in depths.values()) or 1.0
    height = max(float(each.max()) for each in depths.values() if each.ndim == 1) or 1.0
    from_above_zero = Normalize(1e-9 * deepest, deepest)
    colours = colormaps["viridis"].with_extremes(under=PALE_GREY)
    scale = Scale("optical depth", from_above_zero, colours, 1.05 * height)
    return _triangle(tree, depths, scale, parameters, truth)


def minimum_implausibility(waves: Waves, parameters: Names = None, truth: Truth = None) -> Figure:
    """Plot the least implausibility over the other parameters, for each parameter and pair.

    It is the least among some thousands of points, so the true minimum may be lower.
    """
    tree = _tree(waves)
    cutoff, least = tree.attrs["cutoff"], tree["minimum_implausibility"].to_dataset()
    steps = BoundaryNorm(cutoff * IMPLAUSIBILITY_STEPS, len(IMPLAUSIBILITY_COLOURS), extend="max")
    height = max(IMPLAUSIBILITY_STEPS[-1] * cutoff, 2 * min(float(v.min()) for v in least.values()))
    colours = ListedColormap(IMPLAUSIBILITY_COLOURS)
    scale = Scale("minimum implausibility", steps, colours, height, cutoff)
    return _triangle(tree, least, scale, parameters, truth)


def targets(waves: Waves, streams: Names = None) -> Figure:
    """Plot each stream's targets, over the range of the model after each wave.

    For a map, plot the misfit at the least implausible input and what each cell rules out.
    """
    found, grid = streams_of(_tree(waves)), PanelGrid()
    for name in chosen("stream", streams, found):
        stream = found[name]
        ends = {
            f"{end} {number}": stream[f"predicted_{end}"].sel(wave=number, drop=True)
            for number in stream["wave"].data
            for end in ("lower", "upper")
        }
        for where, part in views(stream.drop_dims("wave").assign(ends)):
            title, misfit = joined(name, where), part["misfit"]
            if is_map(misfit):
                paint(grid, misfit, f"{title}\nbest input − target (sd)", symmetric(misfit))
                paint(grid, part["ruled_out"], f"{title}\nshare that each cell rules out", (0, 1))
            else:
                axes = grid.panel(
                    y=label(part["target_lower"], stream.attrs["output"]), title=title
                )
                _against_targets(grid, axes, part, stream.sizes["wave"])
    return grid.finish()


def _against_targets(grid: PanelGrid, axes: Axes, part: xr.Dataset, count: int) -> None:
    """Draw the band of each of `count` waves under the targets, or side by side for one value."""
    lower, upper = part["target_lower"], part["target_upper"]
    bands = [(part[f"lower {number}"], part[f"upper {number}"]) for number in range(count)]
    for number, (low, high) in enumerate(bands):
        shade = to_hex(colormaps["Blues"](0.2 + 0.6 * number / (count - 1)))
        text = f"after wave {number}" if number else "whole space"
        if lower.size == 1:
            grid.key[text] = axes.vlines(number, low, high, shade, linewidth=8)
        else:
            grid.key[text] = band(axes, low, high, shade)

    # The first bands may be so wide that the targets could not be told apart beside them.
    near = np.array([lower, upper, *bands[-1]])
    near = near[np.isfinite(near)]
    margin, (bottom, top) = ZOOM * np.ptp(near) or np.inf, axes.get_ylim()
    bottom, top = np.clip([bottom, top], near.min() - margin, near.max() + margin)
    padding = 0.04 * (max(top, near.max()) - min(bottom, near.min()))
    limits = min(bottom, near.min() - padding), max(top, near.max() + padding)
    axes.set_ylim(limits)

    if lower.size == 1:
        name_ticks(axes.xaxis, range(count))
        axes.set_xlabel("after wave")
        ends = np.clip([lower.item(), upper.item()], *limits)
        grid.key["target"] = axes.axhspan(*ends, color=RED, alpha=0.3, zorder=0)
        return
    (x, low_ends), (_, high_ends) = in_order(axes, lower), in_order(axes, upper)
    if len(x) > FEW_TARGETS:
        grid.key["target"], _ = axes.plot(x, low_ends, x, high_ends, color=RED, linewidth=0.8)
    else:  # A one-sided bound runs off the panel.
        axes.plot(x, low_ends, "_", x, high_ends, "_", color=RED, markeredgewidth=1.5)
        grid.key["target"] = axes.vlines(x, low_ends.clip(*limits), high_ends.clip(*limits), RED)


def _triangle(
    tree: xr.DataTree, values: xr.Dataset, scale: Scale, parameters: Names, truth: Truth
) -> Figure:
    """Plot each parameter's curve on the diagonal, and each pair in colour below it."""
    names = chosen("parameter", parameters, values.dims, _most_narrowed(tree, USUAL_PAIRS))
    by_axes = {frozenset(each.dims): each for each in values.values()}
    true = {k: float(v) for k, v in (truth or {}).items() if k in names and not levels(values[k])}
    grid, cells = PanelGrid(), None
    for row, y in enumerate(names):
        for column, x in enumerate(names[: row + 1]):
            at_bottom, at_left = y == names[-1], column == 0
            axes = grid.panel(label(values[x]) if at_bottom else "")
            across, shown = along(axes.xaxis, values[x]), by_axes[frozenset((x, y))]
            if x == y:
                axes.plot(across, shown, color=BLUE, drawstyle="steps-mid")
                axes.set(ylabel=scale.title if at_left else "", ylim=(0, scale.height))
                if scale.cutoff:
                    grid.key["cutoff"] = reference_line(axes, scale.cutoff)
                if x in true:
                    grid.key["truth"] = axes.axvline(true[x], color="black", linewidth=1)
            else:
                axes.set(ylabel=label(values[y]) if at_left else "", facecolor=PALE_GREY)
                up = along(axes.yaxis, values[y])
                cells = axes.pcolormesh(across, up, shown.transpose(y, x), rasterized=True)
                cells.set(norm=scale.norm, cmap=scale.colours)
                if x in true and y in true:
                    axes.plot(true[x], true[y], "P", color="white", markeredgecolor="black")
            axes.tick_params(labelbottom=at_bottom, labelleft=at_left)
    grid.finish_triangle(len(names))

    if cells is not None:
        bar = grid.colorbar(cells, grid.axes[0].inset_axes((1.35, 0, 0.08, 1)))
        bar.set_label(scale.title, fontsize=FONT)
        round_ticks(bar.ax.yaxis)
        if scale.cutoff:
            bar.ax.set_yticks((scale.cutoff * IMPLAUSIBILITY_STEPS).round(1))
    return grid


def _most_narrowed(tree: xr.DataTree, count: int) -> list[str]:
    """Return the parameters that narrowed most, in their own order."""
    depths = tree["optical_depth"]
    narrowest = depths.attrs["most_narrowed"].splitlines()[:count]
    return [str(name) for name in tree["waves"]["parameter"].data if name in narrowest]


def _tree(waves: Waves) -> xr.DataTree:
    tree = waves.tree if isinstance(waves, HistoryMatch) else waves
    require(tree, "history_match", "waves", "optical_depth")
    return tree
