"""Being removed."""

from emulant.emulation.predictive import normal_crps as crps

__all__ = ["crps"]
