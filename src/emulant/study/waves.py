"""A study's waves of history matching: emulate, rule out, plan the next runs, and make them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import emulant as em
from emulant.data import storage
from emulant.data.ensemble import output_names
from emulant.errors import InputError
from emulant.experiments.extending import extended
from emulant.files import file_hash
from emulant.study.file import HistoryMatching, Study
from emulant.study.inputs import grouped, log_read, summarised, zonal_runs
from emulant.study.simulators import stored_in
from emulant.study.steps import Steps

USUAL_WAVES = 3  # Where the study can make its own runs.
DESIGN = "design.nc"
_KEY_DIGITS = 8  # Of the settings' key, in the name of a wave's folder.

Match = Callable[[], em.HistoryMatch]
"""Computes the waves so far, once, and only if a step that needs them is not stored."""


@dataclass
class Waves:
    """Each wave after the first has a folder, with its design and its runs.

    Runs rest on a design, so it is never replaced. Its folder is named by the settings that led to
    it: the same settings resume it, even in a later version, and others plan a new one beside it.
    """

    study: Study
    steps: Steps
    streams: list[em.Stream]
    notes: dict[str, str] = field(default_factory=dict)

    @cached_property
    def plan(self) -> HistoryMatching:
        return self.study.history_match or HistoryMatching()

    def take(self, ensemble: xr.Dataset, inputs: Any) -> tuple[xr.Dataset, Any]:
        """Take the waves that follow some first runs. Return all runs, and what they depend on."""
        if not self.streams:
            raise InputError("History matching needs targets. Add [streams.NAME].")
        count = self.plan.runs or ensemble.sizes["run"]
        own_runs = self.study.simulator or self.study.zonal
        most = self.plan.waves or (USUAL_WAVES if own_runs else np.inf)

        number, match = 1, self.wave(1, ensemble, inputs, None)
        while number < most and (new := self.next_runs(number + 1, count, match)):
            runs, source = new
            number, inputs = number + 1, [inputs, source]
            runs = summarised(runs, self.study.summaries)
            ensemble = extended(ensemble, runs, output_names(ensemble))
            match = self.wave(number, ensemble, inputs, match)

        def tree() -> xr.DataTree:
            found = match().tree.copy()
            found.attrs |= self.notes
            return found

        last = self.steps.keys[f"emulator_wave_{number}"]
        self.steps.take("history", "History matching", [last, self.settings, self.notes], tree)
        return ensemble, inputs

    def wave(self, number: int, ensemble: xr.Dataset, inputs: Any, before: Match | None) -> Match:
        """Emulate the runs that are not yet ruled out, validate that, and match with it."""
        study, steps, name = self.study, self.steps, f"emulator_wave_{number}"

        def runs() -> xr.Dataset:
            return before().plausible(ensemble) if before else ensemble

        inputs = [inputs, study.emulator, before and self.settings]
        title = f"Wave {number}: fitting the emulator"
        emulator = steps.take(name, title, inputs, lambda: em.fit(runs(), **study.emulator))

        def validate() -> xr.Dataset:
            whole = replace(emulator, ensemble=runs()) if emulator.ensemble is None else emulator
            return em.validate(whole, streams=self.streams, rng=study.seed, **study.validation)

        inputs = [steps.keys[name], study.validation, study.streams, study.seed]
        steps.take(f"validation_wave_{number}", f"Wave {number}: validating", inputs, validate)

        @cache
        def match() -> em.HistoryMatch:
            given = {"previous": before()} if before else study.assumptions
            given = given | self.plan.options | {"rng": np.random.default_rng([study.seed, number])}
            steps.progress(f"Wave {number}: ruling out", 0)
            return em.history_match(emulator, grouped(study, self.streams), **given)

        return match

    def next_runs(self, number: int, count: int, before: Match) -> tuple[xr.Dataset, Any] | None:
        """Return a wave's runs and what they depend on, or None if there are none yet."""
        study, listed = self.study, self.plan.ensembles[number - 2 :]
        if listed:
            log_read(new := listed[0].open())
            return (new, listed[0]) if before().share_left else None

        key = self.steps.key([self.origin, self.settings, count], any_version=True)
        folder = self.steps.folder.subfolder("waves") / f"{number}-{key[:_KEY_DIGITS]}"
        if (design := _design(folder, count, before)) is None:
            return None

        title = f"Wave {number}: running the simulator"
        if study.simulator:
            new = study.simulator.run(design, folder, self.steps.reporter(title))
            self.steps.progress(title, 1)
            return new, [file_hash(folder / DESIGN), stored_in(folder)]
        if study.zonal:
            rng = np.random.default_rng([study.seed, number])
            run = partial(zonal_runs, study.zonal, design, rng)
            return self.steps.take(f"zonal_runs_wave_{number}", title, key, run), key

        table = folder / "design.csv"
        if not table.exists():
            em.write_table(design.to_dataframe(), table)
        self.notes["next"] = (
            f"The {count} runs of wave {number} are planned in "
            f"{table.relative_to(self.steps.folder.path).as_posix()}. Make them, and add their "
            "file to the study under [[history_match.ensembles]]."
        )
        return None

    @property
    def origin(self) -> list[Any]:
        """Where the runs come from. A simulator's code is left out: its campaigns watch that."""
        study, simulator = self.study, self.study.simulator
        files = [study.ensemble, study.zonal, self.plan.ensembles]
        if simulator is None:
            return files
        return [*files, simulator.parameters, simulator.runs, simulator.options_for(em.design)]

    @property
    def settings(self) -> list[Any]:
        """What decides which inputs are ruled out, apart from the runs."""
        study = self.study
        return [study.evidence, study.summaries, study.emulator, self.plan.options]


def _design(folder: Path, count: int, before: Match) -> xr.Dataset | None:
    """Return a wave's design, planned now if it is not yet stored. None if no input is left."""
    file = folder / DESIGN
    if not file.exists():
        if not before().share_left:
            return None
        storage.write(before().design(count), file, "design")
    design: xr.Dataset = storage.read(file, "design")
    return design
