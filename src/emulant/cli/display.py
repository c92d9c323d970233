"""What the commands print: results on standard output, and progress on standard error."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import emulant as em
from emulant import study


def finish(result: Any, output: Path | None, kind: str) -> None:
    """Save a result, if there is a file for it, and print it."""
    if output:
        study.results.save(result, output, kind)
    if kind == "emulator":  # Its warnings come at the very end.
        print(replace(result, warnings=()), end="\n\n")
    elif kind == "prediction":
        print(_preview(result), end="\n\n")
    else:
        show(result)
    if output:
        print(f"Wrote {output}")


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage())


@contextmanager
def printed_log() -> Iterator[None]:
    """Print what the library logs, such as a line for each file that it has read."""
    logger, printer = logging.getLogger("emulant"), _Printer()
    level = logger.level
    logger.addHandler(printer)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(printer)
        logger.setLevel(level)


def _preview(prediction: Any) -> str:
    """Return the first and last rows of each output."""
    few = prediction.isel({dim: [0, -1] for dim, size in prediction.sizes.items() if size > 500})
    names = [name for name in few if f"{name}_sd" in few]
    tables = (few[[name, f"{name}_sd"]].to_dataframe().to_string(max_rows=12) for name in names)
    return "\n\n".join(tables)


def show(result: Any, title: str = "") -> None:
    """Print a result. Its warnings come at the very end, where they are seen."""
    section = em.describe(result)
    checks = [check for check in section.checks if check[1] not in section.warnings]
    print(replace(section, title=title or section.title, checks=checks, warnings=()), end="\n\n")


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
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
