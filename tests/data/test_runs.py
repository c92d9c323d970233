"""Outputs meet their own parameters, and failed runs are no data."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from emulant.data.ensemble import open_ensemble, output_names, parameter_names
from emulant.data.runs import lazy
from emulant.errors import EmulantWarning, InputError

pytestmark = pytest.mark.filterwarnings("error::emulant.errors.EmulantWarning")

RNG = np.random.default_rng(0)
DESIGN = pd.DataFrame(RNG.random((12, 2)), columns=["a", "b"])
Y = (20 + DESIGN.a + 2 * DESIGN.b).to_numpy()
ORDER = RNG.permutation(12)
FAILED = np.isin(np.arange(12), [2, 5, 9])


def check(ensemble, output="y"):
    assert (parameter_names(ensemble), output_names(ensemble)) == (["a", "b"], [output])
    assert_allclose(ensemble[output], 20 + ensemble.a + 2 * ensemble.b)


@pytest.mark.parametrize(
    ("ours", "theirs", "ids"),
    [
        ("experiment", "Experiment", np.arange(1, 13)),
        ("tag", "tag", list("qwertyuiopas")),
        ("case_id", "case_id", RNG.permutation(900)[:12]),
        ("dir", "folder", list("qwertyuiopas")),
        ("run", "evaluation", np.arange(12)),
        ("evaluation", "member", np.arange(12)),
    ],
)
@pytest.mark.parametrize("saved_index", [False, True])
def test_shared_ids_pair_shuffled_rows(tmp_path, ours, theirs, ids, saved_index):
    outputs = pd.DataFrame({ours: ids, "y": Y}).iloc[ORDER].reset_index(drop=True)
    design = pd.DataFrame({theirs: ids}).join(DESIGN)
    outputs.to_csv(tmp_path / "y.csv", index=saved_index)
    design.to_csv(tmp_path / "x.csv", index=saved_index)
    check(open_ensemble(tmp_path / "y.csv", tmp_path / "x.csv"))
    if ours.casefold() == theirs.casefold():
        check(open_ensemble(outputs.rename_axis("run").to_xarray(), tmp_path / "x.csv"))


def test_rows_are_paired_by_echoed_parameters_or_by_several_labels():
    check(open_ensemble(DESIGN.assign(y=Y).iloc[ORDER], DESIGN))
    keys = pd.DataFrame({"model": list("PQR") * 4, "member": np.repeat([1, 2, 3, 4], 3)})
    ensemble = open_ensemble(keys.assign(y=Y).iloc[ORDER], keys.join(DESIGN))
    check(ensemble.drop_vars("model"))


@pytest.mark.parametrize(
    ("outputs", "design", "message"),
    [
        (DESIGN.round(4).assign(y=Y).iloc[ORDER], DESIGN, "another order"),
        (pd.DataFrame({"k": ORDER * 7, "y": Y}), DESIGN.assign(k=np.arange(12) * 7), "run='k'"),
        (
            DESIGN.assign(y=Y).iloc[ORDER].assign(run=range(12)),
            DESIGN.assign(id=range(12)),
            "order",
        ),
        (Y, pd.DataFrame({"evaluation": range(12)}).join(DESIGN), "counts the rows"),
        (pd.DataFrame(np.eye(12)).add_prefix("run_"), DESIGN, "transpose=True"),
        (pd.DataFrame({"year": range(12), "p": Y, "q": Y}), DESIGN, "transpose=True"),
        (pd.DataFrame({"run": ["1", "2", "Total"], "y": [1, 2, 3]}), DESIGN[:3], "no run"),
    ],
)
def test_a_doubtful_pairing_is_refused(outputs, design, message):
    with pytest.raises(InputError, match=message):
        open_ensemble(outputs, design)


def test_a_job_id_pairs_rows_and_shuffled_ids_need_a_partner(tmp_path):
    jobs = {"job_id": 7000 + 3 * np.arange(12)}
    check(open_ensemble(pd.DataFrame({"y": Y, **jobs}).iloc[ORDER], DESIGN.assign(**jobs)))
    pd.DataFrame({"run": ORDER, "y": Y[ORDER]}).to_csv(tmp_path / "y.csv", index=False)
    np.savetxt(tmp_path / "x.txt", DESIGN)
    with pytest.raises(InputError, match="in that order or sorted"):
        open_ensemble(tmp_path / "y.csv", tmp_path / "x.txt")


@pytest.mark.parametrize("times", [[0.0, 0.5, 2], pd.date_range("2001", periods=3)])
def test_runs_in_columns(tmp_path, times):
    columns = {f"run_{k}": Y[k] * np.arange(1, 4) for k in ORDER}
    pd.DataFrame({"time": times, **columns}).to_csv(tmp_path / "y.csv", index=False)
    DESIGN.rename_axis("run").to_csv(tmp_path / "x.csv")
    ensemble = open_ensemble(tmp_path / "y.csv", tmp_path / "x.csv", transpose=True)
    assert_array_equal(ensemble["time"], times)
    check(ensemble.isel(time=0, drop=True), "output")
    assert ensemble.attrs["read"].splitlines() == [
        "y.csv: 12 runs; ids: index; outputs: output (3 time)",
        "x.csv: 12 runs, joined on run; parameters: a, b",
    ]


def test_each_file_has_its_own_options(tmp_path):
    np.savetxt(tmp_path / "y.txt", Y[None])
    DESIGN.T.to_csv(tmp_path / "x.csv", sep=";", decimal=",", header=False, encoding="utf-16-le")
    files, own = (tmp_path / "y.txt", tmp_path / "x.csv"), {"transpose": True, "decimal": ","}
    check(open_ensemble(*files, transpose=True, parameter_options=own), "output")
    with pytest.raises(InputError, match="Did you mean 'decimal'"):
        open_ensemble(*files, parameter_options={"decimals": ","})


def test_numpy_archives(tmp_path):
    time, field = np.array([0, 1, 5]), np.outer(Y, [1, 2, 3])
    np.savez(tmp_path / "all.npz", X=DESIGN, y=field, t=time, scale=2.0)
    ensemble = open_ensemble(tmp_path / "all.npz", ["X"])
    check(ensemble.sel(t=0, drop=True).rename(X1="a", X2="b"))
    assert ensemble.attrs["read"].endswith("left out: scale")
    np.savez(tmp_path / "x.npz", **DESIGN)
    for k, y in enumerate(Y):
        np.save(tmp_path / f"run{k}.npy", [y])
    ensemble = open_ensemble(tmp_path / "run*.npy", tmp_path / "x.npz")
    check(ensemble.squeeze(), "output")
    np.save(tmp_path / "objects.npy", np.array([{}]))
    with pytest.raises(InputError, match="Python objects"):
        open_ensemble(tmp_path / "objects.npy", DESIGN)


def test_a_large_output_with_its_runs_last_stays_lazy(monkeypatch):
    monkeypatch.setattr(lazy, "_SMALL", 0)
    field = xr.DataArray(RNG.random((3, 4, 12)), dims=["x", "y", "run"])
    output = open_ensemble(field, DESIGN)["output"]
    assert_array_equal(output[2:5, 1], field.transpose("run", ...)[2:5, 1])


@pytest.mark.parametrize("marker", [-1, -9, 1e6, 999])
@pytest.mark.parametrize("shape", [(), (4,)])
def test_a_marker_is_left_out_of_every_output(marker, shape):
    field = np.multiply.outer(Y, np.ones(shape)) + RNG.random((12, *shape))
    signed = 1e7 * RNG.standard_normal(12)
    field[FAILED] = signed[FAILED] = marker
    dims = ["run", "time"][: field.ndim]
    source = xr.Dataset({"signed": ("run", signed), "y": (dims, field)})
    with pytest.warns(EmulantWarning, match="runs 2, 5, 9,"):
        ensemble = open_ensemble(source, DESIGN)
    for name in ("y", "signed"):
        assert_array_equal(np.isnan(ensemble[name].values).reshape(12, -1).all(axis=1), FAILED)
    kept = open_ensemble(open_ensemble(source, DESIGN, keep=[marker]))
    assert_array_equal(kept["y"], field)


@pytest.mark.parametrize(
    "values",
    [
        np.maximum(Y - 21.2, 0),  # A floor.
        np.minimum(Y, 22),  # A ceiling.
        np.arange(12) % 7 - 1,  # Scores.
        np.repeat([1, 2, 3, 4, 5, 1e4], 2),  # Replicates.
    ],
)
def test_shared_results_are_data(values):
    assert_array_equal(open_ensemble(DESIGN.assign(y=values), ["a", "b"])["y"], values)


@pytest.mark.parametrize("level", [0, 1, 100, -1.8, 273.15, 3650, 1e-10])
@pytest.mark.parametrize("where", ["a > 0.7", "a + b < 0.7", "0.35 < a < 0.65"])
def test_a_regime_at_one_value_is_data(level, where):
    design = pd.DataFrame(np.random.default_rng(1).random((60, 3)), columns=["a", "b", "c"])
    values = np.where(design.eval(where), level, 15 + design.b)
    with pytest.warns(EmulantWarning, match="if that marks a failure"):
        ensemble = open_ensemble(design.assign(y=values), ["a", "b", "c"])
    assert_array_equal(ensemble["y"], values)


def test_a_marker_is_found_in_series_that_start_alike():
    series = np.where(FAILED[:, None], -1, 5 + np.outer(Y, np.arange(4)))
    with pytest.warns(EmulantWarning, match="taken to mark a failure"):
        ensemble = open_ensemble(series, DESIGN)
    assert_array_equal(ensemble["output"].isnull().all("dim_1"), FAILED)


def test_one_marker_does_not_hide_another():
    table = DESIGN.assign(y=[-1, -9, -1, -9, *Y[4:]])
    with pytest.warns(EmulantWarning, match="taken to mark a failure"):
        assert open_ensemble(table, ["a", "b"])["y"].count() == 8


def test_stated_markers_hold_for_a_netcdf_file_of_each_run(tmp_path):
    for run, value in enumerate(np.where(FAILED, -1, Y)):
        xr.Dataset({"y": value}).to_netcdf(tmp_path / f"run_{run}.nc")
    assert_array_equal(open_ensemble(tmp_path, DESIGN, missing=-1)["y"].isnull(), FAILED)
    assert open_ensemble(open_ensemble(tmp_path, DESIGN, keep=-1))["y"].min() == -1


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (np.arange(101, 113), np.arange(101, 113)),
        (7 * np.arange(12), 7 * np.arange(12)),
        (np.arange(12), [f"case_{k}" for k in range(12)]),
    ],
)
def test_numbers_of_runs_under_two_names_are_not_overlooked(ours, theirs):
    outputs = pd.DataFrame({"y": Y, "task": ours}).iloc[ORDER]
    design = DESIGN.assign(point=theirs)
    with pytest.raises(InputError, match=r"run='task' and parameter_options=.'run': 'point'"):
        open_ensemble(outputs, design)
    check(open_ensemble(outputs, design, run="task", parameter_options={"run": "point"}))


def test_an_archive_may_hold_a_matrix_of_parameters(tmp_path):
    np.savez(tmp_path / "design.npz", X=DESIGN.to_numpy())
    assert_array_equal(open_ensemble(Y, tmp_path / "design.npz")["X2"], DESIGN.b)


def test_a_zero_apart_from_the_rest_must_be_explained():
    table = DESIGN.assign(y=np.where(FAILED, 0, Y))
    with pytest.raises(InputError, match=r"missing=\[0\].*keep=\[0\]"):
        open_ensemble(table, ["a", "b"])
    assert_array_equal(open_ensemble(table, ["a", "b"], missing=[0])["y"].isnull(), FAILED)
    assert open_ensemble(open_ensemble(table, ["a", "b"], keep=[0]))["y"].min() == 0
