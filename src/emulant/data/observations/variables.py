"""Observations from the variables of a netCDF file or a Dataset."""

import xarray as xr

from emulant.data import cf
from emulant.data.geometry import labels, with_bounds
from emulant.data.layout import data_names
from emulant.data.missing import as_missing
from emulant.data.observations.reading import Reading, account, in_units, units_by_column
from emulant.data.tables.columns import find_column
from emulant.data.tables.roles import Choice, as_list, auxiliaries
from emulant.data.tables.uncertainties import Term, standard_errors, terms_of
from emulant.errors import AmbiguityError, LimitError

MAX_VALUES = 50_000_000


def from_variables(dataset: xr.Dataset, choice: Choice, units: object) -> Reading:
    """Read one variable, with its bounds and its errors."""
    renames = choice.axes(dataset.variables)
    dataset = cf.decoded(dataset).set_coords(list(renames.values()))
    for key, text in units_by_column(dataset.variables, units).items():
        dataset[key] = dataset[key].assign_attrs(units=text)
    names = [name for name in data_names(dataset) if dataset[name].dtype.kind in "iuf"]
    names = [name for name in names if name not in choice.ignored(dataset.variables)]
    name, others = _variable_of_values(dataset, names, choice)
    field = with_bounds(dataset, name)
    if field.size > MAX_VALUES:
        raise LimitError(
            f"{name!r} has {field.size:,} values, and the limit for observations is "
            f"{MAX_VALUES:,}. Average or select part of it first."
        )

    def read(key: str) -> xr.Variable:
        numbers = dataset[key].variable.copy(data=as_missing(dataset[key].to_numpy()))
        return in_units(numbers, units, is_value=key == name)

    table = xr.Dataset({"value": read(name)}, field.coords)
    if choice.states_errors:
        terms = choice.errors(names, 1)[0]
    else:
        terms = _ancillary_errors(dataset[names], name) or terms_of(name, names, alone=not others)
    if terms:
        value, stated = table["value"].variable, choice.states_errors
        table["sd"], terms = standard_errors(value, terms, read, choice.level, stated)
    missing = int(table["value"].isnull().sum())
    for key, wanted in choice.where.items():
        column = dataset[find_column(dataset.variables, key)].variable
        keep = labels(column.to_numpy()).isin(labels(wanted)).reshape(column.shape)
        table = table.where(xr.DataArray(keep, dims=column.dims))
    coords = {key: key for key in map(str, dataset[name].coords)}
    columns = account(data_names(dataset), [name], terms, coords, [], choice)
    ends = ("", "_lower", "_upper")
    renames = {old + end: new + end for new, old in renames.items() for end in ends}
    table = table.load().rename({old: new for old, new in renames.items() if old in table})
    unused = others if choice.coords is None else []
    return Reading(name, table, columns, field.size, missing, unused)


def _variable_of_values(
    dataset: xr.Dataset, names: list[str], choice: Choice
) -> tuple[str, list[str]]:
    """Return the variable that holds the values, and the other quantities beside it."""
    links = ("grid_mapping", "ancillary_variables")
    linked = " ".join(str(dataset[name].attrs.get(key, "")) for name in names for key in links)
    beside = {*auxiliaries(names), *linked.split(), *as_list(choice.sd), *(choice.limits or ())}
    choices = [name for name in names if name not in beside]
    if choice.value is None and len(choices) != 1:
        message = f"The file could hold any of {choices}. Choose one with value=."
        raise AmbiguityError(message, choices)
    name = find_column(names, choice.value or choices[0], "variable")
    return name, [other for other in choices if other != name]


def _ancillary_errors(dataset: xr.Dataset, name: str) -> list[Term]:
    """Return the variables that CF marks as the standard errors of another (3.4)."""
    linked = str(dataset[name].attrs.get("ancillary_variables", "")).split()
    marks = {key: str(dataset[key].attrs.get("standard_name")) for key in linked if key in dataset}
    return [Term((key,)) for key, mark in marks.items() if mark.endswith(" standard_error")]
