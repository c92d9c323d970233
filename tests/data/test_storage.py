import subprocess
import sys

import numpy as np
import pytest
import xarray as xr
from hypothesis import example, given
from hypothesis import strategies as st

from emulant.data import storage
from emulant.errors import InputError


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
    with pytest.raises(TypeError):
        storage.write(xr.Dataset({"y": 2}, attrs={"bad": None}), path, "result")
    assert storage.read(path, "result")["y"] == 1
    assert list(tmp_path.iterdir()) == [path]


def test_refusals(tmp_path, monkeypatch):
    path = tmp_path / "a.nc"
    with pytest.raises(InputError, match="no file"):
        storage.read(path, "emulator")
    xr.Dataset().to_netcdf(path)
    with pytest.raises(InputError, match="did not write"):
        storage.read(path, "emulator")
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


def test_a_file_with_text_can_be_opened_again_and_again(tmp_path):
    """In another process, since the netCDF library's failure is a crash."""
    xr.Dataset({"y": ("site", [1.0, 2.0])}, {"site": ["a", "b"]}).to_netcdf(tmp_path / "text.nc")
    code = """
from emulant.data.storage import open_netcdf
first = open_netcdf("text.nc")
for _ in range(30):
    open_netcdf("text.nc").close()
print(float(first.y.sum()))
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout.strip()) == (0, b"3.0")


def test_a_replaced_file_is_read_anew(tmp_path):
    opened = []
    for value in (1.0, 2.0):
        storage.write(xr.Dataset({"y": ("run", [value])}), tmp_path / "y.nc", "ensemble")
        opened.append(storage.open_netcdf(tmp_path / "y.nc"))
        assert opened[-1].y.item() == value
        opened.append(xr.open_dataset(tmp_path / "y.nc"))
        assert storage.read(tmp_path / "y.nc", "ensemble").y.item() == value


def test_an_analysis_is_not_taken_for_data(tmp_path):
    storage.write(xr.Dataset({"rmse": ("run", [1.0])}), tmp_path / "scores.nc", "validation")
    with pytest.raises(InputError, match=r"of kind 'validation'.*runs"):
        storage.open_netcdf(tmp_path / "scores.nc")


def test_a_full_disk_is_refused_and_keeps_the_earlier_file(tmp_path, monkeypatch):
    def full(*_, **__):
        raise RuntimeError("NetCDF: HDF error")

    (path := tmp_path / "y.nc").write_text("earlier")
    monkeypatch.setattr(xr.DataTree, "to_netcdf", full)
    with pytest.raises(InputError, match="free space"):
        storage.write(xr.Dataset({"y": 1}), path, "ensemble")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]
