"""The equations of the zonal model, on plain arrays and for many runs at once."""

from collections.abc import Iterator

import numpy as np

from emulant.arrays import Array
from emulant.climate import ocean

DOUBLING = 3.93  # W m-2, the forcing of doubled CO2 (IPCC AR6 WG1, Chapter 7)
TRANSPORT = 0.6  # W m-2 K-1, the diffusion of heat between latitudes
ARCTIC = 5.0  # W m-2 at the North Pole for each kelvin of global warming, taken from elsewhere
WEATHER = 2.0  # W m-2, the standard deviation of a year's random heating in one band
SEAWATER = 4.1e6 / ocean.YEAR  # W yr m-3 K-1
AIR_AND_SOIL = 0.5  # W yr m-2 K-1
EARTH_AREA = 5.1e14  # m2
STEPS = 4  # in a year

EDGES = np.linspace(-90, 90, 25)
LAT = (EDGES[:-1] + EDGES[1:]) / 2
AREA = np.diff(np.sin(np.radians(EDGES))) / 2
SINE = np.sin(np.radians(LAT))
_SEA = {-85: 0.02, -75: 0.3, -60: 1, -25: 0.77, 0: 0.77, 25: 0.63, 45: 0.48, 65: 0.3, 85: 0.95}
SEA = np.interp(LAT, list(_SEA), list(_SEA.values()))  # the share of each band that is ocean
SEA_AREA = AREA * SEA / (AREA @ SEA)
HEAT_CAPACITY = AIR_AND_SOIL + SEAWATER * ocean.THICKNESS[0] * SEA

MIXING = 1 + 6 * SINE**4  # strongest at high latitudes
MIXING /= SEA_AREA @ MIXING
AEROSOL = 0.4 + np.exp(-(((LAT - 35) / 25) ** 2))  # strongest over the industrial north
AEROSOL /= AREA @ AEROSOL

AIR_EDGES = np.linspace(-90, 90, 29)
AIR_LAT = (AIR_EDGES[:-1] + AIR_EDGES[1:]) / 2
PRESSURE = np.array([850, 700, 500, 300, 200, 150, 100, 50.0])  # hPa
TROPICAL = np.array([1.1, 1.2, 1.45, 1.9, 1.9, 1.6, 0.6, 0.0])  # K aloft for each K at the surface
POLAR = np.array([0.9, 0.8, 0.7, 0.4, 0.1, 0.0, 0.0, 0.0])
STRATOSPHERE = np.array([0, 0, 0, 0, 0.1, 0.25, 0.55, 1.0])
COOLING, VOLCANIC_HEATING = 0.8, 0.6  # K at 50 hPa for each W m-2 of forcing
AIR_WEATHER = 0.15  # K


def transport() -> Array:
    """Return the matrix that maps temperatures to heating by other latitudes. It adds no heat."""
    difference = np.diff(np.eye(LAT.size), axis=0)
    conductance = TRANSPORT * np.cos(np.radians(EDGES[1:-1])) ** 2 / np.diff(SINE) / 2
    diffusion = -(difference.T * conductance) @ difference / AREA[:, None]
    shape = np.maximum(SINE, 0) ** 4
    shape -= AREA @ shape
    matrix: Array = diffusion + ARCTIC * np.outer(shape / shape.max(), AREA)
    return matrix


def weather(shape: tuple[int, ...], where: Array, scale: float, rng: np.random.Generator) -> Array:
    """Draw standard normal noise with shape (*shape, where), correlated as exp(-distance/scale)."""
    factor = np.linalg.cholesky(np.exp(-np.abs(where[:, None] - where) / scale))
    noise: Array = np.tensordot(rng.standard_normal((*shape, where.size)), factor.T, axes=1)
    return noise


