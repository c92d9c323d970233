"""Every public function, in seconds, at each of `sizes`. Name sizes to run only those."""

import io
import sys
import tempfile

import numpy as np
import pandas as pd

import emulant as em
from benchmarks import sizes

OPERATORS = {
    "Anomaly": em.Anomaly(time=(2000, 2001)),
    "AnnualMean": em.AnnualMean(),
    "AreaMean": em.AreaMean(),
    "Bands": em.Bands([-90, -18, 18, 90]),
    "Difference": em.Difference((2000, 2001), (2003, 2004)),
    "Mean": em.Mean("lon"),
    "Regrid": em.Regrid(lon=[0, 180, 360]),
    "Scale": em.Scale(2),
    "Select": em.Select(lat=10),
    "Trend": em.Trend(),
}
PRIORS = [em.Uniform(0, 1), em.Normal(0, 1), em.Beta(2, 3), em.Gamma(2, 3), em.LogNormal(0, 1)]
PRIORS += [em.LogUniform(1, 10)]
PLOTS = {
    "emulator": ["design", "slices"],
    "validate": ["validation"],
    "calibrate": ["marginals", "corner", "intervals", "traces", "fit", "residuals", "budget"],
    "recover, 5 runs": ["recovery"],
    "maximise": ["profiles"],
    "project": ["projection"],
    "sensitivity": ["indices"],
    "sensitivity, with maps": ["index_maps"],
    "main_effects": ["effects"],
    "screen": ["screening"],
    "observed": ["field"],
}


def banana(x):
    return -0.5 * ((x[:, 0] ** 2 / 4 - x[:, 1]) ** 2 + (x**2).sum(1) - x[:, 1] ** 2)


def wave(inputs):
    return {"field": np.sin(np.arange(100) * sum(inputs.values()))}


