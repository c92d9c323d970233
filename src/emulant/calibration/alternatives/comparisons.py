"""Several posteriors side by side: by approach, by expert, and by the streams that are used."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import xarray as xr
from scipy.special import chdtrc

from emulant.arrays import Array, Seed, evenly
from emulant.calibration.alternatives.interpolated import InterpolationError, Surface
from emulant.calibration.alternatives.reweighting import reweighted
from emulant.calibration.alternatives.tables import table_of
from emulant.calibration.checks.design import design_warnings
from emulant.calibration.labels import prior_draws
from emulant.calibration.parameters import Parameters
from emulant.calibration.posterior import CHECKED, sample_problem
from emulant.calibration.problem import Emulators, Problem, Streams
from emulant.calibration.stated_priors import Priors
from emulant.emulation.emulator import Emulator
from emulant.errors import InputError
from emulant.sampling import Stopping

CONFLICT = 0.01  # A stream whose agreement with the others is less probable gets a warning.
CLOSE, MOST = 0.05, 0.9  # An approximation is tried if most of its variances are this close.
ERROR = 0.1  # It is kept if the sd of its error in the log likelihood is less than this.


def compare_approaches(
    emulator: Emulators,
    streams: Streams,
    priors: Priors = None,
    *,
    scale: str = "log",
    fixed: Mapping[str, object] | None = None,
    stopping: Stopping | None = None,
    rng: Seed = None,
) -> xr.Dataset:
    """Compare `calibrate` (Drignei's Approach 2) with `interpolate_posterior` (his Approach 1).

    Parameters
    ----------
    emulator, streams, priors, fixed, stopping, rng
        As in `calibrate`.
    scale : {"log", "density"}
        As in `interpolate_posterior`.

    Returns
    -------
    xarray.Dataset
        Over (case, parameter): `mean`, `sd`, `lower`, `median` and `upper`, their Monte Carlo
        errors, and some `draws`. `shift` and `width` are the change of the mean and the sd, in
        the first case's sd. The attribute `verdict` names the largest changes. Where Approach 1
        cannot work it has no case, and the verdict and a warning say why.

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (0, 1)}, 20, rng=0)
    >>> emulator = em.fit(runs.assign(y=2 * runs["a"]))
    >>> table = em.compare_approaches(emulator, em.Stream("y", 1, sd=0.2, discrepancy=None), rng=0)
    >>> table["median"].values.round(1)
    array([[0.5],
           [0.5]])
    """
    problem, generator = Problem.of(emulator, streams, priors, fixed), np.random.default_rng(rng)
    try:
        surface = Surface.of_runs(problem, scale)
    except InterpolationError as reason:
        results = {"Approach 2": sample_problem(problem, stopping, rng=generator)}
        return table_of(problem, results, [str(reason)]).assign_attrs(verdict=str(reason))
    second = sample_problem(problem, stopping, rng=generator)
    first = surface.sample(problem, second, stopping, generator)
    return table_of(problem, {"Approach 2": second, "Approach 1": first}, [])


def compare_priors(
    emulator: Emulators,
    streams: Streams,
    priors: Mapping[str, Priors],
    *,
    fixed: Mapping[str, object] | None = None,
    stopping: Stopping | None = None,
    rng: Seed = None,
) -> xr.Dataset:
    """Compare the posteriors of several experts who disagree on the priors.

    Parameters
    ----------
    emulator, streams, fixed, stopping, rng
        As in `calibrate`.
    priors : dict
        Each expert's priors, as `{expert: {parameter: prior}}`. An earlier expert's draws are
        reweighted where that is reliable, so name the broadest first.

    Returns
    -------
    xarray.Dataset
        As from `compare_approaches`, with each case's `method` and `prior_draws`. Differences of
        `log_normalising_constant` are log Bayes factors between the experts.

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (0, 1)}, 20, rng=0)
    >>> emulator = em.fit(runs.assign(y=2 * runs["a"]))
    >>> experts = {"flat": {}, "doubtful": {"a": em.Beta(2, 3)}}
    >>> stream = em.Stream("y", 1, sd=0.2, discrepancy=None)
    >>> em.compare_priors(emulator, stream, experts, rng=0)["method"].values.tolist()
    ['sampled', 'reweighted']
    """
    if not isinstance(priors, Mapping) or len(priors) < 2:
        raise InputError(f"priors is {priors!r:.60}. Give a dict of two or more experts' priors.")
    generator = np.random.default_rng(rng)
    base = Problem.of(emulator, streams, next(iter(priors.values())), fixed)
    comparisons = [each for group in base.groups for each in group.comparisons]
    emulators = [emulator] if isinstance(emulator, Emulator) else emulator
    problems = {}
    for expert, stated in priors.items():
        parameters = Parameters.of(comparisons, emulators, stated, fixed)
        if list(parameters.priors) != list(base.parameters.priors):
            raise InputError(
                f"{expert!r} has the parameters {list(parameters.priors)}, and the first expert "
                f"{list(base.parameters.priors)}. Compare priors of the same parameters."
            )
        problems[expert] = replace(base, parameters=parameters)

    results, sampled, warnings = dict[str, xr.DataTree](), list[str](), list[str]()
    for expert, problem in problems.items():
        tries = (reweighted(problems[old], results[old], problem, generator) for old in sampled)
        if (result := next((each for each in tries if each is not None), None)) is None:
            result = sample_problem(problem, stopping, rng=generator)
            sampled.append(expert)
        if results:  # The first expert's posterior is checked in full, with the table.
            points = evenly(problem.points(result))
            warnings += [f"{expert}: {text}" for text in design_warnings(problem, points)]
        results[expert] = result

    before = [prior_draws(each)[list(base.parameters.priors)] for each in problems.values()]
    draws = np.array([each.to_dataarray().to_numpy()[:, 0] for each in before])
    table = table_of(base, results, warnings)
    return table.assign(prior_draws=(("case", "parameter", "quantile"), draws))


def compare_streams(
    emulator: Emulators,
    streams: Streams,
    priors: Priors = None,
    *,
    fixed: Mapping[str, object] | None = None,
    stopping: Stopping | None = None,
    rng: Seed = None,
) -> xr.Dataset:
    """Calibrate with all the streams, with each alone, and with each left out.

    Parameters
    ----------
    emulator, streams, priors, fixed, stopping, rng
        As in `calibrate`. Joint streams count as one.

    Returns
    -------
    xarray.Dataset
        As from `compare_approaches`. Each stream's `agreement` is the probability of a gap as large
        as that between its own posterior and that of the others. Below 0.01 it is a warning.

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (0, 1)}, 20, rng=0)
    >>> emulator = em.fit(runs.assign(y=2 * runs["a"], z=runs["a"] ** 2))
    >>> streams = [em.Stream(k, v, sd=0.1, discrepancy=None) for k, v in [("y", 1), ("z", 0.3)]]
    >>> em.compare_streams(emulator, streams, rng=0)["case"].values.tolist()
    ['all', 'only y', 'only z']
    """
    problem, generator = Problem.of(emulator, streams, priors, fixed), np.random.default_rng(rng)
    names = [group.name for group in problem.groups]
    if len(names) < 2:
        raise InputError(f"There is only the stream {names[0]!r}. Give two or more to compare.")

    cases, pairs = {"all": names}, []
    for name in names:
        others = [other for other in names if other != name]
        pair = f"only {name}", f"without {name}" if len(others) > 1 else f"only {others[0]}"
        cases |= dict(zip(pair, ([name], others), strict=True))
        pairs.append(pair)
    results = {
        case: _sampled(problem.only(chosen), stopping, generator) for case, chosen in cases.items()
    }

    draws = {case: problem.parameters.points(result) for case, result in results.items()}
    agreement = [_agreement(draws[alone], draws[without]) for alone, without in pairs]
    warnings = [
        f"Stream {name!r} and the others want different parameters (p = {p:.1g}), so together they "
        "give a narrow compromise. Check its units and errors, or allow it a discrepancy."
        for name, p in zip(names, agreement, strict=True)
        if p < CONFLICT
    ]
    attrs = {"long_name": "probability of so large a gap from the other streams", "units": "1"}
    table = table_of(problem, results, warnings).assign_coords(stream=names)
    return table.assign(agreement=("stream", agreement, attrs))


def _sampled(problem: Problem, stopping: Stopping | None, rng: np.random.Generator) -> xr.DataTree:
    """Sample with the approximation to emulators of many runs, where it is as good as a solver.

    Its variances must be close over the prior, and then its log likelihood at the draws.
    """
    cheap, anywhere = problem.sketched(), problem.joint.sample(CHECKED, 0)
    if cheap is not problem:
        own, exact = (
            np.hstack([state.variances for *_, state in each.evaluate(anywhere)])
            for each in (cheap, problem)
        )
        if np.mean(np.abs(own - exact) <= CLOSE * exact) > MOST:
            result = sample_problem(cheap, stopping, rng=rng)
            draws = evenly(problem.points(result))
            if np.std(cheap.log_likelihood(draws) - problem.log_likelihood(draws)) < ERROR:
                return result
    return sample_problem(problem, stopping, rng=rng)


def _agreement(first: Array, second: Array) -> float:
    """Return the probability of so large a gap between the means of two posteriors' draws."""
    gap = first.mean(0) - second.mean(0)
    covariance = np.atleast_2d(np.cov(first.T) + np.cov(second.T))
    return float(chdtrc(len(gap), gap @ np.linalg.solve(covariance, gap)))
