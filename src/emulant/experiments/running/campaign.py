"""Run a simulator over a design, in a way that survives any interruption."""

import math
import os
import re
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from numbers import Real
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from emulant.data.ensemble import open_ensemble
from emulant.data.record import listed
from emulant.data.runs.joining import joined
from emulant.errors import EmulantError, InputError, warn
from emulant.experiments.designs import MAX_RUNS
from emulant.experiments.running.clusters import Pool, pool_of
from emulant.experiments.running.commands import Command
from emulant.experiments.running.functions import Function
from emulant.experiments.running.runs import RECORD, Run
from emulant.experiments.running.supervisor import FINISHED
from emulant.experiments.tables import as_design, check_count
from emulant.files import FilePath
from emulant.sampling import Progress

if TYPE_CHECKING:
    from distributed import Client

LOST = "lost their worker"
PATIENCE = 0.5  # Seconds with no news, after which the workers are checked.


class NoRunFinished(InputError):
    """Every run of a campaign failed."""


def simulate(
    simulator: Callable[..., object] | str | Sequence[str],
    design: xr.Dataset | pd.DataFrame | Mapping[str, ArrayLike] | Sequence[xr.Dataset] | FilePath,
    folder: FilePath,
    *,
    template: FilePath | Sequence[FilePath] | None = None,
    output: str | Sequence[str] | None = None,
    timeout: float | None = None,
    retries: int = 0,
    workers: int | None = None,
    cluster: str | Mapping[str, object] | None = None,
    client: "Client | None" = None,
    accept_changes: bool = False,
    progress: Progress | None = None,
) -> xr.Dataset:
    """Run a simulator at each row of a design. Called again, it does only the unfinished runs.

    Parameters
    ----------
    simulator : callable, str or list of str
        A function, "file.py:function" or "module:function", which takes the parameters as keywords
        or as one dict. It returns numbers, a dict of them, or a pandas or xarray object. Or a
        command, in which `{{name}}` stands for a parameter and `{{run}}` for the run's id.
    design : Dataset, DataFrame or path
        The inputs, with a row for each run.
    folder : path
        Gets each run's working folder in `runs`, its log in `logs` and its outputs in `results`.
    template : path or list of paths, optional
        A command's input files. They are filled in like the command, in each run's folder.
    output : str or list of str
        The netCDF files or tables that a command writes in that folder.
    timeout : float, optional
        The seconds after which an attempt is ended.
    retries : int
        How many more times to try a run that fails.
    workers : int, optional
        The runs at a time, by default one for each core; or a queue's jobs, by default one.
    cluster : str or dict, optional
        A Dask cluster to start and stop, as for `start_cluster`.
    client : dask.distributed.Client, optional
        A running Dask cluster. Its workers must see `folder`.
    accept_changes : bool
        Keep the finished runs although the simulator has changed.
    progress : callable, optional
        Called with a description and the fraction of the runs that has ended.

    Returns
    -------
    Dataset
        The ensemble, read lazily. A failed run is NaN, and `run_status` says how it failed.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ensemble = simulate(lambda a: {"y": 2 * a}, {"a": [1.0, 4.0]}, folder)
    ...     ensemble["y"].values
    array([2., 8.])
    """
    table, root = as_design(design), Path(folder).expanduser().absolute()
    _check(table, timeout, retries, workers, cluster, client)
    rows: Any = table.to_dataframe().reset_index().to_dict("records")
    model = simulator_of(simulator, template, output, rows)
    runs = [Run(root, row.pop("run"), row, model, accept_changes) for row in rows]
    pending = [run for run in runs if not run.is_stored()]
    for run in pending:
        run.check_paths()
    outcomes = dict.fromkeys((run.id for run in runs), FINISHED)
    if pending:
        with pool_of(len(pending), workers, cluster, client) as pool:
            limits = float(timeout or math.inf), retries, pool.environment
            outcomes |= _carry_out(pool, pending, limits, len(runs), progress)
    return _ensemble(table, runs, outcomes)


