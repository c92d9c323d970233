"""Finished chains as a tree with ArviZ's groups."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.draws.convergence import sampling_warnings
from emulant.errors import warn
from emulant.sampling import Stopping
from emulant.sampling.chains import Chains
from emulant.sampling.target import Target

ESTIMATES = {
    "mean": "mean",
    "lower": "lower end of the central interval",
    "median": "median",
    "upper": "upper end of the central interval",
}


def parameter_table(names: Sequence[Any], columns: Mapping[str, tuple[str, Any]]) -> xr.Dataset:
    variables = {key: ("parameter", v, {"long_name": title}) for key, (title, v) in columns.items()}
    return xr.Dataset(variables, {"parameter": list(names)})


def labelled_run(
    chains: Chains,
    target: Target,
    stopping: Stopping,
    names: Sequence[Any],
    posterior: Mapping[str, Any],
    stats: Mapping[str, Array],
    began: float,
) -> xr.DataTree:
    columns = {
        "sd": ("standard deviation", [marginal.sd for marginal in chains.marginals]),
        "ess": ("effective draws, by batch means", [marginal.ess for marginal in chains.marginals]),
    }
    for key, title in ESTIMATES.items():
        estimates = [getattr(marginal, key) for marginal in chains.marginals]
        columns[key] = title, [estimate.value for estimate in estimates]
        columns[f"{key}_mcse"] = f"Monte Carlo error of the {title}", [e.error for e in estimates]
    rule = {"precision": stopping.precision, "relative": int(stopping.relative)}
    coords = dict(zip(("chain", "draw"), map(np.arange, chains.draws.shape), strict=False))
    groups = {
        "posterior": xr.Dataset(posterior, coords),
        "sample_stats": xr.Dataset({k: (("chain", "draw"), v) for k, v in stats.items()}, coords),
        "summary": parameter_table(names, columns).assign_attrs(
            probability=stopping.probability, **rule
        ),
    }
    tree = xr.DataTree.from_dict(groups)
    tree.attrs = {
        "converged": int(chains.converged),
        "sampler": chains.sampler,
        "log_evidence": chains.log_evidence.value,
        "log_evidence_error": chains.log_evidence.error,
        "evaluations": target.tally.evaluations,
        "seconds": time.monotonic() - began,
        "diagnostic_seconds": chains.diagnostic_seconds,
        "warnings": warn(sampling_warnings(chains, target, stopping, names)),
    }
    return tree
