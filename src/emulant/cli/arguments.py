"""The arguments and options that several commands take."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from emulant import study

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
    Option(metavar="NAME=VALUE", help="How to read the file: an argument of `read_table`."),
]


def settings_for(settings: list[str] | None, *functions: Callable[..., Any]) -> Table:
    """Return NAME=VALUE pairs as arguments, checked against those of the functions."""
    return study.options.checked(study.options.assignments(settings or ()), *functions)
