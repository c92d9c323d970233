"""Coverage of 90% intervals under errors as real experiments have them.

    python -m benchmarks.errors [TRIALS [STUDY ...]]

Each trial draws the truth from the prior, and new errors. The studies are:

- `replicates`, `single`: noise that nobody stated and a smooth bias, at 10 settings measured three
  times each, or at 30 measured once.
- `proportional`: unstated noise of 15% on a pulse, at 24 random times.
- `map`, `series`: a model whose fine detail is unlike the world's, half shared, or right, with or
  without a smooth bias. Where the detail is right, the width is given over that with
  `Discrepancy(detail=False)`, in every third trial.
- `regions`: six bands, of which one has five times the others' discrepancy.
- `layout`: six numbers with correlated emulator errors, as one output and as six. It gives
  the largest shift of a posterior mean, in sd. It takes a fifth of the trials.

The models of `map`, `series` and `regions` are linear. Given a node of the hyperparameters'
quadrature rule their posterior is normal, so it is drawn directly.
"""

import sys
import warnings

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.special import softmax

import emulant as em
from benchmarks import common
from emulant.calibration.optima import best_fits
from emulant.calibration.posterior import sample_problem
from emulant.calibration.solvers.nodes import quadrature_rule

STOPPING = em.Stopping(0.4, probability=0.9, max_draws=100_000)
WORLDS = {  # The detail's correlation with the model's, and the size of the smooth bias.
    "unlike": (0.0, 0.0),
    "half shared": (0.5, 0.0),
    "right": (1.0, 0.0),
    "unlike, with a bias": (0.0, 0.1),
    "right, with a bias": (1.0, 0.1),
}
NEW_MODEL = 10  # The trials after which the model's own patterns are drawn again.


def interval(emulator, stream, name, rng):
    problem = em.Problem.of(emulator, stream)
    return np.quantile(sample_problem(problem, STOPPING, rng=rng)["posterior"][name], [0.05, 0.95])


def first_interval(emulator, stream, rng):
    """Return the interval of the first of two parameters, in both of which the output is linear."""
    problem = em.Problem.of(emulator, stream)
    x = np.vstack([best_fits(problem), problem.joint.sample(256, 0)])
    ((_, solver, state),) = problem.evaluate(x)
    statistics, variances = solver.statistics, np.median(state.variances, axis=0)
    (forecast,) = problem.forecasts(x, best_first=True)
    rule = quadrature_rule(statistics, forecast, count=400, effective_count=40)
    line = np.linalg.lstsq(np.c_[np.ones(len(x)), x[:, :2]], state.weights @ statistics.loadings)[0]
    covariance = rule.nodes.covariance + np.tensordot(variances, statistics.blocks, 1)
    precision, residual = np.linalg.inv(covariance), rule.nodes.data - line[0]
    information = line[1:] @ precision @ line[1:].T + 1e-4 * np.eye(2)
    score = np.vecdot(line[1:] @ precision, residual[:, None])
    mean = np.linalg.solve(information, score[..., None])[..., 0]
    distance = np.einsum("ni,nij,nj->n", residual, precision, residual) - np.vecdot(mean, score)
    determinants = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(information)[1]
    masses = softmax(rule.log_weights - (distance + determinants + rule.nodes.rest.sum(1)) / 2)
    root = np.linalg.cholesky(np.linalg.inv(information))
    draws = mean[:, None] + rng.standard_normal((len(mean), 100, 2)) @ root.mT
    weights = masses[:, None] * np.isfinite(problem.parameters.joint.logpdf(draws)) + 1e-300
    return np.quantile(draws[..., 0], [0.05, 0.95], weights=weights, method="inverted_cdf")


def row(study, truths, intervals, ratios=()):
    lower, upper = np.transpose(intervals)
    held = np.mean((lower < truths) & (truths < upper))
    cost = f"{np.median(ratios):.2f} (mean {np.mean(ratios):.2f})" if len(ratios) else ""
    return study, len(truths), f"{held:.0%}", float(np.median(upper - lower)), cost


