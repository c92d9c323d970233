"""A simulator that is a Python function."""

import pickle
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
import xarray as xr

from emulant.data.runs.tabular import from_one_run
from emulant.errors import InputError, unknown
from emulant.experiments.running import call, format_1
from emulant.experiments.running.identity import Identity, digest, hash_callable
from emulant.experiments.running.sources import loaded_by, module_files
from emulant.files import existing


@dataclass(frozen=True)
class Function:
    """A pickled function or its pickled name, with the folder and search path that it needs."""

    pickled: bytes
    home: str
    path: list[str]
    identity: Identity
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
            _check_defined(name.partition(".")[0], file)
            folders = list(map(Path, path))
            packages = module_files(function.rpartition(":")[0], folders)
            files = loaded_by([file, *packages], folders)
            identity = Identity.of(name, files, digest([name, file.read_bytes()]))
        else:
            definition, files = hash_callable(function, list(map(Path, path)))
            identity = Identity.of(definition, files, digest(format_1.ingredients(function, set())))
        try:
            if callable(function):
                call.arguments(function, example, 0)
            return cls(cloudpickle.dumps(function), str(Path.cwd()), path, identity)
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
