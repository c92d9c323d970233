"""Kriging from tables and labelled fields."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from emulant.arrays import Array, Seed
from emulant.data.missing import as_missing
from emulant.data.tables import find_column
from emulant.emulation.emulator import MAX_VALUES
from emulant.emulation.kriging.estimation import (
    Sample,
    Stated,
    fit_stretch,
    fit_surface,
    typical_spacing,
)
from emulant.emulation.kriging.exact import Exact
from emulant.emulation.kriging.geometry import (
    Geometry,
    Points,
    as_dataset,
    geometry_of,
    unlike_axes,
)
from emulant.emulation.kriging.mixing import place_knots
from emulant.emulation.kriging.surface import Surface
from emulant.errors import InputError, LimitError, unknown, warn
from emulant.gp.kernels import KERNELS

EXACT_POINTS, KNOTS, MAX_MATRIX = 5000, 1000, 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Kriging:
    """A field fitted to scattered values, made by `krige`.

    Examples
    --------
    >>> x = np.linspace(0, 6, 20)
    >>> model = krige({"x": x, "value": np.sin(x)}, "value", kernel="matern52")
    >>> list(model.estimates), list(model.leave_one_out())
    (['kernel', 'range', 'variance', 'nugget', 'knots'], ['value', 'value_sd', 'value_observed'])
    """

    observed: xr.DataArray
    geometry: Geometry
    surface: Surface
    origin: Array
    basis: Array
    level: float
    warnings: str

    @property
    def estimates(self) -> dict[str, str | float | dict[str, float]]:
        """The covariance in use, as arguments of `krige`."""
        surface, solver = self.surface, self.surface.solver
        found: dict[str, str | float | dict[str, float]] = {
            "kernel": surface.kernel,
            "range": float(surface.range),
            "variance": float(surface.scale),
            "nugget": float(surface.scale * surface.nugget_ratio),
            "knots": 0 if isinstance(solver, Exact) else len(solver.sums.knots),
        }
        if self.geometry.stretch:
            found["stretch"] = dict(self.geometry.stretch)
        return found

    def predict(self, targets: Points, *, forced_mean: bool = False) -> xr.Dataset:
        """Return the mean `<value>` and the standard deviation `<value>_sd` of a new observation.

        `targets` is a table of points, or a Dataset whose coordinates span a grid. With
        `forced_mean`, the field itself is predicted, without the nugget.
        """
        template, known, points, terms = self._targets(targets, 1)
        mean, sd = self.surface.predict(points, terms, not forced_mean)
        return self._dataset(template, known, {"": mean + self.level, "_sd": sd})

    def draw(
        self, targets: Points, count: int = 1, *, forced_mean: bool = False, rng: Seed = None
    ) -> xr.Dataset:
        """Return conditional simulations over (draw, ...), joint over the targets."""
        template, known, points, terms = self._targets(targets, count)
        if isinstance(self.surface.solver, Exact) and len(points) > MAX_MATRIX:
            raise LimitError(
                f"Exact joint draws take at most {MAX_MATRIX:,} targets, not {len(points):,}. Use "
                f"a coarser grid, or krige(..., knots={KNOTS})."
            )
        draws = self.surface.draw(points, terms, not forced_mean, count, np.random.default_rng(rng))
        return self._dataset(template, known, {"": draws + self.level})

    def leave_one_out(self) -> xr.Dataset:
        """Predict each observation from the others, with the covariance held as it is."""
        (error, sd), values = self.surface.leave_one_out(), self.observed.to_numpy().ravel()
        known = np.isfinite(values)
        fields = {"": values[known] - error, "_sd": sd, "_observed": values[known]}
        return self._dataset(self.observed, known, fields)

    def __repr__(self) -> str:
        place = f"{', '.join(self.geometry.coords)}{' on the sphere, in km' * self.geometry.sphere}"
        lines = [f"Kriging of {self.surface.count:,} values of {self.observed.name} over {place}"]
        for key, value in self.estimates.items():
            if isinstance(value, dict):
                value = ", ".join(f"{name} by {factor:.4g}" for name, factor in value.items())
            lines.append(f"  {key}: {value:{'.4g' if isinstance(value, float) else ''}}")
        return "\n".join([*lines, *(f"Warning: {line}" for line in self.warnings.splitlines())])

    def _targets(self, targets: Points, copies: int) -> tuple[xr.DataArray, Array, Array, Array]:
        template, rows = self.geometry.read(as_dataset(targets))
        known = np.isfinite(rows.sum(1))
        if copies < 1 or not known.any():
            raise InputError("The request is empty. Give at least one whole target and one draw.")
        if copies * len(rows) > MAX_VALUES:
            raise LimitError(
                f"The result is over the limit of {MAX_VALUES:,} values. Ask for fewer."
            )
        terms = self.geometry.terms(rows[known], self.origin) @ self.basis
        return template, known, self.geometry.points(rows[known]), terms

    def _dataset(
        self, template: xr.DataArray, known: Array, fields: dict[str, Array]
    ) -> xr.Dataset:
        result = xr.Dataset(coords=template.coords, attrs={"warnings": self.warnings})
        for suffix, values in fields.items():
            leading = values.shape[:-1]
            full = np.full((*leading, len(known)), np.nan)
            full[..., known] = values
            dims, full = (
                ("draw",) * len(leading) + template.dims,
                full.reshape(leading + template.shape),
            )
            result[f"{self.observed.name}{suffix}"] = dims, full, self.observed.attrs
        return result


def krige(
    data: Points,
    value: str | None = None,
    coords: str | Sequence[str] | None = None,
    *,
    sd: str | float | Sequence[float] | Array | xr.DataArray | None = None,
    kernel: str = "auto",
    trend: str | Sequence[str] = "constant",
    mean: float | None = None,
    range: float | None = None,
    variance: float | None = None,
    nugget: float | None = None,
    stretch: Mapping[str, float] | None = None,
    knots: int | None = None,
    sphere: bool | None = None,
) -> Kriging:
    """Fit a Gaussian process to scattered values.

    Parameters
    ----------
    data : DataFrame, dict, Dataset or DataArray
        The points. Those with a missing value are left out.
    value, coords
        The names of the values and of the coordinates. The defaults are a DataArray itself, and
        latitude and longitude or else x, y and z. A further column such as a depth must be listed
        or left out explicitly.
    sd : str, float or array
        The standard error of each value, as a column's name or as numbers. Its square adds to the
        nugget at that point alone, and not in predictions.
    kernel : str
        "exponential", "matern32", "matern52", "matern72", "gaussian" or "spherical". The default
        takes the most likely.
    trend : str or list of str
        "constant" (ordinary kriging), "linear" or "quadratic" in the coordinates, and the names
        of any covariates (universal kriging).
    mean : float
        A known mean, in place of the trend (simple kriging).
    range, variance, nugget : float
        The covariance is variance × kernel(distance / range), plus the nugget's variance for each
        observation. Those that are not given are estimated by restricted maximum likelihood.
    stretch : dict
        Factors for distances along some coordinates, such as `{"depth": 100}`. If the range is
        estimated, so are those of a depth, a time and any third or later coordinate.
    knots : int
        The number of knots for kernel mixing, or 0 for exact kriging. The default is exact up to
        5,000 points, and 1,000 knots beyond.
    sphere : bool
        Whether distances are chords of the Earth in km. The default for latitude and longitude.

    Returns
    -------
    Kriging
        It predicts, simulates and cross-validates the field.

    References
    ----------
    Cressie (1993), Statistics for Spatial Data, Wiley.

    Examples
    --------
    >>> x = np.linspace(0, 6, 20)
    >>> model = krige({"x": x, "value": np.sin(x)}, "value", sd=0.01)
    >>> round(model.predict({"x": np.pi / 2})["value"].item(), 1)
    1.0
    """
    table = as_dataset(data)
    if value is None and len(table.data_vars) != 1:
        raise InputError(f"The data have {list(table.data_vars)}. Name one of them as the value.")
    name = value or str(next(iter(table.data_vars)))
    geometry = geometry_of(table, name, coords, trend, sphere)
    template, rows = geometry.read(table, name)
    if extra := set(template.dims) - {dim for key in geometry.coords for dim in table[key].dims}:
        raise InputError(
            f"{name} also varies along {sorted(map(str, extra))}, which {geometry.coords} do not. "
            "Select one slice."
        )
    known = np.isfinite(rows.sum(1))
    lost = np.sum(np.isfinite(rows[:, -1]) & ~known)
    errors = _error_variances(table, sd, template, known)
    known[known] = _distinct(geometry, rows[known], nugget, errors[known])
    observed = template.copy(data=np.where(known, rows[:, -1], np.nan).reshape(template.shape))
    observed = observed.rename(name).drop_attrs(deep=False).assign_attrs(table[name].attrs)
    rows, values = rows[known, :-1], rows[known, -1]
    count = _knots(knots, len(rows))
    _check(mean, range=range, variance=variance, nugget=nugget)
    if mean is not None and (geometry.degree or geometry.covariates):
        raise InputError(f"Both mean={mean} and trend={trend!r} are given. Give only one.")

    geometry = replace(geometry, stretch=_stated_stretch(geometry, stretch or {}))
    basis = geometry.basis(rows)[:, : None if mean is None else 0]
    if len(values) < basis.shape[1] + 2:
        raise InputError(f"{len(values)} values are too few for this trend. Use a simpler one.")
    level = float(values.mean() if mean is None else mean)
    columns = np.column_stack([geometry.terms(rows, rows[:1]) @ basis, values - level])
    sample = Sample(geometry.points(rows), columns, errors[known])
    if stretch is None and range is None and (unlike := unlike_axes(table, geometry)):
        factors = fit_stretch(sample, list(map(geometry.axis, unlike))).tolist()
        found = {key: factor for key, factor in zip(unlike, factors, strict=True) if factor != 1}
        geometry = replace(geometry, stretch=found)
        sample = replace(sample, points=geometry.points(rows))
    sites = place_knots(sample.points, count) if count else None
    kernels = _kernels(kernel, count, sample.points.shape[1])
    surface = fit_surface(sample, sites, kernels, Stated(range, variance, nugget))
    warnings = []
    if lost:
        warnings.append(
            f"{lost} values lack a coordinate or covariate and are left out. Fill it in."
        )
    spacing = typical_spacing(sample.points if sites is None else sites) if not range else 0
    if surface.range < 0.55 * spacing:  # The search stops at half of it.
        warnings.append(
            f"The {'knots' if count else 'points'} are too far apart to resolve the correlation "
            f"of {name}, so its range is the shortest allowed. Add more."
        )
    return Kriging(observed, geometry, surface, rows[:1], basis, level, warn(warnings))


def _error_variances(table: xr.Dataset, sd: Any, template: xr.DataArray, known: Array) -> Array:
    """Return the square of each point's standard error, which is zero if none is stated."""
    if isinstance(sd, str):
        sd = table[find_column(table.variables, sd)]
    try:
        if isinstance(sd, xr.DataArray) and set(sd.dims) <= set(template.dims):
            sd = xr.align(template, sd, join="left")[1].broadcast_like(template)
        errors = np.broadcast_to(np.asarray(0 if sd is None else sd, float), template.shape).ravel()
    except ValueError:
        raise InputError(
            f"sd does not fit the values, which have shape {template.shape}. Give one number, one "
            "for each value, or the name of a column."
        ) from None
    if (bad := ~(as_missing(errors)[known] >= 0)).any():
        raise InputError(
            f"{bad.sum()} values have an sd that is missing or negative, such as "
            f"{errors[known][bad][0]:g}. Correct it, or leave those points out."
        )
    return np.asarray(errors**2)


