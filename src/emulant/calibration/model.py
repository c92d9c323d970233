"""The linear normal model of one stream, or of several with a joint covariance."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, sparse

from emulant.arrays import Array
from emulant.calibration.algebra import (
    apply,
    independent,
    mapped,
    multiply,
    times,
    variances,
)
from emulant.calibration.comparison import Comparison
from emulant.calibration.errors.covariances import correlated_field, internal_variability
from emulant.calibration.errors.fields import Field
from emulant.calibration.sources import Source
from emulant.calibration.terms import Correlated, Discrepancy, Variability
from emulant.covariance.base import Covariance
from emulant.covariance.simple import Dense, LowRank
from emulant.data.operators.linear import LinearMap, Sparse
from emulant.errors import InputError

REPORTED, EMULATOR = "reported", "emulator"
FLOOR = 1e-6  # The smallest error of a value, as a share of the runs' spread.


@dataclass(frozen=True, eq=False)
class Group:
    """Values that are independent of every other group's, given the parameters.

        values = mean + w @ loadings + error
        covariance = Σ_b v_b blocks_b + Σ noise + Σ fields, each at its sampled scale and shape

    The weights w and variances v are those of the `sources`, side by side. `rows` has each
    stream's slice of the values, `noise` the fixed terms by name, and `spread` the runs' variance.
    """

    name: str
    comparisons: list[Comparison]
    rows: list[slice]
    values: Array
    mean: Array
    spread: Array
    sources: list[Source]
    fixed: dict[str, list[Covariance]]
    terms: list[Field]
    levels: Sparse | None

    @classmethod
    def of(
        cls, name: str, items: list[Comparison], covariance: Array | None, names: list[str]
    ) -> "Group":
        """Assemble a group. The sources will read their inputs from columns called `names`."""
        ends = np.cumsum([len(item.values) for item in items])
        rows = [slice(end - len(item.values), end) for item, end in zip(items, ends, strict=True)]
        places = [_place(own, ends[-1]) for own in rows]
        sources = _sources(items, places, names)
        values = np.concatenate([item.values for item in items])
        mean = sum(source.map @ source.model.mean for source in sources) + 0 * values
        spread = np.concatenate([(apply(i.match.map, i.spread) ** 2).sum(0) for i in items])
        group = cls(
            name, items, rows, values, mean, spread, sources, {}, [], _levels(items, places)
        )
        group.fixed[REPORTED] = group._reported(covariance)
        for item, place in zip(items, places, strict=True):
            for key, term in item.stream.terms.items():
                if isinstance(term, Variability):
                    part = internal_variability(term, item)
                    group.fixed.setdefault(key, []).extend(mapped(LinearMap((place,)), part))
        group.fixed[EMULATOR] = [part for source in sources for part in group._remainder(source)]
        for item in items:
            group._add_fields(item)
        return group

    @property
    def size(self) -> int:
        return len(self.values)

    @property
    def loadings(self) -> Array:
        return np.vstack([source.loadings for source in self.sources])

    @property
    def blocks(self) -> list[list[Covariance]]:
        return [block for source in self.sources for block in source.blocks]

    @property
    def typical(self) -> Array:
        return np.hstack([source.typical for source in self.sources])

    @property
    def power(self) -> float:
        """The share of the inflated variances that the emulators' errors are expected to have."""
        return 1 / min(source.guard for source in self.sources)

    def holding(self, states: Iterable[tuple[Array, Array]]) -> "Group":
        """Return this group with each sampled term fixed at the first of its scales and shapes."""
        pairs = zip(self.terms, states, strict=True)
        held = {term.name: term.parts(float(s[0]), int(k[0])) for term, (s, k) in pairs}
        return replace(self, terms=[], fixed=self.fixed | held)

    def parts(self, without: str = "") -> list[Covariance]:
        """Return the fixed terms as one sum."""
        return [part for key, parts in self.fixed.items() if key != without for part in parts]

    def field(self, name: str, term: Correlated | Discrepancy, item: Comparison) -> Field:
        """Lay a correlated term over one of the streams."""
        place = _place(self.rows[self.comparisons.index(item)], self.size)
        errors = self.parts() + self.emulated(self.typical)
        return correlated_field(name, term, item, place, errors)

    def emulated(self, variances: Array) -> list[Covariance]:
        """Return the blocks at these variances as one sum."""
        pairs = zip(np.sqrt(variances), self.blocks, strict=True)
        return [part for sd, block in pairs for part in times(sd, block, self.size)]

    def _reported(self, covariance: Array | None) -> list[Covariance]:
        """Return the reported errors, with a floor.

        A value that has no error and that no run moves, such as the year of a baseline, says
        nothing about the parameters. It gets a wide error, and so does such a combination.
        """
        pairs = zip(self.comparisons, self.rows, strict=True)
        sizes = [self._size(item, row) + 0 * item.sd for item, row in pairs]
        size = np.concatenate(sizes)
        variance = np.concatenate([item.sd for item in self.comparisons]) ** 2
        if covariance is None:
            floor = 100 * FLOOR if any(item.stream.terms for item in self.comparisons) else FLOOR
            unstated = np.where(self.spread <= FLOOR**2 * size, size, floor**2 * size)
            stated = np.maximum(variance, floor**2 * self.spread)
            return [independent(np.where(variance > 0, stated, unstated))]
        matrix = _picked(self.name, self.comparisons, covariance)
        sd = np.sqrt(np.maximum(np.diag(matrix), FLOOR**2 * size))
        unit = matrix / np.outer(sd, sd)
        root, info = linalg.lapack.dpotrf(unit, lower=1)
        if not info and np.diag(root).min() > 1e-3:
            return [Dense(matrix, sd)]
        values, vectors = np.linalg.eigh(unit)
        if values[0] < -1e-4 * values[-1]:
            raise InputError(
                f"The covariance of {self.name!r} has a negative eigenvalue, {values[0]:.3g} as a "
                "correlation matrix, which is impossible. Check its entries and their order."
            )
        null = vectors[:, values < 1e-7 * values[-1]]
        moves = self.loadings / sd
        effects, turn = np.linalg.eigh((moves @ null).T @ (moves @ null))
        idle = (null @ turn)[:, effects <= 1e-10 * np.sum(moves**2)].T * sd
        kept = np.sqrt(np.maximum(values, FLOOR**2 * np.mean(size / sd**2))) * vectors * sd[:, None]
        return [Dense(kept @ kept.T + idle.T @ idle * np.mean(size / sd**2 + 1), sd)]

    def _size(self, item: Comparison, row: slice) -> float:
        """Return a variance that is typical of a stream's values."""
        return float(np.mean(self.spread[row]) or np.mean(item.values**2) or 1.0)

    def _remainder(self, source: Source) -> list[Covariance]:
        """Return the emulator's fixed error, less any that is the control runs' variability."""
        if not source.forced_mean:
            return source.seen(source.model.remainder)
        natural = [
            part for key in self.fixed if key.startswith("variability") for part in self.fixed[key]
        ]
        kept: list[Covariance] = []
        remainder, cells = source.model.remainder, len(source.model.mean)
        factors = [source.nugget(i).factor for i in range(len(source.blocks))]
        for factor in (*factors, remainder.factor):
            seen = apply(source.map, factor)
            along = np.sum(multiply(natural, seen) * seen, 1)
            overlap = np.sum((seen @ seen.T) ** 2, 1)
            share = 1 - np.divide(along, overlap, out=np.ones(len(seen)), where=overlap > 0)
            kept += source.seen(LowRank(np.sqrt(share.clip(0, 1))[:, None] * factor))
        white = np.broadcast_to(remainder.noise, cells)
        own = variances(mapped(source.map, independent(white)), self.size)
        share = 1 - variances(natural, self.size) @ own / (own @ own or 1)
        return kept + source.seen(independent(max(share, 0) * white))

    def _add_fields(self, item: Comparison) -> None:
        for key, term in item.stream.terms.items():
            if not isinstance(term, Variability):
                field = self.field(key, term, item)
                if isinstance(field.scale, float) and not field.priors:
                    self.fixed.setdefault(key, []).extend(field.parts(field.scale, 0))
                else:
                    self.terms.append(field)


