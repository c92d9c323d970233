"""Posteriors side by side, and maximum likelihood beside them."""

import xarray as xr

from emulant.report.results import Posteriors, Truth, cases_of, draws, label, most_narrowed
from emulant.report.sections.posteriors import marginals_plot
from emulant.report.sections.section import MOST_PANELS, Plot, Section
from emulant.report.sections.tables import median_and_interval, table


def comparison(result: Posteriors, truth: Truth) -> Section:
    cases = cases_of(result)
    attrs = {} if isinstance(result, dict) else result.attrs
    rows = {
        case: {
            label(values): "{} ({})".format(*median_and_interval(values))
            for values in draws(posterior).values()
        }
        for case, posterior in cases.items()
    }
    corner = f"median ({attrs.get('probability', 0.95):.0%} interval)"
    names = most_narrowed(next(iter(cases.values())), MOST_PANELS)
    return Section(
        "Comparison",
        tables=[table(rows, "").T.rename_axis(corner)],
        plots=[marginals_plot(result, names, truth)],
        text=attrs.get("verdict", "").splitlines(),
    )


def maximum_likelihood(result: xr.Dataset) -> Section:
    estimates = result[["estimate", "standard_error", "lower", "upper"]].to_dataframe()
    plot = Plot("profiles", (result,), "The 95% interval is where the profile lies above the line.")
    return Section("Maximum likelihood, with 95% intervals", [estimates], [plot])
