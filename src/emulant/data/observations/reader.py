"""Reading any source of observations, and saying what was read."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from emulant.data import record
from emulant.data.markers import suspects
from emulant.data.missing import as_missing, numeric_marks
from emulant.data.netcdf import is_netcdf
from emulant.data.observations.periods import as_normals, in_years
from emulant.data.observations.reading import Reading
from emulant.data.observations.tabular import from_table, labelled
from emulant.data.observations.variables import from_variables
from emulant.data.storage import open_netcdf
from emulant.data.tables import read_table
from emulant.data.tables.columns import bare_name
from emulant.data.tables.files import TableOption, check_options
from emulant.data.tables.frames import as_read
from emulant.data.tables.roles import Choice, Columns
from emulant.errors import InputError, warn
from emulant.files import FilePath


def read_observations(
    path: FilePath | pd.DataFrame | pd.Series | xr.Dataset,
    value: Columns = None,
    *,
    sd: Columns | float = None,
    limits: Sequence[str] | None = None,
    level: float | None = None,
    coords: Sequence[str] | Mapping[str, str] | None = None,
    across: str | None = None,
    where: Mapping[str, object] | None = None,
    ignore: Sequence[str] = (),
    years: Sequence[float] | None = None,
    climatology: Sequence[int] | None = None,
    units: str | Mapping[str, str] | None = None,
    censored: bool = False,
    **table_options: TableOption,
) -> tuple[xr.DataArray, xr.DataArray | None]:
    """Read observations, and their standard errors if there are any.

    Every column gets a role: the one that an option states, or else the one that its name or its
    values make evident. What is ambiguous is refused, and the message names the option.

    Parameters
    ----------
    path
        A table, a netCDF file, a DataFrame, a Series or a Dataset.
    value
        The column or variable of values, or several columns that lie `across` an axis.
    sd, limits, level
        The column of standard errors, several to add in quadrature, `[]` for none, or one number
        for all; or the two columns of confidence limits. `level` is the probability between the
        limits, if their names do not state it.
    coords
        The columns that say where each value lies, or a mapping from the model's names to them.
    across
        The axis that the columns of a wide table lie along: "lat" for bands such as 24N-44N,
        "depth" for layers such as 0-700m, "month" for Jan to Dec, or any other name.
    where, years
        Keep values where columns have a given value, or one of a list, as for quality flags; and
        keep those from a first to a last year.
    climatology
        The first and last year of monthly normals, where the file gives only their months.
    ignore
        Columns or variables to give no role, whatever they look like.
    units
        The values' units, such as "0.01 K" or "1e22 J", or a mapping from columns to units.
    censored
        Whether rows with no value keep their errors, as those below a detection limit should.
    **table_options
        Passed to `read_table`.

    Returns
    -------
    observed, sd
        Labelled alike. NaN means not observed. `observed.attrs["read"]` says what was read.

    Examples
    --------
    >>> table = pd.DataFrame({"year": [2001, 2002], "flow": [5.1, 4.2], "stat": 0.3, "sys": 0.4})
    >>> observed, sd = read_observations(table)
    >>> sd.values
    array([0.5, 0.5])
    >>> observed.attrs["read"]
    'DataFrame: 2 values; values: flow; errors: stat, sys; coordinates: year'
    """
    check_options(
        table_options,
        *(each.name for each in fields(Choice)),
        "years",
        "climatology",
        "units",
        "censored",
    )
    choice = Choice(value, sd, limits, level, coords, across, where or {}, ignore)
    options: dict[str, Any] = table_options
    is_table = True
    if isinstance(path, pd.Series | pd.DataFrame):
        reading = from_table(labelled(path), choice, units)
    elif isinstance(path, xr.Dataset):
        reading, is_table = from_variables(path, choice, units), False
    elif not is_netcdf(path):
        reading = from_table(as_read(read_table(path, **options)), choice, units)
    elif across or table_options:
        raise InputError(f"{path} is not a table, so drop {[*table_options] or 'across='}.")
    else:
        with open_netcdf(path) as dataset:
            reading, is_table = from_variables(dataset, choice, units), False
    if is_table:
        reading = _without_markers(reading, options)
    if years is not None:
        reading = replace(reading, table=in_years(reading.table, years))
    if climatology is not None:
        reading = replace(reading, table=as_normals(reading.table, climatology))
    return _finished(reading, path, sd, censored)


def _without_markers(reading: Reading, options: Mapping[str, Any]) -> Reading:
    """Leave out the values that are stated to be missing, and evident codes for a gap."""
    missing, keep = (numeric_marks(options.get(key, ())) for key in ("missing", "keep"))
    value = reading.table["value"]
    rows = as_missing(value.where(~value.isin(missing)).to_numpy()).reshape(-1, 1)
    codes = [suspect.value for suspect in suspects(rows, keep) if suspect.evident]
    warn(
        [
            f"{reading.name!r} is exactly {code:g} several times, unlike any other value. That is "
            f"taken to mark a gap. If it was measured, give keep=[{code:g}]."
            for code in codes
        ]
    )
    marked = np.isin(value, [*missing, *codes])
    table = reading.table.assign(value=value.copy(data=np.where(marked, np.nan, value)))
    return replace(reading, table=table, missing=reading.missing + int(marked.sum()))


def _finished(
    reading: Reading, source: object, stated: Columns | float, censored: bool
) -> tuple[xr.DataArray, xr.DataArray | None]:
    name, table = bare_name(reading.name), reading.table
    observed = table["value"].copy(data=as_missing(table["value"].to_numpy())).rename(name)
    count = int(observed.count())
    if not count:
        raise InputError(f"No value of {name!r} is left. Check the column, where= and years=.")
    columns, units = reading.columns, observed.attrs.get("units")
    if isinstance(stated, int | float):
        table = table.assign(sd=xr.Variable((), float(stated), {"units": units} if units else {}))
        columns = columns | {"errors": [f"{stated:g} for all"]}
    omitted = {"missing": reading.missing, "not used": reading.entries - reading.missing - count}
    counts = [record.counted(count, "value"), *(f"{n:,} {k}" for k, n in omitted.items() if n)]
    columns = columns | {"errors": columns["errors"] or ["none"]}
    observed.attrs[record.READ] = record.line(source, ", ".join(counts), columns)
    if reading.unused:
        observed.attrs[record.UNUSED] = "\n".join(reading.unused)
    if "sd" not in table:
        return observed, None
    sd = (
        table["sd"]
        .broadcast_like(observed)
        .where(observed.notnull() | censored)
        .rename(f"{name}_sd")
    )
    sd.attrs = table["sd"].attrs
    return observed, sd
