"""Which parameters the observations can constrain, judged before any calibration."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from emulant.arrays import Array, Seed, evenly
from emulant.calibration.optima import best_fits
from emulant.calibration.problem import Emulators, Problem, Streams
from emulant.calibration.stated_priors import Priors
from emulant.errors import InputError, unknown, warn
from emulant.parallel import one_thread
from emulant.sampling.weights import resample
from emulant.sensitivities.factors import beyond_design, sobol

SAMPLES = 128  # Draws from the priors.
AVERAGED = 32  # The values of the error terms over which the best fit's information is averaged.
STEP = 1e-3  # For slopes, in standard deviations of the prior.
SLICE = 200  # The quantiles of its prior at which a parameter is tried.
RULED_OUT = 4.5  # The fall in log likelihood at three standard deviations.
INACTIVE, WEAK, RESOLVED = 0.1, 0.3, 0.8  # Thresholds of narrowing.
ALIKE = 0.8  # A parameter trades off with those whose coupling is this near its largest.
LONG_NAMES = {
    "narrowing": "expected narrowing of the standard deviation from prior to posterior",
    "narrowing_alone": "expected narrowing with every other parameter known",
    "narrowing_given": "expected narrowing with the other parameter known",
    "narrowing_by_stream": "expected narrowing from one stream",
    "influence": "root mean square effect over the priors, in standard deviations of the errors",
    "correlation": "expected posterior correlation",
    "information": "Fisher information, with each parameter in prior standard deviations",
    "eigenvalues": "eigenvalue of the information of all streams",
    "eigenvectors": "eigenvector of the information of all streams",
    "condition": "largest eigenvalue of the information over the smallest",
}


@one_thread()
def screen(
    emulator: Emulators,
    streams: Streams,
    priors: Priors = None,
    *,
    fixed: Mapping[str, object] | None = None,
    at: Mapping[str, float] | str = "best fit",
    rng: Seed = None,
) -> xr.Dataset:
    """Predict how far the streams will narrow each parameter, from their Fisher information.

    A slope says nothing of a cliff elsewhere, so each parameter is also moved across its whole
    prior before it is called inactive. Categories have no slope, and are not screened.

    Parameters
    ----------
    emulator, streams, priors, fixed
        As for `calibrate`, whose error model is used.
    at : "best fit", "priors" or dict
        Where the model is linearised: at a least-squares fit to the observations; at draws from the
        priors, whatever the observed values; or at these values, with the rest at prior medians.

    Returns
    -------
    Dataset
        `narrowing` is 1 - posterior sd / prior sd, and `influence` the effect over the whole prior.
        `status` is "constrained", "weak", "trades off", "locally flat" or "inactive", and `advice`
        says what would help. The `information` of each stream, and the `eigenvalues`,
        `eigenvectors` and `condition` of their sum, are in units of `prior_sd`.

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (0, 1), "b": (0, 1)}, 20, rng=0)
    >>> emulator = em.fit(runs.assign(y=2 * runs["a"]))
    >>> stream = em.Stream("y", 1.0, sd=0.1, discrepancy=None)
    >>> em.screen(emulator, stream, rng=0)["status"].values.tolist()
    ['constrained', 'inactive']
    """
    problem, generator = Problem.of(emulator, streams, priors, fixed), np.random.default_rng(rng)
    parameters = problem.parameters
    names = [name for name in parameters.numbers if name not in parameters.hyperparameters]
    if not names:
        raise InputError("Only categories are free, and they have no derivative. Use calibrate.")
    sd = np.array([problem.priors[name].standard_deviation for name in names])
    points = _points(problem, at, names, sd, generator)
    information = fisher_information(problem, points, names, sd)

    influence = _influence(problem, points, names, generator)
    variables = _linearised(information) | {"influence": ("parameter", influence)}
    result = xr.Dataset(
        {k: (*v, {"long_name": LONG_NAMES[k], "units": "1"}) for k, v in variables.items()},
        {"parameter": names, "other": names, "stream": [group.name for group in problem.groups]},
    )
    verdicts = [
        _verdict(
            result, name, coupling, _cliff(problem, points[0], name) if at == "best fit" else ""
        )
        for name, coupling in zip(names, _coupling(information.sum(0)), strict=True)
    ]
    status, advice = zip(*verdicts, strict=True)
    warnings = warn(beyond_design(parameters.space, {k: problem.priors[k] for k in names}))
    return result.assign(
        prior_sd=("parameter", sd, {"long_name": "standard deviation of the prior"}),
        status=("parameter", list(status)),
        advice=("parameter", list(advice)),
    ).assign_attrs(warnings=warnings)


def fisher_information(
    problem: Problem, points: Array, names: list[str], sd: Array, emulated: bool = True
) -> Array:
    """Return JᵀPJ (streams, points, p, p), for the slopes J of the weights and their precision P.

    Each parameter is in units of its `sd`. Unless `emulated`, the blocks' variances count as zero.
    """
    slopes = []
    for name, scale in zip(names, sd, strict=True):
        parameter = problem.parameters.space[name]
        step = STEP * min(scale, parameter.largest - parameter.smallest or scale)
        move = step * (np.array(problem.names) == name)
        changes = _changes(problem, points - move, points + move)
        slopes.append([change * scale / (2 * step) for change in changes])
    jacobians = (np.stack(columns, axis=-1) for columns in zip(*slopes, strict=True))
    precisions = (
        solver.precision(state.weights, emulated * state.variances, state.nuisance)
        for _, solver, state in problem.evaluate(points)
    )
    return np.array([j.mT @ p @ j for j, p in zip(jacobians, precisions, strict=True)])


def _changes(problem: Problem, before: Array, after: Array) -> list[Array]:
    """Return the change in each stream's weights between two sets of points."""
    both = problem.evaluate(np.vstack([after, before]))
    return [np.subtract(*np.split(state.weights, 2)) for *_, state in both]


