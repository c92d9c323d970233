"""The Python examples of the README and the manual run as printed."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import emulant as em

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if BLOCK.search(page.read_text())
]


@pytest.mark.filterwarnings("ignore::emulant.EmulantWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "example"}
    exec(compile("\n".join(BLOCK.findall(page.read_text())), str(page), "exec"), names)
    assert len(names) > 2


@pytest.mark.filterwarnings("ignore::emulant.EmulantWarning")
def test_the_readme_study_runs_on_the_files_that_it_describes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    years = np.arange(1961, 2021, 3)
    warming = xr.DataArray((years - 1975) / 150, {"time": years})
    runs = em.design({"CS": (0.5, 12)}, 12, rng=0)
    runs.assign(temperature=14 + runs["CS"] * warming).to_netcdf("ensemble.nc")
    table = pd.DataFrame({"year": years, "temperature": 3 * warming, "sd": 0.1})
    table.to_csv("observations.csv", index=False)

    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    blocks = dict(re.findall(r"^```(py|toml)\n(.*?)^```", readme, re.DOTALL | re.MULTILINE))
    exec(blocks["py"], names := {})
    Path("study.toml").write_text(blocks["toml"])
    for result in (names["posterior"], em.run_study("study.toml", "results")["posterior"]):
        assert float(result["posterior"]["CS"].median()) == pytest.approx(3, abs=0.2)
    assert Path("report.html").exists() and Path("results/report.html").exists()
