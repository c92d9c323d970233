"""A density in the samplers' coordinates: unbounded, and of about unit scale before the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from emulant.arrays import Array
from emulant.errors import InputError
from emulant.priors import Joint
from emulant.sampling.mixture import Mixture
from emulant.sampling.tally import Gradient, LogDensity, Tally

Approximation: TypeAlias = tuple[LogDensity, Gradient | None]
"""A cheaper log density that is close to the exact one, and its gradient if that is known."""


MOST_TRIALS = 400_000  # Points drawn in search of the support.
EDGE_SCORE = 4.0  # A start on a bound has an infinite score, and is moved in to this one.


@dataclass(frozen=True)
class Target:
    """A log density over z, its `slope` if known, and the map from z to the user's `values`.

    `offset(z)` is what the density adds to the user's function. The search for modes draws from
    the broad `base`, and also climbs from the `starts` (n, p). If `bounded_width`, the density is
    a posterior, so no mode is much wider than the base. The values' `nuisance` columns come first
    in z, and the density may step in them. `approximation` is a cheaper target, close to this one.
    """

    log_density: LogDensity
    gradient: Callable[[Array], Array] | None
    values: Callable[[Array], Array]
    offset: LogDensity
    base: Mixture
    starts: Array
    tally: Tally
    bounded_width: bool = False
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
        near: Array | None = None,
        tally: Tally | None = None,
    ) -> "Target":
        """Return a log likelihood plus its priors, over the priors' scores."""
        tally, p = tally or Tally(), len(prior.priors)
        approximate = approximation and cls.posterior(
            *approximation, prior, nuisance, None, near, tally
        )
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
            possible = prior.allowed(x) if prior.allowed else np.ones(len(x), bool)
            if len(inside := x[possible]):
                total[possible] += prior.slopes(z[possible], inside) * tally.slopes(
                    gradient, inside
                )
            return np.where(possible[:, None], total[:, order], np.nan)

        known = slope if gradient and len(nuisance) < p else None
        base = Mixture.standard(p, 20 + 4 * p)  # The prior of the scores, with heavier tails.
        with np.errstate(all="ignore"):
            starts = np.empty((0, p)) if near is None else prior.scores(near)[:, order]
        starts = np.nan_to_num(starts, posinf=EDGE_SCORE, neginf=-EDGE_SCORE)
        return cls(
            log_density, known, values, offset, base, starts, tally, True, nuisance, approximate
        )

    @classmethod
    def affine(
        cls, density: LogDensity, gradient: Gradient | None, starts: Array, scale: Array
    ) -> "Target":
        """Return a log density over z = (x - centre) / scale, about the mean of the `starts`."""
        tally, centre = Tally(), starts.mean(0)

        def values(z: Array) -> Array:
            return np.asarray(centre + scale * z)

        def offset(z: Array) -> Array:
            return np.full(len(z), np.log(scale).sum())

        def log_density(z: Array) -> Array:
            return np.asarray(tally.values(density, values(z)) + offset(z))

        def slope(z: Array) -> Array:
            assert gradient
            return np.asarray(scale * tally.slopes(gradient, values(z)))

        known = slope if gradient else None
        base = Mixture.standard(len(centre), 4)  # Heavy tails, since the scale is only a guess.
        return cls(log_density, known, values, offset, base, (starts - centre) / scale, tally)

    @property
    def p(self) -> int:
        """The number of columns."""
        return int(self.starts.shape[1])

    @property
    def free(self) -> Array:
        """Marks the columns of z that are no nuisance."""
        return np.arange(self.p) >= len(self.nuisance)

    def populate(self, source: Mixture, size: int, rng: np.random.Generator) -> "Points":
        """Return draws of `source` at which the density is not zero."""
        z, heights, tried = np.empty((0, self.p)), np.empty(0), 0
        while len(z) < 0.8 * size and tried < MOST_TRIALS:
            fresh = source.draw(max(size, tried // 4), rng)
            values = self.log_density(fresh)
            alive, tried = np.isfinite(values), tried + len(fresh)
            z, heights = np.concatenate([z, fresh[alive]]), np.concatenate([heights, values[alive]])
        if len(z) < 2 * self.p + 16:
            raise InputError(
                f"The density is positive at only {len(z)} of {tried:,} trial points. "
                "Start well inside its support, or narrow the priors or the spread."
            )
        kept = np.arange(size) * min(len(z), size) // size
        return Points(z[kept], heights[kept], len(z) / tried)

    def tempered(self, base: Mixture, power: float) -> "Target":
        """Return base^(1 - power) × target^power."""

        def log_density(z: Array) -> Array:
            return power * self.log_density(z) + (1 - power) * base.logpdf(z)

        def slope(z: Array) -> Array:
            assert self.gradient
            return power * self.gradient(z) + (1 - power) * base.gradient(z)

        return replace(self, log_density=log_density, gradient=slope if self.gradient else None)


class Points(NamedTuple):
    """Points `z`, their `log_density`, and the `share` of all the points tried that were kept."""

    z: Array
    log_density: Array
    share: float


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
    return Target.affine(density, gradient, starts, spread)


def _reach(density: LogDensity, start: Array) -> Array:
    """Return, within a factor of two, how far along each axis the log density falls by 2."""
    floor = Tally().values(density, start[None])[0] - 2

    def fallen(step: Array) -> Array:
        ends = np.concatenate([start + np.diag(step), start - np.diag(step)])
        return np.asarray(Tally().values(density, ends).reshape(2, -1).max(0) < floor)

    step = np.where(start == 0, 1, abs(start)) / 7  # No doubling lands on zero, a likely pole.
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
