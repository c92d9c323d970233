"""The arguments and options that several commands take."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import emulant as em
from emulant import study

if TYPE_CHECKING:
    import xarray as xr

Table = dict[str, Any]
Folder = Annotated[Path, Option("--output", "-o", help="The folder for the results.")]
Output = Annotated[Path, Option("--output", "-o", help="The file to write.")]
OptionalOutput = Annotated[Path | None, Option("--output", "-o", help="A file for the result.")]
Data = Annotated[
    Path | None,
    Option(help="The folder that the study's paths call {data}. [default: EMULANT_DATA]"),
]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same numbers.")]
Emulator = Annotated[Path, Argument(help="A file written by `fit`.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Any other argument of the Python function."),
]
Read = Annotated[
    list[str] | None,
    Option(metavar="NAME=VALUE", help="How to read the runs: run=, or an option of `read_table`."),
]
AllowCode = Annotated[bool, Option("--allow-code", help="Let the study's [simulator] run.")]
OptionalStudy = Annotated[Path | None, Option("--study", help="Gives priors and streams.")]


def settings_for(settings: list[str] | None, *functions: Callable[..., Any]) -> Table:
    """Return NAME=VALUE pairs as arguments, checked against those of the functions."""
    return study.options.checked(study.options.assignments(settings or ()), *functions)


def reading_options(settings: list[str] | None) -> Table:
    return settings_for(settings, em.open_ensemble, em.read_table)


def read_design(path: Path, settings: list[str] | None) -> "xr.Dataset":
    from emulant.data.runs.tabular import parameter_table
    from emulant.experiments.tables import as_design

    options = reading_options(settings)
    return as_design(parameter_table(path, options.pop("run", None), options) if options else path)


def read_assumptions(file: Path | None, data: Path | None) -> "study.file.Study":
    """Read a study for its streams and priors alone. Its simulator, if any, is not run."""
    return study.file.read_study(file, data, allow_code=True) if file else study.file.Study()
