import xarray as xr

from emulant.arrays import Array
from emulant.calibration.checks.verdict import judge
from emulant.calibration.problem import Problem


def describe(problem: Problem, points: Array) -> tuple[dict[str, xr.Dataset], list[str], list[str]]:
    streams, text, warnings = judge(problem, points)
    return streams, text.splitlines(), warnings
