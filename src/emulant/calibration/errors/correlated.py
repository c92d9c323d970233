"""Lay a `Discrepancy` over the model's cells, or a `Correlated` error over the observations."""

import numpy as np
from scipy import sparse

from emulant.arrays import Array
from emulant.calibration.algebra import multiply, variances
from emulant.calibration.comparison import Comparison
from emulant.calibration.errors.fields import Field, Form
from emulant.calibration.errors.mixing import MixedField
from emulant.calibration.errors.sites import Axis, axes_of, interpolation, knots
from emulant.calibration.terms import Correlated, Discrepancy
from emulant.covariance.base import Covariance
from emulant.data.operators.linear import LinearMap, Sparse
from emulant.errors import unknown
from emulant.priors import LogUniform, Prior, Uniform

SAMPLED_KNOTS, FIXED_KNOTS = 512, 4000
NEGLIGIBLE = 0.03  # The smallest scale, as a share of the error of the observations' mean.
LARGEST = 5.0  # The largest, as a multiple of the runs' spread, the misfit and the errors together.
UNEVEN = 0.3  # The runs' spread is uneven if it varies by this share of its mean.
EVEN_FORMS = [Form("exponential"), Form("exponential", white=0.5), Form("matern52")]
EVEN_FORMS += [Form("matern52", broad=0.25)]  # Else rough errors would hide a smooth bias.
UNEVEN_FORMS = [Form("exponential", uneven=True), Form("matern52", uneven=True)]


def correlated_field(
    kind: str,
    term: Correlated | Discrepancy,
    comparison: Comparison,
    place: Sparse,
    errors: list[Covariance],
) -> Field:
    """Return a term as a Gaussian random field.

    `place` puts the stream's values among those of its group, and `errors` are its other errors.
    """
    on_model = isinstance(term, Discrepancy)
    if on_model:
        linear, sites, spread = model_sites(comparison, term)
    else:
        linear, sites, spread = _observed_sites(comparison, term)
    for axis in set(term.ranges) - {axis.name for axis in sites}:
        raise unknown(f"axis of the {kind} term called", axis, [axis.name for axis in sites])

    sampled_ranges = sum(not isinstance(term.ranges.get(axis.name), float) for axis in sites)
    wholly_fixed = isinstance(term.scale, float) and not sampled_ranges
    axes, box = knots(sites, len(spread), FIXED_KNOTS if wholly_fixed else SAMPLED_KNOTS)
    from_knots = interpolation(sites, axes, box)
    for step in linear.factors:
        from_knots = step @ from_knots
    spread = np.sqrt(np.bincount(box, spread**2) / np.bincount(box))

    mixing_knots = term.knots if isinstance(term, Discrepancy) else None
    forms = [Form(term.kernel or ("gaussian" if mixing_knots else "exponential"))]
    if on_model and term.kernel is None and sampled_ranges and not mixing_knots:
        forms = EVEN_FORMS + UNEVEN_FORMS * bool(spread.std() > UNEVEN * spread.mean())
        forms = [form for form in forms if not (form.white and comparison.samples_noise)]
    # Each combination of ranges is a matrix to project, so they share a budget.
    combinations, most_steps = (40, 10) if len(forms) > 1 else (100, 24)
    steps = int(np.clip(combinations ** (1 / max(sampled_ranges, 1)), 2, most_steps))

    transformed = on_model and comparison.link is not None
    slope = np.ones(len(comparison.values)) if transformed else comparison.slope
    scale, negligible = term.scale, 0.0
    if scale is None:
        scale, negligible = scale_prior(comparison, place, errors, slope)
    field = Field(
        name=f"{comparison.name}_{kind}",
        kind=kind,
        map=place @ sparse.diags_array(slope) @ from_knots,
        axes=axes,
        scale=scale,
        ranges=[term.ranges.get(axis.name) or range_prior(axis) for axis in axes],
        steps=steps,
        forms=forms,
        spread=spread,
        white=place @ slope**2,
        units="" if transformed else comparison.units,
        stated=term.scale is not None,
        negligible=negligible,
    )
    return MixedField.of(field, mixing_knots) if mixing_knots else field


def scale_prior(
    comparison: Comparison, place: Sparse, errors: list[Covariance], slope: Array
) -> tuple[Prior, float]:
    """Return a prior from a scale that changes nothing to one beyond the spread and the misfit.

    It is log-uniform. One or two values cannot rule out a large scale, so its lower end is then
    moved down until only about a tenth of it lies above their errors. With no reported errors there
    is no natural lower end, and the scale is uniform from zero instead, as Gelman (2006) advises.
    The scale that changes nothing is returned too.
    """
    noise = place.T @ variances(errors, place.shape[0])
    misfit = (comparison.values - comparison.centre) ** 2
    large = LARGEST * np.sqrt(np.mean((comparison.variance + misfit + noise) / slope**2))
    small = np.sqrt(np.median(noise / slope**2))
    weights = place @ (slope / noise)
    of_mean = np.sqrt(multiply(errors, weights[None])[0] @ weights) / np.sum(slope**2 / noise)
    negligible = NEGLIGIBLE * min(of_mean, small)
    if not comparison.has_errors:
        return Uniform(0, large), negligible
    stretch = max(small / large, 1e-6) ** (8 / len(noise) ** 1.5)
    return LogUniform(stretch * negligible, large), negligible


def range_prior(axis: Axis) -> Prior:
    """Return a prior that runs from almost no correlation to more than the axis's whole extent."""
    return LogUniform(max(axis.spacing / 4, axis.extent / 400), 4 * axis.extent)


def model_sites(
    comparison: Comparison, term: Correlated | Discrepancy
) -> tuple[LinearMap, list[Axis], Array]:
    """Return the map from the cells that the stream touches, their axes, and the runs' spread."""
    linear, layout = comparison.by_setting(), comparison.output.layout
    touched = linear.touched
    setting, cells = np.divmod(touched, layout.size)
    axes = axes_of(layout, cells, term.ranges)
    if setting.any():
        space = comparison.emulator.space
        columns = [space[name].position(values) for name, values in comparison.controls.items()]
        axes.append(Axis("controls", np.column_stack(columns)[setting]))
    spread = np.linalg.norm(comparison.spread, axis=0)[cells]
    return LinearMap.picking(touched, linear.shape[1]).T.then(linear), axes, spread


def _observed_sites(
    comparison: Comparison, term: Correlated | Discrepancy
) -> tuple[LinearMap, list[Axis], Array]:
    paired, size = comparison.match, len(comparison.values)
    named = {*term.ranges, *comparison.controls}
    named |= {dim for dim in comparison.output.layout.dims if dim not in paired.layout.dims}
    axes = axes_of(paired.layout, paired.kept, named)
    return LinearMap.picking(np.arange(size), size), axes, np.ones(size)
