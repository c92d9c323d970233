"""One HTML file that holds a whole study, and loads nothing."""

import base64
import hashlib
import io
import platform
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

from emulant.data.storage import FilePath, existing, replacing
from emulant.errors import InputError
from emulant.report.sections import Plot, describe, number

PACKAGES = ("emulant", "numpy", "scipy", "xarray", "matplotlib")


def write_report(
    path: FilePath,
    results: Mapping[str, Any] | Sequence[Any],
    *,
    title: str = "Report of a study",
    description: str = "",
    truth: Mapping[str, Any] | None = None,
    seeds: Mapping[str, Any] | None = None,
    inputs: Mapping[str, FilePath] | None = None,
) -> None:
    """Write a report that leads with the answer and whether to trust it.

    Parameters
    ----------
    path : path
        The HTML file. It is replaced whole or not at all.
    results : list, or dict by heading
        Anything that `describe` takes; None is skipped. The first posterior is the answer, and
        the rest follow in this order.
    truth : dict, optional
        The true parameters of a synthetic test.
    seeds : dict, optional
        The seeds that were used, by step.
    inputs : dict, optional
        The path of each input file, or its SHA-256 hash, by the name to show.
    """
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A report is a web page, which {path} is not. End its name in .html.")
    if isinstance(results, dict):
        given = list(results.items())
    else:
        given = [("", r) for r in (results if isinstance(results, list | tuple) else [results])]
    described = [(k, describe(result, truth=truth)) for k, result in given if result is not None]
    sections = [replace(section, title=k or section.title) for k, section in described]
    if not sections:
        raise InputError("The report has no results. Give at least one.")
    sections.sort(key=lambda section: section.kind != "posterior")
    first, rest = sections[0], sections[1:]
    judged = [first, *(s for s in rest if s.kind != "posterior")]  # Others' doubts still show.
    doubts: dict[str, str] = {}
    for section in sections:
        doubts |= {text: section.title for text in section.warnings if text not in doubts}
    ordered = sorted(sections, key=lambda s: {"posterior": 1, "projection": 2}.get(s.kind, 0))
    context: dict[str, Any] = {
        "methods": " ".join(dict.fromkeys(section.methods for section in ordered)),
        "checks": [check for section in judged for check in section.checks],
        "warnings": doubts,
        "validated": any(section.kind == "validation" for section in sections),
        "versions": {"Python": platform.python_version()} | {k: version(k) for k in PACKAGES},
        "hashes": {name: _hash(source, path) for name, source in (inputs or {}).items()},
        "written": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    }
    if first.kind == "posterior":
        context["answer"] = replace(first, title="", tables=first.tables[:1], plots=first.plots[:1])
        sections[0] = replace(first, tables=first.tables[1:], plots=first.plots[1:])
    page = render(title=title, description=description, sections=sections, seeds=seeds, **context)
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def render(**context: Any) -> str:
    """Fill in the page. With no `sections`, it is a fragment for a notebook."""
    import jinja2

    loader = jinja2.PackageLoader("emulant.report", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters |= {"number": number, "images": _images, "remedied": _remedied}
    return environment.get_template("page.html").render(context)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _hash(source: FilePath, report: FilePath) -> str:
    if re.fullmatch("[0-9a-f]{64}", str(source)):
        return str(source)
    if not (found := existing(source)).is_file():
        raise InputError(f"The input {source} is a folder. Give each of its files, or a hash.")
    if found == Path(report).expanduser().resolve():
        raise InputError(f"The report would replace the input {source}. Choose another path.")
    return file_hash(found)


def _remedied(warning: str) -> tuple[str, str]:
    """Split a warning before its last sentence, which is the remedy."""
    found = re.fullmatch(r"(.*\.) ([A-Z].*)", warning)
    return (found[1], found[2]) if found else (warning, "")


def _images(plot: Plot) -> list[tuple[str, float, str]]:
    """Draw a plot as one SVG for each tile, so that a phone can stack them.

    Each comes with its kind, "legend" or "panel", and its width in inches.
    """
    import matplotlib.style

    images, style = [], ["default", {"svg.fonttype": "none"}]
    with matplotlib.style.context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the letters.
        sheet = getattr(import_module("emulant.report.plot"), plot[0])(*plot[1:])
        for shown, box in sheet.tiles or [(None, sheet.bbox_inches.frozen())]:
            for artist, _ in sheet.tiles:
                artist.set_visible(artist is shown)
            sheet.savefig(svg := io.BytesIO(), format="svg", bbox_inches=box, dpi=200)
            kind = "legend" if shown in sheet.legends else "panel"
            images.append((kind, box.width, base64.b64encode(svg.getvalue()).decode()))
    return images
