"""Small ensembles from other fields, whose parameters trade off or whose runs are noisy.

Each simulator maps inputs (runs, parameters) in the unit box to values (runs, ...).
"""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.stats import qmc

X, Y = np.linspace(0, 1, 30), np.linspace(0, 1, 24)
ANGLE, TIME = np.linspace(0, 2 * np.pi, 36, endpoint=False), np.linspace(0, 10, 60)


def ensemble(unit, values, **axes):
    coords = {f"p{i}": ("run", column) for i, column in enumerate(unit)}
    return xr.Dataset({"output": (("run", *axes), values)}, coords | axes)


def fixed_ensemble(simulator, runs, parameters, **axes):
    """Return a function that runs the simulator on one fixed Latin hypercube."""
    unit = qmc.LatinHypercube(parameters, rng=11).random(runs)
    return lambda: ensemble(unit.T, simulator(unit), **axes)


def epidemic(unit, chance=None):
    """Daily cases in an SEIR model with a lockdown. With a generator, the counts are Poisson."""
    contact, recovery, onset = ([0.25, 0.08, 0.15] + [0.35, 0.12, 0.3] * unit[:, :3]).T
    infectious, lockdown, cases = 50 * 4 ** unit[:, 3], 0.6 * unit[:, 4], []
    susceptible, exposed = 1e5 - infectious, 0 * infectious
    for day in range(120):
        exposure = contact * (1 - lockdown * (day > 40)) * susceptible * infectious / 1e5
        flows = np.array([exposure, onset * exposed, recovery * infectious])
        infected, ill, recovered = chance.poisson(flows.clip(0)) if chance else flows
        susceptible, exposed = susceptible - infected, exposed + infected - ill
        infectious = infectious + ill - recovered
        cases.append(ill)
    return np.array(cases, float).T


def predators(unit):
    """The prey of the Lotka-Volterra equations, over about two cycles."""
    rates = [0.8, 0.8, 0.8, 0.8, 1.3] + [0.5, 0.4, 0.5, 0.4, 0.7] * unit
    (birth, hunting, death, feeding, prey), hunters, series = rates.T, 1.0, []
    for _ in range(1200):
        prey = prey * (1 + 0.01 * (birth - hunting * hunters))
        hunters = hunters * (1 + 0.01 * (feeding * prey - death))
        series.append(prey)
    return np.array(series[::15]).T


def plume(unit):
    """A spreading plume on 30 x 24 cells."""
    (size, start, drift, growth, decay, background), along = unit.T[..., None, None], X[:, None]
    across = (Y - 0.4 - 0.2 * start - 0.3 * (drift - 0.5) * along) / (0.12 + 0.15 * growth * along)
    values = (1 + size) * np.exp(-(across**2) / 2 - along * (0.3 + decay))
    return values + 0.2 * background * along * Y


def noisy_plume(unit):
    """The plume, with smooth noise of its own in each run."""
    values = plume(unit)
    noise = gaussian_filter(np.random.default_rng(2).standard_normal(values.shape), (0, 1.5, 1.5))
    return values + 0.15 * noise / noise.std()


def river(unit):
    """Daily flow from a soil store that spills at a threshold, and two reservoirs in parallel."""
    weather = np.random.default_rng(3)
    capacity, drying, share, quick, slow = (
        [40, 1, 0.3, 0.25, 0.01] + [120, 3, 0.5, 0.4, 0.06] * unit
    ).T
    soil, stores, flows = capacity / 2, np.full((2, len(unit)), 5.0), []
    for rain in weather.exponential(12, 200) * (weather.random(200) < 0.3):
        soil = soil + rain - drying * soil / capacity
        spill, soil = (soil - capacity).clip(0), np.minimum(soil, capacity)
        stores += [share * spill, (1 - share) * spill]
        flows.append(quick * stores[0] + slow * stores[1])
        stores *= [1 - quick, 1 - slow]
    return np.array(flows).T


def chaos(unit):
    """The time mean around a ring of Lorenz's 1996 equations, with uneven forcing."""
    mean, wave, phase, damping = unit.T[..., None]
    forcing, total = 7 + 5 * mean + (1 + 4 * wave) * np.sin(ANGLE + 1.5 * phase), 0.0

    def rate(x):
        advection = (np.roll(x, -1, 1) - np.roll(x, 2, 1)) * np.roll(x, 1, 1)
        return advection - (0.7 + 0.6 * damping) * x + forcing

    x = np.random.default_rng(4).standard_normal(forcing.shape)
    for step in range(11_000):
        x = x + 0.01 * rate(x + 0.005 * rate(x))
        total = total + x * (step >= 1000) / 10_000
    return total


def oscillator(unit):
    """A damped spring under a steady load."""
    frequency, damping, start, load = unit.T[..., None]
    swing = (0.5 + start) * np.exp(-(0.1 + 0.4 * damping) * TIME) * np.cos((1 + frequency) * TIME)
    return swing + load / (1 + frequency) ** 2


def lake(unit):
    """Phosphorus in a lake under a rising load. Past a threshold, its mud feeds it too."""
    load, loss, recycling = ([0.15, 0.5, 0.8] + [0.2, 0.4, 0.6] * unit).T
    phosphorus, series = 0.2, []
    for step in range(810):
        release = recycling * phosphorus**8 / (1 + phosphorus**8)
        phosphorus = phosphorus + 0.1 * (load * (1 + step / 800) - loss * phosphorus + release)
        series.append(phosphorus)
    return np.array(series[9::10]).T


def noisy_epidemic(unit):
    return epidemic(unit, np.random.default_rng(1))


SIMULATORS = {
    "epidemic": fixed_ensemble(epidemic, 150, 5, time=np.arange(120.0)),
    "noisy_epidemic": fixed_ensemble(noisy_epidemic, 250, 5, time=np.arange(120.0)),
    "predators": fixed_ensemble(predators, 120, 5, time=np.arange(80.0)),
    "plume": fixed_ensemble(noisy_plume, 100, 6, x=X, y=Y),
    "river": fixed_ensemble(river, 150, 5, time=np.arange(200.0)),
    "chaos": fixed_ensemble(chaos, 120, 4, position=ANGLE),
    "oscillator": fixed_ensemble(oscillator, 40, 4, time=TIME),
}
