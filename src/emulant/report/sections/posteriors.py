"""A posterior: the answer, its checks, and the model that gave it."""

import numpy as np
import pandas as pd
import xarray as xr

from emulant.calibration.model import EMULATOR
from emulant.data.record import listed
from emulant.draws import summary
from emulant.report.results import (
    Truth,
    as_text,
    draws,
    label,
    levels,
    most_narrowed,
    prior,
    streams_of,
)
from emulant.report.sections.section import MOST_PANELS, Check, Plot, Section
from emulant.report.sections.tables import median_and_interval, table
from emulant.sampling import Estimate, importance

CORNER_PARAMETERS = 4  # A larger triangle cannot be read on a phone.
TRACE_PARAMETERS = 3  # One row.
DECISIVE_SHIFT = 1.0  # A failure that moves a parameter by more posterior sd spoils the answer.
DOMINANT = 0.75  # With this share of the variance, a term at least doubles the error.
ADJUSTMENTS = {
    "refitted": "emulator refitted",
    "inflation": "inflation",
    "shrinkage": "shrinkage of loadings",
    "regional_scales": "ratio of regional scales",
    "solver": "solver",
}


def posterior(result: xr.DataTree, truth: Truth) -> Section:
    categories = [name for name, values in draws(result).items() if levels(values)]
    estimates = summary(result).drop(categories, errors="ignore")
    return Section(
        "The posterior",
        tables=[_answer(result, truth), estimates, *_adjustments(result)],
        plots=_plots(result, truth),
        methods=_methods(result),
        checks=_checks(result),
        text=_likelihoods(result) + _emulator_limits(result),
        kind="posterior",
    )


def marginals_plot(result: object, names: list[str], truth: Truth) -> Plot:
    return Plot("marginals", (result, names, truth), "The posterior, parameter by parameter.")


def _answer(result: xr.DataTree, truth: Truth) -> pd.DataFrame:
    probability = result["summary"].attrs["probability"]
    rows = {}
    for name, values in draws(result).items():
        median, interval = median_and_interval(values, probability)
        row: dict[str, object] = {"median": median, f"{probability:.0%} interval": interval}
        if truth:
            row["truth"] = truth.get(name, "")
        if (before := prior(result, name)) is not None:
            row[f"prior's {probability:.0%}"] = median_and_interval(before, probability)[1]
        rows[label(values)] = row
    return table(rows, "parameter")


def _plots(result: xr.DataTree, truth: Truth) -> list[Plot]:
    parameters = draws(result)
    plots = [marginals_plot(result, most_narrowed(result, MOST_PANELS), truth)]

    n_numerical = sum(not levels(values) for values in parameters.values())
    if n_numerical > MOST_PANELS and "prior" in result:
        caption = (
            "Every parameter, not only the nine that narrowed most. "
            "One whose bar spans the axis has kept its prior."
        )
        plots.append(Plot("intervals", (result,), caption))
    if len(parameters) > 1:
        arguments = (result, most_narrowed(result, CORNER_PARAMETERS), truth)
        plots.append(Plot("corner", arguments, "Tilted regions mark parameters that trade off."))

    if streams := streams_of(result):
        plots.append(Plot("fit", (result,), "The calibrated model and the observations."))
        if sum(stream["observed"].count() for stream in streams.values()) > 1:
            caption = (
                "What the model misses. Whitened, it is standard normal if the errors are right."
            )
            plots.append(Plot("residuals", (result,), caption))
        caption = "The error budget: the size of each term in the likelihood."
        plots.append(Plot("budget", (result,), caption))

    if not _is_weighted(result):  # Slices of one weighted sample always overlap.
        caption = "Four chains, for the parameters that narrowed most. They should overlap."
        plots.append(Plot("traces", (result, most_narrowed(result, TRACE_PARAMETERS)), caption))
    return plots


def _checks(result: xr.DataTree) -> list[Check]:
    if result.attrs["converged"]:
        ess = float(result["summary"]["ess"].min())
        text = f"with at least {ess:,.0f} effective draws of each quantity"
        checks = [Check(True, f"The sampler reached its precision, {text}.")]
    else:
        checks = [Check(False, "The sampler did not converge.")]
    for stream in streams_of(result).values():
        decisive = stream.attrs.get("influence", np.inf) > DECISIVE_SHIFT
        checks.append(Check(bool(stream.attrs["matches"]), stream.attrs["verdict"], decisive))
    return list(dict.fromkeys(checks))


