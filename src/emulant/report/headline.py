"""The report's first words: whether its answer can be relied on."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from emulant.report.sections.section import Check

WITH_CARE = "Use these results with care."


class Headline(NamedTuple):
    grade: Literal["good", "warning", "bad"]
    advice: str
    reason: str


def headline(checks: Sequence[Check], n_warnings: int, validated: bool) -> Headline:
    """Weigh the checks. A failure that is known to move the answer by little asks only for care."""
    failures = [check for check in checks if not check.passed]
    failed = f"{len(failures)} of {len(checks)} checks failed"
    if any(check.decisive for check in failures):
        return Headline("bad", "Do not rely on these results yet.", f"{failed}.")
    if failures:
        return Headline("warning", WITH_CARE, f"{failed}, but that moves the answer by little.")
    if n_warnings:
        some = "is a warning" if n_warnings == 1 else f"are {n_warnings} warnings"
        return Headline("warning", WITH_CARE, f"No check failed, but there {some}.")
    if not validated:
        return Headline("warning", WITH_CARE, "The emulator was not checked on held-out runs.")
    passed = f"{len(checks)} of {len(checks)} passed, with no warnings."
    return Headline("good", "No check raised a doubt.", passed)
