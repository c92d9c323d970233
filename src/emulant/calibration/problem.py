"""A calibration problem: its parameters, their priors, and the likelihood as plain callables."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import xarray as xr

from emulant.arrays import Array, Seed
from emulant.calibration import model, refitting
from emulant.calibration.adjustments import adjusted
from emulant.calibration.build import build, compared, refocused, shared_names
from emulant.calibration.model import Group, State
from emulant.calibration.parameters import Parameters
from emulant.calibration.solvers.choice import Preparation, solvers_for
from emulant.calibration.solvers.latent import exact_solver
from emulant.calibration.solvers.nodes import Forecast
from emulant.calibration.solvers.projected import Projected
from emulant.calibration.solvers.runs import of_runs
from emulant.calibration.solvers.statistics import Statistics
from emulant.calibration.solvers.together import Independent, clusters
from emulant.calibration.stated_priors import Priors
from emulant.calibration.streams import JointStreams, Stream
from emulant.emulation.emulator import Emulator
from emulant.errors import InputError
from emulant.parallel import one_thread, team
from emulant.priors import Joint, Prior

Emulators: TypeAlias = Emulator | Sequence[Emulator]
Streams: TypeAlias = Stream | JointStreams | Sequence[Stream | JointStreams]

PREPARING = 256  # The draws at which solvers are prepared.
NUDGE = 1e-3  # The share of the way from the best fit to a draw over which a slope is taken.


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
        priors: Priors | None = None,
        fixed: Mapping[str, object] | None = None,
        *,
        values: Mapping[str, Array] | None = None,
        refit: bool = True,
    ) -> "Problem":
        """Set a problem up, from the arguments of `calibrate`.

        Simulated `values`, by stream and in the model's units, replace the observed ones. With
        `refit`, an output that is observed in part is fitted again there, if that predicts better.
        """
        emulators = _listed(emulator, (Emulator,), "an emulator from fit or load, or a Simulator")
        streams = _listed(streams, (Stream, JointStreams), "a Stream")
        with team():
            comparisons = compared(streams, emulators, values or {})
            comparisons = refocused(comparisons) if refit else comparisons
            every = [comparison for some in comparisons for comparison in some]
            parameters = Parameters.of(every, emulators, priors, fixed)
            parameters.check_overlap()
            shared = shared_names(comparisons)
            groups = [
                build(stream.name, some, stream.covariance, parameters, shared)
                for stream, some in zip(streams, comparisons, strict=True)
            ]
            groups, statistics = adjusted(groups, parameters)
        return cls(parameters, groups, list(map(exact_solver, groups, statistics)))

    @classmethod
    def of_groups(cls, parameters: Parameters, groups: Sequence[Group]) -> "Problem":
        """Return the problem of these groups as they stand, with their exact solvers."""
        return cls(parameters, list(groups), [exact_solver(g, Statistics.of(g)) for g in groups])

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
        values = self.parameters.values(x)
        return self._total(x, values, self._states(x, values))

    def dense_log_likelihood(self, x: Array) -> Array:
        """Return `log_likelihood` by the dense algebra of `model.py`, one point at a time."""
        values = self.parameters.values(x)
        states = self._states(x, values)
        logs = [
            model.log_likelihood(self.groups, values[[i]], [state.take([i]) for state in states])
            for i in range(len(x))
        ]
        return np.asarray(self.parameters.log_odds(x) + logs)

    def log_density(self, x: Array) -> Array:
        """Return the log likelihood plus the log prior density."""
        density = self.joint.logpdf(x)
        inside = np.isfinite(density)
        if inside.any():
            density[inside] += self.log_likelihood(x[inside])
        return density

    def gradient(self, x: Array) -> tuple[Array, Array]:
        """Return the log likelihood, and its gradient in the model's parameters (else zero).

        With a family or regimes, the gradient is that of a normal approximation.
        """
        values, states, pullbacks = self.parameters.values(x), [], []
        for group, _, nuisance in self._split(x):
            weights, variances, pullback = group.linearise(values)
            states.append(State(weights, variances, nuisance))
            pullbacks.append(pullback)
        slopes = np.zeros(values.shape)
        for cluster in self._clusters:
            gradients = cluster.gradients(values, [states[i] for i in cluster.members])
            for i, (d_weights, d_variances) in zip(cluster.members, gradients, strict=True):
                slopes += pullbacks[i](d_weights, d_variances)
        slopes = np.pad(slopes[:, self.parameters.free], ((0, 0), (0, len(self.nuisance))))
        return self._total(x, values, states), slopes

    def evaluate(self, x: Array) -> Iterator[tuple[Group, Projected, State]]:
        """Yield each group and its solver, with the weights, variances and nuisance at points.

        An output that has regimes is in the one that explains the observations best.
        """
        values = self.parameters.values(x)
        states = self._states(x, values)
        for cluster in self._clusters:
            resolved = cluster.resolved(values, [states[i] for i in cluster.members])
            for i, state in zip(cluster.members, resolved, strict=True):
                states[i] = state
        return zip(self.groups, self.solvers, states, strict=True)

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
        states = [state for *_, state in self.evaluate(x)]
        rest = sum(solver.statistics.rest for solver in self.solvers)
        distances = [c.distance([states[i] for i in c.members]) for c in self._clusters]
        return np.asarray(rest + np.sum(distances, axis=0))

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
        return [
            solvers_for(solver, sampled_groups, any(s.is_truncated for s in group.sources))
            for group, solver in zip(self.groups, self.solvers, strict=True)
        ]

    def tabulated(self, near: Array | None = None) -> "Problem":
        """Return the same posterior with each group's fastest solver, which has other columns.

        The solvers are prepared for the prior, or for points `near` the posterior, the best first.
        `natural` turns the new problem's points back.
        """
        if all(len(ways) == 1 for ways in self.choices):
            return self
        draws = self.joint.sample(PREPARING, 0) if near is None else near
        with one_thread():
            forecasts = self.forecasts(draws, best_first=near is not None)
            pairs = zip(self.choices, forecasts, strict=True)
            solvers = [ways[0](forecast) for ways, forecast in pairs]
        return replace(self, solvers=solvers)

    def forecasts(self, points: Array, best_first: bool) -> list[Forecast]:
        """Return what each group's solvers are prepared from: draws, of which one may be a fit."""
        forecasts = [Forecast.of(state) for *_, state in self.evaluate(points)]
        if best_first:
            nudged = points[0] + NUDGE * (points - points[0])
            for i, (*_, state) in enumerate(self.evaluate(nudged)):
                if not state.failed.any():
                    linearised = state.weights[0] + (state.weights - state.weights[0]) / NUDGE
                    forecasts[i] = forecasts[i]._replace(linearised=linearised)
        return forecasts

    def natural(self, x: Array, rng: Seed = 0) -> tuple[Array, Array]:
        """Return points with the error terms' own hyperparameters, and a log weight for each.

        This problem's log likelihood less that weight is the model's at those points.
        """
        generator, points, log_weights = np.random.default_rng(rng), [], []
        pairs = zip(self.groups, self.solvers, strict=True)
        summed = any(group.terms and not solver.priors for group, solver in pairs)
        for some in np.array_split(x, 1 + summed * len(x) // PREPARING):
            states = [State(some[:, :0], some[:, :0], own) for *_, own in self._split(some)]
            if summed:  # Only a sum over nodes needs the surrogates here.
                states = [state for *_, state in self.evaluate(some)]
            found = [
                s.hyperparameters(*state, generator)
                for s, state in zip(self.solvers, states, strict=True)
            ]
            points.append(
                np.hstack([some[:, : len(self.parameters.priors)], *(v for v, _ in found)])
            )
            log_weights.append(sum((weights for _, weights in found), np.zeros(len(some))))
        return np.vstack(points), np.concatenate(log_weights)

    def refitted(self, index: int, points: Array) -> "Problem":
        """Return the problem with one group's sites and basis fitted at posterior points."""
        group, _, state = list(self.evaluate(points))[index]
        if not (group.response or any(source.is_truncated for source in group.sources)):
            return self
        groups, solvers = list(self.groups), list(self.solvers)
        groups[index] = group = refitting.near(group, self.parameters.values(points), state)
        solvers[index] = exact_solver(group, Statistics.of(group))
        return replace(self, groups=groups, solvers=solvers)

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

    def _states(self, x: Array, values: Array) -> list[State]:
        """Return each group's state. A surrogate that several groups see is evaluated once.

        It is also evaluated once for neighbouring points that differ only in the error terms.
        """
        is_new = np.r_[True, (values[1:] != values[:-1]).any(1)]
        rows = np.cumsum(is_new) - 1
        known, states = dict[object, tuple[Array, Array]](), []
        for (group, _, nuisance), key in zip(self._split(x), self._keys, strict=True):
            if key not in known:
                known[key] = group.evaluate(values[is_new])
            weights, variances = known[key]
            states.append(State(weights[rows], variances[rows], nuisance))
        return states

    def _total(self, x: Array, values: Array, states: list[State]) -> Array:
        total = self.parameters.log_odds(x)
        for cluster in self._clusters:
            total = total + cluster.log_likelihood(values, [states[i] for i in cluster.members])
        for group, state in zip(self.groups, states, strict=True):
            if any(source.is_truncated for source in group.sources):
                total[state.failed] = -np.inf
        return total

    @cached_property
    def _keys(self) -> list[object]:
        return [tuple(source.key for source in group.sources) for group in self.groups]

    @cached_property
    def _clusters(self) -> list[Independent]:
        return clusters(self.groups, self.solvers)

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
