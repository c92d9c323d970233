"""Run the steps of a study, reusing those whose inputs have not changed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import emulant as em
from emulant.data.ensemble import output_names
from emulant.files import FilePath
from emulant.sampling import Progress
from emulant.study.file import Study, Table, read_study
from emulant.study.inputs import check_names, ensemble_of, spelt_like, streams_of
from emulant.study.steps import Steps, steps_of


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
    with steps_of(study, path, output, progress) as steps:
        _Run(study, steps, streams_of(study)).everything()
    return steps.results


@dataclass
class _Run:
    study: Study
    steps: Steps
    streams: list[em.Stream]

    def everything(self) -> None:
        study, read = self.study, partial(ensemble_of, self.study)
        runs = [study.ensemble, study.zonal, study.zonal and study.seed, study.summaries]
        if study.zonal:
            ensemble = self.steps.take("zonal_runs", "Running the zonal model", runs, read)
        else:
            ensemble = read()
        self.streams = spelt_like(self.streams, output_names(ensemble))
        check_names(study, ensemble)
        fit = partial(em.fit, ensemble, **study.emulator)
        emulator = self.steps.take("emulator", "Fitting the emulator", [runs, study.emulator], fit)
        if emulator.ensemble is None:  # A large ensemble is not saved with its emulator.
            emulator = replace(emulator, ensemble=ensemble)
        inputs = [self.steps.keys["emulator"], study.validation, study.seed]
        validate = partial(em.validate, emulator, rng=study.seed, **study.validation)
        self.steps.take("validation", "Validating the emulator", inputs, validate)
        if study.sensitivity is not None:
            self.analyse(emulator, study.sensitivity)
        if self.streams:
            self.calibrate("posterior", "Calibrating", lambda: emulator)
            self.compare(emulator)
            for name, changes in study.compare.emulators.items():
                title = f"Calibrating ({name})"
                self.calibrate(f"posterior_{name}", title, partial(fit, **changes), changes)
            self.project(emulator)

    def analyse(self, emulator: em.Emulator, options: Table) -> None:
        inputs = [self.steps.keys["emulator"], self.study.streams, self.study.assumptions]
        given: Table = self.study.assumptions | {"streams": self.streams}
        indices = partial(em.sensitivity, emulator, **given, **options)
        self.steps.take(
            "sensitivity", "Finding which parameters matter", [inputs, options], indices
        )
        if self.streams:
            self.steps.take("screening", "Screening", inputs, partial(em.screen, emulator, **given))

    def calibrate(self, name: str, title: str, fit: Callable[[], Any], changes: Any = None) -> None:
        def progress(stage: str, fraction: float) -> None:
            self.steps.progress(title, min(fraction, 0.99))

        study = self.study
        inputs = [
            self.steps.keys["emulator"],
            changes,
            study.streams,
            study.assumptions,
            study.sampling,
        ]
        given: Table = study.calibration | {"progress": progress}
        self.steps.take(name, title, inputs, lambda: em.calibrate(fit(), self.streams, **given))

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
                inputs = [self.steps.keys["posterior"], priors]
                self.steps.take(f"comparison_{name}", f"Comparing the {name}", inputs, compute)

    def project(self, emulator: em.Emulator) -> None:
        for name, section in self.study.projections.items():
            given: Table = section.options | {
                "operator": section.operator,
                "fixed": self.study.fixed,
            }
            given |= {"discrepancy": self.streams if section.discrepancy else None}
            given |= {"rng": self.study.seed}
            compute = partial(em.project, emulator, self.steps.results["posterior"], **given)
            inputs = [self.steps.keys["posterior"], section]
            self.steps.take(f"projection_{name}", f"Projecting ({name})", inputs, compute)
