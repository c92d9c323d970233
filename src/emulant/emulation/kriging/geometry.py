"""Where the points of a table lie, and the terms of their trend."""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from emulant.arrays import Array
from emulant.data.geometry import Kind, axis_kind, is_numeric, positions, unit_vectors
from emulant.data.missing import as_missing
from emulant.data.tables.axes import has_levels
from emulant.data.tables.columns import bare_name, column_like, to_paste
from emulant.data.tables.vocabulary import REPLICATE
from emulant.errors import InputError, unknown

Points: TypeAlias = Mapping[str, ArrayLike] | pd.DataFrame | xr.Dataset | xr.DataArray

EARTH_RADIUS = 6371.0  # km
DEGREES = {"constant": 0, "linear": 1, "quadratic": 2}
_NOT_HORIZONTAL = ("depth", "height", "pressure", "time")
_VERTICAL = re.compile(r"z|t|level|layer|altitude|(\w+_)?depth(_\w+)?", re.I)


@dataclass(frozen=True)
class Geometry:
    """Which columns place a point, and which terms make the trend.

    On the `sphere`, the first two coordinates are the latitude and the longitude. Distances along
    some coordinates are multiplied by their `stretch`.
    """

    coords: tuple[str, ...]
    sphere: bool
    degree: int
    covariates: tuple[str, ...]
    stretch: Mapping[str, float] = field(default_factory=dict)

    def read(self, data: xr.Dataset, *value: str) -> tuple[xr.DataArray, Array]:
        """Return a template of the data's shape, and a row of numbers for each point.

        Without a `value` these are targets, whose coordinates are never taken for fill values.
        """
        names = (*self.coords, *self.covariates, *value)
        for name in names:
            if name not in data.variables:
                raise unknown("column", name, data.variables)
            if not is_numeric(data[name]):
                raise InputError(f"{name} holds {data[name].dtype} values. Give numbers or dates.")
        columns = xr.broadcast(*(data[name] for name in names))
        rows = np.column_stack([positions(column).ravel() for column in columns])
        for i, column in enumerate(rows.T):
            places = i < len(self.coords) and not value
            sure = places or (self.sphere and i == 1 and abs(column) <= 360)
            rows[:, i] = np.where(sure, column, as_missing(column))
        if self.sphere and (abs(rows[:, 0]) > 90).any():
            raise InputError(
                f"{names[0]} reaches {np.nanmax(abs(rows[:, 0])):g}, but a latitude is at most 90 "
                "degrees. Check the columns, or pass sphere=False."
            )
        return columns[0].assign_coords({name: data[name].variable for name in self.coords}), rows

    def points(self, rows: Array) -> Array:
        """Return the points in a space where the field is isotropic."""
        points = rows[:, : len(self.coords)] * [self.stretch.get(name, 1) for name in self.coords]
        if self.sphere:
            return np.hstack([EARTH_RADIUS * unit_vectors(rows[:, 0], rows[:, 1]), points[:, 2:]])
        return points

    def axis(self, name: str) -> int:
        """Return the column of `points` that holds a coordinate other than an angle."""
        return self.coords.index(name) + self.sphere

    def sites(self, rows: Array) -> Array:
        """Number the places. Longitudes 0 and 360 are one place, and so is each pole."""
        points = self.points(rows).round(7) if self.sphere else self.points(rows)
        return np.unique(points, axis=0, return_inverse=True)[1].ravel()

    def terms(self, rows: Array, origin: Array) -> Array:
        """Return the terms of the trend, measured from the row `origin`."""
        return np.hstack(self._groups(rows, origin))

    def _groups(self, rows: Array, origin: Array) -> list[Array]:
        plain = replace(self, stretch={})  # The trend is the same however distances are measured.
        offsets = list((plain.points(rows) - plain.points(origin)).T)
        products = [a * b for a, b in itertools.product(offsets, repeat=2)]
        powers = [np.array(terms).T for terms in (offsets, products)[: self.degree]]
        covariates = np.where(np.isclose(rows, origin, 1e-12, 0), 0, rows - origin)
        return [np.ones((len(rows), 1)), *powers, *covariates.T[len(self.coords) :, :, None]]

    def basis(self, rows: Array) -> Array:
        """Return the matrix that turns the terms into independent ones of unit size.

        Terms of one degree share their scale. So a direction in which the points differ only by
        rounding drops out, and the way that the axes point changes nothing.
        """
        groups = self._groups(rows, rows[:1])
        norms = np.hstack([np.full(g.shape[1], np.linalg.norm(g) or np.inf) for g in groups])
        _, values, axes = np.linalg.svd(np.hstack(groups) / norms, full_matrices=False)
        kept = values > 1e-9 * values[0]
        return np.asarray((axes[kept] / norms).T / values[kept] * len(rows) ** 0.5)


