"""A fitted process with its errors on held-out runs, by which rivals are compared."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtri, stdtrit

from emulant.arrays import Array
from emulant.gp.base import Process


@dataclass(frozen=True, eq=False)
class Fit:
    """A process, and its `errors` (runs, k) and `variances` (runs,) on each run when left out.

    Runs with the same inputs are left out together. The variances hold up to a scale for each
    column. `choices` names whatever sets the process apart from the plain one, each with the
    columns of the inputs that it concerns.
    """

    process: Process
    errors: Array
    variances: Array
    choices: dict[str, Array] = field(default_factory=dict)

    @property
    def standardised(self) -> Array:
        """The errors over their standard deviations, with a mean square of one in each column."""
        ratios = self.errors / np.sqrt(self.variances)[:, None]
        return np.asarray(ratios / np.sqrt(np.mean(ratios**2, axis=0)).clip(1e-150))

    def log_scores(self, rows: Array | slice = slice(None)) -> Array:
        """Return the log predictive density of held-out runs, less a constant. Higher is better.

        It is the mean over the columns, each at its best scale on these `rows`.
        """
        variances = self.variances[rows, None]
        squares = self.errors[rows] ** 2 / variances
        scales = squares.mean(0).clip(1e-300)
        return np.asarray(-(np.log(variances * scales) + squares / scales).mean(1) / 2)


def widening(runs: int) -> float:
    """Return the factor on a variance, estimated from `runs`, that gives Student's 95% interval."""
    return float(stdtrit(max(runs - 2, 1.5), 0.975) / ndtri(0.975)) ** 2
