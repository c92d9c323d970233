"""How often the 95% Monte Carlo intervals at stopping hold the exact means and quantiles.

Run as `python -m benchmarks.stopping [REPEATS]`.
"""

import sys

import numpy as np
from scipy import optimize, special

from emulant.draws import sample
from emulant.priors import Gamma
from emulant.sampling import Proposal

LEVELS = np.array([0.025, 0.5, 0.975])
NORMAL = [0, *special.ndtri(LEVELS)]
RHO = 0.95
AR1 = Proposal(
    lambda rng, x: RHO * x + rng.normal(0, np.sqrt(1 - RHO**2), x.shape),
    lambda new, old: -0.5 * (new - RHO * old)[:, 0] ** 2 / (1 - RHO**2),
)


def gamma(x):
    return Gamma(2, 9).logpdf(x[:, 0])


def normal(x):
    return -0.5 * x[:, 0] ** 2


def banana(x):
    return normal(x) - 2 * (x[:, 1] - x[:, 0] ** 2) ** 2


def banana_cdf(y):
    x = np.linspace(-8, 8, 1601)
    return np.average(special.ndtr(2 * (y - x**2)), weights=np.exp(-0.5 * x**2))


def modes(x):
    wide, narrow = -0.5 * ((x + 5) ** 2).sum(1), -2 * ((x - 5) ** 2).sum(1)
    return np.logaddexp(np.log(0.8) + wide, np.log(0.2 / 0.5**2) + narrow)


def modes_cdf(y):
    return 0.8 * special.ndtr(y + 5) + 0.2 * special.ndtr(2 * (y - 5))


def invert(cdf):
    return [optimize.brentq(lambda y, q: cdf(y) - q, -20, 20, (q,)) for q in LEVELS]


# The arguments of `sample`; each axis's exact mean and quantiles; the log of the exact integral.
TARGETS = {
    "Gamma(2, 9)": (
        {"log_density": gamma, "start": [1.0]},
        [[2 / 9, *Gamma(2, 9).quantile(LEVELS)]],
        0.0,
    ),
    "AR(1), 0.95": ({"log_density": normal, "start": [3.0], "proposal": AR1}, [NORMAL], np.nan),
    "banana": (
        {"log_density": banana, "start": [0.0, 0.0]},
        [NORMAL, [1, *invert(banana_cdf)]],
        np.log(np.pi),
    ),
    "two modes": (
        {"log_density": modes, "start": [-5.0, -5.0], "spread": 10},
        [[-3, *invert(modes_cdf)]] * 2,
        np.log(2 * np.pi),
    ),
}
COLUMNS = ["mean", "lower", "median", "upper"]


def coverage(name, repeats, first_seed=0, **options):
    """Return the share of intervals that hold each of COLUMNS, and the evidence."""
    arguments, exact, evidence = TARGETS[name]
    held = []
    for seed in range(first_seed, first_seed + repeats):
        result = sample(**arguments, **options, rng=seed)
        table, attrs = result["summary"], result.attrs
        values, errors = (np.array([table[c + end] for c in COLUMNS]) for end in ("", "_mcse"))
        miss = abs(attrs["log_evidence"] - evidence) / attrs["log_evidence_error"]
        inside = abs(values - np.transpose(exact)) < 1.96 * errors
        held.append([*inside.mean(1), np.nan if np.isnan(miss) else miss < 1.96])
    return np.mean(held, axis=0)


def main(repeats=500):
    print("| Target | Mean | 2.5% | Median | 97.5% | Evidence |\n|---|---|---|---|---|---|")
    for name in TARGETS:
        shares = " | ".join(f"{share:.1%}" for share in coverage(name, repeats))
        print(f"| {name} | {shares.replace('nan%', '')} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
