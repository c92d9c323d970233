"""The line that says what was read from a file. Readers keep it in `attrs["read"]`."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

import xarray as xr

from emulant.data.tables.columns import column_like
from emulant.errors import InputError

READ = "read"
UNUSED = "unused_columns"  # Numeric columns that had no role, one to a line.
_MOST_NAMES = 12


def line(source: object, summary: str, parts: Mapping[str, Iterable[object]]) -> str:
    """Spell out a summary, and each list of names that is not empty after its label."""
    name = Path(source).name if isinstance(source, str | os.PathLike) else type(source).__name__
    lists = {label: listed(names, _MOST_NAMES) for label, names in parts.items()}
    text = "; ".join([summary, *(f"{label}: {names}" for label, names in lists.items() if names)])
    return " ".join(f"{name}: {text}".split())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(ids: Iterable[object], most: int = 50) -> str:
    """Spell out names or run ids, or the first of very many."""
    names = list(map(str, ids))
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def check_unused(observed: object, parameters: Iterable[str]) -> None:
    """Refuse observations whose table had a column for a parameter that was left out."""
    unused = observed.attrs.get(UNUSED, "") if isinstance(observed, xr.DataArray) else ""
    for name in parameters:
        if column := column_like(unused.splitlines(), name):
            raise InputError(
                f"The observations' column {column!r} was left out, but the model has a parameter "
                "of that name. List the coordinates in coords=, with this one if it gives the "
                "setting at which each value was observed."
            )
