"""The emulator's error and the discrepancy together, given the residuals of a calibrated stream."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from emulant.arrays import Array, evenly
from emulant.calibration.algebra import multiply
from emulant.calibration.build import field_of
from emulant.calibration.errors.detail import Detail
from emulant.calibration.errors.fields import Field
from emulant.calibration.model import EMULATOR, Group
from emulant.calibration.problem import Problem, Streams
from emulant.calibration.projections.conditioning import Summand, corrections
from emulant.calibration.projections.discrepancy import ExtendedDetail, ExtendedField
from emulant.calibration.projections.emulated import PROBES, ExtendedBlock, errors_between
from emulant.calibration.projections.inputs import Inputs
from emulant.calibration.projections.values import Regime
from emulant.calibration.regimes import RegimeSource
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
    problem = Problem.of(emulator, owners[0][0], fixed=held, refit=False)  # It needs every cell.
    if missing := [key for key in problem.names if key not in sample]:
        raise InputError(f"The posterior has no {missing}. Give the stream that it was made with.")
    return problem


class Measurements:
    """A stream's residuals at each posterior draw, and all the errors that add up to them."""

    def __init__(
        self, problem: Problem, name: str, sample: xr.Dataset, rng: np.random.Generator
    ) -> None:
        points = problem.points(sample)
        ((group, solver, self._state),) = problem.evaluate(points)
        self._statistics = solver.statistics
        if "discrepancy" in group.fixed:
            group = _with_fixed_fields_as_terms(group)
            self._statistics = Statistics.of(group)
        own = [each for each in group.comparisons if each.stream.output == name]
        self._comparison = next((each for each in own if each.stream.discrepancy), own[0])
        self._source = next(s for s in group.sources if self._comparison.name in s.streams)
        self._group, self._matrix, self._rng = group, self._statistics.matrix, rng
        self._values = problem.parameters.values(points)
        self._observed = Inputs(self._values[:, self._source.columns], self._source.controls)
        self._hyperparameters = [
            points[:, [problem.names.index(key) for key in term.priors]]
            for term in self._statistics.terms
        ]

    def regimes(self, inputs: Inputs, cells: Array, forced_mean: bool) -> list[Regime]:
        """Return each regime's model of some cells, with its errors given the residuals."""
        summands, extended = self._unshared(), list[ExtendedField | ExtendedDetail]()
        for index, term in enumerate(self._statistics.terms):
            scales, shapes = term.locate(self._hyperparameters[index])
            given = scales, shapes, self._comparison, inputs
            if isinstance(term, Field) and term.name == f"{self._comparison.name}_discrepancy":
                extended.append(ExtendedField(term, *given, cells, self._matrix, self._rng))
            elif isinstance(term, Detail) and term.stream == self._comparison.name:
                extended.append(ExtendedDetail(term, *given, self._matrix, self._rng))
            else:
                covariance = partial(self._statistics.covariance, index)
                summands.append(Summand.drawn(scales**2, shapes, covariance, self._rng))
        sources = self._source.regimes or (self._source,)
        blocks = [
            self._blocks(source, self._regime == number, inputs, forced_mean)
            for number, source in enumerate(sources)
        ]
        summands += [summand for each in extended for summand in each.summands]
        summands += [block.summand for some in blocks for block in some]

        predicted = self._group.mean @ self._matrix.T
        predicted = predicted + self._state.weights @ (self._group.loadings @ self._matrix.T)
        moves = corrections(self._group.values @ self._matrix.T - predicted, summands)
        departures = [each.given(moves) for each in extended]
        return [
            Regime(source.output, [block.given(moves) for block in some], departures)
            for source, some in zip(sources, blocks, strict=True)
        ]

    def known_regimes(self, inputs: Inputs) -> Array:
        """Return the regime (settings, draws) that was observed, or -1 at any other inputs."""
        same = (inputs.all() == self._observed.all()[:, :1]).all(-1)
        return np.where(same.T, self._regime, -1)

    @property
    def _regime(self) -> Array:
        """The regime that explains the observations at each draw. Only it has any weights."""
        if not isinstance(self._source, RegimeSource):
            return np.zeros(len(self._values), int)
        return np.asarray((np.abs(self._state.weights) @ self._source.masks[0].T).argmax(1))

    def _unshared(self) -> list[Summand]:
        """Return the fixed errors that the projection does not share, and other outputs' errors."""
        group, source = self._group, self._source
        others = [each for each in group.sources if each is not source]
        fixed = group.parts()
        if not source.forced_mean:  # Its remainder is shared, but for what a link's curvature adds.
            linear_parts = len(source.leading.seen(source.leading.model.remainder))
            fixed = group.parts(EMULATOR) + source.remainder[linear_parts:]
            fixed += [part for each in others for part in each.remainder]
        summands = [self._by_itself(np.ones(len(self._values)), fixed)]
        for other in others:
            summands += map(self._by_itself, other.evaluate(self._values)[1].T, other.blocks)
        return summands

    def _by_itself(self, variances: Array, parts: list[Covariance]) -> Summand:
        covariance = multiply(parts, self._matrix) @ self._matrix.T
        return Summand.of_one_shape(variances, covariance, self._rng)

    def _blocks(
        self, source: Source, observed: Array, inputs: Inputs, forced_mean: bool
    ) -> list[ExtendedBlock]:
        """Return one regime's errors, block by block, given at which draws it was `observed`."""
        probes = evenly(np.arange(len(self._values)), PROBES)
        settings = np.concatenate([self._observed.all(probes), inputs.all(probes)], axis=1)
        counts = len(source.controls), len(inputs.settings)
        forced = np.repeat([source.forced_mean, forced_mean], counts)
        errors = errors_between(source.model, settings, forced, counts[0])
        variances = [*source.evaluate(self._values)[1].T, np.ones(len(self._values))]
        return [
            ExtendedBlock(error, variance, observed, source, self._matrix, self._rng)
            for error, variance in zip(errors, variances, strict=True)
        ]


def _with_fixed_fields_as_terms(group: Group) -> Group:
    """Return the group with a term for each discrepancy, though its scale and ranges be fixed."""
    terms, sampled = list(group.terms), [term.name for term in group.terms]
    for each in group.comparisons:
        if each.stream.discrepancy and f"{each.name}_discrepancy" not in sampled:
            terms.append(field_of(group, "discrepancy", each.stream.discrepancy, each))
    fixed = {kind: parts for kind, parts in group.fixed.items() if kind != "discrepancy"}
    return replace(group, terms=terms, fixed=fixed)
