"""Small ensembles from other fields, whose parameters trade off or whose runs are noisy."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.stats import qmc


def ensemble(unit, values, **axes):
    coords = {f"p{i}": ("run", column) for i, column in enumerate(unit)}
    return xr.Dataset({"output": (("run", *axes), values)}, coords | axes)


def design(runs, parameters):
    return qmc.LatinHypercube(parameters, rng=11).random(runs).T


def epidemic(runs=150, chance=None):
    """Daily cases in an SEIR model with a lockdown. With a generator, the counts are Poisson."""
    unit = design(runs, 5)
    contact, recovery, onset = ([0.25, 0.08, 0.15] + [0.35, 0.12, 0.3] * unit[:3].T).T
    infectious, lockdown, cases = 50 * 4 ** unit[3], 0.6 * unit[4], []
    susceptible, exposed = 1e5 - infectious, 0 * infectious
    for day in range(120):
        exposure = contact * (1 - lockdown * (day > 40)) * susceptible * infectious / 1e5
        flows = np.array([exposure, onset * exposed, recovery * infectious])
        infected, ill, recovered = chance.poisson(flows.clip(0)) if chance else flows
        susceptible, exposed = susceptible - infected, exposed + infected - ill
        infectious = infectious + ill - recovered
        cases.append(ill)
    return ensemble(unit, np.array(cases, float).T, time=np.arange(120.0))


def predators(runs=120):
    """The prey of the Lotka-Volterra equations, over about two cycles."""
    unit = design(runs, 5)
    rates = [0.8, 0.8, 0.8, 0.8, 1.3] + [0.5, 0.4, 0.5, 0.4, 0.7] * unit.T
    (birth, hunting, death, feeding, prey), hunters, series = rates.T, 1.0, []
    for _ in range(1200):
        prey = prey * (1 + 0.01 * (birth - hunting * hunters))
        hunters = hunters * (1 + 0.01 * (feeding * prey - death))
        series.append(prey)
    return ensemble(unit, np.array(series[::15]).T, time=np.arange(80.0))


def plume(runs=100):
    """A spreading plume on 30 x 24 cells, with smooth noise of its own in each run."""
    unit, x, y = design(runs, 6), np.linspace(0, 1, 30), np.linspace(0, 1, 24)
    (size, start, drift, growth, decay, background), along = unit[..., None, None], x[:, None]
    across = (y - 0.4 - 0.2 * start - 0.3 * (drift - 0.5) * along) / (0.12 + 0.15 * growth * along)
    values = (1 + size) * np.exp(-(across**2) / 2 - along * (0.3 + decay))
    noise = gaussian_filter(np.random.default_rng(2).standard_normal(values.shape), (0, 1.5, 1.5))
    values += 0.2 * background * along * y + 0.15 * noise / noise.std()
    return ensemble(unit, values, x=x, y=y)


SIMULATORS = {
    "epidemic": epidemic,
    "noisy_epidemic": lambda: epidemic(250, np.random.default_rng(1)),
    "predators": predators,
    "plume": plume,
}
