"""From the user's streams and surrogates to the observation model."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
from scipy import sparse

from emulant.arrays import Array
from emulant.calibration.algebra import apply, mapped
from emulant.calibration.comparison import Comparison, emulated_runs
from emulant.calibration.errors.correlated import correlated_field
from emulant.calibration.errors.detail import misplaced_detail
from emulant.calibration.errors.fields import PATTERNS, Field
from emulant.calibration.errors.interpolation import INTERPOLATION, interpolation_errors
from emulant.calibration.errors.noise import noise_of
from emulant.calibration.errors.reported import correlated_errors, independent_errors
from emulant.calibration.errors.systematic import SystematicTerm, systematic_shift
from emulant.calibration.errors.variability import internal_variability, unexplained_remainder
from emulant.calibration.model import EMULATOR, REPORTED, Group, SharedErrors
from emulant.calibration.nonlinear import NonlinearSource, SimulatedSource
from emulant.calibration.parameters import Parameters
from emulant.calibration.refitting import with_first_sites
from emulant.calibration.regimes import RegimeSource
from emulant.calibration.sources import Source
from emulant.calibration.streams import JointStreams, Stream
from emulant.calibration.surrogate import SimulatorModel
from emulant.calibration.terms import Correlated, Discrepancy, Variability
from emulant.covariance.base import Covariance
from emulant.covariance.simple import LowRank
from emulant.data.operators.linear import LinearMap, Sparse
from emulant.emulation.emulator import Emulator
from emulant.emulation.focusing import focused
from emulant.errors import InputError

SYSTEMATIC = "systematic"
UNSTATED = 0.01  # The share of the runs' spread that stands for an error which is not reported.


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


def refocused(groups: list[list[Comparison]]) -> list[list[Comparison]]:
    """Give the comparisons emulators that are fitted to the observed cells, if those do better."""
    views: dict[tuple[Emulator, str], list[Comparison]] = {}
    for each in chain.from_iterable(groups):
        views.setdefault((each.emulator, each.stream.output), []).append(each)

    emulators = {emulator: emulator for emulator, _ in views}
    for (emulator, name), some in views.items():
        cells = np.unique(np.concatenate([each.match.cells for each in some]))
        output = focused(emulator, name, cells, same_link=any(each.link for each in some))
        if output is not emulator[name]:
            outputs = emulators[emulator].outputs | {name: output}
            emulators[emulator] = replace(emulator, outputs=outputs)
    return [[each.with_emulator(emulators[each.emulator]) for each in some] for some in groups]


def build(
    name: str,
    comparisons: list[Comparison],
    covariance: Array | None,
    parameters: Parameters,
    shared_names: Collection[str] = (),
) -> Group:
    """Return the model of some streams, whose reported errors may have one `covariance`.

    Systematic errors with one of the `shared_names` appear in other groups too.
    """
    ends = np.cumsum([len(each.values) for each in comparisons])
    rows = [slice(end - len(each.values), end) for each, end in zip(comparisons, ends, strict=True)]
    places = [_place(own, ends[-1]) for own in rows]
    shifts = _systematic_shifts(comparisons, places)
    shared = tuple(
        SharedErrors(key, np.ones((1, 1)), shift[None], np.array([-1]))
        for key, shift in shifts.items()
        if key in shared_names
    )
    sources = _sources(comparisons, places, parameters, alone=len(comparisons) == 1 and not shared)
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
        shared=shared,
    )
    fixed = _fixed_errors(group, covariance, places)
    if shifts:
        fixed[SYSTEMATIC] = [LowRank(np.array(list(shifts.values())))]
    group = replace(group, fixed=fixed)
    if group.response:
        group = with_first_sites(group)
    for comparison, place in zip(group.comparisons, places, strict=True):
        group = _with_terms(group, comparison, place)
    return group


def shared_names(groups: Sequence[Sequence[Comparison]]) -> set[str]:
    """Return the names of the systematic errors that appear in more than one group."""
    names = [
        {t.name for each in group for t in each.stream.errors if isinstance(t, SystematicTerm)}
        for group in groups
    ]
    counts = Counter(name for some in names for name in some if name)
    return {name for name, count in counts.items() if count > 1}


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
    """Return the errors with no hyperparameters, by their names in the budget."""
    if covariance is None:
        reported = independent_errors(group.comparisons)
    else:
        reported = correlated_errors(group.name, group.comparisons, covariance, group.loadings)
    fixed: dict[str, list[Covariance]] = {REPORTED: [reported]}

    variability: list[Covariance] = []
    for comparison, place in zip(group.comparisons, places, strict=True):
        for part in interpolation_errors(comparison, place):
            fixed.setdefault(INTERPOLATION, []).append(part)
        for kind, term in comparison.stream.terms.items():
            if isinstance(term, Variability):
                parts = mapped(LinearMap((place,)), internal_variability(term, comparison))
                fixed.setdefault(kind, []).extend(parts)
                variability += parts

    fixed[EMULATOR] = []
    for source in group.sources:
        if source.forced_mean:
            fixed[EMULATOR] += unexplained_remainder(source.leading, variability)
        else:
            fixed[EMULATOR] += source.remainder
    return fixed


def _systematic_shifts(
    comparisons: Sequence[Comparison], places: Sequence[Sparse]
) -> dict[object, Array]:
    """Return what each systematic error adds to the values. Those of one name are one error."""
    shifts: dict[object, Array] = {}
    for comparison, place in zip(comparisons, places, strict=True):
        for kind, term in comparison.stream.terms.items():
            if isinstance(term, SystematicTerm):
                key = term.name or (comparison.name, kind)
                shifts[key] = shifts.get(key, 0) + place @ systematic_shift(term, comparison)
    return shifts


def _with_terms(group: Group, comparison: Comparison, place: Sparse) -> Group:
    """Add a stream's error terms. A field with no hyperparameter joins the fixed errors."""
    fixed, terms = dict(group.fixed), list(group.terms)
    for kind, term in comparison.stream.terms.items():
        if not isinstance(term, Correlated | Discrepancy):
            continue
        field = field_of(group, kind, term, comparison)
        if isinstance(field.scale, float) and not field.priors:
            fixed[kind] = [*fixed.get(kind, []), *field.covariance(field.scale, 0)]
        else:
            terms.append(field)
        if isinstance(term, Discrepancy) and term.detail:
            terms += misplaced_detail(comparison, term, place)
    if comparison.samples_noise:
        terms.append(noise_of(comparison, place))
    fields = sum(isinstance(term, Field) for term in terms)
    terms = [
        replace(term, pattern_count=PATTERNS // fields) if isinstance(term, Field) else term
        for term in terms
    ]
    return replace(group, fixed=fixed, terms=terms)


def _place(rows: slice, size: int) -> Sparse:
    """Return the map that puts one stream's values among those of its group."""
    return sparse.eye_array(size, rows.stop - rows.start, k=-rows.start).tocsr()


def _sources(
    comparisons: Sequence[Comparison], places: Sequence[Sparse], parameters: Parameters, alone: bool
) -> list[Source]:
    """Return a source for each stream, or one for all those that see the same predictions.

    Regimes need a stream that is `alone` in its errors, at one setting. Others use the pooled fit.
    """
    linear: dict[object, tuple[Source, Comparison]] = {}
    for comparison, place in zip(comparisons, places, strict=True):
        source = _source(comparison, place if len(comparisons) > 1 else None, parameters)
        key = comparison if comparison.controls else (source.output, source.key)
        if key in linear:
            first = linear[key][0]
            both = LinearMap((first.map.tosparse() + source.map.tosparse(),))
            source = replace(first, map=both, streams=first.streams + source.streams)
        linear[key] = source, comparison

    observed = np.concatenate([each.values for each in comparisons])
    unit = np.concatenate([_rough_errors(each) for each in comparisons])

    def in_own_units(source: Source) -> Source:
        if isinstance(source.model, SimulatorModel):
            return SimulatedSource.of(source, observed, unit, parameters)
        if source.output.transform is None:
            return source
        return NonlinearSource.of(source, observed, unit, parameters)

    sources: list[Source] = []
    for source, comparison in linear.values():
        output = source.output
        if output.branches and alone and len(source.controls) == 1:
            regimes = [in_own_units(replace(source, output=each)) for each in output.branches]
            runs = [apply(source.map, emulated_runs(each, output)) for each in output.branches]
            misfits = [np.linalg.norm((each - observed) / unit, axis=1).min() for each in runs]
            sources.append(RegimeSource.of(source, regimes, int(np.argmin(misfits))))
        else:
            sources.append(source if comparison.link else in_own_units(source))
    return sources


def _source(comparison: Comparison, place: Sparse | None, parameters: Parameters) -> Source:
    """Return the source of a stream's latent values, put in their `place` in a larger group."""
    stream, space = comparison.stream, comparison.emulator.space
    controls = np.full((comparison.setting.max() + 1, len(space.names)), np.nan)
    for name, settings in comparison.controls.items():
        controls[:, space.names.index(name)] = settings
    linear, setting = comparison.match.map, comparison.setting
    if place is not None:
        linear, setting = linear.then(LinearMap((place,))), (place @ setting).astype(int)
    return Source(
        streams=(stream.name,),
        emulator=comparison.emulator,
        output=comparison.output,
        map=linear,
        columns=parameters.columns(comparison.emulator, stream.name),
        controls=controls,
        setting=setting,
        forced_mean=any(isinstance(term, Variability) and term.in_runs for term in stream.errors),
        stated_inflation=None if stream.inflation == "auto" else float(stream.inflation),
    )


def _rough_errors(comparison: Comparison) -> Array:
    """Return each value's reported error, or else a small share of the runs' spread."""
    least = UNSTATED * float(np.sqrt(comparison.variance.mean())) or 1.0
    return np.where((comparison.sd > 0) & (not comparison.samples_noise), comparison.sd, least)


def _levels(comparisons: Sequence[Comparison], places: Sequence[Sparse]) -> Sparse | None:
    pairs = zip(comparisons, places, strict=True)
    levels = [place @ each.match.levels for each, place in pairs if each.match.levels is not None]
    return sparse.hstack(levels, format="csr") if levels else None
