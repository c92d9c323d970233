"""The parts of a stream in which a misfit is looked for, and their names."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product

import numpy as np
import xarray as xr
from scipy import sparse

from emulant.arrays import Array
from emulant.calibration.comparison import Comparison
from emulant.calibration.model import Group
from emulant.data.geometry import is_numeric, positions
from emulant.data.operators.linear import Sparse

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
    def of(cls, group: Group, inside: Array) -> "Region":
        """Return the region that a mask of a group's values marks."""
        i = int(np.argmax([inside[rows].any() for rows in group.rows]))
        return cls(group.comparisons[i], np.flatnonzero(inside[group.rows[i]]))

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


@dataclass(frozen=True, eq=False)
class Search:
    """Regions in which to look for a misfit. `members` (regions, n) marks their values."""

    members: Sparse

    @classmethod
    def of_regions(cls, group: Group) -> "Search":
        members = [_members(_partitions(comparison)) for comparison in group.comparisons]
        return cls(sparse.block_diag(members, "csc") if len(members) > 1 else members[0])

    @classmethod
    def of_values(cls, group: Group) -> "Search":
        return cls(_members([np.arange(group.size)]))

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self._counts))

    def sums(self, values: Array) -> Array:
        """Return the sum of values (..., n) over each region."""
        return np.asarray((self.members @ values.T).T)

    def largest(self, values: Array, count: int) -> Array:
        """Return masks (count, n) of the regions where the values' mean is most significant."""
        filled = np.flatnonzero(self._counts)
        scores = abs(self.sums(values))[filled] / np.sqrt(self._counts[filled])
        chosen = filled[np.argsort(-scores)[:count]]
        picks = np.arange(len(self._counts))[:, None] == chosen
        return np.asarray((self.members.T @ picks).T > 0)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return standard normal values (count, n): the sums of a random shift of each region."""
        shifts = rng.standard_normal((len(self._counts), count))
        return np.asarray((self.members.T @ shifts).T / np.sqrt(self.members.sum(axis=0)))

    @cached_property
    def _counts(self) -> Array:
        return self.sums(np.ones(self.members.shape[1]))


def _members(partitions: list[Array]) -> Sparse:
    """Return a row of marks for each region of each partition."""
    starts = np.cumsum([0, *(numbers.max() + 1 for numbers in partitions)])
    regions = (np.column_stack(partitions) + starts[:-1]).ravel()
    columns = np.arange(0, len(regions) + 1, len(partitions))
    return sparse.csc_array((np.ones(len(regions)), regions, columns))


def _partitions(comparison: Comparison) -> list[Array]:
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
