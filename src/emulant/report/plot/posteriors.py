"""Plots of the parameters' posterior."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from emulant.arrays import Array
from emulant.errors import InputError, LimitError
from emulant.report import reading
from emulant.report.plot.sheet import BLUE, GREY, PALE, RED, Sheet, along, dots, look, points
from emulant.report.reading import Names, Truth, chosen, codes, draws, label, levels, prior, require

BINS, MAX_CORNER = 80, 12


def marginals(result: Any, parameters: Names = None, truth: Truth = None) -> Figure:
    """Plot each parameter's posterior over its prior, and any `truth`.

    A comparison, or a dict of results by label, is drawn with a curve for each case.
    """
    sheet, cases = Sheet(), reading.cases_of(result)
    found = {case: draws(each, parameters) for case, each in cases.items()}
    for name, values in {k: v for each in found.values() for k, v in each.items()}.items():
        axes = sheet.panel(label(values), title=values.attrs.get("long_name", ""))
        own = {case: each[name] for case, each in found.items() if name in each}
        _marginal(sheet, axes, own, [prior(cases[case], name) for case in own], truth)
        axes.set_ylabel("probability" if levels(values) else "density")
    return sheet.finish()


def corner(result: xr.DataTree, parameters: Names = None, truth: Truth = None) -> Figure:
    """Plot marginals with their priors, and the regions that hold 50% and 95% of each pair.

    The default is the six parameters that narrowed most.
    """
    sheet, found = Sheet(), draws(result, parameters or reading.leading(result, 6))
    if len(found) > MAX_CORNER:
        raise LimitError(f"{len(found)} parameters are more than {MAX_CORNER}. Name fewer.")
    names, edges = list(found), {k: _edges([v], [prior(result, k)]) for k, v in found.items()}
    for row, column in zip(*np.tril_indices(len(names)), strict=True):
        x, y, last = names[column], names[row], row == len(names) - 1
        axes = sheet.panel(label(found[x]) if last else "")
        if x == y:
            _marginal(sheet, axes, {"posterior": found[x]}, [prior(result, x)], truth)
            axes.set_yticks([])
        else:
            axes.set_ylabel(label(found[y]) if column == 0 else "")
            _pair(sheet, axes, [found[x], found[y]], [edges[x], edges[y]])
            if truth and x in truth and y in truth:
                true = (_position(found[key], truth[key]) for key in (x, y))
                axes.plot(*true, "+", color="black", ms=9)
        axes.tick_params(labelbottom=last, labelleft=column == 0)
    return sheet.finish(triangle=len(names))


def traces(result: xr.DataTree, parameters: Names = None) -> Figure:
    """Plot four of the chains. Chains that have mixed cover the same band throughout."""
    sheet = Sheet()
    for values in draws(result, parameters).values():
        axes = sheet.panel("draw", label(values))
        shown = values[:4, :: 1 + values.shape[1] // 300]
        for i, chain in enumerate(along(axes.yaxis, shown).reshape(shown.shape)):
            axes.plot(shown["draw"], chain, color=look(i)[0], lw=0.5, alpha=0.8)
    return sheet.finish()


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
    sheet, cases = Sheet(), {"median and 95% interval": np.transpose(list(ends.values()))}
    dots(sheet, "quantile of the prior", "", list(ends), cases).set_xlim(0, 1)
    return sheet.finish()


def recovery(result: xr.Dataset, parameters: Names = None) -> Figure:
    """Plot the interval found for each held-out run against the run's true value."""
    require(result, "recover", "truth", "rank")
    sheet = Sheet()
    for name in chosen("parameter", parameters, result["parameter"].to_numpy()):
        own = result.sel(parameter=name)
        truth, median, lower, upper = (own[k].data for k in ("truth", "median", "lower", "upper"))
        axes = sheet.panel("true value", "posterior", name)
        held = (lower <= truth) & (truth <= upper)
        axes.vlines(truth, lower, upper, np.where(held, BLUE, RED).tolist(), lw=1, alpha=0.5)
        axes.plot([truth.min(), truth.max()], [truth.min(), truth.max()], color="black", lw=0.7)
        text = f"{result.attrs['probability']:.0%} interval holds the truth"
        sheet.key[text] = points(axes, truth[held], median[held])
        sheet.key["misses it"] = points(axes, truth[~held], median[~held], RED, "x")
    return sheet.finish()


def profiles(result: xr.Dataset) -> Figure:
    """Plot each profile log likelihood. The 95% interval is where it lies above the line."""
    require(result, "maximising an inferred likelihood", "profile", "value")
    sheet = Sheet()
    for row in result["profile"].assign_coords(value=result["value"]):
        name = label(xr.DataArray(attrs={"units": row["units"].item()}), row["parameter"].item())
        axes = sheet.panel(name, "log likelihood less its maximum")
        axes.plot(row["value"], row, color=BLUE)
        axes.axhline(-1.92, color=GREY, lw=0.8, ls="--")
        axes.set_ylim(-8, 0.3)
    return sheet.finish()


