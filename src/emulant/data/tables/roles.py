"""What the columns of a table of observations hold, judging by their names."""

import re
from collections.abc import Container, Sequence
from statistics import NormalDist
from string import digits
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from emulant.arrays import Array
from emulant.data.geometry import Kind, axis_kind
from emulant.data.tables.columns import bare_name, find_column
from emulant.errors import InputError


def _words(choices: str) -> re.Pattern[str]:
    return re.compile(f"(?<![a-z])(?:{choices})(?![a-z])", re.I)


QUANTITY_COLUMNS = ("quantity", "variable", "output", "observable")
UNIT_COLUMNS = ("unit", "units")
REMARKS = re.compile(r"(note|comment|remark)s?", re.I)
_ERROR = _words(
    r"s\.?d|sem?|std?[. _]*(?:dev|err)?|standard[ _]\w+|(?:\d-?)?sigma|σ|err(?:or)?"
    r"|unc(?:ert(?:ainty)?)?|±|\+/-"
)
_ENDS = _words("lower|low|lo|lcl"), _words("upper|high|hi|ucl")
_FILLER = _words("central|estimate|mean|value|confidence|limit|ci|measurement|abs(?:olute)?")
_FLAG = _words("flag_w|flag|qc|quality")
_BAND = re.compile(r"(EQU?|[\d.]+[NS]) ?[-–] ?(EQU?|[\d.]+[NS])", re.I)
_SIGNS = {"N": 1, "S": -1}
_LAYER = re.compile(r"(\d+)-(\d+) ?m\b")


def kind_of(table: pd.DataFrame, column: str) -> Kind | None:
    """Return the kind of axis that a column is, if any."""
    return axis_kind(xr.DataArray(table[column].to_numpy()[:1], name=bare_name(column)))


def is_axis(table: pd.DataFrame, column: str) -> bool:
    """Whether a column's name or dates say that it is a coordinate."""
    return bare_name(column).casefold() in ("x", "y", "month", "day") or bool(
        kind_of(table, column)
    )


def is_auxiliary(column: str, columns: Sequence[str]) -> bool:
    """Whether a column holds errors, limits, bounds or quality flags."""
    suffixed = column.endswith(("se", "sd")) and column[:-2] in columns
    if suffixed or any(pattern.search(bare_name(column)) for pattern in (_ERROR, _FLAG)):
        return True
    # A limit has a twin, which tells "upper" and "lower" from "upper air".
    ends = [
        {c: _stem(c, end).strip(digits) for c in columns if end.search(bare_name(c))}
        for end in _ENDS
    ]
    return any(column in own and own[column] in other.values() for own, other in (ends, ends[::-1]))


def error_columns(
    columns: Sequence[str], value: str, sd: object, limits: Sequence[str] | None
) -> list[str]:
    """Return the column of a value's errors, or its two columns of limits, or none."""
    if limits is not None and (len(limits) != 2 or sd is not None):
        raise InputError(f"limits={limits!r} cannot be used. Name two columns, and give no sd=.")
    if sd is not None or limits is not None:
        named = [sd] if isinstance(sd, str) else limits or ()
        return [find_column(columns, name) for name in named]
    suffixed = [column for column in columns if column in (value + "se", value + "sd")]
    if error := suffixed[0] if suffixed else _companion(columns, value, _ERROR):
        return [error]
    lower, upper = (_companion(columns, value, end) for end in _ENDS)
    return [lower, upper] if lower and upper else _unclaimed_errors(columns, value)


def _unclaimed_errors(columns: Sequence[str], value: str) -> list[str]:
    """Take conc_sd for conc_mg_l, and refuse to overlook errors that no other column claims."""
    others = [_stem(c, _ERROR) for c in columns if c != value and not is_auxiliary(c, columns)]
    for column in columns:
        stem = _stem(column, _ERROR)
        if column == value or not _ERROR.search(bare_name(column)) or stem in " ".join(others):
            continue
        if _stem(value, _ERROR).startswith(stem):
            return [column]
        raise InputError(
            f"The column {column!r} may hold errors of {value!r}. If they are absolute standard "
            "errors, name it with sd=. Otherwise convert it, or give sd= a number."
        )
    return []


