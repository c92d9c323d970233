"""The waves as labelled results: what is left, and which observations rule out the rest."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from emulant.arrays import Array
from emulant.calibration.comparison import Comparison
from emulant.calibration.parameters import Parameters
from emulant.experiments.history.region import Region
from emulant.experiments.history.wave import MEASURES, RANKS, Wave, implausibility

SAMPLE = 2000  # The draws behind a share of a region, which is then known to 0.01.
FEWEST, MOST_MISSES = 64, 5 * 10**6  # Fewer are used where the observations are very many.
SHOWN = 300  # The draws that are kept of each earlier wave.
BINS = 10  # Of a parameter, to see how much of the implausibility it explains.
LONG_NAMES = {
    "share_left": "share of the prior that is not ruled out",
    "share_left_mcse": "Monte Carlo error of that share",
    "ruled_out": "share of the inputs entering the wave that this rules out by itself",
    "ruled_out_by_no_other": "share of those inputs that only this stream rules out",
    "ruled_out_by_measure": "share of those inputs that this measure would rule out",
    "explained": "share of the variance of a stream's log implausibility due to one parameter",
    "implausibility": "implausibility",
    "least_implausibility": "least implausibility of any input, with the stated errors",
    "misfit": "model less target at the least implausible input, in standard deviations",
    "target_lower": "least value that is plausible",
    "target_upper": "greatest value that is plausible",
    "predicted_lower": "2.5% point of the prediction over what the wave leaves",
    "predicted_upper": "97.5% point of the prediction over what the wave leaves",
}


def examined(wave: Wave, *samples: Array) -> Array:
    """Return as many points of each shuffled sample as can be judged by every observation."""
    count = int(np.clip(MOST_MISSES // wave.size, FEWEST, SAMPLE))
    return np.vstack([sample[:count] for sample in samples])


def least_implausibility(wave: Wave, x: Array) -> Array:
    """Return each observation's least implausibility: zero if the predictions straddle it."""
    misses = wave.misses(x)
    return np.asarray(abs(np.clip(0, misses.min(0), misses.max(0))))


def summary(
    waves: Sequence[Wave], entering: Region, left: Region, cutoff: float, earlier: xr.Dataset | None
) -> xr.Dataset:
    """Return the `earlier` waves' shares with the last one's, and draws from what is left."""
    rows = _shares(waves[-1], entering, left, cutoff).expand_dims(wave=[len(waves)])
    if earlier is not None:
        before = earlier.drop_dims("sample")
        streams = list(dict.fromkeys([*before["stream"].data, *rows["stream"].data]))
        rows = xr.concat([each.reindex(stream=streams) for each in (before, rows)], "wave")
    points = left.points[:SAMPLE]
    rows["implausibility"] = ("sample", implausibility(waves, points), _attrs("implausibility"))
    draws = _draws(waves[0].problem.parameters, points)
    taken = {*rows.variables, *rows.dims}
    return rows.assign_coords({name + "_" * (name in taken): x for name, x in draws.items()})


def _shares(wave: Wave, entering: Region, left: Region, cutoff: float) -> xr.Dataset:
    x = examined(wave, entering.points)
    scores = np.array([wave.only([name]).implausibility(x) for name in wave.streams])
    out = scores > cutoff
    by_measure = [
        np.mean(replace(wave, measure=measure).implausibility(x) > cutoff)
        if RANKS.get(measure, 0) <= wave.size
        else np.nan
        for measure in MEASURES
    ]
    variables = {
        "share_left": ((), left.share.value),
        "share_left_mcse": ((), left.share.error),
        "ruled_out": ("stream", out.mean(1)),
        "ruled_out_by_no_other": ("stream", np.mean(out & (out.sum(0) == 1), axis=1)),
        "ruled_out_by_measure": ("measure", by_measure),
        "explained": (("stream", "parameter"), [_explained(np.log1p(s), x) for s in scores]),
    }
    result = xr.Dataset(
        {name: (*variable, _attrs(name)) for name, variable in variables.items()},
        {"stream": wave.streams, "measure": list(MEASURES), "parameter": wave.names},
    )
    return result.assign(measure_used=wave.measure)


