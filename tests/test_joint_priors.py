import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import emulant as em
from emulant import priors as pr
from emulant.priors.constraints import Condition
from emulant.priors.designs import is_log_spaced
from emulant.priors.multivariate import Hierarchy

COVARIANCE = np.array([[4, -0.57], [-0.57, 0.09]])
CORRELATED = pr.MultivariateNormal([1, -2], COVARIANCE)
UNIT = pr.Uniform(0, 1)


def triangle(x):
    return x[:, 0] + x[:, 1] < 1


def test_correlated_normals_match_scipy():
    joint = pr.Joint.of({"c": UNIT, ("a", "b"): CORRELATED})
    x = joint.sample(20_000, 0)
    assert joint.names == ["c", "a", "b"]
    assert_allclose(
        joint.logpdf(x), stats.multivariate_normal([1, -2], COVARIANCE).logpdf(x[:, 1:])
    )
    assert_allclose(np.cov(x[:, 1:].T), COVARIANCE, rtol=4.5 * np.sqrt(2.1 / len(x)))
    stated = pr.MultivariateNormal([1, -2], sd=[2, 0.3], correlation=-0.95)
    assert_allclose(stated.covariance, COVARIANCE)


def test_a_constraint_renormalises_the_prior_and_extends_with_it():
    joint = pr.Joint.of({"a": UNIT, "b": UNIT}, triangle).extended({"sd": pr.Uniform(0, 4)})
    density = np.exp(joint.logpdf(np.array([[0.2, 0.3, 1], [0.6, 0.5, 1]])))
    assert_allclose(density, [0.5, 0], rtol=0.02)
    x = joint.sample(4000, 0)
    assert triangle(x).all()
    assert stats.kstest(x[:, 0], stats.beta(1, 2).cdf).pvalue > 1e-4


@pytest.mark.parametrize("mean", [pr.Uniform(1, 3), pr.LogUniform(0.1, 10), pr.LogNormal(0, 0.3)])
def test_a_hierarchy_is_a_density_of_which_its_draws_are_samples(mean):
    hierarchy = Hierarchy(mean, UNIT, 1)
    grid = np.geomspace(*mean.quantile([1e-15, 1 - 1e-15]), 4001)
    points = np.column_stack([0 * grid + 1.2, 0 * grid + 0.4, grid])
    density = np.exp(hierarchy.logpdf(points) - mean.logpdf(1.2))
    cdf = integrate.cumulative_simpson(density, x=grid, initial=0)
    assert_allclose(cdf[-1], 1, atol=1e-5)
    drawn = hierarchy.from_unit(np.array([[mean.cdf(1.2), 0.4, 0.3]]))
    assert_allclose(np.interp(drawn[0, 2], grid, cdf), 0.3, atol=1e-4)


def test_the_gradient_over_scores_matches_differences():
    family = Hierarchy(pr.LogUniform(0.1, 10), pr.Gamma(3, 4), 2)
    joint = pr.Joint.of({("a", "b"): CORRELATED, ("m", "s", "j", "k"): family, "c": pr.Beta(2, 3)})
    z = np.random.default_rng(0).normal(0, 0.5, (5, 7))

    def density(z):
        return joint.score_logpdf(z, joint.values(z))

    differences = [(density(z + step) - density(z - step)) / 2e-5 for step in 1e-5 * np.eye(7)]
    gradient = joint.score_gradient(z, joint.values(z))
    assert_allclose(gradient, np.transpose(differences), rtol=1e-4, atol=1e-4)


def test_a_posterior_under_correlated_normals_matches_the_closed_form(seed):
    result = em.sample_posterior(
        lambda x: stats.norm.logpdf(3, x[:, 0]), {("a", "b"): CORRELATED}, rng=seed
    )
    table, exact = result["summary"], np.array([1, -2]) + COVARIANCE[0] * (3 - 1) / 5
    assert np.all(abs(table["mean"] - exact) < 4.5 * table["mean_mcse"])
    error = result.attrs["log_evidence"] - stats.norm.logpdf(3, 1, 5**0.5)
    assert abs(error) < 4.5 * result.attrs["log_evidence_error"]


