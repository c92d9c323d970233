"""Turn the plain values of a study file into the library's objects.

`{ kind = "student_t", df = 4 }` stands for `StudentT(df=4)`, and so for every prior, error term and
family. They are found by their classes' names, so a new one needs no code here.
"""

import inspect
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import emulant as em
from emulant import priors
from emulant.calibration.families import Family
from emulant.calibration.streams import check_rows
from emulant.data.netcdf import is_netcdf
from emulant.errors import InputError, LimitError, unknown
from emulant.files import existing
from emulant.study.options import check_known
from emulant.study.results import load

# Public classes of the same packages that describe no prior, error term or family.
_NOT_DESCRIPTIONS = ("Stream", "JointStreams", "Problem", "Family", "InferredLikelihood")


def built(value: Any, column: Callable[[str], Any] | None = None) -> Any:
    """Return a value with an object for each table in it that has a `kind`, `file` or `column`.

    >>> built({"a": [{"kind": "log_uniform", "lower": 1, "upper": 10}]})
    {'a': [LogUniform(lower=1, upper=10)]}
    """
    match value:
        case {"kind": str(kind), **arguments}:
            return _instance(kind, built(arguments, column))
        case {"file": Path() as file}:
            return load(file) if is_netcdf(file) else read_matrix(file)
        case {"column": str(name), **others} if column and not others:
            return column(name)
        case dict():
            return {key: built(item, column) for key, item in value.items()}
        case list() | tuple():
            return type(value)(built(item, column) for item in value)
    return value


def columns_in(value: Any) -> Iterator[str]:
    """Yield the name in each `{ column = "..." }`, at any depth."""
    match value:
        case {"column": str(name), **others} if not others:
            yield name
        case dict():
            yield from columns_in(list(value.values()))
        case list() | tuple():
            for item in value:
                yield from columns_in(item)


def _instance(kind: str, arguments: dict[str, Any]) -> Any:
    name = kind.casefold().replace("_", "")
    if name not in _kinds():
        raise unknown("kind", kind, _kinds())
    cls = _kinds()[name]
    if issubclass(cls, priors.Prior):  # These can also be truncated.
        return priors.from_dict({"kind": name, **arguments})
    check_known(f"argument of {kind} called", arguments, inspect.signature(cls).parameters)
    try:
        return cls(**arguments)
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"The arguments of {kind} are wrong: {error}.") from None


def _kinds() -> dict[str, type]:
    """Return the public classes of priors and calibration, and the user's families, by name."""
    public = [getattr(em, name) for name in dir(em) if name[0].isupper()]
    ours = [c for c in public if c.__module__.startswith(("emulant.priors", "emulant.calibration"))]
    users = [c for c in _descendants(Family) if not c.__module__.startswith("emulant.")]
    classes = [c for c in (*users, *ours, priors.SciPy) if c.__name__ not in _NOT_DESCRIPTIONS]
    return {cls.__name__.casefold(): cls for cls in classes}


def _descendants(cls: type) -> Iterator[type]:
    children: list[type] = cls.__subclasses__()
    for child in children:
        yield child
        yield from _descendants(child)


def read_matrix(path: Path) -> Any:
    with existing(path).open(encoding="utf-8-sig") as file:
        try:
            return np.loadtxt(map(_spaced, file), ndmin=2)
        except LimitError:
            raise
        except ValueError as error:
            raise InputError(
                f"{path} is not a matrix ({str(error).split(';')[0].rstrip('.')}). Give rows of "
                "numbers in UTF-8, with no header and no empty cell."
            ) from None


def _spaced(line: str) -> str:
    """Part a row's numbers by spaces. Between semicolons or tabs, a comma is a decimal mark."""
    comma = "." if re.search(r"\d\"?[;\t]", line) else " "
    line = line.replace(",", comma).replace(";", " ").replace('"', " ")
    check_rows(len(line.split()))
    return line
