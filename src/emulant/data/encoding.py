"""What netCDF cannot hold as it is: some names, attributes such as True or None, and MultiIndexes.

`encoded` spells them in a way that it can hold, and `decoded` restores them.
"""

import json
import re
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import xarray as xr

from emulant.data.time import decode_times, is_dated

_PREFIX = "x%_"  # Put before a name whose first character netCDF forbids.
_OTHER_ATTRIBUTES = "emulant_attributes"  # JSON of the attributes that netCDF cannot hold
_MULTIINDEXES = "emulant_multiindexes"  # JSON of the levels of each stacked dimension
_RESERVED = ("CLASS", "DIMENSION_LIST", "NAME", "REFERENCE_LIST")  # HDF5's own attributes


def encoded(dataset: xr.Dataset) -> xr.Dataset:
    """Return a Dataset that netCDF can hold, without its source's packing, which would round it."""
    stacked = {
        str(dim): list(index.names)
        for dim, index in dataset.indexes.items()
        if dim in dataset.dims and isinstance(index, pd.MultiIndex)
    }
    if stacked:
        dataset = dataset.reset_index(list(stacked)).assign_attrs({_MULTIINDEXES: stacked})
    variables = {name: _encoded_variable(each) for name, each in dataset.variables.items()}
    coords = {name: variables.pop(name) for name in dataset.coords}
    return _renamed(xr.Dataset(variables, coords, _encoded_attributes(dataset.attrs)), escape)


def decoded(dataset: xr.Dataset) -> xr.Dataset:
    """Undo `encoded`."""
    result = _renamed(dataset, unescape)
    for attrs in (result.attrs, *(variable.attrs for variable in result.variables.values())):
        attrs.update(json.loads(attrs.pop(_OTHER_ATTRIBUTES, "{}")))
    result = decode_times(result)
    for dim, levels in result.attrs.pop(_MULTIINDEXES, {}).items():
        result = result.set_index({dim: levels})
    return result


def escape(name: str) -> str:
    """Percent-encode what netCDF forbids in a name, or would alter."""
    unsafe = r"[%/\s\x00-\x1f\x7f]" if unicodedata.is_normalized("NFC", name) else r"[^0-9A-Za-z]"
    name = re.sub(unsafe, lambda m: "".join(f"%{byte:02X}" for byte in m[0].encode()), name)
    return name if name[:1].isalnum() else _PREFIX + name


def unescape(name: str) -> str:
    return unquote(name.removeprefix(_PREFIX))


def _renamed(dataset: xr.Dataset, change: Callable[[str], str]) -> xr.Dataset:
    names = {name: change(str(name)) for name in (*dataset.variables, *dataset.dims)}
    result = dataset.rename({old: new for old, new in names.items() if old != new})
    result.attrs = {change(str(key)): value for key, value in result.attrs.items()}
    return result


def _encoded_variable(variable: xr.Variable) -> xr.Variable:
    result = variable.to_base_variable()
    if result.dtype == np.float16:
        result = result.astype(np.float32)
    elif result.dtype.kind == "O" and not is_dated(result):  # Categories, intervals or mixtures.
        result = xr.Variable(result.dims, _plain_values(result.to_numpy()))
    attrs = dict(variable.attrs)
    if "bounds" in variable.encoding:
        attrs["bounds"] = variable.encoding["bounds"]
    result.attrs, result.encoding = _encoded_attributes(attrs), {}
    if "bounds" in attrs and is_dated(variable):  # The times and their bounds must share units.
        result.encoding = {"units": "seconds since 1970-01-01", "dtype": "float64"}
    return result


def _plain_values(objects: Any) -> Any:
    """Return numbers where all the objects are numbers, and otherwise text."""
    values = pd.Series(objects.ravel(), dtype=object)
    kind = pd.api.types.infer_dtype(values)
    if kind in ("floating", "integer", "mixed-integer-float", "boolean"):
        plain = pd.to_numeric(values).to_numpy()
    else:
        plain = values.where(values.notna(), "").map(str).to_numpy(dtype=str)
    return plain.reshape(objects.shape)


def _encoded_attributes(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    native = {key: value for key, value in attrs.items() if _is_native(key, value)}
    others = {key: value for key, value in attrs.items() if key not in native}
    return native | ({_OTHER_ATTRIBUTES: json.dumps(_jsonable(others))} if others else {})


def _is_native(key: Any, value: Any) -> bool:
    """Whether netCDF holds an attribute: text, a number, or a flat list of either."""
    if not isinstance(key, str) or key in _RESERVED or (escape(key) != key != "_FillValue"):
        return False
    if isinstance(value, list | tuple):
        if not all(isinstance(item, str) for item in value):
            return all(_is_number(item) for item in value)
    elif isinstance(value, np.ndarray):
        return value.ndim <= 1 and value.dtype.kind in "iuf" and value.dtype != np.float16
    elif not isinstance(value, str):
        return _is_number(value)
    return True


def _is_number(value: Any) -> bool:
    kinds = int | float | np.integer | np.float32
    return isinstance(value, kinds) and np.asarray(value).dtype.kind in "iuf"


def _jsonable(value: Any) -> Any:
    """Return containers, numbers, booleans and None as they are, and anything else as its text."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist() if value.dtype.kind in "iufbUO" else str(value)
    if isinstance(value, Mapping):
        return {str(key): _jsonable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_jsonable(item) for item in value]
    return value if isinstance(value, str | int | float | None) else str(value)
