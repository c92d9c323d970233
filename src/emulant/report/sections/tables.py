"""Numbers and intervals as the cells of a table."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from emulant.report.results import codes, levels
from emulant.sampling import rounded

STEPS_PER_INTERVAL = 40  # An interval's ends are given to about a tenth of a standard deviation.


def number(value: object) -> str:
    """Return a float to three digits, and anything else as it is."""
    if not isinstance(value, float | np.floating):
        return str(value)
    if np.isnan(value):
        return "–"
    return f"{value:.0f}" if 999 < abs(float(value)) < 1e6 else f"{value:.3g}"


def table(rows: Mapping[str, Mapping[str, object]], corner: str) -> pd.DataFrame:
    """Return named rows as a table, with `corner` over their names."""
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name=corner), dtype=object)


def median_and_interval(values: xr.DataArray, probability: float = 0.95) -> tuple[str, str]:
    """Return the median and the central interval, or a category's mode and probabilities."""
    if names := levels(values):
        shares = np.bincount(codes(values).astype(int), minlength=len(names)) / values.size
        pairs = zip(names, shares, strict=True)
        return names[shares.argmax()], ", ".join(f"{name}: {share:.0%}" for name, share in pairs)

    if "median" in values.attrs:  # A comparison kept few draws, and the quantiles of all.
        ends = np.array([values.attrs[key] for key in ("median", "lower", "upper")])
    else:
        tail = (1 - probability) / 2
        ends = np.quantile(codes(values), [0.5, tail, 1 - tail])
    steps = np.full(3, np.ptp(ends) / STEPS_PER_INTERVAL)
    if ends.min() > 0:  # A rate that spans decades must not be rounded to zero.
        steps = np.minimum(steps, ends)
    median, lower, upper = map(rounded, ends, steps)
    return median, f"{lower} to {upper}"
