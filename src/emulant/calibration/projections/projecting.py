"""Push draws of the parameters through an emulator, and label their summaries."""

from collections.abc import Mapping, Sequence
from numbers import Integral

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from emulant.arrays import Array, Seed, evenly
from emulant.calibration.problem import Streams
from emulant.calibration.projections.emulated import errors_of
from emulant.calibration.projections.inputs import Inputs, inputs_of, settings_of, thinned
from emulant.calibration.projections.measurements import Measurements, problem_of
from emulant.calibration.projections.mixture import Mixture, regime_numbers
from emulant.calibration.projections.summary import BATCHES, summarise
from emulant.calibration.projections.values import Regime
from emulant.calibration.stated_priors import Priors
from emulant.data.layout import Layout
from emulant.data.operators import Operator, reduce
from emulant.emulation.emulator import Emulator
from emulant.errors import InputError, LimitError, warn
from emulant.parallel import one_thread

FEWEST_DRAWS, MAX_DRAWS = 200, 1_000_000
MAX_KEPT = 10**8  # The values that `keep_draws` returns: 800 MB.
OUTSIDE = 0.05  # A warning names this share of draws outside the design, or more.
REPEATS, FEWEST_EVENTS = 4, 5  # Draws that repeat so often need so many beyond a threshold.
LEADING = {"quantiles": ["quantile"], "exceedance": ["threshold"], "draws": ["draw"]}


