"""Prior distributions, on plain arrays."""

from emulant.priors.distributions import (
    Beta,
    Gamma,
    LogNormal,
    LogUniform,
    Normal,
    Prior,
    SciPy,
    Truncated,
    Uniform,
    as_prior,
    from_dict,
)
from emulant.priors.joint import Joint
from emulant.priors.multivariate import MultivariateNormal

__all__ = [
    "Beta",
    "Gamma",
    "Joint",
    "LogNormal",
    "LogUniform",
    "MultivariateNormal",
    "Normal",
    "Prior",
    "SciPy",
    "Truncated",
    "Uniform",
    "as_prior",
    "from_dict",
]
