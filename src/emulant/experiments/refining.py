"""Run the simulator where the posterior lies, until the emulator's error no longer matters."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, cast

import numpy as np
import xarray as xr

from emulant.arrays import Seed
from emulant.calibration.problem import Streams
from emulant.calibration.stated_priors import Priors
from emulant.data import storage
from emulant.data.runs.joining import joined
from emulant.emulation.constraints import Constraint
from emulant.emulation.emulator import Emulator
from emulant.emulation.fitting import MAX_RUNS, fit
from emulant.errors import InputError, warn
from emulant.experiments.extending import extended
from emulant.experiments.running.campaign import NoRunFinished, simulate
from emulant.experiments.sequential import MAX_BATCH, next_runs
from emulant.experiments.tables import as_design, check_count
from emulant.files import FilePath


def refine(
    emulator: Emulator,
    simulator: Callable[..., object] | str | Sequence[str],
    streams: Streams,
    folder: FilePath,
    *,
    max_runs: int,
    batch: int = 8,
    tolerance: float = 0.2,
    priors: Priors = None,
    fixed: Mapping[str, object] | None = None,
    constraint: Constraint = None,
    rng: Seed = None,
    **options: object,
) -> Emulator:
    """Alternate `next_runs`, `simulate` and `fit`, and return the last emulator.

    Called again with the same emulator and folder, it goes on from where it was interrupted.

    Parameters
    ----------
    emulator : Emulator
        The emulator of a first design. Ten runs for each parameter are enough.
    simulator, folder, **options
        As for `simulate`.
    streams, priors, fixed, constraint
        As for `next_runs`.
    max_runs : int
        The most new runs to make. Reaching it first gives a warning.
    batch : int
        The runs in each round, such as the number that can go at once.
    tolerance : float
        Stop when the emulator's error is this many posterior standard deviations. 0.2 widens the
        intervals by 2%.

    Returns
    -------
    Emulator
        Its `ensemble` has all the runs. There, `attrs["emulator_error"]` is the error before the
        first round and after each.

    Examples
    --------
    >>> import emulant as em
    >>> def model(a):
    ...     return {"y": 1 / (1 + 50 * a**2)}
    >>> runs = em.design({"a": (0, 1)}, 10, rng=0)
    >>> emulator = em.fit(runs.assign(model(runs["a"])))
    >>> stream = em.Stream("y", 0.6, sd=0.001, discrepancy=None)
    >>> refined = em.refine(emulator, model, stream, "campaign", max_runs=6, batch=2, rng=0)
    >>> refined.ensemble.attrs["emulator_error"][-1] < 0.2
    True
    """
    check_count("max_runs", max_runs, MAX_RUNS)
    check_count("batch", batch, MAX_BATCH)
    if not (isinstance(tolerance, Real) and float(tolerance) > 0):
        raise InputError(f"tolerance is {tolerance!r}. Give a positive number such as 0.2.")
    run: Callable[..., xr.Dataset] = partial(simulate, simulator, **cast(dict[str, Any], options))
    generator, errors, made = np.random.default_rng(rng), [], 0
    while True:
        size = max(min(batch, max_runs - made), 1)
        proposed = next_runs(
            emulator, size, streams, priors, fixed=fixed, constraint=constraint, rng=generator
        )
        plan = Path(folder).expanduser() / "rounds" / f"from-{proposed['run'].values[0]}.nc"
        if plan.exists():  # The runs of an interrupted round may be stored already.
            proposed = storage.read(plan, "design").assign_attrs(proposed.attrs)
        errors.append(proposed.attrs["emulator_error"])
        if made >= max_runs or (errors[-1] <= tolerance and not plan.exists()):
            break
        storage.write(proposed, plan, "design")
        try:
            ensemble = extended(emulator.runs(), run(proposed, folder), list(emulator.outputs))
        except NoRunFinished:
            if not made:  # The simulator has never worked. Later, failures teach where not to go.
                raise
            ensemble = joined(emulator.runs(), as_design([emulator.runs(), proposed]))[0]
        emulator = fit(ensemble, **emulator.options)
        made += proposed.sizes["run"]

    unfinished = (
        f"After {made} more runs the emulator's error is {errors[-1]:.2g} posterior standard "
        "deviations, which the intervals allow for. Raise max_runs to narrow them or, if the "
        "simulator is noisy, give the stream a Variability term."
    )
    warnings = [] if errors[-1] <= tolerance else [unfinished]
    warn(warnings)
    ensemble = emulator.runs().assign_attrs(emulator_error=errors)
    return replace(emulator, ensemble=ensemble, warnings=(*emulator.warnings, *warnings))
