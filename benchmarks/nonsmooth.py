"""The default emulator on outputs with regimes, bounds, moving peaks and noisy counts.

    python -m benchmarks.nonsmooth [SIMULATOR ...] [--seeds N] [--emulators NAME ...]

Every emulator is scored on 200 new runs, by the CRPS of its own 49 quantiles. The script uses only
names that 0.1.0 has, so running it on that version gives the column to compare with. The peers
`deep_gp` and `het_gp` need the packages dgpsi and hetGPy.
"""

import argparse
import warnings

import numpy as np
from scipy.stats import norm, qmc

import emulant as em
from benchmarks import common
from benchmarks.simulators import ensemble

LEVELS = (np.arange(49) + 0.5) / 49
ASKED = [*LEVELS, 0.025, 0.975]
NEW_RUNS = 200


def collapse(unit, rng=None):
    """Stommel's two boxes under rising freshwater. A third of the runs' circulations collapse."""
    freshwater, rise, mixing, speed, strength = unit.T
    salinity, flows = 0.2 + 0 * rise, []
    for step in range(1200):
        forcing = 0.17 + 0.1 * freshwater + 0.08 * rise * min(step / 100, 1)
        exchange = abs(1 - salinity) + 0.02 + 0.06 * mixing
        salinity = salinity + 0.06 * (0.7 + 0.6 * speed) * (forcing - exchange * salinity)
        flows.append((16 + 8 * strength) * (1 - salinity))
    return np.array(flows[::20]).T


def sea_ice(unit, rng=None):
    """The ice cover of 16 latitudes in 12 months, which is often exactly 0 or 1."""
    warming, gradient, season, lag, sharpness = unit.T[..., None, None]
    latitude, month = np.linspace(0, 1, 16)[:, None], 2 * np.pi * np.arange(12) / 12
    cycle = (5 + 6 * season) * (0.4 + latitude) * np.cos(month - 0.4 - 0.8 * lag)
    temperature = 8 + 7 * warming - (18 + 10 * gradient) * latitude ** (0.8 + 0.4 * lag) - cycle
    return (-temperature / (6 + 6 * sharpness)).clip(0, 1).reshape(len(unit), -1)


def pulse(unit, rng=None):
    """A tracer that passes a well: a narrow peak, whose time and width vary."""
    velocity, dispersion, mass, decay = unit.T[..., None]
    time = np.linspace(0.3, 2, 80)
    spread = 4 * (0.002 + 0.004 * dispersion) * time
    travelled = (0.7 + 0.8 * velocity) * time
    return (1 + mass) * np.exp(-((1 - travelled) ** 2) / spread - decay * time) / np.sqrt(spread)


def outbreak(unit, rng):
    """Weekly cases of a chain-binomial epidemic among 5,000 people."""
    contact, recovery, seeds, control = unit.T
    infectious, cases = np.rint(3 + 12 * seeds).astype(int), []
    susceptible = 5000 - infectious
    for day in range(140):
        rate = (0.25 + 0.3 * contact) * (1 - 0.5 * control * (day > 30)) * infectious / 5000
        infected = rng.binomial(susceptible, -np.expm1(-rate))
        infectious = infectious + infected - rng.binomial(infectious, 0.12 + 0.1 * recovery)
        susceptible = susceptible - infected
        cases.append(infected)
    return np.reshape(cases, (20, 7, -1)).sum(1).T.astype(float)


SIMULATORS = {  # The function, its parameters, and the runs.
    "collapse": (collapse, 5, 120),
    "sea_ice": (sea_ice, 5, 80),
    "pulse": (pulse, 4, 80),
    "outbreak": (outbreak, 4, 200),
}


def trial(name, seed):
    """Return the inputs and outputs of the design, and then of the new runs."""
    (simulator, parameters, runs), rng = SIMULATORS[name], np.random.default_rng(seed)
    design, new = (
        qmc.LatinHypercube(parameters, rng=rng).random(runs),
        rng.random((NEW_RUNS, parameters)),
    )
    return design, simulator(design, rng), new, simulator(new, rng)


def emulant(design, values, new):
    """Return the quantiles (levels, runs, cells) at the new inputs."""
    emulator = em.fit(ensemble(design.T, values, cell=np.arange(values.shape[1])))
    inputs = {f"p{i}": column for i, column in enumerate(new.T)}
    return emulator.quantiles(inputs, ASKED)["output"].to_numpy()


def extra_trees(design, values, new):
    """The quantiles are those of the trees' predictions."""
    from sklearn.ensemble import ExtraTreesRegressor

    forest = ExtraTreesRegressor(300, random_state=0).fit(design, values)
    predictions = [tree.predict(new) for tree in forest.estimators_]
    return np.quantile(predictions, ASKED, axis=0)


def deep_gp(design, values, new, components=6, draws=200):
    """dgpsi's two layers on the leading principal components, plus noise for the rest."""
    import dgpsi

    centred = values - values.mean(0)
    left, sizes, right = np.linalg.svd(centred, full_matrices=False)
    scores = left[:, :components] * len(values) ** 0.5
    loadings = sizes[:components, None] * right[:components] / len(values) ** 0.5
    model = dgpsi.dgp(design, scores)
    model.train(N=200, disable=True)
    samples = dgpsi.emulator(model.estimate()).predict(new, "sampling", sample_size=draws // 10)
    fields = values.mean(0) + np.transpose(samples) @ loadings
    noise = np.random.default_rng(0).normal(0, (centred - scores @ loadings).std(0), fields.shape)
    return np.quantile(fields + noise, ASKED, axis=0)


def het_gp(design, values, new):
    """hetGPy, with a process and a varying noise for each cell."""
    from hetgpy import hetGP

    quantiles = []
    for cell in values.T:
        model = hetGP()
        model.mleHetGP(design, cell, covtype="Matern5_2")
        found = model.predict(new)
        sd = np.sqrt(found["sd2"].clip(0) + found["nugs"])
        quantiles.append(found["mean"] + np.outer(norm.ppf(ASKED), sd))
    return np.stack(quantiles, axis=-1)


EMULATORS = {each.__name__: each for each in (emulant, extra_trees, deep_gp, het_gp)}


def scores(quantiles, truth):
    """Return the CRPS, and the coverage of 95% intervals: of all values, and of those off a bound.

    An interval can hardly miss a value at a bound, so many of those raise the first coverage.
    """
    errors, (low, high) = truth - quantiles[:-2], quantiles[-2:]
    crps = 2 * np.mean(errors * (LEVELS[:, None, None] - (errors < 0)))
    rounding = 1e-9 * np.ptp(truth)
    held = (low - rounding <= truth) & (truth <= high + rounding)
    return crps, held.mean(), held[(truth.min() < truth) & (truth < truth.max())].mean()


def rows(names, seeds, emulators):
    for name in names:
        trials = [trial(name, seed) for seed in seeds]
        for emulator in emulators:
            found = [scores(emulator(*each[:3]), each[3]) for each in trials]
            crps, *coverages = np.mean(found, axis=0)
            yield name, emulator.__name__, float(crps), *(f"{each:.1%}" for each in coverages)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SIMULATORS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--emulators", nargs="+", choices=EMULATORS, default=["emulant"])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", em.EmulantWarning)
    emulators = [EMULATORS[name] for name in arguments.emulators]
    header = ["Simulator", "Emulator", "CRPS", "Coverage", "Off the bounds"]
    common.table(header, rows(arguments.names, range(1, 1 + arguments.seeds), emulators))


if __name__ == "__main__":
    main()
