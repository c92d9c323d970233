"""Moved to `emulant.draws`."""

from emulant.draws import ESTIMATES, diagnose, sample, sample_posterior, summary

__all__ = ["ESTIMATES", "diagnose", "sample", "sample_posterior", "summary"]
