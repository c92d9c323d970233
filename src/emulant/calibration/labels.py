"""Label the draws of a calibration, and those of its prior."""

from typing import Any

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.calibration.problem import Problem
from emulant.sampling.stopping import Marginal

PRIOR_DRAWS = 256


def labelled(problem: Problem, points: Array, sampled: xr.DataTree) -> dict[str, xr.Dataset]:
    """Return the groups `posterior`, `summary` and any `constant_data`, for a sampler's result.

    `points` are its draws in the problem's own columns, one chain after another.
    """
    draws, attrs, variables = sampled["posterior"].to_dataset(), _attributes(problem), {}
    shape = draws.sizes["chain"], draws.sizes["draw"]
    for name, column in zip(problem.names, points.T, strict=True):
        values = problem.parameters.decode(name, column).reshape(shape)
        variables[name] = xr.Variable(("chain", "draw"), values, attrs[name])
    posterior = xr.Dataset(variables, draws.coords)
    summary = _summary(sampled["summary"].to_dataset(), posterior)
    groups = {"posterior": posterior, "summary": summary}
    if held := problem.parameters.stated:
        groups["constant_data"] = xr.Dataset({k: ((), v, attrs[k]) for k, v in held.items()})
    return groups


def prior_draws(problem: Problem) -> xr.Dataset:
    """Return evenly spaced quantiles of each prior, as ArviZ's draws from it."""
    levels, attrs, variables = (
        (np.arange(PRIOR_DRAWS) + 0.5) / PRIOR_DRAWS,
        _attributes(problem),
        {},
    )
    rng = np.random.default_rng(0)
    for name, prior in problem.priors.items():
        values, text = prior.quantile(levels), repr(prior)
        if {"levels", "flag_meanings"} & set(attrs[name]):
            values, text = np.floor(values), "equal probabilities"
        if name in problem.parameters.odds:
            odds = problem.parameters.odds[name]
            values = np.searchsorted(np.cumsum(odds) / len(odds), levels)
            text = "probabilities " + ", ".join(f"{p:.3g}" for p in odds / len(odds))
        values = problem.parameters.decode(name, rng.permutation(values))
        variables[name] = xr.Variable(
            ("chain", "draw"), values[None], attrs[name] | {"prior": text}
        )
    return xr.Dataset(variables, {"chain": [0], "draw": np.arange(len(levels))})


def _attributes(problem: Problem) -> dict[str, dict[str, Any]]:
    described: dict[str, dict[str, Any]] = {}
    for term in (term for group in problem.groups for term in group.terms):
        described |= {name: dict(attrs) for name, attrs in term.attrs.items()}
    for parameter in problem.parameters.space.parameters:
        described[parameter.name] = dict(parameter.attrs)
        if parameter.levels:
            described[parameter.name]["levels"] = "\n".join(map(str, parameter.levels))
        else:
            described[parameter.name]["design_range"] = [parameter.smallest, parameter.largest]
    return described


def _summary(table: xr.Dataset, posterior: xr.Dataset) -> xr.Dataset:
    """Redo the rows of the quantities that were sampled in another form. Forms have no row."""
    sampled, keys = list(table["parameter"].to_numpy()), list(map(str, table))
    known, rows = np.array([table[key].to_numpy() for key in keys]).T, {}
    for name, draws in posterior.items():
        if "design_range" in draws.attrs:
            rows[name] = known[sampled.index(name)]
        elif "flag_meanings" not in draws.attrs:
            marginal = Marginal.of(draws.to_numpy(), table.attrs["probability"])
            row = {"sd": marginal.sd, "ess": marginal.ess}
            for key in ("mean", "lower", "median", "upper"):
                estimate = getattr(marginal, key)  # On a grid's last value, all batches agree.
                row[key], row[f"{key}_mcse"] = estimate.value, np.nan_to_num(estimate.error)
            rows[name] = np.array([row[key] for key in keys])
    pairs = zip(keys, np.transpose(list(rows.values())), strict=True)
    columns = {key: ("parameter", column, table[key].attrs) for key, column in pairs}
    return xr.Dataset(columns, {"parameter": list(rows)}, table.attrs)
