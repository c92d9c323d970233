"""The observation model, and its log likelihood by dense algebra. This defines the posterior.

A stream's values z are normal about the surrogate's prediction, seen through the operator H:

    z | θ, φ  ~  N( H (μ + Lᵀ w(θ)),  Σ_b v_b(θ) H T_b Hᵀ + F + Σ_j K_j(φ_j) )

- θ are the simulator's parameters. The surrogate gives the weights w and the variances v.
- F is the sum of the fixed errors: those reported, the emulator's remainder, and any others.
- K_j are the error terms with hyperparameters φ_j, such as the discrepancy's scale and ranges.

Three things extend that.

- Streams are independent given θ and φ, except for the `SharedErrors` of several.
- With another family or a link, the normal is that of latent values, and z arises from those as
  the stream's `Response` says. Its sites then stand in for z and its reported errors.
- With regimes, the likelihood is summed over them, weighted by their probabilities at θ.

`build` makes this model from the user's streams, and `adjustments` map it to another one of the
same form. `solvers` compute the numbers of `log_likelihood` faster, and are tested against it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import logsumexp

from emulant.arrays import Array
from emulant.calibration.algebra import LOG_2PI, matrix, times
from emulant.calibration.comparison import Comparison
from emulant.calibration.errors.base import ErrorTerm, locate, priors_of
from emulant.calibration.errors.noise import Noise
from emulant.calibration.regimes import RegimeSource
from emulant.calibration.response import Cavities, Response, Sites
from emulant.calibration.sources import FAILED, Source, side_by_side
from emulant.covariance.base import Covariance
from emulant.data.operators.linear import Sparse
from emulant.gp.base import Pullback
from emulant.priors import Prior

REPORTED, EMULATOR = "reported", "emulator"
FREE = 1e6  # The variance that frees a level, against that of the values.


def log_likelihood(groups: Sequence["Group"], values: Array, states: Sequence["State"]) -> float:
    """Return the log likelihood at one point: a row of `values`, and each group's state."""
    log_probabilities = {
        group.classifier: source.log_probabilities(values)[0]
        for group in groups
        if isinstance(source := group.sources[0], RegimeSource)
    }
    terms = []
    for choice in product(*(range(len(each)) for each in log_probabilities.values())):
        regimes = dict(zip(log_probabilities, choice, strict=True))  # Empty if there are none.
        given = [
            group.in_regime(state, regimes.get(group.classifier, 0))
            for group, state in zip(groups, states, strict=True)
        ]
        log_probability = sum(log_probabilities[key][regime] for key, regime in regimes.items())
        terms.append(log_probability + _given_regimes(groups, given))
    return float(logsumexp(terms))


def _given_regimes(groups: Sequence["Group"], states: Sequence["State"]) -> float:
    """Return the normal log density of all the groups' values together."""
    residuals, covariances, shared, corrections = zip(*map(_normal, groups, states), strict=True)
    patterns = linalg.block_diag(*shared)
    between_groups = patterns.T @ shared_correlation(groups) @ patterns
    covariance = linalg.block_diag(*covariances) + between_groups

    root = np.linalg.cholesky(covariance)
    white = linalg.solve_triangular(root, np.concatenate(residuals), lower=True)
    log_determinant = 2 * np.log(np.diag(root)).sum()
    return float(sum(corrections) - 0.5 * (white @ white + log_determinant + len(white) * LOG_2PI))


def _normal(group: "Group", state: "State") -> tuple[Array, Array, Array, float]:
    """Return a group's residual, covariance, shared errors, and any term to add to the density."""
    weights, variances, hyperparameters = (row[0] for row in state)
    mean = group.prediction(weights)
    shared = group.shared_sds(state.variances).T * group.shared_patterns
    if group.response is None:
        observed, correction = group.values, group.log_jacobian
        covariance = matrix(group.errors(variances, hyperparameters), group.size)
    else:
        latent = matrix(group.latent_errors(variances, hyperparameters), group.size)
        sites, correction = _propagated(group, mean, latent + group.free_levels(), state.nuisance)
        observed, covariance = sites.values, latent + np.diag(sites.variances)
    if group.levels is None:
        return observed - mean, covariance, shared, correction
    contrasts = linalg.null_space(group.levels.toarray().T)  # Only these are observed.
    covariance = contrasts.T @ covariance @ contrasts
    return (observed - mean) @ contrasts, covariance, shared @ contrasts, correction


def _propagated(group: "Group", mean: Array, latent: Array, nuisance: Array) -> tuple[Sites, float]:
    """Return a response's sites at one point, by expectation propagation, and their correction."""
    assert group.response is not None

    def inverted(sites: Sites) -> tuple[Cavities, Array]:
        precision = np.linalg.inv(latent + np.diag(sites.variances))
        solved = precision @ (sites.values - mean)
        return Cavities.of(sites, solved, np.diag(precision)), solved @ (sites.values - mean)

    factor = float(group.noise_factor(nuisance)[0, 0])
    start = Sites(group.values, factor**2 * group.comparisons[0].sd ** 2)
    sites = group.response.propagated(start, lambda sites: inverted(sites)[0], factor)
    cavities, distance = inverted(sites)
    cavities = Cavities(cavities.mean[None], cavities.variance[None])
    return sites, float(group.response.correction(sites, cavities, distance, factor)[0])


