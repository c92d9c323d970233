"""The model's parameters in a calibration: which are sampled, which fixed, and their priors."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from numbers import Real
from typing import Any

import numpy as np

from emulant.arrays import Array
from emulant.calibration.comparison import Comparison
from emulant.calibration.per_experiment import population_names
from emulant.calibration.stated_priors import (
    Priors,
    priors_by_name,
    split_by_experiment,
    split_joint_priors,
    take_constraint,
)
from emulant.data.tables.vocabulary import has_words
from emulant.emulation.constraints import Test, condition, meets
from emulant.emulation.emulator import Emulator
from emulant.emulation.space import Parameter, Space
from emulant.errors import InputError
from emulant.priors import Joint, Prior, Uniform, as_prior
from emulant.priors.joint import Block
from emulant.priors.multivariate import Hierarchy

SHORTEST_TELLING_NAME = 3  # Letters. A shorter one, such as k or no, is in many names by chance.


@dataclass(frozen=True, eq=False)
class Parameters:
    """The parameters of all the emulators. Those of one name are the same.

    `priors` has the sampled ones, each taken alone. `blocks` and `constraint` make them dependent,
    and `joint` has it all. `fixed` holds the encoded values of the others, of which the user
    `stated` some. A category with L levels is sampled as a uniform number from 0 to L, and rounded
    down. Its `odds` are the levels' prior probabilities times L.

    A parameter that differs by experiment is several in `space`. `per_stream` has its name in each
    stream, by the name that the emulators know.
    """

    space: Space
    priors: dict[str, Prior]
    fixed: dict[str, float]
    odds: dict[str, Array]
    stated: dict[str, Any]
    blocks: tuple[Block, ...] = ()
    constraint: tuple[Test, ...] = ()
    per_stream: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        items: Sequence[Comparison],
        emulators: Sequence[Emulator],
        priors: Priors,
        fixed: Mapping[str, Any] | None,
    ) -> "Parameters":
        """Resolve the user's `priors` and `fixed`, given the streams' comparisons."""
        for label, given in (("priors", priors), ("fixed", fixed)):
            if not isinstance(given, Mapping | None):
                raise InputError(f"{label} is {given!r:.60}. Give a dict by the parameters' names.")
        emulators, held = [*emulators, *(item.emulator for item in items)], dict(fixed or {})
        space = _merged(emulators)
        controls = {name for item in items for name in item.controls}
        controls -= {k for i in items for k in i.emulator.space.names if k not in i.controls}

        stated = priors_by_name(
            priors, [name for name in space.names if name not in {*held, *controls}]
        )
        constraint = take_constraint(stated, space, emulators, controls)
        space, stated, per_stream = split_by_experiment(space, stated, items)
        stated, multivariate = split_joint_priors(stated, space)
        for name in (*stated, *held):
            if space[name].name in controls or (name in stated and name in held):
                reason = (
                    "the observations state it"
                    if name in controls
                    else "it has a prior and is fixed"
                )
                raise InputError(f"{name} is set twice: {reason}. Remove one of the two.")

        values = {name: _one(space[name], value) for name, value in held.items()}
        idle = [
            p for p in space.parameters if p.name in controls or not (p.varies or p.name in stated)
        ]
        values = {parameter.name: parameter.smallest for parameter in idle} | values
        free = [parameter for parameter in space.parameters if parameter.name not in values]
        if not free:
            raise InputError(
                f"All of {space.names} are fixed, or are coordinates of the observations. Leave at "
                "least one to calibrate."
            )
        for item in items:
            _check_misnamed(item, [p.name for p in free if p.name not in stated])
        odds = {p.name: _odds(p, stated[p.name]) for p in free if p.levels and p.name in stated}
        chosen = {p.name: _prior(p, stated.get(p.name)) for p in free}
        blocks = tuple(
            Block([list(chosen).index(name) for name in names], prior)
            for names, prior in multivariate.items()
        )
        binding = tuple(t for t in constraint if callable(t) or set(condition(t).names) - {*values})
        shown = {name: np.ravel(value)[0] for name, value in held.items()}
        return cls(space, chosen, values, odds, shown, blocks, binding, per_stream)

    def check_overlap(self) -> None:
        """Refuse a prior that lies wholly outside the design."""
        for name, prior in self.priors.items():
            p = self.space[name]
            low, high = min(p.lower, p.smallest), max(p.upper, p.largest)
            if not p.levels and prior.cdf(high) - prior.cdf(low) < 1e-9:
                raise InputError(
                    f"The prior of {name}, {prior}, lies outside the design's {low:.4g} to "
                    f"{high:.4g}. Check its units, or run the simulator there."
                )

    @cached_property
    def free(self) -> Array:
        """The sampled parameters' columns in `space`."""
        return np.array([self.space.names.index(name) for name in self.priors])

    @property
    def numbers(self) -> list[str]:
        """The sampled parameters that are not categories."""
        return [name for name in self.priors if not self.space[name].levels]

    @cached_property
    def joint(self) -> Joint:
        """The prior of the sampled parameters together."""
        return Joint(self.priors, self.blocks, self.allowed if self.constraint else None)

    def allowed(self, x: Array) -> Array:
        """Mark the points that meet the constraint, in every experiment."""
        pairs = zip(self.space.parameters, self.values(x).T, strict=True)
        table = {parameter.name: parameter.decode(column) for parameter, column in pairs}
        tables = [
            table | {name: table[own[stream]] for name, own in self.per_stream.items()}
            for stream in self._streams
        ]
        return np.asarray(np.all([meets(self.constraint, each) for each in tables or [table]], 0))

    def columns(self, emulator: Emulator, stream: str | None = None) -> Array:
        """Return the columns of `values` that are an emulator's inputs, for one of the streams.

        With no stream, a pooled parameter stands at the mean over experiments.
        """
        return np.array(
            [self.space.names.index(self._name(k, stream)) for k in emulator.space.names]
        )

    def _name(self, name: str, stream: str | None) -> str:
        if name not in self.per_stream:
            return name
        if stream and stream in self.per_stream[name]:
            return self.per_stream[name][stream]
        if (mean := population_names(name)[0]) in self.hyperparameters:
            return mean
        raise InputError(
            f"{name} differs by experiment, so it has no one value here. Give it one prior, or "
            "pool the experiments with PerExperiment(pooled=True)."
        )

    @cached_property
    def hyperparameters(self) -> list[str]:
        """The means and sds of pooled parameters, which no stream depends on directly."""
        pooled = [block for block in self.blocks if isinstance(block.prior, Hierarchy)]
        return [list(self.priors)[i] for block in pooled for i in block.columns[:2]]

    @cached_property
    def _streams(self) -> list[str]:
        """The streams that have a value of every parameter that differs by experiment."""
        each = [set(names) for names in self.per_stream.values()]
        return sorted(set.intersection(*each)) if each else []

    def log_prior(self, x: Array) -> Array:
        """Return the log prior density of the leading columns."""
        return np.asarray(self.joint.logpdf(x) + self.log_odds(x))

    def points(self, posterior: Any, names: Iterable[str] = ()) -> Array:
        """Return a result's draws of the sampled parameters and then of `names`, chain by chain."""
        draws = getattr(posterior, "children", {}).get("posterior", posterior)
        columns = (*self.priors, *names)
        return np.column_stack([self.encode(k, draws[k].to_numpy().ravel()) for k in columns])

    def values(self, x: Array) -> Array:
        """Return every parameter's value, as the emulators take them, from the leading columns."""
        values = np.tile(self._template, (len(x), 1))
        values[:, self.free] = x[:, : len(self.free)]
        for i, top in self._categories:
            values[:, i] = np.clip(np.floor(values[:, i]), 0, top)
        return values

    def log_odds(self, x: Array) -> Array:
        """Return what the categories' priors add to the log density of their uniform numbers."""
        total = np.zeros(len(x))
        with np.errstate(divide="ignore"):
            for name, odds in self.odds.items():
                total += np.log(odds)[self.values(x)[:, self.space.names.index(name)].astype(int)]
        return total

    def decode(self, name: str, column: Array) -> Array:
        """Return a column as a result holds it: a category's level if a number, else its index."""
        levels = self._levels(name)
        return levels[np.clip(column.astype(int), 0, len(levels) - 1)] if levels.size else column

    def encode(self, name: str, column: Array) -> Array:
        """Undo `decode`."""
        levels = self._levels(name)
        return np.searchsorted(levels, column) + 0.5 if levels.size else column

    def _levels(self, name: str) -> Array:
        levels = np.array(self.space[name].levels if name in self.priors else ())
        return levels if levels.dtype.kind == "f" else np.arange(len(levels), dtype=float)

    @cached_property
    def _template(self) -> Array:
        return np.array([self.fixed.get(name, np.nan) for name in self.space.names])

    @cached_property
    def _categories(self) -> list[tuple[int, int]]:
        return [(i, len(p.levels) - 1) for i, p in enumerate(self.space.parameters) if p.levels]


