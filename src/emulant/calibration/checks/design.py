"""Where a posterior leans on inputs that the runs or the priors do not support."""

from collections.abc import Iterator

import numpy as np

from emulant.arrays import Array
from emulant.calibration.comparison import Comparison
from emulant.calibration.problem import Problem
from emulant.calibration.surrogate import SimulatorModel
from emulant.emulation.space import Parameter
from emulant.priors import Prior

EDGE = 0.05  # The edge is this share of the range or of the runs' values, whichever is less.
AT_EDGE = 0.25  # A warning needs this much of the posterior there, and twice the prior's share.
POSTERIOR_BEYOND, PRIOR_BEYOND = 0.025, 0.05  # The shares that may lie beyond the design's box.
UNSUPPORTED = 0.05  # The share that may lie where there are no runs, or where they fail.
PRIOR_TAILS = 0.005  # The far tails of all the priors hold this much probability together.


def design_warnings(problem: Problem, points: Array) -> list[str]:
    """Return warnings on mass at the design's edge or off it, among failures, or in a far tail."""
    parameters = problem.parameters
    values = parameters.values(points)
    outside = parameters.space.outside(values)
    comparisons = [comparison for group in problem.groups for comparison in group.comparisons]
    emulated = [each for each in comparisons if not isinstance(each.output.model, SimulatorModel)]
    runs = {}  # Each parameter's values in the runs. A Simulator has none to stay near.
    for each in emulated:
        columns = parameters.columns(each.emulator, each.name)
        for column, in_runs in zip(columns, each.emulator.design.T, strict=True):
            runs[parameters.space.names[column]] = in_runs

    warnings: list[str] = []
    for i, parameter in enumerate(parameters.space.parameters):
        name, draws = parameter.name, values[:, i]
        if name in parameters.numbers:
            prior = parameters.priors[name]
            if name in runs:
                warnings += _edges(parameter, prior, draws, outside[:, i].mean(), runs[name])
            warnings += _far_tail(name, prior, draws, len(parameters.numbers))
        elif name in runs and outside[0, i]:
            warnings.append(_beyond(f"{name} is fixed at {draws[0]:.4g},", parameter))

    for comparison in comparisons:
        warnings += comparison.match.warnings
    for comparison in emulated:
        warnings += _controls(comparison)
    for comparison in {(each.emulator, *each.controls): each for each in emulated}.values():
        warnings += _unsupported(comparison, _inputs(problem, comparison, values))
    return list(dict.fromkeys(warnings))


def _inputs(problem: Problem, comparison: Comparison, values: Array) -> Array:
    """Return draws as the inputs of a stream's emulator, at its control settings in turn."""
    names = comparison.emulator.space.names
    inputs = values[:, problem.parameters.columns(comparison.emulator, comparison.name)]
    for name, settings in comparison.controls.items():
        inputs[:, names.index(name)] = np.resize(settings, len(inputs))
    return np.asarray(inputs)


def _beyond(subject: str, parameter: Parameter) -> str:
    return (
        f"{subject} beyond the design's {parameter.smallest:.4g} to {parameter.largest:.4g}, where "
        "the emulator extrapolates. Run the simulator there, or keep to that range."
    )


def _controls(comparison: Comparison) -> Iterator[str]:
    space = comparison.emulator.space
    for name, settings in comparison.controls.items():
        inputs = np.tile(comparison.emulator.design[0], (len(settings), 1))
        inputs[:, space.names.index(name)] = settings
        if space.outside(inputs).any():
            yield _beyond(f"Stream {comparison.name!r} has values of {name}", space[name])


def _edges(
    parameter: Parameter, prior: Prior, draws: Array, outside: float, runs: Array
) -> Iterator[str]:
    name = parameter.name
    low, high = min(parameter.lower, parameter.smallest), max(parameter.upper, parameter.largest)
    beyond = 1 - prior.cdf(high) + prior.cdf(low)
    if outside > POSTERIOR_BEYOND or beyond > PRIOR_BEYOND:
        subject = f"{beyond:.0%} of the prior of {name} and {outside:.0%} of its posterior lie"
        yield _beyond(subject, parameter)
        return

    first_runs, last_runs = np.quantile(np.unique(runs), [EDGE, 1 - EDGE])
    lower_edge = min(first_runs, low + EDGE * (high - low))
    upper_edge = max(last_runs, high - EDGE * (high - low))
    sides = {
        "lower": (np.mean(draws < lower_edge), prior.cdf(lower_edge)),
        "upper": (np.mean(draws > upper_edge), 1 - prior.cdf(upper_edge)),
    }
    for side, (mass, expected) in sides.items():
        if mass > max(AT_EDGE, 2 * float(expected)):
            yield (
                f"{mass:.0%} of the posterior of {name} lies at the {side} edge of the design, so "
                "better values may lie beyond it, or the model may be making up for an error. "
                "Extend the design there, or state the bound as an assumption."
            )


def _far_tail(name: str, prior: Prior, draws: Array, n_parameters: int) -> Iterator[str]:
    median = float(np.median(draws))
    below = float(prior.cdf(median))
    tail = min(below, 1 - below)
    if tail < PRIOR_TAILS / (2 * n_parameters):
        yield (
            f"The posterior of {name} lies in the far tail of its prior, which gives a probability "
            f"of {tail:.1g} to values beyond its median of {median:.3g}. So the prior and the "
            "observations disagree. Check the prior and its units, and try a wider one."
        )


def _unsupported(comparison: Comparison, inputs: Array) -> Iterator[str]:
    emulator = comparison.emulator
    failure = emulator.failure_probability(inputs)
    failing = failure > 0.5
    if failing.mean() > UNSUPPORTED:
        yield (
            f"{failing.mean():.0%} of the posterior lies where most runs failed, against "
            f"{emulator.failed.mean():.0%} of all runs, so the emulator has little to go on. Rerun "
            "the simulator there, or rule that region out with the priors."
        )
    in_box = ~emulator.space.outside(inputs).any(axis=1)
    void = np.mean(emulator.outside_design(inputs) & in_box & ~failing)
    if void > UNSUPPORTED:
        yield (
            f"{void:.0%} of the posterior lies in a part of the design's box that has no runs, "
            "where the emulator extrapolates. Run the simulator there, or rule that part out with "
            "a constraint among the priors."
        )
