"""What Python offers, the study file and the commands offer too, with the same numbers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import emulant as em
from emulant.study.file import read_study
from emulant.study.inputs import grouped, streams_of

pytestmark = [
    pytest.mark.usefixtures("quick_report"),
    pytest.mark.filterwarnings("ignore::emulant.errors.EmulantWarning"),
]
SIMULATOR = """
[simulator]
function = "model.py:run"
parameters = { a = [0, 2] }
"""
TYPED = "[streams.y]\nvalue = 2.4\nsd = 0.05\ndiscrepancy = false\n[sampling]\nprecision = 0.3\n"


def read(study, text):
    study.write_text(text)
    return read_study(study)


def test_a_study_runs_its_simulator_only_if_it_is_allowed_and_notices_changes(study, command):
    (study.parent / "model.py").write_text("from gain import K\ndef run(a): return {'y': K * a}")
    (study.parent / "gain.py").write_text("K = 2")
    study.write_text(f"{SIMULATOR}runs = 6\nworkers = 2\n{TYPED}")
    assert "--allow-code" in command("run", study, fails=True)
    assert not Path("results").exists()
    command("run", study, "--allow-code")
    draws = xr.load_dataset("results/posterior.nc", group="posterior")
    assert draws["a"].mean() == pytest.approx(1.2, abs=0.02)
    assert "Calibrating (reused)" in command("run", study, "--allow-code")
    (study.parent / "gain.py").write_text("K = 30")
    assert "has changed (gain.py)" in command("run", study, "--allow-code", fails=True)


def test_joint_priors_constraints_and_earlier_posteriors(study):
    earlier = em.run_study(study, study.parent / "old")["posterior"]
    priors = read(
        study,
        """[priors]
        "a, b" = { kind = "multivariate_normal", mean = [1, 2], sd = [3, 4], correlation = 0.5 }
        "c, d" = { file = "old/posterior.nc" }
        e = { file = "old/posterior.nc" }
        f = { kind = "per_experiment", prior = { kind = "uniform", lower = 0, upper = 1 } }
        "C, N" = { kind = "normal", mean = 0, sd = 1 }
        soil = { clay = 0.2, sand = 0.8 }
        constraint = "a < b"
        """,
    ).assumptions["priors"]
    assert priors.pop(("a", "b")).covariance.tolist() == [[9, 6], [6, 16]]
    for key in (("c", "d"), ("e",)):
        xr.testing.assert_equal(priors.pop(key)["posterior"], earlier["posterior"])
    assert priors == {
        "f": em.PerExperiment(em.Uniform(0, 1)),
        "C, N": em.Normal(0, 1),
        "soil": {"clay": 0.2, "sand": 0.8},
        "constraint": "a < b",
    }


def test_streams_may_share_a_covariance(study):
    (study.parent / "both.txt").write_text("1 0.5\n0.5 2\n")
    plan = read(
        study,
        """streams = { u = { value = 1 }, v = { value = 2 }, w = { value = 3, sd = 1 } }
        joint = [{ streams = ["v", "u"], covariance = "both.txt" }]""",
    )
    alone, joint = grouped(plan, streams_of(plan))
    assert (alone.name, alone.sd, joint.name) == ("w", 1, "v+u")
    assert joint.covariance.tolist() == [[1, 0.5], [0.5, 2]]


def test_each_file_has_its_own_options_and_its_line(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a = np.linspace(0, 1, 8)
    np.savetxt("inputs.txt", a)
    pd.DataFrame({"y": 2 * a}).to_csv("outputs.csv", index=False)
    reading = ["--parameters", "inputs.txt", "--read-parameters", 'names=["a"]']
    printed = command("fit", "outputs.csv", *reading, "-o", "emulator.nc")
    assert "Read outputs.csv: 8 runs" in printed and "Read inputs.txt" in printed
    command("predict", "emulator.nc", "inputs.txt", "--read", 'names=["a"]', "-o", "y.csv")
    np.testing.assert_allclose(em.read_table("y.csv")["y"], 2 * a, atol=1e-3)


def test_a_study_prints_what_it_read(study, command):
    printed = command("run", study)
    assert "Read ensemble.nc: 25 runs" in printed and "Read observed.csv: 10 values" in printed


def test_a_table_of_predictions_has_a_column_for_each_regime(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs, time = em.design({"a": (0, 1), "b": (0, 1)}, 60, rng=0), xr.DataArray(range(5), dims="t")
    runs.assign(y=xr.where(runs["a"] > 0.6, 0.1, 10 + runs["b"]) * (1 + time)).to_netcdf("runs.nc")
    command("fit", "runs.nc", "-o", "emulator.nc", "--set", "bounds=false")
    command("predict", "emulator.nc", "a=[0.1, 0.9]", "b=0.5", "-o", "y.csv")
    chances = em.read_table("y.csv").filter(like="regime_probability")
    assert chances.shape == (10, 2)
    np.testing.assert_allclose(abs(chances.iloc[0] - chances.iloc[-1]), 1, atol=0.1)
