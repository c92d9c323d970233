"""How far the indices move when the emulator's mean is replaced by draws of the simulator."""

import itertools
from dataclasses import replace

import numpy as np

from emulant.arrays import Array
from emulant.covariance.base import Covariance
from emulant.covariance.simple import Dense, LowRank
from emulant.emulation.output import Output
from emulant.gp.base import Process
from emulant.gp.process import GaussianProcess
from emulant.sensitivities.anova import shares
from emulant.sensitivities.factors import Factors
from emulant.sensitivities.sampled import design, differences, pairs, products
from emulant.sensitivities.views import Components, latent_mean

DRAWS = 32
ROWS = 128  # Of the design on which the indices of each draw are estimated.
ANCHORS = 128  # Inputs at which the draws are exact.
EFFECT_DEGREES = 5  # The degrees of freedom of a smooth effect.
LEADING = 8  # Errors along the other components are lumped into one more.
SHAPES = 2  # Blocks that matter less borrow the last of these blocks' paths, at their own size.
REGIME_QUANTILES = (1 / 8, 3 / 8, 5 / 8, 7 / 8)  # Each puts the boundary between regimes elsewhere.


def emulator_errors(components: Components, factors: Factors, rng: np.random.Generator) -> Array:
    """Return the root mean square change of each index, over draws on one small design.

    The draws lack any effect that the fit took for noise. What it could overlook is added: the
    share of the unexplained variance that a few degrees of freedom would explain by chance.
    """
    view, sizes = components.view, components.sizes[:LEADING]
    inputs = design(factors, *map(factors.values, np.hsplit(factors.uniform(ROWS, rng, 2), 2)))
    points = view.placed(np.concatenate(inputs))[0]
    anchors = view.placed(factors.values(factors.uniform(ANCHORS, rng)))[0]

    def values(quantile: float | None) -> Array:
        scores = replace(components, view=replace(view, regime_quantile=quantile)).scores(inputs)
        return np.dstack([scores[..., :LEADING] * np.sqrt(sizes), np.zeros(scores.shape[:2])])

    mean = values(None)
    centres = [values(each) for each in REGIME_QUANTILES] if view.output.branches else [mean]
    errors, overlooked = np.zeros((DRAWS, len(points), mean.shape[-1])), 0.0
    likely, at_anchors = view.output.probabilities(points), view.output.probabilities(anchors)
    for k, regime in enumerate(view.output.regimes):
        # A regime's emulator only counts where that regime is likely.
        own = anchors[at_anchors[:, k] >= at_anchors[:, k].max() / 2]
        if regime.model.blocks:
            draws, unexplained = _error_draws(components, regime, own, points, rng)
            errors += likely[:, [k]] * draws
            overlooked += likely[:, k].mean() * unexplained * EFFECT_DEGREES / regime.used.sum()

    central = _indices(mean)
    drawn = zip(itertools.cycle(centres), errors)
    changes = [_indices(centre + error.reshape(mean.shape)) - central for centre, error in drawn]
    return np.asarray(np.sqrt(np.mean(np.square(changes), axis=0) + min(overlooked, 0.5) ** 2))


def _error_draws(
    components: Components, regime: Output, anchors: Array, points: Array, rng: np.random.Generator
) -> tuple[Array, float]:
    """Return draws (DRAWS, n, components) of one regime's error at `points`, and the share of the
    view's variance that it leaves unexplained in held-out runs."""
    model, sizes = regime.model, components.sizes[:LEADING]
    slope: Array | float = 1.0
    if regime.transform:
        slopes = regime.transform.inverse_slope(latent_mean(regime, anchors[:32]))
        slope = np.sqrt(np.mean(slopes**2, axis=0))
    spreads = np.array([_spread(components, t, slope, rng) for t in model.covariances])
    unexplained = regime.held_out[1].mean(0) @ spreads.trace(0, 1, 2) / components.sizes.sum()
    spreads *= model.evaluate(anchors, forced_mean=True)[1].mean(0)[:, None, None]
    diagonals = spreads.diagonal(0, 1, 2)
    order = np.argsort(-diagonals[:, :-1] @ sizes - diagonals.sum(1) ** 2)

    draws = np.zeros((DRAWS, len(points), len(sizes) + 1))
    for blocks in np.split(order, range(1, min(SHAPES, len(order)))):
        values, vectors = np.linalg.eigh(spreads[blocks].sum(0))
        if values[-1] > 0:
            process, scale = model.blocks[blocks[0]].process, model.space.scale
            paths = _paths(process, scale(anchors), scale(points), rng)
            root = (vectors * np.sqrt(values.clip(0))).T[::-1]
            # Each direction of the error takes another of the paths, with a random sign.
            for draw, signs in enumerate(rng.choice([-1, 1], (DRAWS, len(root), 1))):
                draws[draw] += paths[(draw + np.arange(len(root))) % DRAWS].T @ (signs * root)
    return draws, float(unexplained)


def _indices(values: Array) -> Array:
    d, e, whole = differences(values)
    return shares(products(d, e, whole).sum(1), pairs(d, e))


def _spread(
    components: Components, covariance: Covariance, slope: Array | float, rng: np.random.Generator
) -> Array:
    """Return a block's covariance over the leading components, and over all else as one more."""
    if isinstance(covariance, LowRank) and not np.any(covariance.noise):
        root = covariance.factor
    else:
        root = covariance.draw(DRAWS, rng) / DRAWS**0.5
    root = components.view.apply(root * slope)
    weighted = root * components.view.weights
    along = weighted @ components.fields[:LEADING].T / np.sqrt(components.sizes[:LEADING] + 1e-300)
    spread = np.pad(along.T @ along, (0, 1))
    spread[-1, -1] = max(np.vdot(weighted, root) - spread.trace(), 0)
    return spread


def _paths(process: Process, anchors: Array, unit: Array, rng: np.random.Generator) -> Array:
    """Return draws (DRAWS, n) of the process's error at `unit`, with a mean square of one.

    They are exact at the anchors, and kriged from those and from the runs, where they are zero.
    """
    drawn = Dense(process.covariance(anchors)).draw(DRAWS, rng).T
    hyper = replace(process.hyper, nugget=max(process.hyper.nugget, 1e-9))
    outputs = np.vstack([np.zeros((len(process.inputs), DRAWS)), drawn])
    error = GaussianProcess(hyper, np.vstack([process.inputs, anchors]), outputs)
    paths = np.hstack([error.mean(part).T for part in np.array_split(unit, len(unit) // 256)])
    return np.asarray(paths / np.sqrt(np.mean(paths**2)))
