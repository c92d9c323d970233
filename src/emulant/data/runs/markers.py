"""Numbers that a simulator or an optimiser writes in place of the output of a failed run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.data.missing import as_missing
from emulant.data.record import listed
from emulant.data.runs.parameters import output_names
from emulant.errors import InputError

KEPT = "kept_values"  # The attribute that holds the numbers which the user has said are data.
_MOST_VALUES = 2_000_000  # Larger outputs stay unread until they are used.
_FEWEST_OTHERS = 5  # It takes this many other values to show where the data lie.
# The gap between a shared value and all others, in multiples of their range.
_FAR, _APART = 10, 0.5
_CHANCE = 0.01


class _Suspect(NamedTuple):
    """A value that may mark a failure in some `runs`, and whether it is `evident` that it does."""

    value: float
    runs: Array
    evident: bool


def is_small(variable: xr.Variable) -> bool:
    """Whether an output is cheap enough to read when the ensemble is opened."""
    return variable.size <= _MOST_VALUES and not variable.chunks


def without_markers(
    ensemble: xr.Dataset, missing: Sequence[float], keep: Sequence[float], refuse: bool
) -> tuple[xr.Dataset, list[str]]:
    """Turn the `missing` numbers, and evident marks of failure, into NaN.

    A number that could as well be a result, such as zero, is kept with a warning or `refuse`d.
    """
    keep = [*np.ravel(ensemble.attrs.get(KEPT, [])), *keep]
    names = [k for k in output_names(ensemble) if missing or is_small(ensemble.variables[k])]
    given = {
        name: ensemble.variables[name].values.reshape(ensemble.sizes["run"], -1) for name in names
    }
    failed = {name: np.isin(values, missing) for name, values in given.items()}
    warnings = list[str]()

    def suspects(name: str) -> list[_Suspect]:
        values = np.where(failed[name], np.nan, given[name]) if failed[name].any() else given[name]
        return _suspects(as_missing(values), keep)

    def described(name: str, suspect: _Suspect) -> str:
        runs = listed(ensemble["run"].to_numpy()[suspect.runs])
        return f"{name!r} is exactly {suspect.value:g} in the runs {runs}, unlike any other value."

    unclear = {}
    for name in names:
        while (found := suspects(name)) and (marker := max(found, key=lambda s: s.evident)).evident:
            for other in names:  # A run that failed has the mark in its other outputs too.
                failed[other] |= _varying(given[other] == marker.value) & marker.runs[:, None]
            warnings.append(
                f"{described(name, marker)} That is taken to mark a failure, and is left out of "
                f"every output. If it is a result, give open_ensemble keep=[{marker.value:g}]."
            )
        unclear[name] = found
    for name in filter(unclear.get, names):
        for suspect in suspects(name):
            warnings.append(
                f"{described(name, suspect)} Give open_ensemble missing=[{suspect.value:g}] if "
                f"that marks a failure, or keep=[{suspect.value:g}] if it is a result."
            )
            if refuse:
                raise InputError(warnings[-1])
    cleaned = {
        name: _replaced(ensemble.variables[name], np.where(failed[name], np.nan, given[name]))
        for name in names
        if failed[name].any()
    }
    return ensemble.assign(cleaned).assign_attrs({KEPT: np.unique(keep)} if keep else {}), warnings


def _replaced(variable: xr.Variable, values: Array) -> xr.Variable:
    return xr.Variable(variable.dims, values.reshape(variable.shape), variable.attrs)


def _varying(hits: Array) -> Array:
    """Clear the cells that are hit in every run, as a starting value or a mask is."""
    return np.asarray(hits & ~hits.all(axis=0))


def _suspects(values: Array, keep: Sequence[float]) -> list[_Suspect]:
    """Find a largest or smallest value that several runs share and that lies apart from the rest.

    It is evidently a mark if it is the only negative value, or lies very far off and is not zero.
    """
    found = []
    for end in (np.fmax, np.fmin):
        extreme = float(end.reduce(values, axis=None, initial=np.nan))
        hits = values == extreme
        if extreme in keep or hits.sum() < 2:
            continue
        varying = _varying(hits)
        cell = np.argmax(varying.sum(axis=0))
        beside = values[~hits[:, cell], cell]
        levels, repeats = np.unique(beside[~np.isnan(beside)], return_counts=True)
        if len(levels) < _FEWEST_OTHERS or varying[:, cell].sum() <= np.median(repeats):
            continue  # Replicates share their values too.
        others = values[~hits & ~np.isnan(values)]
        gap, spread = float(abs(others - extreme).min()), float(np.ptp(others))
        ordinal = gap == 1 and not (others % 1).any()  # As on a scale of -1, 0, 1, ...
        negative = extreme < 0 <= others.min() and not ordinal
        evident = bool(extreme and (negative or gap > _FAR * spread))
        # A floor or a ceiling leaves a gap too, if few values are spread evenly beside it.
        by_chance = (spread / (gap + spread)) ** (len(levels) - 1) > _CHANCE
        if evident or (gap > _APART * spread and not by_chance and hits.all(axis=1).any()):
            found.append(_Suspect(extreme, np.asarray(varying.any(axis=1)), evident))
    return found
