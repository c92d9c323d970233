"""The commands that fit an emulator, and question it."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import emulant as em
from emulant import study
from emulant.cli.arguments import (
    AllowCode,
    Data,
    Emulator,
    Model,
    OptionalOutput,
    OptionalStudy,
    Output,
    Read,
    Seed,
    Settings,
    Table,
    model_in,
    read_assumptions,
    read_design,
    reading_options,
    settings_for,
)
from emulant.cli.display import finish, show


def fit(
    ensemble: Annotated[Path, Argument(help="A file, or a folder or quoted pattern of runs.")],
    output: Output,
    parameters: Annotated[
        str | None, Option(help="A table of the runs' parameters, or their names with commas.")
    ] = None,
    method: Annotated[str, Option(help="auto, basis or separable.")] = "auto",
    read: Read = None,
    read_parameters: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="The same, for their parameters' file.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Fit an emulator to an ensemble."""
    source: Path | list[str] | None = None
    if parameters:
        is_table = Path(parameters).exists() or parameters.endswith((".csv", ".xlsx"))
        source = Path(parameters) if is_table else [name.strip() for name in parameters.split(",")]
    study.results.check_output(output, "emulator", *study.inputs.files_of([ensemble, source]))
    options: Table = {"method": method} | settings_for(settings, *study.file.FITTERS)
    reading = reading_options(read)
    if read_parameters:
        reading["parameter_options"] = reading_options(read_parameters)
    runs = em.open_ensemble(ensemble, source, **reading)
    study.inputs.log_read(runs)
    finish(em.fit(runs, **options), output, "emulator")


def validate(
    emulator: Emulator,
    output: OptionalOutput = None,
    folds: Annotated[int | None, Option(help="Refit on folds. [default: leave one out]")] = None,
    ensemble: Annotated[Path | None, Option(help="The runs, if over 100 MB.")] = None,
    file: OptionalStudy = None,
    data: Data = None,
    seed: Seed = 0,
) -> None:
    """Score an emulator on runs that it has not seen."""
    study.results.check_output(output, "validation", emulator, ensemble)
    plan, fitted = read_assumptions(file, data, emulator), em.load(emulator, ensemble)
    streams = study.inputs.spelt_like(study.inputs.streams_of(plan), fitted.outputs)
    finish(em.validate(fitted, folds, streams=streams, rng=seed), output, "validation")


def predict(
    emulator: Emulator,
    inputs: Annotated[list[str], Argument(help="A table of inputs, or NAME=VALUE for each.")],
    output: OptionalOutput = None,
    forced_mean: Annotated[bool, Option(help="Leave out the variability between runs.")] = False,
    read: Read = None,
) -> None:
    """Predict the outputs, with their standard deviations, at new inputs."""
    table = Path(inputs[0]) if len(inputs) == 1 and "=" not in inputs[0] else None
    study.results.check_output(output, "prediction", emulator, table)
    points = read_design(table, read) if table else study.options.assignments(inputs)
    finish(em.load(emulator).predict(points, forced_mean=forced_mean), output, "prediction")


def sensitivity(
    emulator: Model,
    output: OptionalOutput = None,
    file: OptionalStudy = None,
    data: Data = None,
    allow_code: AllowCode = False,
    settings: Settings = None,
    seed: Annotated[int | None, Option(min=0, help="[default: the study's, or 0]")] = None,
) -> None:
    """Find which parameters matter, and which the observations can constrain."""
    plan = read_assumptions(file, data, emulator)
    evidence = study.inputs.files_of(plan.evidence)
    study.results.check_output(output, "sensitivity", emulator, file, *evidence)
    with model_in(emulator, data, allow_code) as model:
        streams = study.inputs.streams_for(plan, model)
        shared: Table = plan.assumptions | {"streams": streams}
        shared["rng"] = plan.seed if seed is None else seed
        options = shared | (plan.sensitivity or {}) | settings_for(settings, em.sensitivity)
        if streams:
            show(em.screen(model, **{key: options[key] for key in shared}))
        indices = em.sensitivity(model, **options)
    finish(indices, output, "sensitivity")