def _points(
    problem: Problem,
    at: Mapping[str, float] | str,
    names: list[str],
    sd: Array,
    rng: np.random.Generator,
) -> Array:
    """Return the points to average over. The first is the one whose information is reported."""
    medians = problem.joint.quantile(np.full((1, len(problem.names)), 0.5))
    if isinstance(at, Mapping):
        for name, value in at.items():
            if name not in problem.parameters.priors:
                raise unknown("free parameter", name, problem.parameters.priors)
            medians[:, problem.names.index(name)] = problem.parameters.space[name].encode(value)
        return medians
    if at not in ("best fit", "priors"):
        raise unknown("place to screen called", at, ("best fit", "priors"))
    if at == "priors":
        return np.vstack([medians, _prior_points(problem, rng)])
    fits = best_fits(problem)
    points = _with_errors(problem, fits[problem.log_density(fits).argmax()], names, sd, rng)
    return np.asarray(points[np.argsort(-problem.log_likelihood(points))])


def _with_errors(
    problem: Problem, best: Array, names: list[str], sd: Array, rng: np.random.Generator
) -> Array:
    """Return copies of the best fit, with error terms that are drawn from their posterior.

    Draws of their priors seldom have errors as small as good data show, so they come from the
    tabulated problem. The parameters are integrated out by Laplace's approximation, since a fit
    hides any error that it can absorb. Each stream bears an equal share of that Occam factor.
    """
    fast = problem.tabulated(np.vstack([best, _prior_points(problem, rng)]))
    trials, n_free = _prior_points(fast, rng), len(problem.parameters.priors)
    trials[:, :n_free] = best[:n_free]
    information, n_streams = fisher_information(fast, trials, names, sd), len(fast.groups)
    log_occam = -np.linalg.slogdet(np.eye(len(names)) + n_streams * information)[1] / 2
    columns = [trials[:AVERAGED, :n_free]]
    for (_, solver, state), own in zip(fast.evaluate(trials), log_occam, strict=True):
        chosen = resample(solver.log_likelihood(*state) + own / n_streams, rng)
        columns.append(state.nuisance[evenly(chosen, AVERAGED)])
    return fast.natural(np.hstack(columns), rng)[0]


def _prior_points(problem: Problem, rng: np.random.Generator) -> Array:
    return problem.joint.from_unit(sobol(len(problem.names), rng).random(SAMPLES))


def _linearised(information: Array) -> dict[str, tuple[str | tuple[str, ...], Array]]:
    """Return what follows from the streams' information if the priors are normal."""
    total, identity = information.sum(0), np.eye(information.shape[-1])
    posterior = np.linalg.inv(identity + total)
    variance = posterior.diagonal(0, 1, 2)
    given_other = variance[:, :, None] - posterior**2 / variance[:, None]
    by_stream = np.linalg.inv(identity + information).diagonal(0, 2, 3).swapaxes(0, 1)
    sd = np.sqrt(variance.mean(0))

    values, vectors = (part[..., ::-1] for part in np.linalg.eigh(total[0]))
    vectors *= np.sign(vectors[abs(vectors).argmax(0), range(len(values))])
    condition = values[0] / values[-1] if values[-1] > 1e-14 * values[0] else np.inf
    pair = ("parameter", "other")
    return {
        "narrowing": ("parameter", _narrowing(variance)),
        "narrowing_alone": ("parameter", _narrowing(1 / (1 + total.diagonal(0, 1, 2)))),
        "narrowing_given": (pair, np.where(identity, np.nan, _narrowing(given_other))),
        "narrowing_by_stream": (("stream", "parameter"), _narrowing(by_stream)),
        "correlation": (pair, posterior.mean(0) / np.outer(sd, sd)),
        "information": (("stream", *pair), information[:, 0]),
        "eigenvalues": ("direction", values.clip(0)),
        "eigenvectors": (("direction", "parameter"), vectors.T),
        "condition": ((), np.asarray(condition)),
    }


