"""The fitted emulator: block models, with the labels of their inputs and outputs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from emulant.arrays import Array, Seed
from emulant.data.layout import Layout
from emulant.data.tables import find_column
from emulant.emulation.blocks import BlockModel
from emulant.emulation.space import Inputs, Space
from emulant.emulation.transforms import Transform
from emulant.errors import InputError, LimitError, warn

MAX_VALUES = 10**9
MAX_JOINT_INPUTS = 10_000


@dataclass(frozen=True, eq=False)
class Output:
    """The emulator of one output. With a `transform`, `model` describes the transformed values.

    `used` marks the ensemble's runs that it was fitted to; the rest `failed`, or repeat others.
    `held_out` has the weights and variances of each used run, predicted from the others. `choices`
    says what was chosen.
    """

    layout: Layout
    model: BlockModel
    transform: Transform | None
    used: Array
    failed: Array
    held_out: tuple[Array, Array]
    choices: dict[str, Any]

    def label(self, values: Array, *leading: str) -> xr.Variable:
        """Label values (..., cells), overwriting the cells that have none with NaN."""
        if not self.layout.valid.all():
            values[..., ~self.layout.valid] = np.nan
        shape = (*values.shape[:-1], *self.layout.shape)
        dims = (*leading, *self.layout.dims)
        return xr.Variable(dims, values.reshape(shape), self.layout.field.attrs)

    def moments(self, inputs: Array, forced_mean: bool = False) -> tuple[Array, Array]:
        """Return the mean and the standard deviation (n, cells) in the output's own units."""
        mean, sd = self.model.predict(inputs, forced_mean)
        return self.transform.moments(mean, sd) if self.transform else (mean, sd)

    def lazy_moments(self, inputs: Array, forced_mean: bool, chunks: int) -> Any:
        """Return `moments` as a Dask array (2, n, cells), with `chunks` inputs in each task."""
        import dask.array as da
        from dask.delayed import delayed

        output, parts = delayed(self, traverse=False), []
        for some in np.split(inputs, range(chunks, len(inputs), chunks)):
            task = delayed(np.stack)(output.moments(some, forced_mean))
            parts.append(da.from_delayed(task, (2, len(some), self.layout.size), float))
        return da.concatenate(parts, axis=1)

    def natural(self, latent: Array) -> Array:
        """Undo the transform, if there is one."""
        return self.transform.inverse(latent) if self.transform else latent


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
        The warnings that came up in fitting.
    ensemble : Dataset or None
        The runs. A large ensemble is not saved with its emulator.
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
            The mean `<output>` and the standard deviation `<output>_sd` over (run, ...). The
            coordinate `outside_design` marks extrapolation.
        """
        points = self.space.encode(inputs) if chunks else self._points(inputs, 2)
        fields: dict[str, xr.Variable] = {}
        for name, output in self.outputs.items():
            if chunks:
                mean, sd = output.lazy_moments(points, forced_mean, chunks)
            else:
                mean, sd = output.moments(points, forced_mean)
            fields |= {name: output.label(mean, "run"), f"{name}_sd": output.label(sd, "run")}
        return self._dataset(fields, inputs, points)

    def quantiles(
        self, inputs: Inputs, levels: Any = (0.025, 0.5, 0.975), *, forced_mean: bool = False
    ) -> xr.Dataset:
        """Return quantiles over (quantile, run, ...), skewed where there is a transform."""
        levels = np.atleast_1d(np.asarray(levels, float))
        if not ((levels > 0) & (levels < 1)).all():
            raise InputError(f"The levels are {levels}, but each must lie between 0 and 1.")
        points, fields = self._points(inputs, len(levels)), {}
        for name, output in self.outputs.items():
            mean, sd = output.model.predict(points, forced_mean)
            latent = ndtri(levels)[:, None, None] * sd
            latent += mean
            fields[name] = output.label(output.natural(latent), "quantile", "run")
        return self._dataset(fields, inputs, points).assign_coords(quantile=levels)

    def draw(
        self, inputs: Inputs, count: int = 1, *, forced_mean: bool = False, rng: Seed = None
    ) -> xr.Dataset:
        """Return draws over (draw, run, ...), joint over the inputs and each output's cells."""
        points, generator, fields = self._points(inputs, count), np.random.default_rng(rng), {}
        if len(points) > MAX_JOINT_INPUTS:
            raise LimitError(
                f"Joint draws take at most {MAX_JOINT_INPUTS:,} inputs, not {len(points):,}. "
                "Split the inputs."
            )
        for name, output in self.outputs.items():
            latent = output.model.draw(points, count, generator, forced_mean)
            fields[name] = output.label(output.natural(latent), "draw", "run")
        return self._dataset(fields, inputs, points)

    def save(self, path: str | Path) -> None:
        """Write the emulator as versioned netCDF, which `load` reads."""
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
        outside, attrs = self.space.outside(points), {}
        if outside.any():
            names = ", ".join(np.array(self.space.names)[outside.any(0)])
            warning = (
                f"{outside.any(1).sum()} of {len(points)} inputs lie outside the design in "
                f"{names}, where the emulator extrapolates. Run the simulator there."
            )
            attrs["warnings"] = warn([warning])
        variables = fields | self.space.coordinates(points)
        variables["outside_design"] = xr.Variable("run", outside.any(1))
        if isinstance(inputs, xr.Dataset) and "run" in inputs.indexes:
            variables["run"] = inputs["run"].variable
        elif isinstance(inputs, pd.DataFrame):
            variables["run"] = xr.Variable("run", inputs.index.to_flat_index().to_numpy())
        coords = {key: value for key, value in variables.items() if key not in fields}
        for output in self.outputs.values():
            grid = output.layout.grid.variables
            coords |= {str(key): value for key, value in grid.items() if key not in fields}
        return xr.Dataset(fields, coords, attrs)
