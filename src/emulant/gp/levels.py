"""The former name of `grids`."""

from emulant.gp.grids import GridVariance as Levels

__all__ = ["Levels"]
