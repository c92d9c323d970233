"""Numbers that a simulator or an optimiser writes in place of the output of a failed run."""

from collections.abc import Sequence
from typing import Literal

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


def is_small(variable: xr.Variable) -> bool:
    """Whether an output is cheap enough to read when the ensemble is opened."""
    return variable.size <= _MOST_VALUES and not variable.chunks


def without_markers(
    ensemble: xr.Dataset, missing: Sequence[float], keep: Sequence[float], refuse: bool
) -> tuple[xr.Dataset, list[str]]:
    """Turn the `missing` numbers, and evident marks of failure, into NaN.

    A number that could as well be a result, such as zero, is kept with a warning or `refuse`d.
    """
    keep, warnings = [*np.ravel(ensemble.attrs.get(KEPT, [])), *keep], list[str]()
    for name in output_names(ensemble):
        variable = ensemble.variables[name]
        if not missing and not is_small(variable):
            continue
        values = variable.to_numpy().reshape(len(variable), -1)
        failed = np.isin(values, missing)
        known = as_missing(np.where(failed, np.nan, values) if missing else values)
        while found := _suspect(known, keep):
            marker, verdict, hits = found
            runs = listed(ensemble["run"].to_numpy()[hits.any(axis=1)])
            message = f"{name!r} is exactly {marker:g} in the runs {runs}, unlike any other value."
            if verdict == "unclear":
                message += (
                    f" Give open_ensemble missing=[{marker:g}] if that marks a failure, or "
                    f"keep=[{marker:g}] if it is a result."
                )
                if refuse:
                    raise InputError(message)
                warnings.append(message)
                break
            failed, known = failed | hits, np.where(hits, np.nan, known)
            warnings.append(
                f"{message} That is taken to mark a failure, and is left out. If it is a result, "
                f"give open_ensemble keep=[{marker:g}]."
            )
        if failed.any():
            cleaned = np.where(failed, np.nan, values).reshape(variable.shape)
            ensemble = ensemble.assign({name: (variable.dims, cleaned, variable.attrs)})
    return ensemble.assign_attrs({KEPT: np.unique(keep)} if keep else {}), warnings


def _suspect(
    values: Array, keep: Sequence[float]
) -> tuple[float, Literal["marker", "unclear"], Array] | None:
    """Find a largest or smallest value that several runs share and that lies apart from the rest.

    It is a marker if it is the only negative value, or lies very far off and is not zero.
    """
    found: tuple[float, Literal["unclear"], Array] | None = None
    for end in (np.fmax, np.fmin):
        extreme = float(end.reduce(values, axis=None, initial=np.nan))
        hits = values == extreme
        if extreme in keep or hits.sum() < 2:
            continue
        hits &= ~hits.all(axis=0)  # A starting value or a mask is the same in every run.
        cell = np.argmax(hits.sum(axis=0))
        beside = values[~hits[:, cell], cell]
        levels, repeats = np.unique(beside[~np.isnan(beside)], return_counts=True)
        if len(levels) < _FEWEST_OTHERS or hits[:, cell].sum() <= np.median(repeats):
            continue  # Replicates share their values too.
        others = values[(values != extreme) & ~np.isnan(values)]
        gap, spread = float(abs(others - extreme).min()), float(np.ptp(others))
        ordinal = gap == 1 and not (others % 1).any()  # As on a scale of -1, 0, 1, ...
        negative = extreme < 0 <= others.min() and not ordinal
        if extreme and (negative or gap > _FAR * spread):
            return extreme, "marker", hits
        if gap > _APART * spread and hits.all(axis=1).any():
            found = extreme, "unclear", hits
    return found
