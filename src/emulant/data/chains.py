"""Sample a density or a posterior, and label the draws as ArviZ expects."""

import math
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib import import_module
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy import special

from emulant.arrays import Array, Seed
from emulant.errors import InputError, unknown, warn
from emulant.priors import Joint
from emulant.sampling import Estimate, Progress, Proposal, Stopping, rounded
from emulant.sampling.chains import CHAINS, LEAST_DRAWS, Chains, run_chains
from emulant.sampling.stopping import Marginal
from emulant.sampling.target import Approximation, Gradient, LogDensity, Tally, Target, around

ESTIMATES = {
    "mean": "mean",
    "lower": "lower end of the central interval",
    "median": "median",
    "upper": "upper end of the central interval",
}


def sample(
    log_density: LogDensity,
    start: ArrayLike,
    *,
    gradient: Gradient | None = None,
    spread: ArrayLike | None = None,
    proposal: Proposal | None = None,
    stopping: Stopping | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress | None = None,
    rng: Seed = None,
) -> xr.DataTree:
    """Draw from any density until its means and interval ends are precise enough.

    Parameters
    ----------
    log_density
        Maps points (n, p) to their log densities (n,), up to a constant; -inf outside the support.
    start
        A point of positive density, with shape (p,), or several with shape (n, p).
    gradient
        Maps points to `(log densities, gradients)`. It is used where it saves work.
    spread
        How far from `start` to look for other modes: a number, or one for each axis.
    proposal
        Your own Metropolis-Hastings proposal, in place of tempering and the adaptive sampler.
        Several starts then give one chain each.
    stopping
        The precision and the budget.
    checkpoint
        A file in which to save the run every ten seconds. If it exists, the run resumes from it.
    progress
        Called with the name of the stage and the fraction of it that is done.

    Returns
    -------
    xarray.DataTree
        `posterior["x"]` over (chain, draw, parameter), `sample_stats["lp"]`, and a `summary` of
        the estimates and their errors. The attributes say whether the run `converged`, and hold
        the `log_evidence` (the log of the density's integral) and its error.
    """
    began, stopping = time.monotonic(), stopping or Stopping()
    with np.errstate(all="ignore"):
        starts, own = _starts(log_density, start), None
        p = starts.shape[1]
        if proposal is None:
            target = around(log_density, gradient, starts, _spread(spread, p))
        elif isinstance(proposal, Proposal) and gradient is None and spread is None:
            target = Target.affine(log_density, None, np.zeros(p), np.ones(p))
            own = proposal, starts if len(starts) > 1 else starts.repeat(CHAINS, 0)
        else:
            raise InputError("Give proposal=Proposal(draw, ...), with no gradient or spread.")
    chains = run_chains(
        target, own, stopping=stopping, checkpoint=checkpoint, progress=progress, rng=rng
    )
    posterior = {"x": (("chain", "draw", "parameter"), chains.draws)}
    stats = {"lp": chains.log_density}
    return _tree(chains, target, stopping, list(range(p)), posterior, stats, began)


def sample_posterior(
    log_likelihood: LogDensity,
    priors: Mapping[str, object],
    *,
    gradient: Gradient | None = None,
    nuisance: Collection[str] = (),
    near: Array | None = None,
    approximation: Approximation | None = None,
    stopping: Stopping | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress | None = None,
    rng: Seed = None,
) -> xr.DataTree:
    """Draw from a posterior, by tempering from its priors and then as `sample` does.

    Parameters
    ----------
    log_likelihood
        Maps parameter values (n, p), in the order of `priors`, to log likelihoods (n,).
    priors
        An independent prior for each named parameter.
    gradient
        Maps values to `(log likelihoods, gradients)`. An approximate one leaves the draws exact.
    nuisance
        Parameters whose interval ends need not reach the precision. They also move separately, so
        the likelihood may step in them, and its gradient along them is not used.
    near
        Values (p,) around which to start, in place of the priors. It may be the only mode found.
    approximation
        A much cheaper log likelihood and its gradient (or None), as a pair. If it proves close, it
        proposes the moves, and the exact one accepts or rejects them. A narrow mode that it lacks
        is lost.

    Returns
    -------
    xarray.DataTree
        As from `sample`, with one variable over (chain, draw) for each parameter, and the
        `log_likelihood` of each draw in `sample_stats`.
    """
    began, stopping, names = time.monotonic(), stopping or Stopping(), list(priors)
    if not names:
        raise InputError("There is nothing to sample. Give one or more priors.")
    if unfit := [name for name in names if name in ("chain", "draw") or "/" in name]:
        raise InputError(
            f"A posterior cannot store the name {unfit[0]!r}. Rename that parameter, so that it "
            "holds no slash and is not chain or draw."
        )
    for name in set(nuisance) - set(names):
        raise unknown("parameter", name, names)
    prior = Joint(priors.values())
    columns = [i for i, name in enumerate(names) if name in nuisance]
    target = Target.posterior(log_likelihood, gradient, prior, columns, approximation)
    if near is not None:
        scores = prior.scores(np.asarray(near, float))
        target = target.near(np.r_[scores[columns], np.delete(scores, columns)])
    chains = run_chains(
        target, stopping=stopping, checkpoint=checkpoint, progress=progress, rng=rng
    )
    likelihood = chains.log_density
    stats = {"lp": likelihood + prior.logpdf(chains.draws), "log_likelihood": likelihood}
    posterior = {name: (("chain", "draw"), chains.draws[..., i]) for i, name in enumerate(names)}
    return _tree(chains, target, stopping, names, posterior, stats, began)


