"""What a fit warns of: failed runs, and where they lie; too few runs."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from emulant.arrays import Array
from emulant.emulation.decomposition.principal import BLEW_UP
from emulant.emulation.output import Output
from emulant.emulation.selection.garbage import COPIED, GARBAGE
from emulant.emulation.space import Space

REMEDIES = {  # For runs that have values, which may be real.
    BLEW_UP: "Rerun them, or pass keep_extremes=True.",
    COPIED: "Rerun them, or pass keep_extremes=True.",
    GARBAGE: "Rerun them. If they are real, add runs near them, or pass keep_extremes=True.",
}


def fit_warnings(
    space: Space,
    design: Array,
    ids: Array,
    outputs: dict[str, Output],
    faults: dict[str, dict[str, Array]],
) -> Iterator[str]:
    """Yield each warning once, with all the outputs that it concerns."""
    failed, few = defaultdict(list), defaultdict(list)
    needed = max(10, 2 * len(space.unit_names))
    for name, output in outputs.items():
        for fault, rows in faults[name].items():
            failed[fault, tuple(rows)].append(name)
        if output.used.sum() < needed:
            few[output.used.sum()].append(name)
        if not output.choices.get("estimates", {}).get("converged", True):
            yield f"The likelihood of {name} reached no maximum. Use method='auto'."
    for (fault, runs), names in failed.items():
        listed = ", ".join(map(str, ids[list(runs[:30])]))
        listed += f" and {len(runs) - 30} more" * (len(runs) > 30)
        where = " and ".join(_clusters(space, design, np.array(runs)))
        yield (
            f"Runs that {fault} are left out of {', '.join(names)}: {listed}. "
            + (f"They cluster at {where}, where the emulator knows little. " if where else "")
            + REMEDIES.get(fault, "Rerun them.")
        )
    for count, names in few.items():
        yield (
            f"With only {count} usable runs, the intervals of {', '.join(names)} may be too "
            f"narrow. Make at least {needed} runs, and better ten for each parameter."
        )


def _clusters(space: Space, design: Array, rows: Array) -> Iterator[str]:
    """Name the parameters in which some runs lie to one side, by a rank-sum test."""
    for parameter, column in zip(space.parameters, design.T, strict=True):
        ordered = np.sort(column)
        ranks = np.searchsorted(ordered, column) + np.searchsorted(ordered, column, "right")
        error = ranks.std() * np.sqrt(1 / len(rows) - 1 / len(column))
        if abs(ranks[rows].mean() - ranks.mean()) > 2.8 * error:
            low, high = parameter.decode(np.array([column[rows].min(), column[rows].max()]))
            style = "" if parameter.levels else ".3g"
            yield f"{parameter.name} from {low:{style}} to {high:{style}}"
