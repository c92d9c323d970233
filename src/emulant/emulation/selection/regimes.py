"""Finding regimes: groups of runs between which the output jumps, each with its own emulator."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from emulant.arrays import Array
from emulant.emulation.classifier import Classifier, fit_boundary
from emulant.emulation.decomposition.principal import MIN_RUNS, Decomposition, decompose, filled
from emulant.emulation.emulator import Output
from emulant.emulation.selection.trials import Fitter

MIN_ERROR = 0.04  # Held-out error over the runs' spread. Below it there is no jump left to explain.
MIN_GAIN = 0.3  # Log likelihood per run of two normals over one. A uniform spread gives 0.
# The pilot's score when it is told each run's regime, over that when it is not. Runs that die out
# by chance gain less, and show as a bound.
SEPARABLE, SEPARABLE_IF_BOUNDED = 0.75, 0.85
PROMISING = 1.0  # Held-out score over the pooled fit's, at which quick fits are worth refining,
MARGIN = 0.92  # and at which regimes are kept. They slow every later step, so they must earn that.
COMPONENTS, MIN_SHARE = 3, 0.02  # The leading components that are searched for a split.
NARROWEST = 0.02  # A cluster's least sd, over that of all runs: a constant one would gain ∞.
SMALL_PART = 0.12  # Of the runs.
ALIKE = 0.95  # The agreement at which another output's split is taken for the same one.
RUNS_PER_TERM = 4  # With fewer, a trend could fit any split.
MIN_SPLIT_RUNS = 12


def best_split(
    fitter: Fitter,
    found: Decomposition,
    pooled: Output,
    fit_regime: Callable[[Decomposition], Output],
    known: list[Array],
) -> Output:
    """Return `pooled`, with regimes if they predict held-out runs better.

    `fit_regime` may split a regime again. `known` marks the first regime of other outputs.
    """
    if len(found.scores) < MIN_SPLIT_RUNS or not found.probe.size or not pooled.model.blocks:
        return pooled
    spread = np.nanvar(found.probe, axis=0).mean()
    if np.mean(fitter.errors(pooled, found) ** 2) < MIN_ERROR**2 * spread:
        return pooled
    unit = fitter.space.scale(fitter.design[pooled.used])
    gain, members = max(_splits(found, unit), key=lambda split: split[0])
    if gain < MIN_GAIN:
        return pooled
    pilot = fitter.pilot(pooled, found)
    apart = sum(pilot.part(each).loss(pooled.link) for each in (members, ~members))
    if apart > (SEPARABLE_IF_BOUNDED if pooled.link.censored else SEPARABLE) * pilot.loss(
        pooled.link
    ):
        return pooled
    members = _as_known(members, [each[pooled.used] for each in known])
    parts = [filled(decompose(found.runs.keep(m), found.weights)) for m in (members, ~members)]
    if any((part.valid != found.valid).any() for part in parts):
        return pooled
    boundary, held_out = fit_boundary(unit, members)
    root = Classifier((boundary,), np.array([[1], [-1]]), np.column_stack([held_out, 1 - held_out]))
    baseline = fitter.score(pooled, found)
    rough = _joined(
        fitter, pooled, root, [fitter.fit(part, part.runs.transform, quick=True) for part in parts]
    )
    if fitter.score(rough, found) > PROMISING * baseline:
        return pooled
    mixture = _joined(fitter, pooled, root, [fit_regime(part) for part in parts])
    if (ratio := fitter.score(mixture, found) / baseline) > MARGIN:
        return pooled
    choices = {"regimes": f"{len(mixture.regimes)}, with {ratio:.2f} of one fit's held-out CRPS"}
    for number, regime in enumerate(mixture.regimes):
        choices[f"regime {number}"] = _describe(regime, found)
    return replace(mixture, choices=choices)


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
    for _ in range(8):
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


def _as_known(members: Array, known: list[Array]) -> Array:
    for other in known:
        agreement = np.mean(members == other)
        if max(agreement, 1 - agreement) >= ALIKE and min(other.sum(), (~other).sum()) >= MIN_RUNS:
            rare = other if other.mean() < 0.5 else ~other
            if np.mean((members if agreement > 0.5 else ~members)[rare] == other[rare]) > 0.5:
                return other
    return members


def _joined(fitter: Fitter, pooled: Output, root: Classifier, parts: list[Output]) -> Output:
    """Make one list of regimes, and one tree of boundaries, from two parts that may have both."""
    unit = fitter.space.scale(fitter.design[pooled.used])
    boundaries, first_sides, later_sides, held_out = list(root.boundaries), [], [], []
    for part, side, share in zip(parts, root.sides, root.held_out.T, strict=True):
        within = part.classifier.probabilities(unit) if part.classifier else np.ones((len(unit), 1))
        within[part.used[pooled.used]] = part.held_out_probabilities
        held_out.append(share[:, None] * within)
        boundaries += part.classifier.boundaries if part.classifier else ()
        first_sides += [side] * len(part.regimes)
        later_sides.append(part.classifier.sides if part.classifier else np.zeros((1, 0), int))
    sides = np.hstack([first_sides, block_diag(*later_sides)])
    branches = tuple(regime for part in parts for regime in part.regimes)
    classifier = Classifier(tuple(boundaries), sides, np.hstack(held_out))
    return replace(pooled, branches=branches, classifier=classifier)


def _describe(regime: Output, found: Decomposition) -> str:
    level = np.nanmean(found.probe[regime.used[found.runs.used]])
    shown = {key: regime.choices[key] for key in ("transform", "kernel") if key in regime.choices}
    details = "".join(f"; {key}: {value}" for key, value in shown.items())
    rank = len(regime.model.loadings)
    return f"{regime.used.sum()} runs, with values near {level:.3g}; components: {rank}{details}"
