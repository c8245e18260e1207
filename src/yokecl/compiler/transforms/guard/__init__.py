"""Guards the memory accesses that are not proved in bounds.

    x = a[i];    ->    x = checked(a, i);

    float checked(global float *a, int i) {
        if ((uint)i < length / 4) return a[i];
        status[0] = 1, status[1] = i;
        return 0;
    }

Each access moves to a function of its own, so that its operands are evaluated once. It keeps its
node's id, and so whatever else the analysis has found about it.
"""

import copy
import functools
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from yokecl.compiler.analysis.builtins import VECTOR_ACCESS
from yokecl.compiler.analysis.flow import Flow
from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import LIKELY, Function, Module, Node
from yokecl.compiler.ir.types import INT, VOID, Type
from yokecl.compiler.ir.visitor import fold_tree, get_constant, rewrite_module
from yokecl.compiler.results import BoundsChecks, CheckSite, Origin
from yokecl.compiler.transforms.guard import accesses
from yokecl.compiler.transforms.guard.accesses import Operation, Span
from yokecl.compiler.transforms.guard.conditions import Check, CheckBuilder
from yokecl.compiler.transforms.guard.origins import Origins
from yokecl.compiler.transforms.wrap_overflow import wrap_overflow


class Guarded(NamedTuple):
    """A module that reports to the `status` extra, if it has any `sites`."""

    module: Module
    sites: tuple[CheckSite, ...] = ()


def guard_accesses(
    module: Module, checks: BoundsChecks, get_line: Callable[[Node], int]
) -> Guarded:
    """`get_line` gives the line to report for a node."""
    if checks == BoundsChecks():
        return Guarded(module)
    # An earlier pass may have used one node both as a load and as the target of a store.
    module = rewrite_module(module, copy.copy)
    flow = Flow(module, module.kernel)
    origins = Origins(module, flow)
    row_dims, traced = dict(checks.row_dims), dict(checks.unproved or ())
    check_builder = CheckBuilder(module, origins, row_dims, get_line)
    outliners: dict[Node, _Outliner] = {}
    addresses: list[Node] = []
    for name, function in module.functions.items():
        for operation in accesses.find_operations(function.body):
            target = operation.target
            node_ids = (target.root().id, target.id)
            is_unproved = checks.unproved is None or not traced.keys().isdisjoint(node_ids)
            if is_unproved or not checks.overflowing.isdisjoint(node_ids):
                addresses += _get_address_operands(target)
            if is_unproved:
                known = traced.get(target.root().id, [None] * (checks.unproved is None))
                outliners[operation.node] = _Outliner(
                    operation, name, known, origins, check_builder, row_dims, module.size_type
                )
    functions: dict[str, Function] = {}

    def guard(original: Node, operands: list[Node]) -> Node:
        node = original.replace_args(*operands)
        return outliners[original].outline(node, functions) if original in outliners else node

    for name, function in module.functions.items():
        functions[name] = function._replace(body=fold_tree(function.body, guard))
    guarded = origins.declare_bases(module._replace(functions=functions))
    return Guarded(wrap_overflow(guarded, flow.find_slice(addresses)), tuple(check_builder.sites))


def _get_address_operands(target: Node) -> list[Node]:
    if target.op == "builtin":
        spans = accesses.get_call_spans(target).values()
        return [operand for span in spans for operand in (span.pointer, span.subscript)]
    return [*target.root().args[:1], *target.args[1:]]


