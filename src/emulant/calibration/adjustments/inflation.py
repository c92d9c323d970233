"""Inflate an emulator's variance until its own runs, each left out, are found as often as claimed.

An emulator whose errors have the right size can still mislead. Its errors lean towards the
directions in which the parameters move the output, and its slopes are noisy, which looks like
information. Both show in a linearised calibration against each run in turn.

An inflation τ turns each variance v(θ) into √(v(θ)² + (τ² - 1) v̄²), where v̄ is its mean at the
left-out runs. So a typical variance grows τ times, and none falls. The residuals are then smaller
than the variance claims, and the determinant pulls the parameters to wherever the emulator is
surest. A factor τ would let it pull hard. Adding in quadrature flattens the variance, which
leaves little pull. Where the runs crowd about the observations, v̄ is the mean at the closest of
them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emulant.arrays import Array, evenly
from emulant.calibration.model import Group
from emulant.calibration.parameters import Parameters
from emulant.calibration.solvers.projected import Diagonalised, bordered_root
from emulant.calibration.solvers.statistics import Statistics
from emulant.calibration.solvers.together import Joiner
from emulant.calibration.sources import Source
from emulant.emulation.emulator import Emulator

RUNS, FEWEST_RUNS = 160, 10  # How many are left out.
LARGEST = 10.0  # The largest inflation, for each stream whose errors are taken as its own.
STEP = 0.02  # For slopes, in standard deviations of the design.
WIDER = 1.01  # The step of a difference in the variances.
MOST_FITTED = 0.4  # The largest share of the runs that fitting is taken to have used up.
CROWDED = 0.1  # Runs crowd where their held-out variance is below this share of the mean.
CONSTANT = 1e-12  # A value with this share of the largest variance would swamp the others' misfits.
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
    crowding = {e: _crowding(views[e], parameters) for e in found if found[e] > 1}

    def with_inflation(source: Source) -> Source:
        if source.stated_inflation or not source.blocks:
            return source
        if _can_leave_out(source.leading):
            return source.with_inflation(found[source.emulator], crowding.get(source.emulator, 1.0))
        # Streams that share an output count its error once.
        sharing = sum(any(s.output is source.output for s in group.sources) for group in groups)
        return source.with_inflation(sharing)

    adjusted = []
    for group in groups:
        group = replace(group, sources=list(map(with_inflation, group.sources)))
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
    runs, ends = inside_first(design, _usable(views))
    runs = runs[ends == 0] if np.sum(ends == 0) >= 3 * FEWEST_RUNS else runs
    if not free.any() or len(runs) < FEWEST_RUNS:
        return 1.0

    runs, n_free = evenly(runs, RUNS), int(free.sum())
    unit = space.scale(design)
    moving = np.isin(space.unit_names, np.array(space.names)[free])
    sd = unit.std(0)
    offsets = ((unit[runs] - unit.mean(0))[:, moving] / sd[moving])[:, :, None]
    steps = STEP * np.diag(sd)[moving]
    optimism = _optimism(views, n_free)
    left_out = [_left_out(view.source, runs, steps, optimism) for view in views]

    def information(inflation: float, factor: float) -> Array:
        """Return each run's products of its slopes and its error, weighted by the precision."""
        total, coupled = np.zeros((len(runs), n_free + 1, n_free + 1)), []
        for view, (vectors, variances) in zip(views, left_out, strict=True):
            variances = factor * view.source.with_inflation(inflation).inflated(variances)
            if _shares(view):
                coupled.append((view, vectors, variances))
            else:
                total += view.solver.gram(vectors, variances)
        return total + _joint_gram(coupled) if coupled else total

    inflation, alone = 1.0, sum(not _shares(view) for view in views)
    for _ in range(4):
        gram = information(inflation, 1.0)
        covariance = np.linalg.inv(gram[:, :-1, :-1] + np.eye(n_free))
        gain = covariance / np.sqrt(np.einsum("nii->ni", covariance))[:, :, None]
        # In posterior sds, the estimate's error is e - b: the emulator's `miss` e, less the prior's
        # pull b. So the emulator adds (e - b)² - b² to the squared error, which is what is `found`.
        # The posterior allows for it by the share of its variance that is `claimed`.
        from_emulator = (gram - information(inflation, WIDER))[:, :-1, :-1] / (WIDER - 1)
        claimed = np.vecdot(gain @ from_emulator, gain).mean()
        miss = (gain @ gram[:, :-1, -1:]).clip(-OUTLIER, OUTLIER)
        by_run = np.mean(miss * (miss - 2 * gain @ offsets), axis=(1, 2))
        # The mean over so few runs is rough, and too little inflation costs more than too much.
        found = by_run.mean() + by_run.std() / np.sqrt(len(runs))
        change = (found - claimed) / (claimed + 0.02)  # It is damped where neither matters.
        inflation = float(np.clip(inflation * (1 + change), 1, LARGEST * max(alone, 1)))
    return max(inflation, *(view.source.least_inflation for view in views))


