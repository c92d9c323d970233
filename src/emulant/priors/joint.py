"""The prior of all the parameters together, over their values and over their scores."""

import math
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from emulant.arrays import Array, Seed
from emulant.errors import InputError
from emulant.priors.distributions import (
    LOG_ROOT_2PI,
    LogNormal,
    LogUniform,
    Normal,
    Prior,
    Uniform,
    as_prior,
)
from emulant.priors.multivariate import Multivariate
from emulant.priors.scores import Scores

EDGE = 1e-9  # Probabilities are kept this far from 0 and 1, where quantiles may be infinite.
STEP = 1e-7  # Of a score, in forward differences.
LEAST_SHARE = 1e-4  # A constraint must leave this much of the prior, to be met by rejection.
TRIALS = 2**16  # Points drawn at a time to meet a constraint.
ENOUGH_MET = 2**14  # The share that a constraint leaves is then known to 1%.

Allowed: TypeAlias = Callable[[Array], Array]
"""Marks the points (n, p) that meet a constraint. It ignores any columns past those it knows."""


def names_in(key: str | tuple[str, ...]) -> list[str]:
    """Return the parameters that a key in a dict of priors names."""
    return list(key) if isinstance(key, tuple) else [key]


class Block(NamedTuple):
    """A multivariate `prior`, and the `columns` that it covers."""

    columns: list[int]
    prior: Multivariate


