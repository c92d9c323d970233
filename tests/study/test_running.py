import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import emulant as em
from emulant.study.demo import observations, write_demo
from emulant.study.file import read_study
from emulant.study.inputs import ensemble_of, streams_of

pytestmark = [
    pytest.mark.usefixtures("quick_report"),
    pytest.mark.filterwarnings("ignore::emulant.errors.EmulantWarning"),
]


def computed(study, output="out"):
    """Run a study, and return the first word of each step that was not reused."""
    begun = []
    em.run_study(study, output, progress=lambda stage, _: begun.append(stage))
    return {stage.split()[0] for stage in begun if not stage.endswith("(reused)")}


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def contents(folder="out"):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir() if file.is_file()}


def test_a_study_gives_the_numbers_of_the_same_calls_in_python(study):
    posterior = em.run_study(study, "out")["posterior"]["posterior"].to_dataset()
    assert set(contents()) == {"emulator.nc", "validation.nc", "posterior.nc", "report.html"}
    observed, sd = em.read_observations(study.parent / "observed.csv")
    direct = em.calibrate(
        em.fit(study.parent / "ensemble.nc"),
        em.Stream("y", observed, sd=sd, discrepancy=None),
        {"a": em.Normal(1, 0.3).truncated(0.1, 1.9)},
        stopping=em.Stopping(precision=0.3),
        rng=0,
    )
    xr.testing.assert_identical(posterior, direct["posterior"].to_dataset())
    assert abs(posterior["a"].mean() - 1.2) < 0.01
    saved = xr.load_dataset("out/posterior.nc", group="posterior")
    np.testing.assert_array_equal(saved["a"], posterior["a"])


def test_only_the_steps_after_a_change_are_repeated(study):
    everything = {"Fitting", "Validating", "Calibrating", "Writing"}
    assert computed(study) == everything
    assert computed(shutil.copytree(study.parent, "moved") + "/study.toml") == set()
    edit(study.parent / "observed.csv", "0.05", "0.06")
    assert computed(study) == {"Validating", "Calibrating", "Writing"}
    edit(study, "sd = 0.3", "sd = 0.4")
    assert computed(study) == {"Calibrating", "Writing"}
    Path("out/validation.nc").write_bytes(b"cut short")
    assert computed(study) == {"Validating", "Writing"}
    edit(study, "[sampling]", "[emulator]\nwarp = false\n[sampling]")
    assert computed(study) == everything


def test_reused_steps_give_the_same_numbers_and_warnings(study):
    edit(study, ", truncated = [0.1, 1.9]", "")
    edit(study, "sd = 0.3", "sd = 3")
    for _ in range(2):
        with pytest.warns(em.EmulantWarning, match="beyond the design"):
            first = em.run_study(study, "out")["posterior"]["posterior"]
    Path("out/posterior.nc").unlink()
    xr.testing.assert_identical(first, em.run_study(study, "out")["posterior"]["posterior"])


def test_an_interrupted_study_changes_no_result_and_resumes(study):
    computed(study)
    before = contents()
    edit(study, "[sampling]", "[emulator]\nwarp = false\n[sampling]")

    def interrupt(stage, _):
        if stage == "Calibrating":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        em.run_study(study, "out", progress=interrupt)
    assert contents() == before
    assert computed(study) == {"Calibrating", "Writing"}
    assert contents()["emulator.nc"] != before["emulator.nc"]


def test_a_result_never_replaces_an_input(study):
    (study.parent / "ensemble.nc").rename(study.parent / "emulator.nc")
    edit(study, "ensemble.nc", "emulator.nc")
    before = contents(study.parent)
    with pytest.raises(em.InputError, match="would replace an input"):
        em.run_study(study, study.parent)
    assert contents(study.parent) == before


@pytest.mark.parametrize(("old", "new"), [("streams.y", "streams.yy"), ("a = {", "aa = {")])
def test_misspelt_names_are_refused_before_any_step(study, old, new):
    edit(study, old, new)
    with pytest.raises(em.InputError, match="Did you mean"):
        computed(study)
    assert not Path("out").exists()


@pytest.mark.parametrize("separator", [",", ";", " ", "\t"])
def test_a_covariance_is_read_with_any_separator(study, separator):
    matrix = np.eye(10) + 0.5
    np.savetxt(study.parent / "errors.txt", matrix, delimiter=separator)
    edit(study, "[streams.y]", "[streams.y]\ncovariance = 'errors.txt'")
    np.testing.assert_array_equal(streams_of(read_study(study))[0].covariance, matrix)


