"""Pairing observations with the model's cells."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from emulant.arrays import Array
from emulant.data import geometry, units
from emulant.data.geometry import axis_kind, counterpart, find_axis, positions
from emulant.data.layout import Layout
from emulant.data.missing import as_missing
from emulant.data.operators.axes import extent, has_axes
from emulant.data.operators.base import Chain, Operator, from_dict, layout_of
from emulant.data.operators.baseline import recentring, series
from emulant.data.operators.interpolation import at, locate
from emulant.data.operators.linear import LinearMap, Sparse, filled
from emulant.data.operators.polynomials import CUBIC, LINEAR, QUADRATIC, QUARTIC
from emulant.data.operators.quantities import rows_of
from emulant.data.operators.temporal import Anomaly
from emulant.data.record import listed
from emulant.data.tables.uncertainties import is_percentage
from emulant.data.time import is_dated, serial_dates
from emulant.errors import InputError, nearest

OUTSIDE, MASKED = "outside the model's domain", "where the model has no values"
NO_BASELINE = "in a series with no value in the baseline"


@dataclass(frozen=True, eq=False)
class Match:
    """Observations and the linear map that predicts them from the model's cells.

    Attributes
    ----------
    map, values
        The (n, cells) map, and the n values that it is compared with, in the model's units.
    of_degree
        Returns the same map, with polynomials of a given degree in place of straight lines.
    layout, kept
        The labels of the values, and the flat index of each. They are the observations' own,
        unless the operator has summarised the observations too.
    observed, summary
        The observations as given, and the map from all their entries to the values.
    scale, offset
        A value is `scale * observation + offset`.
    levels
        If the observations were moved to another baseline, the (n, series) matrix of the series
        to which each value belongs. Each series' level then carries no information.
    left_out, warnings
        The number of observations that are not used, by reason, and any warnings.
    """

    map: LinearMap
    values: Array
    of_degree: Callable[[int], LinearMap]
    layout: Layout
    kept: Array
    observed: xr.DataArray
    summary: LinearMap
    scale: float
    offset: float
    levels: Sparse | None
    left_out: dict[str, int]
    warnings: tuple[str, ...]

    @cached_property
    def coords(self) -> dict[str, xr.DataArray]:
        """Each coordinate of the values, with shape (n,)."""
        return {
            str(k): xr.DataArray(at(self.layout, c, self.kept), dims="point", name=k, attrs=c.attrs)
            for k, c in self.layout.field.coords.items()
        }

    @cached_property
    def curves(self) -> dict[int, LinearMap]:
        """By degree, the maps that interpolate by curves, unless they would change nothing."""
        quadratic = self.of_degree(QUADRATIC)
        probe = np.random.default_rng(0).random(self.map.shape[1])
        if np.allclose(quadratic @ probe, self.map @ probe):
            return {}
        return {QUADRATIC: quadratic} | {n: self.of_degree(n) for n in (CUBIC, QUARTIC)}

    @property
    def cells(self) -> Array:
        """The model's cells that the map and the curves need."""
        maps = self.map, *self.curves.values()
        return np.unique(np.concatenate([each.touched for each in maps]))

    def pick(self, sd: float | xr.DataArray) -> Array:
        """Return the values' standard errors, given the observations' independent ones."""
        errors = aligned(sd, self.observed, "The sd").to_numpy().ravel()
        if isinstance(sd, xr.DataArray):  # It may come from a file, with marks for gaps.
            errors = as_missing(errors)
        summary = self.summary.tosparse()
        if (errors[summary.indices] < 0).any():
            raise InputError(
                f"An sd is {np.nanmin(errors):g}. Standard errors cannot be negative: correct it, "
                "or declare it with missing=."
            )
        scale = self.scale * _unit_factor(sd, self.observed, "sd")
        return np.asarray(scale * np.sqrt(summary.power(2) @ errors**2))

    def restore(
        self, values: Array, leading: Sequence[str] = (), difference: bool = False
    ) -> xr.DataArray:
        """Put (..., n) values on the observations' labels and in their units."""
        full = np.full((*values.shape[:-1], self.layout.size), np.nan)
        full[..., self.kept] = (values - (0 if difference else self.offset)) / self.scale
        return self.layout.restore(full, leading)


