"""From runs and their labels to the separable block model, and its table of estimates."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from emulant.arrays import Array
from emulant.covariance.kronecker import Kronecker, Lattice
from emulant.covariance.simple import LowRank
from emulant.data.geometry import axis_kind, is_numeric, positions, unwrapped
from emulant.data.layout import Layout
from emulant.emulation.blocks import Block, BlockModel
from emulant.emulation.separable.estimation import Estimates, Given, estimate
from emulant.emulation.separable.regression import Regression
from emulant.emulation.space import Space
from emulant.errors import InputError, unknown
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.process import GaussianProcess


def fit_separable(
    space: Space,
    inputs: Array,
    values: Array,
    layout: Layout,
    *,
    regression: Sequence[str] | None = None,
    cell_variance: bool = False,
    coefficients: Sequence[float] | None = None,
    decay: Mapping[str, float] | None = None,
    nugget: float | None = None,
    variance: float | None = None,
) -> tuple[BlockModel, tuple[Array, Array], dict[str, Any]]:
    """Fit Y ~ N(Xβ, (σ² C_Θ + τ² I) ⊗ C_1 ⊗ C_2 ...) by maximum likelihood.

    C_Θ = exp(-Σ η_k (θ_k - θ_k')²) over the runs, and C_a = exp(-η_a |s - s'|) along axis a. Cells
    that never vary are predicted exactly.

    Parameters
    ----------
    space, inputs, values, layout
        The parameters, their values (runs, p), the output (runs, cells) and its labels.
    regression : list of str
        The terms of X, such as "1", "lat^2*time" or a parameter's name. The default is
        [1, lat, lat², time, lat time, lat² time], as far as the output has those axes.
    cell_variance : bool
        Give each cell a variance of its own. σ² is then their mean.
    coefficients, decay, nugget, variance
        β, any η by the name of its parameter or axis, τ²/σ² and σ², to be used and not estimated.

    Returns
    -------
    The model, its leave-one-out weights and variances, and the estimates as text and numbers.
    """
    varies, constants = layout.valid & (values != values[0]).any(0), values[0] * layout.valid
    remainder, runs = LowRank(np.empty((0, layout.size))), len(values)
    choices: dict[str, Any] = {"method": "separable"}
    if not varies.any():
        model = BlockModel(space, constants, remainder.factor, np.eye(0), (), remainder)
        return model, (np.empty((runs, 0)), np.empty((runs, 0))), choices

    axes = {dim: _positions(layout, dim) for dim in layout.dims}
    lattice, cells = _lattice(list(axes.values()), varies.reshape(layout.shape))
    linked = [not np.isnan(s).any() and len(s) > 1 for s in lattice.positions]
    terms = Regression.of(regression, space, inputs, layout, varies)
    names, widths = _columns(space)
    axis_names = [dim for dim, link in zip(axes, linked, strict=True) if link]
    rates = _given_rates(decay or {}, names + axis_names)
    axis_ranges = np.zeros(len(axes))
    axis_ranges[linked] = 1 / rates[len(names) :]
    given = Given(
        (2 * rates[: len(names)]) ** -0.5 / widths,
        _positive("nugget", nugget),
        axis_ranges,
        _given_coefficients(coefficients, terms),
        cell_variance,
    )
    scale, unit = _positive("variance", variance), space.scale(inputs)
    try:
        found = estimate(
            unit, values.T[cells], lattice, replace(terms, cells=terms.cells[cells]), given
        )
    except np.linalg.LinAlgError:
        raise InputError(
            f"With nugget={nugget} the runs' covariance is singular. Raise it."
        ) from None
    scale = found.variance if np.isnan(scale) else scale

    sd = np.zeros(layout.size)
    sd[cells] = found.sd * varies[cells]
    grid = tuple(np.arange(len(s)) * 1.0 if np.isnan(s).any() else s for s in axes.values())
    covariance = Kronecker(grid, tuple(map(float, found.axis_ranges)), sd)
    fields, sloped = (terms.cells * found.coefficients).T, terms.parameter >= 0
    scores, loadings = _factor(values * varies - terms.runs @ fields)
    blocks = [Block(GaussianProcess(found.hyper, unit, scores, scale), covariance)]
    precision = (found.by_run**2).sum(0)[:, None]  # Its diagonal gives leave-one-out.
    weights = scores - found.by_run.T @ (found.by_run @ scores) / precision
    variances = scale / precision
    if sloped.any():
        blocks.append(Block(_parameters(space, terms.parameter[sloped])))
        weights, variances = np.c_[weights, terms.runs[:, sloped]], np.c_[variances, 0 * variances]
        loadings = np.vstack([loadings, fields[sloped]])
    mean = np.where(varies, fields[~sloped].sum(0), constants)
    model = BlockModel(space, mean, loadings, np.eye(len(loadings)), tuple(blocks), remainder)

    rates = np.r_[0.5 / (found.hyper.ranges * widths) ** 2, 1 / found.axis_ranges[linked]]
    choices |= _table(found, terms, dict(zip(names + axis_names, rates, strict=True)), scale)
    return model, (weights, variances), choices


def _positions(layout: Layout, dim: str) -> Array:
    """Return the positions along an axis. Labels and repeated values have no order, so are NaN."""
    coordinate = layout.field[dim]
    if is_numeric(coordinate):
        values = positions(coordinate)
        values = unwrapped(values) if axis_kind(coordinate) == "longitude" else values
        if len(np.unique(values[np.isfinite(values)])) == len(values):
            return values
    return np.full(coordinate.size, np.nan)


def _lattice(axes: list[Array], varies: Array) -> tuple[Lattice, Array]:
    """Sort each axis and drop its empty slices. Also return the cell at each lattice point."""
    cells, kept = np.arange(varies.size).reshape(varies.shape), []
    for axis, values in enumerate(axes):
        order = np.argsort(values, kind="stable")
        order = order[np.isin(order, varies.nonzero()[axis])]
        cells = cells.take(order, axis)
        kept.append(values[order])
    return Lattice(tuple(kept), np.asarray(varies.ravel()[cells])), cells.ravel()


def _columns(space: Space) -> tuple[list[str], Array]:
    """Return the name and the width of each column of the unit box."""
    columns: dict[str, float] = {}
    for p in space.parameters:
        if p.varies:
            levels = {f"{p.name}={level}": 1.0 for level in p.levels}
            columns |= levels or {p.name: p.largest - p.smallest}
    return list(columns), np.array(list(columns.values()))


def _positive(name: str, value: float | None) -> float:
    if value is not None and not (isinstance(value, numbers.Real) and 0 < value < np.inf):
        raise InputError(f"{name} is {value!r}. Give a positive number, or none to estimate it.")
    return np.nan if value is None else float(value)


def _given_rates(decay: Mapping[str, float], names: list[str]) -> Array:
    for name in set(decay) - set(names):
        raise unknown("varying parameter or ordered axis", name, names)
    return np.array([_positive(f"The decay of {name}", decay.get(name)) for name in names])


def _given_coefficients(values: Sequence[float] | None, terms: Regression) -> Array | None:
    if values is None:
        return None
    if np.shape(values) != (len(terms.names),) or not np.isfinite(values).all():
        raise InputError(f"coefficients is {values}. Give a number for each of {terms.names}.")
    return np.array(values, float)


def _factor(residual: Array) -> tuple[Array, Array]:
    """Return scores @ loadings = residual, with no more columns than its rank needs."""
    runs, cells = residual.shape
    if cells < runs:
        scores = np.linalg.svd(residual, full_matrices=False)[0]
    else:
        scores = np.linalg.eigh(residual @ residual.T)[1][:, ::-1]
    loadings = scores.T @ residual
    sizes = np.vecdot(loadings, loadings)
    kept = sizes >= 1e-24 * sizes.max()
    return scores[:, kept], loadings[kept]


def _parameters(space: Space, chosen: Array) -> GaussianProcess:
    """Return a process that is the chosen parameters themselves: a linear trend with no error."""
    names, widths = _columns(space)
    parameters, d = [space.parameters[i] for i in chosen], len(names)
    corners = np.eye(d + 1, d, -1)
    outputs = [p.smallest + corners @ (widths * (np.array(names) == p.name)) for p in parameters]
    trend = np.array([1e20, 1e20, 0])  # The kernel beside it is lost in rounding.
    hyper = replace(Hyperparameters.stationary("gaussian", np.ones(d), 0.0), trend=trend)
    return GaussianProcess(hyper, corners, np.column_stack(outputs), 0.0)


def _table(
    found: Estimates, terms: Regression, rates: dict[str, float], variance: float
) -> dict[str, Any]:
    errors, noise = found.errors * variance**0.5, variance * float(found.hyper.nugget)
    rows: list[tuple[Any, ...]] = [
        *zip((f"beta {name}" for name in terms.names), found.coefficients, errors, strict=True),
        *((f"eta {name}", rate) for name, rate in rates.items()),
        ("sigma^2", variance),
        ("tau^2", noise),
    ]
    width = max(len(row[0]) for row in rows)
    lines = [f"{name:{width}}" + "".join(f"{x:14.6g}" for x in row) for name, *row in rows]
    return {
        "table": "\n".join(["", f"{'':{width}}{'estimate':>14}{'std. error':>14}", *lines]),
        "estimates": {
            "coefficients": dict(zip(terms.names, found.coefficients.tolist(), strict=True)),
            "standard_errors": dict(zip(terms.names, errors.tolist(), strict=True)),
            "decay": {name: float(rate) for name, rate in rates.items()},
            "variance": variance,
            "noise": noise,
            "log_likelihood": found.log_likelihood,
            "converged": found.converged,
        },
    }