def _narrowing(variances: Array) -> Array:
    """Turn posterior over prior variances at each point into one expected narrowing."""
    return np.asarray(1 - np.sqrt(variances.mean(0).clip(0, 1)))


def _coupling(information: Array) -> Array:
    """Return a matrix that is near one where two different parameters act alike."""
    root = np.sqrt(1 + information.diagonal(0, 1, 2))
    coupling = np.mean(abs(information) / (root[:, :, None] * root[:, None]), axis=0)
    return np.asarray(coupling * (1 - np.eye(len(coupling))))


def _influence(problem: Problem, at: Array, names: list[str], rng: np.random.Generator) -> Array:
    """Return Jansen's total effect of each parameter, weighed by the precision `at` some points.

    In a linear model its square is the Fisher information. Unlike that, it sees every cliff.
    """
    first, second = _prior_points(problem, rng), _prior_points(problem, rng)
    precisions = [precision.mean(0) for _, precision in problem.precisions(at).values()]
    squares = []
    for name in names:
        redrawn = np.where(np.array(problem.names) == name, rng.permutation(second), first)
        pairs = zip(_changes(problem, first, redrawn), precisions, strict=True)
        squares.append(sum(np.vecdot(change @ p, change).mean() / 2 for change, p in pairs))
    return np.sqrt(np.maximum(squares, 0))


def _cliff(problem: Problem, best: Array, name: str) -> str:
    """Say which values of one parameter the streams rule out, with the others at the best fit."""
    values = problem.priors[name].quantile((np.arange(SLICE) + 0.5) / SLICE)
    points = np.where(np.array(problem.names) == name, values[:, None], best)
    fit = problem.log_likelihood(points)
    kept = fit > fit.max() - RULED_OUT
    if kept.all():
        return ""
    low, high = values[kept][[0, -1]]
    sides = [f"below {low:.3g}"] * (not kept[0]) + [f"above {high:.3g}"] * (not kept[-1])
    where = " and ".join(sides) or f"near {np.median(values[~kept]):.3g}"
    return f"They rule out values {where}, which hold {1 - kept.mean():.0%} of its prior."


def _verdict(result: xr.Dataset, name: str, coupling: Array, cliff: str) -> tuple[str, str]:
    """Return one parameter's status, and the advice that goes with it."""
    own = result.sel(parameter=name)
    narrowing, alone = float(own["narrowing"]), float(own["narrowing_alone"])
    influence = float(own["influence"])
    if alone < INACTIVE and (cliff or 1 - 1 / np.hypot(1, influence) > WEAK):
        elsewhere = f"Over its prior it moves them by {influence:.2g} standard deviations."
        return "locally flat", (
            f"The streams hardly depend on {name} where they were screened, but do elsewhere. "
            f"{cliff or elsewhere} Keep it free."
        )
    if alone < INACTIVE:
        return "inactive", (
            f"The streams hardly depend on {name}, so its posterior will be its prior. Fix it, "
            "give it a stronger prior, or add a stream in which its total index is large."
        )
    if narrowing < RESOLVED and 1 - alone < (1 - narrowing) / 2:
        partners = " and ".join(result["other"].data[coupling >= ALIKE * coupling.max()])
        best = own["narrowing_given"].idxmax().item()
        return "trades off", (
            f"{name} trades off with {partners}, and is not separately identifiable. It "
            f"narrows by {narrowing:.0%}, or by {float(own['narrowing_given'].max()):.0%} if "
            f"{best} is fixed. Fix it, give it a stronger prior, or add a stream that parts them."
        )
    if narrowing < WEAK:
        return "weak", (
            f"{name} narrows by only {narrowing:.0%}, so its prior will shape the result. Give "
            "it a stronger prior, or add a stream in which its total index is large."
        )
    return "constrained", ""
