"""Narrows 128-bit arithmetic, which has no vector form, where only the low 64 bits are used.

    ulong s = t * 6364136223846793005ULL + 1;    ->    ulong s = t * 6364136223846793005UL + 1;

Compilers for OpenCL C give `long long` 128 bits, which random number generators rarely intend.
"""

from dataclasses import replace

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Module, Node
from yokecl.compiler.ir.types import ULONG, Type
from yokecl.compiler.ir.visitor import rewrite_module

_MODULAR_OPERATORS = ("+", "-", "*", "&", "|", "^", "~")
"""The low bits of their results depend only on the low bits of their operands."""


def narrow_integers(module: Module) -> Module:
    """Other 128-bit operations remain."""

    def narrow(node: Node) -> Node:
        is_truncation = node.op == "cast" or (
            node.op == "assign" and node.name in _MODULAR_OPERATORS
        )
        if not is_truncation or node.type.kind != "int" or _is_wide(node.type):
            return node
        *target, value = node.args
        return node.replace_args(*target, _get_low_bits(value)) if _is_wide(value.type) else node

    return rewrite_module(module, narrow)


def _is_wide(type_: Type) -> bool:
    return type_.kind == "int" and type_.size > ULONG.size


def _get_low_bits(node: Node) -> Node:
    if not _is_wide(node.type):
        return builder.make_cast(node, ULONG)
    if node.op == "cast" and node.args[0].type.integral:
        return _get_low_bits(node.args[0])
    if node.op == "number" or (node.op in ("unary", "binary") and node.name in _MODULAR_OPERATORS):
        return replace(node, type=ULONG, args=tuple(map(_get_low_bits, node.args)))
    return builder.make_cast(node, ULONG)
