"""Why a model cannot match: the observations that no input reaches, and those that conflict."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special
from scipy.optimize import differential_evolution

from emulant.arrays import Array
from emulant.calibration.comparison import Comparison
from emulant.data.geometry import is_numeric, positions
from emulant.data.record import listed
from emulant.experiments.history.targets import Targets
from emulant.experiments.history.wave import Wave, implausibility, unmoved, z_score

USUAL_CUTOFF = 3.0  # A stricter cutoff rules out more inputs, but finds no more faults.
POPULATION, GENERATIONS = 64, 150  # Of differential evolution.
EFFORT = 10**8  # The most misses, points times observations, that one search computes.
BARRIER = 1e6  # Keeps a search among the inputs that the earlier waves left.
REWEIGHTINGS = 20  # Of a robust regression.
DIGITS = 3  # A place is given to this many digits of its axis's span.
MOST_NAMED = 3  # Streams in a message, and regions in a stream.
SCATTERED = 0.5  # Regions are named only if they hold this share of the misses.


@dataclass(frozen=True, eq=False)
class Search:
    """Minimisation over the inputs that the `earlier` waves left, from the best of `starts`."""

    wave: Wave
    earlier: Sequence[Wave]
    cutoff: float
    starts: Array
    rng: np.random.Generator

    def minimum(
        self, objective: Callable[[Array], Array], enough: float = -np.inf
    ) -> tuple[Array, float]:
        """Return the best point (1, p) found and its value. Stop at one that is low `enough`."""
        joint = (*self.earlier, self.wave)[0].problem.joint

        def barred(x: Array) -> Array:
            excess = np.maximum(implausibility(self.earlier, x) - self.cutoff, 0)
            outside = (excess > 0) | np.isneginf(joint.logpdf(x))
            return np.asarray(objective(x) + BARRIER * (outside + excess))

        values = barred(self.starts)
        if values.min() <= enough:
            return self.starts[[values.argmin()]], float(values.min())
        half = POPULATION // 2  # The best starts may be all alike, so the others are any.
        population = np.vstack([self.starts[np.argsort(values)[:half]], self.starts[:half]])
        found = differential_evolution(
            lambda columns: barred(columns.T),
            np.column_stack([self.starts.min(0), self.starts.max(0)]),
            maxiter=min(GENERATIONS, EFFORT // (POPULATION * self.wave.size)),
            init=population,
            callback=lambda intermediate_result: intermediate_result.fun <= enough,
            rng=self.rng,
            polish=False,
            updating="deferred",
            vectorized=True,
        )
        return found.x[None], float(found.fun)

    def best_for(self, chosen: Array) -> Array:
        """Return the input that matches most of the `chosen` observations, by a Cauchy loss."""

        def loss(sizes: Array) -> Array:
            return np.asarray(np.log1p(sizes[:, chosen] ** 2).sum(1))

        return self.minimum(lambda x: self.wave.summarised(x, loss))[0]

    @property
    def inputs(self) -> str:
        return "input that the earlier waves left" if self.earlier else "input"


def mismatches(search: Search, least: Array, empty: bool) -> list[str]:
    """Say what the model cannot match, given each observation's `least` implausibility.

    The first test that finds something speaks, since it is the most exact about where.
    """
    return (
        list(_by_observation(search, least))
        or list(_by_pattern(search.wave, search.cutoff))
        or (list(_by_stream(search)) if empty else [])
    )


def _by_observation(search: Search, least: Array) -> Iterator[str]:
    """Find observations that no input reaches, and then any that no input matches together."""
    wave, limit = search.wave, _limit(search.cutoff, search.wave.size)

    def largest(chosen: Array) -> Callable[[Array], Array]:
        return lambda x: wave.summarised(x, lambda sizes: sizes[:, chosen].max(1))

    reached = least <= limit
    if not reached.all():
        worst = np.arange(wave.size) == least.argmax()
        closest = search.minimum(largest(worst), limit)[1]
        if closest > limit:
            yield (
                f"No {search.inputs} can match {_named(wave, least * ~reached)}: the model stays "
                f"up to {closest:.3g} standard deviations away."
            )
        else:
            reached[:] = True  # The points behind `least` were too few.
    if not reached.any() or search.minimum(largest(reached), limit)[1] <= limit:
        return

    def missed(point: Array) -> Array:
        sizes = abs(wave.misses(point)[0]) * reached
        return np.asarray(sizes * (sizes > limit))

    few = missed(search.best_for(reached))
    if few.any():
        rest = missed(search.best_for(few > 0)) * (few == 0)
        others = f"together with {_named(wave, rest)}" if rest.any() else "all at once"
        yield (
            f"No {search.inputs} can match {_named(wave, few)} {others}: they conflict, and the "
            f"input that matches most misses by up to {few.max():.3g} standard deviations."
        )


def _by_pattern(wave: Wave, cutoff: float) -> Iterator[str]:
    """Test the misfit that is left when each of the emulator's patterns takes any size."""
    for targets, solver in zip(wave.targets, wave.problem.solvers, strict=True):
        distance, expected = unmoved(solver.statistics)
        if targets.normal and expected and z_score(distance, expected) > max(cutoff, USUAL_CUTOFF):
            own, sizes = wave.only([targets.group.name]), abs(_unexplained(targets))
            sizes *= sizes > _limit(cutoff, own.size)
            name = _named(own, sizes) if sizes.any() else repr(targets.group.name)
            yield (
                f"No input can match {name}: the part of the misfit that no parameter moves is "
                f"{distance:.4g}, where {expected} is expected."
            )


