"""Turn the tables of a study file into an ensemble and streams."""

import logging
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import emulant as em
from emulant import climate
from emulant.data import operators
from emulant.data.ensemble import output_names, parameter_names
from emulant.data.runs.files import run_files
from emulant.data.tables.columns import find_column
from emulant.emulation.fitting import unstorable
from emulant.errors import InputError
from emulant.files import existing
from emulant.study.file import Study, Summary, Zonal
from emulant.study.objects import read_matrix
from emulant.study.options import check_known
from emulant.study.priors import parameters_in
from emulant.study.sections import Section, Table

HORIZON = 2100  # the last year of the zonal model's scenarios


def files_of(value: Any) -> Iterator[Path]:
    """Yield every file that a part of a study reads, with folders and patterns spelt out."""
    if isinstance(value, Path):
        for path in run_files(value, None) or [existing(value)]:
            yield from filter(Path.is_file, sorted(path.rglob("*"))) if path.is_dir() else [path]
    elif isinstance(value, Section | Mapping):
        yield from files_of(list(dict(value).values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from files_of(item)


def ensemble_of(study: Study) -> xr.Dataset:
    """Open or simulate the study's runs, and summarise them if it says so."""
    if study.ensemble:
        ensemble = study.ensemble.open()
        log_read(ensemble)
    elif study.zonal:
        rng = np.random.default_rng(study.seed)
        design = em.design(study.zonal.parameters, study.zonal.runs, rng=rng)
        ensemble = zonal_runs(study.zonal, design, rng)
    else:
        raise InputError('The study names no runs. Add [ensemble] with file = "ensemble.nc".')
    return summarised(ensemble, study.summaries)


def zonal_runs(zonal: Zonal, design: Any, rng: np.random.Generator) -> xr.Dataset:
    """Run the built-in model. Scenarios add `scenario_temperature` over (run, scenario, year)."""
    forcing = climate.read_forcing(zonal.forcing) if zonal.forcing else None
    ensemble = climate.simulate(design, forcing=forcing, rng=rng, **zonal.options)
    settings: Table = zonal.options | {"outputs": ["global_temperature"], "years": (1850, HORIZON)}
    futures = [
        climate.simulate(design, forcing=climate.read_forcing(file), rng=rng, **settings)
        .expand_dims(scenario=[name])["global_temperature"]
        .rename(time="year")
        for name, file in zonal.scenarios.items()
    ]
    if futures:
        ensemble["scenario_temperature"] = xr.concat(futures, "scenario").transpose("run", ...)
        del ensemble["year"].attrs["bounds"]
    return ensemble


def summarised(ensemble: xr.Dataset, summaries: Mapping[str, Summary]) -> xr.Dataset:
    """Replace the outputs by their summaries, if there are any."""
    if not summaries:
        return ensemble
    fields: dict[str, xr.DataArray] = {}
    for name, summary in summaries.items():
        output = find_column(output_names(ensemble), summary.output, "output")
        field = operators.from_dict(summary.operator)(ensemble, output).rename(name)
        fields[name] = _apart(field, list(fields.values()))
    parameters = {name: ensemble[name].variable for name in parameter_names(ensemble)}
    return xr.Dataset(fields, attrs=ensemble.attrs).assign_coords(parameters)


def _apart(field: xr.DataArray, others: list[xr.DataArray]) -> xr.DataArray:
    """Prefix the axes that differ from earlier ones of the same name, which xarray would join."""
    for dim in map(str, field.dims):
        if any(dim in other.dims and not other[dim].equals(field[dim]) for other in others):
            names = {dim, *({f"{dim}_lower", f"{dim}_upper"} & set(map(str, field.coords)))}
            field = field.rename({name: f"{field.name}_{name}" for name in names})
    return field


def check_names(study: Study, outputs: Collection[str], names: list[str]) -> None:
    """Refuse a name that is misspelt or cannot be stored, before any time goes into fitting."""
    projected = (each.options.get("output") for each in study.projections.values())
    check_known("output", filter(None, projected), outputs)
    for stated in (study.priors, *study.compare.priors.values(), study.fixed, study.truth):
        check_known("parameter", parameters_in(stated, names), names)
    free = [name for name in names if name not in study.fixed]
    if study.streams and (objections := unstorable(free)):
        raise InputError(objections[0])


def streams_of(study: Study) -> list[em.Stream]:
    """Read the study's observations, with a stream for each of its tables."""
    streams = []
    for name, section in study.streams.items():
        try:
            streams.append(section.read(name, joined=any(name in j.streams for j in study.joint)))
        except InputError as error:
            raise type(error)(f"In streams.{name}: {error}") from None
        log_read(streams[-1].observed)
    return streams


def streams_for(study: Study, emulator: em.Emulator) -> list[em.Stream | em.JointStreams]:
    """Read the study's observations, as `calibrate` takes them for this emulator."""
    return grouped(study, spelt_like(streams_of(study), emulator.outputs))


def grouped(study: Study, streams: list[em.Stream]) -> list[em.Stream | em.JointStreams]:
    """Put together the streams that share a covariance."""
    alone = dict(zip(study.streams, streams, strict=True))
    groups = []
    for joint in study.joint:
        check_known("stream, not yet joined, called", joint.streams, alone)
        members = [alone.pop(name) for name in dict.fromkeys(joint.streams)]
        groups.append(em.JointStreams(members, read_matrix(joint.covariance)))
    return [*alone.values(), *groups]


def spelt_like(streams: list[em.Stream], outputs: Collection[str]) -> list[em.Stream]:
    """Give streams the model's spelling of their outputs."""
    return [replace(s, output=find_column(outputs, s.output, "output")) for s in streams]


def log_read(data: xr.Dataset | xr.DataArray) -> None:
    """Log what was taken from each file. The commands print it."""
    for line in data.attrs.get("read", "").splitlines():
        logging.getLogger("emulant").info("Read %s", line)
