"""Runs whose plausible values no other run supports: garbage, and copies of another's output.

Such a run spoils the fit that would expose it. So the runs with the largest held-out errors are
set aside together, and judged by a fit to the rest.
"""

import numpy as np
from scipy.spatial.distance import pdist

from emulant.arrays import Array, evenly
from emulant.emulation.decomposition.principal import Decomposition, decompose, filled
from emulant.emulation.decomposition.repeats import firsts
from emulant.emulation.output import Output
from emulant.emulation.selection.bounds import sides
from emulant.emulation.selection.trials import Fitter

GARBAGE, COPIED = "lie far from what all the others predict", "copy another run's output"

MIN_RUNS = 15  # Fewer cannot show what is usual.
# A suspect's held-out error exceeds these multiples of the median error, of the runs' spread and
# of the largest error.
OVER_MEDIAN, OVER_SPREAD, OVER_LARGEST = 4.0, 0.2, 0.4
MOST_SUSPECTS = 0.1  # Of the runs. More large errors than that are the emulator's own.
# Garbage misses the fit to the rest by so many sds, and so many times any other run's miss.
SURPRISE, ISOLATION = 7.0, 3.0
MOST_TWINS = 3  # More runs with one output are a plateau of the simulator.
DIGITS = 5  # Below the spread. A single number with fewer may recur by chance.
ALIKE = 0.3  # Two outputs or misses are alike if they differ by less than this share of a miss.
NEIGHBOURS = 0.2  # The quantile of the distances between inputs, below which two are neighbours.


def faulty_runs(fitter: Fitter, found: Decomposition, plain: Output) -> dict[str, Array]:
    """Return a mask of the used runs for each fault."""
    if len(found.probe) < MIN_RUNS or not found.probe.size or not plain.model.blocks:
        return {}
    values, cells = plain.link.forward(found.probe), found.probe_cells
    errors = _held_out_errors(fitter, plain, values, cells)
    twin = firsts(np.nan_to_num(found.probe))
    saturated = sides(found.probe, fitter.bounds, found.highest - found.lowest).all(1)
    twins = _suspect_twins(_size(errors), twin) & ~saturated & _has_many_digits(found.probe)
    aside = twins | _suspects(fitter, found, plain, values, errors)
    if not aside.any():
        return {}
    rest = filled(decompose(found.runs.keep(~aside), found.weights))
    if not rest.scores.size:  # The suspects are the only runs in which anything happens.
        return {}

    clean = fitter.output(rest, fitter.basis(rest, quick=True), None)
    usual = _size(_held_out_errors(fitter, clean, values[~aside], cells)).max()
    mean, sd = clean.model.predict(fitter.design[plain.used][aside])
    misses, surprise = np.zeros(values.shape), np.zeros(len(values))
    misses[aside] = np.nan_to_num(values[aside] - mean[:, cells])
    surprise[aside] = _size(misses[aside]) / (_size(sd[:, cells]) + 1e-300)

    # A copy has a twin that the other runs do predict. That is evidence too, so less is needed.
    unlikely = (surprise > SURPRISE / 2) & (_size(misses) > usual)
    copied = twins & unlikely & np.isin(twin, twin[twins & ~unlikely])
    far = (surprise > SURPRISE) & (_size(misses) > ISOLATION * usual) & ~copied
    inputs, garbage = fitter.scaled_inputs(clean, plain.used), far.copy()
    for run in np.flatnonzero(far).tolist():
        garbage[run] = not _in_a_regime(run, np.nan_to_num(values), misses * far[:, None], inputs)
    return {fault: rows for fault, rows in ((GARBAGE, garbage), (COPIED, copied)) if rows.any()}


def _size(errors: Array) -> Array:
    return np.asarray(np.sqrt(np.mean(errors**2, axis=-1)))


def _held_out_errors(fitter: Fitter, output: Output, values: Array, cells: Array) -> Array:
    """Return the errors on the transformed scale, which are zero in gaps."""
    return np.asarray(np.nan_to_num(values - fitter.held_out(output, cells).regimes[0].mean))


def _suspects(
    fitter: Fitter, found: Decomposition, plain: Output, values: Array, errors: Array
) -> Array:
    """Mark a few runs with large errors, if they stand out enough to be worth a second fit."""
    sizes, spread = _size(errors), np.sqrt(np.nanvar(values, axis=0).mean())
    least = max(OVER_MEDIAN * np.median(sizes), OVER_SPREAD * spread, OVER_LARGEST * sizes.max())
    large: Array = sizes > least
    if not 0 < large.mean() <= MOST_SUSPECTS:
        return np.zeros_like(large)
    pilot = fitter.pilot(plain, found).part(~large)
    roughly = _size(pilot.held_out(plain.link.forward(pilot.values))[0]).max()
    needed = ISOLATION * min(roughly / 2, sizes[~large].max())  # The pilot is the less accurate.
    expected = np.nan_to_num(values - errors - np.nanmean(values[~large], axis=0))
    strange = (
        not _extends_a_trend(run, expected, errors)
        for run in np.flatnonzero(sizes > max(needed, least)).tolist()
    )
    return np.asarray(large & any(strange))


def _suspect_twins(errors: Array, twin: Array) -> Array:
    """Mark the small groups of runs with one output, in which some run is predicted badly."""
    sizes = np.bincount(twin)[twin]
    paired = (sizes > 1) & (sizes <= MOST_TWINS)
    if paired.mean() > 0.5:  # The values are rounded, or a parameter often has no effect.
        return np.zeros_like(paired)
    return np.isin(twin, twin[paired & (errors > OVER_MEDIAN / 2 * np.median(errors))])


def _has_many_digits(values: Array) -> bool:
    """Whether runs cannot be equal by chance, as counts and single rounded numbers can."""
    steps = np.nanstd(values) * 10.0**-DIGITS if values.shape[1] == 1 else np.inf
    decimals = max(0, int(-np.log10(min(steps, 1))))
    return not np.allclose(values, values.round(decimals), rtol=1e-12, atol=0, equal_nan=True)


def _extends_a_trend(run: int, expected: Array, errors: Array) -> bool:
    """Whether a run was expected to be among the most extreme, and only went further that way."""
    along = expected @ errors[run] / np.sum(errors[run] ** 2)
    return bool(along[run] >= np.quantile(along, 0.95) and along[run] > ALIKE)


def _in_a_regime(run: int, values: Array, misses: Array, inputs: Array) -> bool:
    """Whether a run belongs to a small cluster: of three, or of two that are neighbours."""
    miss = _size(misses[run])
    distances = np.sort(_size(values - values[run])) / miss
    if distances[2] < ALIKE and np.quantile(distances, 0.25) > 2 * ALIKE:
        return True
    alike = _size(misses - misses[run]) < 2 * ALIKE * miss  # This includes the run itself.
    near = np.linalg.norm(inputs - inputs[run], axis=1) < np.quantile(
        pdist(evenly(inputs)), NEIGHBOURS
    )
    return bool(alike.sum() >= 3 or (alike & near).sum() >= 2)
