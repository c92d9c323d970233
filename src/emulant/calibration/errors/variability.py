"""Internal variability, estimated from control runs."""

from collections.abc import Iterator

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import apply, independent, mapped, multiply, variances
from emulant.calibration.comparison import Comparison
from emulant.calibration.sources import Source
from emulant.calibration.terms import Variability
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank
from emulant.data.geometry import find_axis
from emulant.data.missing import as_missing
from emulant.data.units import factor
from emulant.errors import InputError


def internal_variability(term: Variability, comparison: Comparison) -> LowRank:
    """Return the control runs' covariance at the observations, shrunk towards its diagonal.

    The weight is the estimated variance of the sample correlations over the sum of their squares.
    """
    segments = apply(comparison.match.map, np.array(list(_segments(term, comparison))))
    count = len(segments)
    if count < 3 or not np.isfinite(segments).all():
        raise InputError(
            f"The control runs of {comparison.name!r} give {count} segments, with "
            f"{np.isnan(segments).sum()} observed values missing. Give 3 or more complete ones."
        )
    segments = (segments - segments.mean(0)) / np.sqrt(count - 1)
    variance = (segments**2).sum(0)
    weight = term.shrinkage
    if weight is None:
        unit = segments / np.sqrt(np.where(variance > 0, variance, 1))
        squares = np.sum((unit @ unit.T) ** 2) - np.sum(variance > 0)
        products = np.sum((unit**2).sum(1) ** 2) - np.sum(unit**4)
        sampling_variance = (count * products - squares) / (count - 1)
        weight = float(np.clip(sampling_variance / squares, 0, 1)) if squares > 1e-9 else 1.0
    return LowRank(np.sqrt(1 - weight) * segments, weight * variance)


def _segments(term: Variability, comparison: Comparison) -> Iterator[Array]:
    """Yield the cells of each piece of the control runs that has the output's shape."""
    layout, control = comparison.output.layout, term.control
    time = find_axis(layout.field, "time")
    for dim, size in layout.field.sizes.items():
        stated = control.sizes.get(dim, 0)
        if stated < size or (stated > size and dim != time):
            raise InputError(
                f"The control runs have {stated} entries along {dim!r}, and {layout.name!r} has "
                f"{size}. Give them on the output's grid, and at least as long in time."
            )
        if dim != time and dim in control.indexes and dim in layout.field.indexes:
            control = control.reindex({dim: layout.field[dim]})
    scale = factor(control.attrs.get("units"), layout.field.attrs.get("units"), "the control runs")
    length = layout.field.sizes.get(time, 1)
    for start in range(0, control.sizes.get(time, 1) - length + 1, length):
        piece = (
            control.isel({time: slice(start, start + length)}) if time in layout.dims else control
        )
        yield from scale * as_missing(layout.flatten(piece)).reshape(-1, layout.size)


def unexplained_remainder(source: Source, variability: list[Covariance]) -> list[Covariance]:
    """Return what a new run adds to the forced mean, less the control runs' variability.

    Each pattern of the emulator's nuggets and remainder keeps the share of its variance that the
    control runs do not explain, so that the variability counts once.
    """
    remainder, size = source.model.remainder, source.map.shape[0]
    factors = [source.nugget(block).factor for block in range(len(source.blocks))]
    kept: list[Covariance] = []
    for patterns in (*factors, remainder.factor):
        seen = apply(source.map, patterns)
        along = np.sum(multiply(variability, seen) * seen, 1)
        overlap = np.sum((seen @ seen.T) ** 2, 1)
        explained = np.divide(along, overlap, out=np.ones(len(seen)), where=overlap > 0)
        kept += source.seen(LowRank(np.sqrt((1 - explained).clip(0, 1))[:, None] * patterns))
    white = np.broadcast_to(remainder.noise, len(source.model.mean))
    own = variances(mapped(source.map, independent(white)), size)
    explained = variances(variability, size) @ own / (own @ own or 1)
    return kept + source.seen(independent(max(1 - explained, 0) * white))
