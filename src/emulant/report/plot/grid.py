"""A figure that is a grid of equal panels. All lengths are in inches.

Margins come from counting letters. Matplotlib's layout engines would double the time of a report.
"""

import io
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from emulant.report.plot.style import FONT, LETTER, LINE, PROSE, SMALL_FONT, wrap
from emulant.report.plot.ticks import MOST_TICKS, round_ticks

# The width and height of a panel: one of two, one of many, and one of a triangle of pairs.
LARGE_PANEL, SMALL_PANEL, PAIR_PANEL = (3.4, 2.2), (2.5, 1.6), (1.45, 1.45)
PAIR_GAP = 0.15  # The panels of a triangle share their labels, so they stand close together.
LEGEND_WIDTH = 3.8  # About as wide as a phone.
COLOUR_BAR_WIDTH = 0.7  # With its ticks.


class Margins(NamedTuple):
    left: float
    below: float
    right: float
    above: float


class PanelGrid(Figure):
    """Add each `panel`, then `finish`.

    Attributes
    ----------
    key
        The legend's artists, by their text.
    tiles
        The legend and each panel with its box, for a page to set side by side or to stack.
    text_rows
        The height that panels of named rows need, in lines of text.
    """

    def __init__(self) -> None:
        super().__init__(facecolor="white", dpi=130)
        self.set_layout_engine("none")
        self.key: dict[str, Artist] = {}
        self.tiles: list[tuple[Artist, Bbox]] = []
        self.text_rows = 0.0

    def panel(self, x: str = "", y: str = "", title: str = "") -> Axes:
        axes = self.add_axes((0, 0, 1, 1))
        axes.set_title(title, loc="left")
        axes.set_xlabel(x, fontsize=FONT)
        axes.set_ylabel(y, fontsize=FONT)
        axes.spines[["top", "right"]].set_visible(False)
        round_ticks(axes.xaxis)
        round_ticks(axes.yaxis)
        return axes

    def same_heights(self) -> Self:
        """Give every panel the same vertical scale."""
        limits = np.array([axes.get_ylim() for axes in self.axes])
        for axes in self.axes:
            axes.set_ybound(limits.min(), limits.max())
        return self

    def finish(self) -> Self:
        """Set the panels in rows."""
        count = len(self.axes)
        columns = 2 if count == 4 else min(count, 3 + count // 16)
        width, height = LARGE_PANEL if count < 3 else SMALL_PANEL
        if self.text_rows:
            height = LINE * max(4, self.text_rows + 2)
        return self._arrange([divmod(i, columns) for i in range(count)], width, height)

    def finish_triangle(self, side: int) -> Self:
        """Join the panels, row by row, in the lower triangle of a square."""
        places = [(row, column) for row in range(side) for column in range(row + 1)]
        return self._arrange(places, *PAIR_PANEL, joined=True)

    def _arrange(
        self, places: list[tuple[int, int]], width: float, height: float, *, joined: bool = False
    ) -> Self:
        """Put each panel at its (row, column), under the legend."""
        margins = Margins(*np.max([_set_labels(a, width, height) for a in self.axes], axis=0))
        tile_width = margins.left + width + margins.right
        tile_height = margins.below + height + margins.above
        across = width + PAIR_GAP if joined else tile_width
        down = height + PAIR_GAP if joined else tile_height

        last_row, last_column = np.max(places, axis=0)
        full_width = tile_width + across * last_column
        full_height = tile_height + down * last_row
        legend_width = full_width if joined else min(full_width, max(tile_width, LEGEND_WIDTH))
        legend_height = self._add_legend(legend_width, bottom=full_height)
        self.set_size_inches(full_width, full_height + legend_height)

        to_fractions = self.dpi_scale_trans - self.transFigure
        for axes, (row, column) in zip(self.axes, places, strict=True):
            x, y = column * across, (last_row - row) * down
            box = Bbox.from_bounds(x + margins.left, y + margins.below, width, height)
            axes.set_position(box.transformed(to_fractions))
            self.tiles.append((axes, Bbox.from_bounds(x, y, tile_width, tile_height)))
        if joined:  # The figure must stay in one piece.
            self.tiles = []

        for text in self.findobj(Text):  # Names are shown as typed.
            text.set(parse_math=False, usetex=False)
        return self

    def _add_legend(self, width: float, bottom: float) -> float:
        """Add the legend, in as many columns as fit, and return its height."""
        if not self.key:
            return 0
        symbol_width, spacing = 0.5, 0.4  # Inches, and lines between entries.
        texts = [wrap(text, width - symbol_width - LETTER) for text in self.key]
        columns = max(1, int(width / (symbol_width + PROSE * LETTER * _longest(texts))))
        entries = [text.count("\n") + 1 + spacing for text in texts]
        tallest = max(column.sum() for column in np.array_split(entries, columns))
        height = LINE * (1 + PROSE * tallest)
        legend = self.legend(
            self.key.values(),
            texts,
            loc="upper left",
            ncols=columns,
            fontsize=SMALL_FONT,
            frameon=False,
            columnspacing=1,
            handlelength=1.8,
        )
        self.tiles.append((legend, Bbox.from_bounds(0, bottom, width, height)))
        return float(height)

    def _repr_png_(self) -> bytes:
        """Show in a notebook even if pyplot was never imported."""
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def _longest(texts: Sequence[str]) -> int:
    return max((len(line) for text in texts for line in text.split("\n")), default=0)


def _set_labels(axes: Axes, width: float, height: float) -> Margins:
    """Wrap and place a panel's labels, and return the room that they need."""
    gap = LINE / 2  # Between a tick and its text, between texts, and at the tile's edge.
    x_ticks = [tick.get_text() for tick in axes.get_xticklabels()]
    y_ticks = [tick.get_text() for tick in axes.get_yticklabels()]
    x_tick_width = LETTER * (_longest(x_ticks) + 1)
    to_y_label = LETTER * _longest(y_ticks) + 2 * gap
    to_x_label = LINE + 1.6 * gap

    if isinstance(axes.xaxis.get_major_locator(), MaxNLocator):
        axes.locator_params("x", nbins=int(np.clip(width / x_tick_width - 0.5, 1, MOST_TICKS)))
    elif x_tick_width * len(x_ticks) > width or any("\n" in text for text in x_ticks):
        axes.tick_params("x", labelrotation=90)
        to_x_label = x_tick_width + gap

    x_label = wrap(axes.get_xlabel(), width)
    y_label = wrap(axes.get_ylabel(), height)
    title = wrap(axes.get_title("left"), width)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.set_title(title, fontsize=FONT, loc="left", y=1, pad=5)
    axes.yaxis.set_label_coords(-to_y_label / width, 0.5)
    axes.xaxis.set_label_coords(0.5, -to_x_label / height)

    overhang = np.clip(x_tick_width / 2, 0.2, 0.5)  # Of the last tick's text.
    return Margins(
        left=to_y_label + LINE * len(y_label.splitlines()) + gap,
        below=to_x_label + LINE * len(x_label.splitlines()) + 1.3 * gap,
        right=COLOUR_BAR_WIDTH if axes.child_axes else overhang,
        above=LINE * (len(title.splitlines()) + 1),
    )