def _merged(emulators: Sequence[Emulator]) -> Space:
    """Join the emulators' parameters. A shared one keeps the range in which all of them vary it."""
    merged: dict[str, Parameter] = {}
    for new in (p for emulator in emulators for p in emulator.space.parameters):
        old = merged.setdefault(new.name, new)
        if old.levels != new.levels or (old.units and new.units and old.units != new.units):
            raise InputError(
                f"The emulators disagree on {new.name}: {old.levels or old.units} against "
                f"{new.levels or new.units}. Fit them with the same units and levels."
            )
        if not (old.varies and new.varies):
            merged[new.name] = old if old.varies else new
            continue
        low, high = max(old.smallest, new.smallest), min(old.largest, new.largest)
        if low >= high:
            raise InputError(f"The emulators' designs share no range of {new.name}. Rename one.")
        lower, upper = max(old.lower, new.lower), min(old.upper, new.upper)
        distribution = old.distribution if old.distribution == new.distribution else ""
        merged[new.name] = replace(
            old, smallest=low, largest=high, lower=lower, upper=upper, distribution=distribution
        )
    return Space(tuple(merged.values()))


def _check_misnamed(item: Comparison, sampled: Sequence[str]) -> None:
    """Refuse to sample a parameter that an unused coordinate, such as Load_kN, seems to state."""
    for coordinate, name in product(item.idle_coordinates, sampled):
        if len(name) >= SHORTEST_TELLING_NAME and has_words(coordinate, name):
            raise InputError(
                f"Stream {item.name!r} has a coordinate {coordinate!r}, and the model a parameter "
                f"{name!r}. If it is that control input, rename it {name!r}: for a table, with "
                f"coords={{{name!r}: {coordinate!r}}}. If not, drop it, or give {name!r} a prior."
            )


