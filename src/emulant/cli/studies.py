"""The commands for a whole study, and for a report of any results."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import emulant as em
from emulant import study
from emulant.cli.arguments import AllowCode, Data, Folder, Output
from emulant.cli.display import progress_bar, show


def demo(
    name: Annotated[str, Argument(help="drignei or haran.")] = "drignei",
    output: Folder = Path("results"),
) -> None:
    """Write an example study with its observations, and run it."""
    run(study.demo.write_demo(name, output), output)


def run(
    file: Annotated[Path, Argument(metavar="study", help="The study file, in TOML.")],
    output: Folder = Path("results"),
    data: Data = None,
    allow_code: AllowCode = False,
) -> None:
    """Do a whole study, and write its results and report.html."""
    with progress_bar() as progress:
        results = em.run_study(file, output, data=data, allow_code=allow_code, progress=progress)
    sections = study.results.headed(results).items()
    for title, result in sorted(sections, key=lambda item: item[1] is results.get("posterior")):
        if result is not results.get("emulator"):
            show(result, title)
    print(f"The report is {output / 'report.html'}")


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
