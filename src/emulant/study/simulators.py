"""The `[simulator]` table of a study file: the user's own code, and the ranges of its inputs."""

from collections.abc import Iterator
from contextlib import chdir, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import xarray as xr
from pydantic import Field, ValidationInfo, model_validator

import emulant as em
from emulant.errors import InputError
from emulant.experiments.running.campaign import simulator_of
from emulant.experiments.running.commands import Command
from emulant.experiments.running.functions import Function
from emulant.experiments.running.importing import imported
from emulant.experiments.simulator import Simulator as Direct
from emulant.files import FilePath, file_hash
from emulant.sampling import Progress
from emulant.study.sections import Section, Table


class Simulator(Section):
    """A `function` or a `command`, which is found from the study file's folder.

    With a number of `runs` it is run and emulated. Without, the function is called directly.
    """

    function: str | None = Field(default=None, pattern=r".:\w")
    command: str | list[str] | None = None
    parameters: Table
    runs: int | None = Field(default=None, ge=2)
    _home: Path
    passes = em.simulate, em.design, Direct
    withholds = ("extend",)

    @model_validator(mode="after")
    def _has_code(self, info: ValidationInfo) -> Self:
        if (self.function is None) == (self.command is None):
            raise InputError('Give either function = "model.py:run" or command = "./model {{a}}".')
        if self.runs is None and (idle := self.command or self.options_for(em.simulate, em.design)):
            raise InputError(f"{idle} is for a simulator that is emulated. Add runs, or drop it.")
        if self.runs is not None and (idle := self.options_for(Direct)):
            raise InputError(f"{idle} is for a function that is called directly. Drop it, or runs.")
        self._home = info.context[0] if info.context else Path()
        return self

    @cached_property
    def code(self) -> Function | Command:
        rows: Any = self.design(1, 0).to_dataframe().reset_index().to_dict("records")
        template, output = self.options.get("template"), self.options.get("output")
        with chdir(self._home):
            return simulator_of(self.function or self.command, template, output, rows)

    @property
    def key(self) -> list[Any]:
        """What decides the results: the settings, but not where they run, and the code's hashes."""
        settings = self.options_for(em.design, Direct)
        return [self.parameters, self.runs, settings, self.code.outputs, self.code.identity.parts]

    @contextmanager
    def called_directly(self) -> Iterator[em.Emulator]:
        """Yield the function in the place of an emulator."""
        if not isinstance(self.code, Function):
            raise InputError(f'{self.function!r} names no function. Write it as "model.py:run".')
        with imported(self.code) as function:
            yield Direct(function, self.parameters, **self.options_for(Direct))

    def design(self, runs: int, seed: int) -> xr.Dataset:
        return em.design(self.parameters, runs, rng=seed, **self.options_for(em.design))

    def run(
        self, design: xr.Dataset, folder: FilePath, progress: Progress | None = None
    ) -> xr.Dataset:
        """Run the simulator at each row of a design, or resume doing so."""
        campaign, options = Path(folder).absolute(), self.options_for(em.simulate)
        with chdir(self._home):
            code = self.function or self.command or ""
            return em.simulate(code, design, campaign, progress=progress, **options)


def stored_in(campaign: Path) -> list[str]:
    """Return the hash of each finished run, for a key. Made again, a run may come out otherwise."""
    return [file_hash(file) for file in sorted((campaign / "results").glob("[!.]*.nc"))]
