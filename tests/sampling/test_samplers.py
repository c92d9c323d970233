import threading

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import emulant as em
from emulant import priors as pr
from emulant.draws import diagnose, sample, sample_posterior, summary
from emulant.sampling import Proposal, Stopping, chains, importance, mean, moves, workers
from emulant.sampling.fitting import fit, folds, improved, moments, split
from emulant.sampling.kernels import Adaptive
from emulant.sampling.stopping import Marginal
from emulant.sampling.target import Target

PRIORS = {
    "uniform": pr.Uniform(-1, 3),
    "beta": pr.Beta(2.85, 14, upper=15),
    "normal": pr.Normal(3, 2),
    "lognormal": pr.LogNormal(0, 0.3),
    "loguniform": pr.LogUniform(0.1, 10),
    "gamma": pr.Gamma(2, 9),
    "truncated": pr.Normal(0, 1).truncated(upper=0.5),
}
WALK = Proposal(lambda rng, x: x + rng.normal(0, 0.8, x.shape))
SCALING = Proposal(
    lambda rng, x: x * rng.lognormal(0, 1, x.shape), lambda new, old: -np.log(new).sum(1)
)

SLOPES = np.array([[1.0, 0.5, 0], [0, 2, 1], [1, 1, 1], [3, 0, -1]])
OBSERVED = np.array([1.0, -2, 0.5, 2])
COVARIANCE = np.linalg.inv(np.eye(3) + SLOPES.T @ SLOPES)
EXACT = stats.norm(COVARIANCE @ SLOPES.T @ OBSERVED, np.sqrt(np.diag(COVARIANCE)))
STANDARD = dict.fromkeys("abc", pr.Normal(0, 1))


def linear(x):
    return -0.5 * ((OBSERVED - x @ SLOPES.T) ** 2).sum(1) - 2 * np.log(2 * np.pi)


def linear_gradient(x):
    return linear(x), (OBSERVED - x @ SLOPES.T) @ SLOPES


def flat(x):
    return np.zeros(len(x))


def gamma(x):
    return pr.Gamma(2, 9).logpdf(x[:, 0])


def two_modes(x):
    left, right = stats.norm.logpdf(x, -8, 1).sum(1), stats.norm.logpdf(x, 8, 0.5).sum(1)
    return np.logaddexp(np.log(0.75) + left, np.log(0.25) + right)


def assert_within_errors(result, **exact):
    assert result.attrs["converged"] == 1
    for name, value in exact.items():
        table = result["summary"]
        assert np.all(abs(table[name] - value) < 4.5 * table[f"{name}_mcse"]), name


def assert_evidence(result, exact):
    assert (
        abs(result.attrs["log_evidence"] - exact) < 4.5 * result.attrs["log_evidence_error"] < 0.25
    )


@pytest.mark.parametrize("proposal", [None, WALK, SCALING], ids=["default", "walk", "scaling"])
def test_gamma_example(proposal, seed):
    result = sample(gamma, [1.0], proposal=proposal, rng=seed)
    assert_within_errors(result, mean=2 / 9, upper=stats.gamma.ppf(0.975, 2, scale=1 / 9))
    tail = result["posterior"]["x"][..., 0] > 0.5
    assert abs(tail.mean() - 5.5 * np.exp(-4.5)) < 4 * em.mcse(tail)
    assert_allclose(result["sample_stats"]["lp"][0], gamma(result["posterior"]["x"].values[0]))


@pytest.mark.parametrize("how", ["importance", "handed over", "chains"])
def test_either_sampler_finds_a_curved_density(how, monkeypatch, seed):
    def banana(x):
        return -0.5 * x[:, 0] ** 2 - 2 * (x[:, 1] - x[:, 0] ** 2) ** 2

    if how == "handed over":
        monkeypatch.setattr(importance.Importance, "fails", lambda *_: True)
    if how == "chains":
        monkeypatch.setattr(importance, "trained", lambda *_: None)
    result = sample(banana, [0.0, 0.0], rng=seed)
    assert result.attrs["sampler"] == ("importance" if how == "importance" else "mixture")
    assert_within_errors(result, mean=[0, 1])
    assert_evidence(result, np.log(np.pi))


