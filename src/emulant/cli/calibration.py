"""The commands that compare an emulator with observations."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import emulant as em
from emulant import study
from emulant.cli.arguments import (
    Data,
    Emulator,
    OptionalOutput,
    OptionalStudy,
    Output,
    Seed,
    Settings,
    Table,
    read_assumptions,
    settings_for,
)
from emulant.cli.display import finish, progress_bar
from emulant.errors import InputError


def calibrate(
    emulator: Emulator,
    file: Annotated[Path, Argument(metavar="study", help="A study file with streams and priors.")],
    output: Output,
    data: Data = None,
) -> None:
    """Find the parameter values that the observations allow."""
    plan = read_assumptions(file, data)
    if not plan.streams:
        raise InputError(f"{file} names no observations. Add [streams.NAME] with a file.")
    evidence = study.inputs.files_of(plan.evidence)
    study.results.check_output(output, "posterior", emulator, file, *evidence)
    fitted = em.load(emulator)
    streams = study.inputs.streams_for(plan, fitted)
    with progress_bar() as progress:
        posterior = em.calibrate(fitted, streams, progress=progress, **plan.calibration)
    finish(posterior, output, "posterior")


def project(
    emulator: Emulator,
    posterior: Annotated[
        Path | None, Argument(help="A file written by `calibrate`. [default: the priors]")
    ] = None,
    output: OptionalOutput = None,
    variable: Annotated[str | None, Option(help="One of the emulator's outputs.")] = None,
    threshold: Annotated[list[float] | None, Option(help="A value that may be exceeded.")] = None,
    file: OptionalStudy = None,
    data: Data = None,
    discrepancy: Annotated[
        bool, Option(help="Predict reality, with the discrepancy of the study's streams.")
    ] = False,
    settings: Settings = None,
    seed: Seed = 0,
) -> None:
    """Push a posterior, or the priors, through an emulator."""
    study.results.check_output(output, "projection", emulator, posterior)
    plan, fitted = read_assumptions(file, data), em.load(emulator)
    if discrepancy and not plan.streams:
        raise InputError("The discrepancy is that of a study's streams. Name it with --study.")
    options: Table = {"output": variable, "thresholds": threshold or ()}
    options |= {"discrepancy": study.inputs.streams_for(plan, fitted) if discrepancy else None}
    options |= plan.projection(settings_for(settings, em.project), from_priors=posterior is None)
    if not options["output"] and len(fitted.outputs) > 1:  # The function's remedy says output=.
        raise InputError(f"The emulator has {list(fitted.outputs)}. Choose one with --variable.")
    draws = None if posterior is None else study.results.load(posterior)
    result = em.project(fitted, draws, rng=seed, **options)
    finish(result, output, "projection")
