"""Fitting each output of an ensemble, once `fit` has checked its options."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from emulant import parallel
from emulant.arrays import Array
from emulant.data.geometry import area_weights
from emulant.data.layout import Layout
from emulant.emulation.basis.components import Settings
from emulant.emulation.basis.fitting import Fitted
from emulant.emulation.basis.partial import completed
from emulant.emulation.classifier import Classifier
from emulant.emulation.decomposition.principal import Decomposition, screen
from emulant.emulation.decomposition.runs import Runs
from emulant.emulation.output import Output
from emulant.emulation.selection.joint import Member, can_join, joined
from emulant.emulation.selection.links import with_near_bounds
from emulant.emulation.selection.search import Search
from emulant.emulation.selection.stated import (
    for_output,
    stated_bounds,
    stated_errors,
    stated_transform,
)
from emulant.emulation.selection.trials import Fitter
from emulant.emulation.space import Space
from emulant.emulation.transforms import UNBOUNDED

Faults = dict[str, Array]  # The indices of an output's failed runs, by their fault.


class _Fit(NamedTuple):
    output: Output
    faults: Faults
    notes: dict[str, Any]  # What was found in the runs, whichever model is kept.
    member: Member | None  # What a joint fit would need, if the output can have one.


def fit_outputs(
    ensemble: xr.Dataset, options: dict[str, Any], space: Space, design: Array, client: Any
) -> tuple[dict[str, Output], dict[str, Faults]]:
    """Return the emulator and the failed runs of each output."""
    fits: dict[str, _Fit] = {}
    for name in options["outputs"]:
        errors = stated_errors(ensemble, name, options.get("errors", {}).get(name))
        runs = replace(Runs.of(ensemble, name, client), errors=errors)
        small = runs.field.size < parallel.THREADED_VALUES
        with parallel.threads_for(len(design)) if small else nullcontext():
            earlier = [each.output for each in fits.values()]
            fits[name] = _fit(space, design, runs, Layout.of(ensemble, name), options, earlier)
    outputs = {name: each.output for name, each in fits.items()}
    with parallel.threads_for(len(design)):
        outputs |= joined({name: each.member for name, each in fits.items() if each.member})
    for name, output in outputs.items():
        outputs[name] = replace(output, choices=output.choices | fits[name].notes)
    return outputs, {name: each.faults for name, each in fits.items()}


def separable_options() -> list[str]:
    """Name the options that only the separable model takes."""
    from emulant.emulation.separable import fit_separable

    return list(fit_separable.__kwdefaults__ or ())


def _fit(
    space: Space,
    design: Array,
    runs: Runs,
    layout: Layout,
    options: dict[str, Any],
    earlier: list[Output],
) -> _Fit:
    transform, bounds = (for_output(options, key, runs.name) for key in ("transform", "bounds"))
    runs = replace(runs, transform=stated_transform(transform, runs))
    found, faults = screen(runs, design, area_weights(layout), options["keep_extremes"])
    limits, notes = stated_bounds(bounds, layout.field.attrs, found)
    settings = Settings(
        **{k: options[k] for k in ("kernel", "warp", "trend", "tilt", "components")}
    )
    fitter = Fitter(space, design, layout, settings, limits, options["basis"] == "wavelets")
    auto = options["method"] == "auto"
    if options["method"] == "separable":
        output = _fit_separable(fitter, found, options)
    else:
        search = Search(
            transforms=auto and transform == "auto",
            bounds=auto and transform not in (None, "none") and bounds is not None,
            regimes=auto and options.get("regimes", True),
            garbage=auto and not options["keep_extremes"],
            scaling=auto,
        )
        known = [each.regimes[0].used for each in earlier if len(each.regimes) == 2]
        output, found, garbage = search.run(fitter, found, known)
        faults |= garbage

    failed = np.isin(np.arange(len(design)), [i for rows in faults.values() for i in rows])
    layout = layout.masked(found.valid)
    output = replace(
        output,
        layout=layout,
        failed=failed,
        branches=tuple(replace(each, layout=layout, failed=failed) for each in output.branches),
        classifier=_shared_classifier(output, earlier),
    )
    member = Member(fitter, found, output)
    joinable = auto and can_join(member)
    return _Fit(output, faults, notes | _counts(output, found), member if joinable else None)


def _counts(output: Output, found: Decomposition) -> dict[str, Any]:
    counts = {
        "bounds": output.bounds != UNBOUNDED and "{:.6g} to {:.6g}".format(*output.bounds),
        "repeated runs": int((~output.failed & ~output.used).sum()),
        "cells with no values": int((~found.valid).sum()),
        "cells with gaps": int(found.gappy.sum()),
        "constant cells": int((found.valid & (found.variance == 0)).sum()),
    }
    return {key: value for key, value in counts.items() if value}


def _fit_separable(fitter: Fitter, found: Decomposition, options: dict[str, Any]) -> Output:
    from emulant.emulation.separable import fit_separable

    found, layout = completed(found, fitter.design, fitter.basis), fitter.layout.masked(found.valid)
    extras = {key: options[key] for key in separable_options() if key in options}
    inputs, values = fitter.design[found.runs.used], found.centred() + found.mean
    with parallel.threads_for(len(inputs)):
        fitted = Fitted(*fit_separable(fitter.space, inputs, values, layout, **extras))
    return with_near_bounds(fitter, found, fitter.output(found, fitted, found.runs.transform))


def _shared_classifier(output: Output, earlier: list[Output]) -> Classifier | None:
    """Outputs whose runs split alike have one classifier, so that they change regime together."""
    split = [regime.used for regime in output.regimes]
    with_regimes = (other for other in earlier if other.branches)
    alike = (o for o in with_regimes if np.array_equal([r.used for r in o.regimes], split))
    return next(alike, output).classifier
