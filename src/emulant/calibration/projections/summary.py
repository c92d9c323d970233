"""Quantiles and exceedance probabilities of a projected output, with their Monte Carlo errors."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from emulant.arrays import Array, Seed
from emulant.calibration.projections.discrepancy import discrepancy_draws, owner_of
from emulant.calibration.projections.values import Values, inputs_of, thinned
from emulant.data.operators import reduce
from emulant.emulation.emulator import Emulator
from emulant.errors import InputError, warn
from emulant.parallel import one_thread

BATCHES, MAX_DRAWS = 40, 1_000_000
PIECE = 2**21  # The draws of about this many values are held at a time.


def project(
    emulator: Emulator,
    posterior: xr.DataTree | xr.Dataset,
    output: str | None = None,
    *,
    operator: Any = None,
    quantiles: Sequence[float] = (0.05, 0.5, 0.95),
    thresholds: float | Sequence[float] = (),
    fixed: Mapping[str, Any] | None = None,
    priors: Mapping[str, Any] | None = None,
    discrepancy: Any = None,
    forced_mean: bool = False,
    draws: int = 4000,
    rng: Seed = None,
) -> xr.Dataset:
    """Push a posterior through an emulator, with the emulator's own error.

    Parameters
    ----------
    emulator : Emulator
        Any emulator that shares parameters with the posterior.
    posterior : DataTree or Dataset
        A result of `calibrate`, or draws over (chain, draw) such as its group `prior`.
    output : str, optional
        The output to project, if the emulator has several.
    operator : Operator, optional
        A summary of the output, such as `Select(time=2100)`.
    quantiles, thresholds : list of float
        The probabilities of the quantiles, and the values whose exceedance is wanted.
    fixed, priors : dict, optional
        Values or priors for parameters that the posterior lacks, or in place of its draws.
    discrepancy : Stream or list of Stream, optional
        The calibrated stream of this output. Its discrepancy is added, given its residuals, so
        that the real system is projected. By default a new run of the simulator is.
    forced_mean : bool
        Leave out the variability between runs that the parameters do not explain.
    draws : int
        How many draws to use. They are spread evenly over the chains.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `quantiles` (quantile, ...) and `exceedance` (threshold, ...) on the
        operator's grid. `<name>_mcse` is the Monte Carlo error of each but `sd`. Without
        `thresholds` there is no `exceedance`.
    """
    levels, limits = _numbers("quantiles", quantiles, 0, 1), _numbers("thresholds", thresholds)
    if not (isinstance(draws, Integral) and 200 <= draws <= MAX_DRAWS):
        raise InputError(f"draws is {draws!r}. Give a whole number from 200 to {MAX_DRAWS:,}.")
    if output is None and len(emulator.outputs) > 1:
        raise InputError(f"The emulator has {list(emulator.outputs)}. Choose one with output=.")
    name = emulator[output].layout.name if output else next(iter(emulator.outputs))
    generator = np.random.default_rng(rng)
    linear, layout = reduce(emulator[name].layout, operator)
    sample = thinned(posterior, draws // BATCHES * BATCHES)
    inputs = inputs_of(emulator, sample, fixed, priors, generator)
    with one_thread():
        model, added = emulator[name], None
        if discrepancy:
            problem = owner_of(emulator, name, discrepancy, sample)
            model, added = discrepancy_draws(problem, name, sample, inputs, linear, generator)
        values = Values(model, inputs, forced_mean, added, generator)
        rows = np.flatnonzero(layout.valid)
        if not rows.size:
            raise InputError(f"{name} has no values after {operator}. Choose another region.")
        pieces = np.array_split(rows, 1 + len(rows) // min(PIECE // len(inputs), 1000))
        tables = [_summarise(values.of(linear, piece), levels, limits) for piece in pieces]

    variables, units = {}, {"units": layout.field.attrs.get("units", "")}
    title = layout.field.attrs.get("long_name", name)
    for key in tables[0]:
        kind = key.removesuffix("_mcse")
        leading = {"quantiles": ["quantile"], "exceedance": ["threshold"]}.get(kind, [])
        full = np.full((*tables[0][key].shape[:-1], layout.size), np.nan)
        full[..., rows] = np.concatenate([table[key] for table in tables], axis=-1)
        label = "Monte Carlo error of the " * (key != kind) + f"projected {kind} of {title}"
        attrs = {"long_name": label} | ({"units": "1"} if kind == "exceedance" else units)
        variables[key] = layout.restore(full, leading).drop_attrs(deep=False).assign_attrs(attrs)
    result = xr.Dataset(variables, {"quantile": levels, "threshold": ("threshold", limits, units)})
    result = result.drop_dims([dim for dim, size in result.sizes.items() if not size])
    return result.assign_attrs(
        output=name,
        long_name=title,
        draws=len(inputs),
        discrepancy=int(added is not None),
        warnings=warn(_doubts(emulator, posterior, inputs)),
    )


def _summarise(values: Array, levels: Array, limits: Array) -> dict[str, Array]:
    """Summarise each row of draws. A quantile's error is its share's, divided by the density."""
    ordered = np.sort(values, axis=1)

    def estimate(draws: Array) -> tuple[Array, Array]:
        batches = draws.reshape(*draws.shape[:-1], BATCHES, draws.shape[-1] // BATCHES).mean(-1)
        return batches.mean(-1), batches.std(-1, ddof=1) / np.sqrt(BATCHES)

    def at(level: Array) -> Array:
        ranks = (level * values.shape[1]).astype(int).clip(0, values.shape[1] - 1)
        return np.asarray(ordered[np.arange(len(values)), ranks])

    mean, mean_error = estimate(values)
    levels, least = levels[:, None], 1 / values.shape[1]
    share_error = np.maximum(estimate(values <= at(levels)[..., None])[1], least)
    exceedance, exceedance_error = estimate(values > limits[:, None, None])
    return {
        "mean": mean,
        "mean_mcse": mean_error,
        "sd": values.std(1),
        "quantiles": at(levels),
        "quantiles_mcse": (at(levels + 2 * share_error) - at(levels - 2 * share_error)) / 4,
        "exceedance": exceedance,
        "exceedance_mcse": np.maximum(exceedance_error, least),
    }


def _numbers(name: str, given: Any, lower: float = -np.inf, upper: float = np.inf) -> Array:
    values = np.ravel(given)
    if values.dtype.kind not in "iuf" or not ((values > lower) & (values < upper)).all():
        raise InputError(f"{name} is {given!r:.60}. Give numbers between {lower} and {upper}.")
    return np.unique(values.astype(float))


def _doubts(emulator: Emulator, posterior: xr.DataTree | xr.Dataset, inputs: Array) -> list[str]:
    groups = getattr(posterior, "children", {})
    streams = groups["streams"].children if "streams" in groups else {}
    shares = zip(emulator.space.names, emulator.space.outside(inputs).mean(0), strict=True)
    return [
        f"{share:.0%} of the draws of {name} lie outside this emulator's design, where it "
        "extrapolates. Run the simulator there."
        for name, share in shares
        if share > 0.025
    ] + [
        f"This projection rests on a model that cannot match {name!r}. Read the posterior's "
        "verdict before you use it."
        for name, stream in streams.items()
        if not stream.attrs["matches"]
    ]
