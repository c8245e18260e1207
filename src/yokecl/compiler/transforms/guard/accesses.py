"""Finds the operations that access memory through a pointer, and the bytes that each covers."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from yokecl.compiler.analysis.builtins import ATOMIC, SECOND_RESULT, VECTOR_ACCESS
from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Node
from yokecl.compiler.ir.types import INT

_SELECTIONS = ("member", "swizzle", "lane")
ASYNC_COPY = re.compile(r"async_work_group(?:_strided)?_copy")


class Operation(NamedTuple):
    """A load, an assignment, an increment, or a call of a built-in function."""

    node: Node
    is_unused: bool
    """Nothing reads its value."""

    @property
    def target(self) -> Node:
        """The object that is loaded or assigned, or the call."""
        return self.node.args[0] if self.node.op in ("assign", "step") else self.node


class Span(NamedTuple):
    """`size` bytes that start `subscript * stride + start` bytes past `pointer`."""

    pointer: Node
    subscript: Node
    stride: int
    start: int
    size: int
    is_write: bool


def find_operations(body: Node) -> Iterator[Operation]:
    """Those of a function, parents first."""
    unused: set[Node] = set()
    for parent in body.walk():
        is_update = parent.op in ("assign", "step")
        for position, node in enumerate(parent.args):
            if _is_statement(parent, position) or (
                parent in unused and parent.op == "comma" and position == 1
            ):
                unused.add(node)
            is_lvalue = position == 0 and (is_update or parent.op in ("address", *_SELECTIONS))
            operation = Operation(node, node in unused)
            if node.op == "builtin":
                if _accesses_memory(node):
                    yield operation
            elif not is_lvalue and _is_indexed(operation.target):
                yield operation


def _is_statement(parent: Node, position: int) -> bool:
    if parent.op in ("if", "loop", "switch"):
        return position > 0
    if parent.op == "comma":
        return position == 0
    return parent.op == "block" or (parent.op == "cast" and parent.type.kind == "void")


def _is_indexed(target: Node) -> bool:
    has_value = target.type.kind not in ("other", "array", "void")
    return has_value and (target.root().op == "deref" or target.op == "lane")


def _accesses_memory(call: Node) -> bool:
    patterns = (ATOMIC, SECOND_RESULT, VECTOR_ACCESS, ASYNC_COPY)
    takes_pointer = any(operand.type.kind == "pointer" for operand in call.args)
    return takes_pointer and any(pattern.fullmatch(call.name) for pattern in patterns)


def split_pointer(pointer: Node) -> tuple[Node, Node]:
    """A base and an index whose sum is `pointer`."""
    inner = pointer
    if inner.op == "address" and inner.args[0].op == "deref":
        inner = inner.args[0].args[0]
    if inner.op == "binary" and inner.name == "+" and inner.type.inner == pointer.type.inner:
        base, index = inner.args if inner.args[0].type.kind == "pointer" else inner.args[::-1]
        return builder.make_cast(base, pointer.type), index
    return pointer, builder.make_number(INT, 0)


def get_object_span(operation: Operation) -> Span:
    """For an object whose root is a `deref`. Compilers access a lane as its whole vector."""
    node, start = operation.target, 0
    while node.op in ("swizzle", "lane"):
        node = node.args[0]
    size = node.type.size
    while node.op == "member":
        node, start = node.args[0], start + int(node.number)
    is_write = operation.node is not operation.target
    return Span(*split_pointer(node.args[0]), node.type.size, start, size, is_write)


def get_call_spans(call: Node) -> dict[int, Span]:
    """By the position of each pointer argument. That of an async copy is its first element."""
    if match := VECTOR_ACCESS.fullmatch(call.name):
        index, pointer = call.args[-2:]
        size, count = pointer.type.inner.size, int(match[3] or 1)
        stride = size * (4 if match[2] and count == 3 else count)
        span = Span(pointer, index, stride, 0, size * count, match[1] == "store")
        return {len(call.args) - 1: span}
    spans = {}
    for position, operand in enumerate(call.args):
        if operand.type.kind == "pointer":
            is_read = call.name.startswith("atomic_load") or (
                call.name.startswith("async") and position == 1
            )
            size = operand.type.inner.size
            spans[position] = Span(*split_pointer(operand), size, 0, size, not is_read)
    return spans
