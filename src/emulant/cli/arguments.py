"""The arguments and options that several commands take."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import emulant as em
from emulant import study
from emulant.errors import InputError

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
Model = Annotated[
    Path,
    Argument(metavar="emulator", help="A file written by `fit`, or a study with [simulator]."),
]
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


def settings_for(
    settings: list[str] | None, *functions: Callable[..., Any], without: Collection[str] = ()
) -> Table:
    """Return NAME=VALUE pairs as arguments, checked against those of the functions."""
    return study.options.checked(
        study.options.assignments(settings or ()), *functions, without=without
    )


def reading_options(settings: list[str] | None) -> Table:
    own = "parameters", "parameter_options"  # Each has an option of its own.
    return settings_for(settings, em.open_ensemble, em.read_table, without=own)


def read_design(path: Path, settings: list[str] | None) -> "xr.Dataset":
    from emulant.data.runs.tabular import parameter_table
    from emulant.experiments.tables import as_design

    options = reading_options(settings)
    return as_design(parameter_table(path, options.pop("run", None), options) if options else path)


def read_assumptions(file: Path | None, data: Path | None, model: Path) -> "study.file.Study":
    """Read a study for its streams and priors alone: the one named, or else that of the model."""
    file = file or (model if _is_study(model) else None)
    return study.file.read_study(file, data, allow_code=True) if file else study.file.Study()


@contextmanager
def model_in(path: Path, data: Path | None, allow_code: bool) -> Iterator["em.Emulator"]:
    """Yield a saved emulator, or the function that a study names, to be called directly."""
    if not _is_study(path):
        yield em.load(path)
        return
    simulator = study.file.read_study(path, data, allow_code=allow_code).simulator
    if simulator is None or simulator.runs:
        raise InputError(
            f"{path} has no [simulator] to call directly, which has no `runs`. Give a file that "
            "`fit` or `run` wrote, such as emulator.nc."
        )
    with simulator.called_directly() as model:
        yield model


def _is_study(path: Path) -> bool:
    return path.suffix.lower() == ".toml"
