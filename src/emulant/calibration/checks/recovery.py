"""Calibrate against runs that the emulator has not seen, whose true parameters are known."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import ndtri

from emulant.arrays import Array, Seed
from emulant.calibration.adjustments.inflation import inside_first
from emulant.calibration.errors.noise import Noise
from emulant.calibration.model import EMULATOR, REPORTED
from emulant.calibration.posterior import sample_problem
from emulant.calibration.problem import Problem, Streams
from emulant.calibration.streams import JointStreams, Stream
from emulant.emulation.emulator import Emulator
from emulant.emulation.fitting import fit_quietly
from emulant.errors import EmulantWarning, InputError, warn
from emulant.sampling import Progress, Stopping

DRAWS = 300_000  # Enough for tempering. An interval's Monte Carlo error averages out of coverage.
NOISE = 0.1  # With no streams, the observations' error as a share of the runs' spread.


def recover(
    emulator: Emulator,
    streams: Streams | None = None,
    priors: Mapping[str, object] | None = None,
    *,
    runs: int = 30,
    folds: int = 5,
    probability: float = 0.9,
    progress: Progress | None = None,
    rng: Seed = None,
) -> xr.Dataset:
    """Check that the posterior's intervals hold the truth as often as they claim.

    Runs from inside the design are held out, and the emulator is fitted again without them. Each
    is observed as the streams are, with simulated errors, and calibrated.

    Parameters
    ----------
    emulator : Emulator
        From `fit`, with its ensemble still at hand.
    streams : Stream or list of Stream, optional
        They give the coordinates, gaps, operators and errors; their values are not used. The
        default observes every output in full, with errors of a tenth of the runs' spread.
    priors : dict, optional
        As for `calibrate`.
    runs, folds : int
        How many runs to hold out, and over how many fits to share them.
    probability : float
        The probability of the central intervals.

    Returns
    -------
    Dataset
        `truth`, `lower`, `median`, `upper` and `rank` (the posterior probability below the truth)
        over (run, parameter). Over `parameter`, the `coverage` and the mean `width` as a share of
        the prior's. The attributes hold their averages, and the `coverage_error`.

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (0, 1)}, 20, rng=0)
    >>> emulator = em.fit(runs.assign(y=2 * runs["a"]))
    >>> stream = em.Stream("y", 1.0, sd=0.1, discrepancy=None)
    >>> em.recover(emulator, stream, runs=2, folds=1, rng=0)["truth"].shape
    (2, 1)
    """
    emulator.runs()  # Refuse at once if there are none.
    generator = np.random.default_rng(rng)
    stopping = Stopping(0.3, probability=probability, max_draws=DRAWS)
    streams = _everything(emulator) if streams is None else streams
    template = Problem.of(emulator, streams, priors)
    if template.parameters.per_stream:
        raise InputError(
            "A held-out run has one value of each parameter, so recover cannot test PerExperiment. "
            "Give each parameter one prior."
        )
    space, names = emulator.space, template.parameters.numbers
    truths = emulator.design[:, [space.names.index(name) for name in names]]
    chosen = _inside(template, truths, runs, folds, generator)
    results = []
    for run, problem in _problems(emulator, template, streams, priors, chosen, folds, generator):
        with warnings.catch_warnings(action="ignore", category=EmulantWarning):
            posterior = sample_problem(problem, stopping, rng=generator)["posterior"]
        draws = np.column_stack([posterior[name].to_numpy().ravel() for name in names])
        ends = np.quantile(draws, [(1 - probability) / 2, 0.5, (1 + probability) / 2], axis=0)
        results.append([truths[run], *ends, (draws < truths[run]).mean(0)])
        if progress:
            progress("recovery", len(results) / len(chosen))
    keys = ("truth", "lower", "median", "upper", "rank")
    table = xr.Dataset(
        {
            k: (("run", "parameter"), v)
            for k, v in zip(keys, np.swapaxes(results, 0, 1), strict=True)
        },
        {"run": emulator.runs()["run"].to_numpy()[chosen], "parameter": names},
    )
    tails = [(1 - probability) / 2, (1 + probability) / 2]
    widths = np.array([np.ptp(template.priors[name].quantile(tails)) for name in names])
    return _scored(table.sortby("run"), truths, widths, probability)


def _everything(emulator: Emulator) -> list[Stream]:
    streams = []
    for name, output in emulator.outputs.items():
        runs = emulator.runs()[name].isel(run=output.used)
        sd = NOISE * float(np.sqrt(runs.var("run").mean()))
        streams.append(
            Stream(name, output.layout.restore(np.where(output.layout.valid, 0.0, np.nan)), sd=sd)
        )
    return streams


def _inside(
    template: Problem, truths: Array, runs: int, folds: int, rng: np.random.Generator
) -> Array:
    """Choose runs at random, first among those that are at the fewest ends of the design."""
    used = [item.output.used for group in template.groups for item in group.comparisons]
    if not truths.size or not 1 <= folds <= runs:
        raise InputError(
            f"Recovery has {runs} runs, {folds} folds and {truths.shape[1]} numerical parameters. "
            "Give at least one of each, and no more folds than runs."
        )
    usable, ends = inside_first(truths, np.flatnonzero(np.all(used, axis=0)))
    order = np.argsort(ends + rng.random(len(usable)))
    return np.asarray(usable[order[: min(runs, max(len(usable) * folds // 5, 1))]])


def _problems(
    emulator: Emulator,
    template: Problem,
    streams: Streams,
    priors: Mapping[str, object] | None,
    chosen: Array,
    folds: int,
    rng: np.random.Generator,
) -> Iterator[tuple[int, Problem]]:
    """Yield each chosen run, and the problem of finding it with an emulator fitted without it."""
    ensemble = emulator.runs()
    for held in filter(len, np.array_split(chosen, folds)):
        rest = ensemble.isel(run=np.delete(np.arange(ensemble.sizes["run"]), held))
        refitted = fit_quietly(rest, emulator.options, emulator.space)
        for run in held:
            values = _observed(template, ensemble.isel(run=run), rng)
            yield (
                run,
                Problem.of(refitted, _freed(streams), priors, values=values),
            )


def _freed(streams: Any) -> Any:
    """Return the streams, tied to no particular emulator."""
    if isinstance(streams, JointStreams):
        return replace(streams, streams=_freed(streams.streams))
    return (
        replace(streams, emulator=None)
        if isinstance(streams, Stream)
        else list(map(_freed, streams))
    )


def _observed(template: Problem, run: xr.Dataset, rng: np.random.Generator) -> dict[str, Array]:
    """Return each stream's view of a run, with a draw of the stated errors that the run lacks."""
    values = {}
    for group in template.groups:
        held = group.holding(np.array([prior.quantile(0.5) for prior in group.priors.values()]))
        kinds = set(group.fixed) - {EMULATOR}
        if any(each.samples_noise for each in group.comparisons):
            kinds.add(Noise.kind)
        if group.response:  # The family draws the errors of measurement.
            kinds -= {REPORTED, Noise.kind}
        if any(source.forced_mean for source in group.sources):
            kinds = {kind for kind in kinds if not kind.startswith("variability")}
        parts = [part for kind, parts in held.fixed.items() if kind in kinds for part in parts]
        errors = sum((part.draw(1, rng)[0] for part in parts), np.zeros(group.size))

        for comparison, rows in zip(group.comparisons, group.rows, strict=True):
            if comparison.bounds:
                raise InputError(
                    f"Stream {comparison.name!r} has bounds, which a run cannot stand in for. "
                    "Leave it out, or give values with an sd."
                )
            truth = comparison.natural(comparison.view(run[comparison.stream.output])[0])
            observed = truth + errors[rows] / comparison.slope * comparison.match.scale
            if response := comparison.response:
                observed = response.family.draw(observed, response.scale, rng)
            values[comparison.name] = observed
    return values


