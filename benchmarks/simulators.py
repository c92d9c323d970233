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


def river(runs=150):
    """Daily flow from a soil store that spills at a threshold, and two reservoirs in parallel."""
    unit, weather = design(runs, 5), np.random.default_rng(3)
    capacity, drying, share, quick, slow = (
        [40, 1, 0.3, 0.25, 0.01] + [120, 3, 0.5, 0.4, 0.06] * unit.T
    ).T
    soil, stores, flows = capacity / 2, np.full((2, runs), 5.0), []
    for rain in weather.exponential(12, 200) * (weather.random(200) < 0.3):
        soil = soil + rain - drying * soil / capacity
        spill, soil = (soil - capacity).clip(0), np.minimum(soil, capacity)
        stores += [share * spill, (1 - share) * spill]
        flows.append(quick * stores[0] + slow * stores[1])
        stores *= [1 - quick, 1 - slow]
    return ensemble(unit, np.array(flows).T, time=np.arange(200.0))


def chaos(runs=120):
    """The time mean around a ring of Lorenz's 1996 equations, with uneven forcing."""
    unit, angle = design(runs, 4), np.linspace(0, 2 * np.pi, 36, endpoint=False)
    mean, wave, phase, damping = unit[..., None]
    forcing, total = 7 + 5 * mean + (1 + 4 * wave) * np.sin(angle + 1.5 * phase), 0.0

    def rate(x):
        advection = (np.roll(x, -1, 1) - np.roll(x, 2, 1)) * np.roll(x, 1, 1)
        return advection - (0.7 + 0.6 * damping) * x + forcing

    x = np.random.default_rng(4).standard_normal(forcing.shape)
    for step in range(11_000):
        x = x + 0.01 * rate(x + 0.005 * rate(x))
        total = total + x * (step >= 1000) / 10_000
    return ensemble(unit, total, position=angle)


def oscillator(runs=40):
    """A damped spring under a steady load, with only ten runs for each parameter."""
    unit, time = design(runs, 4), np.linspace(0, 10, 60)
    frequency, damping, start, load = unit[..., None]
    swing = (0.5 + start) * np.exp(-(0.1 + 0.4 * damping) * time) * np.cos((1 + frequency) * time)
    return ensemble(unit, swing + load / (1 + frequency) ** 2, time=time)


SIMULATORS = {
    "epidemic": epidemic,
    "noisy_epidemic": lambda: epidemic(250, np.random.default_rng(1)),
    "predators": predators,
    "plume": plume,
    "river": river,
    "chaos": chaos,
    "oscillator": oscillator,
}
