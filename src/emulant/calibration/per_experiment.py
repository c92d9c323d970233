"""Parameters that take another value in each experiment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from emulant.emulation.space import Parameter
from emulant.errors import InputError, unknown
from emulant.priors import Normal, Prior, as_prior
from emulant.priors.multivariate import Hierarchy


@dataclass(frozen=True)
class PerExperiment:
    """State, in place of a prior, that a parameter has its own value in each experiment.

    For a parameter `k` and experiments `A` and `B`, the posterior has `k[A]` and `k[B]`. If they
    are `pooled`, they are draws of one normal distribution (log-normal, if the prior is on a log
    scale) within the prior's bounds, and the posterior also has its `k_mean` and `k_sd`.

    Parameters
    ----------
    prior : Prior, optional
        The prior of each value or, if they are pooled, of their mean. The default is the design's.
    experiments : dict, optional
        The names of the streams in each experiment. By default each stream is an experiment.
    pooled : bool
        Whether the values have a common distribution, so that each informs the others.
    sd : Prior, optional
        The prior of `k_sd`, which is in natural logarithms on a log scale. The default is
        half-normal, with the standard deviation of `prior` as its scale.

    Examples
    --------
    >>> tanks = {"small": ["level_1", "flow_1"], "large": ["level_2"]}
    >>> priors = {"friction": PerExperiment(experiments=tanks, pooled=True)}
    """

    prior: Prior | None = None
    experiments: Mapping[str, str | Sequence[str]] | None = None
    pooled: bool = False
    sd: Prior | None = None

    def __post_init__(self) -> None:
        if self.sd is not None and not (self.pooled and as_prior(self.sd).support[0] >= 0):
            raise InputError(
                f"PerExperiment has sd={self.sd!r} and pooled={self.pooled}. Give a prior on "
                "positive numbers, such as LogUniform(0.01, 1), with pooled=True."
            )

    def names(self, name: str, streams: Sequence[str]) -> dict[str, str]:
        """Return what the parameter is called for each of the streams that depend on it."""
        experiments = {s: s for s in streams} if self.experiments is None else self.experiments
        names: dict[str, str] = {}
        for experiment, members in experiments.items():
            for stream in [members] if isinstance(members, str) else members:
                if stream not in streams:
                    raise unknown(f"stream that depends on {name} called", stream, streams)
                if stream in names:
                    raise InputError(f"The stream {stream} is in two experiments. Keep it in one.")
                names[stream] = f"{name}[{str(experiment).replace('/', '_')}]"
        if left_out := [stream for stream in streams if stream not in names]:
            raise InputError(
                f"{name} differs by experiment, but the streams {left_out} are in none. Add each "
                "to one of the experiments."
            )
        return names

    def expanded(
        self, parameter: Parameter, names: Sequence[str]
    ) -> tuple[list[Parameter], dict[str | tuple[str, ...], object]]:
        """Return the parameters that replace this one, and the priors that this states of them."""
        members = [_renamed(parameter, name) for name in names]
        if not self.pooled:
            return members, {} if self.prior is None else dict.fromkeys(names, self.prior)
        if parameter.levels:
            raise InputError(f"{parameter.name} is a category, which has no mean. Drop pooled=.")
        prior = parameter.prior if self.prior is None else as_prior(self.prior)
        sd_prior = _half_normal(prior) if self.sd is None else as_prior(self.sd)
        mean_name, sd_name = population_names(parameter.name)
        widest = float(sd_prior.quantile(1 - 1e-9))
        units = "" if prior.scale == "log" else parameter.units
        common = [
            _renamed(parameter, mean_name),
            Parameter(sd_name, 0, widest, 0, widest, (), units),
        ]
        hierarchy = Hierarchy(prior, sd_prior, len(names))
        return common + members, {(mean_name, sd_name, *names): hierarchy}


def population_names(name: str) -> tuple[str, str]:
    """Return the names of the mean and the sd of a pooled parameter."""
    return f"{name}_mean", f"{name}_sd"


def _renamed(parameter: Parameter, name: str) -> Parameter:
    suffix = name.removeprefix(parameter.name).replace("_mean", "(mean)")
    long_name = parameter.long_name and f"{parameter.long_name} {suffix}"
    return replace(parameter, name=name, long_name=long_name)


def _half_normal(prior: Prior) -> Prior:
    """Return the default prior of the sd between experiments: up to about that of the prior."""
    values = prior.quantile(np.linspace(0.005, 0.995, 100))
    spread = np.std(np.log(values) if prior.scale == "log" else values)
    return Normal(0, float(spread)).truncated(lower=0)
