"""A whole study: which steps it takes, in what order, and what each depends on."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import xarray as xr

import emulant as em
from emulant.data.ensemble import output_names, parameter_names
from emulant.errors import InputError
from emulant.files import FilePath
from emulant.sampling import Progress
from emulant.study.file import Alternative, Study, read_study
from emulant.study.inputs import (
    check_names,
    ensemble_of,
    grouped,
    spelt_like,
    streams_of,
    summarised,
)
from emulant.study.objects import built
from emulant.study.priors import priors_of
from emulant.study.sections import Table
from emulant.study.simulators import Simulator, stored_in
from emulant.study.steps import Steps, steps_of
from emulant.study.waves import Waves

Result = em.Emulator | xr.Dataset | xr.DataTree


def run_study(
    path: FilePath,
    output: FilePath,
    *,
    data: FilePath | None = None,
    allow_code: bool = False,
    progress: Progress | None = None,
) -> dict[str, Result]:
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
    allow_code
        Let the file name a `[simulator]`, whose code runs as you.
    progress
        Called with the name of each step and the fraction of it that is done.

    Returns
    -------
    dict
        Each result under the stem of its file: "emulator", "validation", "posterior" and so on.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     runs = em.design({"a": (0, 1)}, 12, rng=0)
    ...     runs.assign(y=runs["a"] ** 2).to_netcdf(f"{folder}/runs.nc")
    ...     study = pathlib.Path(folder, "study.toml")
    ...     _ = study.write_text('ensemble.file = "runs.nc"')
    ...     list(run_study(study, f"{folder}/results"))
    ['emulator', 'validation']
    """
    study = read_study(path, data, allow_code=allow_code)
    with steps_of(study, path, output, progress) as steps:
        _Run(study, steps, streams_of(study)).everything()
    return steps.results


def run_waves(
    path: FilePath,
    output: FilePath,
    *,
    data: FilePath | None = None,
    allow_code: bool = False,
    progress: Progress | None = None,
) -> dict[str, Result]:
    """Take only a study's waves of history matching, and write them and `report.html` to a folder.

    Called again, it resumes them. Where the study has no simulator, it plans the next wave's runs.

    Parameters
    ----------
    path, output, data, allow_code, progress
        As for `run_study`.

    Returns
    -------
    dict
        "history" is the `HistoryMatch.tree`, and "emulator_wave_1" and so on are the other steps.

    Examples
    --------
    >>> results = run_waves("study.toml", "results")  # doctest: +SKIP
    >>> results["history"]["waves/share_left"]  # doctest: +SKIP
    """
    study = read_study(path, data, allow_code=allow_code)
    with steps_of(study, path, output, progress) as steps:
        _Run(study, steps, streams_of(study)).all_runs(waves=True)
    return steps.results


