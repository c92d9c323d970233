"""One output of an ensemble as a matrix of runs by cells, visited a piece at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from emulant import parallel
from emulant.arrays import Array
from emulant.data.missing import as_missing
from emulant.emulation.transforms import Transform

T = TypeVar("T")

SLAB = 2**26  # Values read at once: few reads suit files, however they are chunked.
PIECE = 2**19  # Values worked on at once, within the processor's cache.


@dataclass(frozen=True, eq=False)
class Runs:
    """The `used` runs of `field`, after `transform`. Missing values are NaN.

    Any stated standard `errors` have shape (all runs, 1 or cells), and the output's own units.
    """

    name: str
    field: xr.Variable
    used: Array
    transform: Transform | None = None
    client: Any = None
    errors: Array | None = None

    @classmethod
    def of(cls, ensemble: xr.Dataset, name: str, client: Any = None) -> "Runs":
        field = ensemble.variables[name]
        if field.size <= SLAB:
            field = xr.Variable(field.dims, field.to_numpy())
        return cls(name, field, np.ones(len(field), bool), client=client)

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.used.sum()), prod(self.field.shape[1:])

    def keep(self, rows: Array) -> "Runs":
        """Return those of the used runs where `rows` is true."""
        used = self.used.copy()
        used[used] = rows
        return replace(self, used=used)

    def holding(self, values: Array, cells: Array | slice = slice(None)) -> "Runs":
        """Return these runs with other `values` (used runs, some `cells`), on the fitted scale."""
        errors = self.fitted_errors()
        if errors is not None:
            errors = self._by_run(errors if errors.shape[1] == 1 else errors[:, cells])
        field = xr.Variable(("run", "cell"), self._by_run(values))
        return Runs(self.name, field, self.used, errors=errors)

    def fitted_errors(self) -> Array | None:
        """Return the used runs' stated errors (runs, 1 or cells) on the transformed scale."""
        if self.errors is None:
            return None
        errors, transform = self.errors[self.used], self.transform
        if transform is None or transform.power == 1:
            return np.asarray(errors)
        values = replace(self, transform=None).columns().clip(*transform.bounds)
        if transform.power:  # A root's slope is infinite at zero.
            errors = transform.forward(values + errors) - transform.forward(values)
        else:
            errors = errors * transform.slope(values)
        return np.where(np.isnan(errors), np.nanmedian(errors), errors)

    def map(self, function: Callable[..., T], *by_cell: Array, combine: Callable[[Any], T]) -> T:
        """Combine `function(values, *by_cell)` over pieces of cells, in order.

        The arrays `by_cell` are cut along their last axis. `combine` takes an iterator of results
        and returns one of the same kind, so that each worker can reduce its own slab.
        """
        # A worker reads its slab itself, as waiting for other workers could deadlock.
        visit = partial(_visit, function, combine, self.client and "synchronous")
        slabs = (
            (
                replace(self, field=slab, client=None, errors=None),
                [array[..., cells] for array in by_cell],
            )
            for slab, cells in self._slabs()
        )
        return combine(parallel.apply(visit, slabs, self.client))

    def columns(self, chosen: Array | None = None) -> Array:
        """Read the cells that the mask `chosen` marks, or all, into memory."""
        chosen = np.ones(self.shape[1], bool) if chosen is None else chosen
        return self.map(_chosen, chosen, combine=side_by_side)

    def _by_run(self, values: Array) -> Array:
        """Give an array of the used runs a row of NaN for each other run."""
        rows = np.full((len(self.used), values.shape[1]), np.nan)
        rows[self.used] = values
        return rows

    def _slabs(self) -> Iterator[tuple[xr.Variable, slice]]:
        shape, start = self.field.shape[1:], 0
        width = max(1, SLAB // len(self.field))
        if prod(shape) <= width:
            yield self.field, slice(None)
            return
        axis = next(i for i in range(len(shape)) if prod(shape[i + 1 :]) <= width)
        step = width // prod(shape[axis + 1 :])
        for outer in np.ndindex(shape[:axis]):
            for first in range(0, shape[axis], step):
                slab = self.field[(slice(None), *outer, slice(first, first + step))]
                yield slab, slice(start, start := start + prod(slab.shape[1:]))

    def _clean(self, block: Array) -> Array:
        values = np.asarray(as_missing(block if self.used.all() else block[self.used]), float)
        if self.transform is None:
            return values
        return self.transform.forward(values.clip(*self.transform.bounds))


def side_by_side(pieces: Iterator[Array]) -> Array:
    return np.concatenate(list(pieces), axis=-1)


def _chosen(values: Array, chosen: Array) -> Array:
    return np.asarray(values[:, chosen])


def _visit(
    function: Callable[..., T],
    combine: Callable[[Any], T],
    scheduler: str | None,
    slab: tuple[Runs, list[Array]],
) -> T:
    runs, by_cell = slab
    matrix = runs.field.compute(scheduler=scheduler).to_numpy().reshape(len(runs.field), -1)
    width = max(PIECE // len(matrix), len(matrix))

    def piece(first: int) -> T:
        cells = slice(first, first + width)
        return function(runs._clean(matrix[:, cells]), *(array[..., cells] for array in by_cell))

    return combine(parallel.threaded(piece, range(0, matrix.shape[1], width)))