def _stated_stretch(geometry: Geometry, stretch: Mapping[str, float]) -> dict[str, float]:
    _check(None, **{f"The stretch of {name}": factor for name, factor in stretch.items()})
    straight = geometry.coords[2 * geometry.sphere :]
    return {find_column(straight, name, "coordinate"): k for name, k in stretch.items()}


def _knots(knots: int | None, points: int) -> int:
    if knots is None:
        return KNOTS if points > EXACT_POINTS else 0
    if not isinstance(knots, numbers.Integral) or knots < 0 or 0 < knots < 8:
        raise InputError(f"knots is {knots!r}. Give a whole number from 8, or 0 for exact kriging.")
    if (knots or points) > MAX_MATRIX:
        raise LimitError(
            f"Kriging takes at most {MAX_MATRIX:,} knots, or as many points without knots, not "
            f"{knots or points:,}. Use knots={KNOTS}."
        )
    return knots


def _kernels(kernel: str, knots: int, dimensions: int) -> tuple[str, ...]:
    if kernel not in ("auto", *KERNELS):
        raise unknown("kernel", kernel, ("auto", *KERNELS))
    if kernel == "auto":
        return ("exponential", *(() if knots else ("matern32", "matern52")), "gaussian")
    if not knots and dimensions > KERNELS[kernel].max_dimensions:
        raise InputError(
            f"The {kernel} kernel is not valid in {dimensions} dimensions. Use another."
        )
    return (kernel,)


