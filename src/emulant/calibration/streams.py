"""Observations of one output, with their errors and the way that the model is compared to them."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.calibration import terms
from emulant.data import operators
from emulant.errors import InputError, LimitError

MAX_MATRIX = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Stream:
    """Observations of one of an emulator's outputs.

    Parameters
    ----------
    output : str
        The name of the output.
    observed : DataArray; a number for a scalar; an array for an ensemble of arrays
        The coordinates say where the model is compared, and NaN means not observed. A coordinate
        that has a parameter's name states a control input, such as an experiment's setting.
    sd : float or DataArray, optional
        The reported standard errors, which are independent.
    limits : pair of DataArray, optional
        The lower and upper 95% limits, in place of `sd`.
    covariance : matrix, optional
        The errors' covariance in place of `sd`, over the flattened observations or those not NaN.
    operator : Operator, optional
        The linear summary of the output that was observed, such as `Anomaly(time=(1961, 1990))`.
    discrepancy : "auto", None or Discrepancy
        The model's error. The default is correlated, with sampled scale, ranges and smoothness.
        None states that there is none.
    errors : list of Correlated or Variability
        More error terms. All of them add up.
    inflation : "auto" or float
        A factor on the emulator's variance. The default is the least with which left-out runs are
        found as often as the posterior claims. With 1, the variance is used as it stands.
    name : str, optional
        The stream's name in results. The default is that of the output.
    emulator : Emulator, optional
        The emulator to use, where several have an output of this name.
    """

    output: str
    observed: xr.DataArray
    _: KW_ONLY
    sd: Any = None
    limits: Any = None
    covariance: Any = None
    operator: Any = None
    discrepancy: Any = "auto"
    errors: Any = ()
    inflation: str | float = "auto"
    name: str = ""
    emulator: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.observed, Real | np.ndarray):  # Axes as `open_ensemble` names them.
            dims = [f"dim_{axis + 1}" for axis in range(np.ndim(self.observed))]
            object.__setattr__(self, "observed", xr.DataArray(self.observed, dims=dims))
        if not isinstance(self.output, str) or not isinstance(self.observed, xr.DataArray):
            raise InputError(
                f"A stream takes an output's name and a DataArray, not a "
                f"{type(self.output).__name__} and a {type(self.observed).__name__}. Pick one "
                "variable, or read a file with read_observations."
            )
        if self.output in self.observed.coords and self.output != self.observed.name:
            raise InputError(
                f"The observations are of {self.observed.name!r}, and {self.output!r} is one of "
                f"their coordinates. Read them with value={self.output!r}."
            )
        given = [key for key in ("sd", "limits", "covariance") if getattr(self, key) is not None]
        if len(given) > 1:
            raise InputError(f"Stream {self.output!r} has {' and '.join(given)}. Give only one.")
        if self.inflation != "auto" and not (
            isinstance(self.inflation, Real) and 0 < float(self.inflation) < np.inf
        ):
            raise InputError(f"inflation is {self.inflation!r}. Give 'auto' or a positive number.")
        errors = self.errors if isinstance(self.errors, list | tuple) else [self.errors]
        settled = {
            "name": storable(self.name or self.output),
            "sd": _sd(self.sd, self.observed) if self.limits is None else _half_width(self.limits),
            "limits": None,
            "covariance": None if self.covariance is None else _matrix(self.covariance),
            "operator": operators.from_dict(self.operator),
            "discrepancy": _discrepancy(self.discrepancy),
            "errors": tuple(terms.from_dict(term) for term in errors),
        }
        for key, value in settled.items():
            object.__setattr__(self, key, value)

    @property
    def terms(self) -> dict[str, terms.Term]:
        """The error terms beyond the reported errors, each under a name of its own."""
        named: dict[str, terms.Term] = {}
        for term in filter(None, (*self.errors, self.discrepancy)):
            kind = type(term).__name__.lower()
            earlier = sum(name.startswith(kind) for name in named)
            named[f"{kind}{earlier + 1}" if earlier else kind] = term
        return named

    def __repr__(self) -> str:
        count = int(self.observed.count())
        return f"Stream({self.name!r}: {count:,} observations, terms {list(self.terms)})"


@dataclass(frozen=True, eq=False)
class JointStreams:
    """Streams whose reported errors are correlated with each other's.

    Parameters
    ----------
    streams : list of Stream
        They state no `sd` or `covariance` of their own. Those on one output share its emulator's
        error.
    covariance : matrix
        The covariance over the streams' flattened observations, or over those that are not NaN,
        one stream after another and each in its own units.
    """

    streams: Sequence[Stream]
    covariance: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "streams", tuple(self.streams))
        object.__setattr__(self, "covariance", _matrix(self.covariance))
        for stream in self.streams:
            if not isinstance(stream, Stream) or not (stream.sd is stream.covariance is None):
                raise InputError(
                    f"{stream!r} cannot be joined. Give streams with no sd or covariance of their "
                    "own, since the joint covariance holds their errors."
                )

    @property
    def name(self) -> str:
        return "+".join(stream.name for stream in self.streams)


def storable(name: object) -> str:
    """Return a name that a DataTree can hold."""
    return str(name).replace("/", "_")


def _discrepancy(value: Any) -> terms.Term | None:
    if value is None or value is False or (isinstance(value, str) and value == "none"):
        return None
    auto = value is True or (isinstance(value, str) and value == "auto")
    return terms.from_dict({} if auto else value, "discrepancy")


def _sd(sd: Any, observed: xr.DataArray) -> Any:
    if sd is None or isinstance(sd, xr.DataArray):
        return sd
    if isinstance(sd, Real) and 0 <= float(sd) < np.inf:
        return float(sd)
    if isinstance(sd, np.ndarray | list) and np.shape(sd) in (observed.shape, ()):
        return observed.copy(data=np.broadcast_to(np.asarray(sd, float), observed.shape))
    raise InputError(
        f"sd is {sd!r:.60}. Give a number that is not negative, or a DataArray on the "
        "observations' coordinates."
    )


def _half_width(limits: Any) -> xr.DataArray:
    if len(limits) != 2 or not all(isinstance(limit, xr.DataArray) for limit in limits):
        raise InputError("limits is not a pair of DataArrays. Give the lower and the upper limit.")
    sd: xr.DataArray = abs(limits[1] - limits[0]) / (2 * 1.959963984540054)
    return sd.assign_attrs(limits[0].attrs)


def check_rows(rows: int) -> None:
    """Refuse a dense covariance that is too large."""
    if rows > MAX_MATRIX:
        raise LimitError(
            f"The covariance has {rows:,} rows, and the limit is {MAX_MATRIX:,}. Describe the "
            "errors by sd and errors=[Correlated(...)]."
        )


def _matrix(covariance: Any) -> Array:
    shape = np.shape(covariance)
    if len(shape) != 2 or shape[0] != shape[1]:
        raise InputError(f"The covariance has shape {shape}. Give a square matrix, or use sd.")
    check_rows(shape[0])
    matrix = np.asarray(covariance, float)
    sd = np.sqrt(np.abs(np.diag(matrix)))
    if (np.abs(matrix - matrix.T) > 1e-5 * np.outer(sd, sd)).any():
        raise InputError("The covariance is not symmetric. Give the full matrix, not its factor.")
    return np.asarray((matrix + matrix.T) / 2)
