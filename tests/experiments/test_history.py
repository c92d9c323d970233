import numpy as np
import pytest
import xarray as xr
from scipy.stats import chi2, norm, t

import emulant as em
from emulant.calibration.families import Poisson, StudentT
from emulant.experiments import design, history_match
from emulant.experiments.simulator import Simulator
from emulant.experiments.tables import stacked

BOX = {"a": (-1, 1), "b": (-1, 1)}
TIME = xr.DataArray(np.linspace(0, 1, 30), dims="time")


def run(table):
    line = (table["a"] + table["b"] * TIME).assign_coords(time=TIME)
    return table.assign(radius=table["a"] ** 2 + table["b"] ** 2, line=line, level=1 * table["a"])


def stream(output, value, **errors):
    return em.Stream(output, xr.DataArray(value), **{"discrepancy": None} | errors)


@pytest.fixture(scope="module")
def emulator():
    return em.fit(run(design(BOX, 30, rng=0)), transform=None)


def line(seed=0):
    noise = 0.02 * np.random.default_rng(seed).standard_normal(30)
    return (0.2 - 0.3 * TIME + noise).assign_coords(time=TIME)


def test_one_observation_gives_its_z_score_and_the_share_follows_the_prior(emulator, seed):
    priors = {"a": em.Normal(0, 0.3)}
    match = history_match(emulator, stream("level", 0.2, sd=0.1), priors, fixed={"b": 0}, rng=seed)
    scores = match.implausibility({"a": [0.2, 0.3, -0.5]})
    assert np.allclose(scores, [0, 1, 7], atol=0.01)
    match = history_match(emulator, stream("level", 0.2, sd=0.5), previous=match, rng=seed)
    expected = norm.cdf(0.5 / 0.3) - norm.cdf(-0.1 / 0.3)
    assert abs(match.share_left - expected) < 4 * match.result["share_left_mcse"][-1] < 0.05


def test_the_full_covariance_gives_the_ellipse_of_least_squares(emulator):
    time, observed = TIME.to_numpy(), line()
    covariance = 0.02**2 * np.eye(30) + 0.03**2 * np.exp(-abs(time[:, None] - time) / 0.3)
    match = history_match(emulator, stream("line", observed, covariance=covariance), rng=0)
    X = np.column_stack([np.ones(30), time])
    information = X.T @ np.linalg.solve(covariance, X)
    best = np.linalg.solve(information, X.T @ np.linalg.solve(covariance, observed.to_numpy()))
    offset = np.array([0.05, -0.02])
    expected = norm.isf(chi2.sf(offset @ information @ offset, 2) / 2)
    found = match.implausibility(dict(zip("ab", best + offset, strict=True)))
    assert found.item() == pytest.approx(expected, abs=0.02)
    area = np.pi * chi2.isf(2 * norm.sf(3), 2) / np.sqrt(np.linalg.det(information))
    assert match.share_left == pytest.approx(area / 4, rel=0.06)
    assert "rules out 99." in repr(match)


def test_every_new_run_passes_every_wave_of_a_ring(emulator, tmp_path):
    first = history_match(emulator, stream("radius", 0.5, sd=0.02), rng=0)
    assert first.share_left == pytest.approx(np.pi * 0.12 / 4, rel=0.06)
    later = em.fit(stacked(emulator.runs(), run(first.design(12))), transform=None)
    second = history_match(later, stream("level", 0.0, sd=0.1), previous=first, rng=0)
    new = second.design(20)
    assert new["run"].values.tolist() == list(range(42, 62))
    assert (abs(run(new)["radius"] - 0.5) < 0.062).all() and (abs(new["a"]) < 0.301).all()
    assert (second.implausibility(new) <= 3).all() and 8 <= (new["b"] > 0).sum() <= 12
    second.result.to_netcdf(tmp_path / "waves.nc")
    shares = xr.load_dataset(tmp_path / "waves.nc")["share_left"]
    assert shares[1] / shares[0] == pytest.approx(2 / np.pi * np.arcsin(0.3 / 0.5**0.5), rel=0.1)
    with pytest.raises(em.InputError, match="come from the first wave"):
        history_match(later, stream("level", 0.0, sd=0.1), fixed={"b": 0}, previous=first)