def _check(
    table: xr.Dataset, timeout: Any, retries: Any, workers: Any, cluster: Any, client: Any
) -> None:
    if os.name != "posix":
        raise InputError("simulate needs Linux or macOS. On Windows, use WSL.")
    check_count("The number of runs", table.sizes["run"], MAX_RUNS)
    check_count("retries", retries, 100, least=0)
    check_count("workers", 1 if workers is None else workers, MAX_RUNS)
    if timeout is not None and not (isinstance(timeout, Real) and float(timeout) > 0):
        raise InputError(f"timeout is {timeout!r}. Give a positive number of seconds.")
    if cluster is not None and client is not None:
        raise InputError("Both cluster and client are given. Give one.")
    for run in map(str, table["run"].values):
        if not re.fullmatch(r"\w[\w .+-]{0,60}", run):
            raise InputError(f"The run id {run!r} cannot name a folder. Use letters and digits.")


def simulator_of(
    simulator: Any, template: Any, output: Any, rows: list[dict[str, Any]]
) -> Function | Command:
    """Return a checked simulator that can take these rows of a design."""
    named = isinstance(simulator, str) and re.fullmatch(r"(.+\.py|[\w.]+):[\w.]+", simulator)
    if not (callable(simulator) or named):
        return Command.of(simulator, template, output, rows)
    if template or output:
        raise InputError("template and output are for a command. A function returns its outputs.")
    return Function.of(simulator, {k: v for k, v in rows[0].items() if k != "run"})


def _carry_out(
    pool: Pool, runs: list[Run], limits: tuple[Any, ...], total: int, progress: Progress | None
) -> dict[Any, str]:
    """Return each run's outcome. However this ends, removing the token stops the running ones."""
    root, futures, outcomes = runs[0].campaign, dict[Future[str], Run](), dict[Any, str]()
    token = root / f".running-{uuid.uuid4().hex}"
    try:
        for file in (runs[0].log, runs[0].result):
            file.parent.mkdir(parents=True, exist_ok=True)
        token.touch()
        for run in runs:
            futures[pool.executor.submit(run.complete, token, *limits)] = run
        for future in _as_completed(futures, pool):
            lost = type(future.exception()).__name__ == "KilledWorker"
            outcomes[futures[future].id] = LOST if lost else future.result()
            if progress:
                progress("simulating", 1 - (len(runs) - len(outcomes)) / total)
    except OSError as error:
        raise EmulantError(
            f"The campaign cannot write in {root}: {error}. Its finished runs are safe. Free some "
            "space or correct the permissions, and run it again."
        ) from error
    finally:
        for future in futures:
            future.cancel()
        with suppress(OSError):
            token.unlink()
    return outcomes


def _as_completed(futures: Collection[Future[str]], pool: Pool) -> Iterator[Future[str]]:
    """Yield each future as it ends, and meanwhile check that some worker is left."""
    ended: SimpleQueue[Future[str]] = SimpleQueue()
    for future in futures:
        future.add_done_callback(ended.put)
    waiting = len(futures)
    while waiting:
        try:
            future = ended.get(timeout=PATIENCE)
        except Empty:
            pool.check()
        else:
            waiting -= 1
            yield future


def _ensemble(table: xr.Dataset, runs: list[Run], outcomes: dict[Any, str]) -> xr.Dataset:
    failures = []
    for outcome in sorted(set(outcomes.values()) - {FINISHED}):
        failed = [run for run in runs if outcomes[run.id] == outcome]
        failures.append(
            f"The runs {listed(run.id for run in failed)} {outcome}. Read {failed[0].log}, and run "
            "the campaign again to retry them."
        )
    finished = [run for run in runs if outcomes[run.id] == FINISHED]
    if not finished:
        ending = runs[0].log.read_text("utf-8", "replace")[-1000:] if runs[0].log.exists() else ""
        raise NoRunFinished(f"No run finished. {' '.join(failures)} The first log ends:\n{ending}")
    inputs = table.sel(run=[run.id for run in finished])
    ensemble = joined(open_ensemble([run.result for run in finished], inputs), table)[0]
    ensemble = ensemble.sel(run=table["run"].to_numpy()).assign_coords(table.coords)
    ensemble["run_status"] = ("run", list(outcomes.values()), {"long_name": "how the run ended"})
    ensemble.attrs.pop(RECORD, None)
    warnings = warn(failures, ensemble.attrs.get("warnings", ""))
    return ensemble.assign_attrs(warnings=warnings)