def test_the_likelihood_is_never_asked_where_a_constraint_is_broken(seed):
    def likelihood(x):
        assert triangle(x).all()
        return np.zeros(len(x))

    joint = pr.Joint.of({"a": UNIT, "b": UNIT}, triangle)
    result = em.sample_posterior(
        likelihood, joint, gradient=lambda x: (likelihood(x), 0 * x), rng=seed
    )
    assert np.all(abs(result["summary"]["mean"] - 1 / 3) < 4.5 * result["summary"]["mean_mcse"])
    assert abs(result.attrs["log_evidence"]) < 0.04


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 < a <= 2 * b", [0, 1, 0]),
        ("not a ** 2 > 3 or kind == 'z'", [1, 0, 1]),
        ("a > 1 & -b < -1.2", [0, 0, 1]),
        ("a ** -1 > 9 ** 9 ** 9 ** 9", [0, 0, 0]),
    ],
)
def test_conditions(text, expected):
    columns = {"a": np.array([1, 2, 4]), "b": np.array([1, 1, 1.5]), "kind": np.array([*"xyz"])}
    assert Condition(text)(columns).tolist() == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 10, 100], True),
        ([0.1, 0.3, 1, 3, 10] * 4, True),
        (np.geomspace(1, 3, 30), True),
        (10 ** np.random.default_rng(0).uniform(-3, 0, 30), True),
        (np.random.default_rng(0).lognormal(0, 2, 60), True),
        (np.linspace(1e-6, 1, 30), False),
        (np.geomspace(100, 110, 30), False),
        ([1, 2, 5], False),
        ([1.14, 1.6, 2.15, 2.62, 3.1, 3.98, 5.36, 6.51, 8.2, 11.2], False),
        (1 + stats.gamma(1.5, scale=0.8).ppf(np.linspace(0.001, 0.999, 500)), False),
        (10 ** stats.qmc.LatinHypercube(1, rng=0).random(30)[:, 0], True),
        ([1, 1000], False),
        (np.r_[np.linspace(0.01, 1, 40), np.linspace(0.09, 0.11, 40)], False),  # A second wave.
    ],
)
def test_log_spacing_is_taken_only_where_it_is_plain(values, expected):
    assert is_log_spaced(np.array(values)) == expected


@pytest.mark.parametrize("runs", [5, 12, 60])
@pytest.mark.parametrize("lower", [0, 0.2])
def test_uniform_runs_are_hardly_ever_taken_for_log_spaced(runs, lower):
    designs = np.random.default_rng(0).uniform(lower, 1, (1000, runs))
    assert sum(map(is_log_spaced, designs)) <= stats.binom.isf(1e-4, 1000, 1e-3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pr.MultivariateNormal([0, 0]), "covariance, or else"),
        (lambda: pr.MultivariateNormal([0, 0, 0], COVARIANCE), "k by k"),
        (lambda: pr.MultivariateNormal([0, 0], sd=[1, 1], correlation=1), "positive definite"),
        (lambda: pr.MultivariateNormal([0, 0], sd=[1, 1], correlation=COVARIANCE), "diagonal"),
        (lambda: pr.MultivariateNormal([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: pr.Joint.of({"a": CORRELATED}), "one name for each"),
        (lambda: pr.Joint.of({("a", "b"): CORRELATED, "b": UNIT}), "two priors"),
        (lambda: pr.Joint.of({"a": UNIT}, lambda x: x[:, 0] > 2).share, "Only 0"),
        (lambda: Condition("abs(a) < 1")({"a": np.ones(2), "abs": 0}), "cannot be evaluated"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(em.InputError, match=message):
        build()
