"""Space-filling designs: the inputs at which to run a simulator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from emulant.arrays import Array, Seed
from emulant.emulation.constraints import Constraint, meets, recorded
from emulant.errors import InputError, unknown
from emulant.experiments.tables import as_design, check_count, new_ids, stacked
from emulant.files import FilePath
from emulant.priors import LogUniform, Prior, Uniform, as_prior
from emulant.priors.designs import record

MAX_RUNS, MAX_PARAMETERS = 20_000, 200
MAX_TRIALS = 2**25  # Values drawn in search of points that meet a constraint.
SWEEPS, EFFORT = 4, 3 * 10**8  # Kernel terms spent on choosing among candidates.


def design(
    parameters: Mapping[str, object],
    runs: int,
    *,
    method: str = "latin",
    constraint: Constraint = None,
    extend: xr.Dataset | pd.DataFrame | FilePath | None = None,
    rng: Seed = None,
) -> xr.Dataset:
    """Choose inputs that fill the parameter space evenly.

    Parameters
    ----------
    parameters : dict
        For each name: `(lower, upper)`, a prior, a list of words, or one value. A dict takes
        `lower`, `upper` and `log`, or `levels`, or a prior's `kind`; and `units` and `long_name`.
    runs : int
        The number of new runs.
    method : {"latin", "sobol"}
        A Latin hypercube with optimised discrepancy, or scrambled Sobol points.
    constraint : str, list of str or callable, optional
        What every run must meet, such as "a + b < 1". A function maps a DataFrame to booleans.
    extend : Dataset, DataFrame or path, optional
        An earlier design or ensemble. Its runs come first, and the new ones fill its gaps.
    rng : int or Generator, optional
        The seed.

    Returns
    -------
    Dataset
        Each parameter as a coordinate along `run`. `to_dataframe()` gives a table with run ids.
        Its attributes record the prior and any constraint in text, which become the defaults.

    References
    ----------
    McKay, Beckman and Conover (1979), A comparison of three methods for selecting values of input
    variables in the analysis of output from a computer code, Technometrics 21, 239-245.

    Examples
    --------
    >>> design({"drag": (0.1, 2), "scheme": ["upwind", "centred"]}, 8, rng=0).sizes["run"]
    8
    """
    from scipy.stats import qmc

    if not isinstance(parameters, Mapping) or not parameters or "run" in parameters:
        raise InputError(
            f"The parameters are {parameters!r:.80}. Give a dict of each one's bounds by name. "
            "The name 'run' is kept for the run ids."
        )
    if method not in ("latin", "sobol"):
        raise unknown("method", method, ("latin", "sobol"))
    check_count("runs", runs, MAX_RUNS)
    check_count("the number of parameters", len(parameters), MAX_PARAMETERS)
    axes = {name: _Axis.of(name, stated) for name, stated in parameters.items()}
    generator, old = np.random.default_rng(rng), None if extend is None else as_design(extend)

    def table(unit: Array) -> pd.DataFrame:
        return pd.DataFrame({k: axes[k].values(u) for k, u in zip(axes, unit.T, strict=True)})

    plain = constraint is None and old is None
    if plain and method == "latin":
        optimization = "random-cd" if len(axes) > 1 and 2 < runs <= 2000 else None
        unit = qmc.LatinHypercube(len(axes), optimization=optimization, rng=generator).random(runs)
    else:
        taken = np.empty((0, len(axes))) if old is None else _positions(axes, old)
        size = runs if plain else pool_size(runs, len(taken), len(axes))
        pool = _feasible(lambda u: meets(constraint, table(u)), len(axes), runs, size, generator)
        unit = pool[spread(pool, runs, taken)]
    columns = {
        name: ("run", np.array(column.tolist()), axis.attrs | recorded(constraint, name))
        for (name, axis), (_, column) in zip(axes.items(), table(unit).items(), strict=True)
    }
    ids = np.arange(runs) if old is None else new_ids(old["run"].to_numpy(), runs)
    new = xr.Dataset(coords=columns).assign_coords(run=ids)
    return new if old is None else stacked(old, new)


@dataclass(frozen=True)
class _Axis:
    """One parameter: a prior, or else equally likely levels."""

    prior: Prior | None
    levels: tuple[Any, ...]
    attrs: dict[str, Any]

    @classmethod
    def of(cls, name: str, stated: Any) -> "_Axis":
        attrs: dict[str, Any] = {}
        if isinstance(stated, Mapping):
            stated = dict(stated)
            attrs = {key: stated.pop(key) for key in ("units", "long_name") if key in stated}
        match stated.tolist() if isinstance(stated, np.ndarray) else stated:
            case Real() | str():
                return cls(None, (stated,), attrs)
            case ([str(), *_] as levels) | {"levels": [_, *_] as levels}:
                return cls(None, tuple(levels), attrs)
            case [Real() as lower, Real() as upper]:
                prior: Prior = Uniform(lower, upper)  # type: ignore[arg-type]
            case {"lower": lower, "upper": upper, **rest} if set(rest) <= {"log"}:
                prior = (LogUniform if rest.get("log") else Uniform)(lower, upper)
            case other if isinstance(other, Sequence | Mapping) and "kind" not in other:
                raise InputError(
                    f"{name} is {stated!r:.80}. Give (lower, upper), a prior, or a dict with "
                    "lower, upper and log, or with levels."
                )
            case _:
                prior = as_prior(stated)
        return cls(prior, (), attrs | record(prior))

    def values(self, unit: Array) -> Array:
        if self.prior:
            return self.prior.quantile(unit.clip(1e-12, 1 - 1e-12))
        return np.asarray(np.array(self.levels)[(unit * len(self.levels)).astype(int)])

    def unit(self, values: Array) -> Array:
        if self.prior:
            return self.prior.cdf(values)
        index = {level: i for i, level in enumerate(self.levels)}
        return np.array([(index.get(value, 0) + 0.5) / len(index) for value in values])


def spread(pool: Array, count: int, taken: Array) -> Array:
    """Return the rows of `pool` that, with the points `taken`, are spread most like the pool.

    This is kernel herding, with the kernel of the wrap-around discrepancy on the unit box.
    """
    if len(pool) <= count:
        return np.arange(len(pool))
    columns = np.ascontiguousarray(pool.T)

    def kernel(point: Array) -> Any:
        gap = np.abs(columns - point[:, None])
        return np.prod(1 - gap * (1 - gap) / 1.5, axis=0)

    reference = pool[: max(1024, count)]
    target = sum(map(kernel, reference)) / len(reference)
    crowding, chosen = sum(map(kernel, taken), np.zeros(len(pool))), list[Any]()
    barred = np.zeros(len(pool))
    for step in range(SWEEPS * count):
        if step >= count:  # Later sweeps choose each point again, given all the others.
            barred[row := chosen.pop(0)] = 0
            crowding -= kernel(pool[row])
        chosen.append(row := np.argmin(crowding + barred - (len(taken) + len(chosen) + 1) * target))
        crowding += kernel(pool[row])
        barred[row] = np.inf
    return np.array(chosen)


def pool_size(count: int, taken: int, dimensions: int) -> int:
    """Return how many candidates `spread` can weigh with a fixed effort."""
    affordable = EFFORT // ((max(1024, count) + taken + 2 * SWEEPS * count) * dimensions)
    return max(count, min(affordable, 1024 + 16 * count))


def _positions(axes: Mapping[str, _Axis], old: xr.Dataset) -> Array:
    names = [str(name) for name in old.coords if name != "run"]
    if set(names) != set(axes):
        raise InputError(f"The earlier design has {names}, not {list(axes)}. Give the same names.")
    return np.column_stack([axis.unit(old[name].to_numpy()) for name, axis in axes.items()])


def _feasible(
    accept: Callable[[Array], Array], p: int, least: int, most: int, rng: np.random.Generator
) -> Array:
    """Return the first accepted points of a Sobol sequence."""
    from scipy.stats import qmc

    engine, pool = qmc.Sobol(p, rng=rng), np.empty((0, p))
    while len(pool) < most and engine.num_generated * p < MAX_TRIALS / 2:
        unit = engine.random(int(np.clip(engine.num_generated, 1024, 2**17)))
        pool = np.vstack([pool, unit[accept(unit)]])
    if len(pool) < least:
        raise InputError(
            f"Only {len(pool)} of {engine.num_generated:,} trial points meet the constraint, and "
            f"{least} are needed. Narrow the bounds, or work an equality into the simulator."
        )
    return pool[:most]
