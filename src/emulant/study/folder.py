"""A study's folder of results. They change together, and only when every step has finished."""

import json
import os
import shutil
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from emulant.data.storage import replacing
from emulant.errors import InputError
from emulant.report.page import file_hash


def stamps(files: Collection[Path]) -> dict[Path, tuple[str, str]]:
    """Return each file's name and hash. A name has as little of the path as tells it apart."""
    folders: dict[str, list[Path]] = {}
    for file in files:
        folders.setdefault(file.name, []).append(file.parent)
    roots = {name: os.path.commonpath(alike) for name, alike in folders.items()}
    return {file: (str(file.relative_to(roots[file.name])), file_hash(file)) for file in files}


def refuse_overwriting(output: Path, inputs: Iterable[Path]) -> None:
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise InputError(f"The result {output} would replace an input. Choose another --output.")


@dataclass(frozen=True)
class Folder:
    """Finished steps wait in `.emulant/pending` until `publish` moves them all into `path`.

    The manifest holds the key and the hash of each published file. A step with the same key is
    reused, from either place, unless its file has been changed since.
    """

    path: Path
    inputs: Iterable[Path]
    waiting: dict[str, str] = field(default_factory=dict)  # the key of each file to publish

    def __post_init__(self) -> None:
        if self.path.is_file():
            raise InputError(f"{self.path} is a file. Give a folder for the results.")

    def find(self, name: str, key: str) -> Path | None:
        """Return the file of an earlier step with this key, if there is one."""
        published = self.path / name
        if self._pending(name, key).is_file():
            self.waiting[name] = key
            return self._pending(name, key)
        if published.is_file() and self._manifest().get(name) == [key, file_hash(published)]:
            return published
        return None

    def add(self, name: str, key: str, write: Callable[[Path], object]) -> None:
        """Store a finished step. `write` must be atomic."""
        refuse_overwriting(self.path / name, self.inputs)
        write(self._pending(name, key))
        self.waiting[name] = key

    def publish(self) -> None:
        manifest = self._manifest()
        for name, key in self.waiting.items():
            manifest[name] = [key, file_hash(self._pending(name, key))]
        with replacing(self.path / ".emulant" / "manifest.json") as scratch:
            scratch.write_text(json.dumps(manifest, indent=1))
        for name, key in self.waiting.items():
            self._pending(name, key).replace(self.path / name)
        shutil.rmtree(self.path / ".emulant" / "pending", ignore_errors=True)

    def _pending(self, name: str, key: str) -> Path:
        return self.path / ".emulant" / "pending" / f"{key[:24]}-{name}"

    def _manifest(self) -> dict[str, list[str]]:
        try:
            return dict(json.loads((self.path / ".emulant" / "manifest.json").read_text()))
        except (OSError, ValueError):
            return {}
