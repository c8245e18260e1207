"""Privatizes commutative integer atomics on small arrays, for a work-item that runs a whole tile.

    atomic_inc(bins + v);  ->  totals[v] += 1;  and after the tile  atomic_add(bins + k, totals[k]);

A CPU's cores would otherwise contend for those few cache lines.
"""

from collections.abc import Mapping
from typing import NamedTuple

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Function, Module, Node
from yokecl.compiler.ir.types import CHAR, INT, VOID, make_array, make_integer, make_pointer
from yokecl.compiler.ir.visitor import rewrite_module
from yokecl.compiler.results import Merge

MAX_PRIVATE_BYTES = 256 << 10
"""The totals lie on the stack of a runtime's thread."""
_OPERATORS = {"add": "+", "and": "&", "or": "|", "xor": "^"}


class Reduction(NamedTuple):
    """An array that only one commutative atomic changes."""

    merge: Merge
    element_count: int
    call_ids: frozenset[int]


class Privatized(NamedTuple):
    """`prologue` and `epilogue` belong in the entry, around all runs of the module's kernel."""

    module: Module
    prologue: Node
    epilogue: Node
    serial_functions: tuple[str, ...]
    """They update the totals, so lanes must call them one at a time."""


def privatize_atomics(module: Module, reductions: Mapping[int, Reduction]) -> Privatized:
    """`reductions` is by parameter position."""
    prologue, epilogue, updates = [], [], {}
    calls: dict[int, _Totals] = {}
    for position, reduction in reductions.items():
        totals = _Totals(module, module.kernel.parameters[position], reduction)
        prologue.append(totals.make_initialization())
        epilogue.append(totals.make_flush())
        updates[totals.update_name] = totals.make_update_function()
        calls |= dict.fromkeys(reduction.call_ids, totals)
    module = rewrite_module(module, lambda n: calls[n.id].replace_atomic(n) if n.id in calls else n)
    module = module._replace(functions={**module.functions, **updates})
    blocks = builder.make_block(*prologue), builder.make_block(*epilogue)
    return Privatized(module, *blocks, tuple(updates))


class _Totals:
    def __init__(self, module: Module, parameter: Node, reduction: Reduction) -> None:
        self._merge, self._count, self._size_type = *reduction[:2], module.size_type
        is_signed = self._merge.dtype.kind == "i" and self._merge.operation in ("min", "max")
        self._type = make_integer(self._merge.dtype.itemsize, signed=is_signed)  # Sums wrap.
        self._parameter = builder.make_reference(parameter)
        pointer_size = module.size_type.size
        self._shared = builder.make_variable(
            "shared", make_pointer(self._type, "global", pointer_size)
        )
        self._totals = builder.make_variable(
            "totals", make_pointer(self._type, "private", pointer_size)
        )
        self._identity = builder.make_number(self._type, self._merge.identity)
        self.update_name = builder.make_name("update_total")

    def _make_loop(self, index: Node, body: Node) -> Node:
        start, stop = builder.make_number(INT, 0), builder.make_number(INT, self._count)
        return builder.make_counted_loop(index, start, stop, body)

    def _make_total(self, index: Node) -> Node:
        return builder.make_deref(builder.make_binary("+", self._totals, index))

    def make_initialization(self) -> Node:
        array = builder.make_variable("storage", make_array(self._type, self._count))
        index = builder.make_variable("index", INT)
        return builder.make_block(
            builder.make_declaration(array),
            builder.make_declaration(self._shared, self._parameter),
            builder.make_declaration(
                self._totals, builder.make_decay(array, "private", self._size_type.size)
            ),
            self._make_loop(
                index, builder.make_assignment(self._make_total(index), self._identity)
            ),
        )

    def make_flush(self) -> Node:
        """Unchanged totals are skipped: they may lie outside the part that the device holds."""
        index = builder.make_variable("index", INT)
        total, target = self._make_total(index), builder.make_binary("+", self._shared, index)
        name = f"{'atomic' if self._type.size == INT.size else 'atom'}_{self._merge.operation}"
        update = builder.make_builtin(name, self._type, target, total)
        is_changed = builder.make_binary("!=", total, self._identity)
        return self._make_loop(index, builder.make_if(is_changed, update))

    def make_update_function(self) -> Function:
        index = builder.make_variable("index", self._size_type)
        operand, total = builder.make_variable("operand", self._type), self._make_total(index)
        if self._merge.operation in _OPERATORS:
            update = builder.make_assignment(total, operand, _OPERATORS[self._merge.operation])
        else:
            extreme = builder.make_builtin(self._merge.operation, self._type, total, operand)
            update = builder.make_assignment(total, extreme)
        body = builder.make_if(builder.make_binary("<", index, self._count), update)
        return Function(tuple(map(builder.make_declaration, (index, operand))), body, VOID)

    def replace_atomic(self, call: Node) -> Node:
        """Nothing reads the result of `call`."""
        words = set(call.name.split("_"))
        operand = builder.make_number(INT, 1) if words & {"inc", "dec"} else call.args[1]
        operand = builder.make_cast(operand, self._type)
        if words & {"sub", "dec"}:
            operand = builder.make_binary("-", builder.make_number(self._type, 0), operand)
        target, start = (builder.cast_pointer(p, CHAR) for p in (call.args[0], self._shared))
        offset = Node(
            "binary", make_integer(self._size_type.size, signed=True), (target, start), "-"
        )
        index = builder.make_binary(
            "/", builder.make_cast(offset, self._size_type), self._type.size
        )
        return builder.make_call(self.update_name, VOID, index, operand)