def test_weighted_points_teach_a_mixture_their_own_moments(seed):
    rng = np.random.default_rng(seed)
    points = rng.uniform(-6, 6, (4000, 1))
    weights = stats.norm.pdf(points[:, 0], [[-3], [3]], [[0.5], [1]]).T @ [0.25, 0.75]
    halves = split(moments(points, weights), points, weights)
    found = improved(halves, points, weights, iterations=20)
    order = np.argsort(found.means[:, 0])
    error = 4 / np.sqrt(500)  # The narrow component has about 500 effective points.
    assert_allclose(found.means[order, 0], [-3, 3], atol=error)
    assert_allclose(found.factors[order, 0, 0], [0.5, 1], rtol=error)
    assert_allclose(found.weights[order], [0.25, 0.75], atol=error / 3)


def test_flat_likelihood_returns_the_priors(seed):
    result = sample_posterior(flat, PRIORS, rng=seed)
    lower, median, upper = np.array([p.quantile([0.025, 0.5, 0.975]) for p in PRIORS.values()]).T
    assert_within_errors(result, lower=lower, median=median, upper=upper)
    assert_evidence(result, 0)
    assert_allclose(result["sample_stats"]["log_likelihood"], 0, atol=1e-9)


MOVES = {
    "independent": lambda *args, rng: moves.independence(*args, 3, rng),
    "local": lambda *args, rng: moves.pcn(*args, 0.5, rng),
    "hamiltonian": lambda *args, rng: moves.hamiltonian(*args, 0.2, rng),
}


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("case", ["flat", "linear"])
def test_each_move_alone_finds_the_target_with_a_poor_mixture(move, case, seed):
    rng = np.random.default_rng(seed)
    prior = pr.Joint((PRIORS if case == "flat" else STANDARD).values())
    functions = (flat, lambda x: (flat(x), 0 * x)) if case == "flat" else (linear, linear_gradient)
    target = Target.posterior(*functions, prior)
    cloud = rng.normal(0, 0.9, (900, target.p)) + rng.choice([-2.0, 2.0], (900, 1)) / target.p**0.5
    mixture, z = fit(folds(cloud)), rng.normal(0, 0.3, (1500, target.p))
    last = moves.Trace(z[None], target.log_density(z)[None])
    for _ in range(40 if move == "hamiltonian" else 150):
        last = MOVES[move](target, mixture, last, rng=rng)
    x = target.values(last.z[-1])
    levels = EXACT.cdf(x).T if case == "linear" else map(pr.Prior.cdf, prior.priors, x.T)
    assert min(stats.kstest(each, "uniform").pvalue for each in levels) > 1e-4


def test_moves_that_hold_a_nuisance_fixed_keep_the_target(seed):
    rng = np.random.default_rng(seed)
    target = Target.posterior(linear, linear_gradient, pr.Joint(STANDARD.values()), [2])
    mixture = fit(folds(rng.normal(0, 0.7, (900, 3)) + rng.choice([-1.0, 1.0], (900, 1))))
    z = rng.multivariate_normal(EXACT.mean(), COVARIANCE, 4000)[:, [2, 0, 1]]
    last = moves.Trace(z[None], target.log_density(z)[None])
    for _ in range(10):
        held = last.z[-1, :, 0]
        for move in ("local", "hamiltonian"):
            last = MOVES[move](target, mixture, last, rng=rng)
        assert_array_equal(last.z[-1, :, 0], held)
        last = moves.nuisance_walk(target, mixture, last, rng)
    assert np.mean(last.z[-1] != z) > 0.95
    levels = EXACT.cdf(target.values(last.z[-1])).T
    assert min(stats.kstest(each, "uniform").pvalue for each in levels) > 1e-4


