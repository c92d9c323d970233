"""Run a campaign on a real one-node Slurm, with a job that is cancelled, rejected or out of time.

It needs root, and Debian's slurmd, slurmctld, slurm-client, munge and iproute2. The daemons get
network, host name and process namespaces of their own, so they reach nothing and end with it.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import table
from emulant import EmulantError
from emulant.experiments import design, simulate

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
NodeName=localhost CPUs=2 RealMemory=4000 State=UNKNOWN
PartitionName=main Nodes=localhost Default=YES State=UP
"""
JOB = {"kind": "slurm", "cores": 1, "memory": "1GB", "walltime": "00:05:00"}
MODEL = """#!/bin/sh
sleep "${PAUSE:-1}"
printf 'echo,job,threads\\n%s,%s,%s\\n' "$1" "$SLURM_JOB_ID" "$OMP_NUM_THREADS" > out.csv
"""


def output(*command):
    return subprocess.run(command, text=True, capture_output=True).stdout.strip()


def wait(condition):
    deadline = time.monotonic() + 60
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("Slurm did not answer in a minute:\n" + Path("slurm.log").read_text())
        time.sleep(0.2)


def start_slurm(folder):
    for command in ("hostname localhost", "ip link set lo up", "ip addr add 127.0.0.2/8 dev lo"):
        subprocess.run(command.split(), check=True)
    os.environ["SLURM_CONF"] = f"{folder}/slurm.conf"
    Path("slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    subprocess.run(["mungekey", "--create", "--keyfile=munge.key"], check=True)
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    with Path("slurm.log").open("w") as log:
        munge = ["munged", "--foreground", f"--socket={folder}/munge.socket", *files]
        subprocess.Popen(munge, stdout=log, stderr=log)
        wait(Path("munge.socket").exists)
        for daemon in ("slurmctld", "slurmd"):
            subprocess.Popen([daemon, "-D"], stdout=log, stderr=log)
    wait(lambda: output("sinfo", "--noheader", "--format=%t") == "idle")


def campaign():
    Path("model.sh").write_text(MODEL)
    Path("model.sh").chmod(0o755)
    inputs, addresses, cancelled = design({"a": (0, 1)}, 16, rng=0), set(), []

    def progress(_, fraction):
        addresses.update(s.laddr.ip for s in psutil.net_connections() if s.status == "LISTEN")
        if fraction == 0.5:
            cancelled.append(output("squeue", "--noheader", "--format=%i").split()[0])
            subprocess.run(["scancel", *cancelled], check=True)

    began = time.monotonic()
    ensemble = simulate(
        "./model.sh {{a}}",
        inputs,
        "campaign",
        output="out.csv",
        workers=2,
        cluster=JOB,
        progress=progress,
    )
    seconds, jobs = time.monotonic() - began, np.unique(ensemble["job"])
    wait(lambda: not output("squeue", "--noheader"))
    assert np.array_equal(ensemble["echo"], inputs["a"]) and len(jobs) == 2
    assert all(address.startswith("127.") for address in addresses), addresses
    header = ["Slurm", "Runs finished", "Jobs", "Jobs cancelled", "Listening on", "Seconds"]
    row = [output("sinfo", "--version"), int(ensemble["echo"].count()), len(jobs), len(cancelled)]
    table(header, [[*row, ", ".join(sorted(addresses)), seconds]])


def refusal(inputs, folder, **settings):
    """Return the message with which a campaign stops, and the seconds until it does."""
    began = time.monotonic()
    try:
        simulate("./model.sh {{a}}", inputs, folder, output="out.csv", cluster=JOB | settings)
    except EmulantError as error:
        return str(error).splitlines()[0], time.monotonic() - began
    raise SystemExit(f"The campaign with {settings} should have stopped.")


def failures():
    inputs, slow = design({"a": (0, 1)}, 5, rng=0), ["export PAUSE=25"]
    rows = [
        ["No such partition", *refusal(inputs, "rejected", queue="absent")],
        ["No such Python", *refusal(inputs, "broken", python="/absent/python")],
        ["Out of time", *refusal(inputs, "late", walltime="00:01:00", job_script_prologue=slow)],
    ]
    stored = len(list(Path("late/results").glob("*.nc")))
    whole_node = JOB | {"job_cpu": 2}
    resumed = simulate("./model.sh {{a}}", inputs, "late", output="out.csv", cluster=whole_node)
    assert np.array_equal(resumed["echo"], inputs["a"])
    assert sorted(resumed["threads"].values) == [1] * stored + [2] * (5 - stored)
    table(["Job", "Message", "Seconds"], rows)
    print(f"{stored} runs were stored in time. The rest resumed, with the job's 2 processors each.")


def main():
    if sys.argv[1:] != ["inside"]:
        private = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
        sys.exit(subprocess.call([*private, sys.executable, "-m", "benchmarks.slurm", "inside"]))
    if os.getpid() != 1:
        raise SystemExit("Run `python -m benchmarks.slurm` with no argument.")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        Path(folder).chmod(0o711)
        os.chdir(folder)
        warnings.filterwarnings("ignore", "The cluster listens on loopback")
        start_slurm(folder)
        campaign()
        failures()


if __name__ == "__main__":
    main()
