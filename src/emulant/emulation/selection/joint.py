"""One basis for outputs whose errors are correlated, so that their layout does not matter.

Six scalars and one output of six cells are the same numbers. They get the same emulator if the
scalars are fitted together, as cells. Since scalars may have any units, so few cells are each
scaled to unit variance, in both layouts. Larger outputs are joined only if their units agree.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from emulant.arrays import Array
from emulant.covariance.simple import LowRank
from emulant.emulation.correlation import error_correlation
from emulant.emulation.decomposition.principal import Decomposition, decompose
from emulant.emulation.output import Output
from emulant.emulation.selection.trials import Fitter
from emulant.emulation.transforms import UNBOUNDED

FEW_CELLS, MOST_VALUES = 12, 2**22  # Of all the outputs that are joined.
SIMILAR_SIZE = 10.0  # Larger outputs whose spreads differ by more are not joined.
RUNS_PER_CELL = 3  # With fewer, the covariance of a few cells' errors cannot be estimated.
ROUNDING = 1e-10  # A component with a smaller share of the variance is not worth a process.


class Margin(NamedTuple):
    """The most that a joint fit's held-out score may be, over that of the separate fits."""

    typical: float  # As a geometric mean over the outputs.
    worst: float


# Held-out scores are noisy, and a joint fit wins more often than not, so it may score a little
# worse. With few cells the scores are noisier, and a refusal would make the layout matter.
FOR_FIELDS, FOR_FEW_CELLS = Margin(1.1, 1.4), Margin(1.4, 2.0)


class Member(NamedTuple):
    """An output's own fit, and what it was made from."""

    fitter: Fitter
    found: Decomposition
    output: Output

    def ratio(self, rival: Output) -> float:
        """Return a rival's held-out score over this fit's."""
        own, other = (self.fitter.score(each, self.found) for each in (self.output, rival))
        return other / own


def can_join(member: Member) -> bool:
    """Whether an output is small, whole and plain, and the user left its basis open."""
    fitter, found, output = member
    fixed = fitter.settings.components or fitter.wavelets or found.runs.errors is not None
    whole = not found.gappy.any() and found.probe.size > 0 and found.runs.field.size <= MOST_VALUES
    return output.linear and bool(output.model.blocks) and whole and not fixed


def with_scaled_cells(member: Member) -> Output:
    """Return the fit of an output's few cells at unit variance, unless its own is far better."""
    if not can_join(member) or not _few(member.found.runs.shape):
        return member.output
    rival = _fit_cells(member.fitter, member.found)
    return rival if member.ratio(rival) < FOR_FEW_CELLS.typical else member.output


def joined(members: dict[str, Member]) -> dict[str, Output]:
    """Return those outputs that are better off in a shared basis, or no worse."""
    outputs = {}
    for names in _groups(members):
        group = [members[name] for name in names]
        if error_correlation([member.output for member in group]) is None:
            continue
        rivals = list(_fit_together(group))
        ratios = [member.ratio(rival) for member, rival in zip(group, rivals, strict=True)]
        margin = FOR_FEW_CELLS if _few(_shape(group)) else FOR_FIELDS
        if np.exp(np.mean(np.log(ratios))) < margin.typical and max(ratios) < margin.worst:
            for name, rival in zip(names, rivals, strict=True):
                others = {"shares its basis with": ", ".join(n for n in names if n != name)}
                outputs[name] = replace(rival, choices=rival.choices | others)
    return outputs


def _few(shape: tuple[int, int]) -> bool:
    runs, cells = shape
    return 1 < cells <= min(FEW_CELLS, runs / RUNS_PER_CELL)


def _shape(group: list[Member]) -> tuple[int, int]:
    return group[0].found.runs.shape[0], sum(member.found.runs.shape[1] for member in group)


def _groups(members: dict[str, Member]) -> Iterator[list[str]]:
    """Yield sets of outputs with the same runs: those with few cells, and fields of like units."""
    small, by_units = defaultdict(list), defaultdict(list)
    for name, (_, _, output) in members.items():
        if output.layout.size <= FEW_CELLS / 2:
            small[output.used.tobytes()].append(name)
    few = [
        names
        for names in small.values()
        if len(names) > 1 and _few(_shape([members[n] for n in names]))
    ]
    yield from few
    for name, (_, _, output) in members.items():
        if output.layout.size > 1 and not any(name in names for names in few):
            by_units[output.used.tobytes(), str(output.layout.field.attrs.get("units"))].append(
                name
            )
    for names in by_units.values():
        group = [members[name] for name in names]
        spreads = np.sqrt([member.found.variance.mean() for member in group])
        similar = spreads.max() < SIMILAR_SIZE * spreads.min()
        if len(names) > 1 and similar and np.prod(_shape(group)) <= MOST_VALUES:
            yield names


def _fit_cells(fitter: Fitter, found: Decomposition) -> Output:
    """Fit cells in one basis. Few cells are scaled, and then every component is predicted."""
    if _few(found.runs.shape):
        found = decompose(found.runs, 1 / np.where(found.variance > 0, found.variance, 1))
        count = int(np.sum(found.variances > ROUNDING))
        fitter = replace(fitter, settings=replace(fitter.settings, components=count))
    return fitter.fit(found, None)


def _fit_together(members: list[Member]) -> Iterator[Output]:
    """Yield each member's own cells of one fit."""
    (fitter, first, _), founds = members[0], [member.found for member in members]
    runs = first.runs.holding(np.hstack([found.runs.columns() for found in founds]))
    weights = np.concatenate([found.weights / found.weights.mean() for found in founds])
    whole = _fit_cells(replace(fitter, bounds=UNBOUNDED), decompose(runs, weights))
    ends = np.cumsum([len(found.mean) for found in founds])
    for (_, found, output), end in zip(members, ends, strict=True):
        cells, model = slice(end - len(found.mean), end), whole.model
        noise: Array = np.asarray(model.remainder.noise)
        remainder = LowRank(model.remainder.factor[:, cells], noise[cells])
        own = replace(model, mean=model.mean[cells], loadings=model.loadings[:, cells])
        model = replace(own, remainder=remainder)
        yield replace(output, model=model, held_out=whole.held_out, choices=whole.choices)
