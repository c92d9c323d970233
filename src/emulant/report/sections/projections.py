"""What the posterior says of an output."""

import itertools

import pandas as pd
import xarray as xr

from emulant.data.geometry import find_axis
from emulant.report.results import as_text, label
from emulant.report.sections.section import Plot, Section

LONGEST_TABLE = 24  # Rows. More cells are left to the plot.


def projection(result: xr.Dataset) -> Section:
    name = result.attrs["output"]
    time = find_axis(result["mean"], "time")
    end = result.isel({time: [-1]}) if time in result.dims else result
    methods = (
        f"We projected {name} by passing {result.attrs['draws']:,} draws through the emulator, "
        f"{'with' if result.attrs['discrepancy'] else 'without'} the model's discrepancy."
    )
    return Section(
        f"Projection of {name}",
        tables=[_by_cell(end, name)] if end["mean"].size <= LONGEST_TABLE else [],
        plots=[Plot("projection", (result,), "The posterior, carried through the emulator.")],
        methods=methods,
        kind="projection",
    )


def _by_cell(result: xr.Dataset, name: str) -> pd.DataFrame:
    columns = {"mean": result["mean"]}
    for quantile in result["quantiles"]:
        columns[f"{100 * quantile['quantile'].item():.4g}%"] = quantile
    for exceedance in result.get("exceedance", ()):
        columns[f"P(> {exceedance['threshold'].item():.4g})"] = exceedance

    places = [[f"{dim} = {at}" for at in as_text(result[dim])] for dim in result["mean"].dims]
    cells = [", ".join(cell) for cell in itertools.product(*places)]
    rows = pd.Index(cells, name=label(result["mean"], name))
    return pd.DataFrame({key: values.data.ravel() for key, values in columns.items()}, rows)
