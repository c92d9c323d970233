"""Outputs and parameters are found by name in any letter case, and in any units."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import emulant as em
from emulant.calibration.comparison import Comparison
from emulant.errors import InputError

K, LOAD = (axis.ravel() for axis in np.meshgrid(np.linspace(1, 2, 5), np.linspace(0, 4000, 5)))


@pytest.fixture(scope="module")
def emulator():
    coords = {"k": ("run", K, {"units": "degC"}), "load": ("run", LOAD, {"units": "N"})}
    return em.fit(xr.Dataset({"Sag": ("run", K * LOAD)}, coords), outputs="SAG")


@pytest.mark.parametrize(("name", "scale"), [("load", 1), ("Load", 1), ("LOAD (kN)", 1e-3)])
def test_a_control_input_and_a_prediction(emulator, name, scale):
    table = pd.DataFrame({name: np.array([1000, 3000]) * scale, "sag": [1500.0, 4500.0]})
    stream = em.Stream("sag", em.read_observations(table)[0], sd=1)
    paired = Comparison.of(stream, [emulator], None, False)
    assert paired.stream.output == "Sag"
    assert_allclose(paired.controls["load"], [1000, 3000])
    assert_allclose(emulator.predict(table.assign(K=1.5))["Sag"], table["sag"], rtol=0.01)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"k": 1, "load (m)": 1}, "load is given in 'm', but the runs have it in 'N'"),
        ({"k (K)": 274, "load": 1}, "k is given in 'K'"),
        ({"k": 1, "K": 2, "load": 1}, "no parameter 'K'"),
        (np.ones((1, 2)), "no names"),
    ],
)
def test_unclear_inputs_are_refused(emulator, inputs, message):
    with pytest.raises(InputError, match=message):
        emulator.predict(inputs)


def test_names_that_differ_only_in_case_stay_apart():
    space = em.fit(
        xr.Dataset({"y": ("run", K + LOAD)}, {"k": ("run", K), "K": ("run", LOAD)})
    ).space
    assert space.encode({"K": 2, "k": 1}).tolist() == [[1, 2]]
    with pytest.raises(InputError, match="No value for K"):
        space.encode({"k": 1})


def test_an_output_that_was_read_as_a_coordinate_is_refused():
    observed, _ = em.read_observations(pd.DataFrame({"load": [1, 2], "depth": [3.5, 4.5]}))
    with pytest.raises(InputError, match="value='depth'"):
        em.Stream("depth", observed)


def test_an_array_observes_an_ensemble_of_arrays():
    emulator = em.fit(em.open_ensemble(np.outer(K + LOAD, [1, 2, 3]), np.c_[K, LOAD]))
    paired = Comparison.of(em.Stream("output", np.array([5, 10, 15]), sd=1), [emulator], None, True)
    assert_allclose(paired.match.map @ np.arange(3.0), [0, 1, 2])
    assert_allclose(paired.values, [5, 10, 15])
