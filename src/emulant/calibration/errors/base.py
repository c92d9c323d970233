"""What every error term with sampled hyperparameters provides."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from emulant.arrays import Array
from emulant.covariance.base import Covariance
from emulant.priors import Prior


class ErrorTerm(Protocol):
    """A family of covariances over a group's n values: scale² times one of a list of shapes.

    The shapes are few, so that a solver can project each of them once. A hyperparameter that is
    not a scale, such as a range, therefore acts in steps.
    """

    @property
    def name(self) -> str:
        """The stream's name and then the `kind`, as in "warming_discrepancy"."""

    @property
    def kind(self) -> str:
        """The term's name in the error budget."""

    @property
    def priors(self) -> Mapping[str, Prior]:
        """The prior of each hyperparameter, by its name in the posterior."""

    @property
    def attrs(self) -> Mapping[str, Mapping[str, str | float]]:
        """The attributes of each hyperparameter. A choice among forms has `flag_meanings`."""

    @property
    def stated(self) -> bool:
        """Whether the priors were set without a look at the observed values."""

    @property
    def white(self) -> Array:
        """The variances (n,) of the independent error that it can take up, at a scale of one."""

    def locate(self, values: Array) -> tuple[Array, Array]:
        """Return the scale, and the index of the shape, for each row of hyperparameters."""

    def covariance(self, scale: float, shape: int) -> list[Covariance]:
        """Return covariances that add up to the term's."""

    def projected(self, matrix: Array) -> Callable[[int], Array]:
        """Return the map from a shape K to A K Aᵀ, for a matrix A of shape (m, n)."""

    def patterns(self) -> Array:
        """Return a few patterns (count, n) whose sizes tell most about the term."""


def priors_of(terms: Sequence[ErrorTerm]) -> dict[str, Prior]:
    """Return the priors of some terms' hyperparameters, in the order of their columns."""
    return {name: prior for term in terms for name, prior in term.priors.items()}


def locate(terms: Sequence[ErrorTerm], values: Array) -> Iterator[tuple[Array, Array]]:
    """Yield each term's scales and shapes at rows of all their hyperparameters."""
    start = 0
    for term in terms:
        yield term.locate(values[:, start : start + len(term.priors)])
        start += len(term.priors)
