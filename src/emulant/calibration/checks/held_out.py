"""The errors of held-out runs, simulated: the reference for a test that fails on normal theory.

An emulator's stated error has the right size in each cell, but is not normal with that covariance.

- Some runs are missed by far more than others. So each simulation takes one run's own held-out
  errors of the weights, and draws the rest of the emulator's error at that run's size.
- The remainder's diagonal stands for the patterns that the runs were too few to show. Those are
  correlated like the ones that they did show, which therefore carry its variance too.
"""

from collections.abc import Sequence

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import independent, variances
from emulant.calibration.checks.components import Components, Factor
from emulant.calibration.sources import Source
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank

MOST_SIMULATIONS = 1000  # Enough to resolve the significance levels.
FEWEST_SIMULATIONS = 100  # With fewer, most runs would have no part.
SIMULATED_VALUES = 10**6  # Between those limits, the simulations hold this many values in all.
MOST_WEIGHTS = 0.5  # An output has at most this many weights for each run.


def simulated_errors(groups: Sequence[Components], rng: np.random.Generator) -> list[Array]:
    """Return each group's errors (simulations, n). A row is of the same run in all the groups."""
    n_values = sum(each.group.size for each in groups)
    count = int(np.clip(SIMULATED_VALUES // n_values, FEWEST_SIMULATIONS, MOST_SIMULATIONS))
    normals: dict[object, Array] = {}

    def shared(factor: Factor) -> Array:
        if factor.key not in normals:
            normals[factor.key] = rng.standard_normal((count, len(factor.root)))
        return np.asarray(normals[factor.key] @ factor.root @ factor.patterns)

    def own(parts: Sequence[Covariance]) -> Array | float:
        return sum((part.draw(count, rng) for part in parts), 0.0)

    simulated = []
    for errors in groups:
        sources = [source.leading for source in errors.group.sources]
        sizes = np.max([_in_turn(source, _sizes(source), count) for source in sources], axis=0)
        remainder, unpatterned = _whole_remainder(errors)
        emulator = sizes * (shared(remainder) + own([*unpatterned, *errors.emulator]))
        for source, factor in errors.weights.items():
            emulator += _in_turn(source, _standardised(source), count) @ factor.patterns
        stated = own(errors.others) + sum(map(shared, errors.systematic))
        simulated.append(_optimism(errors) * emulator + stated)
    return simulated


def degrees_of_freedom(errors: Components, sd: Array) -> float:
    """Return the degrees of freedom of a group's variances `sd`², by Satterthwaite's rule.

    Only the emulator's share of them is an estimate, from its runs.
    """
    stated = [LowRank(factor.patterns) for factor in errors.systematic] + errors.others
    share = 1 - np.mean(variances(stated, len(sd)) / sd**2)
    n_runs = min(source.leading.used.sum() for source in errors.group.sources)
    return float(max(n_runs, 1) / max(share**2, 1e-12))


def _whole_remainder(errors: Components) -> tuple[Factor, list[LowRank]]:
    """Return the remainder's patterns with all of its variance, and any that no pattern reaches."""
    patterns, whole = errors.remainder.patterns, errors.working.diagonal
    lengths = np.linalg.norm(patterns, axis=0)
    reached = lengths > 0
    stretched = patterns * np.sqrt(whole) / np.where(reached, lengths, np.inf)
    rest = [] if reached.all() else [independent(whole * ~reached)]
    return errors.remainder._replace(patterns=stretched), rest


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


def _in_turn(source: Source, by_run: Array, count: int) -> Array:
    """Return a row for each simulation, going through the design's runs again and again.

    A run that the source did not use takes the row of another.
    """
    place = np.cumsum(source.used) - 1
    rows = np.where(source.used, place, np.arange(len(place))) % len(by_run)
    return np.asarray(by_run[np.resize(rows, count)])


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
