"""Colours, dashes and the size of text."""

import re
from typing import NamedTuple

# Okabe and Ito's colours, which readers with the common kinds of colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
BLUE, RED = COLOURS[:2]
MID_BLUE, PALE_BLUE = "#8CBFDC", "#CCE3F0"
GREY, PALE_GREY = "#666666", "#DDDDDD"

DASHES = ("-", "--", "-.", (0, (4, 1, 1, 1, 1, 1)))
MARKERS = "soD^vP"

FONT = 9  # Points.
SMALL_FONT = 8.5  # For ticks and legends.
LETTER = 0.076  # The width of a digit, in inches.
LINE = 0.15  # The height of a line of text, in inches.
PROSE = 0.9  # Words are this much narrower than as many digits.


class Look(NamedTuple):
    colour: str
    dashes: str | tuple[int, tuple[int, ...]]
    marker: str


def look(case: int) -> Look:
    """Return how to draw one of several cases, so that they differ in more than colour."""
    return Look(
        COLOURS[case % len(COLOURS)], DASHES[case % len(DASHES)], MARKERS[case % len(MARKERS)]
    )


def wrap(text: str, inches: float) -> str:
    """Break lines at spaces, after underscores, or else anywhere."""
    letters = int(inches / (PROSE * LETTER))
    up_to_a_break = rf"\S.{{0,{letters - 1}}}(?:$|(?= )|(?<=_))"
    unbroken = rf"\S{{{letters}}}"
    return "\n".join(re.findall(f"{up_to_a_break}|{unbroken}", text, re.MULTILINE))


def joined(*texts: str) -> str:
    """Join the texts that are not empty with commas."""
    return ", ".join(filter(None, texts))
