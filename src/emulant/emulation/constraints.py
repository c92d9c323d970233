"""The constraints that users state on designs and priors: as text, a list, or a function."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from emulant.arrays import Array
from emulant.errors import InputError
from emulant.priors.constraints import Condition

Test: TypeAlias = str | Callable[[pd.DataFrame], ArrayLike]
Constraint: TypeAlias = Test | Sequence[Test] | None

condition = cache(Condition)  # A sampler asks thousands of times, so each text is parsed once.


def parts(constraint: Constraint) -> list[Test]:
    """Return the tests that make up a constraint."""
    if constraint is None:
        return []
    if isinstance(constraint, str) or callable(constraint):
        return [constraint]
    if not isinstance(constraint, Sequence):
        raise InputError(
            f"The constraint is {constraint!r:.60}. Give text such as 'a + b < 1', a list of such "
            "texts, or a function."
        )
    return [test for each in constraint for test in parts(each)]


def meets(constraint: Constraint, table: pd.DataFrame | Mapping[str, Array]) -> Array:
    """Mark the rows that meet a constraint."""
    columns = {str(name): np.asarray(column) for name, column in table.items()}
    met = np.ones(len(next(iter(columns.values()))), bool)
    for test in parts(constraint):
        result = np.asarray(
            condition(test)(columns) if isinstance(test, str) else test(pd.DataFrame(table))
        )
        if result.dtype != bool or result.shape != met.shape:
            raise InputError(
                f"The constraint {test!r} is not true or false for each run. Write a comparison, "
                "such as 'a + b < 1'."
            )
        met &= result
    return met


def recorded(constraint: Constraint, name: str) -> dict[str, str]:
    """Return the attribute in which a design's parameter keeps the texts that mention it."""
    texts = [test for test in parts(constraint) if isinstance(test, str)]
    own = [" ".join(text.splitlines()) for text in texts if name in condition(text).names]
    return {"constraint": "\n".join(own)} if own else {}
