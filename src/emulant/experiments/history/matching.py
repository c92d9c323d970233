"""`history_match`, and the waves that it returns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import numpy as np
import xarray as xr
from scipy import special

from emulant.arrays import Array, Seed
from emulant.calibration.problem import Emulators, Problem, Streams
from emulant.calibration.stated_priors import Priors
from emulant.data import storage
from emulant.emulation.emulator import Emulator
from emulant.emulation.space import Inputs
from emulant.errors import InputError, unknown, warn
from emulant.experiments.designs import pool_size, spread
from emulant.experiments.history import labels, pairs
from emulant.experiments.history.diagnosis import REMEDY, USUAL_CUTOFF, Search, mismatches
from emulant.experiments.history.region import Region, narrowed, whole
from emulant.experiments.history.wave import MEASURES, RANKS, Measure, Wave, implausibility
from emulant.experiments.problems import errors_at, inputs_of, likely_to_finish, rough_posterior
from emulant.experiments.tables import batch, check_count, new_ids
from emulant.files import FilePath
from emulant.parallel import one_thread

GENEROUS = 0.9  # Sampled error terms are held at this quantile of their posterior.
RUNS_PER_PARAMETER = 10  # The usual least size of a design.
MOSTLY = 0.5  # Estimated errors get a warning if more than this of what is left rests on them.
NOTABLE = 0.05  # A chance of losing the truth, or a share where runs fail, that gets a warning.


@dataclass(frozen=True, eq=False, repr=False)
class HistoryMatch:
    """The inputs that no wave rules out, made by `history_match`.

    Attributes
    ----------
    cutoff : float
        The largest implausibility that is kept.
    result : Dataset
        `share_left` of the prior after each `wave`, with its Monte Carlo error. `ruled_out` is the
        share of what entered a wave that each `stream` would rule out alone, and
        `ruled_out_by_measure` the same for each `measure`. Draws from the prior on what is left
        are coordinates along `sample`, with their `implausibility`.

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (0, 1)}, 12, rng=0)
    >>> emulator = em.fit(runs.assign(y=2 * runs["a"]))
    >>> match = em.history_match(emulator, em.Stream("y", within=(1, None)), rng=0)
    >>> bool(match.design(5)["a"].min() > 0.49)
    True
    """

    waves: tuple[Wave, ...]
    regions: tuple[Region, ...]  # The whole space, and then what each wave leaves.
    cutoff: float
    priors: Priors
    fixed: Mapping[str, object] | None
    result: xr.Dataset
    by_observation: dict[str, xr.Dataset]

    @property
    def share_left(self) -> float:
        """The share of the prior that no wave rules out."""
        return float(self.regions[-1].share.value)

    def implausibility(self, inputs: Inputs) -> xr.DataArray:
        """Return each input's largest implausibility over the waves. Above `cutoff` it is out."""
        x, coords = self._points(inputs)
        scores = implausibility(self.waves, x)
        return xr.DataArray(scores, coords, "run", "implausibility", {"units": "1"})

    def implausibility_by_output(self, inputs: Inputs) -> dict[str, xr.DataArray]:
        """Return the last wave's implausibility by each observation, over (run, ...), by stream."""
        wave = self.waves[-1]
        sizes = abs(wave.misses(self._points(inputs)[0]))
        return {
            each.name: labels.labelled(each, sizes[:, own], "implausibility", "run")
            for each, own in wave.comparisons.items()
        }

    def plausible(self, ensemble: xr.Dataset) -> xr.Dataset:
        """Return the runs that no wave rules out, to which the next emulator is best fitted.

        The least implausible others make them up to ten for each parameter, and one for each level.
        """
        scores = self.implausibility(ensemble).to_numpy()
        fewest = min(RUNS_PER_PARAMETER * len(self.waves[0].names), len(scores))
        kept = scores <= max(self.cutoff, np.sort(scores)[fewest - 1])
        for parameter in self.waves[0].problem.parameters.space.parameters:
            if parameter.levels:
                levels = parameter.encode(ensemble[parameter.name])
                for level in np.unique(levels):
                    kept[np.where(levels == level, scores, np.inf).argmin()] = True
        return ensemble.isel(run=kept)

    def design(self, runs: int, emulator: Emulator | None = None) -> xr.Dataset:
        """Return the next wave's runs, spread evenly over what is left.

        Each passes every wave, and none lies where runs are likely to fail. They are the inputs
        of `emulator`, by default that of the first stream, and their ids follow all waves' runs.
        """
        if not self.share_left:
            raise InputError("Every input is ruled out, so there is no next wave. See the warning.")
        points = self.regions[-1].points
        pool = points[np.sort(np.unique(points, axis=0, return_index=True)[1])]
        pool = pool[_likely_to_finish(self.waves, pool)]
        if not len(pool):
            raise InputError("Runs fail wherever inputs are left. Mend the simulator there.")
        check_count("runs", runs, len(pool))
        pool = pool[: pool_size(runs, 0, pool.shape[1])]
        ranks = pool.argsort(0).argsort(0) / len(pool)
        chosen = pool[spread(ranks, runs, ranks[:0])]

        parameters, groups = self.waves[0].problem.parameters, self.waves[-1].problem.groups
        emulator = emulator or groups[0].comparisons[0].emulator
        design = batch(emulator, inputs_of(emulator, parameters, groups, chosen))
        used = {emulator, *(each.emulator for wave in self.waves for each in wave.comparisons)}
        ids = [each.ensemble["run"].to_numpy() for each in used if each.ensemble is not None]
        return design.assign_coords(run=new_ids(np.unique(np.hstack(ids)), runs)) if ids else design

    @cached_property
    def tree(self) -> xr.DataTree:
        """All that the report shows, as a DataTree.

        `waves` is `result`. `left` has draws from what each wave leaves, `streams/<name>` has each
        observation's target, predictions and implausibility, and `optical_depth` and
        `minimum_implausibility` have a variable for each parameter and each pair.
        """
        with one_thread():
            groups = {
                "/": xr.Dataset(attrs=self.result.attrs),
                "waves": self.result,
                "left": labels.left(self.waves[0].problem.parameters, self.regions),
                **pairs.projections(self.waves, self.regions[0].points, self.regions[-1]),
            }
            for name, predicted in labels.predictions(self.waves, self.regions).items():
                own = self.by_observation[name]
                groups[f"streams/{name}"] = own.merge(predicted, compat="override")
        return xr.DataTree.from_dict(groups)

    def save(self, path: FilePath) -> None:
        """Write `tree` as netCDF, for `emulant report` or `xarray.open_datatree`."""
        storage.write(self.tree, path, "history")

    def __repr__(self) -> str:
        lines = []
        for number, region in enumerate(self.regions[1:], 1):
            share, error = region.share.value, region.share.error
            digits = max(3, 2 - int(np.log10(share or 1)))
            lines.append(
                f"Wave {number} leaves {100 * share:.3g}% (± {100 * error:.1g}) of the space, and "
                f"rules out {100 * (1 - share):.{digits}g}%."
            )
        return "\n".join(lines)

    def _points(self, inputs: Inputs) -> tuple[Array, dict[str, xr.Variable]]:
        parameters = self.waves[0].problem.parameters
        held = {k: parameters.space[k].decode(np.array(v)) for k, v in parameters.fixed.items()}
        given = {name: inputs[name] for name in parameters.priors if name in inputs}
        values = parameters.space.encode(held | given)
        return values[:, parameters.free], parameters.space.coordinates(values)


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
    mismatch = _mismatch(wave, as_stated, left, faults)
    found = [mismatch] * bool(mismatch) + list(_warnings(waves, as_stated, cutoff, left, faults))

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


