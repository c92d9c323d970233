"""Each operator against the same summary written with xarray or NumPy."""

import json

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from emulant.data import operators as op
from emulant.data.layout import Layout
from emulant.errors import InputError

RNG = np.random.default_rng(0)
FIELD = xr.DataArray(
    RNG.normal(size=(30, 18, 12)),
    {"time": np.arange(1971, 2001), "lat": np.arange(-85, 90, 10), "lon": np.arange(15, 360, 30)},
    name="y",
    attrs={"units": "K"},
)
GAPPY = FIELD.where(RNG.random(FIELD.shape) > 0.3)
AREA = np.cos(np.radians(FIELD.lat))


def period(field, first, last):
    return field.sel(time=slice(first, last))


CASES = {
    op.Anomaly(time=(1981, 1990)): lambda f: f - period(f, 1981, 1990).mean("time"),
    op.Anomaly(time=1980): lambda f: f - f.sel(time=1980, drop=True),
    op.Mean(time=("1981-01", "1990-12")): lambda f: period(f, 1981, 1990).mean("time"),
    op.Mean("lon"): lambda f: f.mean("lon"),
    op.Mean(): lambda f: f.weighted(AREA).mean(),
    op.AreaMean(): lambda f: f.weighted(AREA).mean(["lat", "lon"]),
    op.AreaMean(lat=(0, 30), lon=(-30, 60)): lambda f: (
        f.sel(lat=[5, 15, 25], lon=[345, 15, 45]).weighted(AREA).mean(["lat", "lon"])
    ),
    op.Bands([-90, 0, 90]): lambda f: (
        (f * AREA).sum("lon").coarsen(lat=9).sum()
        / (f.notnull() * AREA).sum("lon").coarsen(lat=9).sum()
    ),
    op.Regrid(lon=[0, 180, 360], time=[1971, 1986, 2001]): lambda f: (
        f.coarsen(lon=6, time=15).mean().transpose("lon", "time", "lat")
    ),
    op.Difference((1971, 1980), (1991, 2000)): lambda f: (
        period(f, 1991, 2000).mean("time") - period(f, 1971, 1980).mean("time")
    ),
    op.Trend(time=(1975, 2000)): lambda f: (
        period(f, 1975, 2000).polyfit("time", 1).polyfit_coefficients.sel(degree=1)
    ),
    op.Select(lat=[1, 12], lon=20): lambda f: f.interp(lat=[1, 12], lon=20),
    op.Stations(lat=[1, 12], lon=[20, 100]): lambda f: f.interp(
        lat=("station", [1, 12]), lon=("station", [20, 100])
    ),
    op.Scale(-2, "m"): lambda f: -2 * f,
    op.Mean("lon") | op.Anomaly(): lambda f: f.mean("lon") - f.mean("lon").mean("time"),
}


@pytest.mark.parametrize("field", [FIELD, GAPPY, GAPPY.transpose()[:, ::-1]], ids=range(3))
@pytest.mark.parametrize("operator", CASES, ids=repr)
def test_operators_match_xarray(operator, field):
    expected = CASES[operator](field.transpose(*FIELD.dims).sortby("lat"))
    result = operator(field)
    result = result.sortby("lat") if "lat" in result.dims else result
    assert_allclose(result.transpose(*expected.dims), expected, atol=1e-9)


@pytest.mark.parametrize("operator", CASES, ids=repr)
def test_operators_are_plain_dicts(operator):
    assert op.from_dict(json.loads(json.dumps(operator.to_dict()))) == operator


def test_reduce_gives_a_map_and_its_transpose():
    layout = Layout.of(FIELD.expand_dims("run").to_dataset(), "y")
    operator = op.Anomaly(time=(1971, 1980)) | op.Bands([-90, -24, 24, 90]) | op.Trend()
    linear, reduced = op.reduce(layout, operator)
    assert reduced.dims == ("lat",)
    assert reduced.field.attrs["units"] == "K / year"
    assert_allclose(linear @ FIELD.values.ravel(), operator(FIELD))
    assert_allclose((linear.T @ np.eye(3)).T, linear.tosparse().toarray(), atol=1e-15)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_annual_means_follow_the_bounds_and_the_calendar(calendar):
    edges = xr.date_range("1999-01-01", periods=31, freq="MS", calendar=calendar)
    days, values = (edges[1:] - edges[:-1]).days.values, np.arange(30.0)
    monthly = xr.Dataset(
        {"y": ("time", values), "b": (("time", "nv"), np.c_[edges[:-1], edges[1:]])},
        {"time": ("time", edges[1:], {"bounds": "b"})},
    )
    expected = [np.average(values[k : k + 12], weights=days[k : k + 12]) for k in (0, 12)]
    assert_allclose(op.AnnualMean()(monthly), expected)
    last_days = xr.date_range("1999-01-01", periods=30, freq="ME", calendar=calendar)
    for stamps in (edges[:-1], last_days):
        assert_allclose(op.AnnualMean()(xr.DataArray(values, {"time": stamps})), expected)


