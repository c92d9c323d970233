"""Every public function, at each of `sizes`, beside its `peers`. Name sizes to run only those."""

import io
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace

import numpy as np

import emulant as em
from benchmarks import peers, sizes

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
    "recover, 2 runs": ["recovery"],
    "maximise": ["profiles"],
    "project": ["projection"],
    "sensitivity": ["indices"],
    "sensitivity, with maps": ["index_maps"],
    "main_effects": ["effects"],
    "screen": ["screening"],
    "history_match": ["space_left", "targets", "optical_depth", "minimum_implausibility"],
    "observed": ["field"],
}


def files(c, made):
    operators = OPERATORS | {"Stations": em.Stations(**{k: v.data for k, v in c.places.items()})}
    return {
        "design": lambda: em.design(c.bounds, c.runs, rng=0),
        "simulate, a tenth of the runs": lambda: em.simulate(
            lambda inputs: sum(inputs.values()),
            c.inputs[: c.runs // 10],
            tempfile.mkdtemp(dir="."),
            workers=1,
        ),
        "start_cluster": lambda: em.start_cluster("local").close(),
        "open_ensemble": lambda: em.open_ensemble("runs.nc").load(),
        "read_table": lambda: em.read_table("observed.csv"),
        "write_table": lambda: em.write_table(c.table, "copy.csv"),
        "read_observations": lambda: em.read_observations("observed.csv"),
        **{name: lambda each=each: each(c.globe) for name, each in operators.items()},
    }


def emulation(c, made):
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
        "Kriging.predict, at the cells": lambda: made["krige"].predict(c.targets),
        "Kriging.draw, 100 points": lambda: made["krige"].draw(c.table[:100], rng=0),
        "Kriging.leave_one_out": lambda: made["krige"].leave_one_out(),
        "sensitivity": lambda: em.sensitivity(c.emulator, rng=0),
        "sensitivity, with maps": lambda: em.sensitivity(c.emulator, maps=True, rng=0),
        "main_effects": lambda: em.main_effects(c.emulator),
        "interaction": lambda: em.interaction(c.emulator, ("p0", "p1")),
    }


def sampling(c, made):
    start, priors = np.zeros(len(c.bounds)), dict.fromkeys(c.bounds, em.Normal(0, 3))
    return {
        "the six priors": lambda: [prior.logpdf(prior.quantile(c.shares)) for prior in PRIORS],
        "sample": lambda: em.sample(sizes.banana, start, rng=0),
        "sample_posterior": lambda: em.sample_posterior(sizes.banana, priors, rng=0),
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
        "calibrate, Student's t": call(em.calibrate, replace(plain, family=em.StudentT(4))),
        "calibrate, unstated noise": call(em.calibrate, em.Stream("field", c.observed)),
        "calibrate, a Simulator": lambda: em.calibrate(simulator(c), plain, rng=0),
        "budget": lambda: em.budget(made["calibrate"]),
        "project": lambda: em.project(c.emulator, made["calibrate"], rng=0),
        "recover, 2 runs": call(em.recover, c.stream, runs=2, folds=2),
        "compare_priors": call(em.compare_priors, c.stream, priors),
        "compare_streams": call(em.compare_streams, halves),
        "compare_approaches": call(em.compare_approaches, c.stream),
        "interpolate_posterior": or_refusal(call(em.interpolate_posterior, c.stream)),
        "InferredLikelihood": call(em.InferredLikelihood, c.stream),
        "maximise": lambda: made["InferredLikelihood"].maximise(),
        "history_match": call(em.history_match, c.stream),
        "HistoryMatch.design": lambda: made["history_match"].design(10),
        "next_runs": call(em.next_runs, 10, c.stream),
        "refine, one round": lambda: em.refine(
            c.emulator, nearest(c), c.stream, tempfile.mkdtemp(dir="."), max_runs=8, tolerance=1e-9
        ),
    }


def or_refusal(step):
    """Return a step that may end in a refusal, as Approach 1 does where the runs are noisy."""

    def tried():
        with suppress(em.EmulantError):
            return step()

    return tried


def nearest(c):
    """Return a quick stand-in for the simulator: the emulator's own mean."""
    emulator = c.emulator
    return lambda inputs: emulator.predict(inputs)["field"].isel(run=0, drop=True)


def simulator(c):
    """Return a quick linear function with the ensemble's parameters and axes."""
    field = c.ensemble["field"]
    inputs = np.column_stack([np.ones(c.runs), *(c.ensemble[name] for name in c.bounds)])
    fitted = np.linalg.lstsq(inputs, field.data.reshape(c.runs, -1))[0]

    def linear(inputs):
        values = fitted[0] + np.column_stack([inputs[name] for name in c.bounds]) @ fitted[1:]
        return {"field": values.reshape(-1, *field.shape[1:])}

    axes = {dim: field[dim].data for dim in field.dims[1:]}
    return em.Simulator(linear, c.bounds, vectorised=True, coords=axes)


def reports(c, made):
    def plot(name, result):
        return lambda: getattr(em.plot, name)(made[result]).savefig(io.BytesIO())

    shown = ("calibrate", "validate", "sensitivity")
    return {
        **{f"plot.{k}": plot(k, result) for result, names in PLOTS.items() for k in names},
        "describe": lambda: str(em.describe(made["calibrate"])),
        "write_report": lambda: em.write_report("report.html", [made[k] for k in shown]),
        "run_waves": lambda: em.run_waves("study.toml", tempfile.mkdtemp(dir=".")),
        "run_study": lambda: em.run_study("study.toml", tempfile.mkdtemp(dir=".")),
    }


def steps(c):
    """Return each step as a function that keeps its result in `c.made` for the later ones."""
    groups = (files, emulation, sampling, calibration, reports)
    calls = {name: call for group in groups for name, call in group(c, c.made).items()}
    c.made |= {"emulator": c.emulator, "observed": c.observed}
    return {k: lambda k=k: c.made.update({k: calls[k]()}) for k in calls}


def columns(size):
    """Return our seconds, and each peer's over ours."""
    with sizes.case(size) as c:
        ours = {name: sizes.seconds(step) for name, step in steps(c).items()}
        ratios = {}
        for (name, peer), seconds in peers.timings(c):
            ratio = (seconds or peers.LIMIT) / ours[name]
            ratios[f"{name}: {peer}"] = ratio if seconds else f"over {ratio:.2g}"
        return ours, ratios


def main():
    columns(sizes.SIZES["small"])  # Imports happen here, and are not timed.
    found = {name: columns(sizes.SIZES[name]) for name in sys.argv[1:] or sizes.SIZES}
    for i, title in enumerate(["Seconds", "The peer's time over ours"]):
        sizes.table(title, {name: pair[i] for name, pair in found.items()})


if __name__ == "__main__":
    main()