def files(c, made):
    points = em.Stations(lat=140 * c.sites["x"].values - 70, lon=170 * c.sites["y"].values)
    operators = OPERATORS | {"Stations": points}
    return {
        "design": lambda: em.design(c.bounds, c.runs, rng=0),
        "simulate, a tenth of the runs": lambda: em.simulate(
            wave, c.inputs[: c.runs // 10], tempfile.mkdtemp(dir="."), workers=1
        ),
        "start_cluster": lambda: em.start_cluster("local").close(),
        "open_ensemble": lambda: em.open_ensemble("runs.nc").load(),
        "read_table": lambda: em.read_table("observed.csv"),
        "write_table": lambda: em.write_table(c.table, "copy.csv"),
        "read_observations": lambda: em.read_observations("observed.csv"),
        **{name: lambda each=each: each(c.globe) for name, each in operators.items()},
    }


def emulation(c, made):
    targets = pd.DataFrame({axis: c.rng.random(c.cells) for axis in "xy"})
    return {
        "fit": lambda: em.fit(c.ensemble),
        "fit, separable": lambda: em.fit(c.ensemble, method="separable"),
        "validate": lambda: em.validate(c.emulator),
        "predict, 1,000 inputs": lambda: c.emulator.predict(c.inputs),
        "quantiles, 1,000 inputs": lambda: c.emulator.quantiles(c.inputs),
        "draw, 1,000 inputs": lambda: c.emulator.draw(c.inputs, rng=0),
        "save": lambda: c.emulator.save("emulator.nc"),
        "load": lambda: em.load("emulator.nc"),
        "krige": lambda: em.krige(c.observed),
        "Kriging.predict, at the cells": lambda: made["krige"].predict(targets),
        "Kriging.draw, 100 points": lambda: made["krige"].draw(c.table[:100], rng=0),
        "Kriging.leave_one_out": lambda: made["krige"].leave_one_out(),
        "sensitivity": lambda: em.sensitivity(c.emulator, rng=0),
        "sensitivity, with maps": lambda: em.sensitivity(c.emulator, maps=True, rng=0),
        "main_effects": lambda: em.main_effects(c.emulator),
        "interaction": lambda: em.interaction(c.emulator, ("p0", "p1")),
    }


def sampling(c, made):
    start, priors = np.zeros(len(c.bounds)), dict.fromkeys(c.bounds, em.Normal(0, 3))
    shares = c.rng.random(100 * c.runs)
    return {
        "the six priors": lambda: [prior.logpdf(prior.quantile(shares)) for prior in PRIORS],
        "sample": lambda: em.sample(banana, start, rng=0),
        "sample_posterior": lambda: em.sample_posterior(banana, priors, rng=0),
        "expectation": lambda: em.expectation(lambda rng, n: rng.random(n) < 0.1, rng=0),
        "mcse": lambda: em.mcse(made["sample"]["posterior"]["x"].to_numpy()[..., 0]),
        "summary": lambda: em.summary(made["sample"]),
        "diagnose": lambda: em.diagnose(made["sample"]),
    }


def calibration(c, made):
    priors = {"wide": {}, "narrow": {"p0": em.Normal(0.5, 0.15).truncated(0.05, 0.95)}}
    halves = [em.Stream("field", c.observed[i::2], sd=0.05, name=f"half{i}") for i in range(2)]
    plain = em.Stream("field", c.observed, sd=0.05, discrepancy=None)

    def call(function, *arguments, **options):
        return lambda: function(c.emulator, *arguments, rng=0, **options)

    return {
        "Problem": lambda: em.Problem.of(c.emulator, c.stream),
        "screen": call(em.screen, c.stream),
        "calibrate": call(em.calibrate, c.stream),
        "calibrate, no discrepancy": call(em.calibrate, plain),
        "budget": lambda: em.budget(made["calibrate"]),
        "project": lambda: em.project(c.emulator, made["calibrate"], rng=0),
        "recover, 5 runs": call(em.recover, c.stream, runs=5),
        "compare_priors": call(em.compare_priors, c.stream, priors),
        "compare_streams": call(em.compare_streams, halves),
        "compare_approaches": call(em.compare_approaches, c.stream),
        "interpolate_posterior": call(em.interpolate_posterior, c.stream),
        "InferredLikelihood": call(em.InferredLikelihood, c.stream),
        "maximise": lambda: made["InferredLikelihood"].maximise(),
        "history_match": call(em.history_match, c.stream),
        "HistoryMatch.design": lambda: made["history_match"].design(10),
        "next_runs": call(em.next_runs, 10, c.stream),
        "refine, one round": lambda: em.refine(
            c.emulator, nearest(c), c.stream, tempfile.mkdtemp(dir="."), max_runs=8, tolerance=1e-9
        ),
    }


def nearest(c):
    """Return a quick stand-in for the simulator: the emulator's own mean."""
    emulator = c.emulator
    return lambda inputs: emulator.predict(inputs)["field"].isel(run=0, drop=True)


def reports(c, made):
    def plot(name, result):
        return lambda: getattr(em.plot, name)(made[result]).savefig(io.BytesIO())

    shown = ("calibrate", "validate", "sensitivity")
    return {
        **{f"plot.{k}": plot(k, result) for result, names in PLOTS.items() for k in names},
        "describe": lambda: str(em.describe(made["calibrate"])),
        "write_report": lambda: em.write_report("report.html", [made[k] for k in shown]),
        "run_study": lambda: em.run_study("study.toml", tempfile.mkdtemp(dir=".")),
    }


def steps(c):
    """Return each step as a function that keeps its result for the later ones."""
    made = {"emulator": c.emulator, "observed": c.observed}
    groups = (files, emulation, sampling, calibration, reports)
    calls = {name: call for group in groups for name, call in group(c, made).items()}
    return {k: lambda k=k: made.update({k: calls[k]()}) for k in calls}


def column(size):
    with sizes.case(size) as c:
        return {name: sizes.seconds(step) for name, step in steps(c).items()}


def main():
    column(sizes.SIZES["small"])  # Imports happen here, and are not timed.
    sizes.table("Seconds", {k: column(sizes.SIZES[k]) for k in sys.argv[1:] or sizes.SIZES})


if __name__ == "__main__":
    main()
