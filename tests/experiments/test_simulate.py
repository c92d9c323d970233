import json
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import emulant as em
from emulant.data.ensemble import output_names, parameter_names
from emulant.experiments import design, simulate

TWO = {"a": [0.25, 0.5]}


def started():
    return Path("started").read_text().split()


def test_a_command_gives_an_ensemble_and_no_run_is_repeated(model):
    table, seen = design({"a": (0, 1)}, 4, rng=0), []
    ensemble = simulate(model, table, "c", output="out.csv", progress=lambda _, f: seen.append(f))
    assert np.array_equal(ensemble["height"], np.column_stack([table["a"], range(4)]))
    assert ensemble["a"].attrs == table["a"].attrs and seen == [0.25, 0.5, 0.75, 1]
    longer = design({"a": (0, 1)}, 2, extend=ensemble, rng=0)
    em.write_table(longer.to_dataframe()[::-1], "design.xlsx")
    again = simulate(" ".join(model), "design.xlsx", "c", output="out.csv")
    assert sorted(started()) == list("012345")
    assert again["height"][:, 1].values.tolist() == [5, 4, 3, 2, 1, 0]
    assert parameter_names(again) == ["a"] and output_names(again) == ["height"]


def test_changes_are_noticed(model):
    simulate(model, TWO, "c", output="out.csv")
    with pytest.raises(em.InputError, match=r"run 1 .* had a = 0.5, and now has 0.6"):
        simulate(model, {"a": [0.25, 0.6, 0.7]}, "c", output="out.csv")
    with pytest.raises(em.InputError, match="simulator has changed"):
        simulate([*model, "0"], TWO, "c", output="out.csv")
    Path("model.sh").write_text(Path("model.sh").read_text() + "# A remark.\n")
    with pytest.raises(em.InputError, match="simulator has changed"):
        simulate(model, TWO, "c", output="out.csv")
    simulate(model, TWO, "c", output="out.csv", accept_changes=True)
    assert len(started()) == 2


def test_a_misnamed_output_costs_no_run(model):
    with pytest.raises(em.InputError, match=r"(?s)No run finished.*no file .*output\.csv"):
        simulate(model, TWO, "c", output="output.csv")
    assert simulate(model, TWO, "c", output="out.csv")["height"].notnull().all()
    assert len(started()) == 2


def test_values_stay_text_in_arguments_and_templates(model):
    Path("echo.py").write_text(
        "import json, sys\njson.dump(sys.argv[1:], open('argv', 'w'))\n"
        "open('out.csv', 'w').write('y\\n1\\n')"
    )
    Path("in.nml.template").write_bytes(b"! \xb5m\r\n{x} ${y} {{ a:.1e }} {{word}} {{run}}\r\n")
    words = ["two words; $(touch made) `touch made`", "{{a}} \\1 é"]
    command = [sys.executable, "echo.py", "--word={{word}}"]
    simulate(command, TWO | {"word": words}, "c", template="in.nml.template", output="out.csv")
    for run, (a, word) in enumerate(zip(("2.5e-01", "5.0e-01"), words, strict=True)):
        assert json.loads(Path(f"c/runs/{run}/argv").read_text()) == [f"--word={word}"]
        filled = b"! \xb5m\r\n" + f"{{x}} ${{y}} {a} {word} {run}\r\n".encode()
        assert Path(f"c/runs/{run}/in.nml").read_bytes() == filled
    assert not list(Path().rglob("made"))


@pytest.mark.parametrize("command", ["./jobs/job.sh", "sh ./job.sh"])
def test_a_script_that_is_a_template_runs_filled_in(model, command):
    Path("jobs").mkdir()
    Path("jobs/job.sh").write_text("#!/bin/sh\nprintf 'mass\\n{{a}}\\n' > out.csv")
    ensemble = simulate(command, TWO, "c", template="jobs/job.sh", output="out.csv")
    assert ensemble["mass"].values.tolist() == TWO["a"]


def test_a_list_of_designs_is_one_design(model):
    parts = [design({"a": (0, 1)}, 1), xr.Dataset(coords={"run": [7], "a": ("run", [0.5])})]
    assert simulate(model, parts, "c", output="out.csv")["height"][:, 1].values.tolist() == [0, 7]


def test_functions_of_every_form(model):
    def keywords(a, run, scale):
        Path("scratch").write_text("mine")
        print("hello from", run)
        return {"y": (scale * a, run), "z": a}

    ensemble = simulate(partial(keywords, scale=2), TWO, "c")
    assert ensemble["y"].values.tolist() == [[0.5, 0], [1, 1]]
    assert ensemble["z"].values.tolist() == TWO["a"]
    assert "hello from 1" in Path("c/logs/1.log").read_text() and Path("c/runs/1/scratch").exists()
    with pytest.raises(em.InputError, match="simulator has changed"):
        simulate(partial(keywords, scale=3), TWO, "c")
    assert simulate(lambda v: v["a b"] + 1, {"a b": [1, 2]}, "d")["output"].values.tolist() == [
        2,
        3,
    ]
    Path("mine.py").write_text("k = len(open('mine.py').read(3))\ndef f(a):\n    return k * a\n")
    for folder, name in enumerate(("mine.py:f", "mine:f")):
        assert simulate(name, {"a": [2]}, str(folder))["output"].item() == 6


