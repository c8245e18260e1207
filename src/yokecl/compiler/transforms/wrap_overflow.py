"""Makes the signed arithmetic behind some addresses wrap.

    a[i * n + 1]    ->    a[(int)((uint)i * (uint)n + 1u)]

A signed overflow is undefined, so a compiler could otherwise drop a test of the index, or compute
the index in one width for the test and in another for the access.
"""

from collections.abc import Collection
from dataclasses import replace

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Module, Node
from yokecl.compiler.ir.types import INT, make_integer
from yokecl.compiler.ir.visitor import has_side_effects, rewrite_module

_OPERATORS = ("+", "-", "*")


def wrap_overflow(module: Module, node_ids: Collection[int]) -> Module:
    """Compute the signed scalar operations whose ids are in `node_ids` as unsigned ones."""

    def wrap(node: Node) -> Node:
        type_ = node.type
        is_signed = type_.kind == "int" and type_.signed and type_.size >= INT.size
        if node.id not in node_ids or not is_signed:
            return node
        if not all(operand.type.integral for operand in node.args):
            return node
        return _wrap_update(node) if node.op in ("assign", "step") else _wrap_operation(node)

    return rewrite_module(module, wrap) if node_ids else module


def _make_wrapping(symbol: str, left: Node, right: Node) -> Node:
    unsigned = make_integer(left.type.size, signed=False)
    operands = (builder.make_cast(operand, unsigned) for operand in (left, right))
    return builder.make_cast(builder.make_binary(symbol, *operands), left.type)


def _wrap_operation(node: Node) -> Node:
    if node.op == "binary" and node.name in _OPERATORS:
        return _make_wrapping(node.name, builder.make_cast(node.args[0], node.type), node.args[1])
    if node.op == "unary" and node.name == "-":
        return _make_wrapping("-", builder.make_number(node.type, 0), node.args[0])
    return node


def _wrap_update(node: Node) -> Node:
    target = node.args[0]
    if has_side_effects(target):
        return node
    if node.op == "assign":
        if node.name not in _OPERATORS:
            return node
        return replace(node, name="", args=(target, _make_wrapping(node.name, *node.args)))
    step = builder.make_number(node.type, node.number)
    update = builder.make_assignment(target, _make_wrapping("+", target, step))
    return _make_wrapping("-", update, step) if node.name == "post" else update
