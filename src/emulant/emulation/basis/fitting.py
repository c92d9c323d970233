"""The basis emulator: processes for the leading components, and a remainder for the rest."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from emulant import parallel
from emulant.arrays import Array
from emulant.covariance.simple import LowRank
from emulant.emulation.basis.components import NEGLIGIBLE, Settings, fit_groups, improved
from emulant.emulation.basis.variances import calibrated
from emulant.emulation.blocks import BlockModel
from emulant.emulation.decomposition.gaps import Filler
from emulant.emulation.decomposition.principal import Decomposition, centre
from emulant.emulation.decomposition.runs import side_by_side
from emulant.emulation.space import Space
from emulant.gp.held_out import Fit, widening
from emulant.gp.hyperpriors import TRENDS

MAX_COMPONENTS = 63
MAX_REMAINDER = 100
LOADING_VALUES = 2**25  # Fields with very many cells keep fewer patterns, but at least 15.


class Fitted(NamedTuple):
    """A model, each run's held-out weights and variances, and what was chosen."""

    model: BlockModel
    held_out: tuple[Array, Array]
    choices: dict[str, Any]


def fit_basis(space: Space, inputs: Array, found: Decomposition, settings: Settings) -> Fitted:
    """Fit the emulator of one output to its principal components, at the used runs' `inputs`."""
    count, cells = found.runs.shape
    affordable = max(15, LOADING_VALUES // cells)
    most = max(1, min(affordable, count // 2, found.above_noise))
    unit, names = space.scale(inputs), np.array(space.unit_names)
    parameters = [np.flatnonzero(names == name) for name in dict.fromkeys(names)]
    components = min(most, MAX_COMPONENTS)
    with parallel.threads_for(count):
        stated = _stated_variances(found, settings.components or components)
        plain = fit_groups(unit, found.scores, found.variances, settings, components, stated)
        groups, scale = improved(plain, found.scores, found.variances, settings, parameters, stated)
        blocks, root, held_out = calibrated(groups, unit, space.continuous)
    rank = len(root)
    shrinkage = _remainder_shares(found.variances, root, most if cells > most else cells)
    project = partial(_project, found.filler, found.scores, root, shrinkage)
    patterns = found.runs.map(project, found.variance, combine=side_by_side)
    remainder = LowRank(patterns[rank:-1], patterns[-1])
    mixing = np.ascontiguousarray(solve_triangular(root, np.eye(rank)))
    model = BlockModel(space, found.mean, patterns[:rank], mixing, blocks, remainder, scale)
    choices = {
        "components": f"{rank}, with {found.variances[:rank].sum():.3%} of the variance",
        "blocks": [group.errors.shape[1] for group in groups],
    }
    if groups:
        choices |= _describe(names, groups)
    if scale:
        choices["remainder varies with"] = _listed(names, scale.varies_with)
    return Fitted(model, (held_out[0] @ mixing, held_out[1]), choices)


def _stated_variances(found: Decomposition, components: int) -> Array | None:
    """Return the variances (runs, components) that stated errors give the leading scores.

    The errors are taken as independent between cells.
    """
    errors = found.runs.fitted_errors()
    if errors is None:
        return None
    patterns = found.scores[:, :components].T @ found.centred() / len(found.scores)
    projections = patterns * found.weights / (patterns**2 @ found.weights)[:, None]
    return np.asarray(np.broadcast_to(errors**2, found.runs.shape) @ projections.T**2)


def _remainder_shares(variances: Array, root: Array, most: int) -> Array:
    """Return, for each component that the remainder keeps, the share that stays in its pattern.

    The largest discarded variance is taken off each and spread over the cells, because a new run's
    noise does not follow the patterns of the old runs' noise.
    """
    rank = len(root)
    error = (root**2).sum(0) @ variances[:rank]
    rest = np.append(variances[rank:], 0)
    matters = np.sum(np.cumsum(rest[::-1]) > NEGLIGIBLE * 1e-2 * error)
    kept = max(0, min(matters, MAX_REMAINDER, most - rank))
    return np.asarray(1 - rest[kept] / rest[:kept])


def _project(
    filler: Filler | None, scores: Array, root: Array, shares: Array, values: Array, variance: Array
) -> Array:
    """Return, for a piece of cells, the loadings, the remainder's factor, and its diagonal."""
    centred, _, _, hidden = centre(values, filler)
    count, rank, varies = len(values), len(root), variance > 0
    sizes = np.sqrt(np.concatenate([np.ones(rank), shares]))
    patterns = (scores[:, : len(sizes)] * sizes / count).T @ centred
    patterns[:, ~varies] = 0
    noise = (variance - np.einsum("ij,ij->j", patterns, patterns)).clip(1e-14 * variance)
    new_run = (count + 1) / (count - 1) * widening(count)
    factor = patterns[rank:] * np.sqrt(new_run)
    return np.vstack([root @ patterns[:rank], factor, noise * new_run + hidden * varies])


def _describe(names: Array, groups: list[Fit]) -> dict[str, str]:
    """Describe the leading process, and what sets any process apart from the plain one."""
    hyper = groups[0].process.hyper
    kernels = (each.process.hyper for each in groups)
    choices = {
        "kernel": ", ".join(dict.fromkeys("ANOVA" if h.anova else h.kernel for h in kernels)),
        "warped": _listed(names, np.abs(hyper.warp) > 1) or "none",
        "spread varies with": _listed(names, np.abs(hyper.tilt) > 0.5) or "none",
        "trend": TRENDS[np.flatnonzero(hyper.trend > 0.1)[-1]],
    }
    for key in dict.fromkeys(key for group in groups for key in group.choices):
        columns = [group.choices[key] for group in groups if key in group.choices]
        choices[key] = _listed(names, np.unique(np.concatenate(columns))) or "used"
    return choices


def _listed(names: Array, columns: Array) -> str:
    return ", ".join(dict.fromkeys(names[columns]))
