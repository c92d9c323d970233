"""Sobol indices of an emulator's outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from emulant.arrays import Array, Seed
from emulant.calibration.stated_priors import Priors
from emulant.calibration.streams import JointStreams, Stream
from emulant.data.operators import Operator
from emulant.emulation.emulator import Emulator
from emulant.errors import InputError, warn
from emulant.parallel import one_thread
from emulant.sensitivities import exact, sampled
from emulant.sensitivities.anova import Anova
from emulant.sensitivities.factors import Factors
from emulant.sensitivities.uncertainty import emulator_errors
from emulant.sensitivities.views import Components, combined, views_of

ORDERS = {
    "first": (0, "first-order index"),
    "total": (1, "total index"),
    "higher": (2, "index of interactions among three or more"),
    "second": (slice(3, None), "second-order index"),
}


@one_thread()
def sensitivity(
    emulator: Emulator,
    priors: Priors = None,
    *,
    outputs: str | Sequence[str] | None = None,
    operator: Operator | Mapping[str, object] | None = None,
    streams: Sequence[Stream | JointStreams] = (),
    groups: Mapping[str, Sequence[str]] | None = None,
    fixed: Mapping[str, object] | None = None,
    maps: bool = False,
    tolerance: float = 0.003,
    max_evaluations: int = 200_000,
    rng: Seed = None,
) -> xr.Dataset:
    """Divide the variance of each output among the parameters, as Sobol indices.

    The variances of a field are summed over its cells, with area weights, before dividing.

    Parameters
    ----------
    emulator : Emulator or Simulator
        Its forced mean is analysed, in each output's own units.
    priors : dict
        Priors by name; the default is the design's. A category takes a dict of probabilities by
        level. Parameters with a joint prior must be in one of the `groups`.
    outputs, operator
        The outputs to analyse, and an operator to apply to them. The default is every output,
        unless there are streams.
    streams : list of Stream
        Each gets the indices of the model at its own observations.
    groups : dict of str to list of str
        Parameters to treat as one.
    fixed : dict
        Parameters to hold at a value.
    maps : bool
        Also return `<output>_first`, `<output>_total` and `<output>_variance` for each cell.
    tolerance, max_evaluations
        Sampling stops when each index has this standard error, or before it would evaluate the
        emulator more often than this for one output.
    rng : int or Generator, optional
        Scrambles the quasi-random points, and draws the emulator's errors.

    Returns
    -------
    Dataset
        `first`, `total` and `higher` over (output, parameter), and `second` over (output,
        parameter, other). Each has a `_numerical_error` and an `_emulator_error`, as standard
        errors, and a 95% interval from `_lower` to `_upper` that includes both.

    References
    ----------
    Drignei, D. Matching Heterogeneous Observations and Computational Models (talk), for the
    indices of an output with many cells.

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (-1, 1), "b": (-1, 1)}, 20, rng=0)
    >>> emulator = em.fit(runs.assign(y=2 * runs["a"] + runs["b"]))
    >>> em.sensitivity(emulator, rng=0)["first"].sel(output="y").values.round(2)
    array([0.8, 0.2])
    """
    if not tolerance > 0:
        raise InputError(f"The tolerance is {tolerance}. Give a positive number, such as 0.001.")
    factors, generator = (
        Factors.of(emulator, priors, fixed, groups),
        np.random.default_rng(rng),
    )
    views, warnings = views_of(emulator, outputs, operator, streams), factors.warnings()
    uniform, count = factors.pilot(generator), len(factors.names)
    pilot, results, spreads, fields = factors.values(uniform), [], [], {}
    for view in views:
        components = Components.of(view, pilot)
        if not components.sizes.any():
            warnings.append(f"{view.name} does not vary, so it has no indices. Leave it out.")
            undefined = np.full((count, count + 3), np.nan)
            results.append(Anova(0.0, undefined, undefined, None, "none"))
            spreads.append(undefined)
            continue
        anova = exact.integrate(components, factors, tolerance, maps)
        if anova is None or not anova.errors.max() <= tolerance:
            known, limits = (uniform, components.scores(pilot)), (tolerance, max_evaluations)
            anova = sampled.integrate(components, factors, known, maps, *limits, generator)
        if anova.errors.max() > max(tolerance, 0.01):
            tails = ", or emulate the logarithm as an output, if a few huge values dominate"
            warnings.append(
                f"The indices of {view.name} have numerical errors of up to "
                f"{anova.errors.max():.2g}. Raise max_evaluations"
                f"{tails if view.output.transform else ''}."
            )
        results.append(anova)
        spreads.append(emulator_errors(components, factors, generator))
        if maps and anova.matrices is not None:
            fields[view.name] = _maps(components, anova.matrices)
    labels = {"output": [v.name for v in views], "parameter": factors.names, "other": factors.names}
    dataset = _tables(results, np.array(spreads), labels)
    return dataset.merge(combined(fields), join="exact").assign_attrs(warnings=warn(warnings))


def _tables(results: list[Anova], emulator: Array, labels: dict[str, Any]) -> xr.Dataset:
    indices, numerical = (
        np.array([r.indices for r in results]),
        np.array([r.errors for r in results]),
    )
    half = 2 * np.hypot(numerical, emulator)
    kinds = {
        "": (indices.clip(0, 1), "{}"),
        "_lower": ((indices - half).clip(0, 1), "lower end of the 95% interval of the {}"),
        "_upper": ((indices + half).clip(0, 1), "upper end of the 95% interval of the {}"),
        "_numerical_error": (numerical, "standard error of the {} from integration"),
        "_emulator_error": (emulator, "standard error of the {} from emulation"),
    }
    attrs = {"long_name": "variance under the priors, averaged over the cells"}
    variables: dict[str, Any] = {"variance": ("output", [r.variance for r in results], attrs)}
    for suffix, (values, text) in kinds.items():
        values[..., 3:] += np.diag(np.full(values.shape[1], np.nan))
        for order, (columns, name) in ORDERS.items():
            chosen, attrs = values[..., columns], {"long_name": text.format(name), "units": "1"}
            variables[order + suffix] = tuple(labels)[: chosen.ndim], chosen, attrs
    return xr.Dataset(variables, labels | {"method": ("output", [r.method for r in results])})


def _maps(components: Components, matrices: Array) -> dict[str, xr.DataArray]:
    view, (variance, shares) = components.view, components.by_cell(matrices)
    ratios = np.split(shares.clip(0, 1), 2)
    units = f"({view.units})^2" if view.units else ""
    result = {"variance": view.label(variance, long_name=f"variance of {view.name}", units=units)}
    for order, ratio in zip(("first", "total"), ratios, strict=True):
        long_name = f"{ORDERS[order][1]} of {view.name}"
        result[order] = view.label(ratio, "parameter", long_name=long_name, units="1")
    return {f"{view.name}_{key}": value for key, value in result.items()}