def unstated_noise(trials, rng, sites, replicates):
    design = em.design({"x": (0, 3.1), "v": (0.5, 2)}, 60, rng=0)
    emulator = em.fit(design.assign(y=5 * np.exp(-design["x"] * design["v"])))
    settings = np.linspace(0.11, 3.01, sites)
    r, x = 5**0.5 * abs(settings[:, None] - settings) / 2, settings.repeat(replicates)
    truths, intervals = rng.uniform(0.5, 2, trials), []
    for truth in truths:
        bias = rng.multivariate_normal(0 * settings, (1 + r + r * r / 3) * np.exp(-r))
        values = rng.normal(5 * np.exp(-truth * x) + bias.repeat(replicates), 0.1)
        stream = em.Stream("y", xr.DataArray(values, {"x": ("obs", x)}, "obs"))
        intervals.append(interval(emulator, stream, "v", rng))
    yield row(f"Unstated noise, {sites} settings x {replicates}", truths, intervals)


def proportional_noise(trials, rng):
    def pulse(time, lag, amount):
        return amount * (time / lag) ** 2 * np.exp(-2 * time / lag)

    design = em.design({"lag": (3, 9), "amount": (20, 100)}, 40, rng=0)
    grid = xr.DataArray(np.arange(121) / 4, dims="time")
    runs = pulse(grid.assign_coords(time=grid), design["lag"], design["amount"])
    emulator = em.fit(design.assign(y=runs))
    truths, intervals = rng.uniform(20, 100, trials), []
    for truth in truths:
        times = np.sort(rng.uniform(0.5, 30, 24))
        values = pulse(times, rng.uniform(3, 9), truth) * rng.normal(1, 0.15, times.size)
        stream = em.Stream("y", xr.DataArray(values, {"time": times}))
        intervals.append(interval(emulator, stream, "amount", rng))
    yield row("Unstated noise, in proportion to a pulse", truths, intervals)


def pattern(shape, width, rng):
    field = gaussian_filter(rng.standard_normal(shape), width)
    return (field - field.mean()) / field.std()


def fine_pattern(shape, rng):
    """Return detail. Like real detail, it has a mean of its own by chance."""
    field = gaussian_filter(rng.standard_normal(shape), 0.8)
    return field / field.std()


def misplaced_detail(trials, rng, shape, broad_width, axes):
    grid = {axis: np.arange(size, dtype=float) for axis, size in zip(axes, shape, strict=True)}
    design = em.design({"amount": (0.1, 2), "other": (-1, 1)}, 40, rng=0)
    truths = rng.uniform(0.1, 2, trials)
    intervals, ratios = ({key: [] for key in WORLDS} for _ in range(2))
    for trial, truth in enumerate(truths):
        if trial % NEW_MODEL == 0:
            broad, second = (pattern(shape, broad_width, rng) for _ in range(2))
            own = fine_pattern(shape, rng)
            runs = np.multiply.outer(design["amount"].values, 1 + 0.5 * broad + 0.35 * own)
            runs += 0.2 * np.multiply.outer(design["other"].values, second)
            emulator = em.fit(design.assign(y=(("run", *grid), runs)).assign_coords(grid))
        for key, (share, bias) in WORLDS.items():
            detail = share * own + np.sqrt(1 - share**2) * fine_pattern(shape, rng)
            world = truth * (1 + 0.5 * broad + 0.35 * detail) + 0.2 * rng.uniform(-1, 1) * second
            world += bias * (pattern(shape, broad_width, rng) + rng.normal())
            observed = xr.DataArray(rng.normal(world, 0.02), grid)
            intervals[key].append(first_interval(emulator, em.Stream("y", observed, sd=0.02), rng))
            if share == 1 and trial % 3 == 0:
                term = em.Discrepancy(detail=False)
                plain = em.Stream("y", observed, sd=0.02, discrepancy=term)
                widths = np.ptp([intervals[key][-1], first_interval(emulator, plain, rng)], axis=1)
                ratios[key].append(widths[0] / widths[1])
    kind = "Map" if len(shape) > 1 else "Series"
    for key, found in intervals.items():
        yield row(f"{kind}, detail {key}", truths, found, ratios[key])


