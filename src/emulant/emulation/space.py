"""An ensemble's parameters: their names, bounds and levels, and inputs as plain arrays."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from emulant.arrays import Array
from emulant.data.tables.columns import column_like, split_units
from emulant.data.units import value_factor
from emulant.errors import InputError, unknown
from emulant.priors import Prior
from emulant.priors.designs import design_prior, design_scale

Inputs: TypeAlias = Mapping[str, Any] | pd.DataFrame | xr.Dataset

LOG_FLOOR = 1e-12  # On a log scale, values below this share of the smallest run count as equal.


@dataclass(frozen=True)
class Parameter:
    """One input of the simulator.

    The runs span `smallest` to `largest`; `lower` and `upper` are the bounds that the ensemble
    states, or else that span. A categorical parameter has `levels`, and stands in arrays as the
    index of its level.

    `scale`, `distribution` and `constraint` say how the design drew it, as `priors.designs`
    explains. If `scale_guessed`, nothing stated the scale and the runs showed it.
    """

    name: str
    smallest: float
    largest: float
    lower: float
    upper: float
    levels: tuple[str | float, ...] = ()
    units: str = ""
    long_name: str = ""
    scale: str = "linear"
    scale_guessed: bool = False
    distribution: str = ""
    constraint: str = ""

    @classmethod
    def of(
        cls, name: str, variable: xr.Variable, categorical: bool, linear: bool = False
    ) -> "Parameter":
        """Describe a coordinate of the runs. If `linear`, only its prior can be on a log scale."""
        values, attrs = variable.to_numpy(), variable.attrs
        keys = ("units", "long_name", "distribution", "constraint")
        texts: dict[str, Any] = {key: str(attrs.get(key, "")) for key in keys}
        if categorical or values.dtype.kind not in "iufb":
            levels = tuple(sorted(set(_labels(values))))
            return cls(name, 0, len(levels) - 1, 0, len(levels) - 1, levels, **texts)
        smallest, largest = float(values.min()), float(values.max())
        lower, upper = float(attrs.get("lower", smallest)), float(attrs.get("upper", largest))
        scale, guessed = design_scale(name, values, attrs)
        if linear and scale == "log" and upper > lower:
            prior = design_prior(lower, upper, scale, texts["distribution"])
            scale, texts["distribution"] = "linear", json.dumps(prior.to_dict())
        return cls(
            name, smallest, largest, lower, upper, scale=scale, scale_guessed=guessed, **texts
        )

    @property
    def log(self) -> bool:
        """Whether it is emulated, and drawn by default, on a log scale."""
        return self.scale == "log"

    @property
    def prior(self) -> Prior:
        """The default prior of a number: the one that the design was drawn from."""
        return design_prior(self.lower, self.upper, self.scale, self.distribution)

    def position(self, values: Array) -> Array:
        """Return where numbers lie on this parameter's scale: 0 to 1 over the span of the runs."""
        if not self.log:
            return (values - self.smallest) / (self.largest - self.smallest or 1)
        ratios = np.maximum(values / self.smallest, LOG_FLOOR)
        return np.asarray(np.log(ratios) / (np.log(self.largest / self.smallest) or 1))

    @property
    def varies(self) -> bool:
        return self.largest > self.smallest

    @property
    def attrs(self) -> dict[str, str]:
        attrs = {"units": self.units, "long_name": self.long_name, "scale": "log" * self.log}
        return {key: text for key, text in attrs.items() if text}

    def encode(self, values: Any, units: object = None) -> Array:
        """Return values as floats: the indices of levels, or numbers in the parameter's units."""
        if isinstance(values, xr.DataArray | xr.Variable):
            units = values.attrs.get("units") or units
        values = np.atleast_1d(values)
        if self.levels:
            index = {level: float(i) for i, level in enumerate(self.levels)}
            labels = _labels(values)
            for label in set(labels) - set(index):
                index[label] = index[self._level_like(label)]
            return np.array([index[label] for label in labels])
        if values.dtype.kind not in "iufb":
            values = pd.to_numeric(values.ravel(), errors="coerce").reshape(values.shape)
        if values.ndim != 1 or not np.isfinite(values).all():
            raise InputError(
                f"{self.name} must be a finite number or a flat list of them, but it holds "
                f"{np.sum(~np.isfinite(values))} other values and has shape {values.shape}."
            )
        return np.asarray(values * self._factor(units), float)

    def units_in(self, inputs: Inputs, key: str) -> object:
        """Return the units that a table states for its column of this parameter, if any."""
        stated = inputs.attrs.get("units", {}) if isinstance(inputs, pd.DataFrame) else {}
        return stated.get(key) or (split_units(key)[1] if key != self.name else None)

    def _factor(self, units: object) -> float:
        if {units, self.units} & {None, "", "-"} or units == self.units:
            return 1.0
        with suppress(InputError):
            return value_factor(units, self.units, self.name)
        raise InputError(
            f"{self.name} is given in {units!r}, but the runs have it in {self.units!r}. Convert "
            "it to the runs' units."
        )

    def _level_like(self, label: str | float) -> str | float:
        """Return the one level that differs from `label` only in letter case or padding."""
        spelt = str(label).strip().casefold()
        alike = [level for level in self.levels if str(level).strip().casefold() == spelt]
        if len(alike) != 1:
            raise unknown(f"level of {self.name} called", label, self.levels)
        return alike[0]

    def decode(self, values: Array) -> Array:
        return np.array(self.levels)[values.astype(int)] if self.levels else values


