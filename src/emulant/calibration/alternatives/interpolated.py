"""Drignei's Approach 1: emulate the likelihood of the runs, and sample from that."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from emulant.arrays import Array, Seed
from emulant.calibration.alternatives.inferred import PILOT
from emulant.calibration.alternatives.modes import false_modes
from emulant.calibration.build import shared_names
from emulant.calibration.comparison import Comparison
from emulant.calibration.model import Group
from emulant.calibration.posterior import sample_problem
from emulant.calibration.problem import Emulators, Problem, Streams
from emulant.calibration.stated_priors import Priors
from emulant.calibration.surrogate import SimulatorModel
from emulant.emulation.fitting import fit, fit_quietly
from emulant.emulation.output import Output
from emulant.emulation.space import Parameter, Space
from emulant.errors import InputError, unknown, warn
from emulant.priors import Prior, Uniform
from emulant.sampling import Stopping

# The held-out error that each scale can bear: of the log likelihood, or of a density with peak 1.
BEARABLE = {"log": 1.0, "density": 0.2}
NEGLIGIBLE = 0.2  # An error of the log likelihood for which no other transform is tried.
CEILINGS = (2, 8, 0.5, 32)  # Above the best run, as multiples of the best runs' depth.
FEWEST_RUNS = 10
BEST_SHARE, FEWEST_BEST = 0.05, 5  # The error is judged at the most likely runs.
STEP = 1e-6  # Of the priors' widths, in finite differences.


class InterpolationError(InputError):
    """The runs' likelihood cannot be interpolated, or not well enough to give a posterior."""


def interpolate_posterior(
    emulator: Emulators,
    streams: Streams,
    priors: Priors = None,
    *,
    scale: str = "log",
    fixed: Mapping[str, object] | None = None,
    stopping: Stopping | None = None,
    rng: Seed = None,
) -> xr.DataTree:
    """Evaluate the likelihood at the emulator's runs, emulate that scalar, and sample from it.

    This is Drignei's Approach 1. Use it as a check on `calibrate`, which is his Approach 2.

    Parameters
    ----------
    emulator, streams, priors, fixed, stopping, rng
        As in `calibrate`. Every stream's output must come from the same runs.
    scale : {"log", "density"}
        Emulate the log likelihood and add the prior exactly, or emulate the posterior density.

    Returns
    -------
    xarray.DataTree
        `posterior`, `sample_stats` and `summary` as from `calibrate`, and the `log_likelihood` of
        the `runs`. The attributes hold the `held_out_error`, and count the `modes`, the
        `false_modes` and their `false_mass`.

    Raises
    ------
    InputError
        If the log likelihood of the best runs, each held out, is missed by more than 1. The message
        says why: the runs have variability of their own, or too few lie in the posterior.

    References
    ----------
    D. Drignei, "Matching heterogeneous observations and computational models" (talk).

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (0, 1)}, 20, rng=0)
    >>> emulator = em.fit(runs.assign(y=2 * runs["a"]))
    >>> stream = em.Stream("y", 1.0, sd=0.2, discrepancy=None)
    >>> result = em.interpolate_posterior(emulator, stream, rng=0)
    >>> round(result["summary"]["median"].item(), 1)
    0.5
    """
    problem, generator = Problem.of(emulator, streams, priors, fixed), np.random.default_rng(rng)
    surface = Surface.of_runs(problem, scale)
    return surface.sample(
        problem, sample_problem(problem, PILOT, rng=generator), stopping, generator
    )


@dataclass(frozen=True, eq=False)
class Surface(Problem):
    """A problem with no streams, whose `output` is minus the log likelihood, or the density.

    `error` is that output's held-out error at the best of the `runs`.
    """

    runs: xr.Dataset
    output: Output
    scale: str
    error: float

    @classmethod
    def of_runs(cls, problem: Problem, scale: str) -> "Surface":
        """Interpolate a problem's likelihood between its runs."""
        if scale not in BEARABLE:
            raise unknown("scale", scale, BEARABLE)
        parameters = problem.parameters
        comparisons = [each for group in problem.groups for each in group.comparisons]
        _check_plain(comparisons, problem.groups)
        design = _common_design(comparisons, parameters.space)
        logs = problem.run_log_likelihood(_outputs(comparisons))
        runs = xr.Dataset({"log_likelihood": ("run", logs)}, parameters.space.coordinates(design))
        if (count := np.isfinite(logs).sum()) < FEWEST_RUNS:
            raise InterpolationError(
                f"Approach 1 needs {FEWEST_RUNS} runs with every observed value, and there are "
                f"{count}. Use calibrate."
            )
        if scale == "density":
            logs = logs + parameters.log_prior(design[:, parameters.free])
            flat = {k: _flat(prior, parameters.space[k]) for k, prior in parameters.priors.items()}
            parameters = replace(parameters, priors=flat, odds={}, blocks=())

        depth = np.nanmax(logs) - logs
        best = np.argsort(depth)[: max(int(BEST_SHARE * count), FEWEST_BEST)]  # NaN sorts last.
        if scale == "density":
            output, error = _emulated(runs, np.exp(-depth), best, None, parameters.space)
        else:
            output, error = _emulated_depth(runs, depth, best, parameters.space)
            if error > BEARABLE[scale]:
                raise InterpolationError(
                    "Approach 1 gives no posterior here: at the best runs, each held out, it "
                    f"misses the log likelihood by {error:.3g}. "
                    + _cause(problem, comparisons, depth, best)
                )
        return cls(parameters, [], [], runs, output, scale, error)

    def sample(
        self, problem: Problem, reference: xr.DataTree, stopping: Stopping | None, rng: Seed
    ) -> xr.DataTree:
        """Sample the surface, and judge its modes by the problem's own posterior, the reference."""
        result = sample_problem(self, stopping, rng=rng)
        counts, warnings = false_modes(self, self.points(result), problem, reference)
        if self.error > BEARABLE[self.scale]:
            warnings.append(
                f"At the best runs, Approach 1 misses the held-out density by {self.error:.2g} of "
                "its peak, so its posterior is not reliable. Use scale='log', or add runs there."
            )
        result["runs"] = xr.DataTree(self.runs)
        result.attrs |= {
            "log_evidence": np.nan,
            "log_evidence_error": np.nan,
            "log_normalising_constant": np.nan,
            "evidence_withheld": "The likelihood is interpolated.",
            "held_out_error": self.error,
            **counts,
            "warnings": warn(warnings, result.attrs["warnings"]),
        }
        return result

    def log_likelihood(self, x: Array) -> Array:
        model = self.output.model
        latent = model.mean + model.weights(self.parameters.values(x)) @ model.loadings
        if self.scale == "log":
            return np.asarray(self.parameters.log_odds(x) - self.output.natural(latent[:, 0]))
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(latent[:, 0].clip(0)))

    def gradient(self, x: Array) -> tuple[Array, Array]:
        steps = STEP * np.array([np.ptp(p.quantile([0.1, 0.9])) for p in self.priors.values()])
        value, *moved = (self.log_likelihood(x + step) for step in (0, *np.diag(steps)))
        with np.errstate(invalid="ignore"):
            return value, np.nan_to_num((moved - value).T / steps, posinf=0, neginf=0)


