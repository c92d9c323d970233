"""The sampler's labelled front end: `emulant.sampling` draws arrays, and this names them."""

from emulant.draws.results import ESTIMATES
from emulant.draws.samplers import sample, sample_posterior
from emulant.draws.summaries import diagnose, summary

__all__ = ["ESTIMATES", "diagnose", "sample", "sample_posterior", "summary"]
