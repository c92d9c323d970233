"""Cutting an output's runs in two, where two normals describe them much better than one."""

from collections.abc import Iterator

import numpy as np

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
    gain, members = max(_splits(found, unit), key=lambda split: split[0])
    return members if gain >= MIN_GAIN else None


def _splits(found: Decomposition, unit: Array) -> Iterator[tuple[float, Array]]:
    """Yield splits of each leading component with their gains: as it is, and about a trend.

    Runs that die out may lie amid the others in every component, so their size is tried too.
    """
    if found.probe.shape[1] > 1:
        yield _two_normals(np.sqrt(np.nan_to_num(found.probe - found.lowest).clip(0)).mean(1))
    design = np.column_stack([np.ones(len(unit)), unit])
    if len(unit) >= 2 * RUNS_PER_TERM * (2 * unit.shape[1] + 1):
        design = np.column_stack([design, unit**2])
    for score in found.scores[:, : min(COMPONENTS, max(1, np.sum(found.variances > MIN_SHARE)))].T:
        gain, members = _two_normals(score)
        yield gain, members
        if len(unit) < RUNS_PER_TERM * design.shape[1]:
            continue
        residual = score - design @ np.linalg.lstsq(design, score)[0]
        for start in (members, _two_normals(residual)[1], _best_step(residual, design)):
            yield _two_parallel_trends(score, design, start, residual.std())


def _best_step(residual: Array, design: Array) -> Array:
    """Return the step in one input that explains most of what the trend leaves."""
    cuts = np.quantile(design[:, 1:], np.linspace(0.1, 0.9, 9), axis=0)
    steps = (design[:, None, 1:] > cuts).reshape(len(design), -1)
    beyond_trend = steps - design @ np.linalg.lstsq(design, steps)[0]
    explained = (residual @ beyond_trend) ** 2 / (np.sum(beyond_trend**2, axis=0) + 1e-9)
    return np.asarray(steps[:, explained.argmax()])


def _two_parallel_trends(
    score: Array, design: Array, members: Array, spread: float
) -> tuple[float, Array]:
    """Find a jump that the trend hides, by fitting the slopes and the split in turn."""
    for _ in range(MAX_ROUNDS):
        slopes = np.linalg.lstsq(np.column_stack([design, members]), score)[0][:-1]
        level, previous = score - design @ slopes, members
        gain, members = _two_normals(level)
        if (members == previous).all():
            break
    return gain + float(np.log((spread + 1e-12) / (level.std() + 1e-12))), members


def _two_normals(values: Array) -> tuple[float, Array]:
    """Cut values in two by minimum-error thresholding. Return the gain, and the larger part."""
    ordered = np.sort(values - values.mean()) / (values.std() + 1e-300)
    counts = np.arange(1, len(values))

    def variances(ordered: Array) -> Array:
        means = np.cumsum(ordered)[:-1] / counts
        return np.asarray(np.cumsum(ordered**2)[:-1] / counts - means**2).clip(0)

    shares = np.array([counts, counts[::-1]]) / len(values)
    spreads = np.array([variances(ordered), variances(ordered[::-1])[::-1]])
    gains = np.sum(shares * (np.log(shares) - np.log(spreads + NARROWEST**2) / 2), axis=0)
    # A small part must stand apart, by more than its own sd. Else it is just a long tail.
    own_sd = np.sqrt(np.where(shares[0] < 0.5, *spreads))
    needed = np.where(shares.min(0) < SMALL_PART, own_sd, 0)
    allowed = (np.minimum(counts, counts[::-1]) >= MIN_RUNS) & (np.diff(ordered) > needed + 1e-9)
    cut = np.argmax(np.where(allowed, gains, -np.inf))
    below = values <= np.sort(values)[cut]
    return gains[cut] if allowed.any() else -np.inf, below if below.mean() > 0.5 else ~below
