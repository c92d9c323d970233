"""Independent noise of unknown size."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import independent
from emulant.calibration.comparison import Comparison
from emulant.calibration.streams import storable
from emulant.covariance.base import Covariance
from emulant.data.operators.linear import Sparse
from emulant.priors import LogUniform, Prior

PROBES = 32  # So many random contrasts measure the noise to about an eighth.
SMALLEST, LARGEST = 1e-4, 3.0  # The default prior, against the runs' spread and the misfit.


@dataclass(frozen=True, eq=False)
class Noise:
    """The covariance scale² diag(white), with a `prior` on the scale."""

    stream: str
    prior: Prior
    white: Array
    units: str
    stated: bool
    kind: ClassVar[str] = "noise"

    @property
    def name(self) -> str:
        return f"{self.stream}_{self.kind}"

    @property
    def priors(self) -> dict[str, Prior]:
        return {storable(f"{self.name}_scale"): self.prior}

    @property
    def attrs(self) -> dict[str, dict[str, str]]:
        attrs = {"long_name": f"scale of the noise of {self.stream}", "units": self.units}
        return dict.fromkeys(self.priors, attrs)

    def locate(self, values: Array) -> tuple[Array, Array]:
        return values[:, 0], np.zeros(len(values), int)

    def covariance(self, scale: float, shape: int) -> list[Covariance]:
        return [independent(scale**2 * self.white)]

    def projected(self, matrix: Array) -> Callable[[int], Array]:
        return lambda shape: (matrix * self.white) @ matrix.T

    def patterns(self) -> Array:
        contrasts = np.random.default_rng(0).standard_normal((PROBES, len(self.white)))
        return np.asarray(contrasts * np.sqrt(self.white))


def noise_of(comparison: Comparison, place: Sparse) -> Noise:
    """Return a stream's noise. `place` puts its values among those of its group."""
    return Noise(
        stream=comparison.name,
        prior=noise_prior(comparison),
        white=place @ noise_pattern(comparison),
        units="" if comparison.link else comparison.units,
        stated=isinstance(comparison.stream.sd, Prior),
    )


def noise_pattern(comparison: Comparison) -> Array:
    """Return each value's variance when the noise has a scale of one."""
    if comparison.response:  # A site's variance is in proportion to the squared scale.
        return np.asarray((comparison.slope * comparison.sd / comparison.response.scale) ** 2)
    return np.ones(len(comparison.values)) if comparison.link else comparison.match.pick(1.0) ** 2


def noise_prior(comparison: Comparison) -> Prior:
    """Return the prior of a stream's `sd`, or else one from almost nothing to beyond any misfit."""
    if isinstance(comparison.stream.sd, Prior):
        return comparison.stream.sd
    observed = comparison.values if comparison.link else comparison.match.values
    size = float(np.sqrt(np.mean(comparison.variance + (observed - comparison.centre) ** 2))) or 1.0
    size /= 1 if comparison.link else comparison.match.scale
    return LogUniform(SMALLEST * size, LARGEST * size)
