"""What to say about each kind of result. A new kind needs a function, and a row in `_KINDS`."""

from collections.abc import Callable
from dataclasses import replace

import pandas as pd
import xarray as xr

from emulant.emulation.emulator import Emulator
from emulant.errors import InputError
from emulant.experiments import HistoryMatch
from emulant.report.results import Result, Truth, files_read, has_parts, warnings_of
from emulant.report.sections import (
    comparisons,
    emulators,
    experiments,
    posteriors,
    projections,
    sensitivities,
)
from emulant.report.sections.section import Section

# A Dataset is known by its variables and axes, so that one read back from a file is known too.
_KINDS: dict[tuple[str, ...], Callable[[xr.Dataset], Section]] = {
    ("crps", "baseline_crps"): emulators.validation,
    ("truth", "rank"): posteriors.recovery,
    ("first", "total"): sensitivities.indices,
    ("narrowing", "advice"): sensitivities.screening,
    ("parameter", "value", "level"): sensitivities.effects,
    ("mean", "quantiles"): projections.projection,
    ("estimate", "profile"): comparisons.maximum_likelihood,
    ("share_left",): experiments.history,
    ("run",): experiments.runs,
}


def describe(result: Result, *, truth: Truth = None) -> Section:
    """Summarise any result.

    Parameters
    ----------
    result
        An emulator, a design, a dict of posteriors, or what `calibrate`, `validate`,
        `sensitivity`, `project` or their like returned.
    truth
        The true parameters of a synthetic test, to show beside a posterior.

    Returns
    -------
    Section
        Print it for its tables, checks and warnings. A notebook shows its plots too.

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"depth": (10, 50)}, 20, rng=0)
    >>> print(em.describe(runs).title)
    The 20 runs
    """
    if isinstance(result, pd.DataFrame):
        return Section("Table", [result])
    if isinstance(result, HistoryMatch):
        result = result.tree
    section = _section(result, truth)
    warnings = list(dict.fromkeys(warnings_of(result)))
    return replace(section, warnings=warnings, read=files_read(result))


def _section(result: Result, truth: Truth) -> Section:
    match result:
        case Emulator():
            return emulators.emulator(result)
        case xr.DataTree() if has_parts(result, "posterior", "summary"):
            return posteriors.posterior(result, truth)
        case xr.DataTree() if has_parts(result, "waves", "optical_depth"):
            return experiments.waves(result, truth)
        case dict() if result:
            return comparisons.comparison(result, truth)
        case xr.Dataset() if has_parts(result, "case", "draws"):
            return comparisons.comparison(result, truth)
        case xr.Dataset():
            for parts, section_of in _KINDS.items():
                if has_parts(result, *parts):
                    return section_of(result)
    raise InputError(
        f"This {type(result).__name__} is not a result that has a summary. Give one as it "
        "was returned or loaded, or else a DataFrame."
    )
