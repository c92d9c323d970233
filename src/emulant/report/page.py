"""One HTML file that holds a whole study, and loads nothing."""

import platform
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import TypeAlias

from emulant.data.overwriting import check_output
from emulant.errors import InputError
from emulant.files import FilePath, existing, file_hash, replacing
from emulant.report.headline import headline
from emulant.report.html import render
from emulant.report.results import Result, Truth
from emulant.report.sections import describe
from emulant.report.sections.section import Section

Results: TypeAlias = Mapping[str, Result | None] | Sequence[Result | None]
PACKAGES = ("emulant", "numpy", "scipy", "xarray", "matplotlib")


def write_report(
    path: FilePath,
    results: Results,
    *,
    title: str = "Report of a study",
    description: str = "",
    truth: Truth = None,
    seeds: Mapping[str, int | None] | None = None,
    inputs: Mapping[str, FilePath] | None = None,
) -> None:
    """Write a report that leads with the answer and whether to trust it.

    Parameters
    ----------
    path : path
        The HTML file. An earlier report there is replaced, whole or not at all. Any other file is
        left as it is, and refused.
    results : list, or dict by heading
        Anything that `describe` takes; None is skipped. The first posterior is the answer, and
        the rest follow in this order.
    title, description : str
        The heading of the page, and a paragraph under it.
    truth : dict, optional
        The true parameters of a synthetic test.
    seeds : dict, optional
        The seeds that were used, by step.
    inputs : dict, optional
        The path of each input file, or its SHA-256 hash, by the name to show.

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"depth": (10, 50)}, 20, rng=0)
    >>> em.write_report("design.html", [runs], title="The planned runs")
    """
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A report is a web page, which {path} is not. End its name in .html.")
    inputs = inputs or {}
    check_output(path, "report", [source for source in inputs.values() if not _is_hash(source)])

    sections = _sections(results, truth)
    first, *others = sections

    # Other posteriors are side studies: their warnings show, but their checks do not count.
    judged = [first, *(section for section in others if section.kind != "posterior")]
    checks = [check for section in judged for check in section.checks]
    warnings = _warnings(sections)
    validated = any(section.kind == "validation" for section in sections)

    answer = None
    if first.kind in ("posterior", "history"):  # Its first table and plot lead the page.
        answer = replace(first, title="", tables=first.tables[:1], plots=first.plots[:1], text=())
        sections[0] = replace(first, tables=first.tables[1:], plots=first.plots[1:])

    page = render(
        title=title,
        description=description,
        headline=headline(checks, len(warnings), validated),
        answer=answer,
        checks=checks,
        warnings=warnings,
        validated=validated,
        sections=sections,
        read=list(dict.fromkeys(line for section in sections for line in section.read)),
        methods=_methods(sections),
        seeds=seeds,
        versions={"Python": platform.python_version()} | {k: version(k) for k in PACKAGES},
        hashes={name: _hash(source) for name, source in inputs.items()},
        written=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _sections(results: Results, truth: Truth) -> list[Section]:
    """Return a section for each result, with the posteriors first."""
    if isinstance(results, dict):
        headed = list(results.items())
    elif isinstance(results, list | tuple):
        headed = [("", result) for result in results]
    else:
        headed = [("", results)]

    sections = []
    for heading, result in headed:
        if result is not None:
            section = describe(result, truth=truth)
            sections.append(replace(section, title=heading or section.title))
    if not sections:
        raise InputError("The report has no results. Give at least one.")
    return sorted(sections, key=lambda each: (each.kind != "posterior", each.kind != "history"))


def _warnings(sections: list[Section]) -> dict[str, str]:
    """Return each distinct warning, with the title of the first section that has it."""
    titles: dict[str, str] = {}
    for section in sections:
        for text in section.warnings:
            titles.setdefault(text, section.title)
    return titles


def _methods(sections: list[Section]) -> str:
    """Join the sections' methods in the order of the work, each once."""
    stage = {"history": 1, "posterior": 2, "projection": 3}
    ordered = sorted(sections, key=lambda section: stage.get(section.kind, 0))
    return " ".join(dict.fromkeys(section.methods for section in ordered))


def _is_hash(source: FilePath) -> bool:
    return re.fullmatch("[0-9a-f]{64}", str(source)) is not None


def _hash(source: FilePath) -> str:
    if _is_hash(source):
        return str(source)
    if not (found := existing(source)).is_file():
        raise InputError(f"The input {source} is a folder. Give each of its files, or a hash.")
    return file_hash(found)
