"""What is analysed: an output, seen whole or through an operator, as a few components."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.calibration.comparison import stated_controls
from emulant.calibration.streams import Stream
from emulant.data import operators
from emulant.data.geometry import area_weights
from emulant.data.layout import Layout
from emulant.data.operators import LinearMap, match
from emulant.emulation.emulator import Emulator
from emulant.emulation.output import Output
from emulant.errors import InputError

CHUNK_VALUES = 2_000_000
RESERVED = {"output", "parameter", "other", "method", "point", "value", "level"}


@dataclass(frozen=True, eq=False)
class View:
    """An output in its natural units, then `linear`, which gives the cells of `layout`.

    A stream with control inputs has a row of `settings` (count, p) for each of their values, NaN
    in the other parameters, and row s of `masks` marks the cells that are seen at setting s.
    With a `regime_quantile`, the output is in the regime at that quantile, and not their average.
    """

    name: str
    output: Output
    layout: Layout
    linear: LinearMap | None = None
    settings: Array | None = None
    masks: Sequence[Array | float] = (1.0,)
    regime_quantile: float | None = None

    def apply(self, fields: Array) -> Array:
        """Map rows over the output's cells to rows over the view's."""
        return fields if self.linear is None else (self.linear @ fields.T).T

    def placed(self, inputs: Array) -> list[Array]:
        """Return the inputs at each setting."""
        if self.settings is None:
            return [inputs]
        return [np.where(np.isnan(setting), inputs, setting) for setting in self.settings]

    def features(self, inputs: Array) -> Array:
        """Return what the view is linear in: the model's weights if it can be, else its cells."""
        if self.output.linear:
            features = np.hstack([self.output.model.weights(each) for each in self.placed(inputs)])
        else:
            pairs = zip(self.placed(inputs), self.masks, strict=True)
            features = reduce(np.add, (self.apply(self.response(x)) * mask for x, mask in pairs))
        if not np.isfinite(features).all():
            raise InputError(
                f"{self.name} is not finite at some inputs that the priors allow, so it has no "
                "variance. Narrow the priors."
            )
        return features

    def response(self, inputs: Array) -> Array:
        """Return the output (n, cells) in its own units: the regimes' medians, averaged."""
        if len(self.output.regimes) == 1:
            return self.output.natural(latent_mean(self.output, inputs))
        probabilities = self.output.probabilities(inputs)
        if self.regime_quantile is not None:
            chosen = np.sum(probabilities.cumsum(1)[:, :-1] < self.regime_quantile, axis=1)
            probabilities = np.eye(probabilities.shape[1])[chosen]
        response = np.zeros((len(inputs), self.output.layout.size))
        for regime, share in zip(self.output.regimes, probabilities.T, strict=True):
            if (rows := share > 0).any():
                median = regime.natural(latent_mean(regime, inputs[rows]))
                response[rows] += share[rows, None] * median
        return response

    def label(self, values: Array, *leading: str, **attrs: str) -> xr.DataArray:
        """Label values (..., cells), with NaN where the view has none."""
        taken = {*self.layout.field.coords, *self.layout.dims} & {*RESERVED, *leading}
        field = self.layout.field.rename({key: f"{self.name}_{key}" for key in taken})
        cells = np.where(self.layout.valid, values, np.nan).reshape(values.shape[:-1] + field.shape)
        return xr.DataArray(cells, field.coords, (*leading, *field.dims), attrs=attrs)

    @cached_property
    def weights(self) -> Array:
        return area_weights(self.layout)

    @property
    def units(self) -> str:
        return str(self.layout.field.attrs.get("units", ""))


