"""What a wave warns of."""

from collections.abc import Iterator

import numpy as np
from scipy import special

from emulant.experiments.history import labels
from emulant.experiments.history.diagnosis import USUAL_CUTOFF
from emulant.experiments.history.region import Region, can_finish
from emulant.experiments.history.wave import RANKS, Wave

MOSTLY = 0.5  # Estimated errors get a warning if more than this of what is left rests on them.
NOTABLE = 0.05  # A chance of losing the truth, or a share where runs fail, that gets a warning.
REMEDY = "Check the units and the baseline, widen the priors, or state a discrepancy."


def mismatch(wave: Wave, as_stated: Wave, left: Region, faults: list[str]) -> str:
    """Say that the model cannot match the observations within their stated errors, if so."""
    if not left.share.value:
        return " ".join(["Every input is ruled out.", *faults, REMEDY])
    if not faults:
        return ""
    if as_stated is wave:
        return " ".join([*faults, "The inputs that are left may be the wrong ones.", REMEDY])
    return _rests_on_estimates(wave, as_stated, " ".join(faults))


def cautions(
    waves: tuple[Wave, ...], as_stated: Wave, cutoff: float, left: Region, faults: list[str]
) -> Iterator[str]:
    """Yield the warnings about what is left, other than a `mismatch`."""
    wave, points = waves[-1], labels.examined(waves[-1], left.points)
    if not len(points):
        return
    if as_stated is not wave and not faults:
        kept = np.mean(as_stated.implausibility(points) <= cutoff)
        if kept < 1 - MOSTLY:
            yield _rests_on_estimates(wave, as_stated, f"{kept:.0%} of what is left would remain.")
    if wave.measure in RANKS:
        tail = 2 * special.ndtr(-max(cutoff, USUAL_CUTOFF))
        values = sum(np.sum(np.equal(*each.ends)) for each in wave.targets)
        if (chance := special.bdtrc(RANKS[wave.measure] - 1, values, tail)) > NOTABLE:
            yield (
                f"With {values:,} observations, measure={wave.measure!r} rules out the truth with "
                f"a chance of up to {chance:.0%}. Use measure='joint', or raise the cutoff."
            )
    if (failing := 1 - can_finish(waves, points).mean()) > NOTABLE:
        yield (
            f"{failing:.0%} of what is left lies where runs fail, so it rests on extrapolation. "
            "The next wave's design avoids it."
        )
    if not left.converged:
        yield (
            "What is left is too ragged to sample evenly, so its share is less certain than "
            "stated. Every draw does pass every wave. Go on to the next wave."
        )


def _rests_on_estimates(wave: Wave, as_stated: Wave, without: str) -> str:
    """Say how large the estimated errors are, and what the answer would be without them."""
    variance, stated = (np.hstack([t.others for t in each.targets]) for each in (wave, as_stated))
    sizes = []
    for comparison, own in wave.comparisons.items():
        added = np.mean((variance - stated)[own] / comparison.slope**2)
        if added > 0:
            units = "" if comparison.units in ("", "1") else f" {comparison.units}"
            sizes.append(f"{comparison.name!r} ({np.sqrt(added):.2g}{units})")
    return (
        f"The answer rests on errors that were estimated from the misfit itself, for "
        f"{' and '.join(sizes)}. Without them: {without} State how far the model may be off, with "
        "Discrepancy(scale=...) or discrepancy=None, and give each observation's sd."
    )
