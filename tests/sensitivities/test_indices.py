import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import emulant as em
from emulant.data.operators import Select
from emulant.priors import MultivariateNormal
from emulant.sensitivities import exact, interaction, main_effects, sensitivity, uncertainty

PI = (-np.pi, np.pi)
V_A, V_B, V_AC = (1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.08 * np.pi**8 / 225
TOTAL = np.array([V_A + V_AC, V_B, V_AC]) / (V_A + V_B + V_AC)


def ishigami(a, b, c):
    return np.sin(a) + 7 * np.sin(b) ** 2 + 0.1 * c**4 * np.sin(a)


@pytest.fixture(scope="module")
def field(emulate):
    """Cells with shares 1/4, 1/2 and 1/4 of the globe."""
    return emulate(
        lambda a, b, c: [2 * a, b + 3 * a * b, 1e-3 * (c + 3 * a * b * c)],
        100,
        coords={"lat": [-60.0, 0, 60]},
        method="separable",
        cell_variance=True,
    )


@pytest.mark.parametrize("offset", [0, 1e6])
def test_ishigami(emulate, offset):
    emulator = emulate(lambda *x: ishigami(*x) + offset, 400, PI)
    found, variance = sensitivity(emulator, rng=0).sel(output="y"), V_A + V_B + V_AC
    assert_allclose(found["first"], np.array([V_A, V_B, 0]) / variance, atol=0.01)
    assert_allclose(found.total, TOTAL, atol=0.01)
    assert_allclose(found.second.values[[0, 0, 1], [1, 2, 2]], [0, V_AC / variance, 0], atol=0.01)
    assert_allclose(found.variance, variance, rtol=0.02)


def test_variances_are_summed_with_area_weights_and_maps_hold_in_small_cells(field, tmp_path):
    sensitivity(field, maps=True, rng=0).to_netcdf(tmp_path / "indices.nc")
    found = xr.load_dataset(tmp_path / "indices.nc").sel(output="y")
    assert_allclose(found["first"], np.array([1 / 3, 1 / 6, 0]), atol=0.005)
    assert_allclose(found.second.sel(parameter="a", other="b"), 1 / 2, atol=0.005)
    assert_allclose(found.y_variance, [4 / 3, 4 / 3, 2e-6 / 3], rtol=0.06)
    assert_allclose(found.y_first, [[1, 0, 0], [0, 1 / 4, 0], [0, 0, 1 / 2]], atol=0.02)
    assert_allclose(found.y_total, [[1, 3 / 4, 1 / 2], [0, 1, 1 / 2], [0, 0, 1]], atol=0.02)
    assert_allclose(found.y_total[-1, -1], 1, atol=0.004)  # Rounding must not swamp this cell.


def test_operators_streams_groups_priors_and_fixed_values(field):
    def total(**options):
        return sensitivity(field, rng=0, **options).total.values

    north = sensitivity(field, operator=Select(lat=60), rng=0)
    assert_allclose(north.higher, 1 / 2, atol=0.02)
    observed = xr.DataArray([0.0, np.nan], {"lat": [0, 60]})
    streams = [em.Stream("y", observed, name="equator")]
    both = sensitivity(field, outputs="y", streams=streams, maps=True, rng=0)
    assert_allclose(both.total.sel(output="equator"), [3 / 4, 1, 0], atol=0.005)
    assert_allclose(both.equator_total.sel(equator_lat=0), [3 / 4, 1, 0], atol=0.005)
    assert_allclose(total(groups={"ab": ["a", "b"]}), [[1, 0]], atol=0.005)
    assert_allclose(total(fixed={"b": 0, "c": 0}), [[1]], atol=0.005)
    narrow = np.array([0.01 + 0.015, 1 / 6 + 0.015, 0]) / (0.01 + 1 / 6 + 0.015)
    assert_allclose(total(priors={"a": em.Normal(0, 0.1)}), [narrow], atol=0.005)
    with pytest.warns(em.EmulantWarning, match="50% of the prior of a lies outside"):
        total(priors={"a": em.Uniform(0, 2)})


@pytest.mark.parametrize("transform", [None, "log"])
def test_a_stream_holds_its_control_inputs_at_their_settings(emulate, transform):
    emulator = emulate(lambda a, b, c: 5 + (1 + c) * a + 0.5 * b, transform=transform)
    stream = em.Stream("y", xr.DataArray([5.0, 5.0], {"c": [-0.5, 0.5]}))
    found = sensitivity(emulator, streams=stream, maps=True, rng=0)
    assert_allclose(found.total, [[5 / 6, 1 / 6, 0]], atol=0.005)
    assert_allclose(found.y_first.sel(parameter="a"), [0.5, 0.9], atol=0.005)


@pytest.mark.parametrize(
    "options", [{"kernel": "gaussian"}, {"method": "separable", "regression": ["1", "a*t"]}]
)
def test_exact_integrals_agree_with_sampling(emulate, monkeypatch, options):
    def function(a, b, c):
        return [np.exp(a) * np.sin(2 * b + t) + t * a * c for t in (0, 1, 2)]

    emulator = emulate(function, 40, coords={"t": [0, 1, 2]}, transform=None, **options)
    arguments = {"priors": {"a": em.Beta(2, 3, -1, 1)}, "maps": True, "tolerance": 3e-4, "rng": 0}
    cases = [{}, {"groups": {"ac": ["a", "c"]}}, {"fixed": {"b": 0.3}}]
    expected = [sensitivity(emulator, **arguments, **case) for case in cases]
    monkeypatch.setattr(exact, "MAX_WORK", 0)
    for case, known in zip(cases, expected, strict=True):
        found = sensitivity(emulator, **arguments, **case)
        assert known.method == "exact" != found.method
        for name in ("first", "total", "second", "y_first", "y_total"):
            assert_allclose(found[name], known[name], atol=3e-3)
        assert (abs(found.total - known.total) < 6 * found.total_numerical_error + 1e-5).all()


def test_a_transformed_output_has_the_indices_of_its_natural_values(emulate):
    def function(a, b, c):
        return [np.exp(2 * a + b), np.exp(a + 2 * c)]

    found = sensitivity(emulate(function, coords={"t": [0, 1]}, transform="log"), rng=0)
    one, two, four = (np.sinh(k) / k for k in (1, 2, 4))
    strong, weak = (four - two**2) * one**2, (two - one**2) * two**2
    expected = np.array([strong + weak, weak, strong]) / (2 * (four * two - (one * two) ** 2))
    assert_allclose(found["first"][0], expected, atol=0.005)


@pytest.mark.parametrize("kernel", ["gaussian", "matern52"])
def test_categories_and_constants(kernel):
    x, level = np.linspace(0, 1, 60), np.arange(60) % 3
    coords = {"x": ("run", x), "kind": ("run", np.array([*"pqr"])[level]), "k": ("run", 0 * x)}
    ensemble = xr.Dataset({"y": ("run", 6 * x + level**2), "flat": ("run", 0 * x)}, coords)
    emulator, priors = em.fit(ensemble, kernel=kernel), {"kind": {"p": 0.5, "r": 0.5}}
    with pytest.warns(em.EmulantWarning, match="flat does not vary"):
        found = sensitivity(emulator, priors, rng=0)
    assert_allclose(found["first"], [[3 / 7, 4 / 7], [np.nan] * 2], atol=0.005)
    effects = main_effects(emulator, priors, rng=0).sel(parameter="kind").dropna("point")
    assert_allclose(effects.y, [-2, -1, 2], atol=0.02)
    assert list(effects.level) == [*"pqr"]


def test_intervals_include_the_emulator_and_narrow_with_more_runs(emulate, seed):
    few, many = (sensitivity(emulate(ishigami, n, PI), rng=seed).isel(output=0) for n in (20, 200))
    assert (many.total_emulator_error < few.total_emulator_error / 2).all()
    assert (few.total_emulator_error > 10 * few.total_numerical_error).all()
    for found in (few, many):
        assert ((found.total_lower <= TOTAL) & (found.total_upper >= TOTAL)).all()


@pytest.mark.parametrize(
    ("runs", "options"),
    [
        (20, {}),
        (60, {"kernel": "matern32"}),
        (30, {"method": "separable"}),
        (25, {"transform": "log"}),
    ],
)
def test_the_emulator_error_is_that_of_exact_joint_draws(emulate, monkeypatch, runs, options):
    monkeypatch.setattr(uncertainty, "EFFECT_DEGREES", 0)

    def function(a, b, c):
        return [np.exp(np.sin(2 * a + t * b) / 2 + np.cos(2 * b + c + t) / 3) for t in range(3)]

    emulator = emulate(function, runs, coords={"t": [0, 1, 2]}, **options)
    grid = np.reshape(np.meshgrid(*[np.linspace(-0.9, 0.9, 10)] * 3, indexing="ij"), (3, -1))
    output, rng = emulator["y"], np.random.default_rng(0)
    draws = output.model.draw(grid.T, 200, rng, forced_mean=True)
    fields = output.natural(np.vstack([[output.model.predict(grid.T)[0]], draws]))
    fields = fields.reshape(-1, 10, 10, 10, 3)
    total = np.array([fields.var(axis).mean((1, 2, 3)) for axis in (1, 2, 3)])
    total /= fields.var((1, 2, 3)).mean(1)
    expected = np.sqrt(np.mean((total[:, 1:] - total[:, :1]) ** 2, axis=1))
    ratio = sensitivity(emulator, rng=0).total_emulator_error[0].values / expected
    assert ((ratio > 0.5) & (ratio < 2)).all()


def test_effects_and_interactions(field):
    effects = main_effects(field, rng=0).sel(parameter="b")
    assert_allclose(effects.y, effects.value.values[:, None] * [0, 1, 0], atol=0.03)
    surface = interaction(field, ["a", "b"], rng=0).y
    assert_allclose(surface.sel(lat=0), 3 * surface.a * surface.b, atol=0.03)
    assert_allclose(surface.sel(lat=-60), 0, atol=0.01)


def test_an_axis_keeps_its_values_when_the_result_needs_its_name(emulate):
    effects = main_effects(emulate(lambda a, b, c: [a, b], coords={"level": [850, 500]}), rng=0)
    assert effects.y.dims == ("parameter", "point", "y_level")
    assert list(effects.y_level) == [850, 500]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"priors": {"aa": em.Uniform(0, 1)}}, "Did you mean 'a'"),
        ({"groups": {"g": ["a"], "h": ["a", "b"]}}, "at most one group"),
        ({"groups": {"g": ["d"]}}, "no free parameter 'd'"),
        ({"outputs": ["y", "y"]}, "its own name"),
        ({"streams": ["y"]}, "not a Stream"),
        ({"tolerance": 0}, "positive number"),
    ],
)
def test_bad_options_are_refused(field, options, message):
    with pytest.raises(em.InputError, match=message):
        sensitivity(field, **options)


