"""Evaluate batches of points on several threads, with the results that one thread would give."""

import contextvars
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

from emulant.arrays import Array

T = TypeVar("T")

SHARED_BATCH = 256  # Points. On fewer, Python's own work outweighs NumPy's, and threads queue.
WHOLE_BATCH = 4096  # Points at a time for a function that must not be shared, to bound its memory.
DELAY_SECONDS = 1.0  # A run that ends sooner has too cheap a density to gain from threads.


class Workers:
    """Who evaluates a density. With `threads=None` it is only ever called from this thread.

    The size of a `batch` depends on whether threads are allowed, and never on how many there are.
    So the rounding is the same, and a seed gives the same draws on any number of cores.
    """

    def __init__(self, threads: int | None = None) -> None:
        self.batch = WHOLE_BATCH if threads is None else SHARED_BATCH
        self._pool = ThreadPoolExecutor(threads) if threads and threads > 1 else None
        self._ready = time.monotonic() + DELAY_SECONDS

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *raised: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def sizes(self, count: int) -> list[int]:
        """Return the sizes of nearly equal batches that hold `count` points."""
        n_batches = -(-count // self.batch)
        return [(count + i) // n_batches for i in range(n_batches)]

    def map(self, function: Callable[[Array], T], batches: Sequence[Array]) -> Iterator[T]:
        """Return the result for each batch. Any threads start on them now, and work ahead."""
        if not self._pool or time.monotonic() < self._ready:
            return map(function, batches)
        run = contextvars.copy_context  # It carries NumPy's handling of floating-point errors.
        futures = [self._pool.submit(run().run, function, batch) for batch in batches]
        return (future.result() for future in futures)
