"""The one registry of kernels, for emulators, kriging and the error terms of a calibration.

To add a kernel, add a file to this folder. It subclasses `Kernel`, and names the result in a dict
of its own called `KERNELS`, as `gaussian.py` does. Nothing else needs to change.
"""

import importlib
import pkgutil

from emulant.gp.kernels.base import Kernel

KERNELS: dict[str, Kernel] = {}
for _file in pkgutil.iter_modules(__path__):
    KERNELS |= getattr(importlib.import_module(f"{__name__}.{_file.name}"), "KERNELS", {})

__all__ = ["KERNELS", "Kernel"]
