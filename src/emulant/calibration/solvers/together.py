"""The likelihood of several groups: independent, in shared regimes, or with shared errors."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import log_sum
from emulant.calibration.model import Group, State, shared_roots
from emulant.calibration.regimes import RegimeSource
from emulant.calibration.solvers.projected import (
    BATCH,
    Normals,
    Projected,
    bordered_root,
)

Slopes = list[tuple[Array, Array]]


class Independent:
    """Some groups of a problem, by their indices `members`, whose likelihoods multiply.

    The methods take each member's state, and the parameters' `values` at the same points.
    """

    def __init__(
        self, members: list[int], groups: Sequence[Group], solvers: Sequence[Projected]
    ) -> None:
        self.members = members
        self.groups, self.solvers = [groups[i] for i in members], [solvers[i] for i in members]

    def log_likelihood(self, values: Array, states: list[State]) -> Array:
        pairs = zip(self.solvers, states, strict=True)
        return np.asarray(sum(solver.log_likelihood(*state) for solver, state in pairs))

    def gradients(self, values: Array, states: list[State]) -> Slopes:
        """Return the gradients in each member's weights and variances."""
        return [solver.gradient(*state) for solver, state in zip(self.solvers, states, strict=True)]

    def resolved(self, values: Array, states: list[State]) -> list[State]:
        """Return the states that describe each member's fit."""
        return states

    def distance(self, states: list[State]) -> Array:
        """Return the squared distance of all the members' statistics, at resolved states."""
        pairs = zip(self.solvers, states, strict=True)
        return np.asarray(sum(solver.split(*state)[0] for solver, state in pairs))


class InRegimes(Independent):
    """Groups whose outputs fall into the same regimes. The sum is outside their product."""

    def log_likelihood(self, values: Array, states: list[State]) -> Array:
        return log_sum(self._by_regime(values, states))

    def gradients(self, values: Array, states: list[State]) -> Slopes:
        regime = self._by_regime(values, states).argmax(0)
        slopes = super().gradients(values, self._in_regime(states, regime))
        masks = (source.masks for source in self._sources)
        pairs = zip(slopes, masks, strict=True)
        return [(d_w * w[regime], d_v * v[regime]) for (d_w, d_v), (w, v) in pairs]

    def resolved(self, values: Array, states: list[State]) -> list[State]:
        return self._in_regime(states, self._by_regime(values, states).argmax(0))

    def _by_regime(self, values: Array, states: list[State]) -> Array:
        logs = self._sources[0].log_probabilities(values).T
        for regime, log in enumerate(logs):
            log += super().log_likelihood(values, self._in_regime(states, regime))
        return logs

    def _in_regime(self, states: list[State], regime: int | Array) -> list[State]:
        return [g.in_regime(state, regime) for g, state in zip(self.groups, states, strict=True)]

    @property
    def _sources(self) -> list[RegimeSource]:
        return [s for group in self.groups for s in group.sources if isinstance(s, RegimeSource)]


class Coupled(Independent):
    """Groups that share errors: an emulator's errors in several outputs, or a systematic one.

    One Cholesky factor of all their statistics gives each group's distribution given those before
    it. That is exact, except that a group which sums over its nodes conditions the later ones at
    its median node alone.
    """

    def log_likelihood(self, values: Array, states: list[State]) -> Array:
        totals = []
        for some in self._batches(states):
            own, joint = self._normals(some)
            root, white = bordered_root(joint.covariance, joint.residual[:, None])
            total = np.zeros(len(root))
            for solver, state, alone, rows in zip(self.solvers, some, own, self._rows, strict=True):
                total += solver.given(state, alone, root[:, rows, rows], white[:, 0, rows])
            totals.append(total)
        return np.concatenate(totals)

    def gradients(self, values: Array, states: list[State]) -> Slopes:
        joint = self._normals(states)[1]
        inverse = np.linalg.inv(joint.covariance)
        solved = np.vecdot(inverse, joint.residual[:, None])
        pairs = zip(self.solvers, self._rows, strict=True)
        return [solver.pulled(solved[:, rows], inverse[:, rows, rows]) for solver, rows in pairs]

    def distance(self, states: list[State]) -> Array:
        return np.concatenate([self._normals(s)[1].split()[0] for s in self._batches(states)])

    def _normals(self, states: list[State]) -> tuple[list[Normals], Normals]:
        """Return each member's distribution alone, and that of all together."""
        own = [solver.normal(*state) for solver, state in zip(self.solvers, states, strict=True)]
        variances = [state.variances for state in states]
        covariance = self._joiner([each.covariance for each in own], variances)
        residual = np.hstack([each.residual for each in own])
        return own, Normals(residual, covariance, np.sum([each.rest for each in own], axis=0))

    def _batches(self, states: list[State]) -> list[list[State]]:
        step = max(BATCH // self._rows[-1].stop ** 2, 32)
        starts = range(0, len(states[0].weights), step)
        return [[state.take(slice(i, i + step)) for state in states] for i in starts]

    @cached_property
    def _rows(self) -> list[slice]:
        ends = np.cumsum([0, *(solver.size for solver in self.solvers)])
        return list(map(slice, ends[:-1], ends[1:]))

    @cached_property
    def _joiner(self) -> "Joiner":
        return Joiner(self.groups, [s.statistics.matrix[: s.size] for s in self.solvers])


class Joiner:
    """Joins the covariances of several groups' statistics, `matrices @ values`, into one."""

    def __init__(self, groups: Sequence[Group], matrices: Sequence[Array]) -> None:
        self._groups = groups
        self._effects = [  # Of each shared error, by way of each common normal, on each statistic.
            root.T[:, :, None] * (group.shared_patterns @ matrix.T)[:, None]
            for group, root, matrix in zip(groups, shared_roots(groups), matrices, strict=True)
        ]

    def __call__(self, covariances: Sequence[Array], variances: Sequence[Array]) -> Array:
        """Return a stack of joint covariances, from each group's own and its blocks' variances."""
        each = zip(self._groups, variances, self._effects, strict=True)
        factors = [np.tensordot(group.shared_sds(v), effects, 1) for group, v, effects in each]
        factor, start = np.concatenate(factors, axis=2), 0
        total = factor.mT @ factor
        for own in covariances:
            rows = slice(start, start := start + own.shape[1])
            total[:, rows, rows] = own
        return np.asarray(total)


def clusters(groups: Sequence[Group], solvers: Sequence[Projected]) -> list[Independent]:
    """Sort a problem's groups into sets that are independent of one another."""
    found: dict[object, list[int]] = {}
    for i, group in enumerate(groups):
        keys = {errors.key for errors in group.shared}
        coupled = any(e.key in keys for other in groups if other is not group for e in other.shared)
        found.setdefault(Coupled if coupled else group.classifier, []).append(i)
    kinds: dict[object, type[Independent]] = {None: Independent, Coupled: Coupled}
    return [kinds.get(key, InRegimes)(members, groups, solvers) for key, members in found.items()]
