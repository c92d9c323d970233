"""The `[priors]` table of a study file."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Annotated, Any

from pydantic import AfterValidator

from emulant import priors
from emulant.errors import InputError
from emulant.study.objects import built
from emulant.study.sections import readable_by, with_files_located

CONSTRAINT = "constraint"


def priors_of(table: dict[str, Any]) -> dict[Any, Any]:
    """Return the table as `calibrate` takes it. The key "a, b" states a prior on both."""
    stated = {}
    for key, description in table.items():
        prior = built(description)
        is_single = isinstance(prior, priors.Prior | dict) or key == CONSTRAINT
        is_joint = not is_single and ("," in key or "file" in description)
        stated[_split(key) if is_joint else key] = prior
    return stated


def parameters_in(keys: Iterable[str], names: Collection[str]) -> Iterator[str]:
    """Yield the model's parameters that keys refer to, as "a, b", "a[north]" and "a_sd" do to a."""
    for key in keys:
        if key in names:
            yield key
        elif key != CONSTRAINT:
            for name in _split(key):
                whole = re.sub(r"(\[.*\]|_mean|_sd)$", "", name)
                yield whole if name not in names and whole in names else name


def _split(key: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in key.split(","))


def _check(description: Any) -> None:
    """Accept a prior, an earlier result, a category's probabilities, or a constraint's text."""
    prior = built(description)
    if isinstance(prior, dict):
        are_odds = all(isinstance(value, int | float) for value in prior.values())
        if not are_odds or {"lower", "upper"} <= set(prior) or {"mean", "sd"} <= set(prior):
            raise InputError('The prior has no kind. Add one, such as kind = "uniform".')


def _check_texts(table: dict[str, Any]) -> None:
    for key, value in table.items():
        is_constraint = key == CONSTRAINT and isinstance(value, str | list)
        if not (is_constraint or isinstance(value, dict)):
            raise InputError(f"{key} is {value!r}. Give a table with a kind, or use [fixed].")


Prior = Annotated[Any, AfterValidator(with_files_located), readable_by(_check)]
Priors = Annotated[dict[str, Prior], readable_by(_check_texts)]
