"""Builds the small functions that replace the image built-ins."""

import functools
from collections.abc import Iterable

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Node


class FunctionWriter:
    """The statements of one function, in order."""

    def __init__(self) -> None:
        self.statements: list[Node] = []

    def define(self, prefix: str, value: Node) -> Node:
        """A new variable that holds `value`. Unlike an expression, it may be used many times."""
        variable = builder.make_variable(prefix, value.type)
        self.statements.append(builder.make_declaration(variable, value))
        return variable


def _make_operand(first: Node, value: Node | float) -> Node:
    return value if isinstance(value, Node) else builder.make_number(first.type, value)


def apply_operator(operator: str, left: Node, right: Node | float) -> Node:
    """A binary operation. A Python number takes the type of `left`."""
    return builder.make_binary(operator, left, _make_operand(left, right))


def apply_function(name: str, first: Node, *others: Node | float) -> Node:
    """A built-in function whose result, and Python numbers among `others`, have `first`'s type."""
    operands = (_make_operand(first, value) for value in others)
    return builder.make_builtin(name, first.type, first, *operands)


def join_operands(operator: str, operands: Iterable[Node]) -> Node:
    """`a operator b operator c`, from the left."""
    return functools.reduce(functools.partial(builder.make_binary, operator), operands)


def select_value(condition: Node, then: Node, otherwise: Node | float) -> Node:
    """`condition ? then : otherwise` on 32-bit scalars, without a branch."""
    return apply_function("select", _make_operand(then, otherwise), then, condition)
