"""Any result as a file, and a report of several."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import emulant as em
from emulant.data import storage
from emulant.data.overwriting import kind_of
from emulant.errors import InputError
from emulant.files import FilePath, existing
from emulant.study.folder import refuse_overwriting

TABLES = (".csv", ".xlsx")


def check_output(path: Path | None, kind: str, *inputs: Path | None) -> None:
    """Refuse a file that cannot take this kind of result, before any time goes into it."""
    if path is None:
        return
    suffix, tabular = path.suffix.lower(), kind in ("design", "prediction")
    if suffix in TABLES and not tabular:
        raise InputError(f"This {kind} does not fit in one table. End the file's name in .nc.")
    if suffix in (".txt", ".tsv", ".dat", ".xls", ".html", ".toml") or path.is_dir():
        endings = ".csv, .xlsx or .nc" if tabular else ".nc"
        raise InputError(f"{path} cannot hold this {kind}. End the file's name in {endings}.")
    refuse_overwriting(path, filter(None, inputs))


def save(result: Any, path: Path, kind: str) -> None:
    """Write a result as netCDF. A design or a prediction may be a table instead."""
    if isinstance(result, em.Emulator):
        result.save(path)
    elif path.suffix.lower() not in TABLES:
        storage.write(result, path, kind)
    elif len({field.dims for field in result.values()}) > 1:
        raise InputError("Outputs with different axes fit no table. End the file's name in .nc.")
    else:
        em.write_table((result[list(result)] if len(result) else result).to_dataframe(), path)


def load(path: FilePath) -> Any:
    """Read a result of any kind, or one that xarray's `to_netcdf` wrote."""
    return em.load(path) if kind_of(existing(path)) == "emulator" else storage.read(path, None)


def headed(results: Mapping[str, Any]) -> dict[str, Any]:
    """Return a study's results under their headings, with other emulators' posteriors together."""
    sections: dict[str, Any] = {}
    for name, result in results.items():
        kind, _, label = name.partition("_")
        if kind == "posterior" and label:
            first = {"the study's": results["posterior"]}
            sections.setdefault("Comparison of emulators", first)[label] = result
        elif kind == "comparison":
            sections[f"Comparison of {label}"] = result
        elif kind != "zonal":
            title = f"Projection: {label.replace('_', ' ')}" if label else ""
            sections[title or em.describe(result).title] = result
    return sections