def as_dataset(data: Points) -> xr.Dataset:
    if isinstance(data, xr.DataArray):
        return data.to_dataset(name=data.name or "value")
    if isinstance(data, xr.Dataset):
        return data
    try:
        if not isinstance(data, pd.DataFrame):
            arrays = np.broadcast_arrays(*map(np.atleast_1d, data.values()))
            data = pd.DataFrame(dict(zip(data, arrays, strict=True)))
    except (ValueError, AttributeError, TypeError):
        raise InputError(
            "The points are not a table. Give a DataFrame, an xarray object, or a dict of equally "
            "long lists."
        ) from None
    columns = {str(key): ("point", column.to_numpy()) for key, column in data.items()}
    return xr.Dataset(columns, {"point": data.index.to_flat_index().to_numpy()})


def geometry_of(
    table: xr.Dataset,
    value: str,
    coords: str | Sequence[str] | None,
    trend: str | Sequence[str],
    sphere: bool | None,
) -> Geometry:
    """Choose the coordinates, unless they are stated. The `value` is never one of them."""
    terms = [trend] if isinstance(trend, str) else trend
    covariates = tuple(term for term in terms if term not in DEGREES)
    names = [coords] if isinstance(coords, str) else list(coords or ())
    if value in (*names, *covariates):
        raise InputError(
            f"{value!r} is the value, so it cannot predict itself. Leave it out there."
        )
    for name in set(names) - set(table.variables):
        raise unknown("column", name, table.variables)
    columns = names or [name for name in map(str, table.variables) if name != value]
    kinds = {_kind(table[name]): name for name in reversed(columns)}
    angles = [kinds[kind] for kind in ("latitude", "longitude") if kind in kinds]
    if not coords:
        planar = [column for name in "xyz" if (column := column_like(columns, name))]
        names = angles if len(angles) == 2 else planar
    sphere = len(angles) == 2 if sphere is None else sphere
    if not names or (sphere and len(names) < 2):
        raise InputError(
            f"The coordinates are {names}. Name them with coords=: any number in the plane, or a "
            "latitude and a longitude on the sphere."
        )
    if sphere and len(angles) == 2:
        names = angles + [name for name in names if name not in angles]
    if not coords:
        _check_placed(table, value, names, [c for c in columns if c not in (*names, *covariates)])
    degree = max((DEGREES.get(term, 0) for term in terms), default=0)
    return Geometry(tuple(names), sphere, degree, covariates)


def unlike_axes(table: xr.Dataset, geometry: Geometry) -> list[str]:
    """Name the coordinates along which the field may vary on another scale than over the map."""
    names = geometry.coords
    others = [n for k, n in enumerate(names) if k >= 2 or _kind(table[n]) in _NOT_HORIZONTAL]
    others = [name for name in others if np.unique(table[name]).size > 1]
    return others[1:] if len(others) == len(names) else others


def _kind(column: xr.DataArray) -> Kind | None:
    name = bare_name(str(column.name))
    vertical = is_numeric(column) and _VERTICAL.fullmatch(name)
    return axis_kind(column.rename(name)) or ("height" if vertical else None)


def _check_placed(table: xr.Dataset, value: str, names: list[str], others: list[str]) -> None:
    """Refuse to ignore a column that looks like a further coordinate.

    It is named like a depth or a time, or else has a few levels that tell apart the values at one
    place.
    """
    dims = {dim for name in names for dim in table[name].dims}
    beside = [c for c in others if set(table[c].dims) <= dims and is_numeric(table[c])]
    beside = [c for c in beside if c != "point" and table[c].ndim]
    spread = xr.broadcast(*(table[name] for name in (*names, *beside)))
    rows = pd.DataFrame({str(column.name): positions(column).ravel() for column in spread})
    repeated = rows.duplicated(names).any()

    def places(column: str) -> bool:
        if _kind(table[column]) in _NOT_HORIZONTAL:
            return rows[column].nunique() > 1
        apart = repeated and not rows.duplicated([*names, column]).any()
        return bool(apart and has_levels(rows[column]) and not REPLICATE.search(column))

    if ignored := list(filter(places, beside)):
        raise InputError(
            f"{value!r} may vary with {', '.join(ignored)} as well as with {', '.join(names)}. "
            f"Give coords={to_paste([*names, *ignored])} to krige over all of them, or "
            f"coords={to_paste(names)} to leave that out."
        )
