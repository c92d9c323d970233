"""The waves so far: what they leave, and the design of the next."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.calibration.stated_priors import Priors
from emulant.data import storage
from emulant.emulation.emulator import Emulator
from emulant.emulation.space import Inputs
from emulant.errors import InputError
from emulant.experiments.designs import pool_size, spread
from emulant.experiments.history import labels, pairs
from emulant.experiments.history.region import Region, can_finish
from emulant.experiments.history.wave import Wave, implausibility
from emulant.experiments.problems import inputs_of
from emulant.experiments.tables import batch, check_count, new_ids
from emulant.files import FilePath
from emulant.parallel import one_thread

RUNS_PER_PARAMETER = 10  # The usual least size of a design.


@dataclass(frozen=True, eq=False, repr=False)
class HistoryMatch:
    """The inputs that no wave rules out, made by `history_match`.

    Attributes
    ----------
    cutoff : float
        The largest implausibility that is kept.
    result : Dataset
        `share_left` of the prior after each `wave`, with its Monte Carlo error. `ruled_out` is the
        share of what entered a wave that each `stream` would rule out alone, and
        `ruled_out_by_measure` the same for each `measure`. Draws from the prior on what is left
        are coordinates along `sample`, with their `implausibility`.

    Examples
    --------
    >>> import emulant as em
    >>> runs = em.design({"a": (0, 1)}, 12, rng=0)
    >>> emulator = em.fit(runs.assign(y=2 * runs["a"]))
    >>> match = em.history_match(emulator, em.Stream("y", within=(1, None)), rng=0)
    >>> bool(match.design(5)["a"].min() > 0.49)
    True
    """

    waves: tuple[Wave, ...]
    regions: tuple[Region, ...]  # The whole space, and then what each wave leaves.
    cutoff: float
    priors: Priors
    fixed: Mapping[str, object] | None
    result: xr.Dataset
    by_observation: dict[str, xr.Dataset]

    @property
    def share_left(self) -> float:
        """The share of the prior that no wave rules out."""
        return float(self.regions[-1].share.value)

    def implausibility(self, inputs: Inputs) -> xr.DataArray:
        """Return each input's largest implausibility over the waves. Above `cutoff` it is out."""
        x, coords = self._points(inputs)
        scores = implausibility(self.waves, x)
        return xr.DataArray(scores, coords, "run", "implausibility", {"units": "1"})

    def implausibility_by_output(self, inputs: Inputs) -> dict[str, xr.DataArray]:
        """Return the last wave's implausibility by each observation, over (run, ...), by stream."""
        wave = self.waves[-1]
        sizes = abs(wave.misses(self._points(inputs)[0]))
        return {
            each.name: labels.labelled(each, sizes[:, own], "implausibility", "run")
            for each, own in wave.comparisons.items()
        }

    def plausible(self, ensemble: xr.Dataset) -> xr.Dataset:
        """Return the runs that no wave rules out, to which the next emulator is best fitted.

        The least implausible others make them up to ten for each parameter, and one for each level.
        """
        parameters = self.waves[0].problem.parameters
        if parameters.per_stream:  # A run is of one experiment, so it has no implausibility.
            return ensemble
        scores = self.implausibility(ensemble).to_numpy()
        fewest = min(RUNS_PER_PARAMETER * len(self.waves[0].names), len(scores))
        kept = scores <= max(self.cutoff, np.sort(scores)[fewest - 1])
        for parameter in parameters.space.parameters:
            if parameter.levels:
                levels = parameter.encode(ensemble[parameter.name])
                for level in np.unique(levels):
                    kept[np.where(levels == level, scores, np.inf).argmin()] = True
        return ensemble.isel(run=kept)

    def design(self, runs: int, emulator: Emulator | None = None) -> xr.Dataset:
        """Return the next wave's runs, spread evenly over what is left.

        Each passes every wave, and none lies where runs are likely to fail. They are the inputs
        of `emulator`, by default that of the first stream, and their ids follow all waves' runs.
        """
        if not self.share_left:
            raise InputError("Every input is ruled out, so there is no next wave. See the warning.")
        points = self.regions[-1].points
        pool = points[np.sort(np.unique(points, axis=0, return_index=True)[1])]
        pool = pool[can_finish(self.waves, pool)]
        if not len(pool):
            raise InputError("Runs fail wherever inputs are left. Mend the simulator there.")
        check_count("runs", runs, len(pool))
        pool = pool[: pool_size(runs, 0, pool.shape[1])]
        ranks = pool.argsort(0).argsort(0) / len(pool)
        chosen = pool[spread(ranks, runs, ranks[:0])]

        parameters, groups = self.waves[0].problem.parameters, self.waves[-1].problem.groups
        emulator = emulator or groups[0].comparisons[0].emulator
        design = batch(emulator, inputs_of(emulator, parameters, groups, chosen))
        used = {emulator, *(each.emulator for wave in self.waves for each in wave.comparisons)}
        taken = [each.ensemble["run"].to_numpy() for each in used if each.ensemble is not None]
        if not taken:
            return design
        return design.assign_coords(run=new_ids(np.unique(np.hstack(taken)), runs))

    @cached_property
    def tree(self) -> xr.DataTree:
        """All that the report shows, as a DataTree.

        `waves` is `result`. `left` has draws from what each wave leaves, `streams/<name>` has each
        observation's target, predictions and implausibility, and `optical_depth` and
        `minimum_implausibility` have a variable for each parameter and each pair.
        """
        with one_thread():
            groups = {
                "/": xr.Dataset(attrs=self.result.attrs),
                "waves": self.result,
                "left": labels.left(self.waves[0].problem.parameters, self.regions),
                **pairs.projections(self.waves, self.regions[0].points, self.regions[-1]),
            }
            for name, predicted in labels.predictions(self.waves, self.regions).items():
                own = self.by_observation[name]
                groups[f"streams/{name}"] = own.merge(predicted, compat="override")
        return xr.DataTree.from_dict(groups)

    def save(self, path: FilePath) -> None:
        """Write `tree` as netCDF, for `emulant report` or `xarray.open_datatree`."""
        storage.write(self.tree, path, "history")

    def __repr__(self) -> str:
        lines = []
        for number, region in enumerate(self.regions[1:], 1):
            share, error = region.share.value, region.share.error
            digits = max(3, 2 - int(np.log10(share or 1)))
            lines.append(
                f"Wave {number} leaves {100 * share:.3g}% (± {100 * error:.1g}) of the space, and "
                f"rules out {100 * (1 - share):.{digits}g}%."
            )
        return "\n".join(lines)

    def _points(self, inputs: Inputs) -> tuple[Array, dict[str, xr.Variable]]:
        parameters = self.waves[0].problem.parameters
        held = {k: parameters.space[k].decode(np.array(v)) for k, v in parameters.fixed.items()}
        given = {name: inputs[name] for name in parameters.priors if name in inputs}
        values = parameters.space.encode(held | given)
        return values[:, parameters.free], parameters.space.coordinates(values)
