"""Every column of a table of observations is accounted for."""

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from emulant.data.observations import read_observations
from emulant.data.record import check_unused
from emulant.data.tables import read_table
from emulant.errors import EmulantWarning, InputError


@pytest.fixture
def file(tmp_path):
    def file(content):
        (tmp_path / "table.csv").write_text(content)
        return tmp_path / "table.csv"

    return file


@pytest.mark.parametrize(
    ("names", "cells", "options"),
    [
        ("error,sys", "0.3,0.4", {}),
        ("stat,syst", "0.3,0.4", {}),
        ("y_stat_err,y_sys_err", "0.3,0.4", {}),
        ("Statistical uncertainty,Systematic uncertainty (%)", "0.3,4", {}),
        ("stat [cm],sys [m]", "30,0.4", {}),
        ("stat +,stat -,lumi +,lumi -", "0.2,-0.4,0.4,-0.4", {}),
        ("stat,sys +,sys -", "0.3,4%,-4%", {}),
        ("err_plus,err_minus", "0.6,0.4", {}),
        ("err_up,err_down", "0.6,0.4", {}),
        ("y_err_lo,y_err_hi", "0.6,0.4", {}),
        ("stat,sys,total error", "0.1,0.1,0.5", {}),
        ("error,stat,sys", "0.5,0.3,0.4", {}),
        ("sd,lower,upper", "0.5,9,11", {}),
        ("staterr,syserr", "0.3,0.4", {}),
        ("dy", "0.5", {}),
        ("statError,sysError", "0.3,0.4", {}),
        ("errp,errm", "0.6,0.4", {}),
        ("eplus,eminus", "0.6,0.4", {}),
        ("2SE", "1", {}),
        ("2 sd", "1", {}),
        ("unc95", "0.979982", {}),
        ("err%", "5", {}),
        ("CO2_sigma", "0.5", {"sd": "CO2_sigma"}),
        ("yerr", "0.5", {}),
        ("p,q", "0.3,0.4", {"sd": ["p", "q"]}),
        ("stat,sys", "0.5,7", {"ignore": ["sys"]}),
        ("sd,rain,rain_sd", "0.5,1,2", {"value": "y"}),
    ],
)
def test_all_errors_count_once(file, names, cells, options):
    content = f"x,y [m],{names}\n1,10,{cells}\n2,10,{cells}\n"
    observed, sd = read_observations(file(content), **options)
    assert (observed.name, set(observed.coords)) == ("y", {"x"})
    assert_allclose(sd * (0.01 if sd.units == "cm" else 1), 0.5)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("year,y,sd,se\n2001,1,2,3\n", "Any of"),
        ("year,y,rain,sd\n2001,1,2,3\n", r'sd=\["sd"\]'),
        ("year,y,sd,background error\n2001,1,2,3\n", r'sd=\["sd", "background error"\]'),
        ("year,y,low,high\n2001,10,2,3\n", "do not lie between"),
        ("dose,y,spread\n1,5,0.1\n1,4,0.3\n2,7,0.2\n2,8,0.5\n", "'spread' has no evident role"),
        ("a,b,y\n0.3,0.9,1\n0.7,0.1,2\n0.1,0.4,3\n0.2,0.2,3\n", r'coords=\["a", "b"\]'),
        ("year,month,y\n2001,12,1\n2001,13,2\n", "other things than months"),
    ],
)
def test_a_column_with_no_evident_role_is_refused(file, content, message):
    with pytest.raises(InputError, match=message):
        read_observations(file(content), "y")


@pytest.mark.parametrize(
    "content", ["dose,effect\n1,2\n3,7\n10,8\n", "x,y,spread\n1,5,0.1\n2,4,0.3\n3,7,0.2\n"]
)
def test_values_are_not_guessed_by_position(file, content):
    with pytest.raises(InputError, match="value="):
        read_observations(file(content))


def test_what_is_left_out_is_shown_and_checked(file):
    content = "year,load,y,sd,flag\n2001,4,1,1,a\n2002,5,,1,a\n2003,7,3,1,b\n2004,7,3,1,a\n"
    observed, _ = read_observations(file(content), "y", where={"flag": "a"})
    assert observed.attrs["read"] == (
        "table.csv: 2 values, 1 missing, 1 not used; values: y; errors: sd; coordinates: year; "
        "chosen by: flag; left out: load"
    )
    with pytest.raises(InputError, match=r"'load' was left out.*coords="):
        check_unused(observed, ["drag", "Load"])
    stated, _ = read_observations(file(content), "y", where={"flag": "a"}, coords=["year"])
    check_unused(stated, ["load"])


