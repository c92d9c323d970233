"""Effective draws a second of `calibrate`, beside the reference sampler and surmise's.

Run as `python -m benchmarks.sampling`, or name the slower cases, `al5083` and `45_parameters`.
Every rate is the smallest bulk ESS over the whole call's time.
The reference is not charged for finding the mode, and no one for an emulator.
"""

import sys
import time
import warnings

import emcee
import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from scipy import optimize
from sklearn.gaussian_process import GaussianProcessRegressor
from threadpoolctl import threadpool_limits

import emulant as em
from benchmarks import common
from benchmarks.reference import Reference, Surmise
from emulant.data.ensemble import output_names, parameter_names

FEW = ("uvic", "sicopolis", "field", "waves", "large_field")
WAVES = {"waves": (500, 8, (40, 25)), "45_parameters": (264, 45, (20, 10))}
MANY = ("al5083", "45_parameters")
NOISE = 0.3  # The observations' error, as a share of the ensemble's typical spread.
SECONDS = 5  # For the reference sampler, times three with many parameters.


class Quick(Reference):
    """The reference emulator, with its hyperparameters from at most 250 runs to save time."""

    def fit_components(self, unit, scores):
        super().fit_components(unit[:250], scores[:250])
        self.processes = [
            GaussianProcessRegressor(process.kernel_, optimizer=None).fit(unit, column)
            for process, column in zip(self.processes, scores.T, strict=True)
        ]


def case(name):
    """Return an ensemble, observations and their sd: measured ones, or a held-out run's."""
    ensemble = common.waves(*WAVES[name]) if name in WAVES else common.load(name)
    if name == "al5083":
        measured = xr.load_dataset(common.data_folder() / name / "observations.nc")
        used = {"feature": [2, 3, 4, 5]}
        return ensemble.sel(used), *(measured[key].sel(used) for key in ("velocity", "velocity_sd"))
    inputs, values = common.arrays(ensemble)
    central = ((inputs - inputs.mean(0)) / inputs.std(0)).var(1).argmin()
    sd = NOISE * float(np.sqrt(values.var(0).mean()))
    observed = ensemble[output_names(ensemble)[0]].isel(run=central, drop=True)
    observed = observed.copy(data=np.random.default_rng(0).normal(observed, sd))
    return ensemble.drop_isel(run=central), observed, xr.full_like(observed, sd)


def bulk_ess(draws):
    """Return the smallest bulk ESS of draws over (parameter, chain, draw)."""
    return float(array_stats.ess(draws, method="bulk").min())


def ours(emulator, ensemble, observed, sd, repeats, discrepancy=None):
    """Return the median rate, seconds and diagnostics' share over seeds, and how many converged."""
    stream = em.Stream(output_names(ensemble)[0], observed, sd=sd, discrepancy=discrepancy)
    rows, converged = [], 0
    for seed in range(repeats):
        seconds, result = common.timed(lambda s=seed: em.calibrate(emulator, [stream], rng=s))
        ess = bulk_ess(np.array([result["posterior"][k] for k in parameter_names(ensemble)]))
        rows.append([ess / seconds, seconds, result.attrs["diagnostic_seconds"] / seconds])
        converged += result.attrs["converged"]
    return *map(float, np.median(rows, axis=0)), f"{converged} of {repeats}"


