import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import signal, stats

from emulant import EmulantWarning, InputError
from emulant import sampling as mc


def ar1(shape, rho, rng=0):
    """Stationary chains with unit variance along the last axis."""
    noise = np.random.default_rng(rng).standard_normal(shape)
    noise[..., 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise)


def test_batch_means_follow_their_formulas():
    draws = ar1((3, 900), 0.7)

    def variance(b):
        batches = draws.reshape(-1, b).mean(1)
        return b * ((batches - draws.mean()) ** 2).sum() / (len(batches) - 1)

    assert_allclose(mc.mcse(draws, lugsail=False, batch=30) ** 2, variance(30) / 2700)
    assert_allclose(mc.mcse(draws, batch=30) ** 2, (2 * variance(30) - variance(10)) / 2700)


@pytest.mark.parametrize(("shape", "rho"), [((1, 20_000), 0.95), ((256, 200), 0.9), ((4, 900), 0)])
def test_error_matches_the_closed_form(shape, rho):
    exact = np.sqrt((1 + rho) / (1 - rho) / np.prod(shape))
    errors = [mc.mcse(ar1(shape, rho, seed)) for seed in range(20)]
    assert_allclose(np.mean(errors), exact, rtol=0.12)


def test_chains_that_disagree_have_the_error_of_their_means():
    draws = ar1((4, 2000), 0) + np.array([[-5], [-5], [5], [5]])
    assert mc.mcse(draws) > 0.9 * stats.sem(draws.mean(1))


def test_constant_draws_have_no_error_to_report():
    assert np.isnan(mc.mcse(np.full((4, 100), 0.1)))
    assert np.isnan(mc.quantiles(np.ones((4, 100)), 0.5)[0].error)
    assert np.isnan(mc.multivariate_ess(np.ones((4, 100, 2))))


@given(st.floats(1e-8, 1e8), st.floats(-1e3, 1e3), st.permutations(range(4)))
def test_units_and_chain_order_are_irrelevant(scale, shift, order):
    draws = ar1((4, 400), 0.5)
    assert_allclose(mc.mcse(scale * (draws[order] + shift)), scale * mc.mcse(draws), rtol=1e-7)


def test_labelled_draws_may_come_in_either_order():
    draws = xr.DataArray(ar1((4, 400), 0.8), dims=("chain", "draw"))
    assert mc.mcse(draws.T) == mc.mcse(draws.values)


def test_quantile_errors_match_the_closed_form(seed):
    draws, levels = ar1((8, 20_000), 0, seed), np.array([0.025, 0.5, 0.9])
    exact = np.sqrt(levels * (1 - levels) / draws.size) / stats.norm.pdf(stats.norm.ppf(levels))
    estimates = mc.quantiles(draws, levels)
    assert_allclose([each.value for each in estimates], np.quantile(draws, levels))
    own_error = 0.06  # Of the batch means and of the density, together.
    assert_allclose([each.error for each in estimates], exact, rtol=4 * own_error)


def test_multivariate_ess():
    draws = np.stack([ar1((8, 20_000), 0.8, 1), ar1((8, 20_000), 0, 2)], -1) @ [[1, 2], [3, 4]]
    assert_allclose(mc.multivariate_ess(draws), 160_000 / 3, rtol=0.1)
    assert [round(mc.minimum_ess(p)) for p in (1, 3)] == [6146, 8123]  # As in R's mcmcse.


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (3.14159, 0.021, "3.14 ± 0.02"),
        (3.14159, 0.0096, "3.14 ± 0.01"),
        (-0.001, 0.03, "0.00 ± 0.03"),
        (123456, 300, "123500 ± 300"),
        (2.3456e-9, 1e-11, "2.35e-09 ± 1e-11"),
        (2.5, np.nan, "2.5 ± nan"),
    ],
)
def test_only_supported_digits_are_shown(value, error, text):
    assert str(mc.Estimate(value, error)) == text


@pytest.mark.parametrize("draws", [np.ones((2, 9, 3)), [1, 2], [1, 2, 3, np.nan]])
def test_unusable_draws_are_refused(draws):
    with pytest.raises(InputError):
        mc.mcse(draws)


def test_independent_draws_of_the_gamma_example(seed):
    stopping = mc.Stopping(0.001, relative=False)
    mean = mc.expectation(lambda rng, n: rng.gamma(2, 1 / 9, n), stopping=stopping, rng=seed)
    tail = mc.expectation(lambda rng, n: rng.gamma(2, 1 / 9, n) > 0.5, stopping=stopping, rng=seed)
    for estimate, exact in [(mean, 2 / 9), (tail, 5.5 * np.exp(-4.5))]:
        assert estimate.converged
        assert 0.0008 < estimate.half_width() <= 0.001
        assert abs(estimate.value - exact) < 4.5 * estimate.error


def test_a_rare_event_is_waited_for_and_an_unseen_one_never_converges():
    stopping = mc.Stopping(0.01, relative=False, max_draws=500_000)
    rare = mc.expectation(lambda rng, n: rng.random(n) < 2e-4, stopping=stopping, rng=0)
    assert rare.converged and rare.value * rare.draws > 24
    with pytest.warns(EmulantWarning, match="not reached"):
        unseen = mc.expectation(lambda rng, n: np.zeros(n), stopping=stopping)
    assert not unseen.converged and unseen.draws == 500_000
