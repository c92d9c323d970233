"""Misplaced detail: the model's fine structure may be wrong by as much as its own size.

A correlated discrepancy absorbs a map's broad pattern, which leaves the fine detail to decide the
parameters. Where the world's detail is not the model's, the best fit is then to have no detail at
all, and the whole field shrinks. The same holds in time: a model's weather is not the world's.

Each run is cut into bands, by smoothing it over growing widths. This term's covariance is the sum
of the bands' uncentred second moments (1/n) Σ_r h_r h_rᵀ, up to a width that is sampled, and may be
none. With one band, wrong fine detail would take right medium detail with it, and bias the fit.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import apply
from emulant.calibration.comparison import Comparison
from emulant.calibration.errors.correlated import SAMPLED_KNOTS
from emulant.calibration.errors.sites import Axis, axes_of, interpolation, knots
from emulant.calibration.streams import storable
from emulant.calibration.terms import Discrepancy
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank
from emulant.data.operators.linear import LinearMap, Sparse
from emulant.priors import Gamma, Prior

WIDTHS = ("none", "fine", "medium", "coarse")
# Rounded down, this gives the widths the probabilities 0.50, 0.27, 0.15 and 0.08.
PRIOR = Gamma(1, 0.6).truncated(0, len(WIDTHS))
FINEST = 1.5  # The finest width along an axis, in its spacings.
COARSEST = 1 / 6  # The coarsest, as a share of its extent.
FEWEST_VALUES = 12  # Fewer cannot tell detail from a broad pattern.


@dataclass(frozen=True, eq=False)
class Detail:
    """The detail below each of `WIDTHS`, as a factor of its covariance.

    `cell_patterns` maps a width's index to that factor over the output's cells, and `factors` has
    each at the values.
    """

    stream: str
    factors: list[Array]
    cell_patterns: Callable[[int], Array]
    kind: ClassVar[str] = "detail"
    stated: ClassVar[bool] = True

    @property
    def name(self) -> str:
        return f"{self.stream}_{self.kind}"

    @property
    def priors(self) -> dict[str, Prior]:
        return {storable(f"{self.name}_form"): PRIOR}

    @property
    def attrs(self) -> dict[str, dict[str, str]]:
        long_name = f"width below which the detail of {self.stream} is misplaced"
        return {
            key: {"long_name": long_name, "flag_meanings": " ".join(WIDTHS)} for key in self.priors
        }

    @property
    def white(self) -> Array:
        return np.zeros(self.factors[0].shape[1])

    def locate(self, values: Array) -> tuple[Array, Array]:
        return np.ones(len(values)), np.minimum(values[:, 0].astype(int), len(WIDTHS) - 1)

    def covariance(self, scale: float, shape: int) -> list[Covariance]:
        return [LowRank(scale * self.factors[shape])]

    def projected(self, matrix: Array) -> Callable[[int], Array]:
        def at(shape: int) -> Array:
            seen = self.factors[shape] @ matrix.T
            return np.asarray(seen.T @ seen)

        return at

    def patterns(self) -> Array:
        """Return the mean's detail. The loadings and a discrepancy's patterns span the rest."""
        rows_per_band = len(self.factors[1])  # The first row of each is the mean's.
        return self.factors[-1][::rows_per_band]


def misplaced_detail(comparison: Comparison, term: Discrepancy, place: Sparse) -> list[Detail]:
    """Return the term for a stream, or nothing if no axis is fine enough to have detail."""
    linear, layout = comparison.match.map, comparison.output.layout
    cells = linear.touched
    sites = axes_of(layout, cells, term.ranges)
    axes, box = knots(sites, len(cells), SAMPLED_KNOTS)
    if len(comparison.values) < FEWEST_VALUES or not any(map(_has_detail, axes)):
        return []
    from_knots, counts = interpolation(sites, axes, box), np.bincount(box)
    moments = comparison.cells[:, cells]  # The runs' mean, then a factor of their covariance.
    sums = np.array([np.bincount(box, row) for row in moments])

    def smoothed(width: int) -> Array:
        """Return the moments smoothed over one of `WIDTHS`, with shape (cells, moments)."""
        if not width:
            return np.asarray(moments.T)
        kernel = _smoother(axes, (width - 1) / (len(WIDTHS) - 2))
        return np.asarray(from_knots @ (kernel @ sums.T / (kernel @ counts)[:, None]))

    def cell_patterns(shape: int) -> Array:
        levels = [smoothed(width) for width in range(shape + 1)]
        patterns = np.zeros((layout.size, shape, len(moments)))  # Operators read a cell at a time.
        for band, (finer, coarser) in enumerate(pairwise(levels)):
            patterns[cells, band] = finer - coarser
        return patterns.reshape(layout.size, -1).T

    bands = apply(linear.then(LinearMap((place,))), cell_patterns(len(WIDTHS) - 1))
    factors = [bands[: shape * len(moments)] for shape in range(len(WIDTHS))]
    return [Detail(comparison.name, factors, cell_patterns)]


def _has_detail(axis: Axis) -> bool:
    return not axis.labels and FINEST * axis.spacing < COARSEST * axis.extent


def _smoother(axes: list[Axis], level: float) -> Array:
    """Return Gaussian weights between the knots, from the finest at 0 to the coarsest at 1."""
    kernel = np.ones((len(axes[0].points),) * 2)
    for axis in axes:
        distances, index = axis.distances
        width = (FINEST * axis.spacing) ** (1 - level) * (COARSEST * axis.extent) ** level
        along = np.exp(-0.5 * (distances / width) ** 2) if _has_detail(axis) else distances == 0
        kernel *= along[index][:, index]
    return kernel
