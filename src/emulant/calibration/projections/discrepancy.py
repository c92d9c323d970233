"""A stream's discrepancy at cells that were not observed, given the residuals of each draw."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.calibration.build import field_of
from emulant.calibration.comparison import Comparison
from emulant.calibration.errors.correlated import SAMPLED_KNOTS
from emulant.calibration.errors.fields import Field
from emulant.calibration.errors.sites import Axis, axes_of, interpolation, knots
from emulant.calibration.model import Group
from emulant.calibration.problem import Problem
from emulant.calibration.solvers.projected import Projected
from emulant.calibration.solvers.statistics import Statistics
from emulant.covariance.simple import Dense
from emulant.data.operators.linear import LinearMap, Sparse
from emulant.data.tables.columns import column_like
from emulant.emulation.emulator import Emulator, Output
from emulant.errors import InputError


def owner_of(emulator: Emulator, name: str, streams: Any, sample: xr.Dataset) -> Problem:
    """Return the problem of the one stream, or joint streams, with a discrepancy on this output."""
    owners = [
        joined
        for joined in (streams if isinstance(streams, list | tuple) else [streams])
        for stream in getattr(joined, "streams", [joined])
        if getattr(stream, "discrepancy", None)
        and column_like(emulator.outputs, stream.output) == name
    ]
    if len(owners) != 1:
        raise InputError(
            f"discrepancy= has {len(owners)} streams with a discrepancy on {name!r}. Give the one "
            "calibrated Stream whose discrepancy is to be projected, or None."
        )
    fixed = {
        k: sample[k].item() for k in emulator.space.names if k in sample and not sample[k].ndim
    }
    return Problem.of(emulator, owners, fixed=fixed)


def discrepancy_draws(
    problem: Problem,
    name: str,
    sample: xr.Dataset,
    inputs: Array,
    linear: LinearMap,
    rng: np.random.Generator,
) -> tuple[Output, tuple[Sparse, Array]]:
    """Return the output on its stream's scale, the map from knots to its cells, and their draws.

    A draw from the prior is kriged onto the residuals, less a draw of their other errors.
    """
    if missing := [key for key in problem.names if key not in sample]:
        raise InputError(f"The posterior has no {missing}. Give the stream that it was made with.")
    points = problem.points(sample)
    ((group, likelihood, state),) = problem.evaluate(points)
    if "discrepancy" in group.fixed:
        likelihood = _with_fixed_fields(group)
    item = next(i for i in group.comparisons if i.stream.output == name and i.stream.discrepancy)
    field = next(f for f in likelihood.statistics.terms if f.name == f"{item.name}_discrepancy")
    assert isinstance(field, Field)
    columns = points[:, [problem.names.index(key) for key in field.priors]]
    scales, shapes = field.locate(columns)
    joint, mixing = _extended(field, item, inputs, linear)
    seen, old = field.map.T @ likelihood.statistics.matrix.T, len(field.spread)
    draws = np.empty((len(points), mixing.shape[1]))
    for shape in np.unique(shapes):
        covariance, white = joint.at_knots(shape)
        cross, own = covariance[:, :old] @ seen, np.flatnonzero(shapes == shape)
        prior = scales[own, None] * Dense(covariance).draw(len(own), rng)
        rough = np.sqrt(white / (1 - white) * np.diag(covariance)[old:])
        draws[own] = prior[:, old:] + scales[own, None] * rng.normal(0, rough, draws[own].shape)
        explained, start = seen.T @ cross[:old], 0
        for residual, total, _ in likelihood.normals(*(each[own] for each in state)):
            rows = slice(start, start := start + len(residual))
            squares = scales[own[rows], None] ** 2
            others = np.linalg.cholesky(total - squares[..., None] * explained)
            residual -= np.vecdot(others, rng.standard_normal(residual.shape)[:, None])
            residual -= prior[rows, :old] @ seen
            solved = np.linalg.solve(total, residual[..., None])[..., 0]
            draws[own[rows]] += squares * solved @ cross[old:].T
    units = 1.0 if item.link else item.match.scale
    return item.output, (mixing, np.ascontiguousarray(units * draws.T))


def _with_fixed_fields(group: Group) -> Projected:
    """Return the likelihood with the sums that measure a discrepancy of fixed scale and ranges."""
    fields, sampled = list(group.terms), [field.name for field in group.terms]
    for item in group.comparisons:
        if item.stream.discrepancy and f"{item.name}_discrepancy" not in sampled:
            fields.append(field_of(group, "discrepancy", item.stream.discrepancy, item))
    noise, group = group.parts("discrepancy"), replace(group, terms=fields)
    return Projected(Statistics.of(group, noise))


def _extended(
    field: Field, item: Comparison, inputs: Array, linear: LinearMap
) -> tuple[Field, Sparse]:
    """Return the field with more knots for the cells that a map touches, and the map from those."""
    layout, space = item.output.layout, item.emulator.space
    cells, names = linear.touched, [axis.name for axis in field.axes]
    points = {a.name: a.points[cells] for a in axes_of(layout, np.arange(layout.size), names)}
    if "controls" in names:
        settings = inputs[:, [space.names.index(key) for key in item.controls]]
        if np.ptp(settings, axis=0).any():
            raise InputError(
                f"The discrepancy depends on {list(item.controls)}. Set each in fixed=."
            )
        position = [space[k].position(v) for k, v in zip(item.controls, settings[0], strict=True)]
        points["controls"] = np.tile(position, (len(cells), 1))
    new = [replace(axis, points=points[axis.name]) for axis in field.axes]
    centres, box = knots(new, len(cells), SAMPLED_KNOTS) if new else (new, 0 * cells)
    axes: list[Axis] = [
        replace(a, points=np.vstack([a.points, b.points]))
        for a, b in zip(field.axes, centres, strict=True)
    ]
    variance = np.bincount(box, (item.spread[:, cells] ** 2).sum(0)) / np.bincount(box)
    mixing = LinearMap.picking(cells, layout.size).tosparse().T @ interpolation(new, centres, box)
    spread = np.r_[field.spread, np.sqrt(variance)]
    return replace(field, axes=axes, spread=spread, _correlations={}), mixing.tocsr()
