"""Plots of the parameters' posterior."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from emulant.errors import InputError, LimitError
from emulant.report import results
from emulant.report.plot.densities import Bins, density, pair_density, prior_density
from emulant.report.plot.grid import PanelGrid
from emulant.report.plot.marks import interval_rows, points, reference_line
from emulant.report.plot.style import BLUE, GREY, PALE_BLUE, RED, look
from emulant.report.plot.ticks import along
from emulant.report.results import (
    Names,
    Posteriors,
    Truth,
    chosen,
    draws,
    label,
    levels,
    prior,
    require,
)

USUAL_CORNER, LARGEST_CORNER = 6, 12  # Parameters: 21 panels fit a screen, and 78 a poster.
TRACE_CHAINS, TRACE_DRAWS = 4, 300  # More would hide each other.
SCATTERED_DRAWS = 600  # Shown for a pair in which one parameter is a category.
PROFILE_DROP = 1.92  # Half the 95% point of chi-square with one degree of freedom.


def marginals(result: Posteriors, parameters: Names = None, truth: Truth = None) -> Figure:
    """Plot each parameter's posterior over its prior, and any `truth`.

    A comparison, or a dict of results by label, is drawn with a curve for each case.
    """
    cases = results.cases_of(result)
    by_parameter: dict[str, dict[str, xr.DataArray]] = {}
    for case, posterior in cases.items():
        for name, values in draws(posterior, parameters).items():
            by_parameter.setdefault(name, {})[case] = values

    grid = PanelGrid()
    for name, by_case in by_parameter.items():
        first = next(iter(by_case.values()))
        priors = [prior(cases[case], name) for case in by_case]
        bins = Bins.spanning(list(by_case.values()), priors)
        height = "density per decade" if bins.logarithmic else "density"
        height = "probability" if bins.categorical else height
        axes = grid.panel(label(first), height, first.attrs.get("long_name", ""))
        _marginal(grid, axes, by_case, priors, bins)
        _mark_truth(grid, axes, first, truth)
    return grid.finish()


def corner(result: xr.DataTree, parameters: Names = None, truth: Truth = None) -> Figure:
    """Plot marginals with their priors, and the regions that hold 50% and 95% of each pair.

    The default is the six parameters that narrowed most.
    """
    found = draws(result, parameters or results.most_narrowed(result, USUAL_CORNER))
    if len(found) > LARGEST_CORNER:
        raise LimitError(f"{len(found)} parameters are more than {LARGEST_CORNER}. Name fewer.")
    names = list(found)
    bins = {name: Bins.spanning([found[name]], [prior(result, name)]) for name in names}

    grid = PanelGrid()
    for row, y in enumerate(names):
        for column, x in enumerate(names[: row + 1]):
            at_bottom, at_left = y == names[-1], column == 0
            axes = grid.panel(label(found[x]) if at_bottom else "")
            if x == y:
                _marginal(grid, axes, {"posterior": found[x]}, [prior(result, x)], bins[x])
                _mark_truth(grid, axes, found[x], truth)
                axes.set_yticks([])
            else:
                axes.set_ylabel(label(found[y]) if at_left else "")
                _pair(grid, axes, found[x], found[y], bins[x], bins[y])
                if truth and x in truth and y in truth:
                    true = (_position(found[name], truth[name]) for name in (x, y))
                    axes.plot(*true, "+", color="black", markersize=9)
            axes.tick_params(labelbottom=at_bottom, labelleft=at_left)
    return grid.finish_triangle(len(names))


def traces(result: xr.DataTree, parameters: Names = None) -> Figure:
    """Plot four of the chains. Chains that have mixed cover the same band throughout."""
    grid = PanelGrid()
    for values in draws(result, parameters).values():
        axes = grid.panel("draw", label(values))
        thinning = 1 + values.sizes["draw"] // TRACE_DRAWS
        shown = values[:TRACE_CHAINS, ::thinning]
        for i, chain in enumerate(along(axes.yaxis, shown).reshape(shown.shape)):
            axes.plot(shown["draw"], chain, color=look(i).colour, linewidth=0.5, alpha=0.8)
    return grid.finish()


def intervals(result: xr.DataTree, parameters: Names = None) -> Figure:
    """Plot every numerical parameter in one panel, as quantiles of its own prior."""
    require(result, "calibrate", "prior")
    ends = {}
    for name, values in draws(result, parameters).items():
        if not levels(values):
            before = result["prior"][name].to_numpy().reshape(-1, 1)
            ends[name] = np.mean(before < np.quantile(values.data, [0.025, 0.5, 0.975]), axis=0)
    if not ends:
        raise InputError("These parameters are all categories, with no quantiles. Use marginals.")

    grid = PanelGrid()
    cases = {"median and 95% interval": list(np.transpose(list(ends.values())))}
    interval_rows(grid, "quantile of the prior", "", list(ends), cases).set_xlim(0, 1)
    return grid.finish()


def recovery(result: xr.Dataset, parameters: Names = None) -> Figure:
    """Plot the interval found for each held-out run against the run's true value."""
    require(result, "recover", "truth", "rank")
    grid = PanelGrid()
    for name in chosen("parameter", parameters, result["parameter"].to_numpy()):
        own = result.sel(parameter=name)
        truth, median, lower, upper = (own[k].data for k in ("truth", "median", "lower", "upper"))
        held = (lower <= truth) & (truth <= upper)
        ends = truth.min(), truth.max()

        axes = grid.panel("true value", "posterior", name)
        axes.vlines(truth, lower, upper, np.where(held, BLUE, RED).tolist(), lw=1, alpha=0.5)
        axes.plot(ends, ends, color="black", linewidth=0.7)
        text = f"{result.attrs['probability']:.0%} interval holds the truth"
        grid.key[text] = points(axes, truth[held], median[held])
        grid.key["misses it"] = points(axes, truth[~held], median[~held], RED, "x")
    return grid.finish()