@dataclass(frozen=True, eq=False)
class Components:
    """A view as a constant plus `scores(inputs) @ fields`.

    The fields (k, cells) are orthogonal under the area weights, with squared norms `sizes` in
    descending order, and the scores have about unit variance. `projection` gives the scores from
    the view's `features` less `centre`.
    """

    view: View
    fields: Array
    sizes: Array
    projection: Array
    centre: Array

    @classmethod
    def of(cls, view: View, pilot: Array) -> "Components":
        """Find the components that vary over the inputs `pilot`."""
        model, nonlinear = view.output.model, not view.output.linear
        if nonlinear:
            few = max(128, 10 * CHUNK_VALUES // view.output.layout.size)
            spread = view.features(pilot[:few])
            centre = spread.mean(0)
            spread = (spread - centre) / len(spread) ** 0.5
        else:
            weights, seen = view.features(pilot), view.apply(model.loadings)
            if view.linear:  # What the operator cancels is zero, not rounding error.
                gross = abs(view.linear) @ abs(model.loadings).T
                seen *= abs(seen) > 1e-12 * gross.T
            centre, loadings = weights.mean(0), np.vstack([seen * mask for mask in view.masks])
            spread = np.linalg.qr((weights - centre) / len(weights) ** 0.5, "r") @ loadings
        # Each cell counts equally here, so that maps are right where the output varies little.
        sd = np.sqrt(np.einsum("rc,rc->c", spread, spread))
        sd = np.maximum(sd, 1e-6 * sd.max()) + 1e-150
        spread *= view.layout.valid / sd
        values, vectors = np.linalg.eigh(spread @ spread.T)
        kept = values.cumsum() > max((1e-5 if nonlinear else 1e-9) * values.sum(), 1e-12)
        fields = vectors[:, kept].T @ spread
        del spread
        sizes, turn = np.linalg.eigh(fields * (sd**2 * view.weights) @ fields.T)
        turn, standard = turn[:, ::-1], fields.T if nonlinear else loadings @ (fields / sd).T
        projection = standard / values[kept] @ turn / (sd[:, None] if nonlinear else 1)
        return cls(view, turn.T @ fields * sd, sizes[::-1].clip(0), projection, centre)

    def by_cell(self, matrices: Any) -> tuple[Array, Array]:
        """Return each cell's variance under the first matrix, and the others' shares of it."""
        parts = np.array([np.einsum("kc,kc->c", m @ self.fields, self.fields) for m in matrices])
        return parts[0], parts[1:] / np.where(parts[0] > 1e-20 * parts[0].max(), parts[0], np.nan)

    def scores(self, inputs: Array) -> Array:
        """Return the scores (..., k) at inputs (..., p)."""
        flat, view, parts = inputs.reshape(-1, inputs.shape[-1]), self.view, []
        rows = 256
        if not view.output.linear:
            rows = min(rows, max(32, CHUNK_VALUES // view.output.layout.size))
        for start in range(0, len(flat), rows):
            features = view.features(flat[start : start + rows])
            parts.append((features - self.centre) @ self.projection)
        return np.concatenate(parts).reshape(*inputs.shape[:-1], len(self.sizes))


def latent_mean(output: Output, inputs: Array) -> Array:
    """Return the mean (n, cells) of an output's model, before its transform is undone."""
    return np.asarray(output.model.weights(inputs) @ output.model.loadings + output.model.mean)


def views_of(
    emulator: Emulator, outputs: str | Sequence[str] | None, operator: Any, streams: Sequence[Any]
) -> list[View]:
    """Return the chosen outputs, or the streams, or else every output."""
    if outputs is None:
        outputs = () if streams else list(emulator.outputs)
    views = []
    for name in [outputs] if isinstance(outputs, str) else outputs:
        output = emulator[name]
        linear, layout = (
            (None, output.layout) if operator is None else operators.reduce(output.layout, operator)
        )
        views.append(View(name, output, layout, linear))
    for stream in streams if isinstance(streams, Sequence) else [streams]:
        views += [_observed(emulator, each) for each in getattr(stream, "streams", [stream])]
    names = [view.name for view in views]
    if not names or len(set(names)) < len(names):
        raise InputError(
            f"The outputs and streams are {names}. Give at least one, and each its own name."
        )
    return views


def combined(fields: Mapping[str, Mapping[str, xr.DataArray]]) -> xr.Dataset:
    """Merge each view's fields. A view whose axes clash with earlier ones gets its own names."""
    result = xr.Dataset()
    for name, variables in fields.items():
        part = xr.Dataset(variables)
        shared = (part.variables.keys() | part.sizes.keys()) & {*result.variables, *result.sizes}
        clashes = [key for key in shared if not np.array_equal(part[key], result[key])]
        renamed = {key: f"{name}_{key}" for key in clashes}
        result = result.merge(part.rename(renamed), join="exact", compat="override")
    return result


def _observed(emulator: Emulator, stream: Stream) -> View:
    if not isinstance(stream, Stream):
        raise InputError(f"{stream!r:.60} is not a Stream. Name outputs with outputs=.")
    if stream.emulator not in (None, emulator):
        raise InputError(f"Stream {stream.name!r} belongs to another emulator. Analyse that one.")
    output = emulator[stream.output]
    paired = match(output.layout, stream.filled, stream.operator)
    (pick,) = LinearMap.picking(paired.kept, paired.layout.size).factors
    linear = paired.map.then(LinearMap((pick.T / paired.scale,)))
    view = View(stream.name, output, paired.layout, linear)
    controls, setting = stated_controls(stream, emulator, paired)
    if not controls:
        return view
    free = np.full(setting.max() + 1, np.nan)
    settings = np.column_stack([controls.get(name, free) for name in emulator.space.names])
    return replace(
        view, settings=settings, masks=[pick.T @ (setting == s) for s in range(len(free))]
    )
