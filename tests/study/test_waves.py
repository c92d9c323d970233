import pandas as pd
import pytest
import xarray as xr

import emulant as em
from emulant import climate
from tests.study.conftest import model

pytestmark = pytest.mark.usefixtures("quick_report")


def test_waves_plan_their_runs_and_resume_when_those_are_made(study, command):
    study.write_text(study.read_text() + "[history_match]\nruns = 20\nmeasure = 'second'\n")
    assert "The 20 runs of wave 2 are planned" in command("history-match", study, "-o", "out")
    (planned,) = study.parents[1].glob("out/waves/2-*/design.csv")
    before = planned.read_bytes()
    assert "History matching (reused)" in command("history-match", study, "-o", "out")

    design = pd.read_csv(planned)
    assert design["run"].tolist() == list(range(25, 45)) and abs(design["a"] - 1.2).max() < 0.05
    with xr.open_dataset(study.with_name("ensemble.nc")) as first:
        coords = {"a": ("run", design["a"]), "b": ("run", design["b"]), "time": first["time"]}
        runs = xr.Dataset({"y": (("run", "time"), model(design["a"].values, design["b"]))}, coords)
    runs.to_netcdf(study.with_name("second.nc"))
    study.write_text(study.read_text() + "[[history_match.ensembles]]\nfile = 'second.nc'\n")
    printed = command("history-match", study, "-o", "out")
    assert "Wave 1: fitting the emulator (reused)" in printed and "wave 3 are planned" in printed
    waves = xr.load_datatree("out/history.nc")["waves"]
    assert waves["measure_used"].values.tolist() == ["second"] * 2
    assert waves["b"].min() < 0.5 < waves["b"].max() and planned.read_bytes() == before

    results = em.run_study(study, "out")
    assert len(results["emulator"].design) == 45 and "posterior" in results


def test_a_design_outlives_an_upgrade_and_other_settings_plan_another(study, monkeypatch):
    def designs():
        em.run_waves(study, "out")
        return {file: file.read_bytes() for file in study.parents[1].glob("out/waves/*/design.nc")}

    first = designs()
    monkeypatch.setattr("emulant.study.steps.version", lambda _: "99")
    assert designs() == first
    study.write_text(study.read_text() + "[history_match]\ncutoff = 4\n")
    later = designs()
    assert len(later) == 2 and first.items() <= later.items()


def test_waves_stop_and_say_why_when_nothing_is_left(study):
    study.write_text(
        study.read_text() + "[streams.high]\noutput = 'y'\nfile = 'high.csv'\ndiscrepancy = false\n"
    )
    study.with_name("high.csv").write_text("time,y,sd\n2003.5,50,0.1\n")
    with pytest.warns(em.EmulantWarning, match="No input can match 'high'"):
        history = em.run_waves(study, "out")["history"]
    assert history["waves/share_left"] == 0 and not list(study.parents[1].glob("out/waves/*"))


def test_a_study_that_makes_its_own_runs_takes_all_its_waves(tmp_path):
    truth = {"S": [3.0], "K_v": [1.0], "F_aer": [-1.0]}
    observed = climate.simulate(truth, outputs=["global_temperature"], variability=0)
    observed["global_temperature"].isel(run=0, drop=True)[::20].to_netcdf(tmp_path / "observed.nc")
    (tmp_path / "study.toml").write_text(
        "[zonal]\nruns = 30\nvariability = 0\noutputs = ['global_temperature']\n"
        "[streams.global_temperature]\nfile = 'observed.nc'\nsd = 0.03\ndiscrepancy = false\n"
        "[history_match]\nwaves = 2\n"
    )
    waves = em.run_waves(tmp_path / "study.toml", tmp_path / "out")["history"]["waves"]
    assert waves.sizes["wave"] == 2 and waves["share_left"][-1] < 0.2
    assert all(waves[name].min() < value < waves[name].max() for name, (value,) in truth.items())