def _likely_to_finish(waves: tuple[Wave, ...], x: Array) -> Array:
    """Mark the points at which no wave's emulator expects a run to fail."""
    parameters, finish = waves[0].problem.parameters, np.ones(len(x), bool)
    for wave in waves:
        for emulator in {comparison.emulator for comparison in wave.comparisons}:
            inputs = inputs_of(emulator, parameters, wave.problem.groups, x)
            finish &= likely_to_finish(emulator, inputs)
    return finish


def _mismatch(wave: Wave, as_stated: Wave, left: Region, faults: list[str]) -> str:
    """Say that the model cannot match the observations within their stated errors, if so."""
    if not left.share.value:
        return " ".join(["Every input is ruled out.", *faults, REMEDY])
    if not faults:
        return ""
    if as_stated is wave:
        return " ".join([*faults, "The inputs that are left may be the wrong ones.", REMEDY])
    return _rests_on_estimates(wave, as_stated, " ".join(faults))


def _warnings(
    waves: tuple[Wave, ...], as_stated: Wave, cutoff: float, left: Region, faults: list[str]
) -> Iterator[str]:
    wave, points = waves[-1], labels.examined(waves[-1], left.points)
    if not len(points):
        return
    if as_stated is not wave and not faults:
        kept = np.mean(as_stated.implausibility(points) <= cutoff)
        if kept < 1 - MOSTLY:
            yield _rests_on_estimates(wave, as_stated, f"{kept:.0%} of what is left would remain.")
    if wave.measure in RANKS:
        tail = 2 * special.ndtr(-max(cutoff, USUAL_CUTOFF))
        values = sum(np.sum(np.equal(*each.ends)) for each in wave.targets)
        if (chance := special.bdtrc(RANKS[wave.measure] - 1, values, tail)) > NOTABLE:
            yield (
                f"With {values:,} observations, measure={wave.measure!r} rules out the truth with "
                f"a chance of up to {chance:.0%}. Use measure='joint', or raise the cutoff."
            )
    if (failing := 1 - _likely_to_finish(waves, points).mean()) > NOTABLE:
        yield (
            f"{failing:.0%} of what is left lies where runs fail, so it rests on extrapolation. "
            "The next wave's design avoids it."
        )
    if not left.converged:
        yield (
            "What is left is too ragged to sample evenly, so its share is less certain than "
            "stated. Every draw does pass every wave. Go on to the next wave."
        )


def _rests_on_estimates(wave: Wave, as_stated: Wave, without: str) -> str:
    """Say how large the estimated errors are, and what the answer would be without them."""
    variance, stated = (np.hstack([t.others for t in each.targets]) for each in (wave, as_stated))
    sizes = []
    for comparison, own in wave.comparisons.items():
        added = np.mean((variance - stated)[own] / comparison.slope**2)
        if added > 0:
            units = "" if comparison.units in ("", "1") else f" {comparison.units}"
            sizes.append(f"{comparison.name!r} ({np.sqrt(added):.2g}{units})")
    return (
        f"The answer rests on errors that were estimated from the misfit itself, for "
        f"{' and '.join(sizes)}. Without them: {without} State how far the model may be off, with "
        "Discrepancy(scale=...) or discrepancy=None, and give each observation's sd."
    )
