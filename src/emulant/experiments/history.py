"""History matching: rule out the inputs that cannot match the observations, wave by wave."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr
from scipy import special

from emulant.arrays import Array, Seed
from emulant.calibration.problem import Problem
from emulant.emulation.emulator import Emulator
from emulant.emulation.space import Inputs
from emulant.errors import InputError, warn
from emulant.experiments.designs import pool_size, spread
from emulant.experiments.problems import inputs_of, rough_posterior, settled
from emulant.experiments.tables import batch, check_count
from emulant.sampling import Estimate, Stopping
from emulant.sampling.chains import run_chains
from emulant.sampling.target import Target

STEEPNESS = 6.0  # The sampled density falls by this exponent for each unit past the cutoff.
GENEROUS = 0.9  # Sampled error terms are held at this quantile of their posterior.
BUDGET = 200_000  # Evaluations after tempering.


@dataclass(frozen=True, eq=False, repr=False)
class HistoryMatch:
    """The inputs that no wave rules out, made by `history_match`.

    Attributes
    ----------
    result : Dataset
        `share_left` of the prior after each `wave`, with its Monte Carlo error, and draws from the
        prior on what is left, as coordinates along `sample` with their `implausibility`.
    """

    waves: tuple[Problem, ...]
    cutoff: float
    points: Array
    result: xr.Dataset

    @property
    def share_left(self) -> float:
        return float(self.result["share_left"][-1])

    def implausibility(self, inputs: Inputs) -> xr.DataArray:
        """Return each input's largest implausibility over the waves. Above `cutoff` it is out."""
        parameters = self.waves[0].parameters
        held = {k: parameters.space[k].decode(np.array(v)) for k, v in parameters.fixed.items()}
        given = {name: inputs[name] for name in parameters.priors if name in inputs}
        values = parameters.space.encode(held | given)
        scores = implausibility(self.waves, values[:, parameters.free])
        coords = parameters.space.coordinates(values)
        return xr.DataArray(scores, coords, "run", "implausibility", {"units": "1"})

    def design(self, runs: int, emulator: Emulator | None = None) -> xr.Dataset:
        """Return the next wave's runs, spread evenly over what is left. Each passes every wave.

        Their ids follow the ensemble of `emulator`, by default that of the first stream.
        """
        if not len(self.points):
            raise InputError("Every input is ruled out, so there is no next wave. See the warning.")
        pool = self.points[np.sort(np.unique(self.points, axis=0, return_index=True)[1])]
        check_count("runs", runs, len(pool))
        pool = pool[: pool_size(runs, 0, pool.shape[1])]
        ranks = pool.argsort(0).argsort(0) / len(pool)
        chosen, groups = pool[spread(ranks, runs, ranks[:0])], self.waves[-1].groups
        emulator = emulator or groups[0].comparisons[0].emulator
        return batch(emulator, inputs_of(emulator, self.waves[0].parameters, groups, chosen))

    def __repr__(self) -> str:
        shares = self.result[["share_left", "share_left_mcse"]].to_dataarray().to_numpy().T
        return "\n".join(
            f"Wave {wave} leaves {100 * share:.3g}% (± {100 * error:.1g}) of the space, and rules "
            f"out {100 * (1 - share):.{max(3, 2 - int(np.log10(share or 1)))}g}%."
            for wave, (share, error) in enumerate(shares, 1)
        )


def history_match(
    emulator: Emulator | list[Emulator],
    streams: Any,
    priors: Mapping[str, Any] | None = None,
    *,
    fixed: Mapping[str, Any] | None = None,
    cutoff: float = 3.0,
    previous: HistoryMatch | None = None,
    rng: Seed = None,
) -> HistoryMatch:
    """Rule out the inputs whose predictions are too far from the observations.

    Parameters
    ----------
    emulator, streams, priors, fixed
        As for `calibrate`. The distance uses the same full covariance.
    cutoff : float
        The largest implausibility that is kept, on the scale of one observation's z-score. With
        correct errors, 3 rules out the truth with probability 0.27% in each wave.
    previous : HistoryMatch, optional
        The earlier waves, whose priors, fixed values and cutoff carry over.
    """
    generator = np.random.default_rng(rng)
    if not (isinstance(cutoff, Real) and 0 < float(cutoff) < 30):
        raise InputError(f"cutoff is {cutoff!r}. Give a positive number such as 3.")
    if previous is not None:
        if priors or fixed or cutoff not in (3.0, previous.cutoff):
            raise InputError("priors, fixed and cutoff come from the first wave. Leave them out.")
        (priors, fixed), cutoff = _assumptions(previous.waves[0]), previous.cutoff
    problem = one_wave(Problem.of(emulator, streams, priors, fixed), generator)
    waves = (*(previous.waves if previous else ()), problem)
    _check_alike(waves[0], problem)
    points, share, converged = _plausible(waves, cutoff, generator)
    doubts = list(_doubts(problem, cutoff, share.value, converged))
    result = _result(waves, points, previous, share.value, share.error)
    result.attrs = {"cutoff": float(cutoff), "warnings": warn(doubts)}
    return HistoryMatch(waves, cutoff, points, result)


def one_wave(problem: Problem, rng: np.random.Generator) -> Problem:
    """Return the problem with fixed errors, which a distance needs."""
    return (
        settled(problem, rough_posterior(problem, rng), GENEROUS) if problem.nuisance else problem
    )


