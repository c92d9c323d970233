"""A result in words, tables and plots."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from emulant.report.sections.tables import number

MOST_PANELS = 9  # The most parameters that get panels of their own.


class Check(NamedTuple):
    """A test of a result, and what it found.

    A failure is `decisive` unless it is known to move the answer by little.
    """

    passed: bool
    text: str
    decisive: bool = True


class Plot(NamedTuple):
    """A function of `emulant.plot` by name, so that text alone needs no Matplotlib."""

    name: str
    arguments: tuple[object, ...]
    caption: str


@dataclass(frozen=True, repr=False)
class Section:
    """A result in words and tables. It prints as text, and a notebook adds its plots."""

    title: str
    tables: Sequence[pd.DataFrame] = ()
    plots: Sequence[Plot] = ()
    methods: str = ""
    checks: Sequence[Check] = ()
    text: Sequence[str] = ()
    warnings: Sequence[str] = ()
    read: Sequence[str] = ()  # A line on each file behind the result.
    kind: str = ""

    def __repr__(self) -> str:
        tables = [table.map(number).to_string() for table in self.tables]
        findings = [check.text for check in self.checks if check.text not in self.warnings]
        warnings = [f"Warning: {text}" for text in self.warnings]
        notes = "\n".join([*self.text, *findings, *warnings])
        return "\n\n".join(filter(None, [self.title, *tables, notes]))

    def _repr_html_(self) -> str:
        from emulant.report.html import render

        return render(answer=self, checks=self.checks, warnings=self.warnings)
