"""Which parameters matter, and which the observations can constrain."""

import pandas as pd
import xarray as xr

from emulant.report.results import as_text
from emulant.report.sections.section import MOST_PANELS, Plot, Section

MOST_OUTPUTS = 3  # That get maps or effects, since each takes several panels.


def indices(result: xr.Dataset) -> Section:
    totals = pd.DataFrame(result["total"].to_pandas()).T.round(2).rename_axis(index="total index")
    caption = "Sobol indices. The gap between total and first order is due to interactions."
    plots = [Plot("indices", (result,), caption)]

    n_parameters = result.sizes["parameter"]
    of_several_cells = [
        name
        for name in as_text(result["output"])
        if f"{name}_total" in result and result[f"{name}_total"].size > n_parameters
    ]
    if of_several_cells:
        arguments = (result, of_several_cells[:MOST_OUTPUTS])
        plots.append(Plot("index_maps", arguments, "Where each parameter matters."))
    methods = "Sobol indices are the emulator's, with variances summed over cells before dividing."
    if (result["total"] == 0).any():
        methods += " An input that is held fixed, as a stream's control inputs are, has index zero."
    return Section("Which parameters matter", [totals], plots, methods)


def screening(result: xr.Dataset) -> Section:
    caption = "How far the observations should narrow each parameter."
    return Section(
        "Screening",
        tables=[result[["narrowing", "status"]].to_dataframe().round(2)],
        plots=[Plot("screening", (result,), caption)],
        methods="Parameters were screened by the Fisher information of the streams.",
        text=[advice for advice in as_text(result["advice"]) if advice],
    )


def effects(result: xr.Dataset) -> Section:
    names = as_text(result["parameter"])[:MOST_PANELS]
    caption = "The mean response to each parameter, in the cell where it is largest."
    outputs = list(result)[:MOST_OUTPUTS]
    plots = [Plot("effects", (result, output, names), caption) for output in outputs]
    return Section("Main effects", plots=plots)
