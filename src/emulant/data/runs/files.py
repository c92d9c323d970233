"""Collecting an ensemble from one file for each run."""

import glob
import os
import re
from collections.abc import Mapping, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from emulant.arrays import Array
from emulant.data.geometry import labels
from emulant.data.layout import data_names
from emulant.data.netcdf import is_netcdf
from emulant.data.record import listed
from emulant.data.runs.lazy import Piece, assembled
from emulant.data.runs.sources import from_array, from_arrays, opened
from emulant.data.runs.tabular import from_one_run
from emulant.data.tables.vocabulary import names_runs
from emulant.errors import InputError, LimitError
from emulant.files import existing

MAX_FILES = 20_000
_SUFFIXES = (
    (".nc", ".nc4", ".zarr"),
    (".csv", ".tsv", ".xlsx"),
    (".txt", ".dat"),
    (".npy", ".npz"),
)


def run_files(source: Any, parameters: Any) -> list[Path]:
    """Return the files of a folder, pattern or list, or none if `source` is something else."""
    pathlike = (str, os.PathLike)
    if isinstance(source, list | tuple) and source and all(isinstance(s, pathlike) for s in source):
        found = [existing(path) for path in source]
    elif not isinstance(source, pathlike):
        return []
    elif (path := Path(source).expanduser()).is_dir() and not is_netcdf(path):
        found = sorted(file for file in path.iterdir() if not file.name.startswith("."))
        kinds = ([file for file in found if file.suffix.lower() in kind] for kind in _SUFFIXES)
        found = next(filter(None, kinds), [])
    elif not path.exists() and re.search(r"[*?[]", str(path)):
        matches = glob.iglob(str(path), recursive=True)  # noqa: PTH207
        found = sorted(map(Path, islice(matches, MAX_FILES + 2)))
    else:
        return []
    table = existing(parameters) if isinstance(parameters, pathlike) else None
    found = [file.absolute() for file in found if file.resolve() != table]
    if not found:
        raise InputError(
            f"{source} holds no netCDF files or tables. Give a pattern like runs/*/out.nc."
        )
    if len(found) > MAX_FILES:
        raise LimitError(f"{source} is over the limit of {MAX_FILES:,} files. Combine them first.")
    return found


def collected(
    files: Sequence[Path], table: xr.Dataset | None, options: Mapping[str, Any]
) -> tuple[xr.Dataset, list[str]]:
    """Stack the runs on the grid of the longest. Short and unreadable runs are NaN, and listed."""
    ids = _ids(files, table)
    order = np.argsort(ids, kind="stable")
    ids, runs, failures = ids[order], dict[int, xr.Dataset](), list[str]()
    for index, file in enumerate(files[k] for k in order):
        try:
            runs[index] = _one_run(file, options)
        except InputError as error:
            failures.append(str(error))
    if not runs:
        raise InputError(f"None of the {len(files)} files can be read. {failures[0]}")
    longest = max(runs.values(), key=lambda run: sum(v.size for v in run.variables.values()))
    runs = {index: _spelt_like(run, longest) for index, run in runs.items()}
    dataset, short, outputs = longest.copy(), set[int](), data_names(longest)
    for name, like in longest.variables.items():
        if like.dtype.kind in "iufb" and (name in outputs or not like.ndim):
            pieces = [p for k, run in runs.items() if (p := _piece(k, run, longest, name, ids[k]))]
            short |= runs.keys() - {p.start for p in pieces if p.values.size == like.size}
            dataset[name] = assembled(pieces, like, len(files))
    warnings = []
    if failures:
        broken = listed(np.delete(ids, list(runs)))
        warnings.append(f"The runs {broken} cannot be read, and count as failed. {failures[0]}")
    if short:
        warnings.append(
            f"The runs {listed(ids[sorted(short)])} are short. Rerun them, or drop them."
        )
    return dataset.assign_coords(run=ids), warnings


