"""Fitting the covariance of a kriged field by restricted maximum likelihood."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import optimize, spatial

from emulant.arrays import Array
from emulant.emulation.kriging.exact import SMALLEST_RATIO, Exact
from emulant.emulation.kriging.mixing import Mixing, Sums
from emulant.emulation.kriging.surface import Surface

LARGEST_RATIO, SMALLEST_MIXED_RATIO = 1e3, 1e-6
SEARCH_POINTS, POINTS_PER_KNOT = 600, 4
_LEAST_NOISE = 1e-6  # No point's noise is taken for less than this share of the mean noise.
_STRETCH_KERNEL, _MOST_STRETCH = "matern52", 1e3
_ANISOTROPY_GAIN = 2  # Stretching must raise the log likelihood by this much for each axis.


@dataclass(frozen=True, eq=False)
class Sample:
    """`points` (n, d), the `columns` [X y] at them, and the variance of each one's own `errors`."""

    points: Array
    columns: Array
    errors: Array

    def subset(self, size: int) -> "Sample":
        """Return some of the points. The order of the data does not change which."""
        shuffle = np.random.default_rng(0).permutation(len(self.points))
        rows = np.lexsort(self.points.T)[shuffle[:size]]
        if np.linalg.matrix_rank(self.columns[rows, :-1]) < self.columns.shape[1] - 1:
            return self
        return Sample(self.points[rows], self.columns[rows], self.errors[rows])

    @property
    def extent(self) -> float:
        return float(np.linalg.norm(np.ptp(self.points, axis=0)))


@dataclass(frozen=True)
class Stated:
    """The numbers of the covariance that are known. None is to be estimated."""

    range: float | None
    variance: float | None
    nugget: float | None


def fit_surface(
    sample: Sample, knots: Array | None, kernels: Sequence[str], stated: Stated
) -> Surface:
    """Estimate whichever of the kernel, the range, the variance and the nugget are left open.

    A subset of the points chooses the kernel, and all of them then refine its numbers. With knots,
    the range and a nugget beside stated errors stay as the subset found them, since each new
    value costs a pass over the points.
    """
    fixed = _fixed(sample, stated)
    if len(kernels) == 1 and not np.isnan(fixed).any():
        return _surfaces(sample, knots, kernels[0], stated)(*fixed)
    exact, sites = knots is None, sample.points if knots is None else knots
    bounds, starts = _search_space(sample, typical_spacing(sites), exact)
    subset = sample.subset(SEARCH_POINTS if exact else POINTS_PER_KNOT * len(sites))
    trials = [
        _maximise(_surfaces(subset, knots, kernel, stated), fixed, starts, bounds)
        for kernel in kernels
    ]
    best, numbers = max(trials, key=lambda trial: trial[0].log_likelihood)
    fixed[::2] = fixed[::2] if exact else numbers[::2]
    return _maximise(_surfaces(sample, knots, best.kernel, stated), fixed, [numbers], bounds)[0]


def fit_stretch(sample: Sample, axes: Sequence[int]) -> Array:
    """Return the factors by which to multiply the coordinates `axes`, to make the field isotropic.

    This is geometric anisotropy along those axes. The factors are 1 unless others are clearly more
    likely.
    """
    subset, stated = sample.subset(SEARCH_POINTS), Stated(None, None, None)
    spans = np.ptp(subset.points, axis=0)
    alike = (np.linalg.norm(np.delete(spans, axes)) or spans[axes[0]]) / spans[axes]

    def stretched(factors: Array) -> Sample:
        points = subset.points.copy()
        points[:, axes] *= factors
        return replace(subset, points=points)

    def at(range: float, ratio: float, nugget: float, *factors: float) -> Surface:
        surfaces = _surfaces(stretched(np.array(factors)), None, _STRETCH_KERNEL, stated)
        return surfaces(range, ratio, nugget)

    even = stretched(alike)  # Here every axis is as long as the others.
    bounds, starts = _search_space(even, typical_spacing(even.points), exact=True)
    bounds = np.vstack([bounds, np.outer(alike, [1 / _MOST_STRETCH, _MOST_STRETCH])])
    starts = [(*start, *(alike * factor)) for start in starts for factor in (0.1, 1, 10)]
    fixed = np.r_[_fixed(subset, stated), np.full(len(axes), np.nan)]
    best, numbers = _maximise(at, fixed, starts, bounds)
    isotropic = fit_surface(subset, None, [_STRETCH_KERNEL], stated)
    gain = best.log_likelihood - isotropic.log_likelihood
    return numbers[3:] if gain > _ANISOTROPY_GAIN * len(axes) else np.ones(len(axes))


