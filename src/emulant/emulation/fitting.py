"""From an ensemble to an emulator."""

import inspect
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from emulant.arrays import Seed
from emulant.data.ensemble import open_ensemble, output_names, parameter_names
from emulant.data.tables import find_column
from emulant.emulation.decomposition.runs import SLAB
from emulant.emulation.emulator import Emulator
from emulant.emulation.output_fitting import fit_outputs, separable_options
from emulant.emulation.selection.stated import (
    BoundsOption,
    TransformOption,
)
from emulant.emulation.space import Parameter, Space
from emulant.emulation.warnings import fit_warnings
from emulant.errors import InputError, LimitError, unknown, warn
from emulant.files import FilePath
from emulant.gp.hyperpriors import TRENDS
from emulant.gp.kernels import KERNELS

if TYPE_CHECKING:
    from dask.distributed import Client

MAX_RUNS, MAX_PARAMETERS, MAX_CELLS = 10_000, 200, 10**8


def fit(
    ensemble: xr.Dataset | FilePath,
    *,
    method: str = "auto",
    outputs: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] = (),
    transform: TransformOption | Mapping[str, TransformOption] = "auto",
    bounds: BoundsOption | Mapping[str, BoundsOption] = "auto",
    regimes: bool = True,
    errors: Mapping[str, str] | None = None,
    basis: str = "pca",
    components: int | None = None,
    kernel: str | None = None,
    warp: bool = True,
    tilt: bool = True,
    trend: str = "linear",
    keep_extremes: bool = False,
    client: "Client | None" = None,
    rng: Seed = None,
    **separable: ArrayLike | Mapping[str, float] | None,
) -> Emulator:
    """Fit an emulator to each output of an ensemble. Print it to see what was chosen.

    Parameters
    ----------
    ensemble : Dataset or path
        Anything that `open_ensemble` takes. Large files are read a slab at a time.
    method : {"auto", "basis", "separable"}
        "basis" gives the output's components Gaussian processes. "auto" also looks for bounds,
        transforms, regimes, garbage runs and outputs that can share a basis, and keeps what
        predicts held-out runs better. "separable" is Drignei's model.
    outputs : str or list of str, optional
        The outputs to emulate. By default, all.
    categorical : list of str
        Parameters whose numbers are only labels. Text is always categorical.
    transform : "auto", None, a name, (lower, upper), or a dict of these by output
        The scale to emulate on: "log", "sqrt", "cbrt" or "fourth_root" for an output of zero or
        more; "logit" for one from 0 to 1, or the logit between `lower` and `upper`. Values may
        equal an end. None emulates the values as they are, and takes no bounds from the runs.
    bounds : "auto", None, (lower, upper), or a dict of these by output
        Limits that every prediction keeps; None is an open end. "auto" takes the attributes
        `valid_min`, `valid_max` and `valid_range`, and any end at which many values lie.
    regimes : bool
        Whether to look for groups of runs between which the output jumps.
    errors : dict, optional
        For an output, the variable that holds each run's standard error, such as {"y": "y_se"}.
    basis : {"pca", "wavelets"}
        Principal components with area weights, of the runs or of their significant wavelets.
    components : int, optional
        How many to predict. By default, as many as held-out runs show skill for.
    kernel : {"exponential", "matern32", "matern52", "matern72", "gaussian"}, optional
        By default the runs choose.
    warp, tilt : bool
        Whether to learn a monotone warp of each parameter, and a spread that grows or shrinks
        across the design. Their priors shrink them where they do not help.
    trend : {"constant", "linear", "quadratic"}
        The highest degree of the trend in each parameter. It is shrunk likewise.
    keep_extremes : bool
        Keep runs that seem to have blown up, to be garbage, or to copy another's output.
    client : dask.distributed.Client, optional
        Reads and reduces the slabs on a cluster.
    rng : int or Generator, optional
        Has no effect: the fit draws no random numbers.
    **separable
        For `method="separable"`: `regression`, `cell_variance`, and values to use for
        `coefficients`, `decay`, `nugget` and `variance`.

    Returns
    -------
    Emulator
        Its `warnings` name the runs that were left out, and why.

    References
    ----------
    Higdon, Gattiker, Williams and Rightley (2008), Computer model calibration using high-
    dimensional output, Journal of the American Statistical Association 103, 570-583.

    Gu (2019), Jointly robust prior for Gaussian stochastic process in emulation, calibration and
    variable selection, Bayesian Analysis 14, 857-885.

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (0, 1), "b": (0, 1)}, 30, rng=0)
    >>> emulator = em.fit(runs.assign(y=(runs["a"] + runs["b"] - 0.8).clip(0)))
    >>> emulator["y"].bounds
    (0.0, inf)
    >>> emulator.predict({"a": [0.2, 0.8], "b": 0.3})["y"].round(2).values
    array([0. , 0.3])
    """
    _check_extras(method, separable)
    if errors and (method == "separable" or not isinstance(errors, Mapping)):
        raise InputError(
            f"errors is {errors!r:.60}. Give a dict from an output to the variable with its "
            "standard errors, such as {'y': 'y_se'}. The separable model takes none."
        )
    ensemble = open_ensemble(ensemble)
    available, names = output_names(ensemble), parameter_names(ensemble)
    categorical = [find_column(names, name, "parameter") for name in _listed(categorical)]
    stated = {
        find_column(available, name, "output"): find_column(available, variable, "variable")
        for name, variable in (errors or {}).items()
    }
    available = [name for name in available if name not in stated.values()]
    options = {
        "method": _one_of("method", method, ("auto", "basis", "separable")),
        "outputs": [find_column(available, k, "output") for k in _listed(outputs or available)],
        "categorical": categorical,
        "transform": _by_output(transform, available),
        "bounds": _by_output(bounds, available),
        "regimes": regimes,
        "errors": stated,
        "basis": _one_of("basis", basis, ("pca", "wavelets")),
        "components": components,
        "kernel": kernel and _one_of("kernel", kernel, KERNELS),
        "trend": _one_of("trend", trend, TRENDS),
        **{"warp": warp, "tilt": tilt, "keep_extremes": keep_extremes},
    }
    if components is not None and not (isinstance(components, int | np.integer) and components > 0):
        raise InputError(f"components is {components!r}, but must be a whole number above zero.")
    space = _space(ensemble, categorical, linear=method == "separable")
    warn(unstorable(space.names))  # Before the fit, which may take long.
    emulator = fit_quietly(ensemble, options | separable, space, client)
    warn(emulator.warnings)
    return emulator


