"""Sections as HTML, with their plots inside it as SVG."""

import base64
import io
import re
import warnings
from importlib import import_module
from typing import NamedTuple

from emulant.report.sections.section import Plot
from emulant.report.sections.tables import number

PIXELS_PER_INCH = 200  # Of the parts of a plot that are drawn as pixels.


class Image(NamedTuple):
    kind: str  # "legend" or "panel"
    inches_wide: float
    base64: str


def render(**context: object) -> str:
    """Fill in the page. With no `sections`, it is a fragment for a notebook."""
    import jinja2

    loader = jinja2.PackageLoader("emulant.report", "")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters |= {"number": number, "images": _images, "remedied": _remedied}
    return environment.get_template("page.html").render(context)


def _remedied(warning: str) -> tuple[str, str]:
    """Split a warning before its last sentence, which is the remedy."""
    found = re.fullmatch(r"(.*\.) ([A-Z].*)", warning)
    return (found[1], found[2]) if found else (warning, "")


def _images(plot: Plot) -> list[Image]:
    """Draw a plot as one SVG for each tile, so that a phone can stack them."""
    import matplotlib.style

    images = []
    style = ["default", {"svg.fonttype": "none"}]
    with matplotlib.style.context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph")  # The browser draws the letters.
        grid = getattr(import_module("emulant.report.plot"), plot.name)(*plot.arguments)
        for shown, box in grid.tiles or [(None, grid.bbox_inches.frozen())]:
            for artist, _ in grid.tiles:
                artist.set_visible(artist is shown)
            grid.savefig(svg := io.BytesIO(), format="svg", bbox_inches=box, dpi=PIXELS_PER_INCH)
            kind = "legend" if shown in grid.legends else "panel"
            images.append(Image(kind, box.width, base64.b64encode(svg.getvalue()).decode()))
    return images
