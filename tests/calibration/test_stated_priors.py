import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import emulant as em
from emulant.calibration.parameters import Parameters
from emulant.calibration.per_experiment import PerExperiment
from emulant.draws.earlier import with_earlier_fitted
from emulant.priors import Joint, MultivariateNormal

pytestmark = pytest.mark.filterwarnings("ignore::emulant.EmulantWarning")
QUICK = em.Stopping(precision=0.2)
WIDE = {"a": (-8, 8), "b": (-8, 8)}


def fitted(design):
    return em.fit(design.assign(first=design["a"] * 1.0, total=design["a"] + design["b"]), rng=0)


@pytest.fixture(scope="module")
def linear():
    return fitted(em.design(WIDE, 20, rng=0))


def stream(output, value, sd, name=None):
    return em.Stream(output, xr.DataArray(value), sd=sd, discrepancy=None, name=name)


def assert_normal(result, names, mean, covariance, slack=0.0):
    """Compare the means and the upper ends with a normal's, allowing `slack` sds for the model."""
    table, sd = result["summary"].to_dataset().sel(parameter=names), np.sqrt(np.diag(covariance))
    for key, exact in (("mean", mean), ("upper", mean + 1.96 * sd)):
        assert np.all(abs(table[key] - exact) < 4.5 * table[f"{key}_mcse"] + slack * sd)


def updated(covariance, rows, values, sd):
    """Return the posterior of a linear model whose prior has mean zero."""
    rows = np.array(rows, float)
    posterior = np.linalg.inv(np.linalg.inv(covariance) + rows.T @ rows / sd**2)
    return posterior @ rows.T @ values / sd**2, posterior


@pytest.mark.parametrize("route", ["direct", "netcdf", "emulator's file"])
def test_the_default_prior_is_the_designs(route, tmp_path):
    stated = {"a": em.LogUniform(1e-4, 1), "b": em.Beta(2, 5), "c": em.Normal(3, 1)}
    design = em.design(stated, 20, constraint="c > 2 + b", rng=0)
    if route == "netcdf":
        design.to_netcdf(tmp_path / "design.nc")
        design = xr.load_dataset(tmp_path / "design.nc")
    emulator = fitted(design)
    if route == "emulator's file":
        emulator.save(tmp_path / "emulator.nc")
        emulator = em.load(tmp_path / "emulator.nc")
    parameters = Parameters.of([], [emulator], None, None)
    assert parameters.priors == stated and parameters.constraint == ("c > 2 + b",)


def test_log_spaced_runs_from_a_table_take_that_scale_and_say_so():
    table = em.design({"a": em.LogUniform(1e-4, 1), "b": (1e-4, 1)}, 20, rng=0).to_dataframe()
    emulator = fitted(xr.Dataset.from_dataframe(table).set_coords(["a", "b"]))
    priors = Parameters.of([], [emulator], None, None).priors
    assert [type(prior) for prior in priors.values()] == [em.LogUniform, em.Uniform]
    assert "logarithm of a" in str(emulator.warnings)


def test_the_index_of_a_parameter_designed_on_a_log_scale(seed):
    design = em.design({"k": {"lower": 1e-6, "upper": 1, "log": True}, "b": (0, 1)}, 40, rng=seed)
    time = xr.DataArray(np.linspace(0, 1, 20), dims="time")
    y = 1 / (1 + 1e4 * design["k"] * (time + 0.05)) + 0.2 * design["b"] * np.sin(5 * time)
    indices = em.sensitivity(em.fit(design.assign(y=y)), rng=seed)
    assert indices["total"].sel(parameter="k").item() > 0.97


def test_an_extended_design_takes_the_new_prior():
    first = em.design({"a": em.Beta(2, 5), "b": (0, 1)}, 10, constraint="a < b", rng=0)
    both = em.design({"a": (0, 2), "b": (0, 1)}, 10, extend=first, rng=0)
    parameters = Parameters.of([], [fitted(both)], None, None)
    assert parameters.priors["a"] == em.Uniform(0, 2) and not parameters.constraint


def test_the_designs_constraint_holds_until_it_is_replaced(seed):
    emulator = fitted(em.design({"a": (0, 1), "b": (0, 1)}, 20, constraint="a + b < 1", rng=seed))
    vague = stream("total", 0.5, 1e3)
    for priors, mean in [
        (None, 1 / 3),
        ({"constraint": None}, 1 / 2),
        ({"constraint": "a > b"}, 2 / 3),
    ]:
        result = em.calibrate(emulator, vague, priors, stopping=QUICK, rng=seed)
        row = result["summary"].to_dataset().sel(parameter="a")
        assert abs(row["mean"] - mean) < 4.5 * row["mean_mcse"]
        assert abs(result["prior"]["a"].mean() - mean) < 0.025
    assert result["prior"]["a"].attrs["prior"].endswith("where a > b")
    held = Parameters.of([], [emulator], None, {"b": 0.75}).joint
    assert_allclose(held.share, 0.25, rtol=0.04)


