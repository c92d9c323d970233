"""One pass over an output: its principal components, and which runs and cells can be used."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import eigh

from emulant.arrays import Array, evenly, extent
from emulant.emulation.decomposition.gaps import Filler
from emulant.emulation.decomposition.repeats import repeats
from emulant.emulation.decomposition.runs import SLAB, Runs
from emulant.errors import InputError

BLEW_UP = "blew up"

MIN_RUNS = 3
SAMPLE_CELLS = 2000
PROBE_CELLS, PROBE_VALUES = 128, 16_000  # The probe has at most so many, but at least 16 cells.
CELLS_PER_RUN = 10  # From here on, white noise's components differ by a factor of under four.
LEAST_NOISE_COMPONENTS = 20  # Fewer may be that alike by chance.
BLOW_UP = 100  # How many times further out than all the rest a run lies before it has blown up.


@dataclass(frozen=True, eq=False)
class Decomposition:
    """What a pass over `runs` found.

    `scores` (runs, components) are the principal components with unit variance, and `variances`
    their shares of the weighted variance. By cell: the `mean`, the `variance`, and the number of
    runs that have `seen` it. By run: the share of the usual cells that are `present`. In the
    output's own units, whatever the transform: the `lowest` and `highest` of all values, and a
    `probe` (runs, cells) of the values in a few `probe_cells`, from the quietest to the liveliest.
    """

    runs: Runs
    weights: Array
    filler: Filler | None
    scores: Array
    variances: Array
    mean: Array
    variance: Array
    seen: Array
    present: Array
    lowest: float
    highest: float
    probe: Array
    probe_cells: Array

    @property
    def valid(self) -> Array:
        return np.asarray(self.seen >= MIN_RUNS)

    @property
    def gappy(self) -> Array:
        return np.asarray(self.valid & (self.seen < len(self.scores)))

    @cached_property
    def points(self) -> Array:
        """The runs as points, as far apart as their outputs are, with a total variance of 1."""
        return np.asarray(self.scores * np.sqrt(self.variances))

    @property
    def above_noise(self) -> int:
        """The number of components that white noise cannot account for; or that of the runs.

        Such noise gives a component for each run. By Marchenko and Pastur's law, their variances
        are in the ratio of (1 - r)² to (1 + r)² at the most, where r² = runs / cells.
        """
        runs, cells = len(self.scores), np.count_nonzero(self.variance)
        if cells < CELLS_PER_RUN * runs or len(self.variances) < runs - 1:
            return runs
        r = np.sqrt(runs / cells)
        noise = self.variances <= self.variances[-1] * ((1 + r) / (1 - r)) ** 2
        return int(np.sum(~noise)) if noise.sum() >= LEAST_NOISE_COMPONENTS else runs

    def sample(self, count: int = SAMPLE_CELLS) -> Array:
        """Mark up to `count` of the cells that vary."""
        return _spread(self.variance, count)

    def centred(self) -> Array:
        """Read all the runs into memory, less their mean and with their gaps filled."""
        return centre(self.runs.columns(), self.filler)[0]


def screen(
    runs: Runs, design: Array, weights: Array, keep_extremes: bool
) -> tuple[Decomposition, dict[str, Array]]:
    """Decompose the runs that can be used, and return the indices of failed ones by their fault."""
    found, faults = decompose(runs, weights), {}

    def without(rows: Array) -> Decomposition:
        return decompose(found.runs.keep(~rows), weights)

    if (sparse := found.present < 0.5).any():
        index, empty = np.flatnonzero(found.runs.used), found.present == 0
        faults["have no output"] = index[empty]
        faults["lack over half their output"] = index[sparse & ~empty]
        found = without(sparse)
    while not keep_extremes and (extreme := _extremes(found)).any():
        rest = without(extreme)
        if not rest.variance.any():
            break
        known = faults.get(BLEW_UP, np.arange(0))
        faults[BLEW_UP] = np.union1d(known, np.flatnonzero(found.runs.used)[extreme])
        found = rest
    if found.variance.any() and (copies := repeats(design[found.runs.used], found.points)).any():
        found = without(copies)
    return filled(found), {fault: ids for fault, ids in faults.items() if len(ids)}


def filled(found: Decomposition) -> Decomposition:
    """Decompose again with the gaps filled, if there are any."""
    if not found.gappy.any() or not found.variance.any():
        return found
    return decompose(found.runs, found.weights, Filler.learn(found.runs.columns(found.sample())))


def decompose(runs: Runs, weights: Array, filler: Filler | None = None) -> Decomposition:
    count, cells = runs.shape
    if count < MIN_RUNS:
        raise InputError(f"{runs.name} has {count} usable runs, but needs at least {MIN_RUNS}.")
    wide = cells > count or cells * count > SLAB
    probed = int(np.clip(PROBE_VALUES // count, 16, PROBE_CELLS))
    tally = runs.map(
        partial(_tally, filler, wide, probed / cells),
        np.sqrt(weights),
        np.arange(cells),
        combine=_combine,
    )
    mean, variance, seen = tally.by_cell
    if not tally.present.any():
        raise InputError(f"{runs.name} has no values that most runs share. Check its files.")
    if wide:
        variances, vectors = eigh(tally.matrix, lower=True, driver="evd", check_finite=False)
        variances, vectors = variances[::-1], vectors[:, ::-1]
    else:
        vectors, singular, _ = np.linalg.svd(tally.matrix, full_matrices=False)
        variances = singular**2
    real = variances > 1e-13 * variances[0]
    scores, shares = vectors[:, real] * np.sqrt(count), variances[real] / variances[real].sum()
    present = tally.present / tally.present.max()
    chosen = _spread(variance[tally.probe_cells], probed)
    ends, probe = tally.ends, tally.probe[:, chosen]
    if runs.transform:
        ends, probe = runs.transform.inverse(ends), runs.transform.inverse(probe)
    return Decomposition(
        *(runs, weights, filler, scores, shares, mean, variance, seen, present),
        lowest=float(ends[0]),
        highest=float(ends[1]),
        probe=probe,
        probe_cells=tally.probe_cells[chosen],
    )


def centre(values: Array, filler: Filler | None) -> tuple[Array, Array, Array, Array]:
    """Return a piece less its mean, with zero for what is missing; the mean; the number of runs
    with a value in each cell; and the variance that filling gaps hid."""
    mean, hidden = values.mean(0), np.zeros(values.shape[1])
    if np.isfinite(mean).all():
        return values - mean, mean, np.full(len(mean), len(values)), hidden
    present = np.isfinite(values)
    seen = present.sum(0)
    valid = seen >= MIN_RUNS
    if filler:
        values = np.where(valid, values, 0)
        values, hidden = filler.fill(values)
        present = np.ones_like(present)
    present &= valid
    mean = np.where(present, values, 0).sum(0) / present.sum(0).clip(1)
    return np.where(present, values - mean, 0), mean, seen, hidden


class _Tally(NamedTuple):
    matrix: Array  # The Gram matrix of the runs, or the runs themselves if they are few cells.
    by_cell: Array
    present: Array
    ends: Array  # The least and the greatest value.
    probe: Array
    probe_cells: Array


def _spread(variance: Array, count: int) -> Array:
    """Mark up to `count` cells, evenly from the least to the most variable."""
    cells = np.argsort(variance, kind="stable")[np.sum(variance == 0) :]
    chosen = np.zeros(len(variance), bool)
    chosen[evenly(cells, count)] = True
    return chosen


def _tally(
    filler: Filler | None,
    wide: bool,
    probed: float,
    values: Array,
    root_weights: Array,
    cells: Array,
) -> _Tally:
    centred, mean, seen, _ = centre(values, filler)
    with np.errstate(over="ignore"):
        variance = np.einsum("ij,ij->j", centred, centred) / len(values)
    if not (variance < 1e280).all():  # A run that blew up must not overflow the Gram matrix.
        return _tally(filler, wide, probed, values.clip(-1e130, 1e130), root_weights, cells)
    variance[variance <= (1e-14 * mean) ** 2] = 0
    centred *= root_weights * (variance > 0)
    usual = seen > 0.25 * len(values)
    whole = (seen[usual] == len(values)).all()
    present = np.full(len(values), usual.sum()) if whole else np.isfinite(values[:, usual]).sum(1)
    matrix = centred @ centred.T if wide else centred
    # Each piece offers more than its share, so that the probe hardly depends on the pieces.
    probe = _spread(variance * (seen > len(values) / 2), max(8, int(8 * probed * len(cells))))
    ends = np.array(extent(values))
    by_cell = np.array([mean, variance, seen])
    return _Tally(matrix, by_cell, present, ends, values[:, probe], cells[probe])


def _combine(tallies: Iterator[_Tally]) -> _Tally:
    matrix: Any = 0
    rest = []
    for tally in tallies:
        matrix += tally.matrix
        rest.append(tally[1:])
    by_cell, present, ends, probe, cells = zip(*rest, strict=True)
    overall = np.array(extent(np.array(ends)))
    return _Tally(
        matrix, np.hstack(by_cell), np.sum(present, 0), overall, np.hstack(probe), np.hstack(cells)
    )


def _extremes(found: Decomposition) -> Array:
    """Mark the few runs, if any, that a wide gap separates from all the others.

    Three or more of moderate and similar size have crossed a threshold rather than blown up.
    """
    distance = np.linalg.norm(found.points - np.median(found.points, axis=0), axis=1)
    ordered = np.sort(distance)[-1 - (len(distance) + 2) // 10 :]
    jumps = np.flatnonzero(ordered[1:] > BLOW_UP * ordered[:-1])
    rest = ordered[jumps[-1]] if len(jumps) else np.inf
    far = distance[distance > rest]
    alike = len(far) >= 3 and far.max() < min(2 * far.min(), BLOW_UP**2 * rest)
    return np.asarray((distance > rest) & (not alike))
