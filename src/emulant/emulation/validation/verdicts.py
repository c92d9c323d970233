"""What a validation warns of. Runs are independent, so they give each test its error."""

from collections.abc import Iterator

import numpy as np
from scipy.special import stdtrit

from emulant.arrays import Array
from emulant.emulation.validation.scores import SCORES, means

LEAST_COVERAGE, LEAST_LOCAL_COVERAGE = 0.88, 0.8  # Of 95% intervals: overall, and in one region.
LEAST_SKILL = 0.1  # One less the CRPS over that of the ensemble's mean.
WORSE = 1.25  # A CRPS over a baseline's.
PERFECT_SKILL = 0.999  # Beyond this, only rounding tells an emulator from an exact linear fit.
FALSE_ALARMS = 0.02  # The chance of a false warning about any of one output's regions.
MIN_RUNS = 5  # In a region, before it is judged.


def linear_is_better(crps: float, linear_crps: float, skill: float) -> bool:
    """Whether a linear fit beats the emulator, by enough to matter."""
    return bool(crps > WORSE * linear_crps and skill < PERFECT_SKILL)


def overall_warnings(subject: str, by_run: Array) -> Iterator[str]:
    """Judge the sums (terms, runs) of an output or a stream."""
    scores = means(by_run.sum(1))
    if scores["coverage"] < LEAST_COVERAGE:
        yield (
            f"The 95% intervals of {subject} hold only {scores['coverage']:.0%} of held-out "
            "values, so results that rest on them are too sure. Add runs or a transform."
        )
    if scores["skill"] < LEAST_SKILL:
        yield (
            f"The emulator predicts {subject} hardly better than the ensemble's mean does (its "
            f"skill is {scores['skill']:.2f}), so it says little of the parameters. Check that "
            "runs and inputs are paired rightly, and add runs or average out their noise."
        )
    elif linear_is_better(*(float(scores[key]) for key in ("crps", "baseline_crps", "skill"))):
        yield f"A linear fit predicts {subject} better than the emulator does. Add runs."


def regional_warnings(name: str, by_run: Array, regions: dict[str, Array]) -> Iterator[str]:
    """Name the regions of the inputs in which an output that passes overall does not."""
    scored = by_run[0] > 0
    terms = dict(zip(SCORES, by_run[1:] / by_run[0].clip(1), strict=True))
    level = FALSE_ALARMS / (2 * max(len(regions), 1))
    uncovered, unskilled = [], []
    for region, inside in regions.items():
        rows, others = inside & scored, ~inside & scored
        if rows.sum() < MIN_RUNS or not others.any():
            continue
        own = {key: term[rows] for key, term in terms.items()}
        if own["coverage"].mean() < LEAST_LOCAL_COVERAGE and _positive(
            0.95 - own["coverage"], level
        ):
            uncovered.append(f"{region} ({own['coverage'].mean():.0%})")
        skill = 1 - own["crps"].mean() / (own["mean_crps"].mean() or np.inf)
        beaten = linear_is_better(own["crps"].mean(), own["baseline_crps"].mean(), skill)
        # The mean is a good guess for middling runs, so the error must also be large there.
        like_mean = skill < LEAST_SKILL
        if (beaten and _positive(own["crps"] - own["baseline_crps"], level)) or (
            like_mean and _positive(own["crps"] - terms["crps"][others].mean(), level)
        ):
            unskilled.append(region)
    if uncovered:
        where = "; ".join(uncovered)
        yield f"The 95% intervals of {name} hold too few held-out values at {where}. Add runs."
    if unskilled:
        yield (
            f"The emulator of {name} does no better than the ensemble's mean or a linear fit at "
            f"{'; '.join(unskilled)}. Add runs there."
        )


def _positive(differences: Array, level: float) -> bool:
    """Whether a one-sided t test finds their mean above zero."""
    error = differences.std(ddof=1) / np.sqrt(len(differences))
    return bool(differences.mean() > stdtrit(len(differences) - 1, 1 - level) * error)
