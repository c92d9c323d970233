"""What Python offers, the study file and the commands offer too, with the same numbers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import emulant as em
from emulant.study.file import read_study
from emulant.study.inputs import grouped, streams_of

pytestmark = [
    pytest.mark.usefixtures("quick_report"),
    pytest.mark.filterwarnings("ignore::emulant.errors.EmulantWarning"),
]
SIMULATOR = """
[simulator]
function = "model.py:run"
parameters = { a = [0, 2] }
"""
TYPED = "[streams.y]\nvalue = 2.4\nsd = 0.05\ndiscrepancy = false\n[sampling]\nprecision = 0.3\n"


def read(study, text):
    study.write_text(text)
    return read_study(study)


def test_a_study_runs_its_simulator_only_if_it_is_allowed_and_notices_changes(study, command):
    (study.parent / "model.py").write_text("from gain import K\ndef run(a): return {'y': K * a}")
    (study.parent / "gain.py").write_text("K = 2")
    study.write_text(f"{SIMULATOR}runs = 6\nworkers = 2\n{TYPED}")
    assert "--allow-code" in command("run", study, fails=True)
    assert not Path("results").exists()
    command("run", study, "--allow-code")
    draws = xr.load_dataset("results/posterior.nc", group="posterior")
    assert draws["a"].mean() == pytest.approx(1.2, abs=0.02)
    assert "Calibrating (reused)" in command("run", study, "--allow-code")
    (study.parent / "gain.py").write_text("K = 30")
    assert "has changed (gain.py)" in command("run", study, "--allow-code", fails=True)


def test_joint_priors_constraints_and_earlier_posteriors(study):
    earlier = em.run_study(study, study.parent / "old")["posterior"]
    priors = read(
        study,
        """[priors]
        "a, b" = { kind = "multivariate_normal", mean = [1, 2], sd = [3, 4], correlation = 0.5 }
        "c, d" = { file = "old/posterior.nc" }
        e = { file = "old/posterior.nc" }
        f = { kind = "per_experiment", prior = { kind = "uniform", lower = 0, upper = 1 } }
        "C, N" = { kind = "normal", mean = 0, sd = 1 }
        soil = { clay = 0.2, sand = 0.8 }
        constraint = "a < b"
        """,
    ).assumptions["priors"]
    assert priors.pop(("a", "b")).covariance.tolist() == [[9, 6], [6, 16]]
    for key in (("c", "d"), ("e",)):
        xr.testing.assert_equal(priors.pop(key)["posterior"], earlier["posterior"])
    assert priors == {
        "f": em.PerExperiment(em.Uniform(0, 1)),
        "C, N": em.Normal(0, 1),
        "soil": {"clay": 0.2, "sand": 0.8},
        "constraint": "a < b",
    }


def test_streams_may_share_a_covariance(study):
    (study.parent / "both.txt").write_text("1 0.5\n0.5 2\n")
    plan = read(
        study,
        """streams = { u = { value = 1 }, v = { value = 2 }, w = { value = 3, sd = 1 } }
        joint = [{ streams = ["v", "u"], covariance = "both.txt" }]""",
    )
    alone, joint = grouped(plan, streams_of(plan))
    assert (alone.name, alone.sd, joint.name) == ("w", 1, "v+u")
    assert joint.covariance.tolist() == [[1, 0.5], [0.5, 2]]


def test_each_file_has_its_own_options_and_its_line(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    a = np.linspace(0, 1, 8)
    np.savetxt("inputs.txt", a)
    pd.DataFrame({"y": 2 * a}).to_csv("outputs.csv", index=False)
    reading = ["--parameters", "inputs.txt", "--read-parameters", 'names=["a"]']
    printed = command("fit", "outputs.csv", *reading, "-o", "emulator.nc")
    assert "Read outputs.csv: 8 runs" in printed and "Read inputs.txt" in printed
    command("predict", "emulator.nc", "inputs.txt", "--read", 'names=["a"]', "-o", "y.csv")
    np.testing.assert_allclose(em.read_table("y.csv")["y"], 2 * a, atol=1e-3)


def test_a_study_prints_what_it_read(study, command):
    printed = command("run", study)
    assert "Read ensemble.nc: 25 runs" in printed and "Read observed.csv: 10 values" in printed


def test_a_table_of_predictions_has_a_column_for_each_regime(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs, time = em.design({"a": (0, 1), "b": (0, 1)}, 60, rng=0), xr.DataArray(range(5), dims="t")
    runs.assign(y=xr.where(runs["a"] > 0.6, 0.1, 10 + runs["b"]) * (1 + time)).to_netcdf("runs.nc")
    command("fit", "runs.nc", "-o", "emulator.nc", "--set", "bounds=false")
    command("predict", "emulator.nc", "a=[0.1, 0.9]", "b=0.5", "-o", "y.csv")
    chances = em.read_table("y.csv").filter(like="regime_probability")
    assert chances.shape == (10, 2)
    np.testing.assert_allclose(abs(chances.iloc[0] - chances.iloc[-1]), 1, atol=0.1)


def test_a_function_is_called_directly_and_as_it_is_now(study, command):
    (study.parent / "model.py").write_text("from gain import K\ndef run(a): return {'y': K * a}")
    extra = "vectorised = true\n[sensitivity]\n[projections.y]\n"
    study.write_text(SIMULATOR + extra + TYPED)
    for gain in (2, 24):
        (study.parent / "gain.py").write_text(f"K = {gain}")
        results = em.run_study(study, "out", allow_code=True)
        draws = results["posterior"]["posterior"]["a"]
        assert draws.mean() == pytest.approx(2.4 / gain, rel=0.01)
        assert draws.std() == pytest.approx(0.05 / gain, rel=0.2)
    assert "--allow-code" in command("calibrate", study, "-o", "posterior.nc", fails=True)
    command("calibrate", study, "-o", "posterior.nc", "--allow-code")
    assert xr.load_dataset("posterior.nc", group="posterior")["a"].equals(draws)
    command("project", study, "posterior.nc", "-o", "y.nc", "--allow-code")
    assert xr.load_dataset("y.nc")["mean"] == pytest.approx(2.4, abs=0.01)


def stream(study, table, keys):
    (study.parent / "y.csv").write_text(table)
    return streams_of(read(study, f"[streams.y]\nfile = 'y.csv'\n{keys}"))[0]


def test_families_and_errors_take_their_values_from_columns(study):
    table = "year,n,y,sys,below,above\n2001,20,5,0.1,1,2\n2002,30,9,-0.2,3,4\n"
    others = "ignore = ['n', 'sys', 'below', 'above']\n"
    found = stream(study, table, others + "family = {kind='binomial', trials={column='n'}}")
    assert found.family.trials.to_series().to_dict() == {2001: 20, 2002: 30}
    assert found.observed.attrs["read"].endswith("family: n; left out: sys, below, above")
    assert found.observed.values.tolist() == [5, 9] and found.sd is None
    assert stream(study, table, others + "family = 'poisson'").family == em.Poisson()
    keys = """sd = { kind = "log_uniform", lower = 0.1, upper = 1 }
    family = { kind = "student_t", df = 3 }
    errors = [{ kind = "systematic", shift = { column = "sys" }, name = "beam" }]"""
    found = stream(study, table, others + keys)
    assert (found.sd, found.family) == (em.LogUniform(0.1, 1), em.StudentT(3))
    assert found.errors[0].shift.values.tolist() == [0.1, -0.2]
    found = stream(study, table, others + "sd = [{column='below'}, {column='above'}]")
    assert found.sd.values.tolist() == [1.5, 3.5]
    np.testing.assert_allclose(found.family.asymmetry, [1 / 3, 1 / 7])


def test_a_family_of_the_users_own_needs_no_more_than_its_class(study):
    class DoubleExponential(em.Family):
        def logpdf(self, observed, latent, scale):
            return -abs(observed - latent) / scale - np.log(2 * scale)

    found = stream(study, "year,y\n2001,5\n2002,9\n", "sd = 1\nfamily = 'double_exponential'")
    assert isinstance(found.family, DoubleExponential)


def test_bounds_are_typed_in_or_read(study):
    [typed] = streams_of(read(study, "[streams.y]\nwithin = [0, inf]"))
    assert [float(bound) for bound in typed.bounds] == [0, np.inf]
    columns = "within = [{column='least'}, {column='most'}]"
    found = stream(study, "year,least,most\n2001,1,2\n2002,3,\n2003,,6\n", columns)
    assert [b.values.tolist() for b in found.bounds] == [[1, 3, -np.inf], [2, np.inf, 6]]
    with pytest.raises(em.InputError, match=r"has \['level'\]"):
        stream(study, "year,level,least,most\n2001,,1,2\n2002,3.3,,\n", columns)
    table = "year,y,sd,limit\n2001,5,1,\n2002,,1,0.5\n2003,7,1,\n"
    found = stream(study, table, "within = [-inf, {column='limit'}]")
    assert found.filled.values.tolist() == [5, 0.5, 7] and found.sd.values.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("family = 'poison'", "Did you mean 'poisson'"),
        ("family = {kind='student_t', dof=3}", "Did you mean 'df'"),
        ("family = {kind='binomial'}", "trials"),
        ("family = {kind='binomial', trials={column='m'}}", "no column 'm'"),
        ("family = {kind='normal', mean=0, sd=1}", "such as StudentT"),
        ("errors = [{kind='stream'}]", "no kind 'stream'"),
        ("within = 3", "within is 3"),
        ("value = 3", "names its column"),
    ],
)
def test_a_streams_mistakes_are_named(study, keys, message):
    with pytest.raises(em.InputError, match=rf"streams\.y.*{message}"):
        stream(study, "year,y\n2001,5\n2002,9\n", keys)


@pytest.mark.parametrize("stated", ["", "units = 'nb'\n"])
def test_columns_of_errors_keep_their_percent_signs(study, stated):
    table = "year,y [nb],down (%),up (%)\n2001,50,2,4\n2002,200,1,3\n"
    found = stream(study, table, stated + "sd = [{column='down (%)'}, {column='up (%)'}]")
    np.testing.assert_allclose(found.sd, [1.5, 4])
    found = stream(study, table, stated + "sd = {column='up (%)'}\nignore = ['down (%)']")
    np.testing.assert_allclose(found.sd, [2, 6])
