"""Let the discrepancy's scale differ between regions, with shrinkage, where the residuals show it.

One scale for all would give the regions that the model fits well the error of the one that it
fits worst, and that one too little. The log of each region's factor on the scale is normal about
zero, with a variance that is estimated too (empirical Bayes). The factors are found by Fisher
scoring, at the other hyperparameters' best values and with the surrogate's weights integrated out.
They are kept only if their Laplace evidence beats that of one scale. Noise that nobody stated
cannot be told from a rough discrepancy, so it takes the same factors.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from emulant.arrays import Array
from emulant.calibration.algebra import variances
from emulant.calibration.errors.base import ErrorTerm, locate
from emulant.calibration.errors.fields import Field
from emulant.calibration.errors.noise import Noise
from emulant.calibration.errors.sites import Axis, knots
from emulant.calibration.model import Group, State
from emulant.calibration.parameters import Parameters
from emulant.calibration.solvers.nodes import Forecast, quadrature_rule, signal
from emulant.calibration.solvers.projected import Projected
from emulant.calibration.solvers.statistics import Statistics
from emulant.data.operators.linear import normalised

REGIONS = 12  # The most.
FEWEST_VALUES = 4  # For each region, on average.
EVIDENT = 2.0  # The log Bayes factor that regional scales need.
BROAD = 24  # The patterns that are taken out of the residuals first.
UNEVEN = 4.0  # The ratio of two regions' mean squared residuals, below which they are not tried.
BORDER = 0.4  # The width over which one region blends into the next, in their spacings.
STEPS = 12


@dataclass(frozen=True, eq=False)
class Regions:
    """The `centres` of some regions along each axis but time, and their `factors` on the scale."""

    centres: list[Axis]
    factors: Array

    def __call__(self, axes: list[Axis]) -> Array:
        """Return the factor at each of some knots."""
        return np.asarray(self.shares(axes) @ self.factors)

    def shares(self, axes: list[Axis]) -> Array:
        """Return how much each knot belongs to each region, with shape (knots, regions)."""
        points, squares = {axis.name: axis.points for axis in axes}, np.zeros(1)
        for centre in self.centres:
            width = 1e-3 if centre.labels else BORDER * centre.spacing or 1.0
            gaps = (points[centre.name][:, None] - centre.points) / width
            squares = squares + np.vecdot(gaps, gaps)
        return np.asarray(softmax(-0.5 * squares, axis=1))


def regional(
    group: Group, statistics: Statistics, parameters: Parameters
) -> tuple[Group, Statistics]:
    """Return a group and its statistics, with regional scales for the discrepancies that need them.

    The result records `regional_scales`: the largest factor over the smallest.
    """
    for comparison in group.comparisons:
        for i, term in enumerate(group.terms):
            wanted = getattr(comparison.stream.discrepancy, "regional", False)
            if not (
                wanted and isinstance(term, Field) and term.name == f"{comparison.name}_discrepancy"
            ):
                continue
            regions = _regions(term, len(comparison.values))
            if regions is None or not _looks_uneven(group, term, regions):
                continue
            if (factors := _factors(group, statistics, i, regions, parameters)) is not None:
                terms = _scaled(group, i, replace(regions, factors=factors))
                group = replace(group, terms=terms)
                group = group.recording(
                    comparison.name, regional_scales=factors.max() / factors.min()
                )
                statistics = replace(statistics, terms=terms, _covariances={})
    return group, statistics


def _regions(field: Field, values: int) -> Regions | None:
    axes = [axis for axis in field.axes if not axis.temporal and axis.name != "controls"]
    most = min(REGIONS, values // FEWEST_VALUES)
    if not axes or most < 2:
        return None
    points = np.hstack([axis.points for axis in axes])
    first = np.unique(points, axis=0, return_index=True)[1]
    centres = knots([replace(a, points=a.points[first]) for a in axes], len(first), most)[0]
    count = len(centres[0].points)
    return Regions(centres, np.ones(count)) if count > 1 else None


def _at_values(field: Field, regions: Regions) -> Array:
    """Return how much each value belongs to each region."""
    return np.asarray(normalised(abs(field.map)) @ regions.shares(field.axes))


def _looks_uneven(group: Group, field: Field, regions: Regions) -> bool:
    """Return whether the residuals are larger than the fixed errors, and uneven.

    They are those of a least-squares fit by the loadings and the field's broadest patterns, which
    differ between regions by chance. This spares most streams the search for factors.
    """
    own, shares = field.white > 0, _at_values(field, regions)
    fixed, residual = variances(group.parts(), group.size)[own], (group.values - group.mean)[own]
    patterns = np.vstack([group.loadings, field.patterns()[: min(BROAD, own.sum() // 8)]])[:, own]
    sd = np.sqrt(fixed + np.mean(residual**2) / 100)
    fitted = np.linalg.lstsq((patterns / sd).T, residual / sd)[0] @ patterns
    means = shares[own] / (shares[own].sum(0) + 1e-9)
    squares = (residual - fitted) ** 2 @ means
    return bool((squares > 1.5 * fixed @ means).any() and squares.max() > UNEVEN * squares.min())


def _followers(group: Group, term: int) -> list[int]:
    """Return the index of any noise, in a field's stream, that takes the field's factors."""
    name = group.terms[term].name.removesuffix("discrepancy") + Noise.kind
    unstated = [i for i, each in enumerate(group.terms) if each.name == name and not each.stated]
    return [] if group.response else unstated


def _scaled(group: Group, term: int, regions: Regions) -> list[ErrorTerm]:
    """Return the group's terms with these factors. Each scale is still a root mean square."""
    terms, field = list(group.terms), group.terms[term]
    assert isinstance(field, Field)
    terms[term] = replace(field, regional=regions)
    squares = (_at_values(field, regions) @ regions.factors) ** 2
    for i in (term, *_followers(group, term)):
        scaled = terms[i]
        assert isinstance(scaled, Field | Noise)
        white = scaled.white * squares / np.average(squares, weights=scaled.white)
        terms[i] = replace(scaled, white=white)
    return terms