class _Outliner:
    """Moves one operation to a new function, behind its checks."""

    def __init__(
        self,
        operation: Operation,
        function_name: str,
        traced: Collection[Origin | None],
        origins: Origins,
        check_builder: CheckBuilder,
        row_positions: Collection[int],
        size_type: Type,
    ) -> None:
        self._original, self._function_name, self._traced = operation, function_name, traced
        self._origins, self._builder = origins, check_builder
        self._row_positions, self._size_type = row_positions, size_type
        self._parameters: list[Node] = []
        self._arguments: list[Node] = []
        self._checks: list[Check] = []

    def outline(self, node: Node, functions: dict[str, Function]) -> Node:
        """`node` is the operation with its operands guarded. Adds its function to `functions`."""
        inner = self._rebuild_call(node) if node.op == "builtin" else self._rebuild_access(node)
        if not self._checks:
            return node
        type_ = VOID if self._original.is_unused else node.type
        conditions = (check.condition for check in self._checks)
        condition = functools.reduce(functools.partial(builder.make_binary, "&"), conditions)
        reports = [
            builder.make_if(builder.make_unary("!", check.condition), check.report)
            if len(self._checks) > 1
            else check.report
            for check in self._checks
        ]
        if accesses.ASYNC_COPY.fullmatch(node.name):
            body = _make_copy_body(inner, condition, reports, type_)
        else:
            body = _make_access_body(inner, condition, reports, type_)
        name = builder.make_name("checked")
        parameters = tuple(map(builder.make_declaration, self._parameters))
        functions[name] = Function(parameters, body, type_)
        return replace(builder.make_call(name, type_, *self._arguments), line=node.line)

    def _pass_operand(self, value: Node) -> Node:
        """What stands for `value` inside the new function."""
        if get_constant(value) is not None:
            return value
        self._arguments.append(value)
        self._parameters.append(builder.make_variable("operand", value.type))
        return self._parameters[-1]

    def _rebuild_access(self, node: Node) -> Node:
        operation = self._original._replace(node=node)
        is_update = node is not operation.target

        def rebuild_object(part: Node) -> Node:
            if part.op == "deref":
                original = accesses.get_object_span(self._original)
                span = self._check_span(original, accesses.get_object_span(operation))
                return part.replace_args(builder.make_binary("+", span.pointer, span.subscript))
            if part is not part.root():
                indices = [self._check_lane(part, is_update) for _ in part.args[1:]]
                return part.replace_args(rebuild_object(part.args[0]), *indices)
            if not is_update:
                return self._pass_operand(part)
            return builder.make_deref(self._pass_operand(self._origins.make_pointer(part)))

        target = rebuild_object(operation.target)
        if not is_update:
            return target
        return node.replace_args(target, *map(self._pass_operand, node.args[1:]))

    def _check_lane(self, lane: Node, is_write: bool) -> Node:
        index = self._pass_operand(lane.args[1])
        if get_constant(index) not in range(lane.args[0].type.count):
            self._checks.append(self._builder.check_lane(lane, index, is_write=is_write))
        return index

    def _rebuild_call(self, call: Node) -> Node:
        spans, originals = map(accesses.get_call_spans, (call, self._original.node))
        if VECTOR_ACCESS.fullmatch(call.name):
            ((position, span),) = spans.items()
            span = self._check_span(originals[position], span)
            stored = map(self._pass_operand, call.args[:-2])
            return call.replace_args(*stored, span.subscript, span.pointer)
        operands = [
            operand if position in spans else self._pass_operand(operand)
            for position, operand in enumerate(call.args)
        ]
        is_copy = accesses.ASYNC_COPY.fullmatch(call.name)
        for position, span in spans.items():
            extent = self._make_copy_extent(span, *operands[2:-1]) if is_copy else None
            span = self._check_span(originals[position], span, extent)
            operands[position] = builder.make_binary("+", span.pointer, span.subscript)
        return call.replace_args(*operands)

    def _make_copy_extent(self, span: Span, count: Node, stride: Node | None = None) -> Node:
        """The bytes from the first element to the end of the last. Only `global` ones have gaps."""
        type_ = self._size_type
        zero, one, size = (builder.make_number(type_, number) for number in (0, 1, span.size))
        pitch = size
        if stride is not None and span.pointer.type.space == "global":
            pitch = builder.make_builtin("mad_sat", type_, stride, size, zero)
        gaps = builder.make_binary("-", count, one)
        return builder.make_choice(
            count, builder.make_builtin("mad_sat", type_, gaps, pitch, size), zero
        )

    def _check_span(self, original: Span, span: Span, extent: Node | None = None) -> Span:
        """Add the span's check, and return it in terms of the new function's parameters."""
        pointer, index = map(self._pass_operand, (span.pointer, span.subscript))
        span, node = span._replace(pointer=pointer, subscript=index), self._original.target
        exact = self._origins.find_exact(original.pointer)
        if not self._traced or not span.stride:
            return span
        if exact is not None and exact not in self._row_positions and extent is None:
            length, number = self._origins.get_constant_length(exact), get_constant(index)
            last_start = (length or 0) - span.start - span.size
            if number is None or not 0 <= number * span.stride <= last_start:
                self._checks.append(self._builder.check_index(node, span, exact))
        elif origins := self._origins.find_possible(
            original.pointer, self._function_name, self._traced if exact is None else [exact]
        ):
            self._checks.append(self._builder.check_address(node, span, origins, extent))
        return span


def _make_zero(type_: Type) -> Node:
    if type_.kind in ("struct", "union"):
        return Node("list", type_)
    if type_.kind == "pointer":
        return builder.make_cast(builder.make_number(INT, 0), type_)
    return builder.make_number(type_, 0)


def _make_access_body(operation: Node, condition: Node, reports: list[Node], type_: Type) -> Node:
    if type_.kind == "void":
        test = builder.make_if(condition, operation, builder.make_block(*reports))
        return replace(test, name=LIKELY)
    result = builder.make_variable("result", type_)
    is_store = operation.op == "assign" and not operation.name
    failure = builder.make_assignment(result, operation.args[1] if is_store else _make_zero(type_))
    test = builder.make_if(
        condition, builder.make_assignment(result, operation), builder.make_block(*reports, failure)
    )
    return builder.make_block(
        builder.make_declaration(result), replace(test, name=LIKELY), Node("return", args=(result,))
    )


def _make_copy_body(original: Node, condition: Node, reports: list[Node], type_: Type) -> Node:
    """A failed copy moves no element, but still gives an event to wait for."""
    count = builder.make_variable("count", original.args[2].type)
    failure = builder.make_block(*reports, builder.make_assignment(count, 0))
    call = original.replace_args(*original.args[:2], count, *original.args[3:])
    return builder.make_block(
        builder.make_declaration(count, original.args[2]),
        builder.make_if(builder.make_unary("!", condition), failure),
        call if type_.kind == "void" else Node("return", args=(call,)),
    )
