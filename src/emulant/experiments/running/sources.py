"""The user's own source files that a simulator loads, found without running any of them."""

import ast
import re
import site
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from importlib.machinery import all_suffixes
from pathlib import Path

SCRIPTS = (".py", ".r", ".jl", ".sh", ".pl", ".m", ".jar")


def is_own(file: Path) -> bool:
    """Whether a file lies outside Python, its installed packages and emulant."""
    return not any(file.resolve().is_relative_to(folder) for folder in _libraries())


def loaded_by(files: Iterable[Path], folders: Sequence[Path]) -> set[Path]:
    """Return these files and those that they load, directly or through others.

    Python's imports are looked for in `folders`. A script in another language is taken to load
    each script beside it that it names.
    """
    found, waiting = set[Path](), list(files)
    while waiting:
        file = waiting.pop().resolve()
        if file not in found:
            found.add(file)
            waiting += _imported(file, folders) if file.suffix == ".py" else _mentioned(file)
    return found


def module_files(name: str, folders: Sequence[Path]) -> Iterator[Path]:
    """Yield the user's files that importing a dotted name would run, with those of its packages."""
    for part in name.split("."):
        endings = [*all_suffixes(), "/__init__.py"]
        choices = (folder / f"{part}{ending}" for folder in folders for ending in endings)
        if (file := next(filter(Path.is_file, choices), None)) and is_own(file):
            yield file
        folders = [folder / part for folder in folders if (folder / part).is_dir()]


@cache
def _libraries() -> list[Path]:
    python = (sysconfig.get_path(name) for name in ("stdlib", "platstdlib"))
    folders = [*python, *site.getsitepackages(), site.getusersitepackages()]
    return [*(Path(folder).resolve() for folder in folders), Path(__file__).resolve().parents[2]]


def _imported(file: Path, folders: Sequence[Path]) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # The run will fail and say why, or uses another Python.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from module_files(alias.name, folders)
        elif isinstance(node, ast.ImportFrom):
            start = file.parents[node.level - 1 : node.level] if node.level else folders
            for alias in node.names:  # Each name may be a module too.
                name = f"{node.module}.{alias.name}" if node.module else alias.name
                yield from module_files(name, start)


def _mentioned(file: Path) -> Iterator[Path]:
    with file.open("rb") as stream:
        is_script = file.suffix.lower() in SCRIPTS or stream.read(2) == b"#!"
    if is_script:
        words = set(re.findall(r"[\w.-]+", file.read_text("utf-8", "replace")))
        for other in file.parent.iterdir():
            if other.name in words and other.suffix.lower() in SCRIPTS and other.is_file():
                yield other
