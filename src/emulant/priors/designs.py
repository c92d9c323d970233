"""The prior that a design was drawn from, which is each parameter's default prior.

A design records it in the attributes of each parameter, as text and numbers that netCDF keeps:

- `lower` and `upper`: the bounds, if there are any;
- `scale`: "linear" or "log";
- `distribution`: the prior as JSON, unless it is uniform on that scale;
- `constraint`: the conditions on this parameter that every run meets, one to a line.
"""

import json
import math
from collections.abc import Mapping

import numpy as np

from emulant.arrays import Array
from emulant.errors import InputError
from emulant.priors.distributions import LogUniform, Prior, Uniform, from_dict

RECORDED = ("lower", "upper", "scale", "distribution", "constraint")

CHANCE = 1e-3  # Uniform random runs may pass for log-spaced ones about this often.
UNEVEN = 0.1  # Runs within this share of the range from even spacing are left on a linear scale.
# Over a factor of less than WIDE, any skewed design looks log-spaced. Only a geometric series then
# counts (to GRID_GAP of the range), or MANY values in a Latin hypercube (to LATIN_GAP strata).
WIDE, GRID_GAP, MANY, LATIN_GAP = 30, 0.02, 15, 1.5


def design_scale(name: str, values: Array, attrs: Mapping[str, object]) -> tuple[str, bool]:
    """Return a numeric parameter's scale, and whether it had to be judged from the runs.

    >>> design_scale("k", np.array([0.01, 0.1, 1, 10]), {})
    ('log', True)
    """
    stated = str(attrs.get("scale", "")).strip().casefold()
    lowest = min(values.min(), float(str(attrs.get("lower", math.inf))))
    if stated == "log" and lowest < 0:
        raise InputError(
            f"{name} has the attribute scale='log', but it goes down to {lowest:.4g}. If it "
            "already holds logarithms, clear its attributes."
        )
    if lowest <= 0:  # A control run at zero has no logarithm.
        return "linear", False
    if stated in ("linear", "log"):
        return stated, False
    return ("log", True) if is_log_spaced(values) else ("linear", False)


def design_prior(lower: float, upper: float, scale: str, distribution: str) -> Prior:
    """Return the prior that a design's attributes describe."""
    if distribution.startswith("{"):  # Other programs use this attribute for prose.
        return from_dict(json.loads(distribution))
    return (LogUniform if scale == "log" else Uniform)(lower, upper)


def record(prior: Prior) -> dict[str, float | str]:
    """Return the attributes from which `design_prior` recovers this prior."""
    attrs: dict[str, float | str] = {"scale": prior.scale}
    if np.isfinite(prior.support).all():
        attrs["lower"], attrs["upper"] = prior.support
    if not isinstance(prior, Uniform | LogUniform) and prior.is_storable:
        attrs["distribution"] = json.dumps(prior.to_dict())
    return attrs


def is_log_spaced(values: Array) -> bool:
    """Return whether positive values are plainly spread evenly in their logarithm.

    They must be far more even on that scale than on a linear one, and too even for chance. The
    chance that k uniform values fall so is the ratio of the uniform to the log-uniform likelihood,
    times the probability that k log-uniform values all lie within g of a regular grid, which is at
    most k! (2g)^k. So a short geometric series counts, as does a large random sample.
    """
    distinct = np.unique(values).astype(float)
    if len(distinct) < 3:
        return False
    logs = np.log(distinct)
    linear_gap, log_gap = _gap_from_grid(distinct), _gap_from_grid(logs)
    if linear_gap < max(UNEVEN, 2 * log_gap):
        return False
    regular = log_gap < (LATIN_GAP / len(distinct) if len(distinct) >= MANY else GRID_GAP)
    if distinct[-1] < WIDE * distinct[0] and not regular:
        return False
    k = len(distinct) - 2  # The smallest and the largest only set the range.
    log_ratio = logs[1:-1].sum() + k * math.log(np.ptp(logs) / np.ptp(distinct))
    log_regular = math.lgamma(k + 1) + k * math.log(2 * log_gap) if log_gap else -math.inf
    return bool(log_ratio + min(log_regular, 0) < math.log(CHANCE))


def _gap_from_grid(ordered: Array) -> float:
    """Return how far sorted values stray from even spacing, as a share of their range."""
    positions = (ordered - ordered[0]) / np.ptp(ordered)
    return float(np.abs(positions - np.linspace(0, 1, len(ordered))).max())
