"""Which column tells runs apart, in one table or in a pair of them."""

import re
from collections.abc import Iterable
from itertools import product

import numpy as np
import pandas as pd

from emulant.data.geometry import labels
from emulant.data.tables.axes import kind_of
from emulant.data.tables.columns import column_like
from emulant.data.tables.vocabulary import IDENTIFIER, LOG, REMARKS, RUN_NAMES, names_runs, plain
from emulant.errors import InputError

_FEWEST_COUNTED = 5  # Fewer whole numbers in a row may well be the levels of a parameter.
_SUMMARY = re.compile(r"(grand )?totals?:?|sum|average", re.I)
_NUMBERED_RUN = re.compile(rf"(?:{'|'.join(RUN_NAMES)})_?\d+")


def run_name(names: Iterable[object], *first: str) -> str | None:
    """Return the name that stands for runs, if any: one of `first`, or else a usual one."""
    spelt = {plain(name): str(name) for name in names}
    return next((spelt[key] for key in (*map(plain, first), *RUN_NAMES) if key in spelt), None)


def id_column(frame: pd.DataFrame, run: str | None = None) -> str | None:
    """Return the stated column of ids, a usual one, a first one named like ids, or an index."""
    first = first_of_several(frame)
    named = [first] if first and IDENTIFIER.fullmatch(first) and _could_be_ids(frame[first]) else []
    return run_name(frame, run or "run") or run_name(frame, *named, "index")


def first_of_several(frame: pd.DataFrame) -> str | None:
    """Return the first column but for a saved index, unless it is the only one."""
    columns = [column for column in frame.columns if column != "index"]
    return columns[0] if len(columns) > 1 else None


def is_count(column: pd.Series) -> bool:
    """Whether a column holds each whole number from 0 or 1 onwards once, in any order."""
    if column.dtype.kind not in "iuf" or len(column) < _FEWEST_COUNTED:
        return False
    values = np.sort(column.to_numpy())
    return bool(values[0] in (0, 1) and (np.diff(values) == 1).all())


def _is_discrete(column: pd.Series) -> bool:
    whole = column.dtype.kind not in "f" or bool((column % 1 == 0).all())
    return whole and not column.hasnans


def _could_be_ids(column: pd.Series) -> bool:
    return _is_discrete(column) and column.is_unique


def check_last_row(frame: pd.DataFrame) -> None:
    """Refuse a table of runs that ends with a spreadsheet's row of totals."""
    last = frame.iloc[-1, 0] if frame.size else None
    if isinstance(last, str) and _SUMMARY.fullmatch(last) and frame.iloc[:, 0].is_unique:
        raise InputError(
            f"The last row is called {last!r}, so it is no run. Delete it, or give the lines of "
            "the runs with lines=[first, last]."
        )


def check_orientation(outputs: pd.DataFrame) -> None:
    """Refuse a table of outputs with no ids whose columns are named like runs, or rows by time."""
    first = first_of_several(outputs)
    if first is None or id_column(outputs) not in (None, "index"):
        return
    numbered = [c for c in outputs.columns if _NUMBERED_RUN.fullmatch(plain(c))]
    timed = kind_of(outputs, first) == "time" and len(outputs) > 2
    timed = timed and outputs[first].is_monotonic_increasing and outputs[first].is_unique
    if timed or len(numbered) >= max(2, outputs.shape[1] - 1):
        raise InputError(
            f"The columns of the outputs, from {first!r} to {outputs.columns[-1]!r}, look like "
            "runs. If they are, give transpose=True. If each row is a run, add a column `run`."
        )


def paired(
    outputs: pd.DataFrame, design: pd.DataFrame, run: str | None, design_run: str | None
) -> tuple[pd.DataFrame, pd.DataFrame, str | None, str | None]:
    """Return two tables and their columns of ids. Only with none do rows pair by position.

    In order of preference, the ids are stated, usual on both sides, shared by name, or the first
    column of one table and a match for the other's.
    """
    ours, theirs = id_column(outputs, run), id_column(design, design_run)
    if theirs and theirs != "index" and not run:
        ours = column_like(outputs.columns, theirs) or ours
    unique = theirs is not None and design[theirs].is_unique
    if ours and unique and (run or design_run or "index" not in (ours, theirs)):
        return outputs, design, ours, theirs
    content = [c for c in design.columns if c != "index" and not REMARKS.fullmatch(c)]
    shared = {c: own for c in content if (own := column_like(outputs.columns, c))}
    shared = {
        c: own for c, own in shared.items() if not LOG.fullmatch(c) or _could_be_ids(design[c])
    }
    for column, own in shared.items():
        if _could_be_ids(design[column]) and _is_evidently_ids(design, column, len(shared)):
            return outputs, design, own, column
    if shared and not design.duplicated(list(shared)).any():
        rows = _keys(design, shared).get_indexer(_keys(outputs, shared.values()))
        if (rows >= 0).all() or all(_is_discrete(design[column]) for column in shared):
            return (*_numbered(outputs, design, rows, shared), "run", "run")
    if theirs in (None, "index") and ours in (None, "index") and (pair := _twins(outputs, design)):
        return outputs, design, *pair
    if theirs and theirs != "index" and ours in (None, "index"):
        ours = _first_if_among(outputs, design[theirs]) or ours
    elif ours and ours != "index" and theirs in (None, "index"):
        theirs = _first_if_among(design, outputs[ours]) or theirs
    if ours is None or theirs is None:
        _check_no_twins(outputs, design)
    return outputs, design, ours, theirs


