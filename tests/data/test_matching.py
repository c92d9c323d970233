import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from emulant.data import operators as op
from emulant.data.layout import Layout
from emulant.errors import InputError

RNG = np.random.default_rng(0)
MAP = xr.DataArray(
    280 + RNG.normal(size=(18, 12)),
    {"lat": np.arange(-85.0, 90, 10), "lon": np.arange(15.0, 360, 30)},
    attrs={"units": "K"},
)
YEARS = np.arange(1940, 2010)
SERIES = xr.DataArray(288 + 0.02 * (YEARS - 1940), {"time": YEARS + 0.5}, attrs={"units": "K"})


def compare(model, observed, operator=None, **options):
    """Return the match, and the model's values for it."""
    data = model if isinstance(model, xr.Dataset) else model.to_dataset(name="y")
    layout = Layout.of(data.assign(y=data.y.expand_dims("run")), "y").masked(
        data.y.notnull().values
    )
    found = op.match(layout, observed, operator, **options)
    return found, found.map @ data.y.values.ravel()


def points(values=0.0, **coords):
    size = len(next(iter(coords.values())))
    return xr.DataArray(np.full(size, values), {k: ("obs", v) for k, v in coords.items()}, "obs")


@given(st.booleans(), st.booleans(), st.sampled_from([0, -180, 90]), st.sampled_from("fd"))
def test_the_layout_of_observations_does_not_matter(swap, flip, origin, dtype):
    observed = MAP.assign_coords(lon=((MAP.lon - origin) % 360 + origin).astype(dtype)).sortby(
        "lon"
    )
    observed = (observed[::-1] if flip else observed).rename(lat="Latitude", lon="longitude")
    found, model = compare(MAP, observed.T if swap else observed)
    assert_allclose(model, found.values)
    assert found.map.tosparse().nnz == MAP.size


def test_stations_are_interpolated_across_the_meridian_and_never_extrapolated():
    found, model = compare(MAP, points(lat=[10, 12, 89, np.nan], lon=[0, -100, 15, 15]))
    assert_allclose(model, [MAP[9:11, [0, -1]].mean(), MAP.interp(lat=12, lon=260)])
    assert found.left_out == {"outside the model's domain": 2}
    assert found.coords["lon"].values.tolist() == [0, -100]
    assert_allclose(found.restore(np.array([1.0, 2])), [1, 2, np.nan, np.nan])


def test_a_region_does_not_wrap_round_the_globe():
    region = MAP.sel(lon=[345, 15, 45])
    found, model = compare(region, points(lat=[5, 5], lon=[0, 180]))
    assert_allclose(model, [region.sel(lat=5)[:2].mean()])
    assert found.kept.tolist() == [0]


def test_masked_cells_are_left_out():
    found, model = compare(MAP.where(MAP.lat > 0), points(lat=[5, 0, -20], lon=[15, 15, 15]))
    assert_allclose(model, [MAP.sel(lat=5, lon=15)])
    assert found.left_out == {"where the model has no values": 2}


def test_an_area_mean_masks_the_model_like_the_observations():
    observed = (MAP + 1).where(RNG.random(MAP.shape) > 0.5)
    found, model = compare(MAP, observed, op.AreaMean())
    weights = np.cos(np.radians(MAP.lat)) * observed.notnull()
    weights /= weights.sum()
    assert_allclose(model, [(MAP * weights).sum()])
    assert_allclose(found.values, model + 1)
    assert_allclose(found.pick(0.5), 0.5 * np.sqrt((weights**2).sum()).item())
    assert_allclose(found.summary @ np.ones(MAP.size), [1])


def test_bands_with_bounds_are_area_means():
    bands = op.Bands([-90, -24, 24, 90])(MAP)
    for operator in (op.Mean("lon"), op.Bands([-90, -24, 24, 90])):
        assert_allclose(compare(MAP, bands, operator)[1], bands)


@pytest.mark.parametrize(
    ("units", "scale", "zero"), [("°C", 1, 273.15), ("mK", 1000, 0), ("degF", 1.8, 459.67)]
)
def test_units_are_converted(units, scale, zero):
    observed = (MAP * scale - zero).assign_attrs(units=units)
    found, model = compare(MAP, observed)
    assert_allclose(found.values, model)
    assert_allclose(found.pick(0.1 * scale), 0.1)
    assert_allclose(found.pick(xr.full_like(MAP.T, 0.1)), 0.1)
    assert_allclose(found.restore(model), observed)


def test_anomalies_in_celsius_are_not_shifted():
    anomaly = (SERIES - 288).assign_attrs(units="K")
    observed = anomaly.assign_attrs(units="deg C")
    assert_allclose(compare(anomaly, observed, mean=anomaly.values)[0].values, anomaly)
    assert_allclose(compare(anomaly, observed.rename("Anomaly"))[0].values, anomaly)


