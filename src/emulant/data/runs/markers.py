"""Numbers that a simulator or an optimiser writes in place of the output of a failed run."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import betainc

from emulant.arrays import Array
from emulant.data.markers import CHANCE, Suspect, suspects, varying
from emulant.data.missing import as_missing
from emulant.data.record import listed
from emulant.data.runs.parameters import output_names, parameter_names
from emulant.errors import InputError

KEPT = "kept_values"  # The attribute that holds the numbers which the user has said are data.
_MOST_VALUES = 2_000_000  # Larger outputs stay unread until they are used.


def is_small(variable: xr.Variable) -> bool:
    """Whether an output is cheap enough to read when the ensemble is opened."""
    return variable.size <= _MOST_VALUES and not variable.chunks


def without_markers(
    ensemble: xr.Dataset, missing: Sequence[float], keep: Sequence[float], refuse: bool
) -> tuple[xr.Dataset, list[str]]:
    """Turn the `missing` numbers, and evident marks of failure, into NaN.

    A number that could as well be a result, such as zero, is kept with a warning. It may be
    `refuse`d instead, unless its runs lie together as those of a regime do.
    """
    keep = [*np.ravel(ensemble.attrs.get(KEPT, [])), *keep]
    names = [k for k in output_names(ensemble) if missing or is_small(ensemble.variables[k])]
    given = {
        name: ensemble.variables[name].values.reshape(ensemble.sizes["run"], -1) for name in names
    }
    failed = {name: np.isin(values, missing) for name, values in given.items()}
    warnings, unclear = list[str](), list[str]()

    def suspects_in(name: str) -> list[Suspect]:
        values = np.where(failed[name], np.nan, given[name]) if failed[name].any() else given[name]
        return suspects(as_missing(values), keep)

    def described(name: str, suspect: Suspect) -> str:
        runs = listed(ensemble["run"].to_numpy()[suspect.rows])
        return f"{name!r} is exactly {suspect.value:g} in the runs {runs}, unlike any other value."

    for name in names:
        while (found := suspects_in(name)) and (evident := [s for s in found if s.evident]):
            marker = evident[0]
            for other in names:  # A run that failed has the mark in its other outputs too.
                failed[other] |= varying(given[other] == marker.value) & marker.rows[:, None]
            warnings.append(
                f"{described(name, marker)} That is taken to mark a failure, and is left out of "
                f"every output. If it is a result, give open_ensemble keep=[{marker.value:g}]."
            )
        unclear += [name] if found else []
    for name in unclear:  # Another output's marker may have explained them since.
        for suspect in suspects_in(name):
            warnings.append(
                f"{described(name, suspect)} Give open_ensemble missing=[{suspect.value:g}] if "
                f"that marks a failure, or keep=[{suspect.value:g}] if it is a result."
            )
            if refuse and not _share_a_region(ensemble, suspect.rows):
                raise InputError(warnings[-1])
    cleaned = {
        name: _replaced(ensemble.variables[name], np.where(failed[name], np.nan, given[name]))
        for name in names
        if failed[name].any()
    }
    ensemble = ensemble.assign(cleaned) if cleaned else ensemble
    return ensemble.assign_attrs({KEPT: np.unique(keep)} if keep else {}), warnings


def _replaced(variable: xr.Variable, values: Array) -> xr.Variable:
    return xr.Variable(variable.dims, values.reshape(variable.shape), variable.attrs)


def _share_a_region(ensemble: xr.Dataset, runs: Array) -> bool:
    """Whether the parameters tell some runs from the rest, as they do those of a regime.

    This is the F test of a regression on the parameters' ranks, and failing that on their squares
    too, which finds a region in the middle of the design.
    """
    parameters = pd.DataFrame({k: ensemble.variables[k].values for k in parameter_names(ensemble)})
    ranks = parameters.rank(pct=True).to_numpy(float)
    member = runs - runs.mean()
    for terms in (ranks, np.hstack([ranks, ranks**2])):
        terms = terms - terms.mean(axis=0)
        slopes, _, n_terms, _ = np.linalg.lstsq(terms, member, rcond=None)
        unexplained = np.var(member - terms @ slopes) / np.var(member)
        if betainc((len(runs) - n_terms - 1) / 2, n_terms / 2, unexplained) < CHANCE:
            return True
    return False