def _methods(result: xr.DataTree) -> str:
    sentences = []
    priors = {name: getattr(prior(result, name), "attrs", {}) for name in draws(result)}
    stated = [f"{name} ~ {attrs['prior']}" for name, attrs in priors.items() if "prior" in attrs]
    if stated:
        sentences.append(f"The priors were: {'; '.join(stated)}.")
    sentences += [_likelihood(name, stream) for name, stream in streams_of(result).items()]
    sentences += [_sampling(result), "Monte Carlo errors (±) are standard errors by batch means."]
    return " ".join(sentences + _evidence(result))


def _is_weighted(result: xr.DataTree) -> bool:
    return bool(result.attrs.get("sampler") == importance.NAME)


def _sampling(result: xr.DataTree) -> str:
    chains, length = (result["posterior"].sizes[dim] for dim in ("chain", "draw"))
    if _is_weighted(result):
        return f"We made {chains * length:,} draws by adaptive importance sampling and resampling."
    return f"We ran {chains} Metropolis-Hastings chains and kept {length:,} draws from each."


def _likelihood(name: str, stream: xr.Dataset) -> str:
    attrs = stream.attrs
    left_out = f"; left out: {attrs['left_out']}" if attrs["left_out"] else ""
    through = "" if attrs["operator"] in ("", "None") else f" through {attrs['operator']}"
    likelihood = attrs.get("likelihood") or f"normal, with {', '.join(as_text(stream['term']))}"
    return (
        f"Stream {name!r} (n = {attrs['observations']:,}{left_out}) was compared with the model's "
        f"{attrs['output']}{through}. Its likelihood was {likelihood}."
    )


def _adjustments(result: xr.DataTree) -> list[pd.DataFrame]:
    """Return a table of what was chosen for each stream, if the result records that."""
    rows = {
        name: {title: stream.attrs.get(key, np.nan) for key, title in ADJUSTMENTS.items()}
        for name, stream in streams_of(result).items()
        if "solver" in stream.attrs
    }
    return [table(rows, "stream")] if rows else []


def _likelihoods(result: xr.DataTree) -> list[str]:
    """Name the likelihood, in one sentence for all the streams that have the same."""
    streams: dict[str, list[str]] = {}
    for name, stream in streams_of(result).items():
        if "likelihood" in stream.attrs:
            streams.setdefault(stream.attrs["likelihood"], []).append(repr(name))
    return [f"Likelihood of {', '.join(names)}: {text}." for text, names in streams.items()]


def _emulator_limits(result: xr.DataTree) -> list[str]:
    """Name the streams whose error is mostly the emulator's."""
    variances = {name: stream["budget"] ** 2 for name, stream in streams_of(result).items()}
    limited = [
        repr(name)
        for name, each in variances.items()
        if each.where(each["term"] == EMULATOR).sum() > DOMINANT * each.sum()
    ]
    advice = (
        f"The emulator's error is most of the error of {listed(limited, 5)}. The intervals allow "
        "for it. Unless it is the runs' own noise, runs from next_runs would narrow them."
    )
    return [advice] if limited else []


def _evidence(result: xr.DataTree) -> list[str]:
    if reason := result.attrs.get("evidence_withheld"):
        return [f"No evidence (marginal likelihood) is given. {reason}"]
    if "evidence_withheld" not in result.attrs:
        return []
    evidence = Estimate(result.attrs["log_evidence"], result.attrs["log_evidence_error"])
    return [f"The log evidence (marginal likelihood) is {evidence}."]


def recovery(result: xr.Dataset) -> Section:
    scores = result[["coverage", "width"]].rename(width="width over the prior's").to_dataframe()
    text = (
        "With {runs} held-out runs as observations, {probability:.0%} intervals held the true "
        "parameters in {coverage:.0%} ± {coverage_error:.0%} of cases."
    ).format(runs=result.sizes["run"], **result.attrs)
    names = as_text(result["parameter"])[:MOST_PANELS]
    plot = Plot("recovery", (result, names), "Each bar is the calibration of one held-out run.")
    return Section("Recovery", [scores], [plot], checks=[Check(not result.attrs["warnings"], text)])
