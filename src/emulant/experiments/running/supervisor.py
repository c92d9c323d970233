"""A script that runs one command, and ends every process that the command started.

It does so when the command ends, when time is up, when its own parent dies, or when the campaign
removes its token file. It outlives a campaign that is killed, so it imports little.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

FINISHED, CRASHED, TIMED_OUT, STOPPED = "finished", "crashed", "timed out", "stopped"
OUTCOMES = (FINISHED, CRASHED, TIMED_OUT, STOPPED)  # By exit status.
RECEIPT = ".finished"
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


def prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def watch(command: list[str], timeout: float, parent: int, token: str) -> str:
    child = subprocess.Popen(command, preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL))
    deadline = time.monotonic() + timeout
    while True:
        with suppress(subprocess.TimeoutExpired):
            if status := child.wait(0.2):
                cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
                print(f"emulant: the run failed ({cause}).")
            return CRASHED if status else FINISHED
        if time.monotonic() > deadline:
            print(f"emulant: the run passed its limit of {timeout:g} s.")
            return TIMED_OUT
        if os.getppid() != parent or not Path(token).exists():
            return STOPPED


def end_descendants() -> None:
    """Ask first, so that a launcher such as mpirun can end its processes on other machines."""
    ending = signal.SIGTERM
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(ending)
        psutil.wait_procs(descendants, timeout=1)
        ending = signal.SIGKILL


def main(record: str, command: list[str], timeout: float, parent: int, token: str) -> int:
    prctl(_PR_SET_CHILD_SUBREAPER, 1)  # Adopt the processes that detach themselves.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(OUTCOMES.index(STOPPED)))
    try:
        outcome = watch(command, timeout, parent, token)
        if outcome == FINISHED:  # This fails on a full disk, where the output may be cut short.
            Path(RECEIPT).write_text(record, encoding="utf-8")
    except OSError as error:
        print(f"emulant: {error}")
        outcome = CRASHED
    finally:
        end_descendants()
        with suppress(OSError):  # Whatever is newer than this line is not the simulator's.
            print("emulant: the run's processes have ended.", flush=True)
    return OUTCOMES.index(outcome)


if __name__ == "__main__":
    sys.exit(main(*json.loads(sys.argv[1])))
