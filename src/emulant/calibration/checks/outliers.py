"""Whether a heavy-tailed family is setting aside much of a stream, which the other tests miss."""

from collections.abc import Iterator

import numpy as np

from emulant.calibration.fits import Fit

FAR = 4.0  # Standard errors. Student's t with 4 degrees of freedom has 2% of its values further.
MANY, FEWEST = 1 / 3, 3  # The share, and the number, of far values that bring a warning.


def many_outliers(fit: Fit) -> Iterator[str]:
    """Yield a warning for each stream whose family takes many of its values for outliers."""
    sd = np.sqrt(np.sum(list(fit.variances.values()), axis=0))
    for comparison, rows in zip(fit.group.comparisons, fit.group.rows, strict=True):
        response = comparison.response
        if response is None or comparison.bounds or not response.family.has_scale:
            continue
        far = abs(response.linearised().values - fit.mean[rows]) > FAR * sd[rows]
        if far.sum() >= FEWEST and far.mean() > MANY:
            yield (
                f"{far.sum()} of the {far.size} values of {comparison.name!r} lie over {FAR:g} "
                "standard errors from the model, and its family sets them aside as outliers. Look "
                "at the residuals, and check the errors."
            )
