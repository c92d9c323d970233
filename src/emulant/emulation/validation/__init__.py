"""How well an emulator predicts runs that it has not seen."""

from emulant.emulation.validation.summary import validate

__all__ = ["validate"]