def typical_spacing(points: Array) -> float:
    """Return the median distance to the nearest other site. Half of it is the shortest range."""
    sites = np.unique(points, axis=0)
    return float(np.median(spatial.KDTree(sites).query(sites, 2)[0][:, 1]))


def _fixed(sample: Sample, stated: Stated) -> Array:
    """Return the range, the ratio of noise to variance, and the nugget beside stated errors.

    NaN marks those to search for. A number that follows from the others is set to 1 and not used.
    """
    if sample.errors.any():
        nugget = np.nan if stated.nugget is None else stated.nugget
        return np.array([stated.range or np.nan, 1 if stated.variance else np.nan, nugget])
    known = stated.nugget == 0 or (stated.nugget and stated.variance)
    ratio = max((stated.nugget or 0) / (stated.variance or 1), SMALLEST_RATIO) if known else np.nan
    return np.array([stated.range or np.nan, ratio, 1])


def _search_space(
    sample: Sample, spacing: float, exact: bool
) -> tuple[Array, list[tuple[float, ...]]]:
    """Return the bounds of the three numbers, and the points that a search may start from."""
    spread = float(sample.columns[:, -1].var()) or 1.0
    ratios = SMALLEST_RATIO if exact else SMALLEST_MIXED_RATIO, LARGEST_RATIO
    bounds = np.array([[spacing / 2, 10 * sample.extent], ratios, [1e-8 * spread, 2 * spread]])
    ranges = np.geomspace(spacing, sample.extent, 5)[:-1]
    return bounds, [(r, share, share * spread) for r in ranges for share in (1e-3, 0.3)]


def _surfaces(
    sample: Sample, knots: Array | None, kernel: str, stated: Stated
) -> Callable[[float, float, float], Surface]:
    """Return the surface as a function of the three numbers that `_fixed` lists."""
    points, columns, measured = sample.points, sample.columns, float(sample.errors.mean())
    estimated = [stated.range, stated.variance, stated.nugget].count(None)

    def relative_noise(nugget: float) -> Array:
        if not measured:
            return np.ones(len(points))
        return np.maximum((sample.errors + nugget) / (measured + nugget), _LEAST_NOISE)

    @lru_cache(2)
    def sums(range: float, nugget: float) -> Sums:
        assert knots is not None
        return Sums(points, columns, relative_noise(nugget), knots, kernel, range)

    def at(range: float, ratio: float, nugget: float) -> Surface:
        noise = measured + nugget if measured else stated.nugget
        if measured and stated.variance:
            ratio = (measured + nugget) / stated.variance
        if knots is None:
            solver: Exact | Mixing = Exact(
                points, columns, relative_noise(nugget), kernel, range, ratio
            )
        else:
            solver = Mixing(sums(range, nugget), ratio)
        share = measured / (measured + nugget) if measured else 0.0
        return Surface(solver, len(points), kernel, range, stated.variance, noise, share, estimated)

    return at


def _maximise(
    at: Callable[..., Surface],
    fixed: Array,
    starts: Sequence[Sequence[float] | Array],
    bounds: Array,
) -> tuple[Surface, Array]:
    """Maximise over the logarithms of the numbers that are not `fixed`. Return those found too."""
    free = np.isnan(fixed)

    def numbers(logs: Array) -> Array:
        every = fixed.copy()
        every[free] = np.exp(logs)
        return every

    def loss(logs: Array) -> float:
        return -at(*numbers(logs).tolist()).log_likelihood

    logs = min(np.log(np.array(starts)[:, free]), key=loss) if free.any() else fixed[free]
    if free.any():
        options = {"initial_tr_radius": 0.7, "final_tr_radius": 0.02}
        limits = np.log(bounds)[free]
        logs = optimize.minimize(loss, logs, method="COBYQA", bounds=limits, options=options).x
    return at(*numbers(logs).tolist()), numbers(logs)
