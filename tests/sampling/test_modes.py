import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import emulant as em
from benchmarks import modes as suite
from emulant.priors import Joint
from emulant.sampling import exploring, mean
from emulant.sampling.climbing import climb
from emulant.sampling.mixture import Mixture
from emulant.sampling.modes import Modes
from emulant.sampling.searching import Optima
from emulant.sampling.target import Target

QUICK = em.Stopping(0.3)


def assert_share(result, marked, exact):
    share = mean(marked)
    assert result.attrs["converged"] and abs(share.value - exact) < 4.5 * share.error < 0.1


@pytest.mark.parametrize("name", ["2: widths 30 to 1", "5: eight signs", "10: widths 10 to 1"])
def test_modes_of_the_suite_get_their_weights(name, seed):
    converged, right, *_ = suite.trial(name, seed)
    assert converged and right


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("narrow", [0.1, 1e-3])
def test_a_mode_with_a_start_in_it_is_kept(narrow, order, seed):
    def density(x):
        return np.logaddexp(stats.norm.logpdf(x, -2).sum(1), stats.norm.logpdf(x, 3, narrow).sum(1))

    starts = [[-2.0] * 4, [3 + narrow] * 4][::order]
    result = em.sample(density, starts, stopping=QUICK, rng=seed)
    assert_share(result, result["posterior"]["x"][..., 0] > 2.5, 0.5)
    assert abs(result.attrs["log_evidence"] - np.log(2)) < 4.5 * result.attrs["log_evidence_error"]


def test_points_near_modes_join_the_run_whatever_the_nuisance_and_the_approximation(seed):
    def broad(x):
        return stats.norm.logpdf(x[:, :3], 0.3, 0.05).sum(1) + np.log(2 * (x[:, 3] > 0.5) + 1e-9)

    def both(x):
        needle = stats.norm.logpdf(x[:, :3], 0.8, 1e-3).sum(1) + np.log(2 * (x[:, 3] < 0.5) + 1e-9)
        return np.logaddexp(broad(x), np.log(3) + needle)

    result = em.sample_posterior(
        both,
        dict.fromkeys("abcs", em.Uniform(0, 1)),
        near=[[0.801, 0.8, 0.799, 0.2], [0, 1, 0.5, 0.5]],
        nuisance=["s"],
        approximation=(broad, None),
        stopping=QUICK,
        rng=seed,
    )
    assert_share(result, result["posterior"]["a"] > 0.7, 0.75)


def test_a_mode_that_one_search_alone_finds_leaves_the_run_unconverged(monkeypatch, seed):
    def density(x):
        broad, needle = stats.norm.logpdf(x), stats.norm.logpdf(x, 3, 1e-4)
        return np.logaddexp(broad.sum(1), needle.sum(1))

    def lucky(target, numbers, rng, draw=exploring.trial_points):
        trials = draw(target, numbers, rng)
        if 0 in numbers:
            trials.z[0], trials.height[0] = 3, target.log_density(np.full((1, 4), 3.0))[0]
        return trials

    monkeypatch.setattr(exploring, "trial_points", lucky)
    with pytest.warns(em.EmulantWarning, match="only one of the independent searches"):
        result = em.sample(density, np.zeros(4), spread=1, stopping=QUICK, rng=seed)
    assert not result.attrs["converged"]


def test_a_density_with_a_pole_has_no_optimum_and_is_sampled_all_the_same(seed):
    result = em.sample(lambda x: em.Gamma(0.8, 1).logpdf(x[:, 0]), [1.0], stopping=QUICK, rng=seed)
    assert_share(result, result["posterior"]["x"][..., 0] < 0.5, stats.gamma.cdf(0.5, 0.8))


@pytest.mark.parametrize("use_gradient", [False, True])
def test_climbs_and_laplace_match_a_linear_model(use_gradient):
    rng = np.random.default_rng(0)
    rows, observed = rng.normal(size=(4, 6)) * [[1], [10], [100], [1000]], rng.normal(size=4)

    def both(x):
        residual = observed - x @ rows.T
        return -0.5 * (residual**2).sum(1), residual @ rows

    prior = Joint([em.Normal(0, 1)] * 6)
    target = Target.posterior(lambda x: both(x)[0], both if use_gradient else None, prior)
    with np.errstate(all="ignore"):
        optima = Optima(*climb(target, rng.normal(size=(8, 6)), lambda *_: True, rng), np.arange(8))
    modes, precision = Modes.of(target, optima), np.eye(6) + rows.T @ rows
    assert modes.confirmed.tolist() == [True]
    factor = modes.mixture.factors[0]
    error = modes.mixture.means[0] - np.linalg.solve(precision, rows.T @ observed)
    assert error @ precision @ error < 0.05
    assert_allclose(factor.T @ precision @ factor, np.eye(6), atol=0.15)


def test_a_mixtures_density_and_gradient():
    rng = np.random.default_rng(0)
    factors = np.tril(rng.normal(size=(2, 3, 3)), -1) + np.eye(3)
    mixture = Mixture(np.array([0.3, 0.7]), rng.normal(size=(2, 3)), factors, np.array([3.0, 9]))
    parts = map(stats.multivariate_t, mixture.means, factors @ factors.mT, mixture.dof)
    z = rng.normal(size=(5, 3))
    assert_allclose(mixture.logpdf(z), np.log(mixture.weights @ [part.pdf(z) for part in parts]))
    differences = [mixture.logpdf(z + h) - mixture.logpdf(z - h) for h in 1e-6 * np.eye(3)]
    assert_allclose(mixture.gradient(z), np.transpose(differences) / 2e-6, atol=1e-6)


def test_a_spike_that_only_the_last_round_meets_is_not_passed_over(seed):
    """The search cannot see the spike: it appears once the sampler has begun to keep draws."""
    stages = set()

    def density(x):
        broad = stats.norm.logpdf(x).sum(1)
        spike = stats.norm.logpdf(x, 0.5, 0.03).sum(1) if "sampling" in stages else -np.inf
        return np.logaddexp(broad, spike)

    result = em.sample_posterior(
        density,
        dict.fromkeys("ab", em.Uniform(-10, 10)),
        progress=lambda stage, _: stages.add(stage),
        rng=seed,
    )
    posterior = result["posterior"]
    share = mean(np.hypot(posterior["a"] - 0.5, posterior["b"] - 0.5) < 0.15)
    assert abs(share.value - 0.5044) < 4.5 * share.error < 0.2
