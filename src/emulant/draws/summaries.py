"""Tables of a result's estimates and convergence diagnostics."""

from importlib import import_module

import numpy as np
import pandas as pd
import xarray as xr

from emulant.draws.results import ESTIMATES, parameter_table
from emulant.sampling import Estimate, rounded


class _Unabridged(pd.DataFrame):
    """A table that prints in full, so that no interval end is hidden."""

    def __repr__(self) -> str:
        return self.to_string()


def summary(result: xr.DataTree) -> pd.DataFrame:
    """Return a table of text, with each estimate to the digits that its Monte Carlo error supports.

    Parameters
    ----------
    result
        From `calibrate`, `sample` or `sample_posterior`.

    Returns
    -------
    pandas.DataFrame
        A row for each parameter: its mean, interval ends and median, each ± its Monte Carlo
        error, and then its standard deviation and effective sample size.

    Examples
    --------
    >>> from emulant import sample
    >>> result = sample(lambda x: -0.5 * x[:, 0] ** 2, start=[0.0], rng=0)
    >>> list(summary(result).columns)
    ['mean', '2.5%', 'median', '97.5%', 'sd', 'ess']
    """
    table = result["summary"].to_dataset()
    tail = 50 * (1 - table.attrs["probability"])
    titles = ["mean", f"{tail:.4g}%", "median", f"{100 - tail:.4g}%"]
    frame = table.to_dataframe()
    text = {
        title: [str(Estimate(*pair)) for pair in frame[[name, f"{name}_mcse"]].to_numpy()]
        for title, name in zip(titles, ESTIMATES, strict=True)
    }
    text["sd"] = [rounded(*pair) for pair in frame[["sd", "mean_mcse"]].to_numpy()]
    text["ess"] = [rounded(ess, max(ess / 10, 1)) for ess in frame["ess"]]
    return _Unabridged(text, index=frame.index)


def diagnose(result: xr.DataTree) -> xr.Dataset:
    """Return ArviZ's rank-normalised R-hat and bulk and tail ESS, over `parameter`.

    The tails are those beyond the reported interval. Sampling does not wait for these, since
    importing ArviZ and ranking the draws take longer than most runs.

    Parameters
    ----------
    result
        From `calibrate`, `sample` or `sample_posterior`.

    Returns
    -------
    xarray.Dataset
        `r_hat`, `ess_bulk` and `ess_tail`. They are NaN where a chain never moves.

    References
    ----------
    Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Rank-normalization, folding, and
    localization, Bayesian Analysis 16, 667-718.

    Examples
    --------
    >>> from emulant import sample
    >>> result = sample(lambda x: -0.5 * x[:, 0] ** 2, start=[0.0], rng=0)
    >>> diagnose(result)["r_hat"].item() < 1.01
    True
    """
    array_stats = import_module("arviz_stats.base").array_stats
    posterior, table = result["posterior"].to_dataset(), result["summary"].to_dataset()
    names, tail = table["parameter"].to_numpy(), (1 - table.attrs["probability"]) / 2
    whole = "parameter" in posterior.dims
    labelled = posterior["x"] if whole else posterior[list(names)].to_dataarray("parameter")
    draws = labelled.transpose("parameter", "chain", "draw").to_numpy()
    with np.errstate(all="ignore"):
        columns = {
            "r_hat": ("rank-normalised split R-hat", array_stats.rhat(draws)),
            "ess_bulk": ("effective draws in the bulk", array_stats.ess(draws, method="bulk")),
            "ess_tail": (
                "effective draws in the tails",
                array_stats.ess(draws, method="tail", prob=(tail, 1 - tail)),
            ),
        }
    moving = np.ptp(draws, axis=2).all(1)
    return parameter_table(
        list(names), {k: (t, np.where(moving, v, np.nan)) for k, (t, v) in columns.items()}
    )