def regions(trials, rng):
    time, bands = np.linspace(0, 1, 25), np.linspace(-75, 75, 6)
    grid, sizes = {"time": 2000.5 + 24 * time, "lat": bands}, np.array([0.5, *[0.1] * 5])
    shapes = np.outer(time**2, 1 + (bands / 75) ** 2), np.outer(np.sin(7 * time), bands / 75)
    design = em.design({"a": (0, 3), "b": (0, 1)}, 30, rng=0)
    runs = np.tensordot(np.column_stack([design["a"], design["b"]]), shapes, 1)
    emulator = em.fit(design.assign(y=(("run", *grid), runs)).assign_coords(grid))
    correlation = np.exp(-abs(time[:, None] - time) / 0.15)
    truths, intervals, ratios = rng.uniform(0, 3, trials), [], []
    for truth in truths:
        bias = rng.multivariate_normal(0 * time, correlation, len(bands)).T * sizes
        observed = xr.DataArray(
            rng.normal(truth * shapes[0] + rng.random() * shapes[1] + bias, 0.03), grid
        )
        streams = (
            em.Stream("y", observed, sd=0.03, discrepancy=em.Discrepancy(regional=on))
            for on in (True, False)
        )
        found = [first_interval(emulator, stream, rng) for stream in streams]
        intervals.append(found[0])
        ratios.append(np.ptp(found[0]) / np.ptp(found[1]))
    yield row("One band of six far off (width over one scale's)", truths, intervals, ratios)


def layout(trials, rng):
    names, shifts = [f"y{i}" for i in range(6)], {None: [], "auto": []}
    for _ in range(trials // 5):
        design = em.design({"a": (0, 1), "b": (0, 1)}, 41, rng=rng)
        runs = np.column_stack([design["a"], design["b"]]) @ rng.normal(size=(2, 6))
        runs += rng.normal(0, 0.1, (41, 1)) + rng.normal(0, 0.03, (41, 6))
        values, runs, design = rng.normal(runs[0], 0.02), runs[1:], design.isel(run=slice(1, None))
        one = em.fit(design.assign(y=(("run", "k"), runs)).assign_coords(k=names))
        six = em.fit(design.assign({k: ("run", y) for k, y in zip(names, runs.T, strict=True)}))
        for discrepancy, found in shifts.items():
            errors = {"sd": 0.02, "discrepancy": discrepancy}
            whole = em.Stream("y", xr.DataArray(values, {"k": names}), **errors)
            parts = [em.Stream(*pair, **errors) for pair in zip(names, values, strict=True)]
            first, second = (
                sample_problem(em.Problem.of(*each), STOPPING, rng=rng)["summary"].to_dataset()
                for each in ((one, whole), (six, parts))
            )
            shift = abs(first["mean"] - second["mean"]) / first["sd"]
            found.append(float(shift.sel(parameter=["a", "b"]).max()))
    for discrepancy, found in shifts.items():
        text = f"median {np.median(found):.2f}, largest {np.max(found):.2f}"
        yield f"One output or six, discrepancy {discrepancy}", len(found), "", "", text


STUDIES = {
    "replicates": lambda *a: unstated_noise(*a, sites=10, replicates=3),
    "single": lambda *a: unstated_noise(*a, sites=30, replicates=1),
    "proportional": proportional_noise,
    "map": lambda *a: misplaced_detail(*a, (18, 20), 4, ("north", "east")),
    "series": lambda *a: misplaced_detail(*a, (100,), 10, ("time",)),
    "regions": regions,
    "layout": layout,
}


def main(trials="100", *names):
    warnings.simplefilter("ignore", em.EmulantWarning)
    rows = (
        r for name in names or STUDIES for r in STUDIES[name](int(trials), np.random.default_rng(0))
    )
    common.table(["Study", "Trials", "Coverage", "Median width", "Width ratio"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
