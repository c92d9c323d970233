"""Streams of observations, their error terms, the likelihood, and the posterior.

`model.py` states the likelihood. `posterior.py` is the path from streams to draws.
"""

from emulant.calibration.checks.recovery import recover
from emulant.calibration.families import Binomial, Family, NegativeBinomial, Poisson, StudentT
from emulant.calibration.fits import budget
from emulant.calibration.per_experiment import PerExperiment
from emulant.calibration.posterior import calibrate
from emulant.calibration.problem import Problem
from emulant.calibration.streams import JointStreams, Stream
from emulant.calibration.terms import (
    Correlated,
    Discrepancy,
    Normalisation,
    Systematic,
    Variability,
)

__all__ = [
    "Binomial",
    "Correlated",
    "Discrepancy",
    "Family",
    "JointStreams",
    "NegativeBinomial",
    "Normalisation",
    "PerExperiment",
    "Poisson",
    "Problem",
    "Stream",
    "StudentT",
    "Systematic",
    "Variability",
    "budget",
    "calibrate",
    "recover",
]