def bound_columns(columns: Sequence[str], axis: str) -> list[str]:
    """Return the columns such as `timebound_lower` that hold an axis's two bounds, or none."""
    pattern = re.escape(bare_name(axis)) + "[ _]?(bounds?)?[ _]"
    ends = [re.compile(pattern + end, re.I) for end in ("lower", "upper")]
    found = [column for end in ends for column in columns if end.fullmatch(column)]
    return found if len(found) == 2 else []


def check_flags(table: pd.DataFrame, value: str, chosen: Container[str]) -> None:
    """Refuse values with mixed quality flags, unless the flags to keep have been `chosen`."""
    flag = _companion(list(table.columns), value, _FLAG)
    if flag and flag not in chosen:
        flags = table[flag][table[value].notna()].unique().tolist()
        if len(flags) > 1:
            raise InputError(
                f"{value!r} has the quality flags {flags}. List those to keep, as in "
                f"where={{{flag!r}: {flags[:1]}}}."
            )


def standard_errors(values: Sequence[Any], names: Sequence[str], level: float | None) -> Any:
    """Return standard errors from the `values` of a column of errors, or of two of limits."""
    half = values[0] if len(values) == 1 else abs(values[1] - values[0]) / 2
    stated = re.findall(r"([\d.,]+) ?%", " ".join(names))
    percents = [float(text.replace(",", ".")) / 100 for text in stated]
    if level is None and percents:
        level = np.ptp(percents) or percents[0]
    if level is None and len(names) == 1:
        sigmas = re.search(r"(\d)[- _]?(?:sigma|σ)", names[0], re.I)
        return half / (float(sigmas[1]) if sigmas else 1.0)
    if level is None or not 0 < level < 1:
        raise InputError(
            f"The probability between the limits {list(names)} is {level or 'not stated'}. "
            "Give it as a fraction, such as level=0.95."
        )
    return half / NormalDist().inv_cdf((1 + level) / 2)


def interval(column: str) -> tuple[float, float] | None:
    """Return the band of latitude or the layer that a name such as 24S-EQU or 0-700m means."""
    if band := _BAND.fullmatch(bare_name(column).upper()):
        ends = [0.0 if e[0] == "E" else float(e[:-1]) * _SIGNS[e[-1]] for e in band.groups()]
        return min(ends), max(ends)
    layer = _LAYER.search(column)
    return (float(layer[1]), float(layer[2])) if layer else None


def disjoint_intervals(columns: Sequence[str]) -> list[str]:
    """Return the columns that name a band or layer with no other inside it."""
    spans = {column: span for column in columns if (span := interval(column))}
    inside = {c: [a <= x and y <= b for x, y in spans.values()] for c, (a, b) in spans.items()}
    return [column for column in spans if sum(inside[column]) == 1]


def monthly(years: Array, months: Array) -> Array:
    """Return the first day of each month."""
    counts = (years.astype(int) - 1970) * 12 + months.astype(int) - 1
    return np.asarray(counts, "M8[M]").astype("M8[s]")


def _stem(name: str, role: re.Pattern[str]) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", _FILLER.sub("", role.sub("", bare_name(name)))).casefold()


def _companion(columns: Sequence[str], value: str, role: re.Pattern[str]) -> str | None:
    """Find the column whose name is the value's and a role's, or the role's alone."""
    fitting = [column for column in columns if column != value and role.search(bare_name(column))]
    stems = {c: re.sub(r"^\d{2,3}$", "", _stem(c, role)) for c in fitting}  # As in upper_95.
    for sought in (_stem(value, role), ""):
        found = [column for column, text in stems.items() if text == sought]
        if len(found) > 1:
            raise InputError(f"Any of {found} could go with {value!r}. Choose with sd= or limits=.")
        if found:
            return found[0]
    return None
