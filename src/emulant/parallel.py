"""Where work runs: here or on a Dask cluster, on one thread or on all."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from contextvars import copy_context
from functools import cache
from threading import local
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")

# Below these sizes one thread is as fast as several.
THREADED_RUNS, THREADED_VALUES = 2000, 2**21


def apply(function: Callable[[Any], T], items: Iterable[Any], client: Any = None) -> Iterator[T]:
    """Yield `function(item)` in order, computed here or by a `dask.distributed.Client`."""
    if client is None:
        yield from map(function, items)
    else:
        with client.get_executor(pure=False) as executor:
            yield from executor.map(function, list(items))


def threaded(function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
    """Yield `function(item)` in order, with the items shared among as many threads as BLAS has."""
    if len(items) < 4 or (count := threads()) == 1:
        yield from map(function, items)
    else:
        with one_thread(), ThreadPoolExecutor(count) as pool:
            yield from pool.map(function, items)


class _Team(local):
    """The spare threads of the thread that opened a `team`. They have none of their own."""

    pool: ThreadPoolExecutor | None = None


_team = _Team()


@contextmanager
def team() -> Iterator[None]:
    """Hold BLAS to one thread, and lend the others that it had to `shared`.

    Each piece of work is then rounded alike on any number of cores.
    """
    outer, spare = _team.pool, threads() - 1
    with one_thread(), ThreadPoolExecutor(spare) if spare else nullcontext(outer) as _team.pool:
        try:
            yield
        finally:
            _team.pool = outer


def shared(function: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """Return `function(item)` for each item, with the help of any `team`.

    The spare threads start from the first item and this one from the last, so it never waits for
    a thread that is busy elsewhere.
    """
    if _team.pool is None:
        return list(map(function, items))
    futures = [_team.pool.submit(copy_context().run, function, item) for item in items]
    own = {}
    try:
        for i in reversed(range(len(items))):
            if futures[i].cancel():  # No spare thread has begun it.
                own[i] = function(items[i])
    finally:  # After an error or an interruption, nothing more is begun.
        for future in futures:
            future.cancel()
    return [own[i] if i in own else future.result() for i, future in enumerate(futures)]


@contextmanager
def one_thread(wanted: bool = True) -> Iterator[None]:
    """Hold BLAS to one thread, which is faster than several on small matrices."""
    with _controller().limit(limits=1) if wanted else nullcontext():
        yield


@contextmanager
def threads_for(runs: int) -> Iterator[None]:
    """Hold BLAS to the threads that help with a matrix of runs by runs.

    NumPy and SciPy each keep threads spinning, so each gets at most half the cores, and a few.
    """
    count = min(4, threads() // 2) if runs >= THREADED_RUNS else 1
    with _controller().limit(limits=max(count, 1)):
        yield


def threads() -> int:
    """Return how many threads BLAS may use now, which is how many cores the user allows."""
    return int(max((pool["num_threads"] for pool in _controller().info()), default=1))


@cache
def _controller() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be loaded first.)

    return ThreadpoolController().select(user_api="blas")