def test_trends_per_decade():
    found, model = compare(SERIES, xr.DataArray(0.2, attrs={"units": "°C/decade"}), op.Trend())
    assert_allclose([found.values, model], 0.02)


def test_coordinates_are_converted():
    profile = xr.DataArray([0.0, 2], {"depth": ("depth", [0, 2000], {"units": "m"})})
    observed = xr.DataArray([0.0], {"depth": ("depth", [-0.5], {"units": "km"})})
    assert_allclose(compare(profile, observed)[1], [0.5])


def test_fill_values_are_not_observations():
    observed = SERIES.copy()
    observed[:3] = [1e20, -999, np.nan]
    assert compare(SERIES, observed)[0].kept.tolist() == list(range(3, 70))


STAMPS = [
    YEARS,
    YEARS + 0.5,
    pd.to_datetime([f"{year}-12-31" for year in YEARS]),
    xr.date_range("1940-07-01", periods=70, freq="YS-JUL", calendar="360_day"),
    xr.date_range("1940-01-01", periods=70, freq="YS", calendar="noleap"),
]


@pytest.mark.parametrize("ours", STAMPS, ids=range(5))
@pytest.mark.parametrize("theirs", STAMPS, ids=range(5))
def test_a_year_is_the_same_however_it_is_stamped(ours, theirs):
    observed = SERIES.assign_coords(time=theirs).rename(time="year")
    assert_allclose(compare(SERIES.assign_coords(time=ours), observed)[1], SERIES)


def test_months_are_matched_between_calendars_and_averaged_to_years():
    edges = xr.date_range("2000-01-01", periods=31, freq="MS", calendar="360_day")
    model = xr.Dataset(
        {"y": ("time", np.arange(30.0)), "b": (("time", "nv"), np.c_[edges[:-1], edges[1:]])},
        {"time": ("time", edges[1:], {"bounds": "b"})},
    )
    for stamps in (
        pd.date_range("2000", periods=30, freq="ME"),
        (2000 + np.arange(30) / 12).round(4),
    ):
        assert_allclose(compare(model, points(time=stamps))[1], np.arange(30), atol=1e-8)
    found, means = compare(model, points(time=[2000, 2001, 2002]))
    assert_allclose(means, [5.5, 17.5])
    assert found.left_out == {"outside the model's domain": 1}


def test_instants_are_interpolated():
    model, times = SERIES.assign_coords(time=YEARS), [1950.25, 1963.7]
    assert_allclose(compare(model, points(time=times))[1], model.interp(time=times))
    decades = model[::10]
    assert_allclose(compare(decades, points(time=[1945, 1960]))[1], model.sel(time=[1945, 1960]))


def test_published_anomalies_stay_as_they_are():
    anomaly = op.Anomaly(time=(1961, 1990))
    observed = anomaly(SERIES) + RNG.normal(0, 0.05, 70)
    found, model = compare(SERIES, observed, anomaly)
    assert_allclose(found.values, observed)
    assert_allclose(model, anomaly(SERIES))
    assert_allclose(found.pick(0.05), 0.05)
    assert found.levels is None


@pytest.mark.parametrize("start", [1940, 1975])
@pytest.mark.parametrize("level", [SERIES[11:41].mean().item(), 273.15])
def test_observations_on_another_baseline_are_moved(start, level):
    observed = (SERIES - level).sel(time=slice(start, None)).assign_attrs(units="degC")
    found, model = compare(SERIES, observed, op.Anomaly(time=(1961, 1990)))
    assert_allclose(found.values, model, atol=1e-10)
    assert_allclose(found.pick(0.05), 0.05)
    assert_allclose(found.levels.toarray(), np.ones((observed.size, 1)))


@pytest.mark.parametrize("table", [False, True])
def test_each_series_has_its_own_baseline(table):
    model = SERIES * xr.DataArray([1.0, 2, 3], {"lat": [0, 10, 20]})
    observed = model.where((model.lat < 20) | (model.time > 2000))
    if table:
        observed = observed.stack(obs=["lat", "time"]).reset_index("obs")
    found, values = compare(model, observed, op.Anomaly(time=(1961, 1990)))
    assert_allclose(found.values, values, atol=1e-10)
    assert found.levels.shape == (140, 2)
    assert found.left_out == {"in a series with no value in the baseline": 10}


def test_an_anomaly_of_a_mean_with_changing_gaps():
    model = SERIES * MAP / 280
    observed = model.where(RNG.random(model.shape) > 0.5)
    operator = op.AreaMean() | op.Anomaly(time=(1961, 1990))
    found, values = compare(model, observed, operator)
    assert_allclose([values, found.values], [operator(observed)] * 2, atol=1e-10)


