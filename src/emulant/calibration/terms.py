"""The error terms that a user can add to a stream's reported errors."""

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeAlias, get_args

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.errors import InputError, unknown
from emulant.gp.kernels import KERNELS
from emulant.priors import Prior, as_prior

MOST_KNOTS = 2000


@dataclass(frozen=True, eq=False)
class _Process:
    scale: float | Prior | None = None
    ranges: Mapping[str, float | Prior] = field(default_factory=dict)
    kernel: str | None = None

    def __post_init__(self) -> None:
        if self.kernel not in (None, *KERNELS):
            raise unknown("kernel", self.kernel, KERNELS)
        if not isinstance(self.ranges, Mapping):
            raise InputError(f"ranges is {self.ranges!r}. Name each axis, as in {{'time': 10}}.")
        ranges = {
            axis: positive_size(f"range along {axis}", value) for axis, value in self.ranges.items()
        }
        object.__setattr__(self, "ranges", ranges)
        object.__setattr__(self, "scale", positive_size("scale", self.scale))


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

    Examples
    --------
    >>> import emulant as em
    >>> term = em.Correlated(scale=0.1, ranges={"time": 2}, kernel="matern32")
    """


@dataclass(frozen=True, eq=False)
class Discrepancy(_Process):
    """Error of the model: a Gaussian process on its cells, seen through the stream's operator.

    `Discrepancy()` is a stream's default. The arguments are those of `Correlated`, with the
    model's axes, and `scale` is the root mean square discrepancy at the observations. With no
    `kernel`, the form is sampled too: rough or smooth, and even or growing with the runs' spread.

    Parameters
    ----------
    detail : bool, optional
        Whether the model's fine detail may be misplaced, as it is on most real maps and in a
        model's weather. The width below which it is wrong is sampled, and may be none.
    regional : bool, optional
        Whether the scale may differ between regions, where the residuals show that it does.
        Both are on by default, unless something else about the discrepancy is stated.
    knots : int, optional
        Mix the field from white noise on at most this many knots (kernel mixing), as Haran does.

    References
    ----------
    Kennedy and O'Hagan (2001), Bayesian calibration of computer models, Journal of the Royal
    Statistical Society B 63, 425-464.

    Brynjarsdóttir and O'Hagan (2014), Learning about physical parameters: the importance of model
    discrepancy, Inverse Problems 30, 114007.

    Examples
    --------
    >>> import emulant as em
    >>> term = em.Discrepancy(scale=em.LogUniform(0.01, 1), ranges={"time": 10})
    """

    detail: bool | None = None
    regional: bool | None = None
    knots: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        unstated = not (self.scale or self.ranges or self.kernel or self.knots)
        for name in ("detail", "regional"):
            if getattr(self, name) not in (None, True, False):
                raise InputError(f"{name} is {getattr(self, name)!r}. Give True, False or None.")
            if getattr(self, name) is None:
                object.__setattr__(self, name, unstated)
        if self.knots is not None and self.knots not in range(2, MOST_KNOTS + 1):
            raise InputError(f"knots is {self.knots!r}. Give a whole number, 2 to {MOST_KNOTS:,}.")


@dataclass(frozen=True, eq=False)
class Systematic:
    """An error that shifts all the observations together, each by its own amount.

    Parameters
    ----------
    shift : float or DataArray
        What one standard deviation of the error adds to each observation, with its sign. A
        DataArray's units are converted, and % means a percentage of each value.
    name : str, optional
        Terms of one name are the same error, in whichever streams they appear.

    Examples
    --------
    >>> import emulant as em
    >>> stream = em.Stream("y", 5.1, sd=0.03, errors=em.Systematic(0.04, name="calibration"))
    """

    shift: float | xr.DataArray | Array
    name: str = ""

    def __post_init__(self) -> None:
        if np.asarray(self.shift).dtype.kind not in "iuf":
            raise InputError(f"shift is {self.shift!r:.60}. Give a number, or a DataArray.")


@dataclass(frozen=True, eq=False)
class Normalisation:
    """An error that multiplies all the observations by one factor, such as a luminosity's.

    It is in proportion to a smooth fit of the observations. In proportion to the noisy values
    themselves it would bias the fit low.

    Parameters
    ----------
    sd : float
        The relative standard deviation: 0.05 for 5%.
    name : str, optional
        Terms of one name are the same error, in whichever streams they appear.

    References
    ----------
    D'Agostini (1994), On the use of the covariance matrix to fit correlated data, Nuclear
    Instruments and Methods A 346, 306-311.

    Examples
    --------
    >>> import emulant as em
    >>> stream = em.Stream("y", 5.1, sd=0.03, errors=em.Normalisation(0.05, name="luminosity"))
    """

    sd: float
    name: str = ""

    def __post_init__(self) -> None:
        if not (isinstance(self.sd, numbers.Real) and 0 < self.sd < 1):
            raise InputError(f"The normalisation's sd is {self.sd!r:.60}. Give 0.05 for 5%.")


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

    References
    ----------
    Schäfer and Strimmer (2005), A shrinkage approach to large-scale covariance matrix estimation,
    Statistical Applications in Genetics and Molecular Biology 4, 32.

    Examples
    --------
    >>> import numpy as np, xarray as xr, emulant as em
    >>> control = xr.DataArray(np.zeros((30, 100)), dims=["member", "time"])
    >>> term = em.Variability(control)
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


Term: TypeAlias = Correlated | Discrepancy | Variability | Systematic | Normalisation


def from_dict(description: Any, kind: str | None = None) -> Term:
    """Build a term from `{"kind": "correlated", "scale": 0.1}`. Terms pass through."""
    if isinstance(description, Term):
        return description
    if not isinstance(description, Mapping):
        raise InputError(
            f"{description!r} is no error term. Give Correlated, Discrepancy, Variability, "
            "Systematic or Normalisation. A stream's discrepancy may also be 'auto' or None."
        )
    kinds: dict[Any, Any] = {k.__name__.lower(): k for k in get_args(Term)}
    arguments = dict(description)
    kind = arguments.pop("kind", kind)
    if kind not in kinds:
        raise unknown("kind of error term", kind, kinds)
    names = [item.name for item in fields(kinds[kind])]
    for name in set(arguments) - set(names):
        raise unknown(f"option of a {kind} term called", name, names)
    term: Term = kinds[kind](**arguments)
    return term


def positive_size(name: str, value: Any) -> float | Prior | None:
    """Return a positive number or a prior on such numbers, or refuse."""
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
