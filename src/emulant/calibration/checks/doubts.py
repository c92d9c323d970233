from emulant.arrays import Array
from emulant.calibration.problem import Problem


def design_doubts(problem: Problem, points: Array) -> list[str]:
    return []
