"""Cutting an output's runs in two, where two normals describe them much better than one."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import orth

from emulant.arrays import Array
from emulant.emulation.decomposition.principal import MIN_RUNS, Decomposition

MIN_GAIN = 0.3  # Log likelihood per run of two normals over one. A uniform spread gives 0.
COMPONENTS, MIN_SHARE = 3, 0.02  # The leading components that are searched for a split.
NARROWEST = 0.02  # A cluster's least sd, over that of all runs: a constant one would gain ∞.
SMALL_PART = 0.12  # Of the runs.
RUNS_PER_TERM = 4  # With fewer, a trend could fit any split.
MAX_ROUNDS = 8  # Of fitting a trend and a split in turn. They usually settle in two or three.


def likeliest_split(found: Decomposition, unit: Array) -> Array | None:
    """Mark the larger part of the best split of the runs, or return None if no split gains much."""
    gains, members = map(np.concatenate, zip(*_splits(found, unit), strict=True))
    return np.asarray(members[gains.argmax()]) if gains.max() >= MIN_GAIN else None


def _splits(found: Decomposition, unit: Array) -> Iterator[tuple[Array, Array]]:
    """Yield gains (k,) and splits (k, runs) of the leading scores: as they are, and about a trend.

    Runs that die out may lie amid the others in every component, so their size is tried too.
    """
    if found.probe.shape[1] > 1:
        sizes = np.sqrt(np.fmax(found.probe - found.lowest, 0)).mean(1)
        yield _two_normals(sizes[None])
    scores = found.scores.T[: np.clip(np.sum(found.variances > MIN_SHARE), 1, COMPONENTS)]
    gains, members = _two_normals(scores)
    yield gains, members

    terms = np.column_stack([np.ones(len(unit)), unit])
    if len(unit) >= 2 * RUNS_PER_TERM * (2 * unit.shape[1] + 1):
        terms = np.column_stack([terms, unit**2])
    if len(unit) >= RUNS_PER_TERM * terms.shape[1]:
        trends = orth(terms)
        residuals = _detrended(scores, trends)
        starts = [members, _two_normals(residuals)[1], _best_steps(residuals, unit, trends)]
        yield _two_parallel_trends(np.tile(residuals, (len(starts), 1)), np.vstack(starts), trends)


def _detrended(rows: Array, trends: Array) -> Array:
    """Return the residuals of rows from their regression on orthonormal `trends` (runs, terms)."""
    return np.asarray(rows - rows @ trends @ trends.T)


def _best_steps(residuals: Array, unit: Array, trends: Array) -> Array:
    """Return, for each row of residuals, the step in one input that explains most of it."""
    cuts = np.quantile(unit, np.linspace(0.1, 0.9, 9), axis=0)
    steps = (cuts[..., None] < unit.T).reshape(-1, len(unit))
    beyond = _detrended(steps, trends)
    explained = (residuals @ beyond.T) ** 2 / (np.vecdot(beyond, beyond) + 1e-9)
    return np.asarray(steps[explained.argmax(1)])


def _two_parallel_trends(residuals: Array, members: Array, trends: Array) -> tuple[Array, Array]:
    """Find jumps that a trend hides, by fitting the trend with a jump, and the split, in turn."""
    for _ in range(MAX_ROUNDS):
        beyond, previous = _detrended(members, trends), members
        jumps = np.vecdot(residuals, beyond) / (np.vecdot(beyond, beyond) + 1e-9)
        levels = residuals + jumps[:, None] * (members - beyond)  # The scores less that trend.
        gains, members = _two_normals(levels)
        if (members == previous).all():
            break
    return gains + np.log((residuals.std(1) + 1e-12) / (levels.std(1) + 1e-12)), members


def _two_normals(rows: Array) -> tuple[Array, Array]:
    """Cut each row in two by minimum-error thresholding. Return the gains, and the larger parts."""
    count, ordered = rows.shape[1], np.sort(rows)
    z = ordered - rows.mean(1, keepdims=True)
    z /= np.sqrt(np.vecdot(z, z) / count)[:, None] + 1e-300

    # The sizes and the variances of the parts below and above each cut: (2, rows, cuts).
    sizes = np.array([np.arange(1, count), np.arange(count - 1, 0, -1)])[:, None]
    sums, squares = z.cumsum(1)[:, :-1], (z * z).cumsum(1)[:, :-1]
    variances = (np.array([squares, count - squares]) / sizes - (sums / sizes) ** 2).clip(0)
    shares = sizes / count
    gains = np.sum(shares * (np.log(shares) - np.log(variances + NARROWEST**2) / 2), axis=0)

    # A small part must stand apart, by more than its own sd. Else it is just a long tail.
    own_sd = np.sqrt(np.where(shares[0] < 0.5, *variances))
    needed = own_sd * (shares.min(0) < SMALL_PART)
    allowed = (sizes.min(0) >= MIN_RUNS) & (np.diff(z) > needed + 1e-9)
    gains = np.where(allowed, gains, -np.inf)
    below = rows <= ordered[np.arange(len(rows)), gains.argmax(1), None]
    return gains.max(1), below == (2 * below.sum(1, keepdims=True) > count)
