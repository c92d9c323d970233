"""The two demonstrations: a study file that ships with the package, and made-up observations."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path

import numpy as np
import xarray as xr

import emulant as em
from emulant.errors import InputError, unknown
from emulant.files import FilePath, replacing
from emulant.study.file import Study, read_study
from emulant.study.inputs import summarised, zonal_runs

DEMOS = resources.files("emulant.study") / "demos"
ERRORS = {"surface": 0.03, "ocean": 1e-4, "upper_air": 0.08, "cfc11": 0.05}  # in the outputs' units
BOTTLES = 3706


def write_demo(name: str, folder: FilePath) -> Path:
    """Write a demonstration's study file and observations to `folder`, and return the former."""
    if name not in ("drignei", "haran"):
        raise unknown("demonstration", name, ("drignei", "haran"))
    root, source = Path(folder).expanduser(), DEMOS / f"{name}.toml"
    study = read_study(str(source))
    texts = {root / "study.toml": source.read_text("utf-8")}
    for stream, observed in observations(study, study.truth, np.random.default_rng(1)).items():
        texts[root / study.streams[stream].file.name] = _table(observed, ERRORS[stream])
    for path, text in texts.items():
        if path.exists() and path.read_bytes() != text.encode():
            raise InputError(
                f"{path} differs from the demonstration's, which would replace it. Choose another "
                f"--output, or keep your changes with: emulant run {root / 'study.toml'}"
            )
    for path, text in texts.items():
        with replacing(path) as scratch:
            scratch.write_bytes(text.encode())
    return root / "study.toml"


def observations(
    study: Study, truth: Mapping[str, float], rng: np.random.Generator
) -> dict[str, xr.DataArray]:
    """Run a demonstration's model once at `truth`, and observe each stream with its errors."""
    assert study.zonal
    run = summarised(zonal_runs(study.zonal, truth, rng), study.summaries)
    observed = {}
    for name in study.streams:
        field = _bottles(run, rng) if name == "cfc11" else run[name]
        field = field.isel(run=0, drop=True)
        observed[name] = field.copy(data=field + rng.normal(0, ERRORS[name], field.shape))
    return observed


def _bottles(run: xr.Dataset, rng: np.random.Generator) -> xr.DataArray:
    """Sample CFC-11 off the model's grid, and add a smooth bias that the model lacks."""
    lat = rng.uniform(-70, 70, BOTTLES).round(2)
    depth = (30 + 970 * rng.random(BOTTLES) ** 2).round()
    field = em.Stations(lat=list(lat), depth=list(depth))(run, "cfc11")
    waves = rng.normal(size=(50, 2)) @ [lat / 25, depth / 200] + rng.uniform(0, 2 * np.pi, (50, 1))
    return field.copy(data=field + 0.1 * np.sqrt(2 / 50) * np.cos(waves).sum(axis=0))


def _table(observed: xr.DataArray, sd: float) -> str:
    """Return observations as CSV, with a row for each and the units in the header."""
    flat = observed if observed.ndim else observed.expand_dims("station")
    frame = flat.to_dataframe().reset_index().drop(columns="station", errors="ignore")
    frame = frame.drop(columns=["air_lat_lower", "air_lat_upper"], errors="ignore")
    units = {name: flat[name].attrs.get("units") for name in flat.coords}
    units[observed.name] = observed.attrs["units"]
    titles = {k: f"{str(k).removeprefix('air_')} ({unit})" for k, unit in units.items() if unit}
    table = frame.rename(columns=titles).assign(sd=sd)
    return table.to_csv(index=False, float_format="%.6g", lineterminator="\n")
