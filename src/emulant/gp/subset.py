"""The subset approximation to a process with many runs, whose variance costs their number squared.

Samplers use it to propose, and correct by the exact process.
"""

from dataclasses import fields, replace

import numpy as np

from emulant.arrays import Array
from emulant.gp.distances import lift_left
from emulant.gp.process import GaussianProcess

RUNS = 192  # The variance from this many sites costs about as much as the exact mean.
RELATIVE_COST = 0.2  # Of a prediction, over the exact one, as measured at 1,000 runs.
PROBES = 256
ROUNDING = 0.05  # The most that single precision may move a mean or an sd, in predictive sds.


class SubsetApproximation(GaussianProcess):
    """A process with the exact mean, and the variance of a few of its sites scaled down to match.

    Its own `inputs` are the sites in a random order, and the few are the first of them.
    The scaling is the median ratio of the two variances, at points between the sites.
    """

    def __init__(self, whole: GaussianProcess) -> None:
        rng, in_order = np.random.default_rng(0), np.lexsort(whole.sites.inputs.T)
        shuffled = rng.permutation(in_order)
        probes = rng.permuted(whole.sites.inputs[in_order], axis=0)[:PROBES]
        few = whole.given(shuffled[:RUNS])
        mean, exact = whole.predict(probes, True)
        ratio = float(np.median((exact + 1e-300) / (few.predict(probes, True)[1] + 1e-300)))
        every = replace(whole.given(shuffled), signal_scale=ratio * whole.signal_scale)
        super().__init__(**{each.name: getattr(every, each.name) for each in fields(every)})
        self._alpha: Array = whole.alpha[shuffled]

        # The trend is multiplied out once, so that a prediction need not add it to each site.
        self._trend_mean = self.site_trend.T @ self._alpha
        self._trend_white = few.site_trend.T @ few._whitener.T

        self._round(few, np.float64)
        sd = np.sqrt(self.predict(probes, True)[1])
        self._round(few, np.float32)  # It halves the cost.
        rounded_mean, rounded_variance = self.predict(probes, True)
        keeps_mean = abs(rounded_mean - mean) < ROUNDING * np.sqrt(whole.in_units(exact))
        keeps_sd = abs(np.sqrt(rounded_variance) - sd) < ROUNDING * sd
        if not (keeps_mean.all() and keeps_sd.all()):
            self._round(few, np.float64)

    def approximation(self) -> "SubsetApproximation":
        return self

    @property
    def alpha(self) -> Array:
        return self._alpha

    @property
    def cost(self) -> float:
        return RELATIVE_COST * len(self.sites)

    def _round(self, few: GaussianProcess, precision: type[np.floating]) -> None:
        """Hold what the correlations are made from, and multiplied by, in one precision."""
        self._precision = precision
        self._site_points = self._lifted.astype(precision)
        self._weights = self._alpha.astype(precision)
        self._few_whitener = few._whitener.astype(precision)

    def _squared(self, points: Array) -> Array:
        return np.asarray(lift_left(points).astype(self._precision) @ self._site_points)

    def _condition(self, correlations: Array, trend: Array) -> tuple[Array, Array]:
        mean = trend @ self._trend_mean + correlations @ self._weights
        white = trend @ self._trend_white + correlations[:, :RUNS] @ self._few_whitener.T
        return mean, white

    def _condition_pullback(self, d_mean: Array, d_white: Array) -> tuple[Array, Array]:
        d_correlations = np.dot(d_mean.astype(self._precision), self._weights.T)
        d_correlations[:, :RUNS] += d_white.astype(self._precision) @ self._few_whitener
        return d_correlations, d_mean @ self._trend_mean.T + d_white @ self._trend_white.T
