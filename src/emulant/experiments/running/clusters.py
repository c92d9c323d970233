"""Where the runs go: to this machine's cores, or to a Dask cluster."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from emulant.errors import InputError, unknown, warn
from emulant.experiments.running.queues import QUEUES, THREAD_LIMITS, Watch, start_jobs

if TYPE_CHECKING:
    from distributed.deploy.cluster import Cluster

LOOPBACK = "127.0.0.1"
_ANY_PORT = f"{LOOPBACK}:0"


@dataclass(frozen=True)
class Pool:
    """Workers, defaults for the runs' environment, and a `check` that fails if none can come."""

    executor: Executor
    environment: dict[str, str] = field(default_factory=dict)
    check: Callable[[], None] = lambda: None


@contextmanager
def pool_of(runs: int, workers: int | None, cluster: Any, client: Any) -> Iterator[Pool]:
    """Yield the workers for some runs, and afterwards stop those that were started for them."""
    queued = isinstance(cluster, Mapping) and cluster.get("kind") != "local"
    workers = min(workers or (1 if queued else _cores()), runs)
    if client is not None:
        # It needs no shutting down, which can wait for ever on the tasks of a worker that is gone.
        yield Pool(client.get_executor(pure=False), check=Watch(client.cluster).check)
    elif cluster is not None:
        with (
            start_cluster(cluster, workers) as started,
            _dask()[0].Client(started, set_as_default=False) as own,
            pool_of(runs, workers, None, own) as pool,
        ):
            yield pool
    else:
        with ThreadPoolExecutor(workers) as threads:  # Each task only watches a process.
            yield Pool(threads, {"OMP_NUM_THREADS": _share(workers)})


def start_cluster(cluster: str | Mapping[str, object], workers: int = 1) -> "Cluster":
    """Start a Dask cluster that listens on loopback only, unless `interface` names another.

    Each run's share of the processors is put in `OMP_NUM_THREADS`, where Dask would put 1.

    Parameters
    ----------
    cluster : str or dict
        "local", or a dict whose `kind` is "local", "slurm" or "pbs". The other keys go to Dask's
        `LocalCluster` or to dask-jobqueue.
    workers : int
        The number of local workers, or of jobs in the queue.

    Returns
    -------
    distributed.deploy.Cluster
        The caller closes it. If the queue rejects a job, its message is raised instead.

    Examples
    --------
    Pass `client=cluster.get_client()` to `simulate` or `fit`.

    >>> with start_cluster({"kind": "local", "processes": False}) as cluster:
    ...     cluster.scheduler_address.rpartition(":")[0]
    'tcp://127.0.0.1'
    """
    distributed, jobqueue = _dask()
    options: Any = dict(cluster) if isinstance(cluster, Mapping) else {"kind": cluster}
    kind = options.pop("kind", None)
    if kind not in ("local", *QUEUES):
        raise unknown("kind of cluster", kind, ("local", *QUEUES))
    configured = distributed.config.get("jobqueue", {}).get(kind, {})
    private = not {"interface", "host"} & {*options, *options.get("scheduler_options", ())}
    private &= not configured.get("interface")
    options = ({} if "security" in options else {"protocol": "tcp"}) | options
    try:
        if kind == "local":
            return _start_local(options, workers, private)
        options = _job_options(kind, options, configured, private)
        started: Cluster = start_jobs(getattr(jobqueue, QUEUES[kind].cluster), options, workers)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"The cluster {cluster!r} cannot be started: {error}") from error
    return started


def _start_local(options: dict[str, Any], workers: int, private: bool) -> "Cluster":
    import dask

    pages = {"dashboard_address": _ANY_PORT, "worker_dashboard_address": _ANY_PORT}
    sizes = {"n_workers": workers, "threads_per_worker": 1, "memory_limit": 0}
    options = ({"host": LOOPBACK} if private else {}) | pages | sizes | options
    share = _share((options["n_workers"] or 1) * (options["threads_per_worker"] or 1))
    threads = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", share)}
    if options.get("processes", True):  # Threads share this process's environment.
        options["env"] = threads | options.get("env", {})
    # Dask would set these to 1 in the workers, and in this process too.
    unset = {f"distributed.nanny.pre-spawn-environ.{name}": None for name in THREAD_LIMITS}
    with dask.config.set(unset):
        cluster: Cluster = _dask()[0].LocalCluster(**options)
    return cluster


def _job_options(
    kind: str, options: dict[str, Any], configured: Mapping[str, Any], private: bool
) -> dict[str, Any]:
    scheduler = {"dashboard_address": _ANY_PORT}
    arguments = ["--no-dashboard", "--dashboard-address", _ANY_PORT]
    if private:
        scheduler["host"] = LOOPBACK
        arguments += ["--host", LOOPBACK]
        warning = (
            "The cluster listens on loopback, so only jobs on this machine can join it. For "
            "other nodes, name their network, as in interface='ib0'."
        )
        warn([warning])

    def setting(name: str) -> Any:
        return options.get(name) or configured.get(name.replace("_", "-"))

    threads = QUEUES[kind].share_threads(setting("cores") or 1, setting("job_cpu"))
    prologue = setting("job_script_prologue") or setting("env_extra") or []
    return ({"processes": 1} | options) | {
        "scheduler_options": scheduler | options.get("scheduler_options", {}),
        "worker_extra_args": [*arguments, *options.get("worker_extra_args", [])],
        "job_script_prologue": [*threads, *prologue],
    }


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def _share(runs_at_a_time: int) -> str:
    return str(max(_cores() // runs_at_a_time, 1))


def _dask() -> tuple[Any, Any]:
    try:
        import dask_jobqueue
        import distributed
    except ImportError:
        raise InputError(
            "A cluster needs Dask. Install the extra with `pip install '.[cluster]'` in emulant's "
            "folder, or leave out cluster= to run on this machine's cores."
        ) from None
    return distributed, dask_jobqueue
