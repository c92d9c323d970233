"""Haran's inferred likelihood: the emulator's normal distribution at the observation sites."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from scipy.optimize import minimize
from scipy.special import chdtri

from emulant.arrays import Array, Seed, evenly
from emulant.calibration.alternatives.integrated import integrated
from emulant.calibration.checks.verdict import judge
from emulant.calibration.posterior import calibrate, sample_problem
from emulant.calibration.problem import Problem
from emulant.emulation.space import Inputs, Space
from emulant.errors import InputError, warn
from emulant.parallel import one_thread
from emulant.sampling import Stopping

PILOT = Stopping(precision=0.3)
SIDE = 10  # The points of a profile on each side of the estimate.


class InferredLikelihood:
    """The likelihood that the runs imply for the streams, to evaluate, maximise or sample.

    The arguments are those of `calibrate`. Sampled error terms are integrated out, and the log
    likelihood is then known only up to a constant.
    """

    def __init__(
        self, emulator: Any, streams: Any, *, fixed: Mapping[str, Any] | None = None, rng: Seed = 0
    ) -> None:
        self._arguments, self._fixed = (emulator, streams), fixed
        full = Problem.of(emulator, streams, None, fixed)
        points = full.points(sample_problem(full, PILOT, rng=rng))
        self._priors, self._errors = full.parameters.priors, full.nuisance
        self._draws = points[:, : len(self._priors)]
        self._doubts = judge(full, evenly(points)).warnings
        self._space = Space(tuple(full.parameters.space[name] for name in self._priors))
        with one_thread():
            self._likelihood = integrated(full, evenly(points, 1024))

    def __call__(self, inputs: Inputs) -> Array:
        """Return the log likelihood at each input, given as for `Emulator.predict`."""
        return self._likelihood.log_likelihood(self._space.encode(inputs))

    def sample(self, priors: Mapping[str, Any] | None = None, **options: Any) -> xr.DataTree:
        """Sample the parameters together with the discrepancy. This is `calibrate`."""
        return calibrate(*self._arguments, priors, fixed=self._fixed, **options)

    def maximise(self) -> xr.Dataset:
        """Return the maximum within the parameters' bounds, with standard errors and profiles.

        Returns
        -------
        xarray.Dataset
            Over `parameter`: the `estimate`, its `standard_error` from the curvature, and the ends
            `lower` and `upper` of its 95% profile interval. `covariance` is over (parameter,
            other), and `profile` is the log likelihood less its maximum at each `value`.
        """
        if names := [p.name for p in self._space.parameters if p.levels]:
            raise InputError(f"{names} are categories, with no curvature. Set each in fixed=.")
        names, draws, box, doubts = self._space.names, self._draws, self._box, [*self._doubts]
        width = np.ptp(draws, axis=0) / 2
        ends = np.clip([draws.min(0) - width, draws.max(0) + width], *box.T)
        with one_thread():
            starts = evenly(draws, 128)
            starts = starts[np.argsort(-self._likelihood.log_likelihood(starts))[:32:4]]
            top, best = max((self._climb(x, box) for x in starts), key=lambda pair: pair[0])
            values = np.vstack([np.linspace(best, end, SIDE + 1) for end in ends]).T
            sides = values.reshape(-1, SIDE + 1)
            profile = np.array([self._profile(best, k // 2, side) for k, side in enumerate(sides)])
            covariance = self._covariance(best)
        drops = np.sqrt(2 * (top - profile).clip(0))
        outer = np.minimum.accumulate(drops[:, ::-1], axis=1)[:, ::-1]
        order = np.r_[SIDE:0:-1, SIDE + 1 : 2 * SIDE + 2]
        limit = np.full(len(sides), np.sqrt(chdtri(1, 0.05)))
        if self._errors:  # Heavy tails need a deeper cut to hold 95%.
            at_draws = map(
                np.interp, draws.T, values[:, order], outer.reshape(values.shape)[:, order]
            )
            limit = np.maximum(limit, np.quantile(list(at_draws), 0.95, axis=1).repeat(2))
        lower, upper = np.reshape([*map(np.interp, limit, outer, sides)], (-1, 2)).T
        if loose := np.array(names)[(outer[:, -1] < limit).reshape(-1, 2).any(1)].tolist():
            doubts.append(
                f"The profile intervals of {', '.join(loose)} do not close, so the standard "
                "errors are missing or mislead. Use the profiles, or sample."
            )
        columns = {
            "estimate": ("maximum likelihood estimate", best),
            "standard_error": ("standard error", np.sqrt(np.diag(covariance))),
            "lower": ("lower end of the 95% profile interval", lower),
            "upper": ("upper end of the 95% profile interval", upper),
            "covariance": ("inverse of the observed information", covariance),
            "value": ("parameter value", values[:, order]),
            "profile": ("profile log likelihood", profile.reshape(values.shape)[:, order] - top),
        }
        dims = {"covariance": ("other",), "value": ("step",), "profile": ("step",)}
        units = [parameter.units for parameter in self._space.parameters]
        return xr.Dataset(
            {
                k: (("parameter", *dims.get(k, ())), v, {"long_name": t})
                for k, (t, v) in columns.items()
            },
            {"parameter": names, "other": names, "units": ("parameter", units)},
            {"log_likelihood": top, "warnings": warn(doubts)},
        )

    @property
    def _box(self) -> Array:
        return np.array([prior.support for prior in self._priors.values()])

    def _climb(self, start: Array, box: Array) -> tuple[float, Array]:
        unit = self._draws.std(0)

        def loss(step: Array) -> tuple[float, Array]:
            value, slope = self._likelihood.gradient((start + unit * step)[None])
            return -value[0], -slope[0] * unit

        bounds, options = ((box.T - start) / unit).T, {"gtol": 1e-3, "ftol": 1e-12, "maxfun": 200}
        found = minimize(loss, 0 * start, jac=True, bounds=bounds, options=options)
        return -float(found.fun), start + unit * found.x

    def _profile(self, x: Array, i: int, values: Array) -> list[float]:
        """Hold parameter i at each value, and climb from the last point or from a better draw."""
        box, heights = self._box, []
        for value in values:
            starts = np.vstack([x, evenly(self._draws, 16)])
            starts[:, i] = box[i] = value
            height, x = self._climb(starts[self._likelihood.log_likelihood(starts).argmax()], box)
            heights.append(height)
        return heights

    def _covariance(self, best: Array) -> Array:
        """Invert the curvature. Parameters on a bound are held there, and get NaN."""
        step = 0.01 * self._draws.std(0)
        inside = np.abs(self._box.T - best).min(0) > step
        up, down = (self._likelihood.gradient(best + sign * np.diag(step))[1] for sign in (1, -1))
        curvature = ((down - up) / (2 * step[:, None]))[np.ix_(inside, inside)]
        curvature, covariance = (curvature + curvature.T) / 2, np.full(up.shape, np.nan)
        if (np.linalg.eigvalsh(curvature * np.outer(step[inside], step[inside])) > 0).all():
            covariance[np.ix_(inside, inside)] = np.linalg.inv(curvature)
        return covariance
