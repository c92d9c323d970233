"""Calls to a user's density and gradient: checked, counted, and cut into batches."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from threading import Lock
from typing import TypeAlias

import numpy as np

from emulant.arrays import Array
from emulant.errors import InputError
from emulant.sampling.workers import Workers

LogDensity: TypeAlias = Callable[[Array], Array]
"""Maps points (n, p) to their log densities (n,), up to a constant."""
Gradient: TypeAlias = Callable[[Array], tuple[Array, Array]]
"""Maps points (n, p) to their log densities (n,) and the gradients of those (n, p)."""


class PoleError(InputError):
    """A log density was +inf."""


@dataclass
class Tally:
    """Calls a user's functions, and counts the points that they were given and that gave NaN."""

    workers: Workers = field(default_factory=Workers)
    evaluations: int = 0
    undefined: int = 0
    _lock: Lock = field(default_factory=Lock)

    def values(self, function: LogDensity, x: Array) -> Array:
        """Call a log density, check what it returns, and read NaN as zero density."""
        if len(x) > self.workers.batch:
            return self._in_batches(partial(self.values, function), x)
        values = np.asarray(function(x), float)
        if values.shape != (len(x),):
            raise InputError(
                f"The log density returned shape {values.shape} for points of shape {x.shape}. "
                f"Return one number for each row, with shape ({len(x)},)."
            )
        self._count(len(x), int(np.isnan(values).sum()))
        if not values.max() < np.inf:
            if np.isposinf(values).any():
                point = x[np.isposinf(values)][0]
                raise PoleError(f"The log density is +inf at {point}. Return a finite number.")
            return np.where(np.isnan(values), -np.inf, values)
        return values

    def slopes(self, gradient: Gradient, x: Array) -> Array:
        """Call a gradient and check what it returns."""
        if len(x) > self.workers.batch:
            return self._in_batches(partial(self.slopes, gradient), x)
        pair = gradient(x)
        if not isinstance(pair, tuple) or np.shape(pair[-1]) != x.shape:
            raise InputError(
                f"The gradient did not return a pair that ends with shape {x.shape}. "
                "Return (log densities, gradients), with one row for each point."
            )
        self._count(len(x), 0)
        return np.asarray(pair[-1], float)

    def _in_batches(self, function: Callable[[Array], Array], x: Array) -> Array:
        batches = np.array_split(x, len(self.workers.sizes(len(x))))
        return np.concatenate(list(self.workers.map(function, batches)))

    def _count(self, evaluations: int, undefined: int) -> None:
        with self._lock:
            self.evaluations += evaluations
            self.undefined += undefined
