"""Each error term of a stream as a covariance over its values."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from emulant.arrays import Array
from emulant.calibration.algebra import apply, multiply, variances
from emulant.calibration.comparison import Comparison
from emulant.calibration.errors.fields import Field, Form, range_prior
from emulant.calibration.errors.sites import Axis, axes_of, interpolation, knots
from emulant.calibration.terms import Correlated, Discrepancy, Variability
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank
from emulant.data.geometry import find_axis
from emulant.data.missing import as_missing
from emulant.data.operators.linear import LinearMap, Sparse
from emulant.data.units import factor
from emulant.errors import InputError, unknown
from emulant.priors import LogUniform, Prior

SAMPLED_KNOTS, FIXED_KNOTS = 512, 4000
NEGLIGIBLE = 0.03  # The smallest scale, as a share of the error of the observations' mean.
EVEN_FORMS = [Form("exponential"), Form("exponential", white=0.5), Form("matern52")]
UNEVEN_FORMS = [Form("exponential", uneven=True), Form("matern52", uneven=True)]


def correlated_field(
    name: str,
    term: Correlated | Discrepancy,
    item: Comparison,
    place: Sparse,
    errors: list[Covariance],
) -> Field:
    """Lay a term over the observations or over the model's cells.

    `place` puts the stream's values among those of its group. `errors` are its other errors.
    """
    on_model = isinstance(term, Discrepancy)
    linear, axes, spread = _cells(item, term) if on_model else _observations(item, term)
    for axis in set(term.ranges) - {axis.name for axis in axes}:
        raise unknown(f"axis of the {name} term called", axis, [axis.name for axis in axes])
    sampled = sum(not isinstance(term.ranges.get(axis.name), float) for axis in axes)
    free = on_model and term.kernel is None and bool(sampled)
    fixed = isinstance(term.scale, float) and not sampled
    centres, box = knots(axes, len(spread), FIXED_KNOTS if fixed else SAMPLED_KNOTS)
    axes, mixing = centres, interpolation(axes, centres, box)
    for step in linear.factors:
        mixing = step @ mixing
    spread = np.sqrt(np.bincount(box, spread**2) / np.bincount(box))
    forms = [Form(term.kernel or "exponential")]
    if free:
        uneven = spread.std() > 0.3 * spread.mean()
        forms = EVEN_FORMS + UNEVEN_FORMS * bool(uneven)
    transformed = on_model and item.output.transform is not None
    slope = np.ones(len(item.values)) if transformed else item.slope
    shapes = 40 if free else 100
    return Field(
        name=f"{item.name}_{name}",
        map=place @ sparse.diags_array(slope) @ mixing,
        axes=axes,
        scale=term.scale or scale_prior(item, place, errors, slope),
        ranges=[term.ranges.get(axis.name) or range_prior(axis) for axis in axes],
        steps=int(np.clip(shapes ** (1 / max(sampled, 1)), 2, 10 if free else 24)),
        forms=forms,
        spread=spread,
        white=place @ slope**2,
        units="" if transformed else item.units,
    )


def scale_prior(item: Comparison, place: Sparse, errors: list[Covariance], slope: Array) -> Prior:
    """Return a prior from a scale that changes nothing to one beyond the spread and the misfit.

    One or two values cannot rule out a large scale, so the prior then leans on reported errors.
    """
    noise = place.T @ variances(errors, place.shape[0])
    spread = (apply(item.match.map, item.spread) ** 2).sum(0)
    misfit = (item.values - item.match.map @ item.output.model.mean) ** 2
    large = np.sqrt(np.mean((spread + misfit + noise) / slope**2))
    small, weights = np.sqrt(np.median(noise / slope**2)), place @ (slope / noise)
    of_mean = np.sqrt(multiply(errors, weights[None])[0] @ weights) / np.sum(slope**2 / noise)
    stretch = max(small / large / 5, 1e-6) ** (8 / len(noise) ** 1.5) if item.has_errors else 1.0
    return LogUniform(NEGLIGIBLE * stretch * min(of_mean, small), 5 * large)


def internal_variability(term: Variability, item: Comparison) -> LowRank:
    """Return the control runs' covariance at the observations, shrunk towards its diagonal.

    The weight is the estimated variance of the sample correlations over the sum of their squares.
    """
    segments = apply(item.match.map, np.array(list(_segments(term, item))))
    count = len(segments)
    if count < 3 or not np.isfinite(segments).all():
        raise InputError(
            f"The control runs of {item.name!r} give {count} segments, with "
            f"{np.isnan(segments).sum()} observed values missing. Give 3 or more complete ones."
        )
    segments = (segments - segments.mean(0)) / np.sqrt(count - 1)
    variance = (segments**2).sum(0)
    weight = term.shrinkage
    if weight is None:
        unit = segments / np.sqrt(np.where(variance > 0, variance, 1))
        squares = np.sum((unit @ unit.T) ** 2) - np.sum(variance > 0)
        products = np.sum((unit**2).sum(1) ** 2) - np.sum(unit**4)
        doubt = (count * products - squares) / (count - 1)
        weight = float(np.clip(doubt / squares, 0, 1)) if squares > 1e-9 else 1.0
    return LowRank(np.sqrt(1 - weight) * segments, weight * variance)


def _segments(term: Variability, item: Comparison) -> Iterator[Array]:
    """Yield the cells of each piece of the control runs that has the output's shape."""
    layout, control = item.output.layout, term.control
    time = find_axis(layout.field, "time")
    for dim, size in layout.field.sizes.items():
        stated = control.sizes.get(dim, 0)
        if stated < size or (stated > size and dim != time):
            raise InputError(
                f"The control runs have {stated} entries along {dim!r}, and {layout.name!r} has "
                f"{size}. Give them on the output's grid, and at least as long in time."
            )
        if dim != time and dim in control.indexes and dim in layout.field.indexes:
            control = control.reindex({dim: layout.field[dim]})
    scale = factor(control.attrs.get("units"), layout.field.attrs.get("units"), "the control runs")
    length = layout.field.sizes.get(time, 1)
    for start in range(0, control.sizes.get(time, 1) - length + 1, length):
        piece = (
            control.isel({time: slice(start, start + length)}) if time in layout.dims else control
        )
        yield from scale * as_missing(layout.flatten(piece)).reshape(-1, layout.size)


def _observations(
    item: Comparison, term: Correlated | Discrepancy
) -> tuple[LinearMap, list[Axis], Array]:
    paired, size = item.match, len(item.values)
    named = {*term.ranges, *item.controls}
    named |= {dim for dim in item.output.layout.dims if dim not in paired.layout.dims}
    axes = axes_of(paired.layout, paired.kept, named)
    return LinearMap.picking(np.arange(size), size), axes, np.ones(size)


def _cells(item: Comparison, term: Correlated | Discrepancy) -> tuple[LinearMap, list[Axis], Array]:
    """Return the map from the cells that the stream touches, their axes, and the runs' spread."""
    linear, layout = item.by_setting(), item.output.layout
    touched = linear.touched
    setting, cells = np.divmod(touched, layout.size)
    axes = axes_of(layout, cells, term.ranges)
    if setting.any():
        space = item.emulator.space
        columns = [
            v / (space[k].largest - space[k].smallest or 1) for k, v in item.controls.items()
        ]
        axes.append(Axis("controls", np.column_stack(columns)[setting]))
    spread = np.linalg.norm(item.spread, axis=0)[cells]
    return LinearMap.picking(touched, linear.shape[1]).T.then(linear), axes, spread
