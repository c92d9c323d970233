"""The correlation between the emulator's errors in different outputs, from held-out runs."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from scipy.linalg import block_diag
from scipy.stats import chi2

from emulant.arrays import Array
from emulant.emulation.blocks import BlockModel

SIGNIFICANCE = 0.05


class HeldOut(Protocol):
    """A model, the runs that it `used`, and their weights and variances given the others."""

    @property
    def model(self) -> BlockModel: ...
    @property
    def used(self) -> Array: ...
    @property
    def held_out(self) -> tuple[Array, Array]: ...


def error_correlation(outputs: Sequence[HeldOut]) -> Array | None:
    """Return the correlation of the errors in the outputs' weights, or None if none shows.

    Outputs that share a basis have the very same errors.
    """
    distinct = {output.model.blocks: output for output in outputs}
    errors = [_standardised_errors(output) for output in distinct.values()]
    correlation = _estimate(errors)
    if len(distinct) == len(outputs):
        return correlation
    ends = np.cumsum([each.shape[1] for each in errors])
    own_rows = dict(zip(distinct, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    rows = np.concatenate([own_rows[output.model.blocks] for output in outputs])
    whole = np.eye(int(ends[-1])) if correlation is None else correlation
    return np.asarray(whole[np.ix_(rows, rows)])


def _standardised_errors(output: HeldOut) -> Array:
    """Return the held-out errors (all runs, rank) of the weights, with NaN in unused runs."""
    (weights, variances), model = output.held_out, output.model
    errors = np.full((len(output.used), weights.shape[1]), np.nan)
    if weights.size:
        errors[output.used] = (model.run_weights - weights) / np.sqrt(model.by_weight(variances))
    return errors


def _estimate(errors: Sequence[Array]) -> Array | None:
    """Return the correlation of several outputs' errors, or None if they show none.

    Each array has the standardised errors (runs, weights) of one output, which are uncorrelated
    among themselves, and NaN in the runs that it lacks. With K weights in all and n runs, the
    sample correlation is shrunk towards none by (K / n)², or by Ledoit and Wolf's share if that is
    less. So a few outputs keep the sample covariance, as the cells of one output do.
    """
    whitened = np.hstack([_whitened(each) for each in errors])
    count, size = whitened.shape
    between = block_diag(*(np.ones((each.shape[1],) * 2) for each in errors)) == 0
    if not between.any():
        return None
    sample = whitened.T @ whitened
    # Under independence each entry has a variance of 1 / n, and appears twice.
    statistic, pairs = count * np.sum(sample[between] ** 2) / 2, between.sum() / 2
    largest = count * np.max(sample[between] ** 2)
    if min(chi2.sf(statistic, pairs), pairs * chi2.sf(largest, 1)) > SIGNIFICANCE:
        return None
    shrinkage = min((size / count) ** 2, pairs / statistic, 1.0)
    return np.where(between, (1 - shrinkage) * sample, np.eye(size))


def _whitened(errors: Array) -> Array:
    """Return the nearest matrix with orthonormal columns, so that the blocks stay identities."""
    left, _, right = np.linalg.svd(np.nan_to_num(errors), full_matrices=False)
    return np.asarray(left @ right)