def test_annual_means_of_days():
    days = xr.date_range("2000-01-01", "2002-03-01")
    daily = xr.DataArray(RNG.normal(size=days.size), {"time": days})
    assert_allclose(op.AnnualMean()(daily), daily.groupby("time.year").mean()[:2], atol=1e-4)


def test_layers_are_weighted_by_thickness():
    profile = xr.DataArray([1.0, 2.0, 4.0], {"depth": [50, 400, 1350]}).assign_coords(
        depth_lower=("depth", [0, 100, 700]), depth_upper=("depth", [100, 700, 2000])
    )
    assert_allclose(op.Mean(depth=(0, 1000))(profile), (100 + 2 * 600 + 4 * 300) / 1000)


@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (lambda: op.Anomaly(time=(1961, 1990)), "does not cover.*1971 to 2000"),
        (lambda: op.Anomaly(time=(1990, 1981)), "ends before"),
        (lambda: op.Anomaly(time=(1, 2, 3)), "first and last"),
        (lambda: op.Mean("latt"), "Did you mean 'lat'"),
        (lambda: op.Select(time=2100), "outside the data"),
        (lambda: op.Bands([3]), "no cells"),
        (lambda: op.from_dict({"kind": "anomoly"}), "Did you mean 'anomaly'"),
        (lambda: op.from_dict({"kind": "anomaly", "tmie": 1}), "Did you mean 'time'"),
        (lambda: op.from_dict({"kind": "bands"}), "edges"),
    ],
)
def test_refusals(operator, message):
    with pytest.raises(InputError, match=message):
        operator()(FIELD)


def test_runs_are_kept_apart_with_their_parameters():
    runs = xr.concat([FIELD, GAPPY, 2 * FIELD, np.nan * FIELD], "run")
    result = op.Mean()(runs.assign_coords(a=("run", [1, 2, 3, 4])).transpose())
    assert_allclose(result, runs.weighted(AREA).mean(FIELD.dims))
    assert result["a"].values.tolist() == [1, 2, 3, 4]


def test_a_date_selects_all_of_its_year_or_month():
    months = xr.date_range("2000", periods=36, freq="MS", calendar="360_day")
    series = xr.DataArray(np.arange(36.0), {"time": months})
    assert_allclose(op.Select(time=["2001", "2001-03"])(series), [17.5, 14])
    assert_allclose(op.Select(time=2001)(series), 17.5)


def test_a_removed_year_equals_a_missing_one():
    for operator in (op.Mean(time=(1971, 1990)), op.Trend(time=(1975, 1995))):
        missing = operator(FIELD.where(FIELD.time != 1980))
        assert_allclose(operator(FIELD.drop_sel(time=1980)), missing)


def test_periods_of_snapshots_ten_years_apart():
    snapshots = FIELD.sel(time=[1975, 1985, 1995])
    assert_allclose(op.Mean(time=(1971, 1990))(snapshots), snapshots[:2].mean("time"))
    with pytest.raises(InputError, match="does not cover"):
        op.Mean(time=(1951, 1990))(snapshots)


@pytest.mark.parametrize("name", ["x", "time"])
@pytest.mark.parametrize("origin", [0, 5e7, 1e9])
def test_a_window_does_not_depend_on_the_origin(name, origin):
    axis = xr.Variable(name, origin + np.arange(10.0), {"units": "s"})
    squares = xr.DataArray(np.arange(10.0) ** 2, {name: axis})
    assert_allclose(op.Mean(**{name: (origin + 2, origin + 4)})(squares), 29 / 3)


@pytest.mark.parametrize("edges", [[330, 30, 90], [-30, 30, 90], [[330, 30], [30, 90]]])
def test_cells_of_longitude_cross_the_seam(edges):
    expected = [FIELD.sel(lon=pair).mean("lon") for pair in ([345, 15], [45, 75])]
    assert_allclose(op.Regrid(lon=edges)(FIELD).transpose("lon", ...), expected)
    assert_allclose(op.Regrid(lon=[90, 30, -30])(FIELD).transpose("lon", ...), expected[::-1])
    assert_allclose(op.Mean(lon=(330, -330))(FIELD), expected[0])


def test_a_point_on_the_seam_counts_once():
    coords = {"lat": ("site", [0.0, 0, 0]), "lon": ("site", [-180.0, 0, 90])}
    assert_allclose(op.AreaMean(lon=(-180, 180))(xr.DataArray([3.0, 0, 0], coords, "site")), 1)


def test_a_variable_is_found_in_any_letter_case():
    both = xr.Dataset({"Heat": FIELD, "salt": 2 * FIELD})
    assert_allclose(op.Scale(3)(both, "heat"), 3 * FIELD)