def _explained(values: Array, x: Array) -> list[float]:
    """Return the correlation ratio of some values with each column of x, in bins of equal count."""
    ratios = []
    for column in x.T:
        parts = np.array_split(values[np.argsort(column)], BINS)
        ratios.append(float(np.var([part.mean() for part in parts]) / (values.var() or np.inf)))
    return ratios


def left(parameters: Parameters, regions: Sequence[Region]) -> xr.Dataset:
    """Return draws from what each wave leaves, with the whole space as wave 0."""
    samples = [region.points[:SHOWN] for region in regions]
    draws = _draws(parameters, np.vstack(samples))
    number = np.repeat(np.arange(len(samples)), list(map(len, samples)))
    renamed = {name + "_" * (name == "wave"): x for name, x in draws.items()}
    return xr.Dataset(renamed, {"wave": ("sample", number)})


def by_observation(
    wave: Wave, entering: Region, left: Region, least: Array, cutoff: float
) -> dict[str, xr.Dataset]:
    """Return each stream's targets, and what each of them rules out."""
    found = examined(wave, left.points if len(left.points) else left.near)
    best = found[[wave.implausibility(found).argmin()]]
    scores = {
        "ruled_out": np.mean(abs(wave.misses(examined(wave, entering.points))) > cutoff, axis=0),
        "least_implausibility": least,
        "misfit": wave.misses(best)[0],
    }
    lower, upper = np.hstack([targets.interval(cutoff) for targets in wave.targets])
    streams = {}
    for each, own in wave.comparisons.items():
        variables = [labelled(each, values[own], name) for name, values in scores.items()]
        variables += [_observable(each, lower[own], "target_lower")]
        variables += [_observable(each, upper[own], "target_upper")]
        streams[each.name] = xr.Dataset({variable.name: variable for variable in variables})
        read = each.stream.observed.attrs.get("read", "")
        streams[each.name].attrs = {"output": each.stream.output, "read": read}
    return streams


def predictions(waves: Sequence[Wave], regions: Sequence[Region]) -> dict[str, xr.Dataset]:
    """Return the range of each stream's predictions over the whole space, and after each wave.

    A wave that lacks the stream, or has it at other places, gives none.
    """
    last = {each.name: each for wave in waves for each in wave.comparisons}
    ends = {
        name: np.full((2, len(regions), len(each.values)), np.nan) for name, each in last.items()
    }
    for number, (wave, region) in enumerate(zip((waves[0], *waves), regions, strict=True)):
        if not len(region.points):
            continue
        band = np.quantile(wave.predicted(examined(wave, region.points)), [0.025, 0.975], axis=0)
        for each, own in wave.comparisons.items():
            if _at_same_places(each, last[each.name]):
                ends[each.name][:, number] = each.natural(band[:, own])

    streams = {}
    for name, each in last.items():
        pairs = zip(("predicted_lower", "predicted_upper"), ends[name], strict=True)
        streams[name] = xr.Dataset(
            {key: _described(each.match.restore(end, ["wave"]), key, each) for key, end in pairs}
        ).assign_coords(wave=np.arange(len(regions)))
    return streams


def _at_same_places(one: Comparison, other: Comparison) -> bool:
    same_grid = one.match.layout.field.equals(other.match.layout.field)
    return same_grid and np.array_equal(one.match.kept, other.match.kept)


def labelled(comparison: Comparison, scores: Array, name: str, *leading: str) -> xr.DataArray:
    """Put scores (..., n), which have no units, on a stream's coordinates."""
    match = comparison.match
    field = match.restore(scores * match.scale, leading, difference=True)
    return field.drop_attrs(deep=False).rename(name).assign_attrs(_attrs(name))


def _observable(comparison: Comparison, values: Array, name: str) -> xr.DataArray:
    """Put values on the likelihood's scale in the observations' units."""
    return _described(comparison.match.restore(comparison.natural(values)), name, comparison)


def _described(field: xr.DataArray, name: str, comparison: Comparison) -> xr.DataArray:
    return field.drop_attrs(deep=False).rename(name).assign_attrs(_attrs(name, comparison.units))


def _draws(parameters: Parameters, x: Array) -> dict[str, xr.Variable]:
    coordinates = parameters.space.coordinates(parameters.values(x), "sample")
    return {name: coordinates[name] for name in parameters.priors}


def _attrs(name: str, units: str = "1") -> dict[str, str]:
    return {"long_name": LONG_NAMES[name], "units": units}