def implausibility(waves: tuple[Problem, ...], x: Array) -> Array:
    """Judge only the combinations of observations that the parameters move: the rest is noise."""
    worst, names = np.zeros(len(x)), waves[0].names
    for wave in waves:
        distance = sum(wave.distances(x[:, [names.index(name) for name in wave.names]]).values())
        unmoved, freedom = np.sum([_unmoved(wave, i) for i in range(len(wave.groups))], axis=0)
        worst = np.maximum(worst, _score(distance - unmoved, sum(wave.freedom.values()) - freedom))
    return np.asarray(worst)


def _unmoved(wave: Problem, group: int) -> tuple[float, int]:
    """Return the squared distance that is the same at every input, and its degrees of freedom."""
    statistics = wave.solvers[group].statistics
    distance = statistics.rest + np.sum(statistics.data[statistics.moved :] ** 2)
    return float(distance), statistics.degrees_of_freedom - statistics.moved


def _score(distance: Any, freedom: float) -> Array:
    """Return the z-score whose two tails are as rare as a chi-square distance."""
    distance = np.maximum(distance, 0)
    tail = special.chdtrc(max(freedom, 1), distance)
    return np.asarray(np.where(tail > 1e-300, -special.ndtri(tail / 2), np.sqrt(distance)))


def _plausible(
    waves: tuple[Problem, ...], cutoff: float, rng: np.random.Generator
) -> tuple[Array, Estimate, bool]:
    """Return draws from what is left, its share of the prior, and whether the chains agree.

    The sampler's density is the prior inside and falls steeply outside, which leads it to even a
    tiny region. The share is its integral times the fraction of its draws that are inside.
    """
    first = waves[0]

    def log_weight(waves: tuple[Problem, ...], x: Array) -> Array:
        excess = np.maximum(implausibility(waves, x) - cutoff, 0)
        return np.asarray(first.parameters.log_odds(x) - STEEPNESS * excess)

    sketches, prior = tuple(wave.sketched() for wave in waves), first.joint
    rough = (partial(log_weight, sketches), None) if sketches != waves else None
    target = Target.posterior(partial(log_weight, waves), None, prior, approximation=rough)
    chains = run_chains(target, stopping=Stopping(precision=0.3, max_draws=BUDGET), rng=rng)
    draws = chains.draws[:, :: 1 + chains.draws.shape[1] // 512]
    inside = np.array([implausibility(waves, chain) <= cutoff for chain in draws])
    integral, fraction = np.exp(chains.log_evidence.value), inside.mean()
    scatter = inside.mean(1).std(ddof=1) / np.sqrt(len(inside))
    error = integral * np.hypot(fraction * chains.log_evidence.error, scatter)
    share = min(integral * fraction, 1.0) if fraction else 0.0
    return (
        rng.permutation(draws[inside]),
        Estimate(share, error if fraction else 0.0),
        chains.converged,
    )


def _result(
    waves: tuple[Problem, ...], points: Array, previous: HistoryMatch | None, *share: float
) -> xr.Dataset:
    parameters, shown = waves[0].parameters, points[:2000]
    coords = parameters.space.coordinates(parameters.values(shown), "sample")
    result = xr.Dataset(coords={name: coords[name] for name in parameters.priors})
    meanings = {
        "share_left": "share of the prior that is not ruled out",
        "share_left_mcse": "Monte Carlo error of that share",
    }
    for (name, meaning), value in zip(meanings.items(), share, strict=True):
        earlier: Any = previous.result[name].to_numpy() if previous else []
        result[name] = ("wave", [*earlier, value], {"long_name": meaning, "units": "1"})
    scores = implausibility(waves, shown) if len(shown) else np.empty(0)
    result["implausibility"] = ("sample", scores, {"long_name": "implausibility", "units": "1"})
    return result.assign_coords(wave=1 + np.arange(len(waves)))


def _assumptions(first: Problem) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the first wave's priors and fixed values, as `Problem.of` takes them."""
    parameters, space = first.parameters, first.parameters.space
    controls = {
        name for group in first.groups for item in group.comparisons for name in item.controls
    }
    priors = {name: parameters.priors[name] for name in parameters.numbers}
    held = parameters.fixed.items()
    return priors, {k: space[k].decode(np.array(v)) for k, v in held if k not in controls}


def _check_alike(first: Problem, later: Problem) -> None:
    old, new = ({k: p.parameters.space[k].levels for k in p.names} for p in (first, later))
    if old != new:
        raise InputError(
            f"This wave has the parameters and levels {new}, and the first had {old}. Fit the "
            "emulator to the runs of all the waves."
        )


def _doubts(problem: Problem, cutoff: float, share: float, converged: bool) -> Iterator[str]:
    remedy = "Check the units and the baseline, widen the priors, or allow a discrepancy."
    for i, group in enumerate(problem.groups):
        distance, freedom = _unmoved(problem, i)
        if freedom and _score(distance, freedom) > max(cutoff, 3):
            yield (
                f"No input can match {group.name!r}: the part of the misfit that no parameter "
                f"moves is {distance:.4g}, where {freedom} is expected. {remedy}"
            )
    if not share:
        yield f"Every input is ruled out. {remedy}"
    elif not converged:
        yield (
            "What is left is too ragged to sample evenly, so its share is less certain than "
            "stated. Every draw does pass every wave. Go on to the next wave."
        )
