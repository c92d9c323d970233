"""The commands that choose inputs, and run a simulator at them."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import emulant as em
from emulant import study
from emulant.cli.arguments import (
    Output,
    Read,
    Seed,
    Settings,
    Table,
    read_design,
    settings_for,
)
from emulant.cli.display import finish, progress_bar, show
from emulant.errors import InputError


def design(
    parameters: Annotated[
        list[str],
        Argument(help="NAME=LOWER:UPPER, or NAME= a TOML value; or a .toml file of such lines."),
    ],
    runs: Annotated[int, Option(help="The number of new runs.")],
    output: Annotated[Path, Option("--output", "-o", help="A .csv, .xlsx or .nc file.")],
    method: Annotated[str, Option(help="latin or sobol.")] = "latin",
    constraint: Annotated[list[str] | None, Option(help='Such as "a + b < 1".')] = None,
    extend: Annotated[Path | None, Option(help="An earlier design, whose gaps to fill.")] = None,
    read: Read = None,
    seed: Seed = 0,
) -> None:
    """Choose the inputs at which to run a simulator."""
    study.results.check_suffix(output, "design")
    if output.exists() and not (extend and extend.exists() and output.samefile(extend)):
        raise InputError(  # Runs may rest on it.
            f"{output} exists. Add to it with --extend, or choose another --output."
        )
    ranges = study.options.assignments(parameters)
    earlier = extend and read_design(extend, read)
    table = em.design(ranges, runs, method=method, constraint=constraint, extend=earlier, rng=seed)
    if output.exists():
        study.results.extend_in_place(table, output)
    else:
        study.results.save(table, output, "design")
    show(table)
    print(f"Wrote {output}")


def simulate(
    design: Annotated[Path, Argument(help="A table with a row for each run.")],
    simulator: Annotated[
        list[str], Argument(help="FILE.py:FUNCTION; or, after --, a command with {{NAME}} in it.")
    ],
    output: Output,
    folder: Annotated[
        Path | None, Option(help="Keeps the runs and their logs. [default: <output>-runs]")
    ] = None,
    template: Annotated[list[Path] | None, Option(help="An input file to fill in.")] = None,
    collect: Annotated[list[str] | None, Option(help="A file that the command writes.")] = None,
    workers: Annotated[int | None, Option(help="Runs at a time, or jobs in a queue.")] = None,
    timeout: Annotated[float | None, Option(help="The most seconds for one attempt.")] = None,
    retries: Annotated[int, Option(help="More attempts for a run that fails.")] = 0,
    read: Read = None,
    settings: Settings = None,
) -> None:
    """Run a simulator at each row of a design. Repeat the command to resume."""
    named = (Path(word) for word in simulator if os.path.isfile(word))  # noqa: PTH113
    study.results.check_output(output, "ensemble", design, *named, *(template or ()))
    options: Table = {"template": template, "output": collect, "workers": workers}
    options |= {"timeout": timeout, "retries": retries} | settings_for(settings, em.simulate)
    command = simulator if len(simulator) > 1 else simulator[0]
    folder = folder or output.with_name(f"{output.stem}-runs")
    rows = read_design(design, read)
    with progress_bar() as progress:
        ensemble = em.simulate(command, rows, folder, progress=progress, **options)
    finish(ensemble, output, "ensemble")
