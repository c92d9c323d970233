"""The fitted emulator: block models, with the labels of their inputs and outputs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from emulant.arrays import Array, Seed
from emulant.data.tables import find_column
from emulant.emulation.classifier import Boundary, Classifier, fit_boundary
from emulant.emulation.constraints import meets
from emulant.emulation.correlation import error_correlation
from emulant.emulation.output import Output
from emulant.emulation.space import Inputs, Space
from emulant.emulation.support import Support
from emulant.errors import InputError, LimitError, warn

MAX_VALUES = 10**9
MAX_JOINT_INPUTS = 10_000
OWN_AXIS = "<own axis>"  # Stands for a result's own axis, until `name_own_axis` names it.


def making_room(result: xr.Dataset, *names: str) -> xr.Dataset:
    """Free some names for a result's own use. The ensemble's namesakes get an underscore."""
    taken = [name for name in names if name in result.variables or name in result.dims]
    return result.rename({name: f"{name}_" for name in taken})


def name_own_axis(result: xr.Dataset, name: str) -> xr.Dataset:
    return making_room(result, name).rename({OWN_AXIS: name})


@dataclass(frozen=True, eq=False, repr=False)
class Emulator:
    """A fast stand-in for a simulator, made by `fit` or `load`.

    Attributes
    ----------
    space : Space
        The parameters.
    outputs : dict of str to Output
        The emulator of each output.
    design : array, shape (runs, parameters)
        The inputs of every run, including those that failed.
    options : dict
        The arguments of `fit`, so that `fit(other, **emulator.options)` makes its like.
    warnings : tuple of str
        What fitting warned of.
    ensemble : Dataset or None
        The runs. A large ensemble is not saved with its emulator.

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (0, 1), "b": (0, 1)}, 20, rng=0)
    >>> emulator = em.fit(runs.assign(y=runs["a"] + runs["b"] ** 2))
    >>> emulator.space.names, list(emulator.outputs)
    (['a', 'b'], ['y'])
    """

    space: Space
    outputs: dict[str, Output]
    design: Array
    options: dict[str, Any]
    warnings: tuple[str, ...] = ()
    ensemble: xr.Dataset | None = field(default=None)

    def __getitem__(self, name: str) -> Output:
        return self.outputs[find_column(self.outputs, name, "output")]

    def runs(self) -> xr.Dataset:
        """Return the ensemble, or explain how to supply it."""
        if self.ensemble is None:
            raise InputError(
                "This needs the emulator's runs, which were too large to save with it. "
                "Use load(path, ensemble=...) to name their file."
            )
        return self.ensemble

    def outside_design(self, inputs: Array) -> Array:
        """Mark the inputs (n, p) that lie beyond the runs' box, or in a void within it."""
        unit = self.space.scale(inputs)[:, self.space.continuous]
        outside = self.space.outside(inputs).any(1) | self._support.excludes(unit)
        return np.asarray(outside | ~meets(self._constraints, self._columns(inputs)))

    def failure_probability(self, inputs: Array) -> Array:
        """Return the probability that a run fails, in any output, at each of the inputs (n, p)."""
        if self._failures is None:
            return np.zeros(len(inputs))
        return self._failures.probability(self.space.scale(inputs))

    def error_correlation(self, names: Sequence[str]) -> Array | None:
        """Return the correlation of the errors in these outputs' weights, or None if none shows.

        The weights stand side by side, and each has the variance of its block.
        """
        return error_correlation([self[name] for name in names])

    @cached_property
    def failed(self) -> Array:
        """Which runs failed, in any output."""
        return np.asarray(np.any([output.failed for output in self.outputs.values()], axis=0))

    @cached_property
    def _support(self) -> Support:
        return Support.of(self.space.scale(self.design)[:, self.space.continuous])

    @cached_property
    def _constraints(self) -> list[str]:
        """The design's stated constraints, but for any that later runs went beyond."""
        return [
            each for each in self.space.constraints if meets(each, self._columns(self.design)).all()
        ]

    def _columns(self, inputs: Array) -> dict[str, Array]:
        return {p.name: p.decode(x) for p, x in zip(self.space.parameters, inputs.T, strict=True)}

    @cached_property
    def _failures(self) -> Boundary | None:
        unit = self.space.scale(self.design)
        return fit_boundary(unit, self.failed)[0] if self.failed.any() else None

    def predict(
        self, inputs: Inputs, *, forced_mean: bool = False, chunks: int | None = None
    ) -> xr.Dataset:
        """Predict a new run at each input.

        Parameters
        ----------
        inputs : dict, DataFrame or Dataset
            A value or a list of values for each parameter.
        forced_mean : bool
            Predict the mean response instead, without the variability between runs that the
            parameters do not explain.
        chunks : int, optional
            Return Dask arrays with this many inputs a chunk, for results larger than memory. They
            are computed when used, on the active cluster if there is one.

        Returns
        -------
        Dataset
            The mean `<output>` and the standard deviation `<output>_sd` over (run, ...). An
            output with regimes also has `<output>_regime_probability`. The coordinate
            `outside_design` marks extrapolation. If any run failed, the coordinate
            `failure_probability` is the chance that a run at each input would.

        Examples
        --------
        >>> import emulant as em
        >>> runs = em.design({"a": (0, 1), "b": (0, 1)}, 20, rng=0)
        >>> emulator = em.fit(runs.assign(y=runs["a"] + runs["b"] ** 2))
        >>> round(emulator.predict({"a": 0.3, "b": 0.5})["y"].item(), 2)
        0.55
        """
        points = self.space.encode(inputs) if chunks else self._points(inputs, 2)
        fields: dict[str, xr.Variable] = {}
        for name, output in self.outputs.items():
            if chunks:
                mean, sd = output.lazy_moments(points, forced_mean, chunks)
            else:
                mean, sd = output.moments(points, forced_mean)
            fields[name], fields[f"{name}_sd"] = output.label(mean, "run"), output.label(sd, "run")
            for key in ("valid_min", "valid_max", "valid_range"):  # Readers would mask the sd.
                fields[f"{name}_sd"].attrs.pop(key, None)
            if output.branches:
                dims, chances = ("run", f"{name}_regime"), output.probabilities(points)
                fields[f"{name}_regime_probability"] = xr.Variable(dims, chances)
        return self._dataset(fields, inputs, points)

    def quantiles(
        self, inputs: Inputs, levels: ArrayLike = (0.025, 0.5, 0.975), *, forced_mean: bool = False
    ) -> xr.Dataset:
        """Return quantiles of each cell, which follow any transform, bounds and regimes.

        Parameters
        ----------
        inputs : dict, DataFrame or Dataset
            A value or a list of values for each parameter.
        levels : float or list of float
            Between 0 and 1.
        forced_mean : bool
            As for `predict`.

        Returns
        -------
        Dataset
            Each output over (quantile, run, ...), with the coordinates of `predict`.

        Examples
        --------
        >>> import emulant as em
        >>> runs = em.design({"a": (0, 1), "b": (0, 1)}, 20, rng=0)
        >>> emulator = em.fit(runs.assign(y=runs["a"] + runs["b"] ** 2))
        >>> emulator.quantiles({"a": [0.3, 0.4], "b": 0.5}, [0.05, 0.5, 0.95])["y"].shape
        (3, 2)
        """
        levels = np.atleast_1d(np.asarray(levels, float))
        if not ((levels > 0) & (levels < 1)).all():
            raise InputError(f"The levels are {levels}, but each must lie between 0 and 1.")
        points, fields = self._points(inputs, len(levels)), {}
        for name, output in self.outputs.items():
            quantiles = output.predictive(points, forced_mean).quantiles(levels)
            fields[name] = output.label(quantiles, OWN_AXIS, "run")
        result = name_own_axis(self._dataset(fields, inputs, points), "quantile")
        return result.assign_coords(quantile=levels)

    def draw(
        self, inputs: Inputs, count: int = 1, *, forced_mean: bool = False, rng: Seed = None
    ) -> xr.Dataset:
        """Return draws that are joint over the inputs and each output's cells.

        Outputs that share a basis or regimes are drawn jointly too, and others independently.

        Parameters
        ----------
        inputs : dict, DataFrame or Dataset
            A value or a list of values for each parameter, for at most 10,000 inputs.
        count : int
            The number of draws.
        forced_mean : bool
            As for `predict`.
        rng : int or Generator, optional

        Returns
        -------
        Dataset
            Each output over (draw, run, ...), with the coordinates of `predict`.

        Examples
        --------
        >>> import emulant as em
        >>> runs = em.design({"a": (0, 1), "b": (0, 1)}, 20, rng=0)
        >>> emulator = em.fit(runs.assign(y=runs["a"] + runs["b"] ** 2))
        >>> emulator.draw({"a": [0.3, 0.4], "b": 0.5}, 100, rng=0)["y"].shape
        (100, 2)
        """
        points, generator, fields = self._points(inputs, count), np.random.default_rng(rng), {}
        if len(points) > MAX_JOINT_INPUTS:
            raise LimitError(
                f"Joint draws take at most {MAX_JOINT_INPUTS:,} inputs, not {len(points):,}. "
                "Split the inputs."
            )
        regimes: dict[Classifier | None, Array] = {None: np.zeros((count, len(points)), int)}
        bases = Counter(output.model.blocks for output in self.outputs.values())
        seeds = {basis: int(generator.integers(2**63)) for basis, n in bases.items() if n > 1}
        for name, output in self.outputs.items():
            if output.classifier and output.classifier not in regimes:
                unit = self.space.scale(points)
                regimes[output.classifier] = output.classifier.draw(unit, count, generator)
            shared = seeds.get(output.model.blocks) if output.model.blocks else None
            draws = output.draw(points, regimes[output.classifier], generator, forced_mean, shared)
            fields[name] = output.label(draws, OWN_AXIS, "run")
        return name_own_axis(self._dataset(fields, inputs, points), "draw")

    def save(self, path: str | Path) -> None:
        """Write the emulator as versioned netCDF, which `load` reads.

        Parameters
        ----------
        path : path
            A new file, or an earlier emulator's. Runs of up to 100 MB are saved with it.
        """
        from emulant.emulation.storage import save

        save(self, path)

    def __repr__(self) -> str:
        lines = [f"Emulator of {len(self.design)} runs over {', '.join(self.space.names)}"]
        for name, output in self.outputs.items():
            sizes = ", ".join(f"{dim}: {n}" for dim, n in output.layout.field.sizes.items())
            lines.append(f"{name} ({sizes or 'scalar'})")
            shown = (item for item in output.choices.items() if item[0] != "estimates")
            lines += [f"  {key}: {value}".replace("\n", "\n    ") for key, value in shown]
        return "\n".join([*lines, *(f"Warning: {warning}" for warning in self.warnings)])

    def _points(self, inputs: Inputs, copies: int) -> Array:
        points = self.space.encode(inputs)
        values = copies * len(points) * sum(o.layout.size for o in self.outputs.values())
        if values < 1:
            raise InputError("The request is empty. Give at least one input and one draw.")
        if values > MAX_VALUES:
            raise LimitError(
                f"The result would hold {values:,} values, and the limit is {MAX_VALUES:,}. "
                "Ask for fewer inputs at a time, or predict with chunks=."
            )
        return points

    def _dataset(self, fields: dict[str, Any], inputs: Inputs, points: Array) -> xr.Dataset:
        outside, attrs = self.outside_design(points), {}
        if outside.any():
            beyond = np.array(self.space.names)[self.space.outside(points).any(0)]
            where = (
                f"in {', '.join(beyond)}" if len(beyond) else "in a part of its box with no runs"
            )
            warning = (
                f"{outside.sum()} of {len(points)} inputs lie outside the design {where}, where "
                "the emulator extrapolates. Run the simulator there."
            )
            attrs["warnings"] = warn([warning])
        variables = fields | self.space.coordinates(points)
        variables["outside_design"] = xr.Variable("run", outside)
        if self.failed.any():
            variables["failure_probability"] = xr.Variable("run", self.failure_probability(points))
        if isinstance(inputs, xr.Dataset) and "run" in inputs.indexes:
            variables["run"] = inputs["run"].variable
        elif isinstance(inputs, pd.DataFrame):
            variables["run"] = xr.Variable("run", inputs.index.to_flat_index().to_numpy())
        coords = {key: value for key, value in variables.items() if key not in fields}
        for output in self.outputs.values():
            grid = output.layout.grid.variables
            coords |= {str(key): value for key, value in grid.items() if key not in fields}
        return xr.Dataset(fields, coords, attrs)
