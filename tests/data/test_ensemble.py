import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from emulant.data.ensemble import open_ensemble, output_names, parameter_names
from emulant.data.runs import lazy
from emulant.errors import EmulantWarning, InputError, LimitError

pytestmark = pytest.mark.filterwarnings("error::emulant.errors.EmulantWarning")

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"run": np.arange(8, 13), "a": RNG.random(5), "b": RNG.random(5)})
ENSEMBLE = xr.Dataset(
    {"heat": (("run", "time"), RNG.random((5, 4)))},
    {
        "run": TABLE.run.values,
        "time": np.arange(2000, 2004),
        "a": ("run", TABLE.a),
        "b": ("run", TABLE.b),
    },
)
BARE = ENSEMBLE.drop_vars(["a", "b"])
A, B = (xr.DataArray(RNG.uniform(-1, 1, 60), {"run": np.arange(60)}) for _ in "ab")
STUDY = xr.Dataset({"heat": A + B * ENSEMBLE.time / 2000}, {"a": A, "b": B})


def same(ensemble):
    xr.testing.assert_equal(ensemble.sortby("run"), ENSEMBLE)
    xr.testing.assert_identical(open_ensemble(ensemble), ensemble)


@pytest.mark.parametrize("name", ["run", "member", "Realization"])
@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_one_file_with_parameters_as_variables(tmp_path, name, suffix):
    saved, path = STUDY.reset_coords().rename(run=name).transpose(), tmp_path / f"e.{suffix}"
    saved.to_netcdf(path) if suffix == "nc" else saved.to_zarr(path, consolidated=False)
    xr.testing.assert_equal(open_ensemble(path, ["a", "b"]), STUDY)


def test_other_spellings_of_a_dataset():
    same(open_ensemble(ENSEMBLE.rename(run="case"), run="Case"))
    same(open_ensemble(ENSEMBLE["heat"]))
    same(open_ensemble(ENSEMBLE.assign_coords(c=ENSEMBLE.a), ["A", "b"]))
    matrix = ENSEMBLE.reset_coords()[["a", "b"]].to_dataarray("parameter")
    same(open_ensemble(BARE.assign(inputs=matrix)).drop_vars("parameter"))


def test_bounds_and_labels_are_neither_outputs_nor_parameters():
    extras = ENSEMBLE.assign(edges=(("run", "time", "nv"), np.zeros((5, 4, 2))))
    extras = extras.assign_coords(file=("run", list("vwxyz")), model=("run", list("ppqqq")))
    extras["time"].attrs["bounds"] = "edges"
    assert output_names(extras) == ["heat"]
    assert parameter_names(extras) == ["a", "b", "model"]


def test_arrays():
    ensemble = open_ensemble(ENSEMBLE.heat.values, TABLE[["a", "b"]].values)
    assert parameter_names(ensemble) == ["x1", "x2"]
    assert_array_equal(ensemble["x2"], TABLE.b)
    assert_array_equal(ensemble["output"], ENSEMBLE.heat)
    assert_array_equal(open_ensemble(TABLE.a.values, TABLE)["run"], TABLE.run)


@given(order=st.permutations(range(5)))
def test_the_order_of_rows_does_not_matter(order):
    same(open_ensemble(BARE, TABLE.iloc[order]))
    same(open_ensemble(BARE.isel(run=order), TABLE.set_index("run")))
    same(open_ensemble(ENSEMBLE.isel(run=order).to_dataframe(), ["a", "b"]))


def test_a_csv_of_runs(tmp_path):
    wide = ENSEMBLE.heat.to_pandas()
    TABLE.join(wide, on="run").to_csv(tmp_path / "wide.csv", index=False)
    same(open_ensemble(tmp_path / "wide.csv", ["a", "b"]).rename(output="heat"))
    ENSEMBLE.to_dataframe().to_csv(tmp_path / "long.csv", sep=";", decimal=",")
    same(open_ensemble(tmp_path / "long.csv", ["a", "b"]))
    (tmp_path / "scalars.csv").write_text("Run ID,drag (m),lift\nA,1,5\nB,2,6\n")
    ensemble = open_ensemble(tmp_path / "scalars.csv", ["drag"])
    assert (ensemble.drag.units, output_names(ensemble)) == ("m", ["lift"])
    assert ensemble.run.values.tolist() == ["A", "B"]


def save_runs(folder, pattern, source=BARE):
    for run in source.run.values:
        path = folder / pattern.format(run)
        path.parent.mkdir(exist_ok=True)
        one = source.sel(run=run)
        one.to_netcdf(path) if path.suffix == ".nc" else one.to_dataframe().to_csv(path)


@pytest.mark.parametrize(
    ("pattern", "source"),
    [
        ("v2_run{}.nc", "."),
        ("out_{:03}_1pct.csv", "."),
        ("r{0}/out{0}.nc", "*/*.nc"),
        ("{}/y.csv", "*/y.csv"),
    ],
)
def test_one_file_for_each_run(tmp_path, pattern, source):
    save_runs(tmp_path, pattern)
    TABLE[::-1].to_csv(tmp_path / "design.csv", index=False)
    same(open_ensemble(tmp_path / source, tmp_path / "design.csv"))


