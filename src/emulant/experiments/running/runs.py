"""One run of a campaign: its folder, its log and its stored result."""

import json
import math
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from emulant.data import netcdf, storage
from emulant.data.record import listed
from emulant.errors import InputError
from emulant.experiments.running import call, format_1, supervisor
from emulant.experiments.running.commands import Command
from emulant.experiments.running.functions import Function
from emulant.experiments.running.identity import digest
from emulant.experiments.running.supervisor import FINISHED
from emulant.files import lock

NO_OUTPUT = "gave no output"
OUTDATED = "were not started, since the simulator's files changed during the campaign"
RECORD = "emulant_run"
_SIGNATURE = "emulant: "  # Begins each of our lines in a log.
LEAST_SPACE = 2**16  # With fewer bytes free, a failure is put down to the disk.
_NETCDF = threading.Lock()  # The netCDF library is not safe in threads.


@dataclass(frozen=True)
class Run:
    """A run, which any process that sees the campaign's folder can carry out."""

    campaign: Path
    id: Any
    values: dict[str, Any]
    simulator: Function | Command
    accept_changes: bool

    @property
    def folder(self) -> Path:
        return self.campaign / "runs" / str(self.id)

    @property
    def log(self) -> Path:
        return self.campaign / "logs" / f"{self.id}.log"

    @property
    def result(self) -> Path:
        return self.campaign / "results" / f"{self.id}.nc"

    @property
    def receipt(self) -> str:
        """What went into the run. One that has ended can still be read under other `outputs`."""
        return json.dumps([self.values, self.simulator.identity.parts])

    @property
    def parts(self) -> dict[str, str]:
        """What makes the result."""
        return self.simulator.identity.parts | {"its outputs": digest(self.simulator.outputs)}

    def is_stored(self) -> bool:
        """Whether the run has a result. One from other inputs or another simulator is refused."""
        if not self.result.exists():
            return False
        if (record := netcdf.mark(self.result, RECORD)) is None:
            raise self._foreign(self.result)
        values, parts = json.loads(record)
        self._check_values(values)
        if not self.accept_changes:
            self._check_simulator(parts)
        return True

    def check_paths(self) -> None:
        """Refuse a log or a working folder that is not this campaign's own.

        The log's first line is written before the folder is made, and so vouches for both.
        """
        opening = b""
        if self.log.exists():
            with self.log.open("rb") as log:
                opening = log.read(len(_SIGNATURE))
        if opening not in (b"", _SIGNATURE.encode()):
            raise self._foreign(self.log)
        if not opening and (self.folder.is_file() or any(self.folder.glob("*"))):
            raise self._foreign(self.folder)

    def complete(self, token: Path, timeout: float, retries: int, env: dict[str, str]) -> str:
        """Store the run's result unless it is there, and return the outcome."""
        if not token.exists():
            raise InputError(f"A worker cannot see {self.campaign}. Use a shared file system.")
        with self.log.open("a", encoding="utf-8", buffering=1) as log:
            while not lock(log):  # An earlier attempt is still going.
                time.sleep(0.2)
                if not token.exists():
                    return supervisor.STOPPED
            edited = self._is_edited()
            if self.is_stored() or (self._has_ended() and self._store(log) == FINISHED):
                return FINISHED
            if edited:
                self._set_aside(log)
            outcome = supervisor.STOPPED
            for _ in range(retries + 1):
                if outcome != FINISHED and token.exists():
                    if not self.simulator.identity.is_current():
                        return OUTDATED
                    outcome = self._attempt(log, token, timeout, env)
                    outcome = self._store(log) if outcome == FINISHED else outcome
                if outcome != FINISHED and shutil.disk_usage(self.campaign).free < LEAST_SPACE:
                    raise OSError("the disk is full")
            return outcome

    def _foreign(self, path: Path) -> InputError:
        return InputError(
            f"Run {self.id} needs {path}, which emulant did not write. Choose another folder for "
            "the campaign, or move it away."
        )

    def _check_values(self, recorded: dict[str, Any]) -> None:
        for name in {**recorded, **self.values}:
            old, new = recorded.get(name), self.values.get(name)
            numbers = isinstance(old, int | float) and isinstance(new, int | float)
            if not (math.isclose(old, new, rel_tol=1e-12) if numbers else old == new):  # type: ignore[arg-type]
                raise InputError(
                    f"The design has changed: run {self.id} in {self.campaign} had {name} = "
                    f"{old!r}, and now has {new!r}. Use the earlier design, extend it, or choose "
                    "another folder."
                )

    def _check_simulator(self, recorded: dict[str, str] | str) -> None:
        present = self.parts
        if not isinstance(recorded, str):
            earlier = recorded
        elif recorded == digest([self.simulator.identity.format_1, self.simulator.outputs]):
            earlier = format_1.adopted(self.campaign, recorded, present)
        else:
            earlier = present | {"its definition": recorded}
        if changed := [
            name for name in earlier | present if earlier.get(name) != present.get(name)
        ]:
            raise InputError(
                f"The simulator has changed ({listed(changed, 5)}) since it made run {self.id} in "
                f"{self.campaign}. Choose another folder or, if the finished runs still hold, pass "
                "accept_changes=True."
            )

    def _has_ended(self) -> bool:
        """Whether an attempt succeeded, but was interrupted before its result was stored."""
        file = self.folder / supervisor.RECEIPT
        receipts = self.receipt, json.dumps([self.values, self.simulator.identity.format_1])
        return file.exists() and file.read_text(encoding="utf-8") in receipts

    def _is_edited(self) -> bool:
        """Whether anything was put in the working folder after its last attempt was logged."""
        logged = self.log.stat().st_mtime_ns
        return any(path.lstat().st_ctime_ns > logged for path in self.folder.rglob("*"))

    def _set_aside(self, log: TextIO) -> None:
        kept = self.campaign / "kept" / f"{self.id}-{uuid.uuid4().hex[:8]}"
        kept.parent.mkdir(exist_ok=True)
        shutil.move(self.folder, kept)
        print(f"{_SIGNATURE}the earlier working folder has changed, and is now {kept}", file=log)

    def _attempt(self, log: TextIO, token: Path, timeout: float, env: dict[str, str]) -> str:
        print(f"{_SIGNATURE}run {self.id} starts on {time.asctime()} with {self.values}", file=log)
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)
        command = self.simulator.prepare(self.folder, self.values, self.id)
        request = json.dumps([self.receipt, command, timeout, os.getpid(), str(token)])
        with subprocess.Popen(
            [sys.executable, "-P", supervisor.__file__, request],
            cwd=self.folder,
            env=env | dict(os.environ),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as process:
            status = process.wait()
        with suppress(ProcessLookupError, PermissionError):  # In case the supervisor was killed.
            os.killpg(process.pid, signal.SIGKILL)
        return (
            supervisor.OUTCOMES[status]
            if status in range(len(supervisor.OUTCOMES))
            else supervisor.CRASHED
        )

    def _store(self, log: TextIO) -> str:
        with _NETCDF:
            try:
                outputs = self.simulator.collect(self.folder)
                if not any(output.dtype.kind in "iufb" for output in outputs.values()):
                    raise InputError("It holds no numbers.")
            except Exception as error:  # The output is the simulator's, and may be anything.
                print(f"{_SIGNATURE}the output cannot be read. {error}", file=log)
                return NO_OUTPUT
            outputs.attrs = {RECORD: json.dumps([self.values, self.parts])}
            try:
                storage.write(outputs, self.result, "run")
            except (RuntimeError, InputError) as error:
                raise OSError(str(error)) from error
            except (TypeError, ValueError) as error:
                print(f"{_SIGNATURE}netCDF cannot hold the output. {error}", file=log)
                return NO_OUTPUT
        for name in (supervisor.RECEIPT, call.REQUEST, call.REPLY):
            (self.folder / name).unlink(missing_ok=True)
        return FINISHED
