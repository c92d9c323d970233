"""Interpolating the model to observations between its cells, and the error of doing so."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.interpolate import BarycentricInterpolator

import emulant as em
from emulant.data.operators import match
from emulant.data.operators.base import layout_of


def axis(name, values):
    return xr.DataArray(values, coords={name: values}, dims=name)


def paired(model, observed, operator=None):
    return match(layout_of(model, model.notnull().to_numpy()), observed, operator)


def by_cubics(model, observed, operator=None):
    return paired(model, observed, operator).of_degree(3) @ model.to_numpy().ravel()


@pytest.mark.parametrize("order", [1, -1])
def test_a_cubic_in_each_axis_is_exact_on_an_uneven_grid(order, seed):
    def surface(time, x):
        return 1 + 2 * time - 0.7 * time**3 + 0.4 * x**3 - x**2 + time * x

    rng = np.random.default_rng(seed)
    nodes = np.arange(0.0, 12, 2) + rng.uniform(-0.2, 0.2, 6)
    model = surface(axis("time", np.arange(8.0)), axis("x", nodes[::order]))
    truth = surface(axis("time", np.sort(rng.uniform(0, 7, 5))), axis("x", rng.uniform(1, 9, 6)))
    assert_allclose(by_cubics(model, truth), truth.to_numpy().ravel(), atol=1e-9)


def test_each_degree_is_the_polynomial_through_the_nearest_nodes(seed):
    model = axis("x", np.arange(9.0)).copy(data=np.random.default_rng(seed).normal(size=9))
    found = paired(model, axis("x", np.array([4.3])))
    nearest = [[4, 5], [3, 4, 5], [3, 4, 5, 6], [2, 3, 4, 5, 6]]
    for linear, nodes in zip((found.map, *found.curves.values()), nearest, strict=True):
        expected = BarycentricInterpolator(nodes, model[nodes])(4.3)
        assert_allclose(linear @ model.to_numpy(), expected)


def test_longitudes_have_no_end(seed):
    values = np.random.default_rng(seed).normal(size=12)
    model = axis("lon", np.arange(0.0, 360, 30)).copy(data=values)
    halfway = np.array([-1, 9, 9, -1]) / 16
    found = by_cubics(model, axis("lon", np.array([15.0, 345.0])))
    assert_allclose(found, [halfway @ values[[-1, 0, 1, 2]], halfway @ values[[-2, -1, 0, 1]]])


def test_a_wide_gap_between_nodes_is_crossed_by_a_line():
    model = axis("x", np.array([0, 0.1, 0.2, 10, 10.1, 10.2])) ** 2
    assert_allclose(by_cubics(model, axis("x", np.array([5.1]))), (0.04 + 100) / 2)


def test_a_cell_with_no_value_is_never_read():
    model = (axis("x", np.arange(10.0)) ** 2).where(lambda each: each["x"] != 4)
    found = by_cubics(model, axis("x", np.array([0.5, 2.5, 3.5, 7.5])))
    assert_allclose(found, [0.5**2, (4 + 9) / 2, 7.5**2])


def test_an_operator_that_interpolates_has_curves_too():
    model, operator = axis("x", np.arange(6.0)) ** 2, em.Select(x=2.5)
    assert_allclose(by_cubics(model, xr.DataArray(0.0), operator), 2.5**2)
    assert_allclose(operator(model), (4 + 9) / 2)


@pytest.mark.parametrize("operator", [None, em.Anomaly(time=(0, 2))])
def test_the_models_own_cells_need_no_curves(operator):
    model = axis("time", np.arange(6.0)) ** 2
    assert not paired(model, model[::2], operator).curves


@pytest.mark.parametrize("west", [0.0, -180.0])
def test_a_meridian_at_both_ends_counts_once(west):
    def wave(lon):
        return np.cos(np.radians(axis("lon", lon)))

    model, truth = wave(west + np.arange(0, 361, 15)), wave(west + np.array([0, 5, 100, 355]))
    assert_allclose(paired(model, truth).map @ model.to_numpy(), truth, atol=0.01)
    assert_allclose(by_cubics(model, truth), truth, atol=2e-4)


def profile(lat, level, contrast):
    return (level + contrast * np.cos(np.radians(axis("lat", lat))) ** 2).transpose(..., "lat")


@pytest.mark.parametrize("spacing", [10, 34])
def test_a_perfect_model_on_another_grid_is_not_biased(spacing, seed):
    runs = em.design({"level": (-3, 3), "contrast": (20, 34)}, 20, rng=seed)
    runs["T"] = profile(np.arange(-85.0, 86, spacing), runs["level"], runs["contrast"])
    observed = profile(np.arange(-81.25, 82, 12.5), 1.0, 27.0)  # With no noise, so no miss is luck.
    stream = em.Stream("T", observed, sd=0.02, discrepancy=None)
    result = em.calibrate(em.fit(runs), stream, rng=seed)
    contrast = result["posterior"]["contrast"]
    assert abs(contrast.mean() - 27) < 2 * contrast.std() < 2
    assert "the error of interpolation" in result["streams/T"].attrs["likelihood"]
    if spacing > 30:
        assert em.budget(result)["share"].idxmax() == ("T", "interpolation")


def test_observations_that_are_linear_between_the_cells_are_allowed_for(seed):
    nodes = np.arange(-85.0, 86, 10)
    runs = em.design({"level": (-3, 3), "contrast": (20, 34)}, 20, rng=seed)
    runs["T"] = profile(nodes, runs["level"], runs["contrast"])
    observed = profile(nodes, 1.0, 27.0).interp(lat=np.arange(-81.25, 82, 2.5))
    result = em.calibrate(
        em.fit(runs), em.Stream("T", observed, sd=0.02, discrepancy=None), rng=seed
    )
    contrast = result["posterior"]["contrast"]
    assert abs(contrast.mean() - 27) < 2 * contrast.std() < 0.5
    assert result["streams/T"].attrs["matches"]


def test_a_separable_emulator_has_the_same_error_of_interpolation(seed):
    runs = em.design({"contrast": (20, 34)}, 10, rng=seed)
    runs["T"] = profile(np.arange(-85.0, 86, 10), 1.0, runs["contrast"])
    stream = em.Stream(
        "T", profile(np.arange(-81.25, 82, 12.5), 1.0, 27.0), sd=0.02, discrepancy=None
    )
    results = [em.calibrate(em.fit(runs, method=m), stream, rng=0) for m in ("basis", "separable")]
    sizes = [each["streams/T"]["budget"].sel(term="interpolation") for each in results]
    assert_allclose(*sizes, rtol=0.05)


def test_far_larger_runs_do_not_set_the_error(seed):
    def growth(day, rate):
        return np.exp(rate * axis("day", day)).transpose(..., "day")

    runs = em.design({"rate": (0.05, 0.6)}, 20, rng=seed)
    runs["size"] = growth(np.arange(0, 29.0, 2), runs["rate"])
    observed = growth(np.arange(15.0, 28, 2), 0.1)
    stream = em.Stream("size", observed, sd=0.05 * observed, discrepancy=None)
    rate = em.calibrate(em.fit(runs), stream, rng=seed)["posterior"]["rate"]
    assert abs(rate.mean() - 0.1) < 2 * rate.std() < 0.01


def test_counts_between_the_cells_of_a_steep_rise_find_its_onset(seed):
    def cases(day, onset):
        return (400 / (1 + np.exp(3 * (onset - axis("day", day))))).transpose(..., "day")

    runs = em.design({"onset": (5.5, 6.5)}, 20, rng=seed)
    runs["cases"] = cases(np.arange(12.0), runs["onset"])
    observed = np.round(cases(np.arange(0.5, 11), 6.0))
    result = em.calibrate(em.fit(runs), em.Stream("cases", observed, family=em.Poisson()), rng=seed)
    onset = result["posterior"]["onset"]
    assert abs(onset.mean() - 6) < 2 * onset.std() < float(runs["onset"].std())
