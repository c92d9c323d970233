import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import qmc
from threadpoolctl import threadpool_limits

import emulant as em
from emulant import parallel
from emulant.emulation.decomposition import runs
from emulant.emulation.decomposition.principal import decompose
from emulant.emulation.decomposition.runs import Runs
from tests.emulation.toys import TIME, coverage, response, rmse, toy

ENSEMBLE, TRUTH = toy(), toy(300, seed=1)
EXPECTED = em.fit(ENSEMBLE).predict(TRUTH)


def assert_same(prediction, expected=EXPECTED):
    xr.testing.assert_allclose(
        prediction.drop_vars(["a", "b"]), expected.drop_vars(["a", "b"]), atol=1e-6
    )


def test_held_out_runs_are_predicted_to_their_noise_and_covered():
    emulator = em.fit(ENSEMBLE)
    assert rmse(emulator, TRUTH) < 0.016
    assert 0.92 < coverage(emulator, TRUTH).mean() < 0.98


@settings(max_examples=5)
@given(order=st.permutations(range(50)))
def test_the_order_of_runs_is_irrelevant(order):
    assert_same(em.fit(ENSEMBLE.isel(run=order)).predict(TRUTH))


@settings(max_examples=8)
@given(power=st.integers(-12, 12), offset=st.floats(-1e4, 1e4), sign=st.sampled_from([-1, 1]))
def test_units_and_offsets_are_irrelevant(power, offset, sign):
    def convert(runs):
        return runs.assign(y=(runs.y + offset) * scale).assign_coords(
            a=((runs.a - offset) * scale).drop_attrs()
        )

    scale = sign * 10.0**power
    prediction = em.fit(convert(ENSEMBLE)).predict(convert(TRUTH).isel(run=slice(5)))
    assert_allclose(prediction.y / scale - offset, EXPECTED.y[:5], atol=1e-6)
    assert_allclose(prediction.y_sd / abs(scale), EXPECTED.y_sd[:5], rtol=1e-4)


def test_the_order_of_dimensions_cells_and_parameters_is_irrelevant():
    turned = ENSEMBLE.drop_vars("a").assign_coords(a=ENSEMBLE.a).transpose().sortby("time", False)
    assert_same(em.fit(turned).predict(TRUTH).sortby("time"))


def test_slabs_and_pieces_are_irrelevant(monkeypatch, tmp_path):
    wide = toy(12).y * xr.DataArray(np.linspace(1, 2, 15).reshape(3, 5), dims=["u", "v"])
    wide = wide.rename("y")
    wide.to_netcdf(tmp_path / "runs.nc")
    expected = em.fit(wide)
    scores = em.validate(expected)
    monkeypatch.setattr(runs, "SLAB", 12 * 13)
    monkeypatch.setattr(runs, "PIECE", 1)
    emulator = em.fit(tmp_path / "runs.nc")
    assert_same(emulator.predict(TRUTH), expected.predict(TRUTH))
    xr.testing.assert_allclose(em.validate(emulator), scores, atol=1e-6)


def test_threads_are_irrelevant(monkeypatch):
    monkeypatch.setattr(runs, "PIECE", 1)
    monkeypatch.setattr(parallel, "THREADED_VALUES", 0)
    wide, predictions = toy(12).interp(time=np.linspace(0, 1, 100)), []
    for threads in (1, 2):
        with threadpool_limits(threads):
            predictions.append(em.fit(wide).predict(TRUTH))
    assert_same(*predictions)


def test_a_cluster_gives_the_same_answers(monkeypatch):
    from distributed import Client

    local = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    ensemble = toy(15)
    emulator = em.fit(ensemble)
    monkeypatch.setattr(runs, "SLAB", 15 * 8)
    with Client(n_workers=2, threads_per_worker=1, **local) as client:
        spread = em.fit(ensemble.chunk(run=4), client=client)
        assert_same(spread.predict(TRUTH, chunks=128).compute(), emulator.predict(TRUTH))
        scores = em.validate(emulator, 3, client=client)
    xr.testing.assert_allclose(scores, em.validate(emulator, 3), atol=1e-6)