def _usable(views: Sequence[View]) -> Array:
    """Return the runs that every view's output was fitted to."""
    return np.flatnonzero(np.all([view.source.used for view in views], axis=0))


def _crowding(views: Sequence[View], parameters: Parameters) -> float:
    """Return the share of v̄ to use: all of it, unless the runs crowd about the observations.

    After `refine`, the emulator may be a million times surer there than elsewhere, and a share of
    the variance elsewhere would undo all that the new runs gained.
    """
    runs = _usable(views)
    values, misfits = parameters.values(parameters.joint.sample(len(runs), 0)), np.zeros(len(runs))
    for source, _, group in views:
        values[:, source.columns] = source.emulator.design[runs]
        rows = np.vstack([source.mean - group.values, source.loadings])
        varies = group.spread > CONSTANT * group.spread.max()
        rows /= np.sqrt(np.where(varies, group.spread, np.inf))
        weights = np.column_stack([np.ones(len(runs)), source.evaluate(values)[0]])
        misfits += np.vecdot(weights @ (rows @ rows.T), weights)
    closest, near, overall = runs[np.argsort(misfits)[:FEWEST_RUNS]], 0.0, 0.0
    for source, solver, _ in views:
        sizes = source.output.held_out[1] @ np.einsum("bii->b", solver.statistics.blocks)
        near += sizes[(np.cumsum(source.used) - 1)[closest]].mean()
        overall += sizes.mean()
    return float(near / overall if near < CROWDED * overall else 1)


def _joint_gram(members: Sequence[tuple[View, Array, Array]]) -> Array:
    """`Diagonalised.gram` for views whose groups share errors, with their vectors and variances."""
    covariances, seen, matrices = [], [], []
    for view, vectors, variances in members:
        own = view.solver.statistics
        covariances.append(np.eye(own.moved) + np.tensordot(variances, own.blocks, 1))
        seen.append(vectors @ own.loadings)
        matrices.append(own.matrix[: own.moved])
    joiner = Joiner([view.group for view, _, _ in members], matrices)
    covariance = joiner(covariances, [variances for _, _, variances in members])
    white = bordered_root(covariance, np.concatenate(seen, axis=-1))[1]
    return np.asarray(white @ white.mT)


def _left_out(source: Source, runs: Array, steps: Array, optimism: float) -> tuple[Array, Array]:
    """Return the weights' slopes and errors (runs, p + 1, rank) without each run, and variances."""
    model, variances = source.model, source.output.held_out[1]
    rows = (np.cumsum(source.used) - 1)[runs]
    unit = model.space.scale(source.emulator.design[runs])
    weights = model.unit_weights_without(unit + np.vstack([steps, 0 * steps[0]])[:, None], rows)
    errors = (model.run_weights[rows] - weights[-1:]) * (optimism if source.within_loadings else 1)
    return np.vstack([(weights[:-1] - weights[-1]) / STEP, errors]).swapaxes(0, 1), variances[rows]


def _optimism(views: Sequence[View], n_free: int) -> float:
    """Return how much larger a new run's errors are than those of the runs left out in turn.

    The ranges and the errors' covariance were fitted to those runs. Each direction of that
    covariance counts as far as it outweighs the other errors, as in a ridge regression. Views that
    share errors have one covariance, and the others count by their mean.
    """
    shared, alone = [], []
    for view in views:
        typical, own = view.source.output.held_out[1].mean(0), view.solver.statistics
        covariance = np.tensordot(typical, own.blocks, 1)
        if _shares(view):
            shared.append((view.group, own.matrix[: own.moved], covariance[None], typical[None]))
        else:
            alone.append(covariance)
    if shared:
        groups, matrices, covariances, variances = zip(*shared, strict=True)
        alone.append(Joiner(groups, matrices)(covariances, variances)[0])
    sizes = [np.linalg.eigvalsh(covariance).clip(0) for covariance in alone]
    fitted = n_free + np.mean([np.sum(each / (1 + each)) for each in sizes])
    return float(1 / (1 - min(fitted / views[0].source.used.sum(), MOST_FITTED)))


def _shares(view: View) -> bool:
    return bool(view.group.shared) and len(view.group.sources) == 1
