"""One stream paired with its surrogate: the values, the map from cells, and the control inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike
from scipy import sparse

from emulant.arrays import Array, evenly
from emulant.calibration.algebra import apply
from emulant.calibration.families import Censored, Family, Gaussian
from emulant.calibration.response import Response, Sites
from emulant.calibration.streams import Stream
from emulant.data.geometry import counterpart
from emulant.data.missing import as_missing
from emulant.data.operators import LinearMap, Match, match, reduce
from emulant.data.operators.linear import Sparse
from emulant.data.operators.matching import aligned
from emulant.data.record import check_unused
from emulant.data.tables import find_column
from emulant.emulation.emulator import Emulator
from emulant.emulation.output import Output
from emulant.emulation.transforms import Transform
from emulant.errors import InputError, LimitError
from emulant.priors import Prior

MAX_SETTINGS = 300
RUNS = 48  # So many runs stand for the spread of an output that is not linear.
# Normal errors move to a link's scale if the relative changes of its slope across them, added in
# quadrature, are below this. Their skew there then needs no correction, which would be slow.
STRAIGHT = 0.2
SHARP = 1e-6  # The error of a bound that has none, as a share of the runs' spread.


@dataclass(frozen=True, eq=False)
class Comparison:
    """A stream on the scale where its surrogate and its errors are normal.

    Attributes
    ----------
    match
        The observations, and the map to them from the output's cells.
    link
        The emulator's transform, if the values are on its scale. That needs an operator that only
        picks cells, and independent errors, which if normal must be small enough to stay so.
        Otherwise the values are in the output's own units.
    values, sd
        The n values that are compared with the model, and their reported errors or zero.
    slope
        How far a unit of error in the observations moves each value.
    response
        How the observations arise, if they are not normal about the model. The `values` and `sd`
        are then its sites: normal pseudo-observations.
    controls, setting
        The distinct settings of each control input, and the index of each value's setting.
    has_errors, samples_noise
        Whether errors were reported in any form, and whether their size is sampled.
    """

    stream: Stream
    emulator: Emulator
    output: Output
    match: Match
    link: Transform | None
    values: Array
    sd: Array
    slope: Array
    response: Response | None
    controls: dict[str, Array]
    setting: Array
    has_errors: bool
    samples_noise: bool

    @classmethod
    def of(
        cls, stream: Stream, emulators: Sequence[Emulator], values: Array | None, joined: bool
    ) -> "Comparison":
        """Pair a stream with its emulator. Any `values` replace those that the stream gives."""
        emulator, name = _owner(stream.output, [stream.emulator] if stream.emulator else emulators)
        output = emulator[name]
        if stream.within and not stream.observed.ndim and stream.observed.isnull():
            layout = reduce(output.layout, stream.operator)[1]  # The bounds hold in every cell.
            stream = replace(stream, observed=layout.restore(np.full(layout.size, np.nan)))
        stream = stream if name == stream.output else replace(stream, output=name)
        paired = match(output.layout, stream.filled, stream.operator, mean=_typical(output))
        paired = paired if values is None else replace(paired, values=values)
        controls, setting = stated_controls(stream, emulator, paired)

        stated = joined or stream.sd is not None or stream.covariance is not None
        counted = stream.family is not None and not stream.family.has_scale
        measured = bool(stream.observed.notnull().any())
        unknown = measured and not (stated or counted or stream.errors)
        # One normal value cannot tell a noise from its discrepancy, so the discrepancy is both.
        needed = stream.family or stream.within or (stream.discrepancy and len(paired.values) > 1)
        samples_noise = isinstance(stream.sd, Prior) or bool(unknown and needed)
        sd = _reported(stream, paired)
        has_errors = joined or counted or stream.covariance is not None or bool(sd.any())
        plain = cls(
            stream=stream,
            emulator=emulator,
            output=output,
            match=paired,
            link=None,
            values=paired.values,
            sd=sd,
            slope=np.full(len(sd), paired.scale),
            response=None,
            controls=controls,
            setting=setting,
            has_errors=has_errors,
            samples_noise=samples_noise,
        )
        return plain._with_response(None if joined else plain._usable_link())

    def with_emulator(self, emulator: Emulator) -> "Comparison":
        """Return this comparison with another fit to the same runs, which has any `link`."""
        if emulator is self.emulator:
            return self
        return replace(self, emulator=emulator, output=emulator[self.stream.output])

    def with_sites(self, sites: Sites, response: Response) -> "Comparison":
        """Return this comparison with other pseudo-observations."""
        return replace(self, values=sites.values, sd=np.sqrt(sites.variances), response=response)

    def _usable_link(self) -> Transform | None:
        """Return the emulator's transform if the values can move to its scale."""
        stream, link, factors = self.stream, self.output.transform, self.match.map.factors
        picks = all(
            np.diff(f.tocsr().indptr).max() <= 1 and np.allclose(f.data, 1) for f in factors
        )
        in_own_units = (
            stream.errors
            or stream.covariance is not None
            or isinstance(stream.sd, Prior)
            or getattr(stream.discrepancy, "scale", None)
        )
        if link is None or self.output.branches or in_own_units or not picks:
            return None
        if stream.family or stream.within:
            return None if self.samples_noise else link
        option = self.emulator.options.get("transform")
        option = option.get(stream.output, "auto") if isinstance(option, Mapping) else option
        if self.samples_noise and option == "auto":
            return None  # A transform that was chosen to emulate well says nothing of the noise.
        if (
            link.censored
            or self.values.min() <= link.bounds[0]
            or self.values.max() >= link.bounds[1]
        ):
            return None
        with np.errstate(all="ignore"):
            nearby = link.inverse(link.forward(self.values) + link.slope(self.values) * self.sd)
            bend = np.log(link.slope(self.values) / link.slope(nearby))
        return link if np.linalg.norm(bend) < STRAIGHT else None

    def _with_response(self, link: Transform | None) -> "Comparison":
        """Move the values to the scale of any link, and describe how the observations arise."""
        family = self._family()
        if isinstance(family, Gaussian) and not (link and self.sd.any()):
            if link is None:
                return self
            slope = self.slope * link.slope(self.values)
            return replace(self, link=link, values=link.forward(self.values), slope=slope)

        spread = float(np.sqrt(self.variance.mean())) or 1.0
        scale = np.maximum(self.sd, spread if self.samples_noise else SHARP * spread)
        if fault := family.check(self.values, self.centre):
            raise InputError(f"Stream {self.name!r} cannot be {family}: {fault}.")
        response = Response(family, link, self.values, scale, resolution=spread / 3)
        sites = response.linearised()
        slope = self.slope / np.maximum(family.expected(np.ones(len(scale))), 1)
        if link:
            slope = slope * link.slope(link.inverse(sites.values))
        return replace(self, link=link, slope=slope, has_errors=True).with_sites(sites, response)

    def _family(self) -> Family:
        """Return the stream's family, with its data at the values."""
        family = (self.stream.family or Gaussian()).with_data(self.at_values)
        if self.stream.bounds is None:
            return family
        if self.match.levels is not None or self.match.summary.tosparse().nnz > len(self.values):
            raise InputError(
                f"The operator would average the bounds of {self.name!r}, or move their baseline. "
                "Give bounds on what the operator leaves."
            )
        gaps = (self.at_values(bound - self.stream.filled) for bound in self.stream.bounds)
        return Censored(family, *(self.values + self.match.scale * gap for gap in gaps))

    def at_values(self, given: ArrayLike | xr.DataArray) -> Array:
        """Carry a quantity that is given for each observation to the values."""
        each = aligned(given, self.match.observed, f"An array of {self.name!r}")
        return np.asarray(self.match.summary @ each.to_numpy().ravel())

    @property
    def bounds(self) -> tuple[Array, Array] | None:
        """Each value's bounds in the model's units, or NaN where the value itself was observed."""
        family = self.response and self.response.family
        return (family.lower, family.upper) if isinstance(family, Censored) else None

    @property
    def name(self) -> str:
        return self.stream.name

    @property
    def units(self) -> str:
        return str(self.match.layout.field.attrs.get("units", ""))

    @property
    def idle_coordinates(self) -> list[str]:
        """The numbers that vary along the observations, and name no axis and no parameter."""
        axes = _paired_axes(self.output, self.match)
        return [
            str(name)
            for name, values in self.match.layout.field.coords.items()
            if values.dtype.kind in "if" and values.size > 1 and name not in axes
            if not self.emulator.space.keys_in([name])
            and not str(name).endswith(("_lower", "_upper"))
        ]

    @cached_property
    def cells(self) -> Array:
        """The runs' mean over the output's cells, and then a factor F of their covariance FᵀF."""
        output = self.output
        if self.link or output.linear:
            weights = output.held_out[0]
            root = np.linalg.qr((weights - weights.mean(0)) / np.sqrt(len(weights)), mode="r")
            mean = output.model.mean + weights.mean(0) @ output.model.loadings
            return np.vstack([mean, root @ output.model.loadings])
        runs = np.vstack([emulated_runs(regime, output) for regime in output.regimes])
        return np.vstack([runs.mean(0), (runs - runs.mean(0)) / np.sqrt(len(runs))])

    @property
    def spread(self) -> Array:
        """The factor F over the output's cells."""
        return self.cells[1:]

    @cached_property
    def centre(self) -> Array:
        """The runs' mean at the values."""
        return np.asarray(self.match.map @ self.cells[0])

    @cached_property
    def seen_spread(self) -> Array:
        """The factor F at the values."""
        return apply(self.match.map, self.spread)

    @cached_property
    def variance(self) -> Array:
        """The runs' variance at the values."""
        return np.asarray((self.seen_spread**2).sum(0))

    def natural(self, values: Array) -> Array:
        """Return the observations to expect at values (..., n), in the model's units."""
        values = self.link.inverse(values) if self.link else values
        return self.response.family.expected(values) if self.response else values

    def view(self, runs: xr.DataArray) -> Array:
        """Return what the stream would see of each run's own output, with shape (runs, n)."""
        if self.controls:
            raise InputError(
                f"Stream {self.name!r} has control inputs, so no single run predicts all of it. "
                "Use the emulator's likelihood."
            )
        seen = apply(self.match.map, np.atleast_2d(as_missing(self.output.layout.flatten(runs))))
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.link.forward(seen) if self.link else seen

    def error_map(self, columns: int) -> Sparse:
        """Return the map to the values from errors of all the observations, or those not NaN."""
        summary = sparse.diags_array(self.slope) @ self.match.summary.tosparse()
        if columns == summary.shape[1]:
            return summary
        return summary.tocsc()[:, np.flatnonzero(self.match.observed.notnull().to_numpy().ravel())]

    def by_setting(self) -> LinearMap:
        """Return the map to the values from the cells of each setting, one after another."""
        if not self.controls:
            return self.match.map
        weights, cells = self.match.map.tosparse().tocoo(), self.output.layout.size
        columns = self.setting[weights.row] * cells + weights.col
        shape = len(self.values), (self.setting.max() + 1) * cells
        return LinearMap((sparse.csr_array((weights.data, (weights.row, columns)), shape),))


