"""The `[simulator]` table of a study file: the user's own code, and the ranges of its inputs."""

from contextlib import chdir
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import xarray as xr
from pydantic import Field, ValidationInfo, model_validator

import emulant as em
from emulant.errors import InputError
from emulant.experiments.running.campaign import simulator_of
from emulant.files import FilePath
from emulant.sampling import Progress
from emulant.study.sections import Section, Table


class Simulator(Section):
    """A `function` or a `command`, which is found from the study file's folder."""

    function: str | None = Field(default=None, pattern=r".:\w")
    command: str | list[str] | None = None
    parameters: Table
    runs: int | None = Field(default=None, ge=2)
    _home: Path
    passes = em.simulate, em.design
    withholds = ("extend",)

    @model_validator(mode="after")
    def _has_code(self, info: ValidationInfo) -> Self:
        if (self.function is None) == (self.command is None):
            raise InputError('Give either function = "model.py:run" or command = "./model {{a}}".')
        self._home = info.context[0] if info.context else Path()
        return self

    @cached_property
    def key(self) -> list[Any]:
        """What decides the results: the settings, but not where they run, and the code's hashes."""
        rows: Any = self.design(1, 0).to_dataframe().reset_index().to_dict("records")
        files = self.options.get("template"), self.options.get("output")
        with chdir(self._home):
            identity = simulator_of(self.function or self.command, *files, rows).identity
        return [self.parameters, self.runs, self.options_for(em.design), files, identity.parts]

    def design(self, runs: int, seed: int) -> xr.Dataset:
        return em.design(self.parameters, runs, rng=seed, **self.options_for(em.design))

    def run(
        self, design: xr.Dataset, folder: FilePath, progress: Progress | None = None
    ) -> xr.Dataset:
        """Run the simulator at each row of a design, or resume doing so."""
        campaign, options = Path(folder).absolute(), self.options_for(em.simulate)
        with chdir(self._home):
            code = self.function or self.command
            return em.simulate(code, design, campaign, progress=progress, **options)
