"""Maximum likelihood for Y ~ N(Xβ, σ² Ω ⊗ T), one factor at a time.

Once σ² is profiled out, β and the parameters of each factor are orthogonal, so a few sweeps reach
the joint maximum. A sweep passes over the cells a fixed number of times.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse

from emulant.arrays import Array
from emulant.covariance.kronecker import Lattice
from emulant.covariance.markov import Markov
from emulant.covariance.simple import Dense
from emulant.emulation.separable.regression import Regression
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.likelihood import Likelihood
from emulant.gp.sites import Sites

MAX_SWEEPS = 100
TOLERANCE = 0.01  # in log likelihood
RANGES = (0.01, 1e3)
NUGGETS = (1e-10, 1e3)


@dataclass(frozen=True, eq=False)
class Given:
    """What the user holds fixed. NaN marks a number that is to be estimated."""

    input_ranges: Array
    nugget: float
    axis_ranges: Array
    coefficients: Array | None
    cell_variance: bool


@dataclass(frozen=True, eq=False)
class Estimates:
    """The maximum. `errors` are those of the coefficients for a `variance` σ² of one."""

    hyper: Hyperparameters
    by_run: Array  # L⁻¹, for Ω = L Lᵀ
    variance: float
    axis_ranges: Array
    sd: Array
    coefficients: Array
    errors: Array
    log_likelihood: float
    converged: bool


def estimate(
    unit: Array, values: Array, lattice: Lattice, regression: Regression, given: Given
) -> Estimates:
    """Fit values (cells, runs) on the lattice's cells, at inputs `unit` in the unit box."""
    valid, runs = lattice.valid.ravel(), len(unit)
    ranges, sd, count = np.nan_to_num(given.axis_ranges), np.ones(len(valid)), valid.sum()
    hyper, by_run, whitener, previous = None, np.eye(runs), lattice.whitener(0 * ranges), -np.inf
    coefficients = regression.solve(values, by_run, whitener)[0]
    coefficients = coefficients if given.coefficients is None else given.coefficients
    for _ in range(MAX_SWEEPS):
        residual = values - regression.mean(coefficients)
        white = residual @ by_run.T
        if given.cell_variance:
            squares = np.vecdot(white, white)
            sd = np.sqrt(np.where(valid, squares / squares[valid].mean(), 1).clip(1e-30))
            white /= sd[:, None]
        for axis in np.flatnonzero(np.isnan(given.axis_ranges)):
            ranges[axis] = _axis_range(lattice, ranges, int(axis), white)
        whitener = lattice.whitener(ranges) @ sparse.diags_array(1 / sd)
        gram = sum(part.T @ part for part in _products(whitener, residual))
        likelihood = _maximise(hyper, unit, np.asarray(gram), count, given)
        hyper, by_run = likelihood.hyper, likelihood.whitener
        change, errors = regression.solve(residual, by_run, whitener)
        coefficients = coefficients + change * (given.coefficients is None)
        value = likelihood.value * count / len(likelihood.scales)
        value += runs * np.log(whitener.diagonal()[valid]).sum()
        # Cell variances are moment estimates, so with them the likelihood may also fall.
        converged, previous = abs(value - previous) < TOLERANCE + 1e-7 * values.size, value
        if converged:
            break
    variance = float(likelihood.scales[0])
    return Estimates(
        likelihood.hyper,
        by_run,
        variance,
        ranges,
        sd,
        coefficients,
        errors,
        float(value),
        bool(converged),
    )


def _maximise(
    start: Hyperparameters | None, unit: Array, gram: Array, cells: int, given: Given
) -> Likelihood:
    """Fit Ω to independent cells, through at most `runs` columns with their mean outer product."""
    root = Dense(gram / cells).root if gram.any() else gram[:1]
    outputs = root.T * np.sqrt(len(root))
    sites = Sites.separate(unit, outputs)
    fixed = np.log([*given.input_ranges, given.nugget])
    free, d = np.isnan(fixed), unit.shape[1]

    def at(logs: Array) -> Likelihood:
        numbers = fixed.copy()
        numbers[free] = logs
        ranges, nugget = np.exp(numbers[:d]), float(np.exp(numbers[d]))
        return Likelihood(
            Hyperparameters.stationary("gaussian", ranges, nugget), sites, pooled=True
        )

    def loss(logs: Array) -> tuple[float, Array]:
        likelihood = at(logs)
        gradient = likelihood.gradient()[np.r_[:d, 3 * d]][free]
        return -likelihood.value / outputs.size, -gradient / outputs.size

    if not free.any():
        return at(fixed[free])
    if start is None:
        grid = [np.log([*[r * d**0.5] * d, n]) for r in (0.1, 0.3, 1) for n in (1e-5, 1e-2)]
        logs = max((point[free] for point in grid), key=lambda point: at(point).value)
    else:
        logs = np.log([*start.ranges, start.nugget])[free]
    bounds, options = np.log([*[RANGES] * d, NUGGETS])[free], {"ftol": 1e-9, "maxls": 6}
    return at(optimize.minimize(loss, logs, jac=True, bounds=bounds, options=options).x)


def _axis_range(lattice: Lattice, ranges: Array, axis: int, white: Array) -> float:
    """Return the most likely range of one axis, from sums over everything but that axis."""
    others = np.where(np.arange(len(ranges)) == axis, 0, ranges)
    behind, positions = lattice.whitener(others, axis), lattice.positions[axis]
    steps = lattice.whitener(others) - behind
    pairs = zip(_products(steps, white), _products(behind, white), strict=True)
    sums = np.hstack([[np.vecdot(s, s), np.vecdot(s, b), np.vecdot(b, b)] for s, b in pairs])
    ss, sb, bb, counts = (
        np.bincount(lattice.links[axis], row, len(positions))
        for row in (*sums, lattice.valid.ravel())
    )

    def loss(log_range: float) -> float:
        fading = Markov(positions, np.exp(log_range)).fading
        variance = fading * (2 - fading)
        squares = ((ss + fading * (2 * sb + fading * bb)) / variance).sum()
        return float(np.log(squares + 1e-300) + counts @ np.log(variance) / counts.sum())

    grid = np.log(np.geomspace(np.diff(positions).min() / 20, np.ptp(positions) * 1e5, 12))
    best = int(np.argmin([loss(point) for point in grid]))
    bounds = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
    return float(np.exp(optimize.minimize_scalar(loss, bounds=bounds).x))


def _products(matrix: sparse.csr_array, values: Array) -> Iterator[Array]:
    """Yield `matrix @ values` some rows at a time."""
    for start in range(0, len(values), 1024):
        yield matrix[start : start + 1024] @ values
