"""What an axis means, where its cells begin and end, and how much of the globe each one covers."""

import re
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from emulant.arrays import Array
from emulant.data import cf
from emulant.data.layout import Layout, bounds_name, data_names
from emulant.data.tables.columns import find_column
from emulant.data.time import YEAR_UNITS, decimal_years, is_dated

Kind: TypeAlias = Literal["latitude", "longitude", "depth", "height", "pressure", "time"]

_NAMES: dict[Kind, str] = {
    "latitude": "lats?|latitude|nav_lat|degrees?_n(orth)?",
    "longitude": "lons?|long|longitude|nav_lon|degrees?_e(ast)?",
    "depth": "deptht?|z_t|olevel|depth_below_geoid",
    "pressure": "(air_|sea_water_)?pressure|plev|pres|ctdprs",
    "time": "times?|years?|yr|yyyy|date|datetime|time_counter",
}
_PRESSURE = re.compile(r"[hkmd]?pa|[md]?bars?|[md]b|\w*(?:pascal|bar|atmosphere)s?|atm|torr", re.I)


def axis_kind(coordinate: xr.DataArray) -> Kind | None:
    """Recognise a coordinate by its values, CF attributes or name."""
    attrs = coordinate.attrs
    if not is_numeric(coordinate) or str(coordinate.name).endswith(("_lower", "_upper")):
        return None
    if is_dated(coordinate) or attrs.get("axis") == "T":
        return "time"
    units = str(attrs.get("units"))
    for clue in (attrs.get("standard_name"), units.startswith("degree") and units, coordinate.name):
        for kind, names in _NAMES.items():
            if re.fullmatch(names, str(clue).strip().casefold()):
                return kind
    own = coordinate.dims == (coordinate.name,)
    if own and (coordinate.name == "t" or units in YEAR_UNITS):
        return "time"
    return _vertical_kind(coordinate, units, own)


def _vertical_kind(coordinate: xr.DataArray, units: str, own: bool) -> Kind | None:
    """An axis is vertical if it has units of pressure, or says which way is `positive` (CF 4.3).

    One that points up but lies below zero is a depth, and "height" stands for all other dimensions.
    The altitude of a station only describes it.
    """
    attrs = coordinate.attrs
    positive = str(attrs.get("positive", "")).casefold()
    named = attrs.get("standard_name") in ("height", "altitude")
    vertical = positive in ("up", "down") or attrs.get("axis") == "Z" or named
    if _PRESSURE.fullmatch(units) and (own or vertical or units in ("hPa", "mbar", "dbar")):
        return "pressure"
    if not vertical:
        return None
    below = positive == "down" or bool(coordinate.mean() < 0)
    if below and units not in ("None", "", "1", "level", "layer", "sigma_level"):
        return "depth"
    return "height" if own else None


def find_axis(data: xr.DataArray | xr.Dataset, kind: Kind) -> str | None:
    """Return the name of the coordinate of this kind, if any. Dimensions come first."""
    names = sorted(data.coords, key=lambda name: (name not in data.dims, not data[name].ndim))
    return next((str(name) for name in names if axis_kind(data[name]) == kind), None)


def find_coordinate(data: xr.DataArray, name: str) -> str | None:
    """Return the coordinate that `name` means: "lat" finds `Latitude`, and "time" finds `year`."""
    return name if name in data.coords else counterpart(xr.DataArray(0.0, name=name), data)


def counterpart(
    coordinate: xr.DataArray, data: xr.DataArray, owner: xr.DataArray | None = None
) -> str | None:
    """Return the coordinate of `data` with the same name, or else of the same kind.

    A coordinate of `data` whose name the `owner` of `coordinate` also has is already taken.
    """
    if coordinate.name in data.coords:
        return str(coordinate.name)
    free = data.drop_vars([] if owner is None else list(owner.coords), errors="ignore")
    names = {str(name).strip().casefold(): str(name) for name in free.coords}
    kind = axis_kind(coordinate)
    return names.get(str(coordinate.name).casefold()) or (kind and find_axis(free, kind))