def test_discarded_components_stay_in_the_intervals():
    assert coverage(em.fit(ENSEMBLE, components=1), TRUTH).mean() > 0.9


def test_coverage_holds_early_and_late_when_the_spread_grows():
    def noisy(runs, seed):
        noise = np.random.default_rng(seed).standard_normal((runs, 20)) * (0.002 + 0.2 * TIME**2)
        return toy(runs, 0, seed).pipe(lambda d: d.assign(y=d.y + noise))

    covered = coverage(em.fit(noisy(120, 2)), noisy(400, 3)).mean("run")
    assert covered.min() > 0.88


def test_the_forced_mean_leaves_out_the_noise_of_a_new_run():
    emulator, inputs = em.fit(toy(150, noise=0.2)), {"a": [0.4], "b": [0.6]}
    assert_allclose(emulator.predict(inputs).y_sd, 0.2, rtol=0.25)
    forced = emulator.predict(inputs, forced_mean=True)
    assert forced.y_sd.max() < 0.07
    assert_allclose(forced.y, response(**inputs), atol=0.1)


def test_outputs_may_be_scalars_or_have_other_axes():
    def widen(runs):
        return runs.assign(
            last=runs.y[:, -1].drop_vars("time"), other=runs.y[:, :3].rename(time="z")
        )

    emulator = em.fit(widen(ENSEMBLE))
    assert emulator.predict(TRUTH).other.dims == ("run", "z")
    assert rmse(emulator, widen(TRUTH), "last") < 0.03


def test_duplicates_constants_categories_and_a_factorial_design_all_work():
    a, b, kind = (v.ravel() for v in np.meshgrid([0, 0.25, 0.5, 0.75, 1], [0, 0.5, 1], range(3)))
    values = response(a, b) + np.array([0.0, 5.0, 1.0])[kind, None]
    coords = {"a": a, "b": b, "scheme": np.array(["x", "y", "z"])[kind], "g": np.full(45, 9.8)}
    grid = xr.Dataset({"y": (("run", "time"), values)}, {k: ("run", v) for k, v in coords.items()})
    emulator = em.fit(grid.isel(run=[*range(45), 3, 3, 7]))
    prediction = emulator.predict({"a": 0.6, "b": 0.5, "scheme": ["y", " Z"]})
    assert_allclose(prediction.y, response([0.6], [0.5]) + np.array([[5], [1]]), atol=0.03)
    with pytest.raises(em.InputError, match="no level of scheme called 'w'"):
        emulator.predict({"a": 0.6, "b": 0.5, "scheme": "w"})


def test_an_output_that_never_varies_is_predicted_exactly():
    emulator = em.fit(ENSEMBLE.assign(y=ENSEMBLE.y * 0 + 0.1))
    assert_allclose(emulator.predict(TRUTH).y, 0.1)
    assert (emulator.predict(TRUTH).y_sd == 0).all()


def test_components_are_weighted_by_area():
    rng = np.random.default_rng(0)
    a, b = rng.random((2, 40))
    lat = np.array([0.0, 20, 40, 60, 80, 86, 88, 89])
    field = np.where(lat > 70, 2 * a[:, None], b[:, None])
    coords = {"a": ("run", a), "b": ("run", b), "lat": lat}
    emulator = em.fit(xr.Dataset({"y": (("run", "lat"), field)}, coords), components=1)
    sd = emulator.predict({"a": 0.5, "b": 0.5}).y_sd[0]
    assert sd[0] < 0.1 * sd[-1]


def test_wavelets_remove_noise_from_the_patterns(seed):
    def fine(runs):
        noise = np.random.default_rng(seed + 1).standard_normal((runs.sizes["run"], 256))
        return runs.interp(time=np.linspace(0, 1, 256)) + 0.2 * noise

    truth = toy(100, 0, 1).interp(time=np.linspace(0, 1, 256))
    plain, wavelets = (em.fit(fine(toy(40, 0)), basis=basis) for basis in ("pca", "wavelets"))
    assert rmse(wavelets, truth) < 0.8 * rmse(plain, truth)
    assert 0.92 < coverage(wavelets, fine(toy(100, 0, 1))).mean() < 0.98


