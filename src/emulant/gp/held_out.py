"""A fitted process with its errors on held-out runs, by which rivals are compared."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import erf, ndtri, stdtrit

from emulant.arrays import Array
from emulant.gp.base import Process

NO_COLUMNS = np.arange(0)  # For a choice that concerns no input in particular.


@dataclass(frozen=True, eq=False)
class Fit:
    """A process, and its `errors` (runs, k) and `variances` (runs,) on each run when left out.

    Runs with the same inputs are left out together. The variances hold up to a scale for each
    column. `choices` names whatever sets the process apart from the plain one, each with the
    columns of the inputs that it concerns. `optimism` is the part of the errors that allows for
    each run's help in choosing the hyperparameters.
    """

    process: Process
    errors: Array
    variances: Array
    choices: dict[str, Array] = field(default_factory=dict)
    optimism: Array | float = 0.0

    @property
    def standardised(self) -> Array:
        """The errors over their standard deviations, with a mean square of one in each column."""
        ratios = self.errors / np.sqrt(self.variances)[:, None]
        return np.asarray(ratios / np.sqrt(np.mean(ratios**2, axis=0)).clip(1e-150))

    def crps(self, rows: Array | slice = slice(None)) -> Array:
        """Return the CRPS of held-out runs, averaged over the columns.

        Each column has its best scale on these `rows`. The log score would prefer a process that
        is very sure where the output is flat, however much worse it does elsewhere.
        """
        errors, variances = self.errors[rows], self.variances[rows, None]
        scales = np.mean(errors**2 / variances, axis=0)
        return np.asarray(normal_crps(errors, np.sqrt(variances * scales)).mean(1))

    def beats(self, other: "Fit", margin: float = 0.0) -> bool:
        """Whether its CRPS is lower than the other's, by more than the share `margin` of that."""
        return bool(self.crps().mean() < (1 - margin) * other.crps().mean())


def normal_crps(error: Array, sd: Array) -> Array:
    """Return the continuous ranked probability score, in the error's units. Lower is better."""
    z = error / np.maximum(sd, 1e-100) / np.sqrt(2)
    return np.asarray(error * erf(z) + sd * (np.sqrt(2) * np.exp(-z * z) - 1) / np.sqrt(np.pi))


def widening(runs: int) -> float:
    """Return the factor on a variance, estimated from `runs`, that gives Student's 95% interval."""
    return float(stdtrit(max(runs - 2, 1.5), 0.975) / ndtri(0.975)) ** 2
