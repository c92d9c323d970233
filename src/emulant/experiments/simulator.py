"""A cheap function, or the user's own emulator, in the place of a fitted emulator."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from emulant.arrays import Array
from emulant.calibration.surrogate import SimulatorModel
from emulant.covariance.simple import LowRank
from emulant.data.layout import Layout
from emulant.emulation.emulator import Emulator
from emulant.emulation.output import Output
from emulant.emulation.space import Parameter, Space
from emulant.errors import InputError
from emulant.experiments.designs import design
from emulant.experiments.running import call
from emulant.priors import as_prior

PILOT = 128  # The runs that show the outputs' axes and spread.
OWN_VARIANCES = 64  # Up to this many cells, each has its own variance. More share one factor.
SD = "_sd"


class Simulator(Emulator):
    """A function that is cheap enough to call at every step, wherever an emulator is taken.

    It has no emulator error, unless it says so: an output `y_sd` beside `y` is the standard
    deviation of independent errors in `y`. So your own emulator can stand here too. A calibration
    calls it 100,000 times or more, and gives no probability to inputs at which it returns NaN.

    Parameters
    ----------
    function : callable
        As for `simulate`: it takes the parameters as keywords or as one dict, and returns a number,
        an array, a DataArray, or a dict or Dataset of those. A lone array is called "output".
    parameters : dict
        As for `design`: each parameter's bounds, prior or levels. They are its default prior.
    vectorised : bool
        Whether it takes an array of n values for each parameter, and returns outputs whose first
        axis has length n. That is many times faster.
    coords : dict, optional
        The axes of outputs that are plain arrays, such as `{"time": years}`.

    Examples
    --------
    >>> import numpy as np, emulant as em
    >>> t = np.linspace(0, 1, 5)
    >>> def decay(rate):
    ...     return {"y": np.exp(-np.outer(rate, t))}
    >>> model = em.Simulator(decay, {"rate": (0, 3)}, vectorised=True, coords={"time": t})
    >>> observed = model.predict({"rate": 1.0})["y"].isel(run=0, drop=True)
    >>> result = em.calibrate(model, em.Stream("y", observed, sd=0.01, discrepancy=None), rng=0)
    >>> float(result["posterior"]["rate"].mean().round(1))
    1.0
    """

    def __init__(
        self,
        function: Callable[..., object],
        parameters: Mapping[str, object],
        *,
        vectorised: bool = False,
        coords: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        if not callable(function):
            raise InputError(f"The simulator is {function!r:.60}. Give a function.")
        pilot = design(parameters, PILOT, method="sobol", rng=0)
        space = Space(tuple(_parameter(k, v, pilot[k].variable) for k, v in parameters.items()))
        inputs, calls = space.encode(pilot), _Calls(function, space, vectorised)
        fields = calls.labelled(inputs, coords or {})
        names = [k for k in fields if not (k.endswith(SD) and k.removesuffix(SD) in fields)]
        outputs = {name: _output(name, fields[name], calls, space, inputs) for name in names}
        super().__init__(space, outputs, inputs, {})

    def runs(self) -> NoReturn:
        raise InputError("A Simulator has no runs. Make some with design and simulate, and fit.")

    def save(self, path: str | Path) -> NoReturn:
        raise InputError("A Simulator is a function, which no file can hold. Keep its source.")

    def outside_design(self, inputs: Array) -> Array:
        return np.zeros(len(inputs), bool)

    def __repr__(self) -> str:
        return f"Simulator of {', '.join(self.outputs)} over {', '.join(self.space.names)}"


class _Calls:
    """Calls the function. The last result is kept, since each output asks for it in turn."""

    def __init__(self, function: Callable[..., object], space: Space, vectorised: bool) -> None:
        self._function, self._space, self._vectorised = function, space, vectorised
        self._last: tuple[bytes, dict[str, Array]] = b"", {}
        example = dict.fromkeys(space.names, 0)
        try:
            bound = call.arguments(function, example, 0)
        except TypeError as error:
            raise InputError(
                f"The simulator cannot be called: {error}. It must take {space.names} as keywords "
                "or as one dict."
            ) from error
        self._as_dict = any(argument is example for argument in bound.args)
        self._extra = {"run": 0} if "run" in bound.arguments else {}

    def __call__(self, inputs: Array) -> dict[str, Array]:
        """Return each output at some inputs, with shape (n, cells)."""
        if inputs.tobytes() != self._last[0]:
            results = self._results(inputs)
            stacked = {k: np.array([each[k] for each in results], float) for k in results[0]}
            self._last = (
                inputs.tobytes(),
                {k: v.reshape(len(inputs), -1) for k, v in stacked.items()},
            )
        return self._last[1]

    def labelled(self, inputs: Array, coords: Mapping[str, ArrayLike]) -> dict[str, xr.DataArray]:
        """Return one run of each output, with its axes."""
        some, fields = inputs[: 3 if self._vectorised else 1], {}
        for name, value in self._results(some)[0].items():
            if self._vectorised and np.shape(value)[:1] != (len(some),):
                raise InputError(
                    f"For {len(some)} inputs the simulator gave {name} as {np.shape(value)}. "
                    "If it is vectorised, the first axis must run over the inputs."
                )
            if isinstance(value, xr.DataArray):
                fields[name] = (
                    value.isel({value.dims[0]: 0}, drop=True) if self._vectorised else value
                )
            else:
                fields[name] = _with_axes(name, value[0] if self._vectorised else value, coords)
        return fields

    def _results(self, inputs: Array) -> list[dict[str, Any]]:
        columns = {
            p.name: p.decode(v) for p, v in zip(self._space.parameters, inputs.T, strict=True)
        }
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        if self._vectorised:
            return [self._result({name: column.copy() for name, column in columns.items()})]
        return [self._result(dict(zip(columns, row, strict=True))) for row in rows]

    def _result(self, values: dict[str, Any]) -> dict[str, Any]:
        if self._as_dict:
            result = self._function(values, **self._extra)
        else:
            result = self._function(**values, **self._extra)
        if not isinstance(result, Mapping):
            result = {getattr(result, "name", None) or "output": result}
        return {str(name): value for name, value in result.items()}


def _parameter(name: str, stated: object, variable: xr.Variable) -> Parameter:
    """Describe a parameter. Its range is all that was stated, and not what the pilot reached."""
    if hasattr(stated, "cdf") and not as_prior(stated).is_storable:
        raise InputError(
            f"The prior of {name} is not one that a Simulator can keep. Give its bounds here, and "
            "the prior itself in calibrate's priors=."
        )
    listed = "scale" not in variable.attrs and len(np.unique(variable)) > 1  # Priors have a scale.
    parameter = Parameter.of(name, variable, categorical=listed)
    return replace(parameter, smallest=parameter.lower, largest=parameter.upper)


def _with_axes(name: str, value: Any, coords: Mapping[str, ArrayLike]) -> xr.DataArray:
    """Label a plain output with the stated axes, or else as `Stream` labels a plain array."""
    if hasattr(value, "to_xarray"):  # A Series has its own.
        return xr.DataArray(value)
    shape = np.shape(value)
    if not (coords and shape):
        return xr.DataArray(value, dims=[f"dim_{axis + 1}" for axis in range(len(shape))])
    sizes = {dim: np.size(axis) for dim, axis in coords.items()}
    if shape != tuple(sizes.values()):
        raise InputError(
            f"{name} has the shape {shape}, and coords has {sizes}. Give its axes in order, or "
            "return a DataArray."
        )
    return xr.DataArray(value, dict(coords), list(coords))


def _output(name: str, field: xr.DataArray, calls: _Calls, space: Space, inputs: Array) -> Output:
    """Describe one output, from its runs at the pilot's inputs."""
    valid = np.asarray(np.isfinite(calls(inputs)[name]).any(0))
    function = partial(_cells, calls, name, valid)
    runs, variances = function(inputs)
    used = np.asarray(np.isfinite(runs).all(1))
    if not valid.any() or used.sum() < 2:
        raise InputError(
            f"The simulator gave finite values of {name} at {used.sum() * valid.any()} of "
            f"{len(used)} trial inputs. Check it, or narrow the parameters' bounds."
        )
    runs, typical = runs[used], np.nan_to_num(variances[used]).mean(0)
    mean, size = runs.mean(0), len(typical)
    spanning = np.eye(size) if size <= PILOT else np.linalg.svd(runs - mean, False)[2]
    profiles = np.diag(typical) if size <= OWN_VARIANCES else typical[None]
    model = SimulatorModel(
        space,
        mean,
        spanning,
        np.eye(len(spanning)),
        (),
        LowRank(spanning[:0], np.zeros(size)),
        function=function,
        profiles=profiles[profiles.any(1)],
    )
    weights, variances = model.evaluate(inputs)
    layout = Layout.of(field.expand_dims("run").to_dataset(name=name), name).masked(valid)
    held_out = weights[used], variances[used]
    return Output(layout, model, None, used, np.zeros_like(used), held_out, {})


def _cells(calls: _Calls, name: str, valid: Array, inputs: Array) -> tuple[Array, Array]:
    """Return an output and its variances, with zero in the cells that never have a value."""
    outputs = calls(inputs)
    cells = np.where(valid, outputs[name], 0)
    return cells, np.where(valid, outputs.get(name + SD, 0 * cells) ** 2, 0)
