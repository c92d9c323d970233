import sys

import numpy as np
import pytest
import xarray as xr

from emulant import cli

TIME = np.arange(2000, 2010) + 0.5
STUDY = """
[ensemble]
file = "ensemble.nc"

[priors]
a = { kind = "normal", mean = 1, sd = 0.3, truncated = [0.1, 1.9] }

[streams.y]
file = "observed.csv"
discrepancy = false

[sampling]
precision = 0.3
"""


def model(a, b):
    return np.multiply.outer(a, TIME - 2000) + np.sin(np.asarray(b))[..., None]


@pytest.fixture
def study(tmp_path, monkeypatch):
    """A small study whose truth is a = 1.2, b = 0.5, in a folder other than the current one."""
    folder = tmp_path / "my [study]"
    folder.mkdir()
    monkeypatch.chdir(tmp_path)
    a, b = (axis.ravel() for axis in np.meshgrid(np.linspace(0, 2, 5), np.linspace(0, 1, 5)))
    coords = {"a": ("run", a), "b": ("run", b), "time": ("time", TIME, {"units": "year"})}
    xr.Dataset({"y": (("run", "time"), model(a, b))}, coords).to_netcdf(folder / "ensemble.nc")
    rows = (f"{t},{y},0.05\n" for t, y in zip(TIME, model(1.2, 0.5), strict=True))
    (folder / "observed.csv").write_text("time,y,sd\n" + "".join(rows))
    (folder / "study.toml").write_text(STUDY)
    return folder / "study.toml"


@pytest.fixture
def quick_report(monkeypatch):
    """Plots take most of a small study's time, and have tests of their own."""

    def write(path, results, **_):
        path.write_text(str(list(results)))

    monkeypatch.setattr("emulant.study.steps.write_report", write)


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the command line, and return all that it printed. A refusal's text is returned too."""

    def run(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["emulant", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        printed = "".join(capsys.readouterr()) + str(stop.value.code or "")
        assert bool(stop.value.code) == fails, printed
        return printed

    return run
