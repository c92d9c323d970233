"""Variables that stay on disk, and are read a slab at a time."""

import math
from typing import Any, TypeAlias

import numpy as np
import xarray as xr
from xarray.core import indexing

from emulant.arrays import Array
from emulant.files import Version

Selection: TypeAlias = int | slice | Array  # along one axis

_SHORT_ROW = 2**15  # Bytes. Reading so many at once takes no longer than asking for a few of them.
_BLOCK = 2**24  # Bytes of a file to hold at a time, beyond those that were asked for.


def pinned(dataset: xr.Dataset, version: Version) -> xr.Dataset:
    """Make a file's lazy variables refuse to be read once it has changed."""
    for name, variable in dataset.variables.items():
        if name not in dataset.indexes:
            variable.data = indexing.LazilyIndexedArray(_PinnedArray(variable, version))
    return dataset


class _PinnedArray(xr.backends.BackendArray):
    def __init__(self, variable: xr.Variable, version: Version) -> None:
        self.variable, self.version = variable.copy(deep=False), version
        self.shape, self.dtype = variable.shape, variable.dtype

    def __getitem__(self, key: Any) -> Any:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, key: tuple[Selection, ...]) -> Array:
        self.version.check()
        try:
            return _selected(self.variable, key)
        finally:
            self.version.check()


def _selected(variable: xr.Variable, key: tuple[Selection, ...]) -> Array:
    """Read scattered cells through the box around them, a block of the first axis at a time.

    Cell by cell would be slow, and the whole box at once may be the whole file.
    """
    direct = variable[key]
    if variable.ndim < 2 or not direct.size:
        return direct.to_numpy()
    key = tuple(map(_from_start, key, variable.shape))
    boxes = [_box(variable, axis, key[axis]) for axis in range(1, variable.ndim)]
    cells = math.prod(box.stop - box.start for box in boxes)
    rows = np.atleast_1d(np.arange(variable.shape[0])[key[0]])
    if cells * rows.size == direct.size:
        return direct.to_numpy()
    within = [_shifted(part, box) for part, box in zip(key[1:], boxes, strict=True)]
    step = max(_BLOCK // (cells * max(variable.dtype.itemsize, 1)), 1)
    blocks = (variable[(rows[i : i + step], *boxes)].load() for i in range(0, rows.size, step))
    parts = [block[(slice(None), *within)].to_numpy().copy() for block in blocks]
    return np.concatenate(parts).reshape(direct.shape)


def _from_start(part: Selection, size: int) -> Selection:
    """Spell out a slice's ends, and count negative positions from the start."""
    return slice(*part.indices(size)) if isinstance(part, slice) else part % size


def _box(variable: xr.Variable, axis: int, part: Selection) -> slice:
    """Return the stretch of an axis to read: that which holds `part`, or all of a short one."""
    is_chunked = variable.encoding.get("chunksizes")  # HDF5 reads each chunk in one go anyway.
    if not is_chunked and math.prod(variable.shape[axis:]) * variable.dtype.itemsize <= _SHORT_ROW:
        return slice(0, variable.shape[axis])
    if isinstance(part, slice):
        return slice(part.start, part.stop)
    return slice(int(np.min(part)), int(np.max(part)) + 1)


def _shifted(part: Selection, box: slice) -> Selection:
    if isinstance(part, slice):
        return slice(part.start - box.start, part.stop - box.start, part.step)
    return part - int(box.start)
