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
    Output,
    Seed,
    Settings,
    Table,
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
    plan = study.file.read_study(file, data)
    if not plan.streams:
        raise InputError(f"{file} names no observations. Add [streams.NAME] with a file.")
    observations = study.inputs.files_of(plan.streams)
    study.results.check_output(output, "posterior", emulator, file, *observations)
    fitted, streams = em.load(emulator), study.inputs.streams_of(plan)
    with progress_bar() as progress:
        posterior = em.calibrate(fitted, streams, progress=progress, **plan.calibration)
    finish(posterior, output, "posterior")


def project(
    emulator: Emulator,
    posterior: Annotated[Path, Argument(help="A file written by `calibrate`.")],
    output: OptionalOutput = None,
    variable: Annotated[str | None, Option(help="One of the emulator's outputs.")] = None,
    threshold: Annotated[list[float] | None, Option(help="A value that may be exceeded.")] = None,
    settings: Settings = None,
    seed: Seed = 0,
) -> None:
    """Push a posterior through an emulator."""
    study.results.check_output(output, "projection", emulator, posterior)
    fitted, given = em.load(emulator), settings_for(settings, em.project)
    options: Table = {"output": variable, "thresholds": threshold or ()} | given
    if not options["output"] and len(fitted.outputs) > 1:  # The function's remedy says output=.
        raise InputError(f"The emulator has {list(fitted.outputs)}. Choose one with --variable.")
    result = em.project(fitted, study.results.load(posterior), rng=seed, **options)
    finish(result, output, "projection")
