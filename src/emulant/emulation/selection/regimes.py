"""Finding regimes: groups of runs between which the output jumps, each with its own emulator."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from emulant.arrays import Array
from emulant.emulation.classifier import Classifier, fit_boundary
from emulant.emulation.decomposition.principal import MIN_RUNS, Decomposition, decompose, filled
from emulant.emulation.output import Output
from emulant.emulation.selection.pilot import Pilot
from emulant.emulation.selection.splits import likeliest_split
from emulant.emulation.selection.trials import Fitter
from emulant.emulation.transforms import Transform

MIN_ERROR = 0.04  # Held-out error over the runs' spread. Below it there is no jump left to explain.
# The pilot's score when it is told each run's regime, over that when it is not. Runs that die out
# by chance gain less, and show as a bound.
SEPARABLE, SEPARABLE_IF_BOUNDED = 0.75, 0.85
PROMISING = 1.0  # Held-out score over the pooled fit's, at which quick fits are worth refining,
MARGIN = 0.92  # and at which regimes are kept. They slow every later step, so they must earn that.
ALIKE = 0.95  # The agreement at which another output's split is taken for the same one.
MIN_SPLIT_RUNS = 12  # Fewer cannot place a boundary.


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
    with np.errstate(over="ignore"):  # After a logarithm, a very unsure run's mean may be infinite.
        squared_error = np.mean(fitter.errors(pooled, found) ** 2)
    if squared_error < MIN_ERROR**2 * spread:
        return pooled
    unit = fitter.space.scale(fitter.design[pooled.used])
    members = likeliest_split(found, unit)
    if members is None or not _is_separable(fitter.pilot(pooled, found), members, pooled.link):
        return pooled

    members = _as_known(members, [each[pooled.used] for each in known])
    parts = [filled(decompose(found.runs.keep(m), found.weights)) for m in (members, ~members)]
    if any((part.valid != found.valid).any() for part in parts):
        return pooled
    boundary, held_out = fit_boundary(unit, members)
    root = Classifier((boundary,), np.array([[1], [-1]]), np.column_stack([held_out, 1 - held_out]))
    baseline = fitter.score(pooled, found)
    quick = [fitter.fit(part, part.runs.transform, quick=True) for part in parts]
    if fitter.score(_joined(fitter, pooled, root, quick), found) > PROMISING * baseline:
        return pooled

    mixture = _joined(fitter, pooled, root, [fit_regime(part) for part in parts])
    if (ratio := fitter.score(mixture, found) / baseline) > MARGIN:
        return pooled
    choices = {"regimes": f"{len(mixture.regimes)}, with {ratio:.2f} of one fit's held-out CRPS"}
    for number, regime in enumerate(mixture.regimes):
        choices[f"regime {number}"] = _describe(regime, found)
    return replace(mixture, choices=choices)


def _is_separable(pilot: Pilot, members: Array, link: Transform) -> bool:
    """Whether the pilot predicts much better when it is told each run's regime."""
    apart = sum(pilot.part(each).loss(link) for each in (members, ~members))
    return apart < (SEPARABLE_IF_BOUNDED if link.censored else SEPARABLE) * pilot.loss(link)


def _as_known(members: Array, known: list[Array]) -> Array:
    """Return another output's split if it is nearly this one, so that both can share it."""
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
