import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import emulant as em


def test_help_imports_no_slow_library():
    call = [sys.executable, "-X", "importtime", "-c", "from emulant.cli import main; main()", "-h"]
    done = subprocess.run(call, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "calibrate" in done.stdout
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "pydantic", "rich"}


def test_the_haran_demo_finds_its_truth(command, tmp_path):
    printed = command("demo", "haran", "--output", tmp_path)
    assert "±" in printed
    assert "Calibrating" in printed
    assert "K_v" in (tmp_path / "report.html").read_text("utf-8")
    draws = xr.load_dataset(tmp_path / "posterior.nc", group="posterior")["K_v"]
    assert draws.quantile(0.001) < 0.2 < draws.quantile(0.999) < 0.25


def test_from_a_design_to_a_report_one_step_at_a_time(command, study):
    Path("model.py").write_text("def run(a, b):\n    return {'z': 2 * a + b}\n")
    command("design", "a=0:2", "b={lower=0,upper=1}", "--runs", 6, "-o", "design.csv")
    command("simulate", "design.csv", "model.py:run", "-o", "z.nc", "--workers", 1)
    runs = em.open_ensemble("z.nc")
    np.testing.assert_allclose(runs["z"], 2 * runs["a"] + runs["b"])

    command("fit", study.parent / "ensemble.nc", "-o", "emulator.nc", "--set", "warp=false")
    command("fit", study.parent / "ensemble.nc", "-o", "same.nc", "--parameters", "b, a")
    assert set(em.load("same.nc").space.names) == {"a", "b"}
    assert em.load("emulator.nc").options["warp"] is False
    assert "coverage" in command("validate", "emulator.nc", "-o", "validation.nc")
    assert "y_sd" in command("predict", "emulator.nc", "a=1", "b=[0, 1]")
    command("predict", "emulator.nc", "design.csv", "-o", "predicted.csv")
    table = em.read_table("predicted.csv")
    exact = table["a"] * (table["time"] - 2000) + np.sin(table["b"])
    np.testing.assert_allclose(table["y"], exact, atol=0.03)
    assert "narrowing" in command("sensitivity", "emulator.nc", "--study", study)
    command("calibrate", "emulator.nc", study, "-o", "posterior.nc")
    command("project", "emulator.nc", "posterior.nc", "--threshold", 5, "-o", "projection.nc")
    assert list(xr.load_dataset("projection.nc")["exceedance"].squeeze().round()[3:5]) == [0, 1]
    command("report", "validation.nc", "projection.nc", "--title", "Mine")
    assert "Mine" in Path("report.html").read_text("utf-8")


def test_a_report_lists_inputs_of_the_same_name(command, study):
    for folder in "ab":
        command("design", "x=0:1", "--runs", 3, "-o", f"{folder}/design.nc")
    command("report", "a/design.nc", "b/design.nc")
    assert Path("report.html").read_text("utf-8").count("/design.nc<br>") == 2


def test_sensitivity_takes_the_seed_of_the_study(command, study, monkeypatch):
    seeds = []

    def record(*_, rng, **__):
        seeds.append(rng)
        return pd.DataFrame()

    monkeypatch.setattr(em, "screen", record)
    study.write_text("seed = 7\n" + study.read_text())
    command("fit", study.parent / "ensemble.nc", "-o", "emulator.nc")
    command("sensitivity", "emulator.nc", "--study", study)
    command("sensitivity", "emulator.nc", "--study", study, "--seed", 0)
    assert seeds == [7, 0]


def test_project_names_its_own_option_for_the_output(command, study):
    runs = xr.load_dataset(study.parent / "ensemble.nc")
    em.fit(runs.assign(z=runs["y"].sum("time"))).save("emulator.nc")
    assert "--variable" in command("project", "emulator.nc", "posterior.nc", fails=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "[red]absent[/].toml"], "[red]absent[/].toml"),
        (["run", "ensemble.nc"], "Give a TOML file"),
        (["run", "study.toml", "-o", "observed.csv"], "observed.csv is a file"),
        (["demo", "haren"], "Did you mean 'haran'"),
        (["fit", "ensemble.nc", "-o", "ensemble.nc"], "would replace an input"),
        (["fit", "ensemble.nc", "-o", "e.nc", "--set", "wrap=false"], "Did you mean 'warp'"),
        (["fit", "ensemble.nc", "-o", "e.nc", "--read", "parameters=a"], "no key"),
        (["fit", "ensemble.nc", "-o", "e.csv"], "End the file's name in .nc"),
        (["calibrate", "unread.nc", "study.toml", "-o", "p.csv"], "End the file's name in .nc"),
        (["simulate", "unread.csv", "m.py:f", "-o", "e.xlsx"], "End the file's name in .nc"),
        (["design", "a=0:1", "--runs", 3, "-o", "d.txt"], ".csv, .xlsx or .nc"),
        (["design", "a=0:1", "b=2-10", "--runs", 3, "-o", "d.csv"], "range as 2:10"),
        (["design", "a=0:1", "b=(2,10)", "--runs", 3, "-o", "d.csv"], "range as 2:10"),
        (["validate", "ensemble.nc"], "Give a saved emulator"),
        (["report", "study.toml"], "cannot be read as netCDF"),
        (["design", "a", "--runs", 3, "-o", "d.csv"], "NAME=VALUE"),
        (["design", "a=0:1", "--runs", 3, "-o", "observed.csv"], "exists"),
    ],
)
def test_mistakes_get_a_message_and_change_nothing(arguments, message, command, study, monkeypatch):
    monkeypatch.chdir(study.parent)
    before = {file: file.read_bytes() for file in Path().iterdir()}
    assert message in command(*arguments, fails=True)
    assert {file: file.read_bytes() for file in Path().iterdir()} == before
