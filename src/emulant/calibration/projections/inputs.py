"""The emulator's inputs at each draw of the parameters, and at each setting of the controls."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.calibration.parameters import Parameters
from emulant.calibration.stated_priors import Priors, priors_by_name
from emulant.data.tables.columns import column_like
from emulant.emulation.emulator import Emulator
from emulant.emulation.space import Parameter, Space
from emulant.errors import InputError, LimitError
from emulant.priors.joint import names_in

MAX_SETTINGS = 2500  # The emulator's covariance between the settings is a dense matrix.


@dataclass(frozen=True, eq=False)
class Inputs:
    """The `draws` (n, p) of the inputs, and the `settings` (S, p) that replace them unless NaN."""

    draws: Array
    settings: Array

    def all(self, rows: Array | slice = slice(None)) -> Array:
        """Return the inputs at some draws, with shape (draws, settings, p)."""
        return np.where(np.isnan(self.settings), self.draws[rows, None], self.settings)

    def at(self, settings: Array) -> "Inputs":
        """Return the inputs at some of the settings."""
        return replace(self, settings=self.settings[settings])


def thinned(posterior: object, count: int) -> xr.Dataset:
    """Return evenly spaced draws, one chain after another, and as scalars any fixed values.

    If there are too few, they repeat. The attribute `distinct` counts them without the repeats.
    """
    if posterior is None:
        return xr.Dataset(coords={"point": np.arange(count)}, attrs={"distinct": count})
    draws = getattr(posterior, "children", {}).get("posterior", posterior)
    if not isinstance(draws, xr.DataTree | xr.Dataset) or not {"chain", "draw"} <= set(draws.dims):
        raise InputError(
            f"The posterior is a {type(posterior).__name__} with no draws over (chain, draw). Give "
            "the result of calibrate, or None for the priors alone."
        )
    chains, length = draws.sizes["chain"], draws.sizes["draw"]
    chain, draw = np.divmod(np.arange(count) * chains * length // count, length)
    rows = {"chain": xr.Variable("point", chain), "draw": xr.Variable("point", draw)}
    sample = xr.Dataset(draws.data_vars).isel(rows)
    if held := getattr(getattr(draws, "parent", None), "children", {}).get("constant_data"):
        sample = sample.assign(held.data_vars)
    return sample.assign_attrs(distinct=min(chains * length, count))


def settings_of(space: Space, fixed: Mapping[str, Any]) -> xr.DataArray:
    """Return a grid with the fixed values as its coordinates.

    Lists lie along one dimension, `setting`. DataArrays keep their own, so they can span a grid.
    """
    columns = {}
    for key, given in fixed.items():
        name = column_like(space.names, key) or key
        if not isinstance(given, xr.DataArray):
            if np.ndim(given) > 1:
                raise InputError(f"{name} is fixed at a table. Give a list, or a DataArray.")
            given = xr.DataArray(np.asarray(given), dims=["setting"] * np.ndim(given))
        parameter = space[name]
        units = given.attrs.get("units") or parameter.units_in(fixed, key)
        encoded = parameter.encode(given.to_numpy().ravel(), units)
        values = parameter.decode(encoded).reshape(given.shape)
        columns[name] = xr.Variable(given.dims, values, parameter.attrs)
    sizes: dict[Any, int] = {}
    for name, column in columns.items():
        for dim, size in column.sizes.items():
            if not size or sizes.setdefault(dim, size) != size:
                raise InputError(
                    f"{name} is fixed at {size} values along {dim!r}. Give each name one value, "
                    "or equally many."
                )
    if (count := int(np.prod(list(sizes.values())))) > MAX_SETTINGS:
        raise LimitError(
            f"fixed has {count:,} settings, and the limit is {MAX_SETTINGS:,}. Project them in "
            "several calls."
        )
    return xr.DataArray(np.zeros(list(sizes.values())), columns, list(sizes))


def inputs_of(
    emulator: Emulator,
    sample: xr.Dataset,
    grid: xr.DataArray,
    priors: Priors,
    rng: np.random.Generator,
) -> Inputs:
    """Return the inputs. The `grid` of fixed values and the `priors` come before the `sample`.

    With an empty sample, each parameter that has no stated prior gets its default one.
    """
    space, count = emulator.space, sample.sizes["point"]
    if not isinstance(priors, Mapping | None):
        raise InputError(f"priors is {priors!r:.60}. Give a dict by the parameters' names.")
    priors = priors_by_name(priors, [name for name in space.names if name not in grid.coords])
    stated = {name for key in priors for name in names_in(key)}
    if twice := stated & set(grid.coords):
        raise InputError(f"{twice.pop()} has a prior and is fixed. Remove one of the two.")
    settings = np.full((grid.size, len(space.names)), np.nan)
    draws = np.tile([float(p.smallest) for p in space.parameters], (count, 1))
    from_prior = []
    for i, parameter in enumerate(space.parameters):
        name = parameter.name
        if name in grid.coords:
            values = grid[name].broadcast_like(grid).transpose(*grid.dims)
            settings[:, i] = parameter.encode(values.to_numpy().ravel())
        elif name in stated or (parameter.varies and not sample.data_vars):
            from_prior.append(i)
        elif name in sample:
            draws[:, i] = _encoded(parameter, sample[name])
        elif own := [key for key in sample if str(key).startswith(f"{name}[")]:
            raise InputError(
                f"The posterior has {name} for each experiment. Choose one, by giving "
                f"posterior['posterior'].to_dataset().rename({{{own[0]!r}: {name!r}}})."
            )
        elif parameter.varies:
            raise InputError(
                f"The posterior has no {name}. Give it a value in fixed=, or a prior in priors=."
            )
    if from_prior or priors:
        held = {str(name): value.item() for name, value in grid.coords.items() if not value.ndim}
        parameters = Parameters.of([], [emulator], priors, held)
        draws[:, from_prior] = _prior_draws(parameters, count, rng)[:, from_prior]
    return Inputs(draws, settings)


def _prior_draws(parameters: Parameters, count: int, rng: np.random.Generator) -> Array:
    values = parameters.values(parameters.joint.sample(count, rng))
    for name, odds in parameters.odds.items():
        column = parameters.space.names.index(name)
        values[:, column] = rng.choice(len(odds), count, p=odds / odds.sum())
    return values


def _encoded(parameter: Parameter, column: xr.DataArray) -> Array:
    """Return a posterior's column as the emulator takes it. Its levels are matched by name."""
    values = column.to_numpy()
    if values.dtype.kind == "f" and any(isinstance(level, str) for level in parameter.levels):
        labels = column.attrs.get("levels", "\n".join(map(str, parameter.levels))).split("\n")
        values = np.array(labels)[values.astype(int)]
    return parameter.encode(values)
