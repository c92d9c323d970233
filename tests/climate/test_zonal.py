import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import erfc

from emulant import InputError, climate
from emulant.climate import ocean, physics

RUNS = {"S": [0.5, 3.0, 10.0], "K_v": [12.0, 2.0, 0.1], "F_aer": [0.0, -1.0, -2.0]}
S, K = np.array(RUNS["S"]), np.array(RUNS["K_v"])


def test_stored_heat_equals_the_net_radiation():
    heating = np.random.default_rng(0).normal(2, 3, (30, 3, 24))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(physics, "STEPS", 1)  # A year's mean is then its final state.
        history = list(physics.integrate(S, K, heating))
    surface, sea = history[-1]
    emitted = sum(year[0] for year in history) * physics.DOUBLING / S[:, None]
    received = (heating.sum(axis=0) - emitted) @ physics.AREA * physics.EARTH_AREA * ocean.YEAR
    in_air = physics.AIR_AND_SOIL * surface @ physics.AREA * physics.EARTH_AREA * ocean.YEAR
    assert_allclose(physics.heat_content(sea, 4000) * 1e21 + in_air, received, rtol=1e-9)


def test_equilibrium_warming_is_the_sensitivity():
    heating = np.full((4000, 3, 24), physics.DOUBLING)
    *_, (surface, sea) = physics.integrate(S, np.array([1e3, 1e3, 1e-9]), heating)
    assert_allclose(surface @ physics.AREA, S, rtol=2e-3)
    assert_allclose(sea[0], sea[0, 0])
    assert (surface[:, -1] > surface[:, 12]).all()  # The Arctic warms most.


@pytest.mark.parametrize("diffusivity", [0.05, 0.5, 3.0])
def test_a_step_at_the_surface_diffuses_as_the_error_function(diffusivity):
    state = ocean.gains(np.array(diffusivity), 30)
    length = 2 * np.sqrt(diffusivity * 1e-4 * 30 * ocean.YEAR)
    exact = erfc((ocean.DEPTH[1:] - ocean.EDGES[1]) / length)
    assert_allclose(ocean.profile(state, np.array(1.0))[1:], exact, atol=0.01)


def test_the_modal_steps_agree_with_an_ode_solver_on_the_layers():
    flux = np.linspace(1, 4, 24)
    conductance = 2e-4 * ocean.YEAR * physics.MIXING[:, None] / np.diff(ocean.DEPTH)
    conductance[:, 0] = 2e-4 * ocean.YEAR * physics.MIXING / (ocean.THICKNESS[1] / 2)

    def tendency(_, state):
        t = state.reshape(24, -1)
        down = np.pad(-conductance * np.diff(t), [(0, 0), (1, 1)])
        rate = -np.diff(down) / ocean.THICKNESS
        top = flux - physics.DOUBLING / 3 * t[:, 0] + physics.transport() @ t[:, 0]
        rate[:, 0] = (top - physics.SEAWATER * physics.SEA * down[:, 1]) / physics.HEAT_CAPACITY
        return rate.ravel()

    exact = solve_ivp(tendency, (0, 19.6), np.zeros(24 * ocean.DEPTH.size), "LSODA").y[:, -1]
    *_, (surface, sea) = physics.integrate(S[1:2], K[1:2], np.tile(flux, (20, 1, 1)))
    assert_allclose(surface[0], exact.reshape(24, -1)[:, 0], rtol=0.01)
    assert_allclose(sea[0], physics.SEA_AREA @ exact.reshape(24, -1), atol=0.01)


def test_a_run_does_not_depend_on_its_companions_or_on_the_years_kept():
    together = climate.simulate(RUNS, years=(1990, 2000), variability=0)
    table = pd.DataFrame(RUNS).iloc[[1]]
    alone = climate.simulate(table, years=(1980, 2000), variability=0)
    xr.testing.assert_allclose(together.sel(run=[1]), alone.sel(time=slice(1990, None)))
    assert together["air_temperature"].shape == (3, 11, 28, 8)
    assert together["surface_temperature"].shape == (3, 11, 24)


def test_variability_is_seeded_and_of_the_observed_size():
    def run(rng):
        return climate.simulate({"S": [3.0] * 20}, years=(1990, 2000), rng=rng)

    xr.testing.assert_identical(run(1), run(1))
    assert 0.05 < run(2)["global_temperature"].std("run").mean() < 0.15


def test_aerosols_cool_the_north_most_and_the_stratosphere_cools():
    runs = climate.simulate({"F_aer": [0.0, -2.0]}, years=(2010, 2010), variability=0)
    cooling = -runs["surface_temperature"].diff("run").squeeze()
    assert cooling.sel(lat=41.25) > cooling.sel(lat=-41.25) > 0
    assert (runs["air_temperature"].sel(pressure=50) < 0).all()


def test_cfc_is_saturated_at_the_surface_and_goes_deeper_with_mixing():
    cfc = climate.simulate({"K_v": [0.05, 0.5]}, outputs=["cfc11"], years=(1994, 1994))["cfc11"]
    assert (cfc.diff("run").sel(depth=slice(61, 500)) > 0).all()
    # A bottle from 8 dbar on line P02 in 2013 held 2.199 pmol/kg, at 19.2 °C under 234 ppt.
    assert_allclose(234 * physics.solubility(np.array(19.2), 34.7), 2.199, rtol=0.1)


def test_published_tables_agree_with_the_builtin_forcing(data):
    builtin = climate.builtin_forcing().sel(time=slice(1850, 2015))
    for name in ["ERF_best_aggregates_1750-2024", "AR6_ERF_1750-2019", "ERF_ssp245_1750-2500"]:
        difference = climate.read_forcing(data / "climate" / f"{name}.csv") - builtin
        assert abs(difference.mean()).to_dataarray().max() < 0.15


def test_a_forcing_table_keeps_its_total(tmp_path):
    path = tmp_path / "forcing.csv"
    path.write_text("Year,Greenhouse,Aerosol,Volcanic,Total\n2000,2,-1,0,1.5\n2001,2,-1,-3,-2\n")
    assert_allclose(climate.read_forcing(path)["other"], [0.5, 0])
    path.write_text("year,greenhouse,aerosol,total\n2000,2,-1,1.5\n2001,2,-1,1.5\n")
    with pytest.raises(InputError, match="no column volcanic"):
        climate.read_forcing(path)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ({"Kv": 1}, {}, "Did you mean 'K_v'"),
        ({"S": [3, -1]}, {}, "S is -1.0 in run 1"),
        ({"S": 3}, {"outputs": ["cfc"]}, "Did you mean 'cfc11'"),
        ({"S": 3}, {"years": (1850, 2100)}, "1750 to 2024"),
    ],
)
def test_refusals(inputs, options, message):
    with pytest.raises(InputError, match=message):
        climate.simulate(inputs, **options)
