"""Moved to `emulant.emulation.constraints`."""

from emulant.emulation.constraints import Constraint, meets

__all__ = ["Constraint", "meets"]
