"""How each stream is fitted: predictions, whitened residuals and the error budget."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from emulant.arrays import Array
from emulant.calibration.algebra import Whitener, variances
from emulant.calibration.comparison import Comparison
from emulant.calibration.errors.base import locate
from emulant.calibration.errors.fields import Field
from emulant.calibration.errors.noise import Noise
from emulant.calibration.model import EMULATOR, REPORTED, Group, State
from emulant.calibration.solvers.projected import Projected
from emulant.calibration.streams import storable

NEGLIGIBLE = 1e-4  # A sampled term with less than this share of the variance is listed as zero.


def budget(result: xr.DataTree) -> pd.DataFrame:
    """Return the error budget of a calibration, with a row for each stream and term.

    Parameters
    ----------
    result : DataTree
        A result of `calibrate`.

    Returns
    -------
    DataFrame
        `sd` is the term's root mean square in the stream's `units`, and `share` its part of the
        variance. Sampled terms are near their posterior medians.

    Examples
    --------
    >>> import emulant as em
    >>> line = em.design({"a": (0, 1)}, 12, rng=0)
    >>> emulator = em.fit(line.assign(y=2 * line["a"]))
    >>> result = em.calibrate(emulator, em.Stream("y", 1.0, sd=0.1, discrepancy=None), rng=0)
    >>> float(em.budget(result).loc[("y", "reported"), "sd"].round(3))
    0.1
    """
    tables = {}
    for name, stream in result["streams"].children.items():
        sd = stream.to_dataset()["budget"].to_series()
        units = stream["budget"].attrs["units"]
        tables[name] = pd.DataFrame({"sd": sd, "units": units, "share": sd**2 / (sd**2).sum()})
    return pd.concat(tables, names=["stream"])


@dataclass(frozen=True, eq=False)
class Fit:
    """One group and its exact solver, with the `state` at some posterior draws."""

    group: Group
    solver: Projected
    state: State

    def labelled(self, comparison: Comparison, rows: slice) -> xr.Dataset:
        """Return one stream's observations, fit, whitened residuals and budget, with labels."""
        paired, natural, units = comparison.match, comparison.natural, comparison.units
        mean, reach = self.mean[rows], ndtri(0.975)
        model = reach * np.sqrt(self.parametric[rows])
        new = reach * np.sqrt(self.parametric + sum(self.variances.values()))[rows]
        levels = {
            "observed": ("observed", paired.values),
            "fitted": ("model at the posterior", natural(mean)),
            "fitted_lower": ("2.5% point of the model", natural(mean - model)),
            "fitted_upper": ("97.5% point of the model", natural(mean + model)),
            "predictive_lower": ("2.5% point of a new observation", natural(mean - new)),
            "predictive_upper": ("97.5% point of a new observation", natural(mean + new)),
        }
        if comparison.bounds:
            lower, upper = (np.where(np.isinf(end), np.nan, end) for end in comparison.bounds)
            levels["observed_lower"] = "lower bound", lower
            levels["observed_upper"] = "upper bound", upper
        reported = np.sqrt(self.variances[REPORTED][rows]) / comparison.slope
        fields = {
            k: (title, (v - paired.offset) / paired.scale) for k, (title, v) in levels.items()
        }
        fields["observed_sd"] = "reported error", reported * _was_reported(comparison)
        fields["whitened"] = "whitened residual", self.whitened[rows]
        values = paired.scale * np.array([values for _, values in fields.values()])
        stacked = paired.restore(values, ["_"], difference=True)
        variables = {
            key: xr.Variable(paired.layout.dims, data, {"long_name": title, "units": units})
            for (key, (title, _)), data in zip(fields.items(), stacked.to_numpy(), strict=True)
        }
        variables["whitened"].attrs["units"] = "1"

        sizes = self.budget(comparison, rows)
        attrs = {"long_name": "root mean square error", "units": units}
        variables["budget"] = xr.Variable("term", list(sizes.values()), attrs)
        coords = {k: c.variable for k, c in stacked.coords.items() if k not in variables}
        return xr.Dataset(variables, coords | {"term": list(sizes)}).assign_attrs(
            output=comparison.stream.output,
            operator=repr(comparison.stream.operator),
            observations=len(paired.values),
            left_out="; ".join(f"{count} {reason}" for reason, count in paired.left_out.items()),
            unused_coordinates="\n".join(comparison.idle_coordinates),
        )

    def budget(self, comparison: Comparison, rows: slice) -> dict[str, float]:
        """Return the root mean square of each of a stream's errors, in the observations' units."""
        squares = {k: np.mean(v[rows] / comparison.slope**2) for k, v in self.variances.items()}
        sampled = [t.kind for t in self.group.terms if t.name == f"{comparison.name}_{t.kind}"]
        listed = {k: v for k, v in squares.items() if v or k in sampled}
        if not _was_reported(comparison) and len(listed) > 1:
            del listed[REPORTED]  # It is only the floor.
        least = NEGLIGIBLE * sum(listed.values())
        return {k: 0.0 if k in sampled and v < least else v**0.5 for k, v in listed.items()}

    @cached_property
    def mean(self) -> Array:
        """The posterior mean of the model, at the observations' levels if those are free."""
        mean = self.group.prediction(self.state.weights.mean(0))
        return mean + self.group.free_offsets(mean)

    @cached_property
    def parametric(self) -> Array:
        """The variance of the model's values over the posterior."""
        weights = self.state.weights
        root = np.linalg.qr(weights - weights.mean(0), mode="r") @ self.group.loadings
        return np.asarray((root**2).sum(0) / len(weights))

    @cached_property
    def errors_at_values(self) -> Array:
        """Typical hyperparameters, with no field's independent part larger than the residuals.

        A summary of many values sees only their broad sums. An error that is too fine for the
        knots, but spans m values, enters those as an independent one of m times its variance, and
        is fitted as that. This is right for the parameters, and too much for any one value.
        """
        group, nuisance = self.group, typical_errors(self.group, self.state.nuisance).copy()
        if self.solver.statistics.complete or group.response:
            return nuisance
        excess = (group.values - self.mean) ** 2 - variances(group.parts(), group.size)
        for term, (_, shapes) in zip(group.terms, locate(group.terms, nuisance[None]), strict=True):
            if isinstance(term, Field) and not term.stated:
                room = max(excess[term.white > 0].sum(), 0) / term.white.sum()
                column = list(group.priors).index(storable(f"{term.name}_scale"))
                share = term.independent_share(int(shapes[0]))
                if share * nuisance[column] ** 2 > room:
                    nuisance[column] = np.sqrt(room / share)
        return nuisance

    @cached_property
    def held(self) -> Group:
        """The group with its sampled terms fixed at those."""
        return self.group.holding(self.errors_at_values)

    @cached_property
    def variances(self) -> dict[str, Array]:
        """The variance that each error gives each value."""
        size = self.group.size
        terms = {name: variances(parts, size) for name, parts in self.held.fixed.items()}
        for variance, parts in zip(self.state.variances.mean(0), self.group.blocks, strict=True):
            terms[EMULATOR] += variance * variances(parts, size)
        if response := self.held.response:  # The sites' variances only say how much each counts.
            name = Noise.kind if Noise.kind in terms else REPORTED
            terms[name] = response.nominal_variances(self.mean)
        return terms

    @cached_property
    def whitener(self) -> Whitener:
        """The map that whitens all the errors together, at their typical sizes."""
        group = self.held
        parts = group.parts() + group.emulated(self.state.variances.mean(0))
        return Whitener(parts, group.size, group.levels, quick=True)

    @cached_property
    def whitened(self) -> Array:
        """The posterior mean's residuals, which are standard normal if the errors are right."""
        return np.asarray(self.whitener((self.group.values - self.mean)[None])[0])


def _was_reported(comparison: Comparison) -> bool:
    return comparison.has_errors and not comparison.samples_noise


def typical_errors(group: Group, nuisance: Array) -> Array:
    """Return the row of hyperparameters that is nearest their medians, above all in the scales."""
    ranks = np.argsort(np.argsort(nuisance, axis=0, kind="stable"), axis=0)
    weights = [10.0 if name.endswith("_scale") else 1.0 for name in group.priors]
    return np.asarray(nuisance[np.argmin(np.abs(ranks - len(ranks) / 2) @ weights)])
