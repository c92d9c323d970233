"""Turn the tables of a study file into an ensemble and streams."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import emulant as em
from emulant import climate
from emulant.data import operators
from emulant.data.ensemble import output_names, parameter_names
from emulant.data.runs.files import run_files
from emulant.data.storage import existing, open_netcdf
from emulant.errors import InputError
from emulant.study.file import Section, Stream, Study, Summary, Table, Zonal
from emulant.study.options import check_known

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
        source = study.ensemble
        ensemble = em.open_ensemble(source.file, source.parameters, **source.options)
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
    check_known("output", [each.output for each in summaries.values()], output_names(ensemble))
    fields: dict[str, xr.DataArray] = {}
    for name, summary in summaries.items():
        field = operators.from_dict(summary.operator)(ensemble, summary.output).rename(name)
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


def check_names(study: Study, ensemble: xr.Dataset) -> None:
    """Refuse a misspelt output or parameter before any time goes into fitting."""
    outputs = [stream.output or name for name, stream in study.streams.items()]
    outputs += filter(None, (each.options.get("output") for each in study.projections.values()))
    check_known("output", outputs, output_names(ensemble))
    compared = (name for priors in study.compare.priors.values() for name in priors)
    parameters = [*study.priors, *study.fixed, *study.truth, *compared]
    check_known("parameter", parameters, parameter_names(ensemble))


def streams_of(study: Study) -> list[em.Stream]:
    """Read the study's observations."""
    streams = []
    for name, section in study.streams.items():
        try:
            streams.append(_stream(name, section))
        except InputError as error:
            raise type(error)(f"In streams.{name}: {error}") from None
    return streams


def _stream(name: str, section: Stream) -> em.Stream:
    output, errors = section.output or name, list[Any](section.errors)
    if section.covariance and {"sd", "limits"} & set(section.options):
        raise InputError("The covariance holds the reported errors. Drop sd and limits, or it.")
    observed, sd = em.read_observations(section.file, **section.options)
    if section.control:
        with open_netcdf(section.control) as runs:
            check_known(f"variable in {section.control} called", [output], runs.data_vars)
            errors.append({"kind": "variability", "control": runs[output].load()})
    return em.Stream(
        output,
        observed,
        sd=None if section.covariance else sd,
        covariance=section.covariance and _matrix(section.covariance),
        operator=section.operator,
        discrepancy=section.discrepancy,
        errors=errors,
        inflation=section.inflation,
        name=name,
    )


def _matrix(path: Path) -> Any:
    with existing(path).open(encoding="utf-8-sig") as file:
        try:
            return np.loadtxt((re.sub("[,;]", " ", line) for line in file), ndmin=2)
        except ValueError as error:
            raise InputError(
                f"{path} is not a matrix ({error}). Give rows of numbers, with no header."
            ) from None