def _check_plain(comparisons: list[Comparison], groups: list[Group]) -> None:
    """Refuse streams for which a run's own likelihood is not the product of their normal ones."""
    if any(isinstance(each.output.model, SimulatorModel) for each in comparisons):
        raise InterpolationError(
            "Approach 1 interpolates runs, and a Simulator has none. Use calibrate."
        )
    if any(each.controls for each in comparisons):
        raise InterpolationError("Approach 1 takes no control inputs. Use calibrate.")
    if any(group.response for group in groups) or shared_names([g.comparisons for g in groups]):
        raise InterpolationError(
            "Approach 1 takes only normal errors that no two streams share. Use calibrate."
        )


def _common_design(comparisons: list[Comparison], space: Space) -> Array:
    first, *others = (each.emulator.design for each in comparisons)
    if first.shape[1] < len(space.names) or not all(np.array_equal(first, d) for d in others):
        raise InterpolationError(
            "Approach 1 needs every stream's output from the same runs. Use calibrate."
        )
    return first


def _outputs(comparisons: list[Comparison]) -> dict[str, xr.DataArray]:
    return {each.stream.output: each.emulator.runs()[each.stream.output] for each in comparisons}


def _flat(prior: Prior, parameter: Parameter) -> Prior:
    """Return a flat prior on the part of the design that this prior allows."""
    bounds = np.clip(prior.support, parameter.lower, parameter.upper + bool(parameter.levels))
    return Uniform(*bounds)


def _emulated(
    runs: xr.Dataset, values: Array, best: Array, lower: float | None, space: Space
) -> tuple[Output, float]:
    """Emulate values, or the log of their excess over `lower`. Return the error at the best too."""
    chosen: dict[str, object] = {
        "method": "basis",
        "outputs": ["values"],
        "transform": None if lower is None else (lower, np.inf),
        "errors": {},
        "keep_extremes": True,
    }
    options = (fit.__kwdefaults__ or {}) | chosen
    output = fit_quietly(runs.assign(values=("run", values)), options, space)["values"]
    latent = output.model.mean + output.held_out[0] @ output.model.loadings
    errors = np.full(len(values), np.nan)
    errors[output.used] = output.natural(latent[:, 0]) - values[output.used]
    return output, float(np.sqrt(np.nanmean(errors[best] ** 2)))


def _emulated_depth(
    runs: xr.Dataset, depth: Array, best: Array, space: Space
) -> tuple[Output, float]:
    """Emulate the log likelihood's depth below the best run's.

    It grows steeply, so the log of the depth below several ceilings is tried too.
    """
    candidates = []
    for lower in (None, *(-ceiling * (1 + depth[best].max()) for ceiling in CEILINGS)):
        candidates.append(_emulated(runs, depth, best, lower, space))
        if candidates[-1][1] < NEGLIGIBLE:
            break
    return min(candidates, key=lambda pair: pair[1])


def _cause(problem: Problem, comparisons: list[Comparison], depth: Array, best: Array) -> str:
    """Say why the likelihood cannot be interpolated: it is noisy, or else the runs are too few.

    Its noise is the change at the best runs when each is replaced by the emulator's forced mean.
    """
    both = {}
    for each in comparisons:
        name, output = each.stream.output, each.emulator[each.stream.output]
        own = output.layout.flatten(_outputs([each])[name].isel(run=best))
        forced = output.moments(each.emulator.design[best], forced_mean=True)[0]
        both[name] = output.layout.restore(np.vstack([own, forced]), ["run"])
    noise = np.std(np.subtract(*problem.run_log_likelihood(both).reshape(2, -1)))
    if noise > BEARABLE["log"]:
        return (
            f"Each run has variability of its own, which moves its log likelihood by {noise:.3g} "
            "whatever the parameters. Use calibrate, which allows for that; or give runs without "
            "it, and state it among the streams' errors."
        )
    return (
        f"The runs are too far apart for so narrow a posterior: the best {len(best)} already "
        f"differ by {depth[best].max():.3g}. Use calibrate, or add runs near the posterior."
    )
