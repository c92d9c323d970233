"""A Gaussian random field as an error term: a scale, times one of a list of correlations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from emulant.arrays import Array
from emulant.calibration.algebra import Mapped, independent
from emulant.calibration.errors.separable import Separable
from emulant.calibration.errors.sites import Axis
from emulant.calibration.streams import storable
from emulant.covariance.base import Covariance
from emulant.covariance.simple import Dense
from emulant.data.operators.linear import LinearMap, Sparse
from emulant.gp.kernels import KERNELS
from emulant.priors import Prior, Uniform

BROAD = 0.25  # A broad part's range along each axis, as a share of the longest that is sampled.
PATTERNS = 96  # The statistics that measure the fields of a group with many values.
LEAST_CORRELATION = 1e-20  # Smaller ones breed subnormal numbers, which are slow.


class Form(NamedTuple):
    """A kernel, and its variants.

    A share of the variance may be `white`, or `broad`: correlated over much of every axis, whatever
    the ranges. An `uneven` field follows the runs' spread.
    """

    kernel: str
    white: float = 0.0
    uneven: bool = False
    broad: float = 0.0

    def __str__(self) -> str:
        variants = {"with_noise": self.white, "like_spread": self.uneven, "and_broad": self.broad}
        return "_".join([self.kernel, *(name for name, used in variants.items() if used)])


class Part(NamedTuple):
    """A `correlation` between the knots, and its `weight`. Parts with one `name` have the same."""

    name: object
    weight: float
    correlation: Separable


@dataclass(frozen=True, eq=False)
class Field:
    """The covariance scale² K(shape) over the observations. K has a mean variance of one.

    K = A C Aᵀ, where C is the product of the `axes`' correlations between knots and A is `map`.
    A shape indexes `forms` and then each axis's `ranges`, all flattened in C order. `spread` is
    the runs' standard deviation at the knots, and `white` the variances of an independent error.
    A scale below `negligible` changes nothing. `regional` gives a factor on the scale at any knots.
    """

    name: str
    kind: str
    map: Sparse
    axes: list[Axis]
    scale: float | Prior
    ranges: list[float | Prior]
    steps: int
    forms: list[Form]
    spread: Array
    white: Array
    units: str
    stated: bool
    negligible: float = 0.0
    pattern_count: int = PATTERNS
    regional: Callable[[list[Axis]], Array] | None = None
    _correlations: dict[tuple[int, str, float], Array] = field(default_factory=dict)

    @cached_property
    def priors(self) -> dict[str, Prior]:
        """The prior of each sampled quantity, by its name in the posterior."""
        form = Uniform(0, len(self.forms)) if len(self.forms) > 1 else None
        ranges = {f"range_{a.name}": size for a, size in zip(self.axes, self.ranges, strict=True)}
        sizes = {"scale": self.scale, "form": form, **ranges}
        return {storable(f"{self.name}_{k}"): v for k, v in sizes.items() if isinstance(v, Prior)}

    @cached_property
    def attrs(self) -> dict[str, dict[str, str | float]]:
        """The attributes of each sampled quantity."""
        title = self.name.replace("_", " ")
        meanings = " ".join(map(str, self.forms))
        described: dict[str, dict[str, str | float]] = {
            "scale": {"long_name": f"scale of {title}", "units": self.units}
            | ({"negligible": self.negligible} if self.negligible else {}),
            "form": {"long_name": f"form of {title}", "flag_meanings": meanings},
        }
        for axis in self.axes:
            long_name = f"range of {title} along {axis.name}"
            described[f"range_{axis.name}"] = {"long_name": long_name, "units": axis.units}
        return {storable(f"{self.name}_{key}"): attrs for key, attrs in described.items()}

    @cached_property
    def grids(self) -> list[Array]:
        """The values that the form and each range can take, which are equally probable."""
        middles = (np.arange(self.steps) + 0.5) / self.steps
        ranges = [
            r.quantile(middles) if isinstance(r, Prior) else np.array([r]) for r in self.ranges
        ]
        return [np.arange(len(self.forms)), *ranges]

    @property
    def counts(self) -> list[int]:
        return [len(grid) for grid in self.grids]

    def locate(self, values: Array) -> tuple[Array, Array]:
        """Return the scale and the shape that each row of values of `priors` stands for."""
        columns, size = iter(values.T), len(values)
        scale = next(columns) if isinstance(self.scale, Prior) else np.full(size, self.scale)
        shape = np.zeros(size, int)
        for count, prior in zip(
            self.counts, [Uniform(0, len(self.forms)), *self.ranges], strict=True
        ):
            if count > 1 and isinstance(prior, Prior):
                step = (prior.cdf(next(columns)) * count + 1e-9).astype(int)
                shape = shape * count + np.minimum(step, count - 1)
        return scale, shape

    def at_knots(self, shape: int) -> tuple[Array, float]:
        """Return C, and the share of K's variance that is independent between observations.

        That share includes what the knots are too coarse to hold.
        """
        form, parts, white = self._parts(shape)
        covariance = reduce(np.add, (part.weight * part.correlation.matrix() for part in parts))
        sd = self._sd(form.uneven)
        covariance *= sd
        covariance *= sd[:, None]
        return covariance, white

    def independent_share(self, shape: int) -> float:
        """Return that share alone."""
        return self._parts(shape)[2]

    def _parts(self, shape: int) -> tuple[Form, list[Part], float]:
        """Return a shape's form, the parts that add up to C, and the independent share."""
        choice, *steps = np.unravel_index(shape, self.counts)
        form = self.forms[choice]
        lengths = [grid[step] for grid, step in zip(self.grids[1:], steps, strict=True)]
        own = self._product(form.kernel, lengths)
        parts = [Part((form.kernel, *lengths), 1 - form.broad, own)]
        if form.broad:
            parts.append(Part("broad", form.broad, self._broad))

        gaps = np.array([axis.blur for axis in self.axes]) / lengths
        resolved = float(np.prod(KERNELS[form.kernel].value(gaps**2)))
        white = max(form.white, min(1 - resolved, 0.999))
        factor = (1 - white) * self.white.sum() / self._trace(parts, self._sd(form.uneven))
        return form, [part._replace(weight=factor * part.weight) for part in parts], white

    def _trace(self, parts: list[Part], sd: Array) -> float:
        """Return the trace of A C Aᵀ, from only the pairs of knots that share an observation."""
        gram = self._gram
        entries = sum(part.weight * part.correlation.entries(gram.row, gram.col) for part in parts)
        least = 1e-9 * gram.trace() * sd.max() ** 2
        return float(max(gram.data @ (sd[gram.row] * sd[gram.col] * entries), least))

    def covariance(self, scale: float, shape: int) -> list[Covariance]:
        """Return the covariance at one scale and shape."""
        covariance, white = self.at_knots(shape)
        correlated = Mapped(LinearMap((self.map,)), Dense(scale**2 * covariance))
        return [correlated, independent(scale**2 * white * self.white)]

    def projected(self, matrix: Array) -> Callable[[int], Array]:
        """Return the map from a shape to the covariance of the statistics `matrix @ values`."""
        from_knots = self.map.T @ matrix.T
        independent_part = (matrix * self.white) @ matrix.T

        known: dict[object, Array] = {}  # Several forms have the same part.

        def at(shape: int) -> Array:
            form, parts, white = self._parts(shape)
            total: Array = white * independent_part
            for name, weight, correlation in parts:
                if (key := (name, form.uneven)) not in known:
                    known[key] = correlation.between(self._sd(form.uneven)[:, None] * from_knots)
                total += weight * known[key]
            return total

        return at

    def patterns(self) -> Array:
        """Return patterns over the observations: the broadest, and a spread of the finer ones."""
        return self._patterns

    @cached_property
    def _patterns(self) -> Array:
        lengths = [axis.extent / 4 for axis in self.axes]
        vectors = self._product("exponential", lengths).eigenvectors()
        count = self.pattern_count
        broad = 2 * count // 3
        if len(vectors) > count:
            fine = np.geomspace(broad, len(vectors) - 1, count - broad).astype(int)
            vectors = vectors[:, np.union1d(np.arange(broad), fine)]
        return np.asarray((self.map @ vectors).T)

    def _product(self, kernel: str, lengths: Sequence[float]) -> Separable:
        """Return the correlation between the knots, with these ranges along the axes."""
        if not self.axes:
            return Separable.whole(np.ones((len(self.spread),) * 2))
        factors = [self._along(i, kernel, length) for i, length in enumerate(lengths)]
        if self._places is None:
            return Separable.whole(reduce(np.multiply, factors))
        return Separable(factors, self._places)

    def _along(self, i: int, kernel: str, length: float) -> Array:
        """Return one axis's correlation: between its positions on a lattice, else between knots."""
        key = i, kernel, length
        if key not in self._correlations:
            distances, index = self.axes[i].distances
            table = KERNELS[kernel].value((distances / length) ** 2)
            table[np.abs(table) < LEAST_CORRELATION] = 0
            table = table[index][:, index] if self._places is None else table
            if not self.priors:  # It may be large, and is needed about once.
                return table
            self._correlations[key] = table
        return self._correlations[key]

    @cached_property
    def _places(self) -> Array | None:
        """Each knot's place in the lattice of the axes' positions, if the knots fill it."""
        sizes = [len(axis.distances[0]) for axis in self.axes]
        if math.prod(sizes) != len(self.spread):
            return None
        places = np.ravel_multi_index([axis.distances[1] for axis in self.axes], sizes)
        return np.asarray(places) if len(np.unique(places)) == len(places) else None

    def _sd(self, uneven: bool) -> Array:
        """Return the field's relative standard deviation at each knot."""
        return np.asarray(self.spread**uneven * self._regional)

    @cached_property
    def _broad(self) -> Separable:
        return self._product("matern52", [BROAD * grid[-1] for grid in self.grids[1:]])

    @cached_property
    def _regional(self) -> Array | float:
        return self.regional(self.axes) if self.regional else 1.0

    @cached_property
    def _gram(self) -> Sparse:
        return sparse.coo_array(self.map.T @ self.map)