def test_uvic_matches_an_independent_estimate(data):
    emulator = em.fit(data / "uvic" / "ensemble.nc")
    uniform = {p.name: em.Uniform(p.lower, p.upper) for p in emulator.space.parameters}
    found = sensitivity(emulator, uniform, rng=0).total[0]
    assert_allclose(found.sel(parameter=["K_bg", "CS", "A_sc"]), [0.02, 0.22, 0.84], atol=0.02)


def test_what_an_operator_cancels_has_no_indices(emulate):
    emulator = emulate(lambda a, b, c: [a, a * b, a + c], coords={"time": [2000, 2001, 2002]})
    with pytest.warns(UserWarning, match="does not vary"):
        found = em.sensitivity(emulator, operator=em.Anomaly() | em.Mean("time"), rng=0)
    assert found.total.isnull().all()


def test_the_anova_kernel_has_exact_integrals(emulate):
    emulator = emulate(lambda a, b, c: abs(a) + np.sin(9 * b) * (1 + c / 2), 150, method="basis")
    found = sensitivity(emulator, rng=0).sel(output="y")
    wave = 0.5 - np.sin(18) / 36
    parts = np.array([1 / 12, wave, 0]), np.array([1 / 12, wave * 13 / 12, wave / 12])
    assert emulator["y"].choices["kernel"] == "ANOVA"
    assert found.method == "exact"
    assert_allclose([found["first"], found.total], np.array(parts) / parts[1][:2].sum(), atol=0.005)


