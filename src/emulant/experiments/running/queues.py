"""Batch queues: submitting the workers' jobs, and noticing when none is left."""

import re
import subprocess
import time
from dataclasses import dataclass
from typing import Any

from emulant.errors import EmulantError, InputError, warn

THREAD_LIMITS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
LONGEST_PAUSE = 60  # Seconds between questions to a queue, which many people share.


@dataclass(frozen=True)
class Queue:
    """One kind of batch system."""

    cluster: str  # dask-jobqueue's class
    processors: str  # the variable that tells a job how many it has
    listing: tuple[str, ...]  # the command that lists the user's jobs
    line: str  # finds each job's id and state in that list
    ended: tuple[str, ...]  # the states of a job that will not run again

    def share_threads(self, runs_at_a_time: int, requested: int | None) -> list[str]:
        """Return lines of a job script that divide the job's processors among its runs."""
        processors = f"${{{self.processors}:-{requested or runs_at_a_time}}}"
        share = f"$(( {processors} > {runs_at_a_time} ? {processors} / {runs_at_a_time} : 1 ))"
        return [f"export {name}={share}" for name in THREAD_LIMITS]

    def jobs(self) -> dict[str, bool] | None:
        """Return whether each job that the queue lists has ended, or None if it does not answer."""
        try:
            listed = subprocess.check_output(
                self.listing, text=True, stderr=subprocess.DEVNULL, timeout=LONGEST_PAUSE
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return {job: state in self.ended for job, state in re.findall(self.line, listed, re.M)}


QUEUES = {
    "slurm": Queue(
        cluster="SLURMCluster",
        processors="SLURM_CPUS_PER_TASK",
        listing=("squeue", "--me", "--all", "--states=all", "--noheader", "--format=%i %t"),
        line=r"^(\d+) (\w+)",
        ended=("BF", "CA", "CD", "DL", "F", "NF", "OOM", "TO"),
    ),
    "pbs": Queue(
        cluster="PBSCluster",
        processors="NCPUS",
        listing=("qstat",),
        line=r"^(\d+).* ([A-Z]) +\S+ *$",
        ended=("C", "F"),
    ),
}


def start_jobs(cluster_class: Any, options: dict[str, Any], jobs: int) -> Any:
    """Return a cluster once the queue has answered for its jobs. Dask alone would only log that."""
    from distributed.deploy.spec import ProcessInterface

    rejections = []

    class Job(options.get("job_cls") or cluster_class.job_cls):  # type: ignore[misc]
        async def start(self) -> None:
            try:
                await super().start()
            except (OSError, RuntimeError, ValueError) as error:
                rejections.append(str(error).rpartition("stderr:")[2].strip())
                # It counts as started, or Dask would submit it again.
                await ProcessInterface.start(self)  # type: ignore[no-untyped-call]

    async def scale() -> None:
        cluster.scale(jobs=jobs)
        await cluster

    cluster = cluster_class(**options | {"job_cls": Job})
    cluster.sync(scale)
    if len(rejections) >= jobs > 0:
        cluster.close()
        raise InputError(
            f"The queue did not take the job: {rejections[0]}\nCorrect the cluster's settings, "
            "such as its queue, account, memory or walltime."
        )
    if rejections:
        warn([f"The queue did not take {len(rejections)} of the {jobs} jobs: {rejections[0]}"])
    return cluster


class Watch:
    """Ends a campaign whose jobs have all ended, which would else wait for ever.

    A job counts as ended if the queue says so, or has stopped listing it. One that was never
    listed may be waiting in another cluster's queue.
    """

    def __init__(self, cluster: Any) -> None:
        self.cluster = cluster
        kinds = (each for each in QUEUES.values() if each.cluster == type(cluster).__name__)
        self.queue = None if getattr(cluster, "_adaptive", None) else next(kinds, None)
        self.ended: dict[str, bool | None] = {}  # None until the job has been listed
        self.began = self.next_question = time.monotonic()

    def check(self) -> None:
        if self.queue is None or (now := time.monotonic()) < self.next_question:
            return
        self.next_question = now + min((now - self.began) / 4, LONGEST_PAUSE)
        submitted = {job.job_id: None for job in list(self.cluster.workers.values()) if job.job_id}
        self.ended = submitted | self.ended
        if self.cluster.scheduler.workers and None not in self.ended.values():
            return
        if (listed := self.queue.jobs()) is None:
            return
        for job, ended in self.ended.items():
            self.ended[job] = listed.get(job, None if ended is None else True)
        if self.ended and all(self.ended.values()):
            raise EmulantError(
                "Every job has ended before the campaign did, as when its wall time runs out or "
                "its worker cannot start. The jobs' own output says why. Finished runs are safe: "
                "run the campaign again to go on, with a walltime longer than one run."
            )
