"""Where a posterior leans on parts of parameter space that the runs do not support."""

import numpy as np
from scipy.spatial.distance import cdist

from emulant.arrays import Array
from emulant.calibration.comparison import Comparison
from emulant.calibration.problem import Problem
from emulant.emulation.space import Parameter
from emulant.priors import Prior

EDGE = 0.05  # The edge is this share of the range or of the runs' values, whichever is less.


def design_doubts(problem: Problem, points: Array) -> list[str]:
    """Return doubts about mass on the design's edge, beyond it, or near runs that failed."""
    parameters, doubts = problem.parameters, list[str]()
    values = parameters.values(points)
    outside = parameters.space.outside(values)
    items = [item for group in problem.groups for item in group.comparisons]
    runs = {
        k: v
        for i in items
        for k, v in zip(i.emulator.space.names, i.emulator.design.T, strict=True)
    }
    for i, parameter in enumerate(parameters.space.parameters):
        prior = parameters.priors.get(parameter.name)
        if parameter.name not in runs:
            continue
        if prior and not parameter.levels:
            doubts += _edges(
                parameter, prior, values[:, i], outside[:, i].mean(), runs[parameter.name]
            )
        elif outside[0, i]:
            doubts.append(_beyond(f"{parameter.name} is fixed at {values[0, i]:.4g},", parameter))
    for item in items:
        space = item.emulator.space
        inputs = values[:, [parameters.space.names.index(name) for name in space.names]]
        for name, settings in item.controls.items():
            column = space.names.index(name)
            inputs[:, column] = np.resize(settings, len(inputs))
            if space.outside(inputs)[:, column].any():
                doubts.append(_beyond(f"Stream {item.name!r} has values of {name}", space[name]))
        doubts += [*_failures(item, inputs), *item.match.warnings]
    return list(dict.fromkeys(doubts))


def _beyond(subject: str, parameter: Parameter) -> str:
    return (
        f"{subject} beyond the design's {parameter.smallest:.4g} to {parameter.largest:.4g}, where "
        "the emulator extrapolates. Run the simulator there, or keep to that range."
    )


def _edges(
    parameter: Parameter, prior: Prior, draws: Array, outside: float, runs: Array
) -> list[str]:
    low, high = min(parameter.lower, parameter.smallest), max(parameter.upper, parameter.largest)
    beyond = 1 - prior.cdf(high) + prior.cdf(low)
    if outside > 0.025 or beyond > 0.05:
        subject = (
            f"{beyond:.0%} of the prior of {parameter.name} and {outside:.0%} of its posterior lie"
        )
        return [_beyond(subject, parameter)]
    ranks, margin = np.quantile(np.unique(runs), [EDGE, 1 - EDGE]), EDGE * (high - low)
    low, high = min(ranks[0], low + margin), max(ranks[1], high - margin)
    sides = {
        "lower": (np.mean(draws < low), prior.cdf(low)),
        "upper": (np.mean(draws > high), 1 - prior.cdf(high)),
    }
    return [
        f"{mass:.0%} of the posterior of {parameter.name} lies at the {side} edge of the design, "
        "so better values may lie beyond it, or the model may be making up for an error. Extend "
        "the design there, or state the bound as an assumption."
        for side, (mass, expected) in sides.items()
        if mass > max(0.25, 2 * float(expected))
    ]


def _failures(item: Comparison, inputs: Array) -> list[str]:
    design, space, failed = item.emulator.design, item.emulator.space, item.output.failed
    if not failed.any():
        return []
    share = failed[cdist(space.scale(inputs), space.scale(design)).argmin(1)].mean()
    if share < min(max(0.2, 2 * failed.mean()), 0.5):
        return []
    return [
        f"For {share:.0%} of the posterior the nearest run of {item.stream.output!r} failed, "
        f"against {failed.mean():.0%} of all runs, so the emulator has little to go on. Rerun the "
        "simulator there, or rule that region out with the priors."
    ]
