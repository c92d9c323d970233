"""Label the draws of a calibration, and those of its prior."""

from typing import Any

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.calibration.problem import Problem
from emulant.emulation.constraints import condition
from emulant.priors.multivariate import Hierarchy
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
    """Return draws of the prior, for ArviZ. Independent priors give evenly spaced quantiles."""
    parameters, attrs, variables = problem.parameters, _attributes(problem), {}
    rng, count = np.random.default_rng(0), PRIOR_DRAWS * (1 if problem.joint.independent else 8)
    unit = np.column_stack([(rng.permutation(count) + 0.5) / count for _ in problem.names])
    points = problem.joint.from_unit(unit)
    for name, levels, values in zip(problem.names, unit.T, points.T, strict=True):
        text = _prior_text(problem, name)
        if {"levels", "flag_meanings"} & set(attrs[name]):
            prior = problem.priors[name]
            probabilities = np.diff(prior.cdf(np.arange(round(prior.support[1]) + 1)))
            values = np.floor(values)
            if name in parameters.odds:
                probabilities = parameters.odds[name] / len(parameters.odds[name])
                values = np.searchsorted(probabilities.cumsum(), levels)
            text = "probabilities " + ", ".join(f"{p:.3g}" for p in probabilities)
            text = "equal probabilities" if np.ptp(probabilities) < 1e-9 else text
        values = parameters.decode(name, values)[None]
        variables[name] = xr.Variable(("chain", "draw"), values, attrs[name] | {"prior": text})
    return xr.Dataset(variables, {"chain": [0], "draw": np.arange(count)})


def _prior_text(problem: Problem, name: str) -> str:
    """Describe a column's prior, with whatever ties it to others."""
    text, parameters = repr(problem.priors[name]), problem.parameters
    for columns, prior in parameters.blocks:
        names = [problem.names[i] for i in columns]
        if isinstance(prior, Hierarchy) and name in names[2:]:
            family = "LogNormal" if prior.mean.scale == "log" else "Normal"
            text = f"{family} about {names[0]}, with sd {names[1]}"
        elif not isinstance(prior, Hierarchy) and name in names and len(names) > 1:
            text += f", jointly with {', '.join(other for other in names if other != name)}"
    known_as = {name, *(k for k, own in parameters.per_stream.items() if name in own.values())}
    for test in parameters.constraint if name in parameters.priors else ():
        if callable(test):
            text += ", under a constraint"
        elif known_as.intersection(condition(test).names):
            text += f", where {test}"
    return text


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
    for name, prior in problem.parameters.priors.items():  # Plots follow the prior's scale.
        described[name].pop("scale", None)
        described[name] |= {"scale": "log"} if prior.scale == "log" else {}
    return described


def _summary(table: xr.Dataset, posterior: xr.Dataset) -> xr.Dataset:
    """Redo the rows of the quantities that were sampled in another form. Forms have no row."""
    sampled, keys = list(table["parameter"].to_numpy()), list(map(str, table))
    known, rows = np.array([table[key].to_numpy() for key in keys]).T, {}
    for name, draws in posterior.items():
        if "design_range" in draws.attrs:
            rows[name] = known[sampled.index(name)]
        elif "flag_meanings" not in draws.attrs:
            values = np.where(draws < draws.attrs.get("negligible", -np.inf), 0, draws)
            marginal = Marginal.of(values, table.attrs["probability"])
            row = {"sd": marginal.sd, "ess": marginal.ess}
            for key in ("mean", "lower", "median", "upper"):
                estimate = getattr(marginal, key)  # On a grid's last value, all batches agree.
                row[key], row[f"{key}_mcse"] = estimate.value, np.nan_to_num(estimate.error)
            rows[name] = np.array([row[key] for key in keys])
    pairs = zip(keys, np.transpose(list(rows.values())), strict=True)
    columns = {key: ("parameter", column, table[key].attrs) for key, column in pairs}
    return xr.Dataset(columns, {"parameter": list(rows)}, table.attrs)
