"""The emulator's error at the projected settings, apart from or given that at the observed ones.

Each block's error has the covariance R ⊗ T over settings and cells, times a variance that depends
on the draw. It splits into two independent parts. The *seen* part is its regression on what it adds
to a stream's statistics, and is of low rank. The *unseen* part is the rest, of which the
observations say nothing.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from emulant.arrays import Array, evenly
from emulant.calibration.algebra import Across, Mapped, apply, mapped, multiply
from emulant.calibration.projections.conditioning import Summand
from emulant.calibration.projections.inputs import Inputs
from emulant.calibration.solvers.projected import JITTER
from emulant.calibration.sources import Source
from emulant.covariance.base import Covariance
from emulant.covariance.simple import Dense, LowRank
from emulant.data.operators.linear import LinearMap, Sparse
from emulant.emulation.blocks import BlockModel

PROBES = 16  # The draws over which the covariance R between settings is averaged.


@dataclass(frozen=True, eq=False)
class Seen:
    """k combinations of a stream's values, in which a block's error is standard normal.

    `map` leads from the cells to the values, each of which has a `setting`. `combinations` is
    (k, values), and `coefficients` (draws, k) are the error in them.
    """

    map: LinearMap
    setting: Array
    combinations: Array
    coefficients: Array


@dataclass(frozen=True, eq=False)
class BlockError:
    """The error of one block, or the remainder, with the covariance `between` ⊗ `over_cells`.

    The first `observed` rows of `between` are a stream's settings, and the others are projected.
    """

    over_cells: Covariance
    between: Array
    observed: int = 0
    seen: Seen | None = None

    def at(self, settings: Array) -> "BlockError":
        """Return the error at some of the projected settings."""
        rows = np.r_[: self.observed, self.observed + settings]
        return replace(self, between=self.between[np.ix_(rows, rows)])

    def size(self, cells: Array) -> int:
        """Return how many numbers a joint draw of some cells holds."""
        return len(self.between) * len(self._needed(cells))

    def seen_part(self, weights: Sparse, cells: Array, draws: Array) -> Array:
        """Return the seen part of weighted sums of some cells, as (settings, sums, draws)."""
        if self.seen is None:
            return np.zeros((1, 1, 1))
        return np.asarray(self._summed(weights, cells) @ self.seen.coefficients[draws].T)

    def unseen_variances(self, weights: Sparse, cells: Array) -> Array:
        """Return the variances (settings, sums) of the unseen part, where the block's is one."""
        part = _restricted(self.over_cells, cells)
        if isinstance(part, LowRank):
            whole = LowRank((weights @ part.factor.T).T, weights.power(2) @ part.noise).diagonal()
        else:
            whole = Mapped(LinearMap((weights,)), part).diagonal()
        if self.seen is None:
            return np.tile(whole, (len(self._sd), 1))
        explained = np.sum(self._summed(weights, cells) ** 2, axis=-1) / self._sd[:, None] ** 2
        return np.asarray(np.maximum(whole - explained, 0))

    def unseen_draws(self, cells: Array, count: int, rng: np.random.Generator) -> Array:
        """Return joint draws (settings, cells, count) of that part."""
        needed = self._needed(cells)
        root = Dense(self.between, np.sqrt(np.diag(self.between).clip(1e-300))).root
        white = _restricted(self.over_cells, needed).draw(count * len(root), rng)
        fields = np.tensordot(root, white.reshape(len(root), count, len(needed)), (0, 0))
        draws = fields[self.observed :, :, np.searchsorted(needed, cells)]
        if self.seen is not None:
            linear = LinearMap.picking(needed, self.seen.map.shape[1]).T.then(self.seen.map)
            values = sum(
                apply(linear, field) * (self.seen.setting == setting)
                for setting, field in enumerate(fields[: self.observed])
            )
            draws -= values @ self.seen.combinations.T @ self._patterns[..., cells]
        return np.asarray(draws.mT / self._sd[:, None, None])

    def _needed(self, cells: Array) -> Array:
        return cells if self.seen is None else np.union1d(cells, self.seen.map.touched)

    def _summed(self, weights: Sparse, cells: Array) -> Array:
        return np.array([weights @ patterns[:, cells].T for patterns in self._patterns])

    @cached_property
    def _patterns(self) -> Array:
        """The error's covariance with each combination, with shape (settings, k, cells)."""
        assert self.seen is not None
        rows = self.between[self.observed :, self.seen.setting]
        on_cells = (apply(self.seen.map.T, self.seen.combinations * row) for row in rows)
        return np.array(
            [self.over_cells.multiply(each) if len(each) else each for each in on_cells]
        )

    @cached_property
    def _sd(self) -> Array:
        return np.asarray(np.sqrt(np.diag(self.between)[self.observed :].clip(1e-300)))


