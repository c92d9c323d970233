"""Designs, and the inputs that history matching leaves."""

import xarray as xr

from emulant.data.ensemble import parameter_names
from emulant.report.results import label
from emulant.report.sections.section import MOST_PANELS, Plot, Section
from emulant.report.sections.tables import median_and_interval, table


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
    shares = result[["share_left", "share_left_mcse"]].to_dataframe()
    left = result.drop_vars("implausibility").rename(sample="run")
    plots = [design_plot(left, parameter_names(left))] if left.sizes["run"] else []
    return Section("Inputs that are not ruled out", [shares], plots)
