"""Fit an output again on the cells that were observed, where that predicts them better.

A fit serves the whole output. If a series is smooth in the past and tips in the future, the future
sets the components, their ranges and the regimes. The past is then predicted worse than it could
be, and with a variance that follows the future's, which pulls a calibration to the calmer regime.
"""

from dataclasses import replace

import numpy as np
import xarray as xr

from emulant.arrays import Array, evenly
from emulant.emulation.decomposition.principal import PROBE_CELLS
from emulant.emulation.decomposition.runs import Runs
from emulant.emulation.emulator import Emulator
from emulant.emulation.output import Output
from emulant.emulation.output_fitting import fit_outputs
from emulant.emulation.selection.scoring import held_out_crps
from emulant.emulation.storage import is_saved_with_runs

REFITTED = "refitted"  # The choice that tells of it.
MOST_OBSERVED = 0.8  # With a larger share of the cells, the fit is nearly the same again.
MARGIN = 0.9  # The held-out CRPS over the whole fit's, below which a gain is more than chance.


def focused(emulator: Emulator, name: str, cells: Array, same_link: bool) -> Output:
    """Return the better of an output's emulator, and one that is valid in some `cells` alone.

    With `same_link` the new one keeps the transform. It then has no regimes, since each of those
    would have a transform of its own.
    """
    whole = emulator[name]
    if len(cells) > MOST_OBSERVED * whole.layout.valid.sum() or not _can_refit(emulator, whole):
        return whole
    part = _refitted(emulator, name, cells, same_link)
    same_runs = np.array_equal(part.used, whole.used) and part.layout.valid[cells].all()
    if not same_runs or (same_link and part.transform != whole.transform):
        return whole

    probe = evenly(cells, PROBE_CELLS)
    runs = Runs.of(emulator.runs(), name).keep(whole.used)
    values = runs.columns(np.isin(np.arange(whole.layout.size), probe))
    before, after = (held_out_crps(each, emulator.design, probe, values) for each in (whole, part))
    if not after < MARGIN * before:
        return whole
    note = f"to the {len(cells):,} observed cells, with {after / before:.2g} of their held-out CRPS"
    # Streams were matched to the whole layout, and read none of the cells that the refit lacks.
    return replace(part, layout=whole.layout, choices=part.choices | {REFITTED: note})


def _can_refit(emulator: Emulator, whole: Output) -> bool:
    """Whether the user left the choices to us, and a saved copy would have the runs too."""
    searches = emulator.options.get("method") == "auto"
    has_error = bool(whole.model.blocks)  # An exact model has no processes to improve.
    return searches and has_error and is_saved_with_runs(emulator)


def _refitted(emulator: Emulator, name: str, cells: Array, same_link: bool) -> Output:
    """Fit the output with its other cells, and the runs that failed, marked as missing."""
    whole, ensemble = emulator[name], emulator.runs()
    observed = np.isin(np.arange(whole.layout.size), cells).reshape(whole.layout.shape)
    wanted = xr.Variable("run", ~whole.failed) & xr.Variable(whole.layout.dims, observed)
    ensemble = ensemble.assign({name: ensemble[name].where(wanted)})
    # Garbage runs were judged on the whole output, and must not be judged again on a part.
    options = emulator.options | {"outputs": [name], "keep_extremes": True}
    if same_link:
        options |= {"transform": whole.transform, "regimes": False}
    return fit_outputs(ensemble, options, emulator.space, emulator.design, None)[0][name]
