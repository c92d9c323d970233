"""The emulator's error and the discrepancy together, given the residuals of a calibrated stream."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from emulant.arrays import Array, evenly
from emulant.calibration.algebra import multiply
from emulant.calibration.build import field_of
from emulant.calibration.errors.fields import Field
from emulant.calibration.model import EMULATOR, Group
from emulant.calibration.problem import Problem, Streams
from emulant.calibration.projections.conditioning import Summand, corrections
from emulant.calibration.projections.discrepancy import ExtendedField
from emulant.calibration.projections.emulated import PROBES, Seen, errors_between
from emulant.calibration.projections.inputs import Inputs
from emulant.calibration.projections.values import Regime
from emulant.calibration.solvers.statistics import Statistics
from emulant.calibration.sources import Source
from emulant.covariance.base import Covariance
from emulant.data.tables.columns import column_like
from emulant.emulation.emulator import Emulator
from emulant.errors import InputError


def problem_of(emulator: Emulator, name: str, streams: Streams, sample: xr.Dataset) -> Problem:
    """Return the problem of the one stream, or joint streams, that measured an output.

    Of several, it is the one that has a discrepancy.
    """
    measuring = [
        (joined, stream)
        for joined in (streams if isinstance(streams, list | tuple) else [streams])
        for stream in getattr(joined, "streams", [joined])
        if column_like(emulator.outputs, getattr(stream, "output", "")) == name
    ]
    owners = [pair for pair in measuring if pair[1].discrepancy] or measuring
    if len(owners) != 1:
        raise InputError(
            f"discrepancy= has {len(owners)} streams of {name!r} to choose from. Give the one "
            "calibrated Stream whose measurements the projection is to use, or None."
        )
    held = {k: sample[k].item() for k in emulator.space.names if k in sample and not sample[k].ndim}
    problem = Problem.of(emulator, owners[0][0], fixed=held)
    if missing := [key for key in problem.names if key not in sample]:
        raise InputError(f"The posterior has no {missing}. Give the stream that it was made with.")
    return problem


def measured(
    problem: Problem,
    name: str,
    sample: xr.Dataset,
    inputs: Inputs,
    cells: Array,
    forced_mean: bool,
    rng: np.random.Generator,
) -> list[Regime]:
    """Return the output's model at each draw, with its errors given the residuals there."""
    points = problem.points(sample)
    ((group, solver, state),) = problem.evaluate(points)
    own = [each for each in group.comparisons if each.stream.output == name]
    comparison = next((each for each in own if each.stream.discrepancy), own[0])
    source = next(each for each in group.sources if comparison.name in each.streams)
    statistics = solver.statistics
    if "discrepancy" in group.fixed:
        group = _with_fixed_fields_as_terms(group)
        statistics = Statistics.of(group)
    matrix, summands, ones = statistics.matrix, list[Summand](), np.ones(len(points))

    def by_itself(variances: Array, parts: list[Covariance]) -> Summand:
        return Summand.of_one_shape(variances, multiply(parts, matrix) @ matrix.T, rng)

    # The errors that the projection does not share: the fixed ones, and those of other sources.
    summands.append(by_itself(ones, _fixed_errors(group, source)))
    ends = np.cumsum([len(each.blocks) for each in group.sources])
    variances = dict(zip(group.sources, np.split(state.variances.T, ends), strict=False))
    for other in (each for each in group.sources if each is not source):
        summands += map(by_itself, variances[other], other.blocks)

    # The sampled terms, of which the projection shares the discrepancy.
    extended = None
    for index, term in enumerate(statistics.terms):
        drawn = points[:, [problem.names.index(key) for key in term.priors]]
        if isinstance(term, Field) and term.name == f"{comparison.name}_discrepancy":
            extended = ExtendedField(term, drawn, comparison, inputs, cells, matrix, rng)
            summands += extended.summands
        else:
            scales, shapes = term.locate(drawn)
            covariance = partial(statistics.covariance, index)
            summands.append(Summand.drawn(scales**2, shapes, covariance, rng))

    # The emulator's error, block by block and then the remainder.
    probes = evenly(np.arange(len(points)), PROBES)
    observed = Inputs(problem.parameters.values(points)[:, source.columns], source.controls)
    settings = np.concatenate([observed.all(probes), inputs.all(probes)], axis=1)
    counts = len(source.controls), len(inputs.settings)
    forced = np.repeat([source.forced_mean, forced_mean], counts)
    errors, splits = errors_between(source.model, settings, forced, counts[0]), []
    for error, variance in zip(errors, [*variances[source], ones], strict=True):
        combinations, effects = error.split(source.map, source.setting, matrix)
        prior = np.sqrt(variance)[:, None] * rng.standard_normal((len(points), len(effects)))
        shapes = np.zeros(len(points), int)
        summands.append(Summand(variance, shapes, {0: effects.T @ effects}, prior @ effects))
        splits.append((combinations, effects, variance, prior))

    moves = corrections(
        group.values @ matrix.T - group.prediction(state.weights) @ matrix.T, summands
    )
    for i, (combinations, effects, variance, prior) in enumerate(splits):
        coefficients = prior + variance[:, None] * moves @ effects.T
        seen = Seen(source.map, source.setting, combinations, coefficients)
        errors[i] = replace(errors[i], seen=seen)
    departures = [extended.given(moves)] if extended else []
    return [Regime(comparison.output, errors, departures)]


def _fixed_errors(group: Group, source: Source) -> list[Covariance]:
    """Return a group's fixed errors, but for a source's remainder where its values hold that."""
    if source.forced_mean:
        return group.parts()
    others = (each for each in group.sources if each is not source)
    return group.parts(EMULATOR) + [p for each in others for p in each.seen(each.model.remainder)]


def _with_fixed_fields_as_terms(group: Group) -> Group:
    """Return the group with a term for each discrepancy, though its scale and ranges be fixed."""
    terms, sampled = list(group.terms), [term.name for term in group.terms]
    for each in group.comparisons:
        if each.stream.discrepancy and f"{each.name}_discrepancy" not in sampled:
            terms.append(field_of(group, "discrepancy", each.stream.discrepancy, each))
    fixed = {kind: parts for kind, parts in group.fixed.items() if kind != "discrepancy"}
    return replace(group, terms=terms, fixed=fixed)
