"""Fitting a candidate emulator of one output, and scoring it on runs left out in turn."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from emulant.arrays import Array
from emulant.data.layout import Layout
from emulant.emulation.basis.components import Settings
from emulant.emulation.basis.fitting import Fitted, fit_basis
from emulant.emulation.basis.partial import completed
from emulant.emulation.basis.wavelets import fit_wavelets
from emulant.emulation.decomposition.principal import Decomposition
from emulant.emulation.output import Output
from emulant.emulation.predictive import Predictive
from emulant.emulation.selection.pilot import Pilot
from emulant.emulation.selection.scoring import held_out, held_out_crps
from emulant.emulation.selection.small_cells import with_small_cells
from emulant.emulation.space import Space
from emulant.emulation.transforms import Bounds, Transform


@dataclass(frozen=True, eq=False)
class Fitter:
    """What all the candidates for one output share. `design` has the inputs of every run."""

    space: Space
    design: Array
    layout: Layout
    settings: Settings
    bounds: Bounds
    wavelets: bool = False

    def fit(self, found: Decomposition, transform: Transform | None, quick: bool = False) -> Output:
        """Fit runs that are already transformed. A `quick` fit serves only for comparisons."""
        basis = partial(self.basis, quick=quick)
        found = completed(found, self.design, partial(self.basis, quick=True))
        fitted = basis(found)
        if not (quick or self.settings.components):
            fitted = with_small_cells(fitted, found, self.design, self._fit_cells)
        return self.output(found, fitted, transform)

    def basis(self, found: Decomposition, quick: bool = False) -> Fitted:
        inputs, settings = self.design[found.runs.used], replace(self.settings, quick=quick)
        if self.wavelets:
            return fit_wavelets(self.space, inputs, found, settings, self.layout.shape)
        return fit_basis(self.space, inputs, found, settings)

    def output(self, found: Decomposition, fitted: Fitted, transform: Transform | None) -> Output:
        """Label a fit. No run counts as failed yet."""
        used, (model, held_out, choices) = found.runs.used, fitted
        if transform and (
            transform.bounds[0] < self.bounds[0] or transform.bounds[1] > self.bounds[1]
        ):
            transform = replace(transform, limits=self.bounds)
        choices = choices | ({"transform": str(transform)} if transform else {})
        failed = np.zeros_like(used)
        return Output(self.layout, model, transform, used, failed, held_out, choices, self.bounds)

    def held_out(self, output: Output, cells: Array) -> Predictive:
        """Return the distribution of some cells in each used run, given the other runs."""
        return held_out(output, self.design, cells)

    def score(self, output: Output, found: Decomposition) -> float:
        """Return the held-out CRPS on the probe, in natural units. Lower is better."""
        return held_out_crps(output, self.design, found.probe_cells, found.probe)

    def errors(self, output: Output, found: Decomposition) -> Array:
        """Return the held-out errors (runs, probe cells) of the predictive mean; 0 in gaps."""
        mean = self.held_out(output, found.probe_cells).moments()[0]
        return np.asarray(np.nan_to_num(found.probe - mean))

    def scaled_inputs(self, output: Output, runs: Array) -> Array:
        """Return the marked runs' inputs, centred, and scaled by how much each matters."""
        unit = self.space.scale(self.design[runs])
        inverse_ranges = np.array([1 / b.process.hyper.ranges for b in output.model.blocks[:2]])
        shares = inverse_ranges**2 / np.sum(inverse_ranges**2, axis=1, keepdims=True)
        return np.asarray((unit - 0.5) * np.sqrt(shares.mean(0)))

    def pilot(self, output: Output, found: Decomposition) -> Pilot:
        return Pilot.of(self.scaled_inputs(output, output.used), found.probe)

    def _fit_cells(self, found: Decomposition) -> Fitted:
        return replace(self, wavelets=False).basis(found)
