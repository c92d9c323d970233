import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest, norm, qmc

import emulant as em
from emulant.experiments import design

BOX = {"a": (0, 1), "b": (0, 1), "c": (0, 1)}


def points(table):
    return table.to_dataframe().to_numpy()


@given(runs=st.integers(1, 12), p=st.integers(1, 4))
def test_a_latin_hypercube_has_one_run_in_each_stratum(runs, p):
    table = design({f"x{i}": (-1, 3) for i in range(p)}, runs, rng=0)
    strata = np.sort(np.floor((points(table) + 1) / 4 * runs), axis=0)
    assert (strata == np.arange(runs)[:, None]).all()
    assert table["run"].values.tolist() == list(range(runs))


def test_the_hypercube_is_optimised_and_sobol_points_are_scipys():
    plain = [qmc.discrepancy(qmc.LatinHypercube(3, rng=seed).random(40)) for seed in range(20)]
    assert qmc.discrepancy(points(design(BOX, 40, rng=0))) < min(plain)
    expected = qmc.Sobol(3, rng=np.random.default_rng(1)).random(32)[:20]
    assert np.allclose(points(design(BOX, 20, method="sobol", rng=1)), expected)


def test_every_kind_of_parameter(tmp_path):
    parameters = {
        "rate": {"lower": 1e-3, "upper": 10, "log": True, "units": "s-1"},
        "mass": norm(5, 2),
        "share": {"kind": "beta", "a": 2, "b": 5},
        "scheme": ["upwind", "centred"],
        "layers": {"levels": [10, 20, 40, 80]},
        "g": 9.81,
    }
    table = design(parameters, 40, rng=0)
    assert np.histogram(np.log10(table["rate"]), range(-3, 2))[0].tolist() == [10] * 4
    assert table["rate"].attrs == {"units": "s-1", "lower": 1e-3, "upper": 10, "scale": "log"}
    assert kstest(table["mass"], norm(5, 2).cdf).statistic <= 1 / 40
    assert (table["scheme"] == "upwind").sum() == 20 and (table["layers"] == 80).sum() == 10
    assert (table["g"] == 9.81).all() and table["layers"].dtype.kind == "i"
    em.write_table(table.to_dataframe(), tmp_path / "design.csv")
    table.to_netcdf(tmp_path / "design.nc")
    for file in ("design.csv", "design.nc"):
        longer = design(parameters, 8, extend=tmp_path / file, rng=1)
        xr.testing.assert_equal(longer.isel(run=slice(40)), table)
        assert (longer["scheme"] == "upwind").sum() == 24


@pytest.mark.parametrize("constraint", ["a + b < 1", ["a < 1 - b"], lambda t: t.a + t.b < 1])
def test_a_constrained_design_is_uniform_on_what_is_allowed(constraint, seed):
    table = design(BOX, 60, constraint=constraint, rng=seed)
    assert table.sizes["run"] == 60 and (table["a"] + table["b"] < 1).all()
    assert kstest(table["a"], lambda a: 1 - (1 - a) ** 2).statistic < 0.05


def test_an_extension_fills_the_gaps():
    first = design(BOX, 20, rng=0)
    both = design(BOX, 20, extend=first.assign(y=("run", np.ones(20))), rng=1)
    unaware = [np.vstack([points(first), points(design(BOX, 20, rng=s))]) for s in range(1, 4)]
    assert both["run"].values.tolist() == list(range(40)) and not both.data_vars
    assert qmc.discrepancy(points(both), method="WD") < min(
        qmc.discrepancy(u, method="WD") for u in unaware
    )
    wider = design(BOX | {"a": (0, 2)}, 20, extend=first, rng=1)
    assert (wider["a"][20:] > 1).sum() >= 18 and wider["a"].attrs["upper"] == 2
    named = pd.DataFrame({"run": ["run2", "control"], "a": [0.1, 0.2]})
    ids = design({"a": (0, 1)}, 2, extend=named)["run"].values.tolist()
    assert ids == ["run2", "control", "run3", "run4"]


@pytest.mark.parametrize(
    ("parameters", "runs", "options", "message"),
    [
        ({"a": (1, 0)}, 5, {}, "lower bound below"),
        ({"a": (0, 1, 2)}, 5, {}, "with levels"),
        ({"a": {"lower": 0, "upper": 1, "log": True}}, 5, {}, "positive"),
        ({"a": {"lower": 1, "upper": 2, "logs": True}}, 5, {}, "lower, upper and log"),
        ({}, 5, {}, "by name"),
        (BOX, 2.5, {}, "whole number"),
        (BOX, 10**9, {}, "limit"),
        (BOX, 5, {"method": "sobel"}, "'sobol'"),
        (BOX, 5, {"constraint": "a < d"}, "no parameter 'd'"),
        (BOX, 5, {"constraint": "a + b"}, "true or false"),
        (BOX, 5, {"constraint": "a.to_csv('x')"}, "cannot be evaluated"),
        (BOX, 5, {"constraint": "a == b"}, "Only 0 of"),
        (BOX, 5, {"extend": {"a": [0.5]}}, "same names"),
        (BOX, 5, {"extend": {"a": [0, 1], "b": [np.nan, 1]}}, "no finite value of b"),
    ],
)
def test_refusals(parameters, runs, options, message):
    with pytest.raises(em.InputError, match=message):
        design(parameters, runs, **options)