def test_a_bounded_output_has_the_indices_of_its_clipped_values(emulate):
    """max(a + b, 0) has the variance 2/9, and the main effects (1 + a)² / 4 have 4/45 each."""
    found = sensitivity(emulate(lambda a, b, c: np.maximum(a + b, 0)), rng=0).sel(output="y")
    assert_allclose(found["first"], [0.4, 0.4, 0], atol=0.02)
    assert_allclose(found.variance, 2 / 9, rtol=0.03)


def test_regimes_are_mixed_and_their_boundary_is_in_the_error(emulate, seed):
    emulator = emulate(lambda a, b, c: 6.0 * (a > 0) + b + 0.5 * c, 120)
    found, parts = sensitivity(emulator, rng=seed).sel(output="y"), np.array([9, 1 / 3, 1 / 12])
    assert len(emulator["y"].regimes) == 2
    assert_allclose(found["first"], parts / parts.sum(), atol=0.02)
    assert (found.first_lower <= parts / parts.sum()).all()
    assert (parts / parts.sum() <= found.first_upper).all()


def test_dependent_parameters_count_only_as_one_factor(emulate):
    emulator = emulate(lambda a, b, c: a + b + c, 30)
    priors = {("a", "b"): MultivariateNormal([0, 0], 0.09 * np.array([[1, 0.8], [0.8, 1]]))}
    with pytest.raises(em.InputError, match="groups="):
        sensitivity(emulator, priors)
    found = sensitivity(emulator, priors, groups={"ab": ["a", "b"]}, rng=0).sel(output="y")
    parts = np.array([0.09 * 3.6, 1 / 3])
    assert_allclose(found["first"], parts / parts.sum(), atol=0.01)


def test_a_simulator_is_sampled_and_has_no_emulator_error(seed):
    model = em.Simulator(ishigami, dict.fromkeys("abc", PI), vectorised=True)
    found = sensitivity(model, rng=seed).isel(output=0)
    assert_allclose(found.total, TOTAL, atol=0.01)
    assert_allclose(found.total_emulator_error, 0, atol=1e-12)
    holed = em.Simulator(lambda a: np.where(a > 0, a, np.nan), {"a": (-1, 1)}, vectorised=True)
    with pytest.raises(em.InputError, match="not finite"):
        sensitivity(holed)
