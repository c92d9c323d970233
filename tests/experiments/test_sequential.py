from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import emulant as em
from emulant.experiments import design, next_runs, refine
from emulant.experiments.sequential import _choose

BOX = {"a": (0, 1), "b": (0, 1)}


def model(a, b):
    return {"y": np.sin(5 * a) * b + 4 * a, "z": np.exp(2 * b) + np.cos(7 * a * b) / 4}


def run(table):
    return table.assign(model(table["a"], table["b"]))


def streams(sd=0.01):
    values = model(0.3, 0.7)
    return [em.Stream(k, xr.DataArray(v), sd=sd, discrepancy=None) for k, v in values.items()]


@pytest.fixture(scope="module")
def emulator():
    return em.fit(run(design(BOX, 10, rng=0)), transform=None)


def test_the_batch_is_the_greedy_one_of_refitted_processes(emulator):
    rng, process = np.random.default_rng(0), emulator["y"].model.blocks[0].process
    targets, candidates, expected = rng.random((40, 2)), rng.random((25, 2)), []

    def left(rows):
        inputs = np.vstack([process.inputs, emulator.space.scale(candidates[rows])])
        wider = replace(process, inputs=inputs, outputs=np.zeros((len(inputs), 1)))
        return wider.predict(emulator.space.scale(targets), forced_mean=True)[1].sum()

    for _ in range(4):
        others = set(range(25)) - set(expected)
        expected.append(min(others, key=lambda row: left([*expected, row])))
    assert _choose(emulator, [(process, 1.0)], targets, candidates, 4) == expected


def test_without_observations_the_runs_go_to_the_gap_but_not_where_runs_failed():
    table = design(BOX, 20, constraint=lambda runs: runs["a"] < 0.5, rng=0)
    new = next_runs(em.fit(run(table)), 5, rng=0)
    assert (new["a"] > 0.5).all() and new["run"].values.tolist() == list(range(20, 25))
    assert (next_runs(em.fit(run(table)), 5, constraint="b < 0.3", rng=0)["b"] < 0.3).all()
    with pytest.warns(em.EmulantWarning, match="left out"):
        failed = em.fit(xr.concat([run(table), np.nan * run(new)], "run"))
    again = next_runs(failed, 5, rng=0)
    assert not set(again["a"].values) & set(new["a"].values)


def test_the_stated_error_is_the_widening_of_the_posterior(emulator, seed):
    seen = streams(0.05)
    stated = next_runs(emulator, 1, seen, rng=seed).attrs["emulator_error"]
    exact = em.fit(run(design(BOX, 80, rng=seed)), transform=None)
    sds = [em.calibrate(each, seen, rng=seed)["summary"]["sd"] for each in (emulator, exact)]
    assert np.hypot(1, stated) == pytest.approx((sds[0] / sds[1]).max().item(), rel=0.25)
    assert stated > 0.5 and next_runs(exact, 1, seen, rng=seed).attrs["emulator_error"] < 0.1


def test_controls_and_categories_take_values_that_the_simulator_knows():
    table = design({"a": (0, 1), "load": (0, 1), "layers": {"levels": [10, 20]}}, 20, rng=0)
    ensemble = table.assign(y=np.sin(4 * table["a"] * table["load"]) + table["layers"] / 100)
    observed = xr.DataArray([0.5, 1.0], coords={"load": [0.2, 0.7]})
    stream = em.Stream("y", observed, sd=0.05, discrepancy=None)
    new = next_runs(em.fit(ensemble, categorical="layers"), 6, stream, rng=0)
    assert set(new["load"].values) <= {0.2, 0.7} and set(new["layers"].values) <= {10, 20}
    assert new["layers"].dtype.kind == "i"


def test_the_loop_stops_at_the_tolerance_and_resumes(emulator, tmp_path):
    def simulator(a, b):
        from math import cos, exp, sin

        return {"y": sin(5 * a) * b + 4 * a, "z": exp(2 * b) + cos(7 * a * b) / 4}

    with pytest.warns(em.EmulantWarning, match="Raise max_runs"):
        refine(emulator, simulator, streams(), tmp_path, max_runs=2, batch=2, tolerance=0.01, rng=0)
    refined = refine(emulator, simulator, streams(), tmp_path, max_runs=20, batch=3, rng=1)
    runs = refined.runs()
    errors, added = runs.attrs["emulator_error"], runs.isel(run=slice(10, None))
    assert errors[0] > 2 and errors[-1] <= 0.2 and added.sizes["run"] < 15
    assert np.median(np.hypot(added["a"] - 0.3, added["b"] - 0.7)) < 0.1
    assert np.allclose(runs["y"], run(runs)["y"])
    assert [log.read_text().count("starts") for log in Path(tmp_path, "logs").iterdir()] == [
        1
    ] * added.sizes["run"]
    summary = em.calibrate(refined, streams(), rng=0)["summary"]
    assert (abs(summary["mean"] - [0.3, 0.7]) < 0.3 * summary["sd"]).all()
    refined.save(tmp_path / "emulator.nc")
    assert em.load(tmp_path / "emulator.nc").runs().sizes == runs.sizes


def test_the_loop_outlives_a_round_that_fails_and_refuses_another_grid(emulator, tmp_path):
    def fragile(a, b, run):
        assert run != 11
        return {"y": 4 * a + 0.7, "z": 4.1 + (b - 0.7) * 8}

    with pytest.warns(em.EmulantWarning):
        refined = refine(
            emulator, fragile, streams(), tmp_path, max_runs=3, batch=1, tolerance=1e-9, rng=0
        )
    assert refined.runs()["y"][10:].isnull().values.tolist() == [False, True, False]
    with pytest.raises(em.InputError, match="another grid"):
        refine(emulator, lambda a, b: {"y": [a], "z": b}, streams(), tmp_path / "c", max_runs=1)
