"""The `[streams.NAME]` tables of a study file, whose keys are the arguments of `Stream`."""

from contextlib import suppress
from functools import partial
from typing import Annotated, Any, Self

import xarray as xr
from pydantic import AfterValidator, model_validator

import emulant as em
from emulant.data import cf, record
from emulant.data.observations.reading import in_units
from emulant.data.storage import open_netcdf
from emulant.data.tables.columns import NoSuchColumn, find_column
from emulant.data.tables.roles import as_list
from emulant.errors import AmbiguityError, InputError
from emulant.study.objects import built, columns_in, read_matrix
from emulant.study.sections import File, Operator, Section, Table, with_files_located

READERS = em.read_observations, em.read_table

Described = Annotated[Any, AfterValidator(with_files_located)]  # Its class checks it when built.


class Stream(Section):
    """Observations in a `file`, or else one `value` or bound that is typed in."""

    file: File | None = None
    value: float | str | list[str] | None = None
    output: str | None = None
    operator: Operator = None
    sd: Described = None
    covariance: File | None = None
    discrepancy: Described = "auto"
    errors: Annotated[list[Table], AfterValidator(with_files_located)] = []
    control: File | None = None
    family: Described = None
    passes = (em.Stream, *READERS)  # Where both have an argument, it is the readers'.
    withholds = "observed", "name", "emulator"

    @model_validator(mode="after")
    def _has_observations(self) -> Self:
        if self.file and isinstance(self.value, float):
            raise InputError("With a file, value names its column. Drop the number, or the file.")
        if not self.file and not (isinstance(self.value, float) or "within" in self.options):
            raise InputError("The key 'file' is missing. Add it, or type in a value or within.")
        if not self.file and (idle := [*self.options_for(*READERS), *columns_in(dict(self))]):
            raise InputError(f"{idle[0]} is for a file, and there is none. Add it.")
        return self

    def read(self, name: str, *, joined: bool = False) -> em.Stream:
        """Return the stream. If it is `joined` to others, their covariance holds its errors."""
        output = self.output or name
        reading, described = self._divided()
        observed, sd = self._observations(output, reading)
        arguments = {
            key: built(value, partial(self._column, observed, reading, key != "family"))
            for key, value in described.items()
        }
        if isinstance(observed, xr.DataArray):
            observed.attrs[record.READ] = _with_columns_used(observed.attrs[record.READ], described)
        is_stated = self.sd is not None or "limits" in reading
        if is_stated or not (self.covariance or joined):
            arguments.setdefault("sd", sd)
        if self.covariance:
            arguments["covariance"] = read_matrix(self.covariance)
        if self.control:
            arguments["errors"].append(em.Variability(self._control_runs(output)))
        arguments |= {"operator": self.operator, "name": name}
        return em.Stream(output, observed, **arguments)

    def _divided(self) -> tuple[Table, Table]:
        """Return the options for the reader, and the descriptions of the stream's arguments."""
        reading = self.options_for(*READERS)
        described = {key: value for key, value in self.options.items() if key not in reading}
        described |= {"discrepancy": self.discrepancy, "errors": self.errors}
        described["family"] = {"kind": self.family} if isinstance(self.family, str) else self.family
        if "within" in described:
            reading["censored"] = True
        is_read = self.file and not self._may_have_only_bounds
        match self.sd:
            case None:
                pass
            case int() | float() | str() if is_read:
                reading["sd"] = self.sd
            case {"column": str(column), **others} if is_read and not others:
                reading["sd"] = column
            case list() if all(isinstance(column, str) for column in self.sd):
                reading["sd"] = self.sd
            case str() if self.file:
                reading["sd"], described["sd"] = [], {"column": self.sd}
            case list():  # Asymmetric errors: minus and plus.
                reading["sd"], described["sd"] = [], tuple(self.sd)
            case _:
                reading["sd"], described["sd"] = [], self.sd
        if columns := list(columns_in(described)):
            reading["ignore"] = [*reading.get("ignore", ()), *columns]
        return reading, described

    @property
    def _may_have_only_bounds(self) -> bool:
        return self.value is None and any(columns_in(self.options.get("within")))

    def _observations(self, output: str, reading: Table) -> tuple[Any, xr.DataArray | None]:
        """Take the column or variable with the output's name, unless the study chooses another."""
        if not self.file:
            return self.value, None
        if self.value is None and "across" not in reading:
            with suppress(NoSuchColumn):
                return em.read_observations(self.file, output, **reading)
            if self._may_have_only_bounds:
                self._check_no_values(reading)
                return None, None
        return em.read_observations(self.file, self.value, **reading)  # type: ignore[arg-type]

    def _check_no_values(self, reading: Table) -> None:
        """Refuse to take a file for bounds alone if another of its columns could hold values."""
        assert self.file
        try:
            candidates = [str(em.read_observations(self.file, **reading)[0].name)]
        except AmbiguityError as error:
            candidates = error.choices
        if candidates:
            raise InputError(
                f"Beside its bounds, {self.file.name} has {candidates}. Name the measured values "
                "with value=, or list the columns in coords= or ignore=."
            )

    def _column(self, observed: Any, reading: Table, has_units: bool, name: str) -> xr.DataArray:
        """Read another column at the observations' coordinates. A count has none of their units."""
        assert self.file
        taken = [*as_list(reading.get("sd")), *reading.get("limits", ())]
        taken += [] if observed is None else [observed.name]
        options: Table = dict(reading, sd=[], limits=None, ignore=[*reading["ignore"], *taken])
        units = options.pop("units") if isinstance(reading.get("units"), str) else None
        column = em.read_observations(self.file, name, **options)[0]
        if has_units:
            column.attrs = in_units(column.variable, units, is_value=False).attrs
        return column

    def _control_runs(self, output: str) -> xr.DataArray:
        assert self.control
        with open_netcdf(self.control) as runs:
            found = find_column(runs.data_vars, output, f"variable in {self.control} called")
            return cf.decoded(runs)[found].load()


def _with_columns_used(line: str, described: Table) -> str:
    """Amend the line on what was read: the reader left out the columns that the stream uses."""
    used = {key: names for key, value in described.items() if (names := [*columns_in(value)])}
    taken = {name.casefold() for names in used.values() for name in names}
    read, _, left_out = line.partition("; left out: ")
    others = [name for name in left_out.split(", ") if name and name.casefold() not in taken]
    roles = used | ({"left out": others} if others else {})
    if "sd" in described or "errors" in used:
        read = read.replace("; errors: none", "")
    return "; ".join([read, *(f"{key}: {', '.join(names)}" for key, names in roles.items())])


class Joint(Section):
    """Streams whose reported errors have one covariance."""

    streams: list[str]
    covariance: File