def test_a_model_that_cannot_match_is_reported_unless_a_discrepancy_allows_it(emulator):
    bent = line() + 0.1 * np.sin(30 * TIME)
    with pytest.warns(em.EmulantWarning, match="No input can match 'line'"):
        history_match(emulator, stream("line", bent, sd=0.02), rng=0)
    with pytest.warns(em.EmulantWarning, match="Without them: No input can match 'line'"):
        match = history_match(emulator, em.Stream("line", bent, sd=0.02), rng=0)
    truth, far = match.implausibility({"a": [0.2, -1], "b": [-0.3, -1]})
    assert truth < 3 < far
    with pytest.warns(em.EmulantWarning, match="Every input is ruled out"):
        match = history_match(emulator, stream("level", 2.0, sd=0.1), rng=0)
    with pytest.raises(em.InputError, match="no next wave"):
        match.design(5)
    assert match.share_left == 0 and "rules out 100%" in repr(match)


def test_categories_keep_their_priors_through_the_waves():
    table = design({"a": (0, 1), "scheme": ["low", "high"]}, 16, rng=0)
    emulator = em.fit(table.assign(y=table["a"] + 0.5 * (table["scheme"] == "high")))
    seen, priors = stream("y", 0.2, sd=0.02), {"scheme": {"low": 0.8, "high": 0.2}}
    match = history_match(emulator, seen, priors, rng=0)
    match = history_match(emulator, seen, previous=match, rng=1)
    assert np.allclose(match.result["share_left"], 0.8 * 0.12, rtol=0.1)
    assert set(match.design(4)["scheme"].values) == {"low"}


def test_the_nth_largest_implausibility_is_that_of_single_observations(emulator):
    observed, inputs = line(), {"a": [0.2, 0.25, -0.4], "b": [-0.3, -0.3, 0.6]}
    predicted = run(xr.Dataset({k: ("run", v) for k, v in inputs.items()}))["line"]
    expected = abs(predicted - observed) / 0.1
    seen = stream("line", observed, sd=0.1)
    with pytest.warns(em.EmulantWarning, match="rules out the truth with a chance of up to 8%"):
        match = history_match(emulator, seen, measure="largest", rng=0)
    assert np.allclose(match.implausibility_by_output(inputs)["line"], expected, atol=0.01)
    third = history_match(emulator, seen, measure="third", rng=0)
    for found, place in ((match, -1), (third, -3)):
        assert np.allclose(found.implausibility(inputs), np.sort(expected)[:, place], atol=0.01)
    with pytest.raises(em.InputError, match="needs 2 observations"):
        history_match(emulator, stream("level", 0.2, sd=0.1), measure="second")
    with pytest.raises(em.InputError, match="Did you mean 'largest'"):
        history_match(emulator, seen, measure="large")


def test_the_result_says_what_each_stream_rules_out_and_where(emulator, tmp_path):
    """The level keeps a strip of 15% of the box, and the radius keeps a disc of π/16 within it."""
    seen = [stream("level", 0.0, sd=0.05), stream("radius", 0.1, sd=0.05)]
    match = history_match(emulator, seen, measure="largest", rng=0)
    match.save(tmp_path / "waves.nc")
    tree = xr.load_datatree(tmp_path / "waves.nc")
    first, error = tree["waves"].to_dataset().sel(wave=1), 4 * np.sqrt(0.16 / 2000)
    assert np.allclose(first["ruled_out"], [0.85, 1 - np.pi / 16], atol=error)
    assert first["explained"].sel(stream="level").idxmax() == "a"
    assert tree["streams/level/target_upper"] == pytest.approx(0.15, abs=1e-3)

    depth, least = tree["optical_depth/by_a"], tree["minimum_implausibility/by_a"]
    inside = depth.where(abs(depth["a"]) < 0.135, drop=True)
    assert np.allclose(inside, np.sqrt(0.25 - inside["a"] ** 2), rtol=0.25)
    assert depth[abs(depth["a"]) > 0.165].max() == 0
    assert np.allclose(least, abs(least["a"]) / 0.05, atol=0.6)


def test_streams_that_conflict_are_named_and_others_are_not(emulator):
    levels = {"low": -0.13, "high": 0.13}
    seen = [stream("level", value, sd=0.05, name=name) for name, value in levels.items()]
    seen.insert(1, stream("radius", 0.3, sd=0.2))
    with pytest.warns(em.EmulantWarning, match="ruled out. 'low' and 'high' conflict"):
        history_match(emulator, seen, cutoff=2, rng=0)


