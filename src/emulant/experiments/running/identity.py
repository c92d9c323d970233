"""What a simulator consists of, as hashes, so that a campaign can tell when it has changed."""

import copyreg
import dis
import hashlib
import inspect
import random
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from emulant.experiments.running.sources import is_own, loaded_by, module_files
from emulant.files import file_hash

# A generator's state moves whenever it is used, and another draw is still the same simulator.
_GENERATORS = np.random.Generator, np.random.RandomState, random.Random


def digest(parts: Iterable[Any]) -> str:
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()


@dataclass(frozen=True)
class Identity:
    """The hash of a simulator's `definition`, and that of each source file that it loads.

    `format_1` is the shallower hash by which campaign folders of that format know it.
    """

    definition: str
    files: dict[Path, str]
    format_1: str

    @classmethod
    def of(cls, definition: str, files: Iterable[Path], format_1: str) -> Self:
        return cls(definition, {file: file_hash(file) for file in sorted(files)}, format_1)

    @property
    def parts(self) -> dict[str, str]:
        """The hashes under names that stay the same when the files move to another folder."""
        alike: dict[str, list[str]] = {"its definition": [self.definition]}
        for file, contents in self.files.items():
            alike.setdefault(file.name, []).append(contents)
        return {name: digest(sorted(hashes)) for name, hashes in alike.items()}

    def is_current(self) -> bool:
        """Whether the files are still as they were."""
        return all(file.is_file() and file_hash(file) == old for file, old in self.files.items())


def hash_callable(function: Any, folders: Sequence[Path]) -> tuple[str, set[Path]]:
    """Return a hash of the code and objects that a callable can reach, and its source files."""
    hasher = _Hasher(folders)
    return hasher.hash(function), loaded_by(hasher.files, folders)


class _Hasher:
    """Hashes objects by value. A pickle will not do: it differs from one session to the next."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = folders
        self.files: set[Path] = set()
        self.seen: dict[int, tuple[Any, str]] = {}  # Holding each object keeps its id its own.

    def hash(self, thing: Any) -> str:
        if type(thing) in (bool, int, float, complex, str, bytes, type(None)):
            return repr(thing)
        if id(thing) not in self.seen:
            self.seen[id(thing)] = thing, "itself"
            self.seen[id(thing)] = thing, digest(map(self.hash, self.contents(thing)))
        return self.seen[id(thing)][1]

    def contents(self, thing: Any) -> Iterable[Any]:
        """Return the objects that decide what this one does."""
        match thing:
            case list() | tuple():
                return thing
            case set() | frozenset():
                return sorted(map(self.hash, thing))
            case dict():
                return [*thing.keys(), *thing.values()]
            case np.ndarray():
                return _array_contents(thing)
            case xr.Dataset():
                return [dict(thing.variables), thing.attrs]
            case xr.DataArray():
                return [thing.variable, dict(thing.coords.variables), thing.attrs]
            case pd.DataFrame() | pd.Series():
                return [thing.to_numpy(), *thing.axes]
            case ModuleType():
                return [thing.__name__, self.note(thing)]
            case CodeType():
                return [thing.co_code, thing.co_names, thing.co_varnames, thing.co_consts]
            case FunctionType():
                return self.function_contents(thing)
            case type():
                return self.class_contents(thing)
            case property():
                return [thing.fget]
        if inspect.ismethod(thing):
            return [thing.__func__, thing.__self__]
        return [type(thing), *([] if isinstance(thing, _GENERATORS) else _state(thing))]

    def function_contents(self, function: FunctionType) -> Iterator[Any]:
        yield function.__qualname__
        if not self.note(sys.modules.get(function.__globals__.get("__name__", ""))):
            yield getattr(function, "__wrapped__", None)  # A library's decorator.
            yield from filter(_is_data, _closure(function))
            return
        yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
        yield vars(function)
        steps = list(_instructions(function.__code__))
        for name in (step.argval for step in steps if step.opname == "IMPORT_NAME"):
            self.files.update(module_files(name, self.folders))
        read = (step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
        attributes = [step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")]
        for used in [*_closure(function), *_picked(function.__globals__, read)]:
            yield used
            if isinstance(used, ModuleType) and self.note(used):
                yield from _picked(vars(used), attributes)

    def class_contents(self, cls: type) -> Iterator[Any]:
        yield cls.__qualname__
        if self.note(sys.modules.get(cls.__module__)):
            yield cls.__bases__
            members = vars(cls).items()
            yield {k: v for k, v in members if inspect.isfunction(v) or not k.startswith("__")}

    def note(self, module: ModuleType | None) -> bool:
        """Return whether a module is the user's own and, if the runs import it, note its file."""
        if module is None or module.__name__ == "__main__":  # Its functions are sent whole.
            return True
        file = vars(module).get("__file__")
        if not (file and Path(file).is_file() and is_own(Path(file))):
            return False
        self.files.add(Path(file))
        return True


def _array_contents(array: np.ndarray[Any, Any]) -> list[Any]:
    if array.dtype.hasobject:
        return [array.tolist()]
    return [array.shape, str(array.dtype), hashlib.sha256(array.tobytes()).hexdigest()]


def _state(thing: Any) -> list[Any]:
    """Return what a copy of an object would be made from. An open file or a lock has nothing."""
    with suppress(Exception):  # These call the methods of any class at all.
        return [thing.__wrapped__]  # A cached or compiled function.
    with suppress(Exception):
        return [thing.__array__()]
    with suppress(Exception):
        reduce = copyreg.dispatch_table.get(type(thing))
        recipe = reduce(thing) if reduce else thing.__reduce_ex__(4)
        parts = [recipe] if isinstance(recipe, str) else recipe
        return [list(part) if isinstance(part, Iterator) else part for part in parts]
    return []


def _is_data(thing: Any) -> bool:
    """Whether something in a library function's closure is an argument, and not a cache."""
    return not isinstance(thing, dict | set)


def _closure(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The cell is empty.
            yield cell.cell_contents


def _picked(namespace: Mapping[str, Any], names: Iterable[str]) -> list[Any]:
    return [namespace[name] for name in names if name in namespace and name != "__file__"]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _instructions(inner)
