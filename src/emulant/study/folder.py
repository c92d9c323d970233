"""A study's folder of results. They change together, and only when every step has finished."""

import json
import os
import re
from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path

from emulant.data import netcdf
from emulant.data.overwriting import HIDDEN, KIND, check_not_input, check_output
from emulant.errors import InputError
from emulant.files import Version, file_hash, lock, replacing

REPORT = "report.html"
_KEY_DIGITS = 24  # of a step's key, in the name of its waiting file


def stamps(files: Collection[Path]) -> dict[Path, tuple[str, str]]:
    """Return each file's name and hash. A name has as little of the path as tells it apart."""
    folders: dict[str, list[Path]] = {}
    for file in files:
        folders.setdefault(file.name, []).append(file.parent)
    roots = {name: os.path.commonpath(alike) for name, alike in folders.items()}
    return {file: (str(file.relative_to(roots[file.name])), file_hash(file)) for file in files}


def kind_in(name: str) -> str:
    """Return the kind of result in a study's file, such as "posterior" for posterior_plain.nc."""
    return re.split(r"[_.]", name)[0]


class Folder(ExitStack):
    """Finished steps wait in `.emulant/pending` until `publish` moves them all into `path`.

    The manifest holds each published file's key and hash, and the hash that it had before. A step
    with the same key is reused, from either place. From its first use until the end of the `with`
    block, the folder is locked.
    """

    def __init__(self, path: Path, study: Path, inputs: Collection[Path]) -> None:
        super().__init__()
        if path.is_file():
            raise InputError(f"{path} is a file. Give a folder for the results.")
        self.path, self.study, self.hidden = path, study, path / HIDDEN
        self.versions = [Version.of(file) for file in inputs]
        self.waiting: dict[str, str] = {}  # the key of each file to publish
        self.locked = False

    def find(self, name: str, key: str) -> Path | None:
        """Return the file of an earlier step with this key, if there is one."""
        self._claim()
        self._check(name)
        published = self.path / name
        if self._pending(name, key).is_file():
            self.waiting[name] = key
            return self._pending(name, key)
        if published.is_file() and self._entry(name)[:2] == [key, file_hash(published)]:
            return published
        return None

    def subfolder(self, name: str) -> Path:
        """Return a folder within this one, for a step that keeps files of its own."""
        self._claim()
        return self.path / name

    def add(self, name: str, key: str, write: Callable[[Path], object]) -> None:
        """Store a finished step. `write` must be atomic."""
        for version in self.versions:  # The key stands for the inputs as they were.
            version.check()
        write(self._pending(name, key))
        self.waiting[name] = key

    def publish(self) -> None:
        manifest = self._manifest()
        for name, key in self.waiting.items():
            self._check(name)
            file = self.path / name
            earlier = file_hash(file) if file.is_file() else ""
            if earlier and earlier not in self._entry(name) and _is_damaged(file):
                file.rename(f"{file}.damaged-{earlier[:8]}")
            manifest[name] = [key, file_hash(self._pending(name, key)), earlier]
        here = self.path.resolve()  # A relative path still holds when both are moved.
        near = here.anchor == self.study.anchor
        self._note("study", os.path.relpath(self.study, here) if near else str(self.study))
        self._note("manifest.json", json.dumps(manifest, indent=1))
        for name, key in self.waiting.items():
            self._pending(name, key).replace(self.path / name)
        for abandoned in (self.hidden / "pending").glob("*"):
            if re.match(rf"[0-9a-f]{{{_KEY_DIGITS}}}-|\.\w+\.partial", abandoned.name):
                abandoned.unlink()

    def _claim(self) -> None:
        if self.locked:
            return
        try:
            self.hidden.mkdir(parents=True, exist_ok=True)
            self.locked = lock(self.enter_context((self.hidden / "lock").open("a")))
        except OSError as error:
            raise InputError(f"Cannot write in {self.path}: {error.strerror}.") from error
        if not self.locked:
            raise InputError(
                f"Another study is running in {self.path}. Wait for it, or choose another folder."
            )
        self._check_owner()
        self._check(REPORT)  # It comes last, which would be late for a refusal.

    def _check_owner(self) -> None:
        """Refuse the folder of another study, but not of this one before it was moved or copied."""
        note = self.hidden / "study"
        if not note.exists() or note.read_text("utf-8") == self.study.name:  # As `demo` leaves it.
            return
        owner = (self.path / note.read_text("utf-8")).resolve()
        if owner.is_file() and file_hash(owner) != file_hash(self.study):
            raise InputError(
                f"{self.path} holds the results of {owner}, which those of {self.study} would "
                f"replace. Choose another folder or, to replace them, delete {note}."
            )

    def _check(self, name: str) -> None:
        """Refuse to replace a file that is not as emulant left it, unless it is only damaged."""
        file, hashes = self.path / name, self._entry(name)[1:]
        check_not_input(file, (version.path for version in self.versions))
        if file.is_dir():
            raise InputError(f"{file} is a folder. Move it, or put the results elsewhere.")
        if not hashes:
            check_output(file, kind_in(name))
        elif file.exists() and file_hash(file) not in hashes and not _is_damaged(file):
            raise InputError(
                f"{file} has been changed since the study wrote it, and will not be replaced. "
                "Move or delete it, or choose another folder."
            )

    def _pending(self, name: str, key: str) -> Path:
        return self.hidden / "pending" / f"{key[:_KEY_DIGITS]}-{name}"

    def _note(self, name: str, text: str) -> None:
        with replacing(self.hidden / name) as scratch:
            scratch.write_text(text, "utf-8")

    def _entry(self, name: str) -> list[str]:
        return self._manifest().get(name, [])

    def _manifest(self) -> dict[str, list[str]]:
        try:
            return dict(json.loads((self.hidden / "manifest.json").read_text()))
        except (OSError, ValueError):
            return {}


def _is_damaged(file: Path) -> bool:
    """Whether a file should be netCDF, but nothing can be read from it."""
    try:
        netcdf.mark(file, KIND)
    except netcdf.DamagedFile:
        return file.suffix == ".nc"
    return False
