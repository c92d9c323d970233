"""Kernel mixing: a discrepancy δ(s) = Σ_j k(s - u_j) z_j, with white noise z on J knots u.

Its correlation ΦΦᵀ has rank J, where row s of Φ holds the weights k(s - u_j) scaled to a length of
one. The ranges are those of the mixing kernel k, which is Gaussian unless another is named.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from emulant.arrays import Array
from emulant.calibration.errors.fields import Field
from emulant.calibration.errors.separable import Separable
from emulant.calibration.errors.sites import Axis, knots
from emulant.emulation.kriging.mixing import mixing_basis


@dataclass(frozen=True, eq=False, kw_only=True)
class MixedField(Field):
    """A field whose correlation between its sites is mixed from white noise at the `centres`."""

    centres: list[Axis]

    @classmethod
    def of(cls, field: Field, count: int) -> "MixedField":
        """Return the field with its correlation mixed from at most `count` knots."""
        centres, _ = knots(field.axes, len(field.spread), count)
        same = {each.name: getattr(field, each.name) for each in fields(field)}
        return cls(**same, centres=centres)

    def _product(self, kernel: str, lengths: Sequence[float]) -> Separable:
        """Return ΦΦᵀ. Beyond the observed sites, the variance that it loses is independent."""
        if not self.axes:
            return super()._product(kernel, lengths)
        sites, centres = _in_ranges(self.axes, self.centres, lengths)
        observed = sites[: self.map.shape[1]]  # A projection adds more sites after these.
        least_norm = mixing_basis(observed, centres, kernel, 1.0)[1].min()
        basis, _ = mixing_basis(sites, centres, kernel, 1.0, least_norm)
        correlation: Array = basis @ basis.T
        np.fill_diagonal(correlation, 1)
        return Separable.whole(correlation)


def _in_ranges(sites: list[Axis], centres: list[Axis], lengths: Sequence[float]) -> list[Array]:
    """Return the positions of the sites and of the centres, with each axis in its own range."""
    columns = []
    for at_sites, at_centres, length in zip(sites, centres, lengths, strict=True):
        points = np.vstack([at_sites.points, at_centres.points])
        if at_sites.labels:  # Two different labels are one unit apart.
            points = (points == np.unique(points)) / np.sqrt(2)
        columns.append(points / length)
    return np.split(np.hstack(columns), [len(sites[0].points)])
