"""Fill values that a file does not declare."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from emulant.arrays import Array, extent

Marks: TypeAlias = str | float | Sequence[str | float]

_NINES = [-99, -99.9, -99.99, -999, -999.9, -999.99, -9999, -9999.9, -99999, -999999, 9999, 99999]
_HUGE = [9.99e8, 1e20, 1e30, 9.99e33, 1e34, 1e35, 1e36, 9.96921e36, 9.97e36, 1e37, 1e38]
_ENDS_OF_TYPES = [-32767, -32768, 65535, -2147483647, -2147483648, 3.4028235e38, -3.4028235e38]
_TYPED = np.array([*_NINES, *_HUGE, *np.negative(_HUGE), *_ENDS_OF_TYPES])
FILL_VALUES = np.union1d(_TYPED, _TYPED.astype(np.float32))
_UNUSABLE = 1e150  # The square of a larger number overflows. Optimisers write 1e308 for a failure.
_POWERS_FROM = 1e19  # Larger fills are powers of ten, as the levels of a logarithmic scale are.


def marks(stated: Marks | None) -> list[str | float]:
    """Return the one cell or the several cells that `missing=` or `keep=` gives."""
    return [] if stated is None else list(np.array(stated, object, ndmin=1))


def numeric_marks(stated: Marks | None) -> list[float]:
    """Return the numbers among them."""
    return [mark for mark in marks(stated) if not isinstance(mark, str)]


def as_missing(values: Array) -> Array:
    """Return floats with NaN for infinities and customary fill values. The input is not changed.

    A value such as -999 is kept as data if other values reach half its size (or a hundredth of
    one such as 1e20), and it does not recur much more often than they do. Blocks with nothing to
    replace are not copied.
    """
    values = np.asarray(values)
    if values.dtype not in (np.float32, np.float64):
        values = values.astype(float)
    low, high = extent(values)
    if max(-low, high) > _UNUSABLE:
        unusable = np.isinf(values) if values.dtype == np.float32 else abs(values) > _UNUSABLE
        return as_missing(np.where(unusable, np.nan, values))
    fills = FILL_VALUES.astype(values.dtype)
    for fill in np.unique(fills[(low <= fills) & (fills <= high)]):
        hits = values == fill
        if hits.any() and not _passes_through(values, float(fill), int(hits.sum()), fills):
            values = np.where(hits, np.nan, values)
    return values


def _passes_through(values: Array, fill: float, count: int, fills: Array) -> bool:
    low, high = np.sort([fill / (101 if abs(fill) > _POWERS_FROM else 2), fill * 1000])
    near = values[(values >= low) & (values <= high)]
    near = near[~np.isin(near, fills)]
    return bool(near.size) and count <= 2 * int(np.unique(near, return_counts=True)[1].max())
