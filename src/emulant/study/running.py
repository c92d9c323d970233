"""Run the steps of a study, reusing those whose inputs have not changed."""

import hashlib
import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import emulant as em
from emulant.data.ensemble import output_names
from emulant.errors import EmulantWarning, warn
from emulant.files import FilePath, existing
from emulant.report.page import write_report
from emulant.report.results import warnings_of
from emulant.sampling import Progress
from emulant.study.file import Section, Study, Table, read_study
from emulant.study.folder import REPORT, Folder, kind_in, stamps
from emulant.study.inputs import check_names, ensemble_of, files_of, spelt_like, streams_of
from emulant.study.results import headed, load, save

# Part of every key. Results under keys without it may rest on a stale read of their files.
KEYS = 2


def run_study(
    path: FilePath,
    output: FilePath,
    *,
    data: FilePath | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Do the study that a file describes, and write its results and `report.html` to a folder.

    Parameters
    ----------
    path
        The study file.
    output
        The folder. Its earlier results stay as they are until every step has finished, and a step
        is reused if its inputs have not changed.
    data
        The folder that the file's paths call `{data}`. By default, that in EMULANT_DATA.
    progress
        Called with the name of each step and the fraction of it that is done.

    Returns
    -------
    dict
        Each result under the stem of its file: "emulator", "validation", "posterior" and so on.
    """
    study = read_study(path, data)
    inputs = [existing(path), *files_of(study)]
    with Folder(Path(output).expanduser(), inputs[0], inputs) as folder:
        run = _Run(study, streams_of(study), stamps(inputs), folder, progress or (lambda *_: None))
        with warnings.catch_warnings():  # Reused results have warnings too: all are issued below.
            warnings.simplefilter("ignore", EmulantWarning)
            run.everything()
        folder.publish()
    doubts: dict[str, str] = {}
    for name, result in run.results.items():
        aside = f"In {name}.nc: " if name.startswith(("comparison_", "posterior_")) else ""
        doubts |= {text: aside + text for text in warnings_of(result) if text not in doubts}
    warn(doubts.values())
    return run.results


@dataclass
class _Run:
    """Each step has a key, made from its own settings and the keys of the steps that it uses."""

    study: Study
    streams: list[em.Stream]
    files: dict[Path, tuple[str, str]]
    folder: Folder
    progress: Progress
    results: dict[str, Any] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)

    def everything(self) -> None:
        study, read = self.study, partial(ensemble_of, self.study)
        runs = [study.ensemble, study.zonal, study.zonal and study.seed, study.summaries]
        if study.zonal:
            ensemble = self.step("zonal_runs", "Running the zonal model", runs, read)
        else:
            ensemble = read()
        self.streams = spelt_like(self.streams, output_names(ensemble))
        check_names(study, ensemble)
        fit = partial(em.fit, ensemble, **study.emulator)
        emulator = self.step("emulator", "Fitting the emulator", [runs, study.emulator], fit)
        if emulator.ensemble is None:  # A large ensemble is not saved with its emulator.
            emulator = replace(emulator, ensemble=ensemble)
        inputs = [self.keys["emulator"], study.validation, study.seed]
        validate = partial(em.validate, emulator, rng=study.seed, **study.validation)
        self.step("validation", "Validating the emulator", inputs, validate)
        if study.sensitivity is not None:
            self.analyse(emulator, study.sensitivity)
        if self.streams:
            self.calibrate("posterior", "Calibrating", lambda: emulator)
            self.compare(emulator)
            for name, changes in study.compare.emulators.items():
                title = f"Calibrating ({name})"
                self.calibrate(f"posterior_{name}", title, partial(fit, **changes), changes)
            self.project(emulator)
        self.report()

    def analyse(self, emulator: em.Emulator, options: Table) -> None:
        inputs = [self.keys["emulator"], self.study.streams, self.study.assumptions]
        given: Table = self.study.assumptions | {"streams": self.streams}
        indices = partial(em.sensitivity, emulator, **given, **options)
        self.step("sensitivity", "Finding which parameters matter", [inputs, options], indices)
        if self.streams:
            self.step("screening", "Screening", inputs, partial(em.screen, emulator, **given))

    def calibrate(self, name: str, title: str, fit: Callable[[], Any], changes: Any = None) -> None:
        def progress(stage: str, fraction: float) -> None:
            self.progress(title, min(fraction, 0.99))

        study = self.study
        inputs = [self.keys["emulator"], changes, study.streams, study.assumptions, study.sampling]
        given: Table = study.calibration | {"progress": progress}
        self.step(name, title, inputs, lambda: em.calibrate(fit(), self.streams, **given))

    def compare(self, emulator: em.Emulator) -> None:
        wanted, own = self.study.compare, self.study.priors
        experts = {"the study's": own} | {k: own | priors for k, priors in wanted.priors.items()}
        for name, function, priors in [
            ("approaches", em.compare_approaches, own),
            ("priors", em.compare_priors, experts),
            ("streams", em.compare_streams, own),
        ]:
            if getattr(wanted, name):
                given: Table = self.study.calibration | {"priors": priors}
                compute = partial(function, emulator, self.streams, **given)
                inputs = [self.keys["posterior"], priors]
                self.step(f"comparison_{name}", f"Comparing the {name}", inputs, compute)

    def project(self, emulator: em.Emulator) -> None:
        for name, section in self.study.projections.items():
            given: Table = section.options | {
                "operator": section.operator,
                "fixed": self.study.fixed,
            }
            given |= {"discrepancy": self.streams if section.discrepancy else None}
            given |= {"rng": self.study.seed}
            compute = partial(em.project, emulator, self.results["posterior"], **given)
            inputs = [self.keys["posterior"], section]
            self.step(f"projection_{name}", f"Projecting ({name})", inputs, compute)

    def report(self) -> None:
        study, title, hashes = self.study, "Writing the report", dict(self.files.values())
        key = self.key(hashes)
        if not self.folder.waiting and self.folder.find(REPORT, key):
            title += " (reused)"
        else:
            self.progress(title, 0)
            facts: Table = {"title": study.title, "description": study.description}
            facts |= {"truth": study.truth, "seeds": {"study": study.seed}, "inputs": hashes}
            write = partial(write_report, results=headed(self.results), **facts)
            self.folder.add(REPORT, key, write)
        self.progress(title, 1)

    def step(self, name: str, title: str, inputs: Any, compute: Callable[[], Any]) -> Any:
        """Return the result of a step: an earlier one with the same inputs, or else a new one."""
        file, kind = f"{name}.nc", kind_in(name)
        self.keys[name] = self.key(inputs)
        if found := self.folder.find(file, self.keys[name]):
            self.results[name] = load(found)
            title += " (reused)"
        else:
            self.progress(title, 0)
            self.results[name] = compute()
            self.folder.add(file, self.keys[name], partial(save, self.results[name], kind=kind))
        self.progress(title, 1)
        return self.results[name]

    def key(self, inputs: Any) -> str:
        """Return a hash of parts of the study, of the files they name, and of emulant's version."""

        def plain(value: Any) -> Any:
            if isinstance(value, Path):
                return [self.files[file] for file in files_of(value)]
            return dict(value) if isinstance(value, Section) else str(value)

        text = json.dumps([KEYS, version("emulant"), inputs], default=plain)
        return hashlib.sha256(text.encode()).hexdigest()
