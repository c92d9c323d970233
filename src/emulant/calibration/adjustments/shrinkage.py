"""Take the runs' own noise out of the loadings, where a correlated error would make it count.

Loadings that were estimated from noisy runs have fine structure that the simulator lacks. It does
no harm while their broad patterns fix the weights. Once a discrepancy masks those, it looks like
information, and pulls the parameters towards the middle of the design.
"""

from dataclasses import replace

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import Whitener, apply, independent, variances
from emulant.calibration.model import EMULATOR, REPORTED, Group
from emulant.calibration.solvers.statistics import PATTERNS
from emulant.calibration.sources import Source
from emulant.calibration.terms import Correlated

PROBES = 16
BROADEST = 12  # So few patterns hold little noise, and stay as they are.
HARMLESS = 0.05  # False information about a component, against that in the design's spread.


def denoised(group: Group) -> Group:
    """Return a group whose loadings keep only the fine structure that stands above their noise."""
    if not any(item.stream.terms for item in group.comparisons):
        return group
    errors = group.fixed[REPORTED] + group.fixed[EMULATOR]
    variance = variances(errors, group.size)
    noises = {s: _noise(s) for s in group.sources if s.inflation is None and s.has_components}
    noises = {s: noise for s, noise in noises.items() if np.sum(noise**2 / variance) > HARMLESS}
    if not noises:
        return group
    whitener = Whitener(errors, group.size, group.levels)
    covered = sum((field.white for field in group.terms), np.zeros(group.size))
    bare = [
        item
        for item, own in zip(group.comparisons, group.rows, strict=True)
        if not covered[own].any()
    ]
    fields = group.terms + [group.field("", Correlated(1.0), item) for item in bare]
    patterns = [field.patterns(PATTERNS // len(fields)) for field in fields]

    def cleaned(source: Source) -> Source:
        mixing = source.model.mixing  # It leads back to components whose errors are independent.
        rows = np.vstack([mixing @ source.loadings, noises[source]])
        detail = _without(rows, np.vstack([some[:BROADEST] for some in patterns]), whitener)
        fine = _without(detail, np.vstack(patterns), whitener)
        false = _false_part(detail - fine, whitener) + _false_part(fine, whitener)
        return replace(source, cleaned=source.loadings - np.linalg.solve(mixing, false))

    return replace(group, sources=[cleaned(s) if s in noises else s for s in group.sources])


def _without(rows: Array, patterns: Array, whitener: Whitener) -> Array:
    """Return the residuals of rows from their generalised least-squares fit by the patterns."""
    white = whitener(patterns)
    inverse = np.linalg.pinv(white @ white.T, 1e-12, hermitian=True)
    return np.asarray(rows - whitener(rows) @ white.T @ inverse @ patterns)


def _false_part(rows: Array, whitener: Whitener) -> Array:
    """Return what James and Stein's rule takes off loadings, whose noise the last rows show."""
    loadings, noise = np.split(whitener(rows), [-PROBES])
    (sizes, axes), false = np.linalg.eigh(loadings @ loadings.T), np.sum(noise**2) + 1e-300
    return np.asarray(axes * (false / np.maximum(sizes, false)) @ axes.T @ rows[:-PROBES])


def _noise(source: Source) -> Array:
    """Return rows whose outer products add up to the covariance of one pattern's error."""
    model, rng = source.model, np.random.default_rng(0)
    cells = independent(np.broadcast_to(model.remainder.noise, len(model.mean))).draw(PROBES, rng)
    return np.asarray(apply(source.map, cells) / np.sqrt(PROBES * source.used.sum()))