class ExtendedBlock:
    """Draws from the prior of the part of a block's error that the statistics of a source see.

    The statistics are `matrix @ values`. The error adds its `summand` to them at the draws at which
    its regime was `observed`.
    """

    def __init__(
        self,
        error: BlockError,
        variances: Array,
        observed: Array,
        source: Source,
        matrix: Array,
        rng: np.random.Generator,
    ) -> None:
        between = error.between[: error.observed, : error.observed]
        parts = [
            Across(each, between, source.setting) for each in mapped(source.map, error.over_cells)
        ]
        sizes, axes = np.linalg.eigh(multiply(parts, matrix) @ matrix.T)
        kept = sizes > JITTER * sizes.max(initial=0)
        sd, axes = np.sqrt(sizes[kept])[:, None], axes.T[kept]

        prior = np.sqrt(variances)[:, None] * rng.standard_normal((len(variances), len(axes)))
        self._error, self._effects = error, sd * axes
        self._prior = Seen(source.map, source.setting, axes @ matrix / sd, prior)
        self.summand = Summand(
            variances * observed,
            np.zeros(len(variances), int),
            {0: self._effects.T @ self._effects},
            observed[:, None] * prior @ self._effects,
        )

    def given(self, corrections: Array) -> BlockError:
        """Return the error, with its seen part moved by the `corrections` of Matheron's rule."""
        moves = self.summand.variances[:, None] * corrections @ self._effects.T
        seen = replace(self._prior, coefficients=self._prior.coefficients + moves)
        return replace(self._error, seen=seen)


def errors_of(model: BlockModel, inputs: Inputs, forced_mean: bool) -> list[BlockError]:
    """Return the error of each block and then of any remainder, with no observations."""
    probes = inputs.all(evenly(np.arange(len(inputs.draws)), PROBES))
    return errors_between(model, probes, np.full(probes.shape[1], forced_mean), 0)


def errors_between(
    model: BlockModel, probes: Array, forced: Array, observed: int
) -> list[BlockError]:
    """Return those errors at the inputs `probes` (draws, settings, p), the `observed` ones first.

    A setting that is not `forced` has a run's own variability: the nuggets and the remainder. Equal
    inputs share it. The remainder is correlated between settings as the last block is.
    """
    betweens = np.zeros((len(model.covariances), len(forced), len(forced)))
    for inputs in probes:
        distinct, index = np.unique(inputs, axis=0, return_inverse=True)
        same = index[:, None] == index
        nuggets = model.evaluate(distinct)[1] - model.evaluate(distinct, True)[1]
        covariances = model.input_covariances(distinct, True)
        for between, covariance, nugget in zip(betweens, covariances, nuggets.T, strict=True):
            sd = np.sqrt(nugget.clip(0))[index] * ~forced
            between += covariance[np.ix_(index, index)] + np.outer(sd, sd) * same

    last = betweens[-1] if len(betweens) else 1.0 * same
    sd = np.sqrt(np.diag(last).clip(1e-300))
    remainder = last / np.outer(sd, sd)
    np.fill_diagonal(remainder, 1)
    errors = []
    for over_cells, between in zip(model.covariances, betweens, strict=True):
        typical = np.diag(between)[: observed or None].mean()
        errors.append(BlockError(over_cells, between / (typical or 1), observed))
    return [*errors, BlockError(model.remainder, remainder * np.outer(~forced, ~forced), observed)]


def _restricted(part: Covariance, cells: Array) -> Covariance:
    if isinstance(part, LowRank):
        noise = np.broadcast_to(part.noise, part.factor.shape[1])
        return LowRank(part.factor[:, cells], noise[cells])
    return Mapped(LinearMap.picking(cells, len(part.diagonal())), part)