def test_files_may_hold_their_parameters_or_follow_the_rows(tmp_path):
    save_runs(tmp_path, "{}.nc", ENSEMBLE)
    same(open_ensemble(list(tmp_path.iterdir()), ["a", "b"]))
    same(open_ensemble(tmp_path, TABLE[["a", "b"]]))


@pytest.mark.parametrize("suffix", ["nc", "csv"])
def test_absent_short_and_damaged_runs_are_listed(tmp_path, suffix):
    save_runs(tmp_path, "{}." + suffix, BARE.sel(run=[8, 11, 12]))
    save_runs(tmp_path, "{}." + suffix, BARE.sel(run=[9], time=[2001, 2000]))
    (tmp_path / f"11.{suffix}").write_bytes(b"")
    with pytest.warns(EmulantWarning):
        ensemble = open_ensemble(tmp_path, TABLE)
    for doubt in ("runs 11 cannot be read", "runs 9 are short", "have no output: 10"):
        assert doubt in ensemble.attrs["warnings"]
    expected = ENSEMBLE.heat.copy()
    expected[2:4], expected[1, 2:] = np.nan, np.nan
    heat = pickle.loads(pickle.dumps(ensemble)).heat.sortby("run")
    for key in (np.s_[:], np.s_[1, 1], np.s_[:, 1:3], np.s_[[4, 1], ::-1], np.s_[1:, [3, 0]]):
        xr.testing.assert_equal(heat[key], expected[key])


def test_only_the_runs_asked_for_are_read(tmp_path, monkeypatch):
    save_runs(tmp_path, "{}.nc")
    reads, read = [], lazy.Piece.read
    monkeypatch.setattr(lazy.Piece, "read", lambda p, *a: reads.append(p.start) or read(p, *a))
    open_ensemble(tmp_path, TABLE).heat[1:3].load()
    assert reads == [1, 2]