def test_a_functions_data_and_helpers_are_part_of_it(model):
    def make(table):
        def helper(a):
            return table[0] * a

        return lambda a: helper(a)

    simulate(make([1.0]), {"a": [1]}, "c")
    simulate(make([1.0]), {"a": [1]}, "c")
    with pytest.raises(em.InputError, match="simulator has changed"):
        simulate(make([2.0]), {"a": [1]}, "c")


def test_labels_survive(model):
    def labelled(a):
        time = {"time": pd.date_range("2000", periods=3)}
        return xr.DataArray(np.full(3, a, "f4"), time, name="heat", attrs={"units": "J"})

    heat = simulate(labelled, {"run": ["control"], "a": [0.5]}, "c")["heat"]
    xr.testing.assert_identical(heat.sel(run="control", drop=True).load(), labelled(0.5))


def test_crashed_and_hung_runs_are_listed_and_leave_no_process(model, running):
    Path("model.sh").write_text(
        """#!/bin/sh
        echo "$1" >> ../../../started
        (trap '' TERM; setsid sleep 600 &)
        case $1 in
            1) echo "y" > out.csv; echo 5 >> out.csv; echo "it diverged" >&2; exit 3;;
            2) trap '' TERM; sleep 600;;
            3) exit 0;;
            4) [ -e ../../../tried ] || { touch ../../../tried; kill -SEGV $$; };;
        esac
        printf 'y\\n%s\\n' "$2" > out.csv
        """
    )
    with pytest.warns(em.EmulantWarning) as caught:
        ensemble = simulate(
            model, {"a": range(5)}, "c", output="out.csv", timeout=3, retries=1, workers=5
        )
    status = ["finished", "crashed", "timed out", "gave no output", "finished"]
    assert ensemble["run_status"].values.tolist() == status and not running()
    assert np.array_equal(ensemble["y"], [0, np.nan, np.nan, np.nan, 4], equal_nan=True)
    assert len(caught) == 3 and "The runs 2 timed out" in ensemble.attrs["warnings"]
    assert sorted(started()) == list("011223344")
    assert Path("c/logs/1.log").read_text().count("it diverged") == 2


@pytest.mark.parametrize(
    ("simulator", "options", "message"),
    [
        ("./model.sh {{a}} > out.csv", {}, "No shell is used"),
        (["sh", "-c", "echo {{a}}"], {}, "as code"),
        ("./model.sh {a}", {}, r"Write \{\{a\}\}"),
        ("./model.sh {{a}} {{A}}", {}, "Did you mean 'a'"),
        ("./model.sh {{a:d}}", {}, "cannot be filled in"),
        ("./modle.sh {{a}}", {}, "no program"),
        ("./model.sh {{a}}", {"output": None}, "Name the netCDF file"),
        ("./model.sh {{a}}", {"output": "../out.csv"}, "working folder"),
        ("./model.sh {{a}}", {"timeout": -1}, "positive"),
        ("./model.sh {{a}}", {"design": {"a": ["x\ny"]}}, "line break"),
        ("./model.sh {{a}}", {"design": {"run": ["../x"], "a": [1]}}, "cannot name a folder"),
        ("./model.sh {{a}}", {"design": {"run": [1, 1], "a": [1, 2]}}, "repeated id"),
        ("./model.sh {{a}}", {"cluster": "slrum"}, "'slurm'"),
        ("absent.py:f", {"output": None}, "no file"),
        (lambda a, b: a, {"output": None}, "missing a required argument: 'b'"),
    ],
)
def test_refusals_come_before_any_run(model, simulator, options, message):
    with pytest.raises(em.InputError, match=message):
        simulate(simulator, **{"design": TWO, "folder": "c", "output": "out.csv"} | options)
    assert not Path("c").exists()


def test_a_misspelt_function_costs_no_run(model):
    Path("model.py").write_text("def run(a):\n    return a\n")
    with pytest.raises(em.InputError, match="Did you mean 'run'"):
        simulate("model.py:runn", TWO, "c")
    assert not Path("c").exists()
    Path("other.py").write_text("from model import *\n")
    assert simulate("other.py:run", TWO, "c")["output"].count() == 2


def test_only_a_cluster_needs_dask(model, monkeypatch):
    for name in ("dask", "distributed", "dask_jobqueue"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(em.InputError, match=r"needs Dask.*\.\[cluster\]"):
        simulate(model, TWO, "c", output="out.csv", cluster="local")
    assert simulate(model, TWO, "c", output="out.csv").sizes["run"] == 2
