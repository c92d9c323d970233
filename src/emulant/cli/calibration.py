"""The commands that compare an emulator with observations."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import emulant as em
from emulant import study
from emulant.cli.arguments import (
    AllowCode,
    Data,
    Model,
    OptionalOutput,
    OptionalStudy,
    Output,
    Seed,
    Settings,
    Table,
    model_in,
    read_assumptions,
    settings_for,
)
from emulant.cli.display import finish, progress_bar
from emulant.errors import InputError


def calibrate(
    emulator: Model,
    output: Output,
    file: Annotated[
        Path | None, Argument(metavar="study", help="A study file with streams and priors.")
    ] = None,
    data: Data = None,
    allow_code: AllowCode = False,
) -> None:
    """Find the parameter values that the observations allow."""
    plan = read_assumptions(file, data, emulator)
    if not plan.streams:
        raise InputError("There are no observations. Give a study file with [streams.NAME].")
    evidence = study.inputs.files_of(plan.evidence)
    study.results.check_output(output, "posterior", emulator, file, *evidence)
    with model_in(emulator, data, allow_code) as model, progress_bar() as progress:
        streams = study.inputs.streams_for(plan, model)
        posterior = em.calibrate(model, streams, progress=progress, **plan.calibration)
    finish(posterior, output, "posterior")


def project(
    emulator: Model,
    posterior: Annotated[
        Path | None, Argument(help="A file written by `calibrate`. [default: the priors]")
    ] = None,
    output: OptionalOutput = None,
    variable: Annotated[str | None, Option(help="One of the emulator's outputs.")] = None,
    threshold: Annotated[list[float] | None, Option(help="A value that may be exceeded.")] = None,
    file: OptionalStudy = None,
    data: Data = None,
    allow_code: AllowCode = False,
    discrepancy: Annotated[
        bool, Option(help="Predict reality, with the discrepancy of the study's streams.")
    ] = False,
    settings: Settings = None,
    seed: Seed = 0,
) -> None:
    """Push a posterior, or the priors, through an emulator."""
    study.results.check_output(output, "projection", emulator, posterior)
    plan = read_assumptions(file, data, emulator)
    if discrepancy and not plan.streams:
        raise InputError("The discrepancy is that of a study's streams. Name it with --study.")
    options: Table = {"output": variable, "thresholds": threshold or (), "rng": seed}
    given = settings_for(settings, em.project, without=["discrepancy"])
    options |= plan.projection(given, from_priors=posterior is None)
    with model_in(emulator, data, allow_code) as model:
        if not options["output"] and len(model.outputs) > 1:  # The function's remedy says output=.
            raise InputError(f"The emulator has {list(model.outputs)}. Choose one with --variable.")
        if discrepancy:
            options["discrepancy"] = study.inputs.streams_for(plan, model)
        draws = None if posterior is None else study.results.load(posterior)
        result = em.project(model, draws, **options)
    finish(result, output, "projection")
