"""From the rows and columns of a table to labelled values and errors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from emulant.arrays import Array
from emulant.data.geometry import binned, find_axis, labels
from emulant.data.tables import roles
from emulant.data.tables.columns import MONTHS, bare_name, find_column, split_units, text_dates
from emulant.data.tables.roles import is_auxiliary, is_axis
from emulant.errors import AmbiguityError, InputError

Columns: TypeAlias = str | Sequence[str] | None

_SPARSEST_GRID = 10  # Rows become a grid if it has at most this many cells for each row.
_USUAL = {"time": "time", "latitude": "lat", "longitude": "lon"}


@dataclass(frozen=True)
class Choice:
    """The options of `read_observations` that say which values to take."""

    value: Columns
    sd: Columns | float
    limits: Sequence[str] | None
    level: float | None
    coords: Columns | Mapping[str, str]
    across: str | None
    where: Mapping[str, Any]

    def axes(self, columns: Iterable[object]) -> dict[str, str]:
        """Return the column of each coordinate that `coords` lists or renames."""
        given = self.coords
        named = given if isinstance(given, Mapping) else {bare_name(c): c for c in _listed(given)}
        return {name: find_column(columns, column) for name, column in named.items()}


def from_table(frame: pd.DataFrame, choice: Choice) -> xr.Dataset:
    """Return the variables `value` and, if there are errors, `sd`."""
    columns, sd, limits = list(map(str, frame)), choice.sd, choice.limits
    where = {find_column(columns, key): wanted for key, wanted in choice.where.items()}
    for column, wanted in where.items():
        frame = frame[labels(frame[column].to_numpy()).isin(labels(wanted))]
        if frame.empty:
            raise InputError(f"No row has {column} = {wanted!r}. Check where= against the table.")
    axes = choice.axes(columns)
    values = _value_columns(frame, choice, [*axes.values(), *where, *_listed(sd), *(limits or ())])
    for value in values:
        roles.check_flags(frame, value, where)
    sds: Sequence[Any] = sd if isinstance(sd, list | tuple) else [sd] * len(values)
    if len(sds) != len(values):
        raise InputError(f"There are {len(values)} columns of values. Give sd= one for each.")
    errors = [roles.error_columns(columns, v, s, limits) for v, s in zip(values, sds, strict=True)]
    if choice.coords is None:
        axes = _axis_columns(frame, [*values, *where, *(c for pair in errors for c in pair)])
    axes = {k: c for k, c in axes.items() if c.casefold() not in roles.UNIT_COLUMNS}
    table = xr.Dataset(coords=coordinates(frame, axes), attrs={"name": values[0]})
    table["value"] = (("obs", "column"), as_numbers(frame, values), _attrs(frame, values[0]))
    if (units := _row_units(frame)).nunique() > 1:
        table.coords["units"] = ("obs", units.to_numpy(str))
    elif units.any():
        table["value"].attrs["units"] = units.iloc[0]
    if all(errors):
        spreads = [
            roles.standard_errors(list(as_numbers(frame, e).T), e, choice.level) for e in errors
        ]
        table["sd"] = (("obs", "column"), np.column_stack(spreads), _attrs(frame, errors[0][0]))
    if len(values) == 1 and choice.across is None:
        return gridded(table.isel(column=0))
    table["value"].attrs.pop("long_name")
    return _widened(gridded(table), values, choice.across).assign_attrs(name="observed")


def _row_units(frame: pd.DataFrame) -> pd.Series:
    """Return each row's units, from a column of them or from labels such as "flow (L/s)"."""
    texts = {str(c).casefold(): frame[c] for c in frame if frame[c].dtype.kind == "O"}
    found = [texts[name] for name in roles.UNIT_COLUMNS if name in texts] or [
        texts[name].map(lambda text: split_units(str(text))[1])
        for name in roles.QUANTITY_COLUMNS
        if name in texts
    ]
    return found[0].fillna("").replace("-", "") if found else pd.Series()