def _owner(name: str, emulators: Sequence[Emulator]) -> tuple[Emulator, str]:
    """Return the emulator that has an output, and its spelling of the name."""
    name = find_column({key: None for each in emulators for key in each.outputs}, name, "output")
    owners = [emulator for emulator in emulators if name in emulator.outputs]
    if len(owners) > 1:
        raise InputError(f"Several emulators have {name!r}. Choose with Stream(..., emulator=...).")
    return owners[0], name


def _typical(output: Output) -> Array:
    return output.natural(output.model.mean + output.held_out[0].mean(0) @ output.model.loadings)


def emulated_runs(regime: Output, output: Output) -> Array:
    """Return the held-out predictions of a regime's share of an output's `RUNS`, over the cells."""
    count = int(np.ceil(RUNS * regime.used.sum() / output.used.sum()))
    model = regime.model
    return regime.natural(model.mean + evenly(regime.held_out[0], count) @ model.loadings)


def _reported(stream: Stream, paired: Match) -> Array:
    """Return each value's reported standard error, or zero."""
    if stream.sd is None or isinstance(stream.sd, Prior):
        return np.zeros(len(paired.values))
    sd = paired.pick(stream.sd)
    if not np.isfinite(sd).all():
        raise InputError(
            f"Stream {stream.name!r} has no sd for {np.sum(~np.isfinite(sd))} of its {len(sd)} "
            "observations. Give sd the same coordinates, or leave those observations out with "
            "observed.where(sd.notnull())."
        )
    return sd


