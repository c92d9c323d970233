"""Say in the result what likelihood was used, and whether its integral is an evidence."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from emulant.calibration.algebra import variances
from emulant.calibration.comparison import Comparison
from emulant.calibration.errors.interpolation import INTERPOLATION
from emulant.calibration.errors.systematic import is_relative
from emulant.calibration.model import Group
from emulant.calibration.problem import Problem
from emulant.calibration.solvers.base import Solver
from emulant.emulation.focusing import REFITTED

NOTICEABLE = 0.1  # The variance that an inflation may add to whitened values, in all.
WORDS = {
    "correlated": "correlated errors",
    "noise": "noise of unknown size",
    "detail": "detail that may be misplaced",
}


def record(group: Group, solver: Solver, error: float) -> dict[str, dict[str, float | str]]:
    """Return the attributes that describe the model and the solver of each stream of a group."""
    return {
        comparison.name: {
            "likelihood": _in_words(group, comparison),
            "refitted": comparison.output.choices.get(REFITTED, "no"),
            "shrinkage": 0.0,
            "regional_scales": 1.0,
            "shares_emulator_error": 0,
            **group.adjustments.get(comparison.name, {}),
            "solver": solver.name,
            "solver_error": error,
            "read": str(comparison.stream.observed.attrs.get("read", "")),
        }
        for comparison in group.comparisons
    }


def evidence(
    problem: Problem, sampled: Mapping[Any, float], offset: float
) -> dict[str, float | str]:
    """Return the attributes on the posterior's integral, given the sampler's and an offset.

    It is called the evidence only if it is the marginal likelihood of a model that was set before
    the observations were seen. Otherwise it can only compare priors, with all else the same.
    """
    comparisons = [comparison for group in problem.groups for comparison in group.comparisons]
    integral = sampled["log_evidence"] + offset + sum(map(_to_own_units, comparisons))
    reasons = " ".join(_obstacles(problem))
    return {
        "log_normalising_constant": integral,
        "log_evidence": math.nan if reasons else integral,
        "log_evidence_error": math.nan if reasons else sampled["log_evidence_error"],
        "evidence_withheld": reasons,
    }


def _to_own_units(comparison: Comparison) -> float:
    """Return what turns a log density in the model's units into one in the observations'."""
    paired = comparison.match
    count = len(paired.values) - (0 if paired.levels is None else paired.levels.shape[1])
    if comparison.bounds:  # A bound has a probability, and no density.
        count -= int(np.sum(~np.isnan(comparison.bounds[0])))
    return count * math.log(paired.scale)


def _in_words(group: Group, comparison: Comparison) -> str:
    """Describe a stream's likelihood, as in "normal, with reported errors and discrepancy"."""
    source = next(source for source in group.sources if comparison.name in source.streams)
    text = str(comparison.response.family) if comparison.response else "normal"
    if comparison.link and not comparison.response:
        text += f" on the emulator's scale ({comparison.link})"
    if source.regimes:
        text += f", summed over {len(source.regimes)} regimes"
    elif source.output.branches:
        text += ", with the emulator's regimes pooled"
    stated = comparison.stream.sd is not None or not comparison.response
    errors = ["reported errors"] * (
        comparison.has_errors and stated and not comparison.samples_noise
    )
    errors += ["the emulator's error"] * bool(source.blocks)
    errors += ["the error of interpolation"] * _is_interpolated(group, comparison)
    errors += [WORDS.get(kind, kind) for kind in comparison.stream.terms]
    own = [term.kind for term in group.terms if term.name == f"{comparison.name}_{term.kind}"]
    errors += [WORDS.get(kind, kind) for kind in own if kind not in comparison.stream.terms]
    return f"{text}, with {', '.join(errors)}" if errors else text


def _is_interpolated(group: Group, comparison: Comparison) -> bool:
    rows = group.rows[group.comparisons.index(comparison)]
    return bool(variances(group.fixed.get(INTERPOLATION, []), group.size)[rows].any())


def _obstacles(problem: Problem) -> Iterator[str]:
    """Yield the reasons why the posterior's integral is no marginal likelihood."""
    for group, solver in zip(problem.groups, problem.solvers, strict=True):
        for term in (term for term in group.terms if not term.stated):
            yield f"The prior of {term.name} was set from the observations: state its scale."
        added = np.hstack([source.added_variances for source in group.sources])
        if added @ np.einsum("bkk->b", solver.statistics.blocks) > NOTICEABLE:
            yield f"The inflation of {group.name!r} was tuned to these streams: state it."
        for comparison in group.comparisons:
            tuned = group.adjustments.get(comparison.name, {}).get("regional_scales")
            if tuned or any(is_relative(term, comparison) for term in comparison.stream.errors):
                yield f"The size of an error term of {comparison.name!r} rests on the observations."
        if not solver.statistics.complete:
            yield f"The likelihood of {group.name!r} is that of a summary of its many values."
