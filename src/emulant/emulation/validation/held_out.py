"""Each run's prediction from the others, scored cell by cell and through operators."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from emulant.arrays import Array
from emulant.data.operators import LinearMap
from emulant.emulation.blocks import expand
from emulant.emulation.decomposition.runs import Runs
from emulant.emulation.output import Output
from emulant.emulation.predictive import LatentNormal, Predictive
from emulant.emulation.transforms import Transform
from emulant.emulation.validation.scores import SCORES, baseline_terms, emulator_terms

SHOWN_CELLS = 200
DRAWS, DRAWN_VALUES = 200, 2**24  # Carry a run's error through an operator. Large fields take 20.
GOLDEN_RATIO = (1 + 5**0.5) / 2
UNLIKELY = 1e-3  # A regime with less probability is left out of those draws.


class Fold(NamedTuple):
    """The runs that `rows` marks, predicted by an `output` that has not seen them.

    `states` has the weights and variances of each regime at those runs.
    """

    rows: Array
    output: Output
    states: list[tuple[Array, Array]]
    probabilities: Array

    @classmethod
    def leaving_each_out(cls, output: Output, design: Array) -> "Fold":
        states = output.held_out_states(design)
        return cls(output.used, output, states, output.held_out_probabilities)

    @classmethod
    def of_new_runs(cls, output: Output, design: Array, rows: Array) -> "Fold":
        models = [regime.model for regime in output.regimes]
        states = [m.with_remainder(design[rows], m.in_batches(design[rows])) for m in models]
        return cls(rows, output, states, output.probabilities(design[rows]))


class Sums(NamedTuple):
    by_cell: Array  # (terms, cells): the number of values, then the sum of each score
    by_run: Array  # (terms, runs)
    shown: Array  # (3, runs, shown cells): actual, predicted, standardised error


def cell_sums(runs: Runs, folds: list[Fold], scored: Array, basis: Array) -> Sums:
    """Sum the scores of the `scored` cells. `basis` spans the linear fit of the used runs."""
    cells, shown, count = np.flatnonzero(scored), np.zeros_like(scored), len(runs.used)
    shown[cells[:: 1 + (len(cells) - 1) // SHOWN_CELLS or 1]] = True
    by_cell, by_run = np.zeros((1 + len(SCORES), len(scored))), np.zeros((1 + len(SCORES), count))
    sums = Sums(by_cell, by_run, np.full((3, count, shown.sum()), np.nan))
    for rows, output, states, probabilities in folds:
        links = [regime.link for regime in output.regimes]
        models = [array for regime in output.regimes for array in regime.model.by_cell]
        piece = partial(_score_piece, rows[runs.used], basis, links, states, probabilities)
        part = runs.map(piece, scored & output.layout.valid, shown, *models, combine=_combine)
        sums.by_cell[:] += part.by_cell
        sums.by_run[:, rows], sums.shown[:, rows] = part.by_run, part.shown
    return sums


def mapped_sums(runs: Runs, folds: list[Fold], linear: LinearMap, basis: Array) -> Array:
    """Return the sums (terms, runs) of the scores of `linear @ output`, taken as normal."""
    values = np.array([linear @ _one_run(runs, int(run)) for run in np.flatnonzero(runs.used)])
    moments = np.zeros((2, *values.shape))
    for fold in folds:
        moments[:, fold.rows[runs.used]] = _mapped_moments(fold, linear)
    predictive = Predictive([LatentNormal(moments[0], moments[1])], np.ones((len(values), 1)))
    terms = emulator_terms(values, predictive) + baseline_terms(values, basis)
    counted = np.isfinite(values) & (moments[1] > 1e-9 * moments[1].max())
    sums = np.zeros((1 + len(SCORES), len(runs.used)))
    sums[:, runs.used] = [np.where(counted, term, 0).sum(1) for term in (counted, *terms)]
    return sums


def _score_piece(
    rows: Array,
    basis: Array,
    links: list[Transform],
    states: list[tuple[Array, Array]],
    probabilities: Array,
    values: Array,
    *by_cell: Array,
) -> Sums:
    scored, shown, *models = by_cell
    regimes = [
        LatentNormal(*expand(*state, *models[3 * k : 3 * k + 3]), link)
        for k, (state, link) in enumerate(zip(states, links, strict=True))
    ]
    baselines, values = [term[rows] for term in baseline_terms(values, basis)], values[rows]
    predictive = Predictive(regimes, probabilities)
    own = emulator_terms(values, predictive)
    counted = np.isfinite(values) & scored
    terms = [np.where(counted, term, 0) for term in (counted, *own, *baselines)]
    some, actual = predictive.in_cells(shown), values[:, shown]
    places = (np.flatnonzero(rows)[:, None] + 1) * GOLDEN_RATIO % 1  # Evenly spread over 0 to 1.
    kept = [actual, some.moments()[0], some.standardised(actual, places)]
    by_cells, by_runs = (np.array([term.sum(axis) for term in terms]) for axis in (0, 1))
    return Sums(by_cells, by_runs, np.where(counted[:, shown], kept, np.nan))


def _combine(pieces: Iterator[Sums]) -> Sums:
    by_cell, by_run, shown = zip(*pieces, strict=True)
    return Sums(np.hstack(by_cell), np.sum(by_run, axis=0), np.concatenate(shown, axis=-1))


def _one_run(runs: Runs, run: int) -> Array:
    return np.asarray(replace(runs, field=runs.field[[run]], used=np.ones(1, bool)).columns()[0])


def _mapped_moments(fold: Fold, linear: LinearMap) -> tuple[Array, Array]:
    """Return the mean and the sd (runs, rows of the map), from draws of each run's error."""
    # Moments about a typical value lose no digits.
    origin = linear @ fold.output.natural(fold.output.model.mean)
    first, second = np.zeros((2, fold.rows.sum(), len(origin)))
    parts = zip(fold.output.regimes, fold.states, fold.probabilities.T, strict=True)
    for regime, (weights, variances), shares in parts:
        likely = np.flatnonzero(shares > UNLIKELY)
        all_draws = _mapped_draws(regime, weights[likely], variances[likely], linear)
        for run, draws in zip(likely, all_draws, strict=True):
            first[run] += shares[run] * (draws - origin).mean(0)
            second[run] += shares[run] * ((draws - origin) ** 2).mean(0)
    return origin + first, np.sqrt((second - first**2).clip(0))


def _mapped_draws(
    regime: Output, weights: Array, variances: Array, linear: LinearMap
) -> Iterator[Array]:
    """Yield draws (count, rows of the map) for each run. Antithetic pairs keep the mean exact."""
    model, rng = regime.model, np.random.default_rng(0)
    count = int(np.clip(DRAWN_VALUES // len(model.mean), 20, DRAWS))

    def mapped(fields: Array) -> Array:
        return np.asarray((linear @ fields.T).T)

    def before(fields: Array) -> Array:  # With no transform, the map can come first.
        return fields if regime.transform else mapped(fields)

    errors = np.array([before(c.draw(count, rng)) for c in (*model.covariances, model.remainder)])
    patterns = before(np.vstack([model.loadings, model.mean]))
    for w, v in zip(weights, variances, strict=True):
        error = np.tensordot(np.sqrt(v), errors, 1)
        latent = np.append(w, 1) @ patterns + np.vstack([error, -error])
        yield mapped(regime.natural(latent)) if regime.transform else latent
