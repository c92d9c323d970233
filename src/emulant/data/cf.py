"""What the CF conventions say of a file's variables, beyond what xarray applies when it opens one.

The numbers in brackets are sections of the conventions. See also `geometry` and `time`.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from emulant.arrays import Array
from emulant.data.time import decode_times

_RANGES = ("valid_range", "valid_min", "valid_max")


def decoded(dataset: xr.Dataset) -> xr.Dataset:
    """Mask invalid values without reading them, and make the cells' measures coordinates."""
    if any("climatology" in _attrs(variable) for variable in dataset.variables.values()):
        dataset = decode_times(dataset)  # xarray leaves a climatology's bounds as numbers.
    masked = {name: _masked(dataset.variables[name]) for name in dataset.data_vars}
    changed = {name: variable for name, variable in masked.items() if variable is not None}
    return with_measures(dataset.assign(changed) if changed else dataset)


def measures(attrs: Mapping[Any, Any]) -> dict[str, str]:
    """Return the variables that hold the cells' "area" and "volume" (7.2)."""
    return dict(re.findall(r"(area|volume):\s*(\S+)", str(attrs.get("cell_measures", ""))))


def with_measures(dataset: xr.Dataset) -> xr.Dataset:
    """Make coordinates of the areas and volumes that other variables name."""
    named = {name for v in dataset.variables.values() for name in measures(_attrs(v)).values()}
    if not named:
        return dataset
    dataset = dataset.set_coords(named & set(dataset.data_vars))
    for variable in dataset.variables.values():  # Only attributes reach an output's layout.
        if "cell_measures" in variable.encoding:
            variable.attrs["cell_measures"] = variable.encoding.pop("cell_measures")
    return dataset


def measure_of(field: xr.DataArray, kind: str) -> xr.DataArray | None:
    """Return the coordinate that holds a field's "area" or "volume", if it has one."""
    name = measures(field.attrs).get(kind)
    return field[name] if name in field.coords else None


def absent_measures(dataset: xr.Dataset) -> list[str]:
    """Warn of a mesh whose areas are in another file. A grid's areas follow from its axes."""
    absent = {
        area: name
        for name, variable in dataset.variables.items()
        if (area := measures(variable.attrs).get("area"))
        and area not in dataset.variables
        and any(dim not in dataset.coords for dim in variable.dims)
    }
    return [
        f"The areas of the cells of {name!r} are in {area!r}, which the file lacks, so means may "
        "weigh the cells wrongly. Add that variable to the ensemble."
        for area, name in absent.items()
    ]


def method(field: xr.DataArray, axis: xr.DataArray, over_years: bool = False) -> str | None:
    """Return how a value stands for its cell along an axis, such as "mean" or "sum" (7.3).

    It is the last method applied. A climatology has one within each year, and one `over_years`.
    """
    text = re.sub(r"\(.*?\)", "", str(field.attrs.get("cell_methods", "")))
    names = {str(axis.name), axis.attrs.get("standard_name"), *axis.dims}
    names |= {"time"} if axis.dtype.kind in "MO" or axis.name == "year" else set()
    found = None
    for axes, name, years in re.findall(r"((?:\w+:\s*)+)(\w+)(\s+over years)?", text):
        if names & set(re.findall(r"\w+", axes)) and bool(years) == over_years:
            found = name
    return found


def averaged(attrs: Mapping[Any, Any], axes: Iterable[str]) -> dict[str, str]:
    """Return the `cell_methods` of a mean over some axes, if the field had any."""
    if not (methods := attrs.get("cell_methods")):
        return {}
    return {"cell_methods": " ".join([methods, *(f"{axis}: mean" for axis in axes)])}


def is_climatology(axis: xr.DataArray) -> bool:
    """Whether each time stands for the same part of many years (7.4)."""
    return "climatology" in _attrs(axis.variable)


def _attrs(variable: xr.Variable) -> dict[Any, Any]:
    """With decode_coords="all", xarray moves the attributes that name variables to `encoding`."""
    return variable.encoding | variable.attrs


def _masked(variable: xr.Variable) -> xr.Variable | None:
    """Mask what lies outside the valid range (2.5.1), and netCDF's default fill value.

    Both are stated as the file packs the values (8.1). A variable that has lost its `encoding` has
    been computed with since, so that they no longer apply.
    """
    from netCDF4 import default_fillvals

    encoding, attrs = variable.encoding, variable.attrs
    if "dtype" not in encoding or variable.dtype.kind not in "iuf":
        return None
    stored = np.dtype(encoding["dtype"])
    packed = "scale_factor" in encoding or "add_offset" in encoding
    default = (
        packed and stored.kind in "iu" and stored.itemsize > 1 and "_FillValue" not in encoding
    )
    if not default and not set(_RANGES) & set(attrs):
        return None
    scale, offset = encoding.get("scale_factor", 1), encoding.get("add_offset", 0)
    slack = abs(scale) / 2 if stored.kind in "iu" else 0  # Unpacking rounds by less than a step.

    def unpacked(bound: Any) -> float:
        number = np.asarray(bound)
        if number.dtype.kind == "f" and stored.kind != "f":  # Many files state it unpacked.
            return float(number)
        if number.dtype.kind == "i" and number < 0 and encoding.get("_Unsigned") == "true":
            number = number.astype(stored).view(f"u{stored.itemsize}")
        return float(
            number.astype(variable.dtype if stored.kind == "f" else float) * scale + offset
        )

    stated = attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf)
    ends = np.ravel(attrs["valid_range"]) if "valid_range" in attrs else stated
    if len(ends) != 2 or any(np.asarray(end).dtype.kind not in "iuf" for end in ends):
        ends = -np.inf, np.inf
    signs = [np.sign(scale) if np.isinf(end) else 1 for end in ends]
    lower, upper = sorted(sign * unpacked(end) for sign, end in zip(signs, ends, strict=True))
    fill = unpacked(default_fillvals[stored.str[1:]]) if default else np.nan
    valid = _Valid(variable, lower - slack, upper + slack, fill, slack)
    kept = {key: value for key, value in attrs.items() if key not in _RANGES}
    return xr.Variable(variable.dims, indexing.LazilyIndexedArray(valid), kept)


class _Valid(xr.backends.BackendArray):
    """A variable that is NaN outside a range and near a fill value, whenever it is read."""

    def __init__(
        self, variable: xr.Variable, lower: float, upper: float, fill: float, slack: float
    ) -> None:
        self.variable, self.limits = variable, (lower, upper, fill, slack)
        self.shape, self.dtype = variable.shape, np.result_type(np.float32, variable.dtype)

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> Array:
        lower, upper, fill, slack = self.limits
        values = self.variable[key].to_numpy()
        invalid = (values < lower) | (values > upper) | (abs(values - fill) <= slack)
        return np.where(invalid, np.nan, values).astype(self.dtype)
