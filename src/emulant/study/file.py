"""The study file: TOML that names the runs, the observations, the priors and the steps to take.

Most tables hold the optional arguments of one library function, and are checked against it.
"""

import os
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import xarray as xr
from pydantic import Field, ValidationError, model_validator

import emulant as em
from emulant import climate
from emulant.emulation.separable import fit_separable
from emulant.errors import InputError
from emulant.files import FilePath, existing
from emulant.sampling import Stopping
from emulant.study.options import read_toml
from emulant.study.priors import Priors, priors_of
from emulant.study.sections import File, Name, Operator, Section, Table, arguments_of, readable_by
from emulant.study.simulators import Simulator
from emulant.study.streams import Joint, Stream

FITTERS = em.fit, fit_separable  # The first passes its other arguments on to the second.

Indices = Annotated[Table, arguments_of(em.sensitivity, without=("priors", "fixed"))]


class Ensemble(Section):
    file: File
    parameters: list[str] | File | None = None
    passes = em.open_ensemble, em.read_table

    def open(self) -> xr.Dataset:
        return em.open_ensemble(self.file, self.parameters, **self.options)


class Zonal(Section):
    runs: int = Field(ge=2, le=10_000)
    parameters: Table = {name: list(bounds) for name, bounds in climate.BOUNDS.items()}
    forcing: File | None = None
    scenarios: dict[str, File] = {}
    passes = (climate.simulate,)


class Summary(Section):
    output: str
    operator: Operator = None


class Projection(Section):
    operator: Operator = None
    discrepancy: bool = False
    passes = (em.project,)


class Alternative(Section):
    """Changes to the emulator's fit and, if it is given, to every stream's discrepancy."""

    discrepancy: str | bool | Table | None = None
    passes = FITTERS


class Compare(Section):
    approaches: bool = False
    streams: bool = False
    priors: dict[str, Priors] = {}
    emulators: dict[Name, Alternative] = {}


class HistoryMatching(Section):
    waves: int | None = Field(default=None, ge=1)
    runs: int | None = Field(default=None, ge=2)
    ensembles: list[Ensemble] = []
    passes = (em.history_match,)
    withholds = ("priors", "fixed", "previous")


class Study(Section):
    """A checked study file, with absolute paths."""

    title: str = ""
    description: str = ""
    seed: int = Field(default=0, ge=0)
    ensemble: Ensemble | None = None
    simulator: Simulator | None = None
    zonal: Zonal | None = None
    summaries: dict[str, Summary] = {}
    emulator: Annotated[Table, arguments_of(*FITTERS)] = {}
    validation: Annotated[Table, arguments_of(em.validate)] = {}
    priors: Priors = {}
    fixed: dict[str, float | str] = {}
    truth: dict[str, float] = {}
    streams: dict[str, Stream] = {}
    joint: list[Joint] = []
    sampling: Annotated[Table, arguments_of(Stopping), readable_by(lambda t: Stopping(**t))] = {}
    history_match: HistoryMatching | None = None
    sensitivity: Indices | None = None
    compare: Compare = Compare()
    projections: dict[Name, Projection] = {}

    @cached_property
    def assumptions(self) -> Table:
        """The arguments that sensitivity, screening and calibration share."""
        return {"priors": priors_of(self.priors), "fixed": self.fixed, "rng": self.seed}

    @property
    def calibration(self) -> Table:
        return self.assumptions | {"stopping": Stopping(**self.sampling)}

    @property
    def evidence(self) -> list[Any]:
        """The tables that state the observations and the assumptions, for a step's key."""
        return [self.streams, self.joint, self.priors, self.fixed, self.seed]

    def projection(self, options: Table, *, from_priors: bool) -> Table:
        """Return the arguments of `project`: these options, on top of the study's assumptions."""
        priors = self.assumptions["priors"] if from_priors else {}
        return options | {
            "priors": priors | priors_of(options.get("priors", {})),
            "fixed": self.fixed | options.get("fixed", {}),
        }

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        sources = [f"[{key}]" for key in ("ensemble", "simulator", "zonal") if getattr(self, key)]
        if len(sources) > 1:
            raise InputError(f"{' and '.join(sources)} each supply runs. Keep one of them.")
        if self.simulator and not self.simulator.runs:
            self._check_direct()
        adjusted = any(projection.discrepancy for projection in self.projections.values())
        if not self.streams and (adjusted or self.compare != Compare()):
            raise InputError("Comparisons and discrepancies need observations. Add [streams.NAME].")
        return self

    def _check_direct(self) -> None:
        tables = {"emulator", "validation", "summaries", "history_match"} & self.model_fields_set
        if tables:
            raise InputError(
                f"[{min(tables)}] needs an emulator. Give [simulator] a number of runs, or drop it."
            )


def read_study(path: FilePath, data: FilePath | None = None, *, allow_code: bool = False) -> Study:
    """Read and check a study file. Its paths call the folder `data`, or EMULANT_DATA, `{data}`."""
    file, table = existing(path), read_toml(path)
    if "simulator" in table and not allow_code:
        raise InputError(
            f"{path} has a [simulator], whose code would run as you. If you trust it, pass "
            "--allow-code (allow_code=True in Python)."
        )
    data = data or os.environ.get("EMULANT_DATA")
    context = file.parent, Path(data).expanduser().resolve() if data else None
    try:
        return Study.model_validate({"title": file.stem, **table}, context=context)
    except ValidationError as error:
        faults = {_place(table, fault): _rule(fault) for fault in reversed(error.errors())}
        lines = (f"{path}{place}: {rule}" for place, rule in reversed(faults.items()))
        raise InputError("\n".join(lines)) from None


def _place(table: Any, fault: Any) -> str:
    """Spell out the keys that lead to a fault, without the names of pydantic's own types."""
    keys = []
    for key in fault["loc"]:
        if isinstance(table, dict) and key in table:
            table = table[key]
            keys.append(key)
    return f", in {'.'.join(keys)}" if keys else ""


def _rule(fault: Any) -> str:
    if fault["type"] == "value_error":
        return str(fault["ctx"]["error"])
    if fault["type"] == "missing":
        return f"The key {fault['loc'][-1]!r} is missing. Add it."
    rule = fault["msg"].removeprefix("Input ")
    if fault["type"] in ("model_type", "dict_type", "path_type"):  # These name Python's classes.
        rule = "should be a path" if fault["type"] == "path_type" else "should be a table"
    return f"The value {fault['input']!r} {rule}."
