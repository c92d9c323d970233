"""Independent noise of unknown size, which may grow with the measured quantity."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from emulant.arrays import Array
from emulant.calibration.algebra import independent
from emulant.calibration.comparison import Comparison
from emulant.calibration.errors.smoothing import smoothed
from emulant.calibration.streams import storable
from emulant.covariance.base import Covariance
from emulant.data.operators.linear import Sparse
from emulant.priors import LogUniform, Prior, Uniform

PROBES = 32  # So many random contrasts measure the noise to about an eighth.
PROBE_SEED = 7_340_033  # Not a usual seed: made-up noise from the same one would be a contrast.
SMALLEST, LARGEST = 1e-4, 3.0  # The default prior, against the runs' spread and the misfit.
# The share of each form's variance that is in proportion to the squared quantity. The last keeps a
# floor of a tenth of the typical sd, since the smooth fit is rough where the quantity is small.
FORMS = {"even": 0.0, "growing": 0.8, "proportional": 0.99}
SMOOTHED = 0.1  # The relative noise that is smoothed out of the values, to find the quantity.
FEWEST_VALUES = 8  # Fewer cannot tell the forms apart.
UNEVEN = 3.0  # The ratio of the largest quantity to the smallest, below which the forms are alike.
NEGATIVE = 0.1  # A quantity that falls below zero by this share of its peak is no amount.


@dataclass(frozen=True, eq=False)
class Noise:
    """The covariance scale² diag(white), with a `prior` on the scale.

    With the `squares` of the measured quantity, one of `FORMS` is sampled too.
    """

    stream: str
    prior: Prior
    white: Array
    units: str
    stated: bool
    squares: Array | None = None
    kind: ClassVar[str] = "noise"

    @property
    def name(self) -> str:
        return f"{self.stream}_{self.kind}"

    @property
    def priors(self) -> dict[str, Prior]:
        priors = {storable(f"{self.name}_scale"): self.prior}
        if self.squares is not None:
            priors[storable(f"{self.name}_form")] = Uniform(0, len(FORMS))
        return priors

    @property
    def attrs(self) -> dict[str, dict[str, str]]:
        scale = {"long_name": f"scale of the noise of {self.stream}", "units": self.units}
        form = {"long_name": f"form of the noise of {self.stream}"}
        form["flag_meanings"] = " ".join(FORMS)
        return dict(zip(self.priors, [scale, form], strict=False))

    def locate(self, values: Array) -> tuple[Array, Array]:
        if self.squares is None:
            return values[:, 0], np.zeros(len(values), int)
        return values[:, 0], np.minimum(values[:, 1].astype(int), len(FORMS) - 1)

    def variances(self, shape: int) -> Array:
        """Return each value's variance in one form, at a scale of one. All forms have one mean."""
        if self.squares is None:
            return self.white
        share = list(FORMS.values())[shape]
        relative = self.squares / np.average(self.squares, weights=self.white)
        return np.asarray(self.white * (1 - share + share * relative))

    def covariance(self, scale: float, shape: int) -> list[Covariance]:
        return [independent(scale**2 * self.variances(shape))]

    def projected(self, matrix: Array) -> Callable[[int], Array]:
        return lambda shape: (matrix * self.variances(shape)) @ matrix.T

    def patterns(self) -> Array:
        """Return random contrasts, of the small and the large values apart if forms are sampled."""
        contrasts = np.random.default_rng(PROBE_SEED).standard_normal((PROBES, len(self.white)))
        contrasts *= np.sqrt(self.white)
        if self.squares is None:
            return np.asarray(contrasts)
        is_small = self.squares < np.median(self.squares[self.white > 0])
        return np.vstack([contrasts * is_small, contrasts * ~is_small])


def noise_of(comparison: Comparison, place: Sparse) -> Noise:
    """Return a stream's noise. `place` puts its values among those of its group."""
    amounts = _amounts(comparison)
    return Noise(
        stream=comparison.name,
        prior=noise_prior(comparison),
        white=place @ noise_pattern(comparison),
        units="" if comparison.link else comparison.units,
        stated=isinstance(comparison.stream.sd, Prior),
        squares=None if amounts is None else place @ amounts**2,
    )


def _amounts(comparison: Comparison) -> Array | None:
    """Return the measured quantity, if it is an amount whose unstated noise may grow with it."""
    is_stated = isinstance(comparison.stream.sd, Prior) or comparison.response or comparison.link
    if is_stated or comparison.match.levels is not None or len(comparison.values) < FEWEST_VALUES:
        return None
    amounts = smoothed(comparison, SMOOTHED)
    is_uneven_amount = -NEGATIVE * amounts.max() < amounts.min() < amounts.max() / UNEVEN
    return amounts.clip(0) if is_uneven_amount else None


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