def coordinates(frame: pd.DataFrame, axes: Mapping[str, str]) -> dict[str, Any]:
    """Return columns and their bounds as coordinates along `obs`, with year and month joined."""
    axes = dict(axes)
    for name, column in list(axes.items()):
        bounds = roles.bound_columns(list(frame.columns), column)
        axes |= dict(zip((f"{name}_lower", f"{name}_upper"), bounds, strict=False))
    coords = {name: variable(frame, column, "obs") for name, column in axes.items()}
    parts = {bare_name(column).casefold(): name for name, column in axes.items()}
    if "year" in parts and coords[parts["year"]].dtype.kind in "if":
        coords[parts["year"]].attrs["units"] = "year"
        if "month" in parts and frame[axes[parts["month"]]].isin(range(1, 13)).all():
            year, month = (coords.pop(parts[key]).to_numpy() for key in ("year", "month"))
            day = coords.pop(parts["day"]).to_numpy() if "day" in parts else np.array(1)
            coords["time"] = xr.Variable(
                "obs", roles.monthly(year, month) + (day - 1).astype("m8[D]")
            )
    return coords


def gridded(table: xr.Dataset) -> xr.Dataset:
    """Arrange rows as a grid, or as times at stations, if they nearly fill one."""
    axes = [str(k) for k in table.coords if not str(k).endswith(("_lower", "_upper"))]
    time = [axis for axis in axes if axis == find_axis(table, "time")]
    places = [axis for axis in axes if axis not in time]
    if any(table[axis].isnull().any() for axis in axes):
        return table
    rows, frame = table.sizes["obs"], pd.DataFrame({axis: table[axis].variable for axis in axes})
    grid, stations = [[axis] for axis in axes], [time, places]
    for groups in (groups for groups in (grid, stations) if groups and all(groups)):
        keys = [frame.groupby(group, sort=False).ngroup().to_numpy() for group in groups]
        shape = [int(key.max()) + 1 for key in keys]
        fits = math.prod(shape) <= min(_SPARSEST_GRID, max(shape) / 2 + 1) * rows
        scattered = len(groups) > 1 and max(shape) == rows
        if fits and not scattered and not frame.duplicated().any():
            return _unstacked(table, groups, keys)
    return table


def _unstacked(table: xr.Dataset, groups: list[list[str]], keys: list[Array]) -> xr.Dataset:
    dims = [group[0] if len(group) == 1 else "station" for group in groups]
    result = xr.Dataset(attrs=table.attrs)
    for dim, group, key in zip(dims, groups, keys, strict=True):
        first = np.unique(key, return_index=True)[1]
        for name in (axis + end for axis in group for end in ("", "_lower", "_upper")):
            if name in table.coords:
                result.coords[name] = (dim, table[name].to_numpy()[first], table[name].attrs)
    for output, rows in table.data_vars.items():
        values = np.full([*(result.sizes[dim] for dim in dims), *rows.shape[1:]], np.nan)
        values[tuple(keys)] = rows.to_numpy()
        result[output] = ((*dims, *rows.dims[1:]), values, rows.attrs)
    return result


def _listed(columns: Columns | float) -> list[str]:
    if isinstance(columns, str):
        return [columns]
    return list(columns) if isinstance(columns, Sequence) else []


def _value_columns(frame: pd.DataFrame, choice: Choice, taken: list[str]) -> list[str]:
    columns, across = list(map(str, frame)), choice.across
    if choice.value is not None:
        return [find_column(columns, name) for name in _listed(choice.value)]
    taken = [find_column(columns, name) for name in taken]
    numeric = [c for c in columns if frame[c].dtype.kind in "if" and c not in taken]
    free = [c for c in numeric if not is_auxiliary(c, columns) and not is_axis(frame, c)]
    if across == "month":
        free = [column for column in free if column.casefold()[:3] in MONTHS]
    elif across:
        free = roles.disjoint_intervals(free) or free
    elif len(free) == 2 and not taken and not any(is_axis(frame, c) for c in columns):
        # A first column is where, a second is what. But one row holds scalars.
        free = [c for c in free if c != columns[0] or len(frame) == 1]
    free = free or [column for column in numeric if bare_name(column).casefold() == "y"]
    if not free or (len(free) > 1 and not across):
        raise AmbiguityError(
            f"The values could be any of the columns {free or columns}. Choose with value=, or "
            "name the axis that they lie along, as in across='station'.",
            free,
        )
    return free


