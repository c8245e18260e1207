"""Normalizes an initializer list: no designators, no elided braces, explicit conversions."""

from collections.abc import Sequence
from typing import NamedTuple

from yokecl.compiler.ir.builder import make_cast, make_number
from yokecl.compiler.ir.nodes import Node
from yokecl.compiler.ir.types import INT, Type

_AGGREGATES = ("array", "struct", "union")

type _Elements = dict[int, "Node | _Elements"]
"""By index, the initializers of an aggregate's elements or members."""


class Item(NamedTuple):
    """One entry of an initializer list."""

    designators: tuple[int, ...]
    """The index at each level of nesting; empty if the entry follows the previous one."""
    value: Node


def get_element_type(type_: Type, index: int) -> Type | None:
    """The type of an aggregate's element or member, or None if there is none at `index`."""
    if type_.kind == "array":
        return type_.inner if index < type_.count else None
    return type_.fields[index].type if index < len(type_.fields) else None


def normalize_initializer(type_: Type, items: Sequence[Item]) -> Node:
    """The value of a list in braces, or of a vector literal."""
    values = [item.value for item in items]
    if type_.kind not in _AGGREGATES and len(values) < 2:
        return make_cast(values[0], type_) if values else _make_zero(type_)
    if type_.kind == "vector":
        lanes = (v if v.type.kind == "vector" else make_cast(v, type_.inner) for v in values)
        return Node("list", type_, tuple(lanes))
    if [(value.op, value.type) for value in values] == [("string", type_)]:
        return values[0]
    elements: _Elements = {}
    path = [0]
    for designators, value in items:
        path = list(designators) or path
        if not _store_element(type_, elements, path, value):
            return Node("unknown", type_, tuple(values), "an initializer that overrides another")
    return _build_list(type_, elements)


def _store_element(type_: Type, elements: _Elements, path: list[int], value: Node) -> bool:
    """Put `value` at `path`, descending where braces are elided, and advance `path`."""
    parents = [type_]
    while True:
        index = path[len(parents) - 1]
        target = get_element_type(parents[-1], index)
        if target is None:  # The compiler ignores excess elements.
            return True
        if parents[-1].kind == "union" and index not in elements:
            elements.clear()
        if len(parents) == len(path):
            is_text = value.op == "string" and target.kind == "array" and target.inner.integral
            if target.kind not in _AGGREGATES or target == value.type or is_text:
                elements[index] = value if is_text else make_cast(value, target)
                break
            path.append(0)
        nested = elements.setdefault(index, {})
        if isinstance(nested, Node):
            return False
        elements = nested
        parents.append(target)
    path[-1] += 1
    while len(path) > 1 and (
        parents[-1].kind == "union" or get_element_type(parents[-1], path[-1]) is None
    ):
        del path[-1], parents[-1]
        path[-1] += 1
    if type_.kind == "union" and len(path) == 1:
        path[0] = len(type_.fields)
    return True


def _build_list(type_: Type, elements: _Elements) -> Node:
    def build_element(index: int) -> Node:
        element_type, element = get_element_type(type_, index), elements.get(index)
        assert element_type is not None
        if isinstance(element, dict):
            return _build_list(element_type, element)
        return element or _make_zero(element_type)

    if type_.kind == "union" and elements:
        (index,) = elements
        return Node("list", type_, (build_element(index),), number=index)
    return Node("list", type_, tuple(map(build_element, range(max(elements, default=-1) + 1))))


def _make_zero(type_: Type) -> Node:
    return (
        Node("list", type_) if type_.kind in _AGGREGATES else make_cast(make_number(INT, 0), type_)
    )
