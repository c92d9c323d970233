"""Whether the sampler finds the weights of unequal, separate and narrow modes.

Run as `python -m benchmarks.modes [SEEDS [FIRST_SEED [CASE ...]]]`. Each seed places the modes
anew. A run is right if it converged and every weight is within four of its stated errors. It is
silently wrong if it converged with any other weights.
"""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special

import emulant as em
from benchmarks import common
from emulant.sampling import mean

STOPPING = em.Stopping(precision=0.2, max_draws=2_000_000)


@dataclass(frozen=True)
class Case:
    """A likelihood on the unit box. `terms` gives the log of each mode's part of it (mode, n)."""

    terms: Callable
    weights: np.ndarray
    p: int
    near: np.ndarray | None = None


def centres(count, p, rng):
    """Return points that are well inside the box, and at least 0.3 apart."""
    while True:
        points = rng.uniform(0.2, 0.8, (count, p))
        if (np.linalg.norm(points[:, None] - points, axis=2) + np.eye(count)).min() > 0.3:
            return points


def peaks(p, weights, widths, rng, bend=0.0, started=False):
    """Normal modes, each rotated and with axes that differ threefold. A `bend` curves them."""
    means, weights = centres(len(weights), p, rng), np.array(weights) / sum(weights)
    turns = np.linalg.qr(rng.normal(size=(len(weights), p, p)))[0]
    whitening = turns * np.geomspace(1, 3, p) / np.reshape(widths, (-1, 1, 1))
    constants = np.log(weights) + np.linalg.slogdet(whitening)[1]

    def terms(x):
        white = (x - means[:, None]) @ whitening
        white[..., -1] -= bend * white[..., 0] ** 2  # A shear, which keeps each mode's mass.
        return constants[:, None] - 0.5 * (white**2).sum(2)

    return Case(terms, weights, p, means + 1e-4 if started else None)


def wells(p, weights, widths, rng):
    """Modes whose basins are alike however narrow they are, as when a model fits data closely.

    Each is a normal peak on a gentle slope, which holds a negligible mass.
    """
    case = peaks(p, weights, widths, rng)
    tops = np.log(case.weights) - p * np.log(widths) + np.log(np.geomspace(1, 3, p)).sum()

    def terms(x):
        squares = 2 * (tops[:, None] - case.terms(x)).clip(0)
        distance = np.sqrt(squares) * np.array(widths)[:, None]
        return np.logaddexp(tops[:, None] - squares / 2, -25 - 300 * distance)

    return Case(terms, case.weights, p)


def signs(p, count, rng):
    """The squares of `count` parameters are measured, so each sign is a mode of its own."""
    roots, tilts = rng.uniform(0.15, 0.35, p), rng.uniform(0.5, 2, count)
    corners = 1 - 2.0 * (np.arange(2**count)[:, None] >> np.arange(count) & 1)
    weights = np.prod(np.where(corners > 0, tilts, 1), axis=1)

    def terms(x):
        centred = x - 0.5
        stretch = np.where(centred[:, :count] > 0, tilts, 1)
        squared = (centred[:, :count] ** 2 - roots[:count] ** 2) / (0.002 * stretch)
        misfit = (squared**2).sum(1) + (((centred - roots)[:, count:] / 0.02) ** 2).sum(1)
        own = (corners[:, None] * centred[:, :count] >= 0).all(2)
        return np.where(own, -0.5 * misfit, -np.inf)

    return Case(terms, weights / weights.sum(), p)


CASES = {
    "2: widths 30 to 1": partial(wells, 2, [1, 1], [0.03, 0.001]),
    "2: normal, widths 5 to 1": partial(peaks, 2, [3, 7], [0.03, 0.006]),
    "2: four curved": partial(peaks, 2, [10, 5, 4, 1], [0.02, 0.01, 0.005, 0.02], bend=0.7),
    "3: a mode of 3%": partial(peaks, 3, [97, 3], [0.03, 0.01]),
    "4: normal, widths 3 to 1": partial(peaks, 4, [2, 3, 5], [0.03, 0.02, 0.01]),
    "4: started, widths 100 to 1": partial(peaks, 4, [1, 1], [0.03, 0.0003], started=True),
    "5: eight signs": partial(signs, 5, 3),
    "6: two curved": partial(peaks, 6, [1, 3], [0.02, 0.01], bend=0.7),
    "6: widths 10 to 1": partial(wells, 6, [2, 3, 5], [0.03, 0.01, 0.003]),
    "8: normal, widths 2 to 1": partial(peaks, 8, [1, 4], [0.03, 0.015]),
    "10: widths 10 to 1": partial(wells, 10, [1, 1], [0.03, 0.003]),
    "10: four signs": partial(signs, 10, 2),
}


def trial(name, seed):
    """Return whether a run converged and is right, its 95% intervals' coverage, and its cost."""
    rng = np.random.default_rng(seed)
    case = CASES[name](rng)
    priors = {f"x{i}": em.Uniform(0, 1) for i in range(case.p)}
    with warnings.catch_warnings(action="ignore"):
        result = em.sample_posterior(
            lambda x: np.logaddexp.reduce(case.terms(x)),
            priors,
            near=case.near,
            stopping=STOPPING,
            rng=rng,
        )
    draws = np.stack([result["posterior"][key] for key in priors], axis=-1)
    shares = special.softmax(case.terms(draws.reshape(-1, case.p)), axis=0)
    found = [mean(share.reshape(draws.shape[:2])) for share in shares]
    values, errors = np.transpose([(each.value, each.error) for each in found])
    with np.errstate(all="ignore"):
        misses = np.nan_to_num(abs(values - case.weights) / errors, nan=np.inf)
    covered, evaluations = np.mean(misses < 1.96), result.attrs["evaluations"]
    return bool(result.attrs["converged"]), misses.max() < 4, covered, evaluations


def row(name, seeds):
    converged, right, covered, evaluations = np.transpose([trial(name, seed) for seed in seeds])
    counts = (converged * right).sum(), (1 - converged).sum(), (converged * (1 - right)).sum()
    return name, *map(int, counts), f"{covered.mean():.0%}", float(np.median(evaluations))


def main(count=20, first=0, *names):
    seeds = range(int(first), int(first) + int(count))
    header = ["Parameters: modes", "Right", "Said unconverged", "Silently wrong"]
    header += ["Weights within 1.96 errors", "Evaluations"]
    chosen = [name for name in CASES if not names or any(part in name for part in names)]
    common.table(header, (row(name, seeds) for name in chosen))


if __name__ == "__main__":
    main(*sys.argv[1:])
