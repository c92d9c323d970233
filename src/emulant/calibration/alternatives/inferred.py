"""Haran's inferred likelihood: the emulator's normal distribution at the observation sites."""

from collections.abc import Mapping
from os import PathLike

import numpy as np
import xarray as xr

from emulant.arrays import Array, Seed, evenly
from emulant.calibration.alternatives.integrated import integrated
from emulant.calibration.alternatives.profiles import Maximiser
from emulant.calibration.checks.verdict import judge
from emulant.calibration.posterior import calibrate, sample_problem
from emulant.calibration.problem import Emulators, Problem, Streams
from emulant.calibration.stated_priors import Priors
from emulant.emulation.space import Inputs, Space
from emulant.errors import InputError, warn
from emulant.parallel import one_thread
from emulant.sampling import Progress, Stopping

PILOT = Stopping(precision=0.3)  # A short run, which only has to find where the posterior lies.


class InferredLikelihood:
    """The likelihood that the runs imply for the streams, to evaluate, maximise or sample.

    This is the first of Haran's two stages. Sampled error terms are integrated out.

    Parameters
    ----------
    emulator, streams, fixed, rng
        As in `calibrate`.

    References
    ----------
    M. Haran (2009), "Gaussian processes, Monte Carlo, and an application to climate science"
    (talk).

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (0, 1)}, 20, rng=0)
    >>> emulator = em.fit(runs.assign(y=2 * runs["a"]))
    >>> likelihood = em.InferredLikelihood(emulator, em.Stream("y", 1, sd=0.1, discrepancy=None))
    >>> likelihood({"a": [0.5, 0.6]}).round(1)
    array([ 1.4, -0.6])
    >>> likelihood.maximise()["standard_error"].values.round(2)
    array([0.05])
    """

    def __init__(
        self,
        emulator: Emulators,
        streams: Streams,
        *,
        fixed: Mapping[str, object] | None = None,
        rng: Seed = 0,
    ) -> None:
        self._emulator, self._streams, self._fixed = emulator, streams, fixed
        full = Problem.of(emulator, streams, None, fixed)
        points, names = full.points(sample_problem(full, PILOT, rng=rng)), full.parameters.priors
        self._draws, self._has_sampled_errors = points[:, : len(names)], bool(full.nuisance)
        self._space = Space(tuple(full.parameters.space[name] for name in names))
        with one_thread():
            self._warnings = judge(full, evenly(points)).warnings
            self._likelihood = integrated(full, evenly(points))

    def __call__(self, inputs: Inputs) -> Array:
        """Return the log likelihood at each input, given as for `Emulator.predict`."""
        return self._likelihood.log_likelihood(self._space.encode(inputs))

    def sample(
        self,
        priors: Priors = None,
        *,
        stopping: Stopping | None = None,
        checkpoint: str | PathLike[str] | None = None,
        progress: Progress | None = None,
        rng: Seed = None,
    ) -> xr.DataTree:
        """Sample the parameters together with the discrepancy: the second stage, `calibrate`."""
        return calibrate(
            self._emulator,
            self._streams,
            priors,
            fixed=self._fixed,
            stopping=stopping,
            checkpoint=checkpoint,
            progress=progress,
            rng=rng,
        )

    def maximise(self) -> xr.Dataset:
        """Return the maximum within the parameters' bounds, with standard errors and profiles.

        Returns
        -------
        xarray.Dataset
            Over `parameter`: the `estimate`, its `standard_error` from the curvature, and the ends
            `lower` and `upper` of its 95% profile interval. `covariance` is over (parameter,
            other), and `profile` is the log likelihood less its maximum at each `value`.
        """
        if categories := [p.name for p in self._space.parameters if p.levels]:
            raise InputError(f"{categories} are categories, with no curvature. Set each in fixed=.")
        names, maximiser = self._space.names, Maximiser(self._likelihood, self._draws)
        with one_thread():
            (top, best), covariance = maximiser.maximum, maximiser.covariance()
            profiles = [maximiser.profile(i, self._has_sampled_errors) for i in range(len(names))]
        values, drops, lower, upper, closed = map(np.array, zip(*profiles, strict=True))

        warnings = [*self._warnings]
        if not closed.all():
            warnings.append(
                f"The profile intervals of {', '.join(np.array(names)[~closed])} do not close, so "
                "the standard errors are missing or mislead. Use the profiles, or sample."
            )
        columns = {
            "estimate": ((), best, "maximum likelihood estimate"),
            "standard_error": ((), np.sqrt(np.diag(covariance)), "standard error"),
            "lower": ((), lower, "lower end of the 95% profile interval"),
            "upper": ((), upper, "upper end of the 95% profile interval"),
            "covariance": (("other",), covariance, "inverse of the observed information"),
            "value": (("step",), values, "parameter value"),
            "profile": (("step",), -drops, "profile log likelihood"),
        }
        variables = {
            key: (("parameter", *dims), column, {"long_name": title})
            for key, (dims, column, title) in columns.items()
        }
        units = [parameter.units for parameter in self._space.parameters]
        coords = {"parameter": names, "other": names, "units": ("parameter", units)}
        return xr.Dataset(variables, coords, {"log_likelihood": top, "warnings": warn(warnings)})
