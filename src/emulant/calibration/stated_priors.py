"""Read what a dict of priors says beyond one prior for each parameter."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias, cast

import xarray as xr

from emulant.calibration.comparison import Comparison
from emulant.calibration.per_experiment import PerExperiment
from emulant.draws.earlier import sampled_names, with_earlier_fitted
from emulant.emulation.constraints import Constraint, Test, condition, meets, parts
from emulant.emulation.emulator import Emulator
from emulant.emulation.space import Parameter, Space
from emulant.errors import InputError
from emulant.priors import Joint
from emulant.priors.joint import names_in
from emulant.priors.multivariate import Multivariate

Priors: TypeAlias = Mapping[Any, object] | xr.DataTree | None
"""Priors by a parameter's name or a tuple of names, and any "constraint"; or an earlier result."""

_JOINED = (Multivariate, xr.DataTree)


def priors_by_name(priors: Priors, free: list[str]) -> dict[Any, object]:
    """Return priors by name. An earlier result is the prior of every `free` one that it has."""
    if not isinstance(priors, xr.DataTree):
        return dict(priors or {})
    shared = tuple(name for name in free if name in sampled_names(priors))
    if not shared:
        raise InputError(
            f"The earlier posterior has {sampled_names(priors)}, and none of {free}. Give one of "
            "the same parameters."
        )
    return {shared: priors}


def take_constraint(
    stated: dict[Any, object], space: Space, emulators: Sequence[Emulator], controls: set[str]
) -> list[Test]:
    """Take the constraint out of the `stated` priors. Without one, return the designs' own."""
    if "constraint" not in stated or "constraint" in space.names:
        texts = dict.fromkeys(text for each in emulators for text in _kept_constraints(each))
        return [text for text in texts if controls.isdisjoint(condition(text).names)]
    tests = parts(cast(Constraint, stated.pop("constraint")))
    for text in (test for test in tests if isinstance(test, str)):
        if set_by_data := controls.intersection(condition(text).names):
            raise InputError(
                f"The constraint {text!r} has {set_by_data.pop()}, which the observations state. "
                "Write it in the calibrated parameters alone."
            )
    return tests


def _kept_constraints(emulator: Emulator) -> list[str]:
    """Return the constraints that a design states and that its runs, with any later ones, meet."""
    kept = []
    for text in emulator.space.constraints:
        coordinates = emulator.space.coordinates(emulator.design)
        with suppress(InputError):  # A parameter that it names has since been dropped or renamed.
            if meets(text, {name: each.data for name, each in coordinates.items()}).all():
                kept.append(text)
    return kept


def split_by_experiment(
    space: Space, stated: dict[Any, object], items: Sequence[Comparison]
) -> tuple[Space, dict[Any, object], dict[str, dict[str, str]]]:
    """Replace a parameter that differs by experiment with one for each, and state their priors."""
    parameters: list[Parameter] = []
    stated, per_stream = dict(stated), {}
    for parameter in space.parameters:
        name, option = parameter.name, stated.get(parameter.name)
        if not isinstance(option, PerExperiment):
            parameters.append(parameter)
            continue
        streams = [
            i.name for i in items if name in i.emulator.space.names and name not in i.controls
        ]
        if not streams:
            raise InputError(
                f"{name} differs by experiment, but no stream uses it. Give one prior."
            )
        per_stream[name] = option.names(name, streams)
        members, priors = option.expanded(parameter, list(dict.fromkeys(per_stream[name].values())))
        if taken := [member.name for member in members if member.name in space.names]:
            raise InputError(f"{name} differs by experiment, so {taken[0]} is taken. Rename it.")
        parameters += members
        del stated[name]
        stated = {**priors, **stated}  # A prior for one experiment's value overrides the default.
    return Space(tuple(parameters)), stated, per_stream


def split_joint_priors(
    stated: dict[Any, object], space: Space
) -> tuple[dict[str, object], dict[tuple[str, ...], Multivariate]]:
    """Return a prior for each name alone, and the multivariate priors by their names."""
    joined = {k: v for k, v in stated.items() if isinstance(k, tuple) or isinstance(v, _JOINED)}
    if not joined:
        return stated, {}
    names = [name for key in joined for name in names_in(key)]
    for name in names:
        if space[name].levels or (name in stated and name not in joined):
            cause = "is a category" if space[name].levels else "has a prior of its own too"
            raise InputError(
                f"{name} is in a joint prior, but {cause}. Put the joint prior under a tuple of "
                "the other names, as in {('a', 'b'): prior}."
            )
    defaults = {name: space[name].prior for name in names if space[name].varies}
    joint = Joint.of(with_earlier_fitted(joined, defaults))
    alone = {name: prior for name, prior in stated.items() if name not in joined}
    multivariate = {tuple(joint.names[i] for i in b.columns): b.prior for b in joint.blocks}
    return alone | dict(zip(joint.names, joint.priors, strict=True)), multivariate
