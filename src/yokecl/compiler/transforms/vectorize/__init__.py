"""Vectorization across work-items: one call does the work of sixteen neighbours, in lockstep.

    out[x] = 2 * in[x];    ->    *(float16 *)(out + x) = 2 * *(float16 *)(in + x);

PoCL vectorizes only kernels without loops, and some of its versions none. OpenCL promises no order
among work-items without a barrier, so lockstep is one that it allows.
"""

from collections.abc import Collection
from typing import NamedTuple

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Module, Node, UnsupportedError
from yokecl.compiler.transforms.vectorize import values
from yokecl.compiler.transforms.vectorize.memory import Memory
from yokecl.compiler.transforms.vectorize.narrow import narrow_integers
from yokecl.compiler.transforms.vectorize.statements import StatementVectorizer
from yokecl.compiler.transforms.vectorize.switches import lower_switches
from yokecl.compiler.transforms.vectorize.values import LANES
from yokecl.compiler.transforms.vectorize.writer import Assumptions, Writer

__all__ = ["LANES", "Vectorized", "vectorize_kernel"]

_MAX_ATTEMPTS = 16


class Vectorized(NamedTuple):
    """The entry's body, with every call inlined. Its free variables are those of the entry."""

    body: Node
    misalignment: Node | None
    """A variable of `body`: by how many lanes its streamed stores lie past an aligned address."""


def vectorize_kernel(
    module: Module,
    consecutive: Collection[Node],
    max_array_bytes: int,
    streaming: Node | None = None,
    serial_functions: Collection[str] = (),
) -> Vectorized:
    """Raises `UnsupportedError` for a construct that has no vector form.

    Each variable in `consecutive` has its value in lane 0, and grows by one from lane to lane; with
    none, the result is the scalar kernel, calling the same overloads of built-in functions. Stores
    bypass the cache where `streaming` is true. `serial_functions` are called lane by lane.
    """
    module, assumptions = lower_switches(narrow_integers(module)), Assumptions()
    inputs = {variable.name: values.make_ramp(variable) for variable in consecutive}
    for _ in range(_MAX_ATTEMPTS):
        writer = Writer(assumptions, is_scalar=not consecutive)
        memory = Memory(writer, max_array_bytes, streaming)
        vectorizer = StatementVectorizer(module, writer, memory, inputs, serial_functions)
        parameters = map(builder.make_reference, module.kernel.parameters)
        try:
            vectorizer.inline_function(
                module.kernel, list(map(vectorizer.evaluate_parts, parameters))
            )
        except UnsupportedError:
            if not writer.is_stale:
                raise
        if not writer.is_stale:
            body = builder.make_block(*writer.declarations, *writer.statements)
            return Vectorized(body, memory.misalignment)
    raise UnsupportedError("control flow that is too intricate")
