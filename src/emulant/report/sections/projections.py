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
    source = result.attrs.get("source", "posterior")
    methods = (
        f"We projected {name} by passing {result.attrs['draws']:,} draws from the {source} through "
        f"the emulator, {'with' if result.attrs['discrepancy'] else 'without'} the model's "
        "discrepancy."
    )
    return Section(
        f"Projection of {name}",
        tables=[_by_cell(end, name)] if end["mean"].size <= LONGEST_TABLE else [],
        plots=[Plot("projection", (result,), f"The {source}, carried through the emulator.")],
        methods=methods,
        kind="projection",
    )


def _by_cell(result: xr.Dataset, name: str) -> pd.DataFrame:
    columns = {"mean": result["mean"]}
    for quantile in result["quantiles"]:
        columns[f"{100 * quantile['quantile'].item():.4g}%"] = quantile
    for exceedance in result.get("exceedance", ()):
        columns[f"P(> {exceedance['threshold'].item():.4g})"] = exceedance

    places = [_places(result, str(dim)) for dim in result["mean"].dims]
    cells = [", ".join(cell) for cell in itertools.product(*places)]
    rows = pd.Index(cells, name=label(result["mean"], name))
    return pd.DataFrame({key: values.data.ravel() for key, values in columns.items()}, rows)


def _places(result: xr.Dataset, dim: str) -> list[str]:
    """Name each entry of a dimension by its index, or else by the coordinates along it."""
    along = [name for name, values in result.coords.items() if values.dims == (dim,)]
    names = [dim] if dim in along or not along else along
    columns = [[f"{name} = {at}" for at in as_text(result[name])] for name in names]
    return [", ".join(row) for row in zip(*columns, strict=True)]
