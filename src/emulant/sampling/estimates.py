"""Estimates from correlated draws, each with its Monte Carlo error by batch means."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from emulant.arrays import Array
from emulant.errors import InputError


@dataclass(frozen=True)
class Estimate:
    """A Monte Carlo estimate, its standard `error`, and that error's degrees of `freedom`.

    It prints with only the digits that the error supports. An error that cannot be computed is NaN.
    """

    value: float
    error: float
    freedom: float = math.inf

    def half_width(self, confidence: float = 0.95) -> float:
        """Return half the width of the confidence interval for the exact value."""
        return float(special.stdtrit(self.freedom, 0.5 + confidence / 2) * self.error)

    def __str__(self) -> str:
        return f"{rounded(self.value, self.error)} ± {rounded(self.error, self.error)}"


def rounded(value: float, error: float) -> str:
    """Return `value` as text that ends at the first digit of `error`.

    >>> rounded(3.14159, 0.02), rounded(123456.0, 300.0), rounded(2.3456e-9, 1e-11)
    ('3.14', '123500', '2.35e-09')
    """
    if not (0 < error < math.inf and math.isfinite(value)):
        return f"{value:.3g}"
    place = int(f"{error:.0e}".partition("e")[2])
    value = round(value, -place) + 0.0
    leading = math.floor(math.log10(abs(value))) if value else place
    if -5 < leading < 7:
        return f"{value:.{max(-place, 0)}f}"
    return f"{value:.{leading - place}e}"


def mcse(draws: ArrayLike, *, lugsail: bool = True, batch: int | None = None) -> float:
    """Return the Monte Carlo standard error of the mean of `draws`, by batch means.

    Parameters
    ----------
    draws
        One quantity over (chain, draw), or (draw,). Pass `draws > limit` for a probability.
    lugsail
        Whether to offset the downward bias of classic batch means.
    batch
        Draws in a batch. By default the square root of a chain's length, doubled until it spans
        three autocorrelation times.

    Returns
    -------
    float
        The error, or NaN if no draw differs from another. Batches are centred on the mean of all
        chains, so chains that disagree give a large error.

    References
    ----------
    Flegal, Haran and Jones (2008), Markov chain Monte Carlo: can we trust the third significant
    figure?, Statistical Science 23, 250-260.

    Vats and Flegal (2022), Lugsail lag windows for estimating time-average covariance matrices,
    Biometrika 109, 735-750.

    Examples
    --------
    >>> round(mcse(np.random.default_rng(0).normal(size=(4, 2500))), 2)
    0.01
    """
    return mean(draws, lugsail=lugsail, batch=batch).error


def mean(draws: ArrayLike, *, lugsail: bool = True, batch: int | None = None) -> Estimate:
    """Return the mean of `draws` over (chain, draw), with its error. See `mcse` for the options."""
    chains = _checked(draws)
    centre, longest = float(chains.mean()), _longest_batch(chains)
    if batch is not None and not 1 <= batch <= longest:
        raise InputError(f"batch={batch} does not give two batches. Use 1 to {longest}.")
    if chains.min() == chains.max():
        return Estimate(centre, math.nan)
    centred = chains - centre
    size = batch or _batch_size(centred)
    variance, freedom = _batch_variance(centred, size), len(chains) * (chains.shape[1] // size) - 1
    if lugsail and size >= 6:
        variance = max(variance, 2 * variance - _batch_variance(centred, size // 3))
    return Estimate(centre, math.sqrt(variance / chains.size), freedom)


def quantiles(draws: ArrayLike, probabilities: ArrayLike) -> list[Estimate]:
    """Return quantiles of `draws` over (chain, draw), with their errors.

    The error is that of the share of draws below the quantile, divided by the density there. The
    density comes from the spacing of the sorted draws within two errors of that share.
    """
    chains, levels = _checked(draws), np.atleast_1d(np.asarray(probabilities, float))
    if not np.all((levels > 0) & (levels < 1)):
        raise InputError(f"Probabilities lie between 0 and 1, but got {levels}. Use 0.95 for 95%.")
    ordered = np.sort(chains, axis=None)

    def at(level: float) -> float:
        below, part = divmod(min(max(level, 0), 1) * (ordered.size - 1), 1)
        pair = ordered[int(below) : int(below) + 2]
        return float(pair[0] + part * (pair[-1] - pair[0]))

    def estimate(level: float) -> Estimate:
        share = mean(chains <= at(level))
        if math.isnan(share.error):
            return Estimate(at(level), math.nan)
        spacing = at(level + 2 * share.error) - at(level - 2 * share.error)
        return Estimate(at(level), spacing / 4, share.freedom)

    return [estimate(level) for level in levels]


def multivariate_ess(draws: ArrayLike) -> float:
    """Return n (det Λ / det Σ)^(1/p) for draws over (chain, draw, p).

    Λ is the covariance of the draws and Σ that of their batch means, times the batch size. The
    result is NaN where either is singular.
    """
    chains = np.asarray(draws, float)
    if chains.ndim != 3:
        raise InputError(f"The draws have shape {chains.shape}. Give them over (chain, draw, p).")
    centred, p = chains - chains.mean((0, 1)), chains.shape[2]
    size = max(_batch_size(_checked(centred[..., i])) for i in range(p))
    flat, batches = centred.reshape(-1, p), _batch_means(centred, size).reshape(-1, p)
    if len(batches) <= p or not np.ptp(flat, axis=0).all():
        return math.nan
    signs, logs = np.linalg.slogdet(
        [flat.T @ flat / (len(flat) - 1), size * batches.T @ batches / (len(batches) - 1)]
    )
    return len(flat) * math.exp((logs[0] - logs[1]) / p) if signs.min() > 0 else math.nan


def minimum_ess(p: int, precision: float = 0.05, confidence: float = 0.95) -> float:
    """Return the multivariate ESS at which the confidence region of p means has this precision."""
    volume = math.pi * math.exp(2 / p * (math.log(2 / p) - math.lgamma(p / 2)))
    return float(volume * special.chdtri(p, 1 - confidence) / precision**2)


def split_rhat(chains: Array) -> float:
    """Return R-hat over the half chains of (chain, draw), or NaN if one of them never moves."""
    half = chains.shape[1] // 2
    halves = chains[:, -2 * half :].reshape(-1, half)
    if not np.ptp(halves, axis=1).all():
        return math.nan
    return math.sqrt(1 - 1 / half + halves.mean(1).var(ddof=1) / halves.var(1, ddof=1).mean())


def _checked(draws: ArrayLike) -> Array:
    if set(getattr(draws, "dims", ())) == {"chain", "draw"}:
        draws = draws.transpose("chain", "draw")  # type: ignore[union-attr]
    chains = np.atleast_2d(np.ascontiguousarray(draws, float))
    if chains.ndim != 2 or chains.shape[1] < 4 or not chains.size:
        raise InputError(
            f"The draws have shape {np.shape(draws)}. Give one quantity over (chain, draw), "
            "with at least 4 draws in each chain."
        )
    if not np.isfinite(chains).all():
        raise InputError("Some draws are NaN or infinite. Give finite draws only.")
    return chains


def _longest_batch(chains: Array) -> int:
    return int(chains.shape[1] // (1 if len(chains) > 1 else 2))


def _batch_size(centred: Array) -> int:
    size, longest = math.isqrt(centred.shape[1]), _longest_batch(centred)
    variance = np.vdot(centred, centred) / centred.size
    while size < longest and size * variance < 3 * _batch_variance(centred, size):
        size = min(2 * size, longest)
    return (
        int(centred.shape[1] // (centred.shape[1] // size)) if size**2 > centred.shape[1] else size
    )


def _batch_means(centred: Array, size: int) -> Array:
    count = centred.shape[1] // size
    batches = centred[:, : count * size].reshape(len(centred), count, size, *centred.shape[2:])
    return np.asarray(batches.sum(2) / size)


def _batch_variance(centred: Array, size: int) -> float:
    batches = _batch_means(centred, size)
    return float(size * np.vdot(batches, batches) / (batches.size - 1))