class _Unabridged(pd.DataFrame):
    """A table that prints in full, so that no interval end is hidden."""

    def __repr__(self) -> str:
        return self.to_string()


def summary(result: xr.DataTree) -> pd.DataFrame:
    """Return a table of text, with each estimate to the digits that its Monte Carlo error supports.

    A row holds a parameter's mean, standard deviation, interval ends, median and effective draws.
    """
    table = result["summary"].to_dataset()
    tail = 50 * (1 - table.attrs["probability"])
    titles = ["mean", f"{tail:.4g}%", "median", f"{100 - tail:.4g}%"]
    frame = table.to_dataframe()
    text = {
        title: [str(Estimate(*pair)) for pair in frame[[name, f"{name}_mcse"]].to_numpy()]
        for title, name in zip(titles, ESTIMATES, strict=True)
    }
    text["sd"] = [rounded(*pair) for pair in frame[["sd", "mean_mcse"]].to_numpy()]
    text["ess"] = [rounded(ess, max(ess / 10, 1)) for ess in frame["ess"]]
    return _Unabridged(text, index=frame.index)


def diagnose(result: xr.DataTree) -> xr.Dataset:
    """Return ArviZ's rank-normalised R-hat and bulk and tail ESS, over `parameter`.

    The tails are those beyond the reported interval. Sampling does not wait for these, since
    importing ArviZ and ranking the draws take longer than most runs.
    """
    array_stats = import_module("arviz_stats.base").array_stats
    posterior, table = result["posterior"].to_dataset(), result["summary"].to_dataset()
    names, tail = table["parameter"].to_numpy(), (1 - table.attrs["probability"]) / 2
    whole = "parameter" in posterior.dims
    labelled = posterior["x"] if whole else posterior[list(names)].to_dataarray("parameter")
    draws = labelled.transpose("parameter", "chain", "draw").to_numpy()
    with np.errstate(all="ignore"):
        columns = {
            "r_hat": ("rank-normalised split R-hat", array_stats.rhat(draws)),
            "ess_bulk": ("effective draws in the bulk", array_stats.ess(draws, method="bulk")),
            "ess_tail": (
                "effective draws in the tails",
                array_stats.ess(draws, method="tail", prob=(tail, 1 - tail)),
            ),
        }
    moving = np.ptp(draws, axis=2).all(1)
    return _table(
        list(names), {k: (t, np.where(moving, v, np.nan)) for k, (t, v) in columns.items()}
    )