def _is_evidently_ids(design: pd.DataFrame, column: str, shared: int) -> bool:
    """Whether a shared column of distinct labels or whole numbers is ids, and no parameter."""
    values = design[column]
    named = names_runs(column) or IDENTIFIER.fullmatch(column) or LOG.fullmatch(column)
    if named or values.dtype.kind not in "iuf" or (is_count(values) and design.shape[1] > 1):
        return True
    if shared == 1 and design.shape[1] > 1:
        raise InputError(
            f"Both tables have the column {column!r}, which could be run ids or a parameter. Give "
            f"run={column!r} if it is ids. Otherwise add a column `run` to both."
        )
    return False


def _keys(frame: pd.DataFrame, columns: Iterable[str]) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([labels(frame[column].to_numpy()) for column in columns])


def _numbered(
    outputs: pd.DataFrame, design: pd.DataFrame, rows: np.ndarray, shared: dict[str, str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give ids to runs that are known by several columns, such as a model and its member."""
    if (rows < 0).any():
        raise InputError(
            f"Row {np.argmax(rows < 0) + 1} of the outputs has no row of parameters with the same "
            f"{', '.join(shared)}. Add one, or leave it out."
        )
    partial = [column for column in shared if names_runs(column)]
    outputs = outputs.drop(columns=list(shared.values())).assign(run=rows)
    return outputs, design.drop(columns=partial).assign(run=np.arange(len(design)))


def _twins(outputs: pd.DataFrame, design: pd.DataFrame) -> tuple[str, str] | None:
    """Find a column of distinct labels that both tables have, under different names."""
    ours, theirs = ([c for c in f.columns if f[c].dtype.kind == "O"] for f in (outputs, design))
    for own, column in product(ours, theirs):
        if design[column].is_unique and labels(outputs[own]).isin(labels(design[column])).all():
            return own, column
    return None


def _check_no_twins(outputs: pd.DataFrame, design: pd.DataFrame) -> None:
    """Refuse to pair by position if two columns with different names could be the runs' numbers.

    They could as well be a parameter that the simulator echoes, so they are not joined unasked.
    """
    serials = _serials(design)
    for (own, ours), (column, theirs) in product(_serials(outputs) if serials else [], serials):
        consecutive = (np.diff(theirs) == 1).all() and not (names_runs(column) or column == "index")
        if ours.isin(theirs).all() and (consecutive or not ours.equals(theirs)):
            raise InputError(
                f"The outputs' column {own!r} has the same numbers as the parameters' {column!r}. "
                f"If they are run ids, give run={own!r} and parameter_options={{'run': "
                f"{column!r}}}. Otherwise add a column `run` to both."
            )


def _serials(frame: pd.DataFrame) -> list[tuple[str, pd.Index]]:
    """Return the columns that have another whole number in each row, as in 7 or case_7."""
    columns = [
        c for c in frame.columns if len(frame) >= _FEWEST_COUNTED and _could_be_ids(frame[c])
    ]
    digits = {c: labels(frame[c]).str.extract(r"^\D*(\d{1,18})$", expand=False) for c in columns}
    return [(c, d.astype(np.int64)) for c, d in digits.items() if d.is_unique and not d.hasnans]


def _first_if_among(frame: pd.DataFrame, ids: pd.Series) -> str | None:
    """Return a table's first column if it holds the other table's ids under another name."""
    if (first := first_of_several(frame)) is None:
        return None
    found = labels(frame[first].to_numpy()).unique()
    known = labels(ids.to_numpy()).unique()
    nested = found.isin(known).all() or known.isin(found).all()
    enough = 2 * min(len(found), len(known)) > max(len(found), len(known), _FEWEST_COUNTED)
    return first if nested and enough else None