def reference(emulator, inputs, observed, sd, seconds):
    """Return the rate of vectorised emcee with DEMove, on a likelihood reduced to components."""
    p = inputs.shape[1]
    weighted = emulator.loadings / (sd**2 + emulator.truncation)
    noise = np.linalg.inv(weighted @ emulator.loadings.T)
    scores = noise @ weighted @ (observed - emulator.mean)

    def log_density(unit):
        mean, variance = emulator.components(emulator.low + emulator.width * unit)
        covariance, residual = noise + variance[:, :, None] * np.eye(len(noise)), scores - mean
        distance = np.vecdot(residual, np.linalg.solve(covariance, residual[..., None])[..., 0])
        value = -0.5 * (distance + np.linalg.slogdet(covariance)[1])
        return np.where(((unit >= 0) & (unit <= 1)).all(1), value, -np.inf)

    def objective(unit):
        value = -log_density(np.vstack([unit, unit + 1e-5 * np.eye(p)]))
        return value[0], (value[1:] - value[0]) / 1e-5

    design = emulator.unit(inputs)
    best = design[log_density(design).argmax()]
    mode = optimize.minimize(objective, best, jac=True, bounds=[(0.01, 0.99)] * p).x
    return emcee_rate(log_density, mode, seconds)


def emcee_rate(log_density, mode, seconds):
    p = len(mode)
    walkers = max(32, 2 * p + 2)  # emcee needs twice as many walkers as parameters.
    start = mode + 1e-3 * np.random.default_rng(0).standard_normal((walkers, p))
    sampler = emcee.EnsembleSampler(
        walkers, p, log_density, moves=emcee.moves.DEMove(), vectorize=True
    )
    sampler.random_state = np.random.RandomState(0).get_state()
    began = time.perf_counter()
    while time.perf_counter() - began < seconds:
        start = sampler.run_mcmc(start, 50, skip_initial_state_check=True)
    spent = time.perf_counter() - began
    return bulk_ess(sampler.get_chain(discard=sampler.iteration // 5).T) / spent


def surmise_rate(inputs, values, observed, sd):
    """Return the rate of surmise's own emulator, likelihood and Langevin sampler."""
    import surmise

    rng = np.random.default_rng(0)
    peer, low, high = Surmise(inputs, values), inputs.min(0), inputs.max(0)

    class Box:
        def lpdf(theta):
            return np.where(((theta >= low) & (theta <= high)).all(1), 0, -np.inf)[:, None]

        def rnd(n):
            return rng.uniform(low, high, (n, len(low)))

    seconds, result = common.timed(
        lambda: surmise.calibrator(
            emu=peer.emulator,
            y=observed[peer.varies],
            x=peer.cells,
            thetaprior=Box,
            yvar=sd[peer.varies] ** 2,
            method="directbayeswoodbury",
            args={
                "sampler": "LMC",
                "expertMode": True,
                "nSamples": 2000,
                "theta0": None,
                "verbose": False,
            },
        )
    )
    return bulk_ess(result.info["thetarnd"].T[:, None]) / seconds


def row(name, ratios):
    ensemble, observed, sd = case(name)
    inputs, values = common.arrays(ensemble)
    seen = np.isfinite(observed.to_numpy())
    plain = inputs, values, observed.to_numpy()[seen], sd.to_numpy()[seen]
    given = em.fit(ensemble, rng=0), ensemble, observed, sd, 1 if name in MANY else 3
    rate, seconds, share, converged = ours(*given)
    default_rate, default_seconds, _, _ = ours(*given, discrepancy="auto")
    slow = reference(
        Quick(inputs, values), inputs, *plain[2:], SECONDS * (3 if name in MANY else 1)
    )
    other = surmise_rate(*plain) if name == "uvic" else ""
    ratios[name] = rate / slow
    plain = seconds, converged, f"{share:.1%}", rate, slow, rate / slow, other
    return name, inputs.shape[1], *plain, default_seconds, default_rate, default_rate / slow


def main(*names):
    header = ["Case", "Parameters", "Seconds", "Converged", "Diagnostics"]
    header += ["Draws/s", "Reference", "Ratio", "surmise"]
    header += ["Seconds with the default discrepancy", "Draws/s", "Ratio"]
    ratios = {}
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        common.table(header, (row(name, ratios) for name in names or FEW))
    if set(FEW) <= set(ratios):
        mean = common.geometric_mean(ratios[name] for name in FEW)
        print(f"\nGeometric mean of the ratios for {', '.join(FEW)}: {mean:.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