def _paired_axes(output: Output, paired: Match) -> set[str | None]:
    """Return the names of the observations' coordinates that stand for the output's axes."""
    return {counterpart(axis, paired.layout.field) for axis in output.layout.field.coords.values()}


def stated_controls(
    stream: Stream, emulator: Emulator, paired: Match
) -> tuple[dict[str, Array], Array]:
    """Return the distinct settings of the control inputs, and the setting of each value.

    A run that is used as observations still has its parameters as scalar coordinates. They are
    what is to be found, so they do not count.
    """
    check_unused(stream.observed, emulator.space.names)
    coords, space = paired.layout.field.coords, emulator.space
    axes = _paired_axes(emulator[stream.output], paired)
    keys = space.keys_in(k for k in coords if k in space.names or k not in axes)  # T is not t.
    if "run" in coords or all(p.name in keys for p in space.parameters if p.varies):
        keys = {name: key for name, key in keys.items() if coords[key].ndim}
    if not keys:
        return {}, np.zeros(len(paired.values), int)
    names, given = list(keys), {name: paired.coords[key] for name, key in keys.items()}
    stated = np.column_stack([space[k].encode(v) for k, v in given.items()])
    settings, setting = np.unique(stated, axis=0, return_inverse=True)
    if len(settings) > MAX_SETTINGS:
        raise LimitError(
            f"Stream {stream.name!r} has {len(settings):,} settings of {names}, and the limit is "
            f"{MAX_SETTINGS}. Round the settings, or make them an axis of the output."
        )
    return dict(zip(names, settings.T, strict=True)), setting
