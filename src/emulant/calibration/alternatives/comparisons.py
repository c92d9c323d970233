"""Several posteriors side by side: by approach, by expert, and by the streams that are used."""

from collections.abc import Mapping
from dataclasses import astuple, replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import chdtrc, logsumexp

from emulant.arrays import Array, Seed, evenly
from emulant.calibration.alternatives.interpolated import interpolated
from emulant.calibration.checks.doubts import design_doubts
from emulant.calibration.checks.fit import describe
from emulant.calibration.labels import prior_draws
from emulant.calibration.parameters import Parameters
from emulant.calibration.posterior import sample_problem
from emulant.calibration.problem import Problem
from emulant.draws import ESTIMATES
from emulant.errors import InputError, warn
from emulant.sampling import Stopping
from emulant.sampling.stopping import Marginal

Named = Mapping[str, Any] | None


def compare_approaches(
    emulator: Any,
    streams: Any,
    priors: Named = None,
    *,
    scale: str = "log",
    fixed: Named = None,
    stopping: Stopping | None = None,
    rng: Seed = None,
) -> xr.Dataset:
    """Compare `calibrate` (Drignei's Approach 2) with `interpolate_posterior` (his Approach 1).

    Returns
    -------
    xarray.Dataset
        Over (case, parameter): `mean`, `sd`, `lower`, `median` and `upper`, their Monte Carlo
        errors, and some `draws`. `shift` and `width` are the change of the mean and the sd, in
        the first case's sd. The attribute `verdict` names the largest changes.
    """
    problem, generator = Problem.of(emulator, streams, priors, fixed), np.random.default_rng(rng)
    second = sample_problem(problem, stopping, rng=generator)
    first = interpolated(problem, second, scale, stopping, generator)
    return _table(problem, {"Approach 2": second, "Approach 1": first}, [])


def compare_priors(
    emulator: Any,
    streams: Any,
    priors: Mapping[str, Named],
    *,
    fixed: Named = None,
    stopping: Stopping | None = None,
    rng: Seed = None,
) -> xr.Dataset:
    """Compare the posteriors of several experts, given as `priors={expert: {parameter: prior}}`.

    An earlier expert's draws are reweighted where that is reliable, so name the broadest first.
    The result is as from `compare_approaches`. It has each case's `method` and `prior_draws`.
    """
    if not isinstance(priors, Mapping) or len(priors) < 2:
        raise InputError(f"priors is {priors!r:.60}. Give a dict of two or more experts' priors.")
    base, generator = Problem.of(emulator, streams, None, fixed), np.random.default_rng(rng)
    items = [item for group in base.groups for item in group.comparisons]
    emulators = emulator if isinstance(emulator, list | tuple) else [emulator]
    problems = {
        name: replace(base, parameters=Parameters.of(items, emulators, stated, fixed))
        for name, stated in priors.items()
    }
    results, sampled, doubts = dict[str, xr.DataTree](), list[str](), []
    for name, problem in problems.items():
        tries = (_reweighted(problems[old], results[old], problem, generator) for old in sampled)
        if (result := next((each for each in tries if each is not None), None)) is None:
            result, sampled = sample_problem(problem, stopping, rng=generator), [*sampled, name]
        results[name] = result
        doubts += [
            f"{name}: {text}" for text in design_doubts(problem, evenly(problem.points(result)))
        ]
    before = [prior_draws(each)[list(base.parameters.priors)] for each in problems.values()]
    draws = np.array([each.to_dataarray().to_numpy()[:, 0] for each in before])
    table = _table(problems[sampled[0]], results, doubts)
    return table.assign(prior_draws=(("case", "parameter", "quantile"), draws))


def compare_streams(
    emulator: Any,
    streams: Any,
    priors: Named = None,
    *,
    fixed: Named = None,
    stopping: Stopping | None = None,
    rng: Seed = None,
) -> xr.Dataset:
    """Calibrate with all the streams, with each alone, and with each left out.

    The result is as from `compare_approaches`. Its `agreement` is the probability of a gap as large
    as that between a stream's own posterior and that of the others. Below 0.01 it is a warning.
    """
    problem, generator = Problem.of(emulator, streams, priors, fixed), np.random.default_rng(rng)
    names, results = [group.name for group in problem.groups], dict[str, xr.DataTree]()
    if len(names) < 2:
        raise InputError(f"There is only the stream {names[0]!r}. Give two or more to compare.")

    def moments(case: str, chosen: list[int]) -> tuple[Array, Array]:
        case = f"only {names[chosen[0]]}" if len(chosen) == 1 else case
        if case not in results:
            part = problem.only([names[i] for i in chosen])
            results[case] = sample_problem(part, stopping, rng=generator)
        draws = problem.parameters.points(results[case])
        return draws.mean(0), np.atleast_2d(np.cov(draws.T))

    every, agreement = list(range(len(names))), []
    moments("all", every)
    for i, name in enumerate(names):
        own, others = moments("", [i]), moments(f"without {name}", every[:i] + every[i + 1 :])
        gap = own[0] - others[0]
        agreement.append(chdtrc(len(gap), gap @ np.linalg.solve(own[1] + others[1], gap)))
    doubts = [
        f"Stream {name!r} and the others want different parameters (p = {p:.1g}), so together they "
        "give a narrow compromise. Check its units and errors, or allow it a discrepancy."
        for name, p in zip(names, agreement, strict=True)
        if p < 0.01
    ]
    attrs = {"long_name": "probability of so large a gap from the other streams", "units": "1"}
    table = _table(problem, results, doubts).assign_coords(stream=names)
    return table.assign(agreement=("stream", agreement, attrs))


