"""Files that follow the CF conventions mean what the conventions say."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from emulant.data import operators as op
from emulant.data.ensemble import open_ensemble
from emulant.data.layout import Layout
from emulant.data.observations import read_observations
from emulant.data.units import factor
from emulant.errors import EmulantWarning, InputError

MONTHS = pd.date_range("1981-01-01", "1990-12-01", freq="MS") + pd.Timedelta(days=14)


@pytest.mark.parametrize(
    ("dtype", "stored", "attrs"),
    [
        ("i2", [5, -32767, 7], {"scale_factor": 0.5, "add_offset": 100.0}),
        ("u2", [5, 65535, 7], {"scale_factor": np.float32(0.1)}),
        (
            "i2",
            [0, 101, 100],
            {"scale_factor": np.float32(0.01), "valid_range": np.int16([0, 100])},
        ),
        ("i2", [0, -1, 100], {"scale_factor": -2.0, "valid_min": np.int16(0)}),
        ("i1", [0, -2, -56], {"_Unsigned": "true", "valid_range": np.int8([0, -56])}),
        ("i4", [1, 9, 3], {"valid_max": np.int32(3)}),
        ("f4", [0.1, 0.05, 7], {"valid_min": np.float32(0.1)}),
    ],
)
def test_invalid_values_are_those_that_netcdf4_masks(tmp_path, dtype, stored, attrs):
    with netCDF4.Dataset(path := tmp_path / "packed.nc", "w") as file:
        file.createDimension("run", 3)
        variable = file.createVariable("y", dtype, "run", fill_value=1 if dtype == "i1" else None)
        variable[:] = stored
        variable.setncatts(attrs)
    with netCDF4.Dataset(path) as file:
        expected = np.ma.filled(file["y"][:].astype(float), np.nan)
    assert np.isnan(expected).tolist() == [False, True, False]
    assert_allclose(read_observations(path)[0], expected, 1e-6)
    assert_allclose(read_observations(xr.load_dataset(path))[0], expected, 1e-6)
    assert_allclose(open_ensemble(path, {"a": [1, 2, 3]})["y"], expected, 1e-6)


def test_means_follow_the_stated_areas_and_volumes(tmp_path):
    measures = {"cell_measures": "area: A volume: V"}
    mesh = xr.Dataset(
        {
            "y": (("run", "depth", "cell"), [[[1.0, 2], [3, 4]]] * 2, measures),
            "A": ("cell", [3.0, 1]),
            "V": (("depth", "cell"), [[3.0, 1], [6, 0]]),
        },
        {"lat": ("cell", [0, 60]), "lon": ("cell", [0, 9]), "depth": [5, 15], "a": ("run", [1, 2])},
    )
    mesh.to_netcdf(tmp_path / "mesh.nc")
    decoded = xr.load_dataset(tmp_path / "mesh.nc", decode_coords="all")
    for source in (mesh, open_ensemble(tmp_path / "mesh.nc"), open_ensemble(decoded)):
        assert_allclose(op.AreaMean()(source, "y")[0], [1.25, 3.25])
        assert_allclose(op.Mean()(source, "y"), 2.3)
    assert read_observations(mesh.isel(run=0))[0].name == "y"
    with pytest.warns(EmulantWarning, match="'A', which the file lacks"):
        open_ensemble(mesh.drop_vars("A"))


@pytest.mark.parametrize(
    ("sign", "attrs"),
    [
        (-1, {"units": "m", "positive": "up"}),
        (100, {"units": "centimeters", "positive": "DOWN"}),
        (3, {"units": "ft", "positive": "up"}),
        (1, {"units": "km", "axis": "Z"}),
        (1e3, {"units": "Pa"}),
        (1, {"units": "decibar"}),
        (1e-3, {"units": "1", "positive": "down"}),
    ],
)
def test_vertical_means_weigh_by_thickness(sign, attrs):
    profile = xr.DataArray([9.0, 3, 0], {"lev": ("lev", sign * np.array([5, 15, 55]), attrs)})
    assert op.Mean("lev")(profile) == pytest.approx((9 * 10 + 3 * 25) / 75)


def compared(values, observed, time=MONTHS, **attrs):
    runs = xr.Dataset({"y": (("run", "time"), [values], attrs)}, {"time": time})
    return op.match(Layout.of(runs, "y"), observed).map @ np.asarray(values, float)


def normals(tmp_path, spans, methods="time: mean within years time: mean over years"):
    days = (pd.to_datetime(np.ravel(spans)) - pd.Timestamp("1981")).days.values.reshape(-1, 2)
    attrs = {"units": "days since 1981-01-01", "climatology": "span"}
    fields = {"y": ("time", np.ones(len(days)), {"cell_methods": methods})}
    time = {"time": ("time", days[:, 0] + 14, attrs)}
    xr.Dataset(fields | {"span": (("time", "nv"), days)}, time).to_netcdf(tmp_path / "normals.nc")
    return tmp_path / "normals.nc"


def test_a_climatology_meets_the_models_own(tmp_path):
    values = 100.0 * MONTHS.month + MONTHS.year - 1980
    spans = [
        ["1981-07-01", "1990-08-01"],
        ["1983-12-01", "1985-02-01"],
        ["1979-03-01", "1990-04-01"],
    ]
    path = normals(tmp_path, spans)
    for source in (path, xr.load_dataset(path)):  # The last begins before the model does.
        assert_allclose(compared(values, read_observations(source)[0]), [705.5, 654])
    path = normals(tmp_path, spans[1:2], "time: sum within years time: mean over years")
    assert_allclose(compared(values, read_observations(path)[0], cell_methods="time: sum"), 1308)


def test_normals_whose_years_the_user_states(tmp_path):
    values = 100.0 * MONTHS.month + MONTHS.year - 1980
    year_zero = {"time": ("time", [15, 45], {"units": "days since 0000-01-01"})}
    xr.Dataset({"y": ("time", [1.0, 2])}, year_zero).to_netcdf(tmp_path / "coards.nc")
    with pytest.raises(InputError, match="climatology="):
        compared(values, read_observations(tmp_path / "coards.nc")[0])
    for source in (tmp_path / "coards.nc", pd.DataFrame({"Month": ["Jan", "Feb"], "y": [1, 2]})):
        observed, _ = read_observations(source, climatology=(1981, 1983))
        assert_allclose(compared(values, observed), [102, 202])


def test_a_climatology_of_extremes(tmp_path):
    spans, values = [["1981-07-01", "1990-08-01"]], MONTHS.month
    path = normals(tmp_path, spans, "time: minimum within years time: mean over years")
    assert_allclose(compared(values, read_observations(path)[0], cell_methods="time: minimum"), 7)
    path = normals(tmp_path, spans, "time: mean within years time: maximum over years")
    with pytest.raises(InputError, match="not a mean over years"):
        compared(values, read_observations(path)[0])


def test_two_climatologies_meet_by_the_time_of_year(tmp_path):
    spans = [[f"1981-{k:02}-01", f"{1990 + k // 12}-{k % 12 + 1:02}-01"] for k in range(1, 13)]
    model = open_ensemble(xr.load_dataset(normals(tmp_path, spans)).expand_dims(run=1), {"a": [1]})
    observed, _ = read_observations(normals(tmp_path, [["1960-12-01", "1971-02-01"]]))
    assert_allclose(op.match(Layout.of(model, "y"), observed).map @ np.arange(12.0), 5.5)


def test_sums_add_up():
    annual, totals = xr.DataArray([1.0], {"time": [1982]}), {"cell_methods": "area: mean time: sum"}
    values = np.arange(120.0)
    for observed in (annual, annual.assign_attrs(totals)):
        assert_allclose(compared(values, observed, **totals), values[12:24].sum())
    mean = compared(values, annual.assign_attrs(cell_methods="time: mean"), **totals)
    assert_allclose(mean, 17.5, 0.01)
    with pytest.raises(InputError, match="each a maximum"):
        compared(values, annual.assign_attrs(cell_methods="time: maximum"))
    with pytest.raises(InputError, match="each a sum"):
        compared(values, annual.assign_attrs(totals), cell_methods="time: mean")
    with pytest.raises(InputError, match="shorter intervals"):
        compared(
            values[:10], xr.DataArray(values, {"time": MONTHS}), np.arange(1981, 1991), **totals
        )


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        *((name, "0.001", 1) for name in ("psu", "PSS-78", "ppt", "g/kg", "permil")),
        ("psu", "1", 1),
        ("PSU", "kg kg-1", 1e-3),
        ("ppt", "mol mol-1", 1e-12),
        ("ppb", "ppmv", 1e-3),
        ("1e-9", "ppbv", 1),
        ("Wm-2", "W m-2", 1),
        ("kgm-2s-1", "g m-2 s-1", 1e3),
        ("ms-1", "cm/s", 100),
        ("Sv", "m3 s-1", 1e6),
        ("Sv", "mSv", 1e3),
        ("mb", "Pa", 100),
        ("µM", "mmol m-3", 1),
        ("ueq/kg", "mol kg-1", 1e-6),
        ("gC m-2 d-1", "kg m-2 d-1", 1e-3),
        ("PgC", "Gt C", 1),
        ("DU", "mmol m-2", 0.4462),
    ],
)
def test_units_of_the_sea_and_of_chemistry(source, target, expected):
    assert factor(source, target, "y") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        *((name, "rpm", 1) for name in ("1/min", "min-1", "min^-1", "RPM", "rev/min", "r/min")),
        ("Hz", "rpm", 60),
        ("rad/s", "kHz", 1e-3 / (2 * np.pi)),
        ("rpm", "rad s-1", 2 * np.pi / 60),
        ("Hz", "s-1", 1),
        ("1/min", "Hz", 1 / 60),
        ("degree", "rad", np.pi / 180),
    ],
)
def test_units_of_rotation(source, target, expected):
    assert factor(source, target, "y") == pytest.approx(expected)


@pytest.mark.parametrize("pair", [("1/s", "rpm"), ("degree", "1"), ("W m-2 sr-1", "W m-2")])
def test_an_angle_is_not_taken_for_a_plain_number(pair):
    with pytest.raises(InputError, match="cannot be converted"):
        factor(*pair, "y")


def test_units_that_depend_on_what_is_measured():
    assert factor("ppt", "1", "y", quantity="sea_water_salinity") == 1
    with pytest.raises(InputError, match="cannot be converted"):
        factor("GtC", "Gt CO2", "y")


@pytest.mark.parametrize(("least", "kept"), [(None, 3), (0.2, 3), (0.5, 2), (0.8, 1)])
def test_a_mean_needs_its_coverage(least, kept):
    month, year = MONTHS.month.to_numpy(), MONTHS.year.to_numpy() - 1981
    known = month <= np.array([12, 9, 3, *[0] * 7])[year]
    series = xr.DataArray(np.where(known, 1.0, np.nan), {"time": MONTHS})
    for operator in (
        op.AnnualMean(min_coverage=least),
        op.Regrid(time=[1981, 1982, 1983, 1984], min_coverage=least),
    ):
        assert op.from_dict(operator.to_dict())(series).count() == kept
        assert (
            op.match(
                Layout.of(series.fillna(0).expand_dims("run").to_dataset(name="y"), "y"),
                series[known],
                operator,
            ).values.size
            == kept
        )
    assert op.Mean(time=(1981, 1983), min_coverage=least)(series).isnull() == (least == 0.8)
    with pytest.raises(InputError, match="fraction"):
        op.AreaMean(min_coverage=50)
