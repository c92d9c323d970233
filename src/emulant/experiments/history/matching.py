"""`history_match`, which takes one wave."""

from collections.abc import Mapping
from numbers import Real

import numpy as np

from emulant.arrays import Seed
from emulant.calibration.problem import Emulators, Problem, Streams
from emulant.calibration.stated_priors import Priors
from emulant.errors import InputError, unknown, warn
from emulant.experiments.history import findings, labels
from emulant.experiments.history.diagnosis import USUAL_CUTOFF, Search, mismatches
from emulant.experiments.history.region import narrowed, whole
from emulant.experiments.history.result import HistoryMatch
from emulant.experiments.history.wave import MEASURES, RANKS, Measure, Wave, implausibility
from emulant.experiments.problems import errors_at, rough_posterior
from emulant.parallel import one_thread

GENEROUS = 0.9  # Sampled error terms are held at this quantile of their posterior.


@one_thread()
def history_match(
    emulator: Emulators,
    streams: Streams,
    priors: Priors = None,
    *,
    fixed: Mapping[str, object] | None = None,
    cutoff: float = 3.0,
    measure: Measure | None = None,
    previous: HistoryMatch | None = None,
    rng: Seed = None,
) -> HistoryMatch:
    """Rule out the inputs whose predictions are too far from the observations.

    Warnings name the observations that no input matches, those that conflict, and any error term
    whose size had to be estimated and decides the answer.

    Parameters
    ----------
    emulator, streams, priors, fixed
        As for `calibrate`. A stream's `within` is a tolerance or a bound.
    cutoff : float
        The largest implausibility that is kept, on the scale of one observation's z-score.
    measure : {"joint", "largest", "second", "third"}, optional
        "joint" is the Mahalanobis distance of all observations: with correct errors, a cutoff of 3
        rules out the truth with probability 0.27% in each wave. The others are the largest, second
        and third largest implausibility by single observations. The default is that of the wave
        before, or else "joint".
    previous : HistoryMatch, optional
        The earlier waves, whose priors, fixed values and cutoff carry over.

    Returns
    -------
    HistoryMatch
        Its `design` gives the runs of the next wave.

    References
    ----------
    Vernon, Goldstein and Bower (2010), Galaxy formation: a Bayesian uncertainty analysis, Bayesian
    Analysis 5, 619-669.

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (0, 1)}, 12, rng=0)
    >>> emulator = em.fit(runs.assign(y=2 * runs["a"]))
    >>> match = em.history_match(emulator, em.Stream("y", 1.0, sd=0.1, discrepancy=None), rng=0)
    >>> round(match.share_left, 1)
    0.3
    >>> match.implausibility({"a": [0.6, 0.9]}).values.round(1)
    array([2., 8.])
    """
    generator = np.random.default_rng(rng)
    if not (isinstance(cutoff, Real) and 0 < float(cutoff) < 30):
        raise InputError(f"cutoff is {cutoff!r}. Give a positive number such as 3.")
    if previous is not None:
        _check_continues(previous, priors, fixed, cutoff)
        priors, fixed = previous.priors, previous.fixed
        cutoff, measure = previous.cutoff, measure or previous.waves[-1].measure
    problem = Problem.of(emulator, streams, priors, fixed)

    earlier = previous.waves if previous else ()
    wave, as_stated = waves_of(problem, measure or "joint", earlier, generator)
    waves = (*earlier, wave)
    regions = previous.regions if previous else (whole(problem.parameters, generator),)
    entering = regions[-1]
    left = narrowed(entering, waves, cutoff, generator)

    known = labels.examined(wave, entering.points, left.points, left.near)
    search = Search(as_stated, earlier, cutoff, known, generator)
    least = labels.least_implausibility(as_stated, known[implausibility(earlier, known) <= cutoff])
    faults = mismatches(search, least, empty=not left.share.value)
    mismatch = findings.mismatch(wave, as_stated, left, faults)
    found = filter(None, [mismatch, *findings.cautions(waves, as_stated, cutoff, left, faults)])

    result = labels.summary(waves, entering, left, cutoff, previous and previous.result)
    before = previous.result.attrs["warnings"] if previous else ""
    prefix = f"In wave {len(earlier) + 1}: " if earlier else ""
    result.attrs = {
        "cutoff": float(cutoff),
        "mismatch": mismatch and prefix + mismatch,
        "warnings": warn((prefix + text for text in found), before),
    }
    by_observation = previous.by_observation if previous else {}
    by_observation = by_observation | labels.by_observation(wave, entering, left, least, cutoff)
    return HistoryMatch(waves, (*regions, left), cutoff, priors, fixed, result, by_observation)


def waves_of(
    problem: Problem, measure: Measure, earlier: tuple[Wave, ...], rng: np.random.Generator
) -> tuple[Wave, Wave]:
    """Return a problem's wave, and the same without the error terms of estimated size."""
    if measure not in MEASURES:
        raise unknown("measure of implausibility called", measure, MEASURES)
    if (count := sum(group.size for group in problem.groups)) < RANKS.get(measure, 0):
        raise InputError(
            f"The {measure} largest implausibility needs {RANKS[measure]} observations, and there "
            f"are {count}. Use measure='largest'."
        )
    if earlier:
        _check_alike(earlier[0].problem, problem)
    names = earlier[0].names if earlier else list(problem.parameters.priors)
    if not problem.nuisance:
        wave = Wave.of(problem, measure, names)
        return wave, wave

    point = errors_at(GENEROUS, problem, rough_posterior(problem, rng))
    wave = Wave.of(problem.holding(point), measure, names)
    scales = [f"{term.name}_scale" for group in problem.groups for term in group.terms]
    estimated = np.isin(problem.names, scales)
    if not estimated.any():
        return wave, wave
    return wave, Wave.of(problem.holding(np.where(estimated, 0, point)), measure, names)


def _check_continues(previous: HistoryMatch, priors: Priors, fixed: object, cutoff: float) -> None:
    if not isinstance(previous, HistoryMatch):
        raise InputError(f"previous is a {type(previous).__name__}. Give a HistoryMatch.")
    if priors or fixed or cutoff not in (USUAL_CUTOFF, previous.cutoff):
        raise InputError("priors, fixed and cutoff come from the first wave. Leave them out.")
    if not previous.share_left:
        raise InputError("The earlier waves rule out every input, so there is no next wave.")


def _check_alike(first: Problem, later: Problem) -> None:
    old, new = (
        {name: parameters.space[name].levels for name in parameters.priors}
        for parameters in (first.parameters, later.parameters)
    )
    if old != new:
        raise InputError(
            f"This wave has the parameters and levels {new}, and the first had {old}. Fit the "
            "emulator to the runs of all the waves."
        )
