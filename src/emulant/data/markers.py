"""Numbers that may stand in place of a value, such as the -1 that a failed run writes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from emulant.arrays import Array

# Numbers that programmers choose as codes. 0, 1 and 100 are as often a bound of the quantity.
_NINES = [9.99, 9.999, 99.9, 99.99, 999.9]
_REPEATED = [int(digit * length) for digit in "789" for length in range(3, 10)]
_ROUND = [float(f"{digit}e{power}") for digit in (1, 9) for power in range(3, 13)]
_SIZES = np.array([*_NINES, *_REPEATED, *_ROUND])
_TYPED = np.array([-1, -9, *_SIZES, *-_SIZES])
_CODES = np.union1d(_TYPED, _TYPED.astype(np.float32))

_ABSURD = 1000  # No plateau is this many times the size of every other value.
_FEWEST_OTHERS = 5  # It takes this many other values to show where the data lie.
# The gap between a shared value and all others, in multiples of their range.
_FAR, _APART = 10, 0.5
CHANCE = 0.01  # What is less likely than this is not put down to chance.


class Suspect(NamedTuple):
    """A value that may be a marker in some `rows`, and whether it is `evident` that it is."""

    value: float
    rows: Array
    evident: bool


def varying(hits: Array) -> Array:
    """Clear the cells that are hit in every row, as a starting value or a mask is."""
    return np.asarray(hits & ~hits.all(axis=0))


def suspects(values: Array, keep: Sequence[float]) -> list[Suspect]:
    """Find a largest or smallest value that several rows share and that lies apart from the rest.

    A plateau does so too, as freezing water does at -1.8. So it is evidently a marker only if it
    also looks like a code.
    """
    extremes = (float(end.reduce(values, axis=None, initial=np.nan)) for end in (np.fmax, np.fmin))
    found = (_judged(values, extreme) for extreme in extremes if extreme not in keep)
    return [suspect for suspect in found if suspect]


def _judged(values: Array, extreme: float) -> Suspect | None:
    hits = values == extreme
    n_hits = varying(hits).sum(axis=0)
    if n_hits.max(initial=0) < 2:
        return None
    within = (np.nanmin(values) <= _CODES) & (np.nanmax(values) >= _CODES)
    coded = np.isin(values, _CODES[within])  # A program may have a code for each kind of failure.
    others = np.where(hits | coded, np.nan, values)
    ranges = np.nan_to_num(np.fmax.reduce(others) - np.fmin.reduce(others))
    cell = np.lexsort([ranges, n_hits])[-1]  # Of those hit most, the one that varies most.
    levels, repeats = np.unique(others[~np.isnan(others[:, cell]), cell], return_counts=True)
    if len(levels) < _FEWEST_OTHERS or n_hits[cell] <= np.median(repeats):
        return None  # Replicates share their values too.

    others = others[~np.isnan(others)]
    gap, spread = float(abs(others - extreme).min()), float(np.ptp(others))
    size = abs(extreme) / float(abs(others).max())
    ordinal = not (others % 1).any() and (abs(values - extreme) == 1).any()  # As in -1, 0, 1, ...
    negative = extreme < 0 <= others.min() and not ordinal
    far = gap > _FAR * spread and size > 1
    evident = (extreme in _CODES and (negative or far)) or size > _ABSURD
    # A floor or a ceiling leaves a gap too, if few values are spread evenly beside it.
    by_chance = (spread / (gap + spread)) ** (len(levels) - 1) > CHANCE
    apart = (negative or gap > _APART * spread) and not by_chance
    if evident or (apart and hits.all(axis=1).any()):
        return Suspect(extreme, np.asarray(varying(hits).any(axis=1)), bool(evident))
    return None
