"""Streams of observations, their error terms, the likelihood, and the posterior."""

from emulant.calibration.checks.recovery import recover
from emulant.calibration.fits import budget
from emulant.calibration.posterior import calibrate
from emulant.calibration.problem import Problem
from emulant.calibration.streams import JointStreams, Stream
from emulant.calibration.terms import Correlated, Discrepancy, Variability

__all__ = [
    "Correlated",
    "Discrepancy",
    "JointStreams",
    "Problem",
    "Stream",
    "Variability",
    "budget",
    "calibrate",
    "recover",
]
