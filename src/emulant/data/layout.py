"""The labels of one output, and the way between labelled fields and flat vectors of cells."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from emulant.arrays import Array


def bounds_name(coordinate: xr.DataArray | xr.Variable) -> str | None:
    """Return the name of the variable that a coordinate gives as its bounds."""
    stated = coordinate.encoding | coordinate.attrs
    return stated.get("bounds") or stated.get("climatology")


def data_names(dataset: xr.Dataset) -> list[str]:
    """Name the data variables, but for the bounds of coordinates."""
    bounds = set(map(bounds_name, dataset.variables.values()))
    return [str(name) for name in dataset.data_vars if name not in bounds]


@dataclass(frozen=True, eq=False)
class Layout:
    """The axes of one output. Its cells are numbered in C order over `dims`.

    `grid[name]` is a boolean field with the output's coordinates and attributes, true where the
    output has values. The other variables of `grid` are the bounds of those coordinates.
    """

    name: str
    grid: xr.Dataset

    @classmethod
    def of(cls, ensemble: xr.Dataset, name: str) -> "Layout":
        """Describe an ensemble's output without reading its values. Every cell starts as valid."""
        field = ensemble[name].isel(run=0, drop=True)
        mask = xr.DataArray(np.ones(field.shape, bool), field.coords, field.dims, attrs=field.attrs)
        stated = map(bounds_name, field.coords.variables.values())
        bounds = {key: ensemble.variables[key] for key in stated if key in ensemble.variables}
        return cls(name, xr.Dataset({name: mask, **bounds}).compute())

    def masked(self, valid: Array) -> "Layout":
        """Return this layout with values only in the cells where `valid` is true."""
        if np.array_equal(valid, self.valid):
            return self
        mask = self.field.copy(data=valid.reshape(self.shape))
        return Layout(self.name, self.grid.assign({self.name: mask}))

    @cached_property
    def field(self) -> xr.DataArray:
        """The mask, with the output's coordinates and attributes."""
        return self.grid[self.name]

    @property
    def dims(self) -> tuple[str, ...]:
        return tuple(map(str, self.field.dims))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.field.shape

    @property
    def size(self) -> int:
        return self.field.size

    @property
    def valid(self) -> Array:
        """Which cells have values, with shape (cells,)."""
        return self.field.to_numpy().ravel()

    def flatten(self, field: xr.DataArray) -> Array:
        """Return a field on this grid as an array of shape (..., cells)."""
        values = field.transpose(..., *self.dims).to_numpy()
        return values.reshape(*values.shape[: values.ndim - len(self.dims)], self.size)

    def restore(self, values: Array, leading: Sequence[str] = ()) -> xr.DataArray:
        """Label an array of shape (..., cells), whose first dimensions are named by `leading`."""
        return xr.DataArray(
            values.reshape((*values.shape[:-1], *self.shape)),
            coords=self.field.coords,
            dims=(*leading, *self.dims),
            name=self.name,
            attrs=self.field.attrs,
        )
