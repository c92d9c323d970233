"""The output at chosen positions, and in other units."""

from copy import copy

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import sparse

from emulant.data.geometry import axis_kind
from emulant.data.layout import Layout
from emulant.data.operators.axes import extent, has_axes, varies_along
from emulant.data.operators.base import (
    Operator,
    Step,
    layout_of,
    named_axis,
    replacing_axes,
)
from emulant.data.operators.cells import periods_of
from emulant.data.operators.interpolation import locate
from emulant.data.operators.linear import scaled
from emulant.data.operators.polynomials import LINEAR
from emulant.errors import InputError


class Select(Operator, kind="select"):
    """The output at labels or interpolated positions.

    Parameters
    ----------
    **positions
        For each axis, one value, which removes the axis, or a list of values, which replaces it.

    Examples
    --------
    >>> float(Select(depth=25)(xr.DataArray([1.0, 3.0], {"depth": [0, 100]})))
    1.5
    """

    def __init__(self, **positions: ArrayLike) -> None:
        super().__init__(**positions)
        self._degree = LINEAR

    def of_degree(self, degree: int) -> Operator:
        other = copy(self)
        other._degree, other.parts = degree, (other,)
        return other

    def step(self, layout: Layout, *, partial: bool = False) -> Step:
        new, dims = xr.Dataset(), dict[str, None]()
        for key, wanted in self.arguments.items():
            name = named_axis(layout, key, numeric=False)
            axis, values = layout.field[name], np.asarray(wanted)
            attrs = {
                key: text
                for key, text in axis.attrs.items()
                if key not in ("bounds", "climatology")
            }
            place = ("station",) if isinstance(self, Stations) else (name,) * values.ndim
            if values.dtype.kind == "U" and axis_kind(axis) == "time":
                (values, stops), attrs = periods_of(values), {}
                new.coords[f"{name}_lower"] = (place, values)
                new.coords[f"{name}_upper"] = (place, stops)
            new.coords[name] = (place, values, attrs)
            dims |= dict.fromkeys(map(str, axis.dims))
        every = xr.DataArray(np.ones(tuple(new.sizes.values()), bool), new.coords, list(new.sizes))
        target = layout_of(every, every.values)
        found = locate(layout, target, np.arange(every.size), list(dims), self._degree)
        if found.outside:
            raise InputError(f"{self} reaches outside the data: {extent(layout, found.worst)}.")
        return replacing_axes(layout, found.dims, found.weights, new)

    def reduces(self, observed: Layout) -> bool:
        removed = [name for name, wanted in self.arguments.items() if not np.ndim(wanted)]
        return has_axes(observed, list(self.arguments)) and varies_along(observed, removed)


class Stations(Select, kind="stations"):
    """The output at scattered points, along a new axis `station`.

    Parameters
    ----------
    **positions
        For each axis, a list with an entry for each station.

    Examples
    --------
    >>> field = xr.DataArray([[0.0, 1], [2, 3]], {"lat": [0, 10], "lon": [0, 10]})
    >>> Stations(lat=[0, 5], lon=[10, 5])(field).values
    array([1. , 1.5])
    """

    def __init__(self, **positions: ArrayLike) -> None:
        super().__init__(**positions)
        shapes = {np.shape(values) for values in self.arguments.values()}
        if len(shapes) != 1 or len(shapes.pop()) != 1:
            raise InputError(f"{self} needs lists of one length, with an entry for each station.")


class Scale(Operator, kind="scale"):
    """The output times a number, as when sea level is compared with a loss of ice mass.

    Parameters
    ----------
    factor, units
        The number, and the units of the result.

    Examples
    --------
    >>> Scale(-3618, "Gt")(xr.DataArray([1.0, 2.0], {"year": [2000, 2001]})).values
    array([-3618., -7236.])
    """

    def __init__(self, factor: float, units: str | None = None) -> None:
        if not isinstance(factor, int | float | np.number) or not np.isfinite(factor) or not factor:
            raise InputError(f"The factor is {factor!r}. Give a finite number other than zero.")
        super().__init__(factor=factor, units=units)

    def step(self, layout: Layout, *, partial: bool = False) -> Step:
        matrix = scaled(sparse.eye_array(layout.size), rows=self.arguments["factor"] * layout.valid)
        units = self.arguments["units"]
        return replacing_axes(layout, [], matrix, **({"units": units} if units else {}))