def test_a_likelihood_that_steps_in_a_nuisance(seed):
    heights = np.random.default_rng(seed).normal(0, 2, 200)

    def stepped(x):
        return linear(x[:, :3]) + heights[np.minimum(x[:, 3], 199).astype(int)]

    priors = {**STANDARD, "state": pr.Uniform(0, 200)}
    result = sample_posterior(stepped, priors, nuisance=["state"], rng=seed)
    state = np.average(np.arange(200) + 0.5, weights=np.exp(heights))
    assert_within_errors(result, mean=[*EXACT.mean(), state])
    draws = result["posterior"].to_dataset().isel(chain=0).to_dataarray().values.T
    assert_allclose(result["sample_stats"]["log_likelihood"][0], stepped(draws))


@pytest.mark.parametrize("how", ["priors", "start", "proposal"])
def test_linear_model_matches_the_closed_form(how, seed):
    def density(x):
        return linear(x) + stats.norm.logpdf(x).sum(1)

    if how == "priors":
        result = sample_posterior(linear, STANDARD, gradient=linear_gradient, rng=seed)
    else:
        result = sample(
            density, np.zeros(3), proposal=WALK if how == "proposal" else None, rng=seed
        )
    assert_within_errors(result, mean=EXACT.mean(), lower=EXACT.ppf(0.025), upper=EXACT.ppf(0.975))
    if how != "proposal":
        marginal = stats.multivariate_normal(cov=np.eye(4) + SLOPES @ SLOPES.T)
        assert_evidence(result, marginal.logpdf(OBSERVED))


@pytest.mark.parametrize("use_gradient", [False, True])
def test_many_correlated_parameters(use_gradient, seed):
    rng = np.random.default_rng(seed)
    white = np.linalg.qr(rng.normal(size=(30, 30)))[0] * np.geomspace(1, 30, 30)
    centre = rng.normal(size=30)

    def both(x):
        residual = (x - centre) @ white
        return -0.5 * (residual**2).sum(1), -residual @ white.T

    gradient = both if use_gradient else None
    result = sample(lambda x: both(x)[0], np.zeros(30), gradient=gradient, rng=seed)
    assert_within_errors(result, mean=centre)
    assert_evidence(result, 15 * np.log(2 * np.pi) - np.linalg.slogdet(white)[1])


def test_the_far_ends_of_a_thin_curved_density_are_reached(seed):
    def rosenbrock(x):
        return -(100 * (x[:, 1] - x[:, 0] ** 2) ** 2 + 4 * (1 - x[:, 0]) ** 2) / 20

    assert_within_errors(
        sample(rosenbrock, [0.0, 0.0], stopping=Stopping(0.3), rng=seed), mean=[1, 3.5]
    )


def test_gradients_are_chosen_where_they_help():
    def both(x):
        residual = (x[:, :6] - x[:, 6:12] ** 2 - 0.3 * x[:, 12:18]) / 0.05
        slope = np.hstack([-residual, 2 * residual * x[:, 6:12], 0.3 * residual]) / 0.05
        return -0.5 * (residual**2).sum(1), slope

    priors = {f"x{i}": pr.Uniform(0, 1) for i in range(18)}
    hard = sample_posterior(lambda x: both(x)[0], priors, gradient=both, rng=0)
    assert hard.attrs["converged"] and "Hamiltonian" in hard.attrs["sampler"]
    easy = sample_posterior(linear, STANDARD, gradient=linear_gradient, rng=0)
    assert "Hamiltonian" not in easy.attrs["sampler"]


