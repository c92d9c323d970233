import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from emulant.data import operators as op
from emulant.data.ensemble import open_ensemble
from emulant.data.layout import Layout
from emulant.data.observations import read_observations
from emulant.data.tables import read_table
from emulant.errors import InputError
from emulant.study.file import read_study
from emulant.study.inputs import streams_of


@pytest.fixture
def read(tmp_path):
    def read(content, *arguments, **options):
        (tmp_path / "table.csv").write_text(content)
        return read_observations(tmp_path / "table.csv", *arguments, **options)

    return read


@pytest.mark.parametrize(
    ("errors", "cells", "options"),
    [
        ("sd", "0.5", {}),
        ("Heat_Error", "0.5", {}),
        ("heat uncertainty (2-sigma)", "1", {}),
        ("lower (2.5%),upper (97.5%)", "1.02,2.98", {}),
        ("lo,hi", "1.1776,2.8224", {"level": 0.9}),
        ("p,q", "1.02,2.98", {"limits": ["P", "Q"], "level": 0.95}),
        ("note", "x", {"sd": 0.5}),
    ],
)
def test_errors_become_standard_errors(read, errors, cells, options):
    observed, sd = read(f"YEAR,heat (ZJ),{errors}\n1990,2,{cells}\n1991,-999,{cells}\n", **options)
    assert (observed.name, observed.units, observed.dims) == ("heat", "ZJ", ("time",))
    assert_array_equal(observed, [2, np.nan])
    assert_allclose(sd, [0.5, np.nan], rtol=1e-4)


def test_rows_become_a_grid_stations_or_points(read):
    grid, _ = read("lat,lon,v\n0,0,1\n0,5,2\n9,5,4\n")
    assert_array_equal(grid.transpose("lat", "lon"), [[1, 2], [np.nan, 4]])
    rows = [f"{year},{k},{2 * k},{year + k}" for year in (2000, 2001) for k in range(12)]
    stations, _ = read("\n".join(["year,lat,lon,v", *rows]))
    assert stations.dims == ("time", "station")
    assert (stations == stations.time + stations.lat).all()
    points, _ = read("radius,height,t,t_sd\n1,20,2,0.1\n1,20,2.1,0.1\n", "t")
    assert (points.dims, set(points.coords)) == (("obs",), {"radius", "height"})
    assert read("x,y\n1,5\n2,6\n")[0].sel(x=2) == 6
    assert read("height,t\n1,5\n2,6\n")[0].sel(height=2) == 6
    assert read("Year,Month,v\n1990,1,5\n1990,2,6\n")[0].sel(time="1990-02-01") == 6


def test_wide_tables_flags_and_years(read):
    table = "year,A,B,flag\n1990,1,2,ok\n1991,3,4,bad\n1992,5,6,ok\n1993,7,8,ok\n"
    observed, _ = read(table, across="shot", where={"Flag": "OK"}, years=(1990, 1992), units="K")
    assert observed.sel(shot="B").values.tolist() == [2, 6]
    with pytest.raises(InputError, match="quality flags"):
        read(table, "A")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("year,a,b\n1,2,3\n", {}, "value="),
        ("year,heat\n1,2\n", {"value": "haet"}, "Did you mean 'heat'"),
        ("year,a,lower,upper\n1,2,1,3\n", {}, "level="),
        ("year,a\n1,2\n", {"years": (5, 6)}, "No value"),
        ("year,a\n1,x\n", {"value": "a"}, "not a number"),
    ],
)
def test_refusals(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, **options)


def test_netcdf_keeps_bounds_and_errors(tmp_path):
    xr.Dataset(
        {"v": ("z", [1, 1e20]), "v_sd": ("z", [0.1, 0.2]), "b": (("z", "nv"), [[0, 2], [2, 8]])},
        {"z": ("z", [1, 5], {"bounds": "b"})},
    ).to_netcdf(tmp_path / "o.nc")
    observed, sd = read_observations(tmp_path / "o.nc", coords={"depth": "z"})
    assert_array_equal([observed, sd, observed.depth_upper], [[1, np.nan], [0.1, np.nan], [2, 8]])


def test_published_tables_equal_pandas_told_how_to_read_them(data):
    special = {
        "GLB.Ts+dSST.csv": {"skiprows": 1, "na_values": "***"},
        "AR6_OHC_ensemble_IGCC_update_2024-04-13.csv": {"skiprows": 1},
        "annual_averages.csv": {"usecols": range(6)},
        "h22-w0-2000m_merged.dat": {"sep": r"\s+"},
        "p02.csv": {"header": 1, "comment": "#", "na_values": [-999], "skipinitialspace": True},
    }
    for path in (*data.glob("*/*.csv"), *data.glob("*/*.dat")):
        table = read_table(path).select_dtypes("number")
        options = special.get(path.name, {})
        if path.name == "p02.csv":
            options = {**options, "header": 0, "skiprows": [*range(123), 124], "nrows": 5343}
        assert_allclose(table, pd.read_csv(path, **options)[table.columns], err_msg=path.name)