class Joint:
    """The prior of p parameters, with a column for each.

    It is the product of their `priors`, in which each of the `blocks` replaces the priors of its
    columns, restricted to the points that are `allowed` and renormalised. Priors given as a dict
    have `names`.
    """

    def __init__(
        self,
        priors: Mapping[str, object] | Iterable[object],
        blocks: Sequence[Block] = (),
        allowed: Allowed | None = None,
    ) -> None:
        self.names: list[str] = list(priors) if isinstance(priors, Mapping) else []
        stated = priors.values() if isinstance(priors, Mapping) else priors
        self.priors = tuple(map(as_prior, stated))
        self.blocks, self.allowed = tuple(blocks), allowed
        self._map = Scores(self.priors)
        self.values, self.scores, self.slopes = self._map.values, self._map.of, self._map.slopes
        normal = (Uniform, Normal, LogUniform, LogNormal)  # Their scores are standard normal.
        self._others = [i for i, prior in enumerate(self.priors) if not isinstance(prior, normal)]

    @classmethod
    def of(
        cls, priors: Mapping[str | tuple[str, ...], object], allowed: Allowed | None = None
    ) -> "Joint":
        """Join priors by name, among which a `Multivariate` stands under a tuple of names."""
        marginals: dict[str, object] = {}
        blocks = []
        for key, prior in priors.items():
            names = names_in(key)
            each = prior.marginals if isinstance(prior, Multivariate) else [prior]
            if len(each) != len(names):
                raise InputError(
                    f"The prior of {key} is for {len(each)} parameters. Give a MultivariateNormal "
                    "one name for each of its means, as in {('a', 'b'): prior}."
                )
            if isinstance(prior, Multivariate):
                blocks.append(Block([len(marginals) + i for i in range(len(names))], prior))
            for name, marginal in zip(names, each, strict=True):
                if name in marginals:
                    raise InputError(f"{name} has two priors. Remove one of them.")
                marginals[name] = marginal
        return cls(marginals, blocks, allowed)

    def extended(self, priors: Mapping[str, object]) -> "Joint":
        """Return this prior with more columns, which are independent of it and of one another."""
        own = dict(zip(self.names, self.priors, strict=True))
        if shared := own.keys() & priors.keys():
            raise InputError(f"{shared.pop()} names a parameter and an error term. Rename one.")
        joint = Joint({**own, **priors}, self.blocks, self.allowed)
        joint.share = self.share
        return joint

    @property
    def independent(self) -> bool:
        """Whether it is only the product of its `priors`."""
        return not (self.blocks or self.allowed)

    @cached_property
    def share(self) -> float:
        """The probability of the allowed points, before they are renormalised."""
        if not self.allowed:
            return 1.0
        rng, met, trials = np.random.default_rng(0), 0, 0
        while met < ENOUGH_MET and trials < 200 / LEAST_SHARE:
            met += int(self.allowed(self._trials(TRIALS, rng)).sum())
            trials += TRIALS
        if met < LEAST_SHARE * trials:
            raise InputError(
                f"Only {met} of {trials:,} draws from the priors meet the constraint. Narrow the "
                "priors, check the fixed values, or drop it with priors={'constraint': None}."
            )
        return met / trials

    def logpdf(self, x: Array) -> Array:
        """Return the log density of values (n, p), with shape (n,)."""
        product = sum(prior.logpdf(x[..., i]) for i, prior in enumerate(self.priors))
        if self.independent:
            return np.asarray(product)
        return np.asarray(
            product + self._dependence(x.reshape(-1, x.shape[-1])).reshape(x.shape[:-1])
        )

    def quantile(self, q: Array) -> Array:
        """Return the quantiles (n, p) of each column's own prior, whatever the others are."""
        columns = zip(self.priors, q.clip(EDGE, 1 - EDGE).T, strict=True)
        return np.column_stack([prior.quantile(column) for prior, column in columns])

    def from_unit(self, unit: Array) -> Array:
        """Turn uniform points (n, p) into draws. Any that is not allowed is drawn again."""
        x = self._unconstrained(unit)
        if self.allowed:
            rng = np.random.default_rng(zlib.crc32(unit.tobytes()))
            rejected = np.flatnonzero(~self.allowed(x))
            while rejected.size:
                trials = self._trials(min(math.ceil(2 * rejected.size / self.share), TRIALS), rng)
                met = trials[self.allowed(trials)][: rejected.size]
                x[rejected[: len(met)]] = met
                rejected = rejected[len(met) :]
        return x

    def sample(self, count: int, rng: Seed) -> Array:
        """Return independent draws of the values, with shape (count, p)."""
        return self.from_unit(np.random.default_rng(rng).random((len(self.priors), count)).T)

    def score_logpdf(self, z: Array, x: Array) -> Array:
        """Return the log density of scores (n, p), given their values too."""
        product = self._score_terms(z, x).sum(1)
        return np.asarray(product if self.independent else product + self._dependence(x))

    def score_gradient(self, z: Array, x: Array) -> Array:
        """Return the gradient of `score_logpdf`: by differences, where scores are not normal."""
        gradient = -z
        if not (self._others or self.blocks):
            return gradient
        ahead = self.values(z + STEP)
        with np.errstate(invalid="ignore"):
            change = self._score_terms(z + STEP, ahead) - self._score_terms(z, x)
            gradient[:, self._others] = change[:, self._others] / STEP
            for block in self.blocks:
                k = len(block.columns)
                moved = np.eye(k + 1, k, -1, dtype=bool)[:, None]  # No column, and then each.
                points = np.where(moved, ahead[:, block.columns], x[:, block.columns])
                ratios = self._ratio(block, points.reshape(-1, k)).reshape(k + 1, -1)
                gradient[:, block.columns] += (ratios[1:] - ratios[0]).T / STEP
        return gradient

    def _score_terms(self, z: Array, x: Array) -> Array:
        """Return each score's own log density (n, p): with the Jacobian, where it is not normal."""
        terms = -0.5 * z**2 - LOG_ROOT_2PI
        if self._others:
            slopes = self.slopes(z, x)
            with np.errstate(divide="ignore", invalid="ignore"):
                for i in self._others:
                    term = self.priors[i]._logpdf(x[:, i]) + np.log(abs(slopes[:, i]))
                    terms[:, i] = np.where(term < np.inf, term, -np.inf)
        return np.asarray(terms)

    def _dependence(self, x: Array) -> Array:
        """Return the log of the joint density over the product of the columns' own priors."""
        total = np.full(len(x), -math.log(self.share))
        for block in self.blocks:
            total += self._ratio(block, x[:, block.columns])
        return np.where(self.allowed(x), total, -np.inf) if self.allowed else total

    def _ratio(self, block: Block, x: Array) -> Array:
        with np.errstate(all="ignore"):
            own = sum(map(Prior.logpdf, (self.priors[i] for i in block.columns), x.T))
            ratio = block.prior.logpdf(x) - own
        return np.where(ratio < np.inf, ratio, -np.inf)

    def _unconstrained(self, unit: Array) -> Array:
        x = self.quantile(unit)
        for columns, prior in self.blocks:
            x[:, columns] = prior.from_unit(unit[:, columns].clip(EDGE, 1 - EDGE))
        return x

    def _trials(self, count: int, rng: np.random.Generator) -> Array:
        return self._unconstrained(rng.random((count, len(self.priors))))
