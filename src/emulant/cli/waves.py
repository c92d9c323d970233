"""The command for waves of history matching."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import emulant as em
from emulant.cli.arguments import AllowCode, Data, Folder
from emulant.cli.display import progress_bar, show


def history_match(
    file: Annotated[Path, Argument(metavar="study", help="The study file, in TOML.")],
    output: Folder = Path("results"),
    data: Data = None,
    allow_code: AllowCode = False,
) -> None:
    """Rule out inputs wave by wave, and write report.html. Repeat the command to resume."""
    with progress_bar() as progress:
        results = em.run_waves(file, output, data=data, allow_code=allow_code, progress=progress)
    show(results["history"])
    print(f"The report is {output / 'report.html'}")
