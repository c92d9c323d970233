"""Refusals and warnings. A message gives the value, the rule and the remedy."""

import difflib
import inspect
import warnings
from collections.abc import Iterable


class EmulantError(Exception):
    """Base class of every refusal.

    Examples
    --------
    >>> import emulant as em
    >>> try:
    ...     em.load("absent.nc")
    ... except em.EmulantError as error:
    ...     str(error).startswith("There is no file")
    True
    """


class InputError(EmulantError, ValueError):
    """An argument or a file cannot be used as given. It is also a `ValueError`.

    Examples
    --------
    >>> import emulant as em
    >>> em.design({"a": (0, 1)}, 0)
    Traceback (most recent call last):
    emulant.errors.InputError: runs is 0. Give a whole number, 1 or more.
    """


class LimitError(InputError):
    """An input is past a stated limit.

    Examples
    --------
    >>> import emulant as em
    >>> em.design({"a": (0, 1)}, 10**9)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    emulant.errors.LimitError: runs is 1,000,000,000, and the limit is ...
    """


class AmbiguityError(InputError):
    """Any of several columns or variables, the `choices`, could hold the values."""

    def __init__(self, message: str, choices: Iterable[str] = ()) -> None:
        super().__init__(message)
        self.choices = list(choices)


class EmulantWarning(UserWarning):
    """A reason to use a result with care. The result stores the same text.

    Examples
    --------
    To stop at the first one:

    >>> import warnings, emulant as em
    >>> with warnings.catch_warnings(action="error", category=em.EmulantWarning):
    ...     inputs = em.design({"a": (0, 1)}, 5)
    """


def unknown(kind: str, name: object, valid: Iterable[object]) -> InputError:
    """Return the error for a name that is not among `valid`, naming the nearest that is."""
    names = list(dict.fromkeys(map(str, valid)))
    hint, choices = nearest(name, names), ", ".join(names) or "none"
    return InputError(f"There is no {kind} {name!r}.{hint} The choices are: {choices}.")


def nearest(name: object, valid: Iterable[object], cutoff: float = 0.5) -> str:
    """Return " Did you mean ...?" with the valid name most like `name`, or "" if none is."""
    names = {str(item).casefold(): str(item) for item in valid}
    found = difflib.get_close_matches(str(name).casefold(), names, n=1, cutoff=cutoff)
    return f" Did you mean {names[found[0]]!r}?" if found else ""


def warn(texts: Iterable[str], *issued: str) -> str:
    """Issue each text as a warning. Return them one to a line, after those already `issued`."""
    texts, frame, level = list(texts), inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith(("emulant.", "contextlib")):
        frame, level = frame.f_back, level + 1  # Point at the user's line, not at ours.
    for text in texts:
        warnings.warn(text, EmulantWarning, stacklevel=level)
    return "\n".join(filter(None, [*issued, *texts]))
