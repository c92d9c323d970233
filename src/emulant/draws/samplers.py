"""Sample a density or a posterior, and label the draws as ArviZ expects."""

import time
from collections.abc import Collection, Mapping
from numbers import Integral
from os import PathLike

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from emulant.arrays import Array, Seed
from emulant.draws.earlier import with_earlier_fitted
from emulant.draws.results import labelled_run
from emulant.errors import InputError, unknown
from emulant.priors import Joint
from emulant.sampling import Progress, Proposal, Stopping
from emulant.sampling.chains import CHAINS, run_chains
from emulant.sampling.tally import Gradient, LogDensity, Tally
from emulant.sampling.target import Approximation, Target, around
from emulant.sampling.workers import Workers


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
        A point of positive density, with shape (p,), or several with shape (n, p). The mode of
        each is kept in the run, with its right weight.
    gradient
        Maps points to `(log densities, gradients)`. It is used where it saves work.
    spread
        How far from `start` to look for other modes: a number, or one for each axis.
    proposal
        Your own Metropolis-Hastings proposal, in place of the adaptive sampler and its search.
        Several starts then give one chain each.
    stopping
        The precision and the budget.
    checkpoint
        A file in which to save the run every ten seconds. If it exists, the run resumes from it.
    progress
        Called with the name of the stage and the fraction of it that is done.
    rng
        A seed or a generator.

    Returns
    -------
    xarray.DataTree
        `posterior["x"]` over (chain, draw, parameter), `sample_stats["lp"]`, and a `summary` of
        the estimates and their errors. The attributes say whether the run `converged`, and hold
        the `log_evidence` (the log of the density's integral) and its error.

    References
    ----------
    Cappé, Douc, Guillin, Marin and Robert (2008), Adaptive importance sampling in general mixture
    classes, Statistics and Computing 18, 447-459.

    Del Moral, Doucet and Jasra (2006), Sequential Monte Carlo samplers, Journal of the Royal
    Statistical Society B 68, 411-436.

    Flegal, Haran and Jones (2008), Markov chain Monte Carlo: can we trust the third significant
    figure?, Statistical Science 23, 250-260.

    Examples
    --------
    >>> result = sample(lambda x: -0.5 * (x[:, 0] - 3) ** 2, start=[0.0], rng=0)
    >>> round(result["summary"]["mean"].item(), 1), result.attrs["converged"]
    (3.0, 1)
    """
    began, stopping = time.monotonic(), stopping or Stopping()
    with np.errstate(all="ignore"):
        starts, own = _starts(log_density, start), None
        p = starts.shape[1]
        if proposal is None:
            target = around(log_density, gradient, starts, _spread(spread, p))
        elif isinstance(proposal, Proposal) and gradient is None and spread is None:
            target = Target.affine(log_density, None, np.zeros((1, p)), np.ones(p))
            own = proposal, starts if len(starts) > 1 else starts.repeat(CHAINS, 0)
        else:
            raise InputError("Give proposal=Proposal(draw, ...), with no gradient or spread.")
    chains = run_chains(
        target, own, stopping=stopping, checkpoint=checkpoint, progress=progress, rng=rng
    )
    posterior = {"x": (("chain", "draw", "parameter"), chains.draws)}
    stats = {"lp": chains.log_density}
    return labelled_run(chains, target, stopping, list(range(p)), posterior, stats, began)


def sample_posterior(
    log_likelihood: LogDensity,
    priors: Mapping[str, object] | Mapping[str | tuple[str, ...], object] | Joint,
    *,
    gradient: Gradient | None = None,
    nuisance: Collection[str] = (),
    near: ArrayLike | None = None,
    approximation: Approximation | None = None,
    threads: int | None = None,
    stopping: Stopping | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress | None = None,
    rng: Seed = None,
) -> xr.DataTree:
    """Draw from a posterior, as `sample` does, with a search of the whole prior for modes.

    Parameters
    ----------
    log_likelihood
        Maps parameter values (n, p), in the order of `priors`, to log likelihoods (n,).
    priors
        A prior for each name. A tuple of names takes a `MultivariateNormal` or an earlier result.
    gradient
        Maps values to `(log likelihoods, gradients)`. An approximate one leaves the draws exact.
    nuisance
        Parameters whose interval ends need not reach the precision. They also move separately, so
        the likelihood may step in them, and its gradient along them is not used.
    near
        Values (p,) or (n, p) near which modes may lie. Those modes join the ones that the search
        finds, each with its right weight.
    approximation
        A much cheaper log likelihood and its gradient (or None), as a pair. If it proves close, it
        proposes the moves, and the exact one accepts or rejects them. A narrow mode that it lacks
        is lost, unless it has a point of `near`.
    threads
        How many threads may call the functions at once. Any number gives the same draws. By
        default they are called from this thread alone.
    stopping, checkpoint, progress, rng
        As in `sample`.

    Returns
    -------
    xarray.DataTree
        As from `sample`, with one variable over (chain, draw) for each parameter, and the
        `log_likelihood` of each draw in `sample_stats`.

    Examples
    --------
    >>> from emulant import Normal
    >>> result = sample_posterior(lambda x: -0.5 * (x[:, 0] - 2) ** 2, {"a": Normal(0, 1)}, rng=0)
    >>> round(result["posterior"]["a"].mean().item(), 1)
    1.0
    """
    began, stopping = time.monotonic(), stopping or Stopping()
    if not priors:
        raise InputError("There is nothing to sample. Give one or more priors.")
    prior = (
        priors
        if isinstance(priors, Joint)
        else Joint.of(with_earlier_fitted(dict(priors.items()), {}))
    )
    names = prior.names
    if unfit := [name for name in names if name in ("chain", "draw") or "/" in name]:
        raise InputError(
            f"A posterior cannot store the name {unfit[0]!r}. Rename that parameter, so that it "
            "holds no slash and is not chain or draw."
        )
    for name in set(nuisance) - set(names):
        raise unknown("parameter", name, names)
    columns = [i for i, name in enumerate(names) if name in nuisance]
    if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
        raise InputError(f"threads is {threads!r}. Give a whole number, 1 or more.")
    starts = None if near is None else _near(near, names)
    with Workers(threads) as workers:
        target = Target.posterior(
            log_likelihood, gradient, prior, columns, approximation, starts, Tally(workers)
        )
        chains = run_chains(
            target, stopping=stopping, checkpoint=checkpoint, progress=progress, rng=rng
        )
    likelihood = chains.log_density
    stats = {"lp": likelihood + prior.logpdf(chains.draws), "log_likelihood": likelihood}
    posterior = {name: (("chain", "draw"), chains.draws[..., i]) for i, name in enumerate(names)}
    return labelled_run(chains, target, stopping, names, posterior, stats, began)


def _starts(log_density: LogDensity, start: ArrayLike) -> Array:
    starts = np.atleast_2d(np.asarray(start, float))
    if starts.ndim != 2 or not starts.size or not np.isfinite(starts).all():
        raise InputError(f"The start is {start!r}. Give finite numbers, with shape (p,) or (n, p).")
    values = Tally().values(log_density, starts.repeat(starts.shape[1] + 1, 0))
    if np.isneginf(values).any():
        point = starts[values.argmin() // (starts.shape[1] + 1)]
        raise InputError(f"The log density is -inf or NaN at {point}. Start inside the support.")
    return starts


def _near(near: ArrayLike, names: list[str]) -> Array:
    points = np.atleast_2d(np.asarray(near, float))
    if points.shape[1:] != (len(names),) or not np.isfinite(points).all():
        raise InputError(
            f"near has shape {np.shape(near)}. Give finite numbers, a column for each of {names}."
        )
    return points


def _spread(spread: ArrayLike | None, p: int) -> Array | None:
    if spread is None:
        return None
    values = np.asarray(spread, float)
    if values.shape not in {(), (p,)} or not np.all((values > 0) & np.isfinite(values)):
        raise InputError(f"The spread is {values}. Give one positive number, or {p} of them.")
    return np.full(p, values)