@pytest.mark.parametrize(
    ("pattern", "options", "shape", "first", "first_sd"),
    [
        ("HadCRUT.5*", {}, (174,), -0.41765878, 0.087524),
        (
            "HadCRUT.4*",
            {"names": ["year", *"abcdefghijk"], "value": "a", "limits": ["j", "k"], "level": 0.95},
            (167,),
            -0.375,
            0.109951,
        ),
        ("ZonAnn*.csv", {"across": "lat"}, (145, 8), 0.68, None),
        ("ZonAnn*.txt", {"across": "lat", "units": "0.01 K"}, (133, 8), 63, None),
        ("GLB*", {"across": "month"}, (1740,), -0.2, None),
        ("annual*", {"value": "gmst"}, (175,), -0.052, None),
        ("earth*", {"across": "depth"}, (54, 3), 0, 46.412611),
        ("AR6_OHC*", {"value": "Central Estimate Full-depth"}, (53,), 0, 64.449974),
        ("h22*", {"value": "NH"}, (67,), -3.149, 0.925),
        ("gouretski*", {}, (44,), -12.23, 11.74),
        ("ratpac*", {"value": "surface_anomaly", "years": (1958, 1960)}, (3,), 0.02, None),
        ("imbie*", {"value": "Cumulative mass balance"}, (348,), -0.6472, 16.2813),
        (
            "p02*",
            {"value": "CFC-11", "coords": ["LONGITUDE", "CTDPRS"], "where": {"CFC-11_FLAG_W": 2}},
            (3488,),
            2.199,
            None,
        ),
    ],
)
def test_published_observations(data, pattern, options, shape, first, first_sd):
    observed, sd = read_observations(next(data.glob(f"*/{pattern}")), **options)
    assert (observed.shape, observed.values.flat[0]) == (shape, first)
    assert (None if sd is None else round(sd.values.flat[0], 6)) == first_sd


def test_published_tables_that_need_an_option_say_so(data):
    for pattern, value, message in [
        ("ZonAnn*.txt", "Glob", "units='0.01 K'"),
        ("HadCRUT.4*", None, "names="),
        ("p02*", "CFC-11", "quality flags"),
    ]:
        with pytest.raises(InputError, match=message):
            read_observations(next(data.glob(f"*/{pattern}")), value)


def test_gistemp_is_moved_to_the_baseline_of_hadcrut(data):
    layout = Layout.of(open_ensemble(data / "uvic/ensemble.nc"), "temperature_anomaly")
    hadcrut, gistemp = (
        op.match(
            layout, read_observations(next(data.glob(name)), value)[0], op.Anomaly((1961, 1990))
        )
        for name, value in (("*/HadCRUT.5*", None), ("*/ZonAnn*.csv", "Glob"))
    )
    assert (hadcrut.levels, hadcrut.values[0]) == (None, -0.41765878)
    assert hadcrut.left_out == {"outside the model's domain": 14}
    assert abs(gistemp.values[1961 - 1880 : 1991 - 1880].mean()) < 1e-12


@pytest.mark.parametrize("name", ["upper_air", "lower troposphere", "high cloud"])
def test_a_value_named_like_a_limit_is_a_value(tmp_path, name):
    (path := tmp_path / "air.csv").write_text(f"year,{name} (K),sd\n2000,0.5,0.1\n2001,0.7,0.2\n")
    observed, sd = read_observations(path)
    assert observed.values.tolist() == [0.5, 0.7]
    assert sd.values.tolist() == [0.1, 0.2]


def scalar(name, units):
    return Layout.of(xr.Dataset({name: ("run", [1.0, 2.0], {"units": units})}), name)


@pytest.mark.parametrize(
    "content",
    [
        "quantity,value,sd,units\nyield a/b,47,2,%\nOutlet,96.85,0.5,degC\n",
        "name;value;sd;Unit\nOutlet;96,85;0,5;°C\nYield A/B;0,47;0,02;-\n",
        "variable,value,sd\nYield A/B (%),47,2\noutlet [degC],96.85,0.5\n",
    ],
)
def test_each_output_takes_the_rows_that_name_it(read, content):
    observed, sd = read(content)
    for name, units, value, error in [("Yield A/B", "1", 0.47, 0.02), ("outlet", "K", 370, 0.5)]:
        paired = op.match(scalar(name, units), observed)
        assert_allclose([paired.values, paired.pick(sd)], [[value], [error]])


def test_rows_of_other_quantities_or_in_mixed_units_are_refused(read):
    observed, _ = read("quantity,value,units\na,1,m\na,200,cm\nb,3,K\n")
    with pytest.raises(InputError, match=r"none is called 'c'.*where="):
        op.match(scalar("c", "m"), observed)
    with pytest.raises(InputError, match=r"units \['cm', 'm'\]"):
        op.match(scalar("a", "m"), observed)