def integrate(
    sensitivity: Array, diffusivity: Array, heating: Array
) -> Iterator[tuple[Array, ...]]:
    """Step the energy balance from rest under `heating`, with shape (year, run, lat), in W m⁻².

    Yields each year's mean surface temperature (run, lat) and mean ocean profile (run, layer).
    The steps are implicit, so they are stable for any parameters, and they conserve energy.
    """
    gain = ocean.gains(diffusivity[:, None] * MIXING, 1 / STEPS)
    uptake = STEPS * SEAWATER * SEA[:, None] * gain * ocean.CAPACITY
    damping = STEPS * HEAT_CAPACITY + DOUBLING / sensitivity[:, None] + uptake.sum(axis=-1)
    solve = np.linalg.inv(damping[..., None] * np.eye(LAT.size) - transport())
    surface, deep = np.zeros(damping.shape), np.zeros(uptake.shape)
    for flux in heating:
        surfaces, depths = [], []
        for _ in range(STEPS):
            source = flux + STEPS * HEAT_CAPACITY * surface + np.einsum("rlm,rlm->rl", uptake, deep)
            surface = (solve @ source[..., None])[..., 0]
            deep += (surface[..., None] - deep) * gain
            surfaces.append(surface)
            depths.append(SEA_AREA @ deep)
        mean = np.mean(surfaces, axis=0)
        yield mean, ocean.profile(np.mean(depths, axis=0), mean @ SEA_AREA)


def heat_content(profile: Array, depth: float) -> Array:
    """Return the heat above `depth` in ZJ, from ocean-mean temperatures with shape (..., layer)."""
    thickness = np.diff(np.minimum(ocean.EDGES, depth))
    heat: Array = profile @ thickness * SEAWATER * ocean.YEAR * EARTH_AREA * (AREA @ SEA) / 1e21
    return heat


def upper_air(surface: Array, greenhouse: Array, volcanic: Array) -> Array:
    """Diagnose temperatures (run, year, air_lat, pressure) from the surface's (run, year, lat).

    The troposphere follows the surface, amplified aloft in the tropics. The stratosphere cools
    with greenhouse gases and warms after eruptions.
    """
    regrid = np.array([np.interp(AIR_LAT, LAT, band) for band in np.eye(LAT.size)])
    tropical = np.cos(np.radians(AIR_LAT))[:, None] ** 4
    air: Array = (surface @ regrid)[..., None] * (tropical * TROPICAL + (1 - tropical) * POLAR)
    air -= (COOLING * greenhouse + VOLCANIC_HEATING * volcanic)[:, None, None] * STRATOSPHERE
    return air


def air_weather(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Draw the upper air's own variability, with shape (*shape, air_lat, pressure)."""
    levels = np.log(PRESSURE)
    vertical = np.linalg.cholesky(np.exp(-np.abs(levels[:, None] - levels)))
    noise = weather((levels.size, *shape), AIR_LAT, 25, rng)
    return np.tensordot(noise, AIR_WEATHER * vertical, axes=(0, 1))


def solubility(celsius: Array, salinity: float = 35) -> Array:
    """Return the solubility of CFC-11 in pmol kg⁻¹ ppt⁻¹ (Warner and Weiss 1985, Table 5)."""
    t = (celsius + 273.15) / 100
    fresh = -232.0411 + 322.5546 / t + 120.4956 * np.log(t) - 1.39165 * t**2
    return np.exp(fresh + salinity * (-0.146531 + 0.093621 * t - 0.0160693 * t**2))


def tracer(diffusivity: Array, atmosphere: Array) -> Array:
    """Return CFC-11 (run, lat, layer) after years with the mixing ratios `atmosphere`, in ppt.

    The mixed layer is saturated, at a fixed temperature for each latitude.
    """
    gain = ocean.gains(diffusivity[:, None] * MIXING, 1)
    saturation = solubility(np.maximum(28 - 36 * SINE**2, -1.8)) * np.ones((diffusivity.size, 1))
    deep = np.zeros(gain.shape)
    for ratio in atmosphere[atmosphere > 0]:
        deep += (ratio * saturation[..., None] - deep) * gain
    return ocean.profile(deep, atmosphere[-1] * saturation)
