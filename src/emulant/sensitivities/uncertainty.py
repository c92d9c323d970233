"""How far the indices move when the emulator's mean is replaced by draws of the simulator."""

from dataclasses import replace

import numpy as np

from emulant.arrays import Array
from emulant.covariance.base import Covariance
from emulant.covariance.simple import Dense, LowRank
from emulant.gp.base import Process
from emulant.gp.process import GaussianProcess
from emulant.sensitivities.anova import shares
from emulant.sensitivities.factors import Factors
from emulant.sensitivities.sampled import design, differences, pairs, products
from emulant.sensitivities.views import Components

DRAWS = 32
ROWS = ANCHORS = 128
FREEDOM = 5  # The degrees of freedom of a smooth effect.
LEADING = 8  # Errors along the other components are lumped into one more.
SHAPES = 2  # Blocks that matter less borrow the last of these blocks' paths, at their own size.


def emulator_errors(components: Components, factors: Factors, rng: np.random.Generator) -> Array:
    """Return the root mean square change of each index, over draws on one small design.

    The draws lack any effect that the fit took for noise. What it could overlook is added: the
    share of the unexplained variance that a few degrees of freedom would explain by chance.
    """
    model, sizes = components.view.output.model, components.sizes[:LEADING]
    inputs = design(factors, *map(factors.values, np.hsplit(factors.uniform(ROWS, rng, 2), 2)))
    unit = model.space.scale(components.view.placed(np.concatenate(inputs))[0])
    mean = components.scores(inputs)[..., :LEADING] * np.sqrt(sizes)
    mean = np.dstack([mean, np.zeros(mean.shape[:2])])

    anchors, slope = components.view.placed(factors.values(factors.uniform(ANCHORS, rng)))[0], 1.0
    weights, variances = model.evaluate(anchors, forced_mean=True)
    if transform := components.view.output.transform:
        slope = np.sqrt(np.mean(transform.slope(components.view.natural(weights[:32])) ** -2, 0))
    spreads = np.array([_spread(components, t, slope, rng) for t in model.covariances])
    held_out = components.view.output.held_out[1]
    unexplained = held_out.mean(0) @ spreads.trace(0, 1, 2) / components.sizes.sum()
    overlooked = min(unexplained * FREEDOM / len(held_out), 0.5)
    spreads *= variances.mean(0)[:, None, None]
    diagonals = spreads.diagonal(0, 1, 2)
    order = np.argsort(-diagonals[:, :-1] @ sizes - diagonals.sum(1) ** 2)
    sources = []
    for blocks in np.split(order, range(1, min(SHAPES, len(order)))):
        values, vectors = np.linalg.eigh(spreads[blocks].sum(0))
        if values[-1] > 0:
            paths = _paths(model.blocks[blocks[0]].process, model.space.scale(anchors), unit, rng)
            sources.append((paths, (vectors * np.sqrt(values.clip(0))).T[::-1]))

    central, changes = _indices(mean), []
    turns = [rng.choice([-1, 1], (DRAWS, len(root), 1)) for _, root in sources]
    for draw in range(DRAWS):
        error = np.zeros((len(unit), mean.shape[-1]))
        for (paths, root), signs in zip(sources, turns, strict=True):
            error += paths[(draw + np.arange(len(root))) % DRAWS].T @ (signs[draw] * root)
        changes.append(_indices(mean + error.reshape(mean.shape)) - central)
    return np.asarray(np.sqrt(np.mean(np.square(changes), axis=0) + overlooked**2))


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
