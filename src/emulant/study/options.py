"""Check plain settings against the functions that they are passed to."""

import inspect
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from emulant.errors import InputError, unknown
from emulant.files import FilePath, existing

_PYTHON_ONLY = {"rng", "client", "progress", "checkpoint", "streams"}


def checked(
    settings: Mapping[str, Any], *functions: Callable[..., Any], without: Collection[str] = ()
) -> dict[str, Any]:
    """Return `settings`, each converted to the type of the optional argument with its name."""
    arguments = options_of(*functions, without=without)
    check_known("key", settings, arguments)
    return {key: _converted(key, value, arguments[key]) for key, value in settings.items()}


def _converted(key: str, value: Any, annotation: Any) -> Any:
    """Return a value as its type. TOML has no None, so `false` and "none" stand in for it."""
    if isinstance(annotation, str) or _describes_objects(value):  # Then the function checks it.
        return value
    adapter = TypeAdapter(annotation, config=ConfigDict(arbitrary_types_allowed=True))
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        rules = dict.fromkeys(fault["msg"].removeprefix("Input ") for fault in error.errors())
    if value is False or value == "none":
        with suppress(ValidationError):
            return adapter.validate_python(None)
    raise InputError(f"{key} is {value!r}, but {' or '.join(rules)}.")


def _describes_objects(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_describes_objects, value))
    return isinstance(value, dict) and not {"kind", "file", "column"}.isdisjoint(value)


def check_known(kind: str, names: Iterable[str], valid: Collection[Any]) -> None:
    for name in names:
        if name not in valid:
            raise unknown(kind, name, valid)


def options_of(*functions: Callable[..., Any], without: Collection[str] = ()) -> dict[str, Any]:
    """Return the type of each optional argument that a file or a command line can set."""
    return {
        name: argument.annotation
        for function in functions
        for name, argument in inspect.signature(function).parameters.items()
        if argument.default is not argument.empty and name not in {*_PYTHON_ONLY, *without}
    }


def assignments(texts: Iterable[str]) -> dict[str, Any]:
    """Read NAME=VALUE pairs. A value is TOML, or a range LOWER:UPPER, or else plain text.

    The name of a TOML file stands for its lines.

    >>> assignments(["S=0.5:10", "warp=false", "kernel=gaussian"])
    {'S': [0.5, 10.0], 'warp': False, 'kernel': 'gaussian'}
    """
    values: dict[str, Any] = {}
    for text in texts:
        if text.endswith(".toml") and "=" not in text:
            values |= read_toml(text)
            continue
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals) or name in values:
            raise InputError(f"{text!r} cannot be used. Write NAME=VALUE, once for each name.")
        values[name] = _value(value)
    return values


def _value(text: str) -> Any:
    with suppress(tomllib.TOMLDecodeError):
        return tomllib.loads(f"value = {text}")["value"]
    with suppress(ValueError):  # TOML has no ranges, and refuses .5
        numbers = [float(part) for part in text.split(":", 1)]
        return numbers if ":" in text else numbers[0]
    if ("," in text and text != ",") or re.fullmatch(r"[-+]?[\d.]+ *(-|\.\.|to) *-?[\d.]+", text):
        raise InputError(
            f"{text!r} would be read as one word. Write a range as 2:10, a list as [2, 10] or "
            '["a", "b"], and such a word in quotes that the shell leaves in place.'
        )
    return text


def read_toml(path: FilePath) -> dict[str, Any]:
    file = existing(path)
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}. Give a TOML file in UTF-8.") from None
