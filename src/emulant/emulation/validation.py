"""How well an emulator predicts runs that it has not seen."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from emulant import parallel
from emulant.arrays import Array, Seed
from emulant.emulation.blocks import expand
from emulant.emulation.decomposition.repeats import firsts
from emulant.emulation.decomposition.runs import Runs
from emulant.emulation.emulator import Emulator, Output
from emulant.emulation.fitting import fit_quietly
from emulant.emulation.scores import SCORES, baseline_scores, score
from emulant.emulation.transforms import Transform
from emulant.errors import InputError, warn

SHOWN_CELLS = 200


class _Sums(NamedTuple):
    by_cell: Array  # (1 + scores, cells): the number of values, then each score's sum
    by_run: Array  # (1 + scores, runs)
    shown: Array  # (3, runs, shown cells): actual, predicted, standardised error


def validate(
    emulator: Emulator, folds: int | None = None, *, rng: Seed = 0, client: Any = None
) -> xr.Dataset:
    """Score an emulator on held-out runs.

    Parameters
    ----------
    emulator : Emulator
    folds : int, optional
        Refit everything on this many folds. By default each run is left out in turn, by a
        formula that needs no refit. Runs with the same inputs are held out together.
    rng : int or Generator
        Draws the folds.
    client : dask.distributed.Client, optional
        Fits the folds, and scores the cells, on a cluster.

    Returns
    -------
    Dataset
        Over `output`: `rmse`, `crps`, the `coverage` of 95% intervals, and `baseline_rmse` and
        `baseline_crps` of a linear fit. For each output: `<output>_<score>_by_<axis>` along `run`
        and each axis; and `<output>_actual`, `_predicted` and `_standardised_error` for up to 200
        cells. Cells with no variance are not scored.
    """
    ensemble, count = emulator.runs(), len(emulator.design)
    if folds is None:
        parts = [(np.ones(count, bool), emulator)]
    elif not 2 <= folds <= count:
        raise InputError(f"folds is {folds}, but must lie between 2 and the {count} runs.")
    else:
        fold = np.random.default_rng(rng).permutation(count)[firsts(emulator.design)] % folds
        training = (ensemble.isel(run=fold != i) for i in range(folds))
        fitted = parallel.apply(partial(_refit, emulator), training, client)
        parts = [(fold == i, other) for i, other in enumerate(fitted)]
    results: dict[str, Any] = {}
    overall: list[Any] = []
    for name, output in emulator.outputs.items():
        runs = replace(Runs.of(ensemble, name, client), used=output.used)
        sums = _held_out_sums(emulator, runs, parts)
        baseline = baseline_scores(
            runs, emulator.space.scale(emulator.design[runs.used]), _scored(output)
        )
        overall.append([*_means(sums.by_run.sum(1)).values(), *baseline])
        results |= _along_axes(output, sums)
    names = (*SCORES, "baseline_rmse", "baseline_crps")
    totals = {
        key: ("output", column) for key, column in zip(names, np.transpose(overall), strict=True)
    }
    coords: dict[Any, Any] = {"output": list(emulator.outputs), "run": ensemble["run"].variable}
    for output in emulator.outputs.values():
        coords |= {
            dim: axis.variable
            for dim, axis in output.layout.field.coords.items()
            if dim in output.layout.dims
        }
    coords |= emulator.space.coordinates(emulator.design)
    result = xr.Dataset(totals | results, coords)
    method = f"{folds}-fold" if folds else "leave-one-out"
    return result.assign_attrs(method=method, warnings=warn(_warnings(result), *emulator.warnings))


def _refit(emulator: Emulator, ensemble: xr.Dataset) -> Emulator:
    return replace(fit_quietly(ensemble, emulator.options, emulator.space), ensemble=None)


def _scored(output: Output) -> Array:
    return np.asarray(output.layout.valid & output.model.diagonals.any(0))


def _held_out_sums(emulator: Emulator, runs: Runs, parts: list[tuple[Array, Emulator]]) -> _Sums:
    scored, count = _scored(emulator[runs.name]), len(emulator.design)
    cells, shown = np.flatnonzero(scored), np.zeros_like(scored)
    shown[cells[:: 1 + (len(cells) - 1) // SHOWN_CELLS or 1]] = True
    sums = _Sums(
        np.zeros((4, len(scored))), np.zeros((4, count)), np.full((3, count, shown.sum()), np.nan)
    )
    for held, fitted in parts:
        output, rows = fitted[runs.name], held & runs.used
        if not rows.any():
            continue
        model = output.model
        moments = output.held_out if fitted is emulator else model.evaluate(emulator.design[rows])
        part = replace(runs, used=rows).map(
            partial(_score_piece, output.transform, *moments),
            *(model.mean, model.loadings, model.diagonals, scored & output.layout.valid, shown),
            combine=_combine,
        )
        sums.by_cell[:] += part.by_cell
        sums.by_run[:, rows], sums.shown[:, rows] = part.by_run, part.shown
    return sums


def _score_piece(
    transform: Transform | None, weights: Array, variances: Array, values: Array, *by_cell: Array
) -> _Sums:
    *model, scored, shown = by_cell
    scores, predicted, standardised = score(values, *expand(weights, variances, *model), transform)
    counted = np.isfinite(values) & scored
    terms = [counted, *(np.where(counted, term, 0) for term in scores)]
    kept = np.where(
        counted[:, shown], [a[:, shown] for a in (values, predicted, standardised)], np.nan
    )
    return _Sums(np.array([t.sum(0) for t in terms]), np.array([t.sum(1) for t in terms]), kept)


def _combine(pieces: Iterator[_Sums]) -> _Sums:
    by_cell, by_run, shown = zip(*pieces, strict=True)
    return _Sums(np.hstack(by_cell), np.sum(by_run, axis=0), np.concatenate(shown, axis=-1))


def _means(sums: Array) -> dict[str, Array]:
    squares, crps, covered = sums[1:] / np.where(sums[0] > 0, sums[0], np.nan)
    return dict(zip(SCORES, (np.sqrt(squares), crps, covered), strict=True))


def _along_axes(output: Output, sums: _Sums) -> dict[str, Any]:
    layout = output.layout
    results: dict[str, Any] = {}
    units = {key: value for key, value in layout.field.attrs.items() if key == "units"}
    field, axes = sums.by_cell.reshape(-1, *layout.shape), {"run": sums.by_run}
    for axis, dim in enumerate(layout.dims, 1):
        axes[dim] = field.sum(tuple(set(range(1, field.ndim)) - {axis}))
    for dim, totals in axes.items():
        for key, values in _means(totals).items():
            results[f"{layout.name}_{key}_by_{dim}"] = (
                dim,
                values,
                {} if key == "coverage" else units,
            )
    for key, values in zip(("actual", "predicted", "standardised_error"), sums.shown, strict=True):
        attrs = {} if key == "standardised_error" else units
        results[f"{layout.name}_{key}"] = (("run", f"{layout.name}_cell"), values, attrs)
    return results


def _warnings(result: xr.Dataset) -> Iterator[str]:
    for name in result["output"].to_numpy():
        scores = result.sel(output=name)
        if scores["coverage"] < 0.88:
            yield (
                f"The 95% intervals of {name} hold only {scores['coverage'].item():.0%} of held-"
                "out values, so results that rest on them are too sure. Add runs or a transform."
            )
        if scores["crps"] > 1.25 * scores["baseline_crps"]:
            yield f"A linear fit predicts {name} better than the emulator does. Add runs."