def _one_run(file: Path, options: Mapping[str, Any]) -> xr.Dataset:
    content = opened(file, options)
    if isinstance(content, np.ndarray):
        return from_array(content[None]).isel(run=0)
    if isinstance(content, dict):
        return from_arrays({k: array[None] for k, array in content.items()}, (), 1).isel(run=0)
    run: xr.Dataset = content if isinstance(content, xr.Dataset) else from_one_run(content)
    own = [name for name in (*run.dims, *run.variables) if names_runs(name)]
    if run.sizes.get("run", 1) > 1:
        raise InputError(f"{file} holds several runs. Combine such files with xarray.concat.")
    run = run.isel({name: 0 for name in own if run.sizes.get(name) == 1})
    return run.drop_vars([name for name in own if name in run.variables and not run[name].ndim])


def _spelt_like(run: xr.Dataset, model: xr.Dataset) -> xr.Dataset:
    """Rename the variables that differ from another run's in letter case alone."""
    lacking = {str(name).casefold(): name for name in model.variables if name not in run.variables}
    names = {
        old: lacking.get(str(old).casefold()) for old in run.variables.keys() - model.variables
    }
    return run.rename({old: new for old, new in names.items() if new}) if names else run


def _ids(files: Sequence[Path], table: xr.Dataset | None) -> Array:
    """Take ids from the part of the paths that differs, spelt as the table spells them."""
    tokens = [re.findall(r"\d+|[^\W\d_]+|.", str(file.with_suffix(""))) for file in files]
    head = _shared_length(tokens)
    tail = _shared_length([parts[head:][::-1] for parts in tokens])
    differing = ["".join(parts[head : len(parts) - tail]) for parts in tokens]
    parts = [part or file.stem for part, file in zip(differing, files, strict=True)]
    numbers = [re.findall(r"\d+", part) or [""] for part in parts]
    options = [
        [found[0] for found in numbers],
        differing,
        *([getattr(file, part) for file in files] for part in ("stem", "name")),
        [file.parent.name for file in files],
        [found[-1] for found in numbers],
    ]
    options = [ids for ids in options if all(ids) and labels(ids).is_unique]
    if not options:
        raise InputError(f"The names of {listed(files, 3)} give no distinct run ids. Rename them.")
    if table is not None and "run" in table.coords:
        options.sort(key=lambda ids: -labels(ids).isin(labels(table["run"])).sum())
    whole = all(text.isdecimal() and len(text) < 19 for text in options[0])
    ids = np.array(options[0]).astype(np.int64 if whole else str)
    counted = whole and np.ptp(ids) == ids.size - 1
    if table is not None and "run" not in table.coords and not counted:
        raise InputError(
            f"The parameters have no run ids, and the files ({listed(ids, 5)}) are not numbered "
            "one by one. Add a column `run` that names each row's file."
        )
    return ids


def _shared_length(tokens: Sequence[Sequence[str]]) -> int:
    return len(list(takewhile(lambda column: len(set(column)) == 1, zip(*tokens, strict=False))))


def _piece(index: int, run: xr.Dataset, longest: xr.Dataset, name: Any, label: Any) -> Piece | None:
    like = longest.variables[name]
    if name not in run.variables or set(run.variables[name].dims) != set(like.dims):
        return None
    values = run.variables[name].transpose(*like.dims)
    if values.attrs.get("units") != like.attrs.get("units"):
        raise InputError(
            f"Run {label} has {name!r} in {values.attrs.get('units')!r}, and others in "
            f"{like.attrs.get('units')!r}. Convert it."
        )
    places = tuple(_places(run, longest, dim, label) for dim in like.dims)
    whole = all(np.array_equal(p, np.arange(n)) for p, n in zip(places, like.shape, strict=True))
    return Piece(index, values, None if whole else places)


def _places(run: xr.Dataset, longest: xr.Dataset, dim: Any, label: object) -> Array:
    ours, theirs = (d.indexes.get(dim, pd.RangeIndex(d.sizes[dim])) for d in (run, longest))
    if ours.equals(theirs):
        return np.arange(ours.size)
    places = theirs.get_indexer(ours) if theirs.is_unique else np.full(ours.size, -1)
    if (places < 0).any():
        raise InputError(
            f"Run {label} has {dim} = {ours[places < 0][0]}, which the longest run has not, or has "
            "twice. Put all runs on one grid."
        )
    return np.asarray(places)
