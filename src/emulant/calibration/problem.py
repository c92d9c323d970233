"""A calibration problem: its parameters, their priors, and the likelihood as plain callables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from emulant.arrays import Array, Seed
from emulant.calibration.adjustments import adjusted
from emulant.calibration.build import build, compared
from emulant.calibration.model import Group, State
from emulant.calibration.parameters import Parameters
from emulant.calibration.solvers.choice import Preparation, solvers_for
from emulant.calibration.solvers.projected import Projected, projected
from emulant.calibration.solvers.runs import of_runs
from emulant.calibration.solvers.statistics import Statistics
from emulant.calibration.streams import JointStreams, Stream
from emulant.emulation.emulator import Emulator
from emulant.errors import InputError
from emulant.parallel import one_thread
from emulant.priors import Joint, Prior

Emulators: TypeAlias = Emulator | Sequence[Emulator]
Streams: TypeAlias = Stream | JointStreams | Sequence[Stream | JointStreams]

PREPARING = 256  # The draws at which solvers are prepared.


@dataclass(frozen=True, eq=False)
class Problem:
    """What `calibrate` samples, for those who want the likelihood itself. Make one with `of`.

    Points `x` have shape (n, p), with a column for each of `names`: first the model's free
    `parameters`, then the hyperparameters of the error terms. The likelihood is smooth in their
    scales, and steps in their forms and ranges. Results for each stream come in a dict by name, in
    which joint streams are one entry.

    Examples
    --------
    >>> import numpy as np, emulant as em
    >>> runs = em.design({"a": (0, 1)}, 12, rng=0)
    >>> emulator = em.fit(runs.assign(y=2 * runs["a"]))
    >>> problem = em.Problem.of(emulator, em.Stream("y", 1.0, sd=0.1, discrepancy=None))
    >>> problem.log_likelihood(np.array([[0.5], [0.6]])).round(1)
    array([ 1.4, -0.6])
    """

    parameters: Parameters
    groups: list[Group]
    solvers: list[Projected]

    @classmethod
    def of(
        cls,
        emulator: Emulators,
        streams: Streams,
        priors: Mapping[Any, object] | None = None,
        fixed: Mapping[str, object] | None = None,
        *,
        values: Mapping[str, Array] | None = None,
    ) -> "Problem":
        """Set a problem up, from the arguments of `calibrate`.

        Simulated `values`, by stream and in the model's units, replace the observed ones.
        """
        emulators = _listed(emulator, (Emulator,), "an emulator from fit or load")
        streams = _listed(streams, (Stream, JointStreams), "a Stream")
        with one_thread():
            comparisons = compared(streams, emulators, values or {})
            every = [comparison for some in comparisons for comparison in some]
            parameters = Parameters.of(every, emulators, priors, fixed)
            parameters.check_overlap()
            groups = [
                build(stream.name, some, stream.covariance, parameters)
                for stream, some in zip(streams, comparisons, strict=True)
            ]
            groups, statistics = adjusted(groups, parameters)
        return cls(parameters, groups, list(map(projected, statistics)))

    @classmethod
    def of_groups(cls, parameters: Parameters, groups: Sequence[Group]) -> "Problem":
        """Return the problem of these groups as they stand, with their exact solvers."""
        return cls(parameters, list(groups), [projected(Statistics.of(g)) for g in groups])

    def only(self, names: Sequence[str]) -> "Problem":
        """Return the problem of some of the groups."""
        chosen = [i for i, group in enumerate(self.groups) if group.name in names]
        groups, solvers = [self.groups[i] for i in chosen], [self.solvers[i] for i in chosen]
        return replace(self, groups=groups, solvers=solvers)

    def holding(self, point: Array) -> "Problem":
        """Return the problem with its error terms fixed at their hyperparameters in one point."""
        groups = [group.holding(nuisance[0]) for group, _, nuisance in self._split(point[None])]
        return Problem.of_groups(self.parameters, groups)

    @cached_property
    def joint(self) -> Joint:
        """The prior of all the columns."""
        priors = {name: prior for each in self.solvers for name, prior in each.priors.items()}
        return self.parameters.joint.extended(priors)

    @cached_property
    def priors(self) -> dict[str, Prior]:
        """The prior of each column. A category with L levels is a uniform number from 0 to L."""
        return dict(zip(self.joint.names, self.joint.priors, strict=True))

    @property
    def names(self) -> list[str]:
        """The name of each column."""
        return list(self.priors)

    @property
    def nuisance(self) -> list[str]:
        """The names of the error terms' columns."""
        return self.names[len(self.parameters.priors) :]

    def log_likelihood(self, x: Array) -> Array:
        """Return the log likelihood of each point."""
        total = self.parameters.log_odds(x)
        for _, solver, state in self.evaluate(x):
            total = total + solver.log_likelihood(*state)
        return total

    def dense_log_likelihood(self, x: Array) -> Array:
        """Return `log_likelihood` by the dense algebra of `model.py`, one point at a time."""
        total = self.parameters.log_odds(x)
        for group, _, state in self.evaluate(x):
            total = total + np.array(list(map(group.log_likelihood, *state)))
        return total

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
        for group, solver, nuisance in self._split(x):
            linearised = [source.linearise(values) for source in group.sources]
            weights, variances, pullbacks = zip(*linearised, strict=True)
            state = State(np.hstack(weights), np.hstack(variances), nuisance)
            total = total + solver.log_likelihood(*state)
            d_weights, d_variances = solver.gradient(*state)
            for w, v, pullback in zip(weights, variances, pullbacks, strict=True):
                slopes += pullback(d_weights[:, : w.shape[1]], d_variances[:, : v.shape[1]])
                d_weights, d_variances = d_weights[:, w.shape[1] :], d_variances[:, v.shape[1] :]
        return total, np.pad(slopes[:, self.parameters.free], ((0, 0), (0, len(self.nuisance))))

    def evaluate(self, x: Array) -> Iterator[tuple[Group, Projected, State]]:
        """Yield each group and its solver, with the weights, variances and nuisance at points."""
        values, known = self.parameters.values(x), dict[object, tuple[Array, Array]]()
        for group, solver, nuisance in self._split(x):
            for source in group.sources:
                if source.key not in known:
                    known[source.key] = source.evaluate(values)
            weights, variances = zip(*(known[source.key] for source in group.sources), strict=True)
            yield group, solver, State(np.hstack(weights), np.hstack(variances), nuisance)

    def means(self, x: Array) -> dict[str, Array]:
        """Return each stream's predicted values (n, values), to compare with `groups[i].values`."""
        return {group.name: group.prediction(state.weights) for group, _, state in self.evaluate(x)}

    def distances(self, x: Array) -> dict[str, Array]:
        """Return each stream's squared Mahalanobis distance, which is chi-square with `freedom`."""
        return {
            group.name: solver.split(*state)[0] + solver.statistics.rest
            for group, solver, state in self.evaluate(x)
        }

    def joint_distance(self, x: Array) -> Array:
        """Return the squared distance of all streams together, with the sum of their `freedom`."""
        return np.asarray(np.sum(list(self.distances(x).values()), axis=0))

    @property
    def freedom(self) -> dict[str, int]:
        """The degrees of freedom of each stream's distance."""
        pairs = zip(self.groups, self.solvers, strict=True)
        return {group.name: solver.statistics.degrees_of_freedom for group, solver in pairs}

    def precisions(self, x: Array) -> dict[str, tuple[Array, Array]]:
        """Return each stream's weights w (n, r), and the precision (n, r, r) of its view of them.

        With the Jacobian J of w, the Fisher information of the stream's mean is JᵀPJ.
        """
        return {
            group.name: (state.weights, solver.precision(*state))
            for group, solver, state in self.evaluate(x)
        }

    def run_log_likelihood(
        self, runs: Mapping[str, xr.DataArray] | xr.Dataset, errors: Array | None = None
    ) -> Array:
        """Return the log likelihood of each run's own output, with no emulator error.

        `runs` has each output over (run, ...). Sampled error terms are averaged over their priors,
        or set to `errors`, the values of `nuisance`. A run with gaps gives NaN.
        """
        point = np.zeros((1, len(self.names)))
        point[0, len(self.parameters.priors) :] = 0 if errors is None else errors
        logs = [
            of_runs(group, runs, None if errors is None else nuisance[0])
            for group, _, nuisance in self._split(point)
        ]
        return np.asarray(np.sum(logs, axis=0))

    def points(self, posterior: xr.DataTree | xr.Dataset) -> Array:
        """Return the draws of a result of `calibrate` as points, one chain after another."""
        return self.parameters.points(posterior, self.nuisance)

    @cached_property
    def choices(self) -> list[list[Preparation]]:
        """Each group's solvers, from the fastest to the exact one."""
        sampled_groups = sum(bool(solver.priors) for solver in self.solvers)
        return [solvers_for(solver, sampled_groups) for solver in self.solvers]

    def tabulated(self, near: Array | None = None) -> "Problem":
        """Return the same posterior with each group's fastest solver, which has other columns.

        The solvers are prepared for the prior, or for points `near` the posterior, the best first.
        `natural` turns the new problem's points back.
        """
        if not self.nuisance:
            return self
        draws = self.joint.sample(PREPARING, 0) if near is None else near
        with one_thread():
            pairs = zip(self.choices, self.evaluate(draws), strict=True)
            solvers = [ways[0](state.weights, state.variances) for ways, (*_, state) in pairs]
        return replace(self, solvers=solvers)

    def natural(self, x: Array, rng: Seed = 0) -> tuple[Array, Array]:
        """Return points with the error terms' own hyperparameters, and a log weight for each.

        This problem's log likelihood less that weight is the model's at those points.
        """
        generator, columns = np.random.default_rng(rng), [x[:, : len(self.parameters.priors)]]
        total = np.zeros(len(x))
        for group, solver, nuisance in self._split(x):
            if group.terms:
                summed = not solver.priors  # Only a sum over nodes needs the surrogates here.
                moments = self._moments(group, x) if summed else (x[:, :0], x[:, :0])
                values, log_weights = solver.hyperparameters(*moments, nuisance, generator)
                columns.append(values)
                total += log_weights
        return np.hstack(columns), total

    def solver_errors(self, fast: "Problem", x: Array) -> Array:
        """Return what each of another problem's solvers lacks of the log likelihood at its points.

        The result has shape (groups, points). A constant does not change the posterior.
        """
        rng, gaps = np.random.default_rng(0), []
        for exact, (_, solver, state) in zip(self.solvers, fast.evaluate(x), strict=True):
            values, log_weights = solver.hyperparameters(*state, rng)
            wanted = exact.log_likelihood(state.weights, state.variances, values)
            gaps.append(wanted - (solver.log_likelihood(*state) - log_weights))
        return np.reshape(gaps, (-1, len(x)))

    def sketched(self) -> "Problem":
        """Return a cheaper problem, with variances from a subset of the runs, or else itself."""
        sources = [source for group in self.groups for source in group.sources]
        if all(source.model.approximation is source.model for source in sources):
            return self
        groups = [replace(g, sources=[s.approximation() for s in g.sources]) for g in self.groups]
        return replace(self, groups=groups)

    def _moments(self, group: Group, x: Array) -> tuple[Array, Array]:
        """Return a group's weights and variances at many points, a batch at a time."""
        batches = np.array_split(self.parameters.values(x), 1 + len(x) // PREPARING)
        found = [zip(*(s.evaluate(some) for s in group.sources), strict=True) for some in batches]
        weights, variances = zip(*(map(np.hstack, each) for each in found), strict=True)
        return np.vstack(weights), np.vstack(variances)

    def _split(self, x: Array) -> Iterator[tuple[Group, Projected, Array]]:
        start = len(self.parameters.priors)
        if x.ndim != 2 or x.shape[1] != len(self.priors):
            raise InputError(
                f"The points have shape {x.shape}. Give a column for each of {self.names}."
            )
        for group, solver in zip(self.groups, self.solvers, strict=True):
            yield group, solver, x[:, start : start + len(solver.priors)]
            start += len(solver.priors)


def _listed(given: Any, kinds: tuple[type, ...], what: str) -> list[Any]:
    items = list(given) if isinstance(given, list | tuple) else [given]
    if not items or not all(isinstance(item, kinds) for item in items):
        found = ", ".join(type(item).__name__ for item in items) or "an empty list"
        raise InputError(f"Expected {what}, or a list of them, but got {found}.")
    return items