def _reweighted(
    old: Problem, result: xr.DataTree, new: Problem, rng: np.random.Generator
) -> xr.DataTree | None:
    """Resample a result for other priors, or return None if the weights are not reliable.

    They must be even among the draws, and bounded wherever the new priors reach: the draws cannot
    show a mode that the old priors hid.
    """
    if old.names != new.names or not result.attrs["converged"]:
        return None
    before, after = old.parameters, new.parameters
    x, anywhere = before.points(result), after.joint.sample(10_000, rng)
    with np.errstate(invalid="ignore"):
        logs, reach = (after.log_prior(at) - before.log_prior(at) for at in (x, anywhere))
        gain = logsumexp(logs) - np.log(len(x))
        weights = np.exp(logs - gain)
    pairs = zip(before.priors.values(), after.priors.values(), strict=True)
    covered = all(a.support[0] <= b.support[0] and b.support[1] <= a.support[1] for a, b in pairs)
    if not (covered and np.mean(weights**2) < 2 and np.nanmax(reach) - gain < np.log(20)):
        return None
    rows = np.searchsorted(np.cumsum(weights), np.arange(len(x)) + 0.5).clip(0, len(x) - 1)
    result, draws = result.copy(), result["posterior"].to_dataset()
    result["posterior"] = draws.map(lambda v: v.copy(data=v.values.ravel()[rows].reshape(v.shape)))
    integrals = {k: result.attrs[k] + gain for k in ("log_evidence", "log_normalising_constant")}
    result.attrs |= {"method": "reweighted", **integrals}
    return result


def _table(problem: Problem, results: dict[str, xr.DataTree], doubts: list[str]) -> xr.Dataset:
    """Summarise the cases. The first is the posterior of `problem`, and the others' yardstick."""
    first, names = next(iter(results.values())), list(problem.parameters.priors)
    points, probability = evenly(problem.points(first)), first["summary"].attrs["probability"]
    doubts = [*describe(problem, points)[2], *doubts]
    draws = [[each["posterior"][name].to_numpy() for name in names] for each in results.values()]
    marginals = [[Marginal.of(each, probability) for each in case] for case in draws]
    columns = {"sd": ("standard deviation", np.array([[m.sd for m in row] for row in marginals]))}
    for key, title in ESTIMATES.items():
        pairs = np.array([[astuple(getattr(m, key))[:2] for m in row] for row in marginals])
        columns[key] = title, pairs[..., 0]
        columns[f"{key}_mcse"] = f"Monte Carlo error of the {title}", pairs[..., 1]
    sd, mean = columns["sd"][1], columns["mean"][1]
    unit = np.where(sd[0] > 0, sd[0], 1)
    shift, width = (mean - mean[0]) / unit, np.where(sd == sd[0], 1, sd / unit)
    columns["shift"] = "change of the mean, in the first case's sd", shift
    columns["width"] = "standard deviation, in the first case's sd", width
    kept = np.array([[np.resize(evenly(each.ravel(), 1000), 1000) for each in c] for c in draws])
    columns["draws"] = "draws from the posterior", kept
    dims, cases = ("case", "parameter", "draw"), list(results)
    table = xr.Dataset(
        {key: (dims[: v.ndim], v, {"long_name": title}) for key, (title, v) in columns.items()},
        {"case": cases, "parameter": names},
    )
    for key in ("units", "long_name", "levels"):
        table.coords[key] = "parameter", [first["posterior"][k].attrs.get(key, "") for k in names]
    table["method"] = "case", [each.attrs.get("method", "sampled") for each in results.values()]
    for key in ("log_evidence", "log_normalising_constant"):
        table[key] = "case", [each.attrs[key] for each in results.values()]
    verdicts = [
        f"Against {cases[0]!r}, {case!r} moves {names[np.abs(moves).argmax()]} the most, by "
        f"{np.abs(moves).max():.1f} sd, and is {widths.min():.2f} to {widths.max():.2f} times "
        "as wide."
        for case, moves, widths in zip(cases[1:], shift[1:], width[1:], strict=True)
    ]
    return table.assign_attrs(
        probability=probability,
        verdict="\n".join(verdicts),
        warnings=warn(doubts, *(each.attrs["warnings"] for each in results.values())),
    )
