"""Lowers `switch` to conditions, which the vectorizer can mask.

switch (v) { case 1: a; default: b; }  ->  on = v == 1; if (on) a; on |= !(v == 1); if (on) b;
"""

import functools
import itertools

from yokecl.compiler.ir import builder
from yokecl.compiler.ir.nodes import Module, Node, UnsupportedError
from yokecl.compiler.ir.types import INT
from yokecl.compiler.ir.visitor import rewrite_module


def lower_switches(module: Module) -> Module:
    """Each `switch` is left with one operand: the statement that its `break`s leave."""
    return rewrite_module(module, lambda node: _lower_switch(node) if node.op == "switch" else node)


def _lower_switch(switch: Node) -> Node:
    test, *items = switch.args
    value, is_on = builder.make_variable("value", test.type), builder.make_variable("is_on", INT)
    zero = builder.make_number(INT, 0)
    matches = {
        item: builder.make_binary("==", value, int(item.number))
        for item in items
        if item.op == "case" and not item.name
    }
    any_match = functools.reduce(
        functools.partial(builder.make_binary, "|"), matches.values(), zero
    )
    statements = [builder.make_declaration(value, test), builder.make_declaration(is_on, zero)]
    declared: set[str] = set()
    for is_label, group in itertools.groupby(items, lambda item: item.op == "case"):
        if is_label:
            tests = (matches.get(label) or builder.make_unary("!", any_match) for label in group)
            statements += [builder.make_assignment(is_on, match, "|") for match in tests]
            continue
        body = builder.make_block(*group)
        if any(node.op == "variable" and node.name in declared for node in body.walk()):
            raise UnsupportedError("a variable that several `case`s share", switch)
        declared |= {node.name for node in body.walk() if node.op == "declare"}
        statements.append(builder.make_if(is_on, body))
    return switch.replace_args(builder.make_block(*statements))
