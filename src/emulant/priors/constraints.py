"""Conditions on parameters, written as text such as "a + b < 1". No code in the text is run."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from emulant.arrays import Array
from emulant.errors import InputError, unknown

OPERATIONS: dict[type, Callable[..., Array]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.And: np.bitwise_and,
    ast.Or: np.bitwise_or,
    ast.Not: np.invert,
    ast.Invert: np.invert,
}


@dataclass(frozen=True)
class Condition:
    """Arithmetic and comparisons of named parameters.

    >>> Condition("0 < a < b")({"a": np.array([1, 3]), "b": np.array([2, 2])})
    array([ True, False])
    """

    text: str

    @cached_property
    def names(self) -> list[str]:
        """The parameters that it mentions."""
        nodes = ast.walk(self._tree)
        return list(dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name)))

    def __call__(self, columns: Mapping[str, Array]) -> Array:
        """Mark the rows that meet the condition."""
        for name in self.names:
            if name not in columns:
                raise unknown("parameter", name, columns)
        try:
            with np.errstate(all="ignore"):
                return _evaluate(self._tree, columns)
        except (KeyError, TypeError):
            raise self._refusal() from None

    @cached_property
    def _tree(self) -> ast.expr:
        words = self.text.replace("&", " and ").replace("|", " or ")  # As pandas reads them.
        try:
            return ast.parse(words.strip(), mode="eval").body
        except SyntaxError:
            raise self._refusal() from None

    def _refusal(self) -> InputError:
        return InputError(
            f"The constraint {self.text!r} cannot be evaluated. Use the parameters' names, "
            "numbers, + - * / **, comparisons, and, or and not. For more, give a function."
        )


def _evaluate(node: ast.expr, columns: Mapping[str, Array]) -> Array:
    match node:
        case ast.Name(name):
            return columns[name]
        case ast.Constant(value):
            return np.asarray(value, str if isinstance(value, str) else float)
        case ast.UnaryOp(operator, operand):
            return OPERATIONS[type(operator)](_evaluate(operand, columns))
        case ast.BinOp(left, operator, right):
            return OPERATIONS[type(operator)](_evaluate(left, columns), _evaluate(right, columns))
        case ast.BoolOp(operator, parts):
            return reduce(OPERATIONS[type(operator)], (_evaluate(part, columns) for part in parts))
        case ast.Compare(first, operators, others):
            sides = [_evaluate(side, columns) for side in (first, *others)]
            links = zip(operators, sides, sides[1:], strict=False)
            return reduce(np.logical_and, (OPERATIONS[type(op)](a, b) for op, a, b in links))
    raise TypeError(node)
