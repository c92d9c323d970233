"""A simulator that is a program, with `{{name}}` in its arguments or its input files."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from emulant.data import cf
from emulant.data.netcdf import is_netcdf
from emulant.data.runs.tabular import from_one_run
from emulant.data.storage import open_netcdf
from emulant.data.tables import read_table
from emulant.errors import InputError, unknown
from emulant.experiments.running.identity import Identity, digest
from emulant.experiments.running.sources import SCRIPTS, loaded_by
from emulant.files import existing

PLACEHOLDER = re.compile(r"\{\{\s*([^{}:]+?)\s*(?::([^{}]*?))?\s*\}\}")
TEMPLATE = re.compile(r"\.(template|tmpl|tpl)$")
SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish")


@dataclass(frozen=True)
class Command:
    """Arguments, the input files by name, and the names of the files that a run writes."""

    arguments: list[str]
    templates: dict[str, str]
    outputs: tuple[str, ...]
    identity: Identity

    @classmethod
    def of(cls, command: Any, template: Any, output: Any, rows: list[dict[str, Any]]) -> "Command":
        words, outputs = _words(command), tuple(map(str, _listed(output)))
        if not outputs or any(Path(n).is_absolute() or ".." in Path(n).parts for n in outputs):
            raise InputError(
                f"output is {output!r}. Name the netCDF file or table that the command writes in "
                "its working folder, as in output='result.csv' (--collect result.csv). Or name a "
                "Python function, as in model.py:run."
            )
        names = {existing(f): TEMPLATE.sub("", Path(f).name) for f in _listed(template)}
        templates = {name: _text(file) for file, name in names.items()}
        own = {Path(name).resolve(): name for name in (*templates, *outputs)} | names
        paths = {word: Path(word).resolve() for word in words if len(word) < 200}
        local = {word: own[path] for word, path in paths.items() if path in own}
        programs = {w: Path(w).absolute() for w in words if w not in local and _runs(w)}
        arguments = [str((local | programs).get(word, word)) for word in words]
        if words[0] in local:
            arguments[0] = f"./{arguments[0]}"
        elif not shutil.which(arguments[0]):
            raise InputError(f"There is no program {words[0]!r}. Check its name and permissions.")
        _check_placeholders([*words, *templates.values()], rows)
        return cls(arguments, templates, outputs, _identity(words, templates, [*programs.values()]))

    def prepare(self, folder: Path, values: dict[str, Any], run: Any) -> list[str]:
        """Fill a run's folder, and return the command to run there."""
        for name, text in self.templates.items():
            (folder / name).write_bytes(os.fsencode(_filled(text, values | {"run": run})))
            if text.startswith("#!"):
                (folder / name).chmod((folder / name).stat().st_mode | 0o100)
        return [_filled(argument, values | {"run": run}) for argument in self.arguments]

    def collect(self, folder: Path) -> xr.Dataset:
        """Return the outputs of a run that has ended."""
        parts = [_read(folder / name) for name in self.outputs]
        return xr.merge(parts, join="exact", compat="no_conflicts")


def _identity(words: list[str], templates: dict[str, str], programs: list[Path]) -> Identity:
    search_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    folders = [*(program.resolve().parent for program in programs), *map(Path, search_path)]
    format_1 = digest([words, templates, [digest([file.read_bytes()]) for file in programs]])
    return Identity.of(digest([words, templates]), loaded_by(programs, folders), format_1)


def _read(file: Path) -> xr.Dataset:
    if not is_netcdf(file):
        return from_one_run(read_table(file))
    with open_netcdf(file) as dataset:
        return cf.decoded(dataset).load()


def _text(file: Path) -> str:
    if not file.is_file():
        raise InputError(f"The template {file} is a folder. List its files.")
    return os.fsdecode(file.read_bytes())  # Bytes that are not UTF-8 pass through unchanged.


def _listed(names: Any) -> list[Any]:
    return [names] if isinstance(names, str | os.PathLike) else list(names or ())


def _words(command: Any) -> list[str]:
    """Split a command before any value is put in, and refuse what only a shell would understand."""
    try:
        if isinstance(command, str):
            command = shlex.split(PLACEHOLDER.sub(lambda m: m[0].replace(" ", "\0"), command))
        words = [str(word).replace("\0", " ") for word in _listed(command)]
    except (TypeError, ValueError):
        words = []
    if not words or {"|", "<", ">", ">>", "2>&1", "&&", "||", ";", "&"} & set(words):
        raise InputError(
            f"The simulator is {command!r:.200}. Give a function, or one program and its "
            "arguments. No shell is used, so put pipes and redirections in a script."
        )
    for i, word in enumerate(words[:-1]):
        shell = any(Path(earlier).name in SHELLS for earlier in words[:i])
        if shell and re.fullmatch(r"-[a-z]*c", word) and PLACEHOLDER.search(words[i + 1]):
            raise InputError(
                f"A shell would read the values in {words[i + 1]!r} as code. Pass them as its "
                """arguments: ["sh", "-c", 'model "$1"', "sh", "{{name}}"]."""
            )
    return words


def _runs(word: str) -> bool:
    """Whether a word names a program or script, which is found from the current folder."""
    executable = os.access(word, os.X_OK) and os.sep in word
    return (executable or Path(word).suffix.lower() in SCRIPTS) and os.path.isfile(word)  # noqa: PTH113


def _filled(text: str, values: dict[str, Any]) -> str:
    return PLACEHOLDER.sub(lambda match: format(values[match[1]], match[2] or ""), text)


def _check_placeholders(texts: list[str], rows: list[dict[str, Any]]) -> None:
    example, used = rows[0], set()
    for match in (match for text in texts for match in PLACEHOLDER.finditer(text)):
        if match[1] not in example:
            raise unknown("parameter", match[1], example)
        try:
            _filled(match[0], example)
        except ValueError as error:
            raise InputError(f"{match[0]} cannot be filled in: {error}. Change it.") from None
        used.add(match[1])
    if name := next((name for name in example if name not in {*used, "run"}), None):
        raise InputError(
            f"The simulator would never see {name}. Write {{{{{name}}}}} in its command or its "
            "template, or drop the column from the design."
        )
    for value in (value for row in rows for value in row.values()):
        if isinstance(value, str) and not value.isprintable():
            raise InputError(f"The value {value!r} has a line break or the like. Remove it.")