def is_numeric(coordinate: xr.DataArray) -> bool:
    """Whether a coordinate holds numbers or dates, and not labels."""
    return coordinate.dtype.kind in "iufm" or is_dated(coordinate)


def positions(coordinate: xr.DataArray, *, even_months: bool = False) -> Array:
    """Return a coordinate as floats: dates in decimal years, and durations in seconds."""
    if coordinate.dtype.kind == "m":
        return np.asarray(coordinate.to_numpy() / np.timedelta64(1, "s"))
    return decimal_years(coordinate, even_months=even_months)


def labels(values: object) -> pd.Index:
    """Spell labels alike whatever their case, padding and type: " 007", 7 and 7.0 are all "7"."""
    text = pd.Index(np.asarray(values).ravel().astype(str)).str.strip().str.casefold()
    spelt: pd.Index = text.str.normalize("NFKC").str.replace(
        r"^0*(\d+?)(?:\.0+)?$", r"\1", regex=True
    )
    return spelt


def stated_bounds(grid: xr.Dataset, name: str, *, even_months: bool = False) -> Array | None:
    """Return the bounds of a coordinate's n values as (n, 2), if the file states them.

    They are a CF bounds variable, or the two coordinates `<name>_lower` and `<name>_upper`. Those
    of a climatology are its periods in the first of its years.
    """
    if (seasons := climatology(grid, name)) is not None:
        return seasons[0]
    return _span(grid, name, even_months)


def climatology(grid: xr.Dataset, name: str) -> tuple[Array, Array] | None:
    """Return a climatology's (n, 2) periods in its first year, and how many years each recurs."""
    span = _span(grid, name, even_months=True) if cf.is_climatology(grid[name]) else None
    if span is None:
        return None
    years = np.ceil(np.diff(span)[:, 0] - 1e-6).clip(1).astype(int)
    return np.column_stack([span[:, 0], span[:, 1] - (years - 1)]), years


def _span(grid: xr.Dataset, name: str, even_months: bool) -> Array | None:
    edges = edges_of(grid, name)
    columns = [positions(edge, even_months=even_months).ravel() for edge in edges]
    return np.sort(np.column_stack(columns), axis=1) if edges else None


def with_bounds(data: xr.DataArray | xr.Dataset, name: str | None = None) -> xr.DataArray:
    """Return a Dataset's variable with its CF bounds as `_lower` and `_upper` coordinates.

    A DataArray cannot hold the two-column form. Without `name`, there must be just one variable.
    """
    if isinstance(data, xr.DataArray):
        return data
    data = cf.with_measures(data)
    names = data_names(data)
    only = names[0] if len(names) == 1 else None
    field = data[find_column(names, name or only, "variable")]
    for key in list(field.coords):
        for end, edge in zip(("lower", "upper"), edges_of(data, str(key)), strict=False):
            field = field.assign_coords({f"{key}_{end}": (edge.dims, edge.to_numpy())})
    return field


def binned(name: str, bounds: Array, attrs: Mapping[Any, Any]) -> xr.Dataset:
    """Return an axis at the middles of the (n, 2) `bounds`."""
    attrs = {key: value for key, value in attrs.items() if key not in ("bounds", "climatology")}
    edges = {f"{name}_lower": (name, bounds[:, 0]), f"{name}_upper": (name, bounds[:, 1])}
    return xr.Dataset(coords={name: (name, bounds.mean(axis=1), attrs), **edges})


def edges_of(grid: xr.Dataset, name: str) -> list[xr.DataArray]:
    """Return a coordinate's two bounds as the file states them, or none."""
    key, pair = bounds_name(grid[name]), [f"{name}_lower", f"{name}_upper"]
    if key in grid.variables and grid[name].ndim < 2 and grid[key].size == 2 * grid[name].size:
        return list(grid[key].transpose(..., *grid[name].dims))
    return [grid[key] for key in pair] if all(key in grid.coords for key in pair) else []


