"""A density in the samplers' coordinates: unbounded, and of about unit scale before the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from emulant.arrays import Array
from emulant.errors import InputError
from emulant.priors import Joint

LogDensity: TypeAlias = Callable[[Array], Array]
"""Maps points (n, p) to their log densities (n,), up to a constant."""
Gradient: TypeAlias = Callable[[Array], tuple[Array, Array]]
"""Maps points (n, p) to their log densities (n,) and the gradients of those (n, p)."""
Approximation: TypeAlias = tuple[LogDensity, Gradient | None]
"""A cheaper log density that is close to the exact one, and its gradient if that is known."""


@dataclass
class Tally:
    """How many points a user's functions were given, and how many gave NaN."""

    evaluations: int = 0
    undefined: int = 0

    def values(self, function: LogDensity, x: Array) -> Array:
        """Call a log density, check what it returns, and read NaN as zero density."""
        values = np.asarray(function(x), float)
        if values.shape != (len(x),):
            raise InputError(
                f"The log density returned shape {values.shape} for points of shape {x.shape}. "
                f"Return one number for each row, with shape ({len(x)},)."
            )
        self.evaluations += len(x)
        if not values.max() < np.inf:
            if np.isposinf(values).any():
                point = x[np.isposinf(values)][0]
                raise InputError(f"The log density is +inf at {point}. Return a finite number.")
            self.undefined += int(np.isnan(values).sum())
            return np.where(np.isnan(values), -np.inf, values)
        return values

    def slopes(self, gradient: Gradient, x: Array) -> Array:
        """Call a gradient and check what it returns."""
        pair = gradient(x)
        if not isinstance(pair, tuple) or np.shape(pair[-1]) != x.shape:
            raise InputError(
                f"The gradient did not return a pair that ends with shape {x.shape}. "
                "Return (log densities, gradients), with one row for each point."
            )
        self.evaluations += len(x)
        return np.asarray(pair[-1], float)


