"""Where the runs are, for designs that do not fill their box: after a constraint, or a wave.

The runs are viewed in several projections. In each, a point is far if its nearest run is well
beyond the distance at which the runs find each other. A projection counts only if the far part of
the box is so large that a box-filling design would have put many runs there. So the support of
such a design is its whole box, corners included.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from emulant.arrays import Array, evenly
from emulant.gp.grids import gridded

REACH = 1.5  # Times the second-largest distance from a run to its nearest neighbour.
MISSING_RUNS = 6  # Chance leaves a given region with so many expected runs empty once in 400.
LEAST_SHARE = 0.03  # Of the box. Smaller holes cannot be told from the probes' own scatter.
PROBES, MAX_RUNS, MAX_PAIRS = 512, 2000, 15


class _View(NamedTuple):
    projection: Array
    runs: KDTree
    radius: float

    def far(self, points: Array) -> Array:
        found = self.runs.query(points @ self.projection, distance_upper_bound=self.radius)
        return np.asarray(np.isinf(found[0]))


@dataclass(frozen=True, eq=False)
class Support:
    """The `views` in which the runs leave a void, and the `levels` of each gridded column."""

    views: tuple[_View, ...]
    levels: dict[int, Array]

    @classmethod
    def of(cls, unit: Array) -> "Support":
        """Find the support of runs (runs, d) in the unit box."""
        unit = evenly(np.unique(unit, axis=0), MAX_RUNS)
        levels = dict(gridded(unit))
        unrelated = _unrelated(unit, levels)
        if len(unrelated) <= MISSING_RUNS or not unit.size:
            return cls((), levels)
        rng = np.random.default_rng(0)
        probes = rng.random((PROBES, unit.shape[1]))
        for column, values in levels.items():
            probes[:, column] = rng.choice(values, PROBES)
        views = (_view(each, unit, unrelated) for each in _projections(unit, probes))

        def has_void(view: _View) -> bool:
            # Each input in a projection is one more way of finding an empty region by chance.
            missing = MISSING_RUNS + view.projection.any(1).sum()
            return bool(view.far(probes).mean() > max(missing / len(unrelated), LEAST_SHARE))

        return cls(tuple(filter(has_void, views)), levels)

    def excludes(self, unit: Array) -> Array:
        """Mark the points (n, d) that lie in a void. Between two levels there is none."""
        unit = unit.copy()
        for column, values in self.levels.items():
            unit[:, column] = values[np.abs(unit[:, column, None] - values).argmin(1)]
        return np.asarray(sum((view.far(unit) for view in self.views), np.zeros(len(unit))) > 0)


def _unrelated(unit: Array, levels: dict[int, Array]) -> Array:
    """Return runs that share no value of a continuous input, as those of a Saltelli design do."""
    for column in set(range(unit.shape[1])) - set(levels):
        unit = unit[np.unique(unit[:, column], return_index=True)[1]]
    return unit


def _projections(unit: Array, probes: Array) -> Iterator[Array]:
    """Yield each input, the most dependent pairs, all inputs, and directions of constraints."""
    axes, centred = np.eye(unit.shape[1]), unit - unit.mean(0)
    yield from axes[:, :, None]
    for pair in _dependent_pairs(centred):
        yield axes[:, pair]
    if len(axes) > 2:
        yield axes
    if len(axes) > 1:
        yield np.linalg.eigh(centred.T @ centred)[1][:, :1]  # Across a band.
        # Fisher's discriminant between the runs and the box lies across a linear constraint.
        scatter = np.cov(unit.T) + np.cov(probes.T)
        yield np.linalg.solve(scatter, 0.5 - unit.mean(0) + 1e-12)[:, None]


def _dependent_pairs(centred: Array) -> Array:
    """Return the pairs of inputs whose values or squares are the most correlated."""
    powers = np.array([centred, centred**2 - centred.var(0)])
    powers /= np.linalg.norm(powers, axis=1, keepdims=True) + 1e-12
    dependence = sum((left.T @ right) ** 2 for left in powers for right in powers)
    pairs = np.transpose(np.triu_indices(centred.shape[1], 1))
    return np.asarray(pairs[np.argsort(-np.asarray(dependence)[tuple(pairs.T)])[:MAX_PAIRS]])


def _view(projection: Array, unit: Array, unrelated: Array) -> _View:
    """Whiten a projection, so that distances across a thin band count for more than along it."""
    variances, directions = np.linalg.eigh(np.atleast_2d(np.cov((unit @ projection).T)))
    floor = 1e-6 * np.sum(projection**2)  # Runs on a line get a width of a thousandth of the box.
    projection = projection @ directions / np.sqrt(variances.clip(0) + floor)
    points = np.unique((unrelated @ projection).round(9), axis=0)
    # Along a line the gaps vary most, so there it is the distance to the third neighbour.
    neighbours = min(3 if projection.shape[1] == 1 else 1, len(points) - 1)
    spacing = np.sort(KDTree(points).query(points, [1 + neighbours])[0][:, 0])[-2:][0] or 1.0
    return _View(projection, KDTree(unit @ projection), REACH * float(spacing))