@pytest.mark.parametrize("start", [[0, 0, 0], [1e6, 1e-6, 0], [2e6, -1e-5, 300]])
def test_units_and_a_distant_start_do_not_matter(start, seed):
    centre, sd = np.array([1e6, 1e-6, 0]), np.array([1e3, 1e-8, 1])
    result = sample(lambda x: stats.norm.logpdf(x, centre, sd).sum(1), start, rng=seed)
    assert_within_errors(result, mean=centre, upper=centre + 1.96 * sd)
    assert_evidence(result, 0)


@pytest.mark.parametrize(
    "where", [{"start": [-8, -8], "spread": 15}, {"start": [[-8, -8], [8, 8]]}, {"start": [0, 0]}]
)
def test_tempering_weighs_separated_modes(where, seed):
    result = sample(two_modes, **where, rng=seed)
    share = mean(result["posterior"]["x"][..., 0] > 0)
    assert abs(share.value - 0.25) < 4 * share.error < 0.05
    assert_evidence(result, 0)


def test_chains_in_different_modes_do_not_converge():
    with pytest.warns(em.EmulantWarning, match="disagree"):
        starts, stopping = [[-8.0], [-8], [8], [8]], Stopping(100, max_draws=10_000)
        result = sample(two_modes, starts, proposal=WALK, stopping=stopping, rng=0)
    assert result.attrs["converged"] == 0 and "disagree" in result.attrs["warnings"]


def test_a_chain_that_never_moves_does_not_converge():
    with pytest.warns(em.EmulantWarning, match="does not move"):
        result = sample(gamma, [1.0], proposal=Proposal(lambda rng, x: x - 5), rng=0)
    assert result.attrs["converged"] == 0
    assert diagnose(result).to_dataarray().isnull().all()


def test_the_default_sampler_does_not_converge_on_a_point_mass():
    with pytest.warns(em.EmulantWarning, match="does not move"):
        result = sample(lambda x: np.where(x[:, 0] == 1, 0, -np.inf), [1.0], rng=0)
    assert result.attrs["converged"] == 0


def test_stopping_meets_an_absolute_precision(seed):
    table = sample(gamma, [1.0], stopping=Stopping(0.004, False, 0.9), rng=seed)["summary"]
    assert 0.002 < 1.96 * max(table[f"{end}_mcse"] for end in ("mean", "lower", "upper")) <= 0.004
    assert_allclose(table["upper"], stats.gamma.ppf(0.95, 2, scale=1 / 9), atol=0.008)


@pytest.mark.parametrize("budget", [{"max_draws": 20_000}, {"max_draws": 1}, {"max_seconds": 1e-9}])
def test_a_budget_ends_the_run_and_the_result_says_so(budget):
    with pytest.warns(em.EmulantWarning, match="did not converge.*Raise max_draws"):
        result = sample(gamma, [1.0], stopping=Stopping(0.001, **budget), rng=0)
    assert result.attrs["converged"] == 0
    assert result["posterior"]["x"].size <= 20_000


@pytest.mark.parametrize("how", ["importance", "chains", "own"])
@pytest.mark.parametrize("calls", [4, 6, 10])
def test_an_interrupted_run_resumes_to_the_same_draws(tmp_path, monkeypatch, how, calls):
    proposal = SCALING if how == "own" else None
    if how == "chains":
        monkeypatch.setattr(importance, "trained", lambda *_: None)
    monkeypatch.setattr(chains, "SAVE_SECONDS", 0)
    options = {"proposal": proposal, "checkpoint": tmp_path / "run.npz", "rng": 0}
    stages = []

    def interrupt(stage, fraction):
        stages.extend([stage] * (stage != "tempering"))
        if len(stages) == calls:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sample(gamma, [1.0], progress=interrupt, **options)
    resumed = sample(gamma, [1.0], **options)
    whole = sample(gamma, [1.0], proposal=proposal, rng=0)
    assert_array_equal(resumed["posterior"]["x"], whole["posterior"]["x"])
    assert resumed.attrs["evaluations"] < whole.attrs["evaluations"]