@dataclass(frozen=True)
class Target:
    """A log density over z, its `slope` if known, and the map from z to the user's `values`.

    `offset(z)` is what the density adds to the user's function. Tempering starts from a standard
    Student-t distribution over z with this `dof`. The values' `nuisance` columns come first in
    z, and the density may step in them. `approximation` is a cheaper target, close to this one.
    """

    p: int
    log_density: LogDensity
    gradient: Callable[[Array], Array] | None
    values: Callable[[Array], Array]
    offset: LogDensity
    dof: float
    tally: Tally
    nuisance: Sequence[int] = ()
    approximation: "Target | None" = None

    @classmethod
    def posterior(
        cls,
        likelihood: LogDensity,
        gradient: Gradient | None,
        prior: Joint,
        nuisance: Sequence[int] = (),
        approximation: Approximation | None = None,
        tally: Tally | None = None,
    ) -> "Target":
        """Return a log likelihood plus its priors, over the priors' scores."""
        tally, p = tally or Tally(), len(prior.priors)
        approximate = approximation and cls.posterior(*approximation, prior, nuisance, None, tally)
        order = [*nuisance, *(i for i in range(p) if i not in nuisance)]
        back = np.argsort(order)

        def values(z: Array) -> Array:
            return prior.values(z[..., back])

        def offset(z: Array) -> Array:
            return prior.score_logpdf(z[:, back], values(z))

        def log_density(z: Array) -> Array:
            x = values(z)
            total = prior.score_logpdf(z[:, back], x)
            possible = total > -np.inf  # A simulator may fail where a constraint is broken.
            if possible.any():
                total[possible] += tally.values(likelihood, x[possible])
            return total

        def slope(z: Array) -> Array:
            assert gradient
            z, x = z[:, back], values(z)
            total = prior.score_gradient(z, x)
            possible = prior.allowed(x) if prior.allowed else slice(None)
            if len(inside := x[possible]):
                total[possible] += prior.slopes(z[possible], inside) * tally.slopes(
                    gradient, inside
                )
            return total[:, order]

        known = slope if gradient and len(nuisance) < p else None
        return cls(p, log_density, known, values, offset, 20 + 4 * p, tally, nuisance, approximate)

    @classmethod
    def affine(
        cls, density: LogDensity, gradient: Gradient | None, centre: Array, scale: Array
    ) -> "Target":
        """Return a log density over z = (x - centre) / scale."""
        tally = Tally()

        def values(z: Array) -> Array:
            return np.asarray(centre + scale * z)

        def offset(z: Array) -> Array:
            return np.full(len(z), np.log(scale).sum())

        def log_density(z: Array) -> Array:
            return np.asarray(tally.values(density, values(z)) + offset(z))

        def slope(z: Array) -> Array:
            assert gradient
            return np.asarray(scale * tally.slopes(gradient, values(z)))

        return cls(len(centre), log_density, slope if gradient else None, values, offset, 4, tally)

    @property
    def free(self) -> Array:
        """Marks the columns of z that are no nuisance."""
        return np.arange(self.p) >= len(self.nuisance)

    def near(self, centre: Array) -> "Target":
        """Return the same density, with tempering starting from a small cloud around `centre`."""
        scale = np.where(self.free, _reach(self.log_density, centre), 1)
        return self._moved(centre * self.free, scale)

    def _moved(self, centre: Array, scale: Array) -> "Target":
        volume = np.log(scale).sum()

        def slope(z: Array) -> Array:
            assert self.gradient
            return np.asarray(scale * self.gradient(centre + scale * z))

        return replace(
            self,
            log_density=lambda z: self.log_density(centre + scale * z) + volume,
            gradient=slope if self.gradient else None,
            values=lambda z: self.values(centre + scale * z),
            offset=lambda z: self.offset(centre + scale * z) + volume,
            approximation=self.approximation and self.approximation._moved(centre, scale),
        )

    def base(self, z: Array) -> Array:
        """Return the log density that tempering starts from, up to a constant."""
        return np.asarray(-(self.dof + self.p) / 2 * np.log1p((z**2).sum(1) / self.dof))

    def tempered(self, power: float) -> "Target":
        """Return base^(1 - power) × target^power."""

        def log_density(z: Array) -> Array:
            return power * self.log_density(z) + (1 - power) * self.base(z)

        def slope(z: Array) -> Array:
            assert self.gradient
            pull = (self.dof + self.p) / (self.dof + (z**2).sum(1, keepdims=True))
            return np.asarray(power * self.gradient(z) - (1 - power) * pull * z)

        return replace(self, log_density=log_density, gradient=slope if self.gradient else None)


def around(
    density: LogDensity, gradient: Gradient | None, starts: Array, spread: Array | None
) -> Target:
    """Return a target whose tempering starts from a cloud that covers `starts` (n, p).

    Without a `spread`, the cloud is also as wide as the density is along each axis.
    """
    if spread is None:
        spread = np.maximum(_reach(density, starts[0]), starts.std(0))
        cloud = np.random.default_rng(0).standard_normal((64, starts.shape[1]))
        for _ in range(20):  # Shrink a cloud that lies mostly where the density is zero.
            if np.isfinite(Tally().values(density, starts[0] + spread * cloud)).mean() > 0.2:
                break
            spread = 0.7 * spread
    return Target.affine(density, gradient, starts.mean(0), spread)


def _reach(density: LogDensity, start: Array) -> Array:
    """Return, within a factor of two, how far along each axis the log density falls by 2."""
    floor = Tally().values(density, start[None])[0] - 2

    def fallen(step: Array) -> Array:
        ends = np.concatenate([start + np.diag(step), start - np.diag(step)])
        return np.asarray(Tally().values(density, ends).reshape(2, -1).max(0) < floor)

    step = np.where(start == 0, 1, abs(start)) / 8
    too_far, searching = fallen(step), np.ones(len(start), bool)
    for _ in range(100):
        step = np.where(searching, np.where(too_far, step / 2, step * 2), step)
        searching &= fallen(step) == too_far
        if not searching.any():
            return np.where(too_far, 2 * step, step)
    raise InputError(
        f"The density has no finite width along axis {searching.argmax()} from the start {start}. "
        "Give a density with a finite integral, or state a spread."
    )
