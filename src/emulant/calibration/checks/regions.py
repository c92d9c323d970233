"""The parts of a stream in which a misfit is looked for, and their names."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.calibration.comparison import Comparison
from emulant.data.geometry import is_numeric, positions

STRIPS = (2, 4, 8, 16)  # A numerical axis is cut into this many strips, and again halfway between.
BOXES = (2, 4)  # A pair of axes is cut into this many along each.
MOST_AXES = 3  # Those with the most distinct values.
MOST_LABELS = 50  # An axis with more labels, such as of stations, names only single values.


@dataclass(frozen=True, eq=False)
class Region:
    """Some of a stream's values, by index."""

    comparison: Comparison
    indices: Array

    @classmethod
    def whole(cls, comparison: Comparison) -> "Region":
        return cls(comparison, np.arange(len(comparison.values)))

    @property
    def name(self) -> str:
        """Such as "time 1990 to 2005, lat 60", or "" for the whole stream."""
        spans = []
        for axis in _axes(self.comparison):
            inside = _values(axis)[self.indices]
            n_inside = len(np.unique(inside))
            if n_inside == 1:
                spans.append(f"{axis.name} {_text(inside[0])}")
            elif is_numeric(axis) and np.ptp(inside) < np.ptp(_values(axis)):
                spans.append(f"{axis.name} {_text(inside.min())} to {_text(inside.max())}")
        return ", ".join(spans)


def partitions(comparison: Comparison) -> list[Array]:
    """Return several ways to cut a stream up, each as the number of every value's region."""
    axes = _axes(comparison)
    whole = np.zeros(len(comparison.values), int)
    found = [whole, *(strips for axis in axes for strips in _strips(axis, STRIPS))]
    for first, second in combinations(axes, 2):
        for rows, columns in product(_strips(first, BOXES), _strips(second, BOXES)):
            found.append(rows * (columns.max() + 1) + columns)
    return found


def _strips(axis: xr.DataArray, counts: tuple[int, ...]) -> Iterator[Array]:
    distinct, rank = np.unique(_values(axis), return_inverse=True)
    if len(distinct) <= (max(counts) if is_numeric(axis) else MOST_LABELS):
        yield rank
    if is_numeric(axis):
        share = (rank + 0.5) / len(distinct)
        for count, shift in product(counts, (0, 0.5)):
            if count < len(distinct):
                yield (count * share + shift).astype(int)


def _axes(comparison: Comparison) -> list[xr.DataArray]:
    """Return the coordinates that tell a stream's values apart."""
    counts = {
        name: len(np.unique(_values(axis)))
        for name, axis in comparison.match.coords.items()
        if not name.endswith(("_lower", "_upper"))
    }
    names = sorted((name for name in counts if counts[name] > 1), key=lambda name: -counts[name])
    return [comparison.match.coords[name] for name in names[:MOST_AXES]]


def _values(axis: xr.DataArray) -> Array:
    return positions(axis) if is_numeric(axis) else axis.to_numpy().astype(str)


def _text(value: float | str) -> str:
    return value if isinstance(value, str) else f"{value:.5g}"
