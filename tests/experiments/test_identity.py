"""A campaign never mixes two simulators, and never deletes what it did not write."""

import subprocess
import sys
import time
from pathlib import Path

import pytest

import emulant as em
from emulant.experiments.running.commands import Command
from emulant.experiments.running.functions import Function
from emulant.experiments.running.identity import hash_callable

NOTEBOOK = """
import dataclasses, enum, functools, logging, re, threading, types
import numpy as np, pandas as pd, xarray as xr

@dataclasses.dataclass(slots=True)
class Settings:
    gain: float
    def scaled(self, a): return self.gain * a * 1.5

class Mode(enum.Enum):
    FAST = 1

class Model:
    depth = 10
    def __init__(self): self.itself, self.names = self, {"x", "y", "z"}
    def __call__(self, a): return self.inner(a)
    @staticmethod
    def inner(a): return a + 7

@functools.lru_cache
def cached(a): return a - 8

settings, model, log, rng = Settings(2.0), Model(), logging.getLogger("m"), np.random.default_rng()
space = types.SimpleNamespace(pattern=re.compile("ab"), mode=Mode.FAST, values=np.arange(3000))
grid = xr.Dataset({"h": ("x", [1.0, 2.0])}, {"x": [5, 6]})
table = pd.DataFrame({"k": [3.25]}, index=["first"])
smooth = np.vectorize(lambda v: v / 9)
unused = 11

def simulator(a):
    log.info("%s", rng.random())
    return [settings.scaled(a) for _ in (space, grid, table, smooth)], model(a), cached(a)
"""


def parts(simulator):
    return Function.of(simulator, {"a": 1}).identity.parts


def typed(text):
    """Define the simulator as a notebook would."""
    names = {"__name__": "__main__"}
    exec(text, names)
    return names["simulator"]


@pytest.mark.parametrize(
    "change",
    [
        *("Settings(2.0)|Settings(3.0)", "* 1.5|* 2.5", "depth = 10|depth = 20", "+ 7|+ 6"),
        *('"z"}|"w"}', "- 8|- 5", '"ab"|"ac"', "FAST = 1|FAST = 2", "[5, 6]|[5, 7]", "/ 9|/ 4"),
        *("arange(3000)|arange(3000) % 2999", "3.25|3.5", '"first"|"last"'),
    ],
)
def test_a_change_in_anything_that_a_function_reaches_is_noticed(change):
    old, new = change.split("|")
    assert hash_callable(typed(NOTEBOOK), []) != hash_callable(
        typed(NOTEBOOK.replace(old, new)), []
    )


def test_nothing_else_is_taken_for_a_change():
    used = typed("\n\n" + NOTEBOOK.replace("unused = 11", "unused = 12"))
    used(1)
    code = f"""{NOTEBOOK}
from emulant.experiments.running.identity import hash_callable
print(hash_callable(simulator, []))"""
    other_session = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert str(hash_callable(used, [])) == other_session.strip()


@pytest.mark.parametrize("changed", ["model.py", "helper.py", "kit/__init__.py", "kit/deep.py"])
def test_modules_beside_a_simulator_are_part_of_it(changed, model):
    Path("kit").mkdir()
    Path("model.py").write_text("def run(a):\n    import helper, numpy\n")
    Path("helper.py").write_text("from kit import near")
    Path("kit/near.py").write_text("from .deep import *")
    for name in ("kit/__init__.py", "kit/deep.py", "unrelated.py"):
        Path(name).touch()

    def all_parts():
        command = Command.of([sys.executable, "model.py", "{{a}}"], None, "o.csv", [{"a": 1}])
        importing = typed("def simulator(a):\n    import model")
        return [parts("model.py:run"), parts(importing), command.identity.parts]

    before = all_parts()
    Path("unrelated.py").write_text("k = 1")
    assert all_parts() == before
    Path(changed).write_text(Path(changed).read_text() + "\nk = 1")
    assert all(old != new for old, new in zip(before, all_parts(), strict=True))


def test_a_script_that_a_script_names_is_part_of_it(model):
    Path("model.sh").write_text(Path("model.sh").read_text() + f". {Path.cwd()}/setup.sh\n")
    Path("setup.sh").touch()
    em.simulate(model, {"a": [1]}, "c", output="out.csv")
    Path("setup.sh").write_text("k=1")
    with pytest.raises(em.InputError, match=r"changed \(setup.sh\)"):
        em.simulate(model, {"a": [1]}, "c", output="out.csv")


def test_no_run_starts_after_the_simulator_is_edited(model):
    Path("model.sh").write_text(Path("model.sh").read_text() + 'echo "#" >> "$0"\n')
    with pytest.warns(em.EmulantWarning, match="The runs 1 were not started"):
        runs = em.simulate(model, {"a": [1, 2]}, "c", output="out.csv", workers=1)
    assert runs["height"].count() == 2


@pytest.mark.parametrize("name", ["runs/0/out.nc", "runs/0", "logs/0.log", "results/0.nc"])
def test_a_campaign_leaves_foreign_files_alone(model, name):
    Path(name).parent.mkdir(parents=True)
    Path(name).write_text("mine")
    with pytest.raises(em.InputError, match=name.removesuffix("/out.nc")):
        em.simulate(model, {"a": [1]}, ".", output="out.csv")
    assert Path(name).read_text() == "mine"


def test_a_retry_keeps_what_was_added_to_the_folder_of_a_failed_run(model):
    Path("model.sh").write_text("#!/bin/sh\necho partial > out.csv; exit 1")
    for attempt in range(3):
        if attempt == 2:
            assert not Path("c/kept").exists()
            time.sleep(0.02)  # The file system's clock must tick.
            Path("c/runs/0/notes.txt").write_text("mine")
        with pytest.raises(em.InputError, match="No run finished"):
            em.simulate(model, {"a": [1]}, "c", output="out.csv")
    assert [file.read_text() for file in Path("c/kept").glob("0-*/notes.txt")] == ["mine"]


def test_an_output_with_a_boolean_attribute_is_stored(model):
    def flagged(a):
        import xarray as xr

        return xr.DataArray([a], dims="x", name="y", attrs={"masked": True})

    assert em.simulate(flagged, {"a": [1.0]}, "c")["y"].attrs["masked"] is True