def test_choices_can_be_fixed_and_are_reported():
    emulator = em.fit(
        ENSEMBLE, kernel="matern72", warp=False, tilt=False, trend="constant", components=3
    )
    for block in emulator["y"].model.blocks:
        hyper = block.process.hyper
        assert (hyper.kernel, hyper.warp.any(), hyper.tilt.any(), hyper.trend[1]) == (
            "matern72",
            0,
            0,
            0,
        )
    assert "kernel: matern72" in repr(emulator)
    assert "components: 3" in repr(emulator)


def test_a_search_on_some_of_the_runs_still_predicts_with_all(monkeypatch):
    monkeypatch.setattr("emulant.gp.fitting.SEARCH_SITES", 40)
    emulator = em.fit(toy(200))
    assert rmse(emulator, TRUTH) < 0.012
    assert 0.92 < coverage(emulator, TRUTH).mean() < 0.98


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "seperable"}, "Did you mean 'separable'"),
        ({"outputs": "yy"}, "Did you mean 'y'"),
        ({"kernal": "gaussian"}, "Did you mean 'kernel'"),
        ({"components": 0}, "above zero"),
        ({"nugget": 0.1}, "method='separable'"),
        ({"transform": "log"}, "within its bounds"),
    ],
)
def test_mistakes_get_a_remedy(options, message):
    with pytest.raises(em.InputError, match=message):
        em.fit(ENSEMBLE, **options)


def test_too_many_or_too_few_runs_are_refused():
    with pytest.raises(em.LimitError, match="10,000"):
        em.fit(toy(10_001))
    with pytest.raises(em.InputError, match="at least 3"):
        em.fit(toy(2))


def test_an_exactly_linear_output_with_a_category_can_be_predicted():
    (a, b), t = qmc.Sobol(2, rng=0).random(128).T, np.linspace(0, 1, 20)
    level = np.arange(128) % 4
    slope = np.array([0, 1, 0.02, 2])[level] * a
    runs = np.outer(slope, t) + np.outer(b, np.sin(6 * t)) + np.outer(0.1 * level, np.cos(9 * t))
    inputs = {"a": a, "b": b, "c": np.array(list("pqrs"))[level]}
    coords = {name: ("run", values) for name, values in inputs.items()}
    emulator = em.fit(xr.Dataset({"y": (("run", "t"), runs)}, coords))
    assert_allclose(emulator.predict(inputs)["y"], runs, atol=1e-2)


@pytest.mark.parametrize(("noise", "kept"), [(0.01, 3), (0, 40)])
def test_components_of_white_noise_are_not_kept(noise, kept):
    """Three patterns of equal size have a flat spectrum too, but are no noise."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((40, 3)) @ rng.standard_normal((3, 2000))
    values += noise * rng.standard_normal(values.shape)
    runs = Runs.of(xr.Dataset({"y": (("run", "cell"), values)}), "y")
    # The law holds in the limit, so a few more may pass its edge.
    assert kept <= decompose(runs, np.ones(2000)).above_noise <= kept + 6


def test_inputs_are_converted_to_the_units_of_the_runs_in_any_container():
    runs = em.design({"flow": (0, 50)}, 12, rng=0)
    runs["flow"].attrs["units"] = "m3/h"
    emulator = em.fit(runs.assign(y=("run", runs["flow"].values)))
    flow = xr.DataArray([10.0], dims="x", attrs={"units": "L/s"})
    for inputs in ({"flow": flow}, flow.to_dataset(name="flow"), {"Flow (L/s)": [10.0]}):
        assert_allclose(emulator.predict(inputs)["y"], 36, rtol=1e-3)
        assert_allclose(em.project(emulator, fixed=dict(inputs), rng=0)["mean"], 36, rtol=1e-3)
