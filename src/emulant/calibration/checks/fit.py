"""How each stream is fitted: predictions, whitened residuals, the error budget, and a verdict."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtri, ndtri

from emulant.arrays import Array
from emulant.calibration.algebra import Whitener, simplified, times, variances
from emulant.calibration.comparison import Comparison
from emulant.calibration.errors.base import locate
from emulant.calibration.model import EMULATOR, REPORTED, Group
from emulant.calibration.problem import Problem
from emulant.calibration.solvers.projected import Diagonalised, Projected
from emulant.calibration.solvers.statistics import Statistics
from emulant.covariance.base import Covariance

LEVEL = 0.005  # A model fails to match if its best distance has less probability than this.
LARGE = 3.0  # An error this many times the stated one is worth a warning.


def budget(result: xr.DataTree) -> pd.DataFrame:
    """Return the error budget of a result of `calibrate`, with a row for each stream and term.

    `sd` is the term's root mean square in the stream's `units`, and `share` its part of the
    variance. Sampled terms are at their posterior medians.
    """
    tables = {}
    for name, stream in result["streams"].children.items():
        sd = stream.to_dataset()["budget"].to_series()
        units = stream["budget"].attrs["units"]
        tables[name] = pd.DataFrame({"sd": sd, "units": units, "share": sd**2 / (sd**2).sum()})
    return pd.concat(tables, names=["stream"])


def describe(problem: Problem, points: Array) -> tuple[dict[str, xr.Dataset], list[str], list[str]]:
    """Return a Dataset and a verdict for each stream at the posterior's points, and any doubts."""
    fits, verdicts, doubts = {}, [], []
    for group, likelihood, state in problem.evaluate(points):
        fit = _Fit(group, likelihood, *state)
        for item, rows in zip(group.comparisons, group.rows, strict=True):
            dataset = fit.labelled(item, rows)
            matches, verdict = fit.verdict(item, rows, dataset["budget"])
            fits[item.name] = dataset.assign_attrs(matches=int(matches), verdict=verdict)
            verdicts.append(verdict)
            doubts += [] if matches else [verdict]
    return fits, verdicts, doubts


