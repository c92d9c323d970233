"""The errors of held-out runs, simulated: the reference for a test that fails on normal theory.

An emulator's stated error has the right size in each cell, but is not normal with that covariance.

- Some runs are missed by far more than others. So each simulation takes one run's own held-out
  errors of the weights, and draws the rest of the emulator's error at that run's size.
- The remainder's diagonal stands for the patterns that the runs were too few to show. It is
  correlated like those that they did show, up to the variance of those. The rest is white noise.
- A new run has smooth error beyond the span of r loadings that were fitted to n runs. It is drawn
  as shifts of the regions, with the runs' mean leverage r / n times the white noise's variance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from emulant.arrays import Array, evenly
from emulant.calibration.algebra import draw, independent, variances
from emulant.calibration.checks.components import Components, Factor
from emulant.calibration.checks.regions import Search
from emulant.calibration.sources import Source
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank

MOST_SIMULATIONS = 1000  # Enough to resolve the significance levels, unless the runs are few.
FEWEST_SIMULATIONS = 100  # With fewer, most runs would have no part.
SIMULATED_VALUES = 10**6  # Between those limits, the simulations hold this many values in all.
MOST_WEIGHTS = 0.5  # An output has at most this many weights for each run.


@dataclass(frozen=True, eq=False)
class _Draws:
    """Makes `count` draws of errors, with the same normals for factors that have one key."""

    count: int
    rng: np.random.Generator
    normals: dict[object, Array] = field(default_factory=dict)

    def shared(self, factor: Factor) -> Array:
        if factor.key not in self.normals:
            self.normals[factor.key] = self.rng.standard_normal((self.count, len(factor.root)))
        return np.asarray(self.normals[factor.key] @ factor.root @ factor.patterns)

    def own(self, parts: Sequence[Covariance], size: int) -> Array:
        return draw(parts, size, self.count, self.rng)


def simulated_errors(groups: Sequence[Components], rng: np.random.Generator) -> list[Array]:
    """Return each group's errors (simulations, n). A row is of the same run in all the groups."""
    n_values = sum(each.group.size for each in groups)
    count = int(np.clip(SIMULATED_VALUES // n_values, FEWEST_SIMULATIONS, MOST_SIMULATIONS))
    draws = _Draws(count, rng)
    simulated = []
    for errors in groups:
        stated = draws.own(errors.others, errors.group.size)
        stated += sum(map(draws.shared, errors.systematic))
        simulated.append(stated + _optimism(errors) * _of_emulator(errors, draws))
    return simulated


def standardisers(errors: Components, sd: Array, count: int) -> Array:
    """Return which simulations (count, count) estimate the variances that standardise each.

    The observations' variances come from runs other than themselves, with few degrees of freedom.
    So a simulation gets only that many: those that follow it in a circle, less its own run's.
    """
    steps_ahead = (np.arange(count) - np.arange(count)[:, None]) % count
    runs = _runs_in_turn(errors.group.sources[0].leading, count)
    return np.asarray((steps_ahead <= _degrees_of_freedom(errors, sd)) & (runs != runs[:, None]))


def _degrees_of_freedom(errors: Components, sd: Array) -> float:
    """Return the degrees of freedom of a group's variances `sd`², by Satterthwaite's rule.

    Only the emulator's share of them is an estimate, from its runs.
    """
    stated = [LowRank(factor.patterns) for factor in errors.systematic] + errors.others
    share = 1 - np.mean(variances(stated, len(sd)) / sd**2)
    n_runs = min(source.leading.used.sum() for source in errors.group.sources)
    return float(n_runs / max(share**2, 1e-12))


def _of_emulator(errors: Components, draws: _Draws) -> Array:
    """Return the emulator's error at each held-out run in turn."""
    sources, count = [source.leading for source in errors.group.sources], draws.count
    patterned, white = _split_remainder(errors)
    leverage = max(len(source.model.loadings) / source.used.sum() for source in sources)
    smooth = np.sqrt(leverage * white) * Search.of_regions(errors.group).draw(count, draws.rng)
    drawn = draws.shared(patterned) + smooth
    drawn += draws.own([independent(white), *errors.emulator], errors.group.size)

    # Where a group has several sources, the one that misses a run most sets the size.
    sizes = np.max([_in_turn(source, _sizes(source), count) for source in sources], axis=0)
    held_out = (
        _in_turn(source, _standardised(source), count) @ factor.patterns
        for source, factor in errors.weights.items()
    )
    return np.asarray(sizes * drawn + sum(held_out))


def _split_remainder(errors: Components) -> tuple[Factor, Array]:
    """Return the remainder's patterns with their part of its diagonal, and the variance left."""
    patterns = errors.remainder.patterns
    seen = np.sum(patterns**2, axis=0)
    unseen = np.minimum(errors.diagonal, seen)
    stretched = patterns * np.sqrt(1 + unseen / seen.clip(1e-300))
    return errors.remainder._replace(patterns=stretched), errors.diagonal - unseen


def _errors(source: Source) -> Array:
    """Return the error (runs, rank) of each weight at each run that was left out."""
    return np.asarray(source.model.run_weights - source.output.held_out[0])


def _standardised(source: Source) -> Array:
    return np.asarray(_errors(source) / np.sqrt(source.model.by_weight(source.output.held_out[1])))


def _sizes(source: Source) -> Array:
    """Return the size (runs, 1) of each run's error, against a root mean square of one.

    The mean square of r normal errors has a variance of 2 / r by chance, so only the excess counts.
    """
    if not source.model.blocks:
        return np.ones((1, 1))
    squares = _errors(source) ** 2
    by_run = np.mean(squares / squares.mean(axis=0).clip(1e-300), axis=1, keepdims=True)
    by_chance = 2 / squares.shape[1]
    real = np.sqrt(1 - by_chance / max(by_run.var(), by_chance))
    return np.asarray(np.sqrt(1 + real * (by_run - 1)))


def _runs_in_turn(source: Source, count: int) -> Array:
    """Return each simulation's run: the design again and again, or else an even choice from it."""
    if not source.model.blocks:  # No error is held out, so every simulation is new.
        return np.arange(count)
    return np.resize(evenly(np.arange(len(source.used)), count), count)


def _in_turn(source: Source, by_run: Array, count: int) -> Array:
    """Return the row of each simulation's run. A run that was not used takes another's."""
    runs, place = _runs_in_turn(source, count) % len(source.used), np.cumsum(source.used) - 1
    return np.asarray(by_run[np.where(source.used[runs], place[runs], runs) % len(by_run)])


def _optimism(errors: Components) -> float:
    """Return how much larger a new run's whitened error is than the fitted runs' own.

    The weights' covariance was estimated from the same n runs. With d effective weights, as in a
    ridge regression, generalised cross-validation (Craven and Wahba) gives 1 / (1 - d / n).
    """
    whiten = errors.working.total.whiten
    shares = [
        np.sum(whiten(factor.patterns) ** 2) / source.used.sum()
        for source, factor in errors.weights.items()
    ]
    return float(1 / (1 - min(sum(shares), MOST_WEIGHTS)))
