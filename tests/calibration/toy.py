"""Small emulators with every kind of error, built without a fit, and dense algebra for them."""

import numpy as np
import xarray as xr
from scipy.stats import multivariate_normal

from emulant.covariance.kronecker import Kronecker
from emulant.covariance.simple import LowRank
from emulant.data.layout import Layout
from emulant.emulation.blocks import Block, BlockModel
from emulant.emulation.emulator import Emulator
from emulant.emulation.output import Output
from emulant.emulation.space import Parameter, Space
from emulant.gp.hyperparameters import Hyperparameters
from emulant.gp.process import GaussianProcess


def toy(times=12, lats=3, *, error=0.1, separable=False, transform=None, levels=(), name="y"):
    """An emulator of `name` over (time, lat), with the parameters a, b and c on the unit box."""
    rng = np.random.default_rng(1)
    time, lat = 2000.5 + np.arange(times), np.linspace(-60, 60, lats)
    design = np.vstack([np.zeros(3), np.ones(3), rng.random((38, 3))])
    parameters = [Parameter(key, 0, 1, 0, 1) for key in "abc"]
    a, b, c = design.T
    weights = np.column_stack([a, b, c, a * b, np.sin(3 * a) / 3]) - 0.3
    if levels:
        design[:, 2] = np.arange(40) % len(levels)
        weights[:, 2] = design[:, 2] / 2
        parameters[2] = Parameter("c", 0, len(levels) - 1, 0, len(levels) - 1, levels)
    space = Space(tuple(parameters))
    t, s = (x.ravel() for x in np.meshgrid(np.linspace(0, 1, times), lat / 60, indexing="ij"))
    loadings = np.array([2 * t, t**2 + s, np.cos(5 * t), s * t, np.sin(9 * t + s)])
    unit, cells = space.scale(design), times * lats

    def process(columns, length):
        hyper = Hyperparameters.stationary("matern52", np.full(unit.shape[1], length), 1e-4)
        return GaussianProcess(hyper, unit, weights[:, columns], 30 * error**2)

    blocks = Block(process([0], 2.0)), Block(process([1], 1.5)), Block(process([2, 3, 4], 1.8))
    remainder = LowRank(error * 0.2 * rng.normal(size=(4, cells)), error**2 * 0.1 * (1 + t))
    if separable:
        blocks = (Block(process(range(5), 2.0), Kronecker((time, lat), (3.0, 50.0), 1 + t)),)
        remainder = LowRank(np.zeros((0, cells)))
    model = BlockModel(space, 1 + s**2, loadings, np.eye(5), blocks, remainder)
    values = (model.mean + weights @ loadings).reshape(-1, times, lats)
    ensemble = xr.Dataset(
        {name: (("run", "time", "lat"), transform.inverse(values) if transform else values)},
        {"time": time, "lat": lat, **space.coordinates(design)},
    )
    ensemble[name].attrs["units"] = "K"
    held_out = weights, model.evaluate(design * 0.9 + 0.05 * (not levels))[1]
    used = np.ones(40, bool)
    output = Output(
        Layout.of(ensemble, name),
        model,
        transform,
        used=used,
        failed=~used,
        held_out=held_out,
        choices={},
    )
    return Emulator(space, {name: output}, design, {}, (), ensemble)


def observe(emulator, truth=(0.4, 0.6, 0.5), sd=0.1, seed=0):
    """A new run at the truth, with noise."""
    (output,), rng = emulator.outputs.values(), np.random.default_rng(seed)
    run = output.natural(output.model.draw(np.array([truth], float), 1, rng)[0, 0])
    return output.layout.restore(run + sd * rng.normal(size=run.size))


def moments(emulator, point):
    """The mean and the dense covariance of the cells at one input."""
    (output,) = emulator.outputs.values()
    model, eye = output.model, np.eye(output.layout.size)
    weights, variances = model.evaluate(np.array([point], float))
    terms = [v * T.multiply(eye) for v, T in zip(variances[0], model.covariances, strict=True)]
    return model.mean + weights[0] @ model.loadings, sum(terms) + model.remainder.multiply(eye)


def dense(emulator, points, values, errors, operator=None):
    """The log likelihood at each point, by forming every matrix."""
    results = []
    for point in points:
        mean, covariance = moments(emulator, point)
        H = np.eye(len(mean)) if operator is None else operator
        results.append(multivariate_normal(H @ mean, H @ covariance @ H.T + errors).logpdf(values))
    return np.array(results)


def exponential(positions, length):
    positions = np.asarray(positions)
    return np.exp(-np.abs(positions[:, None] - positions) / length)
