"""What to say about each kind of result: its findings, tables, plots and methods."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from emulant.data.chains import summary
from emulant.data.ensemble import parameter_names
from emulant.data.geometry import find_axis
from emulant.errors import InputError
from emulant.report import reading
from emulant.report.reading import Truth, draws, is_result, label, leading, levels, ticks
from emulant.sampling import rounded

Plot = tuple[Any, ...]  # The name of a plot, then its arguments.
COVERAGE = 0.88  # Below this, 95% intervals fail their check.
MOST = 9  # The most parameters that get panels of their own.


@dataclass(frozen=True, repr=False)
class Section:
    """A result in words and tables. It prints as text, and a notebook adds its plots.

    Each of the `checks` says whether it passed, and what was found.
    """

    title: str
    tables: Sequence[pd.DataFrame] = ()
    plots: Sequence[Plot] = ()
    methods: str = ""
    checks: Sequence[tuple[bool, str]] = ()
    text: Sequence[str] = ()
    warnings: Sequence[str] = ()
    kind: str = ""

    def __repr__(self) -> str:
        tables = (table.map(number).to_string() for table in self.tables)
        found = [text for _, text in self.checks if text not in self.warnings]
        notes = "\n".join([*self.text, *found, *(f"Warning: {text}" for text in self.warnings)])
        return "\n\n".join(filter(None, [self.title, *tables, notes]))

    def _repr_html_(self) -> str:
        from emulant.report.page import render

        return render(answer=self, checks=self.checks, warnings=self.warnings)


def describe(result: Any, *, truth: Truth = None) -> Section:
    """Summarise any result. Print the summary, or end a notebook's cell with it to see plots too.

    `truth` gives the true parameters of a synthetic test, to show beside a posterior.
    """
    if isinstance(result, pd.DataFrame):
        return Section("Table", [result])
    result = result.result if hasattr(result, "waves") and not is_result(result) else result
    if reading.is_emulator(result):
        section = _emulator(result)
    elif (isinstance(result, dict) and result) or is_result(result, "case", "draws"):
        section = _comparison(result, truth)
    elif is_result(result, "posterior", "summary"):
        section = _posterior(result, truth)
    elif kinds := [kind for parts, kind in _KINDS.items() if is_result(result, *parts)]:
        section = kinds[0](result)
    else:
        raise InputError(
            f"This {type(result).__name__} is not a result that has a summary. Give one as it "
            "was returned or loaded, or else a DataFrame."
        )
    return replace(section, warnings=list(dict.fromkeys(reading.doubts_of(result))))


def number(value: Any) -> str:
    """Return a float to three digits, and anything else as it is."""
    if not isinstance(value, float | np.floating):
        return str(value)
    if np.isnan(value):
        return "–"
    return f"{value:.0f}" if 999 < abs(float(value)) < 1e6 else f"{value:.3g}"


def _table(rows: Mapping[Any, Any], name: str) -> pd.DataFrame:
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows), name=name), dtype=object)


def _interval(values: xr.DataArray, probability: float = 0.95) -> tuple[str, str]:
    """Return the median and the central interval, or a category's mode and probabilities."""
    if names := levels(values):
        shares = np.bincount(reading.codes(values).astype(int), minlength=len(names)) / values.size
        pairs = zip(names, shares, strict=True)
        return names[shares.argmax()], ", ".join(f"{name}: {share:.0%}" for name, share in pairs)
    ends = np.quantile(reading.codes(values), [0.5, (1 - probability) / 2, (1 + probability) / 2])
    if "median" in values.attrs:
        ends = np.array([values.attrs[key] for key in ("median", "lower", "upper")])
    step = np.ptp(ends) / 40  # But a rate that spans decades must not be rounded to zero.
    median, lower, upper = (rounded(e, min(step, e) if ends.min() > 0 else step) for e in ends)
    return median, f"{lower} to {upper}"


