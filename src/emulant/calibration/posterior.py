"""Calibrate: build the model, adjust it, choose solvers, sample, and label the result."""

import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import xarray as xr

from emulant.arrays import Array, Seed, evenly
from emulant.calibration.checks.doubts import design_doubts
from emulant.calibration.checks.fit import describe
from emulant.calibration.labels import labelled, prior_draws
from emulant.calibration.optima import best_fits
from emulant.calibration.problem import PREPARING, Emulators, Problem, Streams
from emulant.calibration.record import evidence, record
from emulant.calibration.solvers.choice import TOLERANCE
from emulant.calibration.streams import storable
from emulant.draws import sample_posterior
from emulant.errors import EmulantWarning, warn
from emulant.parallel import one_thread
from emulant.sampling import Progress, Stopping

CHECKED = 32  # The draws at which the solvers' errors are measured.


def calibrate(
    emulator: Emulators,
    streams: Streams,
    priors: Mapping[Any, object] | None = None,
    *,
    fixed: Mapping[str, object] | None = None,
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
        fit = fit.rename({key: storable(key) for key in (*fit.dims, *fit.coords)})
        result[f"streams/{name}"] = fit.assign_attrs(result[f"streams/{name}"].attrs)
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
    """Return the draws, the summary and each stream's record, as `calibrate` does unchecked."""
    generator = np.random.default_rng(rng)
    with one_thread():
        starts = best_fits(problem)
        fast = problem.tabulated(np.vstack([starts, problem.joint.sample(PREPARING, 0)]))
        taken = [0] * len(problem.groups)  # Which of its solvers each group has.
        while True:
            sampled, x = _sample(fast, starts, stopping, checkpoint, progress, generator)
            points, log_weights = fast.natural(x, generator)
            gaps = problem.solver_errors(fast, evenly(x, CHECKED))
            following = _next_solvers(problem, fast, taken, points, gaps.std(1))
            if following is None:
                break
            (fast, taken), checkpoint = following, None
    warn(sampled.attrs["warnings"].splitlines())

    offset, stats = gaps.mean(1).sum(), sampled["sample_stats"].to_dataset()
    likelihood = stats["log_likelihood"].to_numpy().ravel() - log_weights + offset
    totals = {
        "lp": likelihood + problem.joint.logpdf(points),
        "total_log_likelihood": likelihood - problem.parameters.log_odds(points),
    }
    shaped = {key: stats["lp"].copy(data=v.reshape(stats["lp"].shape)) for key, v in totals.items()}
    groups = labelled(problem, points, sampled) | {"sample_stats": xr.Dataset(shaped)}
    for group, solver, error in zip(problem.groups, fast.solvers, gaps.std(1), strict=True):
        for name, attrs in record(group, solver, float(error)).items():
            groups[f"streams/{name}"] = xr.Dataset(attrs=attrs)
    result = xr.DataTree.from_dict(groups)
    result.attrs = sampled.attrs | evidence(problem, sampled.attrs, offset)
    result.attrs["parameters"] = "\n".join(problem.parameters.priors)
    return result


def _sample(
    problem: Problem,
    starts: Array,
    stopping: Stopping | None,
    checkpoint: str | PathLike[str] | None,
    progress: Progress | None,
    rng: np.random.Generator,
) -> tuple[xr.DataTree, Array]:
    """Sample a problem as it stands, with its warnings unissued. Return its draws as points too."""
    cheap = problem.sketched()
    with warnings.catch_warnings(action="ignore", category=EmulantWarning):
        sampled = sample_posterior(
            problem.log_likelihood,
            problem.joint,
            gradient=problem.gradient,
            nuisance=set(problem.names) - set(problem.parameters.numbers),
            approximation=None if cheap is problem else (cheap.log_likelihood, cheap.gradient),
            stopping=stopping,
            checkpoint=checkpoint,
            progress=progress,
            rng=rng,
        )
    draws = sampled["posterior"]
    return sampled, np.column_stack([draws[name].to_numpy().ravel() for name in problem.names])


def _next_solvers(
    problem: Problem, fast: Problem, taken: list[int], points: Array, errors: Array
) -> tuple[Problem, list[int]] | None:
    """Give each group whose solver failed at the draws its next one. None means that all held."""
    solvers, following = list(fast.solvers), list(taken)
    for i, (group, _, state) in enumerate(problem.evaluate(evenly(points, PREPARING))):
        drawn = points[:, [problem.names.index(name) for name in group.priors]]
        failed = errors[i] > TOLERANCE or not solvers[i].resolves(drawn)
        if failed and taken[i] + 1 < len(problem.choices[i]):
            following[i] += 1
            solvers[i] = problem.choices[i][following[i]](state.weights, state.variances)
    return None if following == taken else (replace(fast, solvers=solvers), following)
