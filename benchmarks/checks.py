"""How often the checks of `calibrate` raise a false alarm, and catch a planted fault.

    python -m benchmarks.checks [TRIALS [auto|none [DATA ...]]]

Held-out runs are observed with noise of a tenth of the runs' spread, on at most 240 cells. Here
"sd" counts every error that the model states: that noise, and the emulator's at the run's inputs.

- No fault: any failed stream, a prior's far tail, or a fit that is worse than the runs is an alarm.
- Misfit: the values in a random fifth of the first axis are moved by 4 sd.
- Conflict: alternate values make two streams. The second is moved as by a change of the parameters,
  in the direction that the streams know best, by 4 sd of the difference between their estimates.

It uses only names that every version has, so it can be run on an earlier one.
"""

import sys
import warnings

import numpy as np
import xarray as xr

import emulant as em
from benchmarks import common
from benchmarks.recovery import load

DEVELOPED_ON = ("uvic", "sicopolis", "field", "plume", "oscillator", "epidemic")
DATA = (*DEVELOPED_ON, "river", "predators", "chaos")
CELLS = 240
QUICK = em.Stopping(precision=0.5, max_draws=100_000)


def thinned(ensemble, name):
    """Keep evenly spaced cells along every axis."""
    dims = ensemble[name].dims[1:]
    step = int(np.ceil((ensemble[name][0].size / CELLS) ** (1 / len(dims))))
    return ensemble[[name]].isel({dim: slice(None, None, step) for dim in dims})


def alarms(emulator, streams):
    """Return whether a stream failed, and whether another check did."""
    result = em.calibrate(emulator, streams, stopping=QUICK, rng=0)
    failed = not all(stream.attrs["matches"] for stream in result["streams"].children.values())
    others = "far tail", "before calibration"
    return failed, any(text in result.attrs["warnings"] for text in others)


def conflicting_shift(emulator, name, inputs, halves, noise):
    """Return the change of the second half's values that puts it 4 sd from the first."""
    spreads = emulator.design.std(axis=0)
    nudged = {
        key: inputs[key] + 1e-3 * spreads[i] * (np.arange(len(spreads) + 1) == i + 1)
        for i, key in enumerate(emulator.space.names)
    }
    values = emulator.predict(nudged)[name].to_numpy().reshape(len(spreads) + 1, -1)
    slopes = (values[1:] - values[0]) / 1e-3
    runs = emulator.draw(inputs, 2000, rng=0)[name].to_numpy().reshape(2000, -1)
    errors = np.cov(runs.T) + noise**2 * np.eye(runs.shape[1])

    # Each half's estimate of the parameters is gain @ its values.
    gains, eye = np.zeros((2, *slopes.shape)), np.eye(len(slopes))
    for gain, half in zip(gains, halves, strict=True):
        weighted = np.linalg.solve(errors[np.ix_(half, half)], slopes[:, half].T).T
        gain[:, half] = np.linalg.solve(eye + weighted @ slopes[:, half].T, weighted)
    direction = np.linalg.eigh(slopes @ np.linalg.solve(errors, slopes.T))[1][:, -1]
    difference = direction @ (gains[1] - gains[0])
    return 4 * np.sqrt(difference @ errors @ difference) * direction @ slopes


def trial(emulator, run, noise, discrepancy, rng):
    name = run.name
    inputs = {key: run[key].item() for key in emulator.space.names}
    truth = run.reset_coords(drop=True)
    observed = truth + rng.normal(0, noise, truth.shape)
    sd = np.hypot(noise, emulator.predict(inputs)[f"{name}_sd"].to_numpy()[0])
    index = xr.DataArray(np.arange(truth.size).reshape(truth.shape), dims=truth.dims)
    is_second = sum(np.indices(truth.shape)) % 2 == 1

    def stream(values, **options):
        return em.Stream(name, values, sd=noise, discrepancy=discrepancy, **options)

    def two(values):
        parts = values.where(~is_second), values.where(is_second)
        return [stream(part, name=f"half{i}") for i, part in enumerate(parts)]

    start = rng.integers(0.8 * truth.size + 1)
    fifth = (start <= index) & (index < start + truth.size / 5)
    misfit = observed + rng.choice([-4, 4]) * sd * fifth
    halves = np.flatnonzero(~is_second), np.flatnonzero(is_second)
    shift = conflicting_shift(emulator, name, inputs, halves, noise).reshape(truth.shape)

    one, other = alarms(emulator, stream(observed))
    return (
        one,
        other,
        any(alarms(emulator, two(observed))),
        alarms(emulator, stream(misfit))[0],
        alarms(emulator, two(observed + shift * is_second))[0],
    )


def rows(trials, discrepancy, names):
    pooled = []
    for name in names:
        rng = np.random.default_rng(0)
        ensemble, run, spread = load(name)
        ensemble = thinned(ensemble, run.name)
        n_runs, found = ensemble.sizes["run"], []
        for training, held in common.folds(n_runs):
            emulator = em.fit(ensemble.isel(run=training))
            for i in rng.choice(held, trials // 5, replace=trials > n_runs):
                own = ensemble[run.name].isel(run=i)
                found.append(trial(emulator, own, 0.1 * spread, discrepancy, rng))
        pooled += found
        yield name, *(f"{share:.0%}" for share in np.mean(found, axis=0))
    yield f"all {len(pooled)}", *(f"{share:.1%}" for share in np.mean(pooled, axis=0))


def main(trials="20", discrepancy="auto", *names):
    warnings.simplefilter("ignore", em.EmulantWarning)
    false_alarms = "False: one stream", "False: prior, runs", "False: two streams"
    header = ["Set", *false_alarms, "Misfit caught", "Conflict caught"]
    common.table(header, rows(int(trials), discrepancy, names or DATA))


if __name__ == "__main__":
    main(*sys.argv[1:])