def _unexplained(targets: Targets) -> Array:
    """Return the standardised residuals of a regression on the patterns, with a Cauchy loss.

    Least squares would smear a local misfit over the whole stream.
    """
    group = targets.group
    sd = np.sqrt(targets.reported.below + targets.others + targets.remainder)
    levels = [] if group.levels is None else [group.levels.toarray().T]
    patterns = (np.vstack([group.loadings, *levels]) / sd).T
    misfit, weights = (group.values - group.mean) / sd, np.ones(group.size)
    for _ in range(REWEIGHTINGS):
        weighted = patterns.T * weights
        fitted = np.linalg.lstsq(weighted @ patterns, weighted @ misfit)[0]
        residuals = misfit - patterns @ fitted
        weights = 1 / (1 + residuals**2)
    return np.asarray(residuals)


def _limit(cutoff: float, count: int) -> float:
    """Return what the largest of `count` misses exceeds as rarely as one exceeds the cutoff."""
    log_tail = special.log_ndtr(-max(cutoff, USUAL_CUTOFF))
    return -float(special.ndtri_exp(log_tail - np.log(count)))  # Bonferroni's bound.


def _by_stream(search: Search) -> Iterator[str]:
    """Find streams that rule out every input together, and would not without any one of them."""
    needed = search.wave.streams
    for name in search.wave.streams:
        others = [other for other in needed if other != name]
        if others:
            score = search.wave.only(others).implausibility
            if search.minimum(score, search.cutoff)[1] > search.cutoff:
                needed = others
    names = " and ".join(map(repr, needed))
    if len(needed) == 1:
        yield f"No {search.inputs} can match {names}."
    else:
        yield f"{names} conflict: each can be matched, but no {search.inputs} matches them all."


def _named(wave: Wave, sizes: Array) -> str:
    """Name the observations whose `sizes` are not zero, the worst streams first."""
    missed = {each: sizes[own] for each, own in wave.comparisons.items() if sizes[own].any()}
    worst = sorted(missed, key=lambda each: -missed[each].sum())
    texts = [f"{each.name!r}{_where(each, missed[each])}" for each in worst[:MOST_NAMED]]
    more = [f"{len(worst) - MOST_NAMED} more streams"] * (len(worst) > MOST_NAMED)
    return " and ".join(texts + more)


def _where(comparison: Comparison, sizes: Array) -> str:
    """Say where a stream is missed: in its worst regions, of cells that touch one another."""
    match = comparison.match
    if sizes.all():
        return ""
    grid = np.zeros(match.layout.shape, bool)
    grid.flat[match.kept] = sizes > 0
    regions = ndimage.label(grid, np.ones((3,) * grid.ndim))[0].flat[match.kept]
    weights = np.bincount(regions, sizes)[1:]
    worst = 1 + np.argsort(-weights)[:MOST_NAMED]
    count = f"({np.count_nonzero(sizes):,} of {len(sizes):,} values)"
    if weights[worst - 1].sum() < SCATTERED * weights.sum():
        return f" at scattered places {count}"
    places = [_extent(comparison, regions == region) for region in worst]
    places += ["elsewhere"] * (len(weights) > MOST_NAMED)
    return f" at {'; '.join(places)} {count}"


def _extent(comparison: Comparison, chosen: Array) -> str:
    """Return the range, or the labels, of each coordinate that locates some observations."""
    parts = []
    for name, coordinate in comparison.match.coords.items():
        if name.endswith(("_lower", "_upper")):
            continue
        if is_numeric(coordinate):
            values = positions(coordinate)
            if np.ptp(values[chosen]) < np.ptp(values):
                decimals = max(DIGITS - int(np.ceil(np.log10(np.ptp(values)))), 0)
                ends = np.sort(values[chosen])[[0, -1]].round(decimals)
                parts.append(f"{name} {' to '.join(dict.fromkeys(f'{end:.12g}' for end in ends))}")
        elif len(labels := dict.fromkeys(coordinate.data[chosen])) < len(set(coordinate.data)):
            parts.append(f"{name} {listed(labels, MOST_NAMED)}")
    first, last = comparison.match.kept[chosen][[0, -1]]
    return ", ".join(parts) or f"index {first}" + f" to {last}" * (last > first)
