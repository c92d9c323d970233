"""Resuming a campaign folder of format 1, whose runs record a shallower hash of their simulator.

Never change what `ingredients` yields: those hashes must come out as they did.
"""

import inspect
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from emulant.data.overwriting import HIDDEN
from emulant.errors import InputError, warn
from emulant.experiments.running.identity import digest
from emulant.files import replacing


def adopted(campaign: Path, recorded: str, present: dict[str, str]) -> dict[str, str]:
    """Return the parts of the simulator that first resumed the runs with this `recorded` hash."""
    note = campaign / HIDDEN / f"{recorded}.json"
    if note.exists():
        return dict(json.loads(note.read_text()))
    with suppress(InputError), replacing(note) as scratch:  # The folder may be read-only.
        scratch.write_text(json.dumps(present))
    warning = (
        f"An earlier emulant made the runs in {campaign}, and did not record the objects and "
        "modules that the simulator uses. If any has changed since, choose another folder."
    )
    warn([warning])
    return present


def ingredients(thing: Any, seen: set[int]) -> Iterator[Any]:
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
        yield from ingredients(part, seen)


def _source(function: Any) -> Any:
    try:
        return inspect.getsource(function)
    except OSError:  # It was typed at a prompt.
        code = function.__code__
        return code.co_code, code.co_names, [c for c in code.co_consts if not inspect.iscode(c)]