def test_runs_on_different_grids_are_refused(tmp_path):
    save_runs(tmp_path, "{}.nc")
    save_runs(tmp_path, "{}.nc", BARE.sel(run=[10]).assign_coords(time=BARE.time + 0.5))
    with pytest.raises(InputError, match=r"Run 10 has time = 2000\.5"):
        open_ensemble(tmp_path, TABLE)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((BARE,), "no parameters"),
        ((ENSEMBLE, ["aa"]), "Did you mean 'a'"),
        ((ENSEMBLE.rename(run="k"),), "run="),
        ((BARE, TABLE.assign(run=TABLE.run + 1)), "runs 8 have outputs but no parameters"),
        ((BARE, TABLE.assign(run=[8, 8, 9, 10, 11])), "repeat the run ids 8"),
        ((np.zeros((4, 2)), TABLE), "4 runs and parameters of 5"),
        ((BARE, {"a": [1], "b": [1, 2]}), "no table"),
        ((None,), "no ensemble"),
        (("absent.nc",), "no file"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(InputError, match=message):
        open_ensemble(*arguments)


def test_limits():
    with pytest.raises(LimitError, match="cells"):
        open_ensemble(np.broadcast_to(0.0, (5, 10**10)), TABLE)


@pytest.mark.parametrize("cells", [[1, 2, None, 4, 5], ["wet", "dry", None, "wet", "dry"]])
def test_a_blank_parameter_is_refused_with_its_run(cells):
    with pytest.raises(InputError, match=r"'c' has no value in these runs: 10\."):
        open_ensemble(ENSEMBLE.drop_vars(["a", "b"]), TABLE.assign(c=cells))


@pytest.mark.parametrize("cells", [np.nan, None, "", [None, None, None, "wet", "wet"]])
def test_an_empty_parameter_column_is_refused(tmp_path, cells):
    TABLE.assign(c=cells).to_csv(tmp_path / "design.csv", index=False)
    for table in (TABLE.assign(c=cells), tmp_path / "design.csv"):
        with pytest.raises(InputError, match="'c' has no value in these runs: 8, 9, 10"):
            open_ensemble(BARE, table)


@pytest.mark.parametrize("cells", [None, "checked", ["ok", "ok", "slow", "ok", None]])
def test_remarks_are_no_parameter(cells):
    same(open_ensemble(BARE, TABLE.assign(Notes=cells)))


def test_variables_that_could_be_outputs_are_listed_and_not_guessed():
    bare = STUDY.reset_coords().assign(peak=np.floor(365 * (3 * A + B)) % 365)
    for source in (bare, bare.assign_coords(seed=7 * bare.run), bare.to_dataframe()):
        with pytest.raises(InputError, match=r'parameters=\["a", "b", "peak"\]'):
            open_ensemble(source)
    ensemble = open_ensemble(open_ensemble(bare, ["a", "b"]))
    assert (parameter_names(ensemble), output_names(ensemble)) == (["a", "b"], ["heat", "peak"])
    assert parameter_names(open_ensemble(bare[["heat", "a"]])) == ["a"]


def test_a_coordinate_that_differs_by_run_is_no_axis():
    extra = {"forcing": ENSEMBLE.heat * 2, "depth": ENSEMBLE.time.broadcast_like(ENSEMBLE.heat)}
    with pytest.warns(EmulantWarning, match=r"'forcing' varies over \(run, time\)"):
        ensemble = open_ensemble(ENSEMBLE.assign_coords(extra))
    assert ensemble["depth"].dims == ("time",)
    assert "left out: forcing" in ensemble.attrs["read"]
    same(ensemble.drop_vars("depth"))


@pytest.mark.parametrize("name", ["seed", "Random_Seed", "job_id", "walltime", "member"])
def test_a_stray_coordinate_does_not_hide_the_parameters(name):
    stray = {name: ("run", np.random.default_rng(1).integers(10**6, size=60))}
    matrix = STUDY.reset_coords()[["a", "b"]].to_dataarray("parameter").drop_vars("run")
    ensemble = open_ensemble(STUDY.drop_vars(["a", "b"]).assign(inputs=matrix).assign_coords(stray))
    assert (parameter_names(ensemble), output_names(ensemble)) == (["a", "b"], ["heat"])
    with pytest.raises(InputError, match="No parameters are marked"):
        open_ensemble(STUDY.reset_coords().assign_coords(stray))


def test_runs_may_spell_an_output_in_another_case(tmp_path):
    save_runs(tmp_path, "{}.csv")
    save_runs(tmp_path, "{}.csv", BARE.sel(run=[10]).rename(heat="HEAT", time="Time"))
    same(open_ensemble(tmp_path, TABLE))


def test_a_run_of_one_row_holds_scalars(tmp_path):
    for run in range(3):
        (tmp_path / f"run_{run}.csv").write_text(f"y,depth,cost\n{run / 2},{run + 9},3\n")
    ensemble = open_ensemble(tmp_path, {"a": [0.1, 0.2, 0.3]})
    assert ensemble["y"].values.tolist() == [0, 0.5, 1]
    assert ensemble["depth"].dims == ("run",)


@pytest.mark.parametrize("name", ["batch", "number", "soil_id"])
def test_a_lone_parameter_may_be_a_count_or_a_code(name):
    ensemble = open_ensemble(STUDY.drop_vars("b").rename(a=name).assign(peak=A.variable**2))
    assert (parameter_names(ensemble), output_names(ensemble)) == ([name], ["heat", "peak"])


def test_a_log_of_the_runs_is_no_parameter_unless_it_is_listed():
    log = {"Status": ["ok", "ok", "failed", "ok", "ok"], "seed": [4, 9, 1, 7, 3], "wall time": 2.5}
    same(open_ensemble(BARE, TABLE.assign(**log)))
    long = STUDY.to_dataframe().assign(status="ok", seed=np.repeat(np.arange(60), 4))
    with pytest.raises(InputError, match=r'parameters=\["a", "b"\]'):
        open_ensemble(long)
    assert parameter_names(open_ensemble(long, ["a", "seed"])) == ["a", "seed"]
    assert parameter_names(open_ensemble(BARE, {"seed": log["seed"]})) == ["seed"]


@pytest.mark.parametrize("axis", ["time", "step"])
def test_a_long_table_needs_no_run_ids(axis):
    expected = ENSEMBLE.rename(time=axis).assign_coords(run=range(5))
    table = expected.to_dataframe().reset_index().drop(columns="run")
    xr.testing.assert_equal(open_ensemble(table, ["a", "b"]), expected)


@pytest.mark.parametrize("extra", [{}, {"rep": [1, 2] * 3}, {"seed": [5, 6] * 3}])
def test_replicates_stay_runs(extra):
    table = pd.DataFrame({"a": [1, 1, 2, 2, 3, 3], "depth": RNG.random(6), **extra})
    assert open_ensemble(table, ["a"])["depth"].sizes == {"run": 6}


def test_a_failed_run_may_have_one_row_with_no_time():
    table = ENSEMBLE.to_dataframe().reset_index().query("run != 9")
    ensemble = open_ensemble(pd.concat([TABLE[1:2], table]), ["a", "b"])
    xr.testing.assert_equal(ensemble.sortby("run"), ENSEMBLE.where(ENSEMBLE.run != 9))


def test_a_saved_index_is_no_parameter(tmp_path):
    TABLE.to_csv(path := tmp_path / "design.csv")
    for table in (path, pd.read_csv(path)):
        xr.testing.assert_allclose(open_ensemble(BARE, table), ENSEMBLE)
    same(open_ensemble(ENSEMBLE.reset_coords(), TABLE.columns[1:]))