def test_a_finished_run_is_extended_only_if_more_is_asked(tmp_path):
    def run(**options):
        return sample_posterior(linear, STANDARD, checkpoint=tmp_path / "run.npz", **options)

    first, again, finer = run(rng=0), run(rng=1), run(stopping=Stopping(0.05))
    assert_array_equal(first["posterior"]["a"], again["posterior"]["a"])
    assert finer["posterior"].sizes["draw"] > first["posterior"].sizes["draw"]


def test_a_foreign_checkpoint_is_refused_and_kept(tmp_path):
    notes, path = tmp_path / "notes.txt", tmp_path / "run.npz"
    notes.write_text("mine")
    with pytest.raises(em.InputError, match="not a checkpoint"):
        sample(gamma, [1.0], checkpoint=notes)
    assert notes.read_text() == "mine"
    sample_posterior(linear, STANDARD, checkpoint=path, rng=0)
    for likelihood, priors in [(flat, STANDARD), (flat, PRIORS)]:
        with pytest.raises(em.InputError, match="another density"):
            sample_posterior(likelihood, priors, checkpoint=path)


def test_the_result_survives_netcdf_and_satisfies_arviz(tmp_path, seed):
    result = sample_posterior(linear, STANDARD, rng=seed)
    result.to_netcdf(tmp_path / "posterior.nc")
    with xr.open_datatree(tmp_path / "posterior.nc") as again:
        assert summary(again).equals(summary(result))
        checks = diagnose(again)
    assert (checks["r_hat"] < 1.01).all()
    assert_allclose(checks["ess_bulk"], result["summary"]["ess"], rtol=0.3)
    assert list(summary(result).columns) == ["mean", "2.5%", "median", "97.5%", "sd", "ess"]
    assert "..." not in str(summary(result))


def test_a_mean_that_does_not_exist_gets_a_warning():
    with pytest.warns(em.EmulantWarning, match="extreme draws"):
        sample(lambda x: stats.cauchy.logpdf(x[:, 0]), [0.0], rng=0)