@dataclass(frozen=True)
class Space:
    """The parameters, in the order of the columns of every array of inputs."""

    parameters: tuple[Parameter, ...]

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]

    @property
    def unit_names(self) -> list[str]:
        """The parameter behind each column of the unit box."""
        return [self.parameters[column].name for column in self._columns[0]]

    @property
    def continuous(self) -> Array:
        """Which columns of the unit box are numbers, and not levels of a category."""
        return ~self._columns[3]

    @property
    def constraints(self) -> list[str]:
        """The conditions that the design states, as text."""
        texts = (text for p in self.parameters for text in p.constraint.splitlines())
        return list(dict.fromkeys(texts))

    @property
    def notes(self) -> list[str]:
        """What was guessed about the parameters, to tell the user."""
        return [
            f"The runs are spaced evenly in the logarithm of {p.name}, so it is taken on a log "
            "scale: its default prior is log-uniform. To settle it, set its attribute 'scale' to "
            "'log' or 'linear'."
            for p in self.parameters
            if p.scale_guessed
        ]

    def __getitem__(self, name: str) -> Parameter:
        if name not in self.names:
            raise unknown("parameter", name, self.names)
        return self.parameters[self.names.index(name)]

    def keys_in(self, keys: Iterable[object]) -> dict[str, str]:
        """Return the key, if any, that names each parameter in any letter case or with units."""
        meant = {str(key): column_like(self.names, key) for key in keys}
        found = {n: column_like([k for k in meant if meant[k] == n], n) for n in self.names}
        return {name: key for name, key in found.items() if key}

    def encode(self, inputs: Inputs) -> Array:
        """Return labelled inputs as an array (n, p). Constant parameters may be left out."""
        if not isinstance(inputs, Mapping | pd.DataFrame | pd.Series):
            raise InputError(
                f"The inputs are a {type(inputs).__name__}, with no names. Give a dict, DataFrame "
                f"or Dataset that has each of {self.names}."
            )
        given: Any = inputs.variables if isinstance(inputs, xr.Dataset) else inputs
        keys = self.keys_in(given.keys())
        if isinstance(inputs, dict) and (extra := [k for k in inputs if k not in keys.values()]):
            raise unknown("parameter", extra[0], set(self.names) - set(keys) or self.names)
        columns = []
        for parameter in self.parameters:
            if key := keys.get(parameter.name):
                columns.append(parameter.encode(given[key], parameter.units_in(inputs, key)))
            elif parameter.varies:
                raise InputError(f"No value for {parameter.name}. Give each of {self.names}.")
            else:
                columns.append(np.array([parameter.smallest]))
        lengths = dict(zip(self.names, map(len, columns), strict=True))
        if len(set(lengths.values()) - {1}) > 1:
            raise InputError(f"Parameters have {lengths} values. Give each one, or equally many.")
        return np.column_stack(np.broadcast_arrays(*columns))

    def coordinates(self, inputs: Array, dim: str = "run") -> dict[str, xr.Variable]:
        """Return an array of inputs as coordinates along `dim`."""
        pairs = zip(self.parameters, inputs.T, strict=True)
        return {p.name: xr.Variable(dim, p.decode(column), p.attrs) for p, column in pairs}

    def outside(self, inputs: Array) -> Array:
        """Mark the values (n, p) that lie beyond both the runs and the stated bounds."""
        low, high = self._reach
        return np.asarray((inputs < low) | (inputs > high))

    def scale(self, inputs: Array) -> Array:
        """Map inputs to the unit box: a column for each varying number, and one for each level."""
        column, origin, width, is_level = self._columns
        unit = (inputs.take(column, axis=1) - origin) / width
        for i in self._logged:
            unit[:, i] = self.parameters[column[i]].position(inputs[:, column[i]])
        return np.where(is_level, unit == 0, unit) if is_level.any() else np.asarray(unit)

    def scale_pullback(self, gradient: Array, inputs: Array) -> Array:
        """Carry a gradient in the unit box back to the inputs. It is zero for categories."""
        column, _, width, is_level = self._columns
        result = np.zeros((len(gradient), len(self.parameters)))
        result[:, column] = gradient / width * ~is_level
        for i in self._logged:
            p, values = self.parameters[column[i]], inputs[:, column[i]]
            above_floor = np.where(values > LOG_FLOOR * p.smallest, values, np.inf)
            result[:, column[i]] = gradient[:, i] / (above_floor * np.log(p.largest / p.smallest))
        return result

    @cached_property
    def _logged(self) -> list[int]:
        return [i for i, column in enumerate(self._columns[0]) if self.parameters[column].log]

    @cached_property
    def _columns(self) -> tuple[Array, ...]:
        rows: list[tuple[int, float, float, bool]] = []
        for i, p in enumerate(self.parameters):
            if p.varies and p.levels:
                rows += [(i, level, 1.0, True) for level in range(len(p.levels))]
            elif p.varies:
                rows.append((i, p.smallest, p.largest - p.smallest, False))
        return tuple(np.array(values) for values in zip(*rows, strict=True))

    @cached_property
    def _reach(self) -> tuple[Array, Array]:
        low = np.array([min(p.smallest, p.lower) for p in self.parameters])
        high = np.array([max(p.largest, p.upper) for p in self.parameters])
        rounding = 1e-6 * np.where(high > low, high - low, np.abs(high))
        logged = [p.log for p in self.parameters]
        return low - np.where(logged, 1e-6 * low, rounding), high + rounding


def _labels(values: Array) -> list[Any]:
    return list(values.astype(float if values.dtype.kind in "iufb" else str).tolist())
