"""The distribution of the parameters, and the groups among which variance is divided."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from emulant.arrays import Array
from emulant.calibration.parameters import Parameters
from emulant.calibration.stated_priors import Priors
from emulant.emulation.emulator import Emulator
from emulant.emulation.space import Parameter, Space
from emulant.errors import InputError, unknown
from emulant.priors import Prior
from emulant.priors.joint import Block


@dataclass(frozen=True, eq=False)
class Discrete:
    """A distribution on a few values: the levels of a category, or one fixed value."""

    values: Array
    probabilities: Array

    def quantile(self, q: Array) -> Array:
        return np.asarray(self.values[self.index(q)])

    def index(self, q: Array) -> Array:
        return np.asarray(np.searchsorted(self.probabilities.cumsum()[:-1], q, "right"))


@dataclass(frozen=True, eq=False)
class Factors:
    """The priors of the parameters, in independent factors. Row i of `members` marks factor i's.

    Each parameter has its `marginals`, unless it is in one of the `blocks`, whose columns are those
    of `space`. `allowed_share` is the probability of what the design's constraint allows.
    """

    space: Space
    marginals: tuple[Prior | Discrete, ...]
    names: list[str]
    members: Array
    blocks: tuple[Block, ...] = ()
    allowed_share: float = 1.0

    @classmethod
    def of(
        cls,
        emulator: Emulator,
        priors: Priors,
        fixed: Mapping[str, object] | None,
        groups: Mapping[str, Sequence[str]] | None = None,
    ) -> "Factors":
        stated = Parameters.of([], [emulator], priors, fixed)
        space, named = stated.space, _partition(list(stated.priors), groups or {})
        marginals = tuple(_marginal(parameter, stated) for parameter in space.parameters)
        members = np.array([np.isin(space.names, group) for group in named.values()])
        blocks = tuple(
            b._replace(columns=stated.free[b.columns].tolist()) for b in stated.joint.blocks
        )
        for block in blocks:
            if members[:, block.columns].any(1).sum() > 1:
                names = [space.names[column] for column in block.columns]
                raise InputError(
                    f"The priors of {', '.join(names)} are dependent, but variance divides only "
                    "among independent factors. Give each a prior of its own, or treat them as one "
                    f"with sensitivity(..., groups={{'together': {names}}})."
                )
        return cls(space, marginals, list(named), members, blocks, stated.joint.share)

    def values(self, uniform: Array) -> Array:
        """Turn probabilities (n, p) into inputs."""
        inside = uniform.clip(1e-9, 1 - 1e-9)
        values = np.column_stack([m.quantile(inside[:, i]) for i, m in enumerate(self.marginals)])
        for columns, prior in self.blocks:
            values[:, columns] = prior.from_unit(inside[:, columns])
        return values

    def uniform(self, count: int, rng: np.random.Generator, copies: int = 1) -> Array:
        """Return scrambled Sobol points with shape (count, copies × p)."""
        return np.asarray(sobol(copies * len(self.marginals), rng).random(count))

    def pilot(self, rng: np.random.Generator) -> Array:
        """Return enough probabilities to find the components and a polynomial for them."""
        count = len(self.marginals)
        return self.uniform(512 if count <= 3 else 1024 if count <= 10 else 2048, rng)

    def quadrature(self, parameter: int, nodes: int) -> tuple[Array, Array]:
        """Return probabilities and weights that integrate over one parameter."""
        marginal = self.marginals[parameter]
        if isinstance(marginal, Discrete):
            weights = marginal.probabilities
            return weights.cumsum() - weights / 2, weights
        return _legendre(nodes)

    def warnings(self) -> list[str]:
        """Say where the priors reach beyond the runs."""
        found = beyond_design(self.space, dict(zip(self.space.names, self.marginals, strict=True)))
        if self.allowed_share < 0.99:
            found.append(
                "Variance divides only among independent factors, so the constraint is ignored. "
                f"{1 - self.allowed_share:.0%} of the priors breaks it, where the emulator may "
                "extrapolate. Narrow the priors to a box that meets it."
            )
        return found


def beyond_design(space: Space, marginals: Mapping[str, Prior | Discrete]) -> list[str]:
    """Name the priors that put more than 1% outside the design."""
    values = [
        marginal.quantile(np.linspace(0.0025, 0.9975, 200)) for marginal in marginals.values()
    ]
    shares = Space(tuple(space[name] for name in marginals)).outside(np.transpose(values)).mean(0)
    return [
        f"{share:.0%} of the prior of {name} lies outside the design, where the emulator "
        "extrapolates. Truncate the prior, or run the simulator there."
        for name, share in zip(marginals, shares, strict=True)
        if share > 0.01
    ]


def sobol(dimension: int, rng: np.random.Generator) -> Any:
    from scipy.stats import qmc

    return qmc.Sobol(dimension, rng=rng)


@cache
def _legendre(count: int) -> tuple[Array, Array]:
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def _marginal(parameter: Parameter, stated: Parameters) -> Prior | Discrete:
    name, levels = parameter.name, len(parameter.levels)
    if name in stated.fixed:
        return Discrete(np.array([stated.fixed[name]]), np.ones(1))
    if levels:
        return Discrete(np.arange(levels) * 1.0, stated.odds.get(name, np.ones(levels)) / levels)
    return stated.priors[name]


def _partition(free: list[str], groups: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Return the groups, and then each other parameter as a group of its own."""
    named = {k: [group] if isinstance(group, str) else list(group) for k, group in groups.items()}
    grouped = [name for group in named.values() for name in group]
    for name in grouped:
        if name not in free:
            raise unknown("free parameter", name, free)
    alone = {name: [name] for name in free if name not in grouped}
    if len(set(grouped)) < len(grouped) or alone.keys() & named or not all(named.values()):
        raise InputError(
            f"The groups {named} overlap, are empty or take a parameter's name. Put each "
            "parameter in at most one group."
        )
    return named | alone
