"""Designs, and the inputs that history matching leaves."""

import pandas as pd
import xarray as xr

from emulant.data.ensemble import parameter_names
from emulant.report.results import Truth, label
from emulant.report.sections.section import MOST_PANELS, Check, Plot, Section
from emulant.report.sections.tables import median_and_interval, table

TITLE = "Inputs that are not ruled out"
LEADING, MOST_LEADING = 0.5, 3  # A parameter is named if it explains this share of the most.
MEASURES = {
    "joint": "the Mahalanobis distance of all observations",
    "largest": "the largest over the observations",
    "second": "the second largest over the observations",
    "third": "the third largest over the observations",
}
MINIMUM = "The least implausibility over the other parameters. Where it is orange, none is left."
TARGETS = "The targets, with the model's 95% range over what is left or, on a map, its misfit."
DEPTH = "Optical depth: the share of the other parameters' space that is left."


def design_plot(runs: object, names: list[str]) -> Plot:
    return Plot("design", (runs, names[: 2 * MOST_PANELS]), "Points in parameter space.")


def runs(design: xr.Dataset) -> Section:
    names = parameter_names(design)
    ranges = {
        label(design[name]): {"range": median_and_interval(design[name], probability=1)[1]}
        for name in names
    }
    title = f"The {design.sizes['run']:,} runs"
    return Section(title, [table(ranges, "parameter")], [design_plot(design, names)])


def history(result: xr.Dataset) -> Section:
    """Describe `HistoryMatch.result`, which is all that earlier versions stored."""
    left = result[["implausibility"]].rename(sample="run")
    plots = [design_plot(left, parameter_names(left))] if left.sizes["run"] else []
    return Section(TITLE, [_by_wave(result)], plots)


def waves(tree: xr.DataTree, truth: Truth = None) -> Section:
    """Describe `HistoryMatch.tree`."""
    result, cutoff = tree["waves"].to_dataset(), tree.attrs["cutoff"]
    left, share = tree["left"].to_dataset(), float(result["share_left"][-1])
    tables = [_by_wave(result), _by_stream(result), _by_measure(result)]
    plots = [
        Plot("space_left", (tree, None, truth), "What each wave leaves. Wave 0 is the prior."),
        Plot("targets", (tree,), TARGETS),
        Plot("minimum_implausibility", (tree, None, truth), MINIMUM),
    ]
    if share:
        tables.insert(1, _ranges(result, left, truth))
        plots.append(Plot("optical_depth", (tree, None, truth), DEPTH))
    else:  # The answer is then where the model misses.
        plots.insert(0, plots.pop(1))

    faults = result.attrs["mismatch"]
    checks = [Check(not faults, faults or "Some inputs match every target.")]
    measures = " and then ".join(MEASURES[k] for k in dict.fromkeys(result["measure_used"].data))
    methods = (
        f"History matching ruled out the inputs whose implausibility exceeded {cutoff:g} in any "
        f"wave, as measured by {measures}."
    )
    text = [tree.attrs["next"]] if "next" in tree.attrs else []
    return Section(TITLE, tables, plots, methods, checks, text, kind="history")


def _by_wave(result: xr.Dataset) -> pd.DataFrame:
    rows = {}
    for number in result["wave"].data:
        own = result.sel(wave=number)
        share, error = (100 * float(own[name]) for name in ("share_left", "share_left_mcse"))
        rows[str(number)] = {"space left": f"{share:.3g}%", "Monte Carlo error": f"{error:.1g}%"}
    return table(rows, "wave")


def _ranges(result: xr.Dataset, left: xr.Dataset, truth: Truth) -> pd.DataFrame:
    rows = {}
    for name in left.data_vars:
        values = result.get(
            f"{name}_", result.get(name)
        )  # A name that was taken has an underscore.
        assert values is not None
        row: dict[str, object] = {"range left": median_and_interval(values, probability=1)[1]}
        rows[label(values)] = row | ({"truth": truth.get(str(name), "")} if truth else {})
    return table(rows, "parameter")


def _by_stream(result: xr.Dataset) -> pd.DataFrame:
    """Tabulate the share of each wave's inputs that a stream rules out, and by which parameter."""
    rows = {}
    for number, name in result["ruled_out"].to_series().dropna().index:
        own = result.sel(wave=number, stream=name)
        share = float(own["ruled_out"])
        explained = own["explained"].to_series().sort_values(ascending=False)
        leading = explained.index[explained >= LEADING * explained.max()][:MOST_LEADING]
        rows[f"{number}: {name}"] = {
            "rules out": _percent(share),
            "and no other does": _percent(float(own["ruled_out_by_no_other"])),
            "chiefly by": ", ".join(leading) if share else "–",
        }
    return table(rows, "wave: stream")


def _by_measure(result: xr.Dataset) -> pd.DataFrame:
    """Tabulate the share of each wave's inputs that each measure would rule out."""
    rows = {}
    for number in result["wave"].data:
        own = result.sel(wave=number)
        row = own["ruled_out_by_measure"].to_series().map(_percent)
        row[own["measure_used"].item()] += " (used)"
        rows[f"wave {number}"] = {str(measure): text for measure, text in row.items()}
    return table(rows, "ruled out by")


def _percent(share: float) -> str:
    """Return a share of some thousand draws, which cannot tell nearly all from all."""
    if pd.isna(share):
        return "–"
    return "over 99%" if share > 0.99 else f"{share:.0%}"
