"""Several posteriors as one table, with a row for each case."""

from collections.abc import Mapping
from dataclasses import astuple

import numpy as np
import xarray as xr

from emulant.arrays import evenly
from emulant.calibration.checks.verdict import judge
from emulant.calibration.problem import Problem
from emulant.draws import ESTIMATES
from emulant.errors import warn
from emulant.parallel import one_thread
from emulant.sampling.stopping import Marginal

KEPT_DRAWS = 1000  # Of each case, for plots.


def table_of(
    problem: Problem, results: Mapping[str, xr.DataTree], warnings: list[str]
) -> xr.Dataset:
    """Summarise the cases. The first is the posterior of `problem`, and the others' yardstick."""
    first, names = next(iter(results.values())), list(problem.parameters.priors)
    probability = first["summary"].attrs["probability"]
    draws = [[each["posterior"][name].to_numpy() for name in names] for each in results.values()]
    marginals = [[Marginal.of(each, probability) for each in case] for case in draws]

    sd = np.array([[marginal.sd for marginal in case] for case in marginals])
    columns = {"sd": ("standard deviation", sd)}
    for key, title in ESTIMATES.items():
        pairs = np.array([[astuple(getattr(m, key))[:2] for m in case] for case in marginals])
        columns[key] = title, pairs[..., 0]
        columns[f"{key}_mcse"] = f"Monte Carlo error of the {title}", pairs[..., 1]
    mean, unit = columns["mean"][1], np.where(sd[0] > 0, sd[0], 1)
    shift, width = (mean - mean[0]) / unit, np.where(sd == sd[0], 1, sd / unit)
    columns["shift"] = "change of the mean, in the first case's sd", shift
    columns["width"] = "standard deviation, in the first case's sd", width
    kept = [[np.resize(evenly(x.ravel(), KEPT_DRAWS), KEPT_DRAWS) for x in case] for case in draws]
    columns["draws"] = "draws from the posterior", np.array(kept)

    dims, cases = ("case", "parameter", "draw"), list(results)
    table = xr.Dataset(
        {key: (dims[: v.ndim], v, {"long_name": title}) for key, (title, v) in columns.items()},
        {"case": cases, "parameter": names},
    )
    for key in ("units", "long_name", "levels"):
        table.coords[key] = "parameter", [first["posterior"][k].attrs.get(key, "") for k in names]
    table["method"] = "case", [each.attrs.get("method", "sampled") for each in results.values()]
    for key in ("log_evidence", "log_normalising_constant"):
        table[key] = "case", [each.attrs[key] for each in results.values()]

    verdicts = [
        f"Against {cases[0]!r}, {case!r} moves {names[np.abs(moves).argmax()]} the most, by "
        f"{np.abs(moves).max():.1f} sd, and is {widths.min():.2f} to {widths.max():.2f} times "
        "as wide."
        for case, moves, widths in zip(cases[1:], shift[1:], width[1:], strict=True)
    ]
    with one_thread():
        warnings = [*judge(problem, evenly(problem.points(first))).warnings, *warnings]
    return table.assign_attrs(
        probability=probability,
        verdict="\n".join(verdicts),
        warnings=warn(warnings, *(each.attrs["warnings"] for each in results.values())),
    )
