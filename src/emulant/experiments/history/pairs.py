"""What is left, seen along each parameter and each pair: optical depth and least implausibility."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.calibration.parameters import Parameters
from emulant.calibration.streams import storable
from emulant.emulation.space import Parameter
from emulant.experiments.history.region import Region
from emulant.experiments.history.wave import Wave, implausibility

BINS = 20
MARGIN = 0.4  # The bins reach this share of the region's width beyond it, on either side.
MOST_PARAMETERS = 12  # Beyond this, only those that narrowed most are shown.
SCATTERED = 16_000  # Points around the region, among which each bin's minimum is taken.
PRIOR_DRAWS = 2**19  # For the bins' probabilities, if the parameters are not independent.
ATTRS = {
    "optical_depth": {"long_name": "share of the other parameters' space left", "units": "1"},
    "minimum_implausibility": {"long_name": "least implausibility found", "units": "1"},
}


@dataclass(frozen=True, eq=False)
class Axis:
    """Bins along one `column` of the points: even on the parameter's scale, or one a level."""

    parameter: Parameter
    column: int
    edges: Array

    @classmethod
    def around(cls, parameter: Parameter, column: int, region: Array, prior: Array) -> Self:
        if parameter.levels:
            return cls(parameter, column, np.arange(len(parameter.levels) + 1.0))
        logarithmic = parameter.log and prior[:, column].min() > 0
        inner, outer = (
            np.log(x[:, column]) if logarithmic else x[:, column] for x in (region, prior)
        )
        margin = MARGIN * np.ptp(inner) or np.inf
        low = np.clip(outer.min(), inner.min() - margin, inner.min())
        high = np.clip(outer.max(), inner.max(), inner.max() + margin)
        edges = np.linspace(low, high, BINS + 1)
        return cls(parameter, column, np.exp(edges) if logarithmic else edges)

    @property
    def name(self) -> str:
        return storable(self.parameter.name)

    @property
    def centres(self) -> xr.Variable:
        values = self.parameter.decode((self.edges[:-1] + self.edges[1:]) / 2)
        levels = {"levels": "\n".join(map(str, values))} if self.parameter.levels else {}
        return xr.Variable(self.name, values, self.parameter.attrs | levels)


def projections(waves: Sequence[Wave], prior: Array, left: Region) -> dict[str, xr.Dataset]:
    """Return both summaries, with a variable for each parameter and each pair of them."""
    from scipy.stats import binned_statistic_dd

    parameters, rng = waves[0].problem.parameters, np.random.default_rng(0)
    shown = left.points if len(left.points) else prior
    axes = [
        Axis.around(parameters.space[name], column, shown, prior)
        for column, name in enumerate(parameters.priors)
    ]
    tried = _scattered(left, axes, rng)
    tried = tried[np.isfinite(parameters.log_prior(tried))]
    scores = np.hstack([implausibility(waves, some) for some in np.array_split(tried, 32)])
    draws = None if parameters.joint.independent else parameters.joint.sample(PRIOR_DRAWS, rng)

    narrowed = np.argsort(shown.std(0) / prior.std(0), kind="stable")[:MOST_PARAMETERS]
    axes = [axes[column] for column in sorted(narrowed)]
    found: dict[str, dict[str, xr.Variable]] = {kind: {} for kind in ATTRS}
    for some in (*combinations(axes, 1), *combinations(axes, 2)):
        columns, edges = [axis.column for axis in some], [axis.edges for axis in some]
        counts = np.histogramdd(left.points[:, columns], edges)[0]
        mass = left.share.value * counts / max(len(left.points), 1)
        with np.errstate(invalid="ignore", divide="ignore"):
            depth = np.minimum(mass / _prior_mass(parameters, some, draws), 1)
        least = binned_statistic_dd(tried[:, columns], scores, "min", edges).statistic
        dims = [axis.name for axis in some]
        for kind, values in zip(ATTRS, (depth, least), strict=True):
            found[kind][f"by_{'_and_'.join(dims)}"] = xr.Variable(dims, values, ATTRS[kind])

    centres = {axis.name: axis.centres for axis in axes}
    order = "\n".join(storable(list(parameters.priors)[column]) for column in narrowed)
    return {kind: xr.Dataset(found[kind], centres, {"most_narrowed": order}) for kind in ATTRS}


def _scattered(left: Region, axes: Sequence[Axis], rng: np.random.Generator) -> Array:
    """Return points in the region, points along lines through it, and points all over the bins."""
    known = np.vstack([left.points[:SCATTERED], left.near[: SCATTERED // 4]])
    first, second = rng.choice(known, (2, SCATTERED))
    along = first + rng.exponential(size=(SCATTERED, 1)) * (first - second)
    places = rng.random((len(axes), SCATTERED // 4))
    anywhere = [
        np.interp(place, np.linspace(0, 1, len(axis.edges)), axis.edges)
        for axis, place in zip(axes, places, strict=True)
    ]
    return np.vstack([known, along, np.column_stack(anywhere)])


def _prior_mass(parameters: Parameters, axes: Sequence[Axis], draws: Array | None) -> Array:
    """Return the prior probability of each bin: from `draws`, or else from each own prior."""
    if draws is not None:
        columns, edges = [axis.column for axis in axes], [axis.edges for axis in axes]
        odds = np.exp(parameters.log_odds(draws))
        return np.asarray(np.histogramdd(draws[:, columns], edges, weights=odds)[0] / len(draws))
    mass = np.ones(())
    for axis in axes:
        name = axis.parameter.name
        own = np.diff(parameters.priors[name].cdf(axis.edges)) * parameters.odds.get(name, 1)
        mass = np.multiply.outer(mass, own)
    return mass
