"""Draws of a projected output, a few of its values at a time."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from emulant.arrays import Array
from emulant.calibration.algebra import Mapped
from emulant.calibration.parameters import Parameters
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank
from emulant.data.operators.linear import LinearMap, Sparse
from emulant.emulation.emulator import Emulator, Output
from emulant.errors import InputError


def thinned(posterior: Any, count: int) -> xr.Dataset:
    """Return evenly spaced draws, one chain after another, and as scalars any fixed values."""
    draws = getattr(posterior, "children", {}).get("posterior", posterior)
    if not isinstance(draws, xr.DataTree | xr.Dataset) or not {"chain", "draw"} <= set(draws.dims):
        raise InputError(
            f"The posterior is a {type(posterior).__name__} with no draws over (chain, draw). Give "
            "the result of calibrate."
        )
    chains, length = draws.sizes["chain"], draws.sizes["draw"]
    chain, draw = np.divmod(np.arange(count) * chains * length // count, length)
    rows = {"chain": xr.Variable("point", chain), "draw": xr.Variable("point", draw)}
    held = getattr(getattr(draws, "parent", None), "children", {}).get("constant_data")
    sample = xr.Dataset(draws.data_vars).isel(rows)
    return sample.assign(held.data_vars) if held else sample


def inputs_of(
    emulator: Emulator,
    known: xr.Dataset,
    fixed: Mapping[str, Any] | None,
    priors: Mapping[str, Any] | None,
    rng: np.random.Generator,
) -> Array:
    """Return the emulator's inputs at each draw. `fixed` and `priors` come before the `known`."""
    space, count = emulator.space, known.sizes["point"]
    stated = Parameters.of([], [emulator], priors, None)
    columns = {name: space[name].encode(value) for name, value in (fixed or {}).items()}
    for name in priors or {}:
        odds = stated.odds.get(name)
        columns[name] = (
            stated.priors[name].sample(count, rng)
            if odds is None
            else rng.choice(len(odds), count, p=odds / odds.sum())
        )
    for parameter in (p for p in space.parameters if p.name not in columns):
        if parameter.varies and parameter.name not in known:
            raise InputError(
                f"The posterior has no {parameter.name}. Give it a value in fixed=, or a prior in "
                "priors=."
            )
        column = known.get(parameter.name, xr.DataArray(parameter.smallest))
        if column.dtype.kind == "f" and any(isinstance(level, str) for level in parameter.levels):
            labels = column.attrs.get("levels", "\n".join(map(str, parameter.levels))).split("\n")
            column = xr.DataArray(np.array(labels)[column.to_numpy().astype(int)])
        columns[parameter.name] = parameter.encode(column.to_numpy())
    if any(columns[name].size != 1 or name in (priors or {}) for name in fixed or {}):
        raise InputError(f"fixed is {fixed!r:.80}. Give one value, and no prior, for each name.")
    return np.column_stack([np.broadcast_to(columns[name], count) for name in space.names])


@dataclass(frozen=True, eq=False)
class Values:
    """An output at each row of `inputs`, plus any `discrepancy`: a map from knots, and their draws.

    Each value's distribution is exact. Different values of one draw do not form a field.
    """

    output: Output
    inputs: Array
    forced_mean: bool
    discrepancy: tuple[Sparse, Array] | None
    rng: np.random.Generator

    def of(self, linear: LinearMap, rows: Array) -> Array:
        """Return the draws of some rows of a map of the cells, with shape (rows, draws)."""
        weights = linear.then(LinearMap.picking(rows, linear.shape[0])).tosparse()
        cells, count = np.unique(weights.indices), len(self.inputs)
        weights, each = weights[:, cells], sparse.eye_array(len(cells), format="csr")
        parts = [_restricted(part, cells, linear.shape[1]) for part in self._covariances]
        if not self.output.transform:
            return self._marginals(weights, cells, parts)
        if np.diff(weights.indptr).max() <= 1:
            return np.asarray(weights @ self.output.natural(self._marginals(each, cells, parts)))
        columns = []
        for some in np.array_split(np.arange(count), min(1 + count * len(cells) // 2**22, count)):
            latent = self._mean(each, cells, some)
            for variance, part in zip(self._state[1][some].T, parts, strict=True):
                latent += np.sqrt(variance) * part.draw(len(some), self.rng).T
            columns.append(weights @ self.output.natural(latent))
        return np.hstack(columns)

    def _marginals(self, weights: Sparse, cells: Array, parts: list[Covariance]) -> Array:
        """Draw normal sums. They share one error, so that their quantiles are smooth curves."""
        diagonals = np.reshape([_diagonal(weights, part) for part in parts], (-1, weights.shape[0]))
        sd = np.sqrt((diagonals.T @ self._state[1].T).clip(0))
        return np.asarray(self._mean(weights, cells, slice(None)) + sd * self._error)

    def _mean(self, weights: Sparse, cells: Array, some: Any) -> Array:
        model = self.output.model
        mean = (weights @ model.loadings[:, cells].T) @ self._state[0][some].T
        mean += (weights @ model.mean[cells])[:, None]
        if self.discrepancy:
            mixing, draws = self.discrepancy
            mean += (weights @ mixing[cells]) @ draws[:, some]
        return np.asarray(mean)

    @property
    def _covariances(self) -> list[Covariance]:
        model = self.output.model
        return [*model.covariances, *([] if self.forced_mean else [model.remainder])]

    @cached_property
    def _state(self) -> tuple[Array, Array]:
        """The weights, and the variance that multiplies each of `_covariances`."""
        weights, variances = self.output.model.in_batches(self.inputs, self.forced_mean)
        return weights, np.c_[variances, np.ones(len(weights))][:, : len(self._covariances)]

    @cached_property
    def _error(self) -> Array:
        return self.rng.standard_normal(len(self.inputs))


def _restricted(part: Covariance, cells: Array, size: int) -> Covariance:
    if isinstance(part, LowRank):
        return LowRank(part.factor[:, cells], np.broadcast_to(part.noise, size)[cells])
    return Mapped(LinearMap.picking(cells, size), part)


def _diagonal(weights: Sparse, part: Covariance) -> Array:
    if isinstance(part, LowRank):
        return LowRank((weights @ part.factor.T).T, weights.power(2) @ part.noise).diagonal()
    return Mapped(LinearMap((weights,)), part).diagonal()