def _axis_columns(frame: pd.DataFrame, taken: list[str]) -> dict[str, str]:
    """Choose the known axes and, if they do not tell the rows apart, labels and then the rest."""
    columns = list(map(str, frame))
    free = [c for c in columns if c not in taken and not is_auxiliary(c, columns) and c != "index"]
    free = [column for column in free if not roles.REMARKS.fullmatch(column)]
    axes = [column for column in free if is_axis(frame, column)]
    kinds = {c: roles.kind_of(frame, c) for c in axes}
    known = [str(kind).replace("pressure", "depth") for kind in kinds.values() if kind]
    if len(set(known)) < len(known):
        raise InputError(
            f"Some of the columns {axes} give the same axis. Choose with coords=, such as "
            "coords={'time': 'DATE', 'depth': 'PRESSURE'}."
        )
    for more in ([c for c in free if frame[c].dtype.kind not in "if"], free):
        if not axes or frame.duplicated(axes).any():
            axes += [c for c in more if c not in axes and frame[c].notna().all()]
    usual = {c: _USUAL.get(str(kind), bare_name(c).casefold()) for c, kind in kinds.items()}
    return {usual.get(column, bare_name(column)): column for column in axes}


def with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Name the columns by text, and make a named, dated or textual index the first of them."""
    if frame.index.dtype.kind == "M" and not frame.index.name and "time" not in frame:
        frame = frame.rename_axis("time")
    meaningful = any(frame.index.names) or frame.index.dtype.kind == "O"
    frame = frame.reset_index(drop=not meaningful).rename(columns=str)
    return frame if "index" in frame else frame.rename(columns={"Unnamed: 0": "index"})


def with_dates(frame: pd.DataFrame) -> pd.DataFrame:
    """Read the dates that pandas leaves as text, unless `read_table` has chosen the types."""
    texts = [] if "notes" in frame.attrs else [c for c in frame if frame[c].dtype.kind == "O"]
    return frame.assign(**{str(c): text_dates(frame[c]) for c in texts})


def as_numbers(frame: pd.DataFrame, columns: Sequence[str]) -> Array:
    """Return columns as a matrix of floats, or refuse one that holds text."""
    for column in columns:
        if frame[column].dtype.kind not in "if":
            raise InputError(
                f"The column {column!r} holds {frame[column].dropna().iloc[0]!r}, which is not a "
                "number. Correct it, or choose another column."
            )
    return frame[list(columns)].to_numpy(float)


def variable(frame: pd.DataFrame, column: str, dim: str) -> xr.Variable:
    """Return a column along `dim`: numbers and dates as they are, and anything else as text."""
    values = frame[column].to_numpy()
    if frame[column].dtype.kind not in "iufbM":
        values = frame[column].to_numpy(object, na_value="nan").astype(str)
    return xr.Variable(dim, values, _attrs(frame, column))


def _attrs(frame: pd.DataFrame, column: str) -> dict[str, str]:
    """Return a column's `long_name` and `units`. Units in capitals, as in DBAR, lose them."""
    units = frame.attrs.get("units", {}).get(column, "")
    if units.isupper() and len(units) > 3 and not {"W", "J"} & set(units):
        units = units.lower()
    return {"long_name": bare_name(column)} | ({"units": units} if units else {})


def _widened(table: xr.Dataset, columns: list[str], across: str | None) -> xr.Dataset:
    """Turn the dimension over the columns into the axis that their names describe."""
    names, spans = [bare_name(c) for c in columns], [roles.interval(c) for c in columns]
    if all(name.casefold()[:3] in MONTHS for name in names) and "time" in table.dims:
        months = np.array([MONTHS.index(name.casefold()[:3]) + 1 for name in names])
        dates = roles.monthly(table["time"].to_numpy()[:, None], months).ravel()
        stacked = table.drop_vars("time").stack(month=["time", "column"], create_index=False)
        return stacked.rename(month="time").assign_coords(time=dates).sortby("time")
    if all(spans):
        layers = names[0].endswith("m")
        dim, units = across or ("depth" if layers else "lat"), "m" if layers else "degrees_north"
        axis = binned(dim, np.array(spans), {"units": units})
        return table.rename(column=dim).assign_coords(axis.coords).sortby(dim)
    if across is None:
        raise InputError(f"Name the axis that the columns {names} lie along, with across=.")
    numbers = pd.to_numeric(pd.Series(names), errors="coerce")
    places = names if numbers.hasnans else numbers.to_numpy()
    return table.rename(column=across).assign_coords({across: places})
