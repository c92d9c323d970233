"""Changes to the stated model that protect its coverage. Each maps groups to groups.

- `shrinkage` takes the runs' own noise out of the loadings.
- `regional` lets the discrepancy's scale differ between regions, where the residuals show that.
- `sharing` lets streams share the correlated errors of one emulator.
- `inflation` widens the emulator's variance until left-out runs are found as often as claimed.

Each leaves a note in `Group.adjustments`, which the result shows for each stream.
"""

from collections.abc import Sequence

from emulant.calibration.adjustments.inflation import inflated
from emulant.calibration.adjustments.regional import regional
from emulant.calibration.adjustments.sharing import sharing
from emulant.calibration.adjustments.shrinkage import shrunken
from emulant.calibration.model import Group
from emulant.calibration.parameters import Parameters
from emulant.calibration.solvers.statistics import Statistics


def adjusted(
    groups: Sequence[Group], parameters: Parameters
) -> tuple[list[Group], list[Statistics]]:
    """Return the adjusted groups, and their statistics, which the last two steps leave alone."""
    pairs = [regional(group, Statistics.of(group), parameters) for group in map(shrunken, groups)]
    groups, statistics = [group for group, _ in pairs], [own for _, own in pairs]
    return inflated(sharing(groups, statistics), statistics, parameters), statistics