def _posterior(result: xr.DataTree, truth: Truth) -> Section:
    found = draws(result)
    categories = [name for name, values in found.items() if levels(values)]
    tables = [_answer(result, truth), summary(result).drop(categories, errors="ignore")]
    plots: list[Plot] = [("marginals", result, leading(result, MOST), truth)]
    if len(found) - len(categories) > MOST and "prior" in result:
        plots.append(("intervals", result))
    if len(found) > 1:
        plots.append(("corner", result, leading(result, 4), truth))
    plots += [(name, result) for name in ("fit", "residuals", "budget") if "streams" in result]
    plots.append(("traces", result, leading(result, 3)))

    streams = result["streams"].children if "streams" in result else {}
    converged, ess = bool(result.attrs["converged"]), float(result["summary"]["ess"].min())
    sampled = f"reached its precision, with at least {ess:,.0f} effective draws of each quantity"
    checks = [(converged, f"The sampler {sampled if converged else 'did not converge'}.")]
    checks += [(bool(each.attrs["matches"]), each.attrs["verdict"]) for each in streams.values()]

    priors = {name: getattr(reading.prior(result, name), "attrs", {}) for name in found}
    stated = [f"{name} ~ {facts['prior']}" for name, facts in priors.items() if "prior" in facts]
    methods = [f"The priors were independent: {'; '.join(stated)}."] if stated else []
    methods += [_stream(name, stream) for name, stream in streams.items()]
    methods += [
        "We ran {chain} Metropolis-Hastings chains and kept {draw:,} draws from each. Monte Carlo "
        "errors (±) are standard errors by batch means.".format_map(result["posterior"].sizes)
    ]
    return Section("The posterior", tables, plots, " ".join(methods), checks, kind="posterior")


def _answer(result: xr.DataTree, truth: Truth) -> pd.DataFrame:
    share, rows = result["summary"].attrs["probability"], {}
    for name, values in draws(result).items():
        median, interval = _interval(values, share)
        row = rows[label(values)] = {"median": median, f"{share:.0%} interval": interval}
        if truth:
            row["truth"] = truth.get(name, "")
        if (before := reading.prior(result, name)) is not None:
            row[f"prior's {share:.0%}"] = _interval(before, share)[1]
    return _table(rows, "parameter")


def _stream(name: str, stream: xr.DataTree) -> str:
    facts: dict[Any, str] = stream.attrs
    left_out = f"; left out: {facts['left_out']}" if facts["left_out"] else ""
    through = "" if facts["operator"] in ("", "None") else f" through {facts['operator']}"
    terms = ", ".join(ticks(stream.to_dataset()["term"]))
    return (
        f"Stream {name!r} (n = {facts['observations']:,}{left_out}) was taken as normal about the "
        f"emulated {facts['output']}{through}, with these errors: {terms}."
    )


def _comparison(result: Any, truth: Truth) -> Section:
    cases, facts, rows = reading.cases_of(result), getattr(result, "attrs", {}), {}
    for case, each in cases.items():
        rows[case] = {label(v): "{} ({})".format(*_interval(v)) for v in draws(each).values()}
    corner = f"median ({facts.get('probability', 0.95):.0%} interval)"
    plots = [("marginals", result, leading(next(iter(cases.values())), MOST), truth)]
    text = facts.get("verdict", "").splitlines()
    return Section("Comparison", [_table(rows, "").T.rename_axis(corner)], plots, text=text)


def _emulator(emulator: Any) -> Section:
    rows, models = {}, dict[str, list[str]]()
    basis = "wavelet" if emulator.options.get("basis") == "wavelets" else "principal"
    for name, output in emulator.outputs.items():
        choices = {k: v for k, v in output.choices.items() if k not in ("estimates", "table")}
        rows[name] = {"runs used": int(output.used.sum()), "cells": output.layout.size} | choices
        kind = f"Gaussian processes on {basis} components"
        kind = "a separable Gaussian process" if choices.get("method") == "separable" else kind
        scale = f" (transform: {choices['transform']})" if "transform" in choices else ""
        models.setdefault(f"{output.used.sum():,} runs with {kind}{scale}", []).append(name)
    methods = " ".join(f"We emulated {', '.join(v)} from {k}." for k, v in models.items())
    names = [parameter.name for parameter in emulator.space.parameters if parameter.varies][:6]
    plots = [("slices", emulator, None, names), ("design", emulator, names)]
    table = _table(rows, "output").T.rename_axis("output")
    return Section("The emulator", [table], plots, methods)


def _validation(scores: xr.Dataset) -> Section:
    if scores["coverage"].count():  # An output that never varies has no scores.
        scores = scores.dropna("output", subset=["coverage"])
    titles = {"rmse": "RMSE", "baseline_rmse": "RMSE of a linear fit", "crps": "CRPS"}
    names, table = ticks(scores["output"]), scores[list(titles)].rename(titles).to_dataframe()
    table.insert(0, "95% coverage", [f"{share:.1%}" for share in scores["coverage"].data])
    held = ", ".join(f"{share} for {name}" for name, share in table["95% coverage"].items())
    text = f"The share of held-out values in the emulator's 95% intervals is {held}."
    checks = [(bool(scores["coverage"].min() >= COVERAGE), text)]
    table.index = pd.Index([label(scores[f"{n}_actual"], n) for n in names], name="output")
    methods = f"The emulator was checked by {scores.attrs['method']} cross-validation."
    plots = [("validation", scores, names[:4])]
    return Section("Validation", [table], plots, methods, checks, kind="validation")


