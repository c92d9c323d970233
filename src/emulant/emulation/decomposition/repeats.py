"""Runs that only repeat others. Each would predict its twin, and so feign accuracy."""

import numpy as np

from emulant.arrays import Array

STOCHASTIC = (
    0.05  # The share of runs at repeated inputs whose outputs differ, if chance is at work.
)


def repeats(inputs: Array, outputs: Array) -> Array:
    """Mark the runs that add nothing, given `outputs` (runs, k) of about unit size.

    Those are copies, and all but one of the runs that differ only in a parameter with no effect.
    A stochastic simulator has none: its replicates may agree by chance, as small counts do.
    """
    first = firsts(inputs)
    replicates = first != np.arange(len(inputs))
    if replicates.any() and np.mean(~_same(outputs, first)[replicates]) > STOCHASTIC:
        return np.zeros(len(inputs), bool)
    active = np.ones(inputs.shape[1], bool)
    for column in np.flatnonzero(_has_ties(inputs)):
        others = active & (np.arange(len(active)) != column)
        first = firsts(inputs[:, others])
        moved = inputs[first, column] != inputs[:, column]
        if others.any() and moved.mean() > 0.25 and _same(outputs, first)[moved].all():
            active = others
    # Keep a different twin each time, so that the kept runs still span the idle parameters.
    order = np.lexsort((*outputs.T.round(6) ** 2, *inputs.T, *inputs[:, active].T))
    inputs, outputs = inputs[order][:, active], outputs[order]
    before = np.roll(np.arange(len(order)), 1)
    starts = np.flatnonzero(~((inputs == inputs[before]).all(1) & _same(outputs, before)))
    kept = starts + np.arange(len(starts)) % np.diff(starts, append=len(order))
    return np.isin(np.arange(len(order)), order[kept], invert=True)


def _has_ties(inputs: Array) -> Array:
    """Mark the columns for which all the others have repeated values."""
    distinct = (np.diff(np.sort(inputs, axis=0), axis=0) != 0).all(0)
    return np.asarray(distinct.sum() - distinct == 0)


def firsts(rows: Array) -> Array:
    """Return the index of the first row that equals each row."""
    _, first, inverse = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    return np.asarray(first[inverse])


def _same(outputs: Array, other: Array) -> Array:
    return np.asarray(np.abs(outputs - outputs[other]).max(1, initial=0) < 1e-6)
