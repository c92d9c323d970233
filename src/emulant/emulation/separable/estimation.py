"""Maximum likelihood for Y ~ N(Xβ, σ² Ω ⊗ T), one factor at a time.

Once σ² is profiled out, β and the parameters of each factor are orthogonal, so a few sweeps reach
the joint maximum. A sweep passes over the cells a fixed number of times.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import fft, optimize, sparse
from scipy.linalg import blas

from emulant.arrays import Array, evenly
from emulant.covariance.kronecker import Lattice
from emulant.covariance.markov import Markov
from emulant.covariance.simple import Dense
from emulant.emulation.separable.regression import Regression
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.hyperpriors import Hyperprior
from emulant.gp.likelihood import Likelihood
from emulant.gp.search import maximise
from emulant.gp.sites import Sites

MAX_SWEEPS = 100
TOLERANCE, TOLERANCE_PER_VALUE = 0.01, 1e-7  # In log likelihood.
PILOT_RUNS = 150  # The fewest runs from which a larger fit takes its start.
PILOT_FRACTION = 3  # A third of the runs costs under a tenth as much.
SLACK = 0.1  # The other factors will move, so a search may leave this share of the last gain.
FIRST_GAIN = 1e-3  # For each value. It stands for the last gain, until there is one.
FLAT_SD = 1e4  # A prior this wide leaves the maximum of the likelihood where it is.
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
    if runs >= 2 * PILOT_RUNS:
        rows = evenly(np.lexsort(unit.T), max(PILOT_RUNS, runs // PILOT_FRACTION))
        fewer = replace(regression, runs=regression.runs[rows])
        pilot = estimate(unit[rows], values[:, rows], lattice, fewer, given)
        hyper, ranges, coefficients = pilot.hyper, pilot.axis_ranges, pilot.coefficients
        by_run = Likelihood(hyper, Sites.separate(unit, values[:1].T)).whitener
    else:
        hyper, by_run = None, np.eye(runs)
        coefficients = regression.solve(values, by_run, lattice.whitener(0 * ranges))[0]
        coefficients = coefficients if given.coefficients is None else given.coefficients

    tolerance = TOLERANCE + TOLERANCE_PER_VALUE * values.size
    previous, gain = -np.inf, values.size * FIRST_GAIN
    for _ in range(MAX_SWEEPS):
        # The factors over the cells, given that over the runs.
        residual = values - regression.mean(coefficients)
        white = blas.dtrmm(1.0, by_run, residual.T, lower=1).T
        if given.cell_variance:
            squares = np.vecdot(white, white)
            sd = np.sqrt(np.where(valid, squares / squares[valid].mean(), 1).clip(1e-30))
            white /= sd[:, None]
        for axis in np.flatnonzero(np.isnan(given.axis_ranges)):
            ranges[axis] = _axis_range(lattice, ranges, int(axis), white)
        whitener = lattice.whitener(ranges) @ sparse.diags_array(1 / sd)

        # The factor over the runs, and then the regression, given those.
        sites = Sites.separate(unit, _columns(whitener, residual, count))
        weight = count / sites.means.shape[1]
        likelihood = _maximise(hyper, sites, given, max(tolerance, SLACK * gain) / weight)
        hyper, by_run = likelihood.hyper, likelihood.whitener
        step, errors = regression.solve(residual, by_run, whitener)
        coefficients = coefficients + step * (given.coefficients is None)

        value = likelihood.value * weight + runs * np.log(whitener.diagonal()[valid]).sum()
        # Cell variances are moment estimates, so with them the likelihood may also fall.
        change = abs(value - previous)
        converged = change < tolerance and SLACK * gain < tolerance
        previous, gain = value, min(change, gain)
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


def _columns(whitener: sparse.csr_array, residual: Array, cells: int) -> Array:
    """Return at most `runs` columns with the mean outer product of the whitened cells.

    The search takes its curvature from a few columns, so a cosine transform mixes all into each.
    """
    if len(residual) <= residual.shape[1]:
        root = whitener @ residual
    else:
        gram = np.asarray(sum(part.T @ part for part in _products(whitener, residual)))
        root = Dense(gram).root if gram.any() else gram[:1]
    return np.asarray(fft.dct(root.T, type=4, norm="ortho") * np.sqrt(len(root) / cells))


def _maximise(
    start: Hyperparameters | None, sites: Sites, given: Given, tolerance: float
) -> Likelihood:
    """Fit Ω to independent columns of one variance. The first start is the best of a small grid."""
    fixed, d = np.array([*given.input_ranges, given.nugget]), sites.inputs.shape[1]
    free = np.isnan(fixed)

    def guess(length: float, nugget: float) -> Hyperparameters:
        numbers = np.where(free, [*[length * d**0.5] * d, nugget], fixed)
        return Hyperparameters.stationary("gaussian", numbers[:d], float(numbers[d]))

    if start is None:
        grid = [guess(length, nugget) for length in (0.1, 0.3, 1) for nugget in (1e-5, 1e-2)]
        start = max(grid, key=lambda hyper: Likelihood(hyper, sites, pooled=True).value)
    flat, entries = Hyperprior(*np.zeros((4, len(start.vector())))), np.r_[:d, 3 * d]
    flat.sd[entries] = FLAT_SD * free
    flat.lower[entries], flat.upper[entries] = np.log([*[RANGES] * d, NUGGETS]).T
    return maximise(start, sites, flat, tolerance, pooled=True).likelihood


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
