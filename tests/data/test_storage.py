import pickle
import shutil
import subprocess
import sys
import tracemalloc

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import example, given, settings
from hypothesis import strategies as st

from emulant.data import netcdf, slabs, storage
from emulant.errors import InputError

LARGE = 40_000  # A row of this length is read only on demand.


@given(name=st.text(min_size=1, max_size=12))
@example(name="<b>$x_1$&")
@example(name="a/b c ")
@example(name="e\u0301%20")
def test_any_name_survives(tmp_path_factory, name):
    path = tmp_path_factory.mktemp("names") / "file.nc"
    dataset = xr.Dataset(
        {name + "y": ("run", [1.0, 2.0], {"units": "days"})},
        {name: ("run", [3, 4]), name + "z": ["a", name.replace("\0", "")]},
        {name: 1},
    )
    storage.write(dataset, path, "ensemble")
    xr.testing.assert_identical(storage.read(path, "ensemble"), dataset)
    storage.write({"a": dataset}, path.with_name("groups.nc"), "emulator")
    xr.testing.assert_identical(storage.read(path.with_name("groups.nc"), "emulator")["a"], dataset)
    xr.testing.assert_identical(storage.open_netcdf(path), dataset)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_a_tree_keeps_dates_bounds_and_masks(tmp_path, calendar):
    edges = xr.date_range("1500-01-01", periods=4, freq="MS", calendar=calendar, use_cftime=True)
    group = xr.Dataset(
        {
            "mask": ("time", [True, False, True]),
            "b": (("time", "nv"), np.c_[edges[:-1], edges[1:]]),
        },
        {"time": ("time", edges[1:], {"bounds": "b"})},
    )
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs={"a": "b"}), "<one two>/three": group})
    storage.write(tree, tmp_path / "new" / "tree.nc", "posterior")
    xr.testing.assert_identical(storage.read(tmp_path / "new" / "tree.nc", "posterior"), tree)


def test_packing_of_the_source_does_not_round_new_values(tmp_path):
    dataset = xr.Dataset({"y": ("x", [0.123456])})
    dataset["y"].encoding = {"dtype": "int16", "scale_factor": 0.1}
    storage.write(dataset, tmp_path / "a.nc", "result")
    assert storage.read(tmp_path / "a.nc", "result")["y"].item() == 0.123456


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "a.nc"
    storage.write(xr.Dataset({"y": 1}), path, "result")
    with pytest.raises(ValueError, match="complex"):
        storage.write(xr.Dataset({"y": 2j}), path, "result")
    assert storage.read(path, "result")["y"] == 1
    assert list(tmp_path.iterdir()) == [path]


def test_refusals(tmp_path, monkeypatch):
    path = tmp_path / "a.nc"
    with pytest.raises(InputError, match="no file"):
        storage.read(path, "emulator")
    xr.Dataset().to_netcdf(path)
    with pytest.raises(InputError, match="did not write"):
        storage.read(path, "emulator")
    path.unlink()
    storage.write(xr.Dataset({"y": 1}), path, "posterior")
    with pytest.raises(InputError, match=r"'posterior'.*saved emulator"):
        storage.read(path, "emulator")
    monkeypatch.setattr(storage, "FORMAT", 0)
    with pytest.raises(InputError, match="Upgrade"):
        storage.read(path, "posterior")


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT"])
@pytest.mark.parametrize("unlimited", [[], ["x"]])
def test_truncated_files_are_refused(tmp_path, form, unlimited):
    path = tmp_path / "a.nc"
    xr.Dataset({"y": ("x", np.ones(999))}).to_netcdf(path, format=form, unlimited_dims=unlimited)
    with storage.open_netcdf(path) as whole:
        assert whole["y"].sum() == 999
    cut = tmp_path / "cut.nc"
    cut.write_bytes(path.read_bytes()[:-16])
    with pytest.raises(InputError, match="truncated"):
        storage.open_netcdf(cut)


