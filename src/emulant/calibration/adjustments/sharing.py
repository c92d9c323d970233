"""Let streams share the errors of their emulator, where those are correlated and large enough.

Outputs of one simulator are hard to emulate at the same inputs, so their errors are correlated.
Taken as independent they would average out, and the answer would depend on how the same numbers
were split into outputs. Streams on one output share its error entirely.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import linalg

from emulant.arrays import Array
from emulant.calibration.model import Group, SharedErrors, shared_correlation
from emulant.calibration.solvers.statistics import Statistics
from emulant.covariance.simple import Dense
from emulant.emulation.emulator import Emulator

NEGLIGIBLE = 0.02  # The sum of a group's squared correlations with the others, in all their errors.
MOST_STATISTICS = 128  # Groups that share errors are factorised together at every point.


def sharing(groups: Sequence[Group], statistics: Sequence[Statistics]) -> list[Group]:
    """Return the groups with their emulators' errors among those that they share.

    If that takes too many statistics, the most strongly correlated groups are kept, and inflation
    alone allows for the others. The result records `shares_emulator_error`.
    """
    groups, by_inputs = list(groups), dict[tuple[Emulator, bytes], list[int]]()
    for i, group in enumerate(groups):
        source = group.sources[0]
        alone = len(group.sources) == 1 and not source.regimes and np.isnan(source.controls).all()
        if alone and source.model.blocks and source.within_loadings:
            # Experiments with parameters of their own meet the emulator at different inputs.
            by_inputs.setdefault((source.emulator, source.columns.tobytes()), []).append(i)

    for (emulator, _), members in by_inputs.items():
        if len(members) < 2:
            continue
        shared = _with_shared(emulator, [groups[i] for i in members])
        strengths = _strengths(shared, [statistics[i] for i in members])
        order = np.argsort(-strengths)
        sizes = np.cumsum([statistics[members[j]].moved for j in order])
        kept = order[(strengths[order] > NEGLIGIBLE) & (sizes <= MOST_STATISTICS)]
        for j in kept if len(kept) > 1 else ():
            groups[members[j]] = shared[j]
    return groups


def _with_shared(emulator: Emulator, groups: list[Group]) -> list[Group]:
    outputs = {group.sources[0].output: group.comparisons[0].stream.output for group in groups}
    ranks = [len(output.model.loadings) for output in outputs]
    correlation = emulator.error_correlation(list(outputs.values())) if len(outputs) > 1 else None
    root = np.eye(sum(ranks)) if correlation is None else Dense(correlation).root
    roots = dict(zip(outputs, np.split(root, np.cumsum(ranks)[:-1], axis=1), strict=True))
    shared = []
    for group in groups:
        (source,) = group.sources
        blocks = source.model.by_weight(np.arange(len(source.blocks))[None])[0]
        key = emulator, source.columns.tobytes()
        errors = SharedErrors(key, roots[source.output], source.error_loadings, blocks)
        for stream in source.streams:
            group = group.recording(stream, shares_emulator_error=1)
        shared.append(replace(group, shared=(errors, *group.shared)))
    return shared


def _strengths(groups: list[Group], statistics: list[Statistics]) -> Array:
    """Return each group's squared correlations with the others, summed, at typical variances."""
    only, whitened = [replace(group, shared=group.shared[:1]) for group in groups], []
    for group, own in zip(only, statistics, strict=True):
        seen = group.shared_patterns @ own.matrix[: own.moved].T
        seen *= group.shared_sds(group.typical[None]).T
        turn, sizes, _ = np.linalg.svd(seen, full_matrices=False)
        whitened.append(turn * sizes / np.hypot(1, sizes))
    factor = linalg.block_diag(*whitened)
    squares = np.sum((factor.T @ shared_correlation(only) @ factor) ** 2, axis=1)
    owner = np.repeat(np.arange(len(groups)), [each.shape[1] for each in whitened])
    return np.bincount(owner, squares, len(groups))
