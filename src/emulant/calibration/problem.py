"""A calibration problem: its parameters, their priors, and the likelihood as plain callables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from emulant.arrays import Array, evenly
from emulant.calibration.adjustments.inflation import inflated
from emulant.calibration.adjustments.shrinkage import denoised
from emulant.calibration.comparison import Comparison
from emulant.calibration.model import Group
from emulant.calibration.parameters import Parameters
from emulant.calibration.solvers.projected import Diagonalised, Projected
from emulant.calibration.solvers.quadrature import (
    FEWEST_STATES,
    MAX_SUMS,
    ROUGHEST,
    WHOLE_SUMS,
    Tabulated,
    tabulate,
)
from emulant.calibration.solvers.runs import of_runs
from emulant.calibration.solvers.statistics import Statistics
from emulant.calibration.streams import JointStreams, Stream
from emulant.emulation.emulator import Emulator
from emulant.errors import InputError
from emulant.parallel import one_thread
from emulant.priors import Joint, Prior


@dataclass(frozen=True, eq=False)
class Problem:
    """What `calibrate` samples, for those who want the likelihood itself. Make one with `of`.

    Points `x` have shape (n, p), with a column for each of `names`: first the model's free
    `parameters`, then the scale, form and ranges of each sampled error term. The likelihood is
    smooth in the scales, and steps in the forms and ranges. Results for each stream come in a dict
    by name, in which joint streams are one entry.
    """

    parameters: Parameters
    groups: list[Group]
    solvers: list[Projected]

    @classmethod
    def of(
        cls,
        emulator: Emulator | Sequence[Emulator],
        streams: Stream | JointStreams | Sequence[Stream | JointStreams],
        priors: Mapping[str, Any] | None = None,
        fixed: Mapping[str, Any] | None = None,
        *,
        values: Mapping[str, Array] | None = None,
    ) -> "Problem":
        """Set a problem up, from the arguments of `calibrate`.

        Simulated `values`, by stream and in the model's units, replace the observed ones.
        """
        emulators = _listed(emulator, (Emulator,), "an emulator from fit or load")
        streams = _listed(streams, (Stream, JointStreams), "a Stream")
        members = [s.streams if isinstance(s, JointStreams) else [s] for s in streams]
        names = [stream.name for joined in members for stream in joined]
        if len(set(names)) < len(names):
            raise InputError(f"The streams are called {names}. Give each its own name=.")
        with one_thread():
            items = [
                [
                    Comparison.of(s, emulators, (values or {}).get(s.name), stream not in joined)
                    for s in joined
                ]
                for stream, joined in zip(streams, members, strict=True)
            ]
            parameters = Parameters.of(
                [i for some in items for i in some], emulators, priors, fixed
            )
            parameters.check_overlap()
            groups = [
                denoised(Group.of(stream.name, joined, stream.covariance, parameters.space.names))
                for stream, joined in zip(streams, items, strict=True)
            ]
            reductions = [Statistics.of(g) for g in groups]
            groups = inflated(groups, reductions, parameters)
        likelihoods = [
            (Projected if g.terms else Diagonalised)(
                replace(each, power=g.power, typical=g.typical)
            )
            for g, each in zip(groups, reductions, strict=True)
        ]
        return cls(parameters, groups, likelihoods)

    @cached_property
    def priors(self) -> dict[str, Prior]:
        """The prior of each column. A category with L levels is a uniform number from 0 to L."""
        priors = dict(self.parameters.priors)
        for likelihood in self.solvers:
            priors |= likelihood.priors
        return priors

    @cached_property
    def joint(self) -> Joint:
        """Those priors as one distribution."""
        return Joint(self.priors.values())

    @property
    def names(self) -> list[str]:
        return list(self.priors)

    @property
    def nuisance(self) -> list[str]:
        """The names of the error terms' columns."""
        return self.names[len(self.parameters.priors) :]

    def log_likelihood(self, x: Array) -> Array:
        """Return the log likelihood of each point."""
        return sum(
            (each(*state) for _, each, state in self.evaluate(x)), self.parameters.log_odds(x)
        )

    def log_density(self, x: Array) -> Array:
        """Return the log likelihood plus the log prior density."""
        density = self.joint.logpdf(x)
        inside = np.isfinite(density)
        if inside.any():
            density[inside] += self.log_likelihood(x[inside])
        return density

    def gradient(self, x: Array) -> tuple[Array, Array]:
        """Return the log likelihood, and its gradient in the model's parameters (else zero)."""
        values, total = self.parameters.values(x), self.parameters.log_odds(x)
        slopes = np.zeros(values.shape)
        for group, likelihood, nuisance in self._split(x):
            weights, variances, pullbacks = zip(
                *(s.linearise(values) for s in group.sources), strict=True
            )
            state = np.hstack(weights), np.hstack(variances), nuisance
            total = total + likelihood(*state)
            d_weights, d_variances = likelihood.gradient(*state)
            for w, v, pullback in zip(weights, variances, pullbacks, strict=True):
                slopes += pullback(d_weights[:, : w.shape[1]], d_variances[:, : v.shape[1]])
                d_weights, d_variances = d_weights[:, w.shape[1] :], d_variances[:, v.shape[1] :]
        return total, np.pad(slopes[:, self.parameters.free], ((0, 0), (0, len(self.nuisance))))

    def evaluate(self, x: Array) -> Iterator[tuple[Group, Projected, tuple[Array, Array, Array]]]:
        """Yield each group and its likelihood, with the weights, variances and errors' columns."""
        values, known = self.parameters.values(x), dict[object, tuple[Array, Array]]()
        for group, likelihood, nuisance in self._split(x):
            for source in group.sources:
                if source.key not in known:
                    known[source.key] = source.evaluate(values)
            weights, variances = zip(*(known[source.key] for source in group.sources), strict=True)
            yield group, likelihood, (np.hstack(weights), np.hstack(variances), nuisance)

    def means(self, x: Array) -> dict[str, Array]:
        """Return each stream's predicted values (n, values), to compare with `groups[i].values`."""
        return {g.name: g.mean + state[0] @ g.loadings for g, _, state in self.evaluate(x)}

    def distances(self, x: Array) -> dict[str, Array]:
        """Return each stream's squared Mahalanobis distance, which is chi-square with `freedom`."""
        return {g.name: e.split(*state)[0] + e.statistics.rest for g, e, state in self.evaluate(x)}

    @property
    def freedom(self) -> dict[str, int]:
        pairs = zip(self.groups, self.solvers, strict=True)
        return {group.name: likelihood.statistics.freedom for group, likelihood in pairs}

    def precisions(self, x: Array) -> dict[str, tuple[Array, Array]]:
        """Return each stream's weights w (n, r), and the precision (n, r, r) of its view of them.

        With the Jacobian J of w, the Fisher information of the stream's mean is JᵀPJ.
        """
        return {g.name: (state[0], e.precision(*state)) for g, e, state in self.evaluate(x)}

    def run_log_likelihood(
        self, runs: Mapping[str, xr.DataArray] | xr.Dataset, errors: Array | None = None
    ) -> Array:
        """Return the log likelihood of each run's own output, with no emulator error.

        `runs` has each output over (run, ...). Sampled error terms are averaged over their priors,
        or set to `errors`, the values of `nuisance`. A run with gaps gives NaN.
        """
        point = np.zeros((1, len(self.names)))
        point[0, len(self.parameters.priors) :] = 0 if errors is None else errors
        total: Any = 0.0
        for group, _, nuisance in self._split(point):
            total = total + of_runs(group, runs, None if errors is None else nuisance)
        return np.asarray(total)

    def points(self, posterior: xr.DataTree | xr.Dataset) -> Array:
        """Return the draws of a result of `calibrate` as points, one chain after another."""
        return self.parameters.points(posterior, self.nuisance)

    def tabulated(self, near: Array | None = None) -> "Problem":
        """Return the same posterior in the form that is fastest to sample.

        A stream's sampled terms become one uniform column. `natural` turns its points back.
        The tables are made for the prior, or for draws `near` the posterior, with more care.
        """
        if not self.nuisance:
            return self
        draws = self.joint.sample(256, 0) if near is None else evenly(near, 256)
        most = MAX_SUMS if near is None else WHOLE_SUMS
        with one_thread():
            found = self.evaluate(draws)
            likelihoods = [tabulate(each, *state[:2], most) for _, each, state in found]
        return replace(self, solvers=likelihoods)

    def natural(self, x: Array) -> tuple[Array, Array]:
        """Return points of the untabulated problem, and the log weight in their likelihood here."""
        columns, weight = [x[:, : len(self.parameters.priors)]], np.zeros(len(x))
        for group, likelihood, nuisance in self._split(x):
            values, log_weight = likelihood.natural(nuisance)
            forms = [name.endswith("_form") for term in group.terms for name in term.priors]
            columns.append(np.where(forms, np.floor(values), values))
            weight += log_weight
        return np.hstack(columns), weight

    def table_offset(self, fast: "Problem", x: Array) -> float | None:
        """Return what the `tabulated` problem's log likelihood lacks at its draws, if a constant.

        None means that a table is not to be trusted: it is inexact, or few states hold the draws.
        """
        tables = [(each, own) for _, each, own in fast._split(x) if isinstance(each, Tabulated)]
        if not all(table.visited(own) > FEWEST_STATES for table, own in tables):
            return None
        if all(table.statistics in (e.statistics for e in self.solvers) for table, _ in tables):
            return 0.0
        points, weight = fast.natural(x := evenly(x, 64))
        gaps = self.log_likelihood(points) - fast.log_likelihood(x) + weight
        return float(gaps.mean()) if gaps.std() < ROUGHEST else None

    def sketched(self) -> "Problem":
        """Return a cheaper problem with rough emulator variances, or itself if the runs are few."""
        if all(s.model.sketch is s.model for group in self.groups for s in group.sources):
            return self
        groups = [replace(g, sources=[s.sketched() for s in g.sources]) for g in self.groups]
        return replace(self, groups=groups)

    def _split(self, x: Array) -> Iterator[tuple[Group, Projected, Array]]:
        start = len(self.parameters.priors)
        if x.ndim != 2 or x.shape[1] != len(self.priors):
            raise InputError(
                f"The points have shape {x.shape}. Give a column for each of {self.names}."
            )
        for group, likelihood in zip(self.groups, self.solvers, strict=True):
            yield group, likelihood, x[:, start : start + len(likelihood.priors)]
            start += len(likelihood.priors)


def _listed(given: Any, kinds: tuple[type, ...], what: str) -> list[Any]:
    items = list(given) if isinstance(given, list | tuple) else [given]
    if not items or not all(isinstance(item, kinds) for item in items):
        found = ", ".join(type(item).__name__ for item in items) or "an empty list"
        raise InputError(f"Expected {what}, or a list of them, but got {found}.")
    return items
