"""The error terms that a user can add to a stream's reported errors."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeAlias

import xarray as xr

from emulant.errors import InputError, unknown
from emulant.gp.kernels import KERNELS
from emulant.priors import Prior, as_prior


@dataclass(frozen=True, eq=False)
class _Process:
    scale: Any = None
    ranges: Mapping[str, Any] = field(default_factory=dict)
    kernel: str | None = None

    def __post_init__(self) -> None:
        if self.kernel not in (None, *KERNELS):
            raise unknown("kernel", self.kernel, KERNELS)
        if not isinstance(self.ranges, Mapping):
            raise InputError(f"ranges is {self.ranges!r}. Name each axis, as in {{'time': 10}}.")
        ranges = {axis: _size(f"range along {axis}", value) for axis, value in self.ranges.items()}
        object.__setattr__(self, "ranges", ranges)
        object.__setattr__(self, "scale", _size("scale", self.scale))


class Correlated(_Process):
    """Correlated error of the observations: Drignei's ν² R_s ⊗ R_t, with a factor for each axis.

    Parameters
    ----------
    scale : float or Prior, optional
        The standard deviation ν, in the observations' units. A number fixes it, and a prior is
        sampled. The default prior is set from the data.
    ranges : dict of str to float or Prior, optional
        The range along each named axis of the observations, in its units. Dates count in years.
        Latitude with longitude is one axis, "space", in degrees. The others are sampled.
    kernel : str, optional
        The correlation along each axis, such as "matern32", "matern52" or "gaussian". The default
        is "exponential", exp(-distance / range).
    """


class Discrepancy(_Process):
    """Error of the model: a Gaussian process on its cells, seen through the stream's operator.

    `Discrepancy()` is a stream's default. The arguments are those of `Correlated`, with the
    model's axes, and `scale` is the root mean square discrepancy at the observations. With no
    `kernel`, the form is sampled too: rough or smooth, and even or growing with the runs' spread.
    """


@dataclass(frozen=True, eq=False)
class Variability:
    """Internal variability, estimated from control runs. It replaces that of the emulator.

    Parameters
    ----------
    control : DataArray
        Unforced runs on the output's grid and in its units, along one more dimension. A time axis
        longer than the output's is cut into segments.
    shrinkage : float, optional
        The weight, from 0 to 1, of the diagonal against the sample covariance. The default is
        estimated from the segments.
    in_runs : bool
        Whether the ensemble's runs have such variability too. If so, the part of a new run's
        variance that it explains is taken out, so that it counts once.
    """

    control: xr.DataArray
    shrinkage: float | None = None
    in_runs: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.control, xr.DataArray):
            raise InputError(
                f"The control runs are a {type(self.control).__name__}. Pick one variable of them."
            )
        if self.shrinkage is not None and not 0 <= self.shrinkage <= 1:
            raise InputError(f"shrinkage is {self.shrinkage}. Give a weight from 0 to 1, or None.")


Term: TypeAlias = Correlated | Discrepancy | Variability


def from_dict(description: Any, kind: str | None = None) -> Term:
    """Build a term from `{"kind": "correlated", "scale": 0.1}`. Terms pass through."""
    if isinstance(description, Correlated | Discrepancy | Variability):
        return description
    if not isinstance(description, Mapping):
        raise InputError(
            f"{description!r} is no error term. Give Correlated(), Discrepancy() or "
            "Variability(control). A stream's discrepancy may also be 'auto' or None."
        )
    kinds: dict[Any, Any] = {k.__name__.lower(): k for k in (Correlated, Discrepancy, Variability)}
    arguments = dict(description)
    kind = arguments.pop("kind", kind)
    if kind not in kinds:
        raise unknown("kind of error term", kind, kinds)
    names = [item.name for item in fields(kinds[kind])]
    for name in set(arguments) - set(names):
        raise unknown(f"option of a {kind} term called", name, names)
    term: Term = kinds[kind](**arguments)
    return term


def _size(name: str, value: Any) -> float | Prior | None:
    if value is None:
        return None
    if isinstance(value, numbers.Real):
        if not 0 < float(value) < float("inf"):
            raise InputError(f"The {name} is {value}. Give a positive number, or a prior.")
        return float(value)
    prior = as_prior(value)
    if prior.support[0] < 0:
        raise InputError(f"The {name} has the prior {prior}, but must be positive. Truncate it.")
    return prior
