"""Any result as a file, and a report of several."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

import emulant as em
from emulant.data import netcdf, overwriting, storage
from emulant.errors import InputError
from emulant.files import FilePath, replacing

TABLES = (".csv", ".xlsx")


def check_output(path: Path | None, kind: str, *inputs: Path | None) -> None:
    """Refuse a file that cannot take this kind of result, before any time goes into it."""
    if path is not None:
        check_suffix(path, kind)
        overwriting.check_output(path, kind, filter(None, inputs))


def check_suffix(path: Path, kind: str) -> None:
    suffix, tabular = path.suffix.lower(), kind in ("design", "prediction")
    if suffix in TABLES and not tabular:
        raise InputError(f"This {kind} does not fit in one table. End the file's name in .nc.")
    if suffix in (".txt", ".tsv", ".dat", ".xls", ".html", ".toml") or path.is_dir():
        endings = ".csv, .xlsx or .nc" if tabular else ".nc"
        raise InputError(f"{path} cannot hold this {kind}. End the file's name in {endings}.")


def extend_in_place(design: xr.Dataset, path: Path) -> None:
    """Replace a design by a longer one, unless its file holds more, such as outputs or remarks."""
    if netcdf.is_netcdf(path):
        root, *others = netcdf.read_groups(path).values()
        remarks = [key for key in root.attrs if not re.match("emulant_|coordinates$", key)]
        is_whole = not (others or remarks) and len(root.variables) <= len(design.variables)
    else:
        table = em.read_table(path)
        is_whole = table.shape[1] <= len(design.variables) and _lines(path) == len(table) + 1
    if not is_whole:
        raise InputError(
            f"{path} holds more than a design, which would be lost. Choose another --output."
        )
    with replacing(path) as scratch:
        save(design, scratch, "design")


def _lines(path: Path) -> int:
    """Count the rows that are not empty, in a text file or in all the sheets of a workbook."""
    if path.suffix.lower() != ".xlsx":
        return sum(bool(line.strip(b",; \t\0")) for line in path.read_bytes().splitlines())
    sheets = pd.read_excel(path, sheet_name=None, header=None).values()
    return sum(len(sheet.dropna(how="all")) for sheet in sheets)


def save(result: Any, path: Path, kind: str) -> None:
    """Write a result as netCDF. A design or a prediction may be a table instead."""
    if isinstance(result, em.Emulator):
        result.save(path)
    elif path.suffix.lower() not in TABLES:
        storage.write(result, path, kind)
    else:
        em.write_table(_as_table(result), path)
        if kind == "prediction":  # A design is never replaced, since runs may rest on it.
            overwriting.note_table(path, kind)


def _as_table(result: xr.Dataset) -> pd.DataFrame:
    """Return a row for each run and cell. Each regime's probability gets a column."""
    for name in [str(name) for name in result if str(name).endswith("_regime_probability")]:
        regimes = name.removesuffix("_probability")
        columns = (
            result[name]
            .to_dataset(regimes)
            .rename_vars({label: f"{name}_{label}" for label in result[regimes].values.tolist()})
        )
        result = result.drop_dims(regimes).merge(columns)
    if len({field.dims for field in result.values()} - {("run",)}) > 1:
        raise InputError("Outputs with different axes fit no table. End the file's name in .nc.")
    return (result[list(result)] if len(result) else result).to_dataframe()


def load(path: FilePath) -> Any:
    """Read a result of any kind, or one that xarray's `to_netcdf` wrote."""
    is_emulator = netcdf.mark(path, overwriting.KIND) == "emulator"
    return em.load(path) if is_emulator else storage.read(path, None)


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
        elif label.startswith("wave_") and kind != "projection":
            sections[f"{kind.capitalize()} of {label.replace('_', ' ')}"] = result
        elif kind not in ("zonal", "ensemble"):
            title = f"Projection: {label.replace('_', ' ')}" if label else ""
            sections[title or em.describe(result).title] = result
    return sections