def cell_bounds(grid: xr.Dataset, name: str) -> Array:
    """Return each cell's lower and upper edge along a 1-D coordinate, as (n, 2).

    Bounds that the file does not state lie halfway between neighbours.
    """
    bounds, kind = stated_bounds(grid, name), axis_kind(grid[name])
    centres = positions(grid[name]).ravel()
    if bounds is None:
        return _halfway(unwrapped(centres) if kind == "longitude" else centres, kind)
    if kind == "longitude":  # A cell from 358 to 2 degrees is 4 degrees wide.
        outside = (centres - bounds[:, 0]) % 360 > bounds[:, 1] - bounds[:, 0]
        bounds[outside] = bounds[outside, ::-1] + [0, 360]
    return bounds


def unwrapped(longitudes: Array) -> Array:
    """Shift longitudes by whole turns, so that the widest gap between them lies outside."""
    ring = np.sort(longitudes % 360)
    start = ring[np.argmax(np.diff(ring, prepend=ring[-1] - 360))]
    return np.where(longitudes % 360 < start, longitudes % 360 + 360, longitudes % 360)


def _halfway(centres: Array, kind: Kind | None) -> Array:
    levels, index = np.unique(centres, return_inverse=True)
    steps = np.diff(levels) if levels.size > 1 else np.ones(1)
    edges = np.r_[levels - np.r_[steps[0], np.diff(levels)] / 2, levels[-1] + steps[-1] / 2]
    if kind == "latitude":  # A grid that leaves no room for another row reaches the pole.
        edges[0] = -90 if edges[0] - 0.99 * steps[0] < -90 else edges[0]
        edges[-1] = 90 if edges[-1] + 0.99 * steps[-1] > 90 else edges[-1]
    if kind in ("depth", "height", "pressure") and levels[0] >= 0:
        edges[0] = max(edges[0], 0)
    if kind == "depth" and levels[-1] <= 0:
        edges[-1] = min(edges[-1], 0)
    bounds = np.column_stack([edges[index], edges[index + 1]])
    if kind == "longitude" and 2 < len(index) == len(levels) + 1 and index[0] == index[-1]:
        bounds[0, 0] = bounds[-1, 1] = centres[0]  # Both 0 and 360 are there, and share a cell.
    return bounds


def cell_areas(layout: Layout) -> xr.DataArray:
    """Return the relative area of the cells, over the horizontal dimensions alone."""
    field = layout.field
    if (stated := cf.measure_of(field, "area")) is not None:
        return xr.DataArray(stated.variable).fillna(0)
    for name, coordinate in field.coords.items():
        if name in ("area", "cell_area") or coordinate.attrs.get("standard_name") == "cell_area":
            return xr.DataArray(coordinate.variable).fillna(0)
    lat, lon = find_axis(field, "latitude"), find_axis(field, "longitude")
    if lat and lon and field[lat].dims == field[lon].dims:
        gridded = field[lat].ndim == 2 and min(field[lat].shape) > 1
        return _curvilinear_areas(field[lat], field[lon]) if gridded else xr.DataArray(1.0)
    areas = xr.DataArray(1.0)
    for axis in (lat, lon):
        if axis and field[axis].ndim == 1:
            edges = np.radians(cell_bounds(layout.grid, axis))
            widths = np.diff(np.sin(edges) if axis == lat else edges)[:, 0]
            areas = areas * xr.DataArray(widths, dims=field[axis].dims)
    return areas


def area_weights(layout: Layout) -> Array:
    """Return each cell's share of the area, with shape (cells,).

    The weights sum to one, and are zero where the output has no values. They are equal if the
    output has no latitude, longitude or `cell_area`.
    """
    weights = (layout.field.variable * cell_areas(layout).variable).to_numpy().ravel()
    return np.asarray(weights / (weights.sum() or 1))


def unit_vectors(latitude: Array, longitude: Array) -> Array:
    """Return points on the unit sphere, with shape (..., 3), for angles in degrees."""
    lat, lon = np.radians(latitude), np.radians(longitude)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def _curvilinear_areas(lat: xr.DataArray, lon: xr.DataArray) -> xr.DataArray:
    along, across = np.gradient(unit_vectors(positions(lat), positions(lon)), axis=(0, 1))
    areas = np.linalg.norm(np.cross(along, across), axis=-1)
    return xr.DataArray(np.nan_to_num(areas), dims=lat.dims)