def profiles(result: xr.Dataset) -> Figure:
    """Plot each profile log likelihood. The 95% interval is where it lies above the line."""
    require(result, "maximising an inferred likelihood", "profile", "value")
    grid = PanelGrid()
    for row in result["profile"].assign_coords(value=result["value"]):
        name = label(xr.DataArray(attrs={"units": row["units"].item()}), row["parameter"].item())
        axes = grid.panel(name, "log likelihood less its maximum")
        axes.plot(row["value"], row, color=BLUE)
        reference_line(axes, -PROFILE_DROP)
        axes.set_ylim(-8, 0.3)  # Four standard errors on each side.
    return grid.finish()


def _marginal(
    grid: PanelGrid,
    axes: Axes,
    cases: dict[str, xr.DataArray],
    priors: list[xr.DataArray | None],
    bins: Bins,
) -> None:
    x = bins.centres
    for i, ((case, values), before) in enumerate(zip(cases.items(), priors, strict=True)):
        along(axes.xaxis, values)
        heights = density(values, bins)
        colour, dashes, _ = look(i)
        if bins.categorical:
            width = 0.8 / len(cases)
            offset = width * (i + 0.5) - 0.4
            bars = axes.bar(x + offset, heights, width, color=colour, alpha=0.6)
            grid.key.setdefault(case, bars[0])
        else:
            (grid.key[case],) = axes.plot(x, heights, color=colour, ls=dashes, linewidth=1.5)
            axes.fill_between(x, heights, color=colour, alpha=0.2 / len(cases), linewidth=0)

        if before is not None:
            shared = all(other is not None and before.equals(other) for other in priors)
            (grid.key["prior"],) = axes.plot(
                x,
                prior_density(before, bins),
                ":",
                color=GREY if shared else colour,
                drawstyle="steps-mid" if bins.categorical else "default",
            )
    axes.set(xlim=bins.limits, ylim=(0, None))


def _mark_truth(grid: PanelGrid, axes: Axes, values: xr.DataArray, truth: Truth) -> None:
    if truth and values.name in truth:
        true = _position(values, truth[str(values.name)])
        grid.key["truth"] = axes.axvline(true, color="black", linewidth=1, clip_on=False)
        low, high = axes.get_xlim()
        axes.set_xlim(min(low, true), max(high, true))


def _position(values: xr.DataArray, value: float | str) -> float:
    if not (names := levels(values)):
        return float(value)
    text = value if isinstance(value, str) else str(float(value))
    return names.index(chosen("level", text, names)[0])


def _pair(
    grid: PanelGrid, axes: Axes, x: xr.DataArray, y: xr.DataArray, x_bins: Bins, y_bins: Bins
) -> None:
    places = np.array([along(axes.xaxis, x), along(axes.yaxis, y)])
    categorical = np.array([[x_bins.categorical], [y_bins.categorical]])
    if categorical.any():
        rng = np.random.default_rng(0)
        some = rng.integers(x.size, size=SCATTERED_DRAWS)
        jitter = categorical * rng.uniform(-0.3, 0.3, (2, SCATTERED_DRAWS))
        across, up = places[:, some] + jitter
        points(axes, across, up)
    else:
        heights = pair_density(x, y, x_bins, y_bins)
        ordered = np.sort(heights, axis=None)
        outer, inner = np.interp([0.05, 0.5], ordered.cumsum() / ordered.sum(), ordered)
        contours = [outer, 1.001 * inner, 2 * ordered[-1]]  # They must rise, even on a plateau.
        across, up = x_bins.edge_to_edge, y_bins.edge_to_edge
        regions = axes.contourf(across, up, heights.T, contours, colors=[PALE_BLUE, BLUE])
        grid.key["95% region"], grid.key["50% region"] = regions.legend_elements()[0]
    axes.set(xlim=x_bins.limits, ylim=y_bins.limits)