@dataclass
class _Run:
    study: Study
    steps: Steps
    streams: list[em.Stream]

    def everything(self) -> None:
        simulator = self.study.simulator
        if simulator and not simulator.runs:
            self.steps.keys["emulator"] = self.steps.key(simulator.key)
            with simulator.called_directly() as model:
                self.match_names(model.outputs, model.space.names)
                self.infer(model)
        else:
            emulator = self.emulate()
            self.validate(emulator)
            self.infer(emulator)

    def match_names(self, outputs: Collection[str], parameters: list[str]) -> None:
        self.streams = spelt_like(self.streams, outputs)
        check_names(self.study, outputs, parameters)

    def infer(self, emulator: em.Emulator) -> None:
        study = self.study
        if study.sensitivity is not None:
            self.analyse(emulator, study.sensitivity)
        if self.streams:
            self.calibrate("posterior", "Calibrating", lambda: emulator, self.streams)
            self.compare(emulator)
            for name, changes in study.compare.emulators.items():
                self.calibrate_otherwise(name, emulator, changes)
        self.project(emulator)

    def runs(self) -> tuple[xr.Dataset, Any]:
        """Return the ensemble, and what it depends on."""
        study = self.study
        if study.simulator:
            ensemble = self.simulate(study.simulator)
            return summarised(ensemble, study.summaries), [self.key("ensemble"), study.summaries]
        if study.zonal:
            inputs, run = [study.zonal, study.seed, study.summaries], partial(ensemble_of, study)
            return self.steps.take("zonal_runs", "Running the zonal model", inputs, run), inputs
        return ensemble_of(study), [study.ensemble, study.summaries]

    def simulate(self, simulator: Simulator) -> xr.Dataset:
        """The campaign itself keeps the finished runs, and tries the failed ones again."""
        if not simulator.runs:
            raise InputError("Waves need runs to emulate. Give their number in [simulator].")
        title, folder = "Running the simulator", self.steps.folder.subfolder("campaign")
        design = simulator.design(simulator.runs, self.study.seed)
        ensemble = simulator.run(design, folder, self.steps.reporter(title))
        inputs = [simulator.key, self.study.seed, stored_in(folder)]
        self.steps.take("ensemble", title, inputs, lambda: ensemble)
        return ensemble

    def all_runs(self, *, waves: bool) -> tuple[xr.Dataset, Any]:
        """Return the checked runs with those of any later waves, and what they depend on."""
        ensemble, inputs = self.runs()
        self.match_names(output_names(ensemble), parameter_names(ensemble))
        if not waves:
            return ensemble, inputs
        return Waves(self.study, self.steps, self.streams).take(ensemble, inputs)

    def emulate(self) -> em.Emulator:
        ensemble, inputs = self.all_runs(waves=self.study.history_match is not None)
        options = self.study.emulator
        fit, inputs = partial(em.fit, ensemble, **options), [inputs, options]
        emulator: em.Emulator = self.steps.take("emulator", "Fitting the emulator", inputs, fit)
        return replace(emulator, ensemble=ensemble)  # A large one is not saved with its emulator.

    def validate(self, emulator: em.Emulator) -> None:
        study = self.study
        inputs = [self.key("emulator"), study.validation, study.streams, study.seed]
        given: Table = study.validation | {"streams": self.streams, "rng": study.seed}
        compute = partial(em.validate, emulator, **given)
        self.steps.take("validation", "Validating the emulator", inputs, compute)

    def analyse(self, emulator: em.Emulator, options: Table) -> None:
        inputs = [self.key("emulator"), self.study.evidence]
        given: Table = self.study.assumptions | {"streams": grouped(self.study, self.streams)}
        compute = partial(em.sensitivity, emulator, **given, **options)
        self.steps.take(
            "sensitivity", "Finding which parameters matter", [inputs, options], compute
        )
        if self.streams:
            self.steps.take("screening", "Screening", inputs, partial(em.screen, emulator, **given))

    def calibrate(
        self,
        name: str,
        title: str,
        fit: Callable[[], em.Emulator],
        streams: list[em.Stream],
        changes: Alternative | None = None,
    ) -> None:
        study = self.study
        inputs = [self.key("emulator"), changes, study.evidence, study.sampling]
        given: Table = study.calibration | {"progress": self.steps.reporter(title)}
        self.steps.take(
            name, title, inputs, lambda: em.calibrate(fit(), grouped(study, streams), **given)
        )

    def calibrate_otherwise(self, name: str, emulator: em.Emulator, changes: Alternative) -> None:
        def fit() -> em.Emulator:
            if not changes.options:
                return emulator
            return em.fit(emulator.runs(), **self.study.emulator | changes.options)

        streams = self.streams
        if changes.discrepancy is not None:
            streams = [replace(each, discrepancy=built(changes.discrepancy)) for each in streams]
        self.calibrate(f"posterior_{name}", f"Calibrating ({name})", fit, streams, changes)

    def compare(self, emulator: em.Emulator) -> None:
        study, wanted = self.study, self.study.compare
        own = study.assumptions["priors"]
        others = {name: own | priors_of(table) for name, table in wanted.priors.items()}
        for name, function, priors in [
            ("approaches", em.compare_approaches, own),
            ("priors", em.compare_priors, {"the study's": own} | others),
            ("streams", em.compare_streams, own),
        ]:
            if setting := getattr(wanted, name):
                given: Table = study.calibration | {"priors": priors}
                compute = partial(function, emulator, grouped(study, self.streams), **given)
                inputs = [self.key("posterior"), setting]
                self.steps.take(f"comparison_{name}", f"Comparing the {name}", inputs, compute)

    def project(self, emulator: em.Emulator) -> None:
        """With no observations, the priors are projected."""
        study, posterior = self.study, self.steps.results.get("posterior")
        for name, section in study.projections.items():
            given = study.projection(section.options, from_priors=posterior is None)
            given |= {"operator": section.operator, "rng": study.seed}
            given["discrepancy"] = grouped(study, self.streams) if section.discrepancy else None
            compute = partial(em.project, emulator, posterior, **given)
            source = self.key("posterior" if self.streams else "emulator")
            inputs = [source, study.evidence, section]
            self.steps.take(f"projection_{name}", f"Projecting ({name})", inputs, compute)

    def key(self, step: str) -> str:
        return self.steps.keys[step]
