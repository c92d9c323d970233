"""Small invented likenesses of files that other fields publish. Each is read right or refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import emulant as em
from emulant.data.ensemble import output_names, parameter_names
from emulant.errors import EmulantWarning, InputError

pytestmark = pytest.mark.filterwarnings("error::emulant.errors.EmulantWarning")

CASES = Path(__file__).with_name("cases")


def test_tables_are_joined_on_the_column_that_they_share():
    folder = CASES / "id_column_ignored"
    runs = em.open_ensemble(folder / "outputs.csv", folder / "design.csv")
    assert (parameter_names(runs), output_names(runs)) == (["k1", "k2"], ["y"])
    assert_allclose(runs["y"], runs["k1"] + 2 * runs["k2"], atol=2e-4)
    assert "joined on real_name" in runs.attrs["read"]


@pytest.mark.parametrize("case", ["repeated_failure_marker", "penalty_1e308"])
def test_failed_runs_are_left_out_and_listed(case):
    file = CASES / case / "runs.csv"
    failed = np.flatnonzero(~pd.read_csv(file)["y"].between(0, 100))
    with pytest.warns(EmulantWarning):
        emulator = em.fit(em.open_ensemble(file, ["a", "b"]))
    assert emulator.predict({"a": 0.5, "b": 0.5})["y"].item() == pytest.approx(27.5, abs=0.01)
    assert ", ".join(map(str, failed[:5])) in str(emulator)


def test_values_outside_the_valid_range_are_missing():
    observed, _ = em.read_observations(CASES / "valid_range_ignored/obs.nc")
    assert_allclose(observed, [0.35, np.nan, 0.61, np.nan, 0.88])


@pytest.mark.parametrize("options", [{}, {"names": ["time", "top", "mid", "deep"]}, {"header": 1}])
def test_a_first_row_of_rising_numbers_is_data(options):
    table = em.read_table(CASES / "first_row_taken_for_header/probe.csv", **options)
    assert (len(table), list(table)) == (8, ["time", "top", "mid", "deep"])


def test_stacked_tables_are_read_one_at_a_time():
    file = CASES / "two_tables_stacked/two.txt"
    with pytest.raises(InputError, match=r"2 tables.*lines=\[1, 8\] or lines=\[9, 17\]"):
        em.read_observations(file, "anomaly")
    for lines, first in (([1, 8], 0.034), ([9, 17], 0.680)):
        observed, sd = em.read_observations(file, "anomaly", lines=lines)
        assert (observed.sizes, observed[0], sd.size) == ({"time": 6}, first, 6)


@pytest.mark.parametrize("value", ["yield", None])
def test_signed_errors_and_bins(value):
    file = CASES / "plus_minus_errors_become_coordinates/xs.csv"
    observed, sd = em.read_observations(file, value)
    assert set(observed.coords) == {"E", "E_lower", "E_upper"}
    assert_array_equal(observed["E_upper"], [2, 3, 4, 5, 6])
    assert sd[0] == pytest.approx(np.hypot(0.235, 0.125))


def test_the_evenly_spaced_column_is_the_axis():
    observed, _ = em.read_observations(CASES / "time_taken_for_value/shot.txt")
    assert (observed.name, observed.units, observed.dims) == ("speed", "m/s", ("t",))


def test_a_sentence_is_no_header():
    file = CASES / "prose_taken_for_header/gas.txt"
    with pytest.raises(InputError, match="names="):
        em.read_table(file)
    assert len(em.read_table(file, names=["year", "month", "decimal", "mean"])) == 6


def test_a_row_of_widths_is_no_header():
    table = em.read_table(CASES / "rdb_format_row/gauge.rdb")
    assert (table["70_00060"][0], table.attrs["units"]) == (70, {})


def test_a_value_called_z_is_no_coordinate():
    held_out = em.krige(em.read_table(CASES / "krige_value_called_z/pts.csv"), "z").leave_one_out()
    assert 0.7 < (held_out["z"] - held_out["z_observed"]).std() < 1.3


def test_kriging_does_not_ignore_depth():
    table = em.read_table(CASES / "krige_depth_ignored/holes.csv")
    with pytest.raises(InputError, match=r'coords=\["x", "y", "depth"\]'):
        em.krige(table, "temp")
    model = em.krige(table, "temp", ["x", "y", "depth"])
    found = model.predict({"x": 500, "y": 500, "depth": [3, 9]})["temp"]
    assert_allclose(found, [1.50, -0.48], atol=0.03)


def test_whole_numbers_may_spell_dates():
    observed, _ = em.read_observations(CASES / "timestamp_integers/tower.csv")
    assert observed.sel(time="2013-02-01") == 3.007


def test_times_may_count_from_the_year_zero():
    observed, _ = em.read_observations(CASES / "year_zero_time/obs.nc")
    assert observed["time"].dt.month.values.tolist() == [1, 2, 3]


def test_a_table_from_r():
    table = em.read_table(CASES / "r_write_table/design.txt")
    assert (list(table), len(table), table["alpha"].iloc[0]) == (
        ["alpha", "beta", "gamma"],
        6,
        0.1286,
    )


@pytest.mark.parametrize("run", ["real_name", None])
def test_ids_may_mix_numbers_and_words(run):
    runs = em.open_ensemble(CASES / "run_id_base/obs.csv", CASES / "run_id_base/par.csv", run=run)
    assert (runs.sizes["run"], runs["k1"].sel(run="base")) == (8, 0.138)


def test_files_with_no_header_open_as_arrays():
    files = [CASES / "headerless_pair" / name for name in ("Y.txt", "X.txt")]
    assert em.open_ensemble(*files).equals(em.open_ensemble(*map(np.loadtxt, files)))
    runs = em.open_ensemble(*files, names=["y"], parameter_options={"names": ["a", "b", "c"]})
    assert (parameter_names(runs), output_names(runs)) == (["a", "b", "c"], ["y"])


def test_a_row_of_units_and_formats_is_no_header():
    observed, _ = em.read_observations(CASES / "units_row_taken_for_header/ice.csv", "Cover")
    assert (observed.sizes, observed.units) == ({"time": 6}, "10^3 sq km")


def test_names_parted_by_commas_above_numbers_parted_by_spaces():
    with pytest.raises(InputError, match=r'names=\["Year", "Month", "Value", "Err."'):
        em.read_table(CASES / "comma_header_over_spaces/temps.txt")


def test_a_level_may_look_like_a_fill_value():
    runs = em.open_ensemble(CASES / "decade_level_taken_for_fill/runs.csv", ["density", "b"])
    assert runs["density"].max() == 1e20


def test_fortran_drops_the_e_of_a_long_exponent():
    assert em.read_table(CASES / "fortran_exponent_without_e/conc.txt")["conc"][3] == 3.1e-106


def test_a_member_that_repeats_is_no_id():
    runs = em.open_ensemble(CASES / "member_column_not_unique/runs.csv", ["forcing"])
    assert (runs.sizes, output_names(runs)) == ({"run": 6}, ["warming"])


def test_numpy_files_are_read():
    outputs = np.load(file := CASES / "binary_blamed_on_encoding/Y.npy")
    assert_array_equal(em.open_ensemble(file, {"a": np.arange(len(outputs))})["output"], outputs)


def test_a_marker_is_reported():
    with pytest.warns(EmulantWarning, match=r"exactly -1 in the runs 1, 4, 5.*keep=\[-1\]"):
        em.open_ensemble(CASES / "repeated_failure_marker/runs.csv", ["a", "b"])
