"""Type names and a selection of rows, shared by every layer."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Seed: TypeAlias = int | np.random.Generator | None


def evenly(rows: Array, most: int = 256) -> Array:
    """Return up to `most` evenly spaced rows, from the first to the last."""
    return np.take(rows, np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int), axis=0)