def test_every_optional_step(study):
    np.savetxt(study.parent / "errors.csv", 0.05**2 * np.eye(10), delimiter=",")
    study.write_text(
        study.read_text().replace("[streams.y]", "[streams.y]\ncovariance = 'errors.csv'")
        + """
        [summaries]
        y = { output = "y" }
        late = { output = "y", operator = { kind = "select", time = [2008.5, 2009.5] } }
        [sensitivity]
        [compare]
        priors.low.a = { kind = "uniform", lower = 0, upper = 1.2 }
        emulators.plain = { warp = false }
        [projections.end]
        output = "late"
        operator = { kind = "select", time = 2009.5 }
        thresholds = [0]
        """
    )
    results = em.run_study(study, "out")
    assert abs(results["projection_end"]["mean"] - (1.2 * 9.5 + np.sin(0.5))) < 0.05
    assert results["comparison_priors"]["upper"].sel(case="low", parameter="a") <= 1.2
    assert results["sensitivity"]["total"].sel(output="y", parameter="a") > 0.9
    assert abs(results["posterior_plain"]["posterior"]["a"].mean() - 1.2) < 0.01
    assert computed(study) == set()


@pytest.mark.parametrize(("name", "sizes"), [("drignei", [20, 1, 224]), ("haran", [3706])])
def test_a_demo_writes_its_observations_and_keeps_a_users_edits(name, sizes, tmp_path):
    path = write_demo(name, tmp_path)
    study = read_study(path)
    made = observations(study, study.truth, np.random.default_rng(1)).values()
    for stream, observed, size in zip(streams_of(study), made, sizes, strict=True):
        assert stream.observed.count() == size
        np.testing.assert_allclose(stream.observed.sum(), observed.sum(), rtol=1e-5)
    assert write_demo(name, tmp_path) == path
    edit(path, "runs = ", "runs = 1")
    with pytest.raises(em.InputError, match="differs from the demonstration"):
        write_demo(name, tmp_path)


@pytest.mark.parametrize(
    ("name", "sizes"), [("real_record", [145 * 8, 14, 67 * 12]), ("real_cfc", [3488])]
)
def test_the_real_studies_read_the_published_files(name, sizes, data):
    study = read_study(Path(__file__).parents[2] / f"examples/{name}.toml", data)
    assert [stream.observed.count() for stream in streams_of(study)] == sizes


def test_scenarios_extend_the_same_runs_to_2100(data, tmp_path):
    path = tmp_path / "study.toml"
    path.write_text(
        """
        [zonal]
        runs = 3
        variability = 0
        outputs = ["global_temperature"]
        forcing = "{data}/climate/ERF_ssp585_1750-2500.csv"
        scenarios.low = "{data}/climate/ERF_ssp126_1750-2500.csv"
        scenarios.high = "{data}/climate/ERF_ssp585_1750-2500.csv"
        """
    )
    runs = ensemble_of(read_study(path, data))
    low, high = runs["scenario_temperature"].transpose("scenario", ...)
    np.testing.assert_allclose(high.sel(year=slice(None, 2025)), runs["global_temperature"])
    assert (high > low).sel(year=2100.5).all()


def test_uvic_against_hadcrut(data, tmp_path):
    """An independent dense computation with an AR(1) residual gave 3.2 K (2.15 to 5.55)."""
    results = em.run_study(Path(__file__).parents[2] / "examples/uvic.toml", tmp_path, data=data)
    found = results["posterior"]["posterior"]["CS"].quantile([0.025, 0.5, 0.975])
    np.testing.assert_allclose(found, [2.15, 3.2, 5.55], rtol=0.15)


def test_a_stream_takes_the_column_of_its_output_in_any_letter_case(study):
    expected = em.run_study(study, "out")["posterior"]["posterior"]
    table = em.read_table(study.parent / "observed.csv")
    table.rename(columns={"y": "Heat"}).assign(salt=1.5).to_csv(study.parent / "observed.csv")
    with xr.load_dataset(study.parent / "ensemble.nc") as runs:
        runs.rename(y="heat").to_netcdf(study.parent / "renamed.nc")
    edit(study, "ensemble.nc", "renamed.nc")
    edit(study, "[streams.y]", "[sensitivity]\n[streams.HEAT]")
    xr.testing.assert_allclose(em.run_study(study, "new")["posterior"]["posterior"], expected)


def test_a_parameter_that_no_posterior_can_hold_is_refused_before_the_fit(study):
    runs = xr.load_dataset(study.parent / "ensemble.nc").rename(b="C/N")
    runs.to_dataframe().to_csv(study.parent / "runs.csv")
    edit(study, '"ensemble.nc"', '"runs.csv"\nparameters = ["a", "C/N"]')
    with pytest.raises(em.errors.InputError, match="'C/N' cannot be calibrated"):
        computed(study)
    assert not Path("out").exists()
    with pytest.warns(em.errors.EmulantWarning, match="'C/N' cannot be calibrated"):
        em.fit(runs)


@pytest.mark.parametrize("text", ["1,5;0,25\n0,25;2\n", '"1.5","0.25"\n"0.25","2"\n'])
def test_a_covariance_is_read_as_a_spreadsheet_saves_it(study, text):
    edit(study, "discrepancy = false", 'covariance = "errors.csv"')
    (study.parent / "errors.csv").write_text(text)
    assert streams_of(read_study(study))[0].covariance.tolist() == [[1.5, 0.25], [0.25, 2]]
    (study.parent / "errors.csv").write_text("1," * 10_001)
    with pytest.raises(em.errors.LimitError, match="10,001 rows"):
        streams_of(read_study(study))