def match(
    layout: Layout, observed: xr.DataArray, operator: Any = None, *, mean: Array | None = None
) -> Match:
    """Pair observations with an output, after an optional operator.

    The output is interpolated to the observations' coordinates. If the observations still have
    the axes that a part of the operator averages over, that part is applied to both sides after
    the model has been given the observations' gaps. If only they have, it is applied to them.

    Parameters
    ----------
    mean
        The output's typical values, with shape (cells,). They tell temperatures from differences
        of temperature when the two sides use different scales.
    """
    observed = rows_of(layout, _cleaned(observed))
    given = observed.to_numpy().ravel()
    labels = layout_of(observed, ~np.isnan(given))
    theirs, own, shared = _divided(from_dict(operator), layout, labels)
    first, labels = Chain(theirs).step(labels, partial=True)
    to_entries = partial(_from_model, layout, own, labels)
    linear, model, left_out = to_entries(LINEAR)
    warnings = _unknown_labels(model, labels) if left_out[OUTSIDE] else []
    labels = labels.masked(filled(linear.factors[-1]))
    given = np.where(labels.valid, first @ given, np.nan)

    source, target = (side.field.attrs.get("units") for side in (labels, model))
    described = [(side.name, side.field.attrs.get("standard_name")) for side in (labels, model)]
    scale = units.factor(source, target, "the observations", quantity=str(described))
    offset = _offset(model, labels, scale, given, None if mean is None else linear @ mean)
    if target and not source:
        named = {labels.name: labels.field.assign_attrs(units=target)}
        labels = replace(labels, grid=labels.grid.assign(named))
    both, summary, result, moved = _applied_to_both(shared, own, labels, given, left_out)
    kept = np.flatnonzero(result.valid)
    if not kept.size:
        raise InputError(
            f"No observation is left after the operator {from_dict(operator)}. Choose windows "
            "in which both the model and the observations have values."
        )
    pick = LinearMap.picking(kept, result.size)
    levels = series(result)[kept] if moved else None
    return Match(
        map=_merged(linear.then(both).then(pick)),
        values=both.then(pick) @ (scale * given + offset),
        of_degree=lambda degree: to_entries(degree)[0].then(both).then(pick),
        layout=result,
        kept=kept,
        observed=observed,
        summary=first.then(summary).then(pick),
        scale=scale,
        offset=0.0 if "difference" in result.field.attrs.get("units_metadata", "") else offset,
        levels=None if levels is None else levels[:, np.unique(levels.indices)],
        left_out={reason: count for reason, count in left_out.items() if count},
        warnings=(*warnings, *_unmatched_axes(layout, model, labels)),
    )


def _cleaned(observed: xr.DataArray) -> xr.DataArray:
    if not isinstance(observed, xr.DataArray) or observed.dtype.kind not in "iuf":
        raise InputError(
            f"The observations are a {type(observed).__name__} that is not a DataArray of numbers. "
            "Pick one variable, or read a file with read_observations."
        )
    observed = observed.copy(data=as_missing(observed.to_numpy()).astype(float))
    if observed.isnull().all():
        raise InputError("All the observations are missing. Check the column and its fill values.")
    return observed


def _divided(operator: Operator, layout: Layout, labels: Layout) -> tuple[list[Operator], ...]:
    """Split an operator into the parts for the observations, for the model, and for both."""
    theirs, own, shared = list[Operator](), list[Operator](), list[Operator]()
    for part in operator.parts:
        if isinstance(part, Anomaly):
            summarised = any(not isinstance(earlier, Anomaly) for earlier in shared)
            own += [] if summarised and has_axes(labels, ["time"]) else [part]
            shared.append(part)
        elif not part.reduces(labels):
            own.append(part)
        else:
            (shared if part.reduces(layout) else theirs).append(part)
    return theirs, own, shared


def _from_model(
    layout: Layout, own: Sequence[Operator], labels: Layout, degree: int
) -> tuple[LinearMap, Layout, dict[str, int]]:
    """Apply the model's `own` operators, and interpolate to every entry of the observations.

    Return the map, the layout between those steps, and the counts of entries that are left out.
    Those have empty rows.
    """
    linear, model = Chain([part.of_degree(degree) for part in own]).step(layout)
    entries = np.flatnonzero(labels.valid)
    found = locate(model, labels, entries, model.dims, degree)
    if not found.weights.nnz:
        where = (
            f"In the model, {extent(model, found.worst)}" if found.outside else f"All lie {MASKED}"
        )
        time = find_axis(labels.field, "time")
        raise InputError(
            f"None of the {entries.size} observations overlaps {model.name!r}. {where}; in the "
            f"observations, {extent(labels, labels.dims)}. Check their coordinates and units."
            + (_likely_cause(labels.field[time]) if time else "")
        )
    left_out = {OUTSIDE: found.outside, MASKED: int((~filled(found.weights)).sum()) - found.outside}
    spread = LinearMap.picking(entries, labels.size).T.factors[0]
    return linear.then(LinearMap(((spread @ found.weights).tocsr(),))), model, left_out


def _likely_cause(times: xr.DataArray) -> str:
    if is_dated(times) and (times.dt.year == 0).all():
        return (
            " The year 0 marks a climatology. Give read_observations its years with climatology=."
        )
    return serial_dates(times)


def _applied_to_both(
    shared: Sequence[Operator],
    own: Sequence[Operator],
    labels: Layout,
    given: Array,
    left_out: dict[str, int],
) -> tuple[LinearMap, LinearMap, Layout, bool]:
    """Return the map for values, that for errors, the new labels, and whether a baseline moved.

    Errors published for anomalies stay as they are, so the second map leaves baselines alone.
    """
    both = summary = LinearMap(())
    moved = False
    for part in shared:
        if not isinstance(part, Anomaly):
            step, labels = part.step(labels, partial=True)
            summary = summary.then(step)
        elif (centring := recentring(part, labels, given, force=part not in own)) is not None:
            step, valid, moved = centring, filled(centring.factors[-1]), True
            left_out[NO_BASELINE] = int((labels.valid & ~valid).sum())
            labels = labels.masked(valid)
        else:
            continue
        both, given = both.then(step), np.where(labels.valid, step @ given, np.nan)
    timed = any(axis_kind(c) == "time" and c.ndim for c in labels.field.coords.values())
    return both, summary if timed else both, labels, moved and timed


