"""The study file: TOML that names the runs, the observations, the priors and the steps to take.

Most tables hold the optional arguments of one library function, and are checked against it.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)

import emulant as em
from emulant import climate, priors
from emulant.data import operators
from emulant.emulation.separable import fit_separable
from emulant.errors import InputError
from emulant.files import FilePath, existing
from emulant.sampling import Stopping
from emulant.study.options import check_known, checked, options_of, read_toml

Table = dict[str, Any]
FITTERS = em.fit, fit_separable  # The first passes its other arguments on to the second.


def _located(path: Path, info: ValidationInfo) -> Path:
    """Resolve a path from the study file's folder, or from the data folder if it starts {data}."""
    folder, data = info.context or (Path(), None)
    if path.parts[:1] != ("{data}",):
        return Path(folder, path.expanduser())
    if data is None:
        raise InputError(
            f"{path} lies in a data folder, but none was named. Pass --data FOLDER (data= in "
            "Python), or set EMULANT_DATA."
        )
    return Path(data, *path.parts[1:])


def _arguments_of(*functions: Callable[..., Any], without: tuple[str, ...] = ()) -> AfterValidator:
    return AfterValidator(lambda table: checked(table, *functions, without=without))


def _readable_by(build: Callable[[Any], object]) -> AfterValidator:
    """Keep a plain value, once `build` has accepted it."""

    def check(value: Any) -> Any:
        try:
            build(value)
        except TypeError as error:
            raise InputError(f"{value!r} holds a value of the wrong type ({error}).") from None
        return value

    return AfterValidator(check)


def _prior(description: Table) -> None:
    """A table of numbers with no `kind` gives the probabilities of a category's levels."""
    numbers = all(isinstance(value, int | float) for value in description.values())
    if not numbers or {"lower", "upper"} <= set(description) or {"mean", "sd"} <= set(description):
        priors.from_dict(description)


def _name(name: str) -> None:
    if not re.fullmatch(r"[\w-]{1,60}", name):
        raise InputError(f"{name!r} goes into a file's name. Use letters, digits, - and _ only.")


Name = Annotated[str, _readable_by(_name)]
File = Annotated[Path, AfterValidator(_located)]
Operator = Annotated[Table | list[Table] | None, _readable_by(operators.from_dict)]
Priors = dict[str, Annotated[Table, _readable_by(_prior)]]
Indices = Annotated[Table, _arguments_of(em.sensitivity, without=("priors", "fixed", "streams"))]
Fit = Annotated[Table, _arguments_of(*FITTERS)]


class Section(BaseModel):
    """A table of the file. Keys beyond its fields are `options`, for the functions it `passes`."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)
    passes: ClassVar[tuple[Callable[..., Any], ...]] = ()

    @property
    def options(self) -> Table:
        return self.model_extra or {}

    @model_validator(mode="before")
    @classmethod
    def _with_checked_options(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        valid = {**cls.model_fields, **options_of(*cls.passes)}
        check_known("key", table, valid)
        extra = {key: value for key, value in table.items() if key not in cls.model_fields}
        return table | checked(extra, *cls.passes)


class Ensemble(Section):
    file: File
    parameters: list[str] | File | None = None
    passes = em.open_ensemble, em.read_table


class Zonal(Section):
    runs: int = Field(ge=2, le=10_000)
    parameters: Table = {name: list(bounds) for name, bounds in climate.BOUNDS.items()}
    forcing: File | None = None
    scenarios: dict[str, File] = {}
    passes = (climate.simulate,)


class Summary(Section):
    output: str
    operator: Operator = None


class Stream(Section):
    file: File
    output: str | None = None
    operator: Operator = None
    covariance: File | None = None
    discrepancy: str | bool | Table = "auto"
    errors: list[Table] = []
    control: File | None = None
    inflation: str | float = "auto"
    passes = em.read_observations, em.read_table


class Projection(Section):
    operator: Operator = None
    discrepancy: bool = False
    passes = (em.project,)


class Compare(Section):
    approaches: bool = False
    streams: bool = False
    priors: dict[str, Priors] = {}
    emulators: dict[Name, Fit] = {}


class Study(Section):
    """A checked study file, with absolute paths."""

    title: str = ""
    description: str = ""
    seed: int = Field(default=0, ge=0)
    ensemble: Ensemble | None = None
    zonal: Zonal | None = None
    summaries: dict[str, Summary] = {}
    emulator: Fit = {}
    validation: Annotated[Table, _arguments_of(em.validate)] = {}
    priors: Priors = {}
    fixed: dict[str, float | str] = {}
    truth: dict[str, float] = {}
    streams: dict[str, Stream] = {}
    sampling: Annotated[Table, _arguments_of(Stopping), _readable_by(lambda t: Stopping(**t))] = {}
    sensitivity: Indices | None = None
    compare: Compare = Compare()
    projections: dict[Name, Projection] = {}

    @property
    def assumptions(self) -> Table:
        """The arguments that sensitivity, screening and calibration share."""
        return {"priors": self.priors, "fixed": self.fixed, "rng": self.seed}

    @property
    def calibration(self) -> Table:
        return self.assumptions | {"stopping": Stopping(**self.sampling)}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.ensemble and self.zonal:
            raise InputError("Both [ensemble] and [zonal] supply runs. Keep one of them.")
        if not self.streams and (self.projections or self.compare != Compare()):
            raise InputError("Projections and comparisons need observations. Add [streams.NAME].")
        return self


def read_study(path: FilePath, data: FilePath | None = None) -> Study:
    """Read and check a study file. Its paths call the folder `data`, or EMULANT_DATA, `{data}`."""
    file, table = existing(path), read_toml(path)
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