def shared_roots(groups: Sequence["Group"]) -> list[Array]:
    """Return each group's shared errors as columns of weights on one standard normal vector."""
    sizes = {errors.key: len(errors.root) for group in groups for errors in group.shared}
    starts, roots = dict(zip(sizes, np.cumsum([0, *sizes.values()]), strict=False)), []
    for group in groups:
        columns = [np.zeros((sum(sizes.values()), 0))]
        for key, root, *_ in group.shared:
            after = len(columns[0]) - starts[key] - len(root)
            columns.append(np.pad(root, ((starts[key], after), (0, 0))))
        roots.append(np.hstack(columns))
    return roots


def shared_correlation(groups: Sequence["Group"]) -> Array:
    """Return the correlation between different groups' shared errors, and zero within a group."""
    roots = shared_roots(groups)
    within = linalg.block_diag(*(root.T @ root for root in roots))
    return np.asarray(np.hstack(roots).T @ np.hstack(roots) - within)


class SharedErrors(NamedTuple):
    """Errors of a group, Σ_j e_j patterns_j, that are correlated with those of the same `key`.

    Each e_j is its standard deviation times `root[:, j] @ ξ`, for one standard normal ξ that all
    the groups share. Its variance is that of `blocks[j]`, or one where that index is -1.
    """

    key: object
    root: Array
    patterns: Array
    blocks: Array


class State(NamedTuple):
    """What a group's likelihood depends on at n points: w (n, rank), v (n, blocks) and φ (n, q)."""

    weights: Array
    variances: Array
    nuisance: Array

    def take(self, rows: Array | slice | list[int]) -> "State":
        """Return the state at some of the points."""
        return State(self.weights[rows], self.variances[rows], self.nuisance[rows])

    @property
    def failed(self) -> Array:
        """Marks the points at which a surrogate has no finite prediction."""
        return np.asarray(self.weights.max(1, initial=0) >= FAILED)

    def usable(self) -> "State":
        """Return the state at the points that did not fail."""
        return self.take(~self.failed)