def _offset(
    model: Layout, labels: Layout, scale: float, given: Array, typical: Array | None
) -> float:
    """Return the shift between two temperature scales, or zero if the values are differences."""
    ours, theirs = model.field.attrs, labels.field.attrs
    stated = ours.get("units") and theirs.get("units")
    if not stated or "difference" in ours.get("units_metadata", ""):
        return 0.0
    shift = scale * units.zero_point(theirs["units"]) - units.zero_point(ours["units"])
    if shift and typical is not None:
        gap = np.nanmedian(typical - scale * given)
        return shift if abs(gap - shift) < abs(gap) else 0.0
    texts = [side.get(key) for side in (ours, theirs) for key in ("long_name", "units_metadata")]
    words = f"{model.name} {labels.name} {texts}"
    return 0.0 if re.search("anomal|change|difference|warming", words, re.I) else shift


def aligned(values: xr.DataArray | ArrayLike, observed: xr.DataArray, name: str) -> xr.DataArray:
    """Return a number, an array or a DataArray with a value for each observation."""
    try:
        if isinstance(values, xr.DataArray):
            values = xr.align(observed, values, join="left")[1].broadcast_like(observed)
            values = values.transpose(*observed.dims)
        return observed.copy(data=np.broadcast_to(np.asarray(values, float), observed.shape))
    except ValueError as error:
        raise InputError(
            f"{name} has the shape {np.shape(values)}, and the observations {observed.shape}. "
            "Give it their coordinates, or one number."
        ) from error


def aligned_errors(
    errors: xr.DataArray | ArrayLike, observed: xr.DataArray, name: str
) -> xr.DataArray:
    """Return `aligned` errors in the observations' units, from percentages or other units."""
    each = aligned(errors, observed, name)
    if are_percentages(errors, observed):
        return each.copy(data=each * abs(observed) / 100)
    return each.copy(data=each * _unit_factor(errors, observed, name))


def _unit_factor(errors: xr.DataArray | ArrayLike, observed: xr.DataArray, name: str) -> float:
    """Return what turns errors from any units that they state into the observations'."""
    stated = errors.attrs.get("units") if isinstance(errors, xr.DataArray) else None
    return units.factor(stated, observed.attrs.get("units"), name)


def are_percentages(errors: xr.DataArray | ArrayLike, observed: xr.DataArray) -> bool:
    """Whether errors are given as percentages of each observation."""
    return isinstance(errors, xr.DataArray) and is_percentage(
        str(errors.name or "given"), errors.attrs.get("units"), observed.attrs.get("units")
    )


def _merged(linear: LinearMap) -> LinearMap:
    """Multiply out neighbouring factors where that makes them no larger."""
    factors = [linear.factors[-1]]
    for earlier in reversed(linear.factors[:-1]):
        later, earlier = factors[0], earlier.tocsr()
        if np.diff(earlier.indptr)[later.indices].sum() <= later.nnz + earlier.nnz:
            factors[0] = (later @ earlier).tocsr()
        else:
            factors.insert(0, earlier)
    return LinearMap(tuple(factors))


def _unknown_labels(model: Layout, labels: Layout) -> list[str]:
    """Warn of stations and the like that the model lacks, since they may be misspelt."""
    warnings = []
    for axis in (model.field[dim] for dim in model.dims if dim in model.field.coords):
        other = counterpart(axis, labels.field, model.field)
        if other and not geometry.is_numeric(axis):
            seen = np.unique(at(labels, labels.field[other], np.flatnonzero(labels.valid)))
            if lacking := seen[~geometry.labels(seen).isin(geometry.labels(axis))].tolist():
                warnings.append(
                    f"{model.name!r} has no {axis.name} called {listed(map(repr, lacking), 5)}, so "
                    f"those observations are left out.{nearest(lacking[0], axis.to_numpy())} "
                    "Spell them as the model does, or remove them."
                )
    return warnings


def _unmatched_axes(output: Layout, model: Layout, labels: Layout) -> tuple[str, ...]:
    """Warn of an axis of the observations that the model lacks, or has lost to the operator."""
    varying = model.field.drop_vars([k for k, c in model.field.coords.items() if not c.ndim])
    return tuple(
        f"The observations vary along {name!r} but {model.name!r} does not, so each is compared "
        f"with the same model value. If that is not meant, average them over {name!r} first."
        for name, axis in labels.field.coords.items()
        if axis_kind(axis) in ("time", "latitude", "longitude", "depth", "height")
        and (name in labels.dims or counterpart(axis, output.field, labels.field))
        and not counterpart(axis, varying, labels.field)
        and np.ptp(positions(axis)) != 0
    )
