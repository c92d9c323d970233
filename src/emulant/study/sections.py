"""What the tables of a study file share: paths, and keys that are a function's arguments."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, model_validator

from emulant.data import operators
from emulant.errors import InputError
from emulant.study.options import check_known, checked, options_of

Table = dict[str, Any]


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


def with_files_located(value: Any, info: ValidationInfo) -> Any:
    """Resolve the path of each `{ file = "..." }`, at any depth."""
    match value:
        case {"file": str(path), **others} if not others:
            return {"file": _located(Path(path), info)}
        case dict():
            return {key: with_files_located(item, info) for key, item in value.items()}
        case list():
            return [with_files_located(item, info) for item in value]
    return value


def arguments_of(*functions: Callable[..., Any], without: tuple[str, ...] = ()) -> AfterValidator:
    return AfterValidator(lambda table: checked(table, *functions, without=without))


def readable_by(build: Callable[[Any], object]) -> AfterValidator:
    """Keep a plain value, once `build` has accepted it."""

    def check(value: Any) -> Any:
        try:
            build(value)
        except TypeError as error:
            raise InputError(f"{value!r} holds a value of the wrong type ({error}).") from None
        return value

    return AfterValidator(check)


def _name(name: str) -> None:
    if not re.fullmatch(r"[\w-]{1,60}", name):
        raise InputError(f"{name!r} goes into a file's name. Use letters, digits, - and _ only.")


Name = Annotated[str, readable_by(_name)]
File = Annotated[Path, AfterValidator(_located)]
Operator = Annotated[Table | list[Table] | None, readable_by(operators.from_dict)]


class Section(BaseModel):
    """A table of the file. Keys beyond its fields are `options`, for the functions it `passes`."""

    model_config = ConfigDict(frozen=True, extra="allow", allow_inf_nan=False)
    passes: ClassVar[tuple[Callable[..., Any], ...]] = ()
    withholds: ClassVar[tuple[str, ...]] = ()  # their arguments that the study supplies itself

    @property
    def options(self) -> Table:
        return self.model_extra or {}

    def options_for(self, *functions: Callable[..., Any]) -> Table:
        """Return the options that are arguments of these functions."""
        return {k: v for k, v in self.options.items() if k in options_of(*functions)}

    @model_validator(mode="before")
    @classmethod
    def _with_checked_options(cls, table: Any, info: ValidationInfo) -> Any:
        if not isinstance(table, dict):
            return table
        valid = {**cls.model_fields, **options_of(*cls.passes, without=cls.withholds)}
        check_known("key", table, valid)
        extra = {key: value for key, value in table.items() if key not in cls.model_fields}
        return table | with_files_located(checked(extra, *cls.passes), info)
