"""Steps that are stored under a key of their inputs, and reused while those stay the same."""

import hashlib
import json
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from emulant.errors import EmulantWarning, warn
from emulant.files import FilePath, existing
from emulant.report.page import write_report
from emulant.report.results import warnings_of
from emulant.sampling import Progress
from emulant.study.file import Study
from emulant.study.folder import REPORT, Folder, kind_in, stamps
from emulant.study.inputs import files_of
from emulant.study.results import headed, load, save
from emulant.study.sections import Section, Table

# Part of every key. Results under keys without it may rest on a stale read of their files.
KEYS = 2


@dataclass
class Steps:
    """Each step has a key, made from its own settings and the keys of the steps that it uses."""

    study: Study
    files: dict[Path, tuple[str, str]]  # each input's name and hash
    folder: Folder
    progress: Progress
    results: dict[str, Any] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)

    def take(self, name: str, title: str, inputs: Any, compute: Callable[[], Any]) -> Any:
        """Return the result of a step: an earlier one with the same inputs, or else a new one."""
        file = f"{name}.nc"
        self.keys[name] = self.key(inputs)
        if found := self.folder.find(file, self.keys[name]):
            self.results[name] = load(found)
            title += " (reused)"
        else:
            self.progress(title, 0)
            self.results[name] = compute()
            write = partial(save, self.results[name], kind=kind_in(name))
            self.folder.add(file, self.keys[name], write)
        self.progress(title, 1)
        return self.results[name]

    def reporter(self, title: str) -> Progress:
        """Return a function that shows the progress within a step, but never its end."""
        return lambda _, fraction: self.progress(title, min(fraction, 0.99))

    def report(self) -> None:
        """Write the report of all the steps so far, unless none of them has changed."""
        study, title, hashes = self.study, "Writing the report", dict(self.files.values())
        key = self.key([hashes, self.keys])
        if not self.folder.waiting and self.folder.find(REPORT, key):
            title += " (reused)"
        else:
            self.progress(title, 0)
            facts: Table = {"title": study.title, "description": study.description}
            facts |= {"truth": study.truth, "seeds": {"study": study.seed}, "inputs": hashes}
            write = partial(write_report, results=headed(self.results), **facts)
            self.folder.add(REPORT, key, write)
        self.progress(title, 1)

    def key(self, inputs: Any, *, any_version: bool = False) -> str:
        """Return a hash of parts of the study, of the files they name, and of emulant's version."""

        def plain(value: Any) -> Any:
            if isinstance(value, Path):
                return [self.files[file] for file in files_of(value)]
            if isinstance(value, Section):  # Only what the file states: later versions add keys.
                return {key: item for key, item in value if key in value.model_fields_set}
            return str(value)

        versioned = inputs if any_version else [KEYS, version("emulant"), inputs]
        return hashlib.sha256(json.dumps(versioned, default=plain).encode()).hexdigest()


@contextmanager
def steps_of(
    study: Study, path: FilePath, output: FilePath, progress: Progress | None
) -> Iterator[Steps]:
    """Yield the steps of the study in a file. If all succeed, publish them and their warnings."""
    inputs = [existing(path), *files_of(study)]
    with Folder(Path(output).expanduser(), inputs[0], inputs) as folder:
        steps = Steps(study, stamps(inputs), folder, progress or (lambda *_: None))
        with warnings.catch_warnings():  # Reused results have warnings too: all are issued below.
            warnings.simplefilter("ignore", EmulantWarning)
            yield steps
            steps.report()
        folder.publish()
    texts: dict[str, str] = {}
    for name, result in steps.results.items():
        is_aside = name.startswith(("comparison_", "posterior_", "emulator_", "validation_"))
        aside = f"In {name}.nc: " if is_aside else ""
        texts |= {text: aside + text for text in warnings_of(result) if text not in texts}
    warn(texts.values())