@dataclass(frozen=True, eq=False)
class Group:
    """The model of one stream, or of `JointStreams`.

    Attributes
    ----------
    comparisons, rows
        Each stream paired with its surrogate, and its slice of the values.
    values, mean, spread
        The n observed values z, the constant part Hμ of their mean, and the runs' variance.
    sources
        The surrogates. Their weights w and variances v stand side by side.
    fixed
        The fixed errors F, by name.
    terms
        The error terms K_j that have sampled hyperparameters.
    levels
        Marks (n, series) of the values whose common level is unknown, as after a change of
        baseline. The likelihood is that of the differences from each level.
    shared
        Those of its errors that other groups may share.
    reference
        Typical hyperparameters, if known. They serve where many values make an average too slow.
    adjustments
        What the adjustments did, by stream and then by name, for the result.
    """

    name: str
    comparisons: list[Comparison]
    rows: list[slice]
    values: Array
    mean: Array
    spread: Array
    sources: list[Source]
    fixed: dict[str, list[Covariance]]
    terms: list[ErrorTerm]
    levels: Sparse | None
    shared: tuple[SharedErrors, ...] = ()
    reference: Array | None = None
    adjustments: Mapping[str, Mapping[str, float | str]] = field(default_factory=dict)

    def evaluate(self, values: Array) -> tuple[Array, Array]:
        """Return the sources' weights and variances at rows of the parameters' values."""
        if len(self.sources) == 1:
            return self.sources[0].evaluate(values)
        weights, variances = zip(*(source.evaluate(values) for source in self.sources), strict=True)
        return np.hstack(weights), np.hstack(variances)

    def linearise(self, values: Array) -> tuple[Array, Array, Pullback]:
        """Return those, and a function from gradients in them to the gradient in the values."""
        return side_by_side([source.linearise(values) for source in self.sources])

    def prediction(self, weights: Array) -> Array:
        """Return the mean of the values, for one row of weights or for several."""
        return np.asarray(self.mean + weights @ self.loadings)

    def errors(self, variances: Array, nuisance: Array) -> list[Covariance]:
        """Return every error at one point, as covariances that add up."""
        return self.emulated(variances) + self.holding(nuisance).parts()

    def latent_errors(self, variances: Array, nuisance: Array) -> list[Covariance]:
        """Return the errors but for those of measurement: the reported ones, and any noise."""
        held = self.holding(nuisance).fixed
        kept = [parts for name, parts in held.items() if name not in (REPORTED, Noise.kind)]
        return self.emulated(variances) + [part for parts in kept for part in parts]

    def sites(self, nuisance: Array) -> Sites:
        """Return a response's sites, with their variances at rows of hyperparameters."""
        return Sites(self.values, (self.noise_factor(nuisance) * self.comparisons[0].sd) ** 2)

    def noise_factor(self, nuisance: Array) -> Array:
        """Return a sampled noise's scale over that of the response, with shape (n or 1, 1)."""
        for term, (scales, _) in zip(self.terms, locate(self.terms, nuisance), strict=True):
            if isinstance(term, Noise):
                unit = np.sqrt(np.mean(term.white / self.comparisons[0].sd ** 2))
                return np.asarray(unit * scales[:, None])
        return np.ones((1, 1))

    def free_offsets(self, prediction: Array) -> Array:
        """Return what moves a prediction to the values' own level, wherever that is unknown."""
        if (levels := self.levels) is None:
            return np.zeros(self.size)
        return np.asarray(levels @ (levels.T @ (self.values - prediction) / levels.sum(axis=0)))

    def free_levels(self) -> Array | float:
        """Return a covariance so wide that it leaves each level unknown."""
        if self.levels is None:
            return 0.0
        size = np.mean(self.spread + (self.values - self.mean) ** 2)
        return np.asarray(FREE * size * (self.levels @ self.levels.T).toarray())

    def in_regime(self, state: State, regime: int | Array) -> State:
        """Return a state with the weights and variances of the other regimes set to zero."""
        if not isinstance(source := self.sources[0], RegimeSource):
            return state
        weights, variances = (mask[regime] for mask in source.masks)
        return State(state.weights * weights, state.variances * variances, state.nuisance)

    def shared_sds(self, variances: Array) -> Array:
        """Return the standard deviation of each shared error, at rows of variances."""
        blocks = np.concatenate([np.zeros(0, int), *(errors.blocks for errors in self.shared)])
        return np.asarray(np.sqrt(np.column_stack([variances, np.ones(len(variances))])[:, blocks]))

    def emulated(self, variances: Array) -> list[Covariance]:
        """Return the emulator's errors v_b H T_b Hᵀ at these variances."""
        pairs = zip(np.sqrt(variances), self.blocks, strict=True)
        return [part for sd, block in pairs for part in times(sd, block, self.size)]

    def parts(self, without: str = "") -> list[Covariance]:
        """Return the fixed errors, but for any that have this name."""
        return [part for name, parts in self.fixed.items() if name != without for part in parts]

    def holding(self, nuisance: Array) -> "Group":
        """Return this group with its error terms fixed at one row of hyperparameters."""
        fixed = dict(self.fixed)
        for term, (scales, shapes) in zip(
            self.terms, locate(self.terms, nuisance[None]), strict=True
        ):
            parts = term.covariance(float(scales[0]), int(shapes[0]))
            fixed[term.kind] = [*fixed.get(term.kind, []), *parts]
        held = replace(self, terms=[], fixed=fixed, reference=None)
        if self.response and (factor := self.noise_factor(nuisance[None])[0, 0]) != 1:
            sites = Sites(self.values, (factor * self.comparisons[0].sd) ** 2)
            response = replace(self.response, scale=factor * self.response.scale)
            held = replace(held, comparisons=[self.comparisons[0].with_sites(sites, response)])
        return held

    def recording(self, stream: str, **adjustments: float | str) -> "Group":
        """Return this group with a note of what was done to one of its streams."""
        own = {**self.adjustments.get(stream, {}), **adjustments}
        return replace(self, adjustments={**self.adjustments, stream: own})

    @property
    def size(self) -> int:
        return len(self.values)

    @property
    def response(self) -> Response | None:
        """How the observations arise from latent values, if they are not normal about them."""
        return self.comparisons[0].response

    @property
    def classifier(self) -> object:
        """What groups that are always in the same regime have in common, or None if it has one."""
        source = self.sources[0]
        if not source.regimes:
            return None
        return source.output.classifier, source.columns.tobytes(), source.controls.tobytes()

    @property
    def shared_patterns(self) -> Array:
        return np.vstack([np.zeros((0, self.size)), *(errors.patterns for errors in self.shared)])

    @cached_property
    def priors(self) -> dict[str, Prior]:
        """The prior of each hyperparameter, in the order of the columns of `nuisance`."""
        return priors_of(self.terms)

    @cached_property
    def loadings(self) -> Array:
        """The effect LHᵀ of each weight on the values, with shape (rank, n)."""
        return np.vstack([source.loadings for source in self.sources])

    @property
    def blocks(self) -> list[list[Covariance]]:
        """The covariance H T_b Hᵀ of each block."""
        return [block for source in self.sources for block in source.blocks]

    @property
    def typical(self) -> Array:
        """Each block's mean variance at held-out runs."""
        return np.hstack([source.typical for source in self.sources])

    @property
    def log_jacobian(self) -> float:
        """What moving the observations to a transformed scale adds to their log density."""
        moved = [each for each in self.comparisons if each.link and not each.response]
        return sum(float(np.log(each.slope / each.match.scale).sum()) for each in moved)
