"""Observations of several quantities in one column, with a label and units for each row."""

import numpy as np
import xarray as xr

from emulant.data.geometry import counterpart, is_numeric, labels
from emulant.data.layout import Layout
from emulant.data.tables.columns import bare_name
from emulant.data.tables.vocabulary import QUANTITY_COLUMNS
from emulant.errors import InputError


def rows_of(output: Layout, observed: xr.DataArray) -> xr.DataArray:
    """Mask the rows that name other quantities than the output, and state the others' units."""
    for key, column in observed.coords.items():
        if is_numeric(column) or counterpart(column, output.field):
            continue
        names = [bare_name(str(text)) for text in column.to_numpy().ravel()]
        own = labels(names).isin(labels(bare_name(str(output.name)))).reshape(column.shape)
        if own.any():
            observed = observed.copy(data=observed.where(column.copy(data=own)).to_numpy())
        elif str(key).casefold() in QUANTITY_COLUMNS and len(set(names)) > 1:
            raise InputError(
                f"The observations are of {sorted(set(names))}, and none is called "
                f"{output.name!r}. Choose the rows with where={{{key!r}: ...}}."
            )
    if "units" not in observed.coords:
        return observed
    each = observed["units"].broadcast_like(observed).to_numpy()
    units = np.unique(each[observed.notnull().to_numpy()]).tolist()
    if len(units) > 1:
        raise InputError(
            f"The observations of {output.name!r} have the units {units}. Convert them to one, "
            "or choose rows with where=."
        )
    return observed.drop_vars("units").assign_attrs({"units": units[0]} if any(units) else {})
