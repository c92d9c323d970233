"""Run the zonal model at many inputs, and label its output as an ensemble."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from emulant.arrays import Array, Seed
from emulant.climate import ocean, physics
from emulant.climate.forcing import AGENTS, YEARS, atmospheric_cfc11, builtin_forcing
from emulant.errors import InputError, unknown

BOUNDS = {"S": (0.4, 10.5), "K_v": (0.1, 12.0), "F_aer": (-2.0, 0.0)}
"""The usual range of each parameter."""

DEFAULTS = {"S": 3.0, "K_v": 2.0, "F_aer": -1.3}
_PARAMETERS = {
    "S": {"long_name": "climate sensitivity", "units": "K"},
    "K_v": {"long_name": "ocean vertical diffusivity", "units": "cm2 s-1"},
    "F_aer": {"long_name": "aerosol forcing in 2005-2014", "units": "W m-2"},
}
OUTPUTS = {
    "surface_temperature": (("time", "lat"), "surface temperature change", "K"),
    "global_temperature": (("time",), "global mean surface temperature change", "K"),
    "ocean_temperature": (("time", "depth"), "ocean temperature change", "K"),
    "ocean_heat": (("time",), "heat gained by the top 2000 m of the ocean", "ZJ"),
    "air_temperature": (("time", "air_lat", "pressure"), "upper-air temperature change", "K"),
    "cfc11": (("lat", "depth"), "CFC-11 in the last year", "pmol kg-1"),
}
"""The axes, description and units of each output."""

_NORTH = {"long_name": "latitude", "standard_name": "latitude", "units": "degrees_north"}


def simulate(
    inputs: Mapping[str, Any] | pd.DataFrame | xr.Dataset,
    *,
    outputs: Sequence[str] = tuple(OUTPUTS),
    years: tuple[int, int] = (1850, 2024),
    forcing: xr.Dataset | None = None,
    variability: float = 1.0,
    rng: Seed = None,
) -> xr.Dataset:
    """Run the zonal model.

    Parameters
    ----------
    inputs
        A number, or one for each run, for the climate sensitivity `S` (K), the ocean's vertical
        diffusivity `K_v` (cm² s⁻¹) and the aerosol forcing of 2005-2014 `F_aer` (W m⁻²). Those left
        out are held at 3, 2 and -1.3. A design's run ids and bounds are kept.
    outputs
        Names among `OUTPUTS`. Temperatures and heat are changes since the forcing's first year.
    years
        The first and last year of output. The model always starts with the forcing.
    forcing
        From `read_forcing`. By default, `builtin_forcing`.
    variability
        The size of the internal variability, as a multiple of the usual. 0 gives the forced mean.
    rng
        The seed of the internal variability.

    Returns
    -------
    xarray.Dataset
        An ensemble: annual means over (run, ...), with the bounds of their cells.

    Examples
    --------
    >>> runs = simulate({"S": [2, 4]}, outputs=["global_temperature"], variability=0)
    >>> low, high = runs["global_temperature"].sel(time=2020.5).values
    >>> bool(0 < low < high)
    True
    """
    design = _design(inputs)
    for name in outputs:
        if name not in OUTPUTS:
            raise unknown("output", name, OUTPUTS)
    forcing = builtin_forcing() if forcing is None else forcing
    span = np.floor(forcing["time"].to_numpy()).astype(int)
    if not span[0] <= years[0] <= years[1] <= span[-1]:
        raise InputError(
            f"The years {years[0]} to {years[1]} are not a period within the forcing's, "
            f"{span[0]} to {span[-1]}. Choose other years or another forcing."
        )
    values = {
        name: design[name].to_numpy() if name in design else np.full(design.sizes["run"], default)
        for name, default in DEFAULTS.items()
    }
    fields = {}
    if set(outputs) - {"cfc11"}:
        fields = _climate(values, outputs, years, forcing, variability, np.random.default_rng(rng))
    if "cfc11" in outputs:
        history = atmospheric_cfc11(np.arange(span[0], years[1] + 1))
        fields["cfc11"] = physics.tracer(values["K_v"], history)
    return _ensemble(design, {name: fields[name] for name in outputs}, years)


def _design(inputs: Mapping[str, Any] | pd.DataFrame | xr.Dataset) -> xr.Dataset:
    """Return the inputs as checked coordinates along `run`."""
    if isinstance(inputs, pd.DataFrame):
        indexed = inputs.set_index("run") if "run" in inputs else inputs.rename_axis("run")
        inputs = indexed.to_xarray()
    elif not isinstance(inputs, xr.Dataset):
        columns = np.broadcast_arrays(*map(np.atleast_1d, inputs.values()))
        inputs = xr.Dataset({name: ("run", c) for name, c in zip(inputs, columns, strict=True)})
    given = [name for name in inputs.variables if name != "run" and inputs[name].dims == ("run",)]
    if not given:
        raise InputError("No parameter was given. Give S, K_v or F_aer, each along `run`.")
    design = xr.Dataset(coords={"run": inputs["run"].to_numpy()})
    for name in map(str, given):
        if name not in DEFAULTS:
            raise unknown("parameter", name, DEFAULTS)
        values = inputs[name].to_numpy().astype(float)
        valid = np.isfinite(values) & ((values > 0) | (name == "F_aer"))
        if not valid.all():
            raise InputError(
                f"{name} is {values[~valid][0]} in run {design['run'].values[~valid][0]}. "
                "Give finite values, and positive ones for S and K_v."
            )
        design.coords[name] = ("run", values, _PARAMETERS[name] | inputs[name].attrs)
    return design


def _climate(
    values: Mapping[str, Array],
    outputs: Sequence[str],
    years: tuple[int, int],
    forcing: xr.Dataset,
    variability: float,
    rng: np.random.Generator,
) -> dict[str, Array]:
    """Return the temperatures and the heat, each with shape (run, time, ...)."""
    recent = forcing["aerosol"].sel(time=slice(2005, 2015))
    if recent.size != 10 or recent.mean() == 0:
        raise InputError(
            "The forcing has no aerosols in 2005-2014, the decade that F_aer describes. "
            "Give a forcing that includes those years."
        )
    forcing = forcing.sel(time=slice(None, years[1] + 0.99))
    greenhouse, aerosol, volcanic, other = (forcing[agent].to_numpy() for agent in AGENTS)
    heating = np.outer(aerosol / float(recent.mean()), values["F_aer"])[..., None] * physics.AEROSOL
    heating += (greenhouse + volcanic + other)[:, None, None]
    if variability:
        noise = physics.weather(heating.shape[:2], physics.LAT, 15, rng)
        heating += variability * physics.WEATHER * noise
    kept = slice(years[0] - years[1] - 1, None)
    history = list(physics.integrate(values["S"], values["K_v"], heating))[kept]
    surface, sea = (np.stack(series, axis=1) for series in zip(*history, strict=True))
    fields = {
        "surface_temperature": surface,
        "global_temperature": surface @ physics.AREA,
        "ocean_temperature": sea,
        "ocean_heat": physics.heat_content(sea, 2000),
    }
    if "air_temperature" in outputs:
        air = physics.upper_air(surface, greenhouse[kept], volcanic[kept])
        if variability:
            air += variability * physics.air_weather(surface.shape[:2], rng)
        fields["air_temperature"] = air
    return fields


def _ensemble(
    design: xr.Dataset, fields: Mapping[str, Array], years: tuple[int, int]
) -> xr.Dataset:
    axes = {
        "time": (np.arange(years[0], years[1] + 2.0), YEARS),
        "lat": (physics.EDGES, _NORTH),
        "air_lat": (physics.AIR_EDGES, _NORTH),
        "depth": (ocean.EDGES, {"long_name": "depth", "units": "m", "positive": "down"}),
    }
    ensemble = design.assign_attrs(title="The zonal energy-balance model")
    for name, field in fields.items():
        dims, long_name, units = OUTPUTS[name]
        ensemble[name] = (("run", *dims), field, {"long_name": long_name, "units": units})
    for axis, (edges, attrs) in axes.items():
        if axis in ensemble.dims:
            bounds = np.column_stack([edges[:-1], edges[1:]])
            ensemble.coords[axis] = (axis, bounds.mean(1), attrs | {"bounds": f"{axis}_bounds"})
            ensemble.coords[f"{axis}_bounds"] = ((axis, "bound"), bounds)
    if "pressure" in ensemble.dims:
        attrs = {"long_name": "pressure", "units": "hPa", "positive": "down"}
        ensemble.coords["pressure"] = ("pressure", physics.PRESSURE, attrs)
    return ensemble
