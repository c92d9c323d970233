"""How well an output's emulator predicts each of its runs from the others."""

import numpy as np

from emulant.arrays import Array
from emulant.emulation.blocks import expand
from emulant.emulation.output import Output
from emulant.emulation.predictive import LatentNormal, Predictive
from emulant.gp.held_out import normal_crps

CENSORED = "values at a bound"  # The choice that tells of a completion.
COMPLETION_OPTIMISM = 1.15  # A left-out run helped to complete the others, and so scores too well.


def held_out(output: Output, design: Array, cells: Array) -> Predictive:
    """Return the distribution of some cells in each used run, given the other runs."""
    regimes = []
    for regime, state in zip(output.regimes, output.held_out_states(design), strict=True):
        by_cell = (array[..., cells] for array in regime.model.by_cell)
        regimes.append(LatentNormal(*expand(*state, *by_cell), regime.link))
    return Predictive(regimes, output.held_out_probabilities)


def held_out_crps(output: Output, design: Array, cells: Array, values: Array) -> float:
    """Return the held-out CRPS of the `values` (used runs, cells). Lower is better.

    Users read quantiles, and also means with standard deviations. So this averages the CRPS of
    the distribution and that of the normal with its moments, which a long tail would spoil.
    """
    predictive = held_out(output, design, cells)
    with np.errstate(all="ignore"):
        mean, sd = predictive.moments()
        losses = (predictive.crps(values) + normal_crps(values - mean, sd)) / 2
        score = float(np.nan_to_num(losses[np.isfinite(values)].mean(), nan=np.inf))
    completes = any(CENSORED in regime.choices for regime in output.regimes)
    return score * COMPLETION_OPTIMISM if completes else score
