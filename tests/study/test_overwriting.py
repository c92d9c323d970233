"""No command destroys a file that it did not write, and no study returns a stale result."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import emulant as em
from emulant.study import steps

pytestmark = pytest.mark.filterwarnings("ignore::emulant.errors.EmulantWarning")

# Each command, and the results among its inputs or of its own kind, which it might replace.
COMMANDS = {
    "design a=0:2 b=0:1 --runs 2 --extend design.csv": ["design.csv"],
    "simulate design.csv model.py:run --folder campaign --workers 1": ["simulated.nc"],
    "simulate simulated.nc model.py:run --folder campaign --workers 1": [],
    "fit ensemble.nc": ["emulator.nc"],
    "fit simulated.nc --parameters design.csv": ["emulator.nc"],
    "validate emulator.nc --ensemble ensemble.nc": ["validation.nc"],
    "predict emulator.nc design.csv": ["predicted.csv"],
    "predict emulator.nc predicted.csv": [],
    "sensitivity emulator.nc --study study.toml": [],
    "calibrate emulator.nc study.toml": ["posterior.nc"],
    "project emulator.nc posterior.nc": [],
    "report validation.nc": ["report.html"],
}


def contents():
    return {file.name: file.read_bytes() for file in Path().iterdir() if file.is_file()}


@pytest.fixture
def folder(study, command, monkeypatch):
    """The current folder, with a result of each kind and the user's files of each format."""
    monkeypatch.chdir(study.parent)
    Path("model.py").write_text("def run(a, b):\n    return a + b\n")
    command("design", "a=0:2", "b=0:1", "--runs", 2, "-o", "design.csv")
    command("simulate", "design.csv", "model.py:run", "-o", "simulated.nc", "--folder", "campaign")
    command("fit", "ensemble.nc", "-o", "emulator.nc")
    command("validate", "emulator.nc", "-o", "validation.nc")
    command("calibrate", "emulator.nc", "study.toml", "-o", "posterior.nc")
    command("predict", "emulator.nc", "design.csv", "-o", "predicted.csv")
    shutil.copyfile("predicted.csv", "mine.csv")
    em.write_table(em.read_table("observed.csv"), "mine.xlsx")
    xr.Dataset({"y": 1}).to_netcdf("classic.nc", format="NETCDF3_CLASSIC")
    for name in ("mine.html", "text.nc", "no-suffix"):
        Path(name).write_text("mine")
    return contents()


def test_every_command_aimed_at_every_file_replaces_only_its_own_result(folder, command):
    for line, replaceable in COMMANDS.items():
        for target in folder.keys() - replaceable:
            command(*line.split(), "-o", target, fails=True)
    assert contents() == folder

    @settings(max_examples=40, suppress_health_check=[HealthCheck.nested_given])
    @given(st.sampled_from(list(COMMANDS)), st.data(), st.sampled_from(["symlink", "hardlink"]))
    def under_another_name(line, data, link):
        target = Path(data.draw(st.sampled_from(sorted(folder.keys() - COMMANDS[line]))))
        alias = Path("alias").with_suffix(target.suffix)
        getattr(alias, f"{link}_to")(target)
        command(*line.split(), "-o", f"campaign/../{alias}", fails=True)
        alias.unlink()
        assert contents() == folder

    under_another_name()
    for line in ("fit ensemble.nc", "predict emulator.nc design.csv"):
        assert "Wrote" in command(*line.split(), "-o", *COMMANDS[line])
    with pytest.raises(em.InputError, match="not as emulant wrote it"):
        em.load("emulator.nc").save("ensemble.nc")
    with pytest.raises(em.InputError, match="not as emulant wrote it"):
        em.write_report("mine.html", [])


@pytest.mark.parametrize("name", ["d.csv", "d.xlsx", "d.nc"])
def test_only_a_design_grows_in_place(name, command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    grow = ["design", "a=0:1", "--runs", 3, "--extend", name, "-o", name]
    design = em.design({"a": (0, 1)}, 3, rng=0)
    for table, fails in [(design, False), (design.assign(y=design["a"] ** 2), True)]:
        table.to_netcdf(name) if name == "d.nc" else em.write_table(table.to_dataframe(), name)
        before = contents()
        command(*grow, fails=fails)
        assert (contents() == before) == fails


def test_a_design_with_a_remark_is_not_rewritten(command, tmp_path):
    (path := tmp_path / "d.csv").write_text("# Chosen by hand\nrun,a\n0,0.1\n1,0.7\n")
    printed = command("design", "a=0:1", "--runs", 3, "--extend", path, "-o", path, fails=True)
    assert "more than a design" in printed


def test_a_name_that_the_stream_cannot_encode_is_escaped(tmp_path):
    code = (
        "import sys; sys.stdout.reconfigure(encoding='cp1252'); import emulant.cli as c; c.main()"
    )
    arguments = ["design", "β=0:1", "--runs", "3", "-o", tmp_path / "β.csv"]
    assert rb"\u03b2" in subprocess.check_output([sys.executable, "-c", code, *arguments])


@pytest.mark.usefixtures("quick_report")
class TestStudyFolder:
    @pytest.fixture(autouse=True)
    def only_the_runs(self, study):
        study.write_text('[ensemble]\nfile = "ensemble.nc"\n')

    @staticmethod
    def double(study):
        runs = xr.load_dataset(study.parent / "ensemble.nc")
        (2 * runs).to_netcdf("corrected.nc")
        shutil.copyfile("corrected.nc", study.parent / "ensemble.nc")

    def test_an_ensemble_that_was_copied_over_is_fitted_anew(self, study):
        first = em.run_study(study, "out")["emulator"]
        self.double(study)
        second = em.run_study(study, "out")["emulator"]
        assert second.runs()["y"].equals(2 * first.runs()["y"])

    def test_a_step_is_not_stored_if_its_input_changed_meanwhile(self, study):
        with pytest.raises(em.InputError, match="has changed since"):
            em.run_study(study, "out", progress=lambda *_: self.double(study))

    def test_steps_under_earlier_keys_are_not_reused(self, study, monkeypatch):
        with monkeypatch.context() as patch:
            patch.setattr(steps, "KEYS", None)
            em.run_study(study, "out")
        stages = []
        em.run_study(study, "out", progress=lambda stage, _: stages.append(stage))
        assert not any("reused" in stage for stage in stages)

    @pytest.mark.parametrize("earlier_results", [False, True])
    @pytest.mark.parametrize("name", ["report.html", "validation.nc"])
    def test_foreign_files_are_kept(self, study, name, earlier_results):
        em.run_study(study, "out") if earlier_results else Path("out").mkdir()
        shutil.copyfile(study.parent / "ensemble.nc", Path("out", name))
        with pytest.raises(em.InputError, match=name):
            em.run_study(study, "out")
        assert Path("out", name).read_bytes() == (study.parent / "ensemble.nc").read_bytes()

    def test_two_studies_do_not_share_a_folder(self, study):
        def meanwhile(*_):
            with pytest.raises(em.InputError, match="Another study is running"):
                em.run_study(study, "out")

        em.run_study(study, "out", progress=meanwhile)
        other = study.with_name("other.toml")
        other.write_text("seed = 1\n" + study.read_text())
        with pytest.raises(em.InputError, match=r"holds the results of .*study\.toml"):
            em.run_study(other, "out")
        study.unlink()  # So it was renamed.
        assert "emulator" in em.run_study(other, "out")