def _check(mean: float | None, **given: float | None) -> None:
    for name, number in given.items():
        positive = isinstance(number, numbers.Real) and 0 < number < np.inf
        if not (positive or number is None or (name == "nugget" and number == 0)):
            raise InputError(
                f"{name} is {number!r}. Give a positive number, or none to estimate it."
            )
    if mean is not None and not (isinstance(mean, numbers.Real) and np.isfinite(mean)):
        raise InputError(f"mean is {mean!r}. Give a finite number, or none to estimate it.")


def _distinct(geometry: Geometry, rows: Array, nugget: float | None, errors: Array) -> Array:
    """Mark the rows to use. If no place has two values, repeats are copies and count once."""
    sites = geometry.sites(rows)
    first = np.unique(sites, return_index=True)[1]
    if len(first) < 2:
        raise InputError(f"There are {len(rows)} values, at under two places. Kriging needs more.")
    values, covariates = rows[:, -1], rows[:, len(geometry.coords) : -1]
    agree = np.allclose(values, values[first[sites]], 0, 1e-9 * np.ptp(values))
    if nugget == 0 and not agree and not errors.any():
        raise InputError("nugget is 0, but one place has different values. Leave it open.")
    copies = (
        agree and not nugget and not errors.any() and (covariates == covariates[first[sites]]).all()
    )
    return np.isin(np.arange(len(rows)), first) if copies else np.ones(len(rows), bool)
