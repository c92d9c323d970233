"""Every public name is in the reference, with an example and with real types."""

import ast
import inspect
import textwrap
from pathlib import Path

import emulant as em

PUBLIC = {name: getattr(em, name) for name in em.__all__}


def test_each_is_in_the_reference():
    page = (Path(__file__).parents[1] / "docs/reference/python.md").read_text(encoding="utf-8")
    assert [name for name in PUBLIC if f"::: emulant.{name}\n" not in page] == []


def test_each_has_an_example():
    assert [name for name, each in PUBLIC.items() if ">>>" not in each.__doc__] == []


def annotations(node):
    """Yield the annotations of a function, or of a class's public fields and methods."""
    if isinstance(node, ast.FunctionDef):
        arguments = [part for part in ast.walk(node.args) if isinstance(part, ast.arg)]
        yield from filter(None, [node.returns, *(argument.annotation for argument in arguments)])
    elif isinstance(node, ast.AnnAssign):
        yield node.annotation
    elif isinstance(node, ast.ClassDef):
        for member in node.body:
            name = getattr(member, "name", "")
            if name == "__init__" or not name.startswith("_"):
                yield from annotations(member)


def test_no_signature_says_any():
    def says_any(each):
        (node,) = ast.parse(textwrap.dedent(inspect.getsource(each))).body
        parts = (part for annotation in annotations(node) for part in ast.walk(annotation))
        return any(isinstance(part, ast.Name) and part.id == "Any" for part in parts)

    called = {name: each for name, each in PUBLIC.items() if callable(each)}
    del called["Emulator"]  # Users do not build one. Its `options` are passed on to `fit`.
    assert [name for name, each in called.items() if says_any(each)] == []
