"""The main effects and the second-order interactions of the functional ANOVA."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from emulant.arrays import Array, Seed
from emulant.calibration.stated_priors import Priors
from emulant.calibration.streams import JointStreams, Stream
from emulant.data.operators import Operator
from emulant.emulation.emulator import MAX_VALUES, Emulator
from emulant.errors import InputError, LimitError, unknown, warn
from emulant.parallel import one_thread
from emulant.priors import Prior
from emulant.sensitivities.factors import Factors
from emulant.sensitivities.views import RESERVED, Components, View, combined, views_of

SAMPLES = 256


@one_thread()
def main_effects(
    emulator: Emulator,
    priors: Priors = None,
    *,
    outputs: str | Sequence[str] | None = None,
    operator: Operator | Mapping[str, object] | None = None,
    streams: Sequence[Stream | JointStreams] = (),
    fixed: Mapping[str, object] | None = None,
    points: int = 21,
    rng: Seed = None,
) -> xr.Dataset:
    """Return E[Y | θ_i] - E[Y] for each parameter, at `points` values across its prior.

    Parameters
    ----------
    emulator, priors, outputs, operator, streams, fixed, rng
        As for `sensitivity`. The priors must be independent.
    points : int
        The number of values, spread over the central 99.8% of each prior.

    Returns
    -------
    Dataset
        Each output over (parameter, point, ...), in its own units. The coordinate `value` gives
        θ_i; for a category it is the index of the `level`.

    References
    ----------
    Oakley and O'Hagan (2004), Probabilistic sensitivity analysis of complex models: a Bayesian
    approach, Journal of the Royal Statistical Society B 66, 751-769.

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (-1, 1), "b": (-1, 1)}, 20, rng=0)
    >>> emulator = em.fit(runs.assign(y=2 * runs["a"] + runs["b"]))
    >>> effects = em.main_effects(emulator, points=2, rng=0)
    >>> effects["y"].sel(parameter="a").values.round(1)
    array([-2.,  2.])
    """
    factors = Factors.of(emulator, priors, fixed)
    grids = dict(_grid(factors, name, points) for name in factors.names)
    shape = (len(grids), max(map(len, grids.values())))
    value, level = np.full(shape, np.nan), np.full(shape, "", object)
    for row, (i, grid) in enumerate(grids.items()):
        value[row, : len(grid)] = grid
        if (parameter := emulator.space.parameters[i]).levels:
            level[row, : len(grid)] = parameter.decode(grid)
    pilot, fields = factors.values(factors.pilot(np.random.default_rng(rng))), {}
    for view in views_of(emulator, outputs, operator, streams):
        components = _components(view, pilot, value.size)
        effects = np.full((*shape, len(components.sizes)), np.nan)
        for row, (i, grid) in enumerate(grids.items()):
            effects[row, : len(grid)] = _conditional(components, pilot, [i], grid[:, None])
        effects -= components.scores(pilot[:SAMPLES]).mean(0)
        fields[view.name] = _label(components, effects, "main effect", "parameter", "point")
    dims = ("parameter", "point")
    coords = {
        "parameter": factors.names,
        "value": (dims, value),
        "level": (dims, level.astype(str)),
    }
    return combined(fields).assign_coords(coords).assign_attrs(warnings=warn(factors.warnings()))


@one_thread()
def interaction(
    emulator: Emulator,
    pair: Sequence[str],
    priors: Priors = None,
    *,
    outputs: str | Sequence[str] | None = None,
    operator: Operator | Mapping[str, object] | None = None,
    streams: Sequence[Stream | JointStreams] = (),
    fixed: Mapping[str, object] | None = None,
    points: int = 13,
    rng: Seed = None,
) -> xr.Dataset:
    """Return E[Y | θ_i, θ_j] - E[Y | θ_i] - E[Y | θ_j] + E[Y] for a `pair` of parameters.

    Parameters
    ----------
    pair : two str
        The names of θ_i and θ_j.
    emulator, priors, outputs, operator, streams, fixed, points, rng
        As for `main_effects`.

    Returns
    -------
    Dataset
        Each output over (θ_i, θ_j, ...), in its own units.

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (-1, 1), "b": (-1, 1)}, 20, rng=0)
    >>> emulator = em.fit(runs.assign(y=runs["a"] * runs["b"] + runs["a"]))
    >>> em.interaction(emulator, ["a", "b"], points=2, rng=0)["y"].values.round(1)
    array([[ 1., -1.],
           [-1.,  1.]])
    """
    if isinstance(pair, str) or len(pair) != 2 or pair[0] == pair[1]:
        raise InputError(f"The pair is {pair!r}. Give the names of two different parameters.")
    factors = Factors.of(emulator, priors, fixed)
    (i, rows), (j, columns) = (_grid(factors, name, points) for name in pair)
    both = np.stack(np.meshgrid(rows, columns, indexing="ij"), -1).reshape(-1, 2)
    pilot, fields = factors.values(factors.pilot(np.random.default_rng(rng))), {}
    for view in views_of(emulator, outputs, operator, streams):
        components = _components(view, pilot, len(both))
        effects = _conditional(components, pilot, [i, j], both)
        effects = effects.reshape(len(rows), len(columns), len(components.sizes))
        effects -= _conditional(components, pilot, [i], rows[:, None])[:, None]
        effects -= _conditional(components, pilot, [j], columns[:, None])
        effects += components.scores(pilot[:SAMPLES]).mean(0)
        fields[view.name] = _label(components, effects, "interaction", *pair)
    axes = zip((emulator.space[name] for name in pair), (rows, columns), strict=True)
    coords = {p.name: (p.name, p.decode(grid), p.attrs) for p, grid in axes}
    return combined(fields).assign_coords(coords).assign_attrs(warnings=warn(factors.warnings()))


def _grid(factors: Factors, name: str, points: int) -> tuple[int, Array]:
    """Return a parameter's column, and values across the central 99.8% of its prior."""
    if name not in factors.names:
        raise unknown("free parameter", name, factors.names)
    if points < 2:
        raise InputError(f"points is {points}. Give at least 2.")
    column = factors.space.names.index(name)
    prior = factors.marginals[column]
    if not isinstance(prior, Prior):
        return column, prior.values
    low, high = prior.quantile([0.001, 0.999])
    spaced = np.geomspace if factors.space[name].log and low > 0 else np.linspace
    return column, spaced(low, high, points)


def _components(view: View, pilot: Array, fields: int) -> Components:
    if fields * view.layout.size > MAX_VALUES:
        raise LimitError(
            f"The effects on {view.name} would hold {fields * view.layout.size:,} values, and the "
            f"limit is {MAX_VALUES:,}. Use fewer points, or an operator such as AreaMean()."
        )
    return Components.of(view, pilot)


def _conditional(components: Components, pilot: Array, columns: list[int], values: Array) -> Array:
    """Return the mean scores with `columns` held at each row of `values`."""
    inputs, means = pilot[:SAMPLES].copy(), []
    for row in values:
        inputs[:, columns] = row
        means.append(components.scores(inputs).mean(0))
    return np.array(means)


def _label(components: Components, scores: Array, kind: str, *dims: str) -> dict[str, xr.DataArray]:
    view = components.view
    attrs = {"long_name": f"{kind} on {view.name}", "units": view.units}
    name = f"{view.name}_effect" if view.name in RESERVED else view.name
    return {name: view.label(scores @ components.fields, *dims, **attrs)}