@pytest.mark.parametrize("discrepancy", [None, "auto"])
@pytest.mark.parametrize(("shift", "cause"), [(3, "stays up to"), (0.4, "they conflict")])
def test_a_region_that_cannot_be_matched_is_named(emulator, discrepancy, shift, cause):
    observed = line() + shift * ((TIME > 0.4) & (TIME < 0.6))
    seen = stream("line", observed, sd=0.02, discrepancy=discrepancy)
    with pytest.warns(em.EmulantWarning, match=f"'line' at time 0.414 to 0.586 .*{cause}"):
        match = history_match(emulator, seen, rng=0)
    assert not em.describe(match).checks[0].passed


def test_an_estimated_discrepancy_that_decides_the_answer_is_reported(emulator, seed):
    with pytest.warns(em.EmulantWarning, match="estimated from the misfit itself, for 'level'"):
        history_match(emulator, em.Stream("level", 0.2), rng=seed)
    stated = em.Stream("level", 0.2, sd=0.03, discrepancy=em.Discrepancy(scale=0.04))
    match = history_match(emulator, stated, rng=seed)
    assert not match.result.attrs["warnings"]
    assert match.share_left == pytest.approx(0.15, abs=4 * match.result["share_left_mcse"].item())


@pytest.mark.filterwarnings("ignore::emulant.EmulantWarning")
def test_new_runs_avoid_a_region_where_runs_crash():
    table = design(dict.fromkeys("abc", (0, 1)), 100, rng=0)
    y = (table["a"] + table["b"] + 0.2 * table["c"]).where(table["a"] <= 0.7)
    emulator, seen = em.fit(table.assign(y=y)), stream("y", 1.3, sd=0.03)
    match = history_match(emulator, seen, rng=0)
    assert "lies where runs fail" in match.result.attrs["warnings"]
    batches = match.design(40), em.next_runs(emulator, 20, seen, rng=0), em.next_runs(emulator, 20)
    assert all((batch["a"] > 0.73).mean() <= 0.1 for batch in batches)


def test_a_later_emulator_gets_the_runs_that_are_left_and_ids_never_repeat(emulator):
    match = history_match(emulator, stream("level", 0.5, sd=0.1), rng=0)
    runs = stacked(emulator.runs(), run(match.design(20)))
    kept = match.plausible(runs)
    assert kept["run"].equals(runs["run"][abs(runs["a"] - 0.5) < 0.3])
    assert match.plausible(emulator.runs()).sizes["run"] == 20


@pytest.mark.parametrize(
    ("given", "lower", "upper"),
    [
        ({"within": (0.1, 0.3)}, 0.1, 0.3),
        ({"within": (0.4, None), "sd": 0.1}, 0.1, 1),
        ({"observed": 0.0, "sd": 0.1, "family": StudentT(4)}, *0.1 * t.ppf(norm.cdf([-3, 3]), 4)),
    ],
)
def test_bounds_and_heavy_tails_keep_their_own_intervals(emulator, given, lower, upper):
    match = history_match(emulator, em.Stream("level", discrepancy=None, **given), rng=0)
    assert np.allclose(np.quantile(match.result["a"], [0, 1]), [lower, upper], atol=0.01)


def test_a_simulator_is_matched_to_a_count_of_zero():
    """A mean of 4.5 makes no case as unlikely, by the likelihood ratio, as three deviations."""
    model = Simulator(lambda a: {"mean": np.exp(a)}, {"a": (-5, 5)}, vectorised=True)
    match = history_match(model, em.Stream("mean", 0, family=Poisson(), discrepancy=None), rng=0)
    assert np.allclose(np.quantile(match.design(50)["a"], [0, 1]), [-5, np.log(4.5)], atol=0.2)


def test_a_regime_matches_and_gets_runs_only_where_it_occurs():
    table = design({"a": (0, 1), "b": (0, 1)}, 80, rng=0)
    a, b = table["a"], table["b"]
    y = xr.where(a + 0.3 * b > 0.7, 1 - 0.9 * TIME - 0.1 * b, 1 + b * TIME + a * TIME**2)
    emulator = em.fit(table.assign(y=y.transpose("run", ...)).assign_coords(time=TIME))
    seen = stream("y", (1 + 0.5 * TIME + 0.3 * TIME**2).assign_coords(time=TIME), sd=0.1)
    match = history_match(emulator, seen, rng=0)
    assert len(emulator["y"].regimes) == 2 and match.implausibility({"a": 0.3, "b": 0.5}) < 1
    for batch in (match.result, em.next_runs(emulator, 5, seen, rng=0)):
        assert (batch["a"] + 0.3 * batch["b"]).max() < 0.85
