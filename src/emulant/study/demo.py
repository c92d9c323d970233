"""The two demonstrations: a study file that ships with the package, and made-up observations."""

from collections.abc import Mapping
from importlib import resources
from pathlib import Path

import numpy as np
import xarray as xr

import emulant as em
from emulant.arrays import Array
from emulant.covariance.kronecker import Kronecker
from emulant.errors import InputError, unknown
from emulant.files import FilePath, replacing
from emulant.study.file import Study, read_study
from emulant.study.inputs import summarised, zonal_runs

DEMOS = resources.files("emulant.study") / "demos"
# In the outputs' units. The ocean's is about as large as the zonal model's internal variability.
ERRORS = {"surface": 0.03, "ocean": 4e-4, "upper_air": 0.08, "cfc11": 0.05}
BOTTLES = 3706  # As many as Haran had.
BIAS, BIAS_RANGES, WAVES = 0.06, (25, 200), 50  # In pmol/kg; in degrees and metres.


def write_demo(name: str, folder: FilePath) -> Path:
    """Write a demonstration's study file and observations to `folder`, and return the former."""
    if name not in ("drignei", "haran"):
        raise unknown("demonstration", name, ("drignei", "haran"))
    root, source = Path(folder).expanduser(), DEMOS / f"{name}.toml"
    study = read_study(str(source))
    observed = observations(study, study.truth, np.random.default_rng(1))
    texts = {"study.toml": source.read_text("utf-8"), **tables(observed)}
    for file, text in texts.items():
        if (root / file).exists() and (root / file).read_bytes() != text.encode():
            raise InputError(
                f"{root / file} differs from the demonstration's, which would replace it. Choose "
                f"another --output, or keep your changes with: emulant run {root / 'study.toml'}"
            )
    for file, text in texts.items():
        with replacing(root / file) as scratch:
            scratch.write_bytes(text.encode())
    return root / "study.toml"


def observations(
    study: Study, truth: Mapping[str, float], rng: np.random.Generator
) -> dict[str, xr.DataArray]:
    """Run a demonstration's model once at `truth`, and observe each stream with its errors."""
    assert study.zonal
    run, observed = summarised(zonal_runs(study.zonal, truth, rng), study.summaries), {}
    for name, stream in study.streams.items():
        field = (_bottles(run, rng) if name == "cfc11" else run[name]).isel(run=0, drop=True)
        errors = rng.normal(0, ERRORS[name], field.shape)
        for term in stream.errors:
            errors += term["scale"] * _correlated(field, term["ranges"], rng)
        observed[name] = field.copy(data=field + errors)
    return observed


def tables(observed: Mapping[str, xr.DataArray]) -> dict[str, str]:
    """Return each stream's file as text, by its name."""
    return {f"{name}.csv": _table(field, ERRORS[name]) for name, field in observed.items()}


def _correlated(
    field: xr.DataArray, ranges: Mapping[str, float], rng: np.random.Generator
) -> Array:
    """Draw standard normal errors on a field's grid, with the correlation R_s ⊗ R_t."""
    positions = tuple(field[dim].to_numpy().astype(float) for dim in field.dims)
    lengths = tuple(ranges[str(dim).removeprefix("air_")] for dim in field.dims)
    return Kronecker(positions, lengths, np.ones(field.size)).draw(1, rng).reshape(field.shape)


def _bottles(run: xr.Dataset, rng: np.random.Generator) -> xr.DataArray:
    """Sample CFC-11 off the model's grid, and add a smooth bias: a sum of random waves."""
    lat = rng.uniform(-70, 70, BOTTLES).round(2)
    depth = (30 + 970 * rng.random(BOTTLES) ** 2).round()
    field = em.Stations(lat=list(lat), depth=list(depth))(run, "cfc11")
    phases = rng.normal(size=(WAVES, 2)) / BIAS_RANGES @ [lat, depth]
    phases += rng.uniform(0, 2 * np.pi, (WAVES, 1))
    return field.copy(data=field + BIAS * np.sqrt(2 / WAVES) * np.cos(phases).sum(axis=0))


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
