"""Calling a named function in this process, as its files are now."""

import importlib
import pickle
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from types import ModuleType

from emulant.experiments.running.functions import Function
from emulant.experiments.running.sources import is_own


@contextmanager
def imported(function: Function) -> Iterator[Callable[..., object]]:
    """Yield the function itself. Earlier imports of its modules are set aside meanwhile."""
    names = {file.name for file in function.identity.files}
    earlier, search_path = _forget(names), sys.path
    sys.path = [*function.path, *search_path]
    try:
        importlib.invalidate_caches()
        with chdir(function.home):  # A module may read files as it is imported.
            found = pkgutil.resolve_name(pickle.loads(function.pickled))
        yield found
    finally:
        sys.path = search_path
        _forget(names)
        sys.modules.update(earlier)


def _forget(file_names: set[str]) -> dict[str, ModuleType]:
    """Take out, and return, the user's imported modules whose files have these names."""
    forgotten = {}
    for name, module in list(sys.modules.items()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        if name != "__main__" and file.name in file_names and is_own(file):
            forgotten[name] = sys.modules.pop(name)
    return forgotten
