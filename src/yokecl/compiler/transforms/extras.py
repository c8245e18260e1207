"""The arguments that generated code takes after the user's.

A pass refers to one with `make_extra`, in any function. `append_parameters` then declares it.
"""

from collections.abc import Sequence
from typing import Any

from yokecl.compiler.ir.builder import make_declaration
from yokecl.compiler.ir.nodes import Module, Node
from yokecl.compiler.ir.types import make_integer, make_pointer
from yokecl.compiler.results import Extra

_MARKER = "extra"


def make_extra(module: Module, extra: Extra) -> Node:
    """A reference to an extra argument: a signed integer as wide as `size_t`, or a pointer."""
    type_ = make_integer(module.size_type.size, signed=True)
    if extra.kind == "status":
        type_ = make_pointer(type_, "global", type_.size)
    return Node("variable", type_, name=f"{extra.kind} {_MARKER} {extra.position} {extra.dim}")


def find_extras(module: Module) -> tuple[Extra, ...]:
    """The extra arguments that the module refers to."""
    names = {node.name for node in module.walk() if node.op == "variable"}
    fields: list[list[Any]] = [name.split() for name in names if f" {_MARKER} " in name]
    return tuple(sorted(Extra(kind, int(position), int(dim)) for kind, _, position, dim in fields))


def append_parameters(module: Module, variables: Sequence[Node]) -> Module:
    """Declare `variables` after the entry's parameters."""
    parameters = map(make_declaration, variables)
    kernel = module.kernel
    return module.replace_kernel(kernel._replace(parameters=(*kernel.parameters, *parameters)))
