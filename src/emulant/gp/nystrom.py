"""The Nyström approximation to a process with many runs, from a few inducing sites.

A smooth kernel's matrix has a low numerical rank. The covariance of a new input x with all the
sites X then follows from that with a few of them, Z, which a pivoted Cholesky factorisation picks:

    k(x, X) ≈ k(x, Z) K_ZZ⁻¹ K_ZX

The mean and the variance still rest on every run, but they cost only as much as |Z| runs do.
"""

from dataclasses import fields

import numpy as np
from scipy import linalg

from emulant.arrays import Array
from emulant.gp.process import GaussianProcess
from emulant.gp.products import times_triangle

SIZES = (64, 96, 144, 216, 324, 486, 690)  # The numbers of inducing sites that are tried in turn.
FEWEST_SITES = 700  # With fewer, there is little to gain.
CANDIDATES = 1500  # They are picked from so many sites, since that costs the cube of their number.
TOLERANCE = 0.03  # Of the mean's error in predictive sd, and of the variance's relative error.
PROBES = 256
EDGE = 0.2  # The share of the probes' coordinates on a face of the box, where errors are largest.


class NystromApproximation(GaussianProcess):
    """A process whose own `inputs` are the inducing sites, and which predicts as the whole does.

    For the covariance k with those sites, k `alpha` is the mean, and the runs explain a variance of
    |`root` k|².
    """

    def __init__(self, whole: GaussianProcess, inducing: Array, alpha: Array, root: Array) -> None:
        few = whole.given(inducing)
        super().__init__(**{each.name: getattr(few, each.name) for each in fields(few)})
        self._alpha, self._root = alpha, np.asfortranarray(np.linalg.qr(root, mode="r"))

    @property
    def alpha(self) -> Array:
        return self._alpha

    def _whiten(self, cross: Array) -> Array:
        return times_triangle(cross, self._root, lower=False, transposed=True)

    def _unwhiten(self, white: Array) -> Array:
        return times_triangle(white, self._root, lower=False, transposed=False)


def nystrom(whole: GaussianProcess) -> NystromApproximation | None:
    """Return the smallest approximation that is accurate between the sites, if there is one."""
    sites, rng = whole.sites.inputs, np.random.default_rng(0)
    if len(sites) < FEWEST_SITES:
        return None
    in_order = np.lexsort(sites.T)
    probes = rng.permuted(sites[in_order], axis=0)[:PROBES]
    faces = np.where(rng.random(probes.shape) < 0.5, sites.min(0), sites.max(0))
    probes = np.where(rng.random(probes.shape) < EDGE, faces, probes)
    mean, variance = whole.predict(probes)
    variance = np.maximum(variance, 1e-300)
    mean_variance = whole.in_units(variance)

    # With K_ZZ = UᵀU, the rows of U⁻ᵀ K_ZX are features, whose first m serve m inducing sites.
    candidates = rng.permutation(in_order)[:CANDIDATES]
    covariance = whole._cross(whole.hyper.features(sites[candidates]))
    factor, pivots, rank, _ = linalg.lapack.dpstrf(covariance[:, candidates])
    most = min(rank, SIZES[-1], len(sites) // 2)
    upper, pivots = np.triu(factor[:most, :most]), pivots[:most] - 1
    features = linalg.solve_triangular(upper, covariance[pivots], trans="T")
    in_mean = features @ whole.alpha
    in_variance = np.asarray(np.linalg.qr(whole._whiten(features).T, mode="r"))

    for size in sorted({min(size, most) for size in SIZES}):
        alpha = linalg.solve_triangular(upper[:size, :size], in_mean[:size])
        root = linalg.solve_triangular(upper[:size, :size], in_variance[:size, :size].T).T
        approximation = NystromApproximation(whole, candidates[pivots[:size]], alpha, root)
        own_mean, own_variance = approximation.predict(probes)
        mean_error = np.sqrt(np.mean((own_mean - mean) ** 2 / mean_variance))
        variance_error = np.sqrt(np.mean((own_variance / variance - 1) ** 2))
        if max(mean_error, variance_error) < TOLERANCE:
            return approximation
    return None
