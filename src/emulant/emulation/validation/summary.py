"""`validate`: held-out scores by output, axis, region of the inputs and stream."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import xarray as xr

from emulant import parallel
from emulant.arrays import Array, Seed
from emulant.data.layout import Layout
from emulant.data.operators import match
from emulant.emulation.decomposition.repeats import firsts
from emulant.emulation.decomposition.runs import Runs
from emulant.emulation.emulator import OWN_AXIS, Emulator, making_room, name_own_axis
from emulant.emulation.fitting import fit_quietly
from emulant.emulation.output import Output
from emulant.emulation.validation.held_out import Fold, Sums, cell_sums, mapped_sums
from emulant.emulation.validation.scores import linear_basis, means
from emulant.emulation.validation.verdicts import overall_warnings, regional_warnings
from emulant.errors import InputError, warn

if TYPE_CHECKING:
    from dask.distributed import Client

REGIONAL = ("crps", "coverage", "skill", "baseline_crps")


class Observed(Protocol):
    """What validation needs of a `Stream`."""

    @property
    def name(self) -> str: ...
    @property
    def output(self) -> str: ...
    @property
    def filled(self) -> xr.DataArray: ...
    @property
    def operator(self) -> object: ...


def validate(
    emulator: Emulator,
    folds: int | None = None,
    *,
    streams: Observed | Sequence[Observed] = (),
    rng: Seed = 0,
    client: "Client | None" = None,
) -> xr.Dataset:
    """Score an emulator on held-out runs, beside the ensemble's mean and a linear fit.

    It warns where intervals are too narrow or the emulator has no skill: overall, in a third of
    any parameter's runs, at a level of a category, or in what a stream observes.

    Parameters
    ----------
    emulator : Emulator
    folds : int, optional
        Refit everything on this many folds. By default each run is left out in turn, by a
        formula that needs no refit. Runs with the same inputs are held out together.
    streams : Stream or list of Stream, optional
        Also score what each observes, through its operator. The observed values play no part.
    rng : int or Generator
        Draws the folds.
    client : dask.distributed.Client, optional
        Fits the folds, and scores the cells, on a cluster.

    Returns
    -------
    Dataset
        - Over `output`: `rmse`, `crps` and the `coverage` of 95% intervals; `baseline_rmse` and
          `baseline_crps` of a linear fit; `mean_rmse` and `mean_crps` of the ensemble's mean; and
          `skill`, which is 1 - crps / mean_crps.
        - Over `output` and `input_region`: `crps_by_input_region`, and likewise the coverage, the
          skill and the linear fit's CRPS.
        - Over `stream`: all the scores, as `stream_crps` and so on.
        - For each output: `<output>_<score>_by_<axis>` along `run` and each axis; and
          `<output>_actual`, `_predicted` and `_standardised_error` for up to 200 cells.

        Cells with no variance are not scored.

    References
    ----------
    Bastos and O'Hagan (2009), Diagnostics for Gaussian process emulators, Technometrics 51,
    425-438.

    Gneiting and Raftery (2007), Strictly proper scoring rules, prediction, and estimation, Journal
    of the American Statistical Association 102, 359-378.

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (0, 1), "b": (0, 1)}, 30, rng=0)
    >>> scores = em.validate(em.fit(runs.assign(y=runs["a"] ** 2 + runs["b"])))
    >>> bool(scores["skill"].item() > 0.9)
    True
    """
    ensemble, regions = emulator.runs(), dict(_regions(emulator))
    refits = _refits(emulator, folds, rng, client)
    members = _members(streams if isinstance(streams, Sequence) else [streams])
    observed = [(emulator[stream.output], stream) for stream in members]
    fields: dict[str, Any] = {}
    warnings: list[str] = []
    of_outputs, of_streams = {}, {}
    for name, output in emulator.outputs.items():
        runs = replace(Runs.of(ensemble, name, client), used=output.used)
        parts = _folds(emulator, name, refits)
        basis = linear_basis(emulator.space.scale(emulator.design[output.used]))
        sums = cell_sums(runs, parts, _scored(output), basis)
        fields |= _along_axes(output.layout, sums)
        of_outputs[name] = sums.by_run
        overall = list(overall_warnings(name, sums.by_run))
        warnings += overall or regional_warnings(name, sums.by_run, regions)
        for stream in (stream for own, stream in observed if own is output):
            typical = output.natural(output.model.mean)
            linear = match(output.layout, stream.filled, stream.operator, mean=typical).map
            of_streams[stream.name] = mapped_sums(replace(runs, client=None), parts, linear, basis)
            subject = f"what the stream {stream.name} observes"
            warnings += () if overall else overall_warnings(subject, of_streams[stream.name])
    result = xr.Dataset(fields, _coordinates(emulator))
    result = _with_totals(result, of_outputs, "output", "{}")
    result = _with_regions(result, of_outputs, regions)
    result = _with_totals(result, of_streams, "stream", "stream_{}") if of_streams else result
    method = f"{folds}-fold" if folds else "leave-one-out"
    return result.assign_attrs(method=method, warnings=warn(warnings, *emulator.warnings))


def _members(streams: Sequence[Any]) -> list[Observed]:
    """Take joint streams apart."""
    return [member for stream in streams for member in getattr(stream, "streams", [stream])]


def _refits(
    emulator: Emulator, folds: int | None, rng: Seed, client: "Client | None"
) -> list[tuple[Array, Emulator]]:
    """Return the runs of each fold, and the emulator of the others."""
    if folds is None:
        return []
    ensemble, count = emulator.runs(), len(emulator.design)
    if not 2 <= folds <= count:
        raise InputError(f"folds is {folds}, but must lie between 2 and the {count} runs.")
    fold = np.random.default_rng(rng).permutation(count)[firsts(emulator.design)] % folds
    training = (ensemble.isel(run=fold != i) for i in range(folds))
    fitted = parallel.apply(partial(_refit, emulator), training, client)
    return [(fold == i, other) for i, other in enumerate(fitted)]


def _refit(emulator: Emulator, ensemble: xr.Dataset) -> Emulator:
    return replace(fit_quietly(ensemble, emulator.options, emulator.space), ensemble=None)


def _folds(emulator: Emulator, name: str, refits: list[tuple[Array, Emulator]]) -> list[Fold]:
    output, design = emulator[name], emulator.design
    if not refits:
        return [Fold.leaving_each_out(output, design)]
    held = ((rows & output.used, other[name]) for rows, other in refits)
    return [Fold.of_new_runs(other, design, rows) for rows, other in held if rows.any()]


def _scored(output: Output) -> Array:
    return np.asarray(output.layout.valid & output.model.diagonals.any(0))


def _regions(emulator: Emulator) -> Iterator[tuple[str, Array]]:
    """Yield a name and the runs for each level of a category, and each third of other inputs."""
    for parameter, column in zip(emulator.space.parameters, emulator.design.T, strict=True):
        if not parameter.varies:
            continue
        levels = np.unique(column)
        for part in levels[:, None] if parameter.levels else np.array_split(levels, 3):
            if len(part):
                low, high = parameter.decode(part[[0, -1]])
                style = "" if parameter.levels else ".4g"
                where = f"= {low:{style}}" if len(part) == 1 else f"from {low:.4g} to {high:.4g}"
                yield f"{parameter.name} {where}", np.isin(column, part)


def _coordinates(emulator: Emulator) -> dict[Any, xr.Variable]:
    coords = {"run": emulator.runs()["run"].variable} | emulator.space.coordinates(emulator.design)
    for layout in (output.layout for output in emulator.outputs.values()):
        coords |= {dim: layout.grid[dim].variable for dim in layout.dims if dim in layout.grid}
    return coords


def _along_axes(layout: Layout, sums: Sums) -> dict[str, Any]:
    results: dict[str, Any] = {}
    units = {key: value for key, value in layout.field.attrs.items() if key == "units"}
    field, axes = sums.by_cell.reshape(-1, *layout.shape), {"run": sums.by_run}
    for axis, dim in enumerate(layout.dims, 1):
        axes[dim] = field.sum(tuple(set(range(1, field.ndim)) - {axis}))
    for dim, scores in ((dim, means(totals)) for dim, totals in axes.items()):
        for key, attrs in (("rmse", units), ("crps", units), ("coverage", {})):
            results[f"{layout.name}_{key}_by_{dim}"] = (dim, scores[key], attrs)
    for key, values in zip(("actual", "predicted", "standardised_error"), sums.shown, strict=True):
        attrs = {} if key == "standardised_error" else units
        results[f"{layout.name}_{key}"] = (("run", f"{layout.name}_cell"), values, attrs)
    return results


def _with_totals(result: xr.Dataset, sums: Mapping[str, Array], dim: str, key: str) -> xr.Dataset:
    scores = means(np.transpose([by_run.sum(1) for by_run in sums.values()]))
    totals = {key.format(name): (OWN_AXIS, values) for name, values in scores.items()}
    result = making_room(result, *totals).assign(totals)
    return name_own_axis(result, dim).assign_coords({dim: list(sums)})


def _with_regions(
    result: xr.Dataset, sums: Mapping[str, Array], regions: Mapping[str, Array]
) -> xr.Dataset:
    scores = means(np.stack(list(sums.values()), 1) @ np.transpose(list(regions.values())))
    fields = {f"{key}_by_input_region": (("output", OWN_AXIS), scores[key]) for key in REGIONAL}
    result = name_own_axis(result.assign(fields), "input_region")
    return result.assign_coords(input_region=list(regions))