NAMES = ["year", "y", "stat", "sys", "rain", "rain_sd", "notes", "site", "lat"]


@given(columns=st.permutations(NAMES).map(lambda names: names[:6]))
def test_every_column_is_named_in_the_account(columns):
    columns = list(dict.fromkeys([*columns, "y"]))
    table = pd.DataFrame(np.random.default_rng(0).random((5, len(columns))), columns=columns)
    try:
        line = read_observations(table, "y")[0].attrs["read"]
    except InputError as error:
        assert "=" in str(error)
    else:
        listed = [name for part in line.split("; ")[1:] for name in part.split(": ")[1].split(", ")]
        assert sorted(set(listed) - {"none"}) == sorted(columns)


@pytest.mark.parametrize(
    "content",
    [
        "date,time,y\n2001-02-03,04:30,1\n2001-02-03,05:30,2\n",
        "Year,Month,Day,Hour,Minute,y\n2001,2,3,4,30,1\n2001,2,3,5,30,2\n",
        "YR,MON,day,hour,y\n2001,Feb,3,4.5,1\n2001,Feb,3,5.5,2\n",
        "year,DOY,hour,y\n2001,34,4.5,1\n2001,34,5.5,2\n",
        "TIMESTAMP,y\n200102030430,1\n200102030530,2\n",
        "TIMESTAMP_START,TIMESTAMP_END,y\n200102030400,200102030500,1\n200102030500,200102030600,2\n",
    ],
)
def test_the_parts_of_a_time_are_joined(file, content):
    observed, _ = read_observations(file(content))
    assert_array_equal(observed["time"], pd.to_datetime(["2001-02-03 04:30", "2001-02-03 05:30"]))


def test_quarters_have_bounds_and_rows_need_a_place(file):
    with pytest.warns(EmulantWarning, match="no quarter in 1 row"):
        observed, _ = read_observations(file("year,quarter,y\n2001,1,5\n2001,,6\n2001,4,7\n"))
    assert_array_equal(observed["time_upper"], pd.to_datetime(["2001-04-01", "2002-01-01"]))


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("# a,b,c\n# Measured by us, in 2001, at sea\n1,2,3.5\n4,5,6.5\n", {}),
        ("# a b c\n1,2,3.5\n4,5,6.5\n", {}),
        ("! a b c\n1 2 3.5\n4 5 6.5\n", {}),
        ("# Columns: a, b, c\n# ------\n1 2 3.5\n4 5 6.5\n", {}),
        ("# a b c\n# s m K\n1 2 3.5\n4 5 6.5\n", {}),
        ("# a b c\n# made last week\n1 2 3.5\n4 5 6.5\n", {"header": 1}),
        ("a,b,c\nstep,mg/L,count\n1,2,3.5\n4,5,6.5\n", {"header": 1}),
        ("a,1,4\nb,2,5\nc,3.5,6.5\n", {"transpose": True, "names": ["key", "p", "q"]}),
        ("a,b,c\n1,2,3.5\n4,5,6.5\nTotal,7,10\n", {"lines": [1, 3]}),
    ],
)
def test_names_wherever_they_stand(file, content, options):
    assert_array_equal(
        read_table(file(content), **options)[["a", "b", "c"]], [[1, 2, 3.5], [4, 5, 6.5]]
    )


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b,c\nstep,mg/L,count\n1,2,3\n", "header=1 .* header=2"),
        ("a,b,c\nfirst,second,third\n1,2,3\n", "header=1 .* header=2"),
        ("energy,rate\nkeV,counts\n1,2\n", "header=1 .* header=2"),
        ("time volume\nh mL\n1 2\n", "header=1 .* header=2"),
        ("date,count\n,individuals\n2001,2\n", "header=1 .* header=2"),
        ("# Units: ppm dry\n1 2 3\n", "names="),
        ("# Please cite this\n1 2 3\n", "names="),
        ("# Mauna Loa Observatory\n1 2 3\n", "names="),
        ("Global mean temperature\n1 2 3\n", "names="),
        ("# t a\n1 2\n2 3\n\n1 5\n2 6\n", r"lines=\[1, 3\] or lines=\[4, 6\]"),
        ("north,0.1,0.2,0.4\nsouth,0.3,0.1,0.2\n", "names="),
        ("t,a\n1,2\n2,3\nt,a\n1,5\n2,6\n", "2 tables"),
        ("# t a\n1 2\n2 3\n# t b\n3 5\n4 6\n", "2 tables"),
    ],
)
def test_a_doubtful_layout_is_refused(file, content, message):
    with pytest.raises(InputError, match=message):
        read_table(file(content))


