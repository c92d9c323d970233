"""Runs that only repeat others. Each would predict its twin, and so feign accuracy."""

import numpy as np

from emulant.arrays import Array
from emulant.gp.sites import distinct

# The share of runs at repeated inputs whose outputs differ, if chance is at work.
STOCHASTIC = 0.05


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
        if not others.any():
            break
        first = firsts(inputs[:, others])
        moved = inputs[first, column] != inputs[:, column]
        if moved.mean() > 0.25 and _same(outputs, first)[moved].all():
            active = others
    if active.all() and not replicates.any():
        return np.zeros(len(inputs), bool)
    # Keep a different twin each time, so that the kept runs still span the idle parameters.
    order = np.lexsort((*outputs.T.round(6) ** 2, *inputs.T, *inputs[:, active].T))
    inputs, outputs = inputs[order][:, active], outputs[order]
    before = np.roll(np.arange(len(order)), 1)
    starts = np.flatnonzero(~((inputs == inputs[before]).all(1) & _same(outputs, before)))
    kept = starts + np.arange(len(starts)) % np.diff(starts, append=len(order))
    return np.isin(np.arange(len(order)), order[kept], invert=True)


def _has_ties(inputs: Array) -> Array:
    """Mark the columns for which all the others have repeated values."""
    untied = (np.diff(np.sort(inputs, axis=0), axis=0) != 0).all(0)
    return np.asarray(untied.sum() - untied == 0)


def firsts(rows: Array) -> Array:
    """Return the index of the first row that equals each row."""
    first, index = distinct(rows)
    return np.asarray(first[index])


def _same(outputs: Array, other: Array) -> Array:
    return np.asarray(np.abs(outputs - outputs[other]).max(1, initial=0) < 1e-6)
