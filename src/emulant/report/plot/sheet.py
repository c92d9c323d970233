"""A figure of equal panels, and the marks that several plots share.

Margins come from counting letters. Matplotlib's layout engines would double the time of a report.
"""

import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox
from scipy.special import ndtri

from emulant.arrays import Array
from emulant.report.reading import codes, levels

# Okabe and Ito's colours.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED, GREY, MID, PALE = *COLOURS[:2], "#666666", "#8CBFDC", "#CCE3F0"
FONT, LETTER, LINE = 9, 0.076, 0.15  # Points, then inches.


class Sheet(Figure):
    """Add each `panel`, then `finish`. `key` holds the legend's artists by their text."""

    def __init__(self) -> None:
        super().__init__(facecolor="white", dpi=130)
        self.set_layout_engine("none")
        self.key: dict[str, Any] = {}
        self.tiles: list[tuple[Any, Bbox]] = []  # The parts that a page can set side by side.
        self.rows = 0.0  # The most lines of marks in any panel.

    def panel(self, x: str = "", y: str = "", title: str = "") -> Axes:
        axes = self.add_axes((0, 0, 1, 1))
        axes.set_title(title, loc="left")
        axes.set_xlabel(x, fontsize=FONT)
        axes.set_ylabel(y, fontsize=FONT)
        axes.spines[["top", "right"]].set_visible(False)
        for axis in (axes.xaxis, axes.yaxis):
            few_ticks(axis)
        return axes

    def same_heights(self) -> "Sheet":
        """Give every panel the same vertical scale."""
        limits = np.array([axes.get_ylim() for axes in self.axes])
        for axes in self.axes:
            axes.set_ybound(limits.min(), limits.max())
        return self

    def finish(self, columns: int = 3, *, triangle: int = 0) -> "Sheet":
        """Set the panels in rows, or join them in the lower `triangle` of a square."""
        count = len(self.axes)  # All lengths are in inches.
        columns = triangle or (2 if count == 4 else min(count, columns + count // 16))
        width, height = (1.45, 1.45) if triangle else (3.4, 2.2) if count < 3 else (2.5, 1.6)
        height = max(0.6, 0.3 + self.rows * LINE) if self.rows else height
        left, below, right, above = np.max([_margins(a, width, height) for a in self.axes], axis=0)
        tile = np.array([left + width + right, below + height + above])  # A panel and its labels.
        step = np.array([width + 0.15, height + 0.15]) if triangle else tile
        grid = np.tril_indices(triangle) if triangle else divmod(np.arange(count), columns)
        places = np.transpose(grid)
        size = tile + step * [columns - 1, places[-1, 0]]
        top = self._legend(size[0] if triangle else min(size[0], max(tile[0], 3.8)), size[1])
        self.set_size_inches(size[0], size[1] + top)
        for axes, (row, column) in zip(self.axes, places, strict=True):
            x, y = column * step[0], size[1] - tile[1] - row * step[1]
            box = np.array([[x + left, y + below], [width, height]]) / self.get_size_inches()
            axes.set_position(tuple(box.ravel()))
            self.tiles.append((axes, Bbox.from_bounds(x, y, *tile)))
        if triangle:  # Its panels share their labels, so it stays in one piece.
            self.tiles = []
        for text in self.findobj(Text):  # Names are shown as typed.
            text.set(parse_math=False, usetex=False)
        return self

    def _legend(self, width: float, bottom: float) -> float:
        if not self.key:
            return 0
        texts = [wrap(text, width - 0.6) for text in self.key]
        columns = max(1, int(width / (0.5 + 0.9 * LETTER * _longest(texts))))
        rows = np.array_split([text.count("\n") + 1.4 for text in texts], columns)
        height = 0.15 + 0.9 * LINE * max(map(sum, rows))
        style: dict[str, Any] = {"frameon": False, "columnspacing": 1, "handlelength": 1.8}
        legend = self.legend(
            self.key.values(), texts, loc="upper left", ncols=columns, fontsize=FONT - 0.5, **style
        )
        self.tiles.append((legend, Bbox.from_bounds(0, bottom, width, height)))
        return float(height)

    def _repr_png_(self) -> bytes:
        """Show in a notebook even if pyplot was never imported."""
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def look(case: int) -> tuple[str, Any, str]:
    """Return the colour, the dashes and the marker of a case."""
    dashes = ("-", "--", "-.", (0, (4, 1, 1, 1, 1, 1)))
    return COLOURS[case % 7], dashes[case % 4], "soD^vP"[case % 6]


def wrap(text: str, inches: float) -> str:
    """Break lines at spaces, after underscores, or else anywhere."""
    count = int(inches / LETTER * 1.1)
    return "\n".join(re.findall(rf"(?m)\S.{{0,{count - 1}}}(?:$|(?= )|(?<=_))|\S{{{count}}}", text))


def few_ticks(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(_tick)
    axis.set_tick_params(labelsize=FONT - 0.5, length=3)


def _tick(value: float, _: Any) -> str:
    """Write a number in full, with no offset or factor to be looked for elsewhere."""
    short = np.format_float_scientific(value, 8, trim="-", exp_digits=1).replace("+", "")
    plain = f"{value + 0.0:.9g}"
    long = "e" in plain or len(plain.lstrip("-")) > max(6, len(short))
    return (short if long else plain).replace("-", "−")


def _longest(texts: Sequence[str]) -> int:
    return max((len(line) for text in texts for line in text.split("\n")), default=0)


def _margins(axes: Axes, width: float, height: float) -> tuple[float, float, float, float]:
    """Wrap and place a panel's labels, and return the room they need: left, below, right, above."""
    xs, ys = ([t.get_text() for t in a.get_ticklabels()] for a in (axes.xaxis, axes.yaxis))
    across, down, room = 0.14 + LETTER * _longest(ys), 0.12 + LINE, LETTER * (_longest(xs) + 1)
    if isinstance(axes.xaxis.get_major_locator(), MaxNLocator):
        axes.locator_params("x", nbins=int(np.clip(width / room - 0.5, 1, 5)))
    elif room * len(xs) > width or any("\n" in text for text in xs):
        axes.tick_params("x", labelrotation=90)
        down = 0.07 + room
    texts = wrap(axes.get_ylabel(), height), wrap(axes.get_xlabel(), width)
    title = wrap(axes.get_title("left"), width)
    axes.set(ylabel=texts[0], xlabel=texts[1])
    axes.set_title(title, fontsize=FONT, loc="left", y=1, pad=5)
    axes.yaxis.set_label_coords(-across / width, 0.5)
    axes.xaxis.set_label_coords(0.5, -down / height)
    y, x, heading = (LINE * len(text.splitlines()) for text in (*texts, title))
    right = 0.7 if axes.child_axes else max(0.2, min(room / 2, 0.5))
    return across + y + 0.08, down + x + 0.1, right, heading + 0.15


def name_ticks(axis: Any, names: Sequence[Any], *, every: bool = False) -> None:
    """Put names at 0, 1, ..., skipping some if a panel has no room for them all."""
    texts = [wrap(str(name), 1.9) for name in names]
    lines = len(texts) * max((text.count("\n") + 1 for text in texts), default=0)
    step = 1 if every else 1 + lines // (17 if axis.axis_name == "x" else 12)
    axis.set_ticks(range(0, len(texts), step), texts[::step])
    axis.axes.set(**{f"{axis.axis_name}lim": (-0.5, len(names) - 0.5)})


def along(axis: Axis, values: xr.DataArray) -> Array:
    """Return flat positions on an axis, and name any levels there."""
    if names := levels(values):
        name_ticks(axis, names)
    return codes(values)


def points(axes: Axes, x: Any, y: Any, colour: Any = BLUE, marker: str = "o") -> Any:
    """Draw dots, smaller and fainter the more there are."""
    scale = np.log10(np.size(y) + 1)
    size, alpha = np.interp(scale, [1, 3.5], [5, 1.5]), np.interp(scale, [2.5, 3.5], [1, 0.4])
    style: Any = {"ms": size, "alpha": alpha, "mew": int(marker == "x"), "rasterized": scale > 2.6}
    return axes.plot(x, y, marker, color=colour, **style)[0]


def agreement(axes: Axes, x: Any, y: Any) -> None:
    """Draw up to 5,000 pairs that should be equal, and the line on which they would be."""
    pairs = np.column_stack([np.ravel(x), np.ravel(y)])
    pairs = pairs[np.isfinite(pairs).all(1)]
    if len(pairs):
        points(axes, *np.random.default_rng(0).permutation(pairs)[:5000].T)
        ends = pairs[:, 0].min(), pairs[:, 0].max()
        axes.plot(ends, ends, color="black", lw=0.7)


def normality(axes: Axes, errors: xr.DataArray) -> None:
    """Draw a normal quantile plot."""
    values = np.sort(errors.to_numpy()[np.isfinite(errors.to_numpy())])
    expected = ndtri((np.arange(len(values)) + 0.5) / max(len(values), 1))
    kept = np.unique((100 * expected).astype(int) // 4, return_index=True)[1]
    agreement(axes, expected[kept], values[kept])
    axes.set_xlabel("quantile of the standard normal")


def dots(sheet: Sheet, x: str, title: str, names: Sequence[Any], cases: Mapping[str, Any]) -> Axes:
    """Add a panel with a row for each name. A case gives each row's (lower, middle, upper)."""
    axes = sheet.panel(x, title=title)
    for i, (case, (lower, middle, upper)) in enumerate(cases.items()):
        y = np.arange(len(names)) + 0.7 * (i + 0.5) / len(cases) - 0.35
        colour, _, marker = look(i)
        axes.hlines(y, lower, upper, colour, lw=1.5)
        (mark,) = axes.plot(middle, y, marker, color=colour, ms=4, clip_on=False)
        sheet.key |= {case: mark} if case else {}
    name_ticks(axes.yaxis, names, every=True)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.grid(axis="y", color="#EEEEEE")
    axes.set_axisbelow(True)
    lines = max(len(tick.get_text().split("\n")) for tick in axes.get_yticklabels())
    sheet.rows = max(sheet.rows, len(names) * max(lines + 0.2, 0.4 + 0.5 * len(cases)))
    return axes
