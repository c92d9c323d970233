"""Calibrate: build the model, adjust it, choose solvers, sample, and label the result."""

import time
import warnings
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike

import numpy as np
import xarray as xr

from emulant import parallel
from emulant.arrays import Array, Seed, evenly
from emulant.calibration.checks.verdict import judge
from emulant.calibration.labels import labelled, prior_draws
from emulant.calibration.model import Group
from emulant.calibration.optima import best_fits, with_likely_errors
from emulant.calibration.predictive import predictive_groups
from emulant.calibration.problem import PREPARING, Emulators, Problem, Streams
from emulant.calibration.record import evidence, record
from emulant.calibration.solvers.choice import LINEARISED, TOLERANCE
from emulant.calibration.stated_priors import Priors
from emulant.calibration.streams import storable
from emulant.calibration.surrogate import SimulatorModel
from emulant.draws import sample_posterior
from emulant.errors import EmulantWarning, warn
from emulant.sampling import Progress, Stopping

CHECKED = 32  # The draws at which the solvers' errors are measured.
PILOT = Stopping(precision=0.5, max_draws=50_000)


def calibrate(
    emulator: Emulators,
    streams: Streams,
    priors: Priors | None = None,
    *,
    fixed: Mapping[str, object] | None = None,
    stopping: Stopping | None = None,
    checkpoint: str | PathLike[str] | None = None,
    progress: Progress | None = None,
    rng: Seed = None,
) -> xr.DataTree:
    """Find the parameter values that the observations allow.

    Each stream is normal about the emulator's prediction, with the emulator's full covariance plus
    the stream's error terms (Drignei's Approach 2, with Kennedy and O'Hagan's discrepancy), unless
    it states another family. `calibration/model.py` has the equation.

    Parameters
    ----------
    emulator : Emulator, Simulator, or a list of them
        Parameters with the same name are shared.
    streams : Stream or list of Stream
        The observations.
    priors : dict, optional
        A prior by parameter name. The default is the one that the design was drawn from. A category
        takes a dict of its levels' probabilities, and a tuple of names a `MultivariateNormal` or an
        earlier result. "constraint" takes text such as "a + b < 1", and `PerExperiment` gives a
        parameter a value in each experiment. An earlier result alone is the prior of every
        parameter that it has.
    fixed : dict, optional
        Parameters to hold at a value.
    stopping, checkpoint, progress, rng
        As in `sample`.

    Returns
    -------
    xarray.DataTree
        `posterior` has each parameter and each hyperparameter of an error term over (chain, draw),
        `summary` their intervals and Monte Carlo errors, and `prior` their prior draws.
        `streams/<name>` has the observations, the fit, whitened residuals and the error budget, and
        its attributes name the `likelihood`, the adjustments and the `solver`. `observed_data`,
        `log_likelihood` and `posterior_predictive` are for ArviZ. The attribute `verdict` says
        whether the model matches, and `warnings` holds any warnings. `log_evidence` is NaN unless
        it is a true marginal likelihood, and `evidence_withheld` then says why.

    References
    ----------
    Kennedy and O'Hagan (2001), Bayesian calibration of computer models, Journal of the Royal
    Statistical Society B 63, 425-464.

    Higdon, Gattiker, Williams and Rightley (2008), Computer model calibration using high-
    dimensional output, Journal of the American Statistical Association 103, 570-583.

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (0, 1)}, 12, rng=0)
    >>> emulator = em.fit(runs.assign(y=2 * runs["a"]))
    >>> result = em.calibrate(emulator, em.Stream("y", 1.0, sd=0.1), rng=0)
    >>> float(result["posterior"]["a"].median().round(1))
    0.5
    """
    began = time.monotonic()
    problem = Problem.of(emulator, streams, priors, fixed)
    generator = np.random.default_rng(rng)
    problem, result = _sampled(problem, stopping, checkpoint, progress, generator)
    with parallel.team():
        for_arviz = predictive_groups(problem, result["posterior"].to_dataset(), generator)
        verdict = judge(problem, evenly(problem.points(result)))
    for name, group in (for_arviz | {"prior": prior_draws(problem)}).items():
        result[name] = xr.DataTree(group)
    for name, fit in verdict.streams.items():
        fit = fit.rename({key: storable(key) for key in (*fit.dims, *fit.coords)})
        result[f"streams/{name}"] = fit.assign_attrs(result[f"streams/{name}"].attrs)
    result.attrs |= {
        "verdict": verdict.text,
        "warnings": warn(verdict.warnings, result.attrs["warnings"]),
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
    return _sampled(problem, stopping, checkpoint, progress, np.random.default_rng(rng))[1]


def _sampled(
    problem: Problem,
    stopping: Stopping | None,
    checkpoint: str | PathLike[str] | None,
    progress: Progress | None,
    rng: np.random.Generator,
) -> tuple[Problem, xr.DataTree]:
    """Sample with the first solvers that hold. Return the problem as it was last fitted, too."""
    sources = [source for group in problem.groups for source in group.sources]
    ours = not any(isinstance(source.model, SimulatorModel) for source in sources)
    threads = parallel.threads() if ours else None  # A user's function may not be thread-safe.
    with parallel.team():
        starts = best_fits(problem)
        fast = problem.tabulated(np.vstack([starts, problem.joint.sample(PREPARING, 0)]))
        taken = [0] * len(problem.groups)  # Which of its solvers each group has.
        while True:
            pilot = any(map(_needs_pilot, problem.groups, taken))
            rule, path = (PILOT, None) if pilot else (stopping, checkpoint)
            sampled, x = _sample(fast, starts, rule, path, progress, threads, rng)
            points, log_weights = fast.natural(x, rng)
            gaps = problem.solver_errors(fast, evenly(x, CHECKED))
            failed = _failed(problem, fast, taken, points, gaps.std(1))
            if not failed:
                break
            problem, fast = _next_solvers(problem, fast, taken, failed, evenly(points, PREPARING))
            taken = [step + (i in failed) for i, step in enumerate(taken)]
            checkpoint = checkpoint if pilot else None
    warn(sampled.attrs["warnings"].splitlines())
    return problem, _result(problem, fast, sampled, points, log_weights, gaps)


def _result(
    problem: Problem,
    fast: Problem,
    sampled: xr.DataTree,
    points: Array,
    log_weights: Array,
    gaps: Array,
) -> xr.DataTree:
    """Label a run on the `fast` solvers, whose log likelihoods fall short by these `gaps`."""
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
    threads: int | None,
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
            near=with_likely_errors(problem, starts),
            approximation=None if cheap is problem else (cheap.log_likelihood, cheap.gradient),
            stopping=stopping,
            checkpoint=checkpoint,
            progress=progress,
            threads=threads,
            rng=rng,
        )
    draws = sampled["posterior"]
    return sampled, np.column_stack([draws[name].to_numpy().ravel() for name in problem.names])


