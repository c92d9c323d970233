"""One stream paired with its emulator: the values, the map from cells, and the control inputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr
from scipy import sparse

from emulant.arrays import Array
from emulant.calibration.algebra import apply
from emulant.calibration.streams import Stream
from emulant.data.geometry import counterpart
from emulant.data.missing import as_missing
from emulant.data.operators import LinearMap, Match, match
from emulant.data.operators.linear import Sparse
from emulant.data.tables import find_column
from emulant.emulation.emulator import Emulator, Output
from emulant.emulation.fitting import fit_quietly
from emulant.emulation.transforms import Transform
from emulant.errors import InputError, LimitError

MAX_SETTINGS = 300
_UNTRANSFORMED: WeakKeyDictionary[Output, Output] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Comparison:
    """A stream on the scale where its emulator is normal.

    `values` (n,) are compared with `match.map` of the cells of `output`. A unit of error in the
    observations moves each by `slope`. `sd` is the reported error on that scale, or zero. Each
    value has a `setting`, which indexes the rows of the control inputs `controls`. The
    stream `has_errors` if any were reported, in whatever form.
    """

    stream: Stream
    emulator: Emulator
    output: Output
    match: Match
    values: Array
    slope: Array
    sd: Array
    controls: dict[str, Array]
    setting: Array
    has_errors: bool

    @classmethod
    def of(
        cls, stream: Stream, emulators: Sequence[Emulator], values: Array | None, joined: bool
    ) -> "Comparison":
        """Pair a stream with its emulator. Any `values` replace those that the stream gives."""
        emulator, name = _owner(stream.output, [stream.emulator] if stream.emulator else emulators)
        stream = stream if name == stream.output else replace(stream, output=name)
        output = emulator[stream.output]
        paired = match(output.layout, stream.observed, stream.operator, mean=_typical(output))
        paired = paired if values is None else replace(paired, values=values)
        sd = np.zeros(len(paired.values)) if stream.sd is None else paired.pick(stream.sd)
        if not np.isfinite(sd).all():
            raise InputError(
                f"Stream {stream.name!r} has no sd for {np.sum(~np.isfinite(sd))} of its {len(sd)} "
                "observations. Give sd the same coordinates, or leave those observations out with "
                "observed.where(sd.notnull())."
            )
        values, slope = paired.values, np.ones(len(sd))
        if not joined and (moved := _transformed(stream, output, paired, sd)):
            values, slope = moved
        elif output.transform:
            output = _untransformed(emulator, stream.output)
        controls, setting = stated_controls(stream, emulator, paired)
        return cls(
            stream,
            emulator,
            output,
            paired,
            values,
            slope * paired.scale,
            slope * sd,
            controls,
            setting,
            joined or stream.covariance is not None or bool(sd.any()),
        )

    @property
    def name(self) -> str:
        return self.stream.name

    @property
    def units(self) -> str:
        return str(self.match.layout.field.attrs.get("units", ""))

    @cached_property
    def spread(self) -> Array:
        """A factor F of the runs' covariance FᵀF over the output's cells."""
        weights = self.output.held_out[0]
        root = np.linalg.qr((weights - weights.mean(0)) / np.sqrt(len(weights)), mode="r")
        return np.asarray(root @ self.output.model.loadings)

    @cached_property
    def centre(self) -> Array:
        """The runs' mean at the values."""
        return self.match.map @ self.output.model.mean

    @cached_property
    def variance(self) -> Array:
        """The runs' variance at the values."""
        return np.asarray((apply(self.match.map, self.spread) ** 2).sum(0))

    @property
    def link(self) -> Transform | None:
        """The link from the scale of the values to that of the observations, if they differ."""
        return self.output.transform

    def natural(self, values: Array) -> Array:
        """Return the observations to expect at values (..., n), in the model's units."""
        return self.link.inverse(values) if self.link else values

    def view(self, runs: xr.DataArray) -> Array:
        """Return what the stream would see of each run's own output, with shape (runs, n)."""
        if self.controls:
            raise InputError(
                f"Stream {self.name!r} has control inputs, so no single run predicts all of it. "
                "Use the emulator's likelihood."
            )
        seen = apply(self.match.map, np.atleast_2d(as_missing(self.output.layout.flatten(runs))))
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.output.transform.forward(seen) if self.output.transform else seen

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


def _transformed(
    stream: Stream, output: Output, paired: Match, sd: Array
) -> tuple[Array, Array] | None:
    """Return the observations on the emulator's scale, and the slope there, if that is accurate.

    To first order an error keeps its shape. The second-order bias, about the square of the relative
    error, is common to all the values, so it must be small against the error of their mean. Terms
    whose size is stated in the observations' units do not move.
    """
    transform, values, factors = output.transform, paired.values, paired.map.factors
    picks = all((np.diff(f.tocsr().indptr) <= 1).all() and np.allclose(f.data, 1) for f in factors)
    stated = (
        stream.errors or stream.covariance is not None or getattr(stream.discrepancy, "scale", 0)
    )
    if stated or not (
        transform and picks and transform.lower < values.min() <= values.max() < transform.upper
    ):
        return None
    slope = transform.slope(values)
    return (transform.forward(values), slope) if np.sum((slope * sd) ** 2) < 0.04 else None


def _untransformed(emulator: Emulator, name: str) -> Output:
    if emulator[name] not in _UNTRANSFORMED:
        options = emulator.options | {"transform": None, "outputs": [name]}
        _UNTRANSFORMED[emulator[name]] = fit_quietly(emulator.runs(), options, emulator.space)[name]
    return _UNTRANSFORMED[emulator[name]]


def stated_controls(
    stream: Stream, emulator: Emulator, paired: Match
) -> tuple[dict[str, Array], Array]:
    """Return the distinct settings of the control inputs, and the setting of each value.

    A run that is used as observations still has its parameters as scalar coordinates. They are
    what is to be found, so they do not count.
    """
    coords, space = paired.layout.field.coords, emulator.space
    field = emulator[stream.output].layout.field
    axes = {counterpart(axis, paired.layout.field) for axis in field.coords.values()}
    keys = space.keys_in(k for k in coords if k in space.names or k not in axes)  # T is not t.
    if "run" in coords or all(p.name in keys for p in space.parameters if p.varies):
        keys = {name: key for name, key in keys.items() if coords[key].ndim}
    if not keys:
        return {}, np.zeros(len(paired.values), int)
    names, given = list(keys), {name: paired.coords[key] for name, key in keys.items()}
    stated = np.column_stack([space[k].encode(v, v.attrs.get("units")) for k, v in given.items()])
    settings, setting = np.unique(stated, axis=0, return_inverse=True)
    if len(settings) > MAX_SETTINGS:
        raise LimitError(
            f"Stream {stream.name!r} has {len(settings):,} settings of {names}, and the limit is "
            f"{MAX_SETTINGS}. Round the settings, or make them an axis of the output."
        )
    return dict(zip(names, settings.T, strict=True)), setting
