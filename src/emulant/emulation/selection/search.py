"""The order of the search: leave out garbage, choose the link, then look for regimes."""

from dataclasses import dataclass, replace

import numpy as np

from emulant.arrays import Array
from emulant.emulation.decomposition.principal import Decomposition, decompose, filled
from emulant.emulation.output import Output
from emulant.emulation.selection.bounds import evident_bounds
from emulant.emulation.selection.garbage import faulty_runs
from emulant.emulation.selection.joint import Member, with_scaled_cells
from emulant.emulation.selection.links import best_link, with_near_bounds
from emulant.emulation.selection.regimes import best_split
from emulant.emulation.selection.trials import Fitter

MAX_DEPTH = 2  # Of the tree of splits, which gives up to four regimes.


@dataclass(frozen=True, eq=False)
class Search:
    """Which things the search may find for itself."""

    transforms: bool
    bounds: bool
    regimes: bool
    garbage: bool
    scaling: bool

    def run(
        self, fitter: Fitter, found: Decomposition, known: list[Array]
    ) -> tuple[Output, Decomposition, dict[str, Array]]:
        """Return the emulator, the runs that it uses, and the indices of the others by fault.

        `known` marks the runs in the first regime of each earlier output that has regimes.
        """
        stated = fitter
        fitter = self._bounded(stated, found)
        plain = _plain(fitter, found)
        masks = faulty_runs(fitter, found, plain) if self.garbage else {}
        faults = {fault: np.flatnonzero(found.runs.used)[rows] for fault, rows in masks.items()}
        if faults:
            kept = np.asarray(sum(masks.values())) == 0
            found = filled(decompose(found.runs.keep(kept), found.weights))
            fitter = self._bounded(stated, found)
            plain = _plain(fitter, found)
        output = self._refined(fitter, found, plain, known, MAX_DEPTH * self.regimes)
        if self.scaling:
            output = with_scaled_cells(Member(fitter, found, output))
        return output, found, faults

    def _bounded(self, fitter: Fitter, found: Decomposition) -> Fitter:
        """Add the evident bounds at the ends that have no stated one."""
        if not self.bounds or not found.probe.size:
            return fitter
        (low, high), evident = fitter.bounds, evident_bounds(found)
        bounds = low if np.isfinite(low) else evident[0], high if np.isfinite(high) else evident[1]
        return replace(fitter, bounds=bounds)

    def _refined(
        self, fitter: Fitter, found: Decomposition, plain: Output, known: list[Array], depth: int
    ) -> Output:
        pooled = best_link(fitter, found, plain, self.transforms, self.bounds)
        pooled = with_near_bounds(fitter, found, pooled)

        def fit_regime(part: Decomposition) -> Output:
            return self._refined(fitter, part, _plain(fitter, part), [], depth - 1)

        return best_split(fitter, found, pooled, fit_regime, known) if depth else pooled


def _plain(fitter: Fitter, found: Decomposition) -> Output:
    """Return the fit that the user's options alone give."""
    return fitter.fit(found, found.runs.transform)
