"""A stochastic epidemic in a town: a chain-binomial SIR model, with distancing from week 5."""

import numpy as np
import pandas as pd

POPULATION, FIRST_CASES, WEEKS, DISTANCING_DAY = 50_000, 100, 12, 28


def simulate(reproduction, duration, distancing, reporting, run):
    """Return the cases that are reported in each week. The run's id seeds its randomness."""
    rng = np.random.default_rng(run)
    susceptible, infectious, daily = POPULATION - FIRST_CASES, FIRST_CASES, []
    for day in range(7 * WEEKS):
        contacts = reproduction / duration * (1 - distancing * (day >= DISTANCING_DAY))
        infected = rng.binomial(susceptible, -np.expm1(-contacts * infectious / POPULATION))
        recovered = rng.binomial(infectious, 1 / duration)
        susceptible, infectious = susceptible - infected, infectious + infected - recovered
        daily.append(infected)
    reported = rng.binomial(np.reshape(daily, (WEEKS, 7)).sum(1), reporting)
    weeks = pd.RangeIndex(1, WEEKS + 1, name="week")
    return {"cases": pd.Series(reported, weeks), "immune": 1 - susceptible / POPULATION}
