"""Which axes a layout has, and how far they reach."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from emulant.data.geometry import axis_kind, find_coordinate, is_numeric
from emulant.data.layout import Layout


def has_axes(layout: Layout, names: Sequence[str]) -> bool:
    """Whether the layout has all these axes, and no other axis is tied to them."""
    field = layout.field
    found = [name if name in field.dims else find_coordinate(field, name) for name in names]
    if not found or not all(name and field[name].ndim for name in found):
        return False
    shared = {dim for name in found if name not in field.dims for dim in field[name].dims}
    tied = (k for k, c in field.coords.items() if shared & set(c.dims) and axis_kind(c))
    return set(tied) <= set(found)


def varies_along(layout: Layout, names: Sequence[str]) -> bool:
    """Whether there is more than one value to summarise over these axes."""
    axes = (layout.field[find_coordinate(layout.field, name) or name] for name in names)
    return has_axes(layout, names) and any(axis.size > 1 for axis in axes)


def extent(layout: Layout, dims: Sequence[str]) -> str:
    """Say in words what values the coordinates along `dims` take."""
    axes = [c for k, c in layout.field.coords.items() if k in dims] or [
        c for c in layout.field.coords.values() if set(c.dims) & set(dims)
    ]
    return " and ".join(
        f"{c.name} runs from {_text(c.min())} to {_text(c.max())}"
        if is_numeric(c)
        else f"{c.name} is one of {c.to_numpy().ravel()[:12].tolist()}"
        for c in axes
    )


def _text(value: xr.DataArray) -> str:
    plain = value.to_numpy()
    return str(np.datetime_as_string(plain, "auto") if plain.dtype.kind == "M" else plain)
