"""Type names, a selection of rows and the extent of values, shared by every layer."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Seed: TypeAlias = int | np.random.Generator | None


def evenly(rows: Array, most: int = 256) -> Array:
    """Return up to `most` evenly spaced rows, from the first to the last."""
    return np.take(rows, np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int), axis=0)


def extent(values: Array) -> tuple[float, float]:
    """Return the least and the greatest value that is not NaN, or two NaNs if there is none."""
    first = None if values.flags.forc else -1  # A slice is reduced twice as fast a row at a time.
    low, high = (
        float(end.reduce(end.reduce(values, first, initial=np.nan), None, initial=np.nan))
        for end in (np.fmin, np.fmax)
    )
    return low, high