def _place(rows: slice, size: int) -> Sparse:
    """Return the map that puts one stream's values among those of its group."""
    return sparse.eye_array(size, rows.stop - rows.start, k=-rows.start).tocsr()


def _sources(
    items: Sequence[Comparison], places: Sequence[Sparse], names: list[str]
) -> list[Source]:
    """Return a source for each stream, or one for all those that see the same predictions."""
    sources: dict[object, Source] = {}
    for item, place in zip(items, places, strict=True):
        space, output = item.emulator.space, item.output
        controls = np.full((item.setting.max() + 1, len(space.names)), np.nan)
        for key, settings in item.controls.items():
            controls[:, space.names.index(key)] = settings
        forced = any(isinstance(t, Variability) and t.in_runs for t in item.stream.errors)
        linear = item.match.map if len(items) == 1 else item.match.map.then(LinearMap((place,)))
        key_of = item if item.controls else (output, forced)
        if key_of in sources:
            both = linear.tosparse() + sources[key_of].map.tosparse()
            sources[key_of] = replace(sources[key_of], map=LinearMap((both,)))
            continue
        columns = np.array([names.index(key) for key in space.names])
        setting, stated = (place @ item.setting).astype(int), item.stream.inflation
        inflation = None if stated == "auto" else float(stated)
        sources[key_of] = Source(
            item.emulator, output, linear, columns, controls, setting, forced, inflation
        )
    return list(sources.values())


def _levels(items: Sequence[Comparison], places: Sequence[Sparse]) -> Sparse | None:
    pairs = zip(items, places, strict=True)
    levels = [place @ item.match.levels for item, place in pairs if item.match.levels is not None]
    return sparse.hstack(levels, format="csr") if levels else None


def _picked(name: str, items: Sequence[Comparison], covariance: Array) -> Array:
    """Carry the covariance of the observations to the values."""
    every = [item.match.observed.size for item in items]
    present = [int(item.match.observed.count()) for item in items]
    if len(covariance) not in (sum(every), sum(present)):
        raise InputError(
            f"The covariance of {name!r} has {len(covariance)} rows, but there are {sum(every)} "
            "observations. Give it a row and a column for each, in their flattened order."
        )
    counts = every if len(covariance) == sum(every) else present
    maps = [item.error_map(count) for item, count in zip(items, counts, strict=True)]
    linear = sparse.block_diag(maps, format="csr")
    matrix = np.asarray(linear @ (linear @ covariance).T)
    if not np.isfinite(matrix).all() or (np.diag(matrix) < 0).any():
        raise InputError(
            f"The covariance of {name!r} has missing entries or negative variances. Give finite "
            "values for every observation that is not NaN."
        )
    return matrix
