"""ArviZ's groups for checking and comparing models: one variable for each stream in each.

`log_likelihood` has log p(z_i | the stream's other values, θ, φ) for each value. Where errors are
correlated, that is what leave-one-out cross-validation needs. `posterior_predictive` has new
observations, with a new draw of every error. Both are at some of the posterior's draws, and at
`MOST_VALUES` of a larger stream's values, evenly spaced.
"""

import numpy as np
import xarray as xr

from emulant.arrays import Array, evenly
from emulant.calibration.algebra import LOG_2PI, draw, picked, simplified
from emulant.calibration.comparison import Comparison
from emulant.calibration.fits import Fit
from emulant.calibration.model import State
from emulant.calibration.problem import Problem
from emulant.calibration.solvers.latent import Conditionals
from emulant.calibration.streams import storable

DRAWS = 32  # From each chain, or half as many if the values are many.
FEW_VALUES, MOST_VALUES = 32, 1000
TIES = 1e-9  # ArviZ fails on a value that no parameter moves, unless its ties are broken.


def predictive_groups(
    problem: Problem, posterior: xr.Dataset, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    """Return the groups `observed_data`, `log_likelihood` and `posterior_predictive`."""
    few = sum(group.size for group in problem.groups) <= FEW_VALUES
    some = posterior.isel(draw=evenly(np.arange(posterior.sizes["draw"]), DRAWS // (2 - few)))
    shape, draws = (some.sizes["chain"], some.sizes["draw"], -1), dict(some.coords.variables)
    observed, logs, new, coords = {}, {}, {}, dict[str, xr.Variable]()
    for group, solver, state in problem.evaluate(problem.points(some)):
        kept = [evenly(np.arange(rows.start, rows.stop), MOST_VALUES) for rows in group.rows]
        typical = state.variances.mean(0), Fit(group, solver, state).errors_at_values
        conditionals, columns = Conditionals(group, *typical), np.concatenate(kept)
        both = _pointwise(conditionals, state, columns), _new(conditionals, state, columns, rng)
        for comparison, rows, own in zip(group.comparisons, group.rows, kept, strict=True):
            log, drawn = (each.compress(np.isin(columns, own), axis=1) for each in both)
            name, paired, own = comparison.name, comparison.match, own - rows.start
            dims, attrs = ("chain", "draw", f"{name}_observation"), {"units": comparison.units}
            if comparison.link and not comparison.response:
                drawn = comparison.link.inverse(drawn)
            log += np.log(paired.scale if comparison.response else comparison.slope[own])
            log += rng.uniform(0, TIES, (len(log), 1))
            observed[name] = dims[2], (paired.values[own] - paired.offset) / paired.scale, attrs
            logs[name] = dims, log.reshape(shape)
            new[name] = dims, (drawn.reshape(shape) - paired.offset) / paired.scale, attrs
            coords |= _coordinates(comparison, own, dims[2])
    return {
        "observed_data": xr.Dataset(observed, coords),
        "log_likelihood": xr.Dataset(logs, draws | coords),
        "posterior_predictive": xr.Dataset(new, draws | coords),
    }


def _pointwise(conditionals: Conditionals, state: State, columns: Array) -> Array:
    """Return each value's log density given the others, with shape (points, columns)."""
    group = conditionals.group
    inverted = conditionals.inverted(*state, columns)
    if group.response is None:
        squares = inverted.solved**2 / inverted.precision
        return np.asarray(-0.5 * (squares - np.log(inverted.precision) + LOG_2PI))
    cavities = conditionals.cavities(inverted, state.weights, state.nuisance, columns)
    return group.response.take(columns).log_predictive(cavities, group.noise_factor(state.nuisance))


def _new(
    conditionals: Conditionals, state: State, columns: Array, rng: np.random.Generator
) -> Array:
    """Return new values, or with a response new observations, with shape (points, columns)."""
    group, count = conditionals.group, len(state.weights)
    drawn = group.mean[columns] + state.weights @ group.loadings[:, columns]
    drawn += group.free_offsets(group.prediction(state.weights.mean(0)))[columns]
    if conditionals.pointwise:
        covariances = conditionals.covariances(state.variances, state.nuisance)
        if group.response:  # The family draws the errors of measurement.
            own = np.einsum("nii->ni", covariances)
            own -= (1 - 1e-9) * group.sites(state.nuisance).variances
        white = rng.standard_normal((count, 1, group.size))
        drawn += np.vecdot(np.linalg.cholesky(covariances), white)
    else:
        errors = group.latent_errors if group.response else group.errors
        parts = [new for old in errors(*conditionals.held) for new in simplified(old, group.size)]
        parts = [new for old in parts for new in picked(old, columns, group.size)]
        drawn += draw(parts, len(columns), count, rng)
    if group.response is None:
        return np.asarray(drawn)
    response = group.response.take(columns)
    scale = response.scale * group.noise_factor(state.nuisance)
    return response.family.draw(response.natural(drawn), scale, rng)


def _coordinates(comparison: Comparison, kept: Array, dim: str) -> dict[str, xr.Variable]:
    """Return where some of a stream's values lie, under names that no other stream has."""
    paired = comparison.match
    varying = {k: c for k, c in paired.coords.items() if paired.layout.field[k].ndim}
    return {
        storable(f"{comparison.name}_{key}"): xr.Variable(dim, axis.to_numpy()[kept], axis.attrs)
        for key, axis in varying.items()
    } | {dim: xr.Variable(dim, kept)}
