"""Changes to the stated model that protect its coverage. Each maps groups to groups.

- `shrinkage` takes the runs' own noise out of the loadings.
- `inflation` widens the emulator's variance until left-out runs are found as often as claimed.

Each leaves a note in `Group.adjustments`, which the result shows for each stream.
"""

from collections.abc import Sequence

from emulant.calibration.adjustments.inflation import inflated
from emulant.calibration.adjustments.shrinkage import shrunken
from emulant.calibration.model import Group
from emulant.calibration.parameters import Parameters
from emulant.calibration.solvers.statistics import Statistics


def adjusted(
    groups: Sequence[Group], parameters: Parameters
) -> tuple[list[Group], list[Statistics]]:
    """Return the adjusted groups, and their statistics, which inflation needs but leaves alone."""
    groups = list(map(shrunken, groups))
    statistics = list(map(Statistics.of, groups))
    return inflated(groups, statistics, parameters), statistics
