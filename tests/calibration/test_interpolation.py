"""The error of interpolating the model to observations between its cells."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import emulant as em
from emulant.data.operators import match
from emulant.data.operators.base import layout_of


def axis(name, values):
    return xr.DataArray(values, coords={name: values}, dims=name)


def paired(model, observed, operator=None):
    return match(layout_of(model, model.notnull().to_numpy()), observed, operator)


@pytest.mark.parametrize("operator", [None, em.Anomaly(time=(1, 5))])
@pytest.mark.parametrize("order", [1, -1])
def test_the_estimate_is_exact_for_a_quadratic(order, operator, seed):
    def quadratic(time, x):
        return 1 + 2 * time - 0.7 * time**2 + 0.4 * x**2 + time * x

    rng = np.random.default_rng(seed)
    model = quadratic(axis("time", np.arange(8.0)), axis("x", np.arange(0.0, 10, 2)[::order]))
    truth = quadratic(axis("time", np.arange(8.0)), axis("x", np.sort(rng.uniform(0, 8, 6))))
    cases = [(truth, operator)]
    cases += [(quadratic(axis("time", rng.uniform(0, 7, 5)), truth["x"]), None)]
    for observed, applied in cases:
        found, cells = paired(model, observed, applied), model.to_numpy().ravel()
        missed = found.map @ cells - found.values
        assert_allclose(found.interpolation_error @ cells, missed, atol=1e-10)


def test_the_models_own_cells_have_no_such_error():
    model = axis("x", np.arange(6.0)) ** 2
    assert paired(model, model[::2]).interpolation_error is None


def test_a_gap_in_the_model_is_never_read():
    model = (axis("x", np.arange(8.0)) ** 2).where(lambda each: each["x"] != 4)
    found = paired(model, axis("x", np.array([0.5, 2.5, 6.5])))
    assert_allclose(found.interpolation_error @ model.to_numpy(), [0.25, 0.125, 0.25])


def test_a_perfect_model_on_another_grid_is_not_biased(seed):
    def profile(lat, level, contrast):
        return (level + contrast * np.cos(np.radians(axis("lat", lat))) ** 2).transpose(..., "lat")

    runs = em.design({"level": (-3, 3), "contrast": (20, 34)}, 20, rng=seed)
    runs["T"] = profile(np.arange(-85.0, 86, 10), runs["level"], runs["contrast"])
    observed = profile(np.arange(-81.25, 82, 12.5), 1.0, 27.0)  # With no noise, so no miss is luck.
    stream = em.Stream("T", observed, sd=0.02, discrepancy=None)
    result = em.calibrate(em.fit(runs), stream, rng=seed)
    contrast = result["posterior"]["contrast"]
    assert abs(contrast.mean() - 27) < contrast.std() < 0.1
    assert em.budget(result)["share"].idxmax() == ("T", "interpolation")
    assert "the error of interpolation" in result["streams/T"].attrs["likelihood"]
