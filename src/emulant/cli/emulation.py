"""The commands that fit an emulator, and question it."""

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
from emulant.cli.display import finish, show


def fit(
    ensemble: Annotated[Path, Argument(help="A file, or a folder or quoted pattern of runs.")],
    output: Output,
    parameters: Annotated[
        str | None, Option(help="A table of the runs' parameters, or their names with commas.")
    ] = None,
    method: Annotated[str, Option(help="auto, basis or separable.")] = "auto",
    settings: Settings = None,
) -> None:
    """Fit an emulator to an ensemble."""
    source: Path | list[str] | None = None
    if parameters:
        is_table = Path(parameters).exists() or parameters.endswith((".csv", ".xlsx"))
        source = Path(parameters) if is_table else [name.strip() for name in parameters.split(",")]
    study.results.check_output(output, "emulator", *study.inputs.files_of([ensemble, source]))
    options: Table = {"method": method} | settings_for(settings, *study.file.FITTERS)
    finish(em.fit(em.open_ensemble(ensemble, source), **options), output, "emulator")


def validate(
    emulator: Emulator,
    output: OptionalOutput = None,
    folds: Annotated[int | None, Option(help="Refit on folds. [default: leave one out]")] = None,
    ensemble: Annotated[Path | None, Option(help="The runs, if over 100 MB.")] = None,
    seed: Seed = 0,
) -> None:
    """Score an emulator on runs that it has not seen."""
    study.results.check_output(output, "validation", emulator, ensemble)
    finish(em.validate(em.load(emulator, ensemble), folds, rng=seed), output, "validation")


def predict(
    emulator: Emulator,
    inputs: Annotated[list[str], Argument(help="A table of inputs, or NAME=VALUE for each.")],
    output: OptionalOutput = None,
    forced_mean: Annotated[bool, Option(help="Leave out the variability between runs.")] = False,
) -> None:
    """Predict the outputs, with their standard deviations, at new inputs."""
    from emulant.experiments.tables import as_design

    table = Path(inputs[0]) if len(inputs) == 1 and "=" not in inputs[0] else None
    study.results.check_output(output, "prediction", emulator, table)
    points = as_design(table) if table else study.options.assignments(inputs)
    finish(em.load(emulator).predict(points, forced_mean=forced_mean), output, "prediction")


def sensitivity(
    emulator: Emulator,
    output: OptionalOutput = None,
    file: Annotated[Path | None, Option("--study", help="Gives priors and streams.")] = None,
    data: Data = None,
    settings: Settings = None,
    seed: Annotated[int | None, Option(min=0, help="[default: the study's, or 0]")] = None,
) -> None:
    """Find which parameters matter, and which the observations can constrain."""
    plan = study.file.read_study(file, data) if file else study.file.Study()
    observations = study.inputs.files_of(plan.streams)
    study.results.check_output(output, "sensitivity", emulator, file, *observations)
    fitted, streams = em.load(emulator), study.inputs.streams_of(plan)
    seed = plan.seed if seed is None else seed
    shared: Table = plan.assumptions | {"streams": streams, "rng": seed}
    options = shared | (plan.sensitivity or {}) | settings_for(settings, em.sensitivity)
    if streams:
        show(em.screen(fitted, **{key: options[key] for key in shared}))
    finish(em.sensitivity(fitted, **options), output, "sensitivity")