def _needs_pilot(group: Group, step: int) -> bool:
    """Whether a group has only its first sites, whose draws cannot show a heavier tail."""
    return bool(group.response and not group.response.is_normal and step == 0)


def _failed(
    problem: Problem, fast: Problem, taken: list[int], points: Array, errors: Array
) -> list[int]:
    """Return the groups whose solvers failed at the draws, and that have another to try."""
    values, failed = problem.parameters.values(evenly(points, CHECKED)), []
    for i, (group, solver) in enumerate(zip(problem.groups, fast.solvers, strict=True)):
        drawn = points[:, [problem.names.index(name) for name in group.priors]]
        tolerance = LINEARISED if group.response and not solver.correction else TOLERANCE
        truncation = max(source.truncation(values) for source in group.sources)
        accurate = errors[i] < tolerance and truncation < LINEARISED
        holds = accurate and solver.resolves(drawn) and not _needs_pilot(group, taken[i])
        if not holds and taken[i] + 1 < len(problem.choices[i]):
            failed.append(i)
    return failed


def _next_solvers(
    problem: Problem, fast: Problem, taken: list[int], failed: list[int], points: Array
) -> tuple[Problem, Problem]:
    """Return the problem fitted at posterior points, and that with the next solvers."""
    for i in failed:
        problem = problem.refitted(i, points)
    solvers = list(fast.solvers)
    forecasts = problem.forecasts(points, best_first=False)
    for i in failed:
        solvers[i] = problem.choices[i][taken[i] + 1](forecasts[i])
    return problem, replace(problem, solvers=solvers)
