"""Which columns place a table's rows, as their names say or their values show."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd
import xarray as xr

from emulant.data.geometry import Kind, axis_kind
from emulant.data.tables import dates
from emulant.data.tables import vocabulary as words
from emulant.data.tables.columns import bare_name, column_like
from emulant.data.tables.frames import variable
from emulant.data.tables.uncertainties import pairs, stem

_EDGE = re.compile(r"bounds?|(?<![a-z])(?:bin|edge)(?![a-z])", re.I)
_BAND = re.compile(r"(EQU?|[\d.]+[NS]) ?[-– ] ?(EQU?|[\d.]+[NS])", re.I)
_SIGNS = {"N": 1, "S": -1}
_LAYER = re.compile(r"(\d+)[-– ](\d+) ?m\b", re.I)
_EVEN = 0.01  # Steps that are printed with a few digits differ by this share.


def kind_of(frame: pd.DataFrame, column: str) -> Kind | None:
    """Return the kind of axis that a column is, if any."""
    return axis_kind(xr.DataArray(frame[column].to_numpy()[:1], name=bare_name(column)))


def is_axis(frame: pd.DataFrame, column: str) -> bool:
    """Whether a column's name or dates say that it is a coordinate."""
    name = bare_name(column).casefold()
    if name == "y":  # As often a value as a place.
        return column_like(frame, "x") is not None or has_levels(frame[column])
    return name == "x" or dates.is_part(frame, column) or bool(kind_of(frame, column))


def has_levels(column: pd.Series) -> bool:
    """Whether a column takes each of its values twice or more on average, as a setting does."""
    return 2 * column.nunique() <= len(column)


def regularity(column: pd.Series) -> int:
    """Return 2 for evenly spaced numbers, 1 for others that are in strict order, and else 0."""
    steps = np.diff(np.sort(column.to_numpy(float)))
    if not steps.size or not (steps > 0).all():
        return 0
    if np.ptp(steps) <= _EVEN * steps.mean():
        return 2
    return int(column.is_monotonic_increasing or column.is_monotonic_decreasing)


def bound_columns(frame: pd.DataFrame, axis: str) -> tuple[str, ...]:
    """Return the columns such as `E LOW` and `E HIGH` that hold the edges of an axis's cells."""
    pair = _bounds(tuple(frame.columns.to_numpy())).get(stem(axis, _EDGE), ())
    return () if axis in pair else pair


@lru_cache(2)
def _bounds(columns: tuple[str, ...]) -> dict[str, tuple[str, str]]:
    return {_unbounded(pair[0]): pair for pair in pairs(columns, words.BOUNDS)}


def _unbounded(column: str) -> str:
    """Return the stem of the axis that a column is the lower bound of."""
    return stem(_axis_name(column), _EDGE)


def _axis_name(column: str) -> str:
    return " ".join(words.BOUNDS[0].sub("", column).strip("_ .-").split())


def tiles(frame: pd.DataFrame, pair: Sequence[str]) -> bool:
    """Whether most intervals begin where another ends, as cells do and confidence limits do not."""
    cells = frame[list(pair)].drop_duplicates()
    lower, upper = cells[pair[0]], cells[pair[1]]
    if lower.dtype.kind not in "iufM" or (lower.dtype.kind == "M") != (upper.dtype.kind == "M"):
        return False
    if upper.dtype.kind not in "iufM" or not (lower < upper).all():
        return False
    cells = cells.sort_values(list(pair))
    meets = cells[pair[0]].to_numpy()[1:] == cells[pair[1]].to_numpy()[:-1]
    return bool(2 * meets.sum() > meets.size)


def with_centres(frame: pd.DataFrame) -> pd.DataFrame:
    """Add a column for the middles of cells that have only edges, such as a start and an end."""
    centred = {"", *(stem(column, _EDGE) for column in frame.columns)}
    for axis, pair in _bounds(tuple(frame.columns)).items():
        if axis not in centred and tiles(frame, pair):
            name, lower, upper = _axis_name(pair[0]), frame[pair[0]], frame[pair[1]]
            units = frame.attrs.get("units", {})
            frame = frame.assign(**{name: lower + (upper - lower) / 2})
            frame.attrs["units"] = units | {name: units.get(pair[0], "")}
    return frame


def coordinates(frame: pd.DataFrame, axes: Mapping[str, str]) -> dict[str, xr.Variable]:
    """Return columns and their bounds as coordinates along `obs`, with a date's parts joined."""
    coords = {name: variable(frame, column, "obs") for name, column in axes.items()}
    for name, column in axes.items():
        for end, bound in zip(("lower", "upper"), bound_columns(frame, column), strict=False):
            coords[f"{name}_{end}"] = variable(frame, bound, "obs")
    parts = {part: name for name, c in axes.items() if (part := dates.part_of(frame, c))}
    if "year" in parts and coords[parts["year"]].dtype.kind in "iuf":
        coords[parts["year"]].attrs["units"] = "year"
    return dates.joined(coords, parts)


def interval(column: str) -> tuple[float, float] | None:
    """Return the band of latitude or the layer that a name such as 24S-EQU or 0-700m means."""
    if band := _BAND.fullmatch(bare_name(column).upper()):
        ends = [0.0 if e[0] == "E" else float(e[:-1]) * _SIGNS[e[-1]] for e in band.groups()]
        return min(ends), max(ends)
    layer = _LAYER.search(column)
    return (float(layer[1]), float(layer[2])) if layer else None


def is_layer(column: str) -> bool:
    return bool(_LAYER.search(column))


def disjoint_intervals(columns: Sequence[str]) -> list[str]:
    """Return the columns that name a band or layer with no other inside it."""
    spans = {column: span for column in columns if (span := interval(column))}
    inside = {c: [a <= x and y <= b for x, y in spans.values()] for c, (a, b) in spans.items()}
    return [column for column in spans if sum(inside[column]) == 1]
