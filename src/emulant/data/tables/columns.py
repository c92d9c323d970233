"""From a name to its column, whatever its letter case, padding and units."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache

from emulant.errors import InputError, unknown

_UNITS = re.compile(r"(.+?)\s+\((?![\d.]+ ?(?:%|-? ?(?:sigma|σ)))([^()]+)\)|(.+?)\s*\[(\D[^][]*)\]")
_MOST_PASTED = 200  # A longer list of names helps nobody.
CACHED_NAMES = 2**16  # Each name of a wide table is looked at many times.


class NoSuchColumn(InputError):
    """No column or variable has the name that was asked for."""


@lru_cache(CACHED_NAMES)
def split_units(name: str) -> tuple[str, str]:
    """Split "Anomaly (deg C)" into a name and its units, which may be empty."""
    match = _UNITS.fullmatch(name.replace("（", " (").replace("）", ")"))
    return (match[1] or match[3], match[2] or match[4]) if match else (name, "")


def bare_name(name: str) -> str:
    """Return a column's name without its units."""
    return split_units(name)[0]


def column_like(columns: Iterable[object], name: object) -> str | None:
    """Return the one column that `name` means, whatever its letter case, padding and units."""
    names = list(map(str, columns))
    if name in names:
        return str(name)
    for spell in (str, str.casefold, bare_name, lambda text: bare_name(text).casefold()):
        found = [column for column in names if spell(column.strip()) == spell(str(name).strip())]
        if len(found) == 1:
            return found[0]
    return None


def find_column(columns: Iterable[object], name: object, kind: str = "column") -> str:
    """Return `column_like`, or refuse with the nearest name."""
    names = list(columns)
    if (found := column_like(names, name)) is None:
        raise NoSuchColumn(str(unknown(kind, name, names)))
    return found


def to_paste(names: Iterable[object]) -> str:
    """Spell names as a list that is valid in Python and in a study file."""
    return json.dumps(list(map(str, names))[:_MOST_PASTED], ensure_ascii=False)
