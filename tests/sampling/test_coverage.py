import numpy as np
from scipy import stats

from benchmarks.stopping import TARGETS, coverage
from emulant.sampling import Stopping

REPEATS = 8


def test_intervals_at_stopping_hold_the_truth(seed):
    shares = [coverage(k, REPEATS, REPEATS * seed, stopping=Stopping(0.25))[:4] for k in TARGETS]
    independent = 2 * REPEATS * len(TARGETS)  # A run's four estimates are worth at least two.
    assert np.mean(shares) >= stats.binom.ppf(1e-4, independent, 0.95) / independent
