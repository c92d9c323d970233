"""Inflate an emulator's variance until its own runs, each left out, are found as often as claimed.

An emulator whose errors have the right size can still mislead. Its errors lean towards the
directions in which the parameters move the output, and its slopes are noisy, which looks like
information. Both show in a linearised calibration against each run in turn.

An inflation τ turns each variance v(θ) into v(θ) + (τ - 1) v̄, where v̄ is its mean at the left-out
runs. A factor τ would have the same size on average, but the determinant would then pull the
parameters to wherever the emulator is surest.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from emulant.arrays import Array, evenly
from emulant.calibration.model import Group, shared_correlation
from emulant.calibration.parameters import Parameters
from emulant.calibration.solvers.projected import Diagonalised, bordered_root
from emulant.calibration.solvers.statistics import Statistics
from emulant.calibration.solvers.together import joined
from emulant.calibration.sources import Source
from emulant.emulation.emulator import Emulator

RUNS, FEWEST_RUNS = 160, 10  # How many are left out.
LARGEST = 10.0  # The largest inflation, for each stream.
STEP = 0.02  # For slopes, in standard deviations of the design.
WIDER = 1.01  # The step of a difference in the variances.
OUTLIER = 4.0  # A left-out run's miss counts up to this many standard deviations.


class View(NamedTuple):
    """A source in its leading regime, and the likelihood of its model's own weights."""

    source: Source
    solver: Diagonalised
    group: Group


def inflated(
    groups: Sequence[Group], statistics: Sequence[Statistics], parameters: Parameters
) -> list[Group]:
    """Return the groups with an inflation for each source that states none, one an emulator."""
    views: dict[Emulator, list[View]] = {}
    for group, own in zip(groups, statistics, strict=True):
        for view in _views(group, own):
            if _can_leave_out(view.source):
                views.setdefault(view.source.emulator, []).append(view)
    found = {emulator: _inflation(emulator, some, parameters) for emulator, some in views.items()}

    def inflation(source: Source) -> float:
        if source.stated_inflation or not source.blocks:
            return 1.0
        if _can_leave_out(source.leading):
            return found[source.emulator]
        # Streams that share an output count its error once.
        return sum(any(s.output is source.output for s in group.sources) for group in groups)

    adjusted = []
    for group in groups:
        group = replace(group, sources=[s.with_inflation(inflation(s)) for s in group.sources])
        for source in group.sources:
            for name in source.streams:
                group = group.recording(name, inflation=source.stated_inflation or source.inflation)
        adjusted.append(group)
    return adjusted


def inside_first(design: Array, runs: Array) -> tuple[Array, Array]:
    """Return the runs in the order of their inputs, and at how many of their ends each lies."""
    runs = runs[np.lexsort(design[runs].T)]
    graded = design[:, [len(np.unique(column)) > 3 for column in design.T]]
    return runs, ((graded == graded.min(0)) | (graded == graded.max(0))).sum(1)[runs]


def _views(group: Group, statistics: Statistics) -> list[View]:
    views, loadings, blocks = [], statistics.loadings, statistics.blocks
    for source in group.sources:
        rank, count = len(source.loadings), len(source.blocks)
        seen, leading = source.error_weights @ loadings[:rank], blocks[source.leading_blocks]
        own = replace(statistics, loadings=seen, blocks=leading)
        loadings, blocks = loadings[rank:], blocks[count:]
        views.append(View(source.leading, Diagonalised(own), group))
    return views


def _can_leave_out(source: Source) -> bool:
    """Whether a run can stand in for a source's observations, and no inflation was stated."""
    no_controls = np.isnan(source.controls).all()
    return bool(no_controls and source.model.blocks and not source.stated_inflation)


def _inflation(emulator: Emulator, views: Sequence[View], parameters: Parameters) -> float:
    """Return the inflation at which left-out runs miss their parameters by as much as claimed."""
    design, space = emulator.design, emulator.space
    sampled = np.isin(views[0].source.columns, parameters.free)
    free = sampled & [p.varies and not p.levels for p in space.parameters]
    usable = np.flatnonzero(np.all([view.source.used for view in views], axis=0))
    runs, ends = inside_first(design, usable)
    runs = runs[ends == 0] if np.sum(ends == 0) >= 3 * FEWEST_RUNS else runs
    if not free.any() or len(runs) < FEWEST_RUNS:
        return 1.0

    runs, n_free = evenly(runs, RUNS), int(free.sum())
    unit = space.scale(design)
    moving = np.isin(space.unit_names, np.array(space.names)[free])
    sd = unit.std(0)
    offsets = ((unit[runs] - unit.mean(0))[:, moving] / sd[moving])[:, :, None]
    steps = STEP * np.diag(sd)[moving]
    left_out = [_left_out(view.source, view.solver.statistics, runs, steps) for view in views]

    def information(inflation: float, factor: float) -> Array:
        """Return each run's products of its slopes and its error, weighted by the precision."""
        total, coupled = np.zeros((len(runs), n_free + 1, n_free + 1)), []
        for view, (vectors, variances) in zip(views, left_out, strict=True):
            variances = factor * view.source.with_inflation(inflation).inflated(variances)
            if view.group.shared and len(view.group.sources) == 1:
                coupled.append((view, vectors, variances))
            else:
                total += view.solver.gram(vectors, variances)
        return total + _joint_gram(coupled) if coupled else total

    inflation = 1.0
    for _ in range(4):
        gram = information(inflation, 1.0)
        covariance = np.linalg.inv(gram[:, :-1, :-1] + np.eye(n_free))
        gain = covariance / np.sqrt(np.einsum("nii->ni", covariance))[:, :, None]
        # The share of the posterior variance that is claimed for the emulator's error, and found.
        from_emulator = (gram - information(inflation, WIDER))[:, :-1, :-1] / (WIDER - 1)
        claimed = np.vecdot(gain @ from_emulator, gain).mean()
        miss = (gain @ gram[:, :-1, -1:]).clip(-OUTLIER, OUTLIER)
        found = np.mean(miss * (miss - 2 * gain @ offsets))
        change = (found - claimed) / (claimed + 0.02)  # It is damped where neither matters.
        inflation = float(np.clip(inflation * (1 + change), 1, LARGEST * len(views)))
    return inflation


def _joint_gram(members: Sequence[tuple[View, Array, Array]]) -> Array:
    """`Diagonalised.gram` for views whose groups share errors, with their vectors and variances."""
    covariances, seen, sds, patterns = [], [], [], []
    for (_, solver, group), vectors, variances in members:
        own = solver.statistics
        covariances.append(np.eye(own.moved) + np.tensordot(variances, own.blocks, 1))
        seen.append(vectors @ own.loadings)
        sds.append(group.shared_sds(variances))
        patterns.append(group.shared_patterns @ own.matrix[: own.moved].T)
    correlation = shared_correlation([view.group for view, *_ in members])
    covariance = joined(covariances, np.hstack(sds), block_diag(*patterns), correlation)
    white = bordered_root(covariance, np.concatenate(seen, axis=-1))[1]
    return np.asarray(white @ white.mT)


def _left_out(source: Source, seen: Statistics, runs: Array, steps: Array) -> tuple[Array, Array]:
    """Return the weights' slopes and errors (runs, p + 1, rank) without each run, and variances."""
    model, variances = source.model, source.output.held_out[1]
    rows = (np.cumsum(source.used) - 1)[runs]
    unit = model.space.scale(source.emulator.design[runs])
    unit = unit + np.vstack([steps, 0 * steps[0]])[:, None]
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
