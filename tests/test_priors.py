import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from emulant import priors as pr
from emulant.errors import InputError

PAIRS = [
    (pr.Uniform(-1, 3), stats.uniform(-1, 4)),
    (pr.LogUniform(1e-3, 10), stats.loguniform(1e-3, 10)),
    (pr.Normal(3, 2), stats.norm(3, 2)),
    (pr.LogNormal(1, 0.5), stats.lognorm(0.5, scale=np.e)),
    (pr.Beta(2.85, 14, upper=15), stats.beta(2.85, 14, scale=15)),
    (pr.Gamma(2, 9), stats.gamma(2, scale=1 / 9)),
    (pr.Normal(0, 1).truncated(-1, 2), stats.truncnorm(-1, 2)),
    (pr.Normal(0, 1).truncated(upper=0.5), stats.truncnorm(-np.inf, 0.5)),
    (pr.as_prior(stats.weibull_min(1.5, scale=2)), stats.weibull_min(1.5, scale=2)),
    (pr.as_prior(stats.t(5, 1)), stats.t(5, 1)),
]
each = pytest.mark.parametrize(("prior", "oracle"), PAIRS, ids=[repr(p) for p, _ in PAIRS])


@each
def test_matches_scipy(prior, oracle):
    x, q = np.linspace(-4.05, 16, 41), np.linspace(0.001, 0.999, 9)
    assert_allclose(prior.logpdf(x), oracle.logpdf(x))
    assert_allclose(prior.cdf(x), oracle.cdf(x), atol=1e-14)
    assert_allclose(prior.quantile(q), oracle.ppf(q))
    assert_allclose(prior.support, oracle.support())


@each
def test_survives_json(prior, oracle):
    again = pr.from_dict(json.loads(json.dumps(prior.to_dict(), allow_nan=False)))
    assert_allclose(again.quantile([0.1, 0.9]), oracle.ppf([0.1, 0.9]))


@each
def test_scores_carry_the_prior(prior, oracle):
    joint, z, h = pr.Joint([prior]), np.linspace(-3, 3, 13)[:, None], 1e-5
    x, ahead, behind = joint.values(z), joint.values(z + h), joint.values(z - h)
    terms = joint.score_logpdf(z, x)[:, None]
    assert_allclose(joint.scores(x), z, atol=1e-9)
    assert_allclose(joint.slopes(z, x), (ahead - behind) / (2 * h), rtol=1e-6)
    assert_allclose(np.exp(terms), (oracle.cdf(ahead) - oracle.cdf(behind)) / (2 * h), atol=1e-8)
    slope = (joint.score_logpdf(z + h, ahead) - joint.score_logpdf(z - h, behind)) / (2 * h)
    assert_allclose(joint.score_gradient(z, x)[:, 0], slope, rtol=1e-3, atol=1e-4)


def test_prints_six_digits():
    assert repr(pr.Uniform(1 / 3, 15)) == "Uniform(lower=0.333333, upper=15)"


def test_accepts_scipys_newer_classes():
    assert_allclose(pr.as_prior(stats.Normal(mu=3, sigma=2)).quantile(0.5), 3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pr.Uniform(2, 1), "lower bound below"),
        (lambda: pr.Uniform(0, np.inf), "upper=inf"),
        (lambda: pr.Normal(0, -1), "positive"),
        (lambda: pr.Normal("3", 1), "mean='3'"),
        (lambda: pr.LogUniform(0, 1), "positive"),
        (lambda: pr.Uniform(0, 1).truncated(2, 3), "no probability"),
        (lambda: pr.Uniform(0, 1).quantile(95), "0.95"),
        (lambda: pr.as_prior((0, 1)), "not a prior"),
        (lambda: pr.as_prior(stats.norm), "frozen"),
        (lambda: pr.as_prior(stats.poisson(3)), "continuous"),
        (lambda: pr.as_prior(stats.norm(0, -1)), "valid"),
        (lambda: pr.from_dict({"kind": "normall"}), "Did you mean 'normal'"),
        (lambda: pr.from_dict({"kind": "normal", "mean": 0}), "sd"),
    ],
)
def test_refusals(build, message):
    with pytest.raises(InputError, match=message):
        build()


def test_a_misspelt_argument_gets_the_valid_ones():
    with pytest.raises(InputError, match=r"normal prior called 'sigma'.*mean, sd"):
        pr.from_dict({"kind": "normal", "mean": 5, "sigma": 2})