def test_correlated_normals(linear, seed):
    prior = MultivariateNormal([0, 0], sd=[0.5, 1], correlation=0.8)
    result = em.calibrate(linear, stream("first", 1, 0.5), {("b", "a"): prior}, rng=seed)
    assert_normal(result, ["b", "a"], *updated(prior.covariance, [[0, 1]], [1], 0.5))
    draws = result["prior"].to_dataset().to_dataarray().squeeze()
    assert abs(np.corrcoef(draws)[0, 1] - 0.8) < 0.04


def test_an_earlier_posterior_gives_what_all_the_data_do_together(linear, seed):
    priors = dict.fromkeys("ab", em.Normal(0, 1))
    earlier = em.calibrate(linear, stream("total", 1, 0.3), priors, rng=seed)
    result = em.calibrate(linear, stream("first", 1, 0.3), earlier, rng=seed)
    assert_normal(result, ["a", "b"], *updated(np.eye(2), [[1, 1], [1, 0]], [1, 1], 0.3), slack=0.1)
    assert result["prior"]["a"].attrs["prior"] == "an earlier posterior, jointly with b"


def test_an_earlier_posterior_keeps_its_modes_and_its_bounds(seed):
    rng, shape = np.random.default_rng(seed), (4, 3000)
    exact = [stats.beta(1, 20), stats.beta(300, 100)]
    draws = np.where(rng.random(shape) < 0.3, *(each.rvs(shape, rng) for each in exact))
    result = xr.DataTree.from_dict({"posterior": xr.Dataset({"a": (("chain", "draw"), draws)})})
    joint = Joint.of(with_earlier_fitted({"a": result}, {"a": em.Uniform(0, 1)}))
    x = np.linspace(0, 1, 4001)
    cdf = 0.3 * exact[0].cdf(x) + 0.7 * exact[1].cdf(x)
    assert_allclose(joint.priors[0].cdf(x), cdf, atol=0.025)
    assert_allclose(np.exp(joint.logpdf(x[:, None])).cumsum() * x[1], cdf, atol=0.025)
    assert stats.kstest(joint.sample(2000, seed)[:, 0], joint.priors[0].cdf).pvalue > 1e-4


VALUES = {"x": -1.0, "y": 0.5, "z": 2.0}
STREAMS = [stream("total", value, 0.5, name) for name, value in VALUES.items()]


def test_a_parameter_that_differs_by_experiment(linear, seed):
    split = PerExperiment(em.Normal(0, 1), experiments={"one": ["x", "y"], "two": "z"})
    result = em.calibrate(linear, STREAMS, {"a": split, "b": em.Normal(0, 1)}, rng=seed)
    exact = updated(np.eye(3), [[1, 0, 1], [1, 0, 1], [0, 1, 1]], list(VALUES.values()), 0.5)
    assert_normal(result, ["a[one]", "a[two]", "b"], *exact)


def test_pooled_experiments_match_quadrature(linear, seed):
    pooled = PerExperiment(em.Normal(0, 1), pooled=True, sd=em.Uniform(0, 2))
    result = em.calibrate(linear, STREAMS, {"a": pooled}, fixed={"b": 0}, stopping=QUICK, rng=seed)
    sds, y = np.linspace(0.005, 1.995, 200), np.array(list(VALUES.values()))
    covariances = 1 + (sds**2 + 0.25)[:, None, None] * np.eye(3)
    weights = [stats.multivariate_normal(cov=each).pdf(y) for each in covariances]
    solved = np.linalg.solve(covariances, y)
    means = np.c_[solved.sum(1), sds, y - 0.25 * solved]
    table = result["summary"].to_dataset()
    assert list(table["parameter"]) == ["a_mean", "a_sd", "a[x]", "a[y]", "a[z]"]
    assert np.all(abs(table["mean"] - np.average(means, 0, weights)) < 4.5 * table["mean_mcse"])


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"a": PerExperiment(experiments={"one": ["x", "y"]})}, r"\['z'\] are in none"),
        ({"a": PerExperiment(experiments={"one": ["x", "w"]})}, "called 'w'"),
        ({"a": PerExperiment(experiments={"one": "x", "two": "x"})}, "two experiments"),
        ({"a": PerExperiment(pooled=True), "a[x]": em.Normal(0, 1)}, "of its own too"),
        ({("a", "c"): MultivariateNormal([0, 0], np.eye(2))}, "no parameter 'c'"),
        ({"constraint": "a + c < 1"}, "no parameter 'c'"),
        ({"constraint": "a > 20"}, "Only 0"),
        ({"constraint": 1}, "Give text"),
        (xr.DataTree(), "no posterior"),
    ],
)
def test_refusals(linear, priors, message):
    with pytest.raises(em.InputError, match=message):
        em.calibrate(linear, STREAMS, priors)
