"""Outputs that are assembled from their runs only when a slab is asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from emulant.arrays import Array

_SMALL = 2**24  # Up to this many bytes, the order in which values are read does not matter.


@dataclass(frozen=True, eq=False)
class Piece:
    """Consecutive runs of one output. If they are short, `places` has each axis's positions."""

    start: int
    values: xr.Variable  # With `run` in any place, or without `run` for a single run.
    places: tuple[Array, ...] | None = None

    def read(self, runs: Array, key: tuple[Any, ...], shape: tuple[int, ...]) -> Array:
        if "run" in self.values.dims:
            # Transposing before reading would make xarray index a file point by point.
            others = [dim for dim in self.values.dims if dim != "run"]
            slab = self.values.isel({"run": runs, **dict(zip(others, key, strict=True))})
            return slab.compute().transpose("run", ...).to_numpy()
        if self.places is None:
            return self.values[key].to_numpy()
        full = np.full(shape, np.nan)
        full[np.ix_(*self.places)] = self.values.to_numpy()
        return xr.Variable(self.values.dims, full)[key].to_numpy()


class _Assembled(xr.backends.BackendArray):
    def __init__(self, pieces: Sequence[Piece], shape: tuple[int, ...]) -> None:
        self.pieces, self.shape = pieces, shape
        self.dtype = np.result_type(np.float32, *{piece.values.dtype for piece in pieces})

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Any, ...]) -> Array:
        picked = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        runs = np.atleast_1d(picked[0])
        block = np.full((runs.size, *(p.size for p in picked[1:] if p.ndim)), np.nan, self.dtype)
        for piece in self.pieces:
            offsets = runs - piece.start
            rows = (offsets >= 0) & (offsets < piece.values.sizes.get("run", 1))
            if rows.any():
                block[rows] = piece.read(offsets[rows], key[1:], self.shape[1:])
        return block if picked[0].ndim else np.asarray(block[0])


def run_first(variable: xr.Variable) -> xr.Variable:
    """Return a variable over (run, ...) without reading it."""
    if variable.dims[0] == "run" or variable.chunks or variable.nbytes < _SMALL:
        return variable.transpose("run", ...)
    return assembled([Piece(0, variable)], variable, variable.sizes["run"])


def assembled(pieces: Sequence[Piece], like: xr.Variable, runs: int) -> xr.Variable:
    """Return a lazy variable over `runs` runs, which is NaN wherever no piece has values."""
    sizes = {"run": runs} | {str(dim): size for dim, size in like.sizes.items() if dim != "run"}
    data = indexing.LazilyIndexedArray(_Assembled(pieces, tuple(sizes.values())))
    return xr.Variable(tuple(sizes), data, like.attrs)
