"""A plot of each result. All return a Matplotlib figure, and leave pyplot alone.

Examples
--------
>>> import emulant as em
>>> runs = em.design({"drag": (0, 1), "mass": (1, 2)}, 20, rng=0)
>>> em.plot.design(runs).savefig("design.png")
"""

from emulant.report.plot.emulators import design, slices, validation
from emulant.report.plot.fields import field
from emulant.report.plot.posteriors import corner, intervals, marginals, profiles, recovery, traces
from emulant.report.plot.predictions import budget, fit, projection, residuals
from emulant.report.plot.sensitivities import effects, index_maps, indices, screening
from emulant.report.plot.waves import minimum_implausibility, optical_depth, space_left, targets

__all__ = [
    "budget",
    "corner",
    "design",
    "effects",
    "field",
    "fit",
    "index_maps",
    "indices",
    "intervals",
    "marginals",
    "minimum_implausibility",
    "optical_depth",
    "profiles",
    "projection",
    "recovery",
    "residuals",
    "screening",
    "slices",
    "space_left",
    "targets",
    "traces",
    "validation",
]
