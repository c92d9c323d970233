"""Opening one file of outputs or of parameters, whatever its format."""

import os
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from emulant.arrays import Array
from emulant.data import cf
from emulant.data.netcdf import is_netcdf
from emulant.data.runs.ids import is_count
from emulant.data.storage import open_netcdf
from emulant.data.tables import find_column, read_table
from emulant.data.tables.files import NoHeader
from emulant.data.tables.formats import ARRAYS, arrays_of
from emulant.data.tables.frames import as_read
from emulant.errors import InputError
from emulant.files import existing


def opened(source: Any, options: Mapping[str, Any], *, unnamed: bool = False) -> Any:
    """Return a file's Dataset, DataFrame, array or dict of arrays. Other objects pass through.

    If columns may be `unnamed`, a table of numbers with no header is an array.
    """
    if isinstance(source, pd.Series):
        source = source.to_frame()
    if isinstance(source, pd.DataFrame):
        return as_read(source)
    if not isinstance(source, str | os.PathLike):
        return cf.decoded(source) if isinstance(source, xr.Dataset) else source
    if is_netcdf(source):
        return cf.decoded(open_netcdf(source))
    if (file := existing(source)).suffix.lower() in ARRAYS and "names" not in options:
        content = arrays_of(file)
        if isinstance(content, dict) or not content.dtype.names:
            return _turned(content) if options.get("transpose") else content
    try:
        return as_read(read_table(source, **options))
    except NoHeader as error:
        matrix = error.matrix
        if not unnamed or matrix is None:
            raise
        if matrix.shape[1] > 1 and is_count(pd.Series(matrix[:, 0])):
            raise InputError(
                f"{source} has no header, and its first column could be run ids. Name the columns, "
                'as in names=["run", ...], within parameter_options= for a file of parameters.'
            ) from None
        return matrix[:, 0] if matrix.shape[1] == 1 else matrix


def _turned(content: Array | dict[str, Array]) -> Array | dict[str, Array]:
    """Bring the runs from the last axis to the first."""
    if isinstance(content, dict):
        return {name: np.moveaxis(a, -1, 0) if a.ndim else a for name, a in content.items()}
    return np.moveaxis(content, -1, 0)


def from_array(source: Any) -> xr.Dataset:
    """Return an array of shape (runs, ...) as the variable `output`."""
    values = np.asarray(source)
    if values.dtype.kind not in "iuf" or not values.ndim:
        raise InputError(
            f"A {type(source).__name__} is no ensemble. Give a file, a Dataset, a DataFrame or an "
            "array of numbers with one row for each run."
        )
    dims = ["run", *(f"dim_{axis}" for axis in range(1, values.ndim))]
    return xr.Dataset({"output": (dims, values)})


def from_arrays(
    arrays: Mapping[str, Array], parameters: Sequence[str], runs: int | None
) -> xr.Dataset:
    """Return those named arrays that have a row for each run, and the axes of their columns.

    The `parameters` become coordinates, and a matrix of them one for each column.
    """
    parameters = [find_column(arrays, name, "array") for name in parameters]
    lengths = {name: len(array) for name, array in arrays.items() if array.ndim}
    stated = [lengths.get(name) for name in parameters] or ([runs] if runs else [])
    runs = statistics.mode(stated or [*lengths.values(), 0])
    axes = {size: name for name, size in lengths.items() if size != runs and arrays[name].ndim == 1}
    axes = {size: name for size, name in axes.items() if _is_ordered(arrays[name])}
    dataset = xr.Dataset()
    for name in (name for name, length in lengths.items() if length == runs or name in parameters):
        array = arrays[name]
        if name in parameters and (len(array) != runs or array.ndim > 2):
            raise InputError(f"{name!r} has shape {array.shape}. A parameter needs {runs} values.")
        if name in parameters:
            dataset.coords.update({k: ("run", x) for k, x in columns_of({name: array}).items()})
            continue
        sizes = array.shape[1:]
        known = {size: axes[size] for size in sizes if size in axes and sizes.count(size) == 1}
        dims = [known.get(size, f"{name}_dim_{k}") for k, size in enumerate(sizes, 1)]
        dataset[name] = (["run", *dims], array)
        dataset.coords.update({axis: arrays[axis] for axis in known.values()})
    return dataset


def columns_of(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Replace each matrix, such as X, by its columns X1, X2, ..."""
    columns = dict[str, Any]()
    for name, array in arrays.items():
        if isinstance(array, np.ndarray) and array.ndim == 2:
            columns |= {f"{name}{k}": column for k, column in enumerate(array.T, 1)}
        else:
            columns[name] = array
    return columns


def _is_ordered(values: Array) -> bool:
    index = pd.Index(values)
    return index.is_unique and (index.is_monotonic_increasing or index.is_monotonic_decreasing)
