"""Fixes the arithmetic that OpenCL leaves to the compiler. docs/reproducibility.md has the rules.

    a * b + c   ->  fma(a, b, c)
    (uchar)x    ->  convert_uchar_sat(x)
    i / j       ->  j == 0 ? 0 : i / j

`define_arithmetic` runs before any other pass, so that all variants start from the same operations.
It leaves primitives that work lane by lane, which the vectorizer widens like any built-in function.
`lower_primitives` runs last, and defines them for the types that they then have.
"""

from yokecl.compiler.ir.nodes import Module
from yokecl.compiler.results import ArithmeticTarget
from yokecl.compiler.transforms.arithmetic.initialization import initialize_variables
from yokecl.compiler.transforms.arithmetic.operations import rewrite_operations
from yokecl.compiler.transforms.arithmetic.primitives import lower_primitives

__all__ = ["define_arithmetic", "lower_primitives"]


def define_arithmetic(module: Module, target: ArithmeticTarget, allows_contraction: bool) -> Module:
    """The module with one meaning for each operation. Node ids are kept."""
    return rewrite_operations(initialize_variables(module), target, allows_contraction)
