"""Which parameters the observations can constrain, judged before any calibration."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from emulant.arrays import Array, Seed, evenly
from emulant.calibration.optima import best_fits
from emulant.calibration.problem import Problem
from emulant.emulation.emulator import Emulator
from emulant.errors import InputError, unknown, warn
from emulant.parallel import one_thread
from emulant.sampling.weights import resample, steepest
from emulant.sensitivities.factors import beyond_design, sobol

SAMPLES, FEWEST = 128, 4  # Draws from the priors, and how many stay effective once weighted.
INACTIVE, WEAK, RESOLVED = 0.1, 0.3, 0.8  # Thresholds of narrowing.
LONG_NAMES = {
    "narrowing": "expected narrowing of the standard deviation from prior to posterior",
    "narrowing_alone": "expected narrowing with every other parameter known",
    "narrowing_given": "expected narrowing with the other parameter known",
    "narrowing_by_stream": "expected narrowing from one stream",
    "correlation": "expected posterior correlation",
    "information": "Fisher information, with each parameter in prior standard deviations",
    "eigenvalues": "eigenvalue of the information of all streams",
    "eigenvectors": "eigenvector of the information of all streams",
    "condition": "largest eigenvalue of the information over the smallest",
}


@one_thread()
def screen(
    emulator: Emulator | Sequence[Emulator],
    streams: Any,
    priors: Mapping[str, Any] | None = None,
    *,
    fixed: Mapping[str, Any] | None = None,
    at: Mapping[str, float] | str = "best fit",
    rng: Seed = None,
) -> xr.Dataset:
    """Predict how far the streams will narrow each parameter, from their Fisher information.

    The first four arguments are those of `calibrate`, whose error model is used. Categories have
    no derivative, so they are not screened.

    Parameters
    ----------
    at : "best fit", "priors" or dict
        Where the model is linearised: at a least-squares fit to the observations; at draws from the
        priors, whatever the observed values; or at these values, with the rest at prior medians.

    Returns
    -------
    Dataset
        `narrowing` is 1 - posterior sd / prior sd. `status` is "constrained", "weak", "inactive"
        or "trades off", and `advice` says what would help. The `information` of each stream, and
        the `eigenvalues`, `eigenvectors` and `condition` of their sum, are in units of `prior_sd`.
    """
    problem = Problem.of(emulator, streams, priors, fixed)
    space, names = problem.parameters.space, problem.parameters.numbers
    if not names:
        raise InputError("Only categories are free, and they have no derivative. Use calibrate.")
    sd = np.array([problem.priors[name].standard_deviation for name in names])
    each = fisher_information(problem, _points(problem, at, np.random.default_rng(rng)), names, sd)
    local, identity = each.sum(0), np.eye(len(names))
    posterior = np.linalg.inv(identity + local)
    variance, precision = posterior.diagonal(0, 1, 2), 1 + local.diagonal(0, 1, 2)
    given = _narrowing(variance[:, :, None] - posterior**2 / variance[:, None])
    correlation = posterior.mean(0) / np.sqrt(np.outer(variance.mean(0), variance.mean(0)))
    coupling = np.mean(abs(local) / np.sqrt(precision[:, :, None] * precision[:, None]), axis=0)
    values, vectors = (part[..., ::-1] for part in np.linalg.eigh(local[0]))
    vectors *= np.sign(vectors[abs(vectors).argmax(0), range(len(names))])
    by_stream = np.linalg.inv(identity + each).diagonal(0, 2, 3).swapaxes(0, 1)
    pair = ("parameter", "other")
    variables = {
        "narrowing": ("parameter", _narrowing(variance)),
        "narrowing_alone": ("parameter", _narrowing(1 / precision)),
        "narrowing_given": (pair, np.where(identity, np.nan, given)),
        "narrowing_by_stream": (("stream", "parameter"), _narrowing(by_stream)),
        "correlation": (pair, correlation),
        "information": (("stream", *pair), each[:, 0]),
        "eigenvalues": ("direction", values.clip(0)),
        "eigenvectors": (("direction", "parameter"), vectors.T),
        "condition": ((), values[0] / values[-1] if values[-1] > 1e-14 * values[0] else np.inf),
    }
    result = xr.Dataset(
        {k: (*v, {"long_name": LONG_NAMES[k], "units": "1"}) for k, v in variables.items()},
        {"parameter": names, "other": names, "stream": [group.name for group in problem.groups]},
    )
    status, advice = zip(*(_verdict(result, i, row) for i, row in enumerate(coupling)), strict=True)
    return result.assign(
        prior_sd=("parameter", sd, {"long_name": "standard deviation of the prior"}),
        status=("parameter", list(status)),
        advice=("parameter", list(advice)),
    ).assign_attrs(warnings=warn(beyond_design(space, {k: problem.priors[k] for k in names})))


def _points(problem: Problem, at: Mapping[str, float] | str, rng: np.random.Generator) -> Array:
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
    points = problem.joint.from_unit(sobol(len(problem.names), rng).random(SAMPLES))
    if at == "priors":
        return np.vstack([medians, points])
    fits, free = best_fits(problem), len(problem.parameters.priors)
    points[:, :free] = fits[problem.log_density(fits).argmax(), :free]
    fit = problem.log_likelihood(points)
    chosen = resample(steepest(fit, FEWEST) * fit, rng)
    return np.asarray(evenly(points[chosen[np.argsort(-fit[chosen])]], 32))


def fisher_information(problem: Problem, points: Array, names: list[str], sd: Array) -> Array:
    """Return JᵀPJ for each stream and point, with shape (streams, points, p, p)."""
    slopes = []
    for name, scale in zip(names, sd, strict=True):
        parameter = problem.parameters.space[name]
        step = 1e-3 * min(scale, parameter.largest - parameter.smallest or scale)
        move = step * (np.array(problem.names) == name)
        moved = problem.evaluate(np.vstack([points + move, points - move]))
        slopes.append(
            [np.subtract(*np.split(w, 2)) * scale / (2 * step) for *_, (w, _, _) in moved]
        )
    jacobians = (np.stack(columns, axis=-1) for columns in zip(*slopes, strict=True))
    precisions = problem.precisions(points).values()
    return np.array([j.mT @ p @ j for j, (_, p) in zip(jacobians, precisions, strict=True)])


def _narrowing(variances: Array) -> Array:
    """Turn posterior over prior variances at each point into one expected narrowing."""
    return np.asarray(1 - np.sqrt(variances.mean(0).clip(0, 1)))


def _verdict(result: xr.Dataset, i: int, coupling: Array) -> tuple[str, str]:
    """Judge parameter i, whose `coupling` with another is near one if they act alike."""
    names, own = result["parameter"].to_numpy(), result.isel(parameter=i)
    narrowing, alone = float(own["narrowing"]), float(own["narrowing_alone"])
    if alone < INACTIVE:
        return "inactive", (
            f"The streams hardly depend on {names[i]}, so its posterior will be its prior. Fix it, "
            "give it a stronger prior, or add a stream in which its total index is large."
        )
    if narrowing < RESOLVED and 1 - alone < (1 - narrowing) / 2:
        coupling[i] = 0
        partners = " and ".join(names[coupling >= 0.8 * coupling.max()])
        best = own["narrowing_given"].idxmax().item()
        return "trades off", (
            f"{names[i]} trades off with {partners}, and is not separately identifiable. It "
            f"narrows by {narrowing:.0%}, or by {float(own['narrowing_given'].max()):.0%} if "
            f"{best} is fixed. Fix it, give it a stronger prior, or add a stream that parts them."
        )
    if narrowing < WEAK:
        return "weak", (
            f"{names[i]} narrows by only {narrowing:.0%}, so its prior will shape the result. Give "
            "it a stronger prior, or add a stream in which its total index is large."
        )
    return "constrained", ""