def _edges(posteriors: list[xr.DataArray], priors: list[Any]) -> Array:
    """Return bins that span the posteriors, and some of the priors on either side."""
    if names := levels(posteriors[0]):
        return np.arange(len(names) + 1) - 0.5
    ends = np.array([np.quantile(values.data, [0.002, 0.998]) for values in posteriors])
    low, high = ends.min(), ends.max()
    pad, stated = (high - low) / 3, [p.data for p in priors if p is not None]
    if stated:
        low = min(low, max(low - pad, np.min(stated)))
        high = max(high, min(high + pad, np.max(stated)))
    return np.histogram_bin_edges([low, high], BINS)


def _smoother(values: xr.DataArray, edges: Array, power: float) -> Array:
    """Return a Gaussian filter for a histogram, whose rows sum to one even at a bound."""
    if levels(values):
        return np.eye(len(edges) - 1)
    spread = np.ptp(np.quantile(values.data, [0.16, 0.84])) / 2 / (edges[1] - edges[0])
    width = max(spread * (values.size / 4) ** -power, 0.5)
    weights = np.exp(-0.5 * ((np.arange(BINS) - np.arange(BINS)[:, None]) / width) ** 2)
    return np.asarray(weights / weights.sum(1, keepdims=True))


def _prior(values: xr.DataArray, edges: Array) -> Array:
    """Return a density from evenly spaced quantiles, and NaN beyond them."""
    if levels(values):
        return np.asarray(np.histogram(codes(values), edges)[0] / values.size)
    ordered = np.sort(codes(values))
    cuts = edges.clip(ordered[0], ordered[-1])
    mass = np.diff(np.interp(cuts, ordered, np.linspace(0, 1, len(ordered))))
    return np.asarray(mass / np.where(np.diff(cuts) > 0, np.diff(cuts), np.nan))


def _position(values: xr.DataArray, value: Any) -> float:
    if not (names := levels(values)):
        return float(value)
    text = value if isinstance(value, str) else str(float(value))
    return names.index(chosen("level", text, names)[0])


def _marginal(
    sheet: Sheet, axes: Axes, cases: dict[str, xr.DataArray], priors: list[Any], truth: Any
) -> None:
    edges, first = _edges(list(cases.values()), priors), next(iter(cases.values()))
    x, step, names = (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0], levels(first)
    for i, ((case, values), before) in enumerate(zip(cases.items(), priors, strict=True)):
        counts = np.histogram(along(axes.xaxis, values), edges)[0]
        density = _smoother(values, edges, 0.2) @ counts / values.size / step
        colour, dashes, _ = look(i)
        if names:
            width = 0.8 / len(cases)
            bars = axes.bar(x - 0.4 + width * (i + 0.5), density, width, color=colour, alpha=0.6)
            sheet.key.setdefault(case, bars)
        else:
            (sheet.key[case],) = axes.plot(x, density, color=colour, ls=dashes, lw=1.5)
            axes.fill_between(x, density, color=colour, alpha=0.2 / len(cases), lw=0)
        if before is not None:
            shade = GREY if all(before.equals(other) for other in priors) else colour
            style = "steps-mid" if names else "default"
            (sheet.key["prior"],) = axes.plot(x, _prior(before, edges), ":", c=shade, ds=style)
    axes.set(xlim=edges[[0, -1]], ylim=(0, None))
    if truth and first.name in truth:
        true = _position(first, truth[first.name])
        sheet.key["truth"] = axes.axvline(true, color="black", lw=1)
        axes.set_xlim(min(edges[0], true - step / 2), max(edges[-1], true + step / 2))


def _pair(sheet: Sheet, axes: Axes, pair: list[xr.DataArray], edges: list[Array]) -> None:
    x, y = along(axes.xaxis, pair[0]), along(axes.yaxis, pair[1])
    if any(map(levels, pair)):
        rng = np.random.default_rng(0)
        some, jitter = rng.integers(len(x), size=600), rng.uniform(-0.3, 0.3, (2, 600))
        jitter[[not levels(values) for values in pair]] = 0
        points(axes, x[some] + jitter[0], y[some] + jitter[1])
    else:
        left, right = (_smoother(*each, 1 / 6) for each in zip(pair, edges, strict=True))
        density = left @ np.histogram2d(x, y, edges)[0] @ right.T
        ordered = np.sort(density, axis=None)
        cuts = np.interp([0.05, 0.5, 1], ordered.cumsum() / ordered.sum(), ordered) * [1, 1.001, 2]
        grids = (np.linspace(each[0], each[-1], BINS) for each in edges)
        regions = axes.contourf(*grids, density.T, cuts, colors=[PALE, BLUE]).legend_elements()[0]
        sheet.key |= dict(zip(("95% region", "50% region"), regions, strict=True))
    axes.set(xlim=edges[0][[0, -1]], ylim=edges[1][[0, -1]])
