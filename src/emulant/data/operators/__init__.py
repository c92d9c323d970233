"""Observation operators: linear maps from a model's cells to what was observed."""

from emulant.data.operators.base import Operator, from_dict, reduce
from emulant.data.operators.linear import LinearMap
from emulant.data.operators.matching import Match, match
from emulant.data.operators.means import AreaMean, Bands, Mean, Regrid
from emulant.data.operators.selections import Scale, Select, Stations
from emulant.data.operators.temporal import AnnualMean, Anomaly, Difference, Trend

__all__ = [
    "AnnualMean",
    "Anomaly",
    "AreaMean",
    "Bands",
    "Difference",
    "LinearMap",
    "Match",
    "Mean",
    "Operator",
    "Regrid",
    "Scale",
    "Select",
    "Stations",
    "Trend",
    "from_dict",
    "match",
    "reduce",
]
