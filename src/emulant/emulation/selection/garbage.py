"""Runs whose plausible values no other run supports: garbage, and copies of another's output.

Such a run spoils the fit that would expose it. So the runs with the largest held-out errors are
set aside together, and judged by a fit to the rest.
"""

import numpy as np
from scipy.spatial.distance import pdist

from emulant.arrays import Array
from emulant.emulation.decomposition.principal import Decomposition, decompose, filled
from emulant.emulation.decomposition.repeats import firsts
from emulant.emulation.emulator import Output
from emulant.emulation.selection.trials import Fitter

GARBAGE, COPIED = "lie far from what all the others predict", "copy another run's output"

MIN_RUNS = 15  # Fewer cannot show what is usual.
# A suspect's held-out error exceeds all of these, each times the quantity named.
OVER_MEDIAN, OVER_SPREAD, OVER_LARGEST = 4.0, 0.2, 0.4
MOST_SUSPECTS = 0.1  # Of the runs. More large errors than that are the emulator's own.
# Garbage misses the fit to the rest by so many sds, and so many times any other run's miss.
SURPRISE, ISOLATION = 8.0, 4.0
MOST_TWINS = 3  # More runs with one output are a plateau of the simulator.


def faulty_runs(fitter: Fitter, found: Decomposition, plain: Output) -> dict[str, Array]:
    """Return a mask of the used runs for each fault."""
    count = len(found.probe)
    if count < MIN_RUNS or not found.probe.size:
        return {}
    values = plain.link.forward(found.probe)
    errors = _size(_latent_errors(fitter, plain, values, found.probe_cells))
    twin = firsts(np.nan_to_num(found.probe))
    suspects, twins = _suspects(errors, values), _suspect_twins(errors, twin)
    aside = suspects | twins
    if not aside.any():
        return {}
    rest = filled(decompose(found.runs.keep(~aside), found.weights))
    if not rest.scores.size:
        return {}
    clean = fitter.output(rest, fitter.basis(rest, quick=True), None)
    usual = _size(_latent_errors(fitter, clean, values[~aside], found.probe_cells)).max()
    mean, sd = _predict(clean, fitter.design[found.runs.used][aside], found.probe_cells)
    misses, surprise = np.zeros(values.shape), np.zeros(count)
    misses[aside] = np.nan_to_num(values[aside] - mean)
    surprise[aside] = _size(misses[aside]) / (_size(sd) + 1e-300)
    far = (surprise > SURPRISE) & (_size(misses) > ISOLATION * usual)
    # A copy has a twin that the other runs do predict. That is evidence too, so less is needed.
    unlikely = (surprise > SURPRISE / 2) & (_size(misses) > usual)
    copied = twins & unlikely & np.isin(twin, twin[twins & ~unlikely])
    expected = np.nan_to_num(values - misses - np.nanmean(values[~aside], axis=0))
    garbage = far & ~copied & ~_extends_a_trend(expected, misses)
    garbage &= ~_a_regime(misses, far & ~copied, fitter.scaled_inputs(clean, found.runs.used))
    return {fault: rows for fault, rows in ((GARBAGE, garbage), (COPIED, copied)) if rows.any()}


def _size(errors: Array) -> Array:
    return np.asarray(np.sqrt(np.mean(errors**2, axis=-1)))


def _latent_errors(fitter: Fitter, output: Output, values: Array, cells: Array) -> Array:
    return np.asarray(np.nan_to_num(values - fitter.held_out(output, cells).regimes[0].mean))


def _predict(output: Output, inputs: Array, cells: Array) -> tuple[Array, Array]:
    mean, sd = output.model.predict(inputs)
    return mean[:, cells], sd[:, cells]


def _suspects(errors: Array, values: Array) -> Array:
    spread = np.sqrt(np.nanvar(values, axis=0).mean())
    least = max(OVER_MEDIAN * np.median(errors), OVER_SPREAD * spread, OVER_LARGEST * errors.max())
    return np.asarray((errors > least) & (np.mean(errors > least) <= MOST_SUSPECTS))


def _suspect_twins(errors: Array, twin: Array) -> Array:
    """Mark the small groups of runs with one output, in which some run is predicted badly."""
    sizes = np.bincount(twin)[twin]
    paired = (sizes > 1) & (sizes <= MOST_TWINS)
    if paired.mean() > 0.5:  # The values are rounded, or a parameter often has no effect.
        return np.zeros_like(paired)
    return np.isin(twin, twin[paired & (errors > OVER_MEDIAN / 2 * np.median(errors))])


def _extends_a_trend(expected: Array, misses: Array) -> Array:
    """Mark the runs that were expected to be extreme, and went a few times further that way."""
    marked = np.zeros(len(misses), bool)
    for run in np.flatnonzero(misses.any(1)):
        along = expected @ misses[run] / np.sum(misses[run] ** 2)
        marked[run] = along[run] >= np.quantile(along, 0.95) and along[run] > 0.1
    return marked


def _a_regime(misses: Array, far: Array, inputs: Array) -> Array:
    """Mark the runs that miss in the same way as two others, or as one that is a neighbour."""
    marked, near = np.zeros_like(far), np.quantile(pdist(inputs[:500]), 0.2)
    for run in np.flatnonzero(far):
        ratios = (_size(misses[far]) / _size(misses[run])).clip(1e-9)
        cosines = misses[far] @ misses[run] / ratios / np.sum(misses[run] ** 2)
        alike = (cosines > 0.7) & (np.abs(np.log(ratios)) < np.log(4))
        neighbours = alike & (np.linalg.norm(inputs[far] - inputs[run], axis=1) < near)
        marked[run] = alike.sum() >= 3 or neighbours.sum() >= 2  # Each count includes the run.
    return marked
