"""Specializes a kernel for the interior of a launch and for some of its integers.

in[clamp(x - 1, 0, w - 1)]                ->  in[x - 1]
for (i = x - r; i <= x + r; i++)          ->  for (i = x - r, trip = 0; trip++ < 3; i++)
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import FULL_UNROLL, Module, Node
from yokecl.compiler.ir.types import INT, VOID
from yokecl.compiler.ir.visitor import has_side_effects, rewrite_module
from yokecl.compiler.results import Outcome
from yokecl.compiler.transforms.work_items import replace_queries


def fold_decisions(module: Module, outcomes: Mapping[int, Outcome]) -> Module:
    """Drop the comparisons, clamps and remainders that have one outcome, given by node id."""

    def fold(node: Node) -> Node:
        outcome = outcomes.get(node.id)
        if outcome is None:
            return node
        if any(has_side_effects(arg) for index, arg in enumerate(node.args) if index != outcome):
            return node
        if isinstance(outcome, int):
            return builder.make_cast(node.args[outcome], node.type)
        return builder.make_number(INT, int(outcome == "true"))

    return rewrite_module(module, fold)


def count_loops(module: Module, trip_counts: Mapping[int, int], max_unrolled: int) -> Module:
    """End the loops whose ids are in `trip_counts` by a new counter, and unroll the short ones.

    Compilers fail to count `for (i = x - 1; i <= x + 1; i++)`, and PoCL vectorizes across
    work-items only when no loop is left inside them.
    """

    def count(loop: Node) -> Node:
        if loop.id not in trip_counts:
            return loop
        (test, body, step), trip_count = loop.args, trip_counts[loop.id]
        counter = builder.make_variable("trip", INT)
        condition = builder.make_binary("<", Node("step", INT, (counter,), "post", 1), trip_count)
        if has_side_effects(test):
            condition = builder.make_sequence(builder.make_cast(test, VOID), condition)
        unroll = loop.number or FULL_UNROLL * (trip_count <= max_unrolled)
        return builder.make_block(
            builder.make_declaration(counter, builder.make_number(INT, 0)),
            replace(loop, args=(condition, body, step), number=unroll),
        )

    return rewrite_module(module, count)


def bind_constants(module: Module, values: Mapping[int, Sequence[int]]) -> Module:
    """Start the kernel by assigning the lanes in `values` to the parameters at those positions."""
    kernel, assignments = module.kernel, []
    for position, lanes in values.items():
        target = builder.make_reference(kernel.parameters[position])
        numbers = [builder.make_number(target.type.scalar, lane) for lane in lanes]
        assignments.append(builder.make_assignment(target, builder.make_vector_literal(numbers)))
    return module.replace_kernel(
        kernel._replace(body=builder.make_block(*assignments, kernel.body))
    )


def bind_query(module: Module, name: str, values: Sequence[int]) -> Module:
    """Replace a work-item function, such as `get_global_size`, by its value in each dimension."""
    return replace_queries(
        module,
        [name],
        len(values),
        lambda _, dim: builder.make_number(module.size_type, values[dim]),
    )
