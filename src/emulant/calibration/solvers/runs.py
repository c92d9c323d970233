"""The likelihood of the simulator's own runs, which have no emulator error."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from scipy import linalg
from scipy.special import logsumexp

from emulant.arrays import Array
from emulant.calibration.errors.base import locate
from emulant.calibration.model import EMULATOR, Group
from emulant.calibration.solvers.statistics import Statistics
from emulant.priors import Joint, Prior

DRAWS, SCALES = 256, 256  # Of the hyperparameters, and of the first term's scale at each.


def of_runs(
    group: Group, runs: Mapping[str, xr.DataArray] | xr.Dataset, nuisance: Array | None
) -> Array:
    """Return each run's log likelihood, at one row of `nuisance` or averaged over its priors."""
    group = group if nuisance is None else group.holding(nuisance)
    seen = np.hstack([each.view(runs[each.stream.output]) for each in group.comparisons])
    whole, result = np.isfinite(seen).all(1), np.full(len(seen), np.nan)
    statistics = Statistics.of(group, group.parts(EMULATOR), seen[whole] - group.mean)
    residuals = np.tile(statistics.data, (whole.sum(), 1))
    residuals[:, : statistics.moved] -= statistics.loadings
    if group.terms:
        result[whole] = statistics.constant + _averaged(group, statistics, residuals)
    else:
        result[whole] = statistics.constant - 0.5 * np.vecdot(residuals, residuals)
    return result


def _averaged(group: Group, statistics: Statistics, residuals: Array) -> Array:
    """Average over a Latin hypercube of hyperparameters, and over the first scale on a grid."""
    rng, levels = np.random.default_rng(0), (np.arange(DRAWS) + 0.5) / DRAWS
    unit = np.column_stack([rng.permutation(levels) for _ in group.priors])
    (first, shapes), *others = locate(group.terms, Joint(group.priors).quantile(unit))
    prior = group.priors.get(f"{group.terms[0].name}_scale")
    scales, masses = _scale_grid(prior) if prior else (first[:1], np.ones(1))
    # Draws that differ only in the first scale give the same sum over its grid.
    rest = np.column_stack([shapes, *(column for pair in others for column in pair)])
    _, distinct, copies = np.unique(rest, axis=0, return_index=True, return_counts=True)
    logs = []
    for draw in distinct:
        noise = np.eye(len(statistics.data))
        for term, (own_scales, own_shapes) in enumerate(others, 1):
            noise += own_scales[draw] ** 2 * statistics.covariance(term, own_shapes[draw])
        values, axes = linalg.eigh(statistics.covariance(0, shapes[draw]), noise)
        variance = 1 + np.outer(scales**2, values.clip(0))
        penalty = np.log(variance).sum(1) + np.linalg.slogdet(noise)[1]
        squares = (1 / variance) @ ((residuals @ axes) ** 2).T
        logs.append(logsumexp(-0.5 * (squares + penalty[:, None]), 0, masses[:, None]))
    return np.asarray(logsumexp(logs, 0, copies[:, None] / DRAWS))


def _scale_grid(prior: Prior) -> tuple[Array, Array]:
    """Return a geometric grid of scales, and the prior's mass around each."""
    low, high = prior.quantile([1e-7, 1 - 1e-7])
    edges = np.geomspace(max(low, 1e-12 * high), high, SCALES + 1)
    masses = np.diff(np.r_[0, prior.cdf(edges[1:])])
    return np.sqrt(edges[1:] * edges[:-1]), np.maximum(masses, 1e-300)
