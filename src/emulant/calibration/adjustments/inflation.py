"""Scale an emulator's variance so that its own runs, each left out, are found as often as claimed.

An emulator whose errors have the right size can still mislead. Its errors lean towards the
directions in which the parameters move the output, and its slopes are noisy, which looks like
information. Both show in a linearised calibration against each run in turn.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from emulant.arrays import Array, evenly
from emulant.calibration.model import Group
from emulant.calibration.parameters import Parameters
from emulant.calibration.solvers.projected import Diagonalised
from emulant.calibration.solvers.statistics import Statistics
from emulant.calibration.sources import Source
from emulant.emulation.emulator import Emulator

RUNS, MOST = 160, 10.0
STEP = 0.02  # For slopes, in standard deviations of the design.


def inflated(
    groups: Sequence[Group], reductions: Sequence[Statistics], parameters: Parameters
) -> list[Group]:
    """Return the groups with a factor for each source that has none. An emulator has one factor."""
    views: dict[Emulator, list[tuple[Source, Diagonalised]]] = {}
    for group, statistics in zip(groups, reductions, strict=True):
        loadings, blocks = statistics.loadings, statistics.blocks
        for source in group.sources:
            rank, count = len(source.loadings), len(source.blocks)
            own = replace(statistics, loadings=loadings[:rank], blocks=blocks[:count], terms=[])
            loadings, blocks = loadings[rank:], blocks[count:]
            if source.inflation is None and count and np.isnan(source.controls).all():
                views.setdefault(source.emulator, []).append((source, Diagonalised(own)))
    factors = {emulator: _factor(emulator, seen, parameters) for emulator, seen in views.items()}

    def settled(source: Source) -> Source:
        # Streams on one output share its error, which each would else count as its own.
        shared = sum(any(s.output is source.output for s in group.sources) for group in groups)
        found = (
            factors[source.emulator]
            if np.isnan(source.controls).all() and source.emulator in factors
            else shared
        )
        return source if source.inflation else replace(source, guard=found)

    return [replace(group, sources=list(map(settled, group.sources))) for group in groups]


def inside_first(design: Array, runs: Array) -> tuple[Array, Array]:
    """Return the runs in the order of their inputs, and at how many of their ends each lies."""
    runs = runs[np.lexsort(design[runs].T)]
    graded = design[:, [len(np.unique(column)) > 3 for column in design.T]]
    return runs, ((graded == graded.min(0)) | (graded == graded.max(0))).sum(1)[runs]


def _factor(
    emulator: Emulator, views: Sequence[tuple[Source, Diagonalised]], parameters: Parameters
) -> float:
    """Return the factor at which left-out runs miss their parameters by as much as claimed."""
    design, space = emulator.design, emulator.space
    free = [p.name in parameters.priors and p.varies and not p.levels for p in space.parameters]
    runs, ends = inside_first(design, np.flatnonzero(np.all([s.used for s, _ in views], axis=0)))
    runs = runs[ends == 0] if np.sum(ends == 0) >= 30 else runs
    if not any(free) or len(runs) < 10:
        return 1.0
    runs = evenly(runs, RUNS)
    sd = design.std(0)
    offsets = ((design[runs] - design.mean(0))[:, free] / sd[free])[:, :, None]
    steps = STEP * np.diag(sd)[free]
    left_out = [(fixed, *_left_out(s, fixed.statistics, runs, steps)) for s, fixed in views]
    factor, p = len(views) / len({source.output for source, _ in views}), sum(free)
    for _ in range(3):
        gram, wider = (
            sum(fixed.gram(vectors, scale * v) for fixed, vectors, v in left_out) + np.zeros(1)
            for scale in (factor, 1.01 * factor)
        )
        covariance = np.linalg.inv(gram[:, :p, :p] + np.eye(p))
        gain = covariance / np.sqrt(np.einsum("nii->ni", covariance))[:, :, None]
        claimed = np.vecdot(gain @ (gram - wider)[:, :p, :p] / 0.01, gain).mean()
        error = (gain @ gram[:, :p, p:]).clip(-4, 4)
        found = np.mean(error * (error - 2 * gain @ offsets))
        factor = float(
            np.clip(factor * (1 + (found - claimed) / (claimed + 0.02)), 1, MOST * len(views))
        )
    return factor


def _left_out(source: Source, seen: Statistics, runs: Array, steps: Array) -> tuple[Array, Array]:
    """Return the weights' slopes and errors (runs, p + 1, rank) without each run, and variances."""
    model, variances = source.model, source.output.held_out[1]
    rows = (np.cumsum(source.used) - 1)[runs]
    points = source.emulator.design[runs] + np.vstack([steps, 0 * steps[0]])[:, None]
    unit = model.space.scale(points.reshape(-1, points.shape[-1])).reshape(*points.shape[:2], -1)
    means = np.concatenate(
        [block.process.means_without(unit, rows) for block in model.blocks], axis=-1
    )
    truth = np.hstack([block.process.outputs[rows] for block in model.blocks])
    optimism = _optimism(seen, variances, len(steps)) if source.within_loadings else 1
    vectors = np.vstack([(means[:-1] - means[-1]) / STEP, optimism * (truth - means[-1:])])
    return vectors.swapaxes(0, 1) @ model.mixing, variances[rows]


def _optimism(seen: Statistics, variances: Array, parameters: int) -> float:
    """Return how much larger a new run's errors are than those of the runs left out in turn.

    The ranges and the errors' covariance were fitted to those runs. Each direction of that
    covariance counts as far as it outweighs the other errors, as in a ridge regression.
    """
    sizes = np.linalg.eigvalsh(np.tensordot(variances.mean(0), seen.blocks, 1)).clip(0)
    fitted = parameters + float(np.sum(sizes / (1 + sizes)))
    return 1 / (1 - min(fitted / len(variances), 0.4))
