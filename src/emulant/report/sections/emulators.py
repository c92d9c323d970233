"""An emulator: what was chosen for it, and how it does on held-out runs."""

import pandas as pd
import xarray as xr

from emulant.emulation.emulator import Emulator
from emulant.emulation.output import Output
from emulant.emulation.transforms import UNBOUNDED
from emulant.emulation.validation.verdicts import LEAST_COVERAGE, LEAST_SKILL, linear_is_better
from emulant.report.results import as_text, label
from emulant.report.sections.experiments import design_plot
from emulant.report.sections.section import Check, Plot, Section
from emulant.report.sections.tables import table

SLICED_PARAMETERS = 6  # Two rows of panels.
VALIDATED_OUTPUTS = 4  # Each takes a row of panels.


def emulator(result: Emulator) -> Section:
    rows = {}
    for name, output in result.outputs.items():
        choices = {k: v for k, v in output.choices.items() if k not in ("estimates", "table")}
        rows[name] = {"runs used": int(output.used.sum()), "cells": output.layout.size, **choices}

    varying = [parameter.name for parameter in result.space.parameters if parameter.varies]
    names = varying[:SLICED_PARAMETERS]
    caption = (
        "The first output along one parameter at a time, with the rest at the design's middle."
    )
    plots = [Plot("slices", (result, None, names), caption), design_plot(result, names)]
    return Section(
        "The emulator",
        tables=[table(rows, "output").T.rename_axis("output").fillna("")],
        plots=plots,
        methods=_methods(result),
    )


def _methods(result: Emulator) -> str:
    """Say how the outputs were emulated, in one sentence for all that were treated alike."""
    basis = "wavelet" if result.options.get("basis") == "wavelets" else "principal"
    outputs_by_model: dict[str, list[str]] = {}
    for name, output in result.outputs.items():
        if output.choices.get("method") == "separable":
            model = "a separable Gaussian process"
        else:
            model = f"Gaussian processes on {basis} components"
        if details := _details(output):
            model += f" ({'; '.join(details)})"
        outputs_by_model.setdefault(f"{output.used.sum():,} runs with {model}", []).append(name)
    return " ".join(
        f"We emulated {', '.join(names)} from {model}." for model, names in outputs_by_model.items()
    )


def _details(output: Output) -> list[str]:
    details = []
    if output.branches:
        details.append(f"{len(output.branches)} regimes, weighted by a Gaussian-process classifier")
    elif output.transform and output.transform.power != 1:
        details.append(f"transform: {output.transform}")
    if output.bounds != UNBOUNDED:
        details.append("bounds: {:.4g} to {:.4g}".format(*output.bounds))
    return details


def validation(scores: xr.Dataset) -> Section:
    if scores["coverage"].count():  # An output that never varies has no scores.
        scores = scores.dropna("output", subset=["coverage"])
    names = as_text(scores["output"])
    labels = [label(scores[f"{name}_actual"], name) for name in names]
    tables = [_scores_table(scores, "", pd.Index(labels, name="output"))]
    checks = [_coverage_check(scores, "", names), *_skill_checks(scores, "", names)]
    if "stream_crps" in scores:
        streams = as_text(scores["stream"])
        tables.append(_scores_table(scores, "stream_", pd.Index(streams, name="stream")))
        seen = [f"the stream {name}" for name in streams]
        checks += [
            _coverage_check(scores, "stream_", seen),
            *_skill_checks(scores, "stream_", seen),
        ]
    caption = "Runs that the emulator had not seen. All should follow the lines."
    return Section(
        "Validation",
        tables=tables,
        plots=[Plot("validation", (scores, names[:VALIDATED_OUTPUTS]), caption)],
        methods=f"The emulator was checked by {scores.attrs['method']} cross-validation.",
        checks=checks,
        kind="validation",
    )


def _scores_table(scores: xr.Dataset, prefix: str, index: pd.Index) -> pd.DataFrame:
    titles = {
        "skill": "skill over the ensemble's mean",
        "rmse": "RMSE",
        "baseline_rmse": "RMSE of a linear fit",
        "crps": "CRPS",
    }
    columns = {"95% coverage": [f"{share:.1%}" for share in scores[f"{prefix}coverage"].data]}
    columns |= {
        title: scores[prefix + k].data for k, title in titles.items() if prefix + k in scores
    }
    return pd.DataFrame(columns, index)


def _coverage_check(scores: xr.Dataset, prefix: str, names: list[str]) -> Check:
    shares = scores[f"{prefix}coverage"].data
    held = ", ".join(f"{share:.1%} for {name}" for name, share in zip(names, shares, strict=True))
    text = f"The share of held-out values in the emulator's 95% intervals is {held}."
    return Check(bool(shares.min() >= LEAST_COVERAGE), text)


def _skill_checks(scores: xr.Dataset, prefix: str, names: list[str]) -> list[Check]:
    """Return one check of skill, or none for a validation of format 1, which has no such score."""
    if f"{prefix}skill" not in scores:
        return []
    skill, crps, linear = (scores[prefix + key].data for key in ("skill", "crps", "baseline_crps"))
    poor = (skill < LEAST_SKILL) | list(map(linear_is_better, crps, linear, skill))
    if poor.any():
        named = ", ".join(name for name, fails in zip(names, poor, strict=True) if fails)
        text = f"The emulator predicts {named} little or no better than a mean or a linear fit."
        return [Check(False, text)]
    fall = f"{min(skill.min(), 0.99):.0%}"  # Rounding must not claim a perfect emulator.
    text = f"The emulator's CRPS is at least {fall} below that of the ensemble's mean"
    return [Check(True, f"{text}, for {', '.join(names)}.")]
