"""The ticks of an axis: few round numbers, powers of ten, or names."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from emulant.arrays import Array, evenly
from emulant.data.geometry import positions
from emulant.report.plot.style import SMALL_FONT, wrap
from emulant.report.results import codes, is_logarithmic, levels

MOST_TICKS = 5
DATE_TICKS = 4  # Dates are wider than numbers.
FEW_YEARS, DAYS_A_YEAR = 3, 365.25  # A longer axis has whole years for its ticks.
NAME_WIDTH = 1.9  # Inches. A longer name is wrapped.
LINES_ACROSS, LINES_DOWN = 17, 12  # The lines of text that fit along each side of a panel.


def along(axis: Axis, values: xr.DataArray) -> Array:
    """Return flat positions on an axis, and give the axis the values' levels or log scale."""
    if names := levels(values):
        name_ticks(axis, names)
    elif is_logarithmic(values):
        log_scale(axis)
    return codes(values)


def round_ticks(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(MOST_TICKS, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(_in_full)
    axis.set_tick_params(labelsize=SMALL_FONT, length=3)


def log_scale(axis: Axis) -> None:
    axis.axes.set(**{f"{_letter(axis)}scale": "log"})
    axis.set_major_locator(_Decades())
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(_in_full)


def date_ticks(axis: Axis, dates: xr.DataArray) -> None:
    """Name a few of the dates, if they span too short a time for decimal years to be read."""
    years, first = np.unique(positions(dates), return_index=True)
    days = np.ptp(years) * DAYS_A_YEAR
    if days < FEW_YEARS * DAYS_A_YEAR:
        chosen = evenly(np.arange(len(years)), DATE_TICKS)
        spelling = "%d %b\n%Y" if days > DATE_TICKS else "%H:%M\n%d %b"
        axis.set_ticks(years[chosen], dates.dt.strftime(spelling).to_numpy().ravel()[first[chosen]])


def name_ticks(axis: Axis, names: Sequence[object], *, every: bool = False) -> None:
    """Put names at 0, 1, ..., skipping some if a panel has no room for them all."""
    texts = [wrap(str(name), NAME_WIDTH) for name in names]
    lines_each = max((text.count("\n") + 1 for text in texts), default=0)
    room = LINES_ACROSS if isinstance(axis, XAxis) else LINES_DOWN
    step = 1 if every else 1 + len(texts) * lines_each // room
    axis.set_ticks(range(0, len(texts), step), texts[::step])
    axis.axes.set(**{f"{_letter(axis)}lim": (-0.5, len(names) - 0.5)})


class _Decades(LogLocator):
    """Two or three ticks on a log axis, however little or much it spans."""

    def tick_values(self, vmin: float, vmax: float) -> list[float]:
        low, high = sorted((vmin, vmax))
        powers = 10.0 ** np.arange(np.floor(np.log10(low)), np.log10(high) + 1)
        coarse_to_fine = (
            powers,
            np.outer(powers, [1, 2, 5]).ravel(),
            np.asarray(MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high)),
        )
        for candidates in coarse_to_fine:
            inside = candidates[(low <= candidates) & (candidates <= high)]
            if len(inside) > 1:
                break
        return [float(tick) for tick in inside[:: 1 + (len(inside) - 1) // 3]]


def _letter(axis: Axis) -> str:
    return "x" if isinstance(axis, XAxis) else "y"


def _in_full(value: float, _position: object) -> str:
    """Write a number in full, with no offset or factor to be looked for elsewhere."""
    plain = f"{value + 0.0:.9g}"  # Adding zero removes the sign of -0.0.
    scientific = np.format_float_scientific(value, 8, trim="-", exp_digits=1).replace("+", "")
    too_long = "e" in plain or len(plain.lstrip("-")) > max(6, len(scientific))
    return (scientific if too_long else plain).replace("-", "−")