@dataclass(frozen=True, eq=False)
class _Fit:
    """One group, with the weights, variances and errors' columns of some posterior draws."""

    group: Group
    likelihood: Projected
    weights: Array
    variances: Array
    nuisance: Array

    def labelled(self, item: Comparison, rows: slice) -> xr.Dataset:
        paired, natural = item.match, item.natural
        mean, sd = self.mean[rows], np.sqrt(self.parametric[rows])
        total = np.sqrt(sd**2 + sum(term[rows] for term in self.terms.values()))
        slope, reach = item.slope / paired.scale, ndtri(0.975)
        fields = {
            "observed": ("observed", paired.values, False),
            "observed_sd": ("reported error", np.sqrt(self.terms[REPORTED][rows]) / slope, True),
            "fitted": ("model at the posterior", natural(mean), False),
            "fitted_lower": ("2.5% point of the model", natural(mean - reach * sd), False),
            "fitted_upper": ("97.5% point of the model", natural(mean + reach * sd), False),
            "predictive_lower": (
                "2.5% point of a new observation",
                natural(mean - reach * total),
                False,
            ),
            "predictive_upper": (
                "97.5% point of a new observation",
                natural(mean + reach * total),
                False,
            ),
            "whitened": ("whitened residual", self.whitened[rows] * paired.scale, True),
        }
        values = np.array([values for _, values, _ in fields.values()])
        values[[not difference for *_, difference in fields.values()]] -= paired.offset
        stacked = paired.restore(values, ["_"], difference=True)
        variables = {
            key: xr.Variable(paired.layout.dims, data, {"long_name": title, "units": item.units})
            for (key, (title, *_)), data in zip(fields.items(), stacked.to_numpy(), strict=True)
        }
        variables["whitened"].attrs["units"] = "1"
        budget = {key: np.sqrt(np.mean(v[rows] / item.slope**2)) for key, v in self.terms.items()}
        budget = {key: value for key, value in budget.items() if value or key == REPORTED}
        attrs = {"long_name": "root mean square error", "units": item.units}
        variables["budget"] = xr.Variable("term", list(budget.values()), attrs)
        coords = {k: c.variable for k, c in stacked.coords.items() if k not in variables}
        return xr.Dataset(variables, coords | {"term": list(budget)}).assign_attrs(
            output=item.stream.output,
            operator=repr(item.stream.operator),
            observations=len(paired.values),
            left_out="; ".join(f"{count} {reason}" for reason, count in paired.left_out.items()),
            distance=self.test[0],
            limit=self.test[1],
        )

    def verdict(self, item: Comparison, rows: slice, budget: xr.DataArray) -> tuple[bool, str]:
        """Say whether the model matches: within the fixed errors, or with modest sampled ones."""
        name, units, (distance, limit) = (
            repr(item.name),
            f" {item.units}".rstrip(" 1" * (item.units in ("", "1"))),
            self.test,
        )
        if distance <= limit:
            return True, f"The model matches {name} within the fixed errors."
        remedy = "Check the units, the baseline and the priors, and look at the residuals."
        sampled = budget["term"].isin(list(self.sampled))
        if not sampled.any():
            return False, (
                f"The model cannot match {name}: the smallest squared distance is {distance:.4g}, "
                f"and the errors allow {limit:.4g}, so the posterior is too narrow and may be "
                f"wrong. Allow a discrepancy. {remedy}"
            )
        squares = np.array([(self.group.values - self.mean) ** 2, self.group.spread])[:, rows]
        misfit, spread = np.sqrt(np.mean(squares / item.slope**2, axis=1))
        stated, terms = np.linalg.norm(budget[~sampled]), " and ".join(self.sampled)
        sizes = (
            f"it misses by {misfit:.3g}{units}, the fixed errors (with the emulator's) are "
            f"{stated:.3g}{units}, and the runs' spread is {spread:.3g}{units}"
        )
        unstated = (
            len(self.group.comparisons) == 1 and item.stream.sd is item.stream.covariance is None
        )
        modest = 2 * spread if unstated else min(spread, LARGE * stated)
        if misfit < max(modest, 1.2 * stated) and np.mean(self.whitened[rows] ** 2) < LARGE:
            return True, f"The model matches {name} with a {terms} term: {sizes}."
        return False, (
            f"The model cannot match {name} without a large {terms} term: {sizes}. The posterior "
            f"allows for that, but rests on the term's form. {remedy}"
        )

    @cached_property
    def mean(self) -> Array:
        """The posterior mean of the model, at the observations' levels if those are free."""
        mean = self.group.mean + self.weights.mean(0) @ self.group.loadings
        levels = self.group.levels
        if levels is not None:
            mean += levels @ ((levels.T @ (self.group.values - mean)) / levels.sum(axis=0))
        return np.asarray(mean)

    @cached_property
    def parametric(self) -> Array:
        """The variance of the model's values over the posterior."""
        root = np.linalg.qr(self.weights - self.weights.mean(0), mode="r") @ self.group.loadings
        return np.asarray((root**2).sum(0) / len(self.weights))

    @cached_property
    def typical(self) -> int:
        """The draw whose sampled errors are nearest their medians."""
        ranks = np.argsort(np.argsort(self.nuisance, axis=0, kind="stable"), axis=0)
        scales = [key.endswith("_scale") for key in self.likelihood.priors]
        return int(np.argmin(np.abs(ranks - len(ranks) / 2) @ np.where(scales, 10.0, 1.0)))

    @cached_property
    def sampled(self) -> dict[str, list[Covariance]]:
        """Each sampled term at the typical draw."""
        terms: dict[str, list[Covariance]] = {}
        states = locate(self.group.terms, self.nuisance[[self.typical]])
        for term, (scale, shape) in zip(self.group.terms, states, strict=True):
            parts = term.covariance(float(scale[0]), int(shape[0]))
            terms.setdefault(term.kind, []).extend(parts)
        return terms

    @cached_property
    def terms(self) -> dict[str, Array]:
        """The variance that each term gives each value."""
        size, terms = self.group.size, dict[str, Array]()
        for key, parts in (*self.group.fixed.items(), *self.sampled.items()):
            terms[key] = terms.get(key, 0) + variances(parts, size)
        for variance, parts in zip(self.variances.mean(0), self.group.blocks, strict=True):
            terms[EMULATOR] += variance * variances(parts, size)
        return terms

    @cached_property
    def whitened(self) -> Array:
        """The posterior mean's residuals, which are standard normal if the errors are right."""
        group, parts = self.group, [part for parts in self.sampled.values() for part in parts]
        parts += group.emulated(self.variances.mean(0))
        parts = [new for old in (*group.parts(), *parts) for new in simplified(old, group.size)]
        return np.asarray(
            Whitener(parts, group.size, group.levels)((group.values - self.mean)[None])[0]
        )

    @cached_property
    def test(self) -> tuple[float, float]:
        """The draws' smallest squared distance with no sampled term, and its limit.

        Both all the values and the sums that the parameters move are tested, and the worse counts.
        The emulator's error differs much between runs, so a failure must stand if it is larger.
        """
        group, stated = replace(self.group, terms=[]), self.likelihood
        for slack in (1, LARGE):
            if self.group.terms or slack > 1:
                noise = group.parts(EMULATOR) + times(slack, group.fixed[EMULATOR], group.size)
                stated = Diagonalised(Statistics.of(group, noise))
            sums = stated.statistics
            state = (self.weights, slack**2 * self.variances, self.nuisance[:, :0])
            whole = float(stated.split(*state)[0].min())
            moved = whole - float(np.sum(sums.data[sums.moved :] ** 2))
            tests = (whole + sums.rest, sums.degrees_of_freedom), (moved, sums.moved)
            limits = [(d, float(chdtri(max(freedom, 1), LEVEL / 2))) for d, freedom in tests]
            distance, limit = max(limits, key=lambda pair: pair[0] / pair[1])
            if distance <= limit:
                break
        return distance, limit