def _factors(
    group: Group, statistics: Statistics, term: int, regions: Regions, parameters: Parameters
) -> Array | None:
    """Return each region's factor on the scale, or None if one scale does as well."""
    field = group.terms[term]
    assert isinstance(field, Field)
    others, residual, best = _at_best(group, statistics, parameters)
    scale, shape = best[term]
    at_knots, white = field.at_knots(shape)
    independent = scale**2 * white * field.white
    for i in _followers(group, term):
        independent += variances(group.terms[i].covariance(*best[i]), group.size)
    for i in (term, *_followers(group, term)):
        others -= best[i][0] ** 2 * statistics.covariance(i, best[i][1])
    shares, matrix = regions.shares(field.axes), statistics.matrix
    seen = scale * (field.map.T @ matrix.T)
    parts = [(matrix * independent * own) @ matrix.T for own in _at_values(field, regions).T]

    def scored(logs: Array) -> tuple[float, Array, Array]:
        """Return the log likelihood of log factors, its gradient and its Fisher information."""
        factors = np.exp(logs)
        spread = at_knots @ (seen * (shares @ factors)[:, None])
        halves = np.array([(seen * own[:, None]).T @ spread for own in (shares * factors).T])
        halves += np.array(parts) * factors[:, None, None] ** 2
        covariance, slopes = others + halves.sum(0), halves + halves.mT
        inverse = np.linalg.inv(covariance)
        solved, turned = inverse @ residual, inverse @ slopes
        value = -0.5 * (solved @ residual + np.linalg.slogdet(covariance)[1])
        gradient = 0.5 * (slopes @ solved @ solved - np.einsum("rii->r", turned))
        return value, gradient, 0.5 * np.tensordot(turned, turned.mT, ((1, 2), (1, 2)))

    count = len(regions.factors)
    logs, prior_variance = np.zeros(count), 1.0
    contrasts = np.eye(count) - 1 / count  # The factors' common level is the scale's to set.
    start, gradient, information = scored(logs)
    for _ in range(STEPS):
        prior = contrasts / prior_variance + 1 / count
        posterior = np.linalg.inv(information + prior)
        step = posterior @ (gradient - prior @ logs)
        logs += step / max(1, np.abs(step).max())
        prior_variance = (logs @ contrasts @ logs + np.sum(posterior * contrasts)) / (count - 1)
        value, gradient, information = scored(logs)
        if np.abs(step).max() < 0.05:
            break
    occam = np.linalg.slogdet(np.eye(count) + prior_variance * contrasts @ information)[1]
    evidence = value - start - 0.5 * (logs @ contrasts @ logs / prior_variance + occam)
    # Each is the root of its posterior mean square, so that a doubtful one errs on the large side.
    factors = np.exp(logs + np.diag(contrasts @ posterior @ contrasts))
    return factors if evidence > EVIDENT else None


def _at_best(
    group: Group, statistics: Statistics, parameters: Parameters
) -> tuple[Array, Array, list[tuple[float, int]]]:
    """Return the statistics' covariance and residual, and each term's best scale and shape."""
    values, solver = parameters.values(parameters.joint.sample(128, 0)), Projected(statistics)
    state = State(*group.evaluate(values), values[:, :0]).usable()
    weights = group.in_regime(state, getattr(group.sources[0], "closest", 0)).weights
    forecast = Forecast(weights, weights, group.typical)  # No fit is known yet.
    rule = quadrature_rule(statistics, forecast, count=64, effective_count=8)
    best = rule.nodes.values[[rule.evidence.argmax()]]
    residual, covariance, _ = solver.normal(weights.mean(0)[None], group.typical[None], best)
    spread = signal(statistics, weights)
    covariance[0, : statistics.moved, : statistics.moved] += spread.T @ spread
    located = [(float(scales[0]), int(shapes[0])) for scales, shapes in locate(group.terms, best)]
    return covariance[0], residual[0], located