def test_a_first_row_that_failed_is_not_dropped(file):
    rows = "1,failed\n2,3.5\n3,4.5\n4,5.5\n"
    assert len(read_table(file(f"step,y\n{rows}"), missing="failed")) == 4
    options = {"names": ["step", "y"], "missing": "failed"}
    with pytest.raises(InputError, match="header=0"):
        read_table(
            file(rows.replace("failed", "failed,failed").replace(".5", ",5")), names=[*"xyz"]
        )
    assert len(read_table(file(rows), header=0, **options)) == 4


@pytest.mark.parametrize("code", [-1, -9.99, 99.9, 999, -888])
def test_a_code_for_a_gap_is_not_observed(code):
    gaps = np.arange(12) % 4 == 0
    table = pd.DataFrame({"year": range(12), "y": np.where(gaps, code, 5 + np.sin(range(12)))})
    with pytest.warns(EmulantWarning, match="taken to mark a gap"):
        observed, _ = read_observations(table)
    assert_array_equal(observed.isnull(), gaps)
    assert "9 values, 3 missing" in observed.attrs["read"]
    assert read_observations(table, keep=code)[0].count() == 12
    assert read_observations(table, missing=[code, 5 + np.sin(1)])[0].count() == 8


@pytest.mark.parametrize(
    "content",
    ["YYYY MM DD y\n2010 2 1 5\n", "Month,y\n201002,5\n", "ObsDate,y\n20100201,5\n"],
)
def test_other_spellings_of_a_date(file, content):
    assert read_observations(file(content))[0]["time"] == np.datetime64("2010-02-01")


def test_blocks_that_a_column_tells_apart_are_one_table(file):
    observed, _ = read_observations(file("# x y z\n1 0 5\n2 0 6\n\n1 1 7\n2 1 9\n"), "z")
    assert observed.sizes == {"x": 2, "y": 2}


def test_a_first_row_that_counts_could_be_data(file):
    table = file("north,1,2,3\nsouth,2,5,4\n")
    with pytest.raises(InputError, match="header=0"):
        read_table(table, names=list("sabc"))
    assert len(read_table(table, names=list("sabc"), header=0)) == 2


def test_a_column_that_could_be_errors_is_not_dropped_in_silence(file):
    with pytest.warns(EmulantWarning, match="sd='tolerance'"):
        read_observations(file("year,y,tolerance\n2001,5,0.3\n2002,6,0.3\n"), "y")


def test_a_percentage_is_read_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    for row in (["year", "cover", "sd"], [2001, 0.45, 0.02], [2002, 0.07, 0.01]):
        book.active.append(row)
    for row in book.active["B2:C3"]:
        for cell in row:
            cell.number_format = "0%"
    book.save(tmp_path / "cover.xlsx")
    observed, sd = read_observations(tmp_path / "cover.xlsx")
    assert (observed.values.tolist(), sd.values.tolist(), observed.units) == ([45, 7], [2, 1], "%")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.mat", b"MATLAB 5.0 MAT-file\0", "MATLAB.*loadmat"),
        ("a.rds", b"\x1f\x8b\x08\0", "R data.*write.csv"),
        ("a.csv.gz", b"\x1f\x8b\x08\0", "compressed"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1", "Excel.*xlsx"),
        ("a.pkl", b"\x80\x04\x95", "pickle"),
        ("a.bin", b"\x91\x92\x93\x94\0", "binary"),
        ("a.npy", b"\x93NUMPY", "truncated"),
    ],
)
def test_binary_formats_are_called_by_their_names(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name)


def test_a_censored_row_may_keep_its_error(file):
    table = file("year,y,sd\n2001,,0.5\n2002,3,0.2\n")
    assert read_observations(table, censored=True)[1].values.tolist() == [0.5, 0.2]


def test_a_coordinate_may_be_called_column(file):
    observed, _ = read_observations(file("row,column,v\n1,1,5\n1,2,6\n2,1,7\n2,2,9\n"), "v")
    assert observed.sel(row=2, column=1) == 7


def test_a_cross_section_called_sigma_is_not_the_error_of_its_energies(file):
    table = file("E,sigma,stat\n3.1,39.7,0.9\n3.2,38.7,0.8\n3.3,41.6,0.9\n")
    with pytest.raises(InputError, match=r"any of the columns \['E', 'sigma'\]"):
        read_observations(table)
    assert_allclose(read_observations(table, "sigma")[1], [0.9, 0.8, 0.9])