def test_labels_are_matched_and_never_interpolated():
    model = xr.DataArray([[1.0, 2], [3, 4]], {"shot": ["104S", "105S"], "station": [1, 5]})
    found, values = compare(
        model, points(shot=["105s ", "104S", "9", "104S"], station=[1, 5, 1, 3])
    )
    assert values.tolist() == [3, 2]
    assert found.left_out == {"outside the model's domain": 2}
    observed = model.sel(shot="105S")
    assert compare(model, observed)[1].tolist() == [3, 4]
    assert compare(model, observed.drop_vars("shot"), op.Select(shot="105S"))[1].tolist() == [3, 4]


def test_stations_on_a_curvilinear_grid():
    radius, angle = np.meshgrid(np.linspace(10, 20, 30), np.linspace(0, 3, 60))
    lat, lon = radius * np.sin(angle), radius * np.cos(angle)
    coords = {"lat": (("j", "i"), lat), "lon": (("j", "i"), lon % 360)}
    model = xr.DataArray(lat + 2 * lon, coords, ("j", "i"))
    found, values = compare(model, points(lat=[12, 5, 4, 50], lon=[3, -14, 0, 0]))
    assert_allclose(values, [18, -23], atol=0.01)
    assert found.left_out == {"outside the model's domain": 2}
    assert_allclose(compare(model, model)[1], model.values.ravel())


def test_a_scalar_output_with_replicates():
    assert compare(xr.DataArray(2.0), xr.DataArray([1.0, 3.0]))[1].tolist() == [2, 2]
    assert "vary along 'time'" in compare(xr.DataArray(2.0), SERIES)[0].warnings[0]


@pytest.mark.parametrize(
    ("observed", "message"),
    [
        (MAP.assign_attrs(units="m"), "'m', cannot be converted to 'K'"),
        (MAP.assign_coords(lat=MAP.lat + 200), "overlaps.*lat runs from -85"),
        (MAP.mean("lon"), r"Mean\('lon'\)"),
        (MAP * np.nan, "missing"),
        (MAP.to_dataset(name="y"), "DataArray"),
    ],
)
def test_refusals(observed, message):
    with pytest.raises(InputError, match=message):
        compare(MAP, observed)


def test_an_observed_period_mean_may_carry_one_time_stamp():
    _, values = compare(SERIES, SERIES[[0]], op.Mean(time=(1940, 1949)))
    assert_allclose(values, [SERIES[:10].mean()])


def test_scattered_points_against_a_zonal_mean_are_doubted():
    found, _ = compare(MAP, points(lat=[5, 15], lon=[0, 90]), op.Mean("lon"))
    assert "vary along 'lon'" in found.warnings[0]


def test_observations_finer_than_the_model_are_summarised_alone():
    model = SERIES.copy(data=RNG.normal(size=70))
    months = xr.date_range("1940", periods=840, freq="MS", calendar="360_day")
    observed = xr.DataArray(np.repeat(model.values, 12), {"time": months}) + 0 * MAP[0]
    found, values = compare(model, observed, op.Mean("lon") | op.AnnualMean())
    assert_allclose([values, found.values], [model, model])
    assert_allclose(found.pick(1.2), 0.1)
    assert not found.warnings


def test_a_selection_applies_to_observations_that_still_have_the_axis():
    found, model = compare(MAP, MAP + 1, op.Select(lat=45))
    assert_allclose([model, found.values - 1], [MAP.sel(lat=45)] * 2)
    found, model = compare(MAP.sel(lat=45, drop=True), MAP + 1, op.Select(lat=45))
    assert_allclose([model, found.values - 1], [MAP.sel(lat=45)] * 2)
    scattered = points(lat=[5.0, 45.0], lon=[15.0, 45.0])
    assert "vary along 'lat'" in compare(MAP, scattered, op.Select(lat=45))[0].warnings[0]


@pytest.mark.parametrize("steps", [[0], [5], [0, 7], [23]])
def test_a_few_dates_with_the_models_stamps_are_its_steps(steps):
    time = xr.date_range("2001-01-01", periods=24, freq="MS")
    runs = xr.Dataset({"flow": (("run", "time"), np.arange(24.0)[None])}, {"time": time})
    paired = op.match(Layout.of(runs, "flow"), runs["flow"][0, steps])
    assert (paired.map @ np.arange(24.0)).tolist() == steps


def test_a_station_that_the_model_lacks_is_doubted():
    model = xr.DataArray([1.0, 2.0, 3.0], {"station": ["Ashby", "Co\u0302te", "Brook"]})
    found, values = compare(model, points(station=["Ashbi", "C\u00f4te", "BROOK"]))
    assert_allclose(values, [2, 3])
    assert "no station called 'Ashbi'" in found.warnings[0]
    assert "Did you mean 'Ashby'?" in found.warnings[0]


def test_an_axis_may_be_called_value():
    layout = Layout.of(xr.Dataset({"y": (("run", "value"), np.ones((2, 3)))}), "y")
    assert op.match(layout, xr.DataArray(np.ones(3), dims="value")).values.size == 3