def test_nan_is_zero_density_and_is_reported(seed):
    with pytest.warns(em.EmulantWarning, match="NaN"):
        result = sample(lambda x: np.log(x[:, 0]) - 9 * x[:, 0], [1.0], rng=seed)
    assert_within_errors(result, mean=2 / 9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sample(gamma, [-1.0]), "inside the support"),
        (lambda: sample(gamma, [np.nan]), "finite"),
        (lambda: sample(lambda x: -(x**2).sum(), [0.0]), "one number for each row"),
        (lambda: sample(lambda x: -(x**2).sum(0), [0.0, 0]), "one number for each row"),
        (lambda: sample(lambda x: flat(x) + np.inf, [0.0]), r"\+inf"),
        (lambda: sample(flat, [0.0]), "finite integral"),
        (lambda: sample(gamma, [1.0], spread=-1), "spread"),
        (lambda: sample(gamma, [1.0], gradient=lambda x: x), "pair"),
        (lambda: sample(gamma, [1.0], proposal=WALK.draw), "Proposal"),
        (lambda: sample(gamma, [1.0], proposal=Proposal(lambda rng, x: x[:, 0])), "each row"),
        (lambda: sample(gamma, [1.0], stopping=0.05), "Stopping"),
        (lambda: sample_posterior(lambda x: flat(x) - np.inf, STANDARD), "only 0"),
        (lambda: sample_posterior(flat, STANDARD, nuisance=["d"]), "no parameter 'd'"),
        (lambda: sample_posterior(flat, {}), "one or more"),
        (lambda: sample_posterior(flat, {"a/b": pr.Normal(0, 1)}), "slash"),
        (lambda: Stopping(precision=0), "positive"),
        (lambda: Stopping(probability=95), "0.95"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(em.InputError, match=message):
        call()


@pytest.mark.parametrize("markov", [False, True])
@pytest.mark.parametrize(("shift", "delayed"), [(0.4, True), (5.0, False)])
def test_an_approximation_saves_exact_evaluations_and_changes_no_estimate(
    shift, delayed, markov, monkeypatch, seed
):
    calls = []
    if markov:
        monkeypatch.setattr(importance, "trained", lambda *_: None)

    def exact(x):
        calls.append(len(x))
        return stats.norm.logpdf(1, x[:, 0])

    approximation = (lambda x: stats.norm.logpdf(1 + shift, x[:, 0]), None)
    result = sample_posterior(exact, {"a": pr.Normal(0, 1)}, approximation=approximation, rng=seed)
    table = result["summary"]
    ends = stats.norm.ppf([0.025, 0.5, 0.975], 0.5, 0.5**0.5)
    for key, value in zip(("lower", "mean", "upper"), ends, strict=True):
        assert abs(table[key] - value) < 4 * table[f"{key}_mcse"]
    assert_evidence(result, stats.norm.logpdf(1, 0, 2**0.5))
    assert (sum(calls) < 2 / 3 * result.attrs["evaluations"]) == delayed


def test_draws_that_are_kept_through_a_refit_give_the_right_estimates(monkeypatch, seed):
    rounds, refitted = [], Adaptive.refitted

    def noting(kernel, target, trace, rng):
        rounds.append(trace.z)
        return refitted(kernel, target, trace, rng)

    monkeypatch.setattr(Adaptive, "refitted", noting)
    monkeypatch.setattr(importance, "trained", lambda *_: None)
    monkeypatch.setattr(chains, "TRUSTED_ESS", np.inf)  # So every kernel counts as slow,
    monkeypatch.setattr(chains, "FAR_SHORT", np.inf)  # and no round is discarded.
    result = sample_posterior(linear, STANDARD, stopping=Stopping(0.03), rng=seed)
    assert np.isin(rounds[-1][..., 0], result["posterior"]["a"]).all()
    table = result["summary"]
    assert (abs(table["mean"] - EXACT.mean()) < 4.5 * table["mean_mcse"]).all()
    marginal = stats.multivariate_normal(cov=np.eye(4) + SLOPES @ SLOPES.T)
    assert_evidence(result, marginal.logpdf(OBSERVED))


def test_an_end_in_a_thin_tail_is_judged_by_its_probability(seed):
    rng = np.random.default_rng(seed)
    shape = (32, 1000)
    draws = np.where(rng.random(shape) < 0.06, rng.uniform(-1, 1, shape), 0)
    marginals = [Marginal.of(draws + rng.normal(0, 1e-3, shape), 0.95)]
    absolute = Stopping(precision=0.1 * draws.std(), relative=False)
    assert Stopping().shortfalls(marginals) < 1 < absolute.shortfalls(marginals)


def test_an_approximation_that_hides_a_broad_part_is_dropped(seed):
    approximation = (lambda x: np.where(x[:, 0] > 1, -30.0, 0.0), None)
    priors = {"a": pr.Normal(0, 1)}
    result = sample_posterior(lambda x: 0 * x[:, 0], priors, approximation=approximation, rng=seed)
    share = mean(result["posterior"]["a"] > 1)
    assert abs(share.value - stats.norm.sf(1)) < 4.5 * share.error


def test_threads_change_no_draw(monkeypatch):
    monkeypatch.setattr(workers, "DELAY_SECONDS", 0)
    callers = set()

    def likelihood(x):
        callers.add(threading.get_ident())
        return linear(x) + 1e-3 / len(x) + np.log(abs(x[:, 0]) < 3)  # It feels the batch's size.

    alone = sample_posterior(likelihood, STANDARD, threads=1, rng=0)
    assert len(callers) == 1
    shared = sample_posterior(likelihood, STANDARD, threads=2, rng=0)
    assert len(callers) > 1 and shared.attrs["evaluations"] == alone.attrs["evaluations"]
    assert_array_equal(shared["sample_stats"]["lp"], alone["sample_stats"]["lp"])