def _one(parameter: Parameter, value: Any) -> float:
    encoded = parameter.encode(value)
    if encoded.size != 1:
        raise InputError(f"{parameter.name} is fixed at {value!r:.60}. Give one value.")
    return float(encoded[0])


def _prior(parameter: Parameter, stated: Any) -> Prior:
    if parameter.levels:
        return Uniform(0, len(parameter.levels))
    if isinstance(stated, Real):
        raise InputError(
            f"The prior of {parameter.name} is the number {stated}. To hold it there, use "
            f"fixed={{{parameter.name!r}: {stated}}}."
        )
    return parameter.prior if stated is None else as_prior(stated)


def _odds(parameter: Parameter, stated: Any) -> Array:
    odds = np.zeros(len(parameter.levels))
    if isinstance(stated, Mapping) and all(isinstance(v, Real) for v in stated.values()):
        numbered = not isinstance(parameter.levels[0], str)
        for level, probability in stated.items():
            odds[int(_one(parameter, float(level) if numbered else level))] = probability
    if not (odds.min() >= 0 and 0 < odds.sum() < np.inf):
        raise InputError(
            f"The prior of {parameter.name} is {stated!r}, but it is a category. Give a dict of "
            f"probabilities for its levels {parameter.levels}."
        )
    return np.asarray(odds / odds.mean())
