"""Run every check on a posterior, and say what they found."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.calibration.checks.design import design_warnings
from emulant.calibration.checks.findings import WIDESPREAD, Finding, findings
from emulant.calibration.checks.hypotheses import MODEL_ERRORS
from emulant.calibration.checks.outliers import many_outliers
from emulant.calibration.checks.raw_runs import worse_than_runs
from emulant.calibration.comparison import Comparison
from emulant.calibration.fits import Fit
from emulant.calibration.problem import Problem

# A discrepancy may take up a misfit of this many standard deviations in the worst region. A larger
# one is a structural error, which the user should hear of although the posterior allows for it.
MODEST = 2.0
# Where the errors are estimated they fit any misfit, so it is held to this many times the runs' sd.
WIDEST_ESTIMATE = 2.0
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
    conflicting = [fit.group.name for fit, own in zip(fits, found, strict=True) if own.conflicts]

    streams, sentences, warnings = {}, [], []
    for fit, finding in zip(fits, found, strict=True):
        for comparison, rows in zip(fit.group.comparisons, fit.group.rows, strict=True):
            matches, sentence = _in_words(fit, comparison, rows, finding)
            if matches and finding.conflicts:
                matches, sentence = False, _conflict(conflicting, len(fits))
            known_influence = finding.misfits or finding.conflicts or matches
            streams[comparison.name] = fit.labelled(comparison, rows).assign_attrs(
                matches=int(matches),
                verdict=sentence,
                p_value=finding.p_value,
                region=finding.region.name if finding.misfits else "",
                influence=finding.influence if known_influence else np.inf,
            )
            sentences.append(sentence)
            if not matches:
                warnings.append(sentence)
        warnings += many_outliers(fit)

    warnings += worse_than_runs(problem, points, fits) + design_warnings(problem, points)
    return Verdict(streams, "\n".join(dict.fromkeys(sentences)), list(dict.fromkeys(warnings)))


def _in_words(fit: Fit, comparison: Comparison, rows: slice, finding: Finding) -> tuple[bool, str]:
    """Return whether the model matches one stream alone, and the sentence that says so."""
    name = repr(comparison.name)
    units = "" if comparison.units in ("", "1") else f" {comparison.units}"
    sizes = fit.budget(comparison, rows)
    sampled = [kind for kind in sizes if any(term.kind == kind for term in fit.group.terms)]

    def listed(kinds: list[str]) -> str:
        return " and ".join(f"a {k} term of {sizes[k]:.3g}{units}" for k in kinds if sizes[k])

    if finding.misfits and finding.region.comparison is comparison:
        where = f"at {finding.region.name}" if finding.region.name else "throughout"
        misses = f"it misses by {finding.excess:.2g} times the errors {where}"
        if finding.elsewhere > WIDESPREAD:
            misses += f", and by {finding.elsewhere:.2g} times elsewhere"
        moves = f"That moves the parameters by up to {finding.influence:.2g} posterior sd."
        excuse = listed([kind for kind in sampled if kind in finding.excused])
        if not excuse:
            allow = "" if finding.excused or sampled else " Allow a discrepancy."
            return False, (
                f"The model cannot match {name}: {misses}, so the posterior may be too narrow or "
                f"wrong. {moves}{allow} {REMEDY}"
            )
        if finding.excess < MODEST:
            return True, f"The model matches {name} only with {excuse}. Without that, {misses}."
        return False, (
            f"The model cannot match {name} without {excuse}: {misses}. The posterior allows for "
            f"that, but rests on the term's form. {moves} {REMEDY}"
        )

    estimated = listed([kind for kind in sampled if kind not in finding.excused])
    if not estimated:
        return True, f"The model matches {name} within the fixed errors."
    slopes = comparison.slope**2
    misfit = np.sqrt(np.mean((fit.group.values - fit.mean)[rows] ** 2 / slopes))
    spread = np.sqrt(np.mean(fit.group.spread[rows] / slopes))
    of_model = np.linalg.norm([sizes[kind] for kind in sampled if kind in MODEL_ERRORS])
    if min(misfit, of_model) > WIDEST_ESTIMATE * spread:
        return False, (
            f"The model cannot match {name} without {estimated}: it misses by {misfit:.3g}{units}, "
            f"and the runs' spread is {spread:.3g}{units}. {REMEDY}"
        )
    return True, f"The model matches {name} with {estimated}, as estimated from the misfit."


def _conflict(names: list[str], n_groups: int) -> str:
    quoted = [repr(name) for name in names]
    if len(names) < n_groups:
        quoted.append("the other streams")
    subjects = f"{', '.join(quoted[:-1])} and {quoted[-1]}"
    return (
        f"The model cannot match {subjects} together: they conflict, since each needs other "
        "parameter values, and the posterior is a compromise. Calibrate against each alone with "
        "compare_streams, and check their units and errors."
    )
