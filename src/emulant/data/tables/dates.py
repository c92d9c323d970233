"""One time from columns that hold its parts: a year and a month, say, or a date and a clock."""

import re

import numpy as np
import pandas as pd
import xarray as xr

from emulant.arrays import Array
from emulant.data.tables.columns import bare_name
from emulant.data.tables.vocabulary import DATE_PARTS, MONTHS, plain
from emulant.errors import InputError

_CLOCK = re.compile(r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?")
_SECONDS = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}
_RANGES = {"year": (1, 9999), "quarter": (1, 4), "month": (1, 12), "day": (1, 367)}


def part_of(frame: pd.DataFrame, column: str) -> str | None:
    """Return the part of a time that a column holds: a key of `DATE_PARTS`, "date" or "clock"."""
    values = frame[column]
    if values.dtype.kind == "M":
        return "date"
    if values.dtype.kind == "O" and _CLOCK.fullmatch(str(next(iter(values.dropna()), ""))):
        return "clock"
    name = plain(bare_name(column))
    if column in ("MM", "DD") and any(plain(c) in DATE_PARTS["year"] for c in frame.columns):
        name = "month" if column == "MM" else "day"
    return next((part for part, names in DATE_PARTS.items() if name in names), None)


def is_part(frame: pd.DataFrame, column: str) -> bool:
    """Whether a column is a month or a day, or else refines a day that another column gives."""
    part = part_of(frame, column)
    if part in ("hour", "minute", "second", "clock"):
        return any(part_of(frame, other) in ("day", "date") for other in frame.columns)
    return part in ("quarter", "month", "day")


def joined(coords: dict[str, xr.Variable], parts: dict[str, str]) -> dict[str, xr.Variable]:
    """Replace the coordinates that are `parts` of a time by that time, as far as they go."""
    read = {part: numbers_of(part, coords[name].to_numpy()) for part, name in parts.items()}
    values = {part: numbers for part, numbers in read.items() if numbers is not None}
    if "year" in values and "month" in parts and "month" not in values and "date" not in values:
        raise InputError(
            f"The column {parts['month']!r} holds other things than months. Choose rows with "
            f"where={{{parts['month']!r}: {list(range(1, 13))}}}, or leave it out of coords=."
        )
    if "date" in values:
        time, used = values["date"], ["date"]
    elif "year" not in values:
        return coords
    elif "month" in values:
        time, used = monthly(values["year"], values["month"]), ["year", "month"]
    elif "quarter" in values:  # Dates alone would stand for months, so it needs its bounds.
        start, end = (monthly(values["year"], 3 * values["quarter"] + k) for k in (-2, 1))
        times = {"time": start + (end - start) / 2, "time_lower": start, "time_upper": end}
        rest = {k: v for k, v in coords.items() if k not in (parts["year"], parts["quarter"])}
        return rest | {name: xr.Variable("obs", each) for name, each in times.items()}
    else:  # With no month, a day is the day of the year.
        time, used = monthly(values["year"], np.array(1)), ["year"]
    finer = [] if "date" in used else ["day"]
    if "date" not in used or (time == time.astype("M8[D]")).all():
        finer += ["clock"] if "clock" in values else ["hour", "minute", "second"]
    for part in finer:
        if part not in values:
            break
        seconds = (values[part] - (part == "day")) * _SECONDS.get(part, 1)
        time, used = time + np.round(1000 * seconds).astype("m8[ms]"), [*used, part]
    if len(used) == 1:
        return coords
    spent = {parts[part] for part in used}
    return {k: v for k, v in coords.items() if k not in spent} | {"time": xr.Variable("obs", time)}


def numbers_of(part: str, values: Array) -> Array | None:
    """Return a part as numbers, with a clock in seconds, or None if its values are no such part."""
    if part == "date":
        return values
    if part == "clock":
        fields = pd.Series(values, dtype=str).str.extract(f"^{_CLOCK.pattern}$").astype(float)
        return None if fields[0].hasnans else np.asarray(fields.fillna(0) @ [3_600, 60, 1])
    if part == "month" and values.dtype.kind == "U":
        values = (
            pd.Index(MONTHS).get_indexer(pd.Index([text[:3].casefold() for text in values])) + 1
        )
    if values.dtype.kind not in "iuf":
        return None
    lowest, highest = _RANGES.get(part, (0, 60))
    whole = part not in ("year", "quarter", "month") or not (values % 1).any()
    return values if whole and ((lowest <= values) & (values <= highest)).all() else None


def monthly(years: Array, months: Array) -> Array:
    """Return the first day of each month."""
    counts = (years.astype(int) - 1970) * 12 + months.astype(int) - 1
    return np.asarray(counts, "M8[M]").astype("M8[s]")