def project(
    emulator: Emulator,
    posterior: xr.DataTree | xr.Dataset | None = None,
    output: str | None = None,
    *,
    operator: Operator | Sequence[Operator] | None = None,
    quantiles: Sequence[float] = (0.05, 0.5, 0.95),
    thresholds: float | Sequence[float] = (),
    fixed: Mapping[str, object] | None = None,
    priors: Priors = None,
    discrepancy: Streams | None = None,
    forced_mean: bool = False,
    draws: int = 4000,
    keep_draws: bool = False,
    rng: Seed = None,
) -> xr.Dataset:
    """Predict an output from a posterior or from the priors, with the emulator's own error.

    Parameters
    ----------
    emulator : Emulator or Simulator
        Any emulator that shares parameters with the posterior.
    posterior : DataTree or Dataset, optional
        A result of `calibrate`, or any draws over (chain, draw). Without one, the parameters are
        drawn from `priors`, or else from their default priors.
    output : str, optional
        The output to project, if the emulator has several.
    operator : Operator, optional
        A summary of the output, such as `Select(time=2100)`.
    quantiles, thresholds : list of float
        The probabilities of the quantiles, and the values whose exceedance is wanted.
    fixed : dict or DataFrame, optional
        Values for parameters that the posterior lacks, such as control inputs, or in place of its
        draws. Lists give many settings at once, along the dimension `setting`. DataArrays keep
        their own dimensions, and so can span a grid of settings.
    priors : dict, optional
        Priors for parameters that the posterior lacks, or in place of its draws.
    discrepancy : Stream or list of Stream, optional
        The calibrated stream of this output. Reality is then predicted: the stream's discrepancy is
        added, and both it and the emulator's error are conditioned on the stream's measurements. By
        default a new run of the simulator is predicted.
    forced_mean : bool
        Leave out the variability between runs that the parameters do not explain.
    draws : int
        How many draws to use. They are spread evenly over the chains.
    keep_draws : bool
        Also return the draws, each of which is joint over the cells and the settings.
    rng : int or Generator, optional
        The seed.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `quantiles` (quantile, ...), and if asked for `exceedance` (threshold, ...)
        and `draws` (draw, ...), over the settings and the operator's grid. `<name>_mcse` is the
        Monte Carlo error of the mean, the quantiles and the exceedance.

    References
    ----------
    Bayarri and others (2007), A framework for validation of computer models, Technometrics 49,
    138-154.

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"rate": (0, 1), "load": (0, 10)}, 20, rng=0)
    >>> emulator = em.fit(runs.assign(y=runs["rate"] * runs["load"]))
    >>> em.project(emulator, fixed={"load": [2, 4, 8]}, rng=0)["mean"].values.round()
    array([1., 2., 4.])
    """
    levels, limits = _numbers("quantiles", quantiles, 0, 1), _numbers("thresholds", thresholds)
    if not (isinstance(draws, Integral) and FEWEST_DRAWS <= draws <= MAX_DRAWS):
        raise InputError(
            f"draws is {draws!r}. Give a whole number from {FEWEST_DRAWS} to {MAX_DRAWS:,}."
        )
    if output is None and len(emulator.outputs) > 1:
        raise InputError(f"The emulator has {list(emulator.outputs)}. Choose one with output=.")
    if discrepancy and posterior is None:
        raise InputError("discrepancy= needs the posterior that its stream was calibrated for.")
    name = emulator[output].layout.name if output else next(iter(emulator.outputs))
    linear, layout = reduce(emulator[name].layout, operator)
    rows = np.flatnonzero(layout.valid)
    if not rows.size:
        raise InputError(f"{name} has no values after {operator}. Choose another region.")
    grid = settings_of(emulator.space, {} if fixed is None else fixed)
    if keep_draws and (size := draws * grid.size * layout.size) > MAX_KEPT:
        raise LimitError(
            f"The draws would hold {size:,} values, and the limit is {MAX_KEPT:,}. Ask for fewer "
            "draws, or give an operator that summarises the output."
        )

    generator = np.random.default_rng(rng)
    sample = thinned(posterior, draws // BATCHES * BATCHES)
    inputs = inputs_of(emulator, sample, grid, priors, generator)
    with one_thread():
        if discrepancy:
            problem = problem_of(emulator, name, discrepancy, sample)
            measurements = Measurements(problem, name, sample, generator)
            regimes = measurements.regimes(inputs, linear.touched, forced_mean)
            known = measurements.known_regimes(inputs)
        else:
            outputs, known = emulator[name].regimes, np.array(-1)
            regimes = [Regime(each, errors_of(each.model, inputs, forced_mean)) for each in outputs]
        chosen = regime_numbers(emulator[name], inputs, known, generator)
        mixture = Mixture(regimes, chosen, inputs, forced_mean, keep_draws)

        tables: dict[str, Array] = {}
        for setting, piece, values in mixture.pieces(linear, rows, generator):
            found = summarise(values, levels, limits, sample.attrs["distinct"])
            for key, table in (found | ({"draws": values.T} if keep_draws else {})).items():
                if key not in tables:
                    tables[key] = np.full((*table.shape[:-1], grid.size, layout.size), np.nan)
                tables[key][..., setting, piece] = table

    title = layout.field.attrs.get("long_name", name)
    return _labelled(tables, grid, layout, title, levels, limits).assign_attrs(
        output=name,
        long_name=title,
        draws=len(inputs.draws),
        source="priors" if posterior is None else "posterior",
        discrepancy=int(bool(discrepancy)),
        warnings=warn(
            [
                *_design_warnings(emulator, inputs),
                *_fit_warnings(posterior),
                *_tail_warnings(tables["exceedance"], sample),
            ]
        ),
    )


def _labelled(
    tables: Mapping[str, Array],
    grid: xr.DataArray,
    layout: Layout,
    title: str,
    levels: Array,
    limits: Array,
) -> xr.Dataset:
    """Label arrays (..., settings, cells)."""
    variables, units = {}, {"units": layout.field.attrs.get("units", "")}
    for key, table in tables.items():
        kind = key.removesuffix("_mcse")
        label = "Monte Carlo error of the " * (key != kind) + f"projected {kind} of {title}"
        attrs = {"long_name": label} | ({"units": "1"} if kind == "exceedance" else units)
        shaped = table.reshape(*table.shape[:-2], *grid.shape, layout.size)
        field = layout.restore(shaped, [*LEADING.get(kind, []), *map(str, grid.dims)])
        variables[key] = field.drop_attrs(deep=False).assign_attrs(attrs)
    settings = {name: values.variable for name, values in grid.coords.items() if values.ndim}
    coords = {"quantile": levels, "threshold": ("threshold", limits, units), **settings}
    result = xr.Dataset(variables, coords)
    return result.drop_dims([dim for dim, size in result.sizes.items() if not size])


def _numbers(name: str, given: ArrayLike, lower: float = -np.inf, upper: float = np.inf) -> Array:
    values = np.ravel(given)
    if values.dtype.kind not in "iuf" or not ((values > lower) & (values < upper)).all():
        raise InputError(f"{name} is {given!r:.60}. Give numbers between {lower} and {upper}.")
    return np.unique(values.astype(float))


def _design_warnings(emulator: Emulator, inputs: Inputs) -> list[str]:
    """Name the inputs at which the emulator extrapolates, or at which the simulator fails."""
    some = inputs.all(evenly(np.arange(len(inputs.draws)), max(4000 // len(inputs.settings), 20)))
    flat = some.reshape(-1, some.shape[-1])
    beyond = emulator.space.outside(flat)
    shares = zip(emulator.space.names, beyond.mean(0), strict=True)
    warnings = [
        f"{share:.0%} of the draws of {name} lie outside this emulator's design, where it "
        "extrapolates. Run the simulator there."
        for name, share in shares
        if share > OUTSIDE / 2
    ]
    if (share := np.mean(emulator.outside_design(flat) & ~beyond.any(1))) > OUTSIDE:
        warnings.append(
            f"{share:.0%} of the draws lie in a part of the design's box that has no runs, where "
            "the emulator extrapolates. Run the simulator there."
        )
    if (share := np.mean(emulator.failure_probability(flat) > 0.5)) > OUTSIDE:
        warnings.append(
            f"{share:.0%} of the draws lie where most runs failed, so the emulator has little to "
            "go on. Find out why the simulator fails there."
        )
    return warnings


def _fit_warnings(posterior: xr.DataTree | xr.Dataset | None) -> list[str]:
    """Name the streams whose misfit moves the parameters by more than a posterior sd."""
    groups = getattr(posterior, "children", {})
    streams = groups["streams"].children if "streams" in groups else {}
    return [
        f"This projection rests on a model that cannot match {name!r}. Read the posterior's "
        "verdict before you use it."
        for name, stream in streams.items()
        if not stream.attrs["matches"] and stream.attrs.get("influence", np.inf) > 1
    ]


def _tail_warnings(exceedance: Array, sample: xr.Dataset) -> list[str]:
    """Say if more draws were asked for than there are, and a probability is too small for them."""
    distinct = sample.attrs["distinct"]
    rarest = np.nanmin(np.minimum(exceedance, 1 - exceedance), initial=np.inf)
    if sample.sizes["point"] < REPEATS * distinct or rarest * distinct >= FEWEST_EVENTS:
        return []
    return [
        f"The {sample.sizes['point']:,} draws repeat only {distinct:,} of the parameters, which "
        f"cannot resolve a probability below {min(FEWEST_EVENTS / distinct, 1):.1g}. "
        "Calibrate with more precision, or for the prior give posterior=None and priors=."
    ]
