"""The commands. Each reads its arguments, calls the library, and saves and prints the result.

The library is imported on first use, so that `--help` answers at once.
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import emulant as em
from emulant import study
from emulant.errors import EmulantError, EmulantWarning, InputError

app = typer.Typer(
    help="Emulate a slow simulator, calibrate it, and find which parameters matter.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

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


@app.command()
def demo(
    name: Annotated[str, Argument(help="drignei or haran.")] = "drignei",
    output: Folder = Path("results"),
) -> None:
    """Write an example study with its observations, and run it."""
    run(study.demo.write_demo(name, output), output)


@app.command()
def run(
    file: Annotated[Path, Argument(metavar="study", help="The study file, in TOML.")],
    output: Folder = Path("results"),
    data: Data = None,
) -> None:
    """Do a whole study, and write its results and report.html."""
    with _progress() as progress:
        results = em.run_study(file, output, data=data, progress=progress)
    sections = study.results.headed(results).items()
    for title, result in sorted(sections, key=lambda item: item[1] is results.get("posterior")):
        if result is not results["emulator"]:
            _show(result, title)
    print(f"The report is {output / 'report.html'}")


@app.command()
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
    seed: Seed = 0,
) -> None:
    """Choose the inputs at which to run a simulator."""
    study.results.check_output(output, "design")
    if output.exists() and not (extend and output.samefile(extend)):  # Runs may rest on it.
        raise InputError(f"{output} exists. Add to it with --extend, or choose another --output.")
    ranges = study.options.assignments(parameters)
    table = em.design(ranges, runs, method=method, constraint=constraint, extend=extend, rng=seed)
    _finish(table, output, "design")


@app.command()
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
    settings: Settings = None,
) -> None:
    """Run a simulator at each row of a design. Repeat the command to resume."""
    study.results.check_output(output, "ensemble", design, *(template or ()))
    options: Table = {"template": template, "output": collect, "workers": workers}
    options |= {"timeout": timeout, "retries": retries} | _options(settings, em.simulate)
    command = simulator if len(simulator) > 1 else simulator[0]
    folder = folder or output.with_name(f"{output.stem}-runs")
    with _progress() as progress:
        ensemble = em.simulate(command, design, folder, progress=progress, **options)
    _finish(ensemble, output, "ensemble")


@app.command()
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
    options: Table = {"method": method} | _options(settings, *study.file.FITTERS)
    _finish(em.fit(em.open_ensemble(ensemble, source), **options), output, "emulator")


@app.command()
def validate(
    emulator: Emulator,
    output: OptionalOutput = None,
    folds: Annotated[int | None, Option(help="Refit on folds. [default: leave one out]")] = None,
    ensemble: Annotated[Path | None, Option(help="The runs, if over 100 MB.")] = None,
    seed: Seed = 0,
) -> None:
    """Score an emulator on runs that it has not seen."""
    study.results.check_output(output, "validation", emulator, ensemble)
    _finish(em.validate(em.load(emulator, ensemble), folds, rng=seed), output, "validation")


@app.command()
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
    _finish(em.load(emulator).predict(points, forced_mean=forced_mean), output, "prediction")


@app.command()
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
    options = shared | (plan.sensitivity or {}) | _options(settings, em.sensitivity)
    if streams:
        _show(em.screen(fitted, **{key: options[key] for key in shared}))
    _finish(em.sensitivity(fitted, **options), output, "sensitivity")


@app.command()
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
    with _progress() as progress:
        posterior = em.calibrate(fitted, streams, progress=progress, **plan.calibration)
    _finish(posterior, output, "posterior")


@app.command()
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
    fitted, given = em.load(emulator), _options(settings, em.project)
    options: Table = {"output": variable, "thresholds": threshold or ()} | given
    if not options["output"] and len(fitted.outputs) > 1:  # The function's remedy says output=.
        raise InputError(f"The emulator has {list(fitted.outputs)}. Choose one with --variable.")
    result = em.project(fitted, study.results.load(posterior), rng=seed, **options)
    _finish(result, output, "projection")


@app.command()
def report(
    results: Annotated[list[Path], Argument(help="Files written by the other commands.")],
    output: Output = Path("report.html"),
    title: Annotated[str, Option(help="The report's heading.")] = "Report of a study",
) -> None:
    """Write one HTML page from saved results."""
    loaded = list(map(study.results.load, results))
    hashes = dict(study.folder.stamps([path.expanduser().resolve() for path in results]).values())
    em.write_report(output, loaded, title=title, inputs=hashes)
    print(f"The report is {output}")


def _options(settings: list[str] | None, *functions: Callable[..., Any]) -> dict[str, Any]:
    return study.options.checked(study.options.assignments(settings or ()), *functions)


def _finish(result: Any, output: Path | None, kind: str) -> None:
    if output:
        study.results.save(result, output, kind)
    if kind in ("emulator", "prediction"):
        print(result if kind == "emulator" else _preview(result), end="\n\n")
    else:
        _show(result)
    if output:
        print(f"Wrote {output}")


def _preview(prediction: Any) -> str:
    """Return the first and last rows of each output."""
    few = prediction.isel({dim: [0, -1] for dim, size in prediction.sizes.items() if size > 500})
    names = [name for name in few if f"{name}_sd" in few]
    tables = (few[[name, f"{name}_sd"]].to_dataframe().to_string(max_rows=12) for name in names)
    return "\n\n".join(tables)


def _show(result: Any, title: str = "") -> None:
    """Print a result. Its warnings come at the very end, where they are seen."""
    section = em.describe(result)
    checks = [check for check in section.checks if check[1] not in section.warnings]
    print(replace(section, title=title or section.title, checks=checks, warnings=()), end="\n\n")


@contextmanager
def _progress() -> Iterator[Callable[[str, float], None]]:
    """Show a bar for the current step on a terminal, and leave a line for each finished one."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True, markup=False, emoji=False, highlight=False)
    label = TextColumn("{task.description}", markup=False)
    columns = SpinnerColumn(), label, BarColumn(), TimeElapsedColumn()
    hidden, began = not console.is_terminal, time.monotonic()
    with Progress(*columns, console=console, transient=True, disable=hidden) as bar:
        task = bar.add_task("Reading", total=None)

        def update(stage: str, fraction: float) -> None:
            bar.update(task, description=stage, completed=min(fraction, 0.99), total=1)
            if fraction >= 1:
                console.print(f"[{time.monotonic() - began:5.1f} s] {stage}", soft_wrap=True)

        yield update


def main() -> None:
    """Run a command. A refusal is a message and the exit status 1, with no traceback."""
    fault = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", EmulantWarning)
        try:
            app(prog_name="emulant")
        except (EmulantError, OSError) as error:
            fault = str(error)
        except MemoryError:
            fault = "The memory ran out. Use fewer runs or cells, or a larger machine."
        finally:
            sys.stdout.flush()
            for doubt in dict.fromkeys(str(warning.message) for warning in caught):
                print(f"Warning: {doubt}", file=sys.stderr)
    sys.exit(f"Error: {fault}")
