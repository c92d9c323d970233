"""Campaigns on a stand-in for Slurm. `benchmarks.slurm` does the same on a real one."""

import os
from pathlib import Path

import pytest

import emulant as em

pytest.importorskip("dask_jobqueue")
pytestmark = pytest.mark.filterwarnings("ignore:The cluster listens on loopback")
CLUSTER = {"kind": "slurm", "cores": 1, "job_cpu": 16, "memory": "1GB"}


@pytest.fixture
def slurm(model, monkeypatch):
    """Put commands on the path that stand in for Slurm's."""

    def install(sbatch, state):
        Path("bin").mkdir()
        scripts = {"sbatch": sbatch, "squeue": f"echo 7 {state}", "scancel": "true"}
        for name, text in scripts.items():
            Path("bin", name).write_text(f"#!/bin/sh\n{text}\n")
            Path("bin", name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{Path('bin').absolute()}{os.pathsep}{os.environ['PATH']}")

    return install


def test_a_rejected_job_fails_with_the_message_of_the_queue(slurm, model):
    slurm("echo 'sbatch: error: Invalid account' >&2; exit 1", "PD")
    with pytest.raises(em.InputError, match="sbatch: error: Invalid account"):
        em.simulate(model, {"a": [1, 2]}, "c", output="out.csv", cluster=CLUSTER, workers=2)


def test_a_campaign_stops_when_its_jobs_have_ended(slurm, model):
    slurm("echo 7", "TO")
    with pytest.raises(em.EmulantError, match="Every job has ended"):
        em.simulate(model, {"a": [1]}, "c", output="out.csv", cluster=CLUSTER)


def test_a_run_gets_the_processors_of_its_job(slurm, model):
    slurm('cp "$1" job.sh; timeout 120 bash job.sh > job.log 2>&1 & echo 7', "R")
    Path("model.sh").write_text('#!/bin/sh\nprintf "threads\\n$OMP_NUM_THREADS\\n" > out.csv')
    assert em.simulate(model, {"a": [1]}, "c", output="out.csv", cluster=CLUSTER)["threads"] == 16
