"""From the user's streams and surrogates to the observation model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from emulant.arrays import Array
from emulant.calibration.algebra import mapped
from emulant.calibration.comparison import Comparison
from emulant.calibration.errors.correlated import correlated_field
from emulant.calibration.errors.fields import Field
from emulant.calibration.errors.reported import correlated_errors, independent_errors
from emulant.calibration.errors.variability import internal_variability, unexplained_remainder
from emulant.calibration.model import EMULATOR, REPORTED, Group
from emulant.calibration.parameters import Parameters
from emulant.calibration.sources import Source
from emulant.calibration.streams import JointStreams, Stream
from emulant.calibration.terms import Correlated, Discrepancy, Variability
from emulant.covariance.base import Covariance
from emulant.data.operators.linear import LinearMap, Sparse
from emulant.emulation.emulator import Emulator
from emulant.errors import InputError


def compared(
    streams: Sequence[Stream | JointStreams],
    emulators: Sequence[Emulator],
    values: Mapping[str, Array],
) -> list[list[Comparison]]:
    """Pair each stream of each group with its surrogate. Any `values` replace those observed."""
    groups = []
    for given in streams:
        joined = isinstance(given, JointStreams)
        members = given.streams if isinstance(given, JointStreams) else [given]
        groups.append([Comparison.of(s, emulators, values.get(s.name), joined) for s in members])
    names = [comparison.name for group in groups for comparison in group]
    if len(set(names)) < len(names):
        raise InputError(f"The streams are called {names}. Give each its own name=.")
    return groups


def build(
    name: str, comparisons: list[Comparison], covariance: Array | None, parameters: Parameters
) -> Group:
    """Return the model of some streams, whose reported errors may have one `covariance`."""
    ends = np.cumsum([len(each.values) for each in comparisons])
    rows = [slice(end - len(each.values), end) for each, end in zip(comparisons, ends, strict=True)]
    places = [_place(own, ends[-1]) for own in rows]
    sources = _sources(comparisons, places, parameters)
    group = Group(
        name=name,
        comparisons=comparisons,
        rows=rows,
        values=np.concatenate([each.values for each in comparisons]),
        mean=np.sum([source.mean for source in sources], axis=0),
        spread=np.concatenate([each.variance for each in comparisons]),
        sources=sources,
        fixed={},
        terms=[],
        levels=_levels(comparisons, places),
    )
    group = replace(group, fixed=_fixed_errors(group, covariance, places))
    for comparison in comparisons:
        group = _with_terms(group, comparison)
    return group


def field_of(
    group: Group, kind: str, term: Correlated | Discrepancy, comparison: Comparison
) -> Field:
    """Lay a correlated term over one of a group's streams."""
    place = _place(group.rows[group.comparisons.index(comparison)], group.size)
    errors = group.parts() + group.emulated(group.typical)
    return correlated_field(kind, term, comparison, place, errors)


def _fixed_errors(
    group: Group, covariance: Array | None, places: Sequence[Sparse]
) -> dict[str, list[Covariance]]:
    """Return the reported errors, any internal variability, and the emulator's remainder."""
    if covariance is None:
        reported = independent_errors(group.comparisons)
    else:
        reported = correlated_errors(group.name, group.comparisons, covariance, group.loadings)
    fixed: dict[str, list[Covariance]] = {REPORTED: [reported]}

    variability: list[Covariance] = []
    for comparison, place in zip(group.comparisons, places, strict=True):
        for kind, term in comparison.stream.terms.items():
            if isinstance(term, Variability):
                parts = mapped(LinearMap((place,)), internal_variability(term, comparison))
                fixed.setdefault(kind, []).extend(parts)
                variability += parts

    fixed[EMULATOR] = []
    for source in group.sources:
        if source.forced_mean:
            fixed[EMULATOR] += unexplained_remainder(source, variability)
        else:
            fixed[EMULATOR] += source.seen(source.model.remainder)
    return fixed


def _with_terms(group: Group, comparison: Comparison) -> Group:
    """Add a stream's correlated terms. One with no hyperparameter joins the fixed errors."""
    for kind, term in comparison.stream.terms.items():
        if not isinstance(term, Correlated | Discrepancy):
            continue
        field = field_of(group, kind, term, comparison)
        if isinstance(field.scale, float) and not field.priors:
            parts = [*group.fixed.get(kind, []), *field.covariance(field.scale, 0)]
            group = replace(group, fixed=group.fixed | {kind: parts})
        else:
            group = replace(group, terms=[*group.terms, field])
    return group


def _place(rows: slice, size: int) -> Sparse:
    """Return the map that puts one stream's values among those of its group."""
    return sparse.eye_array(size, rows.stop - rows.start, k=-rows.start).tocsr()


def _sources(
    comparisons: Sequence[Comparison], places: Sequence[Sparse], parameters: Parameters
) -> list[Source]:
    """Return a source for each stream, or one for all those that see the same predictions."""
    sources: dict[object, Source] = {}
    for comparison, place in zip(comparisons, places, strict=True):
        stream, space = comparison.stream, comparison.emulator.space
        controls = np.full((comparison.setting.max() + 1, len(space.names)), np.nan)
        for name, settings in comparison.controls.items():
            controls[:, space.names.index(name)] = settings
        columns = np.array([parameters.space.names.index(name) for name in space.names])
        forced = any(isinstance(term, Variability) and term.in_runs for term in stream.errors)
        linear = comparison.match.map
        if len(comparisons) > 1:
            linear = linear.then(LinearMap((place,)))

        key = comparison if comparison.controls else (comparison.output, forced, tuple(columns))
        if key in sources:
            both = linear.tosparse() + sources[key].map.tosparse()
            streams = (*sources[key].streams, stream.name)
            sources[key] = replace(sources[key], map=LinearMap((both,)), streams=streams)
            continue
        sources[key] = Source(
            streams=(stream.name,),
            emulator=comparison.emulator,
            output=comparison.output,
            map=linear,
            columns=columns,
            controls=controls,
            setting=(place @ comparison.setting).astype(int),
            forced_mean=forced,
            stated_inflation=None if stream.inflation == "auto" else float(stream.inflation),
        )
    return list(sources.values())


def _levels(comparisons: Sequence[Comparison], places: Sequence[Sparse]) -> Sparse | None:
    pairs = zip(comparisons, places, strict=True)
    levels = [place @ each.match.levels for each, place in pairs if each.match.levels is not None]
    return sparse.hstack(levels, format="csr") if levels else None
