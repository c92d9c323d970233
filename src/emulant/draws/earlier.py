"""An earlier posterior as a prior."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from emulant.arrays import Array, evenly
from emulant.errors import InputError, unknown
from emulant.priors import LogNormal, MultivariateNormal, Normal, Prior
from emulant.priors.joint import names_in
from emulant.priors.mixtures import ScoreMixture
from emulant.priors.scores import Scores
from emulant.sampling.fitting import fit_moments, folds

MOST_DRAWS, LEAST_DRAWS_PER_PARAMETER = 12_000, 30
MOST_COMPONENTS = 32


def with_earlier_fitted(
    priors: Mapping[str | tuple[str, ...], object], defaults: Mapping[str, Prior]
) -> dict[str | tuple[str, ...], object]:
    """Return the priors, with each result among them replaced by a density fitted to its draws.

    A parameter keeps the bounds and the scale of its prior in `defaults`, if the draws lie within.
    """
    return {
        key: _fitted(prior, names_in(key), defaults) if isinstance(prior, xr.DataTree) else prior
        for key, prior in priors.items()
    }


def sampled_names(result: xr.DataTree) -> list[str]:
    """Return the names of a result's quantities that have one number in each draw."""
    if "posterior" not in result.children:
        raise InputError(
            f"A result given as a prior has the groups {list(result.children)}, and no posterior. "
            "Give the whole result of calibrate or sample_posterior."
        )
    draws = result["posterior"].to_dataset()
    return [str(name) for name in draws if draws[name].dims == ("chain", "draw")]


def _fitted(
    result: xr.DataTree, names: Sequence[str], defaults: Mapping[str, Prior]
) -> ScoreMixture:
    for name in names:
        if name not in sampled_names(result):
            raise unknown("parameter in the earlier posterior called", name, sampled_names(result))
    draws = np.column_stack([result["posterior"][name].to_numpy().ravel() for name in names])
    if len(draws) < LEAST_DRAWS_PER_PARAMETER * len(names) or not np.ptp(draws, axis=0).all():
        raise InputError(
            f"The earlier posterior's {len(draws)} draws of {list(names)} are too few, or do not "
            "vary. Sample it for longer."
        )
    references = [_reference(x, defaults.get(name)) for name, x in zip(names, draws.T, strict=True)]
    z = Scores(references).of(evenly(draws, MOST_DRAWS))
    fitted = fit_moments(folds(z), MOST_COMPONENTS)
    components = list(map(MultivariateNormal, fitted.means, fitted.factors @ fitted.factors.mT))
    return ScoreMixture(references, fitted.weights, components, "an earlier posterior")


def _reference(draws: Array, default: Prior | None) -> Prior:
    """Return a prior whose support holds the draws, and on whose scores they are fitted."""
    if default and default.support[0] < draws.min() and draws.max() < default.support[1]:
        return default
    if draws.min() > 0:
        return LogNormal(np.log(draws).mean(), np.log(draws).std())
    return Normal(draws.mean(), draws.std())
