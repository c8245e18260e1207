"""Initializes to zero the private numbers and vectors that may be read before they are written.

    float sum; if (c) sum = x; out[i] = sum;   ->   float sum = 0; ...

A variable that is definitely assigned first is left alone, because the vectorizer would lose the
stride of `int x = 0; x = get_global_id(0);`.
"""

from collections.abc import Iterator

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Module, Node
from yokecl.compiler.ir.visitor import rewrite_module

type _Lanes = frozenset[tuple[str, int]]
"""Pairs of a variable's name and one of its lanes. A scalar has the lane 0."""


def initialize_variables(module: Module) -> Module:
    """Variables in `local` memory, arrays, structs and pointers are not initialized."""
    if not any(map(_is_uninitialized, module.walk())):
        return module
    analysis = _DefiniteAssignment(module)
    for function in module.functions.values():
        analysis.visit_statement(function.body, frozenset())
        if any(node.op == "goto" for node in function.body.walk()):
            analysis.undefined_names.update(node.name for node in function.body.walk())

    def initialize(node: Node) -> Node:
        if _is_uninitialized(node) and node.name in analysis.undefined_names:
            return node.replace_args(builder.make_number(node.type, 0))
        return node

    return rewrite_module(module, initialize)


def _is_uninitialized(node: Node) -> bool:
    is_number = node.type.scalar.kind in ("int", "bool", "float")
    return node.op == "declare" and is_number and not node.args and "local" not in node.qualifiers


def _get_lanes(node: Node) -> _Lanes:
    """Those that a declaration, a variable, `*parameter` or a swizzle of those stands for."""
    whole = node.args[0] if node.op == "swizzle" else node
    variable = whole.args[0] if whole.op == "deref" else whole
    if variable.op not in ("variable", "declare"):
        return frozenset()
    lanes = node.lanes or range(node.type.count if node.type.kind == "vector" else 1)
    return frozenset((variable.name, lane) for lane in lanes)


class _DefiniteAssignment:
    """Each `visit_` method maps the lanes that may be unassigned before a node to those after."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self.undefined_names: set[str] = set()
        """The variables that may be read while they are unassigned."""

    def visit_statement(self, node: Node, unassigned: _Lanes) -> _Lanes:
        match node.op:
            case "block":
                for statement in node.args:
                    unassigned = self.visit_statement(statement, unassigned)
            case "declare" if _is_uninitialized(node):
                unassigned |= _get_lanes(node)
            case "if":
                unassigned = self._visit_expression(node.args[0], unassigned)
                then, otherwise = (self.visit_statement(arm, unassigned) for arm in node.args[1:])
                unassigned = then | otherwise
            case "loop" | "switch":  # Any part may be the first to run, or may be skipped.
                for part in node.args:
                    after = self.visit_statement(part, unassigned)
                    unassigned |= after
            case _:
                unassigned = self._visit_expression(node, unassigned)
        return unassigned

    def _visit_expression(self, node: Node, unassigned: _Lanes) -> _Lanes:
        if not unassigned:
            return unassigned
        if node.op == "comma":
            return self._visit_expression(
                node.args[1], self._visit_expression(node.args[0], unassigned)
            )
        if node.op == "assign" and not node.name and (lanes := _get_lanes(node.args[0])):
            return self._visit_expression(node.args[1], unassigned) - lanes
        outputs = dict(self._find_outputs(node))
        pending = (
            [operand for operand in node.args if operand not in outputs] if outputs else [node]
        )
        while pending:
            part = pending.pop()
            lanes = _get_lanes(part) if part.op != "declare" else frozenset()
            self.undefined_names.update(name for name, _ in lanes & unassigned)
            pending += () if lanes else part.args
        return unassigned.difference(*outputs.values())

    def _find_outputs(self, call: Node) -> Iterator[tuple[Node, _Lanes]]:
        """The arguments `&variable` whose variable the callee assigns before any other use."""
        if call.op != "call":
            return
        function = self._module.functions[call.name]
        if any(node.op in ("return", "goto") for node in function.body.walk()):
            return
        for argument, parameter in zip(call.args, function.parameters, strict=True):
            if argument.op == "address" and argument.args[0].op == "variable":
                pointee = builder.make_deref(builder.make_reference(parameter))
                callee = _DefiniteAssignment(self._module)
                unassigned = callee.visit_statement(function.body, _get_lanes(pointee))
                if parameter.name not in callee.undefined_names | {name for name, _ in unassigned}:
                    yield argument, _get_lanes(argument.args[0])