def _scored(table: xr.Dataset, truths: Array, widths: Array, probability: float) -> xr.Dataset:
    """Add coverage and width. A truth at an end of the design is in no central interval."""
    truth = table["truth"]
    inside = (truth > truths.min(0)) & (truth < truths.max(0))
    held = ((table["lower"] <= truth) & (truth <= table["upper"])).where(inside)
    table["coverage"] = held.mean("run")
    table["width"] = (table["upper"] - table["lower"]).mean("run") / widths
    titles = {
        "truth": "the run's own value",
        "lower": "lower end of the interval",
        "median": "posterior median",
        "upper": "upper end of the interval",
        "rank": "posterior probability below the truth",
        "coverage": "share of intervals that hold the truth",
        "width": "width of the interval over that of the prior",
    }
    for key, title in titles.items():
        table[key].attrs = {"long_name": title}
    coverage, count = float(held.mean()), max(int(held.count()), 1)
    spread = float(held.mean("parameter").std()) / np.sqrt(table.sizes["run"])
    error = max(spread, np.sqrt(probability * (1 - probability) / count))
    warning = (
        f"The {probability:.0%} intervals held the truth in {coverage:.0%} of {count} cases, so "
        "they are too narrow. Add runs, or check the emulator with validate and the priors."
    )
    return table.assign_attrs(
        probability=probability,
        coverage=coverage,
        coverage_error=error,
        width=float(table["width"].mean()),
        warnings=warn([warning] * bool(coverage < probability - ndtri(0.99) * error)),
    )
