"""Finds the floating-point operations of a kernel whose results may differ between devices."""

import re
from typing import NamedTuple

from yokecl.compiler.ir.constants import SAMPLER_BITS
from yokecl.compiler.ir.nodes import Module, Node

_EXACT_BUILTINS = re.compile(
    r"f?min|f?max|(?:min|max)mag|fabs|sqrt|fma|floor|ceil|trunc|rint|round|copysign|sign|fdim|fmod"
    r"|rem(?:ainder|quo)|ldexp|frexp|modf|fract|logb|nextafter|nan|(?:bit)?select|shuffle2?"
    r"|(?:convert_|vload|atom|read_image)\w*|\w*group_(?:broadcast|shuffle)\w*"
)
"""OpenCL fixes their results, or a probe or the image's format and sampler tell."""
_INTERPOLATING = SAMPLER_BITS["CLK_FILTER_LINEAR"] | SAMPLER_BITS["CLK_NORMALIZED_COORDS_TRUE"]


class FloatUsage(NamedTuple):
    """What the bits of a kernel's results depend on."""

    operations: frozenset[str] = frozenset()
    """Those that a probe compares: "arithmetic", "division" and "square root"."""
    inexact_cause: str = ""
    """For messages, the first built-in function that OpenCL specifies only to within some error."""
    has_interpolating_sampler: bool = False
    """A sampler constant has linear filtering or normalized coordinates."""


def find_float_usage(module: Module) -> FloatUsage:
    """`module` has been through `define_arithmetic`."""
    nodes = [*module.walk(), *(n for root in module.variables.values() for n in root.walk())]
    floats = [node for node in nodes if node.type.scalar.kind == "float"]
    calls = [node.name for node in floats if node.op == "builtin"]
    is_used = {
        "arithmetic": any(map(_is_computed, nodes)),
        "division": any(node.name == "/" for node in floats),
        "square root": "sqrt" in calls,
    }
    samplers = [node.args[0] for node in nodes if node.op == "cast" and node.type.kind == "sampler"]
    return FloatUsage(
        frozenset(operation for operation in is_used if is_used[operation]),
        next((f"`{name}`" for name in calls if not _EXACT_BUILTINS.fullmatch(name)), ""),
        any(int(sampler.number) & _INTERPOLATING for sampler in samplers),
    )


def _is_computed(node: Node) -> bool:
    """A floating-point value that is only copied keeps its bits on any device."""
    is_compound = node.op == "assign" and bool(node.name)
    is_operation = is_compound or node.op in ("binary", "step", "cast", "builtin")
    return is_operation and any(operand.type.scalar.kind == "float" for operand in node.args)