def test_a_column_of_units_is_used(read):
    observed, _ = read("date,flow,unit\n2001-01-01,100,cfs\n2001-02-01,200,cfs\n")
    assert_allclose(op.match(scalar("flow", "m3 s-1"), observed).values, [2.8317, 5.6634], 1e-4)


def test_one_row_of_scalars_needs_a_choice(read):
    content = "yield,yield_sd,outlet,outlet_sd\n0.47,0.01,369.5,0.5\n"
    with pytest.raises(InputError, match="value="):
        read(content)
    assert [part.item() for part in read(content, "yield")] == [0.47, 0.01]


@pytest.mark.parametrize(
    ("header", "options", "expected"),
    [
        ("flow (L/s),error (%)", {}, [1, 2]),
        ("flow,error (%)", {"units": "L/s"}, [1, 2]),
        ("flow,error (%)", {"units": "%"}, [5, 5]),
        ("flow (%),error (%)", {}, [5, 5]),
        ("flow,flow_unc", {}, [5, 5]),
        ("flow,±", {}, [5, 5]),
        ("flow,measurement error", {}, [5, 5]),
        ("flow_l_s,flow_sd", {}, [5, 5]),
    ],
)
def test_errors_as_people_name_them(read, header, options, expected):
    observed, sd = read(f"year,{header}\n2001,20,5\n2002,-40,5\n", **options)
    assert_allclose(sd, expected)
    assert sd.attrs.get("units") == observed.attrs.get("units")


@pytest.mark.parametrize("column", ["error (%)", "relative error", "error variance"])
def test_errors_of_unclear_meaning_are_not_guessed_or_dropped(read, column):
    with pytest.raises(InputError, match=r"units=|sd="):
        read(f"year,flow,{column}\n2001,20,5\n2002,40,5\n")


def test_a_dataframe_reads_like_its_file(read):
    frame = pd.DataFrame({"year": [2001, 2002], "flow (L/s)": [2.5, 3.5], "sd": 0.1})
    expected = read(frame.to_csv(index=False))
    for given in (frame, frame.set_index("year")):
        for ours, theirs in zip(read_observations(given), expected, strict=True):
            xr.testing.assert_identical(*(part.assign_attrs(read=0) for part in (ours, theirs)))
    assert not frame.attrs


def test_misspelt_options_and_files_get_the_nearest(read, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'value'"):
        read("year,a\n2001,1\n", vlaue="a")
    with pytest.raises(InputError, match=r"Did you mean 'table\.csv'"):
        read_observations(tmp_path / "tabel.csv")
    with pytest.raises(InputError, match="Did you mean 'parameters'"):
        open_ensemble(np.ones((3, 2)), parameter=["a"])


@pytest.mark.parametrize("column", ["time", "Year", "datetime", "Date"])
@pytest.mark.parametrize("times", [np.arange(2020, 2025), pd.date_range("2023", periods=400)])
def test_serial_dates_are_named_as_the_cause(read, column, times):
    model = xr.Dataset({"y": (("run", "time"), np.ones((1, len(times))))}, {"time": times})
    content, cause = f"{column},y\n45000,1\n45031.5,2\n", "serial date, for 2023-03-15"
    with pytest.raises(InputError, match=cause):
        op.match(Layout.of(model, "y"), read(content)[0])
    with pytest.raises(InputError, match=cause):
        read(content, years=(2020, 2024))


def test_remarks_are_no_axis_and_full_width_brackets_hold_units(read):
    observed, _ = read("year,site,flow（L/s）,remarks\n2001,a,1,ok\n2001,b,2,wet\n")
    assert (observed.name, observed.units) == ("flow", "L/s")
    assert set(observed.coords) == {"time", "site"}


def test_pandas_and_xarray_objects_read_as_the_file_does(read, tmp_path):
    expected, _ = read("Date,head\n2015-01-15,1.5\n2015-02-15,2.5\n")
    frame = pd.read_csv(tmp_path / "table.csv")
    series = pd.Series([1.5, 2.5], pd.to_datetime(frame["Date"].to_numpy()))
    for source in (frame, frame.set_index("Date")["head"], series, expected.to_dataset()):
        xr.testing.assert_equal(read_observations(source)[0], expected)
    with pytest.raises(InputError, match="ndarray is not a path"):
        read_observations(np.ones(3))


@pytest.mark.parametrize(("stream", "expected"), [("npp", 30), ("GPP", 80)])
def test_a_stream_takes_the_variable_with_its_name(tmp_path, stream, expected):
    fields = {"npp": 30.0, "npp_sd": 1.0, "gpp": ("time", [80.0] * 2), "gpp_sd": ("time", [2, 2])}
    xr.Dataset(fields).to_netcdf(tmp_path / "observed.nc")
    (tmp_path / "study.toml").write_text(f'[streams.{stream}]\nfile = "observed.nc"\n')
    (found,) = streams_of(read_study(tmp_path / "study.toml"))
    assert (found.observed == expected).all()
    with pytest.raises(InputError, match="value="):
        read_observations(tmp_path / "observed.nc")
