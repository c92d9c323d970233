"""A simulator that is a Python function."""

import hashlib
import inspect
import pickle
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import xarray as xr

from emulant.data.runs.tabular import from_one_run
from emulant.data.storage import existing
from emulant.errors import InputError, unknown
from emulant.experiments.running import call


@dataclass(frozen=True)
class Function:
    """A pickled function or its pickled name, with the folder and search path that it needs."""

    pickled: bytes
    home: str
    path: list[str]
    fingerprint: str
    outputs: tuple[str, ...] = ()

    @classmethod
    def of(cls, function: Any, example: dict[str, Any]) -> "Function":
        """Take a callable, "file.py:function" or "package.module:function"."""
        path = [str(Path(entry).absolute()) for entry in (*sys.path, "")]
        if isinstance(function, str):
            module, name = function.rsplit(":", 1)
            file = _source_file(module)
            if module.endswith(".py") or not find_spec(module.split(".")[0]):
                path, function = [str(file.parent), *path], f"{file.stem}:{name}"
            parts: Any = [name, file.read_bytes()]
            _check_defined(name.partition(".")[0], file)
        else:
            parts = _ingredients(function, set())
        try:
            if callable(function):
                call.arguments(function, example, 0)
            return cls(cloudpickle.dumps(function), str(Path.cwd()), path, digest(parts))
        except (TypeError, pickle.PicklingError) as error:
            raise InputError(
                f"The simulator cannot be called in another process: {error}. It must take "
                f"{list(example)} as keywords or as one dict, and open its files itself."
            ) from error

    def prepare(self, folder: Path, values: dict[str, Any], run: Any) -> list[str]:
        """Fill a run's folder, and return the command to run there."""
        request = self.home, self.path, self.pickled, values, run
        (folder / call.REQUEST).write_bytes(pickle.dumps(request))
        return [sys.executable, "-P", "-u", call.__file__]

    def collect(self, folder: Path) -> xr.Dataset:
        """Return the outputs of a run that has ended."""
        result = pickle.loads((folder / call.REPLY).read_bytes())
        if isinstance(result, xr.Dataset):
            return result
        if isinstance(result, pd.DataFrame):
            return from_one_run(result.reset_index(drop=not any(result.index.names)))
        if not isinstance(result, Mapping):
            result = {getattr(result, "name", None) or "output": result}
        return xr.Dataset({str(name): _labelled(name, value) for name, value in result.items()})


def digest(parts: Any) -> str:
    return hashlib.sha256(repr(list(parts)).encode()).hexdigest()


def _labelled(name: str, value: Any) -> xr.DataArray:
    if isinstance(value, xr.DataArray | pd.Series):
        return xr.DataArray(value)
    array = np.asarray(value)
    return xr.DataArray(array, dims=[f"{name}_dim_{axis + 1}" for axis in range(array.ndim)])


def _source_file(module: str) -> Path:
    try:
        spec = None if module.endswith(".py") else find_spec(module)
    except ImportError:
        spec = None
    return existing(spec.origin if spec and spec.origin else module.removesuffix(".py") + ".py")


def _check_defined(name: str, file: Path) -> None:
    """Refuse a name that the file never spells, without running the file."""
    text = file.read_text("utf-8", "replace") if file.suffix == ".py" else name
    if name not in re.findall(r"\w+", text) and not re.search(r"import \*|__getattr__", text):
        raise unknown(f"function in {file.name} called", name, re.findall(r"(?m)^def (\w+)", text))


def _ingredients(thing: Any, seen: set[int]) -> Iterator[Any]:
    """Yield a function's source, the plain values that it uses, and so for its module's helpers."""
    parts: Any = ()
    if isinstance(thing, int | float | str | bytes | Path | None):
        yield thing
    elif isinstance(thing, np.ndarray | np.generic | xr.DataArray | pd.DataFrame | pd.Series):
        yield digest(np.ravel(thing).tolist())
    elif isinstance(thing, Mapping):
        parts = [*thing.keys(), *thing.values()]
    elif isinstance(thing, list | tuple):
        parts = thing
    elif isinstance(thing, partial):
        parts = thing.func, thing.args, thing.keywords
    elif inspect.ismethod(thing):
        parts = thing.__func__, getattr(thing.__self__, "__dict__", None)
    elif inspect.isfunction(thing) and id(thing) not in seen:
        seen.add(id(thing))
        yield _source(thing)
        used = inspect.getclosurevars(thing)
        parts = [thing.__defaults__, thing.__kwdefaults__, used.nonlocals] + [
            value
            for _, value in sorted(used.globals.items())
            if not callable(value) or getattr(value, "__module__", None) == thing.__module__
        ]
    elif not seen and inspect.ismethod(method := getattr(thing, "__call__", None)):  # noqa: B004
        parts = [method]
    for part in parts:
        yield from _ingredients(part, seen)


def _source(function: Any) -> Any:
    try:
        return inspect.getsource(function)
    except OSError:  # It was typed at a prompt.
        code = function.__code__
        return code.co_code, code.co_names, [c for c in code.co_consts if not inspect.iscode(c)]