def fit_quietly(
    ensemble: xr.Dataset, options: dict[str, Any], space: Space, client: Any = None
) -> Emulator:
    """`fit` with checked options and a given space. Its warnings are stored but not issued."""
    _check_limits(ensemble, options, space)
    design = space.encode(ensemble)
    outputs, faults = fit_outputs(ensemble, options, space, design, client)
    warnings = fit_warnings(space, design, ensemble["run"].to_numpy(), outputs, faults)
    return Emulator(space, outputs, design, options, (*space.notes, *warnings), ensemble)


def unstorable(parameters: Sequence[str]) -> list[str]:
    """Return an objection to each parameter whose name a posterior cannot hold."""
    return [
        f"The parameter {name!r} cannot be calibrated, since a posterior holds no name that has a "
        "slash or is chain or draw. Rename it in the ensemble."
        for name in parameters
        if "/" in name or name in ("chain", "draw")
    ]


def _space(ensemble: xr.Dataset, categorical: list[str], linear: bool) -> Space:
    names = parameter_names(ensemble)
    space = Space(
        tuple(
            Parameter.of(n, ensemble.variables[n], n in categorical, linear=linear) for n in names
        )
    )
    if not any(parameter.varies for parameter in space.parameters):
        raise InputError(f"None of the parameters {names} varies between runs. At least one must.")
    return space


def _by_output(option: object, outputs: Sequence[str]) -> object:
    if isinstance(option, Mapping):
        return {find_column(outputs, name, "output"): value for name, value in option.items()}
    return option


def _check_limits(ensemble: xr.Dataset, options: dict[str, Any], space: Space) -> None:
    runs = ensemble.sizes["run"]
    values = max(ensemble.variables[name].size for name in options["outputs"])
    limits = [
        ("runs", runs, MAX_RUNS, "Fit a subset of them."),
        ("parameters and levels", len(space.unit_names), MAX_PARAMETERS, "Name fewer."),
        ("cells in one output", values // runs, MAX_CELLS, "Split or coarsen it."),
    ]
    if options["method"] == "separable" or options["basis"] == "wavelets":
        limits.append(("values in one output", values, SLAB, "The default method takes more."))
    for what, count, limit, remedy in limits:
        if count > limit:
            raise LimitError(f"The ensemble has {count:,} {what}; the limit is {limit:,}. {remedy}")


def _check_extras(method: str, extras: dict[str, Any]) -> None:
    for key in extras:
        if key in ("parameters", "run"):
            raise InputError(f"{key} says how to read runs. Call fit(open_ensemble(..., {key}=)).")
        _one_of(
            "option", key, [*list(inspect.signature(fit).parameters)[1:-1], *separable_options()]
        )
        if method != "separable":
            raise InputError(f"{key} belongs to the separable model. Add method='separable'.")


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _one_of(kind: str, name: str, valid: Any) -> str:
    if name not in valid:
        raise unknown(kind, name, valid)
    return name
