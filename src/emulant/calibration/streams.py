"""Observations of one output, with their errors and the way that the model is compared to them."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from emulant.arrays import Array
from emulant.calibration import terms
from emulant.calibration.families import Family, Gaussian, SplitNormal
from emulant.data import operators
from emulant.data.operators.matching import aligned, aligned_errors
from emulant.data.units import value_factor
from emulant.emulation.emulator import Emulator
from emulant.errors import InputError, LimitError
from emulant.priors import Prior

MAX_MATRIX = 10_000


Values: TypeAlias = xr.DataArray | Array | float


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Stream:
    """Observations of one of an emulator's outputs.

    All the errors add up, and the emulator's own is always among them.

    Parameters
    ----------
    output : str
        The name of the output.
    observed : DataArray; a number for a scalar; an array for an ensemble of arrays
        The coordinates say where the model is compared, and NaN means not observed. A coordinate
        that has a parameter's name states a control input, such as an experiment's setting.
    sd : float, DataArray, Prior or tuple, optional
        The reported standard errors, which are independent. A prior makes their common size
        unknown. A tuple `(minus, plus)` gives asymmetric errors. If no errors at all are stated, a
        noise of unknown size is sampled beside the discrepancy; `sd=0` says that there is none.
    limits : pair of DataArray, optional
        The lower and upper 95% limits, in place of `sd`.
    covariance : matrix, optional
        The errors' covariance, over the flattened observations or those not NaN.
    family : Family, optional
        The errors' distribution if it is not normal, such as `StudentT(4)` or `Poisson()`.
    within : pair, optional
        Lower and upper bounds, in place of values: a tolerance, or a detection limit. Each is a
        number, a DataArray or None. They hold wherever `observed` is NaN or left out, and `sd`
        softens them.
    operator : Operator, optional
        The linear summary of the output that was observed, such as `Anomaly(time=(1961, 1990))`.
    discrepancy : "auto", None or Discrepancy
        The model's error. The default is correlated, with sampled scale, ranges and smoothness.
        None states that there is none, as does the default if there are only bounds.
    errors : list of Systematic, Normalisation, Correlated or Variability
        More error terms.
    inflation : "auto" or float
        A factor on the emulator's variance. With 1, it is used as it stands. By default it is
        widened until left-out runs are found as often as the posterior claims.
    name : str, optional
        The stream's name in results. The default is that of the output.
    emulator : Emulator, optional
        The emulator to use, where several have an output of this name.

    Examples
    --------
    >>> import xarray as xr, emulant as em
    >>> observed = xr.DataArray([0.2, 0.5, 0.9], {"time": [2000, 2010, 2020]})
    >>> em.Stream("warming", observed, sd=0.1)
    Stream('warming': 3 observations, terms ['discrepancy'])
    >>> em.Stream("uptake", within=(0, None))
    Stream('uptake': 1 observations, terms [])
    """

    output: str
    observed: xr.DataArray
    _: KW_ONLY
    sd: xr.DataArray | float | Prior | None
    limits: None
    covariance: Array | None
    family: Family | None
    within: tuple[xr.DataArray, xr.DataArray] | None
    operator: operators.Operator
    discrepancy: terms.Correlated | terms.Discrepancy | None
    errors: tuple[terms.Term, ...]
    inflation: str | float
    name: str
    emulator: Emulator | None

    def __init__(
        self,
        output: str,
        observed: Values | None = None,
        *,
        sd: Values | Prior | tuple[Values, Values] | None = None,
        limits: tuple[xr.DataArray, xr.DataArray] | None = None,
        covariance: ArrayLike | None = None,
        family: Family | None = None,
        within: tuple[Values | None, Values | None] | None = None,
        operator: operators.Operator | Mapping[str, object] | None = None,
        discrepancy: terms.Term | Mapping[str, object] | str | bool | None = "auto",
        errors: terms.Term | Sequence[terms.Term | Mapping[str, object]] = (),
        inflation: str | float = "auto",
        name: str = "",
        emulator: Emulator | None = None,
    ) -> None:
        bounds = None if within is None else _bounds(within, observed)
        if observed is None and bounds:
            observed = xr.full_like(bounds[0], np.nan)
        observed = _observed(output, observed)
        if sd is not None and limits is not None:
            raise InputError(f"Stream {output!r} has sd and limits. Give only one.")
        if inflation != "auto" and not (isinstance(inflation, Real) and 0 < inflation < np.inf):
            raise InputError(f"inflation is {inflation!r}. Give 'auto' or a positive number.")
        if isinstance(sd, tuple):
            sd, family = _asymmetric(sd, observed, family)
        if bounds and observed.isnull().all() and isinstance(discrepancy, str):
            discrepancy = None if discrepancy == "auto" else discrepancy
        settled = {
            "output": output,
            "observed": observed,
            "sd": _sd(sd, observed) if limits is None else _half_width(limits),
            "limits": None,
            "covariance": None if covariance is None else _matrix(covariance),
            "family": None if isinstance(family, Gaussian) else family,
            "within": bounds,
            "operator": operators.from_dict(operator),
            "discrepancy": _discrepancy(discrepancy),
            "errors": tuple(map(terms.from_dict, _listed(errors))),
            "inflation": inflation,
            "name": storable(name or output),
            "emulator": emulator,
        }
        for key, value in settled.items():
            object.__setattr__(self, key, value)
        self._check_family()

    @cached_property
    def bounds(self) -> tuple[xr.DataArray, xr.DataArray] | None:
        """The lower and upper bound of each observation, which are NaN where it has none."""
        if self.within is None:
            return None
        lower, upper = (
            aligned(_in_units_of(self.observed, bound), self.observed, "within")
            for bound in self.within
        )
        bounded = self.observed.isnull() & (np.isfinite(lower) | np.isfinite(upper))
        return lower.fillna(-np.inf).where(bounded), upper.fillna(np.inf).where(bounded)

    @cached_property
    def filled(self) -> xr.DataArray:
        """The observations, with a bound or the middle of two in place of each censored one."""
        if self.bounds is None:
            return self.observed
        ends = xr.concat([bound.where(np.isfinite(bound)) for bound in self.bounds], "_end")
        return self.observed.fillna(ends.mean("_end"))

    def _check_family(self) -> None:
        if not isinstance(self.family, Family | None):
            raise InputError(f"family is {self.family!r}. Give one such as StudentT(4), or None.")
        if self.covariance is not None and (self.family or self.within):
            raise InputError(
                f"Stream {self.name!r} has a covariance, so its errors are normal. With a family "
                "or bounds, give sd, and correlated errors as Systematic or Correlated terms."
            )
        counts = self.family is not None and not self.family.has_scale
        if counts and not (self.sd is None and self.within is None):
            raise InputError(
                f"Stream {self.name!r} is {self.family}, whose spread follows from its mean. Leave "
                "out sd and within. For more spread use NegativeBinomial, or the discrepancy."
            )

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
        count = int(self.filled.count())
        return f"Stream({self.name!r}: {count:,} observations, terms {list(self.terms)})"


@dataclass(frozen=True, eq=False)
class JointStreams:
    """Streams whose reported errors are correlated with each other's.

    Parameters
    ----------
    streams : list of Stream
        Their errors are normal, and they state no `covariance` of their own. Any `sd` adds to the
        joint one.
    covariance : matrix
        The covariance over the streams' flattened observations, or over those that are not NaN,
        one stream after another and each in its own units.

    Examples
    --------
    >>> import emulant as em
    >>> joint = em.JointStreams([em.Stream("u", 1.0), em.Stream("v", 2.0)], [[1, 0.5], [0.5, 1]])
    >>> joint.name
    'u+v'
    """

    streams: Sequence[Stream]
    covariance: Array

    def __post_init__(self) -> None:
        object.__setattr__(self, "streams", tuple(self.streams))
        object.__setattr__(self, "covariance", _matrix(self.covariance))
        for stream in self.streams:
            plain = isinstance(stream, Stream) and not (stream.family or stream.within)
            if not plain or stream.covariance is not None:
                raise InputError(
                    f"{stream!r} cannot be joined. Give streams with no covariance, family or "
                    "bounds of their own, or share errors by name with Systematic."
                )

    @property
    def name(self) -> str:
        return "+".join(stream.name for stream in self.streams)


def storable(name: object) -> str:
    """Return a name that a DataTree can hold."""
    return str(name).replace("/", "_")


def _labelled(values: object) -> object:
    """Label a number or an array, with axes as `open_ensemble` names them."""
    if isinstance(values, Real | np.ndarray):
        array = np.asarray(values)
        return xr.DataArray(array, dims=[f"dim_{axis + 1}" for axis in range(array.ndim)])
    return values


def _observed(output: object, given: object) -> xr.DataArray:
    observed = _labelled(given)
    if not isinstance(output, str) or not isinstance(observed, xr.DataArray):
        raise InputError(
            f"A stream takes an output's name and a DataArray, not a {type(output).__name__} and a "
            f"{type(observed).__name__}. Pick one variable, or read a file with read_observations."
        )
    if output in observed.coords and output != observed.name:
        raise InputError(
            f"The observations are of {observed.name!r}, and {output!r} is one of their "
            f"coordinates. Read them with value={output!r}."
        )
    return observed


def _bounds(within: Any, observed: object) -> tuple[xr.DataArray, xr.DataArray]:
    pair = within if isinstance(within, list | tuple) and len(within) == 2 else ("", "")
    if isinstance(observed, xr.DataArray):
        pair = [aligned(e, observed, "within") if isinstance(e, np.ndarray) else e for e in pair]
    ends = [_labelled(np.nan if end is None else end) for end in pair]
    if not (isinstance(ends[0], xr.DataArray) and isinstance(ends[1], xr.DataArray)):
        raise InputError(f"within is {within!r:.60}. Give (lower, upper), with None for no bound.")
    lower, upper = (end.astype(float) for end in xr.broadcast(ends[0], ends[1]))
    if (lower >= upper).any() or not (np.isfinite(lower) | np.isfinite(upper)).any():
        raise InputError(f"within is {within!r:.60}. Give a finite bound, and lower below upper.")
    return lower.assign_attrs(ends[1].attrs | ends[0].attrs), upper


def _in_units_of(observed: xr.DataArray, bound: xr.DataArray) -> xr.DataArray:
    return bound * value_factor(bound.attrs.get("units"), observed.attrs.get("units"), "within")


def _asymmetric(
    sd: tuple[Values, ...], observed: xr.DataArray, family: Family | None
) -> tuple[xr.DataArray, Family]:
    if len(sd) != 2 or not isinstance(family, Gaussian | None):
        raise InputError("A tuple sd gives asymmetric errors: give (minus, plus), and no family.")
    minus, plus = (abs(aligned_errors(side, observed, "sd")) for side in sd)
    if ((minus == 0) | (plus == 0)).any():
        raise InputError("An asymmetric error is zero. Give a positive size on each side.")
    return ((minus + plus) / 2).assign_attrs(observed.attrs), SplitNormal(
        (plus - minus) / (plus + minus)
    )


def _listed(errors: Any) -> list[Any]:
    return list(errors) if isinstance(errors, list | tuple) else [errors]


def _discrepancy(value: Any) -> terms.Correlated | terms.Discrepancy | None:
    if value is None or value is False or (isinstance(value, str) and value == "none"):
        return None
    auto = value is True or (isinstance(value, str) and value == "auto")
    term = terms.from_dict({} if auto else value, "discrepancy")
    if not isinstance(term, terms.Correlated | terms.Discrepancy):
        raise InputError(f"The discrepancy is a {type(term).__name__}. Give that among the errors.")
    return term


def _sd(sd: Any, observed: xr.DataArray) -> Any:
    if sd is None or isinstance(sd, xr.DataArray):
        return sd
    if isinstance(sd, Real) and 0 <= float(sd) < np.inf:
        return float(sd)
    if isinstance(sd, np.ndarray | list) and np.shape(sd) in (observed.shape, ()):
        return aligned(sd, observed, "sd")
    if isinstance(sd, Prior | Mapping) or hasattr(sd, "cdf"):
        return terms.positive_size("sd", sd)
    raise InputError(
        f"sd is {sd!r:.60}. Give a number that is not negative, a prior, or a DataArray on the "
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
