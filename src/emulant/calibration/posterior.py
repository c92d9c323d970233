"""Sample the posterior of a calibration, and label it."""

import time
import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import count
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr

from emulant.arrays import Array, Seed, evenly
from emulant.calibration.checks.closest import missed_peak
from emulant.calibration.checks.doubts import design_doubts
from emulant.calibration.checks.fit import describe
from emulant.calibration.problem import Problem
from emulant.calibration.streams import JointStreams, Stream, storable
from emulant.draws import sample_posterior
from emulant.emulation.emulator import Emulator
from emulant.errors import EmulantWarning, warn
from emulant.parallel import one_thread
from emulant.sampling import Progress, Stopping
from emulant.sampling.stopping import Marginal


def calibrate(
    emulator: Emulator | Sequence[Emulator],
    streams: Stream | JointStreams | Sequence[Stream | JointStreams],
    priors: Mapping[str, Any] | None = None,
    *,
    fixed: Mapping[str, Any] | None = None,
    stopping: Stopping | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress | None = None,
    rng: Seed = None,
) -> xr.DataTree:
    """Find the parameter values that the observations allow.

    Each stream is normal about the emulator's prediction, with the emulator's full covariance plus
    the stream's error terms (Drignei's Approach 2). The streams are independent given the
    parameters, unless they are in `JointStreams`.

    Parameters
    ----------
    emulator : Emulator or list of Emulator
        Parameters with the same name are shared.
    streams : Stream or list of Stream
        The observations.
    priors : dict, optional
        A prior by parameter name. The default is uniform between the parameter's bounds. A category
        takes a dict of its levels' probabilities.
    fixed : dict, optional
        Parameters to hold at a value.
    stopping, checkpoint, progress
        As in `sample`.

    Returns
    -------
    xarray.DataTree
        `posterior` has each parameter and each sampled quantity of an error term over (chain,
        draw), `summary` their intervals and Monte Carlo errors, and `prior` their prior draws.
        `streams/<name>` has the observations, the fit, whitened residuals and the error budget.
        The attribute `verdict` says whether the model matches, and `warnings` holds any doubts.
    """
    began = time.monotonic()
    problem = Problem.of(emulator, streams, priors, fixed)
    result = sample_problem(problem, stopping, checkpoint, progress, rng)
    with one_thread():
        some = evenly(problem.points(result))
        fits, verdicts, doubts = describe(problem, some)
        doubts += design_doubts(problem, some)
    result["prior"] = xr.DataTree(prior_draws(problem))
    for name, fit in fits.items():
        result[f"streams/{name}"] = fit.rename({k: storable(k) for k in (*fit.dims, *fit.coords)})
    result.attrs |= {
        "verdict": "\n".join(verdicts),
        "warnings": warn(doubts, result.attrs["warnings"]),
        "seconds": time.monotonic() - began,
    }
    return result


def sample_problem(
    problem: Problem,
    stopping: Stopping | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress | None = None,
    rng: Seed = None,
) -> xr.DataTree:
    """Return the draws and the summary that `calibrate` does, without its checks."""
    fast, generator = problem.tabulated(), np.random.default_rng(rng)
    for attempt in count():  # A table for the prior, then one for the posterior, and then none.
        tree, points = _sampled(
            fast, stopping, None if attempt else checkpoint, progress, generator
        )
        if (offset := problem.table_offset(fast, points)) is not None:
            break
        fast = problem if attempt else problem.tabulated(fast.natural(points)[0])
    tree.attrs["log_evidence"] += offset
    warn(tree.attrs["warnings"].splitlines())
    draws, stats = tree["posterior"].to_dataset(), tree["sample_stats"].to_dataset()
    shape = draws.sizes["chain"], draws.sizes["draw"]
    x, weight = fast.natural(points)
    attrs, variables = _attributes(problem), {}
    for name, column in zip(problem.names, x.T, strict=True):
        values = problem.parameters.decode(name, column).reshape(shape)
        variables[name] = xr.Variable(("chain", "draw"), values, attrs[name])
    likelihood = stats["log_likelihood"].to_numpy() - weight.reshape(shape) + offset
    stats["lp"].data = likelihood + problem.joint.logpdf(x).reshape(shape)
    stats["log_likelihood"].data = likelihood - problem.parameters.log_odds(x).reshape(shape)
    posterior = xr.Dataset(variables, draws.coords)
    summary = _summary(tree["summary"].to_dataset(), posterior)
    groups = {"posterior": posterior, "sample_stats": stats, "summary": summary}
    if held := problem.parameters.stated:
        groups["constant_data"] = xr.Dataset({k: ((), v, attrs[k]) for k, v in held.items()})
    result = xr.DataTree.from_dict(groups)
    result.attrs = tree.attrs | {"parameters": "\n".join(problem.parameters.priors)}
    if not all(each.statistics.complete for each in problem.solvers):
        result.attrs |= {"log_evidence": np.nan, "log_evidence_error": np.nan}
    return result


def _sampled(
    fast: Problem, stopping: Stopping | None, checkpoint: Any, progress: Progress | None, rng: Seed
) -> tuple[xr.DataTree, Array]:
    """Sample a problem as it stands, with its doubts unissued. Return its draws as points too.

    If least squares finds a peak away from the draws, that gets a run of its own, which is kept if
    it finds more probability.
    """
    with one_thread(), warnings.catch_warnings(action="ignore", category=EmulantWarning):
        rough = fast.sketched()
        run = partial(
            sample_posterior,
            fast.log_likelihood,
            fast.priors,
            gradient=fast.gradient,
            nuisance=set(fast.names) - set(fast.parameters.numbers),
            approximation=None if rough is fast else (rough.log_likelihood, rough.gradient),
            stopping=stopping,
            progress=progress,
            rng=np.random.default_rng(rng),
        )
        tree, points = first = _with_points(run(checkpoint=checkpoint), fast.names)
        peak = missed_peak(fast, points, tree["sample_stats"]["log_likelihood"].data)
        others = [] if peak is None else [_with_points(run(near=peak), fast.names)]
    return max([first, *others], key=lambda each: each[0].attrs["log_evidence"])


def _with_points(tree: xr.DataTree, names: list[str]) -> tuple[xr.DataTree, Array]:
    return tree, np.column_stack([tree["posterior"][name].to_numpy().ravel() for name in names])


def _attributes(problem: Problem) -> dict[str, dict[str, Any]]:
    described: dict[str, dict[str, Any]] = {}
    for term in (term for group in problem.groups for term in group.terms):
        described |= term.attrs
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


def prior_draws(problem: Problem) -> xr.Dataset:
    """Return 256 evenly spaced quantiles of each prior, as ArviZ's draws from it."""
    levels, attrs, variables = (np.arange(256) + 0.5) / 256, _attributes(problem), {}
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