def _recovery(result: xr.Dataset) -> Section:
    table = result[["coverage", "width"]].rename(width="width over the prior's").to_dataframe()
    text = (
        "With {runs} held-out runs as observations, {probability:.0%} intervals held the true "
        "parameters in {coverage:.0%} ± {coverage_error:.0%} of cases."
    ).format(runs=result.sizes["run"], **result.attrs)
    plots = [("recovery", result, ticks(result["parameter"])[:MOST])]
    return Section("Recovery", [table], plots, checks=[(not result.attrs["warnings"], text)])


def _sensitivity(result: xr.Dataset) -> Section:
    table = pd.DataFrame(result["total"].to_pandas()).T.round(2).rename_axis(index="total index")
    maps = {k: result[f"{k}_total"] for k in ticks(result["output"]) if f"{k}_total" in result}
    mapped = [name for name, indices in maps.items() if indices.size > len(table)]  # Not one cell.
    plots: list[Plot] = [("indices", result)]
    plots += [("index_maps", result, mapped[:3])] if mapped else []
    methods = "Sobol indices are the emulator's, with variances summed over cells before dividing."
    return Section("Which parameters matter", [table], plots, methods)


def _screening(result: xr.Dataset) -> Section:
    tables, advice = [result[["narrowing", "status"]].to_dataframe().round(2)], result["advice"]
    methods = "Parameters were screened by the Fisher information of the streams."
    text = list(filter(None, ticks(advice)))
    return Section("Screening", tables, [("screening", result)], methods, text=text)


def _effects(result: xr.Dataset) -> Section:
    names = ticks(result["parameter"])[:MOST]
    plots = [("effects", result, output, names) for output in list(result)[:3]]
    return Section("Main effects", plots=plots)


def _projection(result: xr.Dataset) -> Section:
    name, time = result.attrs["output"], find_axis(result["mean"], "time")
    end = result.isel({time: [-1]}) if time in result.dims else result
    columns = {"mean": end["mean"]}
    columns |= {f"{100 * each['quantile'].item():.4g}%": each for each in end["quantiles"]}
    columns |= {f"P(> {each['threshold'].item():.4g})": each for each in end.get("exceedance", ())}
    cells = itertools.product(*([f"{d} = {t}" for t in ticks(end[d])] for d in end["mean"].dims))
    rows = pd.Index(list(map(", ".join, cells)), name=label(end["mean"], name))
    table = pd.DataFrame({key: values.data.ravel() for key, values in columns.items()}, rows)
    tables, plots = [table] if len(table) < 25 else [], [("projection", result)]
    methods = (
        f"We projected {name} by passing {result.attrs['draws']:,} draws through the emulator, "
        f"{'with' if result.attrs['discrepancy'] else 'without'} the model's discrepancy."
    )
    return Section(f"Projection of {name}", tables, plots, methods, kind="projection")


def _likelihood(result: xr.Dataset) -> Section:
    table = result[["estimate", "standard_error", "lower", "upper"]].to_dataframe()
    return Section("Maximum likelihood, with 95% intervals", [table], [("profiles", result)])


def _history(result: xr.Dataset) -> Section:
    table = result[["share_left", "share_left_mcse"]].to_dataframe()
    left = result.drop_vars("implausibility").rename(sample="run")
    plots = [("design", left, parameter_names(left)[: 2 * MOST])] if left.sizes["run"] else []
    return Section("Inputs that are not ruled out", [table], plots)


def _runs(runs: xr.Dataset) -> Section:
    names = parameter_names(runs)
    rows = {label(runs[name]): {"range": _interval(runs[name], 1)[1]} for name in names}
    plots = [("design", runs, names[: 2 * MOST])]
    return Section(f"The {runs.sizes['run']:,} runs", [_table(rows, "parameter")], plots)


_KINDS = {
    ("crps", "baseline_crps"): _validation,
    ("truth", "rank"): _recovery,
    ("first", "total"): _sensitivity,
    ("narrowing", "advice"): _screening,
    ("parameter", "value", "level"): _effects,
    ("mean", "quantiles"): _projection,
    ("estimate", "profile"): _likelihood,
    ("share_left",): _history,
    ("run",): _runs,
}
