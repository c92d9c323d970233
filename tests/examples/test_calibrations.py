"""The examples on public data run, and say whether the model matches."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import emulant as em

pytestmark = pytest.mark.filterwarnings("ignore::emulant.EmulantWarning")
ROUGH = em.Stopping(precision=0.5, max_draws=5_000)


def example(name):
    return runpy.run_path(Path(__file__).parents[2] / "examples" / f"{name}.py")


def test_ball_drop_finds_gravity(data):
    posterior, best, fall = example("ball_drop")["main"](data)
    g = posterior["summary"].sel(parameter="g")
    assert g["lower"] < 9.8 < g["upper"] < g["lower"] + 2
    assert best["estimate"].sel(parameter="g") == pytest.approx(g["median"].item(), abs=0.1)
    assert fall["quantiles"].min() > np.sqrt(2 * 100 / 9.8)  # The time in a vacuum.


def test_al5083_is_matched(data):
    stream = example("al5083")["main"](data, ROUGH)["streams/velocity"]
    assert stream.attrs["matches"]
    observed = stream["observed"]
    assert ((stream["predictive_lower"] < observed) & (observed < stream["predictive_upper"])).all()


def test_pism_speed_says_that_it_cannot_match(data, capsys):
    posterior = example("pism_speed")["main"](data, ROUGH)
    assert "cannot match 'log_speed'" in posterior.attrs["warnings"]
    assert "cannot match" in capsys.readouterr().out


def test_imbie_narrows_the_projection(data):
    posterior, projections = example("pism_sea_level")["main"](data, ROUGH)
    observed = posterior["streams/sea_level/observed"]
    assert observed.sel(time=2021) == pytest.approx(0.92, abs=0.01)
    before, after = projections["prior"], projections["with discrepancy"]
    assert (after["sd"] < before["sd"]).all()
    assert (after["mean"].diff("scenario") > 0).all()


def test_spot_welds_are_predicted_as_well_as_their_replicates_allow(data):
    table = example("spot_weld")["main"](data)
    assert (table["reality ±"] < 0.35).all()
    assert (abs(table["reality"] - table["diameter"]) < table["reality ±"]).all()
