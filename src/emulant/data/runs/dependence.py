"""Telling scalar outputs from parameters: a design's columns are even and independent."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

EVEN_RUNS = 50  # With fewer, noise often passes `is_even`.
_MOST_RUNS = 500


def can_tell(runs: int, count: int) -> bool:
    """Whether there are enough runs to show that a variable follows from `count` others."""
    return runs >= 2 * count + 12


def is_even(values: xr.DataArray) -> bool:
    """Whether values, or their logarithms, fill their range as a design's do, and noise does not.

    The range of even values is √12 standard deviations. That of noise is more, since it has tails.
    A stratified design may have tails too, but its neighbouring gaps are more alike than chance's.
    """
    levels = np.unique(values.to_numpy().astype(float))
    levels = levels[np.isfinite(levels)]
    if levels.size < 10:
        return True
    gaps = np.diff(levels)
    if np.mean(abs(np.diff(gaps)) / (gaps[1:] + gaps[:-1])) < 0.5 - 0.75 / np.sqrt(levels.size):
        return True
    most = np.sqrt(12) * (1 + 1.2 / np.sqrt(levels.size))  # Chance, for a random uniform design.
    scales = [levels, np.log(abs(levels))] if levels[0] * levels[-1] > 0 else [levels]
    return any(np.ptp(x) <= most * x.std(ddof=1) for x in scales)


def follows(ensemble: xr.Dataset, name: str, others: Sequence[str]) -> bool:
    """Whether a polynomial in the ranks of `others` explains much of a variable, beyond chance."""
    from scipy.special import betainc

    picked = np.sort(np.random.default_rng(0).permutation(ensemble.sizes["run"])[:_MOST_RUNS])
    table = pd.DataFrame({key: ensemble.variables[key][picked] for key in (name, *others)})
    ranks = table.rank(pct=True).fillna(0.5).to_numpy() - 0.5
    y, x = ranks[:, 0] - ranks[:, 0].mean(), ranks[:, 1:]
    left, right = np.triu_indices(len(others))
    products = [x[:, left] * x[:, right]] if can_tell(y.size, left.size) else []
    for terms in ([x], [x, *products], [x, x**2, x**3, x**4]):
        design = np.column_stack([np.ones(y.size), *terms])
        if y.any() and can_tell(y.size, design.shape[1] - 1):
            slopes, _, rank, _ = np.linalg.lstsq(design, y)
            unexplained = np.mean((y - design @ slopes) ** 2) / y.var()
            chance = betainc((y.size - rank) / 2, (rank - 1) / 2, unexplained)  # The F test.
            if unexplained < 0.7 and chance < 1e-4 / len(others):
                return True
    return False
