"""Take the runs' own noise out of the loadings, where a correlated error would make it count.

Loadings that were estimated from noisy runs have fine structure that the simulator lacks. It does
no harm while their broad patterns fix the weights. Once a discrepancy masks those, it looks like
information, and pulls the parameters towards the middle of the design.
"""

from dataclasses import replace

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import Whitener, apply, independent, less_product, variances
from emulant.calibration.build import field_of
from emulant.calibration.errors.fields import PATTERNS, Field
from emulant.calibration.model import EMULATOR, REPORTED, Group
from emulant.calibration.sources import Source
from emulant.calibration.terms import Correlated

PROBES = 16  # Draws of the noise, by which its size in a band is measured.
BROADEST = 12  # So few patterns hold little noise, and stay as they are.
HARMLESS = 0.05  # False information about a component, against that in the design's spread.


def shrunken(group: Group) -> Group:
    """Return a group whose loadings keep only the fine structure that stands above their noise.

    The result records `shrinkage`: the share of the loadings' squared length that was removed.
    """
    if not any(comparison.stream.terms for comparison in group.comparisons):
        return group
    errors = group.fixed[REPORTED] + group.fixed[EMULATOR]
    variance = variances(errors, group.size)
    noises = {s: _noise(s) for s in group.sources if s.has_components and not s.stated_inflation}
    noises = {s: noise for s, noise in noises.items() if np.sum(noise**2 / variance) > HARMLESS}
    if not noises:
        return group

    whitener, patterns = Whitener(errors, group.size, group.levels), _patterns(group)
    broadest = np.vstack([some[:BROADEST] for some in patterns])
    sources = list(group.sources)
    for source, noise in noises.items():
        mixing = source.model.mixing  # It leads back to components whose errors are independent.
        components = mixing @ source.loadings
        detail = _without(np.vstack([components, noise]), broadest, whitener)
        fine = _without(detail, np.vstack(patterns), whitener)
        false = _false_part(detail - fine, whitener) + _false_part(fine, whitener)
        loadings = source.loadings - np.linalg.solve(mixing, false)
        sources[sources.index(source)] = replace(source, shrunken=loadings)
        for stream in source.streams:
            group = group.recording(stream, shrinkage=np.sum(false**2) / np.sum(components**2))
    return replace(group, sources=sources)


def _patterns(group: Group) -> list[Array]:
    """Return patterns from broad to fine: those of each field, and of each stream that has none."""
    fields = [term for term in group.terms if isinstance(term, Field)]
    covered = sum((field.white for field in fields), np.zeros(group.size))
    for comparison, rows in zip(group.comparisons, group.rows, strict=True):
        if not covered[rows].any():
            fields.append(field_of(group, "", Correlated(1.0), comparison))
    return [replace(field, pattern_count=PATTERNS // len(fields)).patterns() for field in fields]


def _without(rows: Array, patterns: Array, whitener: Whitener) -> Array:
    """Return the residuals of rows from their generalised least-squares fit by the patterns."""
    white = whitener(patterns)
    inverse = np.linalg.pinv(white @ white.T, 1e-12, hermitian=True)
    return less_product(rows, whitener(rows) @ white.T @ inverse, patterns)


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