def test_months_since_a_date_become_decimal_years(tmp_path):
    xr.Dataset(coords={"t": ("t", [0, 6], {"units": "months since 1955-01-01"})}).to_netcdf(
        tmp_path / "a.nc"
    )
    assert storage.open_netcdf(tmp_path / "a.nc")["t"].values.tolist() == [1955, 1955.5]


def test_a_saved_emulator_is_no_ensemble(tmp_path):
    storage.write({"arrays": xr.Dataset({"y": 1})}, tmp_path / "a.nc", "emulator")
    with pytest.raises(InputError, match=r"of kind 'emulator'.*runs"):
        storage.open_netcdf(tmp_path / "a.nc")


def labelled(value, size):
    return xr.Dataset({"y": (("site", "x"), np.full((2, size), value))}, {"site": ["a", "b"]})


def test_a_file_with_text_can_be_read_while_xarray_has_it_open(tmp_path):
    """In another process, since the netCDF library's failure is a crash."""
    for size in (1, LARGE):
        storage.write(labelled(1.0, size), tmp_path / f"{size}.nc", "ensemble")
    code = """
import glob, xarray as xr
from emulant.data import storage
for name in sorted(glob.glob("*.nc")):
    mine = xr.open_dataset(name)
    for _ in range(5):
        storage.open_netcdf(name).load().close()
        storage.read(name, "ensemble")
    print(float(mine.y.mean()))
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout.split()) == (0, [b"1.0", b"1.0"])


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_64BIT"])
@pytest.mark.parametrize("size", [1, LARGE])
@pytest.mark.parametrize("put", [shutil.copyfile, shutil.move])
def test_a_replaced_file_is_read_as_it_is_now(tmp_path, form, size, put):
    path = tmp_path / "y.nc"
    labelled(1.0, size).to_netcdf(path, format=form)
    with xr.open_dataset(path) as mine:
        earlier = storage.open_netcdf(path)
        assert mine["y"][0, 0] == earlier["y"][0, 0] == 1
        labelled(2.0, size).to_netcdf(tmp_path / "new.nc", format=form)
        put(tmp_path / "new.nc", path)
        xr.testing.assert_equal(storage.open_netcdf(path), labelled(2.0, size))
    if (form, size) == ("NETCDF4", 1):
        assert earlier["y"].mean() == 1
    else:
        with pytest.raises(InputError, match="has changed since it was opened"):
            earlier["y"].load()


@pytest.mark.parametrize("compression", [None, "zlib", "zstd"])
def test_a_large_file_is_read_in_slabs_as_xarray_reads_it(tmp_path, compression):
    if compression == "zstd" and not netCDF4.__has_zstandard_support__:
        pytest.skip("needs a netCDF library with Zstandard")
    values = np.random.default_rng(0).random((20, LARGE))
    values[3, 4] = np.nan
    runs = xr.Dataset({"y": (("run", "x"), values, {"units": "K", "range": [0, 1]})})
    runs = runs.assign_coords(kind=("run", ["a", "é"] * 10), scalar=1.5)
    packing = {"dtype": "int16", "scale_factor": 1e-4, "_FillValue": -1, "compression": compression}
    runs.to_netcdf(tmp_path / "y.nc", encoding={"y": packing}, unlimited_dims=["run"])
    expected = xr.load_dataset(tmp_path / "y.nc")
    storage.open_netcdf(tmp_path / "y.nc").close()  # The first call imports its libraries.
    tracemalloc.start()
    lazy = storage.open_netcdf(tmp_path / "y.nc")
    slab = lazy.isel(run=[7, 3, 3], x=slice(2, 9)).load()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 10
    xr.testing.assert_identical(slab, expected.isel(run=[7, 3, 3], x=slice(2, 9)))
    xr.testing.assert_identical(pickle.loads(pickle.dumps(lazy)), expected)


@pytest.mark.parametrize("chunks", [None, (2, 7, 500)])
def test_any_selection_of_a_large_file_gives_the_values_in_memory(tmp_path, monkeypatch, chunks):
    monkeypatch.setattr(slabs, "_BLOCK", 2**17)
    field = xr.DataArray(np.random.default_rng(0).random((5, 12, 900)), name="y")
    field.to_netcdf(tmp_path / "y.nc", encoding={"y": {"chunksizes": chunks}})
    lazy = storage.open_netcdf(tmp_path / "y.nc")["y"]

    def selections(size):
        place = st.integers(-size, size - 1)
        ranges = st.slices(size).filter(lambda part: range(size)[part])
        return place | ranges | st.lists(place, min_size=1, max_size=4)

    @settings(max_examples=100)
    @given(st.tuples(*map(selections, field.shape)))
    def same(key):
        xr.testing.assert_equal(lazy[key], field[key])

    same()


def test_a_file_that_is_being_written_is_called_locked(tmp_path):
    with netCDF4.Dataset(tmp_path / "y.nc", "w"), pytest.raises(InputError, match="is locked"):
        storage.open_netcdf(tmp_path / "y.nc")


@pytest.mark.parametrize(
    "value", [True, None, {"a": [1, None]}, [[1, 2], [3]], [1, "a"], [True, False], 2**70]
)
def test_any_plain_attribute_survives(tmp_path, value):
    attrs = {"odd": value, "a/b": 1, "NAME": "x", "units": "m"}
    dataset = xr.Dataset({"y": ("x", [1.0], attrs)}, {"x": ("x", [0], attrs)}, attrs)
    storage.write(dataset, tmp_path / "a.nc", "ensemble")
    found = storage.read(tmp_path / "a.nc", "ensemble")
    assert found.attrs == found["y"].attrs == found["x"].attrs == attrs
    assert dataset["y"].attrs == attrs
    assert xr.load_dataset(tmp_path / "a.nc")["y"].attrs["units"] == "m"


def test_other_objects_are_saved_as_their_text(tmp_path):
    bins = pd.interval_range(0, 2)
    dataset = xr.Dataset({"y": ("band", np.ones(2, "f2"))}, {"band": bins}, {"in": tmp_path})
    dataset["kind"] = ("band", pd.Categorical(["a", "b"]))
    storage.write(dataset, tmp_path / "a.nc", "ensemble")
    found = storage.read(tmp_path / "a.nc", "ensemble")
    assert found["band"].values.tolist() == ["(0, 1]", "(1, 2]"]
    assert found["kind"].values.tolist() == ["a", "b"]
    assert found.attrs == {"in": str(tmp_path)}


def test_a_multiindex_survives(tmp_path):
    grid = xr.Dataset({"y": (("lat", "depth/m"), np.eye(2))}, {"lat": [0, 5], "depth/m": [1, 2]})
    stacked = grid.stack(cell=["lat", "depth/m"])
    storage.write(stacked, tmp_path / "a.nc", "ensemble")
    xr.testing.assert_identical(storage.read(tmp_path / "a.nc", "ensemble"), stacked)


def test_an_analysis_is_not_taken_for_data(tmp_path):
    storage.write(xr.Dataset({"rmse": ("run", [1.0])}), tmp_path / "scores.nc", "validation")
    with pytest.raises(InputError, match=r"of kind 'validation'.*runs"):
        storage.open_netcdf(tmp_path / "scores.nc")


def test_a_full_disk_is_refused_and_keeps_the_earlier_file(tmp_path, monkeypatch):
    def full(*_, **__):
        raise RuntimeError("NetCDF: HDF error")

    storage.write(xr.Dataset({"y": 0}), path := tmp_path / "y.nc", "ensemble")
    earlier = path.read_bytes()
    monkeypatch.setattr(netcdf, "write_groups", full)
    with pytest.raises(InputError, match="free space"):
        storage.write(xr.Dataset({"y": 1}), path, "ensemble")
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [earlier]
