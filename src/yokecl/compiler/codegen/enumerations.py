"""Arguments whose numbers differ between drivers, printed by name."""

import re

from yokecl.compiler.ir.constants import (
    FENCE_BITS,
    MEMORY_ORDERS,
    MEMORY_SCOPES,
    SAMPLER_BITS,
    SAMPLER_FIELDS,
)
from yokecl.compiler.ir.nodes import Node, UnsupportedError

_FENCES = re.compile(r"(?:(?:work|sub)_group_)?barrier|(?:read_|write_)?mem_fence")
_ORDERED_ATOMIC = re.compile(r"atomic_(?!work_item)(\w+)_explicit")
_WITHOUT_OPERAND = ("load", "flag_test_and_set", "flag_clear")


def print_sampler(bits: int) -> str:
    """A sampler's initializer."""
    names = [
        name
        for prefix, mask in SAMPLER_FIELDS.items()
        for name, value in SAMPLER_BITS.items()
        if name.startswith(prefix) and value == bits & mask
    ]
    return " | ".join(names)


def print_enumerators(call: Node, operands: list[str]) -> list[str]:
    """The `operands` of a built-in function, with its flags, orders and scopes by name."""
    tables: list[dict[str, int]] = []
    first = 0
    if _FENCES.fullmatch(call.name):
        tables = [FENCE_BITS, MEMORY_SCOPES]
    elif call.name == "atomic_work_item_fence":
        tables = [FENCE_BITS, MEMORY_ORDERS, MEMORY_SCOPES]
    elif match := _ORDERED_ATOMIC.fullmatch(call.name):
        compares = match[1].startswith("compare")
        first = 3 if compares else 1 if match[1] in _WITHOUT_OPERAND else 2
        tables = [*[MEMORY_ORDERS] * (1 + compares), MEMORY_SCOPES]
    operands = operands.copy()
    for index, table in zip(range(first, len(operands)), tables, strict=False):
        value = _evaluate_flags(call.args[index])
        if table is FENCE_BITS:  # Unknown flags become the strongest fence on memory.
            names = [name for name, bit in table.items() if bit & (3 if value is None else value)]
            operands[index] = " | ".join(names) or "0"
            continue
        names = [name for name, number in table.items() if number == value]
        if not names:
            raise UnsupportedError("a memory order or scope that is not a constant", call)
        operands[index] = names[0]
    return operands


def _evaluate_flags(node: Node) -> int | None:
    if node.op == "cast":
        return _evaluate_flags(node.args[0])
    if node.op == "binary" and node.name == "|":
        left, right = map(_evaluate_flags, node.args)
        return None if left is None or right is None else left | right
    return int(node.number) if node.op == "number" else None
