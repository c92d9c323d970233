"""An emulator: what was chosen for it, and how it does on held-out runs."""

import pandas as pd
import xarray as xr

from emulant.emulation.emulator import Emulator
from emulant.report.results import as_text, label
from emulant.report.sections.experiments import design_plot
from emulant.report.sections.section import Check, Plot, Section
from emulant.report.sections.tables import table

LEAST_COVERAGE = 0.88  # Below this, 95% intervals fail their check.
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
    return Section(
        "The emulator",
        tables=[table(rows, "output").T.rename_axis("output")],
        plots=[Plot("slices", (result, None, names), caption), design_plot(result, names)],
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
        if "transform" in output.choices:
            model += f" (transform: {output.choices['transform']})"
        outputs_by_model.setdefault(f"{output.used.sum():,} runs with {model}", []).append(name)
    return " ".join(
        f"We emulated {', '.join(names)} from {model}." for model, names in outputs_by_model.items()
    )


def validation(scores: xr.Dataset) -> Section:
    if scores["coverage"].count():  # An output that never varies has no scores.
        scores = scores.dropna("output", subset=["coverage"])
    names = as_text(scores["output"])
    coverages = [f"{share:.1%}" for share in scores["coverage"].data]

    titles = {"rmse": "RMSE", "baseline_rmse": "RMSE of a linear fit", "crps": "CRPS"}
    errors = scores[list(titles)].rename(titles).to_dataframe()
    errors.insert(0, "95% coverage", coverages)
    errors.index = pd.Index([label(scores[f"{n}_actual"], n) for n in names], name="output")

    held = ", ".join(f"{share} for {name}" for name, share in zip(names, coverages, strict=True))
    text = f"The share of held-out values in the emulator's 95% intervals is {held}."
    caption = "Runs that the emulator had not seen. All should follow the lines."
    return Section(
        "Validation",
        tables=[errors],
        plots=[Plot("validation", (scores, names[:VALIDATED_OUTPUTS]), caption)],
        methods=f"The emulator was checked by {scores.attrs['method']} cross-validation.",
        checks=[Check(bool(scores["coverage"].min() >= LEAST_COVERAGE), text)],
        kind="validation",
    )
