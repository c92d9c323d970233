"""A DataFrame as `read_table` returns it, and its columns as labelled variables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from emulant.arrays import Array
from emulant.data.tables.cells import typed
from emulant.data.tables.columns import bare_name
from emulant.errors import InputError


def as_read(frame: pd.DataFrame) -> pd.DataFrame:
    """Give a DataFrame the names and the dates that its file would have. It is not changed.

    A named, dated or textual index becomes the first columns.
    """
    attrs = dict(frame.attrs)
    if frame.index.dtype.kind == "M" and not frame.index.name and "time" not in frame:
        frame = frame.rename_axis("time")
    meaningful = any(frame.index.names) or frame.index.dtype.kind == "O"
    frame = frame.reset_index(drop=not meaningful).rename(columns=str)
    if "index" not in frame:
        frame = frame.rename(columns={"Unnamed: 0": "index"})
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"The table has two columns called {name!r}. Rename one.")
    if "notes" not in attrs:  # Otherwise `read_table` has chosen the types.
        frame = pd.DataFrame({name: typed(name, frame[name]) for name in frame.columns})
    frame.attrs = attrs
    return frame


def holds_numbers(frame: pd.DataFrame, column: str) -> bool:
    return frame[column].dtype.kind in "iuf"


def as_numbers(frame: pd.DataFrame, columns: Sequence[str]) -> Array:
    """Return columns as a matrix of floats, or refuse one that holds text."""
    for column in columns:
        if not holds_numbers(frame, column) and frame[column].notna().any():
            raise InputError(
                f"The column {column!r} holds {frame[column].dropna().iloc[0]!r}, which is not a "
                "number. Correct it, or choose another column."
            )
    return frame[list(columns)].to_numpy(float, na_value=np.nan)


def variable(frame: pd.DataFrame, column: str, dim: str) -> xr.Variable:
    """Return a column along `dim`: numbers and dates as they are, and anything else as text."""
    values = frame[column].to_numpy()
    if frame[column].dtype.kind not in "iufbM":
        values = frame[column].to_numpy(object, na_value="nan").astype(str)
    return xr.Variable(dim, values, attrs_of(frame, column))


def attrs_of(frame: pd.DataFrame, column: str) -> dict[str, str]:
    """Return a column's `long_name` and `units`. Units in capitals, as in DBAR, lose them."""
    units = frame.attrs.get("units", {}).get(column, "")
    units = "" if frame[column].dtype.kind == "M" else units  # That is a format, as in DD/MM/YYYY.
    if units.isupper() and len(units) > 3 and not {"W", "J"} & set(units):
        units = units.lower()
    return {"long_name": bare_name(column)} | ({"units": units} if units else {})
