"""Run every check on a posterior, and say what they found."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.calibration.checks.design import design_warnings
from emulant.calibration.checks.findings import WIDESPREAD, Finding, Misfit, Outcome, findings
from emulant.calibration.checks.outliers import many_outliers
from emulant.calibration.checks.raw_runs import worse_than_runs
from emulant.calibration.comparison import Comparison
from emulant.calibration.fits import Fit
from emulant.calibration.problem import Problem

REMEDY = "Check the units, the baseline and the priors, and look at the residuals."


class Verdict(NamedTuple):
    """Each stream's labelled fit with its findings, a sentence on each, and all the warnings."""

    streams: dict[str, xr.Dataset]
    text: str
    warnings: list[str]


def judge(problem: Problem, points: Array) -> Verdict:
    """Check a problem's posterior, given a few hundred of its draws."""
    fits = [Fit(*evaluated) for evaluated in problem.evaluate(points)]
    found = findings(problem, points, fits)

    streams, sentences, warnings = {}, [], []
    for finding in found:
        outcome, misfit = finding.outcome, finding.misfit
        sentence = _conflict(found) if outcome is Outcome.CONFLICT else _in_words(finding)
        labelled = finding.fit.labelled(finding.comparison, finding.rows)
        streams[finding.comparison.name] = labelled.assign_attrs(
            matches=int(outcome.matches),
            verdict=sentence,
            p_value=misfit.p_value,
            region=misfit.region.name if misfit.is_significant else "",
            influence=np.inf if finding.is_gross and not outcome.matches else finding.influence,
        )
        sentences.append(sentence)
        if not outcome.matches:
            warnings.append(sentence)

    warnings += [warning for fit in fits for warning in many_outliers(fit)]
    warnings += worse_than_runs(problem, points, fits) + design_warnings(problem, points)
    return Verdict(streams, "\n".join(dict.fromkeys(sentences)), list(dict.fromkeys(warnings)))


def _in_words(finding: Finding) -> str:
    """Return the sentence on how the model matches one stream alone."""
    name, units = repr(finding.comparison.name), finding.comparison.units
    units = "" if units in ("", "1") else f" {units}"
    excused, tested = _listed(finding.excused_terms, units), _listed(finding.tested_terms, units)
    moves = f"That moves the parameters by up to {finding.influence:.2g} posterior sd."
    if finding.is_gross:
        moves = "The term swamps the runs' spread, so these observations say almost nothing."
    remedy = _remedy(finding.comparison)

    match finding.outcome:
        case Outcome.WITHIN_FIXED_ERRORS:
            return f"The model matches {name} within the fixed errors."
        case Outcome.WITHIN_ESTIMATED_ERRORS:
            return f"The model matches {name} with {tested}, as estimated from the misfit."
        case Outcome.LARGE_ESTIMATED_ERRORS:
            return (
                f"The model cannot match {name} without {tested}: it misses by "
                f"{finding.distance:.3g}{units}, and the runs' spread is "
                f"{finding.spread:.3g}{units}. {remedy}"
            )
        case Outcome.MODEST_DISCREPANCY:
            misses = _misses(finding.misfit)
            return f"The model matches {name} only with {excused}. Without that, {misses}."
        case Outcome.LARGE_DISCREPANCY:
            return (
                f"The model cannot match {name} without {excused}: {_misses(finding.misfit)}. The "
                f"posterior allows for that, but rests on the term's form. {moves} {remedy}"
            )
    allow = "" if finding.fit.group.terms else " Allow a discrepancy."
    return (
        f"The model cannot match {name}: {_misses(finding.misfit)}, so the posterior may be too "
        f"narrow or wrong. {moves}{allow} {remedy}"
    )


def _remedy(comparison: Comparison) -> str:
    """Return what to check. A coordinate that had no use may be a misspelt control input."""
    if idle := comparison.idle_coordinates:
        return (
            f"No axis or parameter is called {' or '.join(map(repr, idle))}. If such a coordinate "
            f"is a control input, give it the parameter's name. {REMEDY}"
        )
    return REMEDY


def _listed(terms: Mapping[str, float], units: str) -> str:
    return " and ".join(f"a {kind} term of {size:.3g}{units}" for kind, size in terms.items())


def _misses(misfit: Misfit) -> str:
    region = misfit.region.name
    where = f"at {region}" if region else "throughout"
    if misfit.excess < WIDESPREAD:
        return f"its residuals have a pattern that the errors do not allow {where}"
    if misfit.elsewhere > WIDESPREAD:
        where += f", and by {misfit.elsewhere:.2g} times elsewhere"
    return f"it misses by {misfit.excess:.2g} times the errors {where}"


def _conflict(found: Sequence[Finding]) -> str:
    names = list(dict.fromkeys(repr(each.fit.group.name) for each in found if each.conflicts))
    if not all(each.conflicts for each in found):
        names.append("the other streams")
    subjects = f"{', '.join(names[:-1])} and {names[-1]}"
    return (
        f"The model cannot match {subjects} together: they conflict, since each needs other "
        "parameter values, and the posterior is a compromise. Calibrate against each alone with "
        "compare_streams, and check their units and errors."
    )
