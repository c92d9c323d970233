"""The narrowing that screening predicts on the demo, beside that which calibration finds."""

import tempfile
import warnings

import numpy as np
from scipy.stats import qmc

import emulant as em
from benchmarks import common
from emulant.study.demo import ERRORS, observations, write_demo
from emulant.study.file import read_study
from emulant.study.inputs import ensemble_of, streams_of

TRUTHS = 16


def rows(study, emulator, streams):
    priors = em.Problem.of(emulator, streams, study.priors).parameters.priors
    expected = em.screen(emulator, streams, study.priors, at="priors", rng=0)
    local = em.screen(emulator, streams, study.priors, rng=0)

    def narrowing(experiments):
        variances = []
        for given in experiments:
            with warnings.catch_warnings(action="ignore"):
                draws = em.calibrate(emulator, given, study.priors, rng=0)["posterior"]
            variances.append([draws[name].var() for name in priors])
        return (1 - np.sqrt(np.mean(variances, axis=0)) / expected.prior_sd).values

    def experiment(probabilities):
        truth = {k: priors[k].quantile(q) for k, q in zip(priors, probabilities, strict=True)}
        observed = observations(study, truth, rng)
        return [em.Stream(name, values, sd=ERRORS[name]) for name, values in observed.items()]

    rng = np.random.default_rng(0)
    truths = qmc.Sobol(len(priors), rng=rng).random(TRUTHS)
    yield "Screening of the demo", *local.narrowing.values
    yield "Calibration of the demo", *narrowing([streams])
    yield "Screening, over the priors", *expected.narrowing.values
    yield f"Calibration, over {TRUTHS} truths from the priors", *narrowing(map(experiment, truths))


def main():
    with tempfile.TemporaryDirectory() as folder:
        study = read_study(write_demo("drignei", folder))
        emulator, streams = em.fit(ensemble_of(study)), streams_of(study)
    common.table(["Narrowing", *emulator.space.names], rows(study, emulator, streams))


if __name__ == "__main__":
    main()
