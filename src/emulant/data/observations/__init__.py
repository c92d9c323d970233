"""Observations and their errors, from a table or a netCDF file."""

from emulant.data.observations.reader import read_observations

__all__ = ["read_observations"]
