"""The commands. Each reads its arguments, calls the library, and saves and prints the result.

The library is imported on first use, so that `--help` answers at once.
"""

import io
import sys
import warnings

import typer

from emulant.cli import calibration, emulation, experiments, studies, waves
from emulant.cli.display import printed_log
from emulant.errors import EmulantError, EmulantWarning

COMMANDS = (  # In the order of `--help`.
    studies.demo,
    studies.run,
    experiments.design,
    experiments.simulate,
    emulation.fit,
    emulation.validate,
    emulation.predict,
    emulation.sensitivity,
    waves.history_match,
    calibration.calibrate,
    calibration.project,
    studies.report,
)

app = typer.Typer(
    help="Emulate a slow simulator, calibrate it, and find which parameters matter.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in COMMANDS:
    app.command()(command)


def main() -> None:
    """Run a command. A refusal is a message and the exit status 1, with no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a letter of some name.
        sys.stdout.reconfigure(errors="backslashreplace")
    fault = None
    with warnings.catch_warnings(record=True) as caught, printed_log():
        warnings.simplefilter("always", EmulantWarning)
        try:
            app(prog_name="emulant")
        except (EmulantError, OSError) as error:
            fault = str(error)
        except MemoryError:
            fault = "The memory ran out. Use fewer runs or cells, or a larger machine."
        finally:
            sys.stdout.flush()
            for text in dict.fromkeys(str(warning.message) for warning in caught):
                print(f"Warning: {text}", file=sys.stderr)
    sys.exit(f"Error: {fault}")