def _starts(log_density: LogDensity, start: ArrayLike) -> Array:
    starts = np.atleast_2d(np.asarray(start, float))
    if starts.ndim != 2 or not starts.size or not np.isfinite(starts).all():
        raise InputError(f"The start is {start!r}. Give finite numbers, with shape (p,) or (n, p).")
    values = Tally().values(log_density, starts.repeat(starts.shape[1] + 1, 0))
    if np.isneginf(values).any():
        point = starts[values.argmin() // (starts.shape[1] + 1)]
        raise InputError(f"The log density is -inf or NaN at {point}. Start inside the support.")
    return starts


def _spread(spread: ArrayLike | None, p: int) -> Array | None:
    if spread is None:
        return None
    values = np.asarray(spread, float)
    if values.shape not in {(), (p,)} or not np.all((values > 0) & np.isfinite(values)):
        raise InputError(f"The spread is {values}. Give one positive number, or {p} of them.")
    return np.full(p, values)


def _table(names: Sequence[Any], columns: Mapping[str, tuple[str, Any]]) -> xr.Dataset:
    variables = {key: ("parameter", v, {"long_name": title}) for key, (title, v) in columns.items()}
    return xr.Dataset(variables, {"parameter": list(names)})


def _tree(
    chains: Chains,
    target: Target,
    stopping: Stopping,
    names: Sequence[Any],
    posterior: Mapping[str, Any],
    stats: Mapping[str, Array],
    began: float,
) -> xr.DataTree:
    columns = {
        "sd": ("standard deviation", [marginal.sd for marginal in chains.marginals]),
        "ess": ("effective draws, by batch means", [marginal.ess for marginal in chains.marginals]),
    }
    for key, title in ESTIMATES.items():
        estimates = [getattr(marginal, key) for marginal in chains.marginals]
        columns[key] = title, [estimate.value for estimate in estimates]
        columns[f"{key}_mcse"] = f"Monte Carlo error of the {title}", [e.error for e in estimates]
    rule = {"precision": stopping.precision, "relative": int(stopping.relative)}
    coords = dict(zip(("chain", "draw"), map(np.arange, chains.draws.shape), strict=False))
    groups = {
        "posterior": xr.Dataset(posterior, coords),
        "sample_stats": xr.Dataset({k: (("chain", "draw"), v) for k, v in stats.items()}, coords),
        "summary": _table(names, columns).assign_attrs(probability=stopping.probability, **rule),
    }
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {
        "converged": int(chains.converged),
        "sampler": chains.sampler,
        "log_evidence": chains.log_evidence.value,
        "log_evidence_error": chains.log_evidence.error,
        "evaluations": target.tally.evaluations,
        "seconds": time.monotonic() - began,
        "diagnostic_seconds": chains.diagnostic_seconds,
        "warnings": warn(_doubts(chains, target, stopping, names)),
    }
    return tree


def _doubts(chains: Chains, target: Target, stopping: Stopping, names: Sequence[Any]) -> list[str]:
    worst, length = int(chains.shortfalls.argmax()), chains.draws.shape[1]
    name, factor, rhat = names[worst], chains.shortfalls[worst], chains.marginals[worst].rhat
    remedy = "Raise max_draws or max_seconds"
    if length < LEAST_DRAWS:
        cause = f"the budget allowed only {length} draws a chain, too few to trust. {remedy}"
    elif math.isinf(factor):
        cause = f"a chain does not move in parameter {name}. Check the density and any proposal"
    elif rhat > 1.1:
        cause = (
            f"the chains disagree on parameter {name} (R-hat {rhat:.2f}) and may be in different "
            f"modes. {remedy}, and use the default sampler"
        )
    else:
        cause = f"parameter {name} needs about {factor:.1f} times the draws. {remedy}"
    doubts = [] if chains.converged else [f"Sampling did not converge: {cause}."]
    for i, (name, marginal) in enumerate(zip(names, chains.marginals, strict=True)):
        if chains.converged and i not in target.nuisance:
            doubts += _tail_doubts(name, marginal, stopping)
    if (tally := target.tally).undefined:
        doubts.append(
            f"The log density was NaN at {tally.undefined:,} of {tally.evaluations:,} points, "
            "which were given zero density. If that is meant, return -inf there."
        )
    return doubts


def _tail_doubts(name: Any, marginal: Marginal, stopping: Stopping) -> Iterator[str]:
    normal = 2 * special.ndtri(0.5 + stopping.probability / 2) * marginal.sd
    if 0 < 4 * (marginal.upper.value - marginal.lower.value) < normal:
        yield (
            f"A few extreme draws set the mean and sd of parameter {name}, if they exist. "
            "Use its median and interval, with an absolute precision."
        )
    if max(stopping.factor(end, marginal.sd) for end in (marginal.lower, marginal.upper)) > 25:
        yield (
            f"An end of the interval of parameter {name} falls where there is hardly any "
            "probability, so its place is uncertain. Report probabilities, or another interval."
        )
