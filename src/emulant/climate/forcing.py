"""What drives the zonal model: a compact built-in history, or a published table."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from emulant.arrays import Array
from emulant.data.tables import read_table
from emulant.errors import InputError

AGENTS = ("greenhouse", "aerosol", "volcanic", "other")
YEARS = {"long_name": "year", "units": "year"}

# Rounded from the Indicators of Global Climate Change 2024 (doi:10.5281/zenodo.7883757, CC BY 4.0).
# fmt: off
_GREENHOUSE = {1750: 0, 1850: 0.2, 1900: 0.5, 1950: 0.97, 1960: 1.11, 1970: 1.39, 1990: 2.28,
               2000: 2.6, 2024: 3.53}
_AEROSOL = {1750: 0, 1850: -0.08, 1920: -0.51, 1950: -0.7, 1975: -1.35, 1990: -1.4, 2010: -1.3,
            2020: -1.02}
_OTHER = {1900: -0.02, 1950: 0.13, 1990: 0.43, 2020: 0.48}
_ERUPTIONS = {1783: -3.0, 1809: -4.5, 1815: -6.5, 1831: -2.4, 1835: -2.4, 1862: -1.4, 1883: -2.4,
              1902: -0.8, 1912: -0.8, 1963: -1.3, 1982: -0.9, 1991: -2.0}
_CFC11 = {1945: 0, 1955: 4, 1960: 10, 1965: 26, 1970: 57, 1980: 167, 1990: 258, 1994: 267,
          2005: 249, 2024: 214}
# fmt: on

# The columns that add up to each agent, in the AR6 tables and in the Indicators.
_COLUMNS = {
    "greenhouse": ("co2", "ch4", "n2o", "other_wmghg|halogen"),
    "aerosol": ("aerosol-radiation_interactions", "aerosol-cloud_interactions"),
    "volcanic": ("volcanic",),
    "total": ("total",),
}


def builtin_forcing() -> xr.Dataset:
    """Return a smoothed history of the forcing from 1750 to 2024, with the twelve large eruptions.

    Returns
    -------
    xarray.Dataset
        `greenhouse`, `aerosol`, `volcanic` and `other` over `time`, in W m⁻² relative to 1750.

    References
    ----------
    Indicators of Global Climate Change 2024, doi:10.5281/zenodo.7883757.

    Examples
    --------
    >>> builtin_forcing()["greenhouse"].sel(time=2024.5).item()
    3.53
    """
    years = np.arange(1750, 2025)
    volcanic = sum(
        peak * np.interp(years - year, [-1, 0, 1, 2, 4], [0, 0.4, 1, 0.45, 0])
        for year, peak in _ERUPTIONS.items()
    )
    return _labelled(
        years,
        greenhouse=_between(_GREENHOUSE, years),
        aerosol=_between(_AEROSOL, years),
        volcanic=volcanic - np.mean(volcanic),  # The climate at rest has its eruptions too.
        other=_between(_OTHER, years),
    )


def read_forcing(path: str | Path) -> xr.Dataset:
    """Read a yearly table of effective radiative forcing by agent.

    Parameters
    ----------
    path
        A table as published with IPCC AR6 (historical or SSP) or with the Indicators of Global
        Climate Change, or one with the columns `year`, `greenhouse`, `aerosol`, `volcanic` and
        `total`. What the total holds beyond those three agents becomes `other`.

    Returns
    -------
    xarray.Dataset
        As from `builtin_forcing`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "forcing.csv")
    ...     _ = path.write_text("year,greenhouse,aerosol,volcanic,total\\n2000,2.5,-1,0,2\\n")
    ...     read_forcing(path)["other"].item()
    0.5
    """
    table = read_table(path).rename(columns=str.casefold)
    years = np.floor(_column(table, "year|time", path)).astype(int)
    agents = {
        agent: sum(_column(table, name, path) for name in ([agent] if agent in table else names))
        for agent, names in _COLUMNS.items()
    }
    if np.any(np.diff(years) != 1):
        raise InputError(f"The years in {path} have gaps. Give one row for each year, in order.")
    total = agents.pop("total")
    return _labelled(years, **agents, other=total - sum(agents.values()))


def atmospheric_cfc11(years: Array) -> Array:
    """Return the global mean mixing ratio of CFC-11 in ppt, held constant after 2024."""
    return _between(_CFC11, years)


def _column(table: pd.DataFrame, spellings: str, path: str | Path) -> Array:
    for name in spellings.split("|"):
        if name in table:
            values = pd.to_numeric(table[name], errors="coerce").to_numpy(float)
            if np.isfinite(values).all():
                return values
    raise InputError(
        f"{path} has no column {spellings.replace('|', ' or ')} with a number in every row. "
        "A forcing table needs year, greenhouse, aerosol, volcanic and total, or AR6's columns."
    )


def _between(knots: dict[int, float] | dict[int, int], years: Array) -> Array:
    return np.interp(years, list(knots), list(knots.values()))


def _labelled(years: Array, **agents: Array | float) -> xr.Dataset:
    forcing = xr.Dataset(coords={"time": ("time", years + 0.5, YEARS)})
    for name, values in agents.items():
        forcing[name] = ("time", values, {"long_name": f"{name} forcing", "units": "W m-2"})
    return forcing
